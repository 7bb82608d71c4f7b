"""The parts of a linear system, brought to one dtype and one order."""

from typing import Any, NamedTuple

import numpy as np

from pysolvers._inputs.arrays import as_array, contiguous, narrowed, with_field_of
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.order import Order
from pysolvers._types import Array, DType
from pysolvers._vectors import place_of


class System(NamedTuple):
    """Right-hand sides and first iterates lie in rows. `shape` is that of the user's b."""

    A: Matrix
    b: Array
    x0: Array | None
    shape: tuple[int, ...]


def as_columns(value: Any, n: int, name: str, count: int | None = None) -> Array:
    """Return an array of shape (n,) or (n, count), as given."""
    array = as_array(value, name)
    if (
        array.ndim not in (1, 2)
        or len(array) != n
        or array.size == 0
        or (count is not None and array.size != n * count)
    ):
        wanted = f"({n},) or ({n}, {count or 'k'})" if count in (None, 1) else f"({n}, {count})"
        raise ValueError(f"{name} has shape {array.shape}, but {wanted} is needed")
    return array


def as_like(value: Any, like: Array, name: str) -> Array:
    """Return columns of the shape and place of `like`."""
    n, count = like.shape
    return place_of(like).adopt(as_columns(value, n, name, count)).reshape(n, count)


def inner_rows(columns: Array, A: Matrix) -> Array:
    return A.order.inward(contiguous(A.place.adopt(columns).reshape(A.n, -1).T, A.dtype))


def as_system(
    A: Given, b: Any, x0: Any, dtype: DType, order: Order | None, count: int | None = None
) -> System:
    """b can raise the precision of `dtype`, and any complex part makes the system complex."""
    b = as_columns(b, A.n, "b", count)
    dtype = np.promote_types(dtype, b.dtype)
    if x0 is not None:
        x0 = as_columns(x0, A.n, "x0", b.size // A.n)
        dtype = with_field_of(dtype, x0.dtype)
        x0 = narrowed(x0, dtype, "x0")
    matrix = A.checked(dtype, order=order, place=place_of(b))
    return System(
        matrix, inner_rows(b, matrix), None if x0 is None else inner_rows(x0, matrix), b.shape
    )
