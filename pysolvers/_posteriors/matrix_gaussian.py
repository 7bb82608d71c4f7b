"""A Gaussian over symmetric matrices, with covariance W ⊗ₛ W."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._foreign.anywhere import Anywhere, anywhere
from pysolvers._inputs.arrays import as_count, as_vector
from pysolvers._inputs.memory import require_memory
from pysolvers._posteriors.covariances import (
    Conditioned,
    Covariance,
    Hermitian,
    as_hermitian,
    size_of,
    stretched,
)
from pysolvers._posteriors.gaussian import Gaussian, white_noise
from pysolvers._posteriors.observations import Observations
from pysolvers._posteriors.spans import Span, overlaps
from pysolvers._types import Array, Seed
from pysolvers._vectors import norm, on_host, power_of_two


def require_observations(obs: Any) -> None:
    if not isinstance(obs, Observations):
        kind = type(obs).__name__
        raise TypeError(f"obs must come from observe or Observations, not be a {kind}")


def image_of(mean: Hermitian, W: Covariance, v: Array, shift_ratio: float = 0.0) -> Gaussian:
    """Return the Gaussian over Av: its covariance is ½(vᴴWv)W + (½ + shift_ratio²)Wv vᴴW."""
    unit = power_of_two(norm(v), v.dtype)
    column = (v / unit)[:, None]
    spread = W @ column
    weight = max(float(overlaps(column, spread).real[0, 0]), 0.0)
    result = Gaussian(mean @ v, stretched(W, weight / 2, spread * math.sqrt(0.5 + shift_ratio**2)))
    result._unit = unit
    return result


class MatrixGaussian(metaclass=Anywhere):
    """A Gaussian over Hermitian matrices, with the symmetric Kronecker covariance W ⊗ₛ W.

    Parameters
    ----------
    mean, W : scalar, array_like of shape (N,) or (N, N), sparse matrix or LinearOperator
        A scalar stands for a multiple of I, and a vector for a diagonal.
    n : int, optional
        The size, where both are scalars. `condition` does not need it.

    Examples
    --------
    With W = A, the variance of each diagonal entry is its square:

    >>> A = np.array([[2.0, 1.0], [1.0, 3.0]])
    >>> float(ps.MatrixGaussian(0.0, A).var(1, 1))
    9.0
    """

    # The matrix includes a term κtW with t ~ N(0, 1). Only an estimated scale makes this κ nonzero.
    _shift_ratio = 0.0

    def __init__(self, mean: Any, W: Any, n: int | None = None) -> None:
        self._n = size_of(mean) or size_of(W) if n is None else as_count(n, "n", 1)
        self._given = mean, W
        self._parts = self._of_size(self._n or 1)

    def _of_size(self, n: int) -> tuple[Hermitian, Covariance]:
        mean, W = self._given
        if not (isinstance(mean, Hermitian) and mean.n == n):
            mean = as_hermitian(mean, n, "mean", semidefinite=False)
        return mean, as_hermitian(W, n, "W")

    def _part(self, index: int) -> Any:
        if self._n is None:
            raise ValueError("mean and W are both scalars, so the size is unknown. Pass n.")
        return self._parts[index]

    @property
    def mean(self) -> Any:
        """The mean, as a LinearOperator."""
        return self._part(0)

    @property
    def W(self) -> Any:
        """The covariance factor, as a LinearOperator."""
        return self._part(1)

    def var(self, i: ArrayLike, j: ArrayLike) -> Any:
        """Return the variance ½(WᵢᵢWⱼⱼ + WᵢⱼWⱼᵢ) of entry (i, j). Arrays of indices broadcast.

        A `MatrixPosterior` adds τ²|Pᵢⱼ|².
        """
        W = self.W
        rows, columns = np.broadcast_arrays(_as_indices(i, W.n, "i"), _as_indices(j, W.n, "j"))
        shape, rows, columns = rows.shape, rows.ravel(), columns.ravel()
        if 4 * len(rows) > W.n**2:  # forming W is then cheaper than finding entries one by one
            whole = on_host(W @ np.eye(W.n, dtype=W.dtype))
            diagonal, entries = whole.diagonal().real.clip(0), whole[rows, columns]
            products = diagonal[rows] * diagonal[columns]
        else:
            needed, places = np.unique(np.stack([rows, columns]), return_inverse=True)
            products = W.variances(needed)[places.reshape(2, -1)].prod(axis=0)
            entries = W.entries(rows, columns)
        variances = products / 2 + (0.5 + self._shift_ratio**2) * np.abs(entries) ** 2
        return variances.reshape(shape)[()]

    def apply(self, v: ArrayLike) -> Gaussian:
        """Return the Gaussian over the product of the matrix with `v`."""
        return image_of(self.mean, self.W, as_vector(v, self.mean.n, "v"), self._shift_ratio)

    def sample(self, size: int | None = None, rng: Seed = None) -> Array:
        """Draw one dense N×N matrix, or an array of shape (size, N, N)."""
        mean, count = self.mean, 1 if size is None else as_count(size, "size")
        entries = (count + 5) * mean.n**2
        require_memory("Sampled matrices", entries, mean.dtype, "Use apply(v).sample.")
        W, generator = self.W, np.random.default_rng(rng)
        dtype, width = np.result_type(mean.dtype, W.dtype), sum(W.root_widths)
        centre = on_host(mean @ np.eye(mean.n, dtype=dtype))

        def root(noise: Array) -> Array:
            return on_host(W.root(*np.split(noise, W.root_widths[:1])))

        # Circular noise lacks the ½|Wᵢⱼ|² term, which a random multiple of W also supplies.
        shift_std = math.sqrt(self._shift_ratio**2 + (dtype.kind == "c") / 2)
        samples = np.empty((count, mean.n, mean.n), dtype)
        for sample in samples:
            noise = white_noise(generator, (width, width), dtype)
            if shift_std:
                noise[np.diag_indices(width)] += shift_std * generator.standard_normal()
            draw = centre + root(root(noise).conj().T)
            sample[:] = (draw + draw.conj().T) / 2
        return samples[0] if size is None else samples

    @anywhere
    def condition(self, obs: Observations) -> "MatrixGaussian":
        """Return the posterior, given that AS = Y."""
        require_observations(obs)
        n = len(obs.b)
        if self._n not in (None, n):
            raise ValueError(f"the prior has size {self._n}, but the observations have size {n}")
        mean, W = (self.mean, self.W) if self._n else self._of_size(n)
        span, images = self._data(obs)
        posterior = Conditioned(W, span)
        result = MatrixGaussian(_ConditionedMean(mean, posterior, span.mix(images)), posterior)
        # The term stands for diagonal errors of unequal size, which the data do not determine.
        result._shift_ratio = self._shift_ratio
        return result

    def _data(self, obs: Observations) -> tuple[Span, Array]:
        return obs._step_span, obs._images

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of size {self._n or 'N'}>"


class _ConditionedMean(Hermitian):
    """A₀ + ZUᴴ + UZᴴ − USᴴZUᴴ, with U = WS(SᴴWS)⁻¹ and Z = Y − A₀S."""

    def __init__(self, prior: Hermitian, W: Conditioned, images: Array) -> None:
        super().__init__(prior.n, np.result_type(prior.dtype, W.dtype))
        self.prior, self.W = prior, W
        self.surprises = images - prior @ W.basis if images.size else images

    def apply_block(self, vectors: Array) -> Array:
        W, Z = self.W, self.surprises
        first = Z @ W.solve(overlaps(W.images, vectors))
        second = W.gain(overlaps(Z, vectors) - overlaps(W.basis, first))
        return self.prior @ vectors + first + second


def _as_indices(value: ArrayLike, n: int, name: str) -> Array:
    indices = np.asarray(on_host(value))
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer or an array of integers")
    if indices.size and (indices.min() < -n or indices.max() >= n):
        raise ValueError(f"{name} is out of range for a matrix of size {n}")
    return indices.astype(np.intp) % n
