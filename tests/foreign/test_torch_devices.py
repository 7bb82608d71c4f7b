"""pysolvers.torch on the path that CUDA tensors take."""

import numpy as np
import pytest
from problems import T, dense, with_phases

torch = pytest.importorskip("torch")
pt = pytest.importorskip("pysolvers.torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit.script", "ignore:Sparse CSR tensor support"
)
N = 12


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setattr("pysolvers.torch._devices.is_accelerator", lambda device: True)
    monkeypatch.setattr("pysolvers.torch._devices._on_host", None)
    return request.param


@pytest.fixture(params=["dense", "sparse", "operator"])
def matrix(request, device, field, rng):
    """A function from t to A + diag(t)."""
    A = with_phases(T(N), field, rng)
    fixed = torch.tensor(dense(A), device=device)
    if request.param == "dense":
        return lambda t: fixed + torch.diag(t)
    if request.param == "operator":
        return lambda t: pt.Operator(lambda v, t: fixed @ v + t * v, t, N, fixed.dtype)
    rows, columns = (torch.tensor(index, device=device).long() for index in A.tocoo().coords)
    return lambda t: pt.Sparse(A, fixed[rows, columns] + t[rows] * (rows == columns))


@pytest.mark.parametrize("job", ["solve", "eigenpair", "eigenpairs"])
def test_derivatives_match_finite_differences(matrix, device, job):
    t = torch.tensor(np.linspace(1, 2, N), device=device, requires_grad=True)

    def function(t):
        if job == "solve":
            return pt.solve(matrix(t), t, rtol=1e-13)
        values, vectors = (
            pt.eigenpair(matrix(t)) if job == "eigenpair" else pt.eigenpairs(matrix(t), 2)
        )
        return values * vectors

    assert function(t).device == t.device
    assert torch.autograd.gradcheck(function, t, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, t, fast_mode=True)
