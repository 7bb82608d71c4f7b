"""Running a solver on the values of tensors, where they are."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from pysolvers._foreign import matrices
from pysolvers._foreign.devices import Device
from pysolvers._foreign.sparse import TorchEntries
from pysolvers._foreign.vectors import Vectors
from pysolvers._frameworks import forms
from pysolvers._frameworks.arguments import Arguments
from pysolvers._frameworks.memory import NOTES_DTYPE
from pysolvers._types import DType
from pysolvers.torch._tensors import TORCH_DTYPES, device_of, to_array, to_tensor

Tensors = tuple[torch.Tensor, ...]
Solver = Callable[..., Sequence[Any]]


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def run(function: Solver, arguments: Arguments, own: Tensors, operands: Tensors) -> Tensors:
    """Call function(build, *own), where build() gives the solver's keyword arguments."""
    device = device_of(own + operands)
    if is_accelerator(device) and all(map(_can_stay, arguments.forms.values())):
        results = _on_device(function, arguments, own, operands, device)
    else:
        results = _on_host(function, arguments, own, operands)
    return tuple(_as_tensor(result, device) for result in results)


def _on_host(function: Solver, arguments: Arguments, own: Tensors, operands: Tensors) -> Any:
    def build() -> dict[str, Any]:
        given = []
        for name, tensors in arguments.split(operands).items():
            stays = isinstance(arguments.forms[name], forms.MatrixFree)
            given += [tensor.detach() if stays else to_array(tensor) for tensor in tensors]
        return arguments.host(given)

    return function(build, *map(to_array, own))


def _on_device(
    function: Solver, arguments: Arguments, own: Tensors, operands: Tensors, device: torch.device
) -> Any:
    place = Device(torch.empty(0, device=device))

    def build() -> dict[str, Any]:
        parts = arguments.split([operand.detach() for operand in operands])
        return {
            name: _argument(form, parts[name], place, arguments.dtype)
            for name, form in arguments.forms.items()
        }

    with torch.no_grad():
        return function(build, *(_vectors(tensor, place) for tensor in own))


def _can_stay(form: forms.Form) -> bool:
    """Fixed matrices, combinations of them and built preconditioners are in the host's memory."""
    if isinstance(form, forms.Setting):
        return not hasattr(form.value, "matvec") and len(getattr(form.value, "shape", ())) < 2
    return isinstance(form, forms.Dense | forms.Stored | forms.MatrixFree)


def _argument(form: forms.Form, tensors: Sequence[Any], place: Device, dtype: DType) -> Any:
    if isinstance(form, forms.Dense):
        return _vectors(tensors[0], place)
    if isinstance(form, forms.Stored):
        indices = torch.stack(form.coordinates(tensors)).long()
        matrix = torch.sparse_coo_tensor(indices, tensors[0], form.shape, check_invariants=False)
        return matrices.SparseArray(TorchEntries(matrix), place)
    if isinstance(form, forms.MatrixFree):
        operator = SimpleNamespace(
            shape=form.shape, matvec=lambda x: form.apply(tensors, x).detach()
        )
        return matrices.MatrixFree(operator, place, dtype)
    return form.host((), dtype)


def _vectors(tensor: torch.Tensor, place: Device) -> Any:
    if not tensor.ndim or tensor.dtype not in TORCH_DTYPES.values():  # a scalar, or the notes
        return to_array(tensor)
    return Vectors(tensor.detach().resolve_conj().to(place.device), place, -tensor.ndim)


def _as_tensor(result: Any, device: torch.device) -> torch.Tensor:
    if isinstance(result, Vectors):
        return result.local
    return to_tensor(result, torch.device("cpu") if result.dtype == NOTES_DTYPE else device)
