"""An eigenproblem Ax = αBx. Blocks hold one vector in each row."""

import math
from dataclasses import dataclass

import numpy as np

from pysolvers._eigen.budget import Budget
from pysolvers._eigen.errors import build_mass_rank_error
from pysolvers._eigen.graded import solve_graded
from pysolvers._eigen.pairs import (
    Pairs,
    build_pairs,
    combine_vectors,
    compute_gram,
    compute_orthonormalizer,
)
from pysolvers._eigen.scales import Scales
from pysolvers._eigen.target import Target
from pysolvers._inputs.arrays import contiguous
from pysolvers._inputs.matrices import Matrix, StoredMatrix
from pysolvers._types import Array, DType
from pysolvers._vectors import epsilon, normalised, real_dot

MAX_BIAS = 16.0
# After this many matvecs, measuring an operator's noise adds a negligible cost.
MIN_MATVECS_FOR_NOISE = 500


@dataclass(frozen=True, eq=False)
class Problem:
    """A subproblem made by `dataclasses.replace` shares the budget, scales and generator."""

    A: Matrix
    B: Matrix | None
    k: int
    target: Target
    rtol: float
    resolve_multiplicity: bool  # search until no copy of a value can be missing
    budget: Budget
    scales: Scales
    rng: np.random.Generator

    @property
    def n(self) -> int:
        return self.A.n

    @property
    def dtype(self) -> DType:
        return self.A.dtype

    @property
    def eps(self) -> float:
        return epsilon(self.A.dtype)

    @property
    def is_stored(self) -> bool:
        return isinstance(self.A, StoredMatrix) and isinstance(self.B, StoredMatrix | None)

    def apply_matrix(self, vectors: Array) -> Array:
        self.budget.matvecs += len(vectors)
        if self.budget.matvecs > MIN_MATVECS_FOR_NOISE:
            self.scales.include_noise()
        products = self.A.times_rows(vectors)
        self.scales.norm = max(self.scales.norm, self.A.size)
        return products

    def apply_mass(self, vectors: Array) -> Array:
        return vectors if self.B is None else self.B.times_rows(vectors)

    def draw_vectors(
        self, count: int, initial_vectors: Array | None = None, *, is_trusted: bool = False
    ) -> Array:
        """Return random unit vectors, of which the first are biased toward `initial_vectors`.

        If a guess is another eigenvector, a bias of ρ times a random component can hide a better
        eigenvalue up to ρ tolerances away. So ρ is small, unless the guesses are trusted because
        they were computed from a random vector.
        """

        def draw_entries(start: int, stop: int) -> Array:
            real = np.finfo(self.dtype).dtype
            parts = self.rng.random((count, (stop - start) * (1 + (real != self.dtype))), real)
            parts -= 0.5
            return parts.view(self.dtype)

        vectors = self.A.place.generate(self.n, draw_entries)
        tolerance = max(self.rtol, self.eps)
        ratio = tolerance ** (-1 / 3) if is_trusted else min((1e-6 / tolerance) ** 0.25, MAX_BIAS)
        bias = min(ratio / math.sqrt(self.n), 100.0)
        guesses = iter(() if initial_vectors is None else initial_vectors)
        for vector in vectors:
            guess = next(guesses, None)
            if guess is not None and guess.any():
                vector[:] = normalised(vector) + bias * normalised(guess)
            if self.scales.used_rows is not None:
                vector[:] = vector * self.scales.used_rows
            vector[:] = normalised(vector)
        return vectors

    def draw_start_vector(
        self, initial_vectors: Array | None, *, is_trusted: bool = False
    ) -> Array:
        """Return one vector that is biased toward all of `initial_vectors`."""
        if initial_vectors is not None:
            total = sum(normalised(vector) for vector in initial_vectors if vector.any())
            initial_vectors = total + 0 * initial_vectors[:1]
        return self.draw_vectors(1, initial_vectors, is_trusted=is_trusted)[0]

    def compute_ritz_pairs(self, vectors: Array) -> Pairs:
        """Return the ascending Ritz pairs in the span of `vectors`, with their true residuals."""
        vectors = contiguous(vectors, self.dtype)
        if len(vectors) == 1 and self.B is None:  # needs no BLAS, so no thread count can matter
            vectors = normalised(vectors[0])[None]
            products = self.apply_matrix(vectors)
            value = real_dot(vectors, products) / real_dot(vectors, vectors)
            return build_pairs(np.array([value]), vectors, products, vectors)
        images = self.apply_mass(vectors)
        basis = compute_orthonormalizer(compute_gram(vectors, images), self.eps)
        if missing_count := len(vectors) - basis.shape[1]:
            # The replacements fail the convergence test. They are dependent too only if B is.
            vectors = np.vstack([combine_vectors(basis, vectors), self.draw_vectors(missing_count)])
            images = self.apply_mass(vectors)
            basis = compute_orthonormalizer(compute_gram(vectors, images), self.eps)
            if basis.shape[1] < len(vectors):
                raise build_mass_rank_error(self.k)
        products = self.apply_matrix(vectors)
        projected = compute_gram(vectors, products)
        values, weights = solve_graded(projected / 2 + projected.conj().T / 2, basis, self.eps)
        vectors = combine_vectors(weights, vectors)
        images = vectors if self.B is None else combine_vectors(weights, images)
        return build_pairs(values, vectors, combine_vectors(weights, products), images)


def build_problem(
    A: Matrix,
    B: Matrix | None,
    k: int,
    target: Target,
    *,
    rtol: float,
    max_matvecs: int,
    resolve_multiplicity: bool,
    rng: np.random.Generator,
) -> Problem:
    budget, rank_rng = Budget(max_matvecs, k), A.place.generators(rng)[1]
    scales = Scales(A, B, budget)
    return Problem(A, B, k, target, rtol, resolve_multiplicity, budget, scales, rank_rng)
