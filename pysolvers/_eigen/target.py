"""Which eigenvalues are requested, and their ranking."""

from typing import NamedTuple

import numpy as np

from pysolvers._inputs.arrays import as_choice
from pysolvers._types import Array

SIDES = {"smallest": -1, "largest": 1, "magnitude": 0}
DIRECTIONS = {"below": -1, "above": 1}
# Rounding may break a tie, but never reorders distances that differ by more than this fraction.
MAX_TIE_FRACTION = 2.0**-10


class Target(NamedTuple):
    """Without `sigma`, `side` is −1 or +1 for an end of the spectrum, and 0 for largest magnitude.

    With `sigma`, `direction` is −1 or +1 for only the values below or above it, and 0 for both.
    """

    side: int = 0
    sigma: float | None = None
    direction: int = 0

    def compute_scores(self, values: Array, resolutions: Array) -> Array:
        """Return scores that rise with preference, and are −∞ on the excluded side of `sigma`.

        A value within its resolution of `sigma` lies on neither side. Ties go to the larger value.
        """
        if self.side:
            return self.side * values
        offsets = values - (self.sigma or 0.0)
        if self.direction:
            return np.where(self.direction * offsets > resolutions, -np.abs(offsets), -np.inf)
        bonuses = np.minimum(resolutions, MAX_TIE_FRACTION * np.abs(offsets)) * (offsets > 0)
        return bonuses + (np.abs(offsets) if self.sigma is None else -np.abs(offsets))

    def rank_values(self, values: Array, resolutions: Array) -> Array:
        """Return the indices of the admissible values, best first."""
        scores = self.compute_scores(values, resolutions)
        return np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -np.inf)]

    def build_count_error(self, k: int, count: int) -> ValueError:
        relation = "above" if self.direction > 0 else "below"
        return ValueError(
            f"k is {k}, but the number of eigenvalues {relation} sigma={self.sigma:.12g} is {count}"
        )


def read_target(which: str, sigma: float | None) -> Target:
    which = as_choice(which, "which", (*SIDES, *DIRECTIONS))
    if sigma is None:
        if which in DIRECTIONS:
            raise ValueError(f"which={which!r} needs sigma")
        return Target(SIDES[which])
    if which == "largest":
        raise ValueError(
            "which='largest' is ambiguous with sigma. Pass which='above' or which='below' for the "
            "nearest eigenvalues on one side of sigma, or omit which for the nearest on both."
        )
    return Target(0, sigma, DIRECTIONS.get(which, 0))
