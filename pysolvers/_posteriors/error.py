"""The Gaussian over the exact solution, centred on CG's iterate."""

import functools
import math
from typing import NamedTuple

import numpy as np

from pysolvers._errors import Status
from pysolvers._inputs.matrices import Matrix
from pysolvers._methods.cg import Column, Limits, Run
from pysolvers._methods.lookahead import (
    LEAST_SHARE_OF_STEPS,
    MAX_DRIFT,
    Error,
    NullSpaceError,
    build_indefinite_error,
    look_ahead,
    most_steps,
    probe_remainder,
    require_definite,
    without_products,
)
from pysolvers._methods.probe import SAMPLING_MATVECS, Probe, probe_inverse
from pysolvers._methods.trail import Trail
from pysolvers._posteriors.checkpoint import Checkpoint
from pysolvers._posteriors.covariances import Covariance, Diagonal
from pysolvers._posteriors.gaussian import Gaussian
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array
from pysolvers._vectors import epsilon, norm, power_of_two, real_dot

RITZ_VALUES_FOR_NOISE = 16
# Rounding errors that could cause this share of the error call for an accurate residual.
NEGLIGIBLE_NOISE = 0.01
# A typical rounding error, in units of eps.
TYPICAL_ROUNDING = 0.25
# A solve that maxiter cut short says nothing of the iterations that its probe needs.
MIN_PROBE_MAXITER = 3000
# Room in the guaranteed bound for the rounding of the steps that it sums.
BOUND_MARGIN = 1.01
# The diagonal part of the covariance may imply a residual of this many times the true one.
INDEPENDENT_RESIDUALS = 2


class Estimate(NamedTuple):
    error: Error
    trail: Trail | None  # the cycle that showed it, if any
    column: Column | None = None  # the look-ahead, if there was one


