"""M="auto": start cheap, and climb to a stronger preconditioner when that should pay.

Every decision rests on counted work, so a solve repeats exactly.
"""

import functools
import math

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import (
    DenseMatrix,
    Matrix,
    OperatorMatrix,
    SparseMatrix,
    StoredMatrix,
)
from pysolvers._inputs.scaling import compute_row_scales, compute_spread, replace_zeros
from pysolvers._methods.cg import Column, Run
from pysolvers._preconditioners import factors
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.cost import Cost, factorisation_cost, least_work
from pysolvers._preconditioners.inverse import jacobi
from pysolvers._preconditioners.lowrank import default_rank
from pysolvers._preconditioners.named import Preconditioner
from pysolvers._types import Array

# Early progress says little, so no forecast exceeds this multiple of the steps already taken.
LONGEST_FORECAST = 1.5
STEPS_AFTER_FACTORING, MAX_STEPS_AFTER_FACTORING = 3, 100
# The share of the steps that each middle rung is expected to leave.
STEPS_LEFT = {"ichol": 0.3, "lowrank": 1 / 4}
RECOVERABLE = (Status.SINGULAR, Status.INDEFINITE, Status.PRECISION_LIMIT)
# Rows whose norms span more than this ratio are scaled if CG cannot resolve them as they are.
MAX_ROW_NORM_RATIO = 3e3
# After this many iterations, the matvecs that estimate an operator's row norms are a small share.
ITERATIONS_BEFORE_SCALING = 200
# CG needs N iterations at most, until rounding intervenes. After this many times N, an operator of
# up to this size is read column by column and factored.
ITERATIONS_PER_COLUMN, MAX_SIZE_TO_READ = 3, 2000
SCALE_INVARIANT_KINDS = ("jacobi", "ichol", "cholesky", "lu")


def has_graded_rows(A: Matrix) -> bool:
    """Whether the row norms span a wide range. Free bounds on them rule most matrices out."""
    least, greatest = A.get_row_norm_range()
    if greatest <= MAX_ROW_NORM_RATIO * least:
        return False
    return compute_spread(A.measure_row_norms()) > MAX_ROW_NORM_RATIO


def read_hermitian_part(A: OperatorMatrix) -> Matrix:
    """Return (A + Aᴴ)/2 as a dense matrix, from N matvecs."""
    halves = A.read_columns() / 2
    return Given(halves + halves.conj().T, A.name).checked(A.dtype)


def first_choice(A: Matrix) -> Choice:
    """Return Jacobi, unless the diagonal is out of reach or too even to change anything."""
    diagonal = A.diagonal()
    if diagonal is None or np.ptp(diagonal.real) <= 1e-2 * abs(diagonal[0]):
        return Choice(None, "M", A.n)
    return Choice(Preconditioner(A, "jacobi", {}, jacobi(A, diagonal.real)), "M", A.n)


