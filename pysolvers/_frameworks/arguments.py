"""Reading the arguments of a call into forms and operands."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pysolvers._adjoint.rules import Tensor
from pysolvers._frameworks import forms
from pysolvers._frameworks.backend import Backend
from pysolvers._frameworks.forms import Form, Operands
from pysolvers._frameworks.inputs import LinearCombination, Operator, Sparse
from pysolvers._inputs.arrays import with_field_of
from pysolvers._types import Array, DType

Read = tuple[Form, list[Tensor]]


class Arguments(NamedTuple):
    """The forms of a solver's arguments by name, and the dtype that it works in."""

    forms: dict[str, Form]
    dtype: DType

    def split(self, operands: Operands) -> dict[str, Operands]:
        return dict(zip(self.forms, forms.split(self.forms.values(), operands), strict=True))

    def host(self, arrays: Sequence[Array]) -> dict[str, Any]:
        """Return the keyword arguments of the NumPy solver."""
        parts = self.split(arrays)
        return {name: form.host(parts[name], self.dtype) for name, form in self.forms.items()}

    def times(self, name: str, operands: Operands, vectors: Tensor) -> Tensor:
        """Multiply by a matrix. One that was not given is the identity."""
        if name not in self.forms:
            return vectors
        return self.forms[name].times(self.split(operands)[name], vectors)

    def tangent(
        self, name: str, operands: Operands, tangents: Operands, vectors: Tensor
    ) -> Tensor | None:
        """Multiply by the tangent of a matrix, or return None if that is zero."""
        changes = self.split(tangents).get(name, ())
        if not forms.is_perturbed(changes):
            return None
        return self.forms[name].tangent(self.split(operands)[name], changes, vectors)

    def pullback(
        self, operands: Operands, wanted: Sequence[bool], **factors: list[tuple[Tensor, Tensor]]
    ) -> list[Tensor | None]:
        """Return every operand's gradient, given each matrix's as a sum of L Rᴴ."""
        gradients: list[Tensor | None] = []
        parts, wishes = self.split(operands), self.split(wanted)
        for name, form in self.forms.items():
            if not any(wishes[name]):
                gradients += [None] * form.count
                continue
            each = [form.pullback(parts[name], wishes[name], *pair) for pair in factors[name]]
            gradients += [
                None if terms[0] is None else forms.total(terms)
                for terms in zip(*each, strict=True)
            ]
        return gradients


class Reader:
    """Collects the arguments of one call."""

    def __init__(self, backend: Backend, A: Any) -> None:
        form, self.operands = _read_matrix(backend, A, "A")
        self.backend, self.forms, self.n, self.dtype = (
            backend,
            {"A": form},
            form.shape[0],
            form.dtype,
        )

    def matrix(self, name: str, value: Any) -> None:
        """Add a matrix that derivatives are taken in."""
        if value is not None:
            form, operands = _read_matrix(self.backend, value, name, self.n)
            self._add(name, form, operands)
            self.dtype = np.promote_types(self.dtype, form.dtype)

    def preconditioner(self, name: str, value: Any) -> bool:
        """Add a preconditioner, and return whether it is complex."""
        if value is None or isinstance(value, str):
            self._add(name, forms.Setting(value), [])
            return False
        form, operands = _read_matrix(self.backend, value, name, self.n)
        # The solver recognises its own preconditioners, so they are not converted.
        kept = forms.Setting(value) if isinstance(form, forms.Fixed) else form
        self._add(name, kept, [self.backend.constant(operand) for operand in operands])
        return form.dtype.kind == "c"

    def hint(self, name: str, value: Any) -> None:
        """Add an argument that the answer does not vary with."""
        if self.backend.is_dense(value):
            tensor = self.backend.constant(self.backend.tensor(value, name))
            self._add(name, forms.Dense(self.backend, tensor), [tensor])
        else:
            self._add(name, forms.Setting(value), [])

    def make_complex(self) -> None:
        self.dtype = with_field_of(self.dtype, np.dtype(np.complex64))

    def arguments(self) -> Arguments:
        return Arguments(self.forms, self.backend.representable(self.dtype))

    def _add(self, name: str, form: Form, operands: list[Tensor]) -> None:
        self.forms[name] = form
        self.operands += operands


def _read_matrix(backend: Backend, value: Any, name: str, n: int | None = None) -> Read:
    form, operands = _read_form(backend, value, name)
    shape = form.shape
    if len(shape) > 2:
        raise ValueError(
            f"{name} has shape {shape}, but one matrix is needed. Use vmap for a batch."
        )
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"{name} must be square and not empty, but has shape {shape}")
    if n is not None and shape[0] != n:
        raise ValueError(f"{name} has shape {shape}, but {(n, n)} is needed")
    return form, operands


def _read_form(backend: Backend, value: Any, name: str) -> Read:
    if isinstance(value, Operator):
        return backend.read_operator(value, name)
    if isinstance(value, LinearCombination):
        return _read_combination(backend, value, name)
    if isinstance(value, Sparse):
        return _read_pattern(backend, value, name)
    if sparse := backend.read_sparse(value, name):
        return sparse
    if backend.is_dense(value):
        tensor = backend.tensor(value, name)
        return forms.Dense(backend, tensor), [tensor]
    if callable(value) and not hasattr(value, "matvec"):
        raise TypeError(f"{name} is a function. Wrap it in an Operator.")
    return forms.Fixed(backend, value, name), []


def _read_pattern(backend: Backend, matrix: Sparse, name: str) -> Read:
    pattern, values = matrix.pattern, backend.tensor(matrix.values, name)
    if pattern.format == "coo":
        arrays = pattern.coords
    else:
        arrays = pattern.indptr, pattern.indices[: pattern.nnz]
    indices = [backend.indices(array, values) for array in arrays]
    return forms.Stored(backend, pattern.format, pattern.shape, values), [values, *indices]


def _read_combination(backend: Backend, combination: LinearCombination, name: str) -> Read:
    terms: list[Form] = []
    term_operands: list[Tensor] = []
    for index, value in enumerate(combination.terms):
        label, n = f"term {index} of {name}", terms[0].shape[0] if terms else None
        if isinstance(value, Operator | LinearCombination):
            raise TypeError(f"{label} must be a fixed matrix or a LinearOperator, not {value!r}")
        term, operands = _read_matrix(backend, backend.read_term(value, label), label, n)
        terms.append(term)
        term_operands += operands
    constants: list[complex | None] = []
    weights = []
    for index, weight in enumerate(combination.weights):
        label = f"weight {index} of {name}"
        if isinstance(weight, numbers.Complex):
            constants.append(float(weight) if isinstance(weight, numbers.Real) else complex(weight))
            continue
        tensor = backend.tensor(weight, label)
        if tuple(tensor.shape) not in ((), (1,)):
            raise ValueError(f"{label} has shape {tuple(tensor.shape)}, but a scalar is needed")
        constants.append(None)
        weights.append(tensor.reshape(()) if tensor.ndim else tensor)
    dtype = np.result_type(
        *(term.dtype for term in terms),
        *map(backend.dtype, weights),
        *(constant for constant in constants if constant is not None),
    )
    return forms.Combination(backend, terms, constants, dtype), weights + term_operands
