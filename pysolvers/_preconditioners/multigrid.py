"""Algebraic multigrid, from PyAMG."""

from typing import Any

import scipy.sparse as sp

from pysolvers._inputs.arrays import as_array
from pysolvers._inputs.matrices import Matrix, StoredMatrix
from pysolvers._preconditioners.inverse import (
    Inverse,
    by_callback,
    definite_sign,
    needs_entries,
    stored_diagonal,
)

# PyAMG's default estimates a spectral radius from NumPy's global random state. This one repeats.
PROLONGATION_SMOOTHER = ("jacobi", {"weighting": "local"})


def amg(A: Matrix, **options: Any) -> Inverse:
    try:
        import pyamg
    except ImportError as error:
        raise ImportError(
            "the 'amg' preconditioner needs PyAMG: install the `amg` extra"
        ) from error
    if not isinstance(A, StoredMatrix):
        raise needs_entries("amg")
    entries = sp.csr_array(A.entries()) * definite_sign(stored_diagonal(A, "amg"))
    entries.indices, entries.indptr = sp.safely_cast_index_arrays(entries, msg="PyAMG")
    if options.get("B") is not None:
        options["B"] = A.order.inward(as_array(options["B"], "B").T).T
    hierarchy = pyamg.smoothed_aggregation_solver(
        entries, **{"smooth": PROLONGATION_SMOOTHER, "max_coarse": 100, **options}
    )
    cycle = hierarchy.aspreconditioner()
    return by_callback(cycle.matvec, A.n, entries.dtype, 10**7 + 1000 * entries.nnz)
