"""A matrix-free operator written in PyTorch."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator
from torch.utils import _pytree as pytree

from pysolvers._frameworks.arguments import Read
from pysolvers._frameworks.backend import Backend
from pysolvers._frameworks.forms import MatrixFree, Operands, total
from pysolvers._frameworks.inputs import Operator
from pysolvers._inputs.arrays import working_dtype
from pysolvers._types import Array, DType
from pysolvers.torch._graphs import (
    alias_with_grad,
    find_disconnected_inputs,
    is_graph_local,
    perturb,
)
from pysolvers.torch._tensors import (
    NUMPY_DTYPES,
    TORCH_DTYPES,
    at_this_level,
    device_of,
    is_inexact,
    is_transformed,
    snapshot,
    to_array,
    to_tensor,
    varies,
)


class TorchOperator(MatrixFree):
    """Its operands are the tensors among its parameters, which it gets as they are."""

    def __init__(self, backend: Backend, operator: Operator, name: str) -> None:
        leaves, self.tree = pytree.tree_flatten(operator.params)
        self.function, self.name = operator.matvec, name
        self.calls_autograd = False
        self.others = {i: leaf for i, leaf in enumerate(leaves) if not torch.is_tensor(leaf)}
        tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
        self.device = device_of(tensors)
        super().__init__(backend, operator.n, _first_guess(operator.dtype, tensors), len(tensors))

    @classmethod
    def read(cls, backend: Backend, operator: Operator, name: str) -> Read:
        form = cls(backend, operator, name)
        tensors = [leaf for leaf in pytree.tree_leaves(operator.params) if torch.is_tensor(leaf)]
        form.probe(tensors, operator.dtype is None)
        return form, tensors

    def probe(self, operands: Operands, infers_dtype: bool) -> None:
        """Take one product, to learn the dtype and to see that only the operands vary."""
        vector = torch.ones(self.shape[0], dtype=TORCH_DTYPES[self.dtype], device=self.device)

        def multiply_constants() -> torch.Tensor:
            return self.matvec([snapshot(operand) for operand in operands], vector.clone())

        product = multiply_constants()
        if varies(product) and not is_graph_local(product, multiply_constants):
            raise ValueError(
                f"the matvec of {self.name} uses a tensor that is being differentiated or batched "
                "but is not in its params, so its derivative would be lost. Pass it in params, or "
                "detach it."
            )
        dtype = NUMPY_DTYPES.get(product.dtype, self.dtype)
        if infers_dtype:
            self.dtype = np.promote_types(self.dtype, dtype)
        elif dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(f"{self.name} returned complex values, but its dtype is {self.dtype}")

    def matvec(self, operands: Operands, vector: torch.Tensor) -> torch.Tensor:
        """A function that calls autograd, as a Hessian's does, needs a graph even in a solve."""
        if not self.calls_autograd or is_transformed():
            try:
                return self._call_function(operands, vector)
            except RuntimeError as error:
                if "does not require grad" not in str(error) or is_transformed():
                    raise
            self.calls_autograd = True
        with torch.enable_grad():
            return self._call_function([*map(alias_with_grad, operands)], vector)

    def _call_function(self, operands: Operands, vector: torch.Tensor) -> torch.Tensor:
        tensors = iter(operands)
        leaves = [
            self.others[i] if i in self.others else next(tensors)
            for i in range(self.tree.num_leaves)
        ]
        product = self.function(vector, *pytree.tree_unflatten(leaves, self.tree))
        if not isinstance(product, torch.Tensor):
            raise TypeError(f"the matvec of {self.name} must return a tensor, not {type(product)}")
        if product.shape not in (vector.shape, (*vector.shape, 1)):
            raise ValueError(
                f"the matvec of {self.name} returned shape {tuple(product.shape)}, but "
                f"{tuple(vector.shape)} is needed"
            )
        return product if product.ndim == 1 else product[:, 0]

    def host(self, arrays: Sequence[Any], dtype: DType) -> Any:
        def matvec(vector: Array) -> Array:
            with torch.no_grad():
                return to_array(self.apply(arrays, to_tensor(vector.ravel(), self.device)))

        return LinearOperator((self.shape[0], self.shape[1]), matvec, dtype=dtype)

    def times(self, operands: Operands, vectors: torch.Tensor) -> torch.Tensor:
        with InnerConstants() if is_transformed() else contextlib.nullcontext():
            columns = vectors.unbind(1)
            products = [self.apply(operands, vector) for vector in columns]
            self._check_graph(operands, columns[0], products[0])
            return torch.stack(products, dim=1)

    def _check_graph(self, operands: Operands, vector: torch.Tensor, product: torch.Tensor) -> None:
        """Refuse a product that depends on a differentiated input without a graph to it."""
        inputs = [vector, *operands]
        missing = find_disconnected_inputs(product, inputs)
        if not missing:
            return
        parameters = {i for i, tensor in enumerate(inputs) if i and is_inexact(tensor)}
        if not (parameters and parameters <= missing):
            # An input that is unused has a zero derivative. A perturbation tells the two apart.
            with torch.no_grad():
                moved = [perturb(x) if i in missing else x for i, x in enumerate(inputs)]
                before, after = snapshot(product), snapshot(self.apply(moved[1:], moved[0]))
                rounding = 64 * torch.finfo(product.dtype).eps * before.abs().max()
                if not snapshot((after - before).abs().max() > rounding):
                    return
        names = [f"tensor {i - 1} of its params" if i else "its vector" for i in sorted(missing)]
        raise ValueError(
            f"the output of the matvec of {self.name} has no autograd graph to {', '.join(names)}, "
            "so the derivative would be lost. Pass create_graph=True to autograd calls in matvec, "
            "and detach a constant before passing it in params, not inside matvec."
        )

    def pullback(
        self, operands: Operands, wanted: Sequence[bool], left: torch.Tensor, right: torch.Tensor
    ) -> list[Any]:
        if not torch.is_grad_enabled() and not is_transformed():
            left, right = (
                factor.detach() if factor.requires_grad else factor for factor in (left, right)
            )

        def pairing(*chosen: torch.Tensor) -> Any:
            replacements = iter(chosen)
            mixed = [next(replacements) if w else o for o, w in zip(operands, wanted, strict=True)]
            return total(
                (one.conj() * self.times(mixed, other)).real.sum() / 2
                for one, other in ((left, right), (right, left))
            )

        chosen = [operand for operand, wish in zip(operands, wanted, strict=True) if wish]
        gradients = iter(_partial_gradients(pairing, chosen))
        return [next(gradients) if wish else None for wish in wanted]

    def tangent(self, operands: Operands, tangents: Operands, vectors: torch.Tensor) -> Any:
        """Transpose the pullback, because PyTorch cannot start a forward mode inside another."""
        wanted = [tangent is not None for tangent in tangents]

        def pairing(left: torch.Tensor) -> Any:
            self.times(operands, left[:, :1])  # checks that matvec is differentiable in its vector
            gradients = self.pullback(operands, wanted, left, vectors)
            return total(
                (gradient.conj() * tangent).real.sum()
                for gradient, tangent in zip(gradients, tangents, strict=True)
                if tangent is not None
            )

        return _partial_gradients(pairing, [torch.zeros_like(vectors)])[0]


