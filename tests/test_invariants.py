"""More invariants: of solves, of an input's forms, and of the inputs themselves."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import FORMS, dense, hermitian, normal, relative, with_phases
from scipy.sparse.linalg import aslinearoperator

import pysolvers as ps

seeds, sizes = st.integers(0, 10**6), st.integers(1, 150)
dtypes = st.sampled_from(["float32", "float64", "complex64", "complex128"])
fields = st.sampled_from(["float64", "complex128"])
forms = st.sampled_from(list(FORMS.values()))
kinds = st.sampled_from([None, "auto", "jacobi", "ichol", "lowrank", "cholesky", "lu"])
ends = st.sampled_from(["smallest", "largest", "magnitude"])


def dominant(rng, n, dtype):
    """A sparse matrix with a random pattern, whose eigenvalues are at least 1."""
    upper = sp.random_array((n, n), density=min(1, 4 / n), rng=rng)
    A = upper + upper.T
    return sp.csr_array(with_phases(A + sp.diags_array(1 + A.sum(axis=1)), dtype, rng))


@given(seeds, sizes, dtypes, forms, ends, st.floats(1, 16), st.integers(1, 300))
def test_a_converged_eigenpair_has_a_small_residual(seed, n, dtype, form, which, digits, maxiter):
    A = hermitian(np.random.default_rng(seed), n, dtype)
    limited = ps.eigenpair(form(A), which, rtol=10**-digits, maxiter=maxiter, strict=False)
    unlimited = ps.eigenpair(form(A), which, rtol=10**-digits, strict=False)
    assert unlimited.converged
    for eig in (limited, unlimited):
        x, floor = eig.vector.astype(complex), np.finfo(dtype).eps * np.linalg.norm(A, 2)
        true = np.linalg.norm(A @ x - eig.value * x)
        assert abs(eig.residual_norm - true) <= 16 * floor
        if eig.converged:
            assert true <= 10**-digits * abs(eig.value) + 64 * floor
        else:
            assert eig.status == ps.Status.MAX_ITERATIONS


@given(seeds, sizes, fields, kinds, st.floats(-100, 100), st.floats(-100, 100), st.booleans())
def test_scaling_and_permuting_a_system(seed, n, dtype, M, A_exponent, b_exponent, negative):
    rng = np.random.default_rng(seed)
    A, b, order = dominant(rng, n, dtype), normal(rng, n, dtype), rng.permutation(n)
    A_scale, b_scale = (-1) ** negative * 10**A_exponent, 10**b_exponent
    x = ps.solve(A_scale * A[order][:, order], b_scale * b[order], M=M).x
    assert relative(x * (A_scale / b_scale), np.linalg.solve(dense(A), b)[order]) < 1e-6


@given(seeds, sizes, dtypes, st.sampled_from(["csc", "coo", "bsr", "lil", "dok"]))
def test_every_form_gives_one_answer(seed, n, dtype, kind):
    rng = np.random.default_rng(seed)
    A, b, eps = dominant(rng, n, dtype), normal(rng, n, dtype), np.finfo(dtype).eps
    x, top = np.linalg.solve(dense(A), b), np.linalg.eigvalsh(dense(A))[-1]
    for form in (A, A.asformat(kind), dense(A), np.asfortranarray(dense(A)), aslinearoperator(A)):
        assert relative(ps.solve(form, b).x, x) < 20 * eps**0.5
        assert relative(ps.observe(form, b).solution.x, x) < 20 * eps**0.5
        assert_allclose(ps.eigenpair(form, "largest").value, top, 100 * eps)


@given(seeds, sizes, st.integers(1, 3), fields, forms)
def test_a_solves_vjp_and_jvp_are_adjoint(seed, n, k, dtype, form):
    rng = np.random.default_rng(seed)
    A, dA = dominant(rng, n, dtype), normal(rng, (n, n), dtype)
    b, db, x_bar = normal(rng, (3, n, k), dtype)
    sol = ps.solve(form(A), b, rtol=1e-13)
    A_bar, b_bar = sol.vjp(x_bar)
    backward = A_bar.contract(dA) + np.vdot(b_bar, db).real
    assert_allclose(backward, np.vdot(x_bar, sol.jvp(form(dA), db)).real, rtol=1e-9, atol=1e-9)


@given(seeds, sizes, st.integers(1, 4), fields, forms, ends)
def test_a_pencils_vjp_and_jvp_are_adjoint(seed, n, k, dtype, form, which):
    rng, k = np.random.default_rng(seed), min(k, n)
    A, dA, dB = (hermitian(rng, n, dtype) for _ in range(3))
    B, values_bar, vectors_bar = dominant(rng, n, dtype), normal(rng, k), normal(rng, (n, k), dtype)
    eigs = ps.eigenpairs(form(A), k, which, B=form(B))
    spectrum = scipy.linalg.eigvalsh(A, dense(B))
    keys = {"smallest": spectrum, "largest": -spectrum, "magnitude": -abs(spectrum)}[which]
    assert_allclose(eigs.values, np.sort(spectrum[keys.argsort()[:k]]), atol=1e-11)
    (A_bar, B_bar), (d_values, d_vectors) = eigs.vjp(values_bar, vectors_bar), eigs.jvp(dA, dB)
    forward = values_bar @ d_values + np.vdot(vectors_bar, d_vectors).real
    assert_allclose(A_bar.contract(dA) + B_bar.contract(dB), forward, rtol=1e-7, atol=1e-8)


@given(seeds, st.integers(2, 150), dtypes, kinds, st.booleans())
def test_inputs_are_never_changed(seed, n, dtype, M, is_dense):
    rng = np.random.default_rng(seed)
    order = rng.permutation(n)  # leaves the indices unsorted, which SciPy would fix in place
    A, B = (dominant(rng, n, dtype)[order][:, order] for _ in range(2))
    A, B = (dense(A), np.asfortranarray(dense(B))) if is_dense else (A, B)
    b, v = normal(rng, (2, n), dtype)
    bands = 3 + rng.random(n, b.real.dtype), rng.random(n - 1).astype(dtype)
    arrays = [b, v, *bands]
    for matrix in (A, B):
        arrays += [matrix] if is_dense else [matrix.data, matrix.indices, matrix.indptr]
    originals = [array.copy() for array in arrays]

    sol, obs = ps.solve(A, b, v, M=M), ps.observe(A, b, v, maxiter=2, M=B)
    sol.vjp(v)[0].on_pattern(A)
    sol.jvp(B, v)
    sol.posterior().project(B).interval()
    eig = ps.eigenpair(A, "largest", B=B, preconditioner=M, v0=v)
    eig.vjp(1.0)[1].contract(A)
    ps.eigenpairs(A, 2, sigma=2.5, v0=v)
    ps.cg(A, b, v, M=B)
    ps.lanczos(A, v, 3)
    ps.solve_tridiagonal(*bands, b)
    ps.implicit_vjp(A, B, v)
    ps.solution_posterior(obs, ps.Gaussian(v, B)).interval()
    ps.MatrixGaussian(A, B).condition(obs).apply(v).interval()
    for array, original in zip(arrays, originals, strict=True):
        assert_array_equal(array, original)
