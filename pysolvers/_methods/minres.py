"""The minimal residual method, for a Hermitian A and a definite preconditioner K.

Paige and Saunders, "Solution of sparse indefinite systems of linear equations", 1975. SciPy's
takes NumPy arrays only, and this has to run wherever the vectors are.

The iterate is a weighted mean of the last one and of CG's, which SYMMLQ gives from orthonormal
directions. MINRES's own directions would limit the residual to eps times the squared condition.
"""

import math

import numpy as np

from pysolvers._kernels import native
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, real_dot


def minres(
    A: native.Operator, K: native.Operator | None, b: Array, unit: float, most: int
) -> tuple[Array, int]:
    """Solve (A/unit)x = b to rounding level, in at most `most` steps. Return x and the steps."""

    def precondition(vector: Array) -> tuple[Array, float]:
        z = vector if K is None else unit * (K @ vector)
        return z, math.sqrt(abs(real_dot(vector, z)))

    x = lq_iterate = direction = older = np.zeros_like(b)
    current, (z, beta) = b, precondition(b)
    residual, older_beta, size, next_rhs = beta, 1.0, 0.0, beta
    cosine, sine, delta_bar, zeta = -1.0, 0.0, 0.0, 0.0
    for step in range(most):
        if beta == 0 or residual <= epsilon(b.dtype) * size * norm(x):
            return x, step
        v = z / beta
        following = (A @ v) / unit - (beta / older_beta) * older
        alpha = real_dot(v, following)
        following -= (alpha / beta) * current
        older, current, older_beta = current, following, beta
        z, beta = precondition(current)
        size = max(size, math.hypot(alpha, beta))

        # The last rotation acts on the directions and on T's new row, and a new one clears its β.
        lq_iterate = lq_iterate + (zeta * cosine) * direction + (zeta * sine) * v
        direction = sine * direction - cosine * v
        delta, gamma_bar = cosine * delta_bar + sine * alpha, sine * delta_bar - cosine * alpha
        rhs, next_rhs = next_rhs - delta * zeta, -sine * beta * zeta
        delta_bar, gamma = -cosine * beta, math.hypot(gamma_bar, beta)
        if gamma <= epsilon(b.dtype) * size:  # A is singular, and b is not in its range
            return x, step + 1
        cosine, sine, zeta = gamma_bar / gamma, beta / gamma, rhs / gamma
        x = sine**2 * x + cosine**2 * lq_iterate + (cosine * zeta) * direction
        residual *= sine
    return x, most
