"""Derivatives in both frameworks, against closed forms and differences of dense LAPACK."""

import functools
import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from frameworks.adapters import FORMS, TRANSFORMABLE
from frameworks.cases import differences, lapack_pairs, oscillator, pencil
from numpy.testing import assert_allclose
from problems import T, T_values, hermitian, normal
from scipy.sparse.linalg import aslinearoperator

import pysolvers as ps

SECOND_ORDERS = ["rr", "fr", "rf", "ff"]
N = 120  # too large for the solvers to hand to LAPACK


def ising(fw, form, sites=8):
    terms = ps.gallery.ising_terms(sites)
    return lambda g: fw.eigenpair(fw.combination(form, terms, [1.0, g]))


@pytest.mark.parametrize(
    ("form", "g"), list(zip(TRANSFORMABLE, [1.6, 0.9, 1.2, 0.7, 1.0], strict=True))
)
def test_ising_chain(fw, form, g):
    ground, exact = ising(fw, form), ps.gallery.ising_exact(8, g)
    for order, expected in enumerate(exact[:4]):
        assert abs(fw.derivative("r" * order, lambda g: ground(g)[0], g) - expected) < 1e-7
    tangent = fw.derivative("f", lambda g: ground(g)[1], g)
    assert abs(tangent @ tangent - exact.susceptibility) < 1e-7
    x = fw.array(fw.derivative("", lambda g: ground(g)[1], g))
    fidelity = fw.derivative("rr", lambda h: -fw.xp.log(abs(ground(h)[1] @ x)), g)
    assert abs(fidelity - exact.susceptibility) < 1e-7


@pytest.mark.parametrize(
    ("form", "order"), [("LinearCombination", 2), ("Operator", 2), ("LinearCombination", 3)]
)
def test_every_order_of_forward_and_reverse(fw, form, order):
    ground, expected = ising(fw, form), ps.gallery.ising_exact(8, 1.1)[order]
    for modes in itertools.product("fr", repeat=order):
        assert abs(fw.derivative(modes, lambda g: ground(g)[0], 1.1) - expected) < 1e-7, modes


def test_anharmonic_oscillator(fw):
    def energy(strength):
        return fw.eigenpair(fw.LinearCombination(oscillator(), [1.0, strength]))[0]

    assert abs(energy(fw.array(0.1)) - 0.55914632718352) < 1e-12
    # The fourth is 4! times Bender and Wu's coefficient.
    for order, expected in enumerate([3 / 4, -21 / 4, 999 / 8, -24 * 30885 / 128], 1):
        assert_allclose(fw.derivative("r" * order, energy, 0.0), expected, rtol=1e-9)


@pytest.mark.parametrize("modes", SECOND_ORDERS)
def test_avoided_crossing(fw, modes):
    def lowest(t):
        return fw.eigenpair(fw.array(np.diag([1.0, -1.0])) + t * fw.array(1 - np.eye(2)))[0]

    assert abs(fw.derivative(modes, lowest, 0.0) + 1) < 1e-12


def eigen_loss(fw, form, dtype, options):
    """Return a loss of one parameter that A and B both follow, and the same from LAPACK."""
    rng, options = np.random.default_rng(1), dict(options)
    terms, masses = pencil(rng, N, dtype)
    k, has_mass = options.pop("k", None), options.pop("B", False)
    target = normal(rng, (N, k or 1), dtype)
    if options.get("preconditioner") == "matrix":
        options["preconditioner"] = fw.array(np.diag(1 / terms[0].diagonal().real))

    def loss(t):
        A = fw.combination(form, terms, [1.0, t])
        B = fw.combination(form, masses, [1.0, t * t]) if has_mass else None
        find = fw.eigenpair if k is None else functools.partial(fw.eigenpairs, k=k)
        values, vectors = find(A, B=B, **options)
        assert vectors.dtype == fw.array(target).dtype
        return (values**2).sum() + (fw.array(target) * vectors.reshape(N, -1)).real.sum()

    def reference(t):
        A, B = (
            (one.astype(complex) + weight * other.astype(complex)).toarray()
            for (one, other), weight in ((terms, t), (masses, t * t))
        )
        values, vectors = lapack_pairs(A, B if has_mass else None, np.arange(N))
        wanted = -values if options.get("which") == "largest" else values
        wanted = abs(values - options["sigma"]) if "sigma" in options else wanted
        chosen = np.sort(wanted.argsort()[: k or 1])
        return (values[chosen] ** 2).sum() + (target * vectors[:, chosen]).real.sum()

    return loss, reference


