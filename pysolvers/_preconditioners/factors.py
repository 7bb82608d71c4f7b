"""Complete and incomplete factorisations. All are computed in double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from pysolvers._blas import serial_blas
from pysolvers._inputs.arrays import as_positive, is_sparse
from pysolvers._inputs.matrices import Matrix, StoredMatrix
from pysolvers._inputs.memory import measure_memory, require_memory
from pysolvers._kernels import native
from pysolvers._preconditioners.cost import factorisation_cost
from pysolvers._preconditioners.dense import dense_cholesky, dense_lu
from pysolvers._preconditioners.inverse import (
    Inverse,
    definite_sign,
    needs_entries,
    positive_sizes,
    stored_diagonal,
)
from pysolvers._preconditioners.sparse import sparse_cholesky, sparse_lu, substitution
from pysolvers._threads import run_interruptibly
from pysolvers._types import Array
from pysolvers._vectors import epsilon

# A pivot that keeps less of its diagonal entry than this is rounding error.
LEAST_PIVOT = 1e-14
FIRST_ICHOL_SHIFT = 1e-3
MIN_ENTRIES_TO_INTERRUPT = 100_000


def with_diagonal_added(entries: Any, diagonal: Array) -> Any:
    if is_sparse(entries):
        return entries + sp.diags_array(diagonal, format="csr")
    result = entries.copy()
    result[np.diag_indices(len(diagonal))] += diagonal
    return result


def definite_inverse(entries: Any) -> Inverse | None:
    """Factor a Hermitian matrix by Cholesky, or return None if it is not positive definite."""
    diagonal = entries.diagonal().real
    if diagonal.min() <= 0:
        return None
    found = _run_factorization(sparse_cholesky if is_sparse(entries) else dense_cholesky, entries)
    if found is None:
        return None
    inverse, pivots = found
    return inverse if (pivots > LEAST_PIVOT * diagonal).all() else None


def pivoted_inverse(entries: Any) -> Inverse | None:
    """Factor a Hermitian matrix by LU, or return None if a pivot is exactly zero."""
    return _run_factorization(sparse_lu if is_sparse(entries) else dense_lu, entries)


def _run_factorization[Result](factor: Callable[[Any], Result], entries: Any) -> Result:
    try:
        with serial_blas():  # on both threads: OpenBLAS may obey only this one, and MKL the worker
            if entries.size < MIN_ENTRIES_TO_INTERRUPT:
                return factor(entries)
            return run_interruptibly(serial_blas()(factor), entries)
    except MemoryError as error:  # pivoting makes the fill unpredictable; SuperLU gives no message
        raise MemoryError(
            f"the factors of a matrix of shape {entries.shape} with {entries.size:,} entries do "
            f"not fit in the {measure_memory()[1] / 2**30:,.1f} GiB of memory that is available"
        ) from error


def semidefinite_inverse(A: Matrix) -> Inverse | None:
    """Factor ±A, with a slight shift if it is singular. Return None if it is indefinite."""
    diagonal = stored_diagonal(A, "cholesky").astype(np.float64)
    assert isinstance(A, StoredMatrix)
    entries = A.entries() if definite_sign(diagonal) > 0 else -A.entries()
    shift = max(1e-11, 4 * epsilon(A.dtype))
    inverse = definite_inverse(entries)
    for factor in (1, 32):
        shifts = factor * shift * positive_sizes(diagonal)
        inverse = inverse or definite_inverse(with_diagonal_added(entries, shifts))
    return inverse


def _factorable(A: Matrix, kind: str) -> StoredMatrix:
    if not isinstance(A, StoredMatrix):
        raise needs_entries(kind)
    size = min(factorisation_cost(A).bytes, 16.0 * A.n**2)
    require_memory("The factor of A", int(size), np.dtype(np.uint8), "Try M='ichol' or M='amg'.")
    return A


def cholesky(A: Matrix) -> Inverse:
    inverse = semidefinite_inverse(_factorable(A, "cholesky"))
    if inverse is None:
        raise ValueError("A is indefinite, so it has no Cholesky factor")
    return inverse


def lu(A: Matrix) -> Inverse:
    inverse = pivoted_inverse(_factorable(A, "lu").entries())
    if inverse is None:
        raise np.linalg.LinAlgError("A is singular, so it has no LU factors")
    return inverse


def ichol(A: Matrix, shift: float = 0.0) -> Inverse:
    """IC(0) of A + shift·diag(A), with the shift raised until no pivot fails (Manteuffel, 1980)."""
    if not isinstance(A, StoredMatrix):
        raise needs_entries("ichol")
    diagonal = stored_diagonal(A, "ichol").astype(np.float64)
    sizes, shift = positive_sizes(diagonal), as_positive(shift, "shift", or_zero=True)
    strict = sp.tril(sp.csr_array(A.entries()), -1, format="csc") * definite_sign(diagonal)
    lower = strict + sp.diags_array(sizes, format="csc")
    lower.sort_indices()
    starts, rows = lower.indptr.astype(np.int64), lower.indices.astype(np.int32)
    original = lower.data
    # A large enough shift makes any matrix diagonally dominant, and then IC(0) exists.
    while np.isfinite(shift * sizes.max()):
        lower.data = original.copy()
        lower.data[starts[:-1]] *= 1 + shift
        pivots = native.factor_incompletely(native.CSR(starts, rows, lower.data))
        if pivots is not None:
            return substitution(lower, pivots, np.arange(A.n))
        shift = max(4 * shift, FIRST_ICHOL_SHIFT)
    raise ValueError("A is too far from definite for an incomplete Cholesky factor")
