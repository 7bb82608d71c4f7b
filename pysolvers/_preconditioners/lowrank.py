"""The inverse of (low rank + δI), for kernel matrices.

The low-rank part is a Nyström approximation. Its columns come from pivoted Cholesky (Harbrecht,
Peters and Schneider, 2012) or, with products alone, from a random sketch (Frangella, Tropp and
Udell, 2023).
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from pysolvers._blas import serial_blas
from pysolvers._inputs.arrays import as_array, as_count, as_positive, as_vector, contiguous
from pysolvers._inputs.matrices import DenseMatrix, Matrix, StoredMatrix
from pysolvers._inputs.memory import require_memory
from pysolvers._kernels import native
from pysolvers._preconditioners.inverse import (
    Inverse,
    definite_sign,
    needs_entries,
)
from pysolvers._types import Array, DType
from pysolvers._vectors import HOST, epsilon

SKETCH_RANK = 100


def default_rank(n: int) -> int:
    return max(1, min(n // 4, int(6 * math.sqrt(n)), 1000))


def lowrank(
    A: Matrix,
    rank: int | None = None,
    noise: float | None = None,
    diagonal: Array | None = None,
    rows: Callable[[Array], Array] | None = None,
) -> Inverse:
    if A.place is not HOST:
        raise needs_entries("lowrank")
    wide = np.promote_types(A.dtype, np.float64)
    diagonal = (
        A.diagonal() if diagonal is None else A.order.inward(as_vector(diagonal, A.n, "diagonal"))
    )
    if diagonal is None and rows is not None:
        raise TypeError("rows needs diagonal as well, to choose which rows to read")
    most = default_rank(A.n) if diagonal is not None else min(SKETCH_RANK, default_rank(A.n))
    rank = most if rank is None else min(as_count(rank, "rank", 1), A.n)
    require_memory(f"A preconditioner of rank {rank}", 5 * rank * A.n, wide, "Lower the rank.")
    with serial_blas(isinstance(A, StoredMatrix)):
        if diagonal is None:
            return _nystrom(A, noise, *_sketch(A, rank, wide))
        return _nystrom(A, noise, *_pivot(_column_reader(A, rows), diagonal.real, rank, wide))


def _nystrom(
    A: Matrix, noise: float | None, tests: Array, images: Array, leftover: float
) -> Inverse:
    values, vectors = np.linalg.eigh(tests.conj() @ images.T)
    if len(values) and values.sum() < 0:
        values, vectors, images = -values[::-1], vectors[:, ::-1], -images
    # Taking the noise out first leaves a matrix of far lower rank to approximate.
    noise = _noise_floor(values) if noise is None else as_positive(noise, "noise", or_zero=True)
    noise = min(noise, 0.99 * max(float(values.min(initial=math.inf)), 0.0))
    kept = values - noise > 16 * epsilon(A.dtype) * values.max(initial=0)
    factor = (vectors[:, kept] / np.sqrt(values[kept] - noise)).T @ (images - noise * tests)
    if not len(factor):
        return Inverse(functools.partial(HOST.diagonal, 1.0, A.n), 1.0)
    captured, rotation = np.linalg.eigh(factor.conj() @ factor.T)
    directions = functools.cache(functools.partial(contiguous, rotation.T @ factor))
    captured = captured.clip(0)
    delta = max(noise, leftover, captured[0], 1000 * epsilon(A.dtype) * captured[-1])
    weights = -1 / (captured + delta) / delta  # Woodbury's identity

    def operator(dtype: DType) -> native.Operator:
        return native.Updated(HOST.diagonal(1 / delta, A.n, dtype), directions(dtype), weights)

    return Inverse(operator, 0.5 / (captured[-1] + delta))


def _noise_floor(values: Array) -> float:
    """Return the level at which these ascending eigenvalues flatten out, or 0 if they do not."""
    if len(values) >= 8 and values[len(values) // 8] < 1.05 * values[0]:
        return float(values[0])
    return 0.0


def _column_reader(A: Matrix, rows: Callable[[Array], Array] | None) -> Callable[[int], Array]:
    if rows is None and isinstance(A, DenseMatrix):
        return lambda index: A.array[index].conj()
    if rows is None:
        return lambda index: A @ np.eye(1, A.n, index, A.dtype)[0]

    def read(index: int) -> Array:
        outer = index if A.order.rows is None else A.order.rows[index]
        row = as_array(rows(np.array([outer])), "the output of rows")
        if row.size != A.n:
            raise ValueError(f"rows returned shape {row.shape} for one index, not (1, {A.n})")
        return A.order.inward(row.reshape(-1).conj())

    return read


def _pivot(
    column: Callable[[int], Array], diagonal: Array, rank: int, dtype: DType
) -> tuple[Array, Array, float]:
    """Return the unit vectors at the pivots, their images, and the mean diagonal left over."""
    n, sign = len(diagonal), definite_sign(diagonal)
    left = sign * diagonal.astype(np.float64)
    negligible = 16 * epsilon(diagonal.dtype) * left.max()
    images, factor = np.empty((rank, n), dtype), np.empty((rank, n), dtype)
    pivots: list[int] = []
    next_look = 16
    for k in range(rank):
        index = int(left.argmax())
        if left[index] <= negligible:
            break
        if k == next_look:
            next_look = k * 3 // 2
            if _noise_floor(np.linalg.eigvalsh(sign * images[:k, pivots])):
                break
        images[k] = column(index)
        factor[k] = sign * images[k] - factor[:k, index].conj() @ factor[:k]
        factor[k] /= math.sqrt(left[index])
        left -= np.abs(factor[k]) ** 2
        pivots.append(index)
    tests = np.zeros((len(pivots), n))
    tests[np.arange(len(pivots)), pivots] = 1
    return tests, images[: len(pivots)], max(float(left.mean()), 0.0)


def _sketch(A: Matrix, rank: int, dtype: DType) -> tuple[Array, Array, float]:
    gaussian = np.random.default_rng(0).standard_normal((A.n, rank))
    tests = contiguous(np.linalg.qr(gaussian).Q.T, A.dtype)
    return tests.astype(dtype), np.array([A @ test for test in tests], dtype), 0.0
