"""Lanczos vectors that are orthonormal in the inner product xᴴBy."""

import math
from collections.abc import Callable

import numpy as np

from pysolvers._eigen.errors import build_indefinite_mass_error
from pysolvers._inputs.matrices import Matrix
from pysolvers._kernels.lanczos import PythonLanczos
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, real_dot


class MetricLanczos(PythonLanczos):
    """The space of gain·solve·B, fully reorthogonalised. Its arrays are those of Lanczos."""

    def __init__(
        self, solve: Callable[[Array], Array], B: Matrix, kept: int, gain: float, locked: int
    ) -> None:
        self.solve, self.B, self.gain = solve, B, gain
        self.rows = B.place.empty_rows(locked + kept, B.n, B.dtype)
        self.locked, self.basis, self.scales = self.rows[:locked], self.rows[locked:], np.ones(kept)

    def apply_at(self, j: int, beta: float) -> float:
        image = self.B @ self.basis[j]
        following = self.basis[j + 1]
        following[:] = self.gain * self.solve(image)
        if j:
            following -= beta * self.basis[j - 1]
        return real_dot(image, following)

    def orthogonalise_at(self, j: int, alpha: float) -> float:
        following = self.basis[j + 1]
        following -= alpha * self.basis[j]
        return orthonormalise(following, self.rows[: len(self.locked) + j + 1], self.B)


def orthonormalise(vector: Array, others: Array, B: Matrix | None) -> float:
    """Make `vector` a unit vector B-orthogonal to `others`, in place.

    Return the norm that it had, or 0 if it lies in their span to working precision.
    """
    image = vector if B is None else B @ vector
    squared = real_dot(vector, image)
    is_independent = not len(others)
    for _ in range(2 if len(others) else 0):
        vector -= (others @ image.conj()).conj() @ others
        image = vector if B is None else B @ vector
        before, squared = squared, real_dot(vector, image)
        if is_independent := squared > before / 2:
            break
    if squared > 0 and is_independent:
        vector /= math.sqrt(squared)
        return math.sqrt(squared)
    if B is not None and squared < -math.sqrt(epsilon(B.dtype)) * B.size * norm(vector) ** 2:
        raise build_indefinite_mass_error()
    return 0.0
