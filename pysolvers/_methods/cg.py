"""The driver of conjugate gradients: it runs the kernel for columns that share each matvec."""

from collections.abc import Callable

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.memory import require_vectors
from pysolvers._kernels import native
from pysolvers._kernels.cg import Event
from pysolvers._methods.column import Column
from pysolvers._methods.pace import most_steps_at_once, step_cost
from pysolvers._methods.stopping import NOISE, Limits, ResidualCriterion
from pysolvers._types import Array

__all__ = ["NOISE", "Column", "Limits", "Run", "default_maxiter"]


def default_maxiter(n: int) -> int:
    return max(10 * n, 20_000)


class Run:
    """Columns that share each pass over A."""

    def __init__(
        self,
        A: Matrix,
        K: native.Operator | None,
        b: Array,
        x0: Array | None,
        limits: Limits,
        criterion: type[ResidualCriterion] = ResidualCriterion,
    ) -> None:
        self.A = A
        self.step_cost = step_cost(A.operator) + (K.work if K else 0)
        space = self._space(K, len(b))
        self.columns = [
            Column(space, j, criterion(A, b[j], limits), None if x0 is None else x0[j], limits)
            for j in range(len(b))
        ]

    def _space(self, K: native.Operator | None, width: int) -> native.CG:
        require_vectors(f"{width} right-hand sides", 8 * width, self.A)
        return self.A.place.kernels.CG(self.A.operator, K, width)

    def unfinished(self) -> list[Column]:
        return [column for column in self.columns if column.status is None]

    def switch(self, K: native.Operator | None, columns: list[Column]) -> None:
        self.step_cost = step_cost(self.A.operator) + (K.work if K else 0)
        space = self._space(K, len(self.columns))
        for column in columns:
            column.switch(space)

    def advance(self, callback: Callable[[], object] | None = None) -> None:
        """Take the unfinished columns to a milestone or event, or one step with a callback."""
        columns = self.unfinished()
        steps = min(min(c.milestone, c.limits.maxiter) - c.iterations for c in columns)
        most = 1 if callback else most_steps_at_once(len(columns) * self.step_cost)
        for column in columns:
            column.aim()
        outcomes = columns[0].space.run(max(1, min(steps, most)))
        for column in columns:
            column.record(outcomes[column.index][1])
        if callback is not None and any(len(history) for _, history in outcomes):
            callback()
        for column in columns:
            column.review(outcomes[column.index][0])

    def push(
        self, column: Column, steps: int, callback: Callable[[], object] | None = None
    ) -> bool:
        """Take steps in one column, whatever its residual. Return whether it took them all."""
        while steps > 0:
            column.space.aim(column.index, 1e-3 * column.eps**2, 0.0)
            batch = 1 if callback else min(steps, most_steps_at_once(self.step_cost))
            event, history = column.space.run(batch)[column.index]
            column.record(history)
            if callback is not None and len(history):
                callback()
            if event != Event.RUNNING:
                return False
            steps -= batch
        return True

    def finish(self, callback: Callable[[], object] | None = None) -> "Run":
        while self.unfinished():
            self.advance(callback)
        return self

    def progress(self) -> tuple[float, int]:
        """Return the worst residual as a multiple of its tolerance, and the products so far."""
        excesses = [
            float(c.norms[-1][-1]) / max(c.tolerance, c.eps * c.b_norm)
            for c in self.columns
            if c.status != Status.CONVERGED
        ]
        return max(excesses, default=1.0), max(column.matvecs for column in self.columns)

    def current_x(self) -> Array:
        """Return each column's iterate, in rows."""
        return np.stack([c.current_x() if c.status is None else c.latest.x for c in self.columns])
