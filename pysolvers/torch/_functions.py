"""The autograd functions. Their rules call only PyTorch and each other, so every order follows."""

import functools
from typing import Any

import torch

from pysolvers._adjoint import rules
from pysolvers._frameworks.eigen import EigenCall, Found, higher_order_refused
from pysolvers._frameworks.forms import Operands
from pysolvers._frameworks.linear import SolveCall
from pysolvers.torch._devices import Tensors, run
from pysolvers.torch._tensors import (
    HostFunction,
    saved_for_tangents,
    uncompiled,
)


def _or_zeros(tensor: torch.Tensor | None, like: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(like) if tensor is None else tensor


class Eigenpairs(HostFunction):
    @staticmethod
    @uncompiled
    def forward(call: EigenCall, *operands: torch.Tensor) -> Tensors:
        return run(call.find, call.arguments, (), operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call = inputs[0]
        ctx.mark_non_differentiable(*output[2:])
        HostFunction.save(ctx, *output, *inputs[1:])

    @staticmethod
    def recall(call: EigenCall, saved: Operands) -> tuple[Found, Operands, rules.Map]:
        found, operands = Found(*saved[: len(Found._fields)]), saved[len(Found._fields) :]
        if call.met_cluster:
            found = found._replace(vectors=FirstOrderOnly.call(found.vectors))
        return found, operands, _resolvent(call, found.notes, found.values, found.vectors, operands)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, values_bar: Any, vectors_bar: Any, *_: Any) -> Any:
        call, wanted = ctx.call, ctx.needs_input_grad
        if values_bar is None and vectors_bar is None:
            return (None,) * len(wanted)
        found, operands, resolve = Eigenpairs.recall(call, ctx.saved_tensors)
        for check, bar in (call.check_values, values_bar), (call.check_vectors, vectors_bar):
            if call.every_copy and bar is not None:
                tensors = found.notes, found.vectors, bar, *operands
                Check.call(call, check, *map(torch.detach, tensors))
        values_bar = _or_zeros(values_bar, found.values)
        A, B = rules.eigen_vjp(found.pairs(), values_bar, vectors_bar, resolve)
        X = found.vectors
        return None, *call.arguments.pullback(operands, wanted[1:], A=[(A, X)], B=[(B, X)])

    @staticmethod
    @uncompiled
    def jvp(ctx: Any, _: Any, *tangents: Any) -> Any:
        with saved_for_tangents(ctx) as saved:
            found, operands, resolve = Eigenpairs.recall(ctx.call, saved)
            X, tangent = found.vectors, ctx.call.arguments.tangent
            dA_X, dB_X = (tangent(name, operands, tangents, X) for name in "AB")

            def check_forcing(forcing: torch.Tensor) -> torch.Tensor:
                if ctx.call.every_copy:
                    tensors = found.notes, X, forcing, *operands
                    Check.call(ctx.call, ctx.call.check_forcing, *map(torch.detach, tensors))
                return forcing

            dA_X = _or_zeros(dA_X, X)
            changes = rules.eigen_jvp(found.pairs(), dA_X, dB_X, resolve, check_forcing)
            return *changes, *[None] * (len(Found._fields) - 2)


def _resolvent(call: EigenCall, notes: Any, values: Any, X: Any, operands: Operands) -> rules.Map:
    return lambda b: Resolvent.call(call, notes, values, X, b, *operands)


class Resolvent(HostFunction):
    @staticmethod
    @uncompiled
    def forward(call: EigenCall, notes: Any, values: Any, X: Any, b: Any, *operands: Any) -> Any:
        return run(call.resolve, call.arguments, (notes, X, b), operands)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call = inputs[0]
        HostFunction.save(ctx, output, *inputs[1:])

    @staticmethod
    def recall(call: EigenCall, saved: Operands) -> tuple[rules.Resolved, Operands]:
        y, notes, values, X, b, *operands = saved
        mass = functools.partial(call.arguments.times, "B", operands)
        resolve = _resolvent(call, notes, values, X, operands)
        return rules.Resolved(values, X, b, y, mass, resolve), operands

    @staticmethod
    @uncompiled
    def backward(ctx: Any, y_bar: Any) -> Any:
        wanted = ctx.needs_input_grad
        if y_bar is None:
            return (None,) * len(wanted)
        at, operands = Resolvent.recall(ctx.call, ctx.saved_tensors)
        bars = rules.resolvent_vjp(at, y_bar)
        gradients = ctx.call.arguments.pullback(operands, wanted[5:], A=bars.A, B=bars.B)
        return None, None, bars.values, bars.vectors, bars.b, *gradients

    @staticmethod
    @uncompiled
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with saved_for_tangents(ctx) as saved:
            at, operands = Resolvent.recall(ctx.call, saved)

            def tangent(name: str) -> rules.Map:
                product = functools.partial(
                    ctx.call.arguments.tangent, name, operands, tangents[5:]
                )
                return lambda vectors: _or_zeros(product(vectors), vectors)

            d_values, dX, db = map(_or_zeros, tangents[2:5], (at.values, at.vectors, at.b))
            return rules.resolvent_jvp(at, d_values, dX, db, tangent("A"), tangent("B"))


class Check(HostFunction):
    """Runs a check of tangents or cotangents, on each member of a batch."""

    @staticmethod
    @uncompiled
    def forward(call: EigenCall, check: Any, *tensors: torch.Tensor) -> torch.Tensor:
        run(check, call.arguments, tensors[:3], tensors[3:])
        return torch.empty(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output)


class FirstOrderOnly(HostFunction):
    """The identity, whose derivative is refused."""

    @staticmethod
    def forward(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise higher_order_refused()

    jvp = backward


class Solve(HostFunction):
    """Returns x and the notes. Given the notes of a first solve, it solves for a derivative."""

    @staticmethod
    @uncompiled
    def forward(call: SolveCall, notes: Any, b: Any, *operands: Any) -> Tensors:
        if notes is None:
            return run(call.solve, call.arguments, (b,), operands)
        return *run(call.solve_again, call.arguments, (notes, b), operands), torch.empty(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call, notes, _, *operands = inputs
        ctx.mark_non_differentiable(output[1])
        HostFunction.save(ctx, output[0], output[1] if notes is None else notes, *operands)

    @staticmethod
    def recall(call: SolveCall, saved: Operands) -> tuple[torch.Tensor, Operands, rules.Map]:
        x, notes, *operands = saved
        return x, operands, lambda b: Solve.call(call, notes, b, *operands)[0]

    @staticmethod
    @uncompiled
    def backward(ctx: Any, x_bar: Any, _: Any) -> Any:
        wanted = ctx.needs_input_grad
        if x_bar is None:
            return (None,) * len(wanted)
        x, operands, solve = Solve.recall(ctx.call, ctx.saved_tensors)
        left, b_bar = rules.solve_vjp(x_bar, solve)
        return None, None, b_bar, *ctx.call.arguments.pullback(operands, wanted[3:], A=[(left, x)])

    @staticmethod
    @uncompiled
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with saved_for_tangents(ctx) as saved:
            x, operands, solve = Solve.recall(ctx.call, saved)
            dA_x = ctx.call.arguments.tangent("A", operands, tangents[3:], x)
            return rules.solve_jvp(_or_zeros(dA_x, x), _or_zeros(tangents[2], x), solve), None

    @classmethod
    def vmap(cls, info: Any, in_dims: Any, *arguments: Any) -> Any:
        """Right-hand sides that share a matrix share its preconditioner and each pass over it."""
        call, notes, b, *operands = arguments
        has_guess = notes is None and call.arguments.forms["x0"].count
        if has_guess or any(dim is not None for dim in in_dims[:2] + in_dims[3:]):
            return super().vmap(info, in_dims, *arguments)
        b = b.movedim(in_dims[2], 2)
        x, notes = cls.call(call, notes, b.flatten(1), *operands)
        return (x.reshape(b.shape), notes), (2, None)
