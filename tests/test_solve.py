import numpy as np
import pytest
import scipy.sparse as sp
from linear_problems import compute_exact_residual
from numpy.testing import assert_allclose, assert_array_equal
from problems import Counted, T, every_form, normal, relative, residual, ring, with_phases
from scipy.sparse.linalg import LinearOperator, aslinearoperator, spsolve

import pysolvers as ps

without_and_with_auto = pytest.mark.parametrize("M", [None, "auto"])


@every_form
@without_and_with_auto
def test_matches_lapack(form, dtype, M, rng):
    A = with_phases(ps.gallery.poisson((12, 13), contrast=5), dtype, rng)
    b = normal(rng, 156, dtype)
    sol = ps.solve(form(A), b, M=M)
    tolerance = np.sqrt(np.finfo(dtype).eps)
    assert sol.x.dtype == dtype
    assert residual(A, sol.x, b) <= tolerance
    assert relative(sol.x, np.linalg.solve(A.toarray(), b)) < 30 * tolerance
    assert_allclose(sol.residual_norm, np.linalg.norm(b - A @ sol.x), rtol=0.05)
    assert len(sol.residuals) == sol.iterations + 1
    assert_allclose(sol.residuals[0], np.linalg.norm(b), rtol=1e-6)


@every_form
def test_residual_norm_is_the_true_one_where_the_recurrence_has_drifted(form, rng):
    A, b = T(500, np.float32), normal(rng, 500, np.float32)
    sol = ps.solve(form(A), b, rtol=0, maxiter=510, M=None, strict=False)
    expected = np.linalg.norm(compute_exact_residual(A, sol.x, b))
    assert_allclose(sol.residual_norm, expected, rtol=0.2)
    assert sol.residuals[-1] < expected / 2


@pytest.mark.parametrize("M", [None, "auto", "ichol", "sparse", "operator"])
def test_a_scattered_matrix_is_answered_in_the_users_order(M, rng):
    A = ps.gallery.mesh(5000)
    b, jacobi = normal(rng, A.shape[0]), sp.diags_array(1 / A.diagonal())
    M = {"sparse": jacobi, "operator": aslinearoperator(jacobi)}.get(M, M)
    seen = []
    sol = ps.solve(A, b, x0=b, M=M, callback=seen.append)
    assert relative(sol.x, spsolve(A.tocsc(), b)) < 1e-7
    assert relative(seen[-1], sol.x) < 1e-14


def test_matvecs_counts_products(rng):
    A = Counted(T(80))
    sol = ps.solve(A, normal(rng, 80), x0=np.ones(80))
    assert sol.matvecs == A.calls == sol.iterations + 2


def test_a_callback_sees_every_step_and_changes_nothing(rng):
    A, b, seen = ps.gallery.poisson(3000, contrast=1e3), normal(rng, 3000), []
    sol = ps.solve(A, b, callback=lambda x: (seen.append(x.copy()), x.fill(0)))
    assert len(seen) == sol.iterations
    assert_array_equal(sol.x, ps.solve(A, b).x)


@without_and_with_auto
def test_float32_limit_is_named_soon(M, rng):
    A, b = T(500, np.float32), normal(rng, 500, np.float32)
    with pytest.raises(ps.ConvergenceError, match="float32") as failure:
        ps.solve(A, b, rtol=1e-6, M=M)
    best = failure.value.result
    assert best.status == ps.Status.PRECISION_LIMIT
    assert best.iterations < 1500
    assert 1e-6 < residual(A, best.x, b) < 1e-2


@every_form
@pytest.mark.parametrize(
    ("A_scale", "b_scale"), [(1, 1e-170), (1, 1e170), (1e170, 1), (1e-170, 1e-9)]
)
def test_extreme_scales(form, A_scale, b_scale):
    A = form(np.diag([1.0, 2, 4]) * A_scale)
    expected = b_scale / A_scale * np.array([1, 0.5, 0.25])
    assert_allclose(ps.solve(A, np.full(3, b_scale)).x, expected)
    assert_allclose(ps.cg(A, np.full(3, b_scale))[0], expected)


def test_a_solution_that_overflows_is_named():
    sol = ps.solve(np.diag([1e-200, 2e-200]), [1e200, 1e200], strict=False)
    assert sol.status == ps.Status.OUT_OF_RANGE
    assert np.isfinite(sol.x).all()


def test_a_wild_first_iterate_is_recovered_from():
    assert_allclose(ps.solve(T(5), np.ones(5), x0=np.full(5, 1e100)).x, [2.5, 4, 4.5, 4, 2.5])


def test_maxiter_is_judged_on_the_last_iterate():
    A, b = np.diag([1.0, 2, 4]), np.ones(3)
    assert ps.solve(A, b, maxiter=3, M=None).converged
    assert ps.solve(A, b, maxiter=0, strict=False).status == ps.Status.MAX_ITERATIONS
    assert ps.cg(A, b, maxiter=3)[1] == 0
    assert ps.cg(A, b, maxiter=0)[1] == 1