class ErrorPosterior(Gaussian):
    """A Gaussian over the exact solution, centred on the computed one.

    Attributes
    ----------
    error_norm : float
        An estimate of ‖x* − x‖.
    error_energy : float
        An estimate of the same in the A-norm.
    error_bound : float or None
        A guaranteed bound on the A-norm error, if `lambda_min` was given.
    matvecs : int
        The extra products that it took.
    """

    def __init__(
        self,
        state: Checkpoint,
        lookahead: int | None,
        lambda_min: float | None,
        probes: dict[Choice, Probe] | None,
    ) -> None:
        """`probes` is None to verify nothing, and else holds those of the other columns."""
        require_definite(state.longest)
        self.matvecs = 0
        self._order, self._x = state.A.order, state.x
        self._weights: Array | None = None
        self._most_independent = math.inf

        A = probe = None
        if lookahead == 0 and probes is None:
            if not state.A.is_operator:
                state.A.check()
            estimate = _without_products(state)
        else:
            A = state.A.open()
            self.matvecs += state.A.is_operator
            if probes is not None and state.b.any():
                probe = self._get_probe(state, A, probes, lambda_min)
                state = state.switch_preconditioner(probe.choice, probe.A.dtype)
            working = A if probe is None else probe.A
            if _needs_accurate_residual(state, working, probe, lambda_min is not None):
                state = state.refine_residual(working)
                self.matvecs += working.residual_matvecs
            estimate = self._look_ahead(state, working, lookahead, probe)
            self.matvecs += A.auxiliary_matvecs

        # No iterate is closer than its own rounding, which a computed residual cannot show.
        self._rounding = 0.0 if state.is_exact else TYPICAL_ROUNDING * epsilon(state.A.dtype)
        self._error = estimate.error if probe is None else _verify_estimate(state, estimate, probe)
        if probe is not None and not probe.A.has_exact_residual:
            self._add_rounding_error(state, probe)
        self.error_norm = math.hypot(self._error.norm, self._rounding * state.x_norm)
        self._unit = power_of_two(self.error_norm, state.A.dtype)
        # xᴴ|A|x ≤ ‖x‖·‖|A|x‖, and the second factor sets the rounding error of the residual.
        floor = math.sqrt(self._rounding * state.x_norm) * math.sqrt(TYPICAL_ROUNDING * state.noise)
        self.error_energy = math.hypot(self._error.energy, floor)
        self.error_bound: float | None = None
        if lambda_min is not None:
            self.error_bound = _bound(state, estimate, lambda_min)
            self.matvecs += estimate.column.A.residual_matvecs if estimate.column else 0
            self.error_energy = min(self.error_energy, self.error_bound)

    @functools.cached_property
    def mean(self) -> Array:  # type: ignore[override]
        """The computed solution."""
        return self._order.outward(self._x).copy()

    def _get_probe(
        self, state: Checkpoint, A: Matrix, probes: dict[Choice, Probe], lambda_min: float | None
    ) -> Probe:
        choice = state.choice.value
        if choice not in probes:
            maxiter = max(state.maxiter, most_steps(state.iterations), MIN_PROBE_MAXITER)
            probes[choice] = probe_inverse(A, choice, state.climbs, maxiter, lambda_min)
            self.matvecs += probes[choice].matvecs
        if probes[choice].status == Status.INDEFINITE:
            raise build_indefinite_error()
        return probes[choice]

    def _add_rounding_error(self, state: Checkpoint, probe: Probe) -> None:
        """Widen the estimate by the error that an operator's rounding hides from the residual."""
        if state.is_noisy or probe.gain * state.noise > self._error.norm:
            difference = probe.sample_residual_error(state.x, state.b, state.residual)
            self.matvecs += SAMPLING_MATVECS
            self._error = self._error.add_unseen(difference / math.sqrt(2), probe)

    def _look_ahead(
        self, state: Checkpoint, A: Matrix, steps: int | None, probe: Probe | None
    ) -> Estimate:
        if steps == 0 or not state.residual_norm:
            return _without_products(state)
        K = state.choice.value.operator(A)
        most = most_steps(state.iterations) if steps is None else steps
        run = Run(A, K, state.residual[None], None, Limits(0.0, 0.0, most))
        (column,) = run.columns
        column.longest = state.longest
        resumed = (
            state.can_resume
            and not _drift_matters(state, probe, _without_products(state).error)
            and column.continue_from(state.trail, state.scale, state.r, state.p)
        )
        if steps is None and probe is not None:
            most = max(most, 4 * probe.matvecs)
        if steps is None and not resumed:
            most = max(most, 2 * A.n)
        least = LEAST_SHARE_OF_STEPS if steps is None else None
        try:
            error = look_ahead(run, column, most, least, probe, near_rounding=state.is_noisy)
        except NullSpaceError:
            return _without_products(state)
        finally:
            self.matvecs += column.matvecs
        if resumed and probe is not None and _drift_matters(state, probe, error):
            return self._look_ahead(state.discard_cycle(), A, steps, probe)
        self._weights, stretch = _jacobi_weights(A)
        # A maps the error to the residual, and independent entries to something far larger.
        self._most_independent = INDEPENDENT_RESIDUALS * state.residual_norm / (stretch or 1.0)
        return Estimate(error, column.trail(), column)

    @functools.cached_property
    def _covariance(self) -> Covariance:  # type: ignore[override]
        """Outer products of the likely error and of the shapes of the rest, and a diagonal."""
        error, gain = self._error, self._error.scale / self._unit
        spread = gain * error.spread
        independent = min(spread / math.sqrt(2), self._most_independent / self._unit)
        factor = np.stack([gain * error.likely, *error.shapes])
        if size := norm(factor[1:]):
            factor[1:] /= size
            factor[1:] *= math.sqrt(spread**2 - independent**2)

        weights = np.ones_like(self.mean.real) if self._weights is None else self._weights
        variances = independent**2 * self._order.outward(weights / weights.sum())
        variances += np.abs(self._rounding * self.mean / self._unit) ** 2
        real = np.finfo(self.mean.dtype).dtype
        factor = self._order.outward(factor).astype(self.mean.dtype, copy=False)
        return Diagonal(
            variances.astype(real, copy=False), len(self.mean), self.mean.dtype, factor.T
        )

    @functools.cached_property
    def _expected_deviation(self) -> Array | None:  # type: ignore[override]
        error = self._error
        if not (size := norm(error.likely)):
            return None
        # CG's steps fall short, so about half of the unseen error lies along the part seen.
        gain = math.hypot(1, error.spread / size / 2) * error.scale / self._unit
        return self._order.outward(gain * error.likely).astype(self.mean.dtype, copy=False)

    def __repr__(self) -> str:
        bound = "" if self.error_bound is None else f" (at most {self.error_bound:.2e})"
        return (
            f"<ErrorPosterior over {len(self.mean)} entries: error about {self.error_norm:.2e}, "
            f"and {self.error_energy:.2e}{bound} in the A-norm, from {self.matvecs} extra products>"
        )


def _jacobi_weights(A: Matrix) -> tuple[Array | None, float]:
    """Return variances in proportion to 1/diag(A), and roughly how A stretches such noise."""
    diagonal = A.diagonal()
    if diagonal is None or not diagonal.all():
        return None, A.size
    sizes = np.abs(diagonal)
    weights, relative = sizes.min() / sizes, sizes / sizes.max()
    squares = relative * relative
    return weights, A.size * math.sqrt((weights * squares).sum() / weights.sum() / squares.mean())


def _without_products(state: Checkpoint) -> Estimate:
    if state.residual_norm and state.can_resume:
        error = without_products(state.trail, state.scale, state.p)
        return Estimate(error, state.trail)
    return Estimate(_from_noise(state, state.residual), None)


