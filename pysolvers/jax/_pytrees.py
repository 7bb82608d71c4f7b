"""The matrix descriptions as pytrees, so that they can be arguments of jit, grad and vmap."""

from typing import Any

import jax
from jax.experimental import sparse

from pysolvers._frameworks.inputs import LinearCombination, Operator, Sparse


class Static:
    """Holds a NumPy or SciPy object in a pytree's structure, where it is compared by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _unchecked(kind: type, **attributes: Any) -> Any:
    """JAX rebuilds pytrees around placeholders, which a constructor would refuse."""
    instance: Any = object.__new__(kind)
    instance.__dict__.update(attributes)
    return instance


def _flatten_combination(combination: LinearCombination) -> tuple[Any, Any]:
    own = jax.Array | sparse.JAXSparse | Sparse
    fixed = getattr(combination, "_fixed", None) or tuple(
        None if isinstance(term, own) else Static(term) for term in combination.terms
    )
    terms = [None if held else term for term, held in zip(combination.terms, fixed, strict=True)]
    return (combination.weights, terms), fixed


def _unflatten_combination(fixed: Any, children: Any) -> Any:
    weights, terms = children
    terms = tuple(held.value if held else term for term, held in zip(terms, fixed, strict=True))
    return _unchecked(LinearCombination, terms=terms, weights=weights, _fixed=fixed)


def register() -> None:
    node = jax.tree_util.register_pytree_node
    node(LinearCombination, _flatten_combination, _unflatten_combination)
    node(
        Operator,
        lambda operator: (operator.params, (operator.matvec, operator.n, operator.dtype)),
        lambda fixed, params: Operator(fixed[0], tuple(params), *fixed[1:]),
    )
    node(
        Sparse,
        lambda matrix: ((matrix.values,), Static(matrix.pattern)),
        lambda fixed, values: _unchecked(Sparse, pattern=fixed.value, values=next(iter(values))),
    )
