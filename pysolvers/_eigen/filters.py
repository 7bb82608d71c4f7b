"""A itself as a transform, and Chebyshev polynomials of it.

Reorthogonalising costs far more than a sparse product. A polynomial that damps the unwanted part
of the spectrum takes several products for each vector that has to be orthogonalised.
"""

import math

import numpy as np

from pysolvers._eigen.lanczos import LanczosRun
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.transform import Transform
from pysolvers._kernels import native
from pysolvers._methods.pace import step_cost
from pysolvers._types import Array
from pysolvers._vectors import place_of, power_of_two

MAX_DEGREE = 41
# The polynomial grows to at most this over the wanted values, or it would waste products.
MAX_GROWTH = 100.0


def orthogonal_run(operator: native.Operator, unit: float, kept: int, locked: int) -> LanczosRun:
    space = place_of(operator).kernels.Lanczos(operator, kept, 1 / unit, locked)
    space.reorthogonalise = True
    vectors = 2 * (kept + locked) * operator.n * operator.dtype.itemsize
    return LanczosRun(space, unit, step_cost(operator) + vectors, operator.n)


class Unfiltered(Transform):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.target.side)
        self.far_end: float | None = None

    def create_run(self, basis_size: int, locked_count: int) -> LanczosRun:
        unit = power_of_two(self.problem.scales.norm, self.problem.dtype)
        return orthogonal_run(self.problem.A.operator, unit, basis_size, locked_count)

    def compute_eigenvalues(self, thetas: Array) -> Array:
        return thetas

    def compute_noise(self, thetas: Array) -> Array:
        return np.full(len(thetas), self.problem.eps * self.problem.scales.norm)

    def compute_tolerances(self, thetas: Array) -> Array:
        requested = min(self.problem.rtol, 1.0) / 2 * np.abs(self.compute_eigenvalues(thetas))
        return np.maximum(requested, self.problem.eps * self.problem.scales.norm)

    def refine_transform(
        self, thetas: Array, residuals: Array, run: LanczosRun, is_slow: bool
    ) -> Transform | None:
        problem, operator, side = self.problem, self.problem.A.operator, self.problem.target.side
        if not (side and is_slow) or operator.foreign or len(thetas) <= problem.k + 2:
            return None
        values = self.compute_eigenvalues(thetas)
        if self.far_end is None:
            self.far_end = float(values[-1] - side * residuals[-1])
        vector_bytes = problem.n * problem.dtype.itemsize
        worthwhile = 8 * run.size * vector_bytes / (operator.work + 3 * vector_bytes)
        most = max(min(worthwhile, MAX_DEGREE), 1)
        # By interlacing, the wanted eigenvalues all lie beyond a later Ritz value. In a cluster
        # that is too near them for the polynomial to rise above its ripples.
        last = values[problem.k - 1]
        cuts = values[problem.k + 2], last - (last - self.far_end) / (2 * most) ** 2
        cut = float(side * min(side * cut for cut in cuts))
        centre, radius = (cut + self.far_end) / 2, (cut - self.far_end) / 2
        reach = (values[0] - centre) / radius if radius else 0
        if not reach > 1:
            return None
        degree = int(min(math.acosh(MAX_GROWTH) / math.acosh(reach), most))
        # An odd degree sends whatever lies past `far_end` to the unwanted side.
        degree -= 1 - degree % 2
        if degree < max(5, 1.8 * self.matvec_count):
            return None
        return Filtered(problem, centre, radius, degree, self.far_end)


class Filtered(Unfiltered):
    """T_degree((A − centre) / radius). The wanted values map to above 1."""

    def __init__(
        self, problem: Problem, centre: float, radius: float, degree: int, far_end: float
    ) -> None:
        super().__init__(problem)
        self.side, self.far_end = 1, far_end
        self.centre, self.radius, self.matvec_count = centre, radius, degree

    def create_run(self, basis_size: int, locked_count: int) -> LanczosRun:
        polynomial = native.Chebyshev(
            self.problem.A.operator, self.centre, self.radius, self.matvec_count
        )
        return orthogonal_run(polynomial, 1.0, basis_size, locked_count)

    def compute_eigenvalues(self, thetas: Array) -> Array:
        angles = np.arccosh(np.maximum(thetas, 1)) / self.matvec_count
        return self.centre + self.radius * np.cosh(angles)

    def compute_noise(self, thetas: Array) -> Array:
        slopes = self.matvec_count**2 * np.maximum(np.abs(thetas), 1) / abs(self.radius)
        return super().compute_noise(thetas) * slopes

    def compute_tolerances(self, thetas: Array) -> Array:
        return super().compute_tolerances(thetas) * (thetas - 1).clip(0) / abs(2 * self.radius)
