"""What a factorisation would cost, predicted before it starts.

The constants are nanoseconds, fitted to SuperLU and LAPACK, and need only be right to within a
small factor. They are converted to the iterations' unit of work, which is bytes streamed.
"""

import math
from typing import NamedTuple

import numpy as np

from pysolvers._inputs.matrices import DenseMatrix, Matrix, SparseMatrix
from pysolvers._inputs.memory import spare_bytes
from pysolvers._kernels import native
from pysolvers._types import Array

BYTES_A_NANOSECOND = 50
CACHE_BYTES = 2**24
# Between the few that finish a linear system and the many of an eigenproblem.
TYPICAL_SOLVES = 20


class Cost(NamedTuple):
    work: float
    solve_work: float
    bytes: float

    @classmethod
    def of(cls, factor_time: float, solve_time: float, size: float) -> "Cost":
        return cls(BYTES_A_NANOSECOND * factor_time, BYTES_A_NANOSECOND * solve_time, size)

    @property
    def fits(self) -> bool:
        return self.bytes < math.inf and self.bytes <= spare_bytes(self.bytes)

    def rank(self) -> tuple[bool, float]:
        """Sort the better way to factor first."""
        return not self.fits, self.work + TYPICAL_SOLVES * self.solve_work


IMPOSSIBLE = Cost(math.inf, math.inf, math.inf)


def least_work(A: Matrix) -> float:
    """Return a lower bound on `factorisation_cost` that takes no time to find."""
    if isinstance(A, SparseMatrix):
        return band_cost(A.csr, A.csr.entries / A.n).work
    return factorisation_cost(A).work


def factorisation_cost(A: Matrix) -> Cost:
    if isinstance(A, DenseMatrix):
        wide = _entry_bytes(A.operator)
        size = wide * A.n**2
        return Cost.of(5e4 + size / 4 + (wide / 8) ** 2 * A.n**3 / 200, 1e4 + size / 25, 2 * size)
    if not isinstance(A, SparseMatrix):
        return IMPOSSIBLE
    widths = narrow_order(A.csr)[1]
    predicted = superlu_cost(A.csr, *_predict_fill(widths, A.csr.entries / A.n))
    return min(band_cost(A.csr, widths.max()), predicted, key=Cost.rank)


def band_cost(csr: native.CSR, width: float) -> Cost:
    wide, entries = _entry_bytes(csr), csr.n * width
    if 3 * entries >= 2**31:  # LAPACK counts entries in 32 bits, and LU needs three bands
        return IMPOSSIBLE
    size, flops = wide * entries, (wide / 8) ** 2 * entries * width
    factor_time = 4e5 + 50 * csr.n + 15 * csr.entries + size / 2 + flops / 45
    solve_time = 1e4 + 25 * csr.n + size / (16 if size < CACHE_BYTES else 6)
    return Cost.of(factor_time, solve_time, 3 * size)


def superlu_cost(csr: native.CSR, flops: float, fill: float) -> Cost:
    if fill >= 2**30:  # SuperLU counts entries in 32 bits
        return IMPOSSIBLE
    wide = _entry_bytes(csr)
    size, flops = (wide + 4) * fill, (wide / 8) ** 2 * flops
    factor_time = 7e5 + 400 * csr.n + 40 * csr.entries + 25 * fill + flops / 7
    return Cost.of(factor_time, 4 * csr.n + size / (10 if size < CACHE_BYTES else 5), 3 * size)


def _entry_bytes(operator: native.Operator) -> int:
    return 16 if operator.dtype.kind == "c" else 8


def narrow_order(csr: native.CSR) -> tuple[Array, Array]:
    """Return each row's place in a narrow band, and the widths of the envelope there.

    It is the given order, unless a breadth-first search from a far end does better.
    """
    far_end = native.breadth_first(csr)[0][-1]
    orders = np.arange(csr.n, dtype=np.int32), native.breadth_first(csr, far_end)[1]
    envelopes = [(places, native.front_widths(csr, places)) for places in orders]
    return min(envelopes, key=lambda envelope: envelope[1].max())


def _predict_fill(widths: Array, row_length: float) -> tuple[float, float]:
    """Return the flops and entries of a Cholesky factor in a minimum-degree order.

    The envelope's fronts bound both. They are also separators, and a good ordering costs about
    what eliminating those would.
    """
    envelope, squares = float(widths.sum()), float((widths**2).sum())
    dissected = float((widths * np.sqrt(widths)).sum()) * row_length / 5
    flops = min(squares, dissected + 6 * (squares / envelope) ** 3)
    return flops, min(envelope, math.sqrt(flops * len(widths)))