def _needs_accurate_residual(
    state: Checkpoint, A: Matrix, probe: Probe | None, needs_bound: bool
) -> bool:
    if not state.b.any():
        return False
    if A.has_exact_residual and (state.is_noisy or needs_bound or A.dtype != state.A.dtype):
        return True
    if probe is None:
        return False
    negligible = NEGLIGIBLE_NOISE * probe.estimate_error(state.residual)
    return state.is_noisy or probe.gain * state.noise > negligible


def _drift_matters(state: Checkpoint, probe: Probe | None, error: Error) -> bool:
    """Whether A⁻¹ makes the drift, though small in the residual, a large part of the error."""
    if state.is_on_track and probe is None:
        return False
    drift = state.residual - state.scale * state.r
    unseen = _from_noise(state, drift).norm if probe is None else probe.estimate_noise_error(drift)
    return unseen > MAX_DRIFT * error.norm


def _verify_estimate(state: Checkpoint, estimate: Estimate, probe: Probe) -> Error:
    """Widen the estimate by what the probe finds in the residual that it leaves."""
    error, trail, column = estimate
    if column is None or trail is None:
        unseen = probe.estimate_error(state.residual)
    elif not error.shapes:  # the look-ahead ran to underflow, where the bound says little
        unseen = error.scale * probe.estimate_error(column.space.r[column.index])
    else:
        unseen = error.scale * probe_remainder(probe, trail, column.space.r[column.index])
    if probe.status == Status.SINGULAR and not probe.has_null_space:
        unseen = max(unseen, state.x_norm)  # the matvecs determine no digit along z
    if unseen <= error.norm:
        unseen = 0.0
    return error.add_unseen(unseen, probe)


def _from_noise(state: Checkpoint, residual: Array) -> Error:
    """Treat a residual as white noise, which A⁻¹ amplifies as the Ritz values seen suggest."""
    A, dtype = state.A, residual.dtype
    scale = power_of_two(norm(residual), dtype)
    r = residual * (1 / scale)
    K = state.choice.value.operator(Matrix(A.place.operator(np.copy, A.n, dtype, 0), order=A.order))
    z = r if K is None else K @ r
    if len(state.longest):
        typical = float(state.longest.tridiagonal[0].mean())
        lowest = state.longest.lowest_ritz_values(RITZ_VALUES_FOR_NOISE) / typical
    else:
        typical, lowest = (A.size or 1.0) if K is None else 1.0, np.ones(1)
    gain = abs(real_dot(r, z)) / typical * (1 + float((1 / lowest).sum()) / A.n)
    spread = norm(z) / typical * math.sqrt(1 + float((lowest**-2).sum()) / A.n)
    return Error(scale, np.zeros_like(r), spread, [z], 0.0, gain)


def _bound(state: Checkpoint, estimate: Estimate, lambda_min: float) -> float:
    """Bound the A-norm error by the part seen, Gauss–Radau for the rest, and the drift."""
    error, trail, column = estimate
    eps, root = epsilon(state.residual.dtype), math.sqrt(lambda_min)
    noise = eps * state.residual_norm if state.is_exact else state.noise
    bound = (state.residual_norm + noise) / root
    if column is None and not state.is_exact:
        # A residual at rounding level holds its own error, unless it is small by chance.
        bound = max(state.residual_norm, noise / 2) / root
    if trail is None or not len(trail):
        return bound
    tail = math.sqrt(_bound_tail(trail, lambda_min, state.choice.value.lambda_min, eps))
    if column is None:
        return min(bound, BOUND_MARGIN * error.scale * tail + (state.drift + noise) / root)
    # For any d with s = r − Ad, the squared A-norm of A⁻¹r is Re dᴴ(r + s) plus that of A⁻¹s. That
    # holds however much rounding has spoilt the look-ahead's steps.
    A, r = column.A, state.residual * (1 / error.scale)
    s = A.compute_accurate_residual(error.likely, r)
    drift = norm(s - column.space.r[column.index]) + eps * norm(s)
    if not A.has_exact_residual:
        noise += error.scale * A.estimate_matvec_error(error.likely)
    seen = real_dot(error.likely, r) + real_dot(error.likely, s)
    rest = tail + drift / root
    summed = math.sqrt(max(seen, 0.0) + rest * rest)
    return min(bound, BOUND_MARGIN * error.scale * summed + noise / root)


def _bound_tail(trail: Trail, lambda_min: float, lowest_of_K: float | None, eps: float) -> float:
    """Bound the squared A-norm error of the recurrence's last residual."""
    tail = float(trail.rows[-1, 2]) ** 2 / lambda_min
    if lowest_of_K is None:
        return tail
    mu, rounding = lambda_min * lowest_of_K, 100 * eps * float(trail.tridiagonal[0].max())
    ritz = trail.lowest_ritz_value + rounding
    if ritz < 0.99 * mu:
        raise ValueError(
            f"lambda_min is {lambda_min:.3g}, but A has an eigenvalue of at most "
            f"{ritz / lowest_of_K:.3g}"
        )
    return min(tail, trail.radau_bound(0.999 * mu - rounding)) if mu > 2 * rounding else tail
