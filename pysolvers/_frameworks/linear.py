"""The solver's side of a framework's linear solve: arrays in, arrays out."""

import math
from typing import Any

import numpy as np

from pysolvers._adjoint.linear import LinearAdjoint
from pysolvers._adjoint.rules import Tensor
from pysolvers._api.solve import solve
from pysolvers._frameworks.arguments import Reader
from pysolvers._frameworks.backend import Backend
from pysolvers._frameworks.memory import NOTES_DTYPE, Build, Memory, Rebuilt, notes_size, read_notes
from pysolvers._inputs.reference import Held
from pysolvers._methods.cg import Limits
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, DType


class SolveCall:
    """One call of `solve`, on right-hand sides of shape (N, k). vmap and jit repeat it."""

    def __init__(self, reader: Reader, shape: tuple[int, ...], options: dict[str, Any]) -> None:
        self.arguments, self.shape, self.options = reader.arguments(), shape, options
        self.dtype, self.memory = self.arguments.dtype, Memory(reader.backend.keeps_arguments)

    @classmethod
    def read(
        cls, backend: Backend, A: Any, b: Any, **given: Any
    ) -> tuple["SolveCall", Tensor, list[Tensor]]:
        """Check what needs no values, and return the call, b's columns and the operands."""
        reader, b = Reader(backend, A), backend.tensor(b, "b")
        n, shape = reader.n, tuple(b.shape)
        if len(shape) not in (1, 2) or shape[0] != n or 0 in shape:
            raise ValueError(f"b has shape {shape}, but ({n},) or ({n}, k) is needed")
        reader.dtype = np.promote_types(reader.dtype, backend.dtype(b))
        x0 = given.pop("x0")
        x0 = None if x0 is None else backend.tensor(x0, "x0")
        reader.hint("x0", x0)
        is_complex = reader.preconditioner("M", given.pop("M"))
        if is_complex or (x0 is not None and backend.dtype(x0).kind == "c"):
            reader.make_complex()
        call = cls(reader, shape, given)
        return call, backend.cast(b, call.dtype).reshape(n, -1), reader.operands

    def shapes(self) -> list[tuple[tuple[int, ...], DType]]:
        """Describe what `solve` returns."""
        columns = self.shape[0], math.prod(self.shape[1:])
        return [(columns, self.dtype), ((notes_size(2),), NOTES_DTYPE)]

    def solve(self, build: Build, b: Array) -> list[Array]:
        """Return the solution and its notes."""
        solution = solve(b=b, **build(), **self.options)
        adjoint = solution._adjoint
        numbers = adjoint.limits.rtol, adjoint.limits.maxiter
        return [solution.x, self.memory.write_notes(numbers, adjoint, adjoint.choice.value)]

    def solve_again(self, build: Build, notes: Array, columns: Array) -> list[Array]:
        """Solve for a derivative, with the first solve's preconditioner."""
        if not columns.any():
            return [np.zeros_like(columns)]
        if not np.isfinite(columns).all():  # loss scaling relies on overflow being passed on
            return [np.nan + np.zeros_like(columns)]
        return [(self.memory.state(notes) or self._rebuild(build(), notes)).solve(columns)]

    def _rebuild(self, given: dict[str, Any], notes: Array) -> LinearAdjoint:
        choice = Choice(given["M"], "M", self.shape[0])
        A: Any = Rebuilt(given["A"], "A", self.dtype, choice.order)
        rtol, maxiter = read_notes(notes).tolist()
        held = Held(self.memory.helper(notes) or choice, "M")
        return LinearAdjoint(A, held, choice.is_auto, Limits(rtol, 0.0, int(maxiter)))