def test_zero_tolerance():
    b = np.array([0.1, 2, -3])
    assert_array_equal(ps.solve(np.eye(3), b, rtol=0, atol=0).x, b)
    assert_array_equal(ps.cg(np.eye(3), b, rtol=0, atol=0)[0], b)


def test_zero_right_hand_side():
    sol = ps.solve(T(4), np.zeros(4), x0=np.ones(4))
    assert sol.converged
    assert not sol.x.any()
    assert sol.posterior().error_norm == 0


@every_form
def test_mixed_real_and_complex(form):
    assert_allclose(ps.solve(form(np.array([[2, 1j], [-1j, 2]])), [1, 0]).x, [2 / 3, 1j / 3])
    assert_allclose(ps.solve(form(np.diag([1.0, 2])), [1j, 1]).x, [1j, 0.5])


@pytest.mark.parametrize("M", [None, "auto", "jacobi", "ichol", "lowrank", "amg", "cholesky"])
def test_negative_definite(M, rng):
    A, b = -ps.gallery.poisson(50, contrast=3), normal(rng, 50)
    assert residual(A, ps.solve(A, b, M=M).x, b) < 2e-8


@without_and_with_auto
def test_indefinite(M):
    sol = ps.solve(np.diag([1.0, -1]), [1, 1], M=M, strict=False)
    assert sol.status == ps.Status.INDEFINITE
    assert np.isfinite(sol.x).all()


def test_indefinite_systems_that_cg_can_solve(rng):
    A, b = T(300) - 0.7 * sp.eye_array(300), normal(rng, 300)
    sol = ps.solve(A, b)
    assert residual(A, sol.x, b) < 2e-8
    with pytest.raises(ValueError, match="definite"):
        sol.posterior()


def test_an_indefinite_preconditioner_is_named():
    sol = ps.solve(np.eye(2), [1, 1], M=np.diag([1.0, -1]), strict=False)
    assert sol.status == ps.Status.INDEFINITE_PRECONDITIONER


@every_form
@pytest.mark.parametrize("n", [7, 40, 900])
def test_graph_laplacians(form, n, rng):
    mesh = ps.gallery.mesh(n) if n == 900 else ring(n)
    A = mesh - sp.diags_array(mesh.sum(axis=1))
    b = normal(rng, n)
    assert residual(A, ps.solve(form(A), b - b.mean()).x, b - b.mean()) < 2e-8
    sol = ps.solve(form(A), np.eye(n)[0], strict=False)
    assert sol.status == ps.Status.SINGULAR
    assert sol.residual_norm <= 1
    assert sol.iterations < 3 * n + 50


def test_a_long_chain_laplacian_survives_factorisation(rng):
    A, b = ring(6000), normal(rng, 6000)
    sol = ps.solve(A, b - b.mean())
    assert sol.preconditioner == "cholesky"
    assert residual(A, sol.x, b - b.mean()) < 2e-8
    assert ps.solve(A, b + 1, strict=False).status == ps.Status.SINGULAR


def test_zero_matrix():
    assert ps.solve(np.zeros((3, 3)), np.ones(3), strict=False).status == ps.Status.SINGULAR


@without_and_with_auto
def test_numerically_singular_kernel_in_float32(M, rng):
    A = ps.gallery.kernel(np.linspace(0, 1, 200), length=0.3, noise=1e-10).astype(np.float32)
    b = normal(rng, 200, np.float32)
    sol = ps.solve(A, b, M=M, strict=False)
    assert sol.status in (ps.Status.SINGULAR, ps.Status.INDEFINITE, ps.Status.PRECISION_LIMIT)
    assert np.isfinite(sol.x).all()
    assert sol.residual_norm <= 1.001 * np.linalg.norm(b)


class TestSeveralColumns:
    @every_form
    @pytest.mark.parametrize("M", [None, "lowrank"])
    def test_each_is_solved_as_if_alone(self, form, field, M, rng):
        A = form(with_phases(ps.gallery.poisson((17, 19), contrast=5), field, rng))
        b = normal(rng, (323, 4), field) * [1, 0, 1e-100, 1]
        b[:, 3] = A @ b[:, 3]
        sol = ps.solve(A, b, M=M)
        assert sol.converged.all()
        for j, column in enumerate(sol):
            alone = ps.solve(A, b[:, j], M=M)
            assert_allclose(sol.x[:, j], alone.x, atol=1e-7 * abs(alone.x).max())
            assert abs(column.iterations - alone.iterations) <= 1
            assert_allclose(sol.posterior()[j].error_norm, alone.posterior().error_norm, rtol=0.5)

    def test_each_has_its_own_status(self):
        b = np.array([np.arange(30) - 14.5, np.eye(30)[0]]).T
        with pytest.raises(ps.ConvergenceError, match="column 1") as failure:
            ps.solve(ring(30), b)
        assert failure.value.result.status == [ps.Status.CONVERGED, ps.Status.SINGULAR]

    def test_they_escalate_together(self, rng):
        A, b = ps.gallery.poisson(4000, contrast=100), normal(rng, (4000, 3))
        sol = ps.solve(A, b, x0=b)
        assert sol.preconditioner == ["cholesky"] * 3
        assert relative(A @ sol.x, b) < 2e-8

    def test_one_column_keeps_its_shape(self):
        assert ps.solve(T(4), np.ones((4, 1))).x.shape == (4, 1)
        assert ps.cg(T(4), np.ones((4, 1)))[0].shape == (4,)


