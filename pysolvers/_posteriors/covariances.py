"""Covariances that are never formed: each can multiply, give entries and draw samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pysolvers._eigen.functions import square_root_times
from pysolvers._foreign.matrices import AnywhereOperator
from pysolvers._foreign.vectors import Vectors
from pysolvers._inputs.arrays import as_array
from pysolvers._inputs.given import Given
from pysolvers._posteriors.spans import Span, overlaps
from pysolvers._types import Array, DType
from pysolvers._vectors import epsilon, on_host

ENTRIES_PER_CHUNK = 2**22


def squared_rows(matrix: Array) -> Array:
    """Return the squared norm of each row."""
    if isinstance(matrix, Vectors):
        return (abs(matrix) ** 2).sum(axis=1)
    return np.einsum("ij,ij->i", matrix.conj(), matrix).real


class Hermitian(AnywhereOperator):
    """A Hermitian operator whose subclass defines `apply_block`."""

    def __init__(self, n: int, dtype: DType) -> None:
        super().__init__(dtype, (n, n))
        self.n = n

    def _adjoint(self) -> "Hermitian":
        return self

    def entries(self, rows: Array, columns: Array) -> Array:
        """Return the entries at these pairs of indices."""
        needed, places = np.unique(columns, return_inverse=True)
        result, width = np.empty(len(rows), self.dtype), max(1, ENTRIES_PER_CHUNK // self.n)
        for start in range(0, len(needed), width):
            chunk = needed[start : start + width]
            here = (places >= start) & (places < start + width)
            result[here] = (self @ self._units(chunk))[rows[here], places[here] - start]
        return result

    def _units(self, indices: Array) -> Array:
        units = np.zeros((self.n, len(indices)), self.dtype)
        units[indices, np.arange(len(indices))] = 1
        return units


class Covariance(Hermitian):
    """A positive semi-definite LLᴴ. `size` is roughly its norm before any conditioning."""

    size = 0.0

    @property
    def root_widths(self) -> tuple[int, int]:
        """The columns of L: one for each entry of a long vector, and then a few more."""
        return self.n, 0

    def root(self, noise: Array, more: Array) -> Array:
        """Return L times the two parts of the noise."""
        raise NotImplementedError

    def variances(self, indices: Array) -> Array:
        return self.entries(indices, indices).real.clip(0)

    def diagonal(self) -> Array:
        """Return every variance."""
        return self.variances(np.arange(self.n))

    def projected_diagonal(self, C: Any) -> Array | None:
        """Return the diagonal of CΣCᴴ for a stored C, if that needs no product for each row."""
        return None

    def observed(self, span: Span) -> tuple[Array, Callable[[Array], Array]]:
        """Return ΣV for the span's basis V, and a solver for VᴴΣV."""
        images = self @ span.basis if span.basis.size else span.basis
        sizes = np.linalg.norm(span.basis, axis=0)
        values, vectors = np.linalg.eigh(overlaps(span.basis, images) / sizes / sizes[:, None])
        noise = 16 * epsilon(images.dtype) * max(np.abs(values).max(initial=0), self.size)
        if values.min(initial=0) < -1e3 * noise:
            raise ValueError("the prior's covariance is not positive semi-definite")
        kept = values > noise
        return images, FactoredSolve(vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None])


class FactoredSolve:
    """Solves with a matrix whose inverse is factor·factorᴴ."""

    def __init__(self, factor: Array) -> None:
        self.factor = factor

    def __call__(self, vectors: Array) -> Array:
        return self.factor @ overlaps(self.factor, vectors)


class UpdatedSolve:
    """Solves with scale·G + uuᴴ, given a solver for G, by Sherman and Morrison's formula."""

    def __init__(self, solve: Callable[[Array], Array], scale: float, u: Array | None) -> None:
        self.solve, self.scale, self.u = solve, scale, u

    def __call__(self, vectors: Array) -> Array:
        solution = self.solve(vectors) / self.scale
        if self.u is None:
            return solution
        w = self.solve(self.u) / self.scale
        correction = overlaps(self.u, solution) / (1 + overlaps(self.u, w).real)
        return solution - w @ correction


