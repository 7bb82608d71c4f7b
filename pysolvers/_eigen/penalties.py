"""Penalty rows, whose diagonal entries dwarf the rest of A, as boundary conditions.

The eigenvectors at the light end of the spectrum nearly vanish on them. So those are found without
them, where Lanczos is far faster than LOBPCG on the whole matrix.
"""

import dataclasses
import math

import numpy as np
import scipy.sparse as sp

from pysolvers._eigen.pairs import Pairs
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.scales import Scales
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix, SparseMatrix
from pysolvers._inputs.order import AS_GIVEN
from pysolvers._types import Array

# A penalty is at least this many times the rest of its row, and every other row.
MIN_PENALTY_RATIO = 1e3
MAX_LIGHT_SPREAD = 1e6


@dataclasses.dataclass(frozen=True)
class Penalties:
    problem: Problem
    is_light: Array  # 1 for the rows without a penalty, and 0 for the others
    inverses: Array  # of the penalties, and 0 in the light rows
    light_scale: float  # the largest scale of a light row

    def build_reduced_problem(self) -> Problem:
        """Return the problem with the penalty rows decoupled, and moved to the far end."""
        problem, A, mask = self.problem, self.problem.A, self.is_light
        diagonal = (1 - mask) * (-problem.target.side * self.light_scale)
        if isinstance(A, SparseMatrix):
            projector = sp.diags_array(mask)
            entries = projector @ A.entries() @ projector + sp.diags_array(diagonal)
            reduced = Given(entries, A.name).checked(A.dtype, order=AS_GIVEN)
        else:
            operator = A.place.operator(
                lambda x: mask * (A @ (mask * x)) + diagonal * x, A.n, A.dtype, A.operator.work
            )
            reduced = Matrix(operator, self.light_scale)
        problem.budget.reserved_matvecs += problem.k  # `extend_vectors` needs its own residuals
        return dataclasses.replace(problem, A=reduced, scales=Scales(reduced, None, problem.budget))

    def extend_vectors(self, vectors: Array) -> Pairs:
        """Return the pairs of the whole problem, with the penalty rows solved for."""
        vectors = vectors * self.is_light
        if self.problem.budget.remaining >= len(vectors):
            vectors = vectors - self.inverses * self.problem.apply_matrix(vectors)
        return self.problem.compute_ritz_pairs(vectors)


def find_penalties(problem: Problem) -> Penalties | None:
    """Return None unless the heavy rows are penalties, at the far end from the requested one."""
    scales, real = problem.scales.row_scales, np.finfo(problem.dtype).dtype
    lightest, heaviest = float(scales.min()), float(scales.max())
    threshold = min(math.sqrt(lightest) * math.sqrt(heaviest), MAX_LIGHT_SPREAD * lightest)
    is_heavy = (scales > threshold).astype(real)
    light_scale = float((scales * (1 - is_heavy)).max())
    has_gap = not (is_heavy * (scales < MIN_PENALTY_RATIO * light_scale)).any()
    if (
        not has_gap
        or (1 - is_heavy).sum() < 4 * problem.k
        or problem.budget.remaining < 4 * problem.k
    ):
        return None
    # Only a diagonal entry gives the same quotient for every probe.
    probes = np.stack([problem.A.probe(seed) for seed in (6, 7, 8)])
    first, *others = problem.apply_matrix(probes) / probes
    penalties = -problem.target.side * first.real
    for other in others:
        if (is_heavy * (np.abs(other - first) >= penalties / MIN_PENALTY_RATIO)).any():
            return None
    inverses = is_heavy / (is_heavy * first.real + (1 - is_heavy))
    return Penalties(problem, 1 - is_heavy, inverses, light_scale)
