"""The small pencil that LOBPCG projects onto its basis."""

import math

import numpy as np

from pysolvers._eigen.errors import (
    build_indefinite_mass_error,
    build_mass_rank_error,
    build_unbounded_error,
)
from pysolvers._eigen.pairs import compute_orthonormalizer
from pysolvers._eigen.problem import Problem
from pysolvers._types import Array

MAX_SHIFT_COUNT = 24


def solve_projected(
    problem: Problem, A: Array, B: Array, count: int, is_equilibrated: bool
) -> tuple[Array, Array]:
    """Return from k to `count` pairs at the requested end, best first.

    In an equilibrated basis, B is graded, and can be singular to rounding when the true B is not.
    """
    side = problem.target.side
    if problem.B is None and not is_equilibrated:
        basis = compute_orthonormalizer(B, problem.eps)
        values, vectors = np.linalg.eigh(-side * (basis.conj().T @ A @ basis))
        return -side * values[:count], basis @ vectors[:, :count]
    masses = B.diagonal().real
    if problem.B is not None:
        lowest = np.linalg.eigvalsh(B)[0]
        if lowest < -math.sqrt(problem.eps) * masses.max():
            raise build_indefinite_mass_error()
        if is_equilibrated and lowest < 0:
            B = B - 2 * lowest * np.eye(len(B))
    # The pencil is inverted about a shift outside its spectrum, which a singular B allows.
    has_mass = masses > problem.eps * masses.max()
    if not has_mass.any():
        raise build_mass_rank_error(problem.k)
    quotients = np.sort(side * A.diagonal().real[has_mass] / masses[has_mass])[::-1]
    floor = math.sqrt(problem.eps) * np.abs(A).max() / masses.max()
    step = float(max(np.abs(quotients[: problem.k]).max(), floor)) or 1.0
    B = B + (is_equilibrated * 2.0**-48) * np.diag(masses)
    for attempt in range(MAX_SHIFT_COUNT):
        try:  # at a nearer shift too, so that this one is well clear of the spectrum
            np.linalg.cholesky((quotients[0] + step / 2) * B - side * A)
            inverse = np.linalg.inv(np.linalg.cholesky((quotients[0] + step) * B - side * A))
            break
        except np.linalg.LinAlgError:
            step = min(step * 4.0 ** (1 + attempt // 4), 1e300 / max(masses.max(), 1))
    else:
        raise build_unbounded_error()
    thetas, vectors = np.linalg.eigh(inverse @ B @ inverse.conj().T)
    thetas, vectors = thetas[::-1][:count], inverse.conj().T @ vectors[:, ::-1][:, :count]
    count = int(np.count_nonzero(thetas > 64 * problem.eps * thetas[0]))
    if count < problem.k and not is_equilibrated:
        raise build_mass_rank_error(problem.k)
    count = max(count, problem.k)
    vectors = vectors[:, :count] / np.sqrt(thetas[:count].clip(2.0**-52 * thetas[0]))
    return (vectors.conj() * (A @ vectors)).sum(axis=0).real, vectors