class Diagonal(Covariance):
    """diag(values), plus VVᴴ if a few columns V are given. One value stands for a multiple of I."""

    def __init__(self, values: Array, n: int, dtype: DType, factor: Array | None = None) -> None:
        super().__init__(n, dtype)
        self.is_scalar, self.factor = values.size == 1, factor
        self.values = np.broadcast_to(on_host(values), n) if self.is_scalar else values

    @property
    def root_widths(self) -> tuple[int, int]:
        return self.n, 0 if self.factor is None else self.factor.shape[1]

    def apply_block(self, vectors: Array) -> Array:
        product = (self.values[:1] if self.is_scalar else self.values)[:, None] * vectors
        if self.factor is None:
            return product
        return product + self.factor @ overlaps(self.factor, vectors)

    def entries(self, rows: Array, columns: Array) -> Array:
        entries: Array = self.values[rows] * (rows == columns)
        if self.factor is None:
            return entries
        return entries + np.vecdot(self.factor[columns], self.factor[rows])

    def diagonal(self) -> Array:
        if self.factor is None:
            return self.values
        return self.values + squared_rows(self.factor)

    def projected_diagonal(self, C: Any) -> Array:
        variances = (abs(C) ** 2) @ self.values
        return variances if self.factor is None else variances + squared_rows(C @ self.factor)

    def root(self, noise: Array, more: Array) -> Array:
        samples = np.sqrt(self.values[:1] if self.is_scalar else self.values)[:, None] * noise
        return samples if self.factor is None else samples + self.factor @ more

    def observed(self, span: Span) -> tuple[Array, Callable[[Array], Array]]:
        is_simple = self.is_scalar and self.values[0] > 0 and self.root_widths[1] <= 1
        if not (is_simple and span.basis.size):
            return super().observed(span)
        u = None if self.factor is None else overlaps(span.basis, self.factor)
        return self @ span.basis, UpdatedSolve(span.solve, float(self.values[0]), u)


class Supplied(Covariance):
    """A user's Hermitian matrix or operator."""

    def __init__(self, given: Given) -> None:
        super().__init__(given.n, given.dtype)
        self.given = given
        matrix = given.checked(given.dtype)
        if matrix.fingerprint is None:  # two products test an operator's symmetry
            matrix.times_rows(np.stack([matrix.probe(1), matrix.probe(2)]))
        self.size, self.stored_diagonal = matrix.size, matrix.diagonal()
        self._root: Array | None = None

    def apply_block(self, vectors: Array) -> Array:
        return self.given.times(vectors)

    def entries(self, rows: Array, columns: Array) -> Array:
        if isinstance(self.given.value, LinearOperator) or not len(rows):
            return super().entries(rows, columns)
        return np.asarray(self.given.plain()[rows, columns], self.dtype)

    def root(self, noise: Array, more: Array) -> Array:
        if not isinstance(self.given.value, np.ndarray):
            return square_root_times(self.given, noise)
        if self._root is None:
            values, vectors = np.linalg.eigh(self.given.value.astype(self.dtype))
            if values[0] < -np.sqrt(epsilon(self.dtype)) * values[-1]:
                raise ValueError(f"{self.given.name} is not positive semi-definite")
            self._root = vectors * np.sqrt(values.clip(0))
        return self._root @ noise


class Stretched(Covariance):
    """scale·Σ, plus vvᴴ if a column v is given."""

    def __init__(self, inner: Covariance, scale: float, column: Array | None = None) -> None:
        dtype = inner.dtype if column is None else np.result_type(inner.dtype, column)
        super().__init__(inner.n, dtype)
        self.inner, self.scale, self.size = inner, scale, scale * inner.size
        self.update = Diagonal(np.zeros(1, np.finfo(self.dtype).dtype), inner.n, self.dtype, column)

    @property
    def root_widths(self) -> tuple[int, int]:
        return self.inner.root_widths[0], self.inner.root_widths[1] + 1

    def apply_block(self, vectors: Array) -> Array:
        return self.scale * (self.inner @ vectors) + self.update @ vectors

    def entries(self, rows: Array, columns: Array) -> Array:
        return self.scale * self.inner.entries(rows, columns) + self.update.entries(rows, columns)

    def diagonal(self) -> Array:
        return self.scale * self.inner.diagonal() + self.update.diagonal()

    def projected_diagonal(self, C: Any) -> Array | None:
        inner = self.inner.projected_diagonal(C)
        if inner is None:
            return None
        return self.scale * inner + self.update.projected_diagonal(C)

    def root(self, noise: Array, more: Array) -> Array:
        samples = self.scale**0.5 * self.inner.root(noise, more[1:])
        return samples if self.update.factor is None else samples + self.update.factor @ more[:1]


def stretched(inner: Covariance, scale: float, column: Array) -> Covariance:
    if isinstance(inner, Diagonal) and inner.factor is None:
        values = inner.values[:1] if inner.is_scalar else inner.values
        return Diagonal(scale * values, inner.n, np.result_type(inner.dtype, column), column)
    return Stretched(inner, scale, column)


