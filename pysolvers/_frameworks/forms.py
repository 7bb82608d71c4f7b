"""Each argument as a static form and a flat list of tensors, its operands.

A form builds what the NumPy solvers take from its operands' values, and gives the products that
derivatives need in the framework's own operations. Those use the Hermitian part of the matrix, so
gradients are symmetric, and forward and reverse mode agree on every perturbation.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import scipy.sparse as sp

from pysolvers._adjoint.rules import Tensor
from pysolvers._frameworks import sums
from pysolvers._frameworks.backend import Backend
from pysolvers._frameworks.constant import Constant
from pysolvers._types import Array, DType, MatrixLike

Operands = Sequence[Tensor]


class Form:
    count = 0  # of operands
    shape: tuple[int, ...]
    dtype: DType

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        """Return the argument for a NumPy solver that works in `dtype`."""
        raise NotImplementedError

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        """Multiply columns by the matrix, or by its conjugate transpose."""
        raise NotImplementedError

    def times(self, operands: Operands, vectors: Tensor) -> Tensor:
        return (self.product(operands, vectors, False) + self.product(operands, vectors, True)) / 2

    def product_tangent(
        self, operands: Operands, tangents: Operands, vectors: Tensor, adjoint: bool
    ) -> Tensor:
        """Differentiate `product`. Tangents that are zero are None, but not all of them are."""
        return self.product([tangents[0], *operands[1:]], vectors, adjoint)

    def tangent(self, operands: Operands, tangents: Operands, vectors: Tensor) -> Tensor:
        """Differentiate `times`, likewise."""
        one, other = (self.product_tangent(operands, tangents, vectors, a) for a in (False, True))
        return (one + other) / 2

    def pullback(
        self, operands: Operands, wanted: Sequence[bool], left: Tensor, right: Tensor
    ) -> list[Tensor | None]:
        """Return the gradients in the `wanted` operands, given that in the matrix: left·rightᴴ."""
        raise NotImplementedError


class Setting(Form):
    """An argument that goes to the solver as it is."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        return self.value


class Fixed(Form):
    """A NumPy or SciPy matrix, or a LinearOperator."""

    def __init__(self, backend: Backend, value: MatrixLike, name: str) -> None:
        self.backend, self.matrix = backend, Constant(value, name)
        self.shape, self.dtype = self.matrix.given.shape, self.matrix.given.dtype

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        return sums.narrowed(self.matrix.unchanged(), dtype)

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        return self.backend.constant_product(self.matrix, vectors, adjoint)


class Dense(Form):
    count = 1

    def __init__(self, backend: Backend, tensor: Tensor) -> None:
        self.backend, self.shape, self.dtype = backend, tuple(tensor.shape), backend.dtype(tensor)

    def host(self, arrays: Sequence[Array], dtype: DType) -> Array:
        return arrays[0]

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        matrix = self.backend.cast(operands[0], self.backend.dtype(vectors))
        return (vectors.conj().T @ matrix).conj().T if adjoint else matrix @ vectors

    def pullback(
        self, operands: Operands, wanted: Sequence[bool], left: Tensor, right: Tensor
    ) -> list[Tensor | None]:
        half = self.backend.cast((left / 2) @ right.conj().T, self.dtype)
        return [half + half.conj().T]


class Stored(Form):
    """A sparse matrix, whose operands are its values and its two index arrays.

    Those are the rows and columns for "coo", and the starts and indices for "csr" and "csc".
    """

    count = 3

    def __init__(self, backend: Backend, layout: str, shape: Sequence[int], values: Tensor) -> None:
        self.backend, self.layout = backend, layout
        self.shape, self.dtype = tuple(shape), backend.dtype(values)

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        values, first, second = arrays
        shape = self.shape[0], self.shape[1]
        if self.layout == "coo":
            return sp.coo_array((values, (first, second)), shape)
        kind = sp.csr_array if self.layout == "csr" else sp.csc_array
        return kind((values, second, first), shape)

    def coordinates(self, operands: Operands) -> tuple[Tensor, Tensor]:
        _, first, second = operands
        if self.layout != "coo":
            first = self.backend.expand(first, second.shape[0])
        return (second, first) if self.layout == "csc" else (first, second)

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        values = self.backend.cast(operands[0], self.backend.dtype(vectors))[:, None]
        rows, columns = self.coordinates(operands)
        if adjoint:
            values, rows, columns = values.conj(), columns, rows
        return self.backend.scatter(values * vectors[columns], rows, self.shape[0])

    def pullback(
        self, operands: Operands, wanted: Sequence[bool], left: Tensor, right: Tensor
    ) -> list[Tensor | None]:
        rows, columns = self.coordinates(operands)
        # A column at a time, so that the memory stays that of the matrix.
        entries = total(
            one[rows] * other[columns].conj() + other[rows] * one[columns].conj()
            for one, other in zip(left.T / 2, right.T, strict=True)
        )
        return [self.backend.cast(entries, self.dtype), None, None]


