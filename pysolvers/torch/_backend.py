"""PyTorch's side of reading arguments and multiplying by them."""

from typing import Any

import torch

from pysolvers._frameworks.arguments import Read
from pysolvers._frameworks.constant import Constant
from pysolvers._frameworks.forms import Stored
from pysolvers._frameworks.inputs import Operator, Sparse
from pysolvers._inputs.arrays import as_numeric, contiguous, working_dtype
from pysolvers._types import DType
from pysolvers.torch import _sparse
from pysolvers.torch._operator import TorchOperator
from pysolvers.torch._tensors import (
    NUMPY_DTYPES,
    TORCH_DTYPES,
    HostFunction,
    saved_for_tangents,
    snapshot,
    to_array,
    to_tensor,
    uncompiled,
    varies,
)

CPU = torch.device("cpu")


class TorchBackend:
    keeps_arguments = True

    def is_dense(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.layout == torch.strided

    def tensor(self, value: Any, name: str) -> Any:
        if not isinstance(value, torch.Tensor):
            array = as_numeric(value, name)
            return to_tensor(contiguous(array, working_dtype(array.dtype, name)), CPU)
        if value.layout != torch.strided:
            value = value.to_dense()
        if value.dtype in NUMPY_DTYPES:
            return value
        if value.is_complex():
            return value.to(torch.complex64)
        return value.float() if value.is_floating_point() else value.double()

    def indices(self, array: Any, like: torch.Tensor) -> torch.Tensor:
        return to_tensor(array, like.device)

    def dtype(self, tensor: torch.Tensor) -> DType:
        return NUMPY_DTYPES[tensor.dtype]

    def representable(self, dtype: DType) -> DType:
        return dtype

    def cast(self, tensor: torch.Tensor, dtype: DType) -> torch.Tensor:
        if tensor.is_complex() and dtype.kind != "c":
            tensor = tensor.real
        return tensor.to(TORCH_DTYPES[dtype])

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    def expand(self, starts: torch.Tensor, count: int) -> torch.Tensor:
        return torch.repeat_interleave(starts.diff(), output_size=count)

    def scatter(self, terms: torch.Tensor, rows: torch.Tensor, n: int) -> torch.Tensor:
        return terms.new_zeros((n, terms.shape[1])).index_add(0, rows, terms)

    def constant_product(self, matrix: Constant, vectors: torch.Tensor, adjoint: bool) -> Any:
        return ConstantProduct.call(matrix, adjoint, vectors)

    def read_sparse(self, value: Any, name: str) -> Read | None:
        if not isinstance(value, torch.Tensor) or value.layout == torch.strided:
            return None
        with torch._C._DisableFuncTorch():
            dense_dimensions = snapshot(value).dense_dim()
        if value.ndim != 2 or dense_dimensions:
            raise ValueError(
                f"{name} has shape {tuple(value.shape)} and {dense_dimensions} dense dimensions, "
                "but one sparse matrix is needed"
            )
        layout, values, indices = _sparse.parts(value)
        values = self.tensor(values, name)
        return Stored(self, layout, value.shape, values), [values, *indices]

    def read_operator(self, operator: Operator, name: str) -> Read:
        return TorchOperator.read(self, operator, name)

    def read_term(self, value: Any, name: str) -> Any:
        tensor = value.values if isinstance(value, Sparse) else value
        if not isinstance(tensor, torch.Tensor):
            return value
        if varies(tensor):
            raise ValueError(
                f"{name} is being differentiated or batched, but the terms of a LinearCombination "
                "are fixed. Detach it, or sum the tensors yourself."
            )
        # Under a transform, even a constant's values can be read only with the transform off.
        with torch._C._DisableFuncTorch():
            tensor = snapshot(tensor)
            if isinstance(value, Sparse):
                matrix = value.pattern.copy()
                matrix.data = to_array(tensor)
                return matrix
            if sparse := self.read_sparse(tensor, name):
                form, operands = sparse
                return form.host([to_array(operand) for operand in operands], form.dtype)
            return to_array(self.tensor(tensor, name))


class ConstantProduct(HostFunction):
    @staticmethod
    @uncompiled
    def forward(matrix: Constant, adjoint: bool, vectors: torch.Tensor) -> torch.Tensor:
        return to_tensor(matrix.multiply(to_array(vectors), adjoint), vectors.device)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.matrix, ctx.adjoint, _ = inputs

    @staticmethod
    @uncompiled
    def backward(ctx: Any, bar: torch.Tensor) -> Any:
        return None, None, ConstantProduct.call(ctx.matrix, not ctx.adjoint, bar)

    @staticmethod
    @uncompiled
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with saved_for_tangents(ctx):
            return ConstantProduct.call(ctx.matrix, ctx.adjoint, tangents[2])


BACKEND = TorchBackend()
