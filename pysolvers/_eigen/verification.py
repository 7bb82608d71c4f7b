"""A search for the low modes of heavy rows, which a preconditioned iteration can miss.

A stiff part that is free to move has an eigenvalue near zero after equilibration, so LOBPCG barely
changes its component. A linear solve with a random right-hand side cannot converge without it.
"""

import math

import numpy as np

from pysolvers._eigen.convergence import compute_resolutions, compute_value_scales
from pysolvers._eigen.deflation import Deflation
from pysolvers._eigen.pairs import Pairs
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult
from pysolvers._errors import Status
from pysolvers._inputs.arrays import contiguous
from pysolvers._inputs.matrices import StoredMatrix
from pysolvers._inputs.scaling import MAX_UNIFORM_SPREAD, compute_spread
from pysolvers._kernels import native
from pysolvers._methods.cg import Limits, Run
from pysolvers._types import Array
from pysolvers._vectors import normalised

MISS_PROBABILITY = 1e-3


def verify_result(
    problem: Problem, result: EigenResult, K: native.Operator | None
) -> tuple[EigenResult, Array | None]:
    """Return the result, and k vectors with better Ritz values if it has missed an eigenvalue."""
    if result.status != Status.CONVERGED or problem.k == problem.n:
        return result, None
    weights = problem.scales.compute_weights(float(np.abs(result.pairs.values).min()))
    if compute_spread(weights) <= MAX_UNIFORM_SPREAD or _are_heavy_rows_dominant(problem, weights):
        return result, None
    reserve = 4 * problem.k + 8  # for the Ritz pairs, and to restart LOBPCG
    if problem.budget.remaining > reserve:
        vectors = _find_better_vectors(problem, result.pairs, K, weights, reserve)
        if problem.budget.remaining > reserve:
            return result, vectors
    return result._replace(status=Status.MAX_ITERATIONS), None


def _find_better_vectors(
    problem: Problem, pairs: Pairs, K: native.Operator | None, weights: Array, reserve: int
) -> Array | None:
    side, k, max_iterations = problem.target.side, problem.k, problem.budget.remaining - reserve
    value_scale = float(compute_value_scales(problem, pairs.values, pairs.vectors).min())
    # Just outside the spectrum found, so that a copy that was left out is not a null vector.
    sigma = side * float((side * pairs.values).max() + problem.eps**0.5 * value_scale)
    deflation = Deflation(pairs.values, contiguous(pairs.vectors), contiguous(pairs.images))
    system = deflation.build_system(problem.scales, K, sigma, side, value_scale, weights)
    limits = Limits(MISS_PROBABILITY / math.sqrt(problem.n), 0.0, max_iterations, vigilant=False)
    (run,) = Run(system.matrix, system.K, problem.draw_vectors(1), None, limits).finish().columns
    problem.budget.matvecs += run.matvecs
    candidate = deflation.project_vector(system.scale_vector(run.latest.x))
    if not candidate.any():
        return None
    extended = problem.compute_ritz_pairs(np.vstack([pairs.vectors, normalised(candidate)[None]]))
    best = extended.take(slice(1, None) if side > 0 else slice(k))
    tolerances = compute_resolutions(problem, pairs.values, pairs.vectors)
    tolerances += problem.rtol * np.abs(pairs.values)
    return best.vectors if (side * (best.values - pairs.values) > tolerances).any() else None


def _are_heavy_rows_dominant(problem: Problem, weights: Array) -> bool:
    """Whether diagonal dominance shows that the heavy rows have no low mode."""
    A = problem.A
    if not isinstance(A, StoredMatrix):
        return False
    is_heavy = weights > MAX_UNIFORM_SPREAD * weights.min()
    diagonal = -problem.target.side * A.diagonal().real
    return bool((4 * diagonal > 3 * A.compute_row_norms())[is_heavy].all())
