"""The gradient with respect to a matrix, kept as two thin factors."""

import math
import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pysolvers._foreign.matrices import AnywhereOperator, ForeignMatrix
from pysolvers._foreign.vectors import Vectors
from pysolvers._inputs.arrays import as_numeric, is_sparse
from pysolvers._inputs.given import Given
from pysolvers._inputs.memory import require_memory
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import adjoint


class LowRank(AnywhereOperator):
    """The N×N operator ``left @ right.conj().T``, in O(N) memory.

    Sums and multiples of these are LowRank too.

    Attributes
    ----------
    left, right : numpy.ndarray of shape (N, rank)

    Examples
    --------
    >>> A_bar = ps.eigenpair(np.diag([1.0, 2.0, 3.0])).vjp(value_bar=1.0)
    >>> A_bar
    <3x3 LowRank with dtype=float64>
    >>> round(A_bar.contract(np.diag([5.0, 6.0, 7.0])), 12)
    5.0
    """

    def __init__(self, left: Any, right: Any) -> None:
        left, right = as_numeric(left, "left"), as_numeric(right, "right")
        if left.ndim != 2 or right.shape[1:] != left.shape[1:]:
            raise ValueError(
                f"left and right must be (N, rank), not {left.shape} and {right.shape}"
            )
        super().__init__(np.result_type(left, right), (len(left), len(right)))
        self.left, self.right = left, right

    def apply_block(self, vectors: Array) -> Array:
        return self.left @ (adjoint(self.right) @ vectors)

    def _adjoint(self) -> "LowRank":
        return LowRank(self.right, self.left)

    def _transpose(self) -> "LowRank":
        return LowRank(self.right.conj(), self.left.conj())

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, LowRank):
            return super().__add__(other)
        return LowRank(np.hstack([self.left, other.left]), np.hstack([self.right, other.right]))

    def __neg__(self) -> Any:
        return LowRank(-self.left, self.right)

    def __rmul__(self, other: Any) -> Any:
        if not isinstance(other, numbers.Number):
            return super().__rmul__(other)
        return LowRank(self.left * other, self.right)

    def toarray(self) -> Array:
        """Return the dense N×N matrix."""
        if isinstance(self.left, Vectors):
            return self.left.place.outer(self.left, self.right)
        advice = "Use on_pattern or contract instead."
        require_memory("The dense gradient", math.prod(self.shape), self.left.dtype, advice)
        return self.left @ adjoint(self.right)

    def symmetrized(self) -> "LowRank":
        """Return (Ā + Āᴴ)/2, which agrees with Ā on every symmetric perturbation."""
        return LowRank(np.hstack([self.left, self.right]) / 2, np.hstack([self.right, self.left]))

    def contract(self, dA: MatrixLike) -> float:
        """Return Re tr(Āᴴ dA): the change in the loss when A changes by `dA`."""
        product = Given(dA, "dA", self.shape).times(self.right)
        return float((self.left.conj() * product).real.sum())

    def on_pattern(self, A: MatrixLike) -> Any:
        """Return the entries where `A` stores one, as a sparse matrix of A's type.

        For CSR, CSC and COO without duplicates, its ``data`` lines up with ``A.data``.
        """
        given = Given(A, "A", self.shape)
        if isinstance(given.value, ForeignMatrix):
            return given.value.with_entries(self.left, self.right)
        if isinstance(given.value, LinearOperator):
            raise TypeError("A is a LinearOperator, which has no pattern. Use contract instead.")
        canonical = sp.csr_array(given.plain(), copy=True)
        canonical.sum_duplicates()
        if is_sparse(A) and A.format in ("csr", "csc", "coo") and A.nnz == canonical.nnz:
            return self._fill(A.copy())
        filled = self._fill(canonical)
        return type(A)(filled) if is_sparse(A) else filled

    def _fill(self, pattern: Any) -> Any:
        rows, columns = pattern.tocoo(copy=False).coords
        pattern.data = np.zeros(len(rows), self.dtype)
        for left, right in zip(self.left.T, self.right.conj().T, strict=True):
            pattern.data += left.take(rows) * right.take(columns)
        return pattern
