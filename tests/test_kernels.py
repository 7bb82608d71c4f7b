"""Each build of each storage format, against SciPy's plain product."""

import importlib

import numpy as np
import pytest
import scipy.sparse as sp
from linear_problems import compute_exact_residual
from numpy.testing import assert_allclose
from problems import T, hermitian, normal, relative, with_phases

import pysolvers as ps
from pysolvers._kernels import machine
from pysolvers._kernels.rows import RowKernels


@pytest.fixture(params=machine.instruction_sets())
def native(request):
    return importlib.import_module(f"pysolvers._kernels.native_{request.param}")


def csr(native, A):
    A = sp.csr_array(A)
    return native.CSR(A.indptr.astype(np.int64), A.indices.astype(np.int32), A.data)


def assert_multiplies(operator, A, rng):
    x = normal(rng, A.shape[0], operator.dtype)
    assert relative(operator @ x, A @ x) < 30 * np.finfo(operator.dtype).eps


@pytest.mark.parametrize("n", [1, 2, 5, 64, 259, 1030])
def test_dense(native, dtype, n, rng):
    A = hermitian(rng, n, dtype)
    assert_multiplies(native.Dense(A), A, rng)
    assert_multiplies(native.Triangle(np.tril(A)), A, rng)


@pytest.mark.parametrize("shape", [(7,), (300,), (33, 41), (9, 10, 11), (130, 131)])
def test_diagonals(native, dtype, shape, rng):
    A = with_phases(ps.gallery.poisson(shape, contrast=9), dtype, rng)
    assert_multiplies(native.as_diagonals(csr(native, A)), A, rng)


def test_diagonals_are_refused_without_symmetry(native):
    assert native.as_diagonals(csr(native, T(99) + 1e-9 * sp.eye_array(99, k=1))) is None


SLICEABLE = {
    "constants": lambda: ps.gallery.ising(9, 0.7),
    "uneven runs": lambda: ps.gallery.heisenberg(12),
    "runs": lambda: ps.gallery.poisson((37, 29), contrast=9),
    "gathers": lambda: ps.gallery.mesh(1500),
    "empty rows": lambda: sp.random_array((1003, 1003), density=0.003, rng=0),
    "wide": lambda: sp.random_array((70_001, 70_001), density=5e-5, rng=0),
}


@pytest.mark.parametrize("kind", SLICEABLE)
def test_sliced_and_csr(native, dtype, kind, rng):
    A = SLICEABLE[kind]().astype(dtype) * (1 + 2j if dtype.kind == "c" else 1)
    assert_multiplies(csr(native, A), A, rng)
    assert_multiplies(native.as_sliced(csr(native, A)), A, rng)


def test_renumbering(native, dtype, rng):
    A = sp.block_diag([ps.gallery.mesh(900), T(5), sp.csr_array((3, 3))], "csr", dtype)
    order, places = native.breadth_first(csr(native, A))
    assert (order[places] == np.arange(A.shape[0])).all()
    renumbered = native.CSR(*native.renumbered(csr(native, A), order, places))
    assert_multiplies(renumbered, A[order][:, order], rng)
    assert native.front_widths(csr(native, A), places).max() < 150


def test_column_counts(native, rng):
    A = ps.gallery.mesh(144)
    A = sp.block_diag([sp.diags_array(2 * abs(A).sum(axis=1)) - abs(A), T(5)], "csr")
    order = rng.permutation(149).astype(np.int32)
    counts = native.column_counts(csr(native, A), order, order.argsort().astype(np.int32))
    factor = np.linalg.cholesky(A[order][:, order].toarray())  # nothing cancels in an M-matrix
    assert (counts == np.count_nonzero(factor, axis=0)).all()


def test_composites(native, dtype, rng):
    A, B = hermitian(rng, 300, dtype) / 30, hermitian(rng, 300, dtype)
    V, weights, identity = normal(rng, (6, 300), dtype), rng.random(6), np.eye(300)
    inner = native.Dense(A)
    assert_multiplies(native.Sum(inner, 2.5, native.Triangle(B)), A + 2.5 * B, rng)
    assert_multiplies(native.Updated(inner, V, weights), A + (V.T * weights) @ V.conj(), rng)
    X = (A - 0.25 * identity) / 2
    assert_multiplies(native.Chebyshev(inner, 0.25, 2.0, 3), 4 * X @ X @ X - 3 * X, rng)


@pytest.mark.parametrize("dtype", [np.dtype("f"), np.dtype("d")])
def test_the_fused_residual_pass(native, dtype, rng):
    r, q = normal(rng, (2, 2500), dtype)
    weights = rng.random(2500).astype(dtype)
    expected = r - 0.25 * q
    sums = native.update_and_weigh(r, 0.25, q, weights)
    assert relative(np.r_[r, q], np.r_[expected, weights * expected]) < np.finfo(dtype).eps
    assert relative(np.array(sums), np.array([np.vdot(r, r), np.vdot(r, q)])) < 1e-5


def test_cg_steps_match_the_textbook(native, field, rng):
    A = with_phases(ps.gallery.poisson((20, 21), contrast=9), field, rng)
    K, b = sp.diags_array(1 / A.diagonal()), normal(rng, 420, field)
    x, r = np.zeros_like(b), b
    p = K @ r
    for _ in range(12):
        rho = np.vdot(r, K @ r)
        gamma = rho / np.vdot(p, A @ p)
        x, r = x + gamma * p, r - gamma * (A @ p)
        p = K @ r + np.vdot(r, K @ r) / rho * p
    for preconditioner in (csr(native, K), native.as_diagonals(csr(native, K))):
        space = native.CG(csr(native, A), preconditioner, 2)
        space.start(1, b)
        space.aim(1, 0.0, 0.0)
        space.run(12)
        assert relative(space.x[1], x) < 1e-12


def test_replayed_lanczos_vectors_have_the_same_bits(native, dtype, rng):
    operator = csr(native, with_phases(ps.gallery.mesh(700), dtype, rng))
    start = normal(rng, operator.n, dtype)
    kept, forgetful = (native.Lanczos(operator, count, 1.0) for count in (301, 1))
    forgetful.spacing = 512
    for space in (kept, forgetful):
        space.basis[0] = start / np.linalg.norm(start)
        alpha, beta = space.extend([], [], 300, 0.0, 0.0)
    forgetful.basis[1:] = 0
    forgetful.add_replayed(np.zeros_like(start), np.ones(301), alpha, beta, 1, 301)
    assert (forgetful.basis[forgetful.row_of(300)] == kept.basis[300]).all()
    with pytest.raises(IndexError):
        kept.extend(alpha, beta, 9, 0.0, 0.0)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("n", [1, 7, 60])
def test_row_kernels(is_sparse, n, dtype, rng):
    A = normal(rng, (n, n), dtype) * (rng.random((n, n)) < 0.5) + np.eye(n, dtype=dtype)
    rows = sp.csr_array(A)
    pattern = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
    kernels = RowKernels(rows.data, *pattern) if is_sparse else RowKernels(A)
    x, wide = normal(rng, n, dtype), A.astype(np.promote_types(dtype, float))
    assert_allclose(kernels.multiply_magnitudes(x.real), abs(wide) @ x.real, atol=1e-13)
    assert_allclose(kernels.multiply_skew_part(x), (wide - wide.conj().T) @ x, atol=1e-13)
    b = A @ x  # so that the residual is nothing but its rounding error
    assert_allclose(kernels.compute_residual(x, b), compute_exact_residual(A, x, b), rtol=1e-9)
    with pytest.raises(TypeError, match="entries"):
        kernels.compute_residual(x[1:], b)
