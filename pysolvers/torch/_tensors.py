"""Moving between tensors and NumPy, and the base of the functions that do so."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch._functorch.pyfunctorch import temporarily_pop_interpreter_stack
from torch.autograd import forward_ad

from pysolvers._types import Array, DType

NUMPY_DTYPES: dict[torch.dtype, DType] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.complex64: np.dtype(np.complex64),
    torch.complex128: np.dtype(np.complex128),
}
TORCH_DTYPES = {dtype: own for own, dtype in NUMPY_DTYPES.items()}


def uncompiled[F: Callable[..., Any]](function: F) -> F:
    """Run a function as written.

    torch.compile would turn the solvers' NumPy into PyTorch, and autocast would round the matvecs
    of a solve or of a derivative to 16 bits.
    """

    @functools.wraps(function)
    def call_without_autocast(*args: Any, **options: Any) -> Any:
        with torch._C._DisableAutocast():
            return function(*args, **options)

    return cast(F, torch.compiler.disable(call_without_autocast))  # type: ignore[no-untyped-call]


def to_array(tensor: torch.Tensor) -> Array:
    """Return a view of a CPU tensor, or a copy of any other."""
    if torch._C._functorch.is_legacy_batchedtensor(tensor):
        raise NotImplementedError(
            "vectorize=True and is_grads_batched=True cannot batch a solver. Use torch.func."
        )
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise NotImplementedError(
            "make_fx, torch.export and torch.func.linearize would record a solver's answer as a "
            "constant. Use torch.compile or torch.func.jvp."
        )
    return tensor.numpy(force=True)


def to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy()).to(device)


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Scalars may stay on the CPU when the rest is elsewhere."""
    return next((t.device for t in tensors if t.device.type != "cpu"), torch.device("cpu"))


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_transformed() -> bool:
    """Whether a torch.func transform is running."""
    return bool(torch._C._are_functorch_transforms_active())


def layers(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return a tensor as each torch.func transform sees it, and last the plain one."""
    found = [tensor]
    while torch._C._functorch.is_functorch_wrapped_tensor(found[-1]):
        found.append(torch._C._functorch.get_unwrapped(found[-1]))
    return found


def at_this_level(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor as the transform that is running now sees it."""
    level = torch._C._functorch.maybe_current_level() or 0
    *wrapped, plain = layers(tensor)
    return next((t for t in wrapped if 0 < torch._C._functorch.maybe_get_level(t) <= level), plain)


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    """Return the values alone, outside every transform. Of a batch, they are the first member's."""
    *wrapped, plain = layers(tensor)
    with torch._C._DisableFuncTorch():
        for layer in filter(torch._C._functorch.is_batchedtensor, reversed(wrapped)):
            plain = plain.select(torch._C._functorch.maybe_get_bdim(layer), 0)
        return plain.detach()


def varies(tensor: torch.Tensor) -> bool:
    """Whether a tensor is being differentiated or batched, at any level."""
    tensor = at_this_level(tensor)
    if any(map(torch._C._functorch.is_batchedtensor, layers(tensor))):
        return True
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    if tensor.layout == torch.strided and _unpack(tensor).tangent is not None:
        return True
    if not is_transformed():
        return False
    # A tangent shows only while its own transform is the innermost.
    with temporarily_pop_interpreter_stack():
        return varies(tensor)


class HostFunction(torch.autograd.Function):
    """A function of one Python object and some tensors, whose forward pass runs in NumPy."""

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        return cls.apply(*arguments)

    @staticmethod
    def save(ctx: Any, *tensors: torch.Tensor) -> None:
        ctx.set_materialize_grads(False)  # a cotangent that is None saves a solve
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @classmethod
    def vmap(cls, info: Any, in_dims: Any, *arguments: Any) -> Any:
        """Solve the problems of a batch one after another."""
        if info.batch_size == 0:
            raise ValueError("vmap was given an empty batch")
        results = [
            cls.call(
                *(
                    argument if dim is None else argument.select(dim, index)
                    for argument, dim in zip(arguments, in_dims, strict=True)
                )
            )
            for index in range(info.batch_size)
        ]
        if isinstance(results[0], torch.Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


@contextlib.contextmanager
def saved_for_tangents(ctx: Any) -> Iterator[list[torch.Tensor]]:
    """Give a jvp rule its saved tensors, and let an outer forward mode see the rule.

    PyTorch runs the rule with forward mode off, which silently zeroes forward-over-forward
    derivatives. Its own formulas leave it on and strip this level's tangents, as is done here.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [_primal(tensor) for tensor in ctx.saved_tensors]


def _primal(tensor: torch.Tensor) -> Any:
    return _unpack(tensor).primal if is_inexact(tensor) else tensor


def _unpack(tensor: torch.Tensor) -> Any:
    return forward_ad.unpack_dual(tensor)  # type: ignore[no-untyped-call]
