"""The error of a CG iterate, from a few more steps and an estimate of what would follow them.

After step k the error is (E/ρ)p, plus an orthogonal part of about the same size, where E is its
squared A-norm. That misses eigenvalues which CG has yet to find. While it is finding them its
lowest Ritz value falls, so the look-ahead goes on until that has settled. It cannot see those
that it has not begun to find, so a probe may check it.
"""

import math
from typing import NamedTuple

from pysolvers._methods.cg import Column, Run
from pysolvers._methods.probe import Probe
from pysolvers._methods.trail import Trail
from pysolvers._types import Array
from pysolvers._vectors import inner, norm, normalised

# Chosen on the tuning half of the calibration benchmark's problems.
LEAST_SHARE_OF_STEPS = 0.15
DISTRUST_OF_DESCENT, BOOST_FOR_DESCENT = 4, 3
MAX_TAIL, MAX_TAIL_GAIN = 0.5, 0.25
# Stopping as soon as the rest looks small is biased low. So the estimate is widened by this
# factor, but its unseen part by no more than the second.
MARGIN, MAX_UNSEEN_MARGIN = 1.25, 10
# The look-ahead keeps between this many iterates and twice as many.
WAYPOINTS = 4
# Past this share of the true residual, the recurrence's own no longer describes the error.
MAX_DRIFT = 0.25
# The probe's bound on the remaining error, and its sample of it, may be these multiples of the
# error seen. The bound is pessimistic, and the sample can be small by chance.
MAX_BOUND_RATIO, MAX_SAMPLE_RATIO = 6.0, 1.0


def most_steps(iterations: int) -> int:
    return 10 * iterations + 50


class Error(NamedTuple):
    """An estimate of x* − x, in units of `scale`."""

    scale: float
    likely: Array  # the error itself, as far as it can be seen
    spread: float  # the norm of the rest
    shapes: list[Array]  # vectors that resemble the rest, with their relative weights
    seen_gain: float
    tail_gain: float  # the squared A-norm is the sum of these two

    @property
    def norm(self) -> float:
        return self.scale * math.hypot(norm(self.likely), self.spread)

    @property
    def energy(self) -> float:
        return self.scale * math.sqrt(self.seen_gain + self.tail_gain)

    def add_unseen(self, size: float, probe: Probe) -> "Error":
        """Return the estimate with an unseen error of norm `size` along the lowest eigenvectors."""
        if not size:
            return self
        size /= self.scale
        spread, shapes_norm = math.hypot(self.spread, size), math.hypot(*map(norm, self.shapes))
        shapes = [
            normalised(v) * (norm(v) / shapes_norm * self.spread / spread)
            for v in self.shapes
            if v.any()
        ]
        energy = size * math.sqrt(probe.lowest_eigenvalue)
        return self._replace(
            spread=spread,
            shapes=[*shapes, size / spread * probe.direction],
            tail_gain=self.tail_gain + energy * energy,
        )


class Waypoint(NamedTuple):
    x: Array
    residual_norm: float


class NullSpaceError(Exception):
    """The look-ahead is following rounding errors into the null space of a singular A."""


def build_indefinite_error() -> ValueError:
    return ValueError(
        "error estimates need A and M to be definite, and this solve shows that one is not"
    )


def require_definite(trail: Trail) -> None:
    if not trail.is_definite:
        raise build_indefinite_error()


def without_products(trail: Trail, scale: float, p: Array) -> Error:
    gain = trail.remaining_gain()
    likely = p * trail.step_for(gain)
    return Error(scale, likely, norm(likely), [likely], 0.0, gain)