def forecast(column: Column) -> float:
    """Return the steps still needed, if the later half of this cycle shows the rate."""
    norms = column.scale * column.trail().rows[:, 2]
    steps = len(norms)
    if steps < 4:
        return 0.0
    earlier, now = float(norms[: steps // 2].min()), float(norms.min())
    needed = math.inf
    if 0 < now < earlier:
        needed = math.log(max(now / column.target, 1)) / math.log(earlier / now) * steps / 2
    return min(needed, LONGEST_FORECAST * steps, column.limits.maxiter - column.iterations)


class Ladder:
    """Jacobi, then incomplete Cholesky or low rank, then a complete factorisation.

    It starts from `choice`, and stays there unless `climbs`. Any choice gives way to Jacobi if it
    leaves the small rows of a graded matrix unsolved.
    """

    def __init__(self, A: Matrix, choice: Choice, climbs: bool) -> None:
        self.A, self.choice = A, first_choice(A) if choice.is_auto else choice
        self.middle: str | None = "lowrank" if isinstance(A, DenseMatrix) else "ichol"
        if self.choice.label == self.middle:
            self.middle = None
        factored = self.choice.label in ("cholesky", "lu")
        is_readable = isinstance(A, OperatorMatrix) and A.n <= MAX_SIZE_TO_READ
        self.at_top = factored or not (climbs and (is_readable or isinstance(A, StoredMatrix)))
        self.climbs, self.may_scale = climbs, self.choice.label not in SCALE_INVARIANT_KINDS
        self.estimated_diagonal: Array | None = None
        self.reviewed = 0
        self.factored: dict[Column, tuple[int, Status | None]] = {}

    @functools.cached_property
    def cost(self) -> Cost:
        return factorisation_cost(self.A)

    def review(self, run: Run) -> list[Column]:
        """Move the run up a rung if that should pay. Return the columns that were moved."""
        going = run.unfinished()
        if self.may_scale and (moved := self._select_unresolved(run, going)) and self.scale_rows():
            run.switch(self.choice.operator(self.A), moved)
            return moved
        if self.at_top:
            self._close()
            return []
        stuck = [column for column in run.columns if column.status in RECOVERABLE]
        if isinstance(self.A, OperatorMatrix):
            least = max(ITERATIONS_PER_COLUMN * self.A.n, ITERATIONS_BEFORE_SCALING)
            is_slow = going and going[0].iterations >= least
            better = self._factor(read_hermitian_part(self.A)) if is_slow else None
        elif going and going[0].milestone != self.reviewed:
            self.reviewed = going[0].milestone
            better = self._faster(run, going)
        elif stuck and not going:
            better = self._last_resort(run, stuck)
        else:
            return []
        if better is None:
            return []
        self.choice = Choice(better, "M", self.A.n)
        self.may_scale &= better.kind not in SCALE_INVARIANT_KINDS
        if self.at_top:
            self.factored = {column: (column.iterations, column.status) for column in going + stuck}
        run.switch(self.choice.operator(self.A), going + stuck)
        return going + stuck

    def _select_unresolved(self, run: Run, going: list[Column]) -> list[Column]:
        """Return the columns to move if the rows turn out to be graded."""
        if going:
            is_slow = self.climbs and going[0].iterations >= ITERATIONS_BEFORE_SCALING
            is_inaccurate = any(column.criterion.weights is not None for column in going)
            needs_scaling = self.choice.label is None and (is_slow or is_inaccurate)
            if not (needs_scaling or any(column.has_wide_spectrum for column in going)):
                return []
        return going + [
            column
            for column in run.columns
            if column.status in (*RECOVERABLE, Status.OUT_OF_RANGE)
            and not (column.status == Status.PRECISION_LIMIT and column.is_at_rounding())
        ]

    def scale_rows(self) -> bool:
        """Change to Jacobi if the rows are graded, and return whether they are.

        An operator's diagonal is estimated from matvecs.
        """
        A, self.may_scale = self.A, False
        if not has_graded_rows(A):
            return False
        diagonal, options = A.diagonal(), {}
        if diagonal is None:
            scales, _ = compute_row_scales(A)
            assert scales is not None
            diagonal = self.estimated_diagonal = replace_zeros(scales)
            options = {"diagonal": A.order.outward(diagonal)}
            A.inspect_rows()  # to refuse an asymmetric A before iterating on it
        scaling = Preconditioner(A, "jacobi", options, jacobi(A, diagonal.real))
        self.choice = Choice(scaling, "M", A.n)
        return True

    def _close(self) -> None:
        """Exact factors converge in a few steps or never. If never, the first diagnosis stands."""
        for column, (start, verdict) in self.factored.items():
            if column.status is None and column.iterations > start + MAX_STEPS_AFTER_FACTORING:
                column.check()
                column.fail(Status.SINGULAR)
            if column.status not in (None, Status.CONVERGED, Status.MAX_ITERATIONS):
                column.status = verdict or column.status
                if column.status in (Status.INDEFINITE, Status.INDEFINITE_PRECONDITIONER):
                    has_cholesky = self.choice.label == "cholesky"  # so A is semi-definite
                    column.status = Status.SINGULAR if has_cholesky else Status.INDEFINITE

    def _faster(self, run: Run, going: list[Column]) -> Preconditioner | None:
        ceiling = LONGEST_FORECAST * run.step_cost * sum(column.iterations for column in going)
        set_up, extra_step_cost = self._middle_cost()
        if ceiling < min(set_up, least_work(self.A)):
            return None
        steps = sum(map(forecast, going))
        staying = steps * run.step_cost
        climbing = factoring = math.inf
        if self.middle:
            climbing = set_up + STEPS_LEFT[self.middle] * steps * (run.step_cost + extra_step_cost)
        if staying > least_work(self.A) and self.cost.fits:
            solves = STEPS_AFTER_FACTORING * len(going)
            factoring = self.cost.work + solves * self.cost.solve_work
        if factoring < min(staying, 2 * climbing):  # a sure gain is worth more than a likely one
            return self._factor(self.A)
        # A middle rung would only put off a factorisation that is nearly due.
        if self.middle and climbing < staying and factoring > 4 * staying:
            kind, self.middle = self.middle, None
            return Preconditioner(self.A, kind, {})
        return None

    def _middle_cost(self) -> tuple[float, float]:
        A = self.A
        if isinstance(A, SparseMatrix):
            entries = len(A.rows.values)
            solve = 2 * A.csr.work + 400 * A.n
            return 5e7 + entries * (2500 + 30 * entries / A.n), solve
        rank = default_rank(A.n)
        return 1e8 + 3e6 * rank + 15.0 * A.n * rank**2, 2.0 * A.n * rank * A.dtype.itemsize

    def _last_resort(self, run: Run, stuck: list[Column]) -> Preconditioner | None:
        """A factorisation may succeed where CG failed, but the failure should still come soon."""
        spent = run.step_cost * sum(column.matvecs for column in stuck)
        hopeful = any(column.status != Status.SINGULAR for column in stuck)
        if self.cost.fits and self.cost.work < max(10 * spent, 1e10):
            return self._factor(self.A, hopeful)
        self.at_top = True
        return None

    def _factor(self, A: Matrix, even_if_singular: bool = True) -> Preconditioner | None:
        assert isinstance(A, StoredMatrix)
        self.at_top = True
        if not even_if_singular:
            inverse = factors.definite_inverse(A.entries())
            return inverse and Preconditioner(A, "cholesky", {}, inverse)
        if inverse := factors.semidefinite_inverse(A):
            return Preconditioner(A, "cholesky", {}, inverse)
        if inverse := factors.pivoted_inverse(A.entries()):
            return Preconditioner(A, "lu", {}, inverse)
        return None