class Combination(Form):
    """A weighted sum. Its operands are the weights that are tensors, then those of its terms."""

    def __init__(
        self, backend: Backend, terms: list[Form], numbers: list[complex | None], dtype: DType
    ) -> None:
        self.backend, self.terms, self.shape, self.dtype = backend, terms, terms[0].shape, dtype
        self.numbers = numbers  # None where the weight is a tensor
        self.tensor_weights = numbers.count(None)
        self.count = self.tensor_weights + sum(term.count for term in terms)

    def _parts(self, operands: Operands, numbers: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Return each term's weight and operands."""
        tensors = iter(operands)
        weights = [
            next(tensors) if own is None else number
            for own, number in zip(self.numbers, numbers, strict=True)
        ]
        return list(zip(weights, split(self.terms, operands[self.tensor_weights :]), strict=True))

    def host(self, arrays: Sequence[Array], dtype: DType) -> Any:
        weights, owned = zip(*self._parts(arrays, self.numbers), strict=True)
        matrices = [term.host(own, dtype) for term, own in zip(self.terms, owned, strict=True)]
        return sums.weighted_sum(matrices, weights, dtype)

    def _scaled(self, weight: Any, product: Tensor, adjoint: bool) -> Tensor:
        if isinstance(weight, float | complex):
            return product * (weight.conjugate() if adjoint else weight)
        weight = self.backend.cast(weight, self.backend.dtype(product))
        return product * (weight.conj() if adjoint else weight)

    def product(self, operands: Operands, vectors: Tensor, adjoint: bool) -> Tensor:
        parts = zip(self.terms, self._parts(operands, self.numbers), strict=True)
        return total(
            self._scaled(weight, term.product(own, vectors, adjoint), adjoint)
            for term, (weight, own) in parts
        )

    def product_tangent(
        self, operands: Operands, tangents: Operands, vectors: Tensor, adjoint: bool
    ) -> Tensor:
        parts = self._parts(operands, self.numbers)
        changes = self._parts(tangents, [None] * len(self.terms))
        scaled = []
        for term, (weight, own), (d_weight, d_own) in zip(self.terms, parts, changes, strict=True):
            if d_weight is not None:
                scaled.append((d_weight, term.product(own, vectors, adjoint)))
            if is_perturbed(d_own):
                scaled.append((weight, term.product_tangent(own, d_own, vectors, adjoint)))
        return total(self._scaled(weight, product, adjoint) for weight, product in scaled)

    def pullback(
        self, operands: Operands, wanted: Sequence[bool], left: Tensor, right: Tensor
    ) -> list[Tensor | None]:
        gradients: list[Tensor | None] = [None] * self.count
        weighted = (t for t, number in zip(self.terms, self.numbers, strict=True) if number is None)
        for index, term in enumerate(weighted):
            if wanted[index]:
                both = total(
                    (term.product([], one, False).conj() * other).sum()
                    for one, other in ((left, right), (right, left))
                )
                gradients[index] = self.backend.cast(both / 2, self.backend.dtype(operands[index]))
        return gradients


class MatrixFree(Form):
    """An `Operator`. Each adapter supplies its products."""

    def __init__(self, backend: Backend, n: int, dtype: DType, count: int) -> None:
        self.backend, self.shape, self.dtype, self.count = backend, (n, n), dtype, count

    def matvec(self, operands: Operands, vector: Tensor) -> Tensor:
        """Call the user's function, on a vector of the operator's dtype."""
        raise NotImplementedError

    def apply(self, operands: Operands, vector: Tensor) -> Tensor:
        """Multiply one vector, in that vector's dtype."""
        cast, dtype = self.backend.cast, self.backend.dtype(vector)
        if dtype.kind == "c" and self.dtype.kind != "c":
            real, imaginary = (self.apply(operands, part) for part in (vector.real, vector.imag))
            return real + 1j * imaginary
        return cast(self.matvec(operands, cast(vector, self.dtype)), dtype)


def split(forms: Iterable[Form], operands: Operands) -> list[Operands]:
    """Deal a flat list out to the forms that it belongs to."""
    ends = itertools.accumulate((form.count for form in forms), initial=0)
    return [operands[start:stop] for start, stop in itertools.pairwise(ends)]


def is_perturbed(tangents: Operands) -> bool:
    return any(tangent is not None for tangent in tangents)


def total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)
