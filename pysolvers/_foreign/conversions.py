"""The borders of arrays on a device, of arrays in the host's memory, and of PETSc."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pysolvers._foreign.border import Border
from pysolvers._foreign.matrices import MatrixFree, SparseArray
from pysolvers._foreign.sparse import Entries, entries_of, is_in_bounds
from pysolvers._foreign.tracking import detached
from pysolvers._foreign.vectors import Vectors


class DeviceBorder(Border):
    def __init__(self, place: Any) -> None:
        self.place = place

    def take(self, value: Any) -> Any:
        if entries := entries_of(detached(value)):
            self._check_place(entries.values)
            return self.take_sparse(entries)
        if is_array(value):
            if not value.ndim:
                return type(self.place)(value).fetch(detached(value))[()]
            self._check_place(value)
            return self.take_dense(detached(value))
        if hasattr(value, "matvec") and not type(value).__module__.startswith("pysolvers"):
            return self.take_operator(value, self._dtype_of(value))
        return value

    def _check_place(self, array: Any) -> None:
        other = type(self.place)(array)
        if other.xp is not self.place.xp or other.device != self.place.device:
            raise ValueError(
                f"the arguments are not all arrays of one library on one device: one is a "
                f"{type(array).__name__} on {other.device}, and the first is on {self.place.device}"
            )

    def _dtype_of(self, operator: Any) -> Any:
        dtype = getattr(operator, "dtype", None)
        if dtype is None or isinstance(dtype, np.dtype):
            return np.dtype(dtype)
        return self.place.dtype_of(operator)

    def take_dense(self, array: Any) -> Any:
        return Vectors(array, self.place, -array.ndim)

    def take_sparse(self, entries: Entries) -> Any:
        return SparseArray(entries, self.place)

    def take_operator(self, operator: Any, dtype: Any) -> Any:
        return MatrixFree(operator, self.place, dtype)

    def give(self, array: Any) -> Any:
        if isinstance(array, Vectors):
            return array.local
        return array if sp.issparse(array) else self.place.send(array)


class ViewBorder(DeviceBorder):
    """For arrays in the host's memory, which the native kernels read where they lie."""

    def take_dense(self, array: Any) -> Any:
        view = self.place.fetch(array) if hasattr(array, "resolve_conj") else np.from_dlpack(array)
        view.flags.writeable = False
        return view

    def take_sparse(self, entries: Entries) -> Any:
        values = self.take_dense(entries.values)
        if compressed := entries.compressed():
            return sp.csr_array((values, *map(self.take_dense, compressed)), entries.shape)
        rows, columns = map(self.take_dense, entries.coordinates())
        if not (used := is_in_bounds(rows, columns, entries.shape)).all():
            values, rows, columns = values[used], rows[used], columns[used]
        return sp.coo_array((values, (rows, columns)), entries.shape)

    def take_operator(self, operator: Any, dtype: Any) -> Any:
        if isinstance(operator, LinearOperator):
            return operator
        return LinearOperator(
            tuple(operator.shape), lambda x: self.take(operator.matvec(self.give(x))), dtype=dtype
        )

    def call(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        result = super().call(function, args, options)
        if not hasattr(result, "tocsr"):
            return result
        # on_pattern returns the format and pattern of its argument.
        pattern = next(filter(None, map(entries_of, (*args, *options.values()))), None)
        if pattern is None:
            return result
        rows, columns = map(self.take_dense, pattern.coordinates())
        used, values = is_in_bounds(rows, columns, pattern.shape), np.zeros(len(rows), result.dtype)
        if used.any():
            values[used] = result.tocsr()[rows[used], columns[used]]
        return pattern.like(self.give(values))


class PetscBorder(Border):
    def __init__(self, example: Any) -> None:
        from pysolvers._foreign.petsc import Layout  # petsc4py is optional

        self.place = Layout(example)

    def call(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        settings = [v for v in (*args, *options.values()) if isinstance(v, str | int | float)]
        first = self.place.comm.bcast(repr(settings))
        with self.place.together():
            if repr(settings) != first:
                raise ValueError(f"the ranks' arguments differ: {first} and {settings}")
        return super().call(function, args, options)

    def guarded(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> None:
            given = self.outward(args)
            with self.place.deferring():
                callback(*given)

        return call

    def take(self, value: Any) -> Any:
        if type(value) is list and value and all(map(is_petsc, value)):
            return np.stack([self.place.take(vec) for vec in value]).T
        return self.place.take(value) if is_petsc(value) else value

    def give(self, array: Any) -> Any:
        return self.place.give(array) if isinstance(array, Vectors) else array


def is_petsc(value: Any) -> bool:
    return type(value).__module__.startswith("petsc4py") or hasattr(value, "getOwnershipRanges")


def is_array(value: Any) -> bool:
    has_interface = hasattr(value, "__array_namespace__") or hasattr(value, "resolve_conj")
    return (has_interface or type(value).__module__ == "cupy") and not isinstance(
        value, np.ndarray | np.generic
    )
