"""The interface between thick-restart Lanczos and the operator that it iterates on."""

import abc

import numpy as np

from pysolvers._eigen.convergence import COPY_TOLERANCE
from pysolvers._eigen.lanczos import LanczosRun
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.target import Target
from pysolvers._types import Array


class Transform(abc.ABC):
    """An operator with the problem's eigenvectors, whose outermost values θ are the requested ones.

    `side` is the end of its spectrum where they lie, or 0 for both ends.
    """

    matvec_count = 1  # that one application needs
    is_inverse = False
    has_failed = False  # an application was inaccurate, so the Lanczos relation no longer holds

    def __init__(self, problem: Problem, side: int) -> None:
        self.problem, self.side = problem, side

    @abc.abstractmethod
    def create_run(self, basis_size: int, locked_count: int) -> LanczosRun: ...

    @abc.abstractmethod
    def compute_eigenvalues(self, thetas: Array) -> Array: ...

    @abc.abstractmethod
    def compute_noise(self, thetas: Array) -> Array:
        """Return how far rounding errors in A can move these values."""

    @abc.abstractmethod
    def compute_tolerances(self, thetas: Array) -> Array:
        """Return the residuals of this operator that meet the problem's tolerance."""

    @property
    def affordable_count(self) -> int:
        """The applications that the budget still allows."""
        return 0 if self.has_failed else self.problem.budget.remaining // self.matvec_count

    def count_matvecs(self, application_count: int) -> None:
        self.problem.budget.matvecs += application_count * self.matvec_count

    def compute_scores(self, thetas: Array) -> Array:
        """Return scores that rise with preference, and are −∞ for an inadmissible value."""
        if self.side:
            return self.side * thetas
        return Target().compute_scores(thetas, self.compute_margins(thetas))

    def compute_margins(self, thetas: Array) -> Array:
        """Return the differences in score within which two values count as copies."""
        return self.compute_noise_bounds(thetas)

    def compute_noise_bounds(self, thetas: Array) -> Array:
        """Return the differences in θ within which two values count as copies."""
        rounding = self.problem.eps * np.abs(thetas) + self.compute_noise(thetas)
        return COPY_TOLERANCE * rounding + self.compute_tolerances(thetas)

    def compute_bounds(self, score: float) -> list[tuple[int, float]]:
        """Return (side, θ) for each end: a value that beats `score` lies beyond one such θ."""
        return [(side, side * score) for side in ([self.side] if self.side else [1, -1])]

    def compute_dynamic_ranges(self, thetas: Array) -> Array | float:
        """Return the largest |θ′/θ| for which rounding errors of θ′ leave θ's pair accurate."""
        return np.inf

    def lower_noise(self, thetas: Array, vectors: Array) -> bool:
        """Return whether these Ritz vectors show that `compute_noise` was too high, and fix it."""
        return False

    def purify_vectors(self, thetas: Array, indices: Array, vectors: Array, locked: Array) -> Array:
        """Return the Ritz vectors of `thetas[indices]`, accurate enough to be locked."""
        return vectors

    def count_isolated(self, thetas: Array, is_converged: Array, locked_thetas: Array) -> int:
        """Return how many locked or converged values keep it from separating the others."""
        return 0

    def refine_transform(
        self, thetas: Array, residuals: Array, run: LanczosRun, is_slow: bool
    ) -> "Transform | None":
        """Return a better transform, if these Ritz pairs, best first, suggest one.

        `is_slow` means that the basis is full and they have not converged.
        """
        return None
