"""The public functions."""

from typing import Any

import torch

from pysolvers._frameworks.eigen import EigenCall
from pysolvers._frameworks.linear import SolveCall
from pysolvers._inputs.arrays import as_count
from pysolvers._types import Seed
from pysolvers.torch._backend import BACKEND
from pysolvers.torch._functions import Eigenpairs, Solve
from pysolvers.torch._tensors import uncompiled


@uncompiled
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
) -> tuple[torch.Tensor, torch.Tensor]:
    """Find one eigenpair of a Hermitian problem Ax = αBx, differentiable in A and B to any order.

    Parameters
    ----------
    A : dense or sparse tensor, Sparse, Operator or LinearCombination
        NumPy and SciPy matrices and LinearOperators are accepted too, as constants.
    which : {"smallest", "largest", "magnitude", "above", "below"}
        As for `pysolvers.eigenpair`. "above" and "below" need `sigma`.
    B : optional
        A positive semi-definite mass matrix, in any form that A takes.
    sigma : float or scalar tensor, optional
        Find the eigenvalue nearest to this, on one side if `which` is "above" or "below".
    preconditioner : str, None, or any form that A takes
        The solves for derivatives use it too. The answer does not vary with it.
    v0, rtol, maxiter, rng, progress
        As for `pysolvers.eigenpair`.

    Returns
    -------
    value : torch.Tensor of shape ()
    vector : torch.Tensor of shape (N,)
        Has xᴴBx = 1, and the sign or phase of a `pysolvers.Eigenpair`'s.

    Raises
    ------
    ConvergenceError
        If this solve, or a later one for a derivative, does not converge.
    DegenerateError
        On differentiating the vector of a repeated eigenvalue.

    Examples
    --------
    >>> import torch
    >>> from pysolvers.torch import LinearCombination, eigenpair
    >>> terms = ps.gallery.ising_terms(8)
    >>> def energy(g):
    ...     return eigenpair(LinearCombination(terms, [1.0, g]))[0]
    >>> round(torch.func.hessian(energy)(torch.tensor(1.0, dtype=torch.float64)).item(), 9)
    -6.585148826
    """
    call, operands = EigenCall.read(
        BACKEND, A, None, unknown, which=which, B=B, sigma=sigma, preconditioner=preconditioner,
        v0=v0, rtol=rtol, maxiter=maxiter, rng=rng, progress=progress,
    )  # fmt: skip
    values, vectors = Eigenpairs.call(call, *operands)[:2]
    return values.squeeze(0), vectors.squeeze(1)


@uncompiled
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
) -> tuple[torch.Tensor, torch.Tensor]:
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
    values : torch.Tensor of shape (k,)
        In ascending order.
    vectors : torch.Tensor of shape (N, k)

    Raises
    ------
    ConvergenceError
        If this solve, or a later one for a derivative, does not converge.
    DegenerateError
        On differentiating a loss that tells copies of an eigenvalue apart, or that uses an
        eigenvalue with a copy left out.

    Examples
    --------
    >>> import torch
    >>> from pysolvers.torch import eigenpairs
    >>> diagonal = torch.tensor([1.0, 1.0, 3.0], requires_grad=True)
    >>> eigenpairs(torch.diag(diagonal), 2)[0].sum().backward()
    >>> diagonal.grad
    tensor([1., 1., 0.])
    """
    call, operands = EigenCall.read(
        BACKEND, A, as_count(k, "k", 1), unknown, which=which, B=B, sigma=sigma, v0=v0,
        preconditioner=preconditioner, rtol=rtol, maxiter=maxiter, rng=rng, progress=progress,
    )  # fmt: skip
    values, vectors = Eigenpairs.call(call, *operands)[:2]
    return values, vectors


@uncompiled
def solve(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = "auto",
    progress: bool = False,
) -> torch.Tensor:
    """Solve Ax = b for a Hermitian, definite A, differentiable in A and b to any order.

    Parameters
    ----------
    A : dense or sparse tensor, Sparse, Operator or LinearCombination
        NumPy and SciPy matrices and LinearOperators are accepted too, as constants.
    b : torch.Tensor of shape (N,) or (N, k)
    x0, rtol, atol, maxiter, progress
        As for `pysolvers.solve`. Derivatives are solved to `rtol`, or to √eps if that is tighter.
    M : str, None, or any form that A takes
        The preconditioner, which the solves for derivatives use too.

    Returns
    -------
    torch.Tensor of the shape of b

    Raises
    ------
    ConvergenceError
        If this solve, or a later one for a derivative, does not converge.

    Examples
    --------
    >>> import torch
    >>> from pysolvers.torch import solve
    >>> b = torch.ones(2, requires_grad=True)
    >>> solve(torch.diag(torch.tensor([1.0, 2.0])), b).sum().backward()
    >>> b.grad
    tensor([1.0000, 0.5000])
    """
    call, columns, operands = SolveCall.read(
        BACKEND, A, b, x0=x0, rtol=rtol, atol=atol, maxiter=maxiter, M=M, progress=progress
    )
    x: torch.Tensor = Solve.call(call, None, columns, *operands)[0]
    return x.reshape(call.shape)
