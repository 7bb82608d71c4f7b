"""One eigenpair at an end of the spectrum, by the bare three-term recurrence.

Nothing is reorthogonalised unless N is tiny. AV = VT + βveᵀ holds to rounding regardless, and an
extreme Ritz pair is sound until a second copy of it appears, some time after it has converged.

A matrix's products repeat exactly, so only checkpoints are kept, and thinned when they fill their
room. An operator's may not, so its whole basis is kept, and compressed by a thick restart.
"""

import math
from typing import NamedTuple

import numpy as np

from pysolvers._eigen.checkpoints import Checkpoints
from pysolvers._eigen.convergence import (
    FLOOR,
    STAGNATION_FLOOR,
    compute_normwise_ratios,
    diagnose_stagnation,
)
from pysolvers._eigen.lanczos import LanczosRun
from pysolvers._eigen.pairs import Pairs
from pysolvers._eigen.problem import MIN_MATVECS_FOR_NOISE, Problem
from pysolvers._eigen.results import EigenResult, MethodSwitchRequest, SwitchCriterion
from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._kernels import native
from pysolvers._methods.cg import Limits, Run
from pysolvers._methods.pace import step_cost
from pysolvers._types import Array
from pysolvers._vectors import inner, power_of_two

BASIS_BYTES = 2**28
# The least and the most vectors to keep, whatever that allows.
CHECKPOINTS, OPERATOR_BASIS = (5, 240), (24, 1024)
MAX_THICKNESS = 32
MAX_STEPS = 2**18  # bounds T
MAX_SIZE_TO_REORTHOGONALISE = 256
# Checkpoints are spaced so that A streams about this many vectors' worth between them.
WORK_BETWEEN_CHECKPOINTS = 128
# Rounding errors up to this power of 1/eps are cheaper to iterate away than to avoid.
GROWTH_EXPONENT = 0.4


class Ritz(NamedTuple):
    side: int
    value: float
    residual: float  # as T predicts it
    weights: Array  # of the first Lanczos vectors
    has_copy: bool


