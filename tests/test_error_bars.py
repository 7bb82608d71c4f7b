from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from linear_problems import compute_exact_residual
from numpy.testing import assert_allclose, assert_array_equal
from problems import (
    Counted,
    T,
    T_values,
    dense,
    every_form,
    laplacian,
    normal,
    relative,
    with_phases,
)

import pysolvers as ps

PROBLEMS = {
    "grid": lambda: ps.gallery.poisson((31, 37), contrast=20),
    "mesh": lambda: ps.gallery.mesh(729, 3, rng=5),
    "kernel": lambda: ps.gallery.kernel(
        np.random.default_rng(1).random((450, 2)), "matern52", 0.2, 1e-2
    ),
}


def errors(A, x, exact):
    error = x - exact
    return np.linalg.norm(error), np.sqrt(abs(np.vdot(error, A @ error)))


def within(factor, estimate, truth):
    return truth / factor <= estimate <= truth * factor


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("M", [None, "auto", "ichol", "lowrank", "amg"])
def test_estimates_and_bounds(name, M, field, rng):
    A = with_phases(PROBLEMS[name](), field, rng)
    b = normal(rng, A.shape[0], field)
    factor, lowest = scipy.linalg.cho_factor(dense(A)), np.linalg.eigvalsh(dense(A))[0]
    for rtol in (1e-2, 1e-4, 1e-6):
        sol = ps.solve(A, b, rtol=rtol, M=M)
        # Where M is exact, the error is below that of LAPACK's solution.
        residual = compute_exact_residual(A, sol.x, b)
        error = scipy.linalg.cho_solve(factor, residual)
        norm, energy = errors(A, error, 0)
        rounding = np.finfo(float).eps * np.linalg.norm(abs(A) @ abs(sol.x))
        belief = sol.posterior(lambda_min=lowest)
        assert_array_equal(belief.mean, sol.x)
        assert within(2, belief.error_norm, norm)
        assert within(2, belief.error_energy, energy)
        assert_allclose(belief.var.sum(), belief.error_norm**2, rtol=1e-3)
        assert np.mean(abs(error) <= 1.96 * belief.std) > 0.85
        for bound in (belief.error_bound, sol.posterior(0, lowest).error_bound):
            assert energy <= bound <= 1.0001 * (sol.residual_norm + rounding) / np.sqrt(lowest)


def test_gauss_radau_is_tight_where_the_residual_bound_is_not(rng):
    b = normal(rng, 400)
    sol = ps.solve(T(400), b, maxiter=150, M=None, strict=False)
    energy = errors(T(400), sol.x, np.linalg.solve(dense(T(400)), b))[1]
    assert energy <= sol.posterior(0, T_values(400)[0]).error_bound < 5 * energy
    assert sol.residual_norm / np.sqrt(T_values(400)[0]) > 10 * energy
    with pytest.raises(ValueError, match="eigenvalue of at most"):
        sol.posterior(lambda_min=1.0)


@every_form
def test_a_stopped_run_in_each_dtype(form, dtype, rng):
    A = with_phases(ps.gallery.poisson((25, 26), contrast=3), dtype, rng)
    b = normal(rng, 650, dtype)
    sol = ps.solve(form(A), b, maxiter=30, M=None, strict=False)
    first, second = sol.posterior(), sol.posterior()
    assert within(2, first.error_norm, errors(A, sol.x, np.linalg.solve(dense(A), b))[0])
    assert first.std.dtype == np.finfo(dtype).dtype
    assert first.sample(rng=0).dtype == dtype
    assert_array_equal(first.std, second.std)


def test_products_are_counted(rng):
    A = Counted(ps.gallery.poisson((30, 30)))
    sol = ps.solve(A, normal(rng, 900), rtol=1e-5)
    for options, most in (
        ({"lookahead": 0}, 0),
        ({"lookahead": 7}, 8),
        ({"verify": False}, sol.iterations / 4),
        ({}, sol.iterations),
        ({"lookahead": 0, "verify": True}, sol.iterations),
        ({"lambda_min": 0.02}, sol.iterations),
    ):
        A.calls = 0
        assert sol.posterior(**options).matvecs == A.calls <= most


