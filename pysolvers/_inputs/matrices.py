"""Matrices, checked and made ready for the kernels."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from pysolvers._inputs.arrays import FLOAT64, narrowed
from pysolvers._inputs.base import Matrix, asymmetry_of
from pysolvers._inputs.callbacks import GuardedOperator
from pysolvers._inputs.memory import require_memory
from pysolvers._inputs.order import AS_GIVEN, Order
from pysolvers._inputs.sparse import Rows, as_rows
from pysolvers._inputs.symmetry import (
    MAX_OPERATOR_ERROR,
    MAX_STORED_ASYMMETRY,
    build_asymmetry_error,
    inspect_matvecs,
)
from pysolvers._kernels import native
from pysolvers._kernels.rows import RowKernels
from pysolvers._types import Array, DType
from pysolvers._vectors import (
    HOST,
    Host,
    epsilon,
    norm,
    real_dot,
)

if TYPE_CHECKING:
    from pysolvers._inputs.given import Given

__all__ = [
    "DenseMatrix",
    "Matrix",
    "MatrixElsewhere",
    "OperatorMatrix",
    "Renumbered",
    "SparseMatrix",
    "StoredMatrix",
    "asymmetry_of",
]

# Converting smaller matrices costs more than it saves.
MIN_ENTRIES_TO_CONVERT = 1000
# One triangle stands for the whole if they differ by this many eps, and the whole outgrows a cache.
# The triangle's complex product is the faster one well before that.
TRIANGLE_ASYMMETRY, MIN_BYTES_FOR_TRIANGLE = 16, {"f": 2**22, "c": 2**17}
# A guess at what an operator's product costs, in bytes streamed: fixed, and in vectors.
OPERATOR_CALL_WORK, OPERATOR_WEIGHT = 1_000_000, 32
COLUMNS_PER_BLOCK = 32
# Under this ratio of row norms, an estimate of ‖A − Aᴴ‖/‖A‖ speaks for every row.
MAX_UNIFORM_RATIO = 100


class StoredMatrix(Matrix):
    """A matrix whose entries can be read. One product with a fixed vector checks them all."""

    asymmetry: float = 0.0
    fingerprint: Array
    row_kernels: RowKernels
    row_norm_matvecs, residual_matvecs, has_exact_residual = 0, 1, True
    _row_norm_bounds: Array | None = None

    def compute_row_norms(self, column_scales: Array | None = None) -> Array:
        scales = np.ones(self.n) if column_scales is None else column_scales
        return self.row_kernels.multiply_magnitudes(scales)

    def get_row_norm_bounds(self) -> Array:
        if self._row_norm_bounds is None:
            self._row_norm_bounds = np.maximum(np.abs(self.diagonal()), np.abs(self.fingerprint))
        return self._row_norm_bounds

    def compute_accurate_residual(self, x: Array, b: Array) -> Array:
        """Return b − Ax, correctly rounded."""
        with np.errstate(over="ignore"):
            return self.row_kernels.compute_residual(x, b).astype(self.dtype, copy=False)

    def inspect(self, given: "Given", probe: Array, product: Array) -> None:
        self.name, self.source = given.name, given.source
        self._size = norm(product) / norm(probe)
        self.fingerprint = product
        if not np.isfinite(self._size):
            raise ValueError(
                f"{self.name} contains NaN or infinity, or entries so large that products overflow"
            )

    def diagonal(self) -> Array:
        raise NotImplementedError

    def entries(self) -> Any:
        """Return a double-precision array or canonical CSR array, which must not be changed."""
        raise NotImplementedError

    def check_symmetry(self, probe: Array, mismatch: float, least_row_norm: float) -> float:
        """Refuse an asymmetric matrix. Return the most that a row differs from its column.

        `mismatch` bounds the entries of (A − Aᴴ)·probe, with their rounding. Where that is small
        even for the smallest row, the rows need no pass of their own.
        """
        worst = self.asymmetry
        negligible = min(MAX_STORED_ASYMMETRY, 1e8 * epsilon(self.dtype))
        if worst <= MAX_STORED_ASYMMETRY and mismatch > negligible * least_row_norm:
            norms, multiply = self.measure_row_norms(), self.row_kernels.multiply_skew_part
            worst = max(worst, float((np.abs(multiply(probe)) / norms).max()))
            if worst > MAX_STORED_ASYMMETRY:
                # The rounding error of entry (i, j) follows the geometric mean of both rows' norms.
                scales = 1 / np.sqrt(norms, dtype=FLOAT64)
                self._refuse_asymmetry(float(np.abs(scales * multiply(scales * probe)).max()))
        self._refuse_asymmetry(self.asymmetry)
        return worst

    def _refuse_asymmetry(self, asymmetry: float) -> None:
        if asymmetry > MAX_STORED_ASYMMETRY:
            inspection = inspect_matvecs(self.__matmul__, self.probe(1), self.probe(2))
            raise build_asymmetry_error(self.name, asymmetry, inspection, self.entries())


class DenseMatrix(StoredMatrix):
    def __init__(self, given: "Given", dtype: DType, symmetric: bool) -> None:
        array = given.value
        # A real symmetric matrix in Fortran order is its own C-ordered copy.
        if symmetric and dtype.kind == "f" and array.flags.fnc:
            if self._adopt(given, array.T, dtype, symmetric):
                return
            self.measured_row_norms = self._row_norm_bounds = None
        self._adopt(given, array, dtype, symmetric)

    def _adopt(self, given: "Given", array: Array, dtype: DType, symmetric: bool) -> bool:
        """Check the array, and return whether its triangles agree to rounding."""
        if array.dtype != dtype or not array.flags.c_contiguous:
            require_memory(f"A contiguous {dtype} copy of {given.name}", array.size, dtype)
        self.array = narrowed(array, dtype, given.name)
        self.whole, self.row_kernels = native.Dense(self.array), RowKernels(self.array)
        super().__init__(self.whole)
        probe = HOST.probe(given.n, dtype)
        product = self.whole @ probe
        self.inspect(given, probe, product)
        triangle = native.Triangle(self.array)
        mismatch, eps = triangle @ probe - product, epsilon(dtype)
        if dtype.kind == "c":  # both products use the diagonal as it is
            mismatch += 2j * self.diagonal().imag * probe
        self.asymmetry = worst = norm(mismatch) / (norm(product) or 1.0)
        if symmetric:
            least, greatest = self.get_row_norm_range()
            worst = self.check_symmetry(
                probe, float(np.abs(mismatch).max()) + eps * greatest, least
            )
        is_mirrored = worst <= TRIANGLE_ASYMMETRY * eps
        if is_mirrored and self.array.nbytes >= MIN_BYTES_FOR_TRIANGLE[dtype.kind]:
            self.operator = triangle
        return is_mirrored

    def __matmul__(self, vector: Array) -> Array:
        return self.whole @ vector

    def diagonal(self) -> Array:
        return self.array.diagonal()

    def entries(self) -> Array:
        return self.array.astype(np.promote_types(self.dtype, FLOAT64), copy=False)


class SparseMatrix(StoredMatrix):
    def __init__(self, given: "Given", dtype: DType, symmetric: bool, order: Order | None) -> None:
        n = given.n
        self.rows = as_rows(given.value, dtype, given.name)
        self.csr = native.CSR(*self.rows[:3])
        if order is None and native.is_scattered(self.csr):
            order = Order(*native.breadth_first(self.csr))
        if order is not None and order.rows is not None and order.places is not None:
            self.rows = Rows(*native.renumbered(self.csr, order.rows, order.places), given.shape)
            self.csr = native.CSR(*self.rows[:3])
        super().__init__(self.csr, order=order or AS_GIVEN)
        self.row_kernels = RowKernels(self.rows.values, self.rows.starts, self.rows.columns)
        if len(self.rows.values) >= MIN_ENTRIES_TO_CONVERT:
            self.operator = native.as_diagonals(self.csr) or native.as_sliced(self.csr) or self.csr
        u = HOST.probe(n, dtype)
        product = self.operator @ u
        self.inspect(given, u, product)
        if symmetric and not isinstance(self.operator, native.Diagonals):
            self.asymmetry = asymmetry_of(self.operator, u, product)
            mismatch = (self.asymmetry + epsilon(dtype)) * norm(product)
            self.check_symmetry(u, mismatch, float(np.abs(product).min()))

    def diagonal(self) -> Array:
        return self._diagonal

    @functools.cached_property
    def _diagonal(self) -> Array:
        if isinstance(self.operator, native.Diagonals):
            return np.asarray(self.operator.array[0])
        return self.csr.main_diagonal()

    def entries(self) -> Any:
        return self.rows.to_scipy(copy=True).astype(
            np.promote_types(self.dtype, FLOAT64), copy=False
        )


class OperatorMatrix(Matrix):
    def __init__(self, given: "Given", dtype: DType, symmetric: bool) -> None:
        self.name, self.source = given.name, given.source
        self.guard = GuardedOperator(given.value, given.name, symmetric)
        work = OPERATOR_CALL_WORK + OPERATOR_WEIGHT * given.n * dtype.itemsize
        super().__init__(native.Callback(self.guard, given.n, dtype, work))

    @property
    def size(self) -> float:
        return self.guard.norm

    @property
    def auxiliary_matvecs(self) -> int:
        return self._auxiliary_matvecs + self.guard.inspection_matvecs

    def get_row_norm_bounds(self) -> Array | None:
        return self.guard.row_norm_bounds

    def times_rows(self, rows: Array) -> Array:
        if len(rows) < 2:
            return super().times_rows(rows)
        return self.guard(np.array(rows, self.dtype, order="C"))

    def read_columns(self) -> Array:
        """Return the dense matrix, from one matvec for each column."""
        starts = range(0, self.n, COLUMNS_PER_BLOCK)
        sizes = (min(COLUMNS_PER_BLOCK, self.n - start) for start in starts)
        blocks = (
            np.eye(size, self.n, k, self.dtype) for size, k in zip(sizes, starts, strict=True)
        )
        self._auxiliary_matvecs += self.n
        return np.concatenate([self.times_rows(block) for block in blocks]).T


class MatrixElsewhere(Matrix):
    """A matrix on a device or across ranks. Only its products and its diagonal are used."""

    def __init__(self, given: "Given", dtype: DType, symmetric: bool, place: Host) -> None:
        self.name, self.source, self.value = given.name, given.source, given.value
        super().__init__(place.operator(self.value.product(dtype), given.n, dtype, 0))
        probe = self.probe()
        product = self @ probe
        self._size = norm(product) / norm(probe)
        self._row_norm_bounds = np.abs(product)
        if symmetric:
            self._check_symmetry(probe, product)

    def _check_symmetry(self, probe: Array, product: Array) -> None:
        other, has_entries = self.probe(2), self.value.has_entries
        other_product, diagonal = self.operator @ other, self.diagonal()
        mismatch = real_dot(other, product) - real_dot(probe, other_product)
        asymmetry = abs(mismatch) / (norm(product) or 1.0)
        sizes = np.abs(other_product if diagonal is None else diagonal)
        bounds = self._row_norm_bounds = np.maximum(self._row_norm_bounds, sizes)
        self.asymmetry = asymmetry if has_entries else None
        limit = MAX_STORED_ASYMMETRY if has_entries else MAX_OPERATOR_ERROR
        is_graded = has_entries and float(bounds.max()) > MAX_UNIFORM_RATIO * float(bounds.min())
        if asymmetry > limit or is_graded:
            inspection = self.inspect_rows()
            if (worst := max(asymmetry, inspection.asymmetry)) > limit:
                raise build_asymmetry_error(self.name, worst, inspection)

    def get_row_norm_bounds(self) -> Array:
        return self._row_norm_bounds

    def __matmul__(self, vector: Array) -> Array:
        product = self.operator @ vector
        if not np.isfinite(product).all() and np.isfinite(vector).all():
            raise ValueError(f"{self.name} contains NaN or infinity, or its products overflow")
        return product

    def diagonal(self) -> Array | None:
        return self._diagonal

    @functools.cached_property
    def _diagonal(self) -> Array | None:
        return self.value.diagonal().astype(self.dtype) if self.value.has_entries else None


class Renumbered(Matrix):
    """A dense matrix or an operator that has to follow the order of a sparse one."""

    def __init__(self, inner: Matrix, order: Order) -> None:
        def multiply(vectors: Array) -> Array:
            return order.inward(inner.times_rows(order.outward(vectors)))

        operator = native.Callback(multiply, inner.n, inner.dtype, inner.operator.work)
        super().__init__(operator, inner.size, order)
        self.name, self.source, self.inner = inner.name, inner.source, inner
        self.row_norm_matvecs = inner.row_norm_matvecs
        self.has_exact_residual = inner.has_exact_residual
        self.residual_matvecs = inner.residual_matvecs
        if inner.fingerprint is not None:
            self.fingerprint = order.inward(inner.fingerprint)

    @property
    def auxiliary_matvecs(self) -> int:
        return self._auxiliary_matvecs + self.inner.auxiliary_matvecs

    def compute_row_norms(self, column_scales: Array | None = None) -> Array:
        scales = None if column_scales is None else self.order.outward(column_scales)
        return self.order.inward(self.inner.compute_row_norms(scales))

    def get_row_norm_bounds(self) -> Array | None:
        bounds = self.inner.get_row_norm_bounds()
        return None if bounds is None else self.order.inward(bounds)

    def compute_accurate_residual(self, x: Array, b: Array) -> Array:
        outward = self.order.outward
        return self.order.inward(self.inner.compute_accurate_residual(outward(x), outward(b)))
