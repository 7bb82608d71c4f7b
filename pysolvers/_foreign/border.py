"""Where another library's objects enter a call, and where its results leave in that form."""

import enum
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pysolvers._errors import ConvergenceError
from pysolvers._foreign.vectors import Vectors


class Border:
    """Converts the arguments of a call, and its results."""

    def take(self, value: Any) -> Any:
        raise NotImplementedError

    def give(self, array: Any) -> Any:
        raise NotImplementedError

    def call(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        args, options = self.inward(args), {k: self.inward(v) for k, v in options.items()}
        try:
            return self.outward(function(*args, **options))
        except ConvergenceError as error:
            error.result = self.outward(error.result)
            raise

    def inward(self, value: Any) -> Any:
        if type(value) is Exported:
            return value._inner
        if type(value) is tuple:
            return tuple(map(self.inward, value))
        taken = self.take(value)
        is_callback = callable(taken) and not (hasattr(taken, "shape") or isinstance(taken, type))
        return self.guarded(taken) if is_callback else taken

    def guarded(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: self.inward(callback(*self.outward(args)))

    def outward(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.outward, value))
        if isinstance(value, Vectors | np.ndarray) or sp.issparse(value):
            return self.give(value)
        if inspect.ismethod(value):
            return functools.wraps(value)(lambda *args, **options: self.call(value, args, options))
        is_own = type(value).__module__.startswith("pysolvers") or isinstance(value, LinearOperator)
        return Exported(value, self) if is_own and not isinstance(value, enum.Enum) else value


class Exported:
    """A result whose attributes and methods give and take another library's objects."""

    def __init__(self, inner: Any, border: Border) -> None:
        self._inner, self._border = inner, border

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._border.outward(getattr(self._inner, name))

    def __dir__(self) -> list[str]:
        return dir(self._inner)

    def __repr__(self) -> str:
        return repr(self._inner)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Exported, (self._inner, self._border)

    def __matmul__(self, other: Any) -> Any:
        return self._border.call(self._inner.dot, (other,), {})

    def __add__(self, other: Any) -> Any:
        return self._border.call(self._inner.__add__, (other,), {})

    def __rmul__(self, other: Any) -> Any:
        return self._border.call(self._inner.__rmul__, (other,), {})

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._inner)

    def __getitem__(self, index: int) -> Any:
        return self._border.outward(self._inner[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._border.outward, self._inner)
