"""Faults that users of other solvers have met, in every function and dtype that could have them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import T, T_values, dense, every_form, normal, relative, residual, ring, with_phases
from scipy.sparse.linalg import LinearOperator

import pysolvers as ps


def by_solve(A, b, **options):
    sol = ps.solve(A, b, strict=False, **options)
    return sol.x, sol.converged


def by_block(A, b, x0=None, **options):
    x0 = None if x0 is None else np.c_[x0, x0]
    sol = ps.solve(A, np.c_[b, b], x0, strict=False, **options)
    return sol.x[:, 1], sol.converged[1]


def by_cg(A, b, **options):
    x, info = ps.cg(A, b, **options)
    return x, info == 0


def by_observe(A, b, **options):
    try:
        sol = ps.observe(A, b, **options).solution
    except ps.ConvergenceError as error:
        sol = error.result.solution
    return sol.x, sol.converged


def rounding(dtype):
    return 100 * np.finfo(dtype).eps


def extremes(dtype):
    """Scales whose squares underflow and overflow."""
    return (1e-30, 1e30) if np.finfo(dtype).bits == 32 else (1e-170, 1e170)


@every_form
@pytest.mark.parametrize("run", [by_solve, by_block, by_cg, by_observe])
class TestSolving:
    @pytest.mark.parametrize("single", ["float32", "complex64"])
    def test_a_tolerance_out_of_reach(self, run, form, single, rng):
        A, b = with_phases(T(500), single, rng), normal(rng, 500, single)
        x, converged = run(form(A), b, rtol=1e-6)
        assert not converged
        assert 1e-6 < residual(A, x, b) < 1e-2

    def test_extreme_scales(self, run, form, dtype):
        A = np.diag([1, 2, 4]).astype(dtype)
        for s in extremes(dtype):
            for A_scale, b_scale in ((1, s), (s, 1), (s, s)):
                x, converged = run(form(A_scale * A), np.full(3, b_scale, dtype))
                assert converged
                assert_allclose(x * (A_scale / b_scale), [1, 0.5, 0.25], rounding(dtype))

    def test_the_last_step_counts(self, run, form, dtype):
        A, b = form(np.diag([1, 2, 4]).astype(dtype)), np.ones(3, dtype)
        outcomes = [run(A, b, maxiter=steps, M=None)[1] for steps in (0, 2, 3)]
        assert outcomes == [False, False, True]

    def test_zero_tolerance(self, run, form, dtype, rng):
        b = normal(rng, 3, dtype)
        assert_array_equal(run(form(np.eye(3, dtype=dtype)), b, rtol=0)[0], b)

    def test_zero_right_hand_side(self, run, form, dtype):
        x, converged = run(form(T(4, dtype)), np.zeros(4, dtype), x0=np.ones(4, dtype))
        assert converged
        assert not x.any()

    def test_complex_A_and_real_b(self, run, form):
        assert_allclose(run(form(np.array([[2, 1j], [-1j, 2]])), [1, 0])[0], [2 / 3, 1j / 3])

    def test_negative_definite(self, run, form, dtype, rng):
        A, b = with_phases(-T(50), dtype, rng), normal(rng, 50, dtype)
        x, converged = run(form(A), b, rtol=1e-3)
        assert converged
        assert residual(A, x, b) < 1.1e-3

    def test_one_triangle(self, run, form, dtype):
        with pytest.raises(ValueError, match="A is not symmetric"):
            run(form(sp.triu(T(10, dtype))), np.ones(10, dtype))

    def test_indefinite(self, run, form, dtype):
        A, b = form(np.diag([1, -1]).astype(dtype)), np.ones(2, dtype)
        x, converged = run(A, b)
        assert not converged
        assert np.isfinite(x).all()
        assert ps.solve(A, b, strict=False).status == ps.Status.INDEFINITE

    def test_a_laplacian(self, run, form, dtype, rng):
        A, b = ring(40).astype(dtype), normal(rng, 40, dtype)
        x, converged = run(form(A), b - b.mean(), rtol=1e-4)
        assert converged
        assert residual(A, x, b - b.mean()) < 1.1e-4
        x, converged = run(form(A), np.eye(40, dtype=dtype)[0])
        assert not converged
        assert np.isfinite(x).all()

    @pytest.mark.parametrize("single", ["float32", "complex64"])
    def test_a_numerically_singular_kernel(self, run, form, single, rng):
        A = ps.gallery.kernel(np.linspace(0, 1, 200), length=0.3, noise=1e-10).astype(single)
        x, converged = run(form(A), normal(rng, 200, single))
        assert not converged
        assert np.isfinite(x).all()


def one(A, **options):
    eig = ps.eigenpair(A, **options)
    return eig.value, eig.vector


def first_of_several(A, **options):
    eigs = ps.eigenpairs(A, 1, **options)
    return eigs.values[0], eigs.vectors[:, 0]


def with_mass(A, **options):
    return one(A, B=sp.eye_array(A.shape[0], dtype=A.dtype), **options)


def preconditioned(A, **options):
    return one(A, preconditioner=sp.eye_array(A.shape[0], dtype=A.dtype), **options)


@every_form
@pytest.mark.parametrize("find", [one, first_of_several, with_mass, preconditioned])
class TestEigenpairs:
    @pytest.mark.parametrize(("n", "entry"), [(1, 7), (2, 3), (3, 3), (64, 3), (50, 0), (300, 0)])
    def test_multiples_of_the_identity(self, find, form, dtype, n, entry):
        value, vector = find(form(entry * np.eye(n, dtype=dtype)))
        assert_allclose([value, np.linalg.norm(vector)], [entry, 1], rounding(dtype))

    def test_a_zero_eigenvalue(self, find, form, dtype):
        assert abs(find(form(np.diag(np.arange(100, dtype=dtype))))[0]) < 10 * rounding(dtype)

    def test_v0_is_another_eigenvector(self, find, form, dtype):
        A, second = form(T(100, dtype)), np.sin(2 * np.pi * np.arange(1, 101) / 101)
        found = [find(A, v0=second)[0], find(A, which="largest", v0=np.ones(100))[0]]
        assert_allclose(found, T_values(100)[[0, -1]], atol=rounding(dtype))

    def test_extreme_scales(self, find, form, dtype):
        for s in extremes(dtype):
            value = find(form(s * T(120, dtype)))[0]
            assert_allclose(value / s, T_values(120)[0], atol=rounding(dtype))


@every_form
def test_every_copy_is_found(form, dtype):
    square = np.sort(np.add.outer(T_values(20), T_values(20)), None)
    for A, expected in (
        (sp.diags_array(np.r_[1.0, 1, 1, 1:61]), [1, 1, 1, 1, 2]),
        (sp.kronsum(T(20), T(20)), square[:6]),
        (ring(40), [0, 0.0246233188097245, 0.0246233188097245]),
    ):
        eigs = ps.eigenpairs(form(A.astype(dtype)), len(expected))
        assert_allclose(eigs.values, expected, atol=5 * rounding(dtype))
        overlaps = eigs.vectors.conj().T @ eigs.vectors
        assert_allclose(overlaps, np.eye(len(expected)), atol=rounding(dtype))


@every_form
class TestDerivatives:
    def test_repeats_elsewhere(self, form, dtype):
        eig = ps.eigenpair(form(np.diag([5, 2, 2]).astype(dtype)), "largest")
        tangent = eig.jvp([[0, 1, 0], [1, 0, 0], [0, 0, 0]])[1]
        assert_allclose(tangent, [0, 1 / 3, 0], atol=rounding(dtype))

    def test_a_repeated_value(self, form, dtype, rng):
        A = form(ps.gallery.spectrum([1, 1, 3], dtype))
        with pytest.raises(ps.DegenerateError):
            ps.eigenpair(A).vjp(0, normal(rng, 3, dtype))

    def test_a_whole_eigenspace(self, form, dtype):
        eigs = ps.eigenpairs(form(np.diag([1, 1, 3]).astype(dtype)), 2)
        X, dX = eigs.vectors, eigs.jvp([[0, 0, 1], [0, 0, 0], [1, 0, 0]])[1]
        assert_allclose((dX @ X.conj().T + X @ dX.conj().T)[0, 2], -0.5, rounding(dtype))

    def test_scale_with_their_input(self, form, dtype):
        diagonal, ones = np.arange(1, 41, dtype=dtype), np.ones(40, dtype)
        A, gaps = form(np.diag(diagonal)), np.r_[0, -1 / np.arange(1, 40)]
        sol, eig = ps.solve(A, ones, rtol=rounding(dtype)), ps.eigenpair(A)
        for s in extremes(dtype):
            for found, expected in (
                (sol.vjp(s * ones)[1], 1 / diagonal),
                (sol.jvp(db=s * ones), 1 / diagonal),
                (ps.implicit_vjp(A, -np.eye(40, dtype=dtype), s * ones), 1 / diagonal),
                (eig.vjp(0, s * ones).left[:, 0], gaps),
                (eig.jvp(s * np.outer(ones, ones))[1], gaps),
            ):
                assert relative(found / s, expected) < np.finfo(dtype).eps ** 0.6


def test_building_blocks_at_extreme_scales(dtype):
    for s in extremes(dtype):
        _, diagonal, below = ps.lanczos(s * T(9, dtype), s * np.eye(9, dtype=dtype)[0], 3)
        assert_allclose(np.r_[diagonal, below] / s, [2, 2, 2, 1, 1], rounding(dtype))
        bands = np.full(3, 2 * s, dtype), np.full(2, -s, dtype)
        x = ps.solve_tridiagonal(*bands, np.array([s, 0, s], dtype))
        assert_allclose(x, 1, rounding(dtype))


N = 40
ONES, RAMP = np.ones(N), np.arange(1.0, N + 1)


def observed():
    return ps.observe(T(N), RAMP, maxiter=5)


# Each key ends in the name of the argument that its function passes on.
TAKING_A_VECTOR = {
    "solve b": lambda v: ps.solve(T(N), v),
    "observe b": lambda v: ps.observe(T(N), v),
    "observe x0": lambda v: ps.observe(T(N), ONES, v),
    "eigenpair v0": lambda v: ps.eigenpair(T(N), v0=v),
    "lanczos v0": lambda v: ps.lanczos(T(N), v, 3),
    "tridiagonal b": lambda v: ps.solve_tridiagonal(3 * ONES, ONES[1:], v),
    "jacobi diagonal": lambda v: ps.preconditioner(T(N), "jacobi", diagonal=v),
    "solve x_bar": lambda v: ps.solve(T(N), ONES).vjp(v),
    "solve db": lambda v: ps.solve(T(N), ONES).jvp(db=v),
    "eigenpair vector_bar": lambda v: ps.eigenpair(T(N)).vjp(0, v),
    "implicit x_bar": lambda v: ps.implicit_vjp(T(N), T(N), v),
    "Observations S": lambda v: ps.Observations(v, RAMP[:, None], ONES),
    "Gaussian mean": lambda v: ps.Gaussian(v, 1.0),
    "induced_prior b": lambda v: ps.induced_prior(v, 1.0, 1.0),
    "apply v": lambda v: ps.matrix_posterior(observed()).apply(v),
}
TAKING_A_MATRIX = {
    "solve A": lambda X: ps.solve(X, RAMP),
    "solve M": lambda X: ps.solve(T(N), RAMP, M=X),
    "observe A": lambda X: ps.observe(X, RAMP),
    "observe M": lambda X: ps.observe(T(N), RAMP, M=X),
    "lanczos A": lambda X: ps.lanczos(X, RAMP, 5),
    "lowrank A": lambda X: ps.preconditioner(X, "lowrank"),
    "eigenpair B": lambda X: ps.eigenpair(T(N), B=X),
    "eigenpair preconditioner": lambda X: ps.eigenpair(T(N), preconditioner=X),
    "eigenpair dA": lambda X: ps.eigenpair(T(N)).jvp(X),
    "eigenpair dB": lambda X: ps.eigenpair(T(N), B=np.eye(N)).jvp(None, X),
    "solve dA": lambda X: ps.solve(T(N), ONES).jvp(X),
    "contract dA": lambda X: ps.eigenpair(T(N)).vjp(1).contract(X),
    "implicit df_dx": lambda X: ps.implicit_vjp(X, T(N), RAMP),
    "implicit df_dp": lambda X: ps.implicit_vjp(T(N), X, RAMP),
    "Gaussian cov": lambda X: ps.solution_posterior(observed(), ps.Gaussian(ONES, X)).std,
    "MatrixGaussian W": lambda X: ps.MatrixGaussian(1.0, X).condition(observed()).var(0, 1),
    "project C": lambda X: ps.solve(T(N), ONES).posterior().project(X).std,
}


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("call", TAKING_A_VECTOR)
def test_a_vector_that_is_not_finite(call, bad):
    with pytest.raises(ValueError, match=f"{call.split()[1]} contains NaN or infinity"):
        TAKING_A_VECTOR[call](np.r_[RAMP[1:], bad])


@every_form
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("call", TAKING_A_MATRIX)
def test_a_matrix_that_is_not_finite(call, form, bad):
    X = dense(T(N))
    X[7, 7] = bad
    message = f"{call.split()[1]} contains NaN or infinity"
    with pytest.raises(ValueError, match=message), np.errstate(invalid="ignore"):
        TAKING_A_MATRIX[call](form(X))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize("call", TAKING_A_MATRIX)
def test_a_matrix_with_an_index_out_of_bounds(call, kind):
    X = T(N).asformat(kind)
    (X.col if kind == "coo" else X.indices)[7] = N
    with pytest.raises(ValueError, match="out of bounds"):
        TAKING_A_MATRIX[call](X)


@pytest.mark.parametrize("call", TAKING_A_MATRIX)
def test_an_operators_exception_arrives_unchanged(call):
    trouble = RuntimeError("trouble")

    def fail(_):
        raise trouble

    with pytest.raises(RuntimeError) as caught:
        TAKING_A_MATRIX[call](LinearOperator((N, N), fail, fail, dtype=float))
    assert caught.value is trouble


def test_an_operator_that_returns_its_argument(dtype, rng):
    identity = LinearOperator((300, 300), lambda v: v, lambda v: v, dtype=dtype)
    b, tolerance = normal(rng, 300, dtype), rounding(dtype)
    assert relative(ps.solve(identity, b, M=identity).x, b) < tolerance
    assert relative(ps.observe(identity, b).solution.x, b) < tolerance
    assert relative(ps.implicit_vjp(identity, identity, b), -b) < tolerance
    eig = ps.eigenpair(T(300, dtype), "largest", B=identity, preconditioner=identity)
    assert_allclose([eig.value, eig.jvp(identity)[0]], [T_values(300)[-1], 1], tolerance)
