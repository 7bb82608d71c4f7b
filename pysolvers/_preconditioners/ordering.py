"""The order in which to eliminate a sparse matrix: along a band, or by minimum degree."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from pysolvers._inputs.arrays import contiguous
from pysolvers._kernels import native
from pysolvers._preconditioners.cost import band_cost, narrow_order, superlu_cost
from pysolvers._types import Array

# A band that costs under this multiple of SuperLU's overhead is not worth improving on.
GOOD_ENOUGH = 5
NO_PIVOTING: dict[str, Any] = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}


class Elimination(NamedTuple):
    places: Array  # of each row
    is_banded: bool


def order_of(places: Array) -> Array:
    """Return the row in each place."""
    order = np.empty_like(places)
    order[places] = np.arange(len(order))
    return order


def cheapest_elimination(entries: Any) -> Elimination:
    """LAPACK works through a band several times as fast as SuperLU, but cannot skip its zeros."""
    starts, columns = entries.indptr.astype(np.int64), contiguous(entries.indices, np.int32)
    csr = native.CSR(starts, columns, entries.data)
    places, widths = narrow_order(csr)
    along_band, band = Elimination(places, True), band_cost(csr, widths.max()).rank()
    if band < (False, GOOD_ENOUGH * superlu_cost(csr, 0, 0).work):
        return along_band
    by_degree = Elimination(_order_dense_rows_last(entries), False)
    counts = native.column_counts(csr, order_of(by_degree.places), by_degree.places)
    sparse = superlu_cost(csr, float((counts**2).sum()), float(counts.sum())).rank()
    return along_band if band < sparse else by_degree


def find_dense_rows(entries: Any) -> Array:
    """Return a mask of the rows that are dense by COLAMD's criterion: over 10√N entries."""
    return np.diff(entries.indptr) > 10 * math.sqrt(entries.shape[0])


def _order_dense_rows_last(entries: Any) -> Array:
    """Order the other rows by minimum degree, which takes O(N²) time if one row is dense."""
    is_dense = find_dense_rows(entries)
    if not is_dense.any():
        return _minimum_degree(entries)
    order = np.argsort(is_dense, kind="stable").astype(np.int32)
    if len(sparse_rows := order[: np.count_nonzero(~is_dense)]):
        sparse_rows[:] = sparse_rows[
            order_of(_minimum_degree(entries[sparse_rows][:, sparse_rows]))
        ]
    return order_of(order)


def _minimum_degree(entries: Any) -> Array:
    """SciPy offers SuperLU's ordering only with a factorisation, so ask for a trivial one."""
    n = entries.shape[0]
    pattern = sp.csc_array((np.ones(entries.nnz), entries.indices, entries.indptr), (n, n))
    triangle = sp.triu(pattern, 1, "csc") + sp.eye_array(n, format="csc")
    dropped = spilu(triangle, np.inf, 1, "basic", "MMD_AT_PLUS_A", panel_size=1, **NO_PIVOTING)
    return dropped.perm_c.astype(np.int32)
