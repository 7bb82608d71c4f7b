"""How a run can end."""

import enum
from typing import Any


class Status(enum.Enum):
    """Why an iteration stopped. Each value is the reason in words."""

    CONVERGED = "the tolerance was met"
    MAX_ITERATIONS = "maxiter was reached"
    PRECISION_LIMIT = "rounding errors keep the residual from falling further"
    SINGULAR = "the system looks singular or inconsistent"
    INDEFINITE = "A is indefinite"
    INDEFINITE_PRECONDITIONER = "the preconditioner M is indefinite or singular"
    OUT_OF_RANGE = "the solution overflows"

    def __repr__(self) -> str:
        return f"Status.{self.name}"


class ConvergenceError(RuntimeError):
    """An iteration stopped short of its tolerance.

    Attributes
    ----------
    result
        The best result that the run reached, as ``strict=False`` would return it.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class DegenerateError(ValueError):
    """A derivative does not exist: an eigenvalue is repeated or a system singular, to rounding."""
