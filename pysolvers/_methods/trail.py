"""The scalars of one CG cycle, and what they say about the spectrum and the error.

With Δ_i = γ_iρ_i, the squared A-norm of the error after M steps is Σ_{i≥M} Δ_i (Hestenes and
Stiefel, 1952). Nothing here depends on the residuals staying orthogonal.
"""

import functools
import math

import numpy as np

from pysolvers._kernels import tridiagonal
from pysolvers._types import Array


class Trail:
    """ρ₀, and a row (γ, ρ, ‖r‖) for each step. A negative definite A or K is negated."""

    def __init__(self, first_rho: float, rows: Array) -> None:
        self.first_rho, self.rows = first_rho, rows

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def rhos(self) -> Array:
        rhos: Array = np.concatenate([[self.first_rho], self.rows[:, 1]])
        return abs(rhos)

    @functools.cached_property
    def gains(self) -> Array:
        """Δ for each step."""
        return np.abs(self.rows[:, 0]) * self.rhos[:-1]

    @property
    def is_definite(self) -> bool:
        if not len(self):
            return True
        signs = math.copysign(1, self.rows[0, 0]), math.copysign(1, self.first_rho)
        return bool((self.rows[:, :2] * signs).min() >= 0)

    def remaining_gain(self) -> float:
        """Estimate the sum of the Δ to come.

        That sum falls in step with h = 1/Σρ⁻¹, so the last fourfold fall of h calibrates it.
        """
        if self.rhos[-1] == 0:
            return 0.0
        inverse = np.reciprocal(self.rhos).cumsum()
        total = float(inverse[-1])
        start = max(int(inverse.searchsorted(total / 4, side="right")) - 1, 0)
        rise = max(total / float(inverse[start]) - 1, 1e-16)
        return abs(float(self.rows[start:, 0] @ self.rhos[start:-1])) / rise

    def step_for(self, gain: float) -> float:
        """Return the multiple of p in an error of squared A-norm `gain`. It has the sign of γ."""
        if not gain:
            return 0.0
        return math.copysign(gain / float(self.rhos[-1]), self.rows[-1, 0])

    @functools.cached_property
    def tridiagonal(self) -> tuple[Array, Array]:
        """The Lanczos matrix of KA."""
        inverse, betas = 1 / np.abs(self.rows[:, 0]), self.rhos[1:] / self.rhos[:-1]
        diagonal = inverse.copy()
        diagonal[1:] += (betas * inverse)[:-1]
        return diagonal, np.sqrt(betas) * inverse

    def lowest_ritz_values(self, count: int = 1, steps: int | None = None) -> Array:
        diagonal, offdiagonal = self.tridiagonal
        values = tridiagonal.eigenpairs(diagonal[:steps], offdiagonal, 0, min(count, len(self)))[0]
        return np.maximum(values, 1e-16 * diagonal.max())

    @functools.cached_property
    def lowest_ritz_value(self) -> float:
        return float(self.lowest_ritz_values()[0])

    def is_singular(self, eps: float) -> bool:
        """Whether KA has an eigenvalue that rounding cannot tell from zero."""
        return len(self) > 0 and self.lowest_ritz_value <= 2 * eps * self.tridiagonal[0].max()

    def descent(self) -> float:
        """Return the factor by which the lowest Ritz value fell in the last fifth of the steps."""
        earlier = self.lowest_ritz_values(steps=max(1, len(self) * 4 // 5))
        return max(float(earlier[0]) / self.lowest_ritz_value, 1.0)

    def radau_bound(self, mu: float) -> float:
        """Bound the sum of the Δ to come by Gauss–Radau quadrature, given μ ≤ λmin(KA)."""
        factor = 1 / mu
        ratios = (self.rhos[1:] / self.rhos[:-1]).tolist()
        for gamma, ratio in zip(np.abs(self.rows[:, 0]).tolist(), ratios, strict=True):
            # Forgetting the history is always safe, and rounding may make it necessary.
            slack = factor - gamma if factor > 1.000001 * gamma else 1 / mu
            factor = slack / (mu * slack + ratio)
        return factor * float(self.rhos[-1])
