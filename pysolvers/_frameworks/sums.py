"""The one matrix that the solvers get in place of a linear combination."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from pysolvers._inputs.arrays import contiguous, is_sparse, working_dtype
from pysolvers._inputs.callbacks import GuardedOperator
from pysolvers._inputs.given import Given
from pysolvers._inputs.order import AS_GIVEN
from pysolvers._types import Array, DType, MatrixLike


def narrowed(matrix: MatrixLike, dtype: DType) -> MatrixLike:
    """Return `matrix`, rounded if it would raise the precision of a problem in `dtype`."""
    if np.can_cast(working_dtype(np.dtype(matrix.dtype), "a matrix"), dtype):
        return matrix
    if isinstance(matrix, LinearOperator):
        return weighted_sum([matrix], [1.0], dtype)
    return matrix.astype(dtype)


def weighted_sum(terms: Sequence[MatrixLike], weights: Sequence[Any], dtype: DType) -> MatrixLike:
    """Return a stored matrix if every term is one, and otherwise a LinearOperator."""
    factors = np.array(weights, dtype)
    if not np.isfinite(factors).all():
        raise ValueError("the weights of the LinearCombination contain NaN or infinity")
    sparse, dense, operators = None, None, []
    for term, factor in zip(terms, factors, strict=True):
        if isinstance(term, LinearOperator):
            operators.append((factor, GuardedOperator(term, "among the terms", False)))
        elif is_sparse(term):
            scaled = _scaled_sparse(term.tocsr(), factor)
            sparse = scaled if sparse is None else sparse + scaled
        elif dense is None:
            dense = np.multiply(term, factor, dtype=dtype)
        else:
            dense += factor * term
    stored = sparse if dense is None else dense if sparse is None else dense + sparse
    return _with_operators(stored, operators, terms[0].shape, dtype) if operators else stored


def _scaled_sparse(matrix: Any, factor: Any) -> Any:
    """Share the index arrays, which SciPy's own scaling would copy."""
    values = np.multiply(matrix.data, factor, dtype=factor.dtype)
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _with_operators(
    stored: Any, operators: list[tuple[Any, GuardedOperator]], shape: Any, dtype: DType
) -> MatrixLike:
    rest = None
    if stored is not None:
        rest = Given(stored, "a term").checked(dtype, symmetric=False, order=AS_GIVEN)

    def matvec(vector: Array) -> Array:
        vector = contiguous(vector.ravel(), dtype)
        product = np.zeros_like(vector) if rest is None else rest @ vector
        for factor, multiply in operators:
            product += factor * multiply(vector[None].copy()).ravel()  # it may keep its argument
        return product

    return LinearOperator(shape, matvec, dtype=dtype)
