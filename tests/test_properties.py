"""Invariants, on generated problems."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import FORMS, dense, hermitian, normal, residual

import pysolvers as ps

seeds, sizes = st.integers(0, 10**6), st.integers(1, 150)
dtypes = st.sampled_from(["float32", "float64", "complex64", "complex128"])
forms = st.sampled_from(list(FORMS.values()))


@given(seeds, sizes, dtypes, forms, st.floats(0, 12), st.floats(1, 14))
@example(0, 100, "float64", FORMS["operator"], 2.0, 9.0)
@example(0, 100, "float32", FORMS["dense"], 4.0, 9.0)
def test_converged_means_that_the_true_residual_is_small(seed, n, dtype, form, spread, digits):
    A = ps.gallery.spectrum(np.logspace(0, spread, n), dtype, seed)
    b = normal(np.random.default_rng(seed), n, dtype)
    sol = ps.solve(form(A), b, rtol=10**-digits, strict=False)
    rounding = np.finfo(dtype).eps * np.linalg.norm(abs(A) @ abs(sol.x)) / np.linalg.norm(b)
    assert np.isfinite(sol.x).all()
    is_attainable = spread <= 3 and 10**-digits > 100 * np.finfo(dtype).eps * 10**spread
    if is_attainable or sol.converged:
        assert sol.converged
        assert residual(A, sol.x, b) <= 10**-digits + rounding
    else:
        assert residual(A, sol.x, b) >= 10**-digits - rounding


@given(seeds, sizes, dtypes, forms, st.integers(1, 9), st.sampled_from([-1, 1]), st.booleans())
def test_eigenpairs_finds_every_copy(seed, n, dtype, form, k, side, preconditioned):
    values = np.sort(np.random.default_rng(seed).integers(-20, 20, n))
    k = min(k, n)
    eigs = ps.eigenpairs(
        form(ps.gallery.spectrum(values, dtype, seed)),
        k,
        "smallest" if side < 0 else "largest",
        preconditioner=np.eye(n) if preconditioned else "auto",
    )
    assert_allclose(
        eigs.values, values[:k] if side < 0 else values[-k:], atol=1e3 * np.finfo(dtype).eps
    )


@given(seeds, sizes, forms, st.floats(-30, 30), st.floats(-50, 50))
def test_scaling_shifting_and_permuting(seed, n, form, exponent, shift):
    rng = np.random.default_rng(seed)
    A, order, scale = hermitian(rng, n), rng.permutation(n), 10**exponent
    plain = ps.eigenpair(A)
    other = ps.eigenpair(form(scale * (A[order][:, order] + shift * np.eye(n))))
    assert_allclose(other.value / scale - shift, plain.value, atol=1e-12)
    assert_allclose(abs(other.vector @ plain.vector[order]), 1)


@given(seeds, sizes, forms, st.sampled_from([float, complex]), st.sampled_from([None, 0.1]))
def test_vjp_and_jvp_are_adjoint(seed, n, form, dtype, sigma):
    rng = np.random.default_rng(seed)
    A, dA, x_bar = hermitian(rng, n, dtype), hermitian(rng, n, dtype), normal(rng, n, dtype)
    eig = ps.eigenpair(form(A), sigma=sigma)
    d_value, d_vector = eig.jvp(dA)
    expected = 0.3 * d_value + np.vdot(x_bar, d_vector).real
    assert_allclose(eig.vjp(0.3, x_bar).contract(dA), expected, rtol=1e-8, atol=1e-9)


@given(seeds, st.integers(1, 40), st.integers(0, 45), st.sampled_from([float, complex]))
def test_covariances_are_positive_semidefinite(seed, n, steps, dtype):
    rng = np.random.default_rng(seed)
    A, b = ps.gallery.spectrum(np.geomspace(1, 1e4, n), dtype, seed), normal(rng, n, dtype)
    obs = ps.observe(A, b, maxiter=steps)
    beliefs = [
        (obs.solution.posterior(), 0),
        (ps.solution_posterior(obs, ps.induced_prior(b, 0, 1)), n * n),
        (ps.solution_posterior(obs, ps.Gaussian(b, A)), 1e4),
        (ps.matrix_posterior(obs, omega=1.0).apply(b), n),
    ]
    for belief, prior_size in beliefs:
        values = np.linalg.eigvalsh(dense(belief.cov))
        assert values[0] >= -1e-10 * max(values[-1], prior_size)
