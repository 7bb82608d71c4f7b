"""Where vectors live, and norms that neither overflow nor depend on the thread count."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pysolvers._kernels import native
from pysolvers._types import Array, DType


class Host:
    """The place of NumPy's arrays. `pysolvers._foreign` has the others."""

    kernels: Any = native

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "HOST"

    def zeros(self, n: int, dtype: DType) -> Array:
        return np.zeros(n, dtype)

    def empty_rows(self, count: int, n: int, dtype: DType) -> Array:
        return native.empty_rows(count, n, dtype)

    def generate(self, n: int, make: Callable[[int, int], Array]) -> Array:
        """Return the vectors, in rows, whose entries from start to stop `make` gives."""
        return make(0, n)

    def probe(self, n: int, dtype: DType, seed: int = 1) -> Array:
        """Return a fixed vector that looks random."""
        return self.generate(n, lambda start, stop: native.probe(start, stop, dtype, seed))

    def generators(self, rng: np.random.Generator) -> tuple[np.random.Generator, ...]:
        """Return one generator that all ranks share, and one for this rank's entries."""
        return rng, rng

    def operator(self, multiply: Callable[[Array], Array], n: int, dtype: DType, work: int) -> Any:
        """Wrap a function from one vector to a new one."""

        def multiply_rows(rows: Array) -> Array:
            if len(rows) == 1:  # np.stack would cost as much as a small solve
                return np.ascontiguousarray(multiply(rows[0]))
            return np.stack([*map(multiply, rows)])

        return native.Callback(multiply_rows, n, dtype, work)

    def diagonal(self, entries: Any, n: int, dtype: DType) -> Any:
        """Return the operator that multiplies by these entries, or by one number."""
        values = native.empty_rows(1, n, dtype)
        values[0] = entries
        return native.Diagonals(values, [0])

    def adopt(self, array: Any) -> Any:
        """Return an array, whose first axis is the long one, in this place."""
        return array

    def on_host(self, vectors: Any) -> Array:
        return vectors

    def rows_in_memory(self, n: int) -> int:
        """Return how many of a vector's n entries take up this machine's memory."""
        return n

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which an error on any rank is raised on all."""
        return contextlib.nullcontext()


HOST = Host()


def place_of(value: Any) -> Host:
    """Return the place of vectors or of an operator."""
    return getattr(value, "place", HOST)


def on_host(array: Any) -> Array:
    return place_of(array).on_host(array)


def real_dot(x: Array, y: Array) -> float:
    """Return Re xᴴy of contiguous vectors."""
    return place_of(x).kernels.real_dot(x, y)


def combine_rows(rows: Array, weights: Array) -> Array:
    """Return weights @ rows, for real weights."""
    return place_of(rows).kernels.combine_rows(rows, weights)


@functools.cache
def epsilon(dtype: DType) -> float:
    return float(np.finfo(dtype).eps)


def power_of_two(size: float, dtype: DType) -> float:
    """Return a scale near `size` by which `dtype` multiplies and divides exactly."""
    limit = 1000 if epsilon(dtype) < 1e-10 else 120
    return math.ldexp(1.0, max(-limit, min(math.frexp(size)[1], limit)))


def norm(vector: Array) -> float:
    """Return the 2-norm of a contiguous vector."""
    squared = real_dot(vector, vector)
    if (1e-280 if epsilon(vector.dtype) < 1e-10 else 1e-25) < squared < math.inf:
        return math.sqrt(squared)
    largest = float(np.abs(vector).max(initial=0))
    if not 0 < largest < math.inf:
        return largest
    scale = power_of_two(largest, vector.dtype)
    scaled = vector * (1 / scale)
    return scale * math.sqrt(real_dot(scaled, scaled))


def row_norms(rows: Array) -> Array:
    return np.array([norm(row) for row in rows])


def inner(x: Array, y: Array) -> complex:
    """Return xᴴy of contiguous vectors: a float if they are real."""
    if x.dtype.kind == "c":
        return complex(real_dot(x, y), real_dot(1j * x, y))
    return real_dot(x, y)


def normalised(vector: Array) -> Array:
    size = norm(vector)
    scale = power_of_two(size, vector.dtype)
    return vector * (1 / scale) * (scale / size)


def adjoint(array: Array) -> Array:
    return array.conj().T
