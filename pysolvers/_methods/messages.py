"""The description of a failed solve."""

from pysolvers._errors import Status
from pysolvers._inputs.scaling import compute_spread
from pysolvers._methods.cg import Column
from pysolvers._methods.escalation import MAX_ROW_NORM_RATIO
from pysolvers._vectors import epsilon, norm

ADVICE = {
    Status.MAX_ITERATIONS: "Raise maxiter, or pass a stronger preconditioner as M.",
    Status.PRECISION_LIMIT: (
        "That is the limit of {dtype} here: loosen the tolerance, or use more precision."
    ),
    Status.SINGULAR: (
        "In {dtype}, A has a null space that b is not orthogonal to. Project b, or shift A."
    ),
    Status.INDEFINITE: "CG needs a definite matrix. Try M='lu', or scipy.sparse.linalg.minres.",
    Status.INDEFINITE_PRECONDITIONER: "M must be a definite approximation to the inverse of A.",
    Status.OUT_OF_RANGE: "Rescale A or b so that x fits in {dtype}.",
}


def describe_failure(column: Column) -> str:
    """Return where and why a column stopped, and the remedy, to follow the words "the solve"."""
    A, latest = column.A, column.latest
    assert column.status is not None
    reached = f"a relative residual of {latest.residual_norm / column.b_norm:.2e}"
    if (scaled := column.measure_iterate(latest)) > latest.residual_norm:
        reached += f" ({scaled / column.b_norm:.2e} with each row scaled to unit norm)"
    if column.error_estimate is not None and latest.x.any():
        reached += f" and a relative error of about {column.error_estimate / norm(latest.x):.0e}"
    return (
        f"stopped after {column.iterations} steps, at {reached}: {column.status.value}. "
        f"{_describe_matrix_cause(column) or ADVICE[column.status].format(dtype=A.dtype)}"
    )


def _describe_matrix_cause(column: Column) -> str | None:
    """Return a property of A, measured during the solve, that explains the failure."""
    A = column.A
    if A.inspection is not None and A.precision > epsilon(A.dtype):
        if A.inspection.repeat_error > A.inspection.linearity_error / 10:
            return (
                "The output of the operator A changes between calls, by "
                f"{A.inspection.repeat_error:.0e} of its norm. Make it deterministic, or pass a "
                "larger rtol."
            )
        return (
            f"The matvecs of A have a relative error of {A.inspection.linearity_error:.0e}, far "
            f"above the rounding of {A.dtype}. Compute them more precisely, or pass a larger rtol."
        )
    if has_unsolved_rows(column):
        return (
            f"The norms of A's rows span a factor of {compute_spread(A.measure_row_norms()):.0e}, "
            "and the small rows are not solved. Raise maxiter, or pass an M that scales the rows."
        )
    return None


def has_unsolved_rows(column: Column) -> bool:
    """Whether a column stopped with a residual that only the large rows of A can explain."""
    return (
        column.status in (Status.MAX_ITERATIONS, Status.PRECISION_LIMIT)
        and (column.criterion.weights is not None or column.has_wide_spectrum)
        and not column.is_at_rounding()
        and compute_spread(column.A.measure_row_norms()) > MAX_ROW_NORM_RATIO
    )
