"""The values of a sparse tensor, differentiable to any order and never through a dense matrix.

PyTorch's own route falls short twice. The backward passes of its sparse constructors and of
``values()`` drop the graph, so second derivatives are silently wrong, and that of a CSR or CSC
constructor builds the dense matrix.
"""

from typing import Any

import torch

from pysolvers.torch._tensors import HostFunction, snapshot, varies

LAYOUTS = {torch.sparse_coo: "coo", torch.sparse_csr: "csr", torch.sparse_csc: "csc"}
COO_CONSTRUCTOR = "SparseCooTensorWithDimsAndTensorsBackward0"
COMPRESSED_CONSTRUCTOR = "SparseCompressedTensorBackward0"
ADVICE = "Pass the matrix as pysolvers.torch.Sparse(pattern, values)."


def parts(matrix: torch.Tensor) -> tuple[str, torch.Tensor, list[torch.Tensor]]:
    """Return the layout, the values and the two index arrays."""
    if not varies(matrix):
        # Few of the operations on sparse tensors work under a transform, even on constants.
        with torch._C._DisableFuncTorch():
            matrix = _canonical(snapshot(matrix))
            return LAYOUTS[matrix.layout], matrix.values(), _indices(matrix)
    matrix = _canonical(matrix)
    maker: Any = matrix.grad_fn
    if maker is not None and maker.name() == COMPRESSED_CONSTRUCTOR and not matrix.retains_grad:
        values = _get_constructor_values(matrix, maker)
    else:
        values = Values.call(matrix)
    return LAYOUTS[matrix.layout], values, _indices(matrix)


def _get_constructor_values(matrix: torch.Tensor, maker: Any) -> torch.Tensor:
    """A saved tensor cannot be read after an optimizer's in-place update, but a leaf can."""
    leaf = getattr(maker.next_functions[0][0], "variable", None)
    if leaf is not None and leaf.data_ptr() == matrix.detach().values().data_ptr():
        return leaf
    return maker._saved_values


def _canonical(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.layout not in LAYOUTS:
        matrix = matrix.to_sparse(layout=torch.sparse_coo)
    return matrix.coalesce() if matrix.layout == torch.sparse_coo else matrix


def _indices(matrix: torch.Tensor) -> list[torch.Tensor]:
    if matrix.layout == torch.sparse_coo:
        return list(matrix._indices())
    if matrix.layout == torch.sparse_csr:
        return [matrix.crow_indices(), matrix.col_indices()]
    return [matrix.ccol_indices(), matrix.row_indices()]


def _positions(matrix: torch.Tensor) -> torch.Tensor:
    """Return where each stored entry would lie in the flattened dense matrix."""
    first, second = (index.long() for index in _indices(matrix))
    if matrix.layout != torch.sparse_coo:
        first = torch.repeat_interleave(first.diff())
    rows, columns = (second, first) if matrix.layout == torch.sparse_csc else (first, second)
    return rows * matrix.shape[1] + columns


def _entries(matrix: torch.Tensor, pattern: torch.Tensor) -> Any:
    """Return the entries of any matrix at the places where `pattern` stores one."""
    wanted = _positions(pattern)
    if matrix.layout == torch.strided:
        return matrix.reshape(-1)[wanted]
    if matrix.layout == torch.sparse_coo:
        matrix = matrix.coalesce()
    stored, values = _positions(matrix), Values.call(matrix)
    if torch.equal(stored, wanted):
        return values
    if not len(stored):
        return values.new_zeros(len(wanted))
    stored, order = stored.sort()
    places = torch.searchsorted(stored, wanted).clamp(max=len(stored) - 1)
    return values[order[places]] * (stored[places] == wanted)


class SparseFunction(HostFunction):
    @classmethod
    def vmap(cls, info: Any, in_dims: Any, *arguments: Any) -> Any:
        raise NotImplementedError(f"PyTorch cannot vmap over sparse tensors. {ADVICE}")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"PyTorch has no forward mode for sparse tensors. {ADVICE}")


class Values(SparseFunction):
    @staticmethod
    def forward(matrix: torch.Tensor) -> torch.Tensor:
        return matrix.detach().values().detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.pattern = inputs[0].detach()

    @staticmethod
    def backward(ctx: Any, bar: torch.Tensor | None) -> Any:
        if bar is None:
            return None
        if torch.is_grad_enabled():
            _keep_graph(ctx.next_functions[0][0])
        return OnPattern.call(bar, ctx.pattern)


class OnPattern(SparseFunction):
    @staticmethod
    def forward(values: torch.Tensor, pattern: torch.Tensor) -> torch.Tensor:
        values = values.detach().resolve_conj().contiguous()
        if pattern.layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(
                pattern._indices(), values, pattern.shape, is_coalesced=True, check_invariants=False
            )
        starts, indices = _indices(pattern)
        return torch.sparse_compressed_tensor(
            starts, indices, values, pattern.shape, layout=pattern.layout, check_invariants=False
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.pattern = inputs[1]

    @staticmethod
    def backward(ctx: Any, bar: torch.Tensor) -> Any:
        return _entries(bar, ctx.pattern), None


def _keep_graph(node: Any) -> None:
    """Follow a sparse gradient back through one node, and mend or refuse a dropped graph."""
    if node is None or not node.next_functions:
        return

    def inspect(gradients: tuple[Any, ...], incoming: tuple[Any, ...]) -> Any:
        handle.remove()
        if incoming[0] is None or not torch.is_grad_enabled():
            return None
        if node.name() in (COO_CONSTRUCTOR, COMPRESSED_CONSTRUCTOR):
            if gradients[0] is None or node._saved_result.ndim != 2:
                return None
            return (_entries(incoming[0], node._saved_result.detach()),)
        for gradient, (following, _) in zip(gradients, node.next_functions, strict=True):
            if gradient is None:
                continue
            if incoming[0].requires_grad and not gradient.requires_grad:
                raise NotImplementedError(
                    f"PyTorch's {node.name()} cannot be differentiated twice. {ADVICE}"
                )
            if gradient.layout != torch.strided:
                _keep_graph(following)
        return None

    handle = node.register_hook(inspect)
