"""A CG run that records its steps."""

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.memory import require_vectors, spare_bytes
from pysolvers._kernels import native
from pysolvers._methods.cg import Limits, Run
from pysolvers._methods.stopping import RowScaledCriterion
from pysolvers._types import Array
from pysolvers._vectors import HOST

# A run without maxiter finds out whether it will fit before its record outgrows this.
TRIAL_BYTES = 2**29


class RecordingRun(Run):
    """Reorthogonalises each residual, so that SᴴY stays diagonal and N steps are enough."""

    def __init__(
        self,
        A: Matrix,
        K: native.Operator | None,
        b: Array,
        x0: Array | None,
        rtol: float,
        maxiter: int | None,
    ) -> None:
        self.K, self.b, self.x0 = K, b, x0
        self.vectors_per_step = 3 if K or A.order.rows is not None else 2
        self.bytes_per_step = self.vectors_per_step * A.n * A.dtype.itemsize
        most = A.n if maxiter is None else min(maxiter, A.n)
        self.limits = Limits(rtol, 0.0, most, one_cycle=True)
        self.may_not_fit = maxiter is None and A.place is HOST
        self.space = A.place.kernels.RecordingCG(A.operator, K)
        super().__init__(A, K, b, x0, self.limits, RowScaledCriterion)
        if maxiter is not None:
            self._reserve(self.limits.maxiter)

    def _space(self, K: native.Operator | None, width: int) -> native.CG:
        return self.space

    def record(self) -> None:
        (column,) = self.columns
        while column.status is None:
            needed = min(max(column.milestone, column.iterations + 1), self.limits.maxiter)
            if needed > len(self.space.steps):
                if self.may_not_fit and 2 * needed * self.bytes_per_step > TRIAL_BYTES:
                    self._check_length()
                self._reserve(min(2 * needed, self.limits.maxiter))
            self.advance()

    def _reserve(self, steps: int) -> None:
        advice = "Set a lower maxiter, or use solve(...).posterior(), which keeps no steps."
        require_vectors(
            f"S and Y for {steps:,} steps", steps * self.vectors_per_step, self.A, advice
        )
        self.space.grow(steps)

    def _check_length(self) -> None:
        """Let plain CG, which is far cheaper, show how many steps there will be."""
        self.may_not_fit = False
        fitting = int(spare_bytes(np.inf) / self.bytes_per_step)
        if fitting < self.A.n:
            limits = Limits(self.limits.rtol, 0.0, 2 * fitting)
            (trial,) = Run(self.A, self.K, self.b, self.x0, limits).finish().columns
            self.columns[0].iteration_matvecs += trial.matvecs
            if trial.status == Status.MAX_ITERATIONS:
                self._reserve(min(trial.iterations + 1, self.A.n))
