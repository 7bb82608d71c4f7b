"""A solve with a random right-hand side, which finds the eigenvalues that b does not excite.

With Az = g for a random g, zᴴr = gᴴe for any residual r and its error e = A⁻¹r, so zᴴr samples
‖e‖ whatever r is. And CG cannot reduce g to a small part of one entry without resolving every
eigenvector, so its lowest Ritz value stands for the lowest eigenvalue.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._methods.cg import Run
from pysolvers._methods.escalation import Ladder
from pysolvers._methods.stopping import (
    SPLIT_FACTORS,
    Limits,
    RecurrenceCriterion,
    compute_split_residual,
)
from pysolvers._methods.trail import Trail
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.inverse import positive_sizes
from pysolvers._types import Array
from pysolvers._vectors import epsilon, inner, norm, normalised, power_of_two

# The probe's residual norm, in units of one entry of g. It is also about the probability that an
# isolated eigenvalue escapes.
PROBE_TOLERANCE = 0.01
PROBE_SEED = 7
SAMPLING_MATVECS = 2 * len(SPLIT_FACTORS)
# The lowest Ritz value is an upper bound, so Gauss–Radau quadrature takes this share of it.
RITZ_VALUE_SHARE = 0.5
# A Ritz value this far below the probe's lowest belongs to the null space.
NULL_RITZ_RATIO = 1e-2


@dataclass(frozen=True)
class Probe:
    """What the solve showed of A⁻¹. `status` is CONVERGED if it resolved A, or else its range."""

    A: Matrix
    choice: Choice  # the preconditioner K that it ended with
    status: Status
    direction: Array  # z/‖z‖
    gain: float  # from the component of r along z to ‖A⁻¹r‖
    lowest_ritz_value: float  # of KA
    lowest_eigenvalue: float  # of A, to within a modest factor
    matvecs: int
    has_null_space: bool = False

    def estimate_error(self, residual: Array) -> float:
        """Return one sample of ‖A⁻¹r‖, which is accurate where one eigenvector dominates z."""
        return self.gain * abs(inner(self.direction, residual))

    def estimate_noise_error(self, noise: Array) -> float:
        """Estimate ‖A⁻¹v‖ for rounding errors v, or for others of the same sizes."""
        return max(self.estimate_error(noise), self.gain * norm(self.direction * noise))

    def sample_residual_error(self, x: Array, b: Array, residual: Array) -> float:
        """Estimate ‖A⁻¹(b − Ax − residual)‖, with the error that the rounding of a matvec causes.

        Rounding errors often cancel or add up along z, so they are sampled rather than modelled.
        """
        samples = (compute_split_residual(self.A, x, b, factor) for factor in SPLIT_FACTORS)
        errors = [self.estimate_error(sample - residual) for sample in samples]
        return math.hypot(*errors) / math.sqrt(len(errors))

    def is_diverging(self, trail: Trail) -> bool:
        """Whether a cycle has begun to follow rounding errors into the null space."""
        if not (self.has_null_space and len(trail)):
            return False
        return trail.lowest_ritz_value < NULL_RITZ_RATIO * self.lowest_ritz_value

    def bound_error(self, trail: Trail) -> float:
        """Bound the error that remains after a cycle with the same preconditioner."""
        lowest = min(self.lowest_ritz_value, trail.lowest_ritz_value if len(trail) else math.inf)
        energy = math.sqrt(trail.radau_bound(RITZ_VALUE_SHARE * lowest))
        return energy / math.sqrt(self.lowest_eigenvalue)


def probe_inverse(
    A: Matrix,
    choice: Choice,
    climbs: bool,
    maxiter: int,
    lambda_min: float | None = None,
    tolerance: float = PROBE_TOLERANCE,
) -> Probe:
    """Probe A, or if it is singular its range. A given `lambda_min` rules out a null space.

    The result may belong to a double-precision copy of A.
    """
    ladder = Ladder(A, choice, climbs)
    probe = solve_probe(A, ladder, A.probe(PROBE_SEED), maxiter, tolerance)
    if probe.status not in (Status.SINGULAR, Status.INDEFINITE):
        return probe
    # Many definite matrices look singular in single precision, and only their entries can tell.
    wide_dtype = np.promote_types(A.dtype, np.float64)
    is_single = wide_dtype != A.dtype
    if is_single and A.has_exact_residual:
        wide = Given(A.source, A.name).checked(wide_dtype, order=A.order)
        wide_ladder = Ladder(wide, Choice("auto", "M", A.n), True)
        wide_probe = solve_probe(wide, wide_ladder, wide.probe(PROBE_SEED), maxiter)
        probe = replace(probe, matvecs=probe.matvecs + wide_probe.matvecs)
        if wide_probe.status == Status.CONVERGED:
            return replace(wide_probe, matvecs=probe.matvecs)
    if probe.status == Status.INDEFINITE:
        return probe
    if lambda_min is not None:
        return replace(probe, gain=max(probe.gain, 1 / lambda_min), lowest_eigenvalue=lambda_min)
    if is_single and not A.has_exact_residual:
        return probe
    return _probe_range(probe, ladder, maxiter)


def _probe_range(singular: Probe, ladder: Ladder, maxiter: int) -> Probe:
    """Probe the range of A, given the probe that diverged along a null vector z."""
    A, z, diagonal = singular.A, singular.direction, singular.A.diagonal()
    # g − c·K⁻¹z lies in the range for one c, and a diagonal stands in for K⁻¹.
    g, outside = A.probe(PROBE_SEED), z
    if singular.choice.label is not None and diagonal is not None:
        outside = positive_sizes(diagonal.real) * z
    probe = solve_probe(A, ladder, g - inner(z, g) / (inner(z, outside) or 1.0) * outside, maxiter)
    matvecs = singular.matvecs + probe.matvecs
    if probe.status != Status.CONVERGED:
        # Ag lies in the range too, but holds less of the low eigenvectors.
        tolerance = epsilon(A.dtype) ** 0.75 * math.sqrt(A.n)
        probe = solve_probe(A, ladder, A @ normalised(g), maxiter, tolerance)
        matvecs += probe.matvecs + 1
    return replace(probe, matvecs=matvecs, has_null_space=True)


def solve_probe(
    A: Matrix, ladder: Ladder, g: Array, maxiter: int, tolerance: float = PROBE_TOLERANCE
) -> Probe:
    if not g.any():  # A is zero
        return Probe(A, ladder.choice, Status.SINGULAR, g, 0.0, 1.0, 1.0, 0)
    limits = Limits(tolerance / math.sqrt(A.n), 0.0, maxiter)

    def start_run() -> Run:
        return Run(A, ladder.choice.operator(A), g[None], None, limits, RecurrenceCriterion)

    # In these units neither g nor z comes near the end of the dtype's range.
    g = normalised(g) * power_of_two(math.sqrt(A.size or 1.0), A.dtype)
    run, matvecs = start_run(), 0
    for _ in range(2 * (A.get_row_norm_bounds() is None)):  # they show an operator's row norms
        if run.unfinished():
            run.advance(lambda: None)
    if ladder.choice.label is None and ladder.scale_rows():
        matvecs, run = run.columns[0].matvecs, start_run()
    while run.unfinished():
        run.advance()
        ladder.review(run)

    (column,) = run.columns
    z = column.latest.x if 0 < norm(column.latest.x) < math.inf else g
    direction, trails = normalised(z), [t for t in (column.trail(), column.longest) if len(t)]
    # Rounding leaves zᴴAz/zᴴz no smaller than its own error.
    noise = A.estimate_quotient_error(direction)
    quotient = abs(inner(direction, g)) / norm(z)
    status = column.status
    if column.is_indefinite or status == Status.INDEFINITE_PRECONDITIONER:
        status = Status.INDEFINITE
    elif quotient <= noise or status not in (Status.CONVERGED, Status.MAX_ITERATIONS):
        status = Status.SINGULAR
    assert status is not None
    quotient = max(quotient, 1e-3 * noise, 1e-300)
    gain = max(norm(z) / norm(g) * math.sqrt(A.n), 1 / quotient)
    ritz_value = min((trail.lowest_ritz_value for trail in trails), default=quotient)
    # The quotient averages over many eigenvalues. That of KA's lowest eigenvector is about θ/K.
    K = ladder.choice.operator(A)
    weight = 1.0 if K is None else abs(inner(direction, K @ direction))
    lowest = min(quotient, ritz_value / weight) if 0 < weight < math.inf else quotient
    return Probe(
        A, ladder.choice, status, direction, gain, ritz_value, lowest, matvecs + column.matvecs
    )
