"""Solves and input checks when some rows are far larger than others."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from linear_problems import build_penalized_system, compute_error, compute_relative_error
from numpy.testing import assert_allclose
from problems import Counted, T, dense, every_form, normal, relative, with_phases
from scipy.sparse.linalg import aslinearoperator

import pysolvers as ps

every_penalty = pytest.mark.parametrize("penalty", [1e10, 1e20, 1e30])


def build_penalized_grid(penalty, dtype, rng):
    A = with_phases(ps.gallery.poisson((12, 13), contrast=3), dtype, rng)
    values, load = 2 + normal(rng, 13, dtype), normal(rng, 156, dtype)
    return build_penalized_system(A, np.arange(13), values, load, penalty)


def get_error_limit(dtype):
    """The default tolerance, times a bound on the scaled condition number of the grid."""
    return 100 * np.finfo(dtype).eps ** 0.5


@every_form
@every_penalty
@pytest.mark.parametrize("rtol", [None, 1e-2, 1e-12])
def test_three_penalized_unknowns(form, penalty, rtol):
    A = np.array([[penalty, -1, 0], [-1, 2, -1], [0, -1, penalty]])
    sol = ps.solve(form(A), [penalty, 0, penalty], rtol=rtol)
    assert_allclose(sol.x, 1, rtol=4 * max(rtol or 0, 1e-8))


@every_form
@every_penalty
def test_penalized_grid_with_error_bars_and_derivatives(form, penalty, dtype, rng):
    A, b = build_penalized_grid(penalty, dtype, rng)
    sol, cotangent = ps.solve(form(A), b), normal(rng, 156, dtype)
    assert compute_relative_error(A, sol.x, b) < get_error_limit(dtype) / 10
    assert 0.3 < sol.posterior().error_norm / np.linalg.norm(compute_error(A, sol.x, b)) < 3
    assert compute_relative_error(A, sol.vjp(cotangent)[1], cotangent) < get_error_limit(dtype)
    assert compute_relative_error(A, sol.jvp(db=b), b) < get_error_limit(dtype)


@every_penalty
@pytest.mark.parametrize("M", [None, "jacobi", "ichol", "lowrank", "amg", "cholesky", "lu", "eye"])
def test_penalized_grid_with_any_preconditioner(penalty, M, dtype, rng):
    A, b = build_penalized_grid(penalty, dtype, rng)
    sol = ps.solve(A, b, M=sp.eye_array(156) if M == "eye" else M)
    assert compute_relative_error(A, sol.x, b) < get_error_limit(dtype)


@every_form
@every_penalty
def test_penalized_columns_from_a_random_x0(form, penalty, dtype, rng):
    A, b = build_penalized_grid(penalty, dtype, rng)
    B = np.stack([b, normal(rng, 156, dtype), 0 * b, A @ normal(rng, 156, dtype)], axis=1)
    sol = ps.solve(form(A), B, normal(rng, B.shape, dtype))
    assert not sol.x[:, 2].any()
    for j in (0, 1, 3):
        assert compute_relative_error(A, sol.x[:, j], B[:, j]) < get_error_limit(dtype)


@every_form
@every_penalty
def test_penalized_grid_meets_error_rtol(form, penalty, dtype, rng):
    A, b = build_penalized_grid(penalty, dtype, rng)
    assert compute_relative_error(A, ps.solve(form(A), b, error_rtol=1e-4).x, b) < 1e-4


@every_form
def test_an_unattainable_rtol_still_solves_the_small_rows(form, rng):
    A, b = build_penalized_grid(1e30, float, rng)
    sol = ps.solve(form(A), b, rtol=1e-40, strict=False)
    assert compute_relative_error(A, sol.x, b) < 1e-12


def test_penalized_finite_elements():
    skfem = pytest.importorskip("skfem")
    from skfem.models.poisson import laplace

    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP1())
    expected = 1 + basis.doflocs[0] - 2 * basis.doflocs[1]  # harmonic, and in the element space
    A, b = skfem.penalize(laplace.assemble(basis), basis.zeros(), x=expected, D=basis.get_dofs())
    for matrix in (A, aslinearoperator(A)):
        assert relative(ps.solve(matrix, b).x, expected) < 1e-6


@every_form
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("is_banded", [False, True])
def test_graded_rows(form, is_shuffled, is_banded, field, rng):
    scales = np.geomspace(1, 1e7, 200)
    D = sp.diags_array(rng.permutation(scales) if is_shuffled else scales)
    core = T(200) + sp.eye_array(200) if is_banded else ps.gallery.spectrum(np.linspace(1, 9, 200))
    A = D @ with_phases(core, field, rng) @ D
    for b in (A @ normal(rng, 200, field), normal(rng, 200, field)):
        assert compute_relative_error(A, ps.solve(form(A), b).x, b) < 3e-7


def test_an_operators_row_scaling_is_counted_reported_and_pickled(rng):
    A, b = build_penalized_grid(1e20, float, rng)
    operator = Counted(A)
    sol = ps.solve(operator, b)
    assert (sol.preconditioner, sol.matvecs) == ("jacobi", operator.calls)
    assert_allclose(pickle.loads(pickle.dumps(sol)).vjp(b)[1], sol.vjp(b)[1])


def test_unsolved_small_rows_are_named(rng):
    A, b = build_penalized_grid(1e20, float, rng)
    with pytest.raises(ps.ConvergenceError, match="rows span a factor of"):
        ps.solve(A, b, maxiter=5)


def test_atol_and_cg_keep_the_plain_residual(rng):
    A, b = build_penalized_grid(1e20, float, rng)
    assert ps.solve(A, b, atol=1e12).iterations == 1
    assert ps.cg(A, b, M="jacobi", maxiter=1)[1] == 0


@every_penalty
def test_observe_solves_the_small_rows(penalty, rng):
    A, b = build_penalized_grid(penalty, float, rng)
    sol = ps.observe(A, b, M="jacobi").solution
    assert sol.converged
    assert compute_relative_error(A, sol.x, b) < 1e-6


@pytest.mark.parametrize("penalty", [1e20, 1e30])
def test_observe_names_rows_that_it_cannot_solve_unscaled(penalty, rng):
    with pytest.raises(ps.ConvergenceError, match="rows span a factor of"):
        ps.observe(*build_penalized_grid(penalty, float, rng))


@every_form
@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.parametrize("penalty", [1e8, 1e30])
def test_asymmetry_beside_a_penalty_is_refused(form, n, penalty, dtype):
    A = dense(T(n, dtype))
    A[0, 0], A[50, 51] = penalty, -0.5
    with pytest.raises(ValueError, match="A is not symmetric"):
        ps.solve(form(A), np.ones(n, dtype))


@every_form
def test_rounding_asymmetry_of_graded_rows_is_accepted(form, dtype, rng):
    scales = np.geomspace(1, 1e6, 60).astype(dtype)
    X = np.linalg.qr(normal(rng, (60, 60), dtype)).Q * scales
    A = X.conj().T @ np.diag(np.linspace(1, 2, 60, dtype=dtype)) @ X
    assert (A != A.conj().T).any()
    assert ps.solve(form(A), scales).converged


@pytest.mark.parametrize("order", "CF")
def test_a_penalty_row_without_couplings_is_not_transposed(order):
    A = np.array(dense(T(20)), order=order)
    A[0, :2] = 1e30, 0
    assert_allclose(ps.solve(A, 1e30 * np.eye(20)[0]).x, np.linspace(1, 0, 21)[:-1], atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("boundary_value", [0, 1])
def test_a_change_beside_a_penalty_is_noticed(form, boundary_value):
    A, b = build_penalized_system(T(100), [0, 99], boundary_value, np.ones(100), 1e30)
    entries = A if form is sp.csr_array else dense(A)
    sol = ps.solve(form(entries), b)
    assert compute_relative_error(A, sol.vjp(np.ones(100))[1], np.ones(100)) < 1e-6
    entries[50, 50] += 1
    with pytest.raises(ValueError, match="A was changed"):
        sol.vjp(np.ones(100))
