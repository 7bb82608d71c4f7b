"""What is particular to PyTorch."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from frameworks.adapters import FORMS, TRANSFORMABLE, adapter
from frameworks.cases import checked_function
from numpy.testing import assert_allclose
from problems import T, T_values

import pysolvers as ps

torch = pytest.importorskip("torch")
fw = adapter("torch")
LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def derivatives(value, x, count):
    found = []
    for _ in range(count):
        (value,) = torch.autograd.grad(value, x, create_graph=True)
        found.append(value.item())
    return found


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("job", ["eigenpair", "eigenpairs", "solve"])
def test_gradcheck(job, form, field):
    function, arguments = checked_function(fw, job, form, field)
    arguments = [argument.requires_grad_() for argument in arguments]
    forward = form in TRANSFORMABLE
    torch.manual_seed(0)
    torch.autograd.gradcheck(function, arguments, check_forward_ad=forward, fast_mode=True)
    torch.autograd.gradgradcheck(function, arguments, check_fwd_over_rev=forward, fast_mode=True)


@pytest.mark.parametrize("form", FORMS)
def test_create_graph(form):
    g = fw.array(1.2).requires_grad_()
    energy, _ = fw.eigenpair(fw.combination(form, ps.gallery.ising_terms(7), [1.0, g]))
    assert_allclose(derivatives(energy, g, 3), ps.gallery.ising_exact(7, 1.2)[1:4], atol=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_sparse_leaf_gets_a_sparse_gradient(layout, field):
    phases = np.exp(1j * np.arange(30)) if field.kind == "c" else np.ones(30)
    dense = phases[:, None] * T(30).toarray() * phases.conj()
    A = fw.array(dense).to_sparse(layout=layout).requires_grad_()
    (gradient,) = torch.autograd.grad(fw.eigenpair(A)[0], A)
    x = phases * np.sqrt(2 / 31) * np.sin(np.arange(1, 31) * np.pi / 31)
    assert (gradient.layout, gradient._nnz()) == (layout, 88)
    assert_allclose(gradient.to_dense(), np.outer(x, x.conj()) * (dense != 0), atol=1e-13)


def test_gradcheck_of_a_sparse_leaf():
    A = fw.array(T(4).toarray()).to_sparse().requires_grad_()
    torch.autograd.gradcheck(lambda A: fw.eigenpair((A + A.t()) * 0.5)[1], [A], masked=True)


def test_duplicate_entries_are_summed():
    values = fw.array([1.0, 3.0, 2.0]).requires_grad_()
    A = torch.sparse_coo_tensor([[0, 1, 0], [0, 1, 0]], values, check_invariants=True)
    x = fw.solve(A, torch.ones(2, dtype=torch.float64))
    (gradient,) = torch.autograd.grad(x[0], values, create_graph=True)
    assert_allclose(gradient.detach(), [-1 / 9, 0, -1 / 9], atol=1e-12)
    assert_allclose(torch.autograd.grad(gradient[0], values)[0], [2 / 27, 0, 2 / 27], atol=1e-12)


@pytest.mark.parametrize(
    ("build", "is_refused"),
    [
        (lambda Z, X, g: Z.to_sparse() + g * X.to_sparse(), False),
        (lambda Z, X, g: (Z + g * X).to_sparse(), False),
        (lambda Z, X, g: (Z + g * X).to_sparse_csr(), False),
        (lambda Z, X, g: (Z + g * X).to_sparse_csc(), False),
        (lambda Z, X, g: (Z + g * X).to_sparse().to_sparse_csr(), False),
        (lambda Z, X, g: (Z + g * X).to_sparse().t(), False),
        (lambda Z, X, g: 2 * ((Z + g * X) / 2).to_sparse(), False),
    ],
)
def test_second_derivative_through_sparse_operations(build, is_refused):
    g, exact = fw.array(1.2).requires_grad_(), ps.gallery.ising_exact(5, 1.2)
    terms = [fw.array(term.toarray()) for term in ps.gallery.ising_terms(5)]
    # The square keeps the graph alive, so that a dropped part would pass for a number.
    loss = fw.eigenpair(build(*terms, g))[0] + g**2
    assert_allclose(torch.autograd.grad(loss, g, retain_graph=True)[0], exact.first + 2.4)
    if is_refused:
        with pytest.raises(NotImplementedError):
            derivatives(loss, g, 2)
    else:
        assert_allclose(derivatives(loss, g, 2)[1], exact.second + 2)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_constant_sparse_tensor_under_transforms(layout):
    A = fw.array(T(9).toarray()).to_sparse(layout=layout)
    hessian = fw.hessian(lambda b: b @ fw.solve(A, b) / 2)(fw.array(np.ones(9)))
    assert_allclose(hessian, np.linalg.inv(T(9).toarray()), atol=1e-7)


def test_transforms_of_a_coo_tensor():
    indices = fw.array(np.array(T(5).tocoo().coords))

    def lowest(t):
        values = t**3 * fw.array(T(5).data)
        return fw.eigenpair(
            torch.sparse_coo_tensor(indices, values, (5, 5), check_invariants=False)
        )[0]

    assert_allclose(fw.nest("rr", lowest)(fw.array(1.0)), 6 * T_values(5)[0])
    with pytest.raises(NotImplementedError, match="forward"):
        fw.forward(lowest)(fw.array(1.0))


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.parametrize("form", ["dense", "LinearCombination", "Operator"])
def test_compile(form):
    terms, exact = ps.gallery.ising_terms(6), ps.gallery.ising_exact(6, 1.44)
    Z, X = (fw.array(term.toarray()) for term in terms)
    matrix = {
        "dense": lambda g: Z + g * X,
        "LinearCombination": lambda g: fw.api.LinearCombination(terms, [1.0, g]),
        "Operator": lambda g: fw.api.Operator(lambda v, g: Z @ v + g * (X @ v), (g,), 64),
    }[form]

    def loss(t):
        value, vector = fw.api.eigenpair(matrix(t * t))
        return 3 * value + fw.api.solve(4 * torch.eye(64, dtype=t.dtype), vector) @ vector

    torch.compiler.reset()
    t = fw.array(1.2).requires_grad_()
    found = torch.compile(loss, backend="aot_eager")(t)
    found.backward()
    assert_allclose([found.item(), t.grad], [3 * exact.energy + 0.25, 7.2 * exact.first])


def test_compile_of_a_transform():
    terms = ps.gallery.ising_terms(6)
    second = fw.nest("fr", lambda g: fw.eigenpair(fw.LinearCombination(terms, [1.0, g]))[0])
    torch.compiler.reset()
    found = torch.compile(second, backend="aot_eager")(fw.array(1.2))
    assert_allclose(found, ps.gallery.ising_exact(6, 1.2).second)


def test_recording_and_legacy_batching_are_refused():
    def solution(b):
        return fw.solve(T(3), b)

    b = fw.array(np.ones(3))
    with pytest.raises(NotImplementedError, match="as a constant"):
        torch.func.linearize(solution, b)
    with pytest.raises(NotImplementedError, match="cannot batch"):
        torch.autograd.functional.jacobian(solution, b, vectorize=True)


def test_dense_tensor_is_not_copied():
    n = 1500
    A = fw.array(np.diag(np.linspace(1, 2, n) + (np.arange(n) > 0)))
    b = torch.ones(n, dtype=torch.float64, requires_grad=True)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        (fw.solve(A, b).sum() + fw.eigenpair(A)[0]).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, *(event.cpu_memory_usage for event in profile.events())) < A.nbytes


def test_results_free_their_matrix_without_the_collector():
    gc.disable()
    try:
        array = T(50).toarray()
        alive, A = weakref.ref(array), torch.from_numpy(array).requires_grad_()
        loss = fw.eigenpair(A)[1][0] + fw.solve(A, torch.ones(50))[0]
        torch.autograd.grad(loss, A, create_graph=True)
        del array, A, loss
        assert alive() is None
    finally:
        gc.enable()


def test_matrix_changed_in_place():
    A = fw.array(T(5).toarray()).requires_grad_()
    _, vector = fw.eigenpair(A)
    with torch.no_grad():
        A *= 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        vector[0].backward()


def with_dual(function):
    def run(t):
        with torch.autograd.forward_ad.dual_level():
            return function(torch.autograd.forward_ad.make_dual(t, t))

    return run


@pytest.mark.parametrize(
    "run",
    [
        fw.grad,
        fw.forward,
        with_dual,
        lambda f: lambda t: f(t.requires_grad_()),
        lambda f: lambda t: fw.vmap(f)(t.expand(2)),
        lambda f: fw.grad(lambda t: fw.forward(lambda s: s * f(t))(t)),
        lambda f: fw.forward(lambda t: fw.grad(lambda s: s * f(t))(t)),
        lambda f: fw.forward(lambda t: fw.forward(lambda s: s * f(t))(t)),
        lambda f: fw.forward(lambda t: fw.vmap(lambda s: s * f(t))(torch.ones(2))),
    ],
)
def test_derivative_that_would_be_lost_is_refused(run):
    def closure(t):
        return fw.eigenpair(fw.Operator(lambda v: t * v, (), 3, torch.float64))[0]

    def term(t):
        return fw.eigenpair(fw.LinearCombination([t * torch.eye(3)], [1.0]))[0]

    with pytest.raises(ValueError, match="Pass it in params"):
        run(closure)(fw.array(1.0))
    with pytest.raises(ValueError, match="term 0 of A is being differentiated"):
        run(term)(fw.array(1.0))


def test_module_as_an_operator():
    layer = torch.nn.Linear(20, 20, bias=False, dtype=torch.float64)
    layer.weight.data = fw.array(T(20).toarray())

    def matvec(v, parameters):
        return torch.func.functional_call(layer, parameters, v)

    value, _ = fw.eigenpair(fw.Operator(matvec, dict(layer.named_parameters()), 20))
    value.backward()
    assert_allclose([value.item(), layer.weight.grad.trace()], [T_values(20)[0], 1])


def test_views_and_narrow_dtypes():
    A = fw.array([[2, 1j], [-1j, 2]])
    assert_allclose(fw.solve(A.conj(), torch.tensor([1, 0])), [2 / 3, -1j / 3])
    assert_allclose(fw.solve(A.mH, torch.ones(1).expand(2)), [(2 - 1j) / 3, (2 + 1j) / 3])
    half = torch.diag(torch.tensor([2, 3], dtype=torch.bfloat16)).requires_grad_()
    value, _ = fw.eigenpair(half)
    value.backward()
    assert (value.dtype, half.grad.tolist()) == (torch.float32, [[1, 0], [0, 0]])


def test_inference_mode():
    with torch.inference_mode():
        A = fw.combination("Operator", [T(40)], [fw.array(2.0)])
        assert_allclose(fw.eigenpair(A)[0], 2 * T_values(40)[0])


def test_graph_does_not_grow_with_the_iterations():
    def saved_by(n):
        saved, t = [], fw.array(1.0).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(1) or x, lambda x: x):
            _, vector = fw.eigenpair(fw.combination("Operator", [T(n)], [t]))
            torch.autograd.grad(vector[0], t, create_graph=True)
        return len(saved)

    assert 0 < saved_by(300) == saved_by(20)


@pytest.mark.parametrize("form", ["dense", "Sparse", "LinearCombination", "Operator"])
@pytest.mark.parametrize("mode", ["f", "r"])
def test_autocast_does_not_change_results(form, mode):
    terms = [T(30, np.float32), np.diag(np.linspace(1, 2, 30, dtype=np.float32))]

    def compute_loss(t):
        A = fw.combination(form, terms, [1.0, t])
        value, vector = fw.eigenpair(A)
        return value + vector[3] + fw.solve(A, vector).sum()

    derivative, t = fw.nest(mode, compute_loss), torch.tensor(1.5)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        actual = derivative(t)
    assert actual.dtype == torch.float32
    assert_allclose(actual, derivative(t), rtol=1e-6)


@pytest.mark.parametrize(
    ("layout", "trains_values"), [("csr", True), ("csc", True), ("csr", False)]
)
def test_compressed_tensor_follows_an_optimizer(layout, trains_values):
    pattern, values = T(9), fw.array(T(9).data).requires_grad_(trains_values)
    indices = fw.array(pattern.indptr), fw.array(pattern.indices)
    A = getattr(torch, f"sparse_{layout}_tensor")(*indices, values, (9, 9), check_invariants=True)
    parameter = values if trains_values else A.requires_grad_()
    optimizer = torch.optim.SGD([parameter], lr=0.25)
    for step in range(3):
        optimizer.zero_grad()
        exact_values, exact_vectors = np.linalg.eigh(A.detach().to_dense())
        value, _ = fw.eigenpair(A)
        value.backward()
        assert_allclose(value.item(), exact_values[0])
        assert step == 0 or value < T_values(9)[0]
        rows, columns = pattern.tocoo().coords
        gradient = parameter.grad if trains_values else parameter.grad.values()
        assert_allclose(gradient, exact_vectors[rows, 0] * exact_vectors[columns, 0], atol=1e-12)
        optimizer.step()
