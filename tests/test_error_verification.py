"""Error estimates where b hardly excites the smallest eigenvalues, and narrow intervals."""

import numpy as np
import pytest
import scipy.sparse as sp
from linear_problems import (
    build_ridge_system,
    build_two_cliques,
    compute_error,
    compute_relative_error,
)
from numpy.testing import assert_allclose
from problems import Counted, dense, every_form, laplacian, normal, with_phases
from scipy.sparse.linalg import aslinearoperator

import pysolvers as ps

LEVELS = (0.2, 0.5, 0.8, 0.95)


@pytest.mark.parametrize("seed", range(4))
def test_ridge_regression(seed):
    A, b = build_ridge_system(np.random.default_rng(seed))
    sol = ps.solve(aslinearoperator(A), b, rtol=1e-4)
    assert_allclose(sol.posterior().error_norm, np.linalg.norm(compute_error(A, sol.x, b)), 0.5)


@every_form
def test_nearly_disconnected_graph(form):
    A, x = build_two_cliques(200, 1e-8)
    sol = ps.solve(form(A), A @ x)
    error = compute_error(A, sol.x, A @ x)
    expected = np.linalg.norm(error)
    assert expected > 10
    assert sol.posterior(verify=False).error_norm < 1e-3 * expected
    for options in ({}, {"lookahead": 0, "verify": True}, {"lookahead": 1, "verify": True}):
        belief = sol.posterior(**options)
        assert_allclose(belief.error_norm, expected, rtol=0.5)
        assert np.mean(abs(error[200:]) <= 1.96 * belief.std[200:]) > 0.95


@every_form
def test_error_rtol_on_a_nearly_disconnected_graph(form):
    A, x = build_two_cliques(200, 1e-8)
    assert compute_relative_error(A, ps.solve(form(A), A @ x, error_rtol=1e-2).x, A @ x) < 1e-2
    sol = ps.solve(form(A), A @ x, error_rtol=1e-6, strict=False)
    assert sol.converged == (compute_relative_error(A, sol.x, A @ x) < 1e-6)


@pytest.mark.parametrize("component_count", [1, 3])
@pytest.mark.parametrize("M", [None, "jacobi", "cholesky"])
def test_singular_graph_with_a_weak_edge(component_count, M, rng):
    weak = laplacian(build_two_cliques(20, 1e-6)[0])
    grids = [laplacian(ps.gallery.poisson((5, 6), contrast=3))] * (component_count - 1)
    A = sp.block_diag([weak, *grids], "csr")
    x = normal(rng, A.shape[0]) + (np.arange(A.shape[0]) < 20)
    sol = ps.solve(A, A @ x, rtol=1e-5, M=M, maxiter=1 if M == "cholesky" else None, strict=False)
    error = np.linalg.pinv(dense(A), 1e-12, hermitian=True) @ (A @ (x - sol.x))
    assert 0.5 < sol.posterior().error_norm / np.linalg.norm(error) < 2


def test_columns_share_the_probe(rng):
    A = Counted(ps.gallery.poisson((30, 30)))
    sol = ps.solve(A, normal(rng, (900, 4)))
    A.calls = 0
    beliefs = sol.posterior()
    assert sum(belief.matvecs for belief in beliefs) == A.calls < 2 * sol.iterations.max()
    assert beliefs[3].error_norm == sol[3].posterior().error_norm


def test_verify_must_be_a_boolean():
    with pytest.raises(TypeError, match="verify"):
        ps.solve([[2.0]], [1.0]).posterior(verify="auto")


@every_form
@pytest.mark.parametrize("options", [{}, {"verify": False}, {"lookahead": 3}], ids=str)
def test_error_bound_in_single_precision(form, options):
    adjacency = np.eye(12, k=1)
    adjacency[0, 1:] = 3000
    A = (dense(laplacian(adjacency + adjacency.T)) + 1e-3 * np.eye(12)).astype(np.float32)
    b = A @ np.cos(np.arange(12, dtype=np.float32))
    sol = ps.solve(form(A), b, rtol=1e-8, strict=False)
    error = compute_error(A, sol.x, b)
    assert sol.posterior(lambda_min=8.9e-4, **options).error_bound >= np.sqrt(error @ A @ error)


@pytest.mark.parametrize("M", [None, "ichol", "cholesky"])
@pytest.mark.parametrize("is_smooth", [False, True])
def test_intervals_cover_their_level(M, is_smooth, field, rng):
    A = with_phases(ps.gallery.poisson((25, 26), contrast=10), field, rng)
    b = normal(rng, 650, field) if is_smooth else A @ normal(rng, 650, field)
    shares = []
    for rtol in (1e-3, 1e-5, 1e-7):
        sol = ps.solve(A, b, rtol=rtol, M=M)
        belief, error = sol.posterior(), compute_error(A, sol.x, b)
        shares.append(
            [
                np.mean(abs(error.real) <= (belief.interval(level)[1] - sol.x).real)
                for level in LEVELS
            ]
        )
    coverage = np.mean(shares, axis=0)
    assert (coverage >= np.array(LEVELS) - 0.06).all()
    assert M == "cholesky" or coverage[1] < 0.65  # rounding the ends widens those of a direct solve
