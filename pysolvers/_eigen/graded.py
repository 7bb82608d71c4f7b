"""Dense Hermitian eigenproblems, with each pair accurate on the scale of its own rows.

LAPACK's error is eps times the largest eigenvalue, which can exceed all the others. So only its
largest pairs are accepted. Their components are removed from the remaining vectors by iterative
refinement, which leaves a smaller problem of a smaller norm.
"""

import numpy as np

from pysolvers._types import Array

# The refinement gains about 13 digits in a pass, and doubles span 616.
MAX_REFINEMENT_COUNT = 48
# A larger angle comes from dividing by a value that is itself rounding error.
MAX_ANGLE = 1e-8


def solve_graded(A: Array, basis: Array | None, eps: float) -> tuple[Array, Array]:
    """Return the ascending Ritz values and vectors of A in the columns of a B-orthonormal `basis`.

    None stands for the identity. A is in double precision, and `eps` is the accuracy required.
    """
    # One decomposition resolves the values within this factor of its largest.
    dynamic_range = 1e3 if eps < 1e-10 else 1e6
    accepted_values, accepted = np.empty(0), A[:, :0]
    projected = A if basis is None else basis.conj().T @ (A @ basis)
    while True:
        values, rotation = np.linalg.eigh(projected)
        basis = rotation if basis is None else basis @ rotation
        threshold = np.abs(values).max() / dynamic_range
        is_small = np.abs(values) < threshold
        if is_small.any():
            # A value that is small by cancellation cannot be computed any more accurately.
            moduli = np.abs(basis[:, is_small])
            is_small &= (moduli * (np.abs(A) @ moduli)).sum(axis=0).min() < 16 * threshold
        accepted_values = np.append(accepted_values, values[~is_small])
        accepted = np.hstack([accepted, basis[:, ~is_small]])
        if not is_small.any():
            order = np.argsort(accepted_values, kind="stable")
            return accepted_values[order], accepted[:, order]
        basis = basis[:, is_small]
        products = _decouple_blocks(A, accepted_values, accepted, basis)
        projected = basis.conj().T @ products


def _decouple_blocks(A: Array, values: Array, large: Array, small: Array) -> Array:
    """Rotate `large` and `small` in place until A does not couple them. Return A·small."""
    previous, roots = np.inf, np.sqrt(np.abs(values))[:, None]
    for _ in range(MAX_REFINEMENT_COUNT):
        products = A @ small
        angles = large.conj().T @ products / values[:, None]
        angles[np.abs(angles) > MAX_ANGLE] = 0
        energy = np.abs(roots * angles).max()
        if not 0 < energy < previous / 1e3:
            break
        correction = large @ angles
        large += small @ angles.conj().T
        small -= correction
        previous = energy
    return products
