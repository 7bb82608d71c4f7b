"""The eigenvalues of largest magnitude, from a search at each end of the spectrum."""

import numpy as np

from pysolvers._eigen.convergence import compute_resolutions, diagnose_stagnation
from pysolvers._eigen.equilibration import EquilibratedSystem
from pysolvers._eigen.filters import orthogonal_run
from pysolvers._eigen.pairs import compute_gram
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult
from pysolvers._errors import Status
from pysolvers._types import Array
from pysolvers._vectors import power_of_two

BOUND_CHECK_ITERATIONS = 60


def is_spectrum_bounded(problem: Problem, side: int, bound: float) -> bool:
    """Whether a few Lanczos iterations show that no eigenvalue lies beyond `bound` at `side`.

    That holds if A − bound·B is definite, which equilibration does not change.
    """
    A, B, scales = problem.A, problem.B, problem.scales
    count = min(BOUND_CHECK_ITERATIONS, problem.n, problem.budget.remaining)
    if side * bound <= 0 or count <= 0:
        return False
    shifted = A.place.kernels.Sum(A.operator, -bound, B.operator if B else None)
    size = scales.norm + abs(bound) * scales.mass_norm
    matrix = EquilibratedSystem(shifted, None, size, scales.compute_weights(bound)).matrix
    run = orthogonal_run(matrix.operator, power_of_two(matrix.size, problem.dtype), count + 1, 0)
    run.restart(problem.draw_start_vector(None))
    # A margin keeps an eigenvalue that ties with `bound` from passing on its rounding error.
    margin = np.sqrt(problem.eps) * matrix.size
    while run.size < count and not run.ended:
        problem.budget.matvecs += run.extend(min(10, count - run.size))
        if run.rules_out(side, -side * margin):
            return True
    return False


def merge_ends(problem: Problem, first: EigenResult, second: EigenResult) -> EigenResult:
    """Return the k best pairs of the two ends. They overlap if a cluster reaches both."""
    k = problem.k
    values = np.concatenate([first.pairs.values, second.pairs.values])
    vectors = np.vstack([first.pairs.vectors, second.pairs.vectors])
    resolutions = compute_resolutions(problem, values, vectors)
    overlaps = compute_gram(vectors, np.vstack([first.pairs.images, second.pairs.images]))
    ranking = _drop_dependent(overlaps, problem.target.rank_values(values, resolutions), 0.5 / k)
    selected, last = ranking[:k], ranking[k - 1]
    for result, is_own in (first, selected < k), (second, selected >= k):
        if is_own.all() and second.status == Status.CONVERGED:
            return result
    pairs = problem.compute_ritz_pairs(vectors[selected])
    status = second.status
    if status == Status.CONVERGED:
        status = diagnose_stagnation(problem, pairs)
    cuts_cluster = bool((np.abs(values[ranking[k:]] - values[last]) <= resolutions[last]).any())
    return EigenResult(pairs, status, first.method, cuts_cluster)


def _drop_dependent(gram: Array, order: Array, threshold: float) -> Array:
    """Return `order` without the vectors that keep under `threshold` of their squared norm."""
    kept = []
    for index in order.tolist():
        if (pivot := gram[index, index].real) >= threshold:
            kept.append(index)
            gram = gram - np.outer(gram[:, index], gram[index]) / pivot
    return np.array(kept)
