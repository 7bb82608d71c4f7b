"""PyTorch derivatives that could be dropped are either right or refused."""

from types import SimpleNamespace

import numpy as np
import pytest
from frameworks.adapters import adapter
from numpy.testing import assert_allclose
from problems import T, dense

import pysolvers as ps

torch = pytest.importorskip("torch")
fw, forward_ad = adapter("torch"), torch.autograd.forward_ad
N = 50


def compute_loss(w):
    """Its Hessian is diag(w²)."""
    return (w**4).sum() / 12


def multiply_by_grad(v, w, create_graph=True):
    (gradient,) = torch.autograd.grad(compute_loss(w), w, create_graph=True)
    return torch.autograd.grad(gradient, w, v, create_graph=create_graph)[0]


def multiply_with_grad_enabled(v, w, create_graph=True):
    with torch.enable_grad():
        return multiply_by_grad(v, w.requires_grad_(), create_graph)


def multiply_by_vhp(v, w, create_graph=True):
    return torch.autograd.functional.vhp(compute_loss, w, v, create_graph=create_graph)[1]


def multiply_by_hvp(v, w, create_graph=True):
    return torch.autograd.functional.hvp(compute_loss, w, v, create_graph=create_graph)[1]


HESSIAN_MATVECS = [
    multiply_by_grad,
    lambda v, w, create_graph=True: multiply_by_grad(v, w.requires_grad_(), create_graph),
    multiply_with_grad_enabled,
    multiply_by_vhp,
    multiply_by_hvp,
]


@pytest.fixture
def w():
    return torch.linspace(1, 2, N, dtype=torch.float64, requires_grad=True)


def compute_sharpness(matvec, *params):
    return fw.eigenpair(fw.Operator(matvec, params, N), "largest")[0]


@pytest.mark.parametrize("matvec", HESSIAN_MATVECS)
def test_hessian_operator_has_derivatives(matvec, w):
    last = np.eye(N)[-1]
    (gradient,) = torch.autograd.grad(compute_sharpness(matvec, w), w, create_graph=True)
    assert_allclose(gradient.detach(), 4 * last, atol=1e-10)
    assert_allclose(torch.autograd.grad(gradient[-1], w)[0], 2 * last, atol=1e-10)
    fw.solve(fw.Operator(matvec, w, N), torch.ones_like(w), rtol=1e-13).sum().backward()
    assert_allclose(w.grad, -2 / w.detach() ** 3)
    with forward_ad.dual_level():
        value = compute_sharpness(matvec, forward_ad.make_dual(w.detach(), torch.ones_like(w)))
        assert_allclose(forward_ad.unpack_dual(value).tangent.item(), 4)
    with torch.no_grad():
        assert_allclose(compute_sharpness(matvec, w), 4)


def test_hessian_operator_as_a_mass_matrix(w):
    value, _ = fw.eigenpair(torch.eye(N, dtype=w.dtype), B=fw.Operator(multiply_by_grad, w, N))
    (gradient,) = torch.autograd.grad(value, w, create_graph=True)
    assert_allclose(gradient[-1].item(), -2 / 2**3)
    assert_allclose(torch.autograd.grad(gradient[-1], w)[0][-1], 6 / 2**4)


@pytest.mark.parametrize("matvec", HESSIAN_MATVECS)
def test_hessian_operator_without_a_graph_has_a_value_but_no_derivative(matvec, w):
    value = compute_sharpness(lambda v, w: matvec(v, w, create_graph=False), w)
    assert_allclose(value.item(), 4)
    with pytest.raises(ValueError, match="no autograd graph to tensor 0 of its params"):
        value.backward()


@pytest.mark.parametrize("mode", ["backward", "r", "f"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_detached_parameter_is_refused_and_unused_one_has_zero_gradient(mode, dtype, w):
    def differentiate(matvec):
        def compute_value(t):
            return compute_sharpness(matvec, t * w.detach().to(dtype), t)

        t = torch.tensor(1.0, dtype=dtype)
        if mode != "backward":
            return fw.nest(mode, compute_value)(t)
        return torch.autograd.grad(compute_value(t.requires_grad_()), t)[0]

    assert_allclose(differentiate(lambda v, w, unused: w * v), 2, rtol=1e-5)
    with pytest.raises(ValueError, match="no autograd graph to tensor 0 of its params"):
        differentiate(lambda v, w, shift: (w.detach() + shift) * v)


def test_matvec_that_ignores_its_params_is_refused(w):
    value = compute_sharpness(lambda v, _: multiply_by_vhp(v, w, create_graph=False), w)
    with pytest.raises(ValueError, match="no autograd graph"):
        value.backward()


def test_hessian_operator_cannot_close_over_a_differentiated_tensor(w):
    with pytest.raises(ValueError, match="Pass it in params"):
        compute_sharpness(lambda v, u: w * multiply_by_vhp(v, u), w.detach())


def test_detached_vector_allows_only_a_first_reverse_derivative(w):
    def compute_value(t):
        return compute_sharpness(lambda v, t: t * w.detach() * v.detach(), t)

    t = fw.array(1.0).requires_grad_()
    assert_allclose(torch.autograd.grad(compute_value(t), t)[0], 2)
    for mode in ("f", "rr"):
        with pytest.raises(ValueError, match="no autograd graph to its vector"):
            fw.nest(mode, compute_value)(t.detach())


A, ONES = dense(T(4)), np.ones(4)


def build_operator(t):
    return SimpleNamespace(shape=(4, 4), dtype=A.dtype, matvec=lambda v: t * v)


NUMPY_CALLS = {
    "b": lambda t: ps.solve(A, t * fw.array(ONES)),
    "A": lambda t: ps.eigenpair(t * fw.array(A)),
    "sigma": lambda t: ps.eigenpair(A, sigma=t),
    "matvec": lambda t: ps.solve(build_operator(t), fw.array(ONES)),
    "implicit_vjp": lambda t: ps.implicit_vjp(t * fw.array(A), A, ONES),
    "cotangent": lambda t: ps.solve(A, ONES).vjp(t * fw.array(ONES)),
    "contract": lambda t: ps.eigenpair(A).vjp(1.0).contract(t * fw.array(A)),
    "LowRank": lambda t: ps.LowRank(t * fw.array(A), A),
    "preconditioner": lambda t: ps.preconditioner(A, "jacobi") @ (t * fw.array(ONES)),
}


@pytest.mark.parametrize("call", NUMPY_CALLS.values(), ids=NUMPY_CALLS)
def test_numpy_functions_refuse_tracked_tensors(call):
    t = fw.array(2.0)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode tangent"):
        call(forward_ad.make_dual(t, t))
    with pytest.raises(TypeError, match=r"Use pysolvers\.torch"):
        torch.func.jvp(call, (t,), (t,))
    with pytest.raises(TypeError, match="requires grad"):
        call(t.requires_grad_())


def test_tangent_is_refused_on_a_device(monkeypatch):
    monkeypatch.setattr("pysolvers._foreign.anywhere._is_viewable", lambda array: False)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode tangent"):
        NUMPY_CALLS["matvec"](forward_ad.make_dual(fw.array(2.0), fw.array(1.0)))


@pytest.mark.parametrize("solve", [ps.solve, fw.solve])
def test_tangent_inside_a_list_is_refused(solve):
    with forward_ad.dual_level():
        t = forward_ad.make_dual(fw.array(2.0), fw.array(1.0))
        for matrix, b in (A, [t, 0, 0, 0]), ([[t, 0], [0, t]], [1, 1]):
            with pytest.raises(TypeError, match="forward-mode tangent"):
                solve(matrix, b)
