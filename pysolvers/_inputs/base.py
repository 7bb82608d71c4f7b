"""What the iterations need of any matrix: its matvec, its row norms and its rounding errors."""

import math
from typing import Any

import numpy as np

from pysolvers._inputs.order import AS_GIVEN, Order
from pysolvers._inputs.symmetry import (
    INSPECTION_MATVECS,
    Inspection,
    check_operator,
    inspect_matvecs,
)
from pysolvers._kernels import native
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import (
    epsilon,
    norm,
    normalised,
    place_of,
    power_of_two,
    real_dot,
)

# With this many probes, about one row norm in 10⁴ is underestimated tenfold.
ROW_NORM_PROBE_COUNT = 4
# Matvec errors of more than this many eps come from the operator's own arithmetic.
MAX_ROUNDING_ERROR = 256


def asymmetry_of(operator: native.Operator, probe: Array, product: Array) -> float:
    """Estimate ‖A − Aᴴ‖/‖A‖ from the probe's product and one more."""
    other = place_of(operator).probe(operator.n, operator.dtype, 2)
    mismatch = real_dot(other, product) - real_dot(probe, operator @ other)
    return abs(mismatch) / (norm(product) or 1.0)


class Matrix:
    """A square matrix as the iterations see it."""

    name = "A"
    source: MatrixLike = None
    asymmetry: float | None = None  # relative to its size, where it has been measured
    fingerprint: Array | None = None  # the product of stored entries with `probe`
    inspection: Inspection | None = None
    measured_row_norms: Array | None = None
    has_exact_residual = False
    residual_matvecs = 2  # those of one call of `compute_accurate_residual`
    _auxiliary_matvecs = 0
    _row_norm_range: tuple[Array, float, float] | None = None

    def __init__(
        self, operator: native.Operator, size: float = 0.0, order: Order = AS_GIVEN
    ) -> None:
        self.operator, self._size, self.order = operator, size, order
        self.n, self.dtype, self.place = operator.n, operator.dtype, place_of(operator)

    @property
    def size(self) -> float:
        """‖Av‖/‖v‖ for some v: a rough lower bound on the norm."""
        return self._size

    def __matmul__(self, vector: Array) -> Array:
        return self.operator @ vector

    def times_rows(self, rows: Array) -> Array:
        return np.stack([self @ row for row in rows]) if len(rows) else rows

    def diagonal(self) -> Array | None:
        return None

    def probe(self, seed: int = 1) -> Array:
        return self.place.probe(self.n, self.dtype, seed)

    # The matvecs of a user's operator that one call of `compute_row_norms` takes.
    row_norm_matvecs = ROW_NORM_PROBE_COUNT

    def compute_row_norms(self, column_scales: Array | None = None) -> Array:
        """Return the size of each row of A·diag(column_scales), to within a small factor.

        For a random g, the mean of |(Ag)ᵢ|² is the squared norm of row i.
        """
        total: Any = 0.0
        for seed in range(ROW_NORM_PROBE_COUNT):
            probe = self.probe(16 + seed)
            if column_scales is not None:
                probe = (probe * column_scales).astype(self.dtype)
            total = total + np.abs(self @ probe) * (1.5 / ROW_NORM_PROBE_COUNT)
        self._auxiliary_matvecs += ROW_NORM_PROBE_COUNT
        return total

    @property
    def auxiliary_matvecs(self) -> int:
        """The matvecs spent so far on row norms and inspections."""
        return self._auxiliary_matvecs

    def measure_row_norms(self) -> Array:
        """Return the row norms in A's real dtype, computed once. Zero rows get the largest."""
        if self.measured_row_norms is None:
            norms, limits = self.compute_row_norms(), np.finfo(self.dtype)
            if norms.dtype != limits.dtype:
                norms = np.minimum(norms, limits.max).astype(limits.dtype)
            if norms.min() < limits.tiny:
                largest = 0 * norms + (float(norms.max()) or 1.0)
                norms = np.where(norms > 0, norms, largest).clip(float(limits.tiny))
            self.measured_row_norms = norms
        return self.measured_row_norms

    def get_row_norm_bounds(self) -> Array | None:
        """Return lower bounds on the row norms that cost no matvecs, if there are any."""
        return None

    def get_known_row_norms(self) -> Array | None:
        """Return the row norms if they have been measured, and else the bounds on them."""
        norms = self.measured_row_norms
        return self.get_row_norm_bounds() if norms is None else norms

    def get_row_norm_range(self) -> tuple[float, float]:
        """Return the least and the greatest of the known row norms, or else `size` twice."""
        if (norms := self.get_known_row_norms()) is None:
            return self.size, self.size
        if self._row_norm_range is None or self._row_norm_range[0] is not norms:
            self._row_norm_range = norms, float(norms.min()), float(norms.max())
        return self._row_norm_range[1:]

    def is_below_matvec_error(self, size: float, x: Array) -> bool:
        """Whether `size` is under `estimate_matvec_error(x)`. A scalar bound usually decides."""
        ceiling = self.precision * self.get_row_norm_range()[1] * norm(x)
        return size < ceiling and size < self.estimate_matvec_error(x)

    def estimate_matvec_error(self, x: Array) -> float:
        """Estimate the norm of the rounding error in Ax, from the rows that x occupies."""
        if (norms := self.get_known_row_norms()) is None:
            return self.precision * self.size * norm(x)
        with np.errstate(over="ignore", invalid="ignore"):
            return norm((self.precision * norms) * x)

    def estimate_quotient_error(self, x: Array) -> float:
        """Estimate the rounding error of xᴴAx/xᴴx, from the rows that x occupies."""
        if (norms := self.get_known_row_norms()) is None:
            return self.precision * self.size
        root = norm(np.sqrt(norms) * normalised(x))
        return self.precision * root * root

    @property
    def precision(self) -> float:
        """The relative error of a matvec: eps, unless an inspection has measured far more."""
        eps = epsilon(self.dtype)
        error = self.inspection.linearity_error if self.inspection else 0.0
        return 2 * error if error > MAX_ROUNDING_ERROR * eps else eps

    def inspect_rows(self) -> Inspection:
        """Check an operator with its rows scaled to about unit norm, and measure its precision."""
        if self.inspection is None:
            scales = 1 / np.sqrt(self.measure_row_norms())
            self.inspection = inspect_matvecs(
                lambda vector: scales * (self @ (scales * vector)), self.probe(1), self.probe(2)
            )
            self._auxiliary_matvecs += INSPECTION_MATVECS
            check_operator(self.name, self.inspection)
        return self.inspection

    def compute_accurate_residual(self, x: Array, b: Array) -> Array:
        """Return b − Ax, with rounding errors that are independent of those of `A @ x`.

        x is split into its leading and trailing digits. The result is exact where A's entries are
        short, as in an integer stencil, and otherwise about as accurate as a plain residual.
        """
        unit = power_of_two(float(np.abs(x).max()), self.dtype)
        scaled = x * (1 / unit)
        trailing_bits = round(math.log2(self.precision**0.5 / epsilon(self.dtype)))
        shifted = scaled * (1 + 2.0**trailing_bits)
        leading = (shifted - (shifted - scaled)) * unit
        return (b - self @ leading) - self @ (x - leading)
