"""Approximate eigenpairs, and algebra on blocks of vectors. Blocks hold one vector in each row."""

from typing import NamedTuple

import numpy as np

from pysolvers._eigen.errors import build_indefinite_mass_error
from pysolvers._types import Array
from pysolvers._vectors import row_norms


class Pairs(NamedTuple):
    values: Array
    vectors: Array
    products: Array  # A·vectors
    images: Array  # B·vectors
    residual_norms: Array

    def take(self, indices: Array | slice) -> "Pairs":
        return Pairs(*(part[indices] for part in self))

    def compute_residuals(self) -> Array:
        return self.products - self.values.astype(self.images.real.dtype)[:, None] * self.images


def build_pairs(values: Array, vectors: Array, products: Array, images: Array) -> Pairs:
    pairs = Pairs(values, vectors, products, images, values)
    return pairs._replace(residual_norms=row_norms(pairs.compute_residuals()))


def compute_gram(left: Array, right: Array) -> Array:
    """Return the inner products leftᵢᴴrightⱼ in double precision."""
    wide = np.promote_types(left.dtype, np.float64)
    return left.astype(wide, copy=False).conj() @ right.astype(wide, copy=False).T


def combine_vectors(weights: Array, vectors: Array) -> Array:
    """Return the combinations of `vectors` that the columns of `weights` give."""
    return weights.T.astype(vectors.dtype) @ vectors


def compute_orthonormalizer(gram: Array, eps: float) -> Array:
    """Return C with Cᴴ·gram·C = I, without the directions that are linearly dependent."""
    norms = np.sqrt(np.abs(gram.diagonal()))
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    if len(values) and values[0] < -1e-2:
        raise build_indefinite_mass_error()
    is_independent = values > 16 * eps * values.max(initial=0)
    return vectors[:, is_independent] / np.sqrt(values[is_independent]) / norms[:, None]