def test_looking_far_ahead_finds_the_error_itself(rng):
    A, b = ps.gallery.mesh(4900), normal(rng, 4900)
    sol = ps.solve(A, b, rtol=1e-3, M="jacobi")
    assert relative(sol.posterior(2000).std, abs(sol.x - sp.linalg.spsolve(A.tocsc(), b))) < 1e-4


@pytest.mark.parametrize("M", [None, "jacobi", "ichol", "cholesky"])
@pytest.mark.parametrize(("lookahead", "factor"), [("auto", 3), (0, 10)])
def test_the_estimate_stays_at_the_rounding_floor(M, lookahead, factor, rng):
    A, ratios = ps.gallery.poisson((30, 30), contrast=10).astype(np.float32), []
    for b in normal(rng, (7, 900), np.float32):
        sol = ps.solve(A, b, rtol=0, M=M, strict=False)
        assert sol.status == ps.Status.PRECISION_LIMIT
        error = errors(A, sol.x, sp.linalg.spsolve(A.tocsc().astype(float), b.astype(float)))[0]
        ratios.append(sol.posterior(lookahead).error_norm / error)
    assert within(factor, np.median(ratios), 1)


@pytest.mark.parametrize(("A_scale", "b_scale"), [(-1, 1), (1, 1e-170), (1, 1e170), (1e150, 1)])
@pytest.mark.parametrize("lookahead", ["auto", 0])
def test_sign_and_scale(A_scale, b_scale, lookahead, rng):
    A, b = ps.gallery.poisson((20, 20), contrast=3), normal(rng, 400)
    plain = ps.solve(A, b, rtol=1e-3).posterior(lookahead)
    other = ps.solve(A_scale * A, b_scale * b, rtol=1e-3).posterior(lookahead)
    assert_allclose(other.std, plain.std * abs(b_scale / A_scale), rtol=1e-6)
    energy = plain.error_energy * b_scale / abs(A_scale) ** 0.5
    assert_allclose(other.error_energy, energy, rtol=1e-6)


def test_runs_without_steps_or_error(rng):
    b = normal(rng, 60)
    exact = np.linalg.solve(dense(T(60)), b)
    idle = ps.solve(T(60), b, maxiter=0, strict=False)
    assert within(2, idle.posterior().error_norm, np.linalg.norm(exact))
    assert idle.posterior(0).error_norm > 0
    for lookahead in ("auto", 0, 5):
        assert ps.solve(np.diag([1.0, 2, 4]), np.ones(3)).posterior(lookahead, 1).error_norm < 1e-15


def test_a_changed_preconditioner_does_not_spoil_the_estimate(rng):
    A, b, M = ps.gallery.poisson((20, 20), contrast=9), normal(rng, 400), sp.eye_array(400).tocsr()
    sol = ps.solve(A, b, rtol=1e-3, M=M)
    M.data[:] = 1 / A.diagonal()
    assert within(2, sol.posterior().error_norm, errors(A, sol.x, np.linalg.solve(dense(A), b))[0])


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array, sp.coo_array])
@pytest.mark.parametrize("grading", [1, 1e3])
def test_a_direct_solve_shows_its_own_rounding_error(form, grading, dtype, rng):
    scales, values = np.geomspace(1, grading, 40), np.geomspace(1, np.finfo(dtype).eps ** -0.4, 40)
    A = (ps.gallery.spectrum(values, dtype) * np.outer(scales, scales)).astype(dtype)
    b = normal(rng, 40, dtype)
    sol = ps.solve(form(A), b, M="cholesky", rtol=0, strict=False)
    error = np.linalg.solve(A.astype(complex), compute_exact_residual(A, sol.x, b))
    norm, energy = errors(A, error, 0)
    belief = sol.posterior(lambda_min=0.9)
    assert_allclose([belief.error_norm, belief.error_energy], [norm, energy], rtol=0.05)
    assert energy <= belief.error_bound


