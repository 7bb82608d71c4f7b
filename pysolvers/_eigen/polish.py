"""The refinement of shift-invert's Ritz vectors against their true residuals."""

import math

import numpy as np

from pysolvers._eigen.convergence import (
    compute_residual_ratios,
    compute_value_scales,
    diagnose_stagnation,
)
from pysolvers._eigen.inversion import Inverted
from pysolvers._eigen.metric import orthonormalise
from pysolvers._eigen.pairs import Pairs, combine_vectors, compute_gram
from pysolvers._errors import Status
from pysolvers._types import Array
from pysolvers._vectors import normalised, row_norms

MAX_SUBSPACE_ITERATIONS = 12


def polish_pairs(transform: Inverted, vectors: Array) -> tuple[Pairs, Status]:
    """Apply inverse iteration, which also removes B's null space, until it stops helping."""
    problem = transform.problem
    if transform.affordable_count >= len(vectors):
        vectors = transform.solve_systems(problem.apply_mass(vectors))
        gains = row_norms(vectors)
        # Each has gained the components nearer the pole, which may make them nearly dependent.
        is_graded = gains.min() < problem.eps**0.5 * gains.max()
        for j, vector in enumerate(vectors):
            vector[:] = normalised(vector)
            if is_graded:
                orthonormalise(vector, vectors[:j], problem.B)
    best = pairs = problem.compute_ritz_pairs(vectors)
    if not _is_pole_near(transform, pairs):
        return pairs, Status.PRECISION_LIMIT
    best_ratio = math.inf
    while (ratio := float(compute_residual_ratios(problem, pairs).max())) > 1:
        has_stagnated = not ratio < best_ratio / 2
        if ratio < best_ratio:
            best, best_ratio = pairs, ratio
        if has_stagnated or transform.has_failed:
            if diagnose_stagnation(problem, best) != Status.CONVERGED:
                best = _refine_in_subspace(transform, best)
            return best, diagnose_stagnation(problem, best)
        if transform.affordable_count < len(vectors):
            return best, Status.MAX_ITERATIONS
        corrections = transform.sign * transform.solve_systems(pairs.compute_residuals())
        corrections -= combine_vectors(compute_gram(pairs.images, corrections), pairs.vectors)
        pairs = problem.compute_ritz_pairs(pairs.vectors - corrections)
    return pairs, Status.CONVERGED


def _is_pole_near(transform: Inverted, pairs: Pairs) -> bool:
    """Whether rounding at the size of the pole is too small to have selected the wrong values."""
    problem = transform.problem
    scales = np.abs(pairs.values)  # a lower bound, which usually suffices
    if abs(transform.sigma) > scales.min():
        scales = compute_value_scales(problem, pairs.values, pairs.vectors)
    tolerances = np.maximum(problem.eps ** (2 / 3) * scales, problem.rtol * np.abs(pairs.values))
    return bool(problem.eps * abs(transform.sigma) <= tolerances.min())


def _refine_in_subspace(transform: Inverted, pairs: Pairs) -> Pairs:
    """Davidson's method, which removes components about as near to the pole as the pairs are."""
    problem, best, basis = transform.problem, pairs, pairs.vectors
    ratios = compute_residual_ratios(problem, pairs)
    best_ratio = ratios.max()
    # Far from convergence, the overlap would not identify the pairs.
    if best_ratio > problem.eps**-0.75 / 64:
        return pairs
    for _ in range(MAX_SUBSPACE_ITERATIONS):
        residuals = pairs.compute_residuals()[ratios > 0.5]
        if best_ratio <= 1 or transform.affordable_count < len(basis) + 2 * len(residuals):
            break
        for direction in transform.solve_systems(residuals):
            direction = normalised(direction)
            if orthonormalise(direction, basis, problem.B) > math.sqrt(problem.eps):
                basis = np.vstack([basis, direction[None]])
        candidates = problem.compute_ritz_pairs(basis)
        overlaps = (np.abs(compute_gram(best.images, candidates.vectors)) ** 2).sum(axis=0)
        pairs = candidates.take(np.sort(np.argsort(-overlaps)[: problem.k]))
        ratios = compute_residual_ratios(problem, pairs)
        if ratios.max() < best_ratio:
            best, best_ratio = pairs, ratios.max()
    return best
