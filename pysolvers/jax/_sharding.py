"""The types of arrays on a device mesh. Under ``shard_map`` they include the varying axes."""

from collections.abc import Iterable
from typing import Any

import jax
from jax.sharding import ManualAxisType, NamedSharding

from pysolvers._types import DType


def get_varying_axes(avals: Iterable[Any]) -> frozenset[Any]:
    return frozenset().union(*(aval.manual_axis_type.varying for aval in avals))


def cast_to_varying(array: Any, others: Iterable[Any]) -> Any:
    """Return `array`, typed as varying on every mesh axis that one of `others` does."""
    axes = get_varying_axes(map(jax.typeof, others)) - get_varying_axes([jax.typeof(array)])
    return jax.lax.pcast(array, tuple(axes), to="varying") if axes else array


def shard_first_axis(array: Any, mesh_axis: Any) -> Any:
    """Return `array` with its first axis explicitly sharded over `mesh_axis`, or over none."""
    sharding = jax.typeof(array).sharding
    if sharding.spec[0] == mesh_axis:
        return array
    spec = jax.P(mesh_axis, *sharding.spec[1:])  # type: ignore[no-untyped-call]
    return jax.reshard(array, NamedSharding(sharding.mesh, spec))


def describe_result(shape: tuple[int, ...], dtype: DType, operands: Iterable[Any]) -> Any:
    """Return the type of an unsharded result, on the mesh of these abstract operands."""
    operands = [aval for aval in operands if not aval.sharding.mesh.empty]
    if not operands:
        return jax.core.ShapedArray(shape, dtype)
    return jax.core.ShapedArray(
        shape,
        dtype,
        sharding=NamedSharding(operands[0].sharding.mesh, jax.P()),  # type: ignore[no-untyped-call]
        manual_axis_type=ManualAxisType(varying=get_varying_axes(operands)),
    )
