"""Which computed eigenvalues are copies of each other, and the basis of each such cluster."""

from typing import NamedTuple

import numpy as np

from pysolvers._eigen.convergence import (
    COPY_TOLERANCE,
    FLOOR,
    compute_backward_error,
    compute_value_scales,
)
from pysolvers._eigen.pairs import Pairs, build_pairs, combine_vectors
from pysolvers._eigen.problem import Problem
from pysolvers._types import Array
from pysolvers._vectors import row_norms

# A cluster's basis is rotated by at least this angle, which the derivatives' checks can see.
MIN_ROTATION_ANGLE = 1 / 32


class Uncertainties(NamedTuple):
    value_scales: Array  # rounding moves a value by eps times this
    resolutions: Array  # values this close are copies
    error_bounds: Array  # a smaller gap leaves a vector, and so its derivative, undetermined


def compute_uncertainties(problem: Problem, pairs: Pairs) -> Uncertainties:
    eps, scales = problem.scales.eps, compute_value_scales(problem, pairs.values, pairs.vectors)
    errors = pairs.residual_norms / np.maximum(row_norms(pairs.images) * scales, 5e-324)
    for index in np.flatnonzero(errors > COPY_TOLERANCE * eps / 4).tolist():
        if problem.scales.has_heavier_rows(pairs.values[index], pairs.vectors[index]):
            errors[index] = min(errors[index], compute_backward_error(problem, pairs, index))
    # Where heavier rows exist, the solves for derivatives inherit some of their rounding error.
    normwise = problem.scales.norm * row_norms(pairs.vectors) ** 2
    floors = COPY_TOLERANCE * eps * (normwise / np.maximum(scales, normwise / 4 + 5e-324)).clip(1)
    bounds = (4 * errors).clip(floors, 1)
    # Above the rounding floor, the error of a value is quadratic in its residual.
    resolutions = np.minimum(bounds, 4 * FLOOR.rowwise * eps + bounds**2 / 4)
    return Uncertainties(scales, resolutions * scales, bounds * scales)


def label_clusters(values: Array, tolerances: Array) -> Array:
    """Return the cluster index of each of these ascending values."""
    is_apart = np.diff(values) > np.maximum(tolerances[1:], tolerances[:-1])
    return np.append(0, is_apart.cumsum())


def rotate_clusters(problem: Problem, pairs: Pairs, uncertainties: Uncertainties) -> Pairs:
    """Return the pairs with a fixed pseudorandom rotation of each cluster's basis.

    In a basis aligned with the coordinates, a loss that depends on the basis can have cotangents
    that look invariant by being zero. Close values are rotated only as far as rounding hides.
    """
    labels = label_clusters(pairs.values, uncertainties.resolutions)
    k = len(labels)
    if labels[-1] + 1 == k:
        return pairs
    rounding = problem.eps * np.abs(pairs.values) + 2.0**-52 * uncertainties.value_scales
    gaps = np.abs(pairs.values[:, None] - pairs.values)
    angles = (rounding / np.maximum(gaps, rounding + 5e-324)).clip(MIN_ROTATION_ANGLE) + (gaps == 0)
    draws = np.random.default_rng(0).uniform(0.5, 1, (2, k, k))
    generator = draws[0] + 1j * draws[1] if problem.dtype.kind == "c" else draws[0]
    generator = np.triu(angles.clip(max=1) * generator * (labels[:, None] == labels), 1) / 3
    generator -= generator.conj().T
    rotation = np.linalg.solve(np.eye(k) - generator, np.eye(k) + generator)  # Cayley's transform
    return build_pairs(pairs.values, *(combine_vectors(rotation, rows) for rows in pairs[1:4]))
