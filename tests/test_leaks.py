"""Ten thousand calls, failing ones included, leave nothing behind."""

import gc
import sys

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from problems import dense
from scipy.sparse.linalg import LinearOperator

import pysolvers as ps
from pysolvers._preconditioners.ordering import cheapest_elimination

N, ROUNDS = 48, 500
SPARSE = ps.gallery.poisson(N, contrast=2) + 10 * sp.eye_array(N)
DENSE, B, COLUMNS = dense(SPARSE), np.cos(np.arange(N)), np.eye(N, 2)
OPERATOR = LinearOperator((N, N), SPARSE.__matmul__, dtype=float)
GRID, MESH = ps.gallery.poisson((16, 16), contrast=2), ps.gallery.mesh(200)
UPPER, INDEFINITE = np.triu(DENSE), np.diag(np.resize([1.0, -1.0], N))
INPUTS = [SPARSE, SPARSE.data, SPARSE.indices, DENSE, B, OPERATOR, GRID.data, MESH.data, UPPER]


def breaking(after, outcome):
    """An operator that goes wrong in the middle of a kernel's loop."""
    products = iter(range(after))

    def multiply(v):
        return outcome(v) if next(products, None) is None else DENSE @ v

    return LinearOperator((N, N), multiply, dtype=float)


def fails(error, function, *arguments, **options):
    with pytest.raises(error):
        function(*arguments, **options)


CALLS = [
    lambda: ps.cg(DENSE, B),
    lambda: ps.cg(GRID, np.ones(256)),
    lambda: ps.cg(MESH, np.ones(MESH.shape[0]), maxiter=5),
    lambda: ps.solve(OPERATOR, COLUMNS, rtol=1e-3),
    lambda: ps.solve(SPARSE, B, M="ichol").vjp(B),
    lambda: ps.solve(SPARSE, B, M="cholesky"),
    lambda: ps.solve(DENSE, B, rtol=1e-3).posterior(lambda_min=1).std,
    lambda: ps.matrix_posterior(ps.observe(DENSE, B, maxiter=3)).pinv @ B,
    lambda: ps.eigenpair(DENSE).vjp(1, B),
    lambda: ps.eigenpair(GRID, maxiter=30, strict=False),
    lambda: ps.eigenpairs(OPERATOR, 2, maxiter=20, strict=False),
    lambda: ps.lanczos(SPARSE, B, 5),
    lambda: ps.solve_tridiagonal(B + 4, B[1:], B),
    lambda: fails(ValueError, ps.solve_tridiagonal, B, B[1:], B),
    lambda: fails(ValueError, ps.solve, UPPER, B),
    lambda: fails(ps.ConvergenceError, ps.solve, INDEFINITE, np.ones(N), M=None),
    lambda: fails(ps.ConvergenceError, ps.solve, SPARSE, B, maxiter=1),
    lambda: fails(ValueError, ps.cg, breaking(3, lambda v: v * np.nan), B),
    lambda: fails(ZeroDivisionError, ps.eigenpair, breaking(3, lambda v: 1 / 0)),
    lambda: fails(ZeroDivisionError, ps.solve, SPARSE, B, callback=lambda x: 1 / 0),
]


def usage_after(rounds):
    for _ in range(rounds):
        for call in CALLS:
            call()
    gc.collect()
    references = [sys.getrefcount(value) for value in INPUTS]
    return sys.getallocatedblocks(), psutil.Process().memory_info().rss, references


def test_ten_thousand_calls_leak_nothing():
    blocks, resident, references = usage_after(50)
    later_blocks, later_resident, later_references = usage_after(ROUNDS)
    assert later_references == references
    # If any one of the calls lost one allocation, there would be ROUNDS more of them.
    assert later_blocks - blocks < ROUNDS / 2
    assert later_resident - resident < 2**21


@pytest.mark.parametrize("kind", ["lu", "cholesky"])
def test_factors_are_freed_on_another_thread(kind):
    """SuperLU frees memory only on the thread that allocated it."""
    A = ps.gallery.poisson((150, 150))
    assert not cheapest_elimination(sp.csr_array(A)).is_banded

    def measure_resident_bytes(build_count):
        for _ in range(build_count):
            ps.preconditioner(A, kind)
            gc.collect()
        return psutil.Process().memory_info().rss

    before = measure_resident_bytes(4)
    assert measure_resident_bytes(8) - before < 50 * 2**20  # one LU takes 20 MiB
