"""The scales of a pencil (A, B): its norms, its rows, and the rounding floor of each pair."""

import functools
import math
from typing import Any

import numpy as np

from pysolvers._eigen.budget import Budget
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.scaling import (
    compute_row_scales,
    compute_spread,
    replace_zeros,
)
from pysolvers._inputs.symmetry import INSPECTION_MATVECS
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, normalised

POWER_ITERATION_COUNT = 4
# The norm may stand for the scale of a pair that it overestimates by at most this factor.
NORMWISE_SLACK = 8
# An operator's matvec error counts as rounding up to this size, which single precision explains.
MAX_OPERATOR_NOISE = 4e-6


class Scales:
    """Each quantity is measured on first use, and an operator's matvecs are charged to `budget`."""

    def __init__(self, A: Matrix, B: Matrix | None, budget: Budget) -> None:
        self.A, self.B, self.budget = A, B, budget
        self.norm, self.mass_norm = A.size, 1.0  # lower bounds, raised as the methods learn more
        self.dominant_sign = 1  # of the eigenvalue of A that is probably largest in magnitude
        self.eps = epsilon(A.dtype)  # raised by `include_noise`
        self.noise: float | None = None
        self._has_norms = False

    def estimate_norms(self) -> None:
        """Run the power iteration, for the methods that do not estimate ‖A‖ and ‖B‖ themselves."""
        if not self._has_norms:
            count = max(min(POWER_ITERATION_COUNT, self.budget.remaining), 0)
            self.budget.matvecs += count
            estimate, self.dominant_sign = _run_power_iteration(self.A, count)
            self.norm = max(self.norm, estimate)
            if self.B is not None:
                self.mass_norm = _run_power_iteration(self.B, POWER_ITERATION_COUNT)[0]
            self._has_norms = True

    @functools.cached_property
    def _measured_row_scales(self) -> Array | None:
        scales, matvecs = compute_row_scales(self.A, self.budget.remaining)
        self.budget.matvecs += matvecs
        return scales

    @property
    def has_row_scales(self) -> bool:
        """Whether the budget allowed measuring them. If not, the norm stands for every row."""
        return self._measured_row_scales is not None

    @functools.cached_property
    def row_scales(self) -> Array:
        """Positive weights w with |x|ᵀ|A||x| ≲ Σ wᵢ|xᵢ|²."""
        if self._measured_row_scales is None:
            return np.ones_like(self.A.probe().real) * (self.norm or 1.0)
        return replace_zeros(self._measured_row_scales)

    @functools.cached_property
    def mass_scales(self) -> Any:
        """The same weights for B, which are zero in its zero rows."""
        return 1.0 if self.B is None else compute_row_scales(self.B)[0]

    @functools.cached_property
    def used_rows(self) -> Array | None:
        """A mask that is 0 where A and B both have a zero row, or None if there is no such row."""
        if self.B is None or self.mass_scales.all() or self._measured_row_scales is None:
            return None
        is_used = self._measured_row_scales + self.mass_scales > 0
        return None if is_used.all() else is_used.astype(np.finfo(self.A.dtype).dtype)

    @functools.cached_property
    def _diagonal_roots(self) -> Array | None:
        diagonal = self.A.diagonal()
        return None if diagonal is None else np.sqrt(np.abs(diagonal))

    @functools.cached_property
    def min_value_scale(self) -> float:
        """A lower bound on the value scale of any vector."""
        return 1 / (float((self.mass_scales / self.row_scales).max()) or 1.0)

    def compute_weights(self, value: float) -> Array:
        """Return the row scales of |A| + |value|·|B|."""
        return self.row_scales + abs(float(value)) * self.mass_scales

    def compute_spread(self, value: float) -> float:
        return compute_spread(self.compute_weights(value))

    def bound_value_scale(self, value: float, vector: Array) -> float:
        """Return a lower bound on `compute_value_scale` that needs no row scales."""
        roots = self._diagonal_roots
        return abs(value) + (0.0 if roots is None else norm(roots * vector) ** 2)

    def bound_min_value_scale(self) -> float:
        """Return a lower bound on `min_value_scale` that needs no row scales."""
        return self._min_diagonal / (self.mass_norm or 1.0)

    def has_heavier_rows(self, value: float, vector: Array) -> bool:
        """Whether the norms may overestimate the scale of this pair by more than a small factor."""
        return self._is_overestimate(self._compute_normwise_scale(value, vector), value, vector)

    def compute_value_scale(self, value: float, vector: Array) -> float:
        """Return Σ wᵢ|xᵢ|² for the weights of `value`. For xᴴBx = 1, α is known to eps times it."""
        normwise = self._compute_normwise_scale(value, vector)
        if not self._is_overestimate(normwise, value, vector):
            return normwise
        stiffness, mass = self._weigh_vector(vector)
        return min(stiffness + abs(value) * mass, 2 * normwise or math.inf)

    def _compute_normwise_scale(self, value: float, vector: Array) -> float:
        squared_norm = 1.0 if self.B is None else norm(vector) ** 2
        return max(self.norm, abs(value) * self.mass_norm) * squared_norm

    def _is_overestimate(self, scale: float, value: float, vector: Array) -> bool:
        if self.B is None and 0 < scale <= NORMWISE_SLACK * self._min_diagonal:
            return False
        return not 0 < scale <= NORMWISE_SLACK * self.bound_value_scale(value, vector)

    def _weigh_vector(self, vector: Array) -> tuple[float, float]:
        """Return Σ wᵢ|xᵢ|² for the row scales of A and of B."""
        row_roots, mass_roots = self._scale_roots
        mass = 1.0 if self.B is None else norm(mass_roots * vector) ** 2
        return norm(row_roots * vector) ** 2, mass

    @functools.cached_property
    def _scale_roots(self) -> tuple[Array, Array]:
        return np.sqrt(self.row_scales), np.sqrt(self.mass_scales)

    @functools.cached_property
    def _min_diagonal(self) -> float:
        roots = self._diagonal_roots
        return 0.0 if roots is None else float(roots.min()) ** 2

    def compute_equilibrator(self, value: float, vector: Array) -> Array:
        """Return the d for which ‖r/d‖/‖d·x‖ is a backward error of the pair, row by row.

        Rows that are lighter than those of x count as much as its own, since errors there are
        no larger than rounding in its own rows causes.
        """
        stiffness, mass = self._weigh_vector(vector)
        scale = stiffness / (mass or 1.0)
        floor = min(abs(value) + scale, 1e300) * self.mass_scales
        weights = self.compute_weights(value)
        return np.sqrt(np.maximum(weights, floor))

    def include_noise(self) -> None:
        """Raise `eps` to the error of the matvecs, as far as input in lower precision explains."""
        if self.noise is not None:
            return
        self.noise = 0.0
        for matrix in filter(None, (self.A, self.B)):
            if matrix.asymmetry is not None:
                self.noise += matrix.asymmetry / 64
            elif self.budget.remaining >= INSPECTION_MATVECS + matrix.row_norm_matvecs:
                before = self.A.auxiliary_matvecs
                inspection = matrix.inspect_rows()
                self.noise += inspection.linearity_error / 4 + inspection.asymmetry / 64
                self.budget.matvecs += self.A.auxiliary_matvecs - before
        if self.noise <= MAX_OPERATOR_NOISE:
            self.eps = max(self.eps, self.noise)


def _run_power_iteration(matrix: Matrix, iteration_count: int) -> tuple[float, int]:
    """Return a lower bound on the norm, and the sign of the last Rayleigh quotient."""
    vector, size, sign = normalised(matrix.probe(3)), 0.0, 1
    for _ in range(iteration_count):
        product = matrix @ vector
        size = norm(product)
        if size == 0:
            break
        product = normalised(product)
        vector, sign = product, 1 if norm(product + vector) >= math.sqrt(2) else -1
    return size, sign
