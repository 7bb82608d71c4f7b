"""Products with a matrix that the framework does not know about."""

import functools
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from pysolvers._inputs.arrays import contiguous, is_sparse
from pysolvers._inputs.given import Given
from pysolvers._inputs.symmetry import MAX_OPERATOR_ERROR
from pysolvers._kernels import native
from pysolvers._types import Array, MatrixLike

SAMPLES = 256


class Constant:
    """A NumPy or SciPy matrix or a LinearOperator, which need not be Hermitian."""

    def __init__(self, value: MatrixLike, name: str) -> None:
        self.given = Given(value, name)
        self._first_checksum: bytes | None = None

    def unchanged(self) -> Any:
        """Return the matrix, or say that its entries are not those of its first use."""
        checksum = self._checksum()
        self._first_checksum = self._first_checksum or checksum
        if checksum != self._first_checksum:
            raise ValueError(
                f"{self.given.name} was changed in place after its first use. Pass a copy of it."
            )
        return self._plain

    def multiply(self, vectors: Array, adjoint: bool) -> Array:
        matrix = self.unchanged()
        if isinstance(matrix, LinearOperator):
            product = (self._operator_adjoint if adjoint else self.given).times(vectors)
        elif adjoint:
            product = (matrix.T @ vectors.conj()).conj()
        else:
            product = matrix @ vectors
        return np.asarray(product, vectors.dtype)

    @functools.cached_property
    def _plain(self) -> Any:
        return self.given.plain()

    def _checksum(self) -> bytes:
        """The norm sees a change to a few entries, and the samples a change to most."""
        if isinstance(self._plain, LinearOperator):
            return b""
        stored = self._plain.data if is_sparse(self._plain) else self._plain.ravel("K")
        entries = contiguous(stored, self.given.dtype)
        samples = entries[:: len(entries) // SAMPLES | 1]
        return samples.tobytes() + np.float64(native.real_dot(entries, entries)).tobytes()

    @functools.cached_property
    def _operator_adjoint(self) -> Given:
        """Most operators have no rmatvec, and a Hermitian one needs none."""
        given = self.given
        probes = np.array([native.probe(0, given.n, given.dtype, seed) for seed in (1, 2)]).T
        products = given.times(probes)
        overlaps = probes.conj().T @ products
        allowed = MAX_OPERATOR_ERROR * np.linalg.norm(products) * np.abs(probes).max()
        is_hermitian = np.abs(overlaps - overlaps.conj().T).max() <= allowed
        return given if is_hermitian else given.adjoint()
