"""The state of CG for one right-hand side, and what it does after each batch of steps.

The recurrence's own residual drifts from b − Ax. So it only says when to look at the true one,
and when they have parted, a new cycle solves for a correction from the true one.
"""

import math

import numpy as np

from pysolvers._errors import Status
from pysolvers._kernels import native
from pysolvers._kernels.cg import Event
from pysolvers._methods.diagnosis import (
    CURVATURE_NOISE,
    diagnose_failure,
    has_mixed_signs,
    proves_indefinite,
)
from pysolvers._methods.pace import most_steps_at_once, step_cost
from pysolvers._methods.stopping import Iterate, Limits, ResidualCriterion
from pysolvers._methods.trail import Trail
from pysolvers._types import Array
from pysolvers._vectors import HOST, epsilon, norm, normalised, power_of_two, real_dot

# A run is looked over at milestones: the first after this much work, and each half as far again.
FIRST_MILESTONE_WORK, FIRST_MILESTONE_STEPS = 3_000_000, 16
# A cycle that leaves this share of the true residual has stalled, and two stalls end the run.
STALL, MAX_STALLS = 0.7, 2
# A Rayleigh quotient of this many times its rounding error counts as zero.
NULL_QUOTIENT = 2


class Column:
    """The state of the solve for one right-hand side."""

    def __init__(
        self,
        space: native.CG,
        index: int,
        criterion: ResidualCriterion,
        x0: Array | None,
        limits: Limits,
    ) -> None:
        self.space, self.index, self.criterion, self.limits = space, index, criterion, limits
        self.A, self.b, self.b_norm = criterion.A, criterion.b, criterion.b_norm
        self.eps = epsilon(self.A.dtype)
        self.status: Status | None = None
        self.error_estimate: float | None = None  # of ‖x* − x‖, where refinement has made one
        self.iterations = self.iteration_matvecs = self.stalls = 0
        self.target = self.flatness = self.start_norm = 0.0
        cost = step_cost(self.A.operator)
        self.milestone = max(FIRST_MILESTONE_WORK // cost, FIRST_MILESTONE_STEPS)
        self.saw_flat = self.is_indefinite = False
        self.has_wide_spectrum = False  # whether KA spans more than 1/eps without being singular
        self.best: Iterate | None = None
        self.cycle: list[Array] = []  # rows of (γ, ρ, ‖r‖), in units of `scale`
        self.scale = self.first_rho = 1.0
        self.longest = Trail(1.0, np.empty((0, 3)))  # of the earlier cycles in this space
        if x0 is None or not self.b_norm or not x0.any():
            self.latest = Iterate(self.A.place.zeros(self.A.n, self.A.dtype), self.b, self.b_norm)
        else:
            self.latest = criterion.evaluate_iterate(x0.copy())
        self.first = self.origin = self.latest
        self.lowest_origin_norm = self.latest.residual_norm
        self.norms = [np.array([self.latest.residual_norm])]
        self.resume()

    @property
    def tolerance(self) -> float:
        return self.criterion.tolerance

    @property
    def matvecs(self) -> int:
        return self.iteration_matvecs + self.criterion.matvecs

    @property
    def remaining_iterations(self) -> int:
        return self.limits.maxiter - self.iterations

    def measure_iterate(self, iterate: Iterate) -> float:
        return self.criterion.measure_residual(iterate.residual, iterate.residual_norm)

    def _meets_criterion(self) -> bool:
        if not self.latest.residual_norm <= self.tolerance:
            return False
        self._review_row_scaling()
        return self.measure_iterate(self.latest) <= self.tolerance

    def _review_row_scaling(self) -> None:
        if self.criterion.activate_row_scaling(self.latest):
            self.stalls = 0

    def resume(self) -> None:
        """Begin a cycle from the latest iterate, unless the run is over already."""
        self.status = None
        if self._meets_criterion():
            self.status = Status.CONVERGED
        elif self.remaining_iterations <= 0:
            self.status = Status.MAX_ITERATIONS
        else:
            self.begin_cycle(self.tolerance)

    def tighten(self, tolerance: float) -> None:
        """Begin a cycle toward a lower tolerance."""
        self.criterion.tolerance = tolerance
        self.resume()

    def switch(self, space: native.CG) -> None:
        """Go on in the space of another preconditioner."""
        if self.status is None:
            self.check()
        may_have_diverged = self.status is not None or self.has_wide_spectrum
        if may_have_diverged:
            self.latest = min(self.first, self.latest, key=self.measure_iterate)
        self.has_wide_spectrum = False
        self.space, self.cycle, self.stalls, self.saw_flat = space, [], 0, False
        self.longest = self.trail()
        self.resume()

    def begin_cycle(self, target: float) -> None:
        """Start the recurrence from the latest iterate, on its residual scaled to unit size."""
        self._end_cycle()
        self.origin = self.latest
        self.lowest_origin_norm = min(self.lowest_origin_norm, self.origin.residual_norm)
        residual = self._start_recurrence()
        size = self.criterion.measure_residual(residual, self.start_norm)
        self.target = max(target * (self.start_norm / size if size else 1), self._compute_floor())
        self.flatness = self.eps * self.limits.vigilant

    def _start_recurrence(self) -> Array:
        residual = self.criterion.filter_residual(self.origin.residual)
        is_whole = residual is self.origin.residual
        self.start_norm = self.origin.residual_norm if is_whole else norm(residual)
        self.scale = power_of_two(self.start_norm, self.A.dtype)
        self.first_rho = self.space.start(self.index, residual * (1 / self.scale))
        return residual

    def _compute_floor(self) -> float:
        """Return how far a cycle's residual can fall before rounding or underflow takes over."""
        z = abs(self.first_rho) or 1.0
        q = (self.A.size or 1.0) * z
        entries = (1e-300 if self.eps < 1e-10 else 1e-33) / max(min(z, q), 5e-324)
        # The host's kernels take inner products in double precision, and devices in the dtype.
        least_sum = 1e-303 if self.eps < 1e-10 or self.A.place is HOST else 1e-35
        sums = math.sqrt(least_sum / max(min(z, q * z, 1.0), 5e-324))
        # Small rows keep their digits far below the rounding errors of large ones.
        rounding = self.eps if self.criterion.weights is None else self.eps**3
        return min(max(rounding, entries, sums), 1e-2) * self.start_norm

    def continue_from(self, trail: Trail, scale: float, r: Array, p: Array) -> bool:
        """Take up an earlier cycle where it stopped, unless the preconditioner has changed."""
        rho = self.space.start(self.index, r)
        if not math.isclose(rho, trail.rows[-1, 1], rel_tol=math.sqrt(self.eps)):
            self.begin_cycle(self.tolerance)
            return False
        self.space.p[self.index][:] = p
        self.scale, self.first_rho, self.cycle = scale, trail.first_rho, [trail.rows]
        return True

    def _end_cycle(self) -> None:
        self._review_curvature()
        self.longest, self.cycle = max(self.longest, self.trail(), key=len), []

    def _review_curvature(self) -> None:
        if not self.is_indefinite and self.cycle and has_mixed_signs(trail := self.trail()):
            self.is_indefinite = proves_indefinite(
                trail, self.eps, self._estimate_curvature_error()
            )

    def _estimate_curvature_error(self) -> float:
        direction = self.space.p[self.index]
        if not 0 < (size := norm(direction)) < math.inf:
            return 0.0
        return size * (size * self.A.estimate_quotient_error(direction))

    def aim(self) -> None:
        self.space.aim(self.index, self.target / self.scale, self.flatness)

    def current_x(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            x: Array = self.scale * self.space.x[self.index]
            x += self.origin.x
        return x

    def record(self, steps: Array) -> None:
        if len(steps):
            self.cycle.append(steps)
            self.norms.append(self.scale * steps[:, 2])
        self.iterations += len(steps)
        self.iteration_matvecs += len(steps)

    def review(self, event: int) -> None:
        """Decide, after a batch of steps, whether to go on, begin a new cycle or stop."""
        exhausted = self.remaining_iterations <= 0
        at_milestone = self.iterations >= self.milestone
        if at_milestone:
            self.milestone = self.iterations * 3 // 2
        if event == Event.RUNNING and not (
            exhausted or (at_milestone and self._may_have_drifted())
        ):
            return
        self.iteration_matvecs += event == Event.BREAKDOWN
        # The kernel compares a curvature with the largest, but only its own rows can tell zero.
        is_flat = event == Event.FLAT
        is_null = is_flat and self._has_null_direction()
        self.saw_flat |= is_null
        self.has_wide_spectrum |= is_flat and not is_null
        self.check()
        if exhausted:
            self.criterion.remove_margin()
        if self._meets_criterion():
            self.status = Status.CONVERGED
        elif not math.isfinite(self.latest.residual_norm):
            self.fail(Status.OUT_OF_RANGE)
        elif event == Event.BREAKDOWN:
            self.fail(self._cause_of_breakdown())
        elif exhausted:
            self.fail(Status.MAX_ITERATIONS)
        elif is_null and self._has_diverged():
            self.fail(Status.SINGULAR)
        else:
            self.flatness /= 16 if is_flat else 1
            self._go_on(event == Event.TARGET)

    def check(self) -> None:
        """Evaluate the current iterate."""
        if self.criterion.uses_true_residual:
            self.latest = self.criterion.evaluate_iterate(self.current_x())
        else:
            residual = self._compute_recurred_residual()
            self.latest = Iterate(self.current_x(), residual, norm(residual))
        lowest = self.measure_iterate(self.best) if self.best else math.inf
        if self.measure_iterate(self.latest) < lowest:
            self.best = self.latest

    def _compute_recurred_residual(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.scale * self.space.r[self.index]

    def _may_have_drifted(self) -> bool:
        if self.criterion.weights is not None:  # the kernel's target is then only a forecast
            return True
        if self.A.operator.foreign and not self.limits.vigilant:
            return False
        return self.A.is_below_matvec_error(float(self.cycle[-1][-1, 2]), self.space.x[self.index])

    def _has_diverged(self) -> bool:
        lowest = min(float(norms.min()) for norms in self.norms)
        return self.latest.residual_norm > lowest / math.pow(self.eps, 0.25)

    def _go_on(self, at_target: bool) -> None:
        """Continue the cycle while its residual describes the true one, and else begin another."""
        measure, floor = self.criterion.measure_residual, self._compute_floor()
        residual, recurred_norm = self._compute_recurred_residual(), float(self.norms[-1][-1])
        difference = self.latest.residual - residual
        drift_norm = norm(difference)
        recurred, drift = measure(residual, recurred_norm), measure(difference, drift_norm)
        lost = drift_norm > 1e-2 * max(self.b_norm, self.origin.residual_norm, self.tolerance)
        self.saw_flat |= lost and self._has_null_iterate()
        if not lost and recurred_norm > floor and drift < max(0.8 * self.tolerance, recurred):
            if at_target or self.criterion.weights is not None:
                target = min(recurred, max(self.tolerance, drift)) / 2
                self.target = max(target * (recurred_norm / recurred), floor)
            return
        self.stalls += (
            self.measure_iterate(self.latest) > STALL * self.measure_iterate(self.origin)
            and self.latest.residual_norm > STALL * self.lowest_origin_norm
        )
        if self.stalls >= MAX_STALLS and not self.saw_flat:
            self._review_row_scaling()
        if self.stalls < MAX_STALLS and not self.limits.one_cycle:
            self.begin_cycle(max(self.tolerance / 2, self.measure_iterate(self.latest) / 8))
            return
        self.criterion.remove_margin()
        if self.measure_iterate(self.latest) <= self.tolerance:
            self.status = Status.CONVERGED
        else:
            self.fail(Status.PRECISION_LIMIT)

    def _has_null_direction(self) -> bool:
        """Whether pᴴAp is only rounding error, after a step of almost no curvature."""
        if self.A.get_known_row_norms() is None:
            return True
        direction = self.space.p[self.index]
        self.iteration_matvecs += 1
        curvature = abs(real_dot(direction, self.A @ direction))
        return not curvature > CURVATURE_NOISE * self._estimate_curvature_error()

    def _has_null_iterate(self) -> bool:
        """Whether x has grown along a null vector, so that xᴴAx/xᴴx is only rounding error."""
        x = self.latest.x
        if not 0 < (size := norm(x)) < math.inf:
            return False
        quotient = abs(real_dot(normalised(x), self.b)) / size
        return quotient <= NULL_QUOTIENT * self.A.estimate_quotient_error(x)

    def _cause_of_breakdown(self) -> Status:
        if (self.cycle[-1][-1, 1] if self.cycle else self.first_rho) == 0:
            return Status.INDEFINITE_PRECONDITIONER
        if not self.limits.vigilant:
            return Status.SINGULAR
        if self.has_wide_spectrum:
            return Status.PRECISION_LIMIT
        direction = self.space.p[self.index]
        self.iteration_matvecs += 1
        stretch = norm(self.A @ direction)
        is_null = not stretch > CURVATURE_NOISE * self.A.estimate_matvec_error(direction)
        return Status.SINGULAR if is_null else Status.INDEFINITE

    def is_at_rounding(self) -> bool:
        return self.criterion.is_at_rounding(self.latest)

    def trail(self) -> Trail:
        if len(self.cycle) > 1:
            self.cycle = [np.concatenate(self.cycle)]
        return Trail(self.first_rho, self.cycle[0] if self.cycle else np.empty((0, 3)))

    def fail(self, symptom: Status) -> None:
        """Set `status` to the cause of the failure, and restore the best iterate."""
        trail = self.trail()
        self._review_curvature()
        self.status = diagnose_failure(
            trail, symptom, is_indefinite=self.is_indefinite, has_zero_curvature=self.saw_flat
        )
        keeps_last = self.limits.one_cycle or not self.criterion.uses_true_residual
        if self.status == Status.MAX_ITERATIONS or keeps_last:
            return  # the last iterate has the least error in the A-norm
        if self.status != Status.PRECISION_LIMIT:
            if self.limits.vigilant and len(trail):
                self._retrace(int(trail.rows[:, 2].argmin()) + 1)
            known = [self.best or self.first, self.origin, self.first]
            self.best = min(known, key=self.measure_iterate)
        if self.best is not None and self.best is not self.latest:
            self.latest = self.best
            self._end_cycle()

    def _retrace(self, steps: int) -> None:
        """Visit an earlier iterate of this cycle again, so that sound runs need not save any."""
        self._end_cycle()
        self._start_recurrence()
        self.iteration_matvecs += steps
        most = most_steps_at_once(step_cost(self.A.operator))
        for done in range(0, steps, most):
            self.space.aim(self.index, 0.0, 0.0)
            self.space.run(min(most, steps - done))
        self.check()
