"""A Gaussian over vectors."""

import functools
import math
import statistics
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from pysolvers._foreign.anywhere import Anywhere
from pysolvers._inputs.arrays import as_array, as_count, as_real, as_vector
from pysolvers._inputs.given import Given
from pysolvers._inputs.memory import require_memory
from pysolvers._posteriors.covariances import (
    Covariance,
    Projected,
    Stretched,
    as_hermitian,
    size_of,
)
from pysolvers._types import Array, DType, MatrixLike, Seed
from pysolvers._vectors import Host, place_of

BISECTION_STEPS = 14


def white_noise(rng: np.random.Generator, shape: tuple[int, int], dtype: DType) -> Array:
    real = np.finfo(dtype).dtype
    if dtype.kind != "c":
        return rng.standard_normal(shape, real)
    return rng.standard_normal((shape[0], 2 * shape[1]), real).view(dtype) / math.sqrt(2)


def find_least_width(deviations: Array, widths: Array, level: float) -> float:
    """Return the least floor under `widths` at which they cover the share `level` of deviations.

    A variance made mostly of the deviation's own square puts nearly every entry at one standard
    deviation, where narrow intervals would cover none.
    """
    parts = [deviations.real, deviations.imag] if deviations.dtype.kind == "c" else [deviations]
    misses = [np.where(abs(part) > widths, abs(part), 0 * abs(part)) for part in parts]
    allowed = (1 - level) * len(parts) * len(widths)

    def count_misses(floor: float) -> int:
        return sum(int((miss > floor).astype(np.int32).sum()) for miss in misses)

    if count_misses(0.0) <= allowed:
        return 0.0
    # Bisection needs only sums, which vectors on devices and ranks have too.
    high = max(float(miss.max()) for miss in misses)
    low = high * 2.0**-64
    for _ in range(BISECTION_STEPS):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (low, middle) if count_misses(middle) <= allowed else (middle, high)
    return high


class Gaussian(metaclass=Anywhere):
    """A normal distribution over vectors, whose covariance need never be formed.

    Complex ones are circular: the real and imaginary parts each carry half the variance.

    Parameters
    ----------
    mean : array_like of shape (N,)
    cov : scalar, array_like of shape (N,) or (N, N), sparse matrix or LinearOperator
        A scalar stands for a multiple of I, and a vector for a diagonal.

    Attributes
    ----------
    mean : numpy.ndarray of shape (N,)

    Examples
    --------
    >>> belief = ps.Gaussian([1.0, 2.0], [4.0, 9.0])
    >>> belief.std
    array([2., 3.])
    >>> belief.project([[1, 1]]).var
    array([13.])
    """

    # Subclasses hold the covariance in these units, since its entries may not be representable.
    _unit = 1.0
    # A prediction of (true value − mean) in those units, where a subclass has one.
    _expected_deviation: Array | None = None

    def __init__(self, mean: ArrayLike, cov: Any) -> None:
        centre = as_array(mean, "mean")
        if centre.ndim == 0:
            centre = np.full(size_of(cov) or 1, centre)
        self.mean: Array = as_vector(centre, len(centre), "mean").copy()
        self._covariance: Covariance = as_hermitian(cov, len(centre), "cov")

    @property
    def cov(self) -> Any:
        """The covariance, as a LinearOperator."""
        if self._unit == 1:
            return self._covariance
        return Stretched(self._covariance, self._unit * self._unit)

    @functools.cached_property
    def std(self) -> Array:
        """Each entry's standard deviation."""
        return self._unit * np.sqrt(place_of(self.mean).adopt(self._covariance.diagonal()))

    @property
    def var(self) -> Array:
        """Each entry's variance."""
        return self.std**2

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of each entry's central interval of this probability.

        For complex entries, they bound the real and the imaginary part separately. The narrow
        intervals of `Solution.posterior` are widened until they cover this share of the errors
        that its look-ahead has seen.
        """
        if not 0 < as_real(level, "level") < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        width: Array = statistics.NormalDist().inv_cdf((1 + level) / 2) * self.std
        if self._dtype.kind == "c":
            width = width / math.sqrt(2)
        if self._expected_deviation is not None:
            floor = find_least_width(self._expected_deviation, width / self._unit, level)
            width = width.clip(self._unit * floor)
        # Any less would round to no interval at all.
        least = np.finfo(self.mean.dtype).eps * np.abs(self.mean)
        width = np.where(width > 0, np.maximum(width, least), width)
        if self._dtype.kind == "c":
            width = width * (1 + 1j)
        return self.mean - width, self.mean + width

    def sample(self, size: int | None = None, rng: Seed = None) -> Array:
        """Draw one vector, or an array of shape (size, N)."""
        count, dtype = 1 if size is None else as_count(size, "size"), self._dtype
        place, (width, extra) = self._place, self._covariance.root_widths
        with place.together():
            entries = 3 * count * place.rows_in_memory(max(width, len(self.mean)))
            require_memory(f"{count:,} samples", entries, dtype)
        if count == 0:
            return self.mean[None][:0].astype(dtype)
        shared, own = place.generators(np.random.default_rng(rng))
        noise = place.generate(
            width, lambda start, stop: white_noise(own, (count, stop - start), dtype)
        )
        more = white_noise(shared, (extra, count), dtype)
        samples = self.mean + self._unit * self._covariance.root(noise.T, more).T
        return samples[0] if size is None else samples

    def project(self, C: MatrixLike) -> "Gaussian":
        """Return the Gaussian over Cx, for C of shape (m, N), or (N,) for one functional."""
        n = len(self.mean)
        if not isinstance(C, LinearOperator) and np.ndim(C) == 1:
            C = as_vector(C, n, "C")[None]
        given = Given(C, "C")
        if given.shape[1] != n:
            raise ValueError(f"C has shape {given.shape}, but must have {n} columns")
        result = Gaussian(given.times(self.mean[:, None]), Projected(self._covariance, given))
        result._unit, result._place = self._unit, self._place
        if self._expected_deviation is not None:
            result._expected_deviation = given.times(self._expected_deviation[:, None])[:, 0]
        return result

    @functools.cached_property
    def _place(self) -> Host:
        """Where the long vectors are, even if this is a projection of them."""
        return place_of(self.mean)

    @property
    def _dtype(self) -> DType:
        return np.result_type(self.mean, self._covariance.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} over {len(self.mean)} entries>"
