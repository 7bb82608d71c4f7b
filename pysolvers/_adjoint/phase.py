"""The sign or phase of an eigenvector.

The first entry that is comparable with the largest is made real and positive. Comparing with a
threshold, instead of taking the largest, keeps the rule stable when entries tie in size.
"""

import numpy as np

from pysolvers._types import Array

# Clear of the ratios that symmetry produces, such as 1/2, 1/√2, 3/4 and the golden ratio.
COMPARABLE = 0.7391


def pivot_indices(rows: Array) -> Array:
    sizes = np.abs(rows)
    return (sizes >= COMPARABLE * sizes.max(axis=1, keepdims=True)).argmax(axis=1)


def phase_factors(rows: Array) -> Array:
    """Return, in a column, the unit numbers that put these vectors in their standard phase."""
    entries = rows[np.arange(len(rows)), pivot_indices(rows)][:, None]
    return entries.conj() / np.abs(entries)


def pivot_mask(rows: Array) -> Array:
    """Return an (N, k) array that is 1 at each vector's pivot."""
    mask = np.zeros_like(rows.real)
    for row, pivot in enumerate(pivot_indices(rows)):
        mask[row, pivot] = 1
    return mask.T
