"""A whole solve: the run, its preconditioners, and stopping on the error."""

import math
from collections.abc import Callable

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.scaling import compute_spread
from pysolvers._methods.cg import Column, Limits, Run
from pysolvers._methods.escalation import MAX_ROW_NORM_RATIO, Ladder
from pysolvers._methods.lookahead import build_indefinite_error, most_steps
from pysolvers._methods.probe import Probe, probe_inverse
from pysolvers._methods.refinement import refine_solution
from pysolvers._methods.stopping import ROW_SCALED_SLACK, RowScaledCriterion
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.inverse import definite_sign
from pysolvers._types import Array
from pysolvers._vectors import norm

# The default tolerance follows an operator's own precision up to this, which covers float32.
MAX_OPERATOR_PRECISION = 1e-5
# An operator is inspected after MAX_ITERATIONS only if that adds little to the matvecs.
MIN_ITERATIONS_TO_INSPECT = 1000
# A claim of convergence needs a lower probability of a missed eigenvalue than an estimate does.
STOPPING_PROBE_TOLERANCE = 1e-4
# The columns share matvecs until the relative residual is this multiple of error_rtol.
SHARED_RESIDUAL_FACTOR = 100


class Solver:
    """`on_step` is called after every step, and `on_batch` every so often."""

    def __init__(
        self, A: Matrix, choice: Choice, climbs: bool, b: Array, x0: Array | None, limits: Limits
    ) -> None:
        self.A, self.ladder = A, Ladder(A, choice, climbs)
        self.run = Run(A, self.ladder.choice.operator(A), b, x0, limits, RowScaledCriterion)
        self.choices = [self.ladder.choice] * len(b)  # what each column ended with
        self.on_step: Callable[[], object] | None = None
        self.on_batch: Callable[[], object] | None = None
        self.probe: Probe | None = None

    def finish(self) -> list[Column]:
        """Iterate until each column meets its residual criterion or fails."""
        while self.run.unfinished():
            self.run.advance(self.on_step)
            for column in self.ladder.review(self.run):
                self.choices[column.index] = self.ladder.choice
            if self.on_batch is not None:
                self.on_batch()
        if not self.A.has_exact_residual and any(map(_needs_inspection, self.run.columns)):
            self.A.inspect_rows()
        return self.run.columns

    def finish_by_default(self) -> list[Column]:
        """Iterate to a residual of √eps, or where rounding prevents that, to an error of √eps."""
        self.finish()
        self._improve_small_rows()
        stalled = self._select_columns(Status.PRECISION_LIMIT)
        if not stalled or self.A.precision > MAX_OPERATOR_PRECISION:
            return self.run.columns
        tolerance = math.sqrt(self.A.precision)  # an operator may be less precise than its dtype
        for column in stalled:
            if column.measure_iterate(column.latest) <= tolerance * column.b_norm:
                column.status = Status.CONVERGED
        # A small backward error alone proves nothing: a diverged iterate has one too.
        stalled = [c for c in self._select_columns(Status.PRECISION_LIMIT) if c.is_at_rounding()]
        if stalled and not self._solve_probe(stalled).has_null_space:
            self._refine_columns(stalled, tolerance)
        return self.run.columns

    def finish_on_error(self, error_rtol: float) -> list[Column]:
        """Iterate until the relative error meets `error_rtol`, and the residual its tolerance."""
        tolerances = {c: c.tolerance for c in self.run.columns if c.b_norm}
        rtol = min(math.sqrt(error_rtol), SHARED_RESIDUAL_FACTOR * error_rtol)
        for column in tolerances:
            column.tighten(min(column.tolerance, rtol * column.b_norm))
        self.finish()
        stopped = self._select_columns(Status.CONVERGED, Status.PRECISION_LIMIT)
        if not (stopped := [column for column in stopped if column.b_norm]):
            return self.run.columns
        if self._solve_probe(stopped).status == Status.INDEFINITE:
            raise build_indefinite_error()
        self._refine_columns(stopped, error_rtol)
        for column in stopped:
            if column.status == Status.CONVERGED:
                column.criterion.tolerance = tolerances[column]
                column.resume()
        return self.finish()

    def _improve_small_rows(self) -> None:
        """Iterate further where the Jacobi step r/diag(A) shows an error above √eps·‖x‖.

        A row with a small diagonal entry and large couplings passes the residual tests with few
        correct digits. The residual's tolerance is met already, so a column cannot fail here.
        """
        if (diagonal := self._get_graded_diagonal()) is None:
            return
        saved = {}
        for column in self._select_columns(Status.CONVERGED):
            x, residual, residual_norm = column.latest
            with np.errstate(over="ignore", invalid="ignore"):
                step = norm(residual / diagonal)
            allowed = math.sqrt(self.A.precision) * norm(x)
            if step > ROW_SCALED_SLACK * allowed and residual_norm > column.limits.atol:
                saved[column] = column.latest, column.tolerance
                column.tighten(allowed / step * column.measure_iterate(column.latest))
        self.finish()
        for column, (iterate, tolerance) in saved.items():
            if not column.measure_iterate(column.latest) <= tolerance:
                column.latest = iterate
            column.status, column.criterion.tolerance = Status.CONVERGED, tolerance

    def _get_graded_diagonal(self) -> Array | None:
        """Return A's diagonal, if it is that of a definite matrix and spans a wide range."""
        if (diagonal := self.A.diagonal()) is None:
            return self.ladder.estimated_diagonal
        least, greatest = self.A.get_row_norm_range()
        if greatest <= math.sqrt(MAX_ROW_NORM_RATIO) * least:
            return None
        sizes = definite_sign(diagonal.real) * diagonal.real
        return sizes if 0 < float(sizes.min()) < float(sizes.max()) / MAX_ROW_NORM_RATIO else None

    def _select_columns(self, *statuses: Status) -> list[Column]:
        return [column for column in self.run.columns if column.status in statuses]

    def _solve_probe(self, columns: list[Column]) -> Probe:
        maxiter = max(columns[0].limits.maxiter, *(most_steps(c.iterations) for c in columns))
        self.probe = probe_inverse(
            self.A,
            self.ladder.choice,
            self.ladder.climbs,
            maxiter,
            tolerance=STOPPING_PROBE_TOLERANCE,
        )
        columns[0].iteration_matvecs += self.probe.matvecs
        return self.probe

    def _refine_columns(self, columns: list[Column], error_rtol: float) -> None:
        probe = self.probe
        assert probe is not None
        if probe.status != Status.CONVERGED or probe.A is not self.A:
            is_exhausted = probe.status == Status.MAX_ITERATIONS
            for column in columns:
                column.status = Status.MAX_ITERATIONS if is_exhausted else Status.PRECISION_LIMIT
            return
        moved = [column for column in columns if self.choices[column.index] is not probe.choice]
        if moved:
            self.run.switch(probe.choice.operator(self.A), moved)
        for column in columns:
            self.choices[column.index] = probe.choice
            column.status = column.status or Status.CONVERGED
        for column in columns:
            column.status = refine_solution(self.run, column, probe, error_rtol, self.on_step)


def _needs_inspection(column: Column) -> bool:
    """Whether a faulty operator could have caused a failure, or escaped the first checks."""
    norms = column.A.measured_row_norms
    if norms is not None and compute_spread(norms) > MAX_ROW_NORM_RATIO:
        return True  # those checks saw only the largest rows
    if column.status == Status.MAX_ITERATIONS:
        return column.iterations >= MIN_ITERATIONS_TO_INSPECT
    return column.status not in (Status.CONVERGED, Status.OUT_OF_RANGE)
