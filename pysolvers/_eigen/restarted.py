"""Several eigenpairs by thick-restart Lanczos, with full reorthogonalization and locking.

One start vector sees one copy of each eigenvalue. So converged vectors are locked, and new rounds
search their complement from new start vectors until one finds nothing that belongs among them.
"""

import math
from collections.abc import Callable

import numpy as np

from pysolvers._eigen.errors import build_mass_rank_error
from pysolvers._eigen.lanczos import LanczosRun
from pysolvers._eigen.metric import orthonormalise
from pysolvers._eigen.results import MethodSwitchRequest, SwitchCriterion
from pysolvers._eigen.transform import Transform
from pysolvers._inputs.memory import require_vectors
from pysolvers._inputs.scaling import replace_zeros
from pysolvers._types import Array

MAX_FORECAST_RATIO = 3  # to the work spent
MAX_EMPTY_RESTART_COUNT = 3


class RestartedSearch:
    """`check_count` raises if fewer than k values are admissible, which a search cannot prove."""

    def __init__(
        self,
        transform: Transform,
        should_switch: SwitchCriterion,
        check_count: Callable[[], None] | None = None,
    ) -> None:
        self.problem = problem = transform.problem
        self.transform, self.should_switch, self.check_count = transform, should_switch, check_count
        self.empty_restart_count = 0
        self.basis_size = max(2 * problem.k + 10, 30)
        vector_count = min(2 * self.basis_size, problem.n) + 6 * problem.k
        require_vectors(f"Finding {problem.k} eigenpairs", vector_count, problem.A)
        self.thetas = np.empty(0)  # of the locked vectors, best first
        self.vectors = problem.A.place.empty_rows(0, problem.n, problem.dtype)
        self.spent_work = 0.0
        self.is_finished = self.cuts_cluster = False
        self.switch_request: MethodSwitchRequest | None = None

    def find_vectors(self, initial_vectors: Array | None) -> Array:
        """Return the k best vectors. They are final only if `is_finished` is then true."""
        problem = self.problem
        # The value that converges first need not be the nearest to sigma.
        is_verified = problem.resolve_multiplicity or problem.target.sigma is not None
        is_trusted = False
        while not (self.is_finished or self.switch_request) and self.transform.affordable_count > 0:
            start = problem.draw_start_vector(initial_vectors, is_trusted=is_trusted)
            initial_vectors, is_trusted = self._run_round(start), True
            has_enough = len(self.thetas) >= (problem.n if is_verified else problem.k)
            has_budget = self.transform.affordable_count > 0
            self.is_finished = (self.is_finished or has_enough) and has_budget
        missing_count = max(problem.k - len(self.thetas), 0)
        return np.vstack([self.vectors[: problem.k], problem.draw_vectors(missing_count)])

    def _run_round(self, start: Array) -> Array | None:
        """Lock what one start vector leads to. If the transform changes, return new guesses."""
        problem, transform, k = self.problem, self.transform, self.problem.k
        dimension = problem.n - len(self.thetas)
        capacity = min(self.basis_size, dimension)
        run = transform.create_run(capacity + 1, len(self.thetas))
        run.limit = dimension
        run.space.locked[:] = self.vectors
        if not self._start_run(run, start):
            return None
        step_count = min(2 * k + 4, 12 + k) if transform.is_inverse else capacity
        while True:
            thetas, weights, residuals, ratios = self._extend_run(run, step_count, capacity)
            selected = self._select_candidates(thetas)
            if not len(selected) and self._is_complete(run, thetas, ratios <= 1):
                self.is_finished, self.cuts_cluster = True, self._has_copy(thetas[ratios <= 1])
                return None
            is_ready = len(selected) > 0 and (run.ended or run.size > len(selected))
            is_ready = is_ready and bool((ratios[selected] <= 1).all())
            is_slow = run.size == capacity and not is_ready
            if is_slow and self._requests_switch(thetas, residuals, float(ratios[:k].max())):
                return None
            if is_slow and (count := transform.count_isolated(thetas, ratios <= 1, self.thetas)):
                if count > len(self.thetas):  # later rounds look for copies of these
                    selected, is_ready = np.arange(count - len(self.thetas)), True
                else:
                    self._request_stage(thetas, residuals, count)
                    return None
            if not (len(self.thetas) or (is_slow and is_ready)) and (
                better := transform.refine_transform(thetas, residuals, run, is_slow)
            ):
                self.transform = better
                return run.combinations(weights[:k])
            if is_ready or run.ended or transform.affordable_count <= 0:
                vectors = run.combinations(weights[selected])
                if is_ready and transform.lower_noise(thetas[selected], vectors) and not run.ended:
                    step_count = 0
                    continue
                vectors = transform.purify_vectors(thetas, selected, vectors, self.vectors)
                self._lock_vectors(thetas[selected], vectors)
                if run.ended and not len(selected):
                    self._finish_exhausted()
                elif is_ready and not problem.resolve_multiplicity:
                    self.is_finished = self._is_complete(run, thetas, ratios <= 1)
                return None

            if run.size == capacity:
                self._restart_run(run, thetas, weights, selected)
            step_count = max(4, k // 2) if transform.is_inverse else capacity

    def _extend_run(self, run: LanczosRun, step_count: int, capacity: int) -> tuple[Array, ...]:
        """Return the Ritz values, best first, their weights, residuals and ratios to tolerance."""
        transform = self.transform
        if step_count := min(step_count, capacity - run.size, max(transform.affordable_count, 1)):
            step_count = run.extend(step_count)
            transform.count_matvecs(step_count)
            self.spent_work += step_count * run.step_cost
        thetas, weights = run.ritz_pairs()
        order = np.lexsort((-np.abs(thetas), -transform.compute_scores(thetas)))
        thetas, weights = thetas[order], weights[order]
        residuals = run.unit * run.beta[-1] * np.abs(weights[:, -1]) * (not run.ended)
        floor = run.eps * run.norm + 1e-300
        ratios = residuals / np.maximum(transform.compute_tolerances(thetas), floor)
        self.problem.budget.report_progress(float(ratios[: self.problem.k].max()))
        return thetas, weights, residuals, ratios

    def _restart_run(self, run: LanczosRun, thetas: Array, weights: Array, selected: Array) -> None:
        """Compress a full basis to the selected Ritz vectors and a third of the others."""
        self.empty_restart_count += not len(selected) and len(self.thetas) < self.problem.k
        if self.check_count and self.empty_restart_count == MAX_EMPTY_RESTART_COUNT:
            self.check_count()
            self.check_count = None
        count = int(selected.max(initial=-1)) + 1
        kept = np.arange(min(count + max((run.size - count) // 3, 1), run.size - 1))
        if self.transform.is_inverse:  # a discarded value of large |θ| would reappear at once
            others = count + np.argsort(-np.abs(thetas[count:]), kind="stable")
            kept[count:] = others[: len(kept[count:])]
        run.compress(thetas[kept], weights[kept])

    def _start_run(self, run: LanczosRun, start: Array) -> bool:
        """Start the run in the complement of the locked vectors, unless B leaves none."""
        problem = self.problem
        if problem.B is not None:  # so that no row's mass is lost in the rounding of another's
            start = (start / np.sqrt(replace_zeros(problem.scales.mass_scales))).astype(start.dtype)
        length = orthonormalise(start, self.vectors, problem.B)
        if problem.B is not None and length**2 <= 16 * problem.eps / problem.n:
            self._finish_exhausted()
            return False
        run.restart(start)
        return True

    def _lock_vectors(self, thetas: Array, vectors: Array) -> None:
        thetas = np.append(self.thetas, thetas)
        scores = self.transform.compute_scores(thetas)
        best = np.argsort(-scores, kind="stable")[: 2 * self.problem.k]
        self.thetas, self.vectors = thetas[best], np.vstack([self.vectors, vectors])[best]

    def _finish_exhausted(self) -> None:
        """End a search whose complement holds no admissible value."""
        problem, count = self.problem, len(self.thetas)
        if count < problem.k and problem.target.direction:
            raise problem.target.build_count_error(problem.k, count)
        if count < problem.k:
            raise build_mass_rank_error(problem.k)
        self.is_finished = True

    def _select_candidates(self, thetas: Array) -> Array:
        """Return the indices of these Ritz values, best first, to lock in this round."""
        k, transform = self.problem.k, self.transform
        # The i-th has to displace the locked value that is k − i from the top.
        thresholds, locked, thetas = np.full(k, -np.inf), self.thetas[:k], thetas[:k]
        if len(locked):
            thresholds[: len(locked)] = transform.compute_scores(locked)
            thresholds[: len(locked)] += transform.compute_margins(locked)
        wins = transform.compute_scores(thetas) > thresholds[::-1][: len(thetas)]
        if not wins.any():
            return np.flatnonzero(wins)
        sizes = np.abs(thetas[wins])
        is_accurate = sizes >= sizes.max() / transform.compute_dynamic_ranges(sizes)
        return np.flatnonzero(wins)[is_accurate]

    def _is_complete(self, run: LanczosRun, thetas: Array, is_converged: Array) -> bool:
        """Whether the complement is known to hold nothing better than the last value locked."""
        transform, k = self.transform, self.problem.k
        if len(self.thetas) < k:
            return False
        last = self.thetas[k - 1 : k]
        score = float((transform.compute_scores(last) - transform.compute_margins(last))[0])
        for side, bound in transform.compute_bounds(score):
            outer = side * thetas >= min(side * bound, (side * thetas).max())
            if not (is_converged[outer].all() or run.rules_out(side, bound)):
                return False
        return True

    def _has_copy(self, converged_thetas: Array) -> bool:
        """Whether a value that is left out is a copy of the last one selected."""
        k = self.problem.k
        others, last = np.append(converged_thetas, self.thetas[k:]), self.thetas[k - 1 : k]
        return bool((np.abs(others - last) <= self.transform.compute_noise_bounds(last)).any())

    def _request_stage(self, thetas: Array, residuals: Array, count: int) -> None:
        estimates = thetas[0] + np.array([0, math.copysign(residuals[0], thetas[0])])
        values = self.transform.compute_eigenvalues(estimates)
        error = float(abs(values[1] - values[0]))
        self.switch_request = MethodSwitchRequest(math.inf, float(values[0]), error, count)

    def _requests_switch(self, thetas: Array, residuals: Array, ratio: float) -> bool:
        problem, transform = self.problem, self.transform
        # The first digits come fastest, and a last round has to look for more copies.
        remaining = math.log(max(ratio, 1.0))
        gained = max(-math.log(max(problem.rtol, problem.eps)) - remaining, 1.0)
        work = self.spent_work * min(0.5 + 3 * remaining / gained, MAX_FORECAST_RATIO)
        theta, error = (self.thetas[0], 0.0) if len(self.thetas) else (thetas[0], residuals[0])
        values = transform.compute_eigenvalues(theta + np.array([0, transform.side * error]))
        error = float(abs(values[1] - values[0]))
        if self.should_switch(work, float(values[0])):
            self.switch_request = MethodSwitchRequest(work, float(values[0]), error)
        return self.switch_request is not None