class InnerConstants(torch.overrides.TorchFunctionMode):
    """Lets a matvec use constants that it closed over under transforms nested inside this one.

    A derivative calls it after those have ended or stepped aside, where PyTorch fails an assertion.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map_only(torch.Tensor, at_this_level, (args, kwargs or {}))
        return func(*args, **kwargs)


def _first_guess(declared: Any, tensors: list[torch.Tensor]) -> DType:
    if declared is None:
        dtypes = [tensor.dtype for tensor in tensors if tensor.dtype in NUMPY_DTYPES]
        declared = functools.reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])
    if not isinstance(declared, torch.dtype):
        return working_dtype(np.dtype(declared), "the Operator")
    if declared not in NUMPY_DTYPES:
        raise TypeError(
            f"the Operator has dtype {declared}. Use float32, float64, complex64 or complex128."
        )
    return NUMPY_DTYPES[declared]


def _partial_gradients(function: Callable[..., Any], tensors: list[torch.Tensor]) -> Any:
    """Differentiate a scalar in its arguments alone, not through what else depends on them."""
    if is_transformed():
        return torch.func.grad(function, tuple(range(len(tensors))))(*tensors)
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        aliases = [tensor.view_as(tensor).requires_grad_() for tensor in tensors]
        value = function(*aliases)
        if not value.requires_grad:
            return [torch.zeros_like(tensor) for tensor in tensors]
        return torch.autograd.grad(value, aliases, create_graph=records, materialize_grads=True)
