"""Other libraries' arrays give the right answers, in their own kind and on their device."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from libraries import PLACES, make_library
from numpy.testing import assert_allclose
from problems import T, dense, hermitian, normal, relative, with_phases

import pysolvers as ps

N = 72
FEW_SHAPES = {
    "test_solve_and_its_derivatives",
    "test_error_bars_equal_numpys",
    "test_no_vector_goes_through_the_host",
}


@pytest.fixture(params=PLACES)
def library(request, monkeypatch):
    library = make_library(request.param, monkeypatch)
    if library.compiles and not library.is_viewed and request.node.originalname not in FEW_SHAPES:
        pytest.skip("JAX compiles each operation for each shape, which takes minutes")
    return library


@pytest.fixture
def A(field, rng):
    return dense(with_phases(ps.gallery.poisson((8, 9), contrast=9), field, rng))


@pytest.fixture(params=["dense", "sparse", "operator"])
def form(request, library):
    if request.param == "operator":
        return lambda A: SimpleNamespace(
            shape=A.shape, dtype=A.dtype, matvec=library.put(A).__matmul__
        )
    if request.param == "sparse" and library.sparse is None:
        pytest.skip("this library has no sparse matrices")
    return library.put if request.param == "dense" else library.sparse


def test_solve_and_its_derivatives(library, form, A, rng):
    put, get = library.put, library.get
    b, bar, dA = normal(rng, N, A.dtype), normal(rng, N, A.dtype), hermitian(rng, N, A.dtype)
    sol, x = ps.solve(form(A), put(b), rtol=1e-12), np.linalg.solve(A, b)
    assert isinstance(sol, ps.Solution)
    assert relative(get(sol.x), x) < 1e-10
    A_bar, b_bar = sol.vjp(put(bar))
    assert relative(get(b_bar), np.linalg.solve(A, bar)) < 1e-9
    assert relative(get(A_bar.toarray()), -np.outer(np.linalg.solve(A, bar), x.conj())) < 1e-9
    assert relative(get(sol.jvp(form(dA), put(bar))), np.linalg.solve(A, bar - dA @ x)) < 1e-9


def test_every_dtype_and_several_columns(library, dtype, rng):
    A, B = (
        dense(with_phases(T(20), dtype, rng)) + np.eye(20, dtype=dtype),
        normal(rng, (20, 3), dtype),
    )
    sol = ps.solve(library.put(A), library.put(B))
    assert library.get(sol.x).dtype == dtype
    assert relative(library.get(sol.x), np.linalg.solve(A, B)) < 10 * np.finfo(dtype).eps ** 0.5
    assert_allclose(library.get(sol[1].x), library.get(sol.x)[:, 1])
    x, info = ps.cg(library.put(A), library.put(B[:, 0].real), M=library.put(np.linalg.inv(A)))
    assert info == 0
    assert relative(library.get(x), np.linalg.solve(A, B[:, 0].real)) < 1e-4
    assert_allclose(ps.eigenpair(library.put(A)).value, np.linalg.eigvalsh(A)[0], rtol=1e-5)


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("lookahead", ["auto", 0])
def test_error_bars_equal_numpys(library, A, M, lookahead, rng):
    b, C = normal(rng, N, A.dtype), normal(rng, (3, N))
    given = [(A, b), (library.put(A), library.put(b))]
    own, other = (ps.solve(*pair, rtol=1e-3, M=M).posterior(lookahead, 0.1) for pair in given)
    for name in ("error_norm", "error_energy", "error_bound"):
        assert_allclose(getattr(other, name), getattr(own, name), rtol=1e-8)
    assert_allclose(library.get(other.std), own.std, rtol=1e-8)
    assert_allclose(library.get(other.interval()[1]), own.interval()[1], rtol=1e-8)
    assert_allclose(library.get(other.sample(2, rng=1)), own.sample(2, rng=1), rtol=1e-7)
    for functionals in (C, C[0]):
        projected, expected = other.project(library.put(functionals)), own.project(functionals)
        assert_allclose(library.get(projected.std), expected.std, rtol=1e-8)
        assert_allclose(library.get(projected.mean), expected.mean, rtol=1e-8)


@pytest.mark.parametrize("M", [None, "jacobi"])
def test_posteriors_equal_numpys(library, A, M, rng):
    b, v, scales = normal(rng, N, A.dtype), normal(rng, N, A.dtype), 1 + rng.random(N)

    def everything(put):
        obs = ps.observe(put(A), put(b), maxiter=12, M=M)
        again = ps.Observations(obs.S, obs.Y, put(b))
        yield from (obs.S, obs.Y, obs.solution.x)
        for post in (
            ps.matrix_posterior(obs),
            ps.inverse_posterior(obs),
            ps.matrix_posterior(again, 2),
        ):
            yield from (post.mean @ put(v), post.pinv @ put(v), post.apply(put(v)).std)
            yield post.var(put(np.array([0, 5])), put(np.array([3, 5])))
        for W in (scales, A):
            yield ps.MatrixGaussian(1.0, put(W)).condition(obs).apply(put(v)).mean
        for prior in (ps.Gaussian(put(v), put(scales)), ps.induced_prior(put(b), 0.5, 2.0)):
            posterior = ps.solution_posterior(obs, prior)
            yield from (posterior.mean, posterior.std, posterior.sample(rng=0))
        yield ps.solve(put(A), put(v), M=ps.inverse_posterior(obs).mean, rtol=1e-11).x

    for own, other in zip(everything(np.array), everything(library.put), strict=True):
        assert relative(library.get(other), own) < 1e-8


@pytest.mark.parametrize("which", ["smallest", "largest", "magnitude"])
def test_eigenpair_and_its_derivatives(library, form, A, which, rng):
    put, get = library.put, library.get
    bar, dA = normal(rng, N, A.dtype), hermitian(rng, N, A.dtype)
    eig, own = ps.eigenpair(form(A), which, v0=put(bar)), ps.eigenpair(A, which)
    assert_allclose(eig.value, np.linalg.eigvalsh(A)[0 if which == "smallest" else -1])
    assert relative(get(eig.vector), own.vector) < 1e-10
    assert_allclose(eig.vjp(2, put(bar)).contract(form(dA)), own.vjp(2, bar).contract(dA), 1e-8)
    assert relative(get(eig.jvp(form(dA))[1]), own.jvp(dA)[1]) < 1e-8


@pytest.mark.parametrize(
    "options", [{}, {"k": 30}, {"B": True}, {"sigma": 9.0}, {"preconditioner": "jacobi"}], ids=str
)
def test_eigenpairs_and_their_derivatives(library, A, options, rng):
    put, get, options = library.put, library.get, dict(options)
    k, B = options.pop("k", 3), np.diag(1 + rng.random(N)) if options.pop("B", False) else None
    eigs = ps.eigenpairs(put(A), k, B=None if B is None else put(B), **options)
    own, exact = ps.eigenpairs(A, k, B=B, **options), scipy.linalg.eigvalsh(A, B)
    assert_allclose(
        get(eigs.values), np.sort(exact[abs(exact - options.get("sigma", 0)).argsort()[:k]])
    )
    bars = rng.random(k), normal(rng, (N, k), A.dtype)
    found, expected = eigs.vjp(*map(put, bars)), own.vjp(*bars)
    if B is not None:
        found, expected = found[1], expected[1]
    assert relative(get(found.symmetrized().toarray()), expected.symmetrized().toarray()) < 1e-8


@pytest.mark.parametrize("target", ["smallest", "above", "mass", "magnitude"])
def test_eigenpairs_beside_penalty_rows(library, form, target, rng):
    light = dense(ps.gallery.poisson((6, 7), contrast=3))
    values, vectors = np.linalg.eigh(light[1:, 1:])
    A, dA = light + np.diag(1e20 * np.eye(42)[0]), hermitian(rng, 42)
    options, indices = {
        "smallest": ({}, [0, 1]),
        "above": ({"which": "above", "sigma": values[2]}, [3, 4]),
        "mass": ({"B": form(np.eye(42))}, [0, 1]),
        "magnitude": ({"which": "magnitude"}, [40]),
    }[target]
    result = ps.eigenpairs(form(A), 2, v0=library.put(np.ones(42)), **options)
    assert_allclose(library.get(result.values)[: len(indices)], values[indices], rtol=1e-12)
    if target != "magnitude":
        gaps = np.where(np.arange(41) == indices[0], np.inf, values[indices[0]] - values)
        expected = vectors @ (vectors.T @ (dA @ library.get(result.vectors))[1:, 0] / gaps)
        assert relative(library.get(result.jvp(library.put(dA))[1])[1:, 0], expected) < 1e-8


def test_gradient_on_a_sparse_pattern(library, A):
    if library.sparse is None:
        pytest.skip("this library has no sparse matrices")
    matrix, x = library.sparse(A), np.linalg.eigh(A)[1][:, 0]
    gradient = ps.eigenpair(matrix).vjp(1.0).on_pattern(matrix)
    assert type(gradient) is type(matrix)
    entries = library.get(gradient @ library.put(np.eye(N, dtype=A.dtype)))
    assert_allclose(entries, np.outer(x, x.conj()) * (A != 0), atol=1e-12)


@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
@pytest.mark.parametrize("backend", ["jax default", "jax default unviewed"])
def test_gradient_on_a_padded_jax_pattern(kind, backend, monkeypatch):
    library, A = make_library(backend, monkeypatch), dense(T(5))
    sparse = pytest.importorskip("jax.experimental.sparse")
    matrix = getattr(sparse, kind).fromdense(library.put(A), nse=20)
    gradient, x = ps.eigenpair(matrix).vjp(1.0).on_pattern(matrix), np.linalg.eigh(A)[1][:, 0]
    assert type(gradient) is type(matrix)
    assert (gradient.indices == matrix.indices).all()
    assert_allclose(gradient.data, np.r_[np.outer(x, x)[A != 0], np.zeros(7)], atol=1e-12)


def test_on_pattern_follows_its_own_argument(monkeypatch):
    library, A = make_library("torch cpu", monkeypatch), dense(T(5))
    gradient = ps.eigenpair(library.sparse(A)).vjp(1.0).on_pattern(sp.eye_array(5, format="csr"))
    assert_allclose(gradient.toarray(), np.diag(np.linalg.eigh(A)[1][:, 0] ** 2))


def test_implicit_vjp(library, rng):
    jacobian, sensitivity, x_bar = normal(rng, (6, 6)), normal(rng, (6, 2)), normal(rng, 6)
    arrays = [*map(library.put, (jacobian, sensitivity, x_bar))]
    if library.is_viewed:
        expected = -sensitivity.T @ np.linalg.solve(jacobian.T, x_bar)
        assert_allclose(library.get(ps.implicit_vjp(*arrays)), expected)
    else:
        with pytest.raises(TypeError, match="df_dx is on a device"):
            ps.implicit_vjp(*arrays)


def test_failures_and_bad_input(library):
    put, A, b = library.put, dense(T(30)), np.arange(30.0)
    with pytest.raises(ps.ConvergenceError) as caught:
        ps.solve(put(A), put(b), maxiter=2)
    assert_allclose(library.get(caught.value.result.x), ps.cg(A, b, maxiter=2)[0])
    with pytest.raises(ValueError, match="A is not symmetric"):
        ps.solve(put(np.triu(A)), put(b))
    with pytest.raises(ValueError, match="b contains NaN"):
        ps.solve(put(A), put(b * np.nan))
    with pytest.raises(ValueError, match="A contains NaN"), np.errstate(invalid="ignore"):
        ps.eigenpair(put(A * np.nan))
    with pytest.raises(ValueError, match="b has shape"):
        ps.solve(put(A), put(b[1:]))
    with pytest.raises(ps.DegenerateError):
        ps.eigenpair(put(np.diag([1.0, *range(1, 30)]))).vjp(0, put(b))


def test_inputs_are_unchanged_and_callbacks_get_the_librarys_arrays(library):
    given = [dense(T(9)), np.arange(9.0), np.ones(9)]
    arrays, iterates = [library.put(array) for array in given], []
    sol = ps.solve(*arrays, callback=iterates.append)
    assert_allclose(library.get(iterates[-1]), library.get(sol.x))
    for array, original in zip(arrays, given, strict=True):
        assert (library.get(array) == original).all()


def test_a_result_can_be_pickled(library):
    sol = pickle.loads(pickle.dumps(ps.solve(library.put(dense(T(4))), library.put(np.ones(4)))))
    assert_allclose(library.get(sol.vjp(library.put(np.ones(4)))[1]), [2, 3, 3, 2])


def test_no_vector_goes_through_the_host(library, monkeypatch, rng):
    if library.is_viewed:
        pytest.skip("these arrays are in the host's memory")
    from pysolvers._foreign.devices import Device

    shapes, fetch = [], Device.fetch
    monkeypatch.setattr(Device, "fetch", lambda self, x: shapes.append(x.shape) or fetch(self, x))
    A, b = library.put(dense(T(300)) + np.diag(np.arange(300))), library.put(normal(rng, 300))
    steps = ps.cg(A, b, rtol=0, maxiter=12)[1]
    waits, shapes[:] = len(shapes), []
    assert ps.cg(A, b, rtol=0, maxiter=4)[1] == steps - 8
    assert waits - len(shapes) == 2 * 8
    ps.solve(A, b, rtol=1e-3).posterior().interval()
    ps.matrix_posterior(ps.observe(A, b, maxiter=5)).apply(b).interval()
    ps.eigenpair(A, rtol=1e-6).vjp(1.0, b)
    assert not any(300 in shape for shape in shapes)
