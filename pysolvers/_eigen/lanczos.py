"""A Lanczos run: its tridiagonal matrix T, its Ritz vectors and its thick restarts."""

import math

import numpy as np
import scipy.linalg

from pysolvers._eigen.metric import MetricLanczos
from pysolvers._kernels import native, tridiagonal
from pysolvers._methods.pace import most_steps_at_once
from pysolvers._types import Array
from pysolvers._vectors import combine_rows, epsilon

# The chance that `rules_out` overlooks an eigenvalue is about this.
OVERSIGHT = 1e-7
# Ritz values within this many eps·‖A‖ are copies.
COPY_MARGIN = 64


class LanczosRun:
    """The space applies an operator divided by `unit`, so that β² cannot overflow.

    `side` is −1 for the bottom of the spectrum and +1 for the top.
    """

    def __init__(
        self, space: native.Lanczos | MetricLanczos, unit: float, step_cost: int, limit: int
    ) -> None:
        self.space, self.unit, self.limit = space, unit, limit
        self.eps, self.n = epsilon(space.basis.dtype), space.basis.shape[1]
        self.step_cost, self.most_steps = step_cost, most_steps_at_once(step_cost)
        self.norm = 0.0  # within a factor of two of the operator's, once its ends are in sight
        self.alpha: Array = np.empty(0)
        self.beta: Array = np.empty(0)
        self.ended = self.compressed = False

    @property
    def size(self) -> int:
        return len(self.alpha)

    def restart(self, start: Array) -> None:
        self.space.basis[0], self.space.scales[0] = start, 1.0
        self.alpha = self.beta = np.empty(0)
        self.ended = self.compressed = False

    def extend(self, steps: int) -> int:
        """Take up to `steps` steps, and return how many were taken."""
        size = self.size
        steps = min(steps, self.limit - size, self.most_steps)
        self.alpha, self.beta = self.space.extend(
            self.alpha, self.beta, steps, self.eps, self.norm / self.unit
        )
        reach = float((np.abs(self.alpha[size:]) + self.beta[size:]).max())
        if not math.isfinite(self.unit * reach):
            raise ValueError(f"products with A overflow {self.space.basis.dtype}")
        self.norm = max(self.norm, self.unit * reach)
        self.ended = (
            self.size < size + steps
            or self.size == self.limit
            or self.unit * self.beta[-1] <= self.eps * self.norm
        )
        return self.size - size

    def ritz_pairs(
        self, side: int = 0, count: int = 0, steps: int | None = None
    ) -> tuple[Array, Array]:
        """Return `count` pairs at one side, or all of them, of T as it is or was after `steps`.

        Values ascend, and vectors are rows.
        """
        alpha = self.alpha[:steps]
        if count:
            first = (len(alpha) - count) * (side > 0)
            values, vectors = tridiagonal.eigenpairs(alpha, self.beta, first, count)
        else:
            values, vectors = tridiagonal.all_eigenpairs(alpha, self.beta)
        return self.unit * values, vectors

    def extreme_pair(self, side: int, steps: int) -> tuple[float, Array]:
        """Return T's outermost pair after `steps`, as it was before a second copy appeared."""
        values, vectors = self.ritz_pairs(side, 1, steps)
        bound = (COPY_MARGIN * self.eps * self.norm - side * values[0]) / self.unit
        size = tridiagonal.rows_before_second(-side * self.alpha[:steps], self.beta[:steps], bound)
        if size < steps:
            vectors = self.ritz_pairs(side, 1, size)[1]
        return float(values[0]), vectors[0]

    def rules_out(self, side: int, bound: float) -> bool:
        """Whether an eigenvalue beyond `bound` would have shown by now, from a random start.

        CG's residual for A − bound·I limits the start vector's part along any such eigenvector.
        """
        try:
            shifted = tridiagonal.Factorisation(
                side * (bound / self.unit - self.alpha), self.beta[:-1]
            )
        except np.linalg.LinAlgError:
            return False
        last = shifted.solve(np.eye(1, self.size)[0])[-1]
        return bool(abs(self.beta[-1] * last) < OVERSIGHT / math.sqrt(self.n))

    def combinations(self, weights: Array) -> Array:
        """Return the combinations of the kept Lanczos vectors that the rows of `weights` give."""
        size = weights.shape[1]
        return combine_rows(self.space.basis[:size], weights * self.space.scales[:size])

    def compress(self, values: Array, vectors: Array) -> None:
        """Keep only these Ritz pairs, rotated to make T tridiagonal again (Wu and Simon, 2000)."""
        size, count = self.size, len(values)
        arrow = np.diag(np.append(0.0, values / self.unit))
        arrow[0, 1:] = arrow[1:, 0] = self.beta[-1] * vectors[:, -1]
        reduced, rotation = scipy.linalg.hessenberg(arrow, calc_q=True, check_finite=False)
        signs = np.cumprod(np.copysign(1.0, reduced.diagonal(-1)))
        basis, scales = self.space.basis, self.space.scales
        basis[:count] = self.combinations(((rotation[1:, 1:] * signs).T @ vectors)[::-1])
        basis[count], scales[count] = basis[size], scales[size]
        scales[:count] = 1.0
        self.alpha, self.beta = reduced.diagonal()[:0:-1], np.abs(reduced.diagonal(-1))[::-1]
        self.compressed = True
