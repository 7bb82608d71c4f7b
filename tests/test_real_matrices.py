"""Default settings on the public matrices in the folder that PYSOLVERS_MATRICES names."""

import numpy as np
import pytest
import scipy.linalg
from linear_problems import compute_exact_residual
from numpy.testing import assert_allclose
from problems import collection, laplacian, normal, real_matrix, residual
from scipy.sparse.linalg import eigsh, splu

import pysolvers as ps

EPS = np.finfo(float).eps


def cases(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row["name"])


definite = cases([row for row in collection() if row["definite"] == "pd"])


@definite
def test_solve(row, rng):
    A = real_matrix(row["name"])
    b = normal(rng, A.shape[0])
    sol = ps.solve(A, b)
    if residual(A, sol.x, b) > 1.05 * EPS**0.5:
        factor = splu(A.tocsc())
        assert residual(A, factor.solve(b), b) > EPS**0.5
        error = factor.solve(compute_exact_residual(A, sol.x, b))
        assert np.linalg.norm(error) <= EPS**0.5 * np.linalg.norm(sol.x)
        assert sol.iterations < 3000


@definite
def test_five_lowest_modes(row):
    A = real_matrix(row["name"])
    eigs, rounding = ps.eigenpairs(A, 5), EPS * float(row["lambda_max"])
    expected = [float(row["lambda_min"]), float(row["lambda_second"])]
    assert_allclose(eigs.values[:2], expected, rtol=1e-8, atol=2 * rounding)
    assert_allclose(ps.eigenpair(A).value, expected[0], rtol=1e-8, atol=2 * rounding)
    if A.shape[0] < 2100:
        expected = scipy.linalg.eigvalsh(A.toarray(), subset_by_index=(0, 4))
        assert_allclose(eigs.values, expected, rtol=1e-8, atol=rounding)
    assert_allclose(eigs.vectors.conj().T @ eigs.vectors, np.eye(5), atol=1e-13)


@cases(collection("LAPLACIANS.tsv"))
def test_laplacians(row):
    L, top = laplacian(real_matrix(row["name"])), float(row["laplacian_lambda_max"])
    expected = [0, float(row["laplacian_lambda_second"])]
    assert_allclose(ps.eigenpairs(L, 2).values, expected, rtol=1e-8, atol=EPS * top)
    assert_allclose(ps.eigenpair(L, "largest").value, top, rtol=1e-10)
    b = L @ np.cos(np.arange(L.shape[0]))
    assert residual(L, ps.solve(L, b).x, b) <= EPS**0.5


@pytest.mark.parametrize("number", ["07", "13", "21"])
def test_vibration_modes(number):
    K, M = (real_matrix(f"bcsst{kind}{number}").tocsc() for kind in "km")
    expected = np.sort(eigsh(K, 8, M, sigma=0)[0])[:5]
    assert_allclose(ps.eigenpairs(K, 5, B=M).values, expected, rtol=1e-8)


def test_trefethens_challenge():
    A = real_matrix("Trefethen_20000")
    assert_allclose(
        ps.solve(A, np.eye(1, 20_000)[0], rtol=1e-14).x[0], 0.725078346268401, rtol=1e-14
    )
