"""The cost of a step, counted in bytes streamed so that no decision rests on the clock."""

from pysolvers._kernels import native

BYTES_BETWEEN_SIGNAL_CHECKS = 2 * 10**9


def step_cost(operator: native.Operator) -> int:
    return operator.work + 10 * operator.n * operator.dtype.itemsize + 10_000


def most_steps_at_once(cost: int) -> int:
    """Return how many steps a kernel may take before Python gets to see Ctrl-C."""
    return max(1, BYTES_BETWEEN_SIGNAL_CHECKS // cost)
