"""The message for an eigenproblem that did not converge."""

from pysolvers._eigen.convergence import compute_residual_ratios
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult
from pysolvers._eigen.scales import MAX_OPERATOR_NOISE
from pysolvers._eigen.selection import GRADED_SPREAD
from pysolvers._errors import Status


def describe_failure(problem: Problem, result: EigenResult) -> str:
    pairs = result.pairs
    worst = int(compute_residual_ratios(problem, pairs).argmax())
    value = float(pairs.values[worst])
    return (
        f"{result.method} stopped after {problem.budget.matvecs} matvecs, with a residual of "
        f"{pairs.residual_norms[worst]:.2e} for the eigenvalue {value:.8g}: "
        f"{_describe_cause(problem, result, value)} The best result is this error's `result`."
    )


def _describe_cause(problem: Problem, result: EigenResult, value: float) -> str:
    scales = problem.scales
    if not problem.is_stored and (scales.noise or 0.0) > MAX_OPERATOR_NOISE:
        return (
            f"the operator's matvecs have a relative error of {4 * (scales.noise or 0):.0e}, which "
            "rounding does not explain. Make it linear and repeatable, or pass a larger rtol."
        )
    scaling = ""
    if (spread := scales.compute_spread(0.0)) > GRADED_SPREAD:
        scaling = f" The scales of A's rows differ by a factor of {spread:.0e}."
    storage = "" if problem.is_stored else "stored matrices, which can be factored, or "
    if result.status == Status.MAX_ITERATIONS:
        return f"maxiter was reached.{scaling} Pass {storage}a preconditioner, or raise maxiter."
    if result.method == "iterative shift-invert":
        return (
            f"MINRES cannot solve the ill-conditioned shifted system to rounding level.{scaling} "
            f"Pass {storage}a preconditioner, or move sigma away from the eigenvalues."
        )
    if scaling:
        return (
            f"rounding errors in the heavy rows hide this pair.{scaling} Eliminate those rows, or "
            "pass a sigma near the requested eigenvalues."
        )
    return f"the residual stagnated in {problem.dtype}. Pass a larger rtol, or use more precision."
