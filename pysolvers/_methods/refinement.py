"""Stopping on the error: CG and iterative refinement, until a probe bounds what is left."""

import math
from collections.abc import Callable

from pysolvers._errors import Status
from pysolvers._methods.cg import Column, Run
from pysolvers._methods.probe import SAMPLING_MATVECS, Probe
from pysolvers._vectors import norm

# The error that rounding causes is random, so its estimate counts this many times.
NOISE_MARGIN = 2
# A probe underestimates an error by this factor about once in as many draws.
PROBE_MARGIN = 1000
# The bound is evaluated after each such share of a cycle's iterations.
BATCH_SHARE = 0.08


def refine_solution(
    run: Run,
    column: Column,
    probe: Probe,
    error_rtol: float,
    callback: Callable[[], object] | None,
) -> Status:
    """Iterate until ‖x* − x‖ ≤ error_rtol·‖x‖, or until the estimate stops contracting.

    The error has two parts: that of the recurrence's residual, which iterations reduce, and that
    of its drift from the exact residual, which only a new cycle does.
    """
    A, previous, may_confirm = column.A, math.inf, column.A.has_exact_residual
    if column.status != Status.CONVERGED or not column.cycle:
        _restart_cycle(column)
    column.status = None
    while True:
        remainder = _reduce_remainder(run, column, probe, error_rtol, callback)
        if remainder is None:  # the iterate from before this cycle stands
            return Status.PRECISION_LIMIT
        column.check()
        x_norm = norm(column.latest.x)
        noise = _estimate_drift_error(column, probe, error_rtol * x_norm / 16)
        error = remainder + NOISE_MARGIN * noise + A.precision / 2 * x_norm
        column.error_estimate = error
        if error <= error_rtol * x_norm:
            # One probe can underestimate the drift's error. A cycle from the exact residual has
            # far less drift, so it settles a close decision.
            is_close = error + PROBE_MARGIN * noise > error_rtol * x_norm
            if not (is_close and may_confirm and column.remaining_iterations > 0):
                return Status.CONVERGED
            may_confirm = False
            _restart_cycle(column)
            continue
        if column.iterations >= column.limits.maxiter:
            return Status.MAX_ITERATIONS
        if not error < previous / 2:
            return Status.PRECISION_LIMIT
        previous = error
        _restart_cycle(column)


def _restart_cycle(column: Column) -> None:
    if column.A.has_exact_residual:
        column.latest = column.criterion.evaluate_accurately(column.latest.x)
    column.begin_cycle(column.tolerance)


def _reduce_remainder(
    run: Run,
    column: Column,
    probe: Probe,
    error_rtol: float,
    callback: Callable[[], object] | None,
) -> float | None:
    """Continue the cycle, and return the bound on its remaining error, or None if it broke down."""
    can_continue = True
    while True:
        trail = column.trail()
        if not trail.is_definite or probe.is_diverging(trail):
            return None
        remainder = column.scale * probe.bound_error(trail)
        target = max(error_rtol, column.eps) / 2 * norm(column.current_x())
        steps = min(math.ceil(BATCH_SHARE * len(trail)) or 1, column.remaining_iterations)
        if remainder <= target or not (can_continue and steps > 0):
            return remainder
        can_continue = run.push(column, steps, callback)


def _estimate_drift_error(column: Column, probe: Probe, negligible: float) -> float:
    """Estimate the error that the recurrence's residual does not show."""
    A, space, origin = column.A, column.space, column.origin
    recurred = column.scale * space.r[column.index]
    error = probe.estimate_noise_error(column.latest.residual - recurred)
    error += probe.gain * A.estimate_matvec_error(column.latest.x)
    if error <= negligible:
        return error
    if not A.has_exact_residual:
        column.criterion.matvecs += SAMPLING_MATVECS
        return probe.sample_residual_error(column.latest.x, column.b, recurred)
    # The correction is not added to the origin, since rounding the sum would swamp the drift.
    start = column.criterion.evaluate_accurately(origin.x) if origin.x.any() else origin
    correction = column.scale * space.x[column.index]
    column.criterion.matvecs += A.residual_matvecs
    drift = A.compute_accurate_residual(correction, start.residual) - recurred
    return probe.estimate_noise_error(drift)
