"""An end of the spectrum in stages, where no single transform resolves every requested value.

Once the outermost pairs are known, the rest are the nearest on the inner side of a shift that lies
between the two groups.
"""

from collections.abc import Callable

import numpy as np

from pysolvers._eigen.convergence import (
    STAGNATION_FLOOR,
    compute_residual_ratios,
    compute_value_scales,
    diagnose_stagnation,
)
from pysolvers._eigen.pairs import Pairs
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult, MethodSwitchRequest
from pysolvers._eigen.target import Target
from pysolvers._errors import Status

type SubproblemSolver = Callable[..., EigenResult]  # given the fields of the problem to replace

# A stage determines its unconverged values to within this many eps times its own scale.
STAGE_RESOLUTION = 1024


def solve_after_isolated(
    problem: Problem, request: MethodSwitchRequest, solve_subproblem: SubproblemSolver
) -> EigenResult:
    """Find the isolated outermost pairs, and then the cluster that follows them."""
    side, count = problem.target.side or -problem.target.direction, request.isolated_count
    head = solve_subproblem(k=count, rtol=0.0)
    # Ritz values approach from inside, so the cluster's estimate alone is no safe boundary.
    innermost = side * float((side * head.pairs.values).min())
    sigma = request.value + side * min(8 * request.error, abs(innermost - request.value) / 2)
    tail = solve_subproblem(k=problem.k - count, target=Target(0, sigma, -side))
    status = tail.status if head.status == Status.CONVERGED else head.status
    return _join_stages(problem, [head.pairs], tail._replace(status=status))


def solve_by_scale(
    problem: Problem, result: EigenResult, solve_subproblem: SubproblemSolver
) -> EigenResult:
    """If rounding errors of the outermost values hid the others, search again inside them."""
    side, stage, scale = problem.target.side, result, 0.0
    accepted: list[Pairs] = []
    while side and stage.status == Status.PRECISION_LIMIT:
        pairs = stage.pairs.take(np.argsort(-side * stage.pairs.values, kind="stable"))
        count = int((compute_residual_ratios(problem, pairs, STAGNATION_FLOOR) <= 1).argmin())
        if count:
            accepted.append(pairs.take(slice(count)))
            scale = max(scale, compute_value_scales(problem, *accepted[-1][:2]).max())
        if not accepted:
            return result
        value, innermost = float(pairs.values[count]), float(accepted[-1].values[-1])
        error = STAGE_RESOLUTION * problem.eps * scale
        sigma = value + side * error
        if not abs(value) + error < scale / 16 or side * (innermost - sigma) < error:
            return result
        stage = solve_subproblem(k=len(pairs.values) - count, target=Target(0, sigma, -side))
        scale = abs(sigma)
    return _join_stages(problem, accepted, stage) if accepted else result


def _join_stages(problem: Problem, accepted: list[Pairs], last: EigenResult) -> EigenResult:
    pairs = problem.compute_ritz_pairs(
        np.vstack([part.vectors for part in (*accepted, last.pairs)])
    )
    status = diagnose_stagnation(problem, pairs) if last.status == Status.CONVERGED else last.status
    return last._replace(pairs=pairs, status=status, side=0)
