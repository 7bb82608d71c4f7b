"""The locally optimal block preconditioned conjugate gradient method.

Knyazev, 2001, on an orthonormal basis as in Duersch, Shao, Yang and Gu, 2018. If the rows differ in
scale, the basis is orthonormal in the equilibrated coordinates. Otherwise every basis vector would
have a component in the heaviest row, whose rounding errors would fill the projected matrix.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from pysolvers._eigen.convergence import (
    FLOOR,
    STAGNATION_FLOOR,
    compute_residual_ratios,
    compute_resolutions,
    diagnose_stagnation,
)
from pysolvers._eigen.equilibration import compute_scaling
from pysolvers._eigen.pairs import (
    Pairs,
    build_pairs,
    combine_vectors,
    compute_gram,
    compute_orthonormalizer,
)
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.projected import solve_projected
from pysolvers._eigen.results import EigenResult, MethodSwitchRequest, SwitchCriterion
from pysolvers._errors import Status
from pysolvers._inputs.memory import require_vectors
from pysolvers._kernels import native
from pysolvers._methods.pace import step_cost
from pysolvers._types import Array
from pysolvers._vectors import normalised, row_norms

# Products are updated by recurrence, and recomputed after this many iterations.
REFRESH_INTERVAL = 40
# The equilibration depends on the values, and is recomputed when it is off by this factor.
MAX_SCALING_DRIFT = 8


def compute_block_size(problem: Problem) -> int:
    """Extra vectors speed up the last requested one, and show whether a cluster is cut."""
    k = problem.k
    return min(k + 1 + k // 4, problem.n, max(problem.budget.remaining, k))


def estimate_iteration_work(problem: Problem, K: native.Operator | None) -> int:
    vector_count = compute_block_size(problem)
    passes = (300 + 30 * vector_count) * problem.n * problem.dtype.itemsize
    products = step_cost(problem.A.operator) + (K.work if K else 0)
    return 20_000_000 + vector_count * (passes + products)


class Basis(NamedTuple):
    """Orthonormal rows, with their products by A and B. The first span X, and the rest P."""

    vectors: Array
    products: Array
    images: Array

    def combine_rows(self, weights: Array) -> "Basis":
        count = len(weights)
        vectors, products = (combine_vectors(weights, rows[:count]) for rows in self[:2])
        if self.images is self.vectors:
            return Basis(vectors, products, vectors)
        return Basis(vectors, products, combine_vectors(weights, self.images[:count]))

    def append_rows(self, other: "Basis") -> "Basis":
        vectors, products = (np.vstack(parts) for parts in zip(self[:2], other[:2], strict=True))
        if self.images is self.vectors:
            return Basis(vectors, products, vectors)
        return Basis(vectors, products, np.vstack([self.images, other.images]))


def build_basis(problem: Problem, vectors: Array) -> Basis:
    return Basis(vectors, problem.apply_matrix(vectors), problem.apply_mass(vectors))


class Coordinates:
    """The equilibration x = s·z for eigenvalues of size `value`. No scaling stands for s = 1."""

    def __init__(self, problem: Problem, value: float) -> None:
        self.problem, self.value = problem, abs(value)
        scaling = compute_scaling(problem.scales.compute_weights(value))
        self.scaling = None if scaling is None else scaling.astype(np.finfo(problem.dtype).dtype)

    def is_current(self, value: float) -> bool:
        floor = self.problem.scales.min_value_scale
        ratio = (abs(value) + floor) / (self.value + floor)
        return 1 / MAX_SCALING_DRIFT**2 < ratio < MAX_SCALING_DRIFT**2

    def scale_vectors(self, vectors: Array) -> Array:
        return vectors if self.scaling is None else vectors * self.scaling

    def unscale_vectors(self, vectors: Array) -> Array:
        return vectors if self.scaling is None else vectors / self.scaling

    def orthonormalize_vectors(self, vectors: Array, others: Array) -> Array:
        """Return a basis for what `vectors` add to the orthonormal rows `others`."""
        eps, others = self.problem.eps, self.unscale_vectors(others)
        rows = np.stack([normalised(row) for row in self.unscale_vectors(vectors)])
        for _ in range(2):
            rows = rows - combine_vectors(compute_gram(others, rows), others)
            rows = rows[row_norms(rows) > 16 * eps]
            rows = combine_vectors(compute_orthonormalizer(compute_gram(rows, rows), eps), rows)
        return self.scale_vectors(rows)


class StagnationDetector:
    """Keeps the best pairs so far."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.best: Pairs
        self.best_ratio = math.inf
        # For the requested pairs and for the whole block: the last record ratio, and its iteration.
        self.records = [(math.inf, 0), (math.inf, 0)]

    def record_pairs(self, iteration: int, pairs: Pairs, ratios: Array) -> None:
        worst_ratios = float(ratios[: self.problem.k].max()), float(ratios.max())
        if not worst_ratios[0] > self.best_ratio:
            self.best, self.best_ratio = pairs, worst_ratios[0]
        for index, ratio in enumerate(worst_ratios):
            if ratio < 0.8 * self.records[index][0]:
                self.records[index] = ratio, iteration

    def has_stagnated(self, iteration: int) -> bool:
        """Residuals fluctuate widely on the way down, so a plateau counts only near the floor."""
        (_, requested), (_, block) = self.records
        plateau, floor = 3 * REFRESH_INTERVAL, STAGNATION_FLOOR.normwise / FLOOR.normwise
        if iteration < plateau + 1.5 * requested:
            return False
        # The distance to rtol says nothing about rounding.
        problem = dataclasses.replace(self.problem, rtol=0.0)
        ratio = compute_residual_ratios(problem, self.best.take(slice(problem.k))).max()
        if ratio <= floor:
            return True
        # An extra vector that is converging to a copy disturbs the others until it arrives.
        self.problem.scales.include_noise()
        noise = 16 * (self.problem.scales.noise or 0.0) / self.problem.scales.eps
        is_near_floor = bool(ratio < 16 * floor + noise)
        return is_near_floor and iteration >= plateau + 3 * max(requested, block)


