"""Factorisations of a dense matrix, by LAPACK."""

import functools
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg

from pysolvers._blas import serial_blas
from pysolvers._kernels import machine
from pysolvers._preconditioners.inverse import Inverse, by_callback
from pysolvers._types import Array

# Threads share the tiles of a large matrix. The BLAS's own would change its rounding.
TILE, MIN_SIZE_TO_TILE = 256, 2000


def dense_cholesky(entries: Array) -> tuple[Inverse, Array] | None:
    """Return the inverse and each row's pivot, or None if one is not positive."""
    try:
        upper = (_upper if len(entries) < MIN_SIZE_TO_TILE else _upper_by_tiles)(entries)
    except np.linalg.LinAlgError:
        return None
    trsv = scipy.linalg.get_blas_funcs("trsv", (upper,))
    inverse = by_callback(
        lambda b: trsv(upper, trsv(upper, b, trans=2)), len(upper), upper.dtype, 4 * upper.nbytes
    )
    return inverse, upper.diagonal().real ** 2


def _upper(entries: Array) -> Array:
    """Return U with UᴴU = A, in the upper triangle of a Fortran-ordered array."""
    # SciPy does not specify its result's order, and trsv would copy C order in every call.
    return np.asfortranarray(scipy.linalg.cho_factor(entries.T.conj(), check_finite=False)[0])


def _upper_by_tiles(entries: Array) -> Array:
    U = np.conjugate(entries, order="C").T
    tiles = [slice(start, start + TILE) for start in range(0, len(U), TILE)]

    def update(i: slice, j: slice) -> None:
        U[i, j] -= U[: i.start, i].conj().T @ U[: i.start, j]

    def divide(i: slice, j: slice) -> None:
        U[i, j] = scipy.linalg.solve_triangular(U[i, i], U[i, j], "C", check_finite=False)

    def map_tiles(step: Callable[[slice, slice], None], i: slice, columns: list[slice]) -> None:
        list(pool.map(serial_blas()(functools.partial(step, i)), columns))

    with ThreadPoolExecutor(machine.most_threads()) as pool:
        for done, i in enumerate(tiles):
            map_tiles(update, i, tiles[done:])
            U[i, i] = _upper(U[i, i])
            map_tiles(divide, i, tiles[done + 1 :])
    return U


def dense_lu(entries: Array) -> Inverse | None:
    """Return None if a pivot is exactly zero."""
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        factor, exchanges = scipy.linalg.lu_factor(entries, check_finite=False)
    if not factor.diagonal().all():
        return None
    factor = np.asfortranarray(factor)  # or getrs would copy it in every call

    def solve(b: Array) -> Array:
        # SciPy renumbers the exchanges in place while it works, so threads cannot share them.
        return scipy.linalg.lu_solve((factor, exchanges.copy()), b, check_finite=False)

    return by_callback(solve, len(entries), entries.dtype, 10**6 + 4 * entries.nbytes)
