import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal
from problems import (
    Counted,
    T,
    dense,
    hermitian,
    laplacian,
    normal,
    relative,
    residual,
    with_phases,
)

import pysolvers as ps
from pysolvers._preconditioners import dense as dense_factors
from pysolvers._preconditioners import ordering, sparse
from pysolvers._preconditioners.ordering import cheapest_elimination

KINDS = ["jacobi", "ichol", "lowrank", "amg", "cholesky"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [sp.csr_array, dense])
def test_each_is_positive_definite_and_solves(kind, form, dtype, rng):
    A = form(with_phases(ps.gallery.poisson((12, 12), contrast=30), dtype, rng))
    M = ps.preconditioner(A, kind)
    K = dense(M)
    assert relative(K, K.conj().T) < 1e-5
    assert np.linalg.eigvalsh(K)[0] > 0
    b = normal(rng, 144, dtype)
    sol = ps.solve(A, b, M=M)
    assert sol.preconditioner == kind
    assert residual(A, sol.x, b) < np.sqrt(np.finfo(dtype).eps)


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
@pytest.mark.parametrize("form", [sp.csr_array, dense])
def test_factorisations_invert(kind, form, field, rng):
    A = with_phases(ps.gallery.mesh(100), field, rng)
    assert relative(dense(ps.preconditioner(form(A), kind)), np.linalg.inv(A.toarray())) < 1e-11


def star(n):
    """One hub joined to every other unknown: no band holds it, and its factor has no fill."""
    A = sp.lil_array((n, n))
    A[0, 1:] = -1.0
    return sp.csr_array(A + A.T + sp.diags_array(np.r_[n, np.full(n - 1, 2.0)]))


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
@pytest.mark.parametrize(
    ("make", "is_banded"), [(lambda: ps.gallery.mesh(900), True), (lambda: star(900), False)]
)
def test_each_elimination_solves(kind, make, is_banded, dtype, rng):
    A = with_phases(make() + sp.eye_array(900), dtype, rng)
    if kind == "lu":
        A = A - (2.5 * sp.eye_array(900)).astype(dtype)
    assert cheapest_elimination(sp.csr_array(A)).is_banded == is_banded
    b = normal(rng, 900, dtype)
    expected = np.linalg.solve(A.toarray().astype(complex), b)
    assert relative(ps.preconditioner(A, kind) @ b, expected) < 1e4 * np.finfo(dtype).eps


@pytest.mark.parametrize("make", [lambda: T(900), lambda: star(900)])
def test_cholesky_notices_a_negative_eigenvalue_behind_a_positive_diagonal(make):
    with pytest.raises(ValueError, match="indefinite"):
        ps.preconditioner(make() - 1.5 * sp.eye_array(900), "cholesky")


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
@pytest.mark.parametrize("corner", [(0, -1), (-1, 0)])
def test_a_zero_stored_in_one_corner_does_not_widen_the_band(kind, corner, rng):
    n = 200_000  # a full band would take 320 GB
    A, (row, column) = (T(n) + sp.eye_array(n)).tocoo(), np.mod(corner, n)
    A = sp.coo_array((np.r_[A.data, 0], (np.r_[A.row, row], np.r_[A.col, column]))).tocsr()
    b = normal(rng, n)
    assert residual(A, ps.preconditioner(A, kind) @ b, b) < 1e-14


def test_dense_cholesky_by_tiles(field, monkeypatch, rng):
    monkeypatch.setattr("pysolvers._preconditioners.dense.MIN_SIZE_TO_TILE", 0)
    A, b = hermitian(rng, 600, field) + 100 * np.eye(600), normal(rng, 600, field)
    original = A.copy()
    assert relative(ps.preconditioner(A, "cholesky") @ b, np.linalg.solve(A, b)) < 1e-12
    assert_array_equal(A, original)
    A[-1, -2] = A[-2, -1] = 200
    with pytest.raises(ValueError, match="indefinite"):
        ps.preconditioner(A, "cholesky")


