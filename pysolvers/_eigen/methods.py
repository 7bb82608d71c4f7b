"""Each eigensolver method, as a function from the search so far to its outcome."""

import functools
import math
from collections.abc import Callable

import numpy as np

from pysolvers._eigen.context import SearchContext
from pysolvers._eigen.convergence import (
    compute_normwise_ratios,
    compute_resolutions,
    diagnose_stagnation,
)
from pysolvers._eigen.dense import solve_dense
from pysolvers._eigen.ends import is_spectrum_bounded, merge_ends
from pysolvers._eigen.extreme import ExtremeSearch
from pysolvers._eigen.filters import Unfiltered
from pysolvers._eigen.inversion import Inverted
from pysolvers._eigen.iterative_inversion import IterativelyInverted
from pysolvers._eigen.lobpcg import run_lobpcg
from pysolvers._eigen.penalties import find_penalties
from pysolvers._eigen.polish import polish_pairs
from pysolvers._eigen.restarted import RestartedSearch
from pysolvers._eigen.results import EigenResult, MethodSwitchRequest
from pysolvers._eigen.selection import Method
from pysolvers._eigen.shifts import select_inner_pole, select_outer_pole
from pysolvers._eigen.target import Target
from pysolvers._eigen.verification import verify_result
from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.named import Preconditioner

# None means that the method cannot take this problem.
type Outcome = EigenResult | MethodSwitchRequest | None

# A sigma beyond this multiple of the estimate of ‖A‖ asks for an end of the spectrum.
FAR_SIGMA_RATIO = 100


def _run_dense(context: SearchContext) -> Outcome:
    return solve_dense(context.problem)


def _run_lanczos(context: SearchContext) -> Outcome:
    problem, should_switch = context.problem, context.costs.should_stop_lanczos
    if problem.resolve_multiplicity:
        return _run_restarted_lanczos(context)
    result = ExtremeSearch(problem, context.initial_vectors, should_switch).find_pair()
    if isinstance(result, EigenResult) and result.status == Status.PRECISION_LIMIT:
        # With exact matvecs, a close neighbour is the cause. An orthogonal basis resolves it.
        is_exact = (problem.scales.noise or 0.0) < 16 * problem.eps
        if is_exact and compute_normwise_ratios(problem, result.pairs).max() > 1:
            context.record_failure(result)
            return _run_restarted_lanczos(context)
    return result


def _run_restarted_lanczos(context: SearchContext) -> Outcome:
    problem = context.problem
    problem.scales.estimate_norms()
    search = RestartedSearch(Unfiltered(problem), context.costs.should_stop_lanczos)
    vectors = search.find_vectors(context.initial_vectors)
    if search.switch_request:
        return search.switch_request
    pairs, status = problem.compute_ritz_pairs(vectors), Status.MAX_ITERATIONS
    if search.is_finished:
        status = diagnose_stagnation(problem, pairs)
    return EigenResult(pairs, status, "Lanczos", search.cuts_cluster, side=problem.target.side)


def _run_penalty_elimination(context: SearchContext) -> Outcome:
    problem = context.problem
    if context.refinable or not (penalties := find_penalties(problem)):
        return MethodSwitchRequest(context.costs.lobpcg_work, *context.estimate_end())
    choice = context.choice if context.choice.is_auto else Choice(None, "", problem.n)
    result = context.solve_problem(
        penalties.build_reduced_problem(), context.initial_vectors, choice
    )
    pairs, status = penalties.extend_vectors(result.pairs.vectors), result.status
    if status == Status.CONVERGED:
        status = diagnose_stagnation(problem, pairs)
        context.refinable = result._replace(pairs=pairs)
    return result._replace(pairs=pairs, status=status, adjoint_preconditioner=None)


def _run_preconditioned_lobpcg(context: SearchContext) -> Outcome:
    choice, problem = context.choice, context.problem
    if isinstance(choice.value, str) and not _faces_zero(context, problem.A):
        # A preconditioner of A helps only at the end nearest zero. Elsewhere αB dominates.
        if problem.B is None or not problem.is_stored:
            return MethodSwitchRequest(context.costs.estimate_min_work(), *context.estimate_end())
        choice = Choice(Preconditioner(problem.B, choice.value, {}), "preconditioner", problem.n)
    return _run_lobpcg_with(context, choice)


def _faces_zero(context: SearchContext, A: Matrix) -> bool:
    diagonal, side = A.diagonal(), context.problem.target.side
    return side < 0 if diagonal is None else bool((side * diagonal.real).max() <= 0)


def _run_lobpcg(context: SearchContext) -> Outcome:
    is_jacobi = context.choice.is_auto and context.costs.diagonal_spread > 0
    return _run_lobpcg_with(context, Choice("jacobi" if is_jacobi else None, "", context.problem.n))


