"""The decorator that lets a public function take other libraries' objects."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any

from pysolvers._foreign.border import Border, Exported
from pysolvers._foreign.conversions import (
    DeviceBorder,
    PetscBorder,
    ViewBorder,
    is_array,
    is_petsc,
)
from pysolvers._foreign.sparse import entries_of
from pysolvers._foreign.tracking import detached

DLPACK_CPU = 1
OWN_MODULES = ("builtins", "numpy", "scipy", "pysolvers")


def _is_viewable(array: Any) -> bool:
    if hasattr(array, "resolve_conj"):  # PyTorch
        return bool(array.device.type == "cpu")
    if not hasattr(array, "__dlpack__") or array.__dlpack_device__()[0] != DLPACK_CPU:
        return False
    # A library may stand in for another device with the host's memory.
    default = array.__array_namespace__().__array_namespace_info__().default_device()
    return default is None or default == array.device


def border_for(value: Any) -> Border | None:
    """Return the border that this argument has to cross, if any."""
    if type(value) is Exported:
        return value._border
    if type(value) is list and value:
        return border_for(value[0]) if is_petsc(value[0]) else None
    if type(value).__module__.startswith(OWN_MODULES):
        return None
    if is_petsc(value):
        return PetscBorder(value)
    value = detached(value)
    if entries := entries_of(value):
        value = entries.values
    elif type(value).__module__.startswith("cupyx"):
        value = sys.modules["cupy"].empty(1)
    if not (is_array(value) and value.ndim):
        return None
    from pysolvers._foreign.devices import Device  # slow to import

    return (ViewBorder if _is_viewable(value) else DeviceBorder)(Device(value))


def anywhere[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Let a public function take other libraries' arrays, and answer in kind."""

    @functools.wraps(function)
    def public(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        for value in itertools.chain(args, options.values()):
            if border := border_for(value):
                return border.call(function, args, options)
        return function(*args, **options)

    return public


class Anywhere(type):
    """`anywhere` for a class's constructor."""

    @anywhere
    def __call__(cls, *args: Any, **options: Any) -> Any:
        return super().__call__(*args, **options)

    @property
    def __signature__(cls) -> inspect.Signature:
        return inspect.signature(functools.partial(cls.__init__, None))  # type: ignore[misc]
