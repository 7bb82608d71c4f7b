"""The choice of eigensolver: start with the cheapest, and switch when another should be faster."""

import enum
import functools
import logging
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from pysolvers._eigen.dense import estimate_dense_work
from pysolvers._eigen.lobpcg import estimate_iteration_work
from pysolvers._eigen.problem import Problem
from pysolvers._methods.pace import step_cost
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.cost import Cost, factorisation_cost, least_work

logger = logging.getLogger("pysolvers")

# Ratios of the heaviest row to those of the requested pairs. Past the first, Lanczos's forecast is
# too low. Past the second, equilibrated LOBPCG beats it. Past the third, in double precision,
# eps·‖A‖ may exceed the requested eigenvalues.
UNEVEN_SPREAD, GRADED_SPREAD, PENALTY_SPREAD = 300.0, 1e4, 1e11
EXPECTED_LOBPCG_ITERATIONS = 60
MIN_PRECONDITIONED_WORK_RATIO = 5  # to that of the expected iterations
MAX_FORECAST_ERROR = 4
RESTART_WORK = 100_000_000
# An operator's row scales are measured once the matvecs so far make that cost negligible.
MIN_MATVECS_FOR_ROW_SCALES = 100


class Method(enum.Enum):
    DENSE = "LAPACK"
    PRECONDITIONED_LOBPCG = "LOBPCG with the given preconditioner"
    SHIFT_INVERT = "shift-invert"
    ITERATIVE_SHIFT_INVERT = "iterative shift-invert"
    LANCZOS = "Lanczos"
    LOBPCG = "LOBPCG"
    PENALTY_ELIMINATION = "elimination of any penalty rows"
    BOTH_ENDS = "each end in turn"


class Costs:
    """What each method would cost on one problem. Work is in bytes streamed."""

    def __init__(self, problem: Problem, choice: Choice) -> None:
        self.problem, self.choice, self.target = problem, choice, problem.target
        self.may_factorize = problem.is_stored and choice.is_auto

    @functools.cached_property
    def factorization(self) -> Cost:
        return max(map(factorisation_cost, filter(None, (self.problem.A, self.problem.B))))

    @property
    def can_factorize(self) -> bool:
        return self.may_factorize and self.factorization.fits

    @property
    def lobpcg_work(self) -> float:
        return EXPECTED_LOBPCG_ITERATIONS * estimate_iteration_work(self.problem, None)

    @functools.cached_property
    def diagonal_spread(self) -> float:
        """The ratio of the extreme diagonal entries, or 0 unless the requested end faces zero."""
        diagonal = self.problem.A.diagonal() if self.target.side else None
        if diagonal is None:
            return 0.0
        sizes = -self.target.side * diagonal.real
        return float(sizes.max()) / float(sizes.min()) if sizes.min() > 0 else 0.0

    @property
    def is_penalized(self) -> bool:
        return self.diagonal_spread * self.problem.eps >= PENALTY_SPREAD * 2.0**-52

    @property
    def has_heavy_rows(self) -> bool:
        return self.problem.scales.compute_spread(0.0) > GRADED_SPREAD

    @property
    def skips_lanczos(self) -> bool:
        """Whether Lanczos could only give way to LOBPCG, which would then start again."""
        is_graded = self.choice.is_auto and self.diagonal_spread > GRADED_SPREAD
        return self.is_penalized or (self.problem.resolve_multiplicity and is_graded)

    @property
    def has_preconditioner(self) -> bool:
        return self.choice.value is not None and not self.choice.is_auto

    @property
    def is_tiny(self) -> bool:
        problem = self.problem
        stored_limit = 32 + 64 * problem.resolve_multiplicity if problem.is_stored else 0
        return problem.n <= min(max(4 * problem.k, 8, stored_limit), problem.budget.remaining)

    @functools.cached_property
    def dense_work(self) -> float:
        return estimate_dense_work(self.problem.A)

    def estimate_min_work(self) -> float:
        """Return a lower bound on the work of any method that uses only matvecs."""
        problem = self.problem
        work: float = 40 * step_cost(problem.A.operator)
        if self.target.sigma is not None:
            return work * (2 + problem.k) * min(problem.n, 300)
        if problem.resolve_multiplicity:
            work = RESTART_WORK + 12 * problem.k * work
        return max(work, self.lobpcg_work) if self.skips_lanczos else work

    def is_factorization_cheaper(self, work: float) -> bool:
        if not self.may_factorize or work < least_work(self.problem.A):
            return False
        solve_count = 15 + (20 + 5 * self.problem.k) * self.problem.resolve_multiplicity
        cost = self.factorization
        return work > cost.work + solve_count * cost.solve_work and cost.fits

    def is_dense_cheaper(self, work: float) -> bool:
        problem, budget = self.problem, self.problem.budget
        if budget.remaining < problem.n or self.dense_work == math.inf:
            return False
        is_last_chance = budget.matvecs > max(10 * problem.n, budget.remaining)
        return is_last_chance or work > 2 * self.dense_work

    def should_stop_lobpcg(self, work: float, value: float) -> bool:
        if self.has_preconditioner and work < MIN_PRECONDITIONED_WORK_RATIO * self.lobpcg_work:
            return False
        return self.is_factorization_cheaper(work) or self.is_dense_cheaper(work)

    def is_graded(self, value: float) -> bool:
        """Whether equilibration would speed up the search for eigenvalues of this size."""
        problem = self.problem
        if not (self.target.side and self.choice.is_auto):
            return False
        if self.diagonal_spread or problem.budget.matvecs < MIN_MATVECS_FOR_ROW_SCALES:
            return self.diagonal_spread > GRADED_SPREAD
        return problem.scales.compute_spread(value) > GRADED_SPREAD

    def estimate_work_after_lanczos(self, forecast: float, value: float) -> float:
        return self.lobpcg_work if self.is_graded(value) else MAX_FORECAST_ERROR * forecast

    def should_stop_lanczos(self, work: float, value: float) -> bool:
        # An uneven diagonal means a large condition number, and one pair's forecast is too low.
        is_low = self.diagonal_spread > UNEVEN_SPREAD and not self.problem.resolve_multiplicity
        if self.is_factorization_cheaper(work * (MAX_FORECAST_ERROR if is_low else 1)):
            return True
        return self.is_dense_cheaper(work) or (work > self.lobpcg_work and self.is_graded(value))


