"""The derivatives of eigenpairs and solves, with R = (A − αB)⁺ for each pair (α, x).

    reverse    Ā = (ᾱx − λ₀)xᴴ,  λ₀ = Rx̄,  B̄ = −αĀ − ½(xᴴx̄)xxᴴ
    forward    dα = xᴴw,  dx = −Rw − ½(xᴴ dB x)x,  w = (dA − α dB)x

Vectors lie in columns. The rules use only what NumPy, PyTorch and JAX arrays have in common, so
all three share them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Tensor = Any
Map = Callable[[Tensor], Tensor]


class Pairs(NamedTuple):
    values: Tensor
    vectors: Tensor
    # Constants: (k, k), 1 between copies of one eigenvalue; (N, k), 1 at the entry that is kept
    # real, or None for real vectors.
    same: Tensor
    pivots: Tensor | None


def dots(left: Tensor, right: Tensor) -> Tensor:
    """Return the inner products of matching columns."""
    return (left.conj() * right).sum(0)


def eigen_vjp(
    pairs: Pairs,
    values_bar: Tensor,
    vectors_bar: Tensor | None,
    resolve: Map,
) -> tuple[Tensor, Tensor]:
    """Return L_A and L_B, where Ā = L_A Xᴴ and B̄ = L_B Xᴴ."""
    X = pairs.vectors
    left = X * values_bar
    if vectors_bar is None:
        return left, -left * pairs.values
    if pairs.pivots is not None:
        turn = dots(vectors_bar, X).imag / dots(pairs.pivots, X).real
        vectors_bar = vectors_bar + 1j * turn * pairs.pivots
    left = left - resolve(vectors_bar)
    return left, -left * pairs.values - _along_copies(pairs, vectors_bar) / 2


def eigen_jvp(
    pairs: Pairs, dA_X: Tensor, dB_X: Tensor | None, resolve: Map, check_forcing: Map
) -> tuple[Tensor, Tensor]:
    """Return the tangents of the values and vectors. `check_forcing` returns w, or raises."""
    X = pairs.vectors
    forcing = check_forcing(dA_X if dB_X is None else dA_X - dB_X * pairs.values)
    dX = -resolve(forcing)
    if dB_X is not None:
        dX = dX - _along_copies(pairs, dB_X) / 2
    if pairs.pivots is not None:
        dX = dX - 1j * X * (dots(pairs.pivots, dX).imag / dots(pairs.pivots, X).real)
    return dots(X, forcing).real, dX


def _along_copies(pairs: Pairs, vectors: Tensor) -> Tensor:
    X = pairs.vectors
    if X.shape[1] == 1:
        return X * dots(X, vectors)
    return X @ (pairs.same * (X.conj().T @ vectors))


class Resolved(NamedTuple):
    """y = Rb for simple eigenvalues, column by column. Its rules give every higher order.

    It solves (A − αB)y = b − Bx·μ with μ = xᴴb and xᴴBy = 0.
    """

    values: Tensor
    vectors: Tensor
    b: Tensor
    y: Tensor
    mass: Map  # the product with B
    resolve: Map


class ResolventCotangents(NamedTuple):
    """Ā and B̄ are the sums of L Rᴴ over their pairs (L, R)."""

    values: Tensor
    vectors: Tensor
    b: Tensor
    A: list[tuple[Tensor, Tensor]]
    B: list[tuple[Tensor, Tensor]]


def resolvent_vjp(at: Resolved, y_bar: Tensor) -> ResolventCotangents:
    X, y, z = at.vectors, at.y, at.resolve(y_bar)
    By, mu, nu = at.mass(y), dots(X, at.b), dots(X, y_bar)
    return ResolventCotangents(
        dots(z, By).real,
        -at.mass(z) * mu.conj() - By * nu.conj(),
        z,
        [(-z, y)],
        [(z * at.values - X * nu, y), (-z * mu.conj(), X)],
    )


def resolvent_jvp(
    at: Resolved, d_values: Tensor, dX: Tensor, db: Tensor, dA: Map, dB: Map
) -> Tensor:
    """Return the tangent of y. `dA` and `dB` multiply by the tangents of the matrices."""
    X, y = at.vectors, at.y
    By, dB_y = at.mass(y), dB(y)
    moved = dA(y) - dB_y * at.values - By * d_values
    forcing = db - moved - (dB(X) + at.mass(dX)) * dots(X, at.b)
    return at.resolve(forcing) - X * (dots(dX, By) + dots(X, dB_y))


def resolvent_as_solve(
    pairs: Pairs, weight: Tensor, A: Map, mass: Map, resolve: Map, solver: Callable[..., Tensor]
) -> Map:
    """Return R as a solve with D = A − αB + weight·Bx(Bx)ᴴ, which has an inverse to differentiate.

    ``solver(D, inverse, b)`` is a framework's differentiable solve. With the singular A − αB in
    place of D, first derivatives would be right and second ones wrong.
    """
    X, BX = pairs.vectors, mass(pairs.vectors)

    def deflated(y: Tensor) -> Tensor:
        return A(y) - mass(y) * pairs.values + BX * (weight * dots(BX, y))

    def inverse(b: Tensor) -> Tensor:
        return resolve(b) + X * (dots(X, b) / weight)

    return lambda b: solver(deflated, inverse, b - BX * dots(X, b))


def solve_vjp(x_bar: Tensor, solve: Map) -> tuple[Tensor, Tensor]:
    """Return L and b̄, where Ā = L xᴴ."""
    b_bar = solve(x_bar)
    return -b_bar, b_bar


def solve_jvp(dA_x: Tensor, db: Tensor, solve: Map) -> Tensor:
    return solve(db - dA_x)
