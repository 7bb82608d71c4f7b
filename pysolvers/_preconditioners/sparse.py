"""Factorisations of a sparse matrix: along a band by LAPACK, or else by SuperLU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from pysolvers._inputs.arrays import contiguous
from pysolvers._kernels import native
from pysolvers._preconditioners.banded import band_cholesky, band_lu
from pysolvers._preconditioners.inverse import Inverse, by_callback
from pysolvers._preconditioners.ordering import (
    NO_PIVOTING,
    cheapest_elimination,
    find_dense_rows,
    order_of,
)
from pysolvers._types import Array, DType

# A dense pivot row fills every row below it. Scaled by this, partial pivoting selects it only
# where the alternatives are this much smaller, and one refinement step undoes the growth.
DENSE_ROW_SCALE = 2.0**-20


def sparse_cholesky(entries: Any) -> tuple[Inverse, Array] | None:
    """Return the inverse and each row's pivot, or None if elimination breaks down."""
    places, is_banded = cheapest_elimination(entries)
    if is_banded:
        return band_cholesky(entries, places)
    order = order_of(places)
    ordered = entries[order][:, order].T.conj(copy=False)
    try:  # Without pivoting this gives LDLᴴ. Only L and D are kept, for the kernels to apply.
        lu = splu(ordered, "NATURAL", relax=1, panel_size=6, **NO_PIVOTING)
    except RuntimeError:  # a pivot was exactly zero
        return None
    if (lu.perm_r != lu.perm_c).any():
        return None
    pivots, places, lower = lu.U.diagonal().real, lu.perm_c[places], lu.L
    if (lower.indices[lower.indptr[:-1]] != np.arange(len(places))).any():
        lower.sort_indices()
    return substitution(lower, pivots, places), pivots[places]


def sparse_lu(entries: Any) -> Inverse | None:
    """Return None if a pivot is exactly zero."""
    places, is_banded = cheapest_elimination(entries)
    if is_banded:
        return band_lu(entries, places)
    is_dense = find_dense_rows(entries)
    has_dense_rows, row_scales = is_dense.any(), np.where(is_dense, DENSE_ROW_SCALE, 1.0)
    scaled = sp.diags_array(row_scales) @ entries if has_dense_rows else entries
    try:
        lu = splu(scaled.tocsc())  # in an order of its own, which allows for pivoting
    except RuntimeError:
        return None
    solve, n, work = _copy_lu_solver(lu), len(places), 10**6 + 100 * lu.nnz
    if not has_dense_rows:
        return by_callback(solve, n, entries.dtype, work)

    def solve_and_refine(b: Array) -> Array:
        b = row_scales * b
        x = solve(b)
        return x + solve(b - scaled @ x)

    return by_callback(solve_and_refine, n, entries.dtype, 2 * work)


def _copy_lu_solver(lu: Any) -> Callable[[Array], Array]:
    """Return ``lu.solve`` without keeping `lu`, which only the thread that made it can free."""
    row_order, column_indices = order_of(lu.perm_r), lu.perm_c.copy()
    lower, upper = (
        (
            native.CSR(F.indptr.astype(np.int64), contiguous(F.indices, np.int32), F.data),
            1 / F.diagonal(),
        )
        for F in (lu.L, lu.U)
    )

    def solve(b: Array) -> Array:
        x = b.take(row_order)
        native.solve_triangular(*lower, x, True)
        native.solve_triangular(*upper, x, False)
        return x.take(column_indices)

    return solve


def substitution(lower: Any, pivots: Array, places: Array) -> Inverse:
    """Return (LDLᴴ)⁻¹, for a unit lower triangle in CSC with its diagonal first."""
    places = contiguous(places, np.int32)
    order = order_of(places)
    starts, rows = lower.indptr.astype(np.int64), contiguous(lower.indices, np.int32)
    values, inverse_pivots = functools.cache(functools.partial(contiguous, lower.data)), 1 / pivots

    def operator(dtype: DType) -> native.Operator:
        return native.Factored(
            native.CSR(starts, rows, values(dtype)), inverse_pivots, order, places
        )

    return Inverse(operator)
