"""Linear systems."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from pysolvers._api.progress import progress_bar
from pysolvers._api.solution import BlockSolution, solutions_of
from pysolvers._errors import ConvergenceError, Status
from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_count, as_positive, as_tolerance
from pysolvers._inputs.given import Given
from pysolvers._inputs.systems import as_system
from pysolvers._methods.cg import Column, Limits, default_maxiter
from pysolvers._methods.escalation import first_choice
from pysolvers._methods.messages import describe_failure, has_unsolved_rows
from pysolvers._methods.recording import RecordingRun
from pysolvers._methods.solver import Solver
from pysolvers._posteriors.observations import Observations, RecordedObservations
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import epsilon


@anywhere
def solve(
    A: MatrixLike,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: MatrixLike | str | None = "auto",
    callback: Callable[[Array], object] | None = None,
    progress: bool = False,
    strict: bool = True,
    *,
    error_rtol: float | None = None,
) -> Any:
    """Solve Ax = b for a Hermitian, definite A, by preconditioned conjugate gradients.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator
        Positive or negative definite, or semi-definite with b in its range.
    b : array_like of shape (N,) or (N, k)
        Several columns share each pass over A.
    x0 : array_like of the shape of b, optional
        The first iterate.
    rtol, atol : float
        Stop when the true ‖b − Ax‖ ≤ max(rtol·‖b‖, atol). Rows far smaller than the largest must
        meet `rtol` on their own scale too. If `rtol` is unset it is √eps, and where rounding keeps
        the residual above that, a relative error of √eps counts as converged.
    maxiter : int, optional
        The most steps: 10N by default, and at least 20,000.
    M : str, matrix, LinearOperator or None
        "auto" starts with Jacobi, and moves up as far as a factorisation when the progress so far
        says that it will pay. Otherwise a kind of `preconditioner`, or a definite approximation
        to the inverse of A.
    callback : callable, optional
        Called with the iterate after each step.
    progress : bool
        Show a progress bar.
    strict : bool
        If false, return an unconverged result instead of raising.
    error_rtol : float, optional
        Stop when the estimated ‖x* − x‖ ≤ error_rtol·‖x‖. The estimate is checked by a solve with
        a random right-hand side. The residual then counts only if `rtol` or `atol` is given too.

    Returns
    -------
    Solution or BlockSolution
        A `BlockSolution` for two or more columns.

    Raises
    ------
    ConvergenceError
        If the tolerance is not met. Its ``result`` is the best solution found.

    Examples
    --------
    >>> sol = ps.solve(ps.gallery.poisson(4), [1, 0, 0, 1])
    >>> sol.x, sol.status
    (array([1., 1., 1., 1.]), Status.CONVERGED)
    """
    given = Given(A, "A")
    choice = Choice(M, "M", given.n)
    atol = as_tolerance(atol, "atol")
    maxiter = default_maxiter(given.n) if maxiter is None else as_count(maxiter, "maxiter")
    error_rtol = None if error_rtol is None else as_positive(error_rtol, "error_rtol")
    matrix, rows, start, shape = as_system(given, b, x0, choice.field(given.dtype), choice.order)
    has_default_tolerance = rtol is None and error_rtol is None
    if rtol is not None:
        rtol = as_tolerance(rtol, "rtol")
    elif error_rtol is None:
        rtol = math.sqrt(epsilon(matrix.dtype))
    else:
        rtol = 0.0 if atol else math.inf

    solver = Solver(matrix, choice, choice.is_auto, rows, start, Limits(rtol, atol, maxiter))
    run = solver.run
    if callback is not None:
        solver.on_step = lambda: callback(matrix.order.outward(run.current_x()).T.reshape(shape))
    with progress_bar(progress, "solve") as report:
        if report is not None:
            solver.on_batch = lambda: report(*run.progress())
            solver.on_batch()
        if error_rtol is not None:
            columns = solver.finish_on_error(error_rtol)
        else:
            columns = solver.finish_by_default() if has_default_tolerance else solver.finish()

    solutions = solutions_of(
        columns, solver.choices, choice.is_auto, min(rtol, error_rtol or math.inf)
    )
    result = solutions[0] if len(solutions) == 1 else BlockSolution(solutions)
    result.x = result.x.reshape(shape)
    if strict:
        _require(columns, [Status.CONVERGED], result)
    return result


@anywhere
def observe(
    A: MatrixLike,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: MatrixLike | str | None = None,
) -> Observations:
    """Run CG, and keep its steps as data for the posteriors over A, A⁻¹ and x.

    Each residual is reorthogonalised, so the steps stay conjugate however many there are. For M
    steps that takes O(NM) memory and O(NM²) time.

    Parameters
    ----------
    A, b, x0, rtol, M
        As for `solve`, with one right-hand side. "auto" means Jacobi.
    maxiter : int, optional
        The most steps: N by default. Stopping there, or at rounding level, is no error.

    Returns
    -------
    Observations

    Examples
    --------
    >>> A = ps.gallery.poisson(50)
    >>> obs = ps.observe(A, np.arange(50), maxiter=10)
    >>> obs.S.shape, bool(np.allclose(A @ obs.S, obs.Y))
    ((50, 10), True)
    """
    given = Given(A, "A")
    choice = Choice(M, "M", given.n)
    maxiter = None if maxiter is None else as_count(maxiter, "maxiter")
    matrix, rows, start, _ = as_system(given, b, x0, choice.field(given.dtype), choice.order, 1)
    rtol = math.sqrt(epsilon(matrix.dtype)) if rtol is None else as_tolerance(rtol, "rtol")
    choice = first_choice(matrix) if choice.is_auto else choice
    run = RecordingRun(matrix, choice.operator(matrix), rows, start, rtol, maxiter)
    run.record()
    (solution,) = solutions_of(run.columns, [choice], False, rtol)
    observations = RecordedObservations(run, solution, solution._state.A)
    accepted = [Status.CONVERGED, Status.MAX_ITERATIONS]
    if not has_unsolved_rows(run.columns[0]):
        accepted.append(Status.PRECISION_LIMIT)
    _require(run.columns, accepted, observations)
    return observations


def _require(columns: list[Column], accepted: list[Status], result: object) -> None:
    for column in columns:
        if column.status not in accepted:
            which = f"column {column.index} of " if len(columns) > 1 else ""
            raise ConvergenceError(
                f"{which}the solve {describe_failure(column)} The best result is this error's "
                "`result`.",
                result,
            )
