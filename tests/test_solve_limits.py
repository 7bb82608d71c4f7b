"""Solves at the rounding floor, inexact operators, and the causes that failures name."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from linear_problems import build_cantilever, compute_exact_residual, compute_relative_error
from numpy.testing import assert_allclose
from problems import Counted, T, dense, every_form, laplacian, normal, relative, with_phases
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import pysolvers as ps

SQRT_EPS = np.finfo(float).eps ** 0.5


class TestDefaultTolerance:
    @pytest.mark.parametrize("form", [dense, sp.csr_array])
    @pytest.mark.parametrize("element_count", [150, 400])
    def test_beam_converges_on_its_error(self, form, element_count):
        A, b = build_cantilever(element_count)
        sol = ps.solve(form(A), b)
        assert sol.residual_norm > SQRT_EPS or element_count == 150
        assert compute_relative_error(A, sol.x, b) <= SQRT_EPS
        assert_allclose(sol.x[-2], 1 / 3, rtol=1e-4)  # the stiffness itself is rounded
        assert compute_relative_error(A, sol.vjp(b)[1], b) <= SQRT_EPS
        assert relative(sol.jvp(db=b), sol.x) < 2 * SQRT_EPS

    def test_beam_operator_converges_on_its_error(self):
        A, b = build_cantilever(150)
        assert compute_relative_error(A, ps.solve(aslinearoperator(A), b).x, b) <= SQRT_EPS

    def test_explicit_rtol_bounds_the_beams_residual(self):
        sol = ps.solve(*build_cantilever(400), rtol=SQRT_EPS, strict=False)
        assert sol.status == ps.Status.PRECISION_LIMIT

    @pytest.mark.parametrize("M", [None, "auto"])
    @pytest.mark.parametrize("dtype", [np.float32, np.complex64])
    def test_single_precision_converges_on_its_error(self, M, dtype, rng):
        A = with_phases(T(500), dtype, rng)
        b = np.linalg.eigh(dense(A))[1][:, 0]
        sol, tolerance = ps.solve(A, b, M=M), np.finfo(dtype).eps ** 0.5
        assert sol.residual_norm > tolerance
        assert compute_relative_error(A, sol.x, b) <= tolerance

    def test_an_operator_whose_rounding_spoils_x_reports_its_error(self):
        A, b = build_cantilever(400)
        with pytest.raises(ps.ConvergenceError, match="relative error of about") as failure:
            ps.solve(aslinearoperator(A), b)
        assert SQRT_EPS < compute_relative_error(A, failure.value.result.x, b) < 1e-4


@every_form
def test_a_residual_that_rounds_to_zero_does_not_meet_rtol(form, rng):
    A, b = np.diag(1 + rng.random(5, np.float32)), normal(rng, 5, np.float32)
    sol = ps.solve(form(A), b, rtol=1e-12, strict=False)
    assert np.linalg.norm(compute_exact_residual(A, sol.x, b)) > 1e-12 * np.linalg.norm(b)
    assert sol.status == ps.Status.PRECISION_LIMIT


def test_a_short_solution_whose_residual_rounds_to_zero_does_not_meet_rtol():
    operator = aslinearoperator(np.float32(1e-5) * np.eye(3, dtype=np.float32))
    assert not ps.solve(operator, np.ones(3, np.float32), rtol=1e-12, strict=False).converged
    assert ps.solve(aslinearoperator(np.eye(3)), [0.1, 2, -3], rtol=0).converged


def test_a_small_operator_that_defeats_cg_is_factored(rng):
    A, b = ps.gallery.spectrum(np.geomspace(1, 1e7, 150)), normal(rng, 150)
    operator = Counted(A)
    sol = ps.solve(operator, b)
    assert sol.preconditioner == "cholesky"
    assert sol.matvecs == operator.calls < 7 * 150
    assert compute_relative_error(A, sol.x, b) < 1e-8


class TestInexactOperators:
    @staticmethod
    def build_single_precision_operator(A):
        single = A.astype(np.float32)
        return LinearOperator(A.shape, lambda v: single @ v.astype(np.float32), dtype=float)

    def test_converge_to_their_own_precision(self, rng):
        A, b = ps.gallery.poisson((20, 20)), normal(rng, 400)
        sol = ps.solve(self.build_single_precision_operator(A), b)
        error = compute_relative_error(A, sol.x, b)
        assert error < 1e-5
        assert 0.2 < sol.posterior().error_norm / (error * np.linalg.norm(sol.x)) < 10
        assert relative(sol.vjp(b)[1], sol.x) < 1e-5

    def test_explicit_rtol_names_the_matvec_error(self, rng):
        operator = self.build_single_precision_operator(ps.gallery.poisson((20, 20)))
        with pytest.raises(ps.ConvergenceError, match="matvecs of A have a relative error"):
            ps.solve(operator, normal(rng, 400), rtol=1e-10)

    @pytest.mark.parametrize("noise", [1e-4, 1e-1])
    def test_changing_output_is_named(self, noise, rng):
        A = ps.gallery.poisson((10, 10))
        operator = LinearOperator(
            A.shape, lambda v: (A @ v) * (1 + noise * normal(rng, 100)), dtype=float
        )
        with pytest.raises((ValueError, ps.ConvergenceError), match="changes between calls"):
            ps.solve(operator, np.ones(100))

    def test_drifting_output_is_named(self, rng):
        calls, A = itertools.count(1), T(50)
        operator = LinearOperator(A.shape, lambda v: A @ v + next(calls) * v, dtype=float)
        with pytest.raises(ValueError, match="changes between calls"):
            ps.solve(operator, normal(rng, 50))

    def test_a_nonlinear_operator_is_named(self, rng):
        operator = LinearOperator((50, 50), lambda v: T(50) @ v + 1, dtype=float)
        with pytest.raises(ValueError, match="not linear"):
            ps.solve(operator, normal(rng, 50))

    def test_products_near_a_null_space_are_not_called_asymmetric(self):
        u = np.array([1.0, 2, 3])
        A = np.outer(u, u)
        gradient = ps.eigenpair(aslinearoperator(A), "largest").vjp(0, np.eye(3)[0])
        x = u / np.linalg.norm(u)
        assert_allclose(gradient.toarray(), np.outer(np.eye(3)[0] - x * x[0], x) / 14, atol=1e-12)


class TestCauses:
    @pytest.mark.parametrize("seed", range(8))
    def test_small_negative_eigenvalues_are_not_called_singular(self, seed):
        rng = np.random.default_rng(seed)
        values = np.geomspace(1, 3e4, 760) * np.where(np.arange(760) < 50, -1, 1)
        operator = aslinearoperator(sp.diags_array(values.astype(np.float32)))
        b = normal(rng, 760, np.float32)
        sol = ps.solve(operator, b, M=sp.eye_array(760), strict=False)
        assert sol.status in (ps.Status.CONVERGED, ps.Status.INDEFINITE)
        assert sol.converged == (relative(values * sol.x, b) < 3.5e-4)

    @every_form
    def test_a_cotangent_in_the_null_space_is_named(self, form, rng):
        A, b = laplacian(T(100)), normal(rng, 100)
        sol = ps.solve(form(A), b - b.mean())
        cotangent = 2 * (sol.x - sol.x.mean())
        assert relative(A @ sol.vjp(cotangent)[1], cotangent) < 2e-8
        with pytest.raises(ps.DegenerateError, match="null space"):
            sol.vjp(cotangent + 1)

    @every_form
    def test_a_complex_symmetric_matrix_is_named(self, form):
        with pytest.raises(ValueError, match="complex symmetric") as failure:
            ps.solve(form(T(200) + 0.1j * sp.eye_array(200)), np.ones(200))
        assert "triangle" not in str(failure.value)

    @pytest.mark.parametrize("form", [dense, sp.csr_array])
    def test_only_a_triangular_matrix_is_called_one(self, form):
        for A, is_triangular in ((sp.triu(T(9)), True), (T(9) + sp.triu(T(9)), False)):
            with pytest.raises(ValueError, match="not symmetric") as failure:
                ps.solve(form(A), np.ones(9))
            assert ("triangle" in str(failure.value)) == is_triangular

    @pytest.mark.parametrize("b", [{0: 1.0}, {1.0}, None, "ones"])
    def test_a_container_that_is_no_array_is_named(self, b):
        with pytest.raises(
            TypeError, match=f"b must be an array of numbers, not {type(b).__name__}"
        ):
            ps.solve(T(3), b)


class TestMatmat:
    @pytest.mark.parametrize("wrap", [LinearOperator, SimpleNamespace])
    def test_columns_share_one_call(self, wrap, field, rng):
        A, B, widths = ps.gallery.poisson((6, 7)), normal(rng, (42, 32), field), []

        def multiply(X):
            widths.append(X.size // 42)
            return A @ X

        sol = ps.solve(wrap(shape=A.shape, matvec=multiply, matmat=multiply, dtype=A.dtype), B)
        assert relative(A @ sol.x, B) < 2e-8
        parts = 2 if B.dtype.kind == "c" else 1
        assert widths.count(32) >= parts * sol.iterations.min()
        assert sum(widths) == parts * sol.matvecs.sum()

    def test_a_term_without_matmat_may_reuse_its_buffer(self, rng):
        buffer, B = np.empty(20), normal(rng, (20, 3))
        term = LinearOperator((20, 20), lambda v: np.dot(dense(T(20)), v, buffer), dtype=float)
        assert relative(2 * T(20) @ ps.solve(2 * term, B).x, B) < 2e-8

    def test_a_wrong_shape_is_named(self):
        operator = LinearOperator((5, 5), lambda v: v, matmat=lambda X: X.T, dtype=float)
        with pytest.raises(ValueError, match="matmat of A returned shape"):
            ps.solve(operator, np.ones((5, 2)))
