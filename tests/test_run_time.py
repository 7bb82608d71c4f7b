"""Threads, processes, interruptions, memory, and results that outlive their call."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import ROOT, T, dense, every_form, normal
from scipy.sparse.linalg import LinearOperator
from threadpoolctl import threadpool_info, threadpool_limits

import pysolvers as ps
from pysolvers._kernels import machine

LARGE = {
    "grid": lambda: ps.gallery.poisson((30, 31, 32), contrast=5),
    "mesh": lambda: ps.gallery.mesh(15_000),
    "chain": lambda: ps.gallery.ising(14) + 20 * sp.eye_array(2**14),
    "dense": lambda: ps.gallery.spectrum(np.linspace(1, 50, 700)),
}


def work(A):
    b = np.cos(np.arange(A.shape[0]))
    sol, eig = ps.solve(A, b, rtol=1e-4, M="jacobi"), ps.eigenpair(A, "largest")
    return np.concatenate([sol.x, sol.posterior().std, eig.vector, eig.vjp(1, b).left[:, 0]])


def compare_thread_counts(name):
    """Run in a new process, where OpenMP starts its second thread only once it uses it."""
    A, count_threads = LARGE[name](), psutil.Process().num_threads
    with threadpool_limits(1):
        expected, initial_count = work(A), count_threads()
    with threadpool_limits(2, "openmp"):
        assert_array_equal(work(A), expected)
    assert count_threads() == initial_count + 1


@pytest.mark.skipif(machine.most_threads() < 2, reason="needs OpenMP and two cores")
@pytest.mark.parametrize("name", LARGE)
def test_results_do_not_depend_on_the_thread_count(name):
    script = f"from test_run_time import compare_thread_counts; compare_thread_counts({name!r})"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", check=True)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("cholesky", lambda: ps.gallery.poisson((20, 20, 20), contrast=5)),
        ("lu", lambda: ps.gallery.poisson((16, 16, 16), contrast=5)),
        ("cholesky", lambda: ps.gallery.kernel(np.linspace(0, 9, 2100)[:, None], noise=0.1)),
        ("amg", lambda: ps.gallery.poisson((150, 150), contrast=5)),
        ("lu", lambda: ps.gallery.kernel(np.linspace(0, 9, 700)[:, None], noise=0.1)),
        ("lowrank", lambda: ps.gallery.kernel(np.linspace(0, 90, 2100)[:, None], noise=0.1)),
    ],
)
def test_factors_do_not_depend_on_the_thread_count(kind, make):
    A, pools = make(), threadpool_info()
    b = np.cos(np.arange(A.shape[0]))
    with threadpool_limits(1):
        alone = ps.solve(A, b, M=kind).x
    with threadpool_limits(2):
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}
        assert_array_equal(ps.solve(A, b, M=kind).x, alone)
    assert threadpool_info() == pools


@pytest.mark.parametrize(("name", "kind"), [("grid", "ichol"), ("mesh", "lu"), ("dense", "lu")])
def test_python_threads_can_share_a_matrix_and_a_preconditioner(name, kind, rng):
    A = LARGE[name]()
    M, columns = ps.preconditioner(A, kind), normal(rng, (6, A.shape[0]))
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda b: ps.solve(A, b, M=M).x, columns))
    assert_array_equal(together, [ps.solve(A, b, M=M).x for b in columns])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_the_same_answer():
    A = LARGE["grid"]()
    b = np.ones(A.shape[0])
    expected = ps.solve(A, b)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(ps.solve, (A, b)).get(60).x, expected.x)


@pytest.mark.parametrize(
    "run",
    [
        lambda A: ps.cg(A, np.ones(A.shape[0])),
        lambda A: ps.eigenpair(A, preconditioner=None),
        lambda A: ps.eigenpairs(A, 3, preconditioner=None),
    ],
)
def test_ctrl_c_stops_a_run_that_would_take_many_minutes(run, request):
    # A shell's background job inherits a SIGINT that is ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    A = T(2_000_000)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(A)


class Trouble(Exception):
    pass


@pytest.mark.parametrize("where", ["A", "M", "callback", "eigenpair", "eigenpairs", "sigma"])
def test_a_users_exception_arrives_unchanged(where):
    trouble, calls = Trouble(), []

    def fail(v):
        calls.append(1)
        if len(calls) > 9:
            raise trouble
        return T(300) @ v

    operator = LinearOperator((300, 300), fail, dtype=float)
    runs = {
        "eigenpair": lambda: ps.eigenpair(operator),
        "eigenpairs": lambda: ps.eigenpairs(operator, 2),
        "sigma": lambda: ps.eigenpair(operator, sigma=1.0),
        "callback": lambda: ps.solve(T(300), np.ones(300), callback=fail),
    }
    with pytest.raises(Trouble) as caught:
        runs.get(where, lambda: ps.solve(**{"A": T(300), "b": np.ones(300), where: operator}))()
    assert caught.value is trouble


def peak_vectors(run, n):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (8 * n)


def test_memory_does_not_grow_with_the_steps(monkeypatch):
    monkeypatch.setattr("pysolvers._eigen.extreme.BASIS_BYTES", 0)
    n = 50_000
    A, b, budget = T(n), np.ones(n), {"maxiter": 1500, "strict": False}
    operator = sp.linalg.aslinearoperator(A)
    assert peak_vectors(lambda: ps.solve(A, b, M=None, **budget).posterior(50).std, n) < 30
    assert peak_vectors(lambda: ps.eigenpair(A, preconditioner=None, **budget), n) < 25
    assert peak_vectors(lambda: ps.eigenpair(operator, **budget), n) < 50


@every_form
def test_a_matrix_changed_in_place_is_noticed(form):
    values = dense(T(30)) if form(T(2)).__class__ is np.ndarray else T(30)
    A, b = form(values), np.sqrt(np.arange(30))
    sol, eig, obs = ps.solve(A, b), ps.eigenpair(A), ps.observe(A, b, maxiter=3)
    values[3, 3] *= 1.001
    later = [sol.posterior, lambda: sol.vjp(b), lambda: sol.jvp(db=b), lambda: eig.vjp(1.0)]
    for call in (*later, lambda: eig.jvp(T(30)), lambda: ps.matrix_posterior(obs).omega):
        with pytest.raises(ValueError, match="A was changed"):
            call()


def test_scipy_sorting_the_indices_is_no_change(rng):
    order = rng.permutation(4900)
    A = ps.gallery.mesh(4900)[order][:, order]
    sol = ps.solve(A, np.ones(4900), rtol=1e-3)
    before = sol.posterior().error_norm
    assert not A.has_sorted_indices
    A.sort_indices()
    assert_allclose(sol.posterior().error_norm, before, rtol=0.1)


def test_changing_a_result_or_b_spoils_nothing_later():
    b = np.ones(30)
    sol, eig = ps.solve(T(30), b, maxiter=0, strict=False), ps.eigenpair(T(30))
    expected = sol.posterior().std, eig.vjp(1, b).toarray()
    b[:], sol.x[:], eig.vector[:] = 7, 7, 7
    assert_array_equal(sol.posterior().std, expected[0])
    assert_array_equal(eig.vjp(1, np.ones(30)).toarray(), expected[1])


def test_results_survive_pickling(rng):
    def copied(value):
        return pickle.loads(pickle.dumps(value))

    A, b = ps.gallery.poisson(3000, contrast=9), normal(rng, 3000)
    sol, eigs, obs = ps.solve(A, b), ps.eigenpairs(A, 2), ps.observe(A, b, maxiter=9)
    assert (sol.preconditioner, eigs.method) == ("cholesky", "shift-invert")
    assert_allclose(copied(sol).vjp(b)[1], sol.x, rtol=1e-6)
    assert_allclose(copied(eigs).jvp(T(3000))[1], eigs.jvp(T(3000))[1])
    post = ps.matrix_posterior(obs)
    assert_allclose(post.pinv @ b, copied(post).pinv @ b)
    for belief in (sol.posterior(), ps.solution_posterior(obs, ps.Gaussian(b, 1.0)), post.apply(b)):
        assert_allclose(copied(belief).std, belief.std)
    with pytest.raises(ps.ConvergenceError) as failure:
        ps.solve(A, b, maxiter=2)
    assert copied(failure.value).result.iterations == 2

    dropped = copied(ps.solve(LinearOperator((3, 3), lambda v: 2 * v, dtype=float), [2, 4, 6]))
    assert_allclose(dropped.x, [1, 2, 3])
    with pytest.raises(ValueError, match="could not be pickled"):
        dropped.vjp(np.ones(3))


def test_results_print_a_summary():
    summary = repr(ps.solve(T(5), np.ones(5)))
    assert "converged" in summary
    assert "NOT" not in summary
    assert "NOT converged" in repr(ps.solve(T(50), np.ones(50), maxiter=2, strict=False))
    assert "NOT converged" in repr(ps.eigenpair(T(500), maxiter=5, strict=False))
    assert "2 of 2" in repr(ps.solve(T(5), np.ones((5, 2))))


def test_importing_the_unbuilt_source_says_what_to_do():
    no_editable_install = "sys.meta_path[:] = [f for f in sys.meta_path if 'eson' not in str(f)]"
    command = [sys.executable, "-c", f"import sys; {no_editable_install}; import pysolvers"]
    assert "pip install" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
