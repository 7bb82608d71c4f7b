"""Least squares with a set of column vectors."""

from collections.abc import Callable

import numpy as np

from pysolvers._kernels import tridiagonal
from pysolvers._types import Array
from pysolvers._vectors import epsilon


def overlaps(columns: Array, vectors: Array) -> Array:
    """Return columnsᴴ·vectors without copying `columns`."""
    return (vectors.conj().T @ columns).conj().T


class Span:
    """A `basis` = V·`mixing` for the span of V, and `solve` for its Gram matrix."""

    def __init__(self, basis: Array, mixing: Array | None, solve: Callable[[Array], Array]) -> None:
        self.basis, self.mixing, self.solve = basis, mixing, solve

    def mix(self, partners: Array) -> Array:
        """Combine the columns of `partners` as those of V were."""
        return partners if self.mixing is None else partners @ self.mixing

    def project(self, vectors: Array) -> Array:
        return self.basis @ self.solve(overlaps(self.basis, vectors))

    def coefficients(self, vectors: Array) -> Array:
        """Return V⁺·vectors."""
        weights = self.solve(overlaps(self.basis, vectors))
        return weights if self.mixing is None else self.mixing @ weights

    def with_overlaps(self, targets: Array) -> Array:
        """Return (V⁺)ᴴ·targets: the shortest vectors z with Vᴴz = targets."""
        targets = targets if self.mixing is None else overlaps(self.mixing, targets)
        return self.basis @ self.solve(targets)


class TridiagonalSolve:
    """Solves with a real tridiagonal Gram matrix, in O(M) for each vector."""

    def __init__(self, diagonal: Array, offdiagonal: Array) -> None:
        self.bands = diagonal, offdiagonal
        self.factors = tridiagonal.Factorisation(diagonal, offdiagonal)

    def __call__(self, vectors: Array) -> Array:
        solution = self.factors.solve(vectors.real)
        if vectors.dtype.kind == "c":
            solution = solution + 1j * self.factors.solve(vectors.imag)
        return solution.astype(vectors.dtype, copy=False)

    def __reduce__(self) -> tuple[type, tuple[Array, Array]]:
        return TridiagonalSolve, self.bands


def orthonormal_span(columns: Array, dependent: float | None = None) -> Span:
    """Orthonormalise the columns, leaving out directions that are `dependent` or less of them."""
    count, eps = columns.shape[1], epsilon(columns.dtype)
    dependent = 4 * count * eps if dependent is None else dependent
    sizes = np.abs(columns).max(axis=0, initial=0)
    sizes[sizes == 0] = 1
    scaled = columns / sizes

    # The Gram matrix is faster than QR, and as good if it is well conditioned.
    # A second one, of the result, makes up for what the first loses to rounding.
    values, vectors = np.linalg.eigh(overlaps(scaled, scaled))
    if count and values[0] > max(eps**0.5, dependent**2) * values[-1]:
        mixing = vectors / np.sqrt(values)
        basis = scaled @ mixing
        values, vectors = np.linalg.eigh(overlaps(basis, basis))
        polish = vectors / np.sqrt(values)
        return Span(basis @ polish, mixing @ polish / sizes[:, None], np.asarray)

    q, r = np.linalg.qr(scaled)
    left, values, right = np.linalg.svd(r, full_matrices=False)
    kept = values > dependent * values.max(initial=0)
    mixing = right[kept].conj().T / values[kept] / sizes[:, None]
    return Span(q @ left[:, kept], mixing, np.asarray)
