"""The full eigendecomposition by LAPACK, for a problem that is small enough to be stored dense."""

import math
from typing import Any

import numpy as np
import scipy.linalg

from pysolvers._blas import serial_blas
from pysolvers._eigen.convergence import (
    COPY_TOLERANCE,
    compute_residual_ratios,
    diagnose_stagnation,
    is_converged,
)
from pysolvers._eigen.graded import MAX_ANGLE, solve_graded
from pysolvers._eigen.pairs import Pairs, build_pairs
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult
from pysolvers._inputs.arrays import contiguous, is_sparse
from pysolvers._inputs.matrices import Matrix, StoredMatrix
from pysolvers._inputs.memory import require_memory, spare_bytes
from pysolvers._inputs.scaling import replace_zeros
from pysolvers._methods.pace import step_cost
from pysolvers._threads import run_interruptibly
from pysolvers._types import Array
from pysolvers._vectors import HOST, epsilon, on_host

DENSE_COPY_COUNT = 8  # N×N arrays at the peak
MIN_SIZE_TO_INTERRUPT = 500
# The largest N at which LAPACK replaces an iteration that is slow or has failed.
MAX_DENSE_SIZE = 3000
WORK_PER_CUBE = 15


def estimate_dense_work(A: Matrix) -> float:
    """Return the work of decomposing A, or infinity if it is too large or not on the host."""
    is_complex = A.dtype.kind == "c"
    size = DENSE_COPY_COUNT * A.n**2 * (16 if is_complex else 8)
    if A.place is not HOST or A.n > MAX_DENSE_SIZE or size > spare_bytes(size):
        return math.inf
    conversion_work = 0 if isinstance(A, StoredMatrix) else A.n * step_cost(A.operator)
    return WORK_PER_CUBE * A.n**3 * (3 if is_complex else 1) + conversion_work


class DenseSpectrum:
    """All eigenpairs, in double precision. A pickle omits them, and they are computed again."""

    def __init__(self) -> None:
        self._decomposition: tuple[Array, Array, Array] | None = None

    def decompose_pencil(self, A: Matrix, B: Matrix | None) -> tuple[Array, Array, Array] | None:
        """Return the values, vectors in columns and value scales, or None if B is singular."""
        if self._decomposition is None:
            wide = np.promote_types(A.dtype, np.float64)
            require_memory("A dense eigendecomposition", DENSE_COPY_COUNT * A.n**2, wide)
            mass = None if B is None else _convert_to_dense(B)
            arguments = _convert_to_dense(A), mass, epsilon(A.dtype)
            if A.n < MIN_SIZE_TO_INTERRUPT:
                self._decomposition = _decompose_arrays(*arguments)
            else:
                with serial_blas():
                    self._decomposition = run_interruptibly(_decompose_arrays, *arguments)
        return self._decomposition

    def __reduce__(self) -> tuple[Any, ...]:
        return DenseSpectrum, ()


def solve_dense(problem: Problem) -> EigenResult | None:
    """Return None if B is too near singular for LAPACK."""
    k, spectrum = problem.k, DenseSpectrum()
    problem.budget.matvecs += 0 if isinstance(problem.A, StoredMatrix) else problem.n
    decomposition = spectrum.decompose_pencil(problem.A, problem.B)
    if decomposition is None or len(decomposition[0]) < k:
        return None
    values, vectors, value_scales = decomposition
    if problem.B is None:
        problem.scales.norm = float(np.abs(values).max())
    else:
        problem.scales.estimate_norms()
    resolutions = COPY_TOLERANCE * problem.eps * value_scales
    ranking = problem.target.rank_values(values, resolutions)
    if len(ranking) < k:
        raise problem.target.build_count_error(k, len(ranking))
    selected = np.sort(ranking[:k])
    pairs = _evaluate_pairs(problem, values[selected], vectors[:, selected])
    if problem.budget.remaining >= 0 and not is_converged(problem, pairs):
        # One Newton step removes LAPACK's error, which grows with N and with the largest value.
        overlaps = vectors.conj().T @ on_host(pairs.compute_residuals()).T
        with np.errstate(all="ignore"):
            angles = overlaps / (values[:, None] - pairs.values)
        corrections = vectors @ np.where(np.abs(angles) <= MAX_ANGLE, angles, 0)
        refined = pairs.values + overlaps[selected, np.arange(k)].real
        order = np.argsort(refined, kind="stable")
        refined_pairs = _evaluate_pairs(problem, refined, vectors[:, selected] - corrections)
        candidates = pairs, refined_pairs.take(order)
        pairs = min(candidates, key=lambda each: compute_residual_ratios(problem, each).max())
    gaps = np.abs(np.delete(values, selected)[:, None] - pairs.values)
    cuts_cluster = bool((gaps <= resolutions[selected]).any())
    return EigenResult(pairs, diagnose_stagnation(problem, pairs), "LAPACK", cuts_cluster, spectrum)


def _evaluate_pairs(problem: Problem, values: Array, columns: Array) -> Pairs:
    rows = contiguous(problem.A.place.adopt(columns).T, problem.dtype)
    return build_pairs(values, rows, problem.apply_matrix(rows), problem.apply_mass(rows))


def _decompose_arrays(A: Array, B: Array | None, eps: float) -> tuple[Array, Array, Array] | None:
    with serial_blas():
        A, basis = A / 2 + A.conj().T / 2, None
        if B is not None:
            # A row that is zero in both A and B has no eigenvalue.
            used = np.flatnonzero(A.any(axis=1) | B.any(axis=1))
            try:
                lower = np.linalg.cholesky(B[np.ix_(used, used)])
            except np.linalg.LinAlgError:
                return None
            if not (lower.diagonal().real ** 2 > 4 * eps * B.diagonal().real[used]).all():
                return None
            basis = np.zeros((len(B), len(used)), B.dtype)
            identity = np.eye(len(used))
            basis[used] = scipy.linalg.solve_triangular(lower, identity, "C", lower=True)
        values, vectors = solve_graded(A, basis, eps)
        moduli = np.abs(vectors)
        masses = 1.0 if B is None else (moduli * (np.abs(B) @ moduli)).sum(axis=0)
        value_scales = (moduli * (np.abs(A) @ moduli)).sum(axis=0) + np.abs(values) * masses
        row_norms = np.abs(A).sum(axis=1)
        value_scales += (replace_zeros(row_norms) - row_norms) @ moduli**2
        return values, vectors, value_scales


def _convert_to_dense(matrix: Matrix) -> Array:
    if isinstance(matrix, StoredMatrix):
        entries = matrix.entries()
        return np.asarray(entries.toarray() if is_sparse(entries) else entries)
    units = contiguous(matrix.place.adopt(np.eye(matrix.n)).T, matrix.dtype)
    columns = on_host(matrix.times_rows(units)).T
    return columns.astype(np.promote_types(matrix.dtype, np.float64))
