"""The native kernels' counterparts, for vectors in any place. The recurrences are the same ones.

A step waits for the device, or for the other ranks, twice: once for each group of inner products.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pysolvers._foreign.vectors import Vectors
from pysolvers._kernels.cg import PythonCG
from pysolvers._kernels.lanczos import PythonLanczos
from pysolvers._types import Array, DType


def real_dot(x: Vectors, y: Vectors) -> float:
    return x.place.finish_dots([x.place.start_dot(x, y)])[0]


def combine_rows(rows: Any, weights: Array) -> Any:
    return weights.astype(np.finfo(rows.dtype).dtype) @ rows


class Operator:
    """`multiply` returns a new vector, and leaves its argument alone."""

    foreign = True

    def __init__(self, multiply: Callable[[Any], Any], place: Any, n: int, dtype: DType) -> None:
        self.multiply, self.place, self.n, self.dtype = multiply, place, n, dtype
        self.work = 32 * n * dtype.itemsize

    def __matmul__(self, x: Any) -> Any:
        return self.multiply(x)


class Weights(Operator):
    """A diagonal that can do a CG step's work on the residual in one pass."""

    def update_and_weigh(self, r: Vectors, gamma: float, q: Vectors) -> tuple[Any, Any]:
        """Set r −= γq and then q = Kr. Return ‖r‖² and rᴴq, as started inner products."""
        raise NotImplementedError


def Sum(first: Operator, weight: float, second: Operator | None) -> Operator:
    def multiply(x: Vectors) -> Vectors:
        return first.place.mix(first @ x, weight, x if second is None else second @ x)

    return Operator(multiply, first.place, first.n, first.dtype)


def Updated(inner: Operator, vectors: Any, weights: Array) -> Operator:
    def multiply(x: Vectors) -> Any:
        along = (vectors @ x.conj()).conj()
        return inner @ x + (weights * along).astype(inner.dtype) @ vectors

    return Operator(multiply, inner.place, inner.n, inner.dtype)


class CG(PythonCG):
    def __init__(self, A: Operator, K: Operator | None, width: int) -> None:
        super().__init__(width)
        self.A, self.K, self.place = A, K, A.place
        self.x, self.r, self.p = (
            [A.place.zeros(A.n, A.dtype) for _ in range(width)] for _ in "xrp"
        )
        self.q: dict[int, Any] = {}  # z = Kr takes its place

    def apply_to(self, columns: list[int]) -> list[float]:
        self._discard_q()
        self.q = {k: self.A @ self.p[k] for k in columns}
        return self.place.finish_dots([self.place.start_dot(self.p[k], self.q[k]) for k in columns])

    def update_residuals(self, columns: list[int], gammas: list[float]) -> list[float]:
        steps = zip(columns, gammas, strict=True)
        if isinstance(self.K, Weights):
            sums = [self.K.update_and_weigh(self.r[k], gamma, self.q[k]) for k, gamma in steps]
            return self.place.finish_dots([pair[which] for which in (0, 1) for pair in sums])
        squares = [self.place.mix_and_square(self.r[k], -gamma, self.q[k]) for k, gamma in steps]
        return self._precondition(columns, squares)

    def update_iterates(self, columns: list[int], gammas: list[float], betas: list[float]) -> None:
        for k, gamma, beta in zip(columns, gammas, betas, strict=True):
            self.place.step_forward(self.x[k], gamma, self.p[k], beta, self.q[k])

    def restart_at(self, column: int, residual: Vectors) -> list[float]:
        self.x[column][:], self.r[column][:] = 0, residual
        sums = self._precondition([column], [self.place.start_dot(residual, residual)])
        self.p[column][:] = self.q[column]
        return sums

    def _precondition(self, columns: list[int], squares: list[Any]) -> list[float]:
        """Set z = Kr. Return each column's ‖r‖², and then each one's ρ."""
        self._discard_q()
        self.q = {k: self.r[k] if self.K is None else self.K @ self.r[k] for k in columns}
        if self.K is None:
            return 2 * self.place.finish_dots(squares)
        rhos = [self.place.start_dot(self.r[k], self.q[k]) for k in columns]
        return self.place.finish_dots(squares + rhos)

    def _discard_q(self) -> None:
        while self.q:
            k, q = self.q.popitem()
            if q is not self.r[k]:
                self.place.discard(q)


class RecordingCG(CG):
    def __init__(self, A: Operator, K: Operator | None) -> None:
        super().__init__(A, K, 1)
        self.steps = self.residuals = self.preconditioned = A.place.empty_rows(0, A.n, A.dtype)
        self.rhos: list[float] = []
        self.grow(0)

    def grow(self, capacity: int) -> None:
        def enlarged(rows: Any, count: int) -> Any:
            spare = self.place.empty_rows(count - len(rows), self.A.n, self.A.dtype)
            return np.vstack([rows, spare])

        self.steps = enlarged(self.steps, capacity)
        self.residuals = enlarged(self.residuals, capacity + 1)
        self.preconditioned = (
            enlarged(self.preconditioned, capacity + 1) if self.K else self.residuals
        )

    def restart_at(self, column: int, residual: Vectors) -> list[float]:
        self.rhos = []
        return self._record(super().restart_at(column, residual))

    def update_residuals(self, columns: list[int], gammas: list[float]) -> list[float]:
        r, known = self.place.mix(self.r[0], -gammas[0], self.q[0]), len(self.rhos)
        along = (self.preconditioned[:known] @ r.conj()).conj() / np.array(self.rhos)
        r -= along.astype(r.dtype) @ self.residuals[:known]
        self.steps[known - 1] = gammas[0] * self.p[0]
        return self._record(self._precondition(columns, [self.place.start_dot(r, r)]))

    def _record(self, sums: list[float]) -> list[float]:
        self.residuals[len(self.rhos)] = self.r[0]
        if self.K is not None:
            self.preconditioned[len(self.rhos)] = self.q[0]
        self.rhos.append(sums[1])
        return sums


class Lanczos(PythonLanczos):
    """It keeps every vector, since products on a device need not repeat exactly."""

    def __init__(self, A: Operator, kept: int, gain: float, locked: int = 0) -> None:
        self.A, self.place, self.kept, self.gain = A, A.place, kept, gain
        self.rows = A.place.empty_rows(locked + kept, A.n, A.dtype)
        self.locked, self.basis, self.scales = self.rows[:locked], self.rows[locked:], np.ones(kept)
        self.first, self.reorthogonalise = locked, False

    def apply_at(self, j: int, beta: float) -> float:
        # w is kept 1/gain times too large, which saves a pass.
        self.v = self.basis[j]
        self.w = self.A @ self.v
        if j:
            self.place.mix(self.w, -beta / self.gain, self.basis[j - 1])
        return self.gain * real_dot(self.v, self.w)

    def orthogonalise_at(self, j: int, alpha: float) -> float:
        w, unit = self.place.mix(self.w, -alpha / self.gain, self.v), self.gain
        if not 1e-9 < unit < 1e9:  # or its square could overflow
            w, unit = unit * w, 1.0
        squared, others = real_dot(w, w), self.rows[: self.first + j + 1]
        for _ in range(2 * self.reorthogonalise):
            w -= (others @ w.conj()).conj() @ others
            before, squared = squared, real_dot(w, w)
            if squared > before / 2:
                break
        else:  # after two passes, w lies in their span to working precision
            squared *= not self.reorthogonalise
        self.basis[j + 1] = w * (1 / math.sqrt(squared) if squared else 0.0)
        return unit * math.sqrt(squared)
