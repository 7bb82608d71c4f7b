"""What an eigensolver method returns, and how it asks to be replaced."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pysolvers._eigen.pairs import Pairs
from pysolvers._errors import Status

# Given the work that a method still expects and its best value, returns whether to replace it.
type SwitchCriterion = Callable[[float, float], bool]


class EigenResult(NamedTuple):
    pairs: Pairs
    status: Status
    method: str
    cuts_cluster: bool = False  # a copy of one of the values is known to have been left out
    # A Shift, a DenseSpectrum or a Choice, for the solves of the derivatives.
    adjoint_preconditioner: Any = None
    # −1 or +1 if the pairs are all the eigenvalues up to that end of the spectrum.
    side: int = 0


class MethodSwitchRequest(NamedTuple):
    """A method's forecast of its remaining work, and its best value with an error estimate."""

    expected_work: float
    value: float
    error: float
    isolated_count: int = 0  # of the eigenvalues that lie far beyond `value`