@pytest.mark.parametrize("size", [50, 300])
@pytest.mark.parametrize("order", ["C", "F"])
def test_dense_cholesky_factor_has_the_layout_that_blas_reads(size, order, monkeypatch, rng):
    trsv, is_fortran = scipy.linalg.blas.dtrsv, []

    def record_layout(factor, *args, **options):
        is_fortran.append(factor.flags.f_contiguous)
        return trsv(factor, *args, **options)

    monkeypatch.setattr(dense_factors, "MIN_SIZE_TO_TILE", 100)
    monkeypatch.setattr(scipy.linalg, "get_blas_funcs", lambda *_: record_layout)
    A = np.asarray(hermitian(rng, size) + 100 * np.eye(size), order=order)
    assert relative(ps.preconditioner(A, "cholesky") @ A[0], np.eye(size)[0]) < 1e-13
    assert is_fortran == [True, True]


def build_hub_laplacian(n, hub_count, rng):
    """Return the Laplacian of a path whose first nodes are joined to all the others."""
    weights = sp.lil_array(sp.eye_array(n, k=1))
    weights[:hub_count, hub_count:] = rng.uniform(0.5, 2, (hub_count, n - hub_count))
    return laplacian(weights + weights.T)


@pytest.mark.parametrize("hub_count", [1, 3])
@pytest.mark.parametrize("shift", [0.5, 1.3, 4.5])
def test_dense_rows_cause_no_fill_in_lu(hub_count, shift, field, monkeypatch, rng):
    n, entry_counts = 3000, []

    def record_fill(matrix):
        lu = scipy.sparse.linalg.splu(matrix)
        entry_counts.append(lu.nnz)
        return lu

    monkeypatch.setattr(sparse, "splu", record_fill)
    A = with_phases(build_hub_laplacian(n, hub_count, rng) - shift * sp.eye_array(n), field, rng)
    b = normal(rng, n, field)
    x = ps.preconditioner(A, "lu") @ b
    assert (abs(A @ x - b) < 1e-14 * (abs(A) @ abs(x) + abs(b))).all()
    assert max(entry_counts) < 2 * A.nnz


def test_dense_rows_are_ordered_last_without_minimum_degree(monkeypatch, rng):
    n, shapes, order_rows = 3000, [], ordering._minimum_degree
    monkeypatch.setattr(
        ordering, "_minimum_degree", lambda A: shapes.append(A.shape) or order_rows(A)
    )
    A = sp.csr_array(build_hub_laplacian(n, 3, rng) + sp.eye_array(n))
    assert cheapest_elimination(A)[0][:3].tolist() == [n - 3, n - 2, n - 1]
    assert shapes == [(n - 3, n - 3)]
    b = normal(rng, n)
    assert residual(A, ps.preconditioner(A, "cholesky") @ b, b) < 1e-12


def test_ichol_matches_the_matrix_on_its_pattern(field, rng):
    A = with_phases(ps.gallery.mesh(100), field, rng).toarray()
    product = np.linalg.inv(dense(ps.preconditioner(sp.csr_array(A), "ichol")))
    assert_allclose(product[A != 0], A[A != 0], atol=1e-11)
    assert relative(product, A) > 1e-3


