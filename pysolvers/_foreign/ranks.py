"""The place of vectors that are split over MPI ranks, as NumPy arrays of each rank's part.

A rank that meets an error does not raise it at once, which would leave the others waiting. Every
reduction carries a flag, and when one is set, all ranks raise together.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from pysolvers._foreign.devices import Device
from pysolvers._foreign.kernels import Weights
from pysolvers._foreign.vectors import Vectors
from pysolvers._kernels import native
from pysolvers._types import Array, DType


class Ranks(Device):
    has_matrices = False

    def __init__(self, comm: Any, start: int, stop: int, n: int) -> None:
        super().__init__(np.empty(0))
        self.comm, self.start, self.stop, self.n = comm, start, stop, n
        self.failure: Exception | None = None
        self.spare: Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a result that is split over MPI ranks cannot be pickled")

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        with self.deferring():
            yield
        self._all(np.empty(0), MPI.SUM)

    def _all(self, values: Array, operation: Any) -> Array:
        wide = np.promote_types(values.dtype, np.float64)
        message = self._exchange(np.concatenate((values, [0]), axis=None, dtype=wide), operation)
        return message.reshape(values.shape).astype(values.dtype)

    def _exchange(self, message: Array, operation: Any) -> Array:
        """Reduce a message whose last place is left for the flag, and return the rest."""
        message[-1] = self.failure is not None
        self.comm.Allreduce(MPI.IN_PLACE, message, operation)
        if message[-1]:
            self._raise_together()
        return message[:-1]

    def _raise_together(self) -> None:
        own, self.failure = self.failure, None
        errors = self.comm.allgather(own and _portable(own))
        rank, first = next((rank, error) for rank, error in enumerate(errors) if error)
        first.add_note(f"It was raised on rank {rank}.")
        raise own or first

    def send(self, array: Array, axis: int | None = None) -> Array:
        if axis is None or array.ndim < -axis or array.shape[axis] != self.n:
            return array
        return array.take(range(self.start, self.stop), axis)

    def on_host(self, vectors: Any) -> Array:
        return self.entries(vectors.local, np.arange(self.n), vectors.axis)

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.zeros((*shape[:-1], self.stop - self.start), dtype)

    def generate(self, n: int, make: Callable[[int, int], Array]) -> Any:
        return Vectors(make(self.start, self.stop), self)

    def generators(
        self, rng: np.random.Generator
    ) -> tuple[np.random.Generator, np.random.Generator]:
        seed = self.comm.bcast(int(rng.integers(2**63)))
        return np.random.default_rng(seed), np.random.default_rng([seed, 1 + self.comm.rank])

    def rows_in_memory(self, n: int) -> int:
        return self.stop - self.start

    def diagonal(self, entries: Any, n: int, dtype: DType) -> Any:
        return LocalWeights(entries, n, dtype)

    def discard(self, vector: Vectors) -> None:
        self.spare = vector.local

    def blank(self, dtype: DType) -> Array:
        """Return room for this rank's part of a product. New pages cost a tenth of a step."""
        spare, self.spare = self.spare, None
        if spare is not None and spare.dtype == dtype and spare.flags.carray:
            return spare
        return np.empty(self.stop - self.start, dtype)

    def mix(self, y: Vectors, a: float, x: Vectors) -> Vectors:
        self.mix_and_square(y, a, x)
        return y

    def mix_and_square(self, y: Vectors, a: float, x: Vectors) -> float:
        return native.add_multiple(y.local, a, np.ascontiguousarray(x.local))

    def step_forward(self, x: Vectors, gamma: float, p: Vectors, beta: float, z: Vectors) -> None:
        native.step_forward(x.local, gamma, p.local, beta, z.local)

    def start_dot(self, x: Vectors, y: Vectors) -> float:
        return native.real_dot(np.ascontiguousarray(x.local), np.ascontiguousarray(y.local))

    def finish_dots(self, dots: list[Any]) -> list[float]:
        return self._exchange(np.array([*dots, 0.0]), MPI.SUM).tolist()

    def whole_length(self, length: int) -> int:
        return self.n

    def own_part(self, index: int) -> slice:
        owned = self.start <= index < self.stop
        return slice(index - self.start, index - self.start + 1) if owned else slice(0)

    def total(self, local: Any) -> Array:
        return self._all(np.asarray(local), MPI.SUM)

    def reduce(self, local: Any, how: str, axis: int | None, keepdims: bool) -> Array:
        if how == "sum":
            return self.total(local.sum(axis, keepdims=keepdims))
        # A rank may own no rows, and MPI's maximum does not define NaN.
        least = -np.inf if local.dtype.kind == "f" else 0
        largest = np.asarray(local.max(axis, keepdims=keepdims, initial=least))
        return self._all(np.where(np.isnan(largest), np.inf, largest), MPI.MAX)

    def entries(self, local: Any, indices: Array, axis: int) -> Array:
        rows = np.moveaxis(local, axis, 0)
        found = np.zeros((len(indices), *rows.shape[1:]), local.dtype)
        owned = (self.start <= indices) & (indices < self.stop)
        found[owned] = rows[indices[owned] - self.start]
        return np.moveaxis(self.total(found), 0, axis)

    def first_true(self, rows: Any) -> Array:
        places = np.where(rows, np.arange(self.start, self.stop), self.n)
        return -self._all(-places.min(axis=1, initial=self.n), MPI.MAX)

    def qr(self, columns: Any) -> tuple[Any, Array]:
        """Factor each rank's rows, and then the stack of their triangles."""
        q, r = np.linalg.qr(columns)
        triangles = self.comm.allgather(r)
        outer, r = np.linalg.qr(np.vstack(triangles))
        above = sum(map(len, triangles[: self.comm.rank]))
        return q @ outer[above : above + q.shape[1]], r


class LocalWeights(Weights):
    def __init__(self, entries: Any, n: int, dtype: DType) -> None:
        super().__init__(lambda x: entries * x, entries.place, n, dtype)
        # One for each real number of a vector.
        self.weights = entries.local.astype(np.finfo(dtype).dtype).repeat(1 + (dtype.kind == "c"))

    def update_and_weigh(self, r: Vectors, gamma: float, q: Vectors) -> tuple[float, float]:
        real = self.weights.dtype
        return native.update_and_weigh(r.local.view(real), gamma, q.local.view(real), self.weights)


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
