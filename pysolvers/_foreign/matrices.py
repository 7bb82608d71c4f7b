"""Other libraries' matrices, behind one interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from pysolvers._foreign.sparse import Entries, is_in_bounds
from pysolvers._foreign.tracking import detached
from pysolvers._foreign.vectors import Vectors
from pysolvers._types import DType


class AnywhereOperator(LinearOperator):
    """A LinearOperator that also takes Vectors, which SciPy would copy to the host."""

    has_entries = False

    def __init__(self, dtype: DType, shape: tuple[int, int]) -> None:
        super().__init__(dtype, shape)  # type: ignore[call-arg]

    def dot(self, x: Any) -> Any:
        if not isinstance(x, Vectors) and (type(x) is not np.ndarray or x.ndim > 2):
            return super().dot(detached(x))
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(f"an operator of shape {self.shape} cannot multiply shape {x.shape}")
        return self._matmat(x) if x.ndim == 2 else self._matmat(x[:, None])[:, 0]

    def matvec(self, x: Any) -> Any:
        return self.dot(x) if isinstance(x, Vectors) else super().matvec(detached(x))

    def matmat(self, X: Any) -> Any:
        return self.dot(X) if isinstance(X, Vectors) else super().matmat(detached(X))

    def rmatvec(self, x: Any) -> Any:
        return self.H.dot(x) if isinstance(x, Vectors) else super().rmatvec(detached(x))

    def product(self, dtype: DType) -> Callable[[Any], Any]:
        """Return the product with a vector of `dtype`. It makes a new vector."""
        return lambda x: self.dot(x).astype(dtype)

    def apply_block(self, vectors: Any) -> Any:
        """Return the product with the columns of a two-dimensional array."""
        raise NotImplementedError

    def _matmat(self, vectors: Any) -> Any:
        """SciPy passes shape (..., N, K), also for matvec and from sums and transposes."""
        *batch_shape, row_count, column_count = vectors.shape
        if 0 in vectors.shape and not isinstance(vectors, Vectors):
            dtype = np.result_type(self.dtype, vectors.dtype)
            return np.zeros((*batch_shape, self.shape[0], column_count), dtype)
        if not batch_shape:
            return self.apply_block(vectors)
        product = self.apply_block(np.moveaxis(vectors, -2, 0).reshape(row_count, -1))
        return np.moveaxis(product.reshape(-1, *batch_shape, column_count), 0, -2)


class ForeignMatrix(AnywhereOperator):
    """Something that multiplies the vectors of one place."""

    def __init__(self, source: Any, place: Any, dtype: DType, shape: tuple[int, int]) -> None:
        super().__init__(dtype, shape)
        self.source, self.place = source, place

    def with_entries(self, left: Any, right: Any) -> Any:
        """Return left·rightᴴ on this matrix's pattern, in its own library's form."""
        raise TypeError("A has no pattern. Use contract, or the factors left and right.")

    def apply_block(self, vectors: Any) -> Any:
        dtype = np.result_type(self.dtype, vectors)
        multiply = self.product(dtype)
        rows = self.place.adopt(vectors).astype(dtype, False).T
        return np.stack([multiply(row) for row in rows]).T


class DenseArray(ForeignMatrix):
    has_entries = True

    def __init__(self, array: Vectors) -> None:
        super().__init__(array.local, array.place, array.dtype, array.local.shape)

    def product(self, dtype: DType) -> Callable[[Any], Any]:
        array = self.place.cast(self.source, dtype, False)
        return lambda x: Vectors(array @ x.local, self.place, x.axis)

    def diagonal(self) -> Vectors:
        return Vectors(self.place.xp.linalg.diagonal(self.source), self.place)

    def _adjoint(self) -> "DenseArray":
        return DenseArray(Vectors(self.source.T, self.place, -2).conj())

    def apply_block(self, vectors: Any) -> Any:
        dtype = np.result_type(self.dtype, vectors)
        return self.product(dtype)(self.place.adopt(vectors).astype(dtype, False))


class SparseArray(ForeignMatrix):
    has_entries = True

    def __init__(self, entries: Entries, place: Any) -> None:
        super().__init__(entries, place, place.dtype_of(entries.values), entries.shape)

    def product(self, dtype: DType) -> Callable[[Any], Any]:
        matrix = self.source.for_products(self.place.cast(self.source.values, dtype, False))
        return lambda x: Vectors(matrix @ x.local, self.place)

    def diagonal(self) -> Vectors:
        (rows, columns), xp = self.source.coordinates(), self.place.xp
        on_diagonal = xp.where(
            rows == columns, self.source.values, xp.zeros_like(self.source.values)
        )
        ones = np.ones_like(self.place.zeros(self.shape[1], self.dtype))
        return Vectors(self.source.for_products(on_diagonal) @ ones.local, self.place)

    def with_entries(self, left: Any, right: Any) -> Any:
        rows, columns = self.source.coordinates()
        pairs = zip(left.T, right.conj().T, strict=True)
        values = sum(u.local[rows] * v.local[columns] for u, v in pairs)
        return self.source.like(values * is_in_bounds(rows, columns, self.shape))

    def _adjoint(self) -> "SparseArray":
        return SparseArray(self.source.adjoint(), self.place)


class MatrixFree(ForeignMatrix):
    """Any object with a shape and a matvec that takes the library's arrays."""

    def __init__(self, source: Any, place: Any, dtype: DType) -> None:
        super().__init__(source, place, dtype, tuple(source.shape))

    def product(self, dtype: DType) -> Callable[[Any], Any]:
        # SciPy's own matvec would turn the vector into a NumPy array first.
        matvec = getattr(
            self.source, "_matvec" if isinstance(self.source, LinearOperator) else "matvec"
        )

        def apply(x: Vectors) -> Any:  # on copies, since an operator may keep or reuse its arrays
            product = self.place.xp.reshape(detached(matvec(x.copy().local)), (-1,))
            return Vectors(product, self.place).astype(dtype)

        if dtype.kind == "c" and self.dtype.kind != "c":
            return lambda x: apply(x.real) + 1j * apply(x.imag)
        return apply
