"""Checks that matvecs are linear, repeatable and Hermitian, and errors that name the cause."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from pysolvers._types import Array
from pysolvers._vectors import inner, norm

# Room for single-precision rounding, which survives a cast to double.
MAX_STORED_ASYMMETRY = 1e-5
# Operators are often inexact, so only gross errors are refused. True residuals catch the rest.
MAX_OPERATOR_ERROR = 1e-3
INSPECTION_MATVECS = 4


class Inspection(NamedTuple):
    """What a few matvecs with random vectors show. The errors are relative to the products."""

    norm_estimate: float
    repeat_error: float
    linearity_error: float
    asymmetry: float  # of A − Aᴴ
    transpose_asymmetry: float  # of A − Aᵀ


def inspect_matvecs(multiply: Callable[[Array], Array], u: Array, v: Array) -> Inspection:
    """Apply an operator to the random vectors u, v and u + v, and to u again."""
    Au, Av, A_sum, Au_again = (multiply(vector) for vector in (u, v, u + v, u))
    size = max(norm(Au), norm(Av))
    divisor = size or 1.0
    return Inspection(
        size / norm(u),
        norm(Au_again - Au) / divisor,
        norm(A_sum - Au - Av) / divisor,
        abs(inner(v, Au) - inner(Av, u)) / divisor,
        abs(inner(v.conj(), Au) - inner(u.conj(), Av)) / divisor,
    )


def check_operator(name: str, inspection: Inspection) -> None:
    """Raise a ValueError if an operator is grossly unlike a Hermitian matrix."""
    _, repeat_error, linearity_error, asymmetry, _ = inspection
    if max(repeat_error, linearity_error, asymmetry) <= MAX_OPERATOR_ERROR:
        return
    if repeat_error > MAX_OPERATOR_ERROR / 10:
        raise ValueError(
            f"the output of the operator {name} changes between calls: two matvecs with the same "
            f"vector differ by {repeat_error:.0e} of their norm. Its matvec must be deterministic."
        )
    if linearity_error > MAX_OPERATOR_ERROR:
        raise ValueError(
            f"the operator {name} is not linear: {name}(u + v) differs from {name}u + {name}v by "
            f"{linearity_error:.0e} of its norm"
        )
    raise build_asymmetry_error(name, asymmetry, inspection)


def build_asymmetry_error(
    name: str, asymmetry: float, inspection: Inspection, entries: Any = None
) -> ValueError:
    cause = ""
    if inspection.transpose_asymmetry < 1e-2 * inspection.asymmetry:
        cause = (
            " It is complex symmetric, equal to its transpose without conjugation. A Hermitian "
            "matrix has a real diagonal and conjugate off-diagonal pairs."
        )
    elif entries is not None and _is_triangular(entries):
        cause = " Only one triangle is stored: add the other."
    return ValueError(
        f"{name} is not symmetric (Hermitian): it differs from its conjugate transpose by about "
        f"{asymmetry:.0e} of the norm of the rows concerned.{cause}"
    )


def _is_triangular(entries: Any) -> bool:
    library = sp if sp.issparse(entries) else np
    return not (abs(library.tril(entries, -1)).sum() and abs(library.triu(entries, 1)).sum())