class Rule(NamedTuple):
    method: Method
    reason: str
    applies: Callable[[Costs, float], bool]  # given the work that iterating is expected to take


TINY = Rule(Method.DENSE, "N is tiny", lambda costs, _: costs.is_tiny)
DENSE_IS_CHEAPER = Rule(Method.DENSE, "iterating would cost more", Costs.is_dense_cheaper)

END_RULES = (
    TINY,
    Rule(
        Method.PRECONDITIONED_LOBPCG,
        "a preconditioner was passed",
        lambda costs, _: costs.has_preconditioner,
    ),
    Rule(Method.SHIFT_INVERT, "iterating would cost more", Costs.is_factorization_cheaper),
    DENSE_IS_CHEAPER,
    Rule(
        Method.LANCZOS,
        "there is no B, and the rows are of similar scale",
        lambda costs, _: costs.problem.B is None and not costs.skips_lanczos,
    ),
    Rule(
        Method.PENALTY_ELIMINATION,
        "there is no B, and some rows are far heavier than others",
        lambda costs, _: costs.problem.B is None and costs.has_heavy_rows,
    ),
    Rule(Method.LOBPCG, "no other method applies", lambda costs, _: True),
)
MAGNITUDE_RULES = (
    TINY,
    Rule(
        Method.BOTH_ENDS,
        "iterating would cost more than factorizing",
        lambda costs, work: work < math.inf and costs.is_factorization_cheaper(work),
    ),
    DENSE_IS_CHEAPER,
    Rule(Method.LANCZOS, "there is no B", lambda costs, _: costs.problem.B is None),
    Rule(Method.BOTH_ENDS, "no other method applies", lambda costs, _: True),
)
SIGMA_RULES = (
    TINY,
    Rule(Method.SHIFT_INVERT, "A − σB can be factored", lambda costs, _: costs.can_factorize),
    DENSE_IS_CHEAPER,
    Rule(
        Method.ITERATIVE_SHIFT_INVERT,
        "A − σB cannot be factored",
        lambda costs, _: not costs.can_factorize,
    ),
)


def select_method(costs: Costs, work: float, tried: Collection[Method]) -> Method | None:
    """Return the method of the first rule that applies, among those that have not been tried."""
    side, sigma, _ = costs.target
    for rule in END_RULES if side else MAGNITUDE_RULES if sigma is None else SIGMA_RULES:
        if rule.method not in tried and rule.applies(costs, work):
            logger.debug("Selected the eigensolver %s: %s.", rule.method.value, rule.reason)
            return rule.method
    return None