class Conditioned(Covariance):
    """Σ − ΣV(VᴴΣV)⁻¹VᴴΣ: what is left of Σ once Vᴴx is known."""

    def __init__(self, prior: Covariance, span: Span) -> None:
        super().__init__(prior.n, np.result_type(prior.dtype, span.basis))
        self.prior, self.basis = prior, span.basis
        self.images, self.solve = prior.observed(span)
        self.size = float(prior.values.max()) if isinstance(prior, Diagonal) else prior.size

    @property
    def root_widths(self) -> tuple[int, int]:
        return self.prior.root_widths

    def gain(self, surprises: Array) -> Array:
        """Return how far the mean moves when Vᴴx differs from its prediction by these columns."""
        return self.images @ self.solve(surprises)

    def apply_block(self, vectors: Array) -> Array:
        return self.prior @ vectors - self.gain(overlaps(self.images, vectors))

    def entries(self, rows: Array, columns: Array) -> Array:
        result = self.prior.entries(rows, columns).astype(self.dtype)
        for part in self._chunks(len(rows)):
            result[part] -= self._explained(self.images[rows[part]], self.images[columns[part]])
        return result

    def diagonal(self) -> Array:
        return self._reduced(self.prior.diagonal(), self.images)

    def projected_diagonal(self, C: Any) -> Array | None:
        before = self.prior.projected_diagonal(C)
        return None if before is None else self._reduced(before, C @ self.images)

    def _reduced(self, variances: Array, images: Array) -> Array:
        if isinstance(images, Vectors):  # whose long axis cannot be cut, or solved along
            inverse = self.solve(np.eye(images.shape[1], dtype=self.dtype))
            return (variances - ((images @ inverse) * images.conj()).sum(axis=1).real).clip(0)
        chunks = (images[part] for part in self._chunks(len(images)))
        explained = np.concatenate([self._explained(chunk, chunk).real for chunk in chunks])
        return (variances - explained).clip(0)

    def _explained(self, left: Array, right: Array) -> Array:
        """Return the diagonal of left·(VᴴΣV)⁻¹·rightᴴ."""
        return np.einsum("ij,ji->i", left, self.solve(right.conj().T))

    def _chunks(self, count: int) -> list[slice]:
        step = max(1, ENTRIES_PER_CHUNK // max(self.images.shape[1], 1))
        return [slice(start, start + step) for start in range(0, count, step)]

    def root(self, noise: Array, more: Array) -> Array:
        samples = self.prior.root(noise, more)  # Matheron's rule
        return samples - self.gain(overlaps(self.basis, samples))


class Projected(Covariance):
    """CΣCᴴ."""

    def __init__(self, inner: Covariance, C: Given) -> None:
        super().__init__(C.shape[0], np.result_type(inner.dtype, C.dtype))
        self.inner, self.C, self.transposed = inner, C, C.adjoint()

    @property
    def root_widths(self) -> tuple[int, int]:
        return self.inner.root_widths

    def apply_block(self, vectors: Array) -> Array:
        width = max(1, ENTRIES_PER_CHUNK // self.inner.n)
        chunks = (vectors[:, start : start + width] for start in range(0, vectors.shape[1], width))
        products = [self.C.times(self.inner @ self.transposed.times(chunk)) for chunk in chunks]
        return np.concatenate(products, axis=1)

    def diagonal(self) -> Array:
        if not (self.n and self.C.is_stored):
            return super().diagonal()
        # SciPy sums a sparse matrix's duplicates in place, so it gets a copy.
        C = self.C.plain().copy().astype(self.dtype, copy=False)
        variances = self.inner.projected_diagonal(C)
        return super().diagonal() if variances is None else variances

    def root(self, noise: Array, more: Array) -> Array:
        return self.C.times(self.inner.root(noise, more))


def size_of(value: Any) -> int | None:
    """Return N of a diagonal, matrix or operator, or None for a scalar."""
    shape = value.shape if hasattr(value, "shape") else np.shape(value)
    return int(shape[0]) if len(shape) else None


def as_hermitian(value: Any, n: int, name: str, *, semidefinite: bool = True) -> Covariance:
    """Read a scalar (times I), a diagonal, a matrix or a LinearOperator."""
    if isinstance(value, Covariance) and value.n == n:
        return value
    result: Covariance
    if isinstance(value, LinearOperator) or sp.issparse(value) or np.ndim(value) > 1:
        result = Supplied(Given(value, name, (n, n)))
        diagonal = result.stored_diagonal
    else:
        diagonal = as_array(value, name)
        if diagonal.shape not in ((), (n,)) or diagonal.imag.any():
            raise ValueError(f"{name} must be a real scalar, {n} real numbers or an {n}×{n} matrix")
        result = Diagonal(diagonal.real.copy(), n, diagonal.real.dtype)
    if not semidefinite or diagonal is None:
        return result
    if diagonal.real.min() < -1e-6 * np.abs(diagonal).max():
        raise ValueError(f"{name} is not positive semi-definite: it has a negative variance")
    if isinstance(result, Diagonal):
        result = Diagonal(diagonal.real.clip(0), n, result.dtype)
    return result
