"""The public functions."""

from typing import Any

import jax

from pysolvers._frameworks.eigen import EigenCall
from pysolvers._frameworks.linear import SolveCall
from pysolvers._inputs.arrays import as_count
from pysolvers._types import Seed
from pysolvers.jax import _functions
from pysolvers.jax._backend import read_call


def eigenpair(
    A: Any,
    which: str = "smallest",
    B: Any = None,
    sigma: Any = None,
    preconditioner: Any = "auto",
    v0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
    **unknown: Any,
) -> tuple[jax.Array, jax.Array]:
    """Find one eigenpair of a Hermitian problem Ax = αBx, differentiable in A and B to any order.

    Parameters
    ----------
    A : array, BCOO, BCSR, Sparse, Operator or LinearCombination
        NumPy and SciPy matrices and LinearOperators are accepted too, as constants.
    which : {"smallest", "largest", "magnitude", "above", "below"}
        As for `pysolvers.eigenpair`. "above" and "below" need `sigma`.
    B : optional
        A positive semi-definite mass matrix, in any form that A takes.
    sigma : float or scalar array, optional
        Find the eigenvalue nearest to this, on one side if `which` is "above" or "below".
    preconditioner : str, None, or any form that A takes
        The solves for derivatives use it too. The answer does not vary with it.
    v0, rtol, maxiter, rng, progress
        As for `pysolvers.eigenpair`.

    Returns
    -------
    value : jax.Array of shape ()
    vector : jax.Array of shape (N,)
        Has xᴴBx = 1, and the sign or phase of a `pysolvers.Eigenpair`'s.

    Raises
    ------
    ConvergenceError
        If this solve, or a later one for a derivative, does not converge.
    DegenerateError
        On differentiating the vector of a repeated eigenvalue.
    jax.errors.JaxRuntimeError
        In compiled code, in place of any other error and with its message.

    Examples
    --------
    >>> import jax
    >>> from pysolvers.jax import LinearCombination, eigenpair
    >>> terms = ps.gallery.ising_terms(8)
    >>> def energy(g):
    ...     return eigenpair(LinearCombination(terms, [1.0, g]))[0]
    >>> round(float(jax.jit(jax.hessian(energy))(1.0)), 2)
    -6.59
    """
    call, operands = read_call(
        EigenCall.read, A, None, unknown, which=which, B=B, sigma=sigma, v0=v0,
        preconditioner=preconditioner, rtol=rtol, maxiter=maxiter, rng=rng, progress=progress,
    )  # fmt: skip
    values, vectors = _functions.eigenpairs(call, operands)
    return values.squeeze(0), vectors.squeeze(1)


def eigenpairs(
    A: Any,
    k: int,
    which: str = "smallest",
    B: Any = None,
    sigma: Any = None,
    preconditioner: Any = "auto",
    v0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
    **unknown: Any,
) -> tuple[jax.Array, jax.Array]:
    """Find k eigenpairs of a Hermitian problem Ax = αBx, differentiable in A and B.

    Simple eigenvalues have derivatives of every order. If some are repeated, a loss that depends
    only on their whole eigenspace has a first derivative, and higher ones are refused.

    Parameters
    ----------
    A, which, B, sigma, preconditioner, v0, rtol, maxiter, rng, progress
        As for `eigenpair`.
    k : int
        How many, from 1 to N.

    Returns
    -------
    values : jax.Array of shape (k,)
        In ascending order.
    vectors : jax.Array of shape (N, k)

    Raises
    ------
    ConvergenceError
        If this solve, or a later one for a derivative, does not converge.
    DegenerateError
        On differentiating a loss that tells copies of an eigenvalue apart, or that uses an
        eigenvalue with a copy left out.
    jax.errors.JaxRuntimeError
        In compiled code, in place of any other error and with its message.

    Examples
    --------
    >>> import jax, jax.numpy as jnp
    >>> from pysolvers.jax import eigenpairs
    >>> def lowest_two(diagonal):
    ...     return eigenpairs(jnp.diag(diagonal), 2)[0].sum()
    >>> jax.grad(lowest_two)(jnp.array([1.0, 1.0, 3.0])).round(4).tolist()
    [1.0, 1.0, 0.0]
    """
    call, operands = read_call(
        EigenCall.read, A, as_count(k, "k", 1), unknown, which=which, B=B, sigma=sigma, v0=v0,
        preconditioner=preconditioner, rtol=rtol, maxiter=maxiter, rng=rng, progress=progress,
    )  # fmt: skip
    values, vectors = _functions.eigenpairs(call, operands)
    return values, vectors


def solve(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = "auto",
    progress: bool = False,
) -> jax.Array:
    """Solve Ax = b for a Hermitian, definite A, differentiable in A and b to any order.

    Parameters
    ----------
    A : array, BCOO, BCSR, Sparse, Operator or LinearCombination
        NumPy and SciPy matrices and LinearOperators are accepted too, as constants.
    b : jax.Array of shape (N,) or (N, k)
    x0, rtol, atol, maxiter, progress
        As for `pysolvers.solve`. Derivatives are solved to `rtol`, or to √eps if that is tighter.
    M : str, None, or any form that A takes
        The preconditioner, which the solves for derivatives use too.

    Returns
    -------
    jax.Array of the shape of b

    Raises
    ------
    ConvergenceError
        If this solve, or a later one for a derivative, does not converge.
    jax.errors.JaxRuntimeError
        In compiled code, in place of any other error and with its message.

    Examples
    --------
    >>> import jax, jax.numpy as jnp
    >>> from pysolvers.jax import solve
    >>> A = jnp.diag(jnp.array([1.0, 2.0]))
    >>> jax.grad(lambda b: solve(A, b).sum())(jnp.ones(2)).round(4).tolist()
    [1.0, 0.5]
    """
    call, columns, operands = read_call(
        SolveCall.read, A, b, x0=x0, rtol=rtol, atol=atol, maxiter=maxiter, M=M, progress=progress
    )
    x: jax.Array = _functions.solve(call, columns, operands)
    return x.reshape(call.shape)
