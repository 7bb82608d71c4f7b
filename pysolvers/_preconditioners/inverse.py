"""What every preconditioner provides."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pysolvers._inputs.matrices import Matrix
from pysolvers._kernels import native
from pysolvers._types import Array, DType
from pysolvers._vectors import HOST, place_of


class Inverse(NamedTuple):
    """K ≈ A⁻¹, in the order of the matrix that it was built from."""

    # Each solve gets an operator of its own, so that threads share no workspace.
    operator: Callable[[DType], native.Operator]
    lambda_min: float | None = None  # a lower bound on K's eigenvalues


def by_callback(solve: Callable[[Array], Array], n: int, own: DType, work: int) -> Inverse:
    """Wrap a library's solver, which takes one vector of dtype `own` and may overwrite it."""

    def one(vector: Array) -> Array:
        if vector.dtype.kind == "c" and own.kind != "c":
            return solve(vector.real.astype(own)) + 1j * solve(vector.imag.astype(own))
        return solve(vector.astype(own, copy=False))

    def operator(dtype: DType) -> native.Operator:
        return HOST.operator(lambda vector: one(vector).astype(dtype, copy=False), n, dtype, work)

    return Inverse(operator)


def stored_diagonal(A: Matrix, kind: str) -> Array:
    diagonal = A.diagonal()
    if diagonal is None:
        raise needs_entries(kind)
    return diagonal.real


def needs_entries(kind: str) -> TypeError:
    return TypeError(
        f"the {kind!r} preconditioner needs A's entries in the host's memory, not an operator"
    )


def positive_sizes(diagonal: Array) -> Array:
    """Return |diagonal|, with its zeros replaced so that it can scale the matrix."""
    tiny = np.finfo(diagonal.dtype).tiny
    if diagonal.min() >= tiny:
        return diagonal
    sizes: Array = np.abs(diagonal)
    if sizes.min() < tiny:
        sizes = np.where(
            sizes >= tiny, sizes, 0 * sizes + (sizes.max() if sizes.max() >= tiny else 1)
        )
    return sizes


def definite_sign(diagonal: Array) -> int:
    """Return −1 if the matrix can only be negative definite, and otherwise 1."""
    return -1 if diagonal.max() <= 0 and diagonal.min() < 0 else 1


def jacobi(A: Matrix, diagonal: Array | None = None) -> Inverse:
    sizes = positive_sizes(stored_diagonal(A, "jacobi") if diagonal is None else diagonal)
    return Inverse(
        functools.partial(place_of(sizes).diagonal, 1 / sizes, A.n), 1 / float(sizes.max())
    )
