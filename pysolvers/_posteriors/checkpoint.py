"""The state that a solution keeps for its error estimate."""

import copy
import functools
import math

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.reference import Held, Reference
from pysolvers._methods.cg import Column
from pysolvers._methods.lookahead import MAX_DRIFT
from pysolvers._methods.trail import Trail
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import DType
from pysolvers._vectors import norm

# Under this many times the rounding error of Ax, much of a computed residual may be that error.
NOISY_RESIDUAL = 64


class Checkpoint:
    """The O(N) state from which a finished column can go on. Vectors are in A's inner order."""

    is_exact = False  # whether the residual is free of rounding error

    def __init__(self, column: Column, A: Reference, choice: Held, climbs: bool) -> None:
        self.A, self.choice, self.climbs = A, choice, climbs
        self.iterations, self.maxiter = column.iterations, column.limits.maxiter
        self.x, residual, self.residual_norm = column.latest
        self.noise = column.A.estimate_matvec_error(self.x)  # the rounding error of the residual
        self.b = column.b.copy()  # which may be the caller's own
        self.residual = self.b if residual is column.b else residual
        self.x_norm = norm(self.x)
        self.is_noisy = self.residual_norm < NOISY_RESIDUAL * self.noise
        self.scale, self.trail = column.scale, column.trail()
        self.longest = max(column.longest, self.trail, key=len)
        # At the rounding floor, a curvature of the wrong sign need not mean that A is indefinite.
        if column.status == Status.PRECISION_LIMIT and not self.longest.is_definite:
            self.longest = self.trail = Trail(1.0, np.empty((0, 3)))
        if len(self.trail):
            self.r, self.p = column.space.r[column.index], column.space.p[column.index]

    @functools.cached_property
    def drift(self) -> float:
        """How far the recurrence's residual is from the true one."""
        return norm(self.residual - self.scale * self.r) if len(self.trail) else math.inf

    @property
    def can_resume(self) -> bool:
        return self.is_on_track or self.drift <= MAX_DRIFT * self.residual_norm

    @property
    def is_on_track(self) -> bool:
        """Whether the two residuals' norms agree too well for there to be any drift to speak of."""
        if not len(self.trail):
            return False
        recurred = self.scale * float(self.trail.rows[-1, 2])
        return not self.is_noisy and math.isclose(recurred, self.residual_norm, rel_tol=1e-7)

    def switch_preconditioner(self, choice: Choice, dtype: DType) -> "Checkpoint":
        """Return the state for a look-ahead with this preconditioner, in this dtype."""
        if choice is self.choice.value:
            return self
        state = self.discard_cycle()
        state.choice, state.residual = Held(choice, "M"), self.residual.astype(dtype, copy=False)
        state.longest = state.trail
        return state

    def discard_cycle(self) -> "Checkpoint":
        """Return a copy whose look-ahead starts a new cycle."""
        state = self._copy_state()
        state.trail = Trail(1.0, np.empty((0, 3)))
        return state

    def refine_residual(self, A: Matrix) -> "Checkpoint":
        """Return a copy with the most accurate residual that A can compute."""
        state = self._copy_state()
        state.residual = A.compute_accurate_residual(self.x, self.b)
        state.residual_norm, state.is_exact = norm(state.residual), A.has_exact_residual
        return state

    def _copy_state(self) -> "Checkpoint":
        state = copy.copy(self)
        vars(state).pop("drift", None)
        return state
