"""The convergence test of an eigenpair, and how well its value is determined.

A residual of eps·‖A‖ says nothing about a pair whose rows are far lighter than the heaviest. So a
pair is at the rounding floor only if its backward error is also small in the equilibrated pencil.
"""

from typing import NamedTuple

import numpy as np

from pysolvers._eigen.pairs import Pairs
from pysolvers._eigen.problem import Problem
from pysolvers._errors import Status
from pysolvers._types import Array
from pysolvers._vectors import norm, row_norms


class Floor(NamedTuple):
    """The largest backward errors that count as rounding, in units of eps."""

    normwise: float
    rowwise: float


# What is accepted at once, and what is accepted once iterating stops helping.
FLOOR, STAGNATION_FLOOR = Floor(16.0, 64.0), Floor(256.0, 256.0)
# Values that differ by this many eps times their value scale count as copies.
COPY_TOLERANCE = 16.0


def compute_normwise_ratios(problem: Problem, pairs: Pairs, floor: Floor = FLOOR) -> Array:
    """Return each residual as a multiple of the larger of `rtol` and the normwise floor."""
    scales, sizes = problem.scales, np.abs(pairs.values)
    if problem.B is None:
        rounding = scales.eps * np.maximum(scales.norm, sizes)
    else:
        rounding = scales.eps * (scales.norm + sizes * scales.mass_norm) * row_norms(pairs.vectors)
    tolerances = np.maximum(floor.normwise * rounding, _compute_requested(problem, pairs))
    return _divide_safely(pairs.residual_norms, tolerances)


def compute_residual_ratios(
    problem: Problem, pairs: Pairs, floor: Floor = FLOOR, max_normwise_ratio: float = np.inf
) -> Array:
    """Return each residual as a multiple of its tolerance. A pair has converged at 1 or less.

    The rowwise test is skipped for the pairs whose normwise ratio exceeds `max_normwise_ratio`.
    """
    ratios = compute_normwise_ratios(problem, pairs, floor)
    requested = np.full(len(ratios), np.inf)
    if problem.rtol:
        requested = _divide_safely(pairs.residual_norms, _compute_requested(problem, pairs))
    tolerance = floor.rowwise * problem.scales.eps
    for index in np.flatnonzero((ratios <= max_normwise_ratio) & (requested > 1)).tolist():
        error = compute_backward_error(problem, pairs, index, tolerance / 2)
        ratios[index] = max(ratios[index], min(error / tolerance, requested[index]))
    return ratios


def is_converged(problem: Problem, pairs: Pairs) -> bool:
    return bool(compute_residual_ratios(problem, pairs).max() <= 1)


def diagnose_stagnation(problem: Problem, pairs: Pairs) -> Status:
    """Return the status of pairs that a method cannot improve."""
    if compute_residual_ratios(problem, pairs, STAGNATION_FLOOR).max() > 1:
        problem.scales.include_noise()
        if compute_residual_ratios(problem, pairs, STAGNATION_FLOOR).max() > 1:
            is_measured = problem.scales.has_row_scales
            return Status.PRECISION_LIMIT if is_measured else Status.MAX_ITERATIONS
    return Status.CONVERGED


def compute_backward_error(
    problem: Problem, pairs: Pairs, index: int, negligible: float = 0.0
) -> float:
    """Return the rowwise backward error of one pair, or a bound on it of at most `negligible`."""
    value, vector = float(pairs.values[index]), pairs.vectors[index]
    if pairs.residual_norms[index] == 0:
        return 0.0
    if problem.B is None:
        residual_norm, scale = pairs.residual_norms[index], problem.scales.bound_min_value_scale()
        if residual_norm > negligible * scale:
            scale = problem.scales.bound_value_scale(value, vector)
        if residual_norm <= negligible * scale:
            return float(residual_norm) / scale
    if not problem.scales.has_row_scales:
        return 1.0
    equilibrator = problem.scales.compute_equilibrator(value, vector)
    residual = pairs.products[index] - value * pairs.images[index]
    return norm(residual / equilibrator) / norm(equilibrator * vector)


def compute_value_scales(problem: Problem, values: Array, vectors: Array) -> Array:
    """Return, for B-normalized vectors, the scale on which rounding moves each value."""
    pairs = zip(values.tolist(), vectors, strict=True)
    return np.array([problem.scales.compute_value_scale(*pair) for pair in pairs])


def compute_resolutions(problem: Problem, values: Array, vectors: Array) -> Array:
    """Return the distance from each value within which another is a copy of it."""
    return COPY_TOLERANCE * problem.scales.eps * compute_value_scales(problem, values, vectors)


def _compute_requested(problem: Problem, pairs: Pairs) -> Array:
    if not problem.rtol:
        return np.zeros(len(pairs.values))
    with np.errstate(over="ignore"):
        return min(problem.rtol, 1e300) * np.abs(pairs.values) * row_norms(pairs.images)


def _divide_safely(residuals: Array, tolerances: Array) -> Array:
    return residuals / np.maximum(tolerances, np.maximum(1e-300 * residuals, 5e-324))
