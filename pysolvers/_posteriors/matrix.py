"""The posteriors over A and its inverse whose means cost no more than CG's own steps.

The prior over A is N(αI, W₀ ⊗ₛ W₀), with W₀S = Y and W₀ = ωI on the rest. Swapping S and Y gives
the one over A⁻¹. The steps are scaled so that D = SᴴY = ±I, which makes D its own inverse.

The error of the mean is close to semi-definite, so its diagonal is far larger than its other
entries and no one ω fits both. An estimated scale therefore comes with a term tP, t ~ N(0, τ²),
where P projects onto the directions that no step took.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_choice, as_numeric, as_positive, contiguous
from pysolvers._methods.cg import Limits, default_maxiter
from pysolvers._methods.solver import Solver
from pysolvers._posteriors.covariances import Conditioned, Diagonal, Hermitian
from pysolvers._posteriors.matrix_gaussian import MatrixGaussian, require_observations
from pysolvers._posteriors.observations import Observations
from pysolvers._posteriors.spans import Span, overlaps
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, normalised, real_dot

PROBES = 8


class _Formula(Hermitian):
    def __init__(self, obs: Observations, multiply: Callable[[Array], Array]) -> None:
        super().__init__(len(obs.b), obs.b.dtype)
        self._multiply = multiply

    def apply_block(self, vectors: Array) -> Array:
        return self._multiply(as_numeric(vectors, "x"))


class MatrixPosterior(MatrixGaussian):
    """A posterior over A or over A⁻¹, as `matrix_posterior` and `inverse_posterior` return it.

    Below, for the inverse, S and Y change places.

    Attributes
    ----------
    alpha : float
        The prior mean is αI.
    factor : numpy.ndarray of shape (N, M)
        Ỹ = Y|SᴴY|^(−1/2). For α = 0 and positive definite A, the mean is ỸỸᴴ.
    """

    def __init__(self, obs: Observations, alpha: float, scale: float | None, inverse: bool) -> None:
        self._obs, self._n, self._scale, self._inverse = obs, len(obs.b), scale, inverse
        self._S, self.factor = (obs._images, obs._steps) if inverse else (obs._steps, obs._images)
        self._signs = obs._signs[:, None]
        self.alpha = alpha

    @functools.cached_property
    def mean(self) -> Any:
        """YD⁻¹Yᴴ + α(I − YD⁻¹Sᴴ)(I − SD⁻¹Yᴴ), with D = SᴴY, as a LinearOperator."""
        return _Formula(self._obs, self._times_mean)

    def _times_mean(self, vectors: Array) -> Array:
        S, Y = self._S, self.factor
        weights = self._signs * overlaps(Y, vectors)
        if not self.alpha:
            return Y @ weights
        rest = self._signed_alpha * (vectors - S @ weights)
        return rest + Y @ (weights - self._signs * overlaps(S, rest))

    @functools.cached_property
    def pinv(self) -> Any:
        """The pseudoinverse of the mean, which for α > 0 is its inverse, as a LinearOperator."""
        return _Formula(self._obs, self._times_pinv)

    def _times_pinv(self, vectors: Array) -> Array:
        images = self._obs._step_span if self._inverse else self._obs._image_span
        if not self.alpha:
            return images.with_overlaps(self._signs * images.coefficients(vectors))
        known = self._S @ (self._signs * overlaps(self._S, vectors))
        return known + (vectors - images.project(vectors)) / self._signed_alpha

    @property
    def _signed_alpha(self) -> float:
        return -self.alpha if self._signs.size and self._signs.max() < 0 else self.alpha

    @functools.cached_property
    def W(self) -> Any:
        """The covariance factor ω(I − S(SᴴS)⁻¹Sᴴ), as a LinearOperator."""
        return self._scale_projector(self.omega)

    def _scale_projector(self, scale: float) -> Conditioned:
        dtype = self._obs.b.dtype
        prior = Diagonal(np.array(scale, np.finfo(dtype).dtype), len(self._S), dtype)
        return Conditioned(prior, self._data(self._obs)[0])

    def _data(self, obs: Observations) -> tuple[Span, Array]:
        return (obs._image_span, obs._steps) if self._inverse else super()._data(obs)

    @property
    def omega(self) -> float:
        """The scale of W. If left to "auto", it is estimated when first needed."""
        return self._scales[0]

    @property
    def psi(self) -> float:
        """The name of `omega` for the inverse."""
        return self.omega

    @property
    def tau(self) -> float:
        """The standard deviation of t in the term tP, where W = ωP. Zero unless ω is "auto"."""
        return self._scales[1]

    @property
    def _shift_ratio(self) -> float:  # type: ignore[override]
        return self.tau and self.tau / self.omega

    @functools.cached_property
    def _scales(self) -> tuple[float, float]:
        """Return ω and τ."""
        if self._scale is not None:
            return self._scale, 0.0
        rank = len(self._S) - self._S.shape[1]  # of P
        if rank <= 0:
            return 0.0, 0.0
        has_matrix = self._obs._matrix is not None
        error_norm, tau = self._measure_error(rank) if has_matrix else self._extrapolate_error(rank)
        # W ⊗ₛ W predicts a squared Frobenius norm of ½ω²·rank·(rank + 1).
        omega = error_norm * math.sqrt(2 / rank / (rank + 1))
        return max(omega, epsilon(self._obs.b.dtype) * tau), tau

    def _extrapolate_error(self, rank: int) -> tuple[float, float]:
        """As `_measure_error`, from the spectrum that is left. Each term gets half the variance."""
        high, low = self._obs._late_quotients()
        value = 1 / math.sqrt(high * low) if self._inverse else high
        tau = max(abs(value - self.alpha), value / 2) / math.sqrt(2)
        return math.sqrt(rank) * tau, tau

    def _measure_error(self, rank: int) -> tuple[float, float]:
        """Return the Frobenius norm of the mean's error E without its multiple of P, and τ."""
        probes, errors = self._probe_error()
        unit, projector = norm(errors), self._scale_projector(1.0)
        if not unit:
            return 0.0, 0.0
        errors = normalised(errors)
        unit *= math.sqrt(len(self._S))
        projected = contiguous((projector @ probes.T).T)
        shift = real_dot(projected, errors) / real_dot(projected, projected)  # tr E / tr P
        # Each row of `ratios` estimates Eᵢᵢ/Pᵢᵢ, so products of different rows estimate its square.
        # The mean of that exceeds shift² where the ratios differ in size or in sign.
        weights = projector.diagonal().clip(math.sqrt(epsilon(errors.dtype)))
        ratios = contiguous((projected.conj() * errors).real / weights)
        cross_terms = norm(ratios.sum(axis=0)) ** 2 - norm(ratios) ** 2
        squared_shift = len(self._S) * cross_terms * PROBES / (PROBES - 1)
        tau = math.sqrt(max(shift**2, squared_shift)) / math.sqrt(len(self._S))
        return unit * norm(errors - shift * projected), unit * tau

    def _probe_error(self) -> tuple[Array, Array]:
        """Return random vectors in rows, of norm one in all, and the errors of their products."""
        assert self._obs._matrix is not None
        A = self._obs._matrix.open()
        probes = np.stack([A.probe(16 + seed) for seed in range(PROBES)])
        if self._inverse:
            limits = Limits(epsilon(A.dtype) ** 0.4, 0.0, default_maxiter(A.n))
            solver = Solver(A, Choice("auto", "M", A.n), True, probes, None, limits)
            solver.finish()
            truths = solver.run.current_x()
        else:
            truths = A.times_rows(probes)
        probes, truths = contiguous(A.order.outward(probes)), A.order.outward(truths)
        errors = contiguous(truths - self._times_mean(probes.T).T)
        return normalised(probes), errors / norm(probes)