def test_error_in_rows_too_small_for_the_residual_to_show(rng):
    A = sp.block_diag([1e7 * ps.gallery.poisson((20, 20)), sp.eye_array(40)], "csr")
    exact = normal(rng, 440)
    sol = ps.solve(A, A @ exact, M=None, rtol=1e-6)
    assert within(2, sol.posterior().error_norm, np.linalg.norm(sol.x - exact))


def test_a_projection_through_a_kernel_matrix_is_not_far_too_wide(rng):
    K, b = PROBLEMS["kernel"](), normal(rng, 450)
    stops = [ps.solve(K, b, M=None, rtol=rtol) for rtol in np.geomspace(1e-1, 1e-6, 9)]
    ratios = [np.linalg.norm(s.posterior().project(K).std) / s.residual_norm for s in stops]
    assert 1 <= np.median(ratios) < 10


@pytest.mark.parametrize("M", [None, "auto"])
def test_a_singular_consistent_system(M, rng):
    A = laplacian(ps.gallery.poisson((18, 21), contrast=5))
    b = A @ normal(rng, 378)
    exact = np.linalg.pinv(dense(A), hermitian=True) @ b
    for rtol in (1e-4, 1e-8):
        sol = ps.solve(A, b, M=M, rtol=rtol)
        error = sol.x - exact
        assert within(2, sol.posterior().error_norm, np.linalg.norm(error - error.mean()))
    stalled = ps.solve(A, b, M=M, rtol=1e-15, strict=False)
    assert stalled.posterior().error_norm < 1e-11 * np.linalg.norm(exact)
    for tolerance in (1e-6, 1e-17):
        sol = ps.solve(A, b, M=M, error_rtol=tolerance, strict=False)
        assert sol.converged == (tolerance == 1e-6)
        assert relative(sol.x - sol.x.mean(), exact) < max(tolerance, 1e-11)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("sign", [1, -1])
def test_stopping_on_the_error(name, sign, rng):
    A = sign * PROBLEMS[name]()
    exact = normal(rng, A.shape[0])
    for tolerance in (1e-3, 1e-7):
        sol = ps.solve(A, A @ exact, M="jacobi", error_rtol=tolerance)
        assert tolerance / 1e4 < relative(sol.x, exact) < tolerance


def test_an_error_under_one_rounding_is_still_inside_its_interval_and_bound():
    sol = ps.solve([[3.0]], [1.0])
    assert sol.residual_norm == 0
    lower, upper = sol.posterior().interval()
    assert Fraction(lower[0]) < Fraction(1, 3) < Fraction(upper[0])
    energy = 3**0.5 * abs(Fraction(sol.x[0]) - Fraction(1, 3))
    for lookahead in ("auto", 0):
        assert energy <= sol.posterior(lookahead, lambda_min=3).error_bound < 10 * energy


@pytest.mark.parametrize("M", ["ichol", "cholesky", None])
def test_error_rtol_near_rounding_does_not_rest_on_one_probe_component(M, rng):
    # The lowest eigenvector is nearly orthogonal to the probe for some of these signs.
    cube = laplacian(np.bitwise_count(np.arange(128)[:, None] ^ np.arange(128)) == 1).toarray()
    A, b = (cube + 1e-2 * np.eye(128)).astype(np.float32), np.eye(128, dtype=np.float32)[0]
    exact = np.linalg.solve(A.astype(float), b.astype(float))
    for _ in range(40):
        signs = rng.choice([-1, 1], 128).astype(np.float32)
        result = ps.solve(sp.csr_array(A * signs * signs[:, None]), b, M=M, error_rtol=1e-6)
        assert relative(result.x, signs * signs[0] * exact) < 2e-6
