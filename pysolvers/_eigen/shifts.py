"""Factorizations of A − σB, and the choice of the pole σ.

The pole is only a means of convergence. Eigenvalues are ranked by the user's `sigma`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from pysolvers._eigen.errors import build_unbounded_error
from pysolvers._eigen.problem import Problem
from pysolvers._inputs.matrices import Matrix, StoredMatrix
from pysolvers._kernels import native
from pysolvers._preconditioners import factors
from pysolvers._preconditioners.inverse import Inverse
from pysolvers._vectors import norm, normalised, real_dot

DOUBLE_EPS = 2.0**-52
MAX_SHIFT_COUNT, MAX_DEFINITE_ATTEMPTS = 40, 3


class Shift:
    """The factors of ±(A − σB). `sign` makes them positive definite, or is 0 if nothing does."""

    def __init__(self, sigma: float, sign: int) -> None:
        self.sigma, self.sign = sigma, sign
        self._inverse: Inverse | None = None

    def factorize_pencil(self, A: Matrix, B: Matrix | None) -> Inverse | None:
        """Return the cached inverse, or None if the pencil is singular or not of that sign."""
        if self._inverse is None:
            assert isinstance(A, StoredMatrix)
            entries = _compute_shifted_entries(A, B, self.sigma, self.sign or 1)
            factorize = factors.definite_inverse if self.sign else factors.pivoted_inverse
            self._inverse = factorize(entries)
        return self._inverse

    def __reduce__(self) -> tuple[Any, ...]:
        return Shift, (self.sigma, self.sign)


def _compute_shifted_entries(A: StoredMatrix, B: Matrix | None, sigma: float, sign: int) -> Any:
    entries = A.entries()
    if sigma and isinstance(B, StoredMatrix):
        entries = entries - sigma * B.entries()
        entries = entries if sp.issparse(entries) else np.asarray(entries)
    elif sigma:
        entries = factors.with_diagonal_added(entries, np.full(A.n, -sigma))
    entries = entries if sign > 0 else -entries
    if isinstance(B, StoredMatrix) and not B.diagonal().all():
        # A row that is zero in both A and B, such as an unused vertex's, has no eigenvalue.
        is_unused = (B.diagonal() == 0) & (A.compute_row_norms() == 0)
        entries = factors.with_diagonal_added(entries, is_unused * (A.size or 1.0))
    return entries


class Pole(NamedTuple):
    """(A − σB)⁻¹ times the sign of its shift, and what inverse iteration shows of it."""

    shift: Shift
    solver: native.Operator
    gain: float  # about the norm of solver·B
    distance: float  # about that from σ to the nearest eigenvalue
    value_scale: float  # of the eigenvectors near σ
    min_value_scale: float = 0.0  # under which the solver's own errors dominate


def probe_pole(problem: Problem, shift: Shift, solver: native.Operator) -> Pole:
    image = problem.apply_mass(problem.draw_vectors(1))[0]
    vector = solver @ image
    gain = norm(vector)
    if not 0 < gain < math.inf:
        return Pole(shift, solver, 1.0, 0.0, 0.0)
    vector = normalised(vector)
    mass = 1.0 if problem.B is None else abs(real_dot(vector, problem.B @ vector)) or 1.0
    value_scale = problem.scales.compute_value_scale(shift.sigma, vector / math.sqrt(mass))
    # The Rayleigh quotient of `vector`, less σ, without the cancellation of a matvec.
    distance = abs(real_dot(vector, image)) / gain / mass
    return Pole(shift, solver, gain, distance, value_scale)


def factorize_pole(problem: Problem, sigma: float, sign: int) -> Pole | None:
    shift = Shift(sigma, sign)
    inverse = shift.factorize_pencil(problem.A, problem.B)
    if inverse is None:
        return None
    problem.budget.matvecs += 1
    return probe_pole(problem, shift, inverse.operator(problem.dtype))


def compute_min_offset(problem: Problem, value_scale: float, is_definite: bool) -> float:
    """Return how far to move a pole off an eigenvalue.

    Factors are in double precision. Those of LU are not symmetric, which matters near a pole.
    """
    return max(4 * problem.eps, (256 if is_definite else 16384) * DOUBLE_EPS) * value_scale


def _is_usable(problem: Problem, pole: Pole) -> bool:
    offset = compute_min_offset(problem, pole.value_scale, bool(pole.shift.sign))
    return pole.distance > offset / (1024 if pole.shift.sign else 16)


def _generate_offsets(problem: Problem, sigma: float, pole: Pole | None) -> Iterator[float]:
    """Yield growing offsets from a singular `sigma`, starting from the smallest useful one."""
    scale = max(abs(sigma), pole.value_scale if pole else 0.0) or problem.scales.min_value_scale
    for exponent in range(MAX_SHIFT_COUNT):
        yield compute_min_offset(problem, scale, is_definite=True) * 37.0**exponent


def select_outer_pole(problem: Problem, value: float, error: float) -> Pole:
    """Factor just outside the requested end, given a `value` inside it and an estimated `error`.

    Cholesky succeeds only outside the spectrum, so a pole that it accepts is proved right.
    """
    side = problem.target.side
    # Stiffness matrices and Laplacians end at zero, which is then the best pole.
    if -error / 1024 <= -side * value <= 4 * error:
        pole = factorize_pole(problem, 0.0, -side)
        if not (pole and _is_usable(problem, pole)):
            pole = factorize_pole(problem, side * next(_generate_offsets(problem, 0, pole)), -side)
        if pole and _is_usable(problem, pole):
            return pole
    step = max(error, next(_generate_offsets(problem, value, None)))
    limit = problem.scales.norm / problem.scales.mass_norm / problem.eps**2
    for attempt in range(MAX_SHIFT_COUNT):
        pole = factorize_pole(problem, value + side * step, -side)
        if pole and _is_usable(problem, pole):
            return pole
        step *= 4.0 ** (1 + attempt // 3)
        if step > min(limit, 1e300):
            break
    if problem.B is None:
        raise ValueError(f"the eigenvalues of A span too wide a range for {problem.dtype}")
    raise build_unbounded_error()


def select_inner_pole(problem: Problem, sigma: float) -> Pole:
    """Factor at `sigma`, or as near to it as is numerically nonsingular."""
    pole = (
        factorize_pole(problem, sigma, 1)
        or factorize_pole(problem, sigma, -1)
        or factorize_pole(problem, sigma, 0)
    )
    offsets = _generate_offsets(problem, sigma, pole)
    for attempt in range(12):
        if pole and _is_usable(problem, pole):
            return pole
        offset = next(offsets)
        if pole:
            offset = max(offset, compute_min_offset(problem, pole.value_scale, is_definite=True))
        # LU needs more distance, and a pole within the spectrum has room for it.
        inner_offset = offset * max(1, min(16384 * DOUBLE_EPS / problem.eps, 1024))
        pole = None
        for sign in (1, -1) if attempt < MAX_DEFINITE_ATTEMPTS else ():
            pole = pole or factorize_pole(problem, sigma - sign * offset, sign)
        pole = pole or factorize_pole(problem, sigma + inner_offset, 0)
    if problem.B is None:
        raise ValueError(f"the eigenvalues of A span too wide a range for {problem.dtype}")
    raise ValueError("A − σB is singular for every σ: A and B have a null vector in common")
