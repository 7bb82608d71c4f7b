"""A matrix as the user gave it, in any form."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pysolvers._foreign.matrices import AnywhereOperator, DenseArray, ForeignMatrix
from pysolvers._foreign.vectors import Vectors
from pysolvers._inputs.arrays import FLOAT64, as_number_array, working_dtype
from pysolvers._inputs.callbacks import GuardedOperator
from pysolvers._inputs.matrices import (
    DenseMatrix,
    Matrix,
    MatrixElsewhere,
    OperatorMatrix,
    Renumbered,
    SparseMatrix,
)
from pysolvers._inputs.order import Order
from pysolvers._inputs.sparse import as_rows
from pysolvers._types import Array, DType, MatrixLike
from pysolvers._vectors import HOST, Host, place_of


class Given:
    """It is read before the dtype and the place of the whole problem are known."""

    def __init__(self, source: MatrixLike, name: str, shape: tuple[int, int] | None = None) -> None:
        self.source, self.name = source, name
        self.value: Any
        if sp.issparse(source) or isinstance(source, LinearOperator):
            self.value = source
        elif isinstance(source, Vectors) and source.ndim == 2 and source.place.has_matrices:
            self.value = DenseArray(source)
        elif hasattr(source, "matvec") and hasattr(source, "shape"):
            methods = ("matvec", "rmatvec", "matmat", "rmatmat", "dtype")
            options: dict[str, Any] = {key: getattr(source, key, None) for key in methods}
            self.value = LinearOperator(source.shape, **options)
        elif hasattr(source, "solve") and not hasattr(source, "__array__"):
            raise TypeError(f"{name} is a factorisation. Wrap its solve in a LinearOperator.")
        elif callable(source):
            raise TypeError(
                f"{name} is a function. Wrap it in a scipy.sparse.linalg.LinearOperator."
            )
        else:
            self.value = as_number_array(source, name)
        dtype = self.value.dtype
        self.dtype = FLOAT64 if dtype is None else working_dtype(np.dtype(dtype), name)
        self.shape: tuple[int, int] = tuple(map(int, self.value.shape))  # type: ignore[assignment]
        if len(self.shape) != 2:
            raise ValueError(f"{name} has shape {self.shape}: expected 2-D")
        if shape is not None and self.shape != shape:
            raise ValueError(f"{name} has shape {self.shape}, but {shape} is needed")

    @property
    def n(self) -> int:
        """The size of a matrix that must be square."""
        if self.shape[0] != self.shape[1] or self.shape[0] == 0:
            raise ValueError(
                f"{self.name} must be square and not empty, but has shape {self.shape}"
            )
        return self.shape[0]

    def plain(self) -> Any:
        """Return something that is safe to multiply a few times, with no set-up."""
        if sp.issparse(self.value):
            return as_rows(self.value, self.dtype, self.name).to_scipy(copy=False)
        return self.value

    def adjoint(self) -> "Given":
        operator = self.plain()
        if isinstance(operator, ForeignMatrix):
            return Given(operator.H, self.name)
        if not isinstance(operator, LinearOperator):
            return Given(operator.conj().T, self.name)
        return Given(LinearOperator(self.shape[::-1], self._rmatvec, dtype=self.dtype), self.name)

    def _rmatvec(self, vector: Array) -> Any:
        try:
            return self.value.rmatvec(vector)
        except NotImplementedError:
            raise TypeError(f"{self.name} is a LinearOperator without rmatvec") from None

    def times(self, vectors: Array) -> Array:
        """Return the product with the columns of `vectors`."""
        if (
            isinstance(vectors, Vectors)
            and isinstance(self.value, np.ndarray)
            and self.shape[0] < self.shape[1]
        ):
            return self.value @ vectors  # a few functionals can be sent to the vectors
        self.require_place(place_of(vectors))
        if isinstance(self.value, LinearOperator) and not self.is_anywhere:
            rows = np.array(vectors.T, np.promote_types(self.dtype, vectors.dtype), order="C")
            return (
                GuardedOperator(self.value, self.name, False)(rows).reshape(len(rows), -1).T.copy()
            )
        with np.errstate(invalid="ignore"):
            product: Array = self.plain() @ vectors
        if not np.isfinite(product).all():
            raise ValueError(f"{self.name} contains NaN or infinity")
        return product

    @property
    def is_stored(self) -> bool:
        """Whether its entries are in the host's memory."""
        return not isinstance(self.value, LinearOperator | Vectors)

    @property
    def is_anywhere(self) -> bool:
        return isinstance(self.value, AnywhereOperator | Vectors)

    def require_place(self, place: Host) -> None:
        if place is not HOST and not self.is_anywhere:
            raise TypeError(
                f"{self.name} is in the host's memory, but other arguments are on a device or "
                "split over ranks. Pass them all in one library's form."
            )

    def checked(
        self,
        dtype: DType,
        *,
        symmetric: bool = True,
        order: Order | None = None,
        place: Host = HOST,
    ) -> "Matrix":
        """Return the matrix in the given `order`, or else in whichever makes products fastest."""
        self.require_place(place)
        if place is not HOST or place_of(self.value) is not HOST:
            return MatrixElsewhere(self, dtype, symmetric, getattr(self.value, "place", place))
        if sp.issparse(self.value):
            return SparseMatrix(self, dtype, symmetric, order)
        kind = OperatorMatrix if isinstance(self.value, LinearOperator) else DenseMatrix
        matrix = kind(self, dtype, symmetric)
        return matrix if order is None or order.rows is None else Renumbered(matrix, order)