def _run_lobpcg_with(context: SearchContext, choice: Choice) -> Outcome:
    problem, vectors = context.problem, context.initial_vectors
    problem.scales.estimate_norms()
    value, error = context.estimate_end()
    if problem.target.side * value <= error / 4:  # the requested end may be near zero
        value = 0.0
    if context.refinable:
        vectors, value = (
            context.refinable.pairs.vectors,
            np.abs(context.refinable.pairs.values).min(),
        )
    K = choice.operator(problem.A)
    should_switch, is_refinement = context.costs.should_stop_lobpcg, context.refinable is not None
    outcome = run_lobpcg(problem, K, should_switch, vectors, value, is_refinement=is_refinement)
    while not is_refinement and isinstance(outcome, EigenResult):
        outcome, vectors = verify_result(problem, outcome, K)
        if vectors is None:
            break
        value = np.abs(outcome.pairs.values).min()
        outcome = run_lobpcg(problem, K, should_switch, vectors, value, is_refinement=True)
    if not isinstance(outcome, EigenResult):
        return outcome
    cuts_cluster = outcome.cuts_cluster or bool(
        context.refinable and context.refinable.cuts_cluster
    )
    return outcome._replace(cuts_cluster=cuts_cluster, adjoint_preconditioner=K and choice)


def _run_shift_invert(context: SearchContext) -> Outcome:
    problem, sigma = context.problem, context.problem.target.sigma
    problem.scales.estimate_norms()
    if sigma is None:
        pole = select_outer_pole(problem, *context.estimate_end())
    elif _is_sigma_far(context):
        return _solve_nearest_end(context)
    else:
        pole = select_inner_pole(problem, sigma)
    result = _search_inverted(context, transform := Inverted(problem, pole), "shift-invert")
    if not isinstance(result, EigenResult):
        return result
    shift = transform.pole.shift
    side = 0 if problem.target.direction else -shift.sign
    return result._replace(adjoint_preconditioner=shift, side=side)


def _run_iterative_shift_invert(context: SearchContext) -> Outcome:
    problem = context.problem
    problem.scales.estimate_norms()
    if _is_sigma_far(context):
        return _solve_nearest_end(context)
    K = None if context.choice.is_auto else context.choice.operator(problem.A)
    limit = 20 * problem.n if context.costs.is_dense_cheaper(math.inf) else math.inf
    transform = IterativelyInverted(problem, K, limit)
    result = _search_inverted(context, transform, "iterative shift-invert")
    if not isinstance(result, EigenResult):
        return result
    return result._replace(adjoint_preconditioner=K and context.choice)


def _search_inverted(context: SearchContext, transform: Inverted, method: str) -> Outcome:
    search = RestartedSearch(
        transform,
        lambda work, _: context.costs.is_dense_cheaper(work),
        functools.partial(_check_count, context),
    )
    vectors = search.find_vectors(context.initial_vectors)
    if search.switch_request:
        return search.switch_request
    pairs, status = polish_pairs(transform, vectors)
    problem, (values, vectors, *_) = context.problem, pairs
    is_admissible = not problem.target.direction or problem.k == len(
        problem.target.rank_values(values, compute_resolutions(problem, values, vectors))
    )
    if not (search.is_finished and is_admissible):
        has_budget = context.problem.budget.remaining >= transform.matvec_count
        status = Status.PRECISION_LIMIT if has_budget else Status.MAX_ITERATIONS
    return EigenResult(pairs, status, method, search.cuts_cluster)


def _is_sigma_far(context: SearchContext) -> bool:
    problem = context.problem
    limit = FAR_SIGMA_RATIO * problem.scales.norm
    return problem.B is None and abs(problem.target.sigma or 0.0) > limit > 0


def _solve_nearest_end(context: SearchContext) -> EigenResult:
    target = context.problem.target
    side = 1 if (target.sigma or 0.0) > 0 else -1
    if side == target.direction:
        raise target.build_count_error(context.problem.k, 0)
    return context.solve_subproblem(target=Target(side))


def _check_count(context: SearchContext) -> None:
    """Raise if fewer than k eigenvalues lie on the requested side of sigma."""
    problem = context.problem
    result = context.solve_subproblem(target=Target(problem.target.direction))
    values, vectors = result.pairs[:2]
    ranking = problem.target.rank_values(values, compute_resolutions(problem, values, vectors))
    if result.status == Status.CONVERGED and len(ranking) < problem.k:
        raise problem.target.build_count_error(problem.k, len(ranking))


def _run_both_ends(context: SearchContext) -> Outcome:
    problem = context.problem
    problem.scales.estimate_norms()
    side = problem.scales.dominant_sign
    first = context.solve_subproblem(target=Target(side))
    bound = float((side * first.pairs.values).min())
    if first.status != Status.CONVERGED or is_spectrum_bounded(problem, -side, -side * bound):
        return first
    return merge_ends(problem, first, context.solve_subproblem(target=Target(-side)))


RUNNERS: dict[Method, Callable[[SearchContext], Outcome]] = {
    Method.DENSE: _run_dense,
    Method.PRECONDITIONED_LOBPCG: _run_preconditioned_lobpcg,
    Method.SHIFT_INVERT: _run_shift_invert,
    Method.ITERATIVE_SHIFT_INVERT: _run_iterative_shift_invert,
    Method.LANCZOS: _run_lanczos,
    Method.LOBPCG: _run_lobpcg,
    Method.PENALTY_ELIMINATION: _run_penalty_elimination,
    Method.BOTH_ENDS: _run_both_ends,
}
