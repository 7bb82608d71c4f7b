"""The matvec budget of an eigenproblem."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Budget:
    """Each matvec with A, or solve in its place, counts in `matvecs`."""

    max_matvecs: int
    reserved_matvecs: int  # for the final residuals
    matvecs: int = 0
    on_progress: Callable[[float, int], None] | None = None

    @property
    def remaining(self) -> int:
        return self.max_matvecs - self.matvecs - self.reserved_matvecs

    def report_progress(self, residual_ratio: float) -> None:
        """Report that the residual is `residual_ratio` times its tolerance."""
        if self.on_progress is not None:
            self.on_progress(residual_ratio, self.matvecs)
