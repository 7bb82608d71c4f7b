"""Shift and invert by MINRES, where A − σB cannot be factored."""

from pysolvers._eigen.equilibration import EquilibratedSystem
from pysolvers._eigen.inversion import Inverted
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.shifts import Pole, Shift, probe_pole
from pysolvers._kernels import native
from pysolvers._methods.indefinite import solve_indefinite
from pysolvers._methods.pace import step_cost
from pysolvers._types import Array


class IterativelyInverted(Inverted):
    matvec_count = 2  # the least with which a solve can start and check itself

    def __init__(
        self, problem: Problem, K: native.Operator | None, max_solve_matvecs: float
    ) -> None:
        self.problem, self.K, self.max_solve_matvecs = problem, K, max_solve_matvecs
        sigma = problem.target.sigma
        assert sigma is not None
        # Nothing cheap shows whether sigma is an eigenvalue, so the pole is always moved off it.
        scale = abs(sigma) + problem.scales.min_value_scale
        offset = (problem.target.direction or -1) * 0.73 * problem.eps**0.6 * scale
        super().__init__(problem, self.create_pole(sigma + offset, 0))

    def create_pole(self, sigma: float, sign: int) -> Pole:
        problem, A, B = self.problem, self.problem.A, self.problem.B
        shifted = A.place.kernels.Sum(A.operator, -sigma, B.operator if B else None)
        weights = problem.scales.compute_weights(sigma)
        size = problem.scales.norm + abs(sigma) * problem.scales.mass_norm
        system = EquilibratedSystem(shifted, self.K, size, weights)

        def solve_system(b: Array) -> Array:
            budget = int(min(problem.budget.remaining, self.max_solve_matvecs))
            attempt = solve_indefinite(system.matrix, system.K, system.scale_vector(b), budget)
            problem.budget.matvecs += attempt.matvecs
            self.has_failed |= not attempt.at_rounding
            return system.scale_vector(attempt.x) if attempt.x.any() else b.copy()

        solver = A.place.operator(solve_system, A.n, A.dtype, 100 * step_cost(shifted))
        pole = probe_pole(problem, Shift(sigma, 0), solver)
        # MINRES's rounding errors are normwise, in the equilibrated system.
        floor = system.lightest_scale / problem.scales.mass_norm
        return pole._replace(value_scale=max(pole.value_scale, floor), min_value_scale=floor)

    def count_matvecs(self, application_count: int) -> None:
        """Each solve counts its own."""
