"""Sparse input of any format, as checked CSR arrays."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from pysolvers._inputs.arrays import contiguous, narrowed
from pysolvers._inputs.indices import check_indices, compressed_indices
from pysolvers._types import Array, DType


class Rows(NamedTuple):
    """CSR arrays whose indices are in bounds, though perhaps unsorted or repeated."""

    starts: Array
    columns: Array
    values: Array
    shape: tuple[int, int]

    def to_scipy(self, copy: bool) -> Any:
        """Return a CSR array: a canonical copy, or a view that must not be changed."""
        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        matrix = sp.csr_array((self.values, self.columns, starts), self.shape, copy=copy)
        if copy:
            matrix.sum_duplicates()
        return matrix


def as_rows(matrix: Any, dtype: DType, name: str) -> Rows:
    if max(matrix.shape) >= 2**31:
        raise ValueError(f"{name} has shape {matrix.shape}, but sparse matrices must be under 2³¹")
    if matrix.format != "csr":
        check_indices(matrix, name)
    matrix = matrix.tocsr()
    starts, columns = compressed_indices(matrix, name)
    used = int(starts[-1])
    values = narrowed(matrix.data[:used], dtype, name)
    return Rows(starts, contiguous(columns[:used], np.int32), values, matrix.shape)
