"""λ₀ = (A − αB)⁺x̄, the one solve behind every derivative of an eigenpair."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from pysolvers._eigen.budget import Budget
from pysolvers._eigen.clusters import Uncertainties, label_clusters
from pysolvers._eigen.deflation import Deflation, combine_complex, compute_overlaps
from pysolvers._eigen.dense import DenseSpectrum, estimate_dense_work
from pysolvers._eigen.equilibration import EquilibratedSystem
from pysolvers._eigen.scales import Scales
from pysolvers._eigen.shifts import Shift
from pysolvers._errors import ConvergenceError, DegenerateError, Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._kernels import native
from pysolvers._methods.cg import NOISE, Limits, Run
from pysolvers._methods.indefinite import Attempt, solve_indefinite
from pysolvers._methods.pace import step_cost
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, normalised, on_host, real_dot

type AdjointPreconditioner = Shift | DenseSpectrum | Choice | None

# The overhead of a Python callback in each iteration, and the iterations always allowed.
PYTHON_STEP_WORK, MIN_MATVECS = 1_000_000, 200
INVERSE_ITERATION_COUNT = 8


@dataclass(frozen=True)
class Spectrum:
    """What the forward pass learned. Vectors lie in rows, in A's inner order."""

    values: Array
    vectors: Array
    uncertainties: Uncertainties
    sides: Array  # where each value lies from all that were not found: −1, +1, or 0 if among them
    norm: float
    mass_norm: float
    eps: float  # the relative error of a matvec

    @property
    def labels(self) -> Array:
        """The index of the cluster of copies that each value is in."""
        return label_clusters(self.values, self.uncertainties.resolutions)

    @property
    def unresolved_labels(self) -> Array:
        """The same for the groups whose residuals are too large to tell their vectors apart."""
        return label_clusters(self.values, self.uncertainties.error_bounds)


