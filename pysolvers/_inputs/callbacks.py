"""The guard between the kernels and a user's LinearOperator."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from pysolvers._inputs.arrays import contiguous
from pysolvers._inputs.symmetry import (
    INSPECTION_MATVECS,
    MAX_OPERATOR_ERROR,
    check_operator,
    inspect_matvecs,
)
from pysolvers._kernels import native
from pysolvers._types import Array
from pysolvers._vectors import HOST, inner, norm


class GuardedOperator:
    """Multiplies the rows of an array and checks the products.

    The first independent products estimate the norm and test the symmetry, and a few later ones
    bound the row norms from below, all at no extra matvecs.
    """

    def __init__(self, operator: Any, name: str, symmetric: bool) -> None:
        self.operator, self.name, self.symmetric = operator, name, symmetric
        self.is_real = operator.dtype is not None and operator.dtype.kind != "c"
        self.has_matmat = defines_matmat(operator)
        self.norm = 0.0
        self.row_norm_bounds: Array | None = None
        self.first_product: tuple[Array, Array] | None = None
        self.learning = True
        self.call_count = self.inspection_matvecs = 0
        self.next_sample = 1 if symmetric else math.inf

    def __call__(self, vectors: Array) -> Array:
        self.call_count += 1
        is_sampled = self.call_count >= self.next_sample
        if not (is_sampled or self.learning):
            return self._compute_products(vectors)
        inputs = vectors.copy()  # the operator may overwrite its argument
        products = self._compute_products(vectors)
        rows = products.reshape(len(vectors), -1)
        if is_sampled:
            self._update_row_norm_bounds(inputs[0], rows[0])
        for x, y in zip(inputs, rows, strict=True):
            if self.learning:
                self._learn(x, y)
        return products

    def _compute_products(self, vectors: Array) -> Array:
        if self.is_real and vectors.dtype.kind == "c":  # a real operator may drop imaginary parts
            products = self._multiply(vectors.real.copy()).astype(vectors.dtype)
            products += 1j * self._multiply(vectors.imag.copy())
        else:
            products = self._multiply(vectors)
        if products.dtype.kind == "c" and vectors.dtype.kind != "c":
            raise TypeError(
                f"{self.name} returned complex values, but its dtype is {self.operator.dtype}. "
                "Give the LinearOperator a complex dtype."
            )
        products = contiguous(products, vectors.dtype)
        if not math.isfinite(native.real_dot(products, products)):
            self._check_finite(vectors, products)
        return products

    def _multiply(self, vectors: Array) -> Array:
        if len(vectors) == 1:
            return np.asarray(self.operator.matvec(vectors[0]))
        if not self.has_matmat:
            return np.array([np.array(self.operator.matvec(vector)) for vector in vectors])
        columns = np.asarray(self.operator.matmat(vectors.T))
        expected = self.operator.shape[0], len(vectors)
        if columns.shape != expected:
            raise ValueError(
                f"the matmat of {self.name} returned shape {columns.shape}, but {expected} is "
                "expected"
            )
        return np.array(columns.T, order="C")

    def _check_finite(self, vectors: Array, products: Array) -> None:
        overwritten = np.may_share_memory(vectors, products)
        if not np.isfinite(products).all() and (overwritten or np.isfinite(vectors).all()):
            raise ValueError(f"the output of the operator {self.name} contains NaN or infinity")

    def _update_row_norm_bounds(self, x: Array, product: Array) -> None:
        """Use |(Ax)ᵢ| ≤ ‖row i‖₁·max|x|, at calls 1, 2, 4, 16, 64 and so on."""
        largest_input = float(np.abs(x).max())
        if not 0 < largest_input < math.inf:
            return
        self.next_sample = self.call_count * (2 if self.call_count < 4 else 4)
        bounds = np.abs(product)
        bounds /= largest_input
        if self.row_norm_bounds is not None:
            np.maximum(bounds, self.row_norm_bounds, out=bounds)
        self.row_norm_bounds = bounds

    def _learn(self, x: Array, y: Array) -> None:
        size, dtype = norm(x), x.dtype
        if not 1e-300 < size < math.inf or x.shape != y.shape:
            return
        wide = np.promote_types(dtype, np.float64)
        x, y = x.astype(wide) / size, y.astype(wide) / size
        self.norm = max(self.norm, norm(y))
        first_x, first_y = self.first_product = self.first_product or (x, y)
        mismatch = abs(inner(first_x, y) - inner(first_y, x))
        if self.symmetric and mismatch > MAX_OPERATOR_ERROR * self.norm:
            # Near a null space both products are mostly rounding error, and underestimate ‖A‖.
            inspection = inspect_matvecs(
                lambda vector: self._compute_products(vector[None].copy()).flatten(),
                *(HOST.probe(len(x), dtype, seed) for seed in (1, 2)),
            )
            self.inspection_matvecs += INSPECTION_MATVECS
            self.norm = max(self.norm, inspection.norm_estimate)
            asymmetry = max(inspection.asymmetry, mismatch / self.norm)
            check_operator(self.name, inspection._replace(asymmetry=asymmetry))
        if abs(inner(first_x, x)) < 0.99:
            self.first_product, self.learning = None, False


def defines_matmat(operator: Any) -> bool:
    """Whether an operator and all its terms have their own matmat.

    SciPy's default calls matvec for each column without copying, so a reused buffer corrupts it.
    """
    kind = type(operator)
    if kind._matmat is LinearOperator._matmat and kind.matmat is LinearOperator.matmat:  # type: ignore[attr-defined]
        return False
    if getattr(operator, "_CustomLinearOperator__matmat_impl", True) is None:
        return False
    terms = getattr(operator, "args", ()) if kind.__module__.startswith("scipy.") else ()
    return all(defines_matmat(term) for term in terms if isinstance(term, LinearOperator))