class TestStoppingOnTheError:
    @pytest.mark.parametrize("tolerance", [1e-2, 1e-5, 1e-9])
    @pytest.mark.parametrize("M", [None, "ichol", "auto"])
    def test_meets_it_without_much_excess(self, tolerance, M, rng):
        A, exact = ps.gallery.poisson((50, 50), contrast=100), normal(rng, (2500, 2))
        exact[:, 1] = spsolve(A.tocsc(), exact[:, 1])
        sol = ps.solve(A, A @ exact, M=M, error_rtol=tolerance)
        for found, wanted in zip(sol.x.T, exact.T, strict=True):
            assert relative(found, wanted) <= tolerance
            assert M == "auto" or relative(found, wanted) > 1e-3 * tolerance

    def test_also_meets_a_given_rtol(self, rng):
        b = normal(rng, 900)
        A = ps.gallery.poisson((30, 30))
        assert residual(A, ps.solve(A, b, rtol=1e-9, error_rtol=1e-2).x, b) <= 1e-9

    @pytest.mark.parametrize(
        ("options", "status"),
        [({"maxiter": 9}, ps.Status.MAX_ITERATIONS), ({}, ps.Status.PRECISION_LIMIT)],
    )
    def test_failure(self, options, status, rng):
        sol = ps.solve(T(200), normal(rng, 200), error_rtol=1e-18, strict=False, **options)
        assert sol.status == status


class TestDerivatives:
    @every_form
    @pytest.mark.parametrize("shape", [(30,), (30, 3)])
    def test_match_dense_algebra(self, form, field, shape, rng):
        A, dA = ps.gallery.spectrum(np.geomspace(1, 50, 30), field), normal(rng, (30, 30), field)
        b, db, x_bar = (normal(rng, shape, field) for _ in range(3))
        sol = ps.solve(form(A), b, rtol=1e-13)
        ahead, behind = (np.linalg.solve(A + h * dA, b + h * db) for h in (1e-6, -1e-6))
        tangent = (ahead - behind) / 2e-6
        assert relative(sol.jvp(form(dA), db), tangent) < 1e-7
        A_bar, b_bar = sol.vjp(x_bar)
        assert_allclose(
            A_bar.contract(dA) + np.vdot(b_bar, db).real, np.vdot(x_bar, tangent).real, rtol=1e-7
        )

    def test_reuse_the_preconditioner(self):
        diagonal = np.geomspace(1, 1e10, 200)
        A = Counted(sp.diags_array(diagonal))
        sol = ps.solve(A, np.ones(200), M=sp.diags_array(1 / diagonal), maxiter=5)
        assert_allclose(sol.vjp(np.full(200, 1e-200))[1], 1e-200 / diagonal)
        assert A.calls < 10

    def test_need_convergence(self):
        with pytest.raises(ps.ConvergenceError, match="no derivative"):
            ps.solve(T(50), np.ones(50), maxiter=2, strict=False).vjp(np.ones(50))


def test_cg_spends_one_product_beyond_its_steps(rng):
    A, steps = Counted(ps.gallery.poisson((30, 30))), []
    assert ps.cg(A, normal(rng, 900), callback=steps.append)[1] == 0
    assert A.calls == len(steps) + 1


def test_cg_uses_an_operators_psolve():
    diagonal = np.geomspace(1, 1e6, 50)
    A = LinearOperator((50, 50), lambda v: diagonal * v, dtype=float)
    A.psolve = lambda v: v / diagonal
    assert ps.cg(A, np.ones(50), maxiter=2)[1] == 0


def test_progress_bar_reaches_the_end(capsys, rng):
    ps.solve(T(300), normal(rng, 300), progress=True)
    assert "100%" in capsys.readouterr().err
    ps.eigenpair(T(300), progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "M"), [(1e298, "auto"), (1e298, "jacobi"), (1e-300, None)])
def test_underflow_is_not_taken_for_a_fault_of_the_matrix(size, M, rng):
    A, b = ps.gallery.poisson((9, 9), contrast=4), normal(rng, 81)
    sol = ps.solve(size * A, size**0.5 * b, rtol=0, M=M, strict=False)
    assert sol.status == ps.Status.PRECISION_LIMIT
    assert_allclose(sol.x * size**0.5, np.linalg.solve(A.toarray(), b), rtol=1e-10)
