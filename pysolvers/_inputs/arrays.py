"""Numbers, vectors and dtypes."""

import math
import numbers
import operator
from typing import Any

import numpy as np
import scipy.sparse as sp

from pysolvers._foreign.tracking import detached
from pysolvers._foreign.vectors import Vectors
from pysolvers._inputs.indices import check_indices
from pysolvers._types import Array, DType
from pysolvers._vectors import on_host

FLOAT64 = np.dtype(np.float64)
_WORKING_DTYPES: dict[str, DType] = {
    "e": np.dtype(np.float32),
    "f": np.dtype(np.float32),
    "d": FLOAT64,
    "F": np.dtype(np.complex64),
    "D": np.dtype(np.complex128),
    **dict.fromkeys("?" + np.typecodes["AllInteger"], FLOAT64),
}


def working_dtype(dtype: DType, name: str) -> DType:
    """Return the one of the four supported dtypes that holds `dtype`."""
    if dtype.char not in _WORKING_DTYPES:
        raise TypeError(
            f"{name} has dtype {dtype}. Convert it to float32, float64, complex64 or complex128."
        )
    return _WORKING_DTYPES[dtype.char]


def is_sparse(value: Any) -> bool:
    return sp.issparse(value)


def with_field_of(dtype: DType, other: DType) -> DType:
    """Return `dtype`, made complex if `other` is, at its own precision."""
    return np.promote_types(dtype, np.complex64) if other.kind == "c" else dtype


def as_numeric(value: Any, name: str) -> Any:
    """Return a dense array in its own dtype and layout."""
    if type(value) is np.ndarray or isinstance(value, Vectors):
        return value
    if is_sparse(value):
        check_indices(value, name)
        return np.asarray(value.toarray())
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them first.")
    try:
        return np.asarray(detached(value))
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def as_number_array(value: Any, name: str) -> Any:
    """Return `as_numeric(value)`, unless NumPy could only wrap the value as one object."""
    array = as_numeric(value, name)
    if array.ndim == 0 and array.dtype.kind in "OUS" and array is not value:
        raise TypeError(f"{name} must be an array of numbers, not {type(value).__name__}")
    return array


def as_array(value: Any, name: str) -> Array:
    """Return a finite, aligned, C-ordered array of a working dtype. It may be the caller's own."""
    array = as_number_array(value, name)
    array = contiguous(array, working_dtype(array.dtype, name))
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return array


def contiguous(array: Array, dtype: Any = None) -> Array:
    if isinstance(array, Vectors):
        return array.astype(dtype or array.dtype, copy=False)
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def narrowed(array: Array, dtype: DType, name: str) -> Array:
    """Return a finite array in `dtype`, which may have less range than its own."""
    loses_range = array.dtype.kind in "fc" and not np.can_cast(array.dtype, dtype)
    if loses_range and np.abs(array).max(initial=0) > np.finfo(dtype).max:
        raise ValueError(f"{name} is not finite in {dtype}, the dtype of the problem")
    return contiguous(array, dtype)


def as_vector(value: Any, n: int, name: str) -> Array:
    array = as_array(value, name)
    if array.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} has shape {array.shape}, but ({n},) or ({n}, 1) is needed")
    return array.reshape(n)


def as_real(value: Any, name: str) -> float:
    if type(value) is not float and not isinstance(value, numbers.Real):
        array = on_host(as_numeric(value, name))
        if array.size != 1 or array.dtype.kind not in "biufc" or array.imag.any():
            raise TypeError(f"{name} must be a real number, not {value!r}")
        value = array.real.item()
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def as_positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    number = as_real(value, name)
    if number < 0 or (number == 0 and not or_zero):
        raise ValueError(f"{name} must be positive{' or zero' * or_zero}, not {value}")
    return number


def as_tolerance(value: Any, name: str) -> float:
    """Return a number from zero to infinity. As in SciPy, anything else is a ValueError."""
    if (
        value is None
        or isinstance(value, str)
        or (type(value) is not float and np.ndim(value) > 0 and len(value) > 1)
    ):
        raise ValueError(f"{name} must be a non-negative number, not {value!r}")
    return math.inf if value == math.inf else as_positive(value, name, or_zero=True)


def as_count(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return count


def as_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
