"""Running a solver whose products are JAX operations.

A callback must not call JAX, so compiled code turns the call inside out. The solver runs on a
thread of its own and asks for each product, which a ``lax.while_loop`` computes and hands back.
An `Operator` so gets the same methods, checks and errors as any other matrix.
"""

import functools
import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from scipy.sparse.linalg import LinearOperator

from pysolvers._frameworks.arguments import Arguments
from pysolvers._frameworks.forms import Form, MatrixFree, Setting
from pysolvers._types import Array
from pysolvers.jax._host import Shapes, Task
from pysolvers.jax._sharding import cast_to_varying

INDEX = np.dtype(np.int32)
FINISHED = -1


class Worker:
    """A solver that pauses at each product."""

    def __init__(self, solve: Callable[["Worker"], Sequence[Array]]) -> None:
        self.requests: queue.SimpleQueue[tuple[int, Array | None]] = queue.SimpleQueue()
        self.products: queue.SimpleQueue[Array] = queue.SimpleQueue()
        self.results: Sequence[Array] = ()
        self.error: BaseException | None = None
        threading.Thread(target=self._run, name="pysolvers", args=(solve,), daemon=True).start()

    def _run(self, solve: Callable[["Worker"], Sequence[Array]]) -> None:
        try:
            self.results = solve(self)
        except BaseException as error:  # raised again once the loop has ended
            self.error = error
        self.requests.put((FINISHED, None))

    def multiply(self, which: int, vector: Array) -> Array:
        self.requests.put((which, vector.ravel()))
        return self.products.get()


class SolverTask(Task):
    """``function(build, *own)``, of `count` arrays of its own and then the operands."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, count: int, shapes: Shapes
    ) -> None:
        super().__init__(functools.partial(self._solve, arguments), shapes)
        self.solver, self.arguments, self.count = function, arguments, count
        self.operators = {
            name: form for name, form in arguments.forms.items() if isinstance(form, MatrixFree)
        }
        self.workers: dict[int, Worker] = {}
        self.tickets = itertools.count()

    def _solve(self, arguments: Arguments, *arrays: Array) -> Any:
        return self.solver(lambda: arguments.host(arrays[self.count :]), *arrays[: self.count])

    def staged(self) -> Callable[..., Sequence[Any]] | None:
        return self._iterate if self.operators else None

    def _iterate(self, *arrays: Any) -> Sequence[Any]:
        parts = self.arguments.split(arrays[self.count :])
        stored = [a for name, part in parts.items() if name not in self.operators for a in part]
        products = [functools.partial(f.apply, parts[name]) for name, f in self.operators.items()]
        n = self.arguments.forms["A"].shape[0]
        request: Shapes = [((), INDEX), ((), INDEX), ((n,), self.arguments.dtype)]

        def step(state: list[Any]) -> list[Any]:
            ticket, which, vector = state
            return Task(self._resume, request, True)(
                ticket, jax.lax.switch(which, products, vector)
            )

        first = Task(self._start, request, True)(*arrays[: self.count], *stored)
        first = [cast_to_varying(array, arrays) for array in first]
        ticket, _, _ = jax.lax.while_loop(lambda state: state[1] != FINISHED, step, first)
        return Task(self._finish, self.shapes, True)(ticket)

    def _start(self, *arrays: Array) -> Sequence[Any]:
        copies = [array.copy() for array in arrays]  # the buffers are lent for this call alone

        def solve(worker: Worker) -> Any:
            forms: dict[str, Form] = dict(self.arguments.forms)
            for which, (name, form) in enumerate(self.operators.items()):
                matvec = functools.partial(worker.multiply, which)
                shape = form.shape[0], form.shape[1]
                forms[name] = Setting(LinearOperator(shape, matvec, dtype=self.arguments.dtype))
            return self._solve(self.arguments._replace(forms=forms), *copies)

        ticket = next(self.tickets) % 2**31
        self.workers[ticket] = Worker(solve)
        return self._next_request(ticket)

    def _resume(self, ticket: Array, product: Array) -> Sequence[Any]:
        self.workers[int(ticket)].products.put(product.copy())
        return self._next_request(int(ticket))

    def _next_request(self, ticket: int) -> Sequence[Any]:
        which, vector = self.workers[ticket].requests.get()
        if vector is None:
            vector = np.zeros(self.arguments.forms["A"].shape[0], self.arguments.dtype)
        return ticket, which, vector

    def _finish(self, ticket: Array) -> Sequence[Array]:
        worker = self.workers.pop(int(ticket))
        if worker.error is not None:
            raise worker.error
        return worker.results