def test_ichol_recovers_from_breakdown():
    kershaw = sp.csr_array([[3, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    assert np.linalg.eigvalsh(dense(ps.preconditioner(kershaw, "ichol")))[0] > 0


@pytest.mark.parametrize("source", ["matrix", "rows", "diagonal", "products"])
def test_lowrank_tames_a_kernel_matrix(source, rng):
    A, b = ps.gallery.kernel(rng.random((800, 2)), length=0.4, noise=1e-3), normal(rng, 800)
    operator = Counted(A)
    options = {"rows": {"rows": lambda indices: A[indices]}}.get(source, {})
    if source in ("rows", "diagonal"):
        options["diagonal"] = A.diagonal()
    M = ps.preconditioner(A if source == "matrix" else operator, "lowrank", **options)
    assert source != "rows" or operator.calls == 0
    assert ps.solve(A, b, M=M).iterations < ps.solve(A, b, M=None).iterations / 5


@pytest.mark.parametrize("kind", KINDS)
def test_reuse(kind, rng):
    A = ps.gallery.mesh(4900)
    M, b = ps.preconditioner(A, kind), normal(rng, 4900, complex)
    for other in (1.1 * A + sp.eye_array(4900) * 1e-5, Counted(A)):
        assert residual(other, ps.solve(other, b, M=M).x, b) < 2e-8
    assert scipy.sparse.linalg.cg(A, b.real, M=M)[1] == 0
    assert_allclose(pickle.loads(pickle.dumps(M)) @ b, M @ b, rtol=1e-9)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: ps.gallery.poisson((20, 20, 20), contrast=10), "jacobi"),
        (lambda: ps.gallery.poisson(5000, contrast=10), "cholesky"),
        (lambda: ps.gallery.spectrum(np.geomspace(1, 1e7, 300)), "cholesky"),
        (lambda: Counted(T(100)), None),
    ],
)
def test_auto_repeats_and_says_what_it_used(make, expected, rng):
    A = make()
    b = normal(rng, A.shape[0])
    first, second = ps.solve(A, b), ps.solve(A, b)
    assert first.preconditioner == expected
    assert_array_equal(first.x, second.x)


def test_auto_does_not_factor_what_will_not_fit(monkeypatch, rng):
    monkeypatch.setattr("pysolvers._preconditioners.cost.spare_bytes", lambda requested: 0)
    assert ps.solve(T(2000), normal(rng, 2000)).preconditioner != "cholesky"


SOLVE_UNDER_A_LIMIT = """
import resource, sys, numpy as np, psutil, pysolvers as ps
A, kind = ps.gallery.poisson((400, 400), contrast=100), getattr(resource, sys.argv[1])
ps.solve(A, np.ones(160_000), maxiter=3, strict=False)  # starts the threads
used = getattr(psutil.Process().memory_info(), sys.argv[2])
resource.setrlimit(kind, (used + 150 * 2**20, resource.getrlimit(kind)[1]))
print(ps.solve(A, np.ones(160_000), rtol=1e-6).preconditioner)
ps.preconditioner(A, "cholesky")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("limit", [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_factorizations_respect_resource_limits(limit, tmp_path):
    command = [sys.executable, "-c", SOLVE_UNDER_A_LIMIT, *limit]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.strip() in ("jacobi", "ichol"), run.stderr
    assert "MemoryError: The factor of A would take" in run.stderr


def test_factorizations_respect_a_container_limit(monkeypatch):
    budget = SimpleNamespace(limit=2**30, available=2**27)
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: budget)
    with pytest.raises(MemoryError, match=r"0\.1 GiB of memory is available"):
        ps.preconditioner(ps.gallery.poisson((400, 400)), "cholesky")


def test_a_factorization_that_exhausts_memory_reports_its_size(monkeypatch):
    def exhaust_memory(matrix):
        raise MemoryError

    monkeypatch.setattr(sparse, "splu", exhaust_memory)
    with pytest.raises(MemoryError, match=r"shape \(900, 900\) with 2,698 entries"):
        ps.preconditioner(star(900), "lu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.solve(T(3), np.ones(3), M="ilu"), "M must be one of"),
        (lambda: ps.solve(T(3), np.ones(3), M=np.eye(2)), "M has shape"),
        (lambda: ps.preconditioner(Counted(T(3)), "ichol"), "needs A's entries"),
        (lambda: ps.preconditioner(T(3), "ichol", rank=2), "unexpected keyword argument 'rank'"),
        (lambda: ps.preconditioner(np.diag([1, -1]), "cholesky"), "indefinite"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
