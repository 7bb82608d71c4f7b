"""The library's own indefinite systems, by iterative refinement."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, gcrotmk

from pysolvers._inputs.arrays import contiguous
from pysolvers._inputs.matrices import Matrix
from pysolvers._kernels import native
from pysolvers._methods.cg import NOISE
from pysolvers._methods.minres import minres
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, power_of_two

INNER_STEPS = 20


class Attempt(NamedTuple):
    x: Array
    residual_norm: float
    matvecs: int
    at_rounding: bool


def solve_indefinite(
    A: Matrix, K: native.Operator | None, b: Array, budget: int, definite_K: bool = True
) -> Attempt:
    """Solve to rounding level by MINRES, or by GCROT if the preconditioner is indefinite too."""
    eps, unit, matvecs = epsilon(A.dtype), power_of_two(A.size, A.dtype), 0
    x, residual, size, b_norm = np.zeros_like(b), b, norm(b), norm(b)
    while size > eps * (A.size * norm(x) + b_norm) and (steps := budget - matvecs - 1) > 0:
        scale = power_of_two(size, A.dtype)
        if definite_K:
            step, products = minres(A.operator, K, residual / scale, unit, steps)
        else:
            step, products = _gcrot(A.operator, K, residual / scale, unit)
        better = x + scale / unit * step
        residual, matvecs = b - A @ better, matvecs + products + 1
        before, after = size, norm(residual)
        if after < before or (not x.any() and np.isfinite(after)):
            x, size = better, after
        if not after < before / 2:
            break
    return Attempt(x, size, matvecs, size <= NOISE * eps * (A.size * norm(x) + b_norm))


def _gcrot(
    A: native.Operator, K: native.Operator | None, b: Array, unit: float
) -> tuple[Array, int]:
    products = 0

    def wrapped(operator: native.Operator, gain: float) -> LinearOperator:
        def multiply(vector: Array) -> Array:
            nonlocal products
            products += operator is A
            return gain * (operator @ contiguous(vector, A.dtype))

        return LinearOperator((A.n, A.n), multiply, dtype=A.dtype)

    system, M, rtol = wrapped(A, 1 / unit), wrapped(K, unit) if K else None, epsilon(A.dtype) ** 0.5
    with np.errstate(invalid="ignore"):  # at an exact breakdown
        x = gcrotmk(system, b, rtol=rtol, maxiter=INNER_STEPS, M=M, m=INNER_STEPS)[0]
    return contiguous(x, A.dtype), products
