"""The Lanczos factorisation and the tridiagonal solve, on their own."""

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._eigen.functions import factorise
from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_array, as_count, as_vector
from pysolvers._inputs.given import Given
from pysolvers._inputs.systems import inner_rows
from pysolvers._kernels import tridiagonal
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import on_host, place_of


@anywhere
def lanczos(A: MatrixLike, v0: ArrayLike, steps: int) -> tuple[Array, Array, Array]:
    """Reduce a Hermitian A to a real tridiagonal T = QᴴAQ on a Krylov space.

    Parameters
    ----------
    A : array_like, sparse matrix or LinearOperator
    v0 : array_like of shape (N,)
        The direction of Q's first column.
    steps : int
        The number m of columns. There are fewer if the space becomes invariant first.

    Returns
    -------
    Q : numpy.ndarray of shape (N, m)
        Orthonormal to working precision.
    diagonal, offdiagonal : numpy.ndarray of shapes (m,) and (m − 1,)

    Examples
    --------
    >>> Q, diagonal, offdiagonal = ps.lanczos(ps.gallery.poisson(5), [1, 0, 0, 0, 0], 3)
    >>> diagonal, offdiagonal
    (array([2., 2., 2.]), array([1., 1.]))
    """
    given = Given(A, "A")
    start, steps = as_vector(v0, given.n, "v0"), as_count(steps, "steps", 1)
    if not start.any():
        raise ValueError("v0 is zero")
    matrix = given.checked(np.promote_types(given.dtype, start.dtype), place=place_of(start))
    run = factorise(matrix, inner_rows(start, matrix)[0], steps)
    # The run may pass a breakdown that only later steps show to be one.
    broken = np.flatnonzero(run.unit * run.beta <= 16 * run.eps * run.norm)
    size, real = int(broken[0]) + 1 if len(broken) else run.size, np.finfo(matrix.dtype).dtype
    rows = run.space.basis[:size] * run.space.scales[:size, None].astype(real)
    bands = run.unit * run.alpha[:size], run.unit * run.beta[: size - 1]
    return matrix.order.outward(rows).T, bands[0].astype(real), bands[1].astype(real)


@anywhere
def solve_tridiagonal(diagonal: ArrayLike, offdiagonal: ArrayLike, b: ArrayLike) -> Array:
    """Solve Tx = b for a positive definite tridiagonal T, in O(M).

    Parameters
    ----------
    diagonal : array_like of shape (M,)
    offdiagonal : array_like of shape (M − 1,)
        The entries below the diagonal. Those above are their conjugates.
    b : array_like of shape (M,) or (M, k)

    Returns
    -------
    numpy.ndarray of the shape of `b`

    Raises
    ------
    numpy.linalg.LinAlgError
        If T is not positive definite. This is a ValueError.

    Examples
    --------
    >>> ps.solve_tridiagonal([2, 2, 2], [-1, -1], [1, 0, 1])
    array([1., 1., 1.])
    """
    main, below = (
        on_host(as_array(diagonal, "diagonal")),
        on_host(as_array(offdiagonal, "offdiagonal")),
    )
    rhs = on_host(as_array(b, "b"))
    if main.ndim != 1 or not len(main) or (main.dtype.kind == "c" and main.imag.any()):
        raise ValueError("diagonal must be a real vector that is not empty")
    size = len(main)
    if below.shape != (size - 1,):
        raise ValueError(f"offdiagonal has shape {below.shape}, but ({size - 1},) is needed")
    if rhs.ndim not in (1, 2) or len(rhs) != size:
        raise ValueError(f"b has shape {rhs.shape}, but ({size},) or ({size}, k) is needed")
    dtype = np.result_type(main.real, below if size > 1 else main.real, rhs)
    x = tridiagonal.Factorisation(main.real, below.astype(dtype, copy=False)).solve(rhs)
    if not np.isfinite(x).all():
        raise ValueError(f"the solution overflows {dtype}. Rescale T or b.")
    return x
