"""The adjoint method for any system of equations."""

import math

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, gcrotmk, splu

from pysolvers._errors import ConvergenceError, DegenerateError
from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_count, as_tolerance, as_vector, is_sparse
from pysolvers._inputs.given import Given
from pysolvers._threads import run_interruptibly
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import HOST, epsilon, norm, place_of, power_of_two


@anywhere
def implicit_vjp(
    df_dx: MatrixLike,
    df_dp: MatrixLike,
    x_bar: ArrayLike,
    *,
    rtol: float | None = None,
    maxiter: int | None = None,
) -> Array:
    """Pull a gradient back through the solution x(p) of f(x, p) = 0.

    Solves (∂f/∂x)ᴴλ = x̄ and returns p̄ = −(∂f/∂p)ᴴλ.

    Parameters
    ----------
    df_dx : array_like, sparse matrix or LinearOperator, of shape (N, N)
        The Jacobian in x, which need not be symmetric. A matrix is factored by LU. An operator
        needs ``rmatvec``, and is solved by GCROT(m, k).
    df_dp : array_like, sparse matrix or LinearOperator, of shape (N, P)
        The Jacobian in p. A vector stands for one parameter.
    x_bar : array_like of shape (N,)
        The gradient of the loss in x.
    rtol, maxiter : optional
        For an operator: the relative residual (eps**0.75) and the most outer iterations (1,000).

    Returns
    -------
    numpy.ndarray of shape (P,)

    Raises
    ------
    DegenerateError
        If `df_dx` is singular, so that f does not determine x.
    ConvergenceError
        If the solve with an operator fails. Its ``result`` is the p̄ reached.

    Examples
    --------
    For x² − p = 0 at p = 4, dx/dp = 1/4:

    >>> ps.implicit_vjp([[4.0]], [[-1.0]], [1.0])
    array([0.25])
    """
    for name, value in ("df_dx", df_dx), ("df_dp", df_dp), ("x_bar", x_bar):
        if place_of(value) is not HOST:
            raise TypeError(
                f"{name} is on a device or split over MPI ranks, but implicit_vjp needs arrays in "
                "host memory"
            )
    jacobian = Given(df_dx, "df_dx")
    n = jacobian.n
    if not isinstance(df_dp, LinearOperator) and np.ndim(df_dp) == 1:
        df_dp = as_vector(df_dp, n, "df_dp")[:, None]
    sensitivity = Given(df_dp, "df_dp")
    if sensitivity.shape[0] != n:
        raise ValueError(f"df_dp has shape {sensitivity.shape}, but must have {n} rows")
    cotangent = as_vector(x_bar, n, "x_bar")
    dtype = np.result_type(jacobian.dtype, sensitivity.dtype, cotangent.dtype)
    rtol = epsilon(dtype) ** 0.75 if rtol is None else as_tolerance(rtol, "rtol")
    maxiter = 1000 if maxiter is None else as_count(maxiter, "maxiter", 1)
    scale = power_of_two(norm(cotangent), dtype)
    b = cotangent.astype(dtype) / scale

    transposed = jacobian.adjoint()
    shortfall = None
    if isinstance(transposed.value, LinearOperator):
        multiplier, shortfall = _iterate(transposed, b, rtol, maxiter)
    else:
        multiplier = _factor_and_solve(transposed, b)
    p_bar = -scale * sensitivity.adjoint().times(multiplier[:, None])[:, 0]
    if shortfall is not None:
        raise ConvergenceError(
            f"the solve with df_dx stopped at a relative residual of {shortfall:.1e}. It may be "
            "singular. If not, raise maxiter or rtol, or pass it as a matrix.",
            p_bar,
        )
    return p_bar


def _iterate(given: Given, b: Array, rtol: float, maxiter: int) -> tuple[Array, float | None]:
    """Return the solution, and its relative residual if that falls short."""
    operator = LinearOperator(given.shape, lambda v: given.times(v.reshape(-1, 1)), dtype=b.dtype)
    with np.errstate(invalid="ignore"):  # at an exact breakdown
        x = gcrotmk(operator, b, rtol=rtol, maxiter=maxiter)[0]
    reached = norm(b - operator @ x) / (norm(b) or 1.0)
    # Rounding may stop an ill-conditioned solve short of the default tolerance.
    return x, None if reached <= max(rtol, math.sqrt(epsilon(b.dtype))) else reached


def _factor_and_solve(given: Given, b: Array) -> Array:
    given.times(b[:, None])  # finds NaN
    matrix = given.plain().astype(b.dtype)

    def solve_by_lu() -> Array:
        return splu(matrix.tocsc()).solve(b) if is_sparse(matrix) else np.linalg.solve(matrix, b)

    try:
        x = run_interruptibly(solve_by_lu)
    except (RuntimeError, scipy.linalg.LinAlgError):
        x = np.full_like(b, np.nan)
    # Rounding can hide a zero pivot. The terms of Ax then cancel to nothing but their own error.
    if not epsilon(b.dtype) * norm(abs(matrix) @ np.abs(x)) <= 0.1 * norm(b):
        raise DegenerateError("df_dx is singular to working precision, so f does not determine x")
    return x
