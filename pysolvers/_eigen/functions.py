"""The Lanczos factorisation, and functions of a matrix through it."""

import math

import numpy as np

from pysolvers._eigen.filters import orthogonal_run
from pysolvers._eigen.lanczos import LanczosRun
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.memory import require_vectors
from pysolvers._inputs.systems import inner_rows
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, normalised, place_of, power_of_two

MAX_ROOT_STEPS = 1024


def factorise(A: Matrix, start: Array, steps: int) -> LanczosRun:
    """Take `steps` fully reorthogonalised steps, or fewer if the subspace becomes invariant."""
    steps, start = min(steps, A.n), normalised(start)
    require_vectors(f"{steps:,} Lanczos vectors", 2 * steps, A)
    size = A.size or norm(A @ start)
    run = orthogonal_run(A.operator, power_of_two(size, A.dtype), steps + 1, 0)
    run.restart(start)
    while run.size < steps and not run.ended:
        run.extend(steps - run.size)
    return run


def square_root_times(given: Given, columns: Array) -> Array:
    """Return A^½·columns for a positive semi-definite A, to a quarter of the digits."""
    A = given.checked(np.result_type(given.dtype, columns), place=place_of(columns))
    rows = inner_rows(columns, A)
    results, steps, eps = np.zeros_like(rows), 16, epsilon(A.dtype)
    for row, result in zip(rows, results, strict=True):
        while row.any():
            run = factorise(A, row, steps)
            values, vectors = run.ritz_pairs()
            if values[0] < -math.sqrt(eps) * values[-1]:
                raise ValueError(f"{given.name} is not positive semi-definite")
            weights = (np.sqrt(values.clip(0)) * vectors[:, 0]) @ vectors
            settled = np.linalg.norm(weights[steps // 2 :]) <= eps**0.25 * np.linalg.norm(weights)
            if run.ended or settled or steps >= MAX_ROOT_STEPS:
                result[:] = norm(row) * run.combinations(weights[None])[0]
                break
            steps *= 2
    return A.order.outward(results).T
