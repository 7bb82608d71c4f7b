"""A Hermitian system with its rows and columns scaled, so that tests on norms see every row."""

import math
from typing import Any

import numpy as np

from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.scaling import MAX_UNIFORM_SPREAD, compute_spread, replace_zeros
from pysolvers._kernels import native
from pysolvers._types import Array
from pysolvers._vectors import place_of, power_of_two


def compute_scaling(weights: Array) -> Array | None:
    """Return s ≤ 1 for which s²·weights is constant, or None if the weights are near uniform."""
    if compute_spread(weights) <= MAX_UNIFORM_SPREAD:
        return None
    roots = np.sqrt(replace_zeros(weights))
    return float(roots.min()) / roots


class EquilibratedSystem:
    """Ay = b as (SAS)z = Sb with y = Sz, for an A whose row scales are `weights`.

    `size` estimates ‖A‖. The preconditioner K of A becomes S⁻¹KS⁻¹.
    """

    def __init__(
        self, A: native.Operator, K: native.Operator | None, size: float, weights: Array | None
    ) -> None:
        self.matrix, self.K = Matrix(A, size), K
        self.scaling: Any = None if weights is None else compute_scaling(weights)
        if weights is not None and self.scaling is not None:
            self.scaling = self.scaling.astype(np.finfo(A.dtype).dtype)
            size = float(replace_zeros(weights).min())
        self.lightest_scale = size
        # On a singular system the iterates grow by 1/eps, and their products must not overflow.
        if size > math.sqrt(np.finfo(A.dtype).max):
            gain = 1 / power_of_two(math.sqrt(size), A.dtype)
            self.scaling, size = (
                gain * (1 if self.scaling is None else self.scaling),
                size * gain**2,
            )
        if self.scaling is not None:
            self.matrix = Matrix(_scale_operator(A, self.scaling), size)
            self.K = K and _scale_operator(K, 1 / self.scaling)

    def scale_vector(self, vector: Array) -> Array:
        """Return S·vector."""
        return vector if self.scaling is None else self.scaling * vector


def _scale_operator(A: native.Operator, scaling: Array) -> native.Operator:
    return place_of(A).operator(lambda x: scaling * (A @ (scaling * x)), A.n, A.dtype, A.work)
