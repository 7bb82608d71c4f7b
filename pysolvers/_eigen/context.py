"""What the methods that have run so far pass on to the next."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pysolvers._eigen.convergence import (
    compute_residual_ratios,
)
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult
from pysolvers._eigen.selection import Costs
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array
from pysolvers._vectors import row_norms


@dataclasses.dataclass
class SearchContext:
    problem: Problem
    initial_vectors: Array | None
    choice: Choice
    costs: Costs
    solve_problem: Callable[[Problem, Array | None, Choice], EigenResult]
    estimate: tuple[float, float] | None = None  # the best value so far, and its error
    best: EigenResult | None = None  # of the methods that failed
    refinable: EigenResult | None = None  # the right pairs, short of their tolerance

    def solve_subproblem(self, **changes: Any) -> EigenResult:
        """Solve the problem with these fields replaced, within the same budget."""
        problem = dataclasses.replace(self.problem, **changes)
        return self.solve_problem(problem, self.initial_vectors, self.choice)

    def record_failure(self, result: EigenResult) -> None:
        problem, status = self.problem, result.status
        results = [result] if self.best is None else [self.best, result]
        best = min(results, key=lambda each: compute_residual_ratios(problem, each.pairs).max())
        self.best = best._replace(status=status)
        index = -1 if problem.target.side > 0 else 0
        error = best.pairs.residual_norms[index] / row_norms(best.pairs.images)[index]
        self.estimate = float(best.pairs.values[index]), float(error)

    def estimate_end(self) -> tuple[float, float]:
        """Return a value at or inside the requested end, and an estimate of its distance."""
        problem, scales, side = self.problem, self.problem.scales, self.problem.target.side
        diagonal = problem.A.diagonal()
        masses = 1 if problem.B is None else problem.B.diagonal()
        if diagonal is None or masses is None:
            return self.estimate or (0.0, math.inf)
        quotients = side * diagonal.real
        if problem.B is not None:
            with np.errstate(all="ignore"):
                lowest = np.ones_like(quotients) * -float(np.finfo(problem.dtype).max)
                quotients = np.where(masses.real > 0, quotients / masses.real, lowest)
        value = side * min(float(quotients.max()), float(np.finfo(problem.dtype).max))
        estimate, error = self.estimate or (value, math.inf)
        # An error above the values themselves shows that heavier rows dominate the estimate.
        is_reliable = error + 64 * problem.eps * scales.norm <= abs(value) + abs(estimate)
        if is_reliable and side * estimate >= side * value:
            return estimate, error
        if self.costs.diagonal_spread:
            return value, abs(value)
        return value, abs(value) / 2 + scales.min_value_scale
