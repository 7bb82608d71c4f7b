"""Forward-mode rules, which JAX transposes and differentiates again.

Each solver runs on constants, and its answer is then attached to the operands by a ``custom_jvp``
that returns it unchanged. So however deeply derivatives are nested, it runs once.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.lax import stop_gradient

from pysolvers._adjoint import rules
from pysolvers._adjoint.rules import Map, Tensor
from pysolvers._frameworks.arguments import Arguments
from pysolvers._frameworks.eigen import EigenCall, Found, higher_order_refused
from pysolvers._frameworks.forms import Operands
from pysolvers._frameworks.linear import SolveCall
from pysolvers._types import Array
from pysolvers.jax._backend import linear_map
from pysolvers.jax._host import Task
from pysolvers.jax._relay import SolverTask


def eigenpairs(call: EigenCall, operands: Operands) -> tuple[Tensor, Tensor]:
    find = SolverTask(call.find, call.arguments, 0, call.shapes())
    found = Found(*find(*stop_gradient(operands)))
    return _attach_pairs(call, found, operands)


def solve(call: SolveCall, b: Tensor, operands: Operands) -> Tensor:
    task = SolverTask(call.solve, call.arguments, 1, call.shapes())
    x, notes = task(*stop_gradient([b, *operands]))
    return _attach_solution(call, x, notes, b, operands)


def _on_host(
    function: Callable[..., Any], arguments: Arguments, constants: Operands, operands: Operands
) -> Map:
    """Return a NumPy function of one array, which keeps its shape, as a JAX function."""
    constants, operands = stop_gradient((constants, operands))

    def apply(x: Tensor) -> Tensor:
        task = SolverTask(function, arguments, len(constants) + 1, [(x.shape, x.dtype)])
        return task(*constants, x, *operands)[0]

    return apply


def _hermitian_solve(multiply: Map, inverse: Map, b: Tensor) -> Tensor:
    """JAX transposes without conjugating, so x ↦ conj(Ax) is the map that it finds symmetric."""
    return jax.lax.custom_linear_solve(
        lambda x: multiply(x).conj(), b.conj(), lambda _, c: inverse(c.conj()), symmetric=True
    )


def _nonzero(tangents: Operands) -> list[Tensor | None]:
    arrays = (None if isinstance(t, SymbolicZero) else t for t in tangents)
    return [
        None if t is None or jax.typeof(t).dtype == jax.dtypes.float0 else jnp.asarray(t)
        for t in arrays
    ]


def _or_zeros(tensor: Tensor | None, like: Tensor) -> Tensor:
    return jnp.zeros_like(like) if tensor is None else tensor


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_pairs(call: EigenCall, found: Found, operands: Operands) -> tuple[Tensor, Tensor]:
    return found.values, found.vectors


def _pairs_jvp(call: EigenCall, primals: Any, tangents: Any) -> Any:
    (found, operands), changes, arguments = primals, _nonzero(tangents[1]), call.arguments
    values, vectors = _attach_pairs(call, found, operands)
    X = vectors if call.k == 1 else _first_order_if_repeated(vectors, found.same)
    pairs = found._replace(values=values, vectors=X).pairs()
    constants = found.notes, found.vectors
    resolve = rules.resolvent_as_solve(
        pairs,
        found.stiffness,
        functools.partial(arguments.times, "A", operands),
        functools.partial(arguments.times, "B", operands),
        _on_host(call.resolve, arguments, constants, operands),
        _hermitian_solve,
    )
    dA_X, dB_X = (arguments.tangent(name, operands, changes, X) for name in "AB")

    def check_forcing(forcing: Tensor) -> Tensor:
        """This runs in forward mode only: its transpose is the identity."""
        if not call.every_copy:
            return forcing
        check = _on_host(call.check_forcing, arguments, constants, operands)
        return linear_map(check, lambda bar: bar, forcing)

    d_values, dX = rules.eigen_jvp(pairs, _or_zeros(dA_X, X), dB_X, resolve, check_forcing)
    if call.every_copy:
        # Transposed, these see the cotangents of the loss.
        check_values = _on_host(call.check_values, arguments, constants, operands)
        check_vectors = _on_host(call.check_vectors, arguments, constants, operands)
        d_values = linear_map(lambda x: x, check_values, d_values)
        dX = linear_map(lambda x: x, lambda bar: check_vectors(bar.conj()).conj(), dX)
    return (values, vectors), (d_values, dX)


_attach_pairs.defjvp(_pairs_jvp, symbolic_zeros=True)


@jax.custom_jvp
def _first_order_if_repeated(vectors: Tensor, same: Tensor) -> Tensor:
    return vectors


@_first_order_if_repeated.defjvp
def _refuse_repeats(primals: Any, tangents: Any) -> Any:
    vectors, same = primals
    # The tangent is scaled by the check's result, so that the compiler cannot drop the check.
    (one,) = Task(_one_if_simple, [((), same.dtype)])(stop_gradient(same))
    return vectors, tangents[0] * one


def _one_if_simple(same: Array) -> list[Array]:
    if same.sum() > len(same):
        raise higher_order_refused()
    return [np.ones(())]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_solution(
    call: SolveCall, x: Tensor, notes: Tensor, b: Tensor, operands: Operands
) -> Tensor:
    return x


def _solution_jvp(call: SolveCall, primals: Any, tangents: Any) -> Any:
    (_, notes, _, operands), arguments = primals, call.arguments
    x = _attach_solution(call, *primals)
    db, *changes = _nonzero([tangents[2], *tangents[3]])
    again = functools.partial(
        _hermitian_solve,
        functools.partial(arguments.times, "A", operands),
        _on_host(call.solve_again, arguments, [notes], operands),
    )
    dA_x = arguments.tangent("A", operands, changes, x)
    return x, rules.solve_jvp(_or_zeros(dA_x, x), _or_zeros(db, x), again)


_attach_solution.defjvp(_solution_jvp, symbolic_zeros=True)
