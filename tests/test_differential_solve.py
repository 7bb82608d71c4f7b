"""Seeded random systems against dense LAPACK, across families, dtypes, forms and options."""

import numpy as np
import pytest
import scipy.linalg
from linear_problems import compute_error, compute_exact_residual
from problems import FORMS, T, dense, laplacian, normal, with_phases

import pysolvers as ps

CASE_COUNT = 60


def build_penalized(rng, n):
    A, indices = dense(T(n)) + np.diag(rng.random(n)), rng.choice(n, 1 + n // 8, replace=False)
    A[indices, indices] = 10 ** rng.uniform(10, 30)
    return A


def build_scaled_rows(rng, n):
    scales = np.geomspace(1, 10 ** rng.uniform(1, 6), n)
    return (dense(T(n)) + np.eye(n)) * np.outer(scales, scales)


def build_few_eigenvalues(rng, n):
    return ps.gallery.spectrum(rng.choice(10 ** rng.uniform(0, 2, 3), n), rng=rng)


def build_graded_spectrum(rng, n):
    return ps.gallery.spectrum(np.geomspace(1, 10 ** rng.uniform(1, 3), n), rng=rng)


def build_low_outlier(rng, n):
    return ps.gallery.spectrum(np.r_[10 ** rng.uniform(-3, -1), 1 + rng.random(n - 1)], rng=rng)


def build_grounded_graph(rng, n):
    edges = np.triu(rng.random((n, n)) < 2 / n, 1) + np.eye(n, k=1)
    return dense(laplacian(edges + edges.T)) + np.diag(np.eye(n)[0])


FAMILIES = [
    build_penalized,
    build_scaled_rows,
    build_few_eigenvalues,
    build_graded_spectrum,
    build_low_outlier,
    build_grounded_graph,
]


def draw_item(rng, *items):
    return items[rng.integers(len(items))]


def draw_case(build_matrix, rng):
    n, dtype = int(rng.integers(2, 60)), draw_item(rng, *map(np.dtype, "dDfF"))
    A = with_phases(build_matrix(rng, n), dtype, rng)
    A = draw_item(rng, 1, 1, -1) * (A + A.conj().T) / 2
    b = draw_item(rng, normal(rng, n, dtype), A @ normal(rng, n, dtype), np.ones(n, dtype))
    form = draw_item(rng, *FORMS)
    options = dict(draw_item(rng, {}, {}, {"rtol": 1e-3}, {"error_rtol": 1e-2}))
    if form != "operator":
        options["M"] = draw_item(rng, "auto", "auto", None, "jacobi", "ichol", "cholesky")
    if rng.random() < 0.2:
        options["x0"] = normal(rng, n, dtype)
    return A, b, form, options


@pytest.mark.parametrize("build_matrix", FAMILIES)
def test_solves_match_lapack(build_matrix):
    norm = scipy.linalg.norm
    for index in range(CASE_COUNT):
        rng = np.random.default_rng([FAMILIES.index(build_matrix), index])
        A, b, form, options = draw_case(build_matrix, rng)
        label, eps = f"case {index}: {A.dtype} {form} {list(options)}", np.finfo(A.dtype).eps
        sol = ps.solve(FORMS[form](A), b, **options)
        error = compute_error(A, sol.x, b)
        relative_error = norm(error) / norm(sol.x + error)

        # The error that a residual of the tolerance allows, once every row has unit norm.
        wide = A.astype(np.promote_types(A.dtype, float))
        condition = np.linalg.cond(wide / abs(wide).sum(axis=1, keepdims=True))
        limit = options.get("error_rtol") or 8 * condition * options.get("rtol", eps**0.5)
        assert relative_error <= limit, label
        if "rtol" in options:
            assert norm(compute_exact_residual(A, sol.x, b)) <= 1.01e-3 * norm(b), label
        if relative_error > 100 * eps:
            assert 0.2 < sol.posterior().error_norm / norm(error) < 10, label

        cotangent = normal(rng, len(b), A.dtype)
        gradient = sol.vjp(cotangent)[1]
        gradient_error = norm(compute_error(A, gradient, cotangent)) / norm(gradient)
        assert gradient_error <= 8 * condition * eps**0.5, label
