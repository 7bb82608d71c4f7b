"""The BLAS's thread limit, and library calls that Ctrl-C can interrupt."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from problems import T
from threadpoolctl import threadpool_info, threadpool_limits

import pysolvers as ps
from pysolvers._blas import serial_blas
from pysolvers._threads import run_interruptibly

TIMEOUT = 30


def get_blas_limits():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """Set the limit from threads that exit, since a live thread would control OpenBLAS."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


@pytest.mark.parametrize("last_to_exit", [0, 1])
def test_overlapping_calls_restore_the_blas_limit(last_to_exit, two_blas_threads):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        callers = [(first, serial_blas()), (second, serial_blas())]
        for pool, context in callers:
            pool.submit(context.__enter__).result()
        pool, context = callers[1 - last_to_exit]
        pool.submit(context.__exit__, None, None, None).result()
        pool, context = callers[last_to_exit]
        assert pool.submit(get_blas_limits).result() == {1}
        pool.submit(context.__exit__, None, None, None).result()
        assert get_blas_limits() == {2}
        with threadpool_limits(1, "blas"):  # neither live thread still controls OpenBLAS
            assert get_blas_limits() == {1}


def test_run_interruptibly_passes_on_results_errors_and_context():
    assert run_interruptibly(divmod, 7, 2) == (3, 1)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        run_interruptibly(np.divide, 1.0, 0.0)


@pytest.mark.parametrize(
    ("library_call", "run"),
    [
        ("numpy.linalg.solve", lambda A: ps.implicit_vjp(A.toarray(), A, np.ones(A.shape[0]))),
        ("pysolvers._adjoint.implicit.splu", lambda A: ps.implicit_vjp(A, A, np.ones(A.shape[0]))),
        ("scipy.linalg.lu_factor", lambda A: ps.preconditioner(A.toarray(), "lu")),
        ("scipy.linalg.cho_factor", lambda A: ps.preconditioner(A.toarray(), "cholesky")),
        ("numpy.linalg.eigh", lambda A: ps.eigenpairs(sp.block_diag([A, A]), 200)),
    ],
)
def test_ctrl_c_does_not_wait_for_a_factorization(library_call, run, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    released, workers = threading.Event(), []

    def interrupt_and_block(*args, **options):
        workers.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(TIMEOUT)
        raise RuntimeError("the factorization was abandoned")

    monkeypatch.setattr(library_call, interrupt_and_block)
    with pytest.raises(KeyboardInterrupt):
        run(sp.csr_array(T(400) + 1e-3 * np.ones((400, 400))))
    (worker,) = workers
    assert worker is not threading.main_thread()
    assert worker.is_alive()
    released.set()
    worker.join()