def solve_loss(fw, form, dtype, options):
    rng, options = np.random.default_rng(2), dict(options)
    terms, _ = pencil(rng, N, dtype)
    b, db, target = normal(rng, (3, N, 2), dtype)
    inverse = sp.diags_array(1 / terms[0].diagonal().real, format="csr")
    preconditioners = {
        "Operator": fw.Operator(lambda v, d: d * v, fw.array(inverse.diagonal()), N),
        "LinearOperator": aslinearoperator(inverse),
        "Preconditioner": ps.preconditioner(terms[0], "jacobi"),
    }
    options["M"] = preconditioners.get(options.get("M"), options.get("M", "auto"))
    options.setdefault("rtol", 50 * np.finfo(dtype).eps)

    def loss(t):
        A = fw.combination(form, terms, [1.0, t])
        x = fw.solve(A, fw.array(b) + t * t * fw.array(db), **options)
        assert x.dtype == fw.array(b).dtype
        return (fw.array(target) * x * x).real.sum()

    def reference(t):
        A = (terms[0].astype(complex) + t * terms[1].astype(complex)).toarray()
        x = np.linalg.solve(A, b + t * t * db.astype(complex))
        return (target * x * x).real.sum()

    return loss, reference


def assert_matches(fw, loss, reference, orders, dtype=np.float64):
    t = np.finfo(dtype).dtype.type(0.25)
    expected = differences(reference, 0.25, 2e-3)
    rtol = 1e-6 if t.dtype == np.float64 else 2e-3
    assert_allclose(fw.gradient(loss, t), expected[1], rtol=rtol)
    for modes in orders:
        assert_allclose(
            fw.derivative(modes, loss, t), expected[len(modes)], rtol=rtol, err_msg=modes
        )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("problem", "dtype"),
    [
        (eigen_loss, "float32"),
        (eigen_loss, "complex128"),
        (solve_loss, "complex64"),
        (solve_loss, "float64"),
    ],
)
def test_every_form_and_dtype(fw, problem, form, dtype):
    options = {"B": True} if problem is eigen_loss else {}
    orders = ["fr"] if form in TRANSFORMABLE and dtype == "complex128" else []
    assert_matches(fw, *problem(fw, form, dtype, options), orders, dtype)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("Sparse", {"which": "largest"}),
        ("Sparse", {"sigma": 9.0}),
        ("Sparse", {"sigma": 4.5, "B": True, "k": 2}),
        ("Sparse", {"preconditioner": "jacobi"}),
        ("Sparse", {"preconditioner": None, "k": 2}),
        ("Operator", {"preconditioner": "matrix"}),
        ("LinearOperators", {"sigma": 5.0}),
        ("LinearCombination", {"v0": np.ones(N)}),
    ],
    ids=str,
)
def test_eigen_options(fw, form, options):
    assert_matches(fw, *eigen_loss(fw, form, np.complex128, options), ["rr", "ff"])


@pytest.mark.parametrize(
    "options",
    [
        *({"M": M} for M in (None, "cholesky", "Operator", "LinearOperator", "Preconditioner")),
        {"x0": np.ones((N, 2))},
    ],
    ids=lambda options: str(options.get("M", "x0")),
)
def test_solve_options(fw, options):
    assert_matches(fw, *solve_loss(fw, "Sparse", np.complex128, options), ["fr"])


def test_third_order_with_a_mass_matrix(fw):
    loss, reference = eigen_loss(fw, "LinearCombination", np.complex128, {"B": True, "k": 2})
    step = 4e-3
    samples = [reference(0.25 + step * i) for i in range(-4, 5)]
    stencil = np.array([-7, 72, -338, 488, 0, -488, 338, -72, 7]) / 240
    for modes in "rrr", "ffr":
        found = fw.derivative(modes, loss, 0.25)
        assert_allclose(found, stencil @ samples / step**3, rtol=1e-5)


def test_dense_gradient_is_the_hermitian_one(fw, rng, field):
    A, target = hermitian(rng, 6, field), normal(rng, 6, field)
    gradient = fw.gradient(lambda A: (fw.array(target) * fw.eigenpair(A)[1]).real.sum(), A)
    assert_allclose(gradient, gradient.conj().T, atol=1e-15)
    dA = hermitian(rng, 6, field)
    expected = differences(
        lambda t: (target @ lapack_pairs(A + t * dA, None, [0])[1][:, 0]).real, 0, 1e-3
    )
    assert_allclose(np.vdot(gradient, dA).real, expected[1], rtol=1e-9)


@pytest.mark.parametrize("form", ["coo", "csr", "Sparse"])
@pytest.mark.parametrize(("which", "mode"), [("smallest", 1), ("largest", 30)])
def test_sparse_gradient_lies_on_the_pattern(fw, form, which, mode):
    A = T(30)
    x = np.sqrt(2 / 31) * np.sin(np.arange(1, 31) * mode * np.pi / 31)
    rows, columns = A.tocoo().coords
    gradient = fw.gradient(lambda v: fw.eigenpair(fw.with_values(form, A, v), which)[0], A.data)
    assert_allclose(gradient, x[rows] * x[columns], atol=1e-13)


