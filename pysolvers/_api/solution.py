"""What the linear solver returns."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._adjoint import rules
from pysolvers._adjoint.linear import LinearAdjoint
from pysolvers._adjoint.lowrank import LowRank
from pysolvers._errors import ConvergenceError, Status
from pysolvers._inputs.arrays import as_choice, as_count, as_positive, with_field_of
from pysolvers._inputs.given import Given
from pysolvers._inputs.reference import Held, Reference
from pysolvers._inputs.systems import as_like
from pysolvers._methods.cg import Column, Limits, default_maxiter
from pysolvers._methods.probe import Probe
from pysolvers._posteriors.checkpoint import Checkpoint
from pysolvers._posteriors.error import ErrorPosterior
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import epsilon


class _Differentiable:
    x: Array
    _adjoint: LinearAdjoint

    def _columns(self) -> Sequence["Solution"]:
        raise NotImplementedError

    def vjp(self, x_bar: ArrayLike) -> tuple[LowRank, Array]:
        """Return the gradients of a loss in A and b, from its gradient in x.

        It takes one more solve, with the same preconditioner.

        Returns
        -------
        A_bar : LowRank
            −b̄xᴴ.
        b_bar : numpy.ndarray
            A⁻¹x̄, in the shape of x.

        Examples
        --------
        >>> A_bar, b_bar = ps.solve(np.diag([1.0, 2.0]), [1.0, 1.0]).vjp([1.0, 1.0])
        >>> b_bar
        array([1. , 0.5])
        """
        X = self._converged_columns()
        bar = as_like(x_bar, X, "x_bar")
        left, b_bar = rules.solve_vjp(
            bar.astype(with_field_of(X.dtype, bar.dtype)), self._adjoint.solve
        )
        return LowRank(left, X), b_bar.reshape(self.x.shape)

    def jvp(self, dA: MatrixLike | None = None, db: ArrayLike | None = None) -> Array:
        """Return the change A⁻¹(db − dA·x) in x when A and b change by `dA` and `db`."""
        X = self._converged_columns()
        n = len(X)
        dA_X = np.zeros_like(X) if dA is None else Given(dA, "dA", (n, n)).times(X)
        change = np.zeros_like(X) if db is None else as_like(db, X, "db")
        dtype = with_field_of(X.dtype, np.result_type(dA_X, change))
        tangent: Array = rules.solve_jvp(
            dA_X.astype(dtype), change.astype(dtype), self._adjoint.solve
        )
        return tangent.reshape(self.x.shape)

    def _converged_columns(self) -> Array:
        for column in self._columns():
            if not column.converged:
                raise ConvergenceError(
                    f"a solve that has not converged has no derivative: {column.status.value}.",
                    self,
                )
        return self._adjoint.A.order.outward(np.stack([c._state.x for c in self._columns()])).T


class Solution(_Differentiable):
    """The solution of Ax = b for one right-hand side, with its error bars and derivatives.

    Attributes
    ----------
    x : numpy.ndarray of the shape of b
    converged : bool
    status : Status
    iterations, matvecs : int
    residual_norm : float
        The true ‖b − Ax‖.
    residuals : numpy.ndarray of shape (iterations + 1,)
        The recurrence's residual norm at the start and after each step.
    preconditioner : str or None
        The kind that the last steps used, or "user" for a matrix or operator.
    """

    def __init__(
        self, column: Column, A: Reference, choice: Choice, climbs: bool, limits: Limits
    ) -> None:
        assert column.status is not None
        held = Held(choice, "M")
        self.x = A.order.outward(column.latest.x).copy()
        self.status, self.preconditioner = column.status, choice.label
        self.iterations, self.matvecs = column.iterations, column.matvecs
        self.matvecs += column.A.auxiliary_matvecs if column.index == 0 else 0
        self.residual_norm = column.latest.residual_norm
        self.residuals = np.concatenate(column.norms)
        self._state = Checkpoint(column, A, held, climbs)
        self._adjoint = LinearAdjoint(A, held, climbs, limits)

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    def posterior(
        self,
        lookahead: int | str = "auto",
        lambda_min: float | None = None,
        verify: bool | None = None,
    ) -> ErrorPosterior:
        """Return a Gaussian over the exact solution, centred on `x`.

        Parameters
        ----------
        lookahead : int or "auto"
            The further steps to take, on a copy, to see the error. "auto" goes on until the
            estimate settles. 0 spends no products, and is much rougher.
        lambda_min : float, optional
            A positive lower bound on A's eigenvalues. It gives a guaranteed ``error_bound``.
        verify : bool, optional
            Check the estimate by a solve with a random right-hand side, which finds small
            eigenvalues that b hardly excites. By default it is on if `lookahead` is "auto".

        Returns
        -------
        ErrorPosterior

        Examples
        --------
        >>> A, exact = ps.gallery.poisson((40, 40)), np.ones(1600)
        >>> sol = ps.solve(A, A @ exact, rtol=1e-4)
        >>> ratio = sol.posterior().error_norm / np.linalg.norm(sol.x - exact)
        >>> bool(0.5 < ratio < 2)
        True
        """
        return self._build_posterior(lookahead, lambda_min, verify, {})

    def _build_posterior(
        self,
        lookahead: int | str,
        lambda_min: float | None,
        verify: bool | None,
        probes: dict[Choice, Probe],
    ) -> ErrorPosterior:
        if not isinstance(verify, bool | np.bool_ | None):
            raise TypeError(f"verify must be True, False or None, not {verify!r}")
        if isinstance(lookahead, str):
            as_choice(lookahead, "lookahead", ("auto",))
        steps = None if isinstance(lookahead, str) else as_count(lookahead, "lookahead")
        bound = None if lambda_min is None else as_positive(lambda_min, "lambda_min")
        has_error = self.status in (Status.CONVERGED, Status.MAX_ITERATIONS, Status.PRECISION_LIMIT)
        # lambda_min shows that A only looks singular.
        if not (has_error or (self.status == Status.SINGULAR and bound is not None)):
            raise ValueError(f"this solve has no error to estimate: {self.status.value}")
        verify = steps is None if verify is None else verify
        return ErrorPosterior(self._state, steps, bound, probes if verify else None)

    def _columns(self) -> Sequence["Solution"]:
        return [self]

    def __repr__(self) -> str:
        state = "converged" if self.converged else f"NOT converged ({self.status.value})"
        return (
            f"<Solution of {len(self.x)} unknowns: {state}, residual {self.residual_norm:.1e} "
            f"after {self.iterations} steps with M={self.preconditioner!r}>"
        )


class BlockSolution(_Differentiable):
    """The solutions for several right-hand sides. ``sol[j]`` is column j's own `Solution`.

    Attributes
    ----------
    x : numpy.ndarray of shape (N, k)
    converged, iterations, matvecs, residual_norm : numpy.ndarray of shape (k,)
    status, residuals, preconditioner : list of length k
    """

    def __init__(self, solutions: list[Solution]) -> None:
        self._solutions = solutions
        self._adjoint = max(solutions, key=lambda column: column.iterations)._adjoint
        self.x = np.stack([column.x for column in solutions]).T
        for column, x in zip(solutions, self.x.T, strict=True):
            column.x = x
        self.converged = np.array([column.converged for column in solutions])
        self.iterations = np.array([column.iterations for column in solutions])
        self.matvecs = np.array([column.matvecs for column in solutions])
        self.residual_norm = np.array([column.residual_norm for column in solutions])
        self.status = [column.status for column in solutions]
        self.residuals = [column.residuals for column in solutions]
        self.preconditioner = [column.preconditioner for column in solutions]

    def posterior(
        self,
        lookahead: int | str = "auto",
        lambda_min: float | None = None,
        verify: bool | None = None,
    ) -> list[ErrorPosterior]:
        """Return each column's `Solution.posterior`. The columns share the verifying solve."""
        probes: dict[Choice, Probe] = {}
        return [column._build_posterior(lookahead, lambda_min, verify, probes) for column in self]

    def _columns(self) -> Sequence[Solution]:
        return self._solutions

    def __len__(self) -> int:
        return len(self._solutions)

    def __iter__(self) -> Iterator[Solution]:
        return iter(self._solutions)

    def __getitem__(self, index: int) -> Solution:
        return self._solutions[index]

    def __repr__(self) -> str:
        return (
            f"<BlockSolution of {len(self.x)} unknowns: {self.converged.sum()} of {len(self)} "
            f"columns converged, residuals up to {self.residual_norm.max():.1e} after "
            f"{self.iterations.max()} steps>"
        )


def solutions_of(
    columns: list[Column], choices: list[Choice], climbs: bool, rtol: float
) -> list[Solution]:
    A = columns[0].A
    witness = max(columns, key=lambda column: column.b_norm)
    product = witness.b - witness.latest.residual if A.fingerprint is None else witness.b
    reference = Reference(A, witness.latest.x, product)
    # Derivatives are found to the solve's relative tolerance, or to the default if that is tighter.
    maxiter = max(columns[0].limits.maxiter, default_maxiter(A.n))
    limits = Limits(min(rtol or math.inf, math.sqrt(epsilon(A.dtype))), 0.0, maxiter)
    return [
        Solution(column, reference, choice, climbs, limits)
        for column, choice in zip(columns, choices, strict=True)
    ]
