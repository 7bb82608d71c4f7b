"""JAX's side of reading arguments and multiplying by them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from scipy.sparse.linalg import LinearOperator

from pysolvers._adjoint.rules import Map, Tensor
from pysolvers._frameworks.arguments import Read
from pysolvers._frameworks.constant import Constant
from pysolvers._frameworks.forms import MatrixFree, Operands, Stored
from pysolvers._frameworks.inputs import Operator
from pysolvers._inputs.arrays import as_numeric, working_dtype
from pysolvers._types import Array, DType
from pysolvers.jax._host import Task
from pysolvers.jax._sharding import describe_result


def linear_map(forward: Map, transposed: Map, value: Tensor) -> Tensor:
    """Apply a fixed linear map that JAX cannot see into, with its transpose given."""
    return jax.lax.custom_linear_solve(
        lambda x: x, value, lambda _, x: forward(x), lambda _, x: transposed(x)
    )


class JaxBackend:
    keeps_arguments = False  # compiled code lends its buffers to a callback

    def __init__(self, operand_types: Sequence[Any] = ()) -> None:
        self.operand_types = operand_types  # the vectors vary on every mesh axis that these do

    def is_dense(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def tensor(self, value: Any, name: str) -> Tensor:
        if isinstance(value, sparse.JAXSparse):
            value = value.todense()
        elif not any(map(self.is_dense, jax.tree.leaves(value))):
            value = as_numeric(value, name)
        else:
            value = jnp.asarray(value)
        own = np.dtype(np.float32) if value.dtype == jnp.bfloat16 else value.dtype
        return jnp.asarray(value, self.representable(working_dtype(own, name)))

    def indices(self, array: Any, like: Tensor) -> Tensor:
        return jnp.asarray(array)

    def dtype(self, tensor: Tensor) -> DType:
        dtype: DType = tensor.dtype
        return dtype

    def representable(self, dtype: DType) -> DType:
        return np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return (tensor if dtype.kind == "c" else tensor.real).astype(dtype)

    def constant(self, tensor: Tensor) -> Tensor:
        return jax.lax.stop_gradient(tensor)

    def expand(self, starts: Tensor, count: int) -> Tensor:
        # XLA would fold constant indices at compile time, and take a minute for a million.
        starts = jax.lax.optimization_barrier(starts)  # type: ignore[no-untyped-call]
        return jnp.zeros(count, starts.dtype).at[starts].add(1, mode="drop").cumsum() - 1

    def scatter(self, terms: Tensor, rows: Tensor, n: int) -> Tensor:
        return jax.ops.segment_sum(terms, rows, n)

    def constant_product(self, matrix: Constant, vectors: Tensor, adjoint: bool) -> Tensor:
        shapes = [(vectors.shape, vectors.dtype)]
        forward = Task(lambda x: [matrix.multiply(x, adjoint)], shapes)
        transposed = Task(lambda x: [matrix.multiply(x.conj(), not adjoint).conj()], shapes)
        return linear_map(lambda x: forward(x)[0], lambda x: transposed(x)[0], vectors)

    def read_sparse(self, value: Any, name: str) -> Read | None:
        if not isinstance(value, sparse.JAXSparse):
            return None
        if not isinstance(value, sparse.BCOO | sparse.BCSR):
            raise TypeError(f"{name} is a {type(value).__name__}. Convert it to BCOO or BCSR.")
        if value.n_batch or value.n_dense or value.ndim != 2:
            raise ValueError(
                f"{name} has shape {value.shape}, with {value.n_batch} batch and {value.n_dense} "
                "dense dimensions, but one sparse matrix is needed"
            )
        values = self.tensor(value.data, name)
        if isinstance(value, sparse.BCSR):
            return Padded(self, "csr", value.shape, values), [values, value.indptr, value.indices]
        return Padded(self, "coo", value.shape, values), [values, *value.indices.T]

    def read_operator(self, operator: Operator, name: str) -> Read:
        return JaxOperator.read(self, operator, name)

    def read_term(self, value: Any, name: str) -> Any:
        return value


class Padded(Stored):
    """JAX fills the unused places of a sparse matrix with indices that are out of bounds."""

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        values, first, second = arrays
        if self.layout == "csr":
            return super().host([values[: first[-1]], first, second[: first[-1]]], dtype)
        used = np.maximum(first, second) < self.shape[0]
        return super().host(arrays if used.all() else [array[used] for array in arrays], dtype)

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        used = jnp.maximum(*self.coordinates(operands)) < self.shape[0]
        return super().product([jnp.where(used, operands[0], 0), *operands[1:]], vectors, adjoint)


class JaxOperator(MatrixFree):
    """Its operands are all the arrays that `matvec` uses, whether passed or closed over."""

    def __init__(self, backend: JaxBackend, traced: Any, n: int, dtype: DType) -> None:
        super().__init__(backend, n, dtype, len(traced.consts))
        self.jaxpr = traced.jaxpr
        self.compiled: Callable[..., Tensor] = jax.jit(self.apply)

    @classmethod
    def read(cls, backend: JaxBackend, operator: Operator, name: str) -> Read:
        n = operator.n

        def matvec(vector: Tensor) -> Tensor:
            product = jnp.asarray(operator.matvec(vector, *operator.params))
            if product.shape not in ((n,), (n, 1)):
                raise ValueError(
                    f"the matvec of {name} returned shape {product.shape}, but ({n},) is needed"
                )
            return product.reshape(n)

        @functools.cache
        def trace(dtype: DType) -> Any:
            return jax.make_jaxpr(matvec)(describe_result((n,), dtype, backend.operand_types))

        declared = operator.dtype
        if declared is None:
            leaves = filter(_is_inexact, jax.tree.leaves(operator.params))
            declared = jnp.result_type(float, *leaves)
        dtype = backend.representable(working_dtype(np.dtype(declared), name))
        returned = trace(dtype).out_avals[0].dtype
        if operator.dtype is None:
            dtype = np.promote_types(dtype, returned)
        elif returned.kind == "c" and dtype.kind != "c":
            raise TypeError(f"{name} returned complex values, but its dtype is {dtype}")
        traced = trace(dtype)
        return cls(backend, traced, n, dtype), [jnp.asarray(const) for const in traced.consts]

    def matvec(self, operands: Operands, vector: Tensor) -> Tensor:
        return jax.core.eval_jaxpr(self.jaxpr, operands, vector)[0]

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        operands = [jnp.asarray(array) for array in arrays]

        def matvec(vector: Array) -> Array:
            return np.asarray(self.compiled(operands, vector.ravel()))

        return LinearOperator((self.shape[0], self.shape[1]), matvec, dtype=dtype)

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        multiply = jax.vmap(functools.partial(self.apply, operands), 1, 1)
        if not adjoint:
            return multiply(vectors)
        return jax.vjp(multiply, jnp.zeros_like(vectors))[1](vectors.conj())[0].conj()

    def product_tangent(
        self, operands: Operands, tangents: Operands, vectors: Tensor, adjoint: bool
    ) -> Tensor:
        moving = {index: tangent for index, tangent in enumerate(tangents) if tangent is not None}

        def product(moved: dict[int, Tensor]) -> Tensor:
            mixed = [moved.get(index, operand) for index, operand in enumerate(operands)]
            return self.product(mixed, vectors, adjoint)

        return jax.jvp(product, ({index: operands[index] for index in moving},), (moving,))[1]


def _is_inexact(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact)


def read_call(read: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Return ``read(backend, *args, **options)``: a call and its arrays.

    On a device mesh, an Operator must be traced on a vector whose type depends on all the arrays,
    including those that tracing finds in its closure. So it is read a second time.
    """
    result = read(JaxBackend(), *args, **options)
    types = [jax.typeof(array) for array in jax.tree.leaves(result[1:])]
    has_mesh = any(not aval.sharding.mesh.empty for aval in types)
    return read(JaxBackend(types), *args, **options) if has_mesh else result
