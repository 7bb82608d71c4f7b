"""Shift and invert: (A − σB)⁻¹B turns the eigenvalues nearest the pole σ into the largest."""

import math

import numpy as np

from pysolvers._eigen.convergence import COPY_TOLERANCE, compute_value_scales
from pysolvers._eigen.filters import orthogonal_run
from pysolvers._eigen.lanczos import LanczosRun
from pysolvers._eigen.metric import MetricLanczos, orthonormalise
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.shifts import Pole, compute_min_offset, factorize_pole
from pysolvers._eigen.transform import Transform
from pysolvers._methods.pace import step_cost
from pysolvers._types import Array
from pysolvers._vectors import normalised, power_of_two

# The least and the greatest ratio of values θ that are locked in one round.
DYNAMIC_RANGES = 16, 1e4
MAX_POLE_MOVE_COUNT = 6


class Inverted(Transform):
    """The transform θ = 1/(α − σ), times the sign of a definite shift."""

    is_inverse = True

    def __init__(self, problem: Problem, pole: Pole) -> None:
        super().__init__(problem, 0)
        self.move_count = 0
        self._set_pole(pole)

    def _set_pole(self, pole: Pole) -> None:
        self.pole, self.sigma, self.sign = pole, pole.shift.sigma, pole.shift.sign or 1
        self.side, self.restart_count = abs(pole.shift.sign), 0
        self.value_scale = pole.value_scale  # the least among the requested pairs
        self.unit = power_of_two(pole.gain, self.problem.dtype)

    def create_run(self, basis_size: int, locked_count: int) -> LanczosRun:
        problem, solver = self.problem, self.pole.solver
        if problem.B is None:
            return orthogonal_run(solver, self.unit, basis_size, locked_count)
        space = MetricLanczos(solver.__matmul__, problem.B, basis_size, 1 / self.unit, locked_count)
        return LanczosRun(space, self.unit, step_cost(solver), problem.n)

    def compute_eigenvalues(self, thetas: Array) -> Array:
        return self.sigma + self.sign / self._clip_thetas(thetas)

    def _clip_thetas(self, thetas: Array) -> Array:
        """Keep θ from zero, and from the sign that only rounding gives a definite shift."""
        tiny = max(self.unit * 1e-60, 1e-300)
        return np.where((thetas if self.side else np.abs(thetas)) > tiny, thetas, tiny)

    def compute_noise(self, thetas: Array) -> Array:
        sizes = np.abs(thetas)
        return np.minimum(self.problem.eps * self.value_scale * sizes, 1e-2) * sizes

    def compute_tolerances(self, thetas: Array) -> Array:
        """After one more solve, a residual r of this operator leaves r/θ² in the problem."""
        if not self.problem.rtol:
            return self.compute_noise(thetas)
        relative = min(self.problem.rtol, 1e-2) / 2 * np.abs(self.sigma * thetas + self.sign)
        return np.maximum(np.minimum(relative, 1e-2) * np.abs(thetas), self.compute_noise(thetas))

    def compute_scores(self, thetas: Array) -> Array:
        if self.problem.target.sigma is None:
            return super().compute_scores(thetas)
        values = self.compute_eigenvalues(thetas)
        scales = self.pole.value_scale + np.abs(values)
        return self.problem.target.compute_scores(
            values, COPY_TOLERANCE * self.problem.eps * scales
        )

    def compute_margins(self, thetas: Array) -> Array:
        margins = self.compute_noise_bounds(thetas)
        if self.problem.target.sigma is None:
            return margins
        thetas = self._clip_thetas(thetas)
        return margins / thetas / thetas

    def compute_bounds(self, score: float) -> list[tuple[int, float]]:
        _, sigma, direction = self.problem.target
        if sigma is None:
            return super().compute_bounds(score)
        bounds = []
        for edge in (1, -1):  # of the interval that holds every better value
            offset = sigma - self.sigma - edge * score * (edge != -direction)
            if edge * offset > 0 and not (self.side and edge != self.sign):
                bounds.append((self.sign * edge, self.sign / offset))
        return bounds

    def compute_dynamic_ranges(self, thetas: Array) -> Array:
        """A larger θ′ leaves a residual of eps·θ′/θ², which has to be near the rounding floor."""
        return (32 * np.abs(thetas) * self.value_scale).clip(*DYNAMIC_RANGES)

    def lower_noise(self, thetas: Array, vectors: Array) -> bool:
        if self.value_scale <= 16 * self.problem.scales.bound_min_value_scale():
            return False
        values = np.maximum(np.abs(self.compute_eigenvalues(thetas)), abs(self.sigma))
        scales = compute_value_scales(self.problem, values, vectors)
        scale = max(float(scales.min()), self.pole.min_value_scale)
        if is_lower := scale < self.value_scale / 16:
            self.value_scale = scale
        return is_lower

    def purify_vectors(self, thetas: Array, indices: Array, vectors: Array, locked: Array) -> Array:
        """Apply one more solve to a vector whose error would disturb the later rounds.

        That holds if its θ dwarfs the rest, or if rounding makes θ complex near an eigenvalue.
        """
        problem, sizes = self.problem, np.abs(thetas[indices])
        is_noisy = self.compute_noise(sizes) > math.sqrt(problem.eps) * sizes
        is_dominant = sizes > DYNAMIC_RANGES[1] * np.abs(np.delete(thetas, indices)).max(initial=0)
        for j in np.flatnonzero(is_dominant | (is_noisy & (problem.dtype.kind == "c"))):
            if self.affordable_count > 0:
                vectors[j] = normalised(
                    self.solve_systems(problem.apply_mass(vectors[j : j + 1]))[0]
                )
                orthonormalise(vectors[j], np.vstack([locked, vectors[:j]]), problem.B)
        return vectors

    def count_isolated(self, thetas: Array, is_converged: Array, locked_thetas: Array) -> int:
        new_count, k = int(is_converged.argmin()), self.problem.k
        isolated = self.compute_eigenvalues(np.append(locked_thetas, thetas[:new_count]))
        inward = self.problem.target.direction or -self.problem.target.side
        if not (inward and self.restart_count >= 2):
            return 0
        if not 0 < len(isolated) < k < len(thetas) - new_count:
            return 0
        first, last = self.compute_eigenvalues(thetas[[new_count, new_count + k]])
        is_isolated = (inward * (first - isolated)).min() > 16 * abs(last - first)
        return len(isolated) if is_isolated else 0

    def refine_transform(
        self, thetas: Array, residuals: Array, run: LanczosRun, is_slow: bool
    ) -> Transform | None:
        self.restart_count += is_slow
        pole, direction = None, self.problem.target.direction
        if direction:
            pole = self._center_pole(thetas, residuals, run, is_slow)
        if not pole and is_slow and self.restart_count >= 2 and (self.side or direction):
            pole = self._approach_spectrum(thetas, residuals)
        if pole is None:
            return None
        self._set_pole(pole)
        self.move_count += 1
        return self

    def create_pole(self, sigma: float, sign: int) -> Pole | None:
        return factorize_pole(self.problem, sigma, sign)

    def _approach_spectrum(self, thetas: Array, residuals: Array) -> Pole | None:
        """Move the pole closer when the requested values are clustered far from it."""
        k, direction = self.problem.k, self.problem.target.direction or self.sign
        outward = direction * self.sign  # the sign of their θ
        if len(thetas) <= k or (outward * thetas[: k + 1]).min() <= 0:
            return None
        estimates = np.array([thetas[0], thetas[0] + outward * residuals[0], thetas[k]])
        first, nearest, following = self.compute_eigenvalues(estimates)
        min_offset = compute_min_offset(self.problem, self.pole.value_scale, bool(self.side))
        step = max(abs(first - nearest), abs(following - first) / 2, min_offset)
        if step > abs(first - self.sigma) / 16:
            return None
        pole = self.create_pole(float(first - direction * step), self.pole.shift.sign)
        self.restart_count = -4  # a failed factorization is not tried again at once
        return pole

    def _center_pole(
        self, thetas: Array, residuals: Array, run: LanczosRun, is_slow: bool
    ) -> Pole | None:
        """Move the pole among the requested values if those across `sigma` are far nearer to it."""
        _, sigma, direction = self.problem.target
        assert sigma is not None
        is_admissible = self.compute_scores(thetas) > -np.inf
        is_resolved = np.abs(thetas) > 64 * run.eps * run.norm
        candidates = np.flatnonzero(is_admissible & is_resolved)[: self.problem.k]
        if self.move_count >= MAX_POLE_MOVE_COUNT or is_admissible.all():
            return None
        if len(candidates):
            last = candidates[-1]
            is_estimated = is_slow or residuals[last] < abs(thetas[last]) / 4
            if not is_estimated or np.abs(thetas[~is_admissible]).max() < 4 * abs(thetas[last]):
                return None
            distance = abs(float(self.compute_eigenvalues(thetas)[last]) - sigma)
        elif is_resolved.all():
            return None
        else:
            distance = 1 / (64 * run.eps * run.norm)
        return self.create_pole(sigma + direction * 0.437 * distance, 0)

    def solve_systems(self, right_sides: Array) -> Array:
        self.count_matvecs(len(right_sides))
        return np.stack([self.pole.solver @ row for row in right_sides])
