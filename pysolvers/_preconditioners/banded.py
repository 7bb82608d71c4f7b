"""Factorisations of a sparse matrix that has been ordered into a band, by LAPACK."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from pysolvers._preconditioners.inverse import Inverse, by_callback
from pysolvers._preconditioners.ordering import order_of
from pysolvers._types import Array


def band_cholesky(entries: Any, places: Array) -> tuple[Inverse, Array] | None:
    """Return the inverse and each row's pivot, or None at a negative pivot."""
    columns, depths = _coordinates(entries, places)
    lower = np.flatnonzero(depths >= 0)
    band = _filled(
        entries.shape[0], depths.max() + 1, columns[lower], depths[lower], entries.data[lower]
    )
    pbtrf, pbtrs = _routines(band, "pbtrf", "pbtrs")
    factor, failed_at = pbtrf(band, lower=True, overwrite_ab=True)
    if failed_at:
        return None
    inverse = _reordered(lambda b: pbtrs(factor, b, lower=True)[0], factor, places)
    return inverse, factor[0].real[places] ** 2


def band_lu(entries: Any, places: Array) -> Inverse | None:
    """Return None if a pivot is exactly zero."""
    columns, depths = _coordinates(entries, places)
    reach = int(np.abs(depths).max(initial=0))
    # Exchanging rows doubles the reach above the diagonal.
    band = _filled(entries.shape[0], 3 * reach + 1, columns, 2 * reach + depths, entries.data)
    gbtrf, gbtrs = _routines(band, "gbtrf", "gbtrs")
    factor, exchanges, failed_at = gbtrf(band, reach, reach, overwrite_ab=True)
    if failed_at:
        return None
    # SciPy renumbers the exchanges in place while it works, so threads cannot share them.
    return _reordered(lambda b: gbtrs(factor, reach, reach, b, exchanges.copy())[0], factor, places)


def _routines(band: Array, *names: str) -> Any:
    return get_lapack_funcs(names, (band,))


def _coordinates(entries: Any, places: Array) -> tuple[Array, Array]:
    """Return each entry's column in the new order, and its depth below the diagonal."""
    columns = places.take(entries.indices)
    return columns, np.repeat(places, np.diff(entries.indptr)) - columns


def _filled(n: int, width: int, columns: Array, depths: Array, values: Array) -> Array:
    band = np.zeros(n * int(width), values.dtype)
    band[columns * np.intp(width) + depths] = values
    return band.reshape(n, width).T


def _reordered(solve: Callable[[Array], Array], factor: Array, places: Array) -> Inverse:
    order, places = order_of(places).astype(np.intp), places.astype(np.intp)
    n, work = len(order), 10**6 + 2500 * len(order) + 6 * factor.nbytes
    return by_callback(lambda b: solve(b.take(order)).take(places), n, factor.dtype, work)
