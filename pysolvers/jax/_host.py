"""A JAX primitive that runs NumPy code.

It differs from ``jax.pure_callback`` in two ways. Outside ``jit`` it is a plain call, so nothing is
compiled and errors keep their types. Inside, the function reads XLA's own buffers and no JAX code
runs in the callback, where it could deadlock.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.callback import _callback_op_sharding
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from pysolvers._types import Array, DType
from pysolvers.jax._sharding import describe_result, shard_first_axis

Shapes = Sequence[tuple[tuple[int, ...], DType]]


class Task:
    """A function of arrays. One with `has_state` is never merged with a copy of itself."""

    def __init__(
        self, function: Callable[..., Sequence[Any]], shapes: Shapes, has_state: bool = False
    ) -> None:
        self.function, self.shapes, self.has_state = function, shapes, has_state

    def __call__(self, *arrays: Any) -> list[Any]:
        operands = [jnp.asarray(array) for array in arrays]
        axis_types = tuple(jax.typeof(operand).manual_axis_type for operand in operands)
        return list(host_p.bind(*operands, task=self, axis_types=axis_types))

    def run(self, *arrays: Array) -> tuple[Array, ...]:
        results = zip(self.function(*arrays), self.shapes, strict=True)
        return tuple(np.asarray(result, dtype, order="C") for result, (_, dtype) in results)

    def staged(self) -> Callable[..., Sequence[Any]] | None:
        """Return the JAX function to compile in its place, if one callback will not do."""
        return None

    def __repr__(self) -> str:
        return "pysolvers"


class Batch(Task):
    """A task done for each index along the first axis of the `batched` arrays."""

    def __init__(self, task: Task, batched: Sequence[bool], size: int) -> None:
        super().__init__(self._loop, [((size, *shape), dtype) for shape, dtype in task.shapes])
        self.task, self.batched, self.size = task, batched, size

    def _member(self, arrays: Sequence[Any], index: Any) -> list[Any]:
        return [a[index, ...] if b else a for a, b in zip(arrays, self.batched, strict=True)]

    def _loop(self, *arrays: Array) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self.shapes]
        for index in range(self.size):
            results = self.task.run(*self._member(arrays, index))
            for output, result in zip(outputs, results, strict=True):
                output[index] = result
        return outputs

    def staged(self) -> Callable[..., Sequence[Any]] | None:
        if self.task.staged() is None:
            return None
        return lambda *arrays: jax.lax.map(
            lambda index: self.task(*self._member(arrays, index)), jnp.arange(self.size)
        )


def _evaluate(*arrays: Any, task: Task, **_: Any) -> list[Any]:
    return [jnp.asarray(result) for result in task.run(*map(np.asarray, arrays))]


def _describe(*operands: Any, task: Task, **_: Any) -> list[Any]:
    return [describe_result(shape, dtype, operands) for shape, dtype in task.shapes]


def _lower(ctx: Any, *operands: Any, task: Task, axis_types: Sequence[Any]) -> Any:
    if staged := task.staged():
        # custom_linear_solve retypes its constants as varying, which an Operator's jaxpr rejects.
        avals = [
            a.update(manual_axis_type=t) for a, t in zip(ctx.avals_in, axis_types, strict=True)
        ]
        return mlir.lower_fun(staged, multiple_results=True)(ctx.replace(avals_in=avals), *operands)
    sharding = None
    if task.has_state:  # XLA must be told which device runs a side effect
        sharding = _callback_op_sharding(ctx.module_context.axis_context, None, ctx.avals_out)
    results, _, _ = mlir.emit_python_callback(
        ctx,
        task.run,
        None,
        list(operands),
        ctx.avals_in,
        ctx.avals_out,
        has_side_effect=task.has_state,
        returns_token=False,
        sharding=sharding,
    )
    return results


def _batch(arrays: Sequence[Any], dims: Sequence[Any], *, task: Task, **_: Any) -> Any:
    batched = [dim is not None for dim in dims]
    arrays = [a if d is None else jnp.moveaxis(a, d, 0) for a, d in zip(arrays, dims, strict=True)]
    first = arrays[batched.index(True)]
    mesh_axis = jax.typeof(first).sharding.spec[0]
    arrays = [shard_first_axis(a, None) if b else a for a, b in zip(arrays, batched, strict=True)]
    results = Batch(task, batched, first.shape[0])(*arrays)
    return [shard_first_axis(result, mesh_axis) for result in results], [0] * len(results)


# It has no derivative rule, so a tangent that reached it would be an error and not a zero.
host_p: Any = Primitive("pysolvers_host")
host_p.multiple_results = True
host_p.def_impl(_evaluate)
host_p.def_abstract_eval(_describe)
mlir.register_lowering(host_p, _lower, cacheable=False)
batching.primitive_batchers[host_p] = _batch