def run_lobpcg(
    problem: Problem,
    K: native.Operator | None,
    should_switch: SwitchCriterion,
    initial_vectors: Array | None,
    value: float,
    *,
    is_refinement: bool = False,
) -> EigenResult | MethodSwitchRequest:
    """Minimize or maximize the Rayleigh quotient, for eigenvalues of about the size of `value`.

    Without K, the equilibration preconditions. A refinement starts from `initial_vectors` exactly.
    """
    k, width, work = problem.k, compute_block_size(problem), estimate_iteration_work(problem, K)
    require_vectors(f"Finding {k} eigenpairs", 20 * width, problem.A)
    coordinates = Coordinates(problem, value)
    guesses = None if initial_vectors is None else coordinates.unscale_vectors(initial_vectors)
    start = coordinates.scale_vectors(problem.draw_vectors(width, guesses))
    if is_refinement:
        start[:k] = initial_vectors
    basis = build_basis(problem, coordinates.orthonormalize_vectors(start, start[:0]))
    iteration, detector, is_fresh = 0, StagnationDetector(problem), True
    while True:
        basis, pairs = _apply_rayleigh_ritz(problem, basis, width, coordinates)
        # The stagnation detector compares ratios, so those that it sees all have the rowwise test.
        is_recorded = is_fresh and coordinates.scaling is not None
        ratios = compute_residual_ratios(problem, pairs, FLOOR, np.inf if is_recorded else 1)
        ratio, value = float(ratios[:k].max()), float(np.abs(pairs.values[:k]).min())
        problem.budget.report_progress(ratio)
        is_exhausted = problem.budget.remaining + k < 3 * width
        is_stale = not coordinates.is_current(value)
        is_due = ratio <= 0.5 or is_exhausted or is_stale or iteration % REFRESH_INTERVAL == 0
        if is_due and not is_fresh:
            vectors = basis.vectors[: width if is_exhausted or is_stale else None]
            if is_stale:
                coordinates = Coordinates(problem, value)
                vectors = coordinates.orthonormalize_vectors(pairs.vectors, vectors[:0])
            basis, is_fresh = build_basis(problem, vectors), True
            continue
        if is_fresh:
            detector.record_pairs(iteration, pairs, ratios)
            if ratio <= 1:
                return _build_result(problem, pairs, Status.CONVERGED)
            if is_exhausted:
                return _build_result(problem, pairs, Status.MAX_ITERATIONS)
            if detector.has_stagnated(iteration) or len(basis.vectors) == width == problem.n:
                status = diagnose_stagnation(problem, detector.best.take(slice(k)))
                return _build_result(problem, detector.best, status)
        if should_switch(expected_work := max(2 * iteration, 20) * work, value):
            error = pairs.residual_norms[0] / row_norms(pairs.images[:1])[0]
            return MethodSwitchRequest(expected_work, float(pairs.values[0]), float(error))

        residuals = pairs.compute_residuals()[ratios > 0.25]
        directions = np.stack([_precondition(K, coordinates, row) for row in residuals])
        directions = coordinates.orthonormalize_vectors(directions, basis.vectors)
        # So that the budget ends a run that cannot move.
        problem.budget.matvecs += not len(directions)
        basis = basis.append_rows(build_basis(problem, directions))
        iteration, is_fresh = iteration + 1, False


def _precondition(K: native.Operator | None, coordinates: Coordinates, residual: Array) -> Array:
    if K is None:
        return coordinates.scale_vectors(normalised(coordinates.scale_vectors(residual)))
    direction = K @ normalised(residual)
    if not direction.any():
        raise ValueError("the preconditioner is singular: it maps a residual to zero")
    return direction


def _apply_rayleigh_ritz(
    problem: Problem, basis: Basis, width: int, coordinates: Coordinates
) -> tuple[Basis, Pairs]:
    """Return the best pairs in the basis, and a basis for them and the update that led to them."""
    A, B = (compute_gram(basis.vectors, rows) for rows in basis[1:])
    values, vectors = solve_projected(problem, A, B, width, coordinates.scaling is not None)
    width, updates = len(values), vectors.copy()
    updates[:width] = 0
    weights, triangle = np.linalg.qr(np.hstack([vectors, updates]))
    basis = basis.combine_rows(weights)
    return basis, build_pairs(values, *basis.combine_rows(triangle[:width, :width]))


def _build_result(problem: Problem, pairs: Pairs, status: Status) -> EigenResult:
    k, last = problem.k, slice(problem.k - 1, problem.k)
    resolution = compute_resolutions(problem, pairs.values[last], pairs.vectors[last])
    cuts_cluster = bool((np.abs(pairs.values[k:] - pairs.values[last]) <= resolution).any())
    pairs = pairs.take(np.argsort(pairs.values[:k], kind="stable"))
    return EigenResult(pairs, status, "LOBPCG", cuts_cluster, side=problem.target.side)