def _as_scale(value: float | str, name: str) -> float | None:
    if isinstance(value, str):
        as_choice(value, name, ("auto",))
        return None
    return as_positive(value, name, or_zero=True)


@anywhere
def matrix_posterior(
    obs: Observations, alpha: float = 0.0, omega: float | str = "auto"
) -> MatrixPosterior:
    """Return the Gaussian posterior over A.

    Parameters
    ----------
    obs : Observations
    alpha : float
        The prior mean is αI, or −αI if A is negative definite.
    omega : float or "auto"
        The scale of the uncertainty in directions that no step took. "auto" fits it and `tau`,
        the scale of the diagonal's error, to eight random matvecs. Steps from another solver come
        without A, so both are then extrapolated from their last Rayleigh quotients, which is
        rougher. A number sets `tau` to zero.

    Returns
    -------
    MatrixPosterior

    Examples
    --------
    >>> A = ps.gallery.poisson(50)
    >>> obs = ps.observe(A, np.arange(50), maxiter=10)
    >>> post = ps.matrix_posterior(obs)
    >>> bool(np.allclose(post.mean @ obs.S, obs.Y)), bool(post.var(3, 4) > 0)
    (True, True)
    """
    require_observations(obs)
    alpha = as_positive(alpha, "alpha", or_zero=True)
    return MatrixPosterior(obs, alpha, _as_scale(omega, "omega"), inverse=False)


@anywhere
def inverse_posterior(
    obs: Observations, alpha: float | str = "auto", psi: float | str = "auto"
) -> MatrixPosterior:
    """Return the Gaussian posterior over A⁻¹. Its mean preconditions later solves with A.

    Parameters
    ----------
    obs : Observations
    alpha : float or "auto"
        The prior mean is αI, with α > 0. "auto" takes it from the last steps' Rayleigh quotients.
    psi : float or "auto"
        As `omega` in `matrix_posterior`, with eight rough solves in place of the products.

    Returns
    -------
    MatrixPosterior

    Examples
    --------
    >>> K = ps.gallery.kernel(np.linspace(0, 1, 200), length=0.05, noise=1e-3)
    >>> first, second = np.random.default_rng(0).standard_normal((2, 200))
    >>> M = ps.inverse_posterior(ps.observe(K, first)).mean
    >>> ps.solve(K, second, M=M).iterations < ps.solve(K, second, M=None).iterations / 4
    True
    """
    require_observations(obs)
    if isinstance(alpha, str):
        as_choice(alpha, "alpha", ("auto",))
        alpha = 1 / obs._late_quotients()[0] if len(obs._signs) else 1.0
    return MatrixPosterior(obs, as_positive(alpha, "alpha"), _as_scale(psi, "psi"), inverse=True)
