"""A combination of Lanczos vectors, from only the pairs of them that were kept.

Each vector that follows a kept pair is a polynomial of A, of degree under the spacing m, times
that pair. Written in one Chebyshev basis, all those polynomials share the same m products:

    Σ w_j v_j = Σ_d T_d(A) u_d,    where each u_d is a combination of the kept vectors.

The polynomials can be large where the spectrum has outliers, and amplify rounding errors as much.
Such a stretch is made again by the recurrence instead, which repeats it bit for bit.
"""

import numpy as np

from pysolvers._kernels import native
from pysolvers._methods.pace import most_steps_at_once, step_cost
from pysolvers._types import Array

MAX_DEGREE = 128
TERMS_AT_ONCE = 16


class Checkpoints:
    """The pairs (v_{bm−1}, v_{bm}) of a space, in its rows 2b − 1 and 2b. m is its `spacing`."""

    def __init__(self, space: native.Lanczos, A: native.Operator) -> None:
        self.space, self.A = space, A

    @property
    def reach(self) -> int:
        """The steps that can be taken before there is no room for the next pair."""
        return (self.space.kept + 1) // 2 * self.space.spacing - 2

    def thin(self, size: int) -> None:
        """Drop every other pair, after `size` steps."""
        space = self.space
        live = [space.row_of(size - 1), space.row_of(size)]
        vectors, scales = space.basis[live], space.scales[live]
        for row in range(1, (space.kept + 1) // 2):
            if (source := 2 * row + row % 2) < space.kept:
                space.basis[row], space.scales[row] = space.basis[source], space.scales[source]
        space.spacing *= 2
        live = [space.row_of(size - 1), space.row_of(size)]
        space.basis[live], space.scales[live] = vectors, scales

    def combine(
        self, weights: Array, alpha: Array, beta: Array, ends: tuple[float, float], growth: float
    ) -> tuple[Array, int]:
        """Return Σ weights[j]·v_j and the products it took. The recurrence cannot go on after it.

        `ends` enclose the spectrum of T. Rounding errors may be amplified `growth` times.
        """
        space, m, size = self.space, self.space.spacing, len(weights)
        indices = np.arange(size)
        stored = indices[(indices + 1) % m < 2]
        terms = np.zeros((1, len(stored)))
        replayed = np.arange(0, size - 1, m)
        if 2 < m <= MAX_DEGREE and size > 2 * m:
            values = _polynomials(weights, alpha, beta, m, _nodes(m - 1, *ends))
            tame = np.abs(values).max(axis=(1, 2)) <= growth
            if tame.sum() > 1:
                values[~tame], replayed = 0, m * np.flatnonzero(~tame)
                terms = _coefficients(values.reshape(-1, m - 1)[1 : len(stored) + 1])
                terms = np.pad(terms, ((0, 0), (0, len(stored) - terms.shape[1])))
        terms[0] += weights[stored]
        total = self._series(terms * space.scales[: len(stored)], *ends)
        products, most = len(terms) - 1, most_steps_at_once(step_cost(self.A))
        for start in replayed.tolist() if m > 2 else ():
            end = min(start + m - 1, size)
            for first in range(start + 1, end, most):
                space.add_replayed(total, weights, alpha, beta, first, min(first + most, end))
            products += end - start - 1
        return total, products

    def _series(self, terms: Array, low: float, high: float) -> Array:
        """Sum T_d(A)u_d by Clenshaw's recurrence, where row d of `terms` gives u_d."""
        kept, gain = self.space.basis[: terms.shape[1]], self.space.gain
        if len(terms) == 1:
            return native.combine_rows(kept, terms)[0]
        polynomial = native.Chebyshev(self.A, (high + low) / 2 / gain, (high - low) / 2 / gain, 0)
        batch = min(TERMS_AT_ONCE, self.space.kept // 2)
        current = previous = None
        for stop in range(len(terms), 0, -batch):
            rows = native.combine_rows(kept, terms[max(stop - batch, 0) : stop][::-1])
            for degree, row in zip(range(stop - 1, -1, -1), rows, strict=False):
                if current is not None:
                    polynomial.add_step(row, 2 if degree else 1, current, previous)
                current, previous = row, current
        return np.array(current)


def _angles(count: int) -> Array:
    return np.pi / count * (np.arange(count) + 0.5)


def _nodes(count: int, low: float, high: float) -> Array:
    return (high + low) / 2 + (high - low) / 2 * np.cos(_angles(count))


def _coefficients(values: Array) -> Array:
    """Return, in columns, the Chebyshev coefficients of polynomials given in rows at the nodes."""
    count = values.shape[1]
    transform = np.cos(np.arange(count)[:, None] * _angles(count)) * (2 / count)
    transform[0] /= 2
    return np.einsum("dk,pk->dp", transform, values)


def _polynomials(weights: Array, alpha: Array, beta: Array, m: int, nodes: Array) -> Array:
    """Return the polynomials that multiply each pair, at the nodes, as (pair, 2, node).

    This is Clenshaw's recurrence too, run backward over the m − 2 vectors after each pair.
    """
    size, pairs = len(weights), -(-len(weights) // m)
    table = np.ones((3, pairs * m))
    table[0, size:] = 0
    table[:, :size] = weights, alpha[:size], beta[:size]
    w, a, b = table.reshape(3, pairs, m, 1).transpose(0, 2, 1, 3)
    w[0] = 0  # a kept vector's own weight needs no polynomial
    y = later = np.zeros((pairs, len(nodes)))
    with np.errstate(all="ignore"):
        ratios = b[:-1] / b[1:]
        for j in range(m - 2, -1, -1):
            y, later = w[j] + (nodes - a[j]) / b[j] * y - ratios[j] * later, y
        before = np.vstack([[0.0], b[-1, :-1]])
        return np.stack([-before / b[0] * later, y], axis=1)
