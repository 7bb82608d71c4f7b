"""The eigensolver's driver: it runs the selected methods in turn until one converges."""

import math
from typing import TypeGuard

import numpy as np

from pysolvers._blas import serial_blas
from pysolvers._eigen.context import SearchContext
from pysolvers._eigen.convergence import (
    compute_residual_ratios,
    compute_value_scales,
)
from pysolvers._eigen.errors import (
    build_indefinite_mass_error,
    build_mass_rank_error,
    build_unbounded_error,
)
from pysolvers._eigen.methods import RUNNERS
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult, MethodSwitchRequest
from pysolvers._eigen.selection import Costs, Method, select_method
from pysolvers._eigen.stages import solve_after_isolated, solve_by_scale
from pysolvers._errors import Status
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.inverse import definite_sign
from pysolvers._types import Array


def solve_eigenproblem(
    problem: Problem, initial_vectors: Array | None, choice: Choice
) -> EigenResult:
    with serial_blas(problem.is_stored and not choice.given):
        _check_mass(problem)
        return _run_methods(problem, initial_vectors, choice)


def _check_mass(problem: Problem) -> None:
    masses = None if problem.B is None else problem.B.diagonal()
    if masses is None or masses.real.min() > 0:
        return
    if masses.real.min() < 0:
        raise build_indefinite_mass_error()
    if (masses.real > 0).astype(np.float32).sum() < problem.k:
        raise build_mass_rank_error(problem.k)
    side, sigma, _ = problem.target
    diagonal = problem.A.diagonal()
    if sigma is None and diagonal is not None:
        massless = diagonal.real * (masses == 0)
        if massless.any() and -side != definite_sign(massless):
            raise build_unbounded_error()


def _run_methods(problem: Problem, initial_vectors: Array | None, choice: Choice) -> EigenResult:
    costs, tried = Costs(problem, choice), set[Method]()
    context = SearchContext(problem, initial_vectors, choice, costs, _run_methods)
    work = costs.estimate_min_work()  # that iterating is expected to take
    while method := select_method(costs, work, tried):
        tried.add(method)
        outcome = RUNNERS[method](context)
        if isinstance(outcome, MethodSwitchRequest) and outcome.isolated_count:
            outcome = solve_after_isolated(problem, outcome, context.solve_subproblem)
        elif _has_stagnated(outcome) and not costs.is_dense_cheaper(math.inf):
            outcome = solve_by_scale(problem, outcome, context.solve_subproblem)

        if outcome is None:  # LAPACK cannot take this B, so the methods that yielded to it resume
            costs.dense_work = math.inf
            tried, work = {method}, costs.estimate_min_work()
        elif isinstance(outcome, MethodSwitchRequest):
            context.estimate, work = (outcome.value, outcome.error), outcome.expected_work
            if method == Method.LANCZOS:
                work = costs.estimate_work_after_lanczos(work, outcome.value)
        elif outcome.status == Status.CONVERGED:
            return outcome
        else:
            context.record_failure(outcome)
            if outcome.status == Status.MAX_ITERATIONS or problem.budget.remaining <= 0:
                break
            if method == Method.LANCZOS and _is_selection_reliable(problem, outcome):
                context.refinable = outcome
            can_iterate = method in (Method.LANCZOS, Method.PENALTY_ELIMINATION)
            work = costs.lobpcg_work if can_iterate and problem.target.side else math.inf
    assert context.best is not None
    return context.best


def _has_stagnated(outcome: object) -> TypeGuard[EigenResult]:
    return isinstance(outcome, EigenResult) and outcome.status == Status.PRECISION_LIMIT


def _is_selection_reliable(problem: Problem, result: EigenResult) -> bool:
    """Whether Lanczos's rounding errors were too small to have selected the wrong pairs."""
    pairs, limit = result.pairs, problem.eps ** (-1 / 3)
    if compute_residual_ratios(problem, pairs).max() > limit:
        return False
    value_scales = compute_value_scales(problem, pairs.values, pairs.vectors)
    return bool(problem.scales.norm <= limit * value_scales.min())
