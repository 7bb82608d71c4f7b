"""Solving again with a solution's matrix and preconditioner, for its derivatives."""

from pysolvers._errors import ConvergenceError, DegenerateError, Status
from pysolvers._inputs.reference import Held, Reference
from pysolvers._inputs.systems import inner_rows
from pysolvers._methods.cg import Column, Limits
from pysolvers._methods.messages import describe_failure
from pysolvers._methods.solver import Solver
from pysolvers._types import Array
from pysolvers._vectors import norm

# A derivative at the rounding floor is refused if its estimated relative error exceeds this.
MAX_RELATIVE_ERROR = 1e-2


class LinearAdjoint:
    def __init__(self, A: Reference, choice: Held, climbs: bool, limits: Limits) -> None:
        self.A, self.choice, self.climbs, self.limits = A, choice, climbs, limits

    def solve(self, columns: Array) -> Array:
        """Return A⁻¹ times an (N, k) array, in its dtype."""
        A = self.A.open(columns.dtype)
        solver = Solver(
            A, self.choice.value, self.climbs, inner_rows(columns, A), None, self.limits
        )
        solver.finish_by_default()
        result = A.order.outward(solver.run.current_x()).T
        for column in solver.run.columns:
            if column.status == Status.SINGULAR:
                raise DegenerateError(
                    f"this derivative does not exist: A is singular in {A.dtype}, and the "
                    "cotangent or tangent has a component in its null space, along which Ax = b "
                    "does not determine x. Project that component out, or shift A."
                )
            if not _is_accurate(column):
                raise ConvergenceError(
                    f"the solve for the derivative {describe_failure(column)}", result
                )
        return result


def _is_accurate(column: Column) -> bool:
    """Whether a column converged, or is as close as rounding allows and has correct digits."""
    if column.status != Status.PRECISION_LIMIT:
        return column.status == Status.CONVERGED
    if column.error_estimate is not None:
        return column.error_estimate <= MAX_RELATIVE_ERROR * norm(column.latest.x)
    is_small = column.measure_iterate(column.latest) <= MAX_RELATIVE_ERROR * column.b_norm
    return is_small and column.is_at_rounding()