def look_ahead(
    run: Run,
    column: Column,
    most: int,
    least_share: float | None,
    probe: Probe | None = None,
    *,
    near_rounding: bool = False,
) -> Error:
    """Estimate the error of the column's iterate by taking up to `most` more steps.

    It takes `least_share` of the cycle's steps and then more until it settles, or all if that is
    None. If `near_rounding`, the residual may lie outside A's range, and raise NullSpaceError.
    """
    x, r, p = (rows[column.index] for rows in (column.space.x, column.space.r, column.space.p))
    start, known, taken = x.copy(), len(column.trail()), 0
    waypoints = [Waypoint(start, norm(r))]
    steps = most if least_share is None else max(1, math.ceil(least_share * known))
    while True:
        going = _push(run, column, min(steps, most - taken), waypoints)
        trail = column.trail()
        if probe is None:
            if near_rounding and trail.is_singular(column.eps):
                raise NullSpaceError
        elif not trail.is_definite or probe.is_diverging(trail):
            raise NullSpaceError
        require_definite(trail)
        taken, moved = len(trail) - known, x - start
        seen, distance = float(trail.gains[known:].sum()), norm(moved)
        if not (going and distance):
            return Error(column.scale, moved, 0.0, [], seen, 0.0)

        gain, descent = trail.remaining_gain(), min(trail.descent(), 1e10)
        step = trail.step_for(gain)
        tail = abs(step) * norm(p)
        settled = (
            len(trail) > 1
            and gain <= MAX_TAIL_GAIN * seen
            and tail * descent**DISTRUST_OF_DESCENT <= MAX_TAIL * distance
            and tail * _descent_to_come(trail, column.longest) <= MAX_TAIL * distance
            and _jacobi_step(column) <= MAX_TAIL * distance
            and (probe is None or probe_remainder(probe, trail, r) <= distance)
        )
        if settled or taken >= most:
            break
        steps = max(1, taken // 5, known // 40)

    # Eigenvalues still to be found make the tail longer than it looks.
    boost = min(descent**BOOST_FOR_DESCENT, max(2 * distance / tail, 1.0)) if tail else 1.0
    # From here on, squared norms are relative to that of `moved`.
    overlap = step / distance * inner(moved * (1 / distance), p).real
    unseen = 2 * boost * max(overlap, 0.0) + 2 * (boost * tail / distance) ** 2
    if least_share is not None:
        unseen = min(MARGIN**2 * (1 + unseen) - 1, MAX_UNSEEN_MARGIN**2 * unseen)
    # The errors just removed are the best guide to the shape of what is left, and most of all
    # those that were large for their residual.
    *earlier, last = waypoints
    shapes = [(x - w.x) / math.hypot(w.residual_norm, last.residual_norm) for w in earlier]
    spread, tail_gain = distance * math.sqrt(unseen), gain * math.sqrt(boost)
    return Error(column.scale, moved, spread, shapes, seen, tail_gain)


def probe_remainder(probe: Probe, trail: Trail, residual: Array) -> float:
    """Return the least estimate of the error that the probe accepts after this cycle."""
    sample = probe.estimate_error(residual) / MAX_SAMPLE_RATIO
    return max(sample, probe.bound_error(trail) / MAX_BOUND_RATIO)


def _push(run: Run, column: Column, steps: int, waypoints: list[Waypoint]) -> bool:
    """Take steps, and keep a few iterates on the way. Return whether all could be taken."""
    pieces = min(steps, WAYPOINTS) if len(waypoints) == 1 else 1
    for piece in range(pieces):
        if not run.push(column, (steps + piece) // pieces):
            return False
        if len(waypoints) == 2 * WAYPOINTS:
            del waypoints[1::2]
        x, r = column.space.x[column.index], column.space.r[column.index]
        waypoints.append(Waypoint(x.copy(), norm(r)))
    return True


def _descent_to_come(trail: Trail, earlier: Trail) -> float:
    """Return how far the lowest Ritz value has yet to fall, if an earlier cycle has shown that."""
    return trail.lowest_ritz_value / earlier.lowest_ritz_value if len(earlier) else 1.0


def _jacobi_step(column: Column) -> float:
    """Return ‖r/diag(A)‖. It shows the error in rows too small for CG to have noticed."""
    diagonal = column.A.diagonal()
    if diagonal is None or not diagonal.all():
        return 0.0
    return norm(column.space.r[column.index] / diagonal)
