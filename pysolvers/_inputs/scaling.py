"""The scale of each row of a Hermitian matrix, by symmetric equilibration.

For any positive d, the weights w = d·(|A|d⁻¹) satisfy |x|ᵀ|A||x| ≤ Σ wᵢ|xᵢ|². Row norms are the
case d = 1. They overestimate a light row that is coupled to a heavy one, and repeating the formula
with d = √w halves the logarithm of that error each time.
"""

import math

import numpy as np

from pysolvers._inputs.matrices import Matrix
from pysolvers._types import Array

MAX_SWEEP_COUNT = 6
# Random probes of equal rows give row norms whose ratios stay under this.
MAX_UNIFORM_SPREAD = 300.0
# An operator's last sweep averages this many estimates, since it may become a preconditioner.
FINAL_ESTIMATE_COUNT = 4


def compute_row_scales(A: Matrix, max_matvecs: float = math.inf) -> tuple[Array | None, int]:
    """Return w, which is zero for a zero row, and the operator's matvecs that it took.

    w is None if it would take more than `max_matvecs`.
    """
    cost = A.row_norm_matvecs
    if cost > max(max_matvecs, 0):
        return None, 0
    scales = previous = norms = A.compute_row_norms()
    spread = compute_spread(scales)
    if spread <= MAX_UNIFORM_SPREAD:
        return scales, cost
    sweep_count = min(math.ceil(math.log2(math.log(spread, 4))), MAX_SWEEP_COUNT)
    matvecs = cost * (sweep_count + FINAL_ESTIMATE_COUNT)
    if matvecs > max(max_matvecs, 0):
        return None, cost
    for sweep in range(sweep_count):
        roots = np.sqrt(replace_zeros(scales))
        estimates = [A.compute_row_norms(1 / roots)]
        if cost and sweep == sweep_count - 1:
            for seed in range(1, FINAL_ESTIMATE_COUNT):
                probe = A.probe(32 + seed).real
                estimates.append(A.compute_row_norms(probe / np.abs(probe) / roots))
        previous, scales = scales, roots * (sum(estimates) / len(estimates))
    if not cost:  # a row that is still falling has no limit, as in a star's adjacency matrix
        scales = np.where(2 * scales < previous, norms, scales)
    return scales, matvecs


def replace_zeros(scales: Array) -> Array:
    """Return `scales` with the smallest positive entry in place of each zero, or else with ones."""
    if scales.min() > 0:
        return scales
    largest = np.ones_like(scales) * (float(scales.max()) or 1.0)
    smallest = float(np.where(scales > 0, scales, largest).min())
    return np.where(scales > 0, scales, np.ones_like(scales) * smallest)


def compute_spread(scales: Array) -> float:
    """Return the ratio of the largest entry to the smallest positive one."""
    return min(float(scales.max()) / float(replace_zeros(scales).min()), 1e300)
