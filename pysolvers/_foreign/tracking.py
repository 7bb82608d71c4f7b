"""The refusal of arrays whose derivatives a framework is tracking, which NumPy would drop."""

import sys
from typing import Any


def detached(value: Any) -> Any:
    """Return `value` without its autograd state, or raise if a derivative would be lost."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if jax and isinstance(value, jax.core.Tracer):
        raise TypeError("a JAX array is being traced. Use pysolvers.jax inside jit and grad.")
    if not torch:
        return value
    if torch.autograd.forward_ad._current_level >= 0 and _has_tangent(value, torch):
        raise TypeError("a tensor has a forward-mode tangent. Use pysolvers.torch, or detach it.")
    if not isinstance(value, torch.Tensor):
        return value
    if torch._C._functorch.is_functorch_wrapped_tensor(value):
        raise TypeError("a tensor is inside a torch.func transform. Use pysolvers.torch.")
    if not value.requires_grad:
        return value
    if torch.is_grad_enabled():
        raise TypeError("a tensor requires grad. Use pysolvers.torch, or detach it.")
    return value.detach()


def _has_tangent(value: Any, torch: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_tangent(item, torch) for item in value)
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and torch.autograd.forward_ad.unpack_dual(value).tangent is not None
