"""The check of a sparse matrix's index arrays, which SciPy's own routines trust."""

from typing import Any

import numpy as np

from pysolvers._kernels import native
from pysolvers._types import Array


def check_indices(matrix: Any, name: str) -> None:
    sound = True
    if matrix.format == "coo":
        sound = all(
            len(index) == len(matrix.data)
            and (not len(index) or 0 <= index.min() <= index.max() < size)
            for index, size in zip(matrix.coords, matrix.shape, strict=True)
        )
    elif matrix.format == "dia":
        sound = matrix.data.ndim == 2 and matrix.offsets.shape == matrix.data.shape[:1]
    elif matrix.format == "lil":
        lengths = list(map(len, matrix.rows))
        sound = len(lengths) == matrix.shape[0] and lengths == list(map(len, matrix.data))
        sound = sound and all(
            0 <= min(row) <= max(row) < matrix.shape[1] for row in matrix.rows if row
        )
    elif matrix.format != "dok":
        compressed_indices(matrix, name)
    if not sound:
        raise _out_of_bounds(name)


def compressed_indices(matrix: Any, name: str) -> tuple[Array, Array]:
    """Return the checked starts and indices of a CSR, CSC or BSR matrix."""
    major, minor = matrix.shape[::-1] if matrix.format == "csc" else (1, *matrix.shape)[-2:]
    if matrix.format == "bsr":
        major, minor = major // matrix.blocksize[0], minor // matrix.blocksize[1]
    starts = np.ascontiguousarray(matrix.indptr, np.int64)
    indices = np.ascontiguousarray(
        matrix.indices, np.int32 if matrix.indices.dtype == np.int32 else np.int64
    )
    if starts.shape != (major + 1,) or not native.is_compressed(
        starts, indices, len(matrix.data), minor
    ):
        raise _out_of_bounds(name)
    return starts, indices


def _out_of_bounds(name: str) -> ValueError:
    return ValueError(f"{name} is a corrupt sparse matrix: its index arrays point out of bounds")
