"""The shifted pencil A − σB with the known eigenvectors deflated, which makes it nonsingular."""

from typing import NamedTuple

import numpy as np

from pysolvers._eigen.equilibration import EquilibratedSystem
from pysolvers._eigen.scales import Scales
from pysolvers._kernels import native
from pysolvers._types import Array
from pysolvers._vectors import combine_rows, inner


class Deflation(NamedTuple):
    """B-orthonormal eigenvectors in rows, with their values and their products with B."""

    values: Array
    vectors: Array
    images: Array

    def build_system(
        self,
        scales: Scales,
        K: native.Operator | None,
        sigma: float,
        side: int,
        value_scale: float,
        row_weights: Array | None,
    ) -> EquilibratedSystem:
        """Return A − σB + Σ w_j Bx_j(Bx_j)ᴴ, and K adapted to it.

        The weights w move the known eigenvalues at least `value_scale` inward from `side`. What
        rounding adds along their vectors is then damped instead of amplified.
        """
        A, B, (values, X, BX) = scales.A, scales.B, self
        sizes = np.maximum(np.abs(values - sigma), value_scale or 1.0)
        shifted = A.place.kernels.Sum(A.operator, -sigma, B.operator if B else None)

        def apply_preconditioner(r: Array) -> Array:
            """Apply K in the complement of the vectors, and the inverse along them."""
            assert K is not None
            overlaps = compute_overlaps(X, r)
            z = K @ (r - combine_complex(overlaps, BX))
            z += combine_complex(overlaps / sizes - compute_overlaps(BX, z), X)
            return z

        return EquilibratedSystem(
            A.place.kernels.Updated(shifted, BX, (-side or 1) * sizes - (values - sigma)),
            K and A.place.operator(apply_preconditioner, A.n, A.dtype, K.work),
            scales.norm + abs(sigma) * scales.mass_norm,
            row_weights,
        )

    def project_vector(self, vector: Array) -> Array:
        """Return the part of `vector` that is B-orthogonal to the eigenvectors."""
        return vector - combine_complex(compute_overlaps(self.images, vector), self.vectors)

    def project_right_side(self, b: Array) -> Array:
        """Return the part of b that is in the range of the singular shifted pencil."""
        return b - combine_complex(compute_overlaps(self.vectors, b), self.images)


def compute_overlaps(rows: Array, vector: Array) -> Array:
    return np.array([inner(row, vector) for row in rows])


def combine_complex(weights: Array, rows: Array) -> Array:
    """Return weights @ rows, in a fixed order of summation."""
    total: Array = combine_rows(rows, weights.real[None])[0]
    if weights.dtype.kind == "c":
        total += 1j * combine_rows(rows, weights.imag[None])[0]
    return total
