"""The cause of a failed CG run, from its scalars alone."""

import math

import numpy as np

from pysolvers._errors import Status
from pysolvers._methods.trail import Trail

# A curvature under this many times its rounding error has no reliable sign.
CURVATURE_NOISE = 16


def has_mixed_signs(trail: Trail) -> bool:
    gammas = trail.rows[:, 0]
    return bool(len(trail) and gammas.min() < 0 < gammas.max())


def proves_indefinite(trail: Trail, eps: float, curvature_error: float) -> bool:
    """Whether pᴴAp took both signs beyond rounding, which a singular A cannot cause.

    `curvature_error` is the rounding error of pᴴAp for the last direction p.
    """
    with np.errstate(all="ignore"):
        # pᴴAp = ρ/γ, and pᴴK⁻¹p = ρ²Σ1/ρ.
        ratios = trail.rhos * np.reciprocal(trail.rhos).cumsum()
        quotients = 1 / (trail.rows[:, 0] * ratios[:-1])
        last_error = curvature_error / (trail.rhos[-1] * ratios[-1])
    noise = max(eps * np.abs(quotients).max(), last_error)
    return bool(min(quotients.max(), -quotients.min()) > CURVATURE_NOISE * noise)


def diagnose_failure(
    trail: Trail, symptom: Status, *, is_indefinite: bool, has_zero_curvature: bool
) -> Status:
    """Return the most fundamental cause that the run shows, or else `symptom`."""
    if (trail.rows[:, 1] * math.copysign(1, trail.first_rho) < 0).any():
        return Status.INDEFINITE_PRECONDITIONER
    # An indefinite A has directions of zero curvature too, without being singular.
    if has_zero_curvature and not is_indefinite and symptom != Status.MAX_ITERATIONS:
        return Status.SINGULAR
    return Status.INDEFINITE if is_indefinite or has_mixed_signs(trail) else symptom
