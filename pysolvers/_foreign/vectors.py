"""Long vectors that behave as NumPy arrays do, without ever becoming one.

One axis is the long one, of length N. A result that still has it stays in its place. A result
that has lost it, such as an inner product, is small, and comes back as a NumPy array that is the
same on every rank. So the code above the kernels is written once, for NumPy.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pysolvers._types import Array, DType

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": operator.abs,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
}


class Vectors(NDArrayOperatorsMixin):
    """One vector, or several in rows or in columns. `axis`, the long one, counts from the end."""

    def __init__(self, local: Any, place: Any, axis: int = -1) -> None:
        self.local, self.place, self.axis = local, place, axis

    def _with(self, local: Any, axis: int | None = None) -> "Vectors":
        return Vectors(local, self.place, axis or self.axis)

    @property
    def dtype(self) -> DType:
        return self.place.dtype_of(self.local)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = list(self.local.shape)
        shape[self.axis] = self.place.whole_length(shape[self.axis])
        return tuple(shape)

    @property
    def ndim(self) -> int:
        return self.local.ndim

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def T(self) -> "Vectors":
        return self if self.ndim == 1 else self._with(self.local.T, -3 - self.axis)

    @property
    def real(self) -> "Vectors":
        return self._with(self.place.xp.real(self.local)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> "Vectors":
        xp = self.place.xp
        return self._with((xp.imag if self.dtype.kind == "c" else xp.zeros_like)(self.local))

    def conj(self) -> "Vectors":
        return self._with(self.place.xp.conj(self.local)) if self.dtype.kind == "c" else self

    def copy(self) -> "Vectors":
        return self.astype(self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> "Vectors":
        return self._with(self.place.cast(self.local, np.dtype(dtype), copy))

    def clip(self, low: float) -> "Vectors":
        return self._with(self.place.xp.clip(self.local, min=low))

    def reshape(self, *shape: Any) -> "Vectors":
        """Add or drop an axis of length 1."""
        shape = shape[0] if isinstance(shape[0], tuple) else shape
        if len(shape) == self.ndim:
            return self
        if len(shape) == 1:
            return self[:, 0] if self.axis == -2 else self[0]
        return self[:, None] if shape[0] == len(self) else self[None]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise TypeError("this needs NumPy arrays, and does not copy vectors from a device or rank")

    def _full_key(self, key: Any) -> tuple[list[Any], int]:
        """Return an index for every axis, and the position of the long axis's."""
        parts = list(key) if isinstance(key, tuple) else [key]
        parts += [slice(None)] * (self.ndim - sum(part is not None for part in parts))
        positions = [at for at, part in enumerate(parts) if part is not None]
        for at, length in zip(positions, self.local.shape, strict=True):
            if isinstance(parts[at], slice) and at != positions[self.axis]:
                span = range(length)[parts[at]]  # the standard leaves slices past the end undefined
                parts[at] = slice(span.start, span.stop) if span else slice(0, 0)
        return parts, positions[self.axis]

    def __getitem__(self, key: Any) -> Any:
        parts, long = self._full_key(key)
        if not isinstance(parts[long], slice):
            wanted, parts[long] = np.unique(parts[long], return_inverse=True)
            return self.place.entries(self.local, wanted, self.axis)[tuple(parts)]
        for at, part in enumerate(parts):
            if isinstance(part, np.ndarray):
                indices = self.place.send(np.arange(self.shape[at])[part])
                return self._with(self.place.xp.take(self.local, indices, axis=at))
        axis = -1 - sum(part is None or isinstance(part, slice) for part in parts[long + 1 :])
        if self.place.is_mutable:
            return self._with(self.local[tuple(parts)], axis)
        return _View(self, tuple(parts), axis)

    def __setitem__(self, key: Any, value: Any) -> None:
        parts, long = self._full_key(key)
        if not isinstance(parts[long], slice):
            parts[long] = self.place.own_part(int(parts[long]))
        self._store(tuple(parts), self._operand(value, self.dtype))

    def _store(self, key: tuple[Any, ...], local: Any) -> None:
        if self.place.is_mutable:
            self.local[key] = local
        else:
            self.local = self.local.at[key].set(local)

    def _operand(self, value: Any, dtype: DType) -> Any:
        if isinstance(value, Vectors):
            return self.place.cast(value.local, dtype, False)
        if np.ndim(value):
            return self.place.send(np.asarray(value, dtype), self.axis)
        return _as_number(value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        name = ufunc.__name__
        dtype = np.result_type(*(x.dtype if np.ndim(x) else _as_number(x) for x in inputs))
        if name == "matmul":
            return _matmul(self, inputs[0], inputs[1], dtype)
        function = OPERATORS.get(name) or getattr(self.place.xp, name)
        like = next(x for x in (*inputs, self) if isinstance(x, Vectors))
        result = like._with(function(*(like._operand(x, dtype) for x in inputs)))
        if out is None:
            return result
        out[0][:] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        implementation = FUNCTIONS.get(function)
        return implementation(*args, **options) if implementation else NotImplemented

    def _reduce(self, how: str, axis: int | None, keepdims: bool = False) -> Any:
        if axis is not None and axis % self.ndim != self.axis % self.ndim:
            return self._with(getattr(self.place.xp, how)(self.local, axis=axis), -1)
        return self.place.reduce(self.local, how, axis, keepdims)[()]

    def sum(self, axis: int | None = None) -> Any:
        return self._reduce("sum", axis)

    def mean(self) -> Any:
        return self.sum() / self.size

    def max(self, axis: int | None = None, keepdims: bool = False, initial: float = 0) -> Any:
        return self._reduce("max", axis, keepdims) if self.size else np.zeros(self.shape).sum(axis)

    def min(self) -> Any:
        return -(-self).max()

    def any(self) -> bool:
        return bool(self.size and (self != 0).astype(np.int8).max())

    def all(self) -> bool:
        return not (self == 0).any()

    def argmax(self, axis: int) -> Array:
        """Return the first true entry of each row of booleans."""
        return self.place.first_true(self.local)


class _View(Vectors):
    """Part of an immutable array, which reads from and writes to its parent as a view would."""

    def __init__(self, parent: Vectors, key: tuple[Any, ...], axis: int) -> None:
        self.parent, self.key, self.place, self.axis = parent, key, parent.place, axis

    @property
    def local(self) -> Any:
        return self.parent.local[self.key]

    @local.setter
    def local(self, value: Any) -> None:
        self.parent._store(self.key, value)


def _as_number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _matmul(some: Vectors, left: Any, right: Any, dtype: DType) -> Any:
    place = some.place
    if not isinstance(left, Vectors):
        return (right.T @ left.T).T
    if left.axis == -2:
        return left._with(left._operand(left, dtype) @ place.send(right.astype(dtype)), -right.ndim)
    right = place.adopt(right)
    return place.total(left._operand(left, dtype) @ right._operand(right, dtype))[()]


def _join(parts: Sequence[Any], axis: int = 0) -> Vectors:
    like = next(part for part in parts if isinstance(part, Vectors))
    dtype = np.result_type(*parts)
    return like._with(like.place.xp.concat([like._operand(p, dtype) for p in parts], axis=axis))


def _filled(fill: str) -> Callable[[Vectors], Vectors]:
    return lambda like: like._with(getattr(like.place.xp, fill)(like.local))


def _where(condition: Vectors, left: Vectors, right: Vectors) -> Vectors:
    dtype = np.result_type(left, right)
    choices = (condition._operand(side, dtype) for side in (left, right))
    return condition._with(condition.place.xp.where(condition.local, *choices))


def _qr(columns: Vectors) -> tuple[Vectors, Array]:
    q, r = columns.place.qr(columns.local)
    return columns._with(q), r


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.concatenate: _join,
    np.empty_like: _filled("empty_like"),
    np.hstack: lambda parts: _join(parts, 1),
    np.linalg.norm: lambda x, axis=None: np.sqrt((abs(x) ** 2).sum(axis)),
    np.linalg.qr: _qr,
    np.ndim: lambda x: x.ndim,
    np.ones_like: _filled("ones_like"),
    np.ptp: lambda x: x.max() - x.min(),
    np.result_type: lambda *parts: np.result_type(*(getattr(x, "dtype", x) for x in parts)),
    np.stack: lambda rows: _join([row[None] for row in rows]),
    np.vstack: _join,
    np.where: _where,
    np.zeros_like: _filled("zeros_like"),
}
