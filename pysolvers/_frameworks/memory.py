"""How a derivative finds its way back to the solve that it belongs to.

A solve returns its notes, a small integer array that the framework saves, batches and replays like
any other. They hold all that a derivative needs beyond the arguments and the answer, so anything
kept on this side is only a saving.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from pysolvers._adjoint.resolvent import AdjointPreconditioner
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, DType

# Returns the keyword arguments of the NumPy solver. It may have matrices to sum, so it is lazy.
type Build = Callable[[], dict[str, Any]]

NOTES_DTYPE = np.dtype(np.int32)  # JAX may have no 64-bit types


def notes_size(numbers: int) -> int:
    return 2 * (numbers + 1)


def read_notes(notes: Array) -> Array:
    return np.array(notes).view(np.float64)[1:]


def _ticket(notes: Array) -> int:
    return int(np.array(notes[:2]).view(np.float64)[0])


class Memory:
    """With `keeps_arguments`, a solve's state is kept for as long as its notes live.

    Without it, the arguments are on loan for one call, and only the latest factorisation is kept.
    """

    def __init__(self, keeps_arguments: bool) -> None:
        self.keeps_arguments = keeps_arguments
        self._tickets = itertools.count()
        self._states: dict[int, Any] = {}
        self._latest: tuple[int, Any] = (-1, None)

    def write_notes(self, numbers: Any, state: Any, helper: AdjointPreconditioner) -> Array:
        ticket = next(self._tickets)
        notes = np.array([ticket, *numbers], np.float64).view(NOTES_DTYPE)
        if self.keeps_arguments:
            self._states[ticket] = state
            weakref.finalize(notes, self._states.pop, ticket)
        elif not (isinstance(helper, Choice) and helper.given):
            self._latest = ticket, helper
        return notes

    def state(self, notes: Array) -> Any:
        return self._states.get(_ticket(notes))

    def helper(self, notes: Array) -> Any:
        ticket, helper = self._latest
        return helper if ticket == _ticket(notes) else None


class Rebuilt:
    """Stands in for the Reference to a matrix that has just been rebuilt, and so is unchanged."""

    def __init__(self, source: Any, name: str, dtype: DType, order: Any) -> None:
        self.matrix = Given(source, name).checked(dtype, order=order)
        self.order, self.place = self.matrix.order, self.matrix.place

    def check(self) -> "Rebuilt":
        return self

    def checked(self, dtype: DType, **layout: Any) -> Matrix:
        return self.matrix

    open = checked
