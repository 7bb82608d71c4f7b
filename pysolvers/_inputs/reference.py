"""A result's links to the matrix and preconditioner that it came from."""

import math
import pickle
from typing import Any

import numpy as np
import scipy.sparse as sp

from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.sparse import as_rows
from pysolvers._kernels import native
from pysolvers._types import Array, DType
from pysolvers._vectors import HOST, norm


class Held:
    """Holds a user's object. A pickle drops an operator that cannot be pickled."""

    def __init__(self, value: Any, name: str) -> None:
        self._value, self.name, self.lost = value, name, False

    @property
    def value(self) -> Any:
        if self.lost:
            raise ValueError(
                f"the operator {self.name} could not be pickled with this result, and is needed now"
            )
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        if not (isinstance(self._value, np.ndarray) or sp.issparse(self._value)):
            try:
                pickle.dumps(self._value)
            except (pickle.PicklingError, AttributeError, TypeError, ValueError):
                return self.__dict__ | {"_value": None, "lost": True}
        return self.__dict__


class Reference:
    """Holds the user's matrix without copying it, and notices if it is changed in place.

    It is recognised by one known product: with a fixed vector, or for an operator the last one.
    """

    def __init__(self, matrix: Matrix, vector: Array, product: Array) -> None:
        self.source = Held(matrix.source, matrix.name)
        self.n, self.dtype, self.order = matrix.n, matrix.dtype, matrix.order
        self.size, self.place = matrix.size, matrix.place
        self.vector = vector.copy() if matrix.fingerprint is None else None
        self.product = product.copy() if matrix.fingerprint is None else matrix.fingerprint
        self.precision = matrix.precision
        self.row_norms = matrix.get_known_row_norms() if self.is_operator else None

    @property
    def is_operator(self) -> bool:
        return self.vector is not None

    def check(self) -> Given:
        """Return the matrix as given, or say that it has changed. An operator is applied once."""
        given = Given(self.source.value, self.source.name)
        if given.shape != (self.n, self.n) or not self._recognises(given):
            raise ValueError(
                f"{given.name} was changed after this result was computed. Solve again, or pass a "
                f"copy of {given.name} if you will change it in place."
            )
        return given

    def open(self, dtype: DType | None = None) -> Matrix:
        return self.check().checked(dtype or self.dtype, order=self.order, place=self.place)

    def _recognises(self, given: Given) -> bool:
        if given.dtype.kind == "c" and self.dtype.kind != "c":
            return False
        vector = HOST.probe(self.n, self.dtype) if self.vector is None else self.vector
        vector, known = self.order.outward(vector), self.order.outward(self.product)
        if sp.issparse(given.value):
            rows = as_rows(given.value, self.dtype, given.name)
            return native.CSR(*rows[:3]).reproduces(vector, known)
        if self.is_operator:
            return self._is_same_operator(given, vector, known)
        try:
            matrix = given.checked(self.dtype)
        except ValueError:  # it passed these checks before
            return False
        if matrix.fingerprint is None:
            return False
        change = np.abs(matrix.fingerprint - known)
        # Another machine may sum each row in another order.
        return not change.any() or bool(
            (change <= 4 * self.precision * matrix.compute_row_norms()).all()
        )

    def _is_same_operator(self, given: Given, vector: Array, known: Array) -> bool:
        """Compare each entry of the product with the rounding error of its own row."""
        matrix = given.checked(self.dtype, symmetric=False, place=self.place)
        excess = np.abs(matrix @ vector - known) - math.sqrt(self.precision) * np.abs(known)
        rounding = 100 * self.precision * norm(vector)
        bounds = 0 * excess if self.row_norms is None else self.order.outward(self.row_norms)
        with np.errstate(over="ignore"):
            # Lower bounds on the row norms cost no matvecs, and nearly always suffice.
            return not (
                (excess > rounding * bounds).any()
                and (excess > rounding * matrix.measure_row_norms()).any()
            )
