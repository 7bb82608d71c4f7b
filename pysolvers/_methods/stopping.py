"""Stopping criteria for CG. Each turns a residual into one number to compare with a tolerance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pysolvers._inputs.matrices import Matrix
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm

# A residual of this many times the rounding error of Ax can be put down to rounding.
NOISE = 256
# The row-scaled residual may exceed the tolerance by this factor before the iteration follows it.
# An operator's free bounds on its row norms are looser, and so is the test on them.
ROW_SCALED_SLACK, OPERATOR_SLACK = 4.0, 64.0
# Once it does, it aims this far below the tolerance: a penalty row puts a whole boundary value in
# b/w, but loads its neighbours with a fraction of that.
ROW_SCALED_MARGIN = 8.0
# A residual under this many eps of its own row's terms cannot be reduced.
ROW_ROUNDING = 8
# For c from ½ to 1, x − cx is exact, and A(cx) + A(x − cx) rounds differently for each c.
SPLIT_FACTORS = (0.5377, 0.6180, 0.7071, 0.7854, 0.9163)


def compute_split_residual(A: Matrix, x: Array, b: Array, factor: float) -> Array:
    part = factor * x
    return (b - A @ part) - A @ (x - part)


class Iterate(NamedTuple):
    x: Array
    residual: Array
    residual_norm: float


@dataclass(frozen=True)
class Limits:
    rtol: float
    atol: float
    maxiter: int
    # Stop on signs of singularity, and spend products to find the best iterate of a failed run.
    vigilant: bool = True
    one_cycle: bool = False


class ResidualCriterion:
    """‖b − Ax‖ ≤ max(rtol·‖b‖, atol), on the residual that one matvec gives."""

    weights: Array | None = None  # of the rows, once they count
    uses_true_residual = True

    def __init__(self, A: Matrix, b: Array, limits: Limits) -> None:
        self.A, self.b, self.atol, self.matvecs = A, b, limits.atol, 0
        self.b_norm: float = norm(b)
        if self.b_norm == math.inf:
            raise ValueError("b is so large that its norm overflows. Rescale it.")
        self.tolerance = max(limits.atol, limits.rtol * self.b_norm if self.b_norm else 0.0)

    def evaluate_iterate(self, x: Array) -> Iterate:
        self.matvecs += 1
        residual = self.A @ x
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(self.b, residual, out=residual)
        return Iterate(x, residual, norm(residual))

    def evaluate_accurately(self, x: Array) -> Iterate:
        self.matvecs += self.A.residual_matvecs
        residual = self.A.compute_accurate_residual(x, self.b)
        return Iterate(x, residual, norm(residual))

    def measure_residual(self, residual: Array, residual_norm: float) -> float:
        """Return the size of a residual, in the units of `tolerance`."""
        return residual_norm

    def activate_row_scaling(self, iterate: Iterate) -> bool:
        """Review an iterate at which the run would end. Return whether the measure changed."""
        return False

    def remove_margin(self) -> None:
        """Ask no more than the tolerance itself of a run that cannot go on."""

    def filter_residual(self, residual: Array) -> Array:
        """Return the part of a residual that a new cycle should solve for."""
        return residual

    def is_at_rounding(self, iterate: Iterate) -> bool:
        """Whether the iterate exactly solves a system within rounding of this one."""
        noise = self.A.estimate_matvec_error(iterate.x) + self.A.precision * self.b_norm
        return iterate.residual_norm <= max(NOISE * noise, self.tolerance)


class RowScaledCriterion(ResidualCriterion):
    """The exact residual meets the tolerance, and so does that of the system with unit rows.

    ‖b − Ax‖ alone says nothing about the other rows once one row is far larger. With w the row
    norms, the second test is ‖r/w‖ ≤ rtol·‖b/w‖. Meeting `atol` needs no second test.
    """

    gain = least_gain = 0.0  # convert ‖weights·r‖ to the units of ‖r‖, with the margin and without

    def evaluate_iterate(self, x: Array) -> Iterate:
        iterate = super().evaluate_iterate(x)
        margin = self.tolerance - iterate.residual_norm
        if not (margin >= 0 and self.A.is_below_matvec_error(margin / 4, x)):
            return iterate
        # The iteration may have fitted the rounding errors of this very matvec.
        accurate = self.evaluate_accurately(x)
        if self.A.has_exact_residual or accurate.residual_norm > self.tolerance:
            return accurate
        # Under one rounding of b, only an exact x meets the tolerance, and any split reproduces it.
        for factor in SPLIT_FACTORS if self.tolerance < self.A.precision * self.b_norm else ():
            self.matvecs += 2
            residual = compute_split_residual(self.A, x, self.b, factor)
            if (residual_norm := norm(residual)) > self.tolerance:
                return Iterate(x, residual, residual_norm)
        return iterate

    def measure_residual(self, residual: Array, residual_norm: float) -> float:
        if self.weights is None or not self.atol < residual_norm < math.inf:
            return residual_norm
        return max(residual_norm, self.gain * norm(self.weights * residual))

    def activate_row_scaling(self, iterate: Iterate) -> bool:
        if self.weights is not None or not self.atol < iterate.residual_norm < math.inf:
            return False
        accepted = max(iterate.residual_norm, self.tolerance)
        rtol = max(accepted / self.b_norm, ROW_ROUNDING * self.A.precision)
        if rtol >= 1:
            return False
        # However loose the tolerance, small rows get three quarters of its digits.
        most_slack = math.pow(rtol, -0.25)
        slack = OPERATOR_SLACK if self.A.row_norm_matvecs else ROW_SCALED_SLACK
        if self._is_scaled_residual_below(iterate, min(slack, most_slack) * accepted):
            return False
        weights = self._compute_weights()
        floor = ROW_ROUNDING * self.A.precision * norm(iterate.x) * self._get_least_row_norm()
        scaled_b_norm = norm(weights * self.b)
        allowed = max(min(ROW_SCALED_SLACK, most_slack) * rtol * scaled_b_norm, floor)
        if not allowed or norm(weights * iterate.residual) <= allowed:
            return False
        self.weights = weights
        self.gain = self.b_norm / max(scaled_b_norm / ROW_SCALED_MARGIN, floor / rtol)
        self.least_gain = self.b_norm / max(scaled_b_norm, floor / rtol)
        return True

    def remove_margin(self) -> None:
        self.gain = self.least_gain

    def _is_scaled_residual_below(self, iterate: Iterate, limit: float) -> bool:
        """Test max(w)·‖r/w‖ with the free bounds on w, which spares most solves the row norms."""
        bounds, (least, greatest) = self.A.get_known_row_norms(), self.A.get_row_norm_range()
        if bounds is None or not 0 < greatest < math.inf:
            return False
        if iterate.residual_norm <= least / greatest * limit:
            return True
        relative = (bounds / greatest).clip(float(np.finfo(bounds.dtype).tiny))
        with np.errstate(over="ignore", invalid="ignore"):
            return norm(iterate.residual / relative) <= limit

    def _get_least_row_norm(self) -> float:
        self.A.measure_row_norms()
        return self.A.get_row_norm_range()[0]

    def _compute_weights(self) -> Array:
        """Return 1/w, scaled to at most 1 so that no product with it overflows."""
        return self._get_least_row_norm() / self.A.measure_row_norms()

    def filter_residual(self, residual: Array) -> Array:
        """Drop the rounding errors of the largest rows, which would swamp the others' residual."""
        if self.weights is None:
            return residual
        eps = epsilon(self.A.dtype)
        is_rounding = np.abs(residual) < ROW_ROUNDING * eps * np.abs(self.b)
        filtered = np.where(is_rounding, np.zeros_like(residual), residual)
        filtered = np.where(self.weights < math.sqrt(eps), filtered, residual)
        return filtered if filtered.any() else residual

    def is_at_rounding(self, iterate: Iterate) -> bool:
        weights = self._compute_weights()
        terms = self._get_least_row_norm() * norm(iterate.x) + norm(weights * self.b)
        return norm(weights * iterate.residual) <= NOISE * self.A.precision * terms


class RecurrenceCriterion(ResidualCriterion):
    """The recurrence's own residual meets the tolerance. It suits a run that only explores A.

    The run keeps its last iterate, which after a divergence is a null vector.
    """

    uses_true_residual = False
