"""Eigenpairs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._api.eigen_results import Eigenpair, Eigenpairs
from pysolvers._api.progress import progress_bar
from pysolvers._eigen.diagnosis import describe_failure
from pysolvers._eigen.driver import solve_eigenproblem
from pysolvers._eigen.problem import Problem, build_problem
from pysolvers._eigen.results import EigenResult
from pysolvers._eigen.target import read_target
from pysolvers._errors import ConvergenceError, Status
from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_count, as_real, as_tolerance
from pysolvers._inputs.given import Given
from pysolvers._inputs.systems import as_columns, inner_rows
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, MatrixLike, Seed
from pysolvers._vectors import place_of


@anywhere
def eigenpair(
    A: MatrixLike,
    which: str = "smallest",
    B: MatrixLike | None = None,
    sigma: float | None = None,
    preconditioner: MatrixLike | str | None = "auto",
    v0: ArrayLike | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
    strict: bool = True,
    **unknown: Any,
) -> Eigenpair:
    """Find one eigenpair of a Hermitian problem Ax = αBx, ready to be differentiated.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator
    which : {"smallest", "largest", "magnitude", "above", "below"}
        The end of the spectrum. "magnitude" is the largest in size, and the positive one on a tie.
        "above" and "below" need `sigma`, and exclude eigenvalues that equal it to rounding.
    B : array_like, sparse matrix or LinearOperator, optional
        A positive semi-definite mass matrix.
    sigma : float, optional
        Find the eigenvalue nearest to this: on one side if `which` is "above" or "below", and
        otherwise on either. ``which="largest"`` is ambiguous with it, and raises.
    preconditioner : str, matrix, LinearOperator or None
        "auto" starts with Lanczos, and moves to Jacobi or a factorisation when that should pay.
        None builds neither. A kind of `preconditioner`, or any positive definite approximation to
        the inverse of A − αB, selects LOBPCG. A kind is built from A at the end of the spectrum
        that faces zero, and from B at any other.
    v0 : array_like, optional
        A guess at the vector. A good one saves products, and none can change the answer.
    rtol : float, optional
        Stop at ‖Ax − αBx‖ ≤ rtol·‖αBx‖, or at the pair's own rounding floor if that is larger.
        The default is the floor, which derivatives need when the gap is small.
    maxiter : int, optional
        The most products with A, or solves in their place.
    rng : int or numpy.random.Generator
        The source of start vectors.
    progress : bool
        Show a progress bar.
    strict : bool
        If false, return an unconverged result instead of raising.

    Returns
    -------
    Eigenpair

    Raises
    ------
    ConvergenceError
        If the tolerance is not met. Its ``result`` is the best pair found.

    Examples
    --------
    >>> coupling, field = ps.gallery.ising_terms(8)
    >>> ground = ps.eigenpair(coupling + field)
    >>> round(ground.value, 9)
    -10.251661791
    >>> round(ground.vjp(value_bar=1.0).contract(field), 9)  # dE/dg
    -5.125830895
    """
    _refuse("eigenpair", unknown)
    arguments = _read(A, None, which, B, sigma, preconditioner, v0, rtol, maxiter, rng)
    return _solve_problem(Eigenpair, *arguments, progress, strict)


@anywhere
def eigenpairs(
    A: MatrixLike,
    k: int,
    which: str = "smallest",
    B: MatrixLike | None = None,
    sigma: float | None = None,
    preconditioner: MatrixLike | str | None = "auto",
    v0: ArrayLike | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
    strict: bool = True,
    **unknown: Any,
) -> Eigenpairs:
    """Find k eigenpairs of a Hermitian problem Ax = αBx, with every copy of a repeated value.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator
    k : int
        How many, from 1 to N.
    v0 : array_like of shape (N,) or (N, any), optional
        Guesses at the vectors, such as those of a nearby problem.
    which, B, sigma, preconditioner, rtol, maxiter, rng, progress, strict
        As for `eigenpair`.

    Returns
    -------
    Eigenpairs

    Examples
    --------
    >>> modes = ps.eigenpairs(ps.gallery.poisson((20, 20)), 4)
    >>> modes.values.round(6)
    array([0.044677, 0.111193, 0.111193, 0.177709])
    >>> modes.clusters
    [[0], [1, 2], [3]]
    """
    _refuse("eigenpairs", unknown)
    arguments = _read(
        A, as_count(k, "k", 1), which, B, sigma, preconditioner, v0, rtol, maxiter, rng
    )
    return _solve_problem(Eigenpairs, *arguments, progress, strict)


def _refuse(function: str, unknown: dict[str, Any]) -> None:
    if "M" in unknown:
        raise TypeError(
            f"{function} has no argument M, which means different things in SciPy's eigsh and "
            "lobpcg. Pass a mass matrix as B=, and a preconditioner as preconditioner=."
        )
    if unknown:
        raise TypeError(f"{function}() got an unexpected keyword argument {next(iter(unknown))!r}")


def _read(
    A: MatrixLike,
    k: int | None,
    which: str,
    B: MatrixLike | None,
    sigma: float | None,
    preconditioner: Any,
    v0: ArrayLike | None,
    rtol: float | None,
    maxiter: int | None,
    rng: Seed,
) -> tuple[Problem, Array | None, Choice]:
    given = Given(A, "A")
    n, resolve_multiplicity, k = given.n, k is not None, k or 1
    if k > n:
        raise ValueError(f"k is {k}, but A has only {n} eigenvalues")
    target = read_target(which, None if sigma is None else as_real(sigma, "sigma"))
    rtol = 0.0 if rtol is None else as_tolerance(rtol, "rtol")
    maxiter = (4 + k) * max(4 * n, 25_000) if maxiter is None else as_count(maxiter, "maxiter", k)
    guesses = None if v0 is None else as_columns(v0, n, "v0").reshape(n, -1).T
    choice, mass = Choice(preconditioner, "preconditioner", n), None
    dtype = given.dtype
    if B is not None:
        mass = Given(B, "B", given.shape)
        dtype = np.promote_types(dtype, mass.dtype)
    if choice.field(dtype) != dtype:
        raise TypeError("the preconditioner is complex, but the eigenproblem is real")
    matrix = given.checked(dtype, order=choice.order, place=place_of(guesses))
    if guesses is not None:
        if dtype.kind != "c" and guesses.dtype.kind == "c":
            guesses = np.vstack([guesses.real, guesses.imag])
        guesses = guesses / np.abs(guesses).max(axis=1, keepdims=True).clip(
            np.finfo(guesses.dtype).tiny
        )
        guesses = inner_rows(guesses.T, matrix)
    mass_matrix = mass.checked(dtype, order=matrix.order, place=matrix.place) if mass else None
    problem = build_problem(
        matrix,
        mass_matrix,
        k,
        target,
        rtol=rtol,
        max_matvecs=maxiter,
        resolve_multiplicity=resolve_multiplicity,
        rng=np.random.default_rng(rng),
    )
    return problem, guesses, choice


def _solve_problem[Result](
    build_result: Callable[[Problem, EigenResult], Result],
    problem: Problem,
    initial_vectors: Array | None,
    choice: Choice,
    progress: bool,
    strict: bool,
) -> Result:
    with progress_bar(progress, "eigenpairs") as problem.budget.on_progress:
        result = solve_eigenproblem(problem, initial_vectors, choice)
        if result.status == Status.CONVERGED:
            problem.budget.report_progress(1.0)
    if strict and result.status != Status.CONVERGED:
        raise ConvergenceError(describe_failure(problem, result), build_result(problem, result))
    return build_result(problem, result)
