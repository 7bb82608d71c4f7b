"""Preconditioners by name, as objects that can be kept and reused."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from pysolvers._foreign.anywhere import anywhere
from pysolvers._foreign.matrices import AnywhereOperator
from pysolvers._inputs.arrays import as_choice, as_vector, contiguous
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.reference import Reference
from pysolvers._preconditioners import factors, inverse, lowrank, multigrid
from pysolvers._types import Array, MatrixLike


def _jacobi(A: Matrix, diagonal: Array | None = None) -> inverse.Inverse:
    if diagonal is not None:
        diagonal = A.order.inward(A.place.adopt(as_vector(diagonal, A.n, "diagonal")))
    return inverse.jacobi(A, diagonal)


BUILDERS: dict[str, Callable[..., inverse.Inverse]] = {
    "jacobi": _jacobi,
    "ichol": factors.ichol,
    "lowrank": lowrank.lowrank,
    "amg": multigrid.amg,
    "cholesky": factors.cholesky,
    "lu": factors.lu,
}


class Preconditioner(AnywhereOperator):
    """An approximate inverse, as `preconditioner` returns it.

    Attributes
    ----------
    kind : str
    """

    def __init__(
        self, A: Matrix, kind: str, options: dict[str, Any], built: inverse.Inverse | None = None
    ) -> None:
        super().__init__(A.dtype, (A.n, A.n))
        self.kind, self._order = kind, A.order
        self._source, self._options = A.source, options
        self._stored = None if A.fingerprint is None else Reference(A, A.fingerprint, A.fingerprint)
        self._inverse = built or BUILDERS[kind](A, **options)

    def apply_block(self, vectors: Array) -> Array:
        dtype = np.result_type(self.dtype, vectors.dtype)
        operator, rows = (
            self._inverse.operator(dtype),
            self._order.inward(contiguous(vectors.T, dtype)),
        )
        return self._order.outward(np.stack([operator @ row for row in rows])).T

    def _adjoint(self) -> "Preconditioner":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._stored is not None:
            self._stored.check()
        return _rebuild, (self._source, self.kind, self._options)

    def __repr__(self) -> str:
        return (
            f"<{self.shape[0]}x{self.shape[1]} {self.kind} Preconditioner with dtype={self.dtype}>"
        )


def _rebuild(A: MatrixLike, kind: str, options: dict[str, Any]) -> Preconditioner:
    return preconditioner(A, kind, **options)


@anywhere
def preconditioner(A: MatrixLike, kind: str, **options: Any) -> Preconditioner:
    """Build a preconditioner to keep and reuse.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator
    kind : str
        ``"jacobi"``
            The inverse of the diagonal. For an operator, pass ``diagonal``.
        ``"ichol"``
            Incomplete Cholesky without fill, of A + shift·diag(A). ``shift`` starts at 0 and is
            raised until the factorisation succeeds.
        ``"lowrank"``
            The inverse of (low rank + δI), for kernel matrices. ``rank`` caps the rank, and
            ``noise`` gives a known multiple of I in A. For an operator, ``diagonal`` and
            ``rows``, a function from an array of indices to those rows, save all products.
        ``"amg"``
            A V-cycle of PyAMG's ``smoothed_aggregation_solver``, which gets the options.
        ``"cholesky"``
            A complete factorisation, shifted slightly if A is singular.
        ``"lu"``
            A complete factorisation with pivoting, for indefinite A.
    **options
        As listed for each kind.

    Returns
    -------
    Preconditioner
        A LinearOperator, which SciPy's solvers accept too.

    Examples
    --------
    >>> A = ps.gallery.poisson((30, 30))
    >>> M = ps.preconditioner(A, "ichol")
    >>> ps.solve(A, np.ones(900), M=M).iterations < ps.solve(A, np.ones(900), M=None).iterations
    True
    """
    kind = as_choice(kind, "kind", tuple(BUILDERS))
    try:
        inspect.signature(BUILDERS[kind]).bind(A, **options)
    except TypeError as error:
        raise TypeError(f"the {kind!r} preconditioner {error}") from None
    given = Given(A, "A")
    return Preconditioner(given.checked(given.dtype), kind, options)
