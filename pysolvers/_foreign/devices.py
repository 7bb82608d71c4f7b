"""The place of an array-API library's arrays on one device."""

import functools
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from pysolvers._foreign import kernels
from pysolvers._foreign.vectors import Vectors
from pysolvers._types import Array, DType
from pysolvers._vectors import Host

DTYPES = [np.dtype(code) for code in "dfDF?bhilBe"]


class Device(Host):
    kernels: Any = kernels
    has_matrices = True  # a two-dimensional array can stand for one

    def __init__(self, example: Any) -> None:
        self.xp = array_api_compat.array_namespace(example)
        self.device = array_api_compat.device(example)
        self.is_mutable = not array_api_compat.is_jax_namespace(self.xp)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.xp.zeros(0, device=self.device),)

    @functools.cached_property
    def _dtypes(self) -> dict[DType, Any]:
        return {
            dtype: getattr(self.xp, dtype.name) for dtype in DTYPES if hasattr(self.xp, dtype.name)
        }

    def dtype_of(self, local: Any) -> DType:
        for dtype, own in self._dtypes.items():
            if local.dtype == own:
                return dtype
        raise TypeError(
            f"arrays of {local.dtype} are not supported. Convert to float32 or float64."
        )

    def cast(self, local: Any, dtype: DType, copy: bool) -> Any:
        if not copy and local.dtype == self._dtypes[dtype]:
            return local
        return self.xp.astype(local, self._dtypes[dtype])

    # Between the host and the device

    def send(self, array: Array, axis: int | None = None) -> Any:
        """Return a host array here. If it has the long `axis`, return this rank's part."""
        return self.xp.asarray(np.array(array, order="C"), device=self.device)

    def fetch(self, local: Any) -> Array:
        """Return a small array on the host."""
        if array_api_compat.is_cupy_array(local):
            return local.get()
        if array_api_compat.is_torch_array(local):
            return local.numpy(force=True)
        if array_api_compat.is_jax_array(local):
            return np.array(local)
        return np.from_dlpack(self.xp.asarray(local, device=self._default_device), copy=True)

    @functools.cached_property
    def _default_device(self) -> Any:
        return self.xp.__array_namespace_info__().default_device()

    def adopt(self, array: Any) -> Any:
        if isinstance(array, Vectors):
            return array
        return Vectors(self.send(array, -array.ndim), self, -array.ndim)

    def on_host(self, vectors: Any) -> Array:
        return self.fetch(vectors.local)

    # New vectors

    def zeros(self, n: int, dtype: DType) -> Any:
        return Vectors(self._zeros((n,), dtype), self)

    def empty_rows(self, count: int, n: int, dtype: DType) -> Any:
        return Vectors(self._zeros((count, n), dtype), self)

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return self.xp.zeros(shape, dtype=self._dtypes[dtype], device=self.device)

    def generate(self, n: int, make: Callable[[int, int], Array]) -> Any:
        return Vectors(self.send(make(0, n)), self)

    def operator(self, multiply: Callable[[Array], Array], n: int, dtype: DType, work: int) -> Any:
        return kernels.Operator(multiply, self, n, dtype)

    def diagonal(self, entries: Any, n: int, dtype: DType) -> Any:
        return self.operator(lambda x: entries * x, n, dtype, 0)

    def discard(self, vector: Vectors) -> None:
        """Take note that a product is no longer needed. Array libraries pool their own memory."""

    def rows_in_memory(self, n: int) -> int:
        return 0  # the library reports its own lack of device memory

    # Steps

    def mix(self, y: Vectors, a: float, x: Vectors) -> Vectors:
        """Set y += ax."""
        if array_api_compat.is_torch_namespace(self.xp):
            y.local.add_(x.local, alpha=a)
        else:
            y.local += float(a) * x.local
        return y

    def mix_and_square(self, y: Vectors, a: float, x: Vectors) -> Any:
        """Set y += ax, and start ‖y‖²."""
        return self.start_dot(self.mix(y, a, x), y)

    def step_forward(self, x: Vectors, gamma: float, p: Vectors, beta: float, z: Vectors) -> None:
        """Set x += γp and p = z + βp."""
        self.mix(x, gamma, p)
        if array_api_compat.is_torch_namespace(self.xp):
            self.xp.add(z.local, p.local, alpha=beta, out=p.local)
        else:
            p.local *= beta
            p.local += z.local

    def start_dot(self, x: Vectors, y: Vectors) -> Any:
        """Return Re xᴴy in a form that needs no wait, for `finish_dots`."""
        left, right = (self.xp.reshape(vectors.local, (-1,)) for vectors in (x, y))
        return left.vdot(right) if hasattr(left, "vdot") else self.xp.vecdot(left, right)

    def finish_dots(self, dots: list[Any]) -> list[float]:
        """Return their values, after a single wait."""
        return self.fetch(self.xp.stack(dots) if len(dots) > 1 else dots[0]).real.ravel().tolist()

    def outer(self, left: Vectors, right: Vectors) -> Any:
        """Return the dense left·rightᴴ."""
        if not self.has_matrices:
            raise TypeError("no rank can hold the dense matrix. Use on_pattern or contract.")
        dtype = np.result_type(left.dtype, right.dtype)
        return Vectors(left.astype(dtype).local @ right.astype(dtype).conj().local.T, self, -2)

    # What loses the long axis

    def whole_length(self, length: int) -> int:
        return length

    def own_part(self, index: int) -> slice:
        return slice(index, index + 1)

    def total(self, local: Any) -> Array:
        return self.fetch(local)

    def reduce(self, local: Any, how: str, axis: int | None, keepdims: bool) -> Array:
        return self.fetch(getattr(self.xp, how)(local, axis=axis, keepdims=keepdims))

    def entries(self, local: Any, indices: Array, axis: int) -> Array:
        return self.fetch(self.xp.take(local, self.send(indices), axis=local.ndim + axis))

    def first_true(self, rows: Any) -> Array:
        return self.fetch(self.xp.argmax(self.xp.astype(rows, self.xp.int8), axis=1))

    def qr(self, columns: Any) -> tuple[Any, Array]:
        q, r = self.xp.linalg.qr(columns)
        return q, self.fetch(r)
