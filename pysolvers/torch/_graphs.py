"""Inspection of the autograd graph that a user's matvec records."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from pysolvers.torch._tensors import is_inexact, is_transformed, layers, varies

RELATIVE_PERTURBATION = 2**-8


def alias_with_grad(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor as one that requires grad, without changing the caller's."""
    if tensor.requires_grad or not is_inexact(tensor) or tensor.layout != torch.strided:
        return tensor
    return tensor.view_as(tensor).requires_grad_()


def perturb(tensor: torch.Tensor) -> torch.Tensor:
    """Change each entry by a different small fraction of itself, or of one if it is zero."""
    if tensor.layout != torch.strided:
        return tensor * (1 + RELATIVE_PERTURBATION)
    fractions = torch.arange(tensor.numel(), device=tensor.device).cos().reshape(tensor.shape)
    change = RELATIVE_PERTURBATION * fractions * (tensor.abs() + (tensor == 0))
    return tensor + change.to(tensor.dtype)


def is_graph_local(output: torch.Tensor, recompute: Callable[[], torch.Tensor]) -> bool:
    """Whether `output` varies only with tensors that its own computation created."""
    with torch.no_grad():
        if is_transformed() or varies(output):
            return False
    again = recompute()
    return _find_ancestors(output, ()).isdisjoint(_find_ancestors(again, ()))


def find_disconnected_inputs(output: torch.Tensor, inputs: Sequence[torch.Tensor]) -> set[int]:
    """Return the indices of the inputs that require grad, but are not in the graph of `output`."""
    get_level = torch._C._functorch.maybe_get_level
    current_level = torch._C._functorch.maybe_current_level() or -1
    disconnected = set()
    for layer in layers(output):  # each torch.func transform records a graph of its own
        level = get_level(layer)
        if layer.requires_grad or (level == current_level and torch.is_grad_enabled()):
            edges = {
                index: _get_edge(own)
                for index, tensor in enumerate(inputs)
                for own in layers(tensor)
                if own.requires_grad and get_level(own) == level
            }
            ancestors = _find_ancestors(layer, set(edges.values()))
            disconnected |= {index for index, edge in edges.items() if edge not in ancestors}
    return disconnected


def _get_edge(tensor: torch.Tensor) -> tuple[Any, int]:
    """Identify a tensor in a graph by its node and output index, or a leaf by its id."""
    return (None, id(tensor)) if tensor.grad_fn is None else (tensor.grad_fn, tensor.output_nr)


def _find_ancestors(tensor: torch.Tensor, boundary: Collection[Any]) -> set[tuple[Any, int]]:
    """Return the edges in a tensor's graph, without those that lie only behind `boundary`."""
    pending = [_get_edge(tensor)]
    edges = set(pending)
    while pending:
        edge = pending.pop()
        if edge[0] is None or edge in boundary:
            continue
        for node, index in edge[0].next_functions:
            parent = _get_edge(node.variable) if hasattr(node, "variable") else (node, index)
            if node is not None and parent not in edges:
                edges.add(parent)
                pending.append(parent)
    return edges