@pytest.mark.parametrize("form", ["coo", "csr", "Sparse"])
def test_sparse_gradient_is_never_dense(fw, form):
    n = 300_000  # the dense matrix would take 720 GB
    A, b = sp.csr_array(T(n) + 2 * sp.eye_array(n)), np.ones(n)
    gradient = fw.gradient(
        lambda values: fw.solve(fw.with_values(form, A, values), fw.array(b)).sum(), A.data
    )
    assert_allclose(gradient[100:-100], -1 / 4, rtol=1e-6)


def test_tiny_loss(fw, rng):
    A, c = hermitian(rng, 50), rng.standard_normal(50)
    values, vectors = lapack_pairs(A, None, np.arange(50))
    half = -np.outer(
        vectors[:, 1:] @ (c @ vectors[:, 1:] / (values[1:] - values[0])), vectors[:, 0]
    )
    gradient = fw.gradient(lambda A: 1e-200 * (fw.eigenpair(A)[1] @ fw.array(c)), A)
    assert_allclose(gradient * 1e200, (half + half.T) / 2, atol=1e-10)


def test_backward_solve_uses_the_preconditioner(fw):
    diagonal = np.geomspace(1, 1e10, 200)
    A, M = fw.array(np.diag(diagonal)), fw.array(np.diag(1 / diagonal))
    gradient = fw.gradient(lambda b: fw.solve(A, b, M=M, maxiter=5).sum(), np.ones(200))
    assert_allclose(gradient, 1 / diagonal, rtol=1e-10)


@pytest.mark.parametrize("form", TRANSFORMABLE)
def test_vmap_and_hessian(fw, form):
    terms, fields = ps.gallery.ising_terms(6), [0.8, 1.0, 1.3]
    exact = np.array([ps.gallery.ising_exact(6, g) for g in fields])

    def energy(weights):
        return fw.eigenpair(fw.combination(form, terms, weights))[0]

    weights = fw.array([[1.0, g] for g in fields])
    assert_allclose(fw.numpy(fw.jit(fw.vmap(energy))(weights)), exact[:, 0], atol=1e-10)
    # E(J, g) = J·E(1, g/J)
    expected = [
        second * np.outer([-g, 1], [-g, 1]) for g, second in zip(fields, exact[:, 2], strict=True)
    ]
    assert_allclose(fw.numpy(fw.jit(fw.vmap(fw.hessian(energy)))(weights)), expected, atol=1e-9)


@pytest.mark.parametrize("batched", [(0, None), (None, 0), (0, 0)], ids=str)
def test_vmap_of_solves(fw, rng, batched):
    As = np.array([ps.gallery.spectrum(np.arange(1, 7), rng=seed) for seed in range(3)])
    bs = rng.standard_normal((3, 6))
    A, b = (x if dim == 0 else x[0] for x, dim in zip((As, bs), batched, strict=True))
    x = np.linalg.solve(A, b[..., None])

    def gradient(A, b):
        return fw.grad(lambda A: fw.solve(A, b, rtol=1e-13) @ b)(A)

    found = fw.vmap(gradient, batched)(fw.array(A), fw.array(b))
    assert_allclose(fw.numpy(found), -x * x.transpose(0, 2, 1), atol=1e-11)


def test_constant_matrices(fw):
    A = T(40)
    for form in A, A.toarray(), aslinearoperator(A), A.toarray().astype(int).tolist():
        assert abs(fw.eigenpair(form)[0] - T_values(40)[0]) < 1e-13
        gradient = fw.gradient(lambda b, form=form: fw.solve(form, b)[0], np.ones(40))
        assert_allclose(gradient, np.arange(40, 0, -1) / 41, rtol=1e-7)


def test_terms_of_every_kind(fw, rng):
    """Only the sum is Hermitian, and the real terms meet complex vectors."""
    upper = np.triu(rng.standard_normal((12, 12)))
    parts = [T(12), upper, sp.coo_array(upper.T), hermitian(rng, 12), T(12)]
    terms = [*parts[:3], fw.array(parts[3]), fw.sparse("csr", T(12), fw.array(T(12).data))]

    def weights(t):
        return [2, t * (1 + 2j), t * (1 - 2j), t * t, t]

    def reference(t):
        total = sum(weight * part for weight, part in zip(weights(t), parts, strict=True))
        return np.linalg.eigvalsh(total)[0]

    def loss(t):
        return fw.eigenpair(fw.LinearCombination(terms, weights(t)))[0]

    assert_matches(fw, loss, reference, SECOND_ORDERS)


def test_operator_with_nested_parameters(fw):
    def matvec(v, table, power):
        return table["scale"] ** power * (fw.array(T(20).toarray()) @ v) + table["shifts"][0] * v

    def lowest(t):
        return fw.eigenpair(fw.Operator(matvec, ({"scale": t, "shifts": [t * t]}, 3), 20))[0]

    for modes in SECOND_ORDERS:
        assert abs(fw.derivative(modes, lowest, 2.0) - 12 * T_values(20)[0] - 2) < 1e-10