class Resolvent:
    """Applies R_i, the sum of x_j x_jᴴ/(α_j − α_i) over all j outside the cluster of i."""

    def __init__(
        self, spectrum: Spectrum, A: Matrix, B: Matrix | None, preconditioner: AdjointPreconditioner
    ) -> None:
        self.spectrum, self.A, self.B = spectrum, A, B
        self.X = spectrum.vectors.astype(A.dtype, copy=False)
        self.BX = self.X if B is None else B.times_rows(self.X)
        self.deflation = Deflation(spectrum.values, self.X, self.BX)
        self.max_matvecs = max(20 * A.n, 100_000)
        self.scales = Scales(A, B, Budget(self.max_matvecs, 0))
        self.scales.norm, self.scales.mass_norm = spectrum.norm, spectrum.mass_norm
        self.K: native.Operator | None = None
        self.has_indefinite_K = isinstance(preconditioner, Shift) and not preconditioner.sign
        self.decomposition = None
        if isinstance(preconditioner, Choice):
            self.K = preconditioner.operator(A)
        elif isinstance(preconditioner, DenseSpectrum):
            self.decomposition = preconditioner.decompose_pencil(A, B)
        elif preconditioner is not None and (inverse := preconditioner.factorize_pencil(A, B)):
            self.K = inverse.operator(A.dtype)

    def __call__(self, rows: Array, is_decoupled: Array | None) -> Array:
        values, labels = self.spectrum.values, self.spectrum.unresolved_labels
        is_decoupled = labels == labels[:, None] if is_decoupled is None else is_decoupled
        results = np.empty_like(rows)
        for i, b in enumerate(rows):
            gaps = np.where(is_decoupled[i], np.inf, values - values[i])
            results[i] = self._solve_complement(i, b) + combine_complex(
                compute_overlaps(self.X, b) / gaps, self.X
            )
        return results

    def _solve_complement(self, i: int, b: Array) -> Array:
        """Apply the part of R_i that belongs to the eigenvectors that were not found."""
        if self.scales.used_rows is not None:
            b = b * self.scales.used_rows
        b_norm = norm(b)
        for _ in range(2):
            b = self.deflation.project_right_side(b)
        size = norm(b)
        if size <= 4 * epsilon(self.A.dtype) * b_norm or len(self.X) == self.A.n:
            return np.zeros_like(b)
        b = normalised(b)
        if self.decomposition is None and (dense_work := estimate_dense_work(self.A)) < math.inf:
            # As in the forward pass, LAPACK replaces an iteration that would cost more.
            step_work = step_cost(self.A.operator) + (self.K.work if self.K else 0)
            max_matvecs = int(2 * dense_work / (step_work + PYTHON_STEP_WORK)) + MIN_MATVECS
            with contextlib.suppress(ConvergenceError):
                return size * self._solve_iteratively(i, b, min(max_matvecs, self.max_matvecs))
            self.decomposition = DenseSpectrum().decompose_pencil(self.A, self.B)
        if self.decomposition is None:
            return size * self._solve_iteratively(i, b, self.max_matvecs)
        return size * self._solve_dense(i, b)

    def _solve_dense(self, i: int, b: Array) -> Array:
        assert self.decomposition is not None
        values, vectors, _ = self.decomposition
        is_outside = (np.abs(on_host(self.BX).conj() @ vectors) ** 2).sum(axis=0) < 0.5
        gaps = np.where(is_outside, values - self.spectrum.values[i], np.inf)
        if np.abs(gaps).min() <= self.spectrum.uncertainties.error_bounds[i]:
            raise CutClusterError(i)
        y = vectors @ ((on_host(b).conj() @ vectors).conj() / gaps)
        return self.A.place.adopt(y.astype(b.dtype))

    def _solve_iteratively(
        self, i: int, b: Array, max_matvecs: int, *, is_confirmation: bool = False
    ) -> Array:
        spectrum, value = self.spectrum, float(self.spectrum.values[i])
        system = self._build_system(i)
        rhs = system.scale_vector(b)
        rhs_norm, rhs = norm(rhs), normalised(rhs)
        is_definite = bool(spectrum.sides[i]) and not self.has_indefinite_K
        if is_definite:
            limits = Limits(spectrum.eps**0.75, 0.0, max_matvecs)
            (run,) = Run(system.matrix, system.K, rhs[None], None, limits).finish().columns
            if run.status in (Status.SINGULAR, Status.INDEFINITE):
                raise CutClusterError(i)
            attempt = Attempt(
                run.latest.x, run.latest.residual_norm, run.matvecs, run.status == Status.CONVERGED
            )
        else:
            attempt = solve_indefinite(
                system.matrix, system.K, rhs, max_matvecs, not self.has_indefinite_K
            )
        floor = NOISE * spectrum.eps * (system.matrix.size * norm(attempt.x) + 1)
        is_solved = attempt.at_rounding or attempt.residual_norm <= floor
        y = self.deflation.project_vector(rhs_norm * system.scale_vector(attempt.x))
        if is_solved or is_definite:
            gap = self._bound_gap(y, b, is_definite)
        else:
            gap = self._estimate_gap(system, rhs - system.matrix @ attempt.x)
        error_bound = spectrum.uncertainties.error_bounds[i]
        if gap <= error_bound:
            raise CutClusterError(i)
        is_suspect = not is_definite and gap <= 16 * math.sqrt(self.A.n) * error_bound
        if is_solved and is_suspect and not is_confirmation:
            # b's component along a copy may be small. That of y is not, so it bounds the gap well.
            image = y if self.B is None else self.B @ y
            self._solve_iteratively(i, normalised(image), max_matvecs, is_confirmation=True)
        if not is_solved:
            raise ConvergenceError(
                f"the solve for the derivative of the eigenvector of {value:.12g} stopped at a "
                f"relative residual of {attempt.residual_norm:.1e} after {attempt.matvecs} "
                "matvecs. A preconditioner may help.",
                self.A.order.outward(y),
            )
        return y

    def _build_system(self, i: int) -> EquilibratedSystem:
        spectrum, value = self.spectrum, float(self.spectrum.values[i])
        row_weights = None
        if self.scales.has_heavier_rows(value, self.X[i]):
            row_weights = self.scales.compute_equilibrator(value, self.X[i]) ** 2
        side, value_scale = int(spectrum.sides[i]), spectrum.uncertainties.value_scales[i]
        return self.deflation.build_system(
            self.scales, self.K, value, side, value_scale, row_weights
        )

    def _estimate_gap(self, system: EquilibratedSystem, residual: Array) -> float:
        """Estimate the gap after a failed solve, from a vector that is null if any is.

        MINRES's residual converges to one. With a factorization, inverse iteration does.
        """
        z = normalised(residual)
        if self.has_indefinite_K and system.K is not None:
            z = self.A.probe()
            for _ in range(INVERSE_ITERATION_COUNT):
                z = normalised(system.K @ z)
        y = system.scale_vector(z)
        mass = real_dot(y, y if self.B is None else self.B @ y)
        return abs(real_dot(z, system.matrix @ z)) / mass if mass > 0 else math.inf

    def _bound_gap(self, y: Array, b: Array, is_definite: bool) -> float:
        """Return an upper bound on the gap to the rest of the spectrum, from (A − αB)y = b."""
        if not y.any():
            return np.inf
        unit = normalised(y)
        image = unit if self.B is None else self.B @ unit
        if is_definite:
            numerator, mass = abs(real_dot(unit, b)), real_dot(unit, image)
        else:
            numerator, mass = norm(b), norm(image)
        return numerator / norm(y) / mass if mass > 0 else np.inf


class CutClusterError(DegenerateError):
    """A copy of eigenvalue `index` is not among those found."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index
