"""A drop-in replacement for scipy.sparse.linalg.cg."""

from collections.abc import Callable

from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from pysolvers._errors import Status
from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_choice, as_count, as_tolerance
from pysolvers._inputs.given import Given
from pysolvers._inputs.systems import as_system
from pysolvers._methods.cg import Limits, Run
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, MatrixLike


@anywhere
def cg(
    A: MatrixLike,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: MatrixLike | None = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, int]:
    """Solve Ax = b by conjugate gradients, with the interface of `scipy.sparse.linalg.cg`.

    Unlike SciPy's, it reports success only if the true residual meets the tolerance, and it
    refuses input that is not finite or not symmetric.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator
        Hermitian and definite.
    b : array_like of shape (N,) or (N, 1)
    x0 : array_like or "Mb", optional
        The first iterate.
    rtol, atol : float
        Stop at ``norm(b - A @ x) <= max(rtol * norm(b), atol)``.
    maxiter : int, optional
        The most steps: 10N by default.
    M : array_like, sparse matrix or LinearOperator, optional
        A definite approximation to the inverse of A.
    callback : callable, optional
        Called with the iterate after each step.

    Returns
    -------
    x : numpy.ndarray of shape (N,)
    info : int
        0 on success. Otherwise the number of steps taken, and at least 1.

    See Also
    --------
    solve : Chooses a preconditioner, says why a run failed, and gives error bars.

    Examples
    --------
    >>> x, info = ps.cg(np.diag([1.0, 2.0, 4.0]), np.ones(3))
    >>> x, info
    (array([1.  , 0.5 , 0.25]), 0)
    """
    rtol, atol = as_tolerance(rtol, "rtol"), as_tolerance(atol, "atol")
    if M is None and hasattr(A, "psolve"):
        M = LinearOperator(A.shape, A.psolve, dtype=A.dtype)
    from_Mb = isinstance(x0, str) and as_choice(x0, "x0", ("Mb",))
    given = Given(A, "A")
    choice = Choice(M, "M", given.n)
    if choice.is_auto:
        raise ValueError("M='auto' belongs to solve. cg takes a matrix, an operator or a kind.")
    system = as_system(
        given, b, None if from_Mb else x0, choice.field(given.dtype), choice.order, 1
    )
    K, start, outward = choice.operator(system.A), system.x0, system.A.order.outward
    if from_Mb:
        start = system.b if K is None else (K @ system.b[0])[None]
    maxiter = 10 * given.n if maxiter is None else as_count(maxiter, "maxiter")
    run = Run(system.A, K, system.b, start, Limits(rtol, atol, maxiter, vigilant=False))
    column = run.columns[0]
    run.finish(None if callback is None else lambda: callback(outward(column.current_x())))
    info = 0 if column.status == Status.CONVERGED else max(column.iterations, 1)
    return outward(column.latest.x), info