def vectors_to_keep(operator: native.Operator) -> int:
    if operator.n <= MAX_SIZE_TO_REORTHOGONALISE:
        return operator.n + 1
    least, most = OPERATOR_BASIS if operator.foreign else CHECKPOINTS
    return max(least, min(BASIS_BYTES // (operator.n * operator.dtype.itemsize), most))


def first_spacing(operator: native.Operator) -> int:
    vectors = 6 + operator.work / (operator.n * operator.dtype.itemsize)
    return 1 << max(1, round(math.log2(WORK_BETWEEN_CHECKPOINTS / vectors)))


class ExtremeSearch:
    def __init__(
        self, problem: Problem, initial_vectors: Array | None, should_switch: SwitchCriterion
    ) -> None:
        self.problem, self.should_switch, self.side = problem, should_switch, problem.target.side
        self.switch_request: MethodSwitchRequest | None = None
        self.start = problem.draw_start_vector(initial_vectors)
        self.pair = problem.compute_ritz_pairs(self.start[None])
        operator, unit = problem.A.operator, power_of_two(problem.scales.norm, problem.dtype)
        self.space = problem.A.place.kernels.Lanczos(operator, vectors_to_keep(operator), 1 / unit)
        self.space.reorthogonalise = tiny = problem.n <= MAX_SIZE_TO_REORTHOGONALISE
        self.replays = not (tiny or operator.foreign)
        self.checkpoints = Checkpoints(self.space, operator)
        self.run = LanczosRun(
            self.space, unit, step_cost(operator), problem.n if tiny else MAX_STEPS
        )
        self._restart(self.start)

    def _restart(self, start: Array) -> None:
        if self.replays:  # a budget that the basis can hold is all spent on steps
            roomy = self.problem.budget.remaining < self.space.kept - 2
            self.space.spacing = 2 if roomy else first_spacing(self.problem.A.operator)
        self.run.restart(start)

    def find_pair(self) -> EigenResult | MethodSwitchRequest:
        status = self._search()
        if self.switch_request:
            return self.switch_request
        if status == Status.CONVERGED:  # so far, only on the scale of the norm
            status = diagnose_stagnation(self.problem, self.pair)
        return EigenResult(self.pair, status, "Lanczos", side=self.side)

    def _meets_normwise_tolerance(self) -> bool:
        return bool(compute_normwise_ratios(self.problem, self.pair)[0] <= 1)

    def _search(self) -> Status:
        problem = self.problem
        if self.pair.residual_norms[0] <= FLOOR.normwise * problem.eps * problem.scales.norm:
            return Status.CONVERGED  # a random vector is an eigenvector only of a multiple of I
        settled = False
        while not settled:
            if self._affordable_steps() <= 0:
                return Status.MAX_ITERATIONS
            if self.side:
                ritz, settled = self._converge(self.side)
                vector = None
            else:
                ritz, vector, settled = self._converge_in_magnitude()
            if self.switch_request:
                return Status.MAX_ITERATIONS
            vector = self._vector(ritz) if vector is None else vector
            self.pair, steps = problem.compute_ritz_pairs(vector[None]), self.run.size
            if self.side and self._meets_normwise_tolerance():
                return Status.CONVERGED
            self._restart(self.pair.vectors[0])
        return self._polish(2 * steps + 50)

    def _polish(self, most_steps: int) -> Status:
        """Clear out rounding errors by Newton's method. Lanczos would at once make a copy."""
        problem = self.problem
        while not self._meets_normwise_tolerance():
            if problem.budget.remaining < 3:
                return Status.MAX_ITERATIONS
            size, steps = self.pair.residual_norms[0], min(most_steps, problem.budget.remaining - 2)
            corrected, taken = self._corrected(steps)
            if (
                taken < steps <= problem.budget.remaining - 2
                and not corrected.residual_norms[0] < size
            ):
                corrected, _ = self._corrected(max(taken, 1))  # a twin of the value led CG astray
            if corrected.residual_norms[0] < size:
                self.pair = corrected
            if not corrected.residual_norms[0] < size / 2:
                return (
                    diagnose_stagnation(problem, self.pair)
                    if steps == most_steps
                    else Status.MAX_ITERATIONS
                )
        return Status.CONVERGED

    def _corrected(self, steps: int) -> tuple[Pairs, int]:
        """Return the pair after one correction by CG, and the step where CG was at its best."""
        problem, value, x = self.problem, float(self.pair.values[0]), self.pair.vectors[0]
        residual = self.pair.compute_residuals()
        residual -= inner(x, residual[0]) * x
        shifted = Matrix(
            problem.A.place.kernels.Sum(problem.A.operator, -value, None), problem.scales.norm
        )
        target = max(self._target(value) / 2, 2 * problem.eps * problem.scales.norm)
        limits = Limits(0.0, target, steps, vigilant=False, one_cycle=True)
        (column,) = Run(shifted, None, residual, None, limits).finish().columns
        problem.budget.matvecs += column.matvecs
        best_step = int(np.concatenate(column.norms).argmin())
        return problem.compute_ritz_pairs((x - column.latest.x)[None]), best_step

    def _converge_in_magnitude(self) -> tuple[Ritz, Array | None, bool]:
        """Converge at the end that leads, then make sure of the other. Sets `side` once sure."""
        leader, settled = self._converge(0)
        vector = None if self.replays else self._vector(leader)
        if self.run.compressed:  # the other end has been filtered out
            self.run.restart(self.start)
        if settled and (self.run.size or self._affordable_steps() > 0):
            rival, settled = self._converge(-leader.side, -leader.side * abs(leader.value))
            if settled:
                values = np.array([leader.value, rival.value])
                resolutions = FLOOR.normwise * self.problem.eps * np.abs(values)
                if self.problem.target.rank_values(values, resolutions)[0]:
                    leader, vector = rival, None
                self.side = leader.side
        return leader, vector, bool(self.side)

    def _converge(self, side: int, bound: float | None = None) -> tuple[Ritz, bool]:
        """Extend the run until a Ritz pair settles, or until none can lie beyond `bound`."""
        run, problem = self.run, self.problem
        schedule = Schedule(run.step_cost, problem.budget.matvecs - run.size)
        if not run.size:
            self._extend(schedule.least(0), side)
        while True:
            ritz = max((self._ritz(end) for end in ([side] if side else [1, -1])), key=_magnitude)
            target = self._target(ritz.value)
            if ritz.residual <= target or self._is_past_its_best(ritz):
                return self._at_its_best(ritz), True
            if bound is not None and run.rules_out(side, bound):
                return ritz, True
            if run.ended or self._affordable_steps() <= 0:
                return ritz, run.ended and run.size < MAX_STEPS
            problem.budget.report_progress(ritz.residual / target)
            steps, expected = schedule.plan(
                problem.budget.matvecs, run.size, ritz.residual / target
            )
            if self.should_switch(work := expected * run.step_cost, ritz.value):
                self.switch_request = MethodSwitchRequest(work, ritz.value, ritz.residual)
                return ritz, False
            self._extend(steps, ritz.side)
            side = ritz.side if run.compressed else side

    def _is_past_its_best(self, ritz: Ritz) -> bool:
        problem, idle = self.problem, self.run.size - len(ritz.weights)
        if problem.budget.matvecs > MIN_MATVECS_FOR_NOISE or idle > 100 + self.run.size / 3:
            problem.scales.include_noise()
        noise = max(problem.eps, problem.scales.noise or 0.0)
        at_floor = ritz.residual <= STAGNATION_FLOOR.normwise * noise * problem.scales.norm
        return ritz.has_copy or (at_floor and idle > 2 + self.run.size / 20)

    def _at_its_best(self, ritz: Ritz) -> Ritz:
        """Go back to where the pair was best, if a twin within rounding has since blurred it."""
        problem, end = self.problem, self.run.size
        rounding, centre, reach = problem.eps * problem.scales.norm, end // 2, end // 2
        if not ritz.has_copy or self.run.compressed:
            return ritz
        best = ritz
        while reach > 1 and best.residual > max(
            self._target(ritz.value), FLOOR.normwise * rounding
        ):
            for steps in np.linspace(centre - reach, centre + reach, 17).clip(1, end).astype(int):
                earlier = self._ritz(ritz.side, steps)
                is_twin = abs(earlier.value - ritz.value) <= STAGNATION_FLOOR.normwise * rounding
                if is_twin and earlier.residual < best.residual:
                    best, centre = earlier, len(earlier.weights)
            reach //= 4
        return best

    def _target(self, value: float) -> float:
        return max(
            min(self.problem.rtol, 1.0) * abs(value), self.problem.eps * self.problem.scales.norm
        )

    def _affordable_steps(self) -> int:
        products = self.problem.budget.remaining
        if self.replays and (
            self.space.spacing > 2 or products + self.run.size > self.checkpoints.reach
        ):
            return (products - self.run.size) // 2  # every step may have to be taken again
        return products

    def _extend(self, steps: int, side: int) -> None:
        run, steps = self.run, min(steps, self._affordable_steps())
        if self.replays:
            if run.size == self.checkpoints.reach:
                self.checkpoints.thin(run.size)
            steps = min(steps, self.checkpoints.reach - run.size)
        else:
            if run.size == self.space.kept - 1:
                run.compress(*run.ritz_pairs(side, min(run.size // 3, MAX_THICKNESS)))
            steps = min(steps, self.space.kept - 1 - run.size)
        self.problem.budget.matvecs += run.extend(steps)
        self.problem.scales.norm = max(self.problem.scales.norm, run.norm)

    def _ritz(self, side: int, steps: int | None = None) -> Ritz:
        """Return the extreme Ritz pair, cut at the step where it has converged or is best.

        The cut discards steps taken past convergence, and with them the start of a second copy.
        """
        run = self.run
        value, weights = run.extreme_pair(side, steps or run.size)
        squares = weights**2
        lengths = squares.cumsum()
        squares[:-1] += squares[1:]
        # A cut must leave a fair part of the vector, or the rest's rounding would swamp it.
        first = int(lengths.searchsorted(1e-4))
        residuals = run.beta[first : len(weights)] ** 2 * squares[first:] / lengths[first:]
        best = int(np.maximum(residuals, (self._target(value) / run.unit / 4) ** 2).argmin())
        residual = run.unit * math.sqrt(residuals[best])
        return Ritz(side, value, residual, weights[: first + best + 1], len(weights) < run.size)

    def _vector(self, ritz: Ritz) -> Array:
        """Return the Ritz vector. A run that has to replay cannot be extended afterwards."""
        run, problem = self.run, self.problem
        if not self.replays:
            return run.combinations(ritz.weights[None])[0]
        far_end = float(run.ritz_pairs(-ritz.side, 1)[0][0])
        ends = ritz.value / run.unit, far_end / run.unit
        harmless = 0.1 * ritz.residual / (problem.eps * problem.scales.norm)
        growth = max(problem.eps**-GROWTH_EXPONENT, harmless)
        vector, products = self.checkpoints.combine(ritz.weights, run.alpha, run.beta, ends, growth)
        problem.budget.matvecs += products
        return vector


def _magnitude(ritz: Ritz) -> float:
    return abs(ritz.value)


class Schedule:
    """Spaces the looks at T: rare while convergence is far, and never dearer than the steps."""

    # The bytes that could be streamed in the time of one look: fixed, and for each row of T.
    LOOK_COST, LOOK_COST_PER_ROW = 3_000_000, 30_000

    def __init__(self, step_cost: int, first: int) -> None:
        self.step_cost, self.first = step_cost, first
        self.last = (0, math.inf)

    def least(self, size: int) -> int:
        look_cost = self.LOOK_COST + self.LOOK_COST_PER_ROW * size
        return min(2 + look_cost // self.step_cost, 24 + size // 2)

    def plan(self, taken: int, size: int, excess: float) -> tuple[int, float]:
        """Return the steps to the next look and to the end, for `excess` times the target."""
        (earlier, earlier_excess), self.last = self.last, (taken, excess)
        expected = float(taken - self.first + 8)
        if excess < earlier_excess < math.inf:
            rate = math.log(earlier_excess / excess) / (taken - earlier)
            expected = min(expected, math.log(excess) / rate)
        return max(int(0.55 * expected), self.least(size)), expected
