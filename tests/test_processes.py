"""Results and errors that pass between processes, and the threads that a solve starts."""

import multiprocessing
import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import T, T_values, dense, relative
from scipy.sparse.linalg import LinearOperator

import pysolvers as ps

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

A, B = dense(T(400)), np.cos(np.arange(400))
X = np.linalg.solve(A, B)


def test_joblib():
    """A is large enough that the workers get it as a read-only memory map."""
    local = LinearOperator(A.shape, lambda v: A @ v, dtype=float)
    sol, eigs, obs, M, by_operator = joblib.Parallel(2)(
        [
            joblib.delayed(ps.solve)(A, B),
            joblib.delayed(ps.eigenpairs)(A, 2),
            joblib.delayed(ps.observe)(A, B, maxiter=9),
            joblib.delayed(ps.preconditioner)(A, "cholesky"),
            joblib.delayed(ps.solve)(local, B),
        ]
    )
    for x in (sol.x, sol.vjp(B)[1], M @ B, by_operator.x):
        assert relative(x, X) < 1e-4
    assert_allclose([eigs.values, eigs.jvp(A)[0]], [T_values(400)[:2]] * 2)
    assert relative(ps.matrix_posterior(obs).mean @ obs.S, A @ obs.S) < 1e-10


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sol, eig = ps.solve(T(400), B, M="cholesky"), ps.eigenpair(T(400))
    with multiprocessing.get_context(method).Pool(1) as pool:

        def call(function, *arguments, **options):
            return pool.apply_async(function, arguments, options).get(120)

        assert relative(call(sol.vjp, B)[1], X) < 1e-9
        assert call(sol.posterior).error_norm < 1e-9 * np.linalg.norm(X)
        assert_allclose(call(eig.vjp, 1.0).contract(A), T_values(400)[0])
        assert_allclose(call(ps.eigenpair, T(400)).jvp(A)[0], T_values(400)[0])
        with pytest.raises(ps.ConvergenceError) as failure:
            call(ps.solve, A, B, maxiter=3)
        assert failure.value.result.iterations == 3
        with pytest.raises(ps.DegenerateError, match="k=2"):
            call(ps.eigenpair(np.diag([1, 1, 3])).vjp, 0, [1, 2, 3])


COUNT_THREADS = """
import sys, numpy as np, psutil, pysolvers as ps, scipy.sparse.linalg
A, threads = ps.gallery.poisson((600, 600)), psutil.Process().num_threads
counts = [threads()]
operator = scipy.sparse.linalg.LinearOperator(
    A.shape, lambda v: counts.append(threads()) or A @ v, dtype=float
)
ps.solve(operator, np.ones(360_000), maxiter=8, strict=False)
ps.eigenpair(operator, maxiter=12, strict=False)
print(max(counts[:-1]) - counts[0])  # the last product comes after the loop
"""


def test_an_operator_has_the_cores_to_itself(tmp_path):
    """Idle OpenMP threads spin, which would slow an operator that has threads of its own."""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", COUNT_THREADS]
    assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == 0


FACTOR_THEN_SET_START_METHOD = """
import multiprocessing, numpy as np, pysolvers as ps
from pysolvers._preconditioners import dense
dense.MIN_SIZE_TO_TILE = 0
ps.preconditioner(np.eye(400), "cholesky")
multiprocessing.set_start_method("spawn")
"""


def test_a_factorization_leaves_the_start_method_unset(tmp_path):
    subprocess.run([sys.executable, "-c", FACTOR_THEN_SET_START_METHOD], cwd=tmp_path, check=True)
