"""Seeded random eigenproblems against dense LAPACK in double precision."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from problems import FORMS, T, dense, laplacian, with_phases

import pysolvers as ps


def rotate_spectrum(rng, values):
    basis = np.linalg.qr(rng.standard_normal((len(values),) * 2)).Q
    return (basis * values) @ basis.T


def build_scaled_rows(rng, size):
    scales = 10 ** (rng.uniform(2, 5) * rng.random(size))
    return (dense(T(size)) + np.eye(size)) * scales * scales[:, None]


def build_penalty_rows(rng, size):
    A = dense(T(size)) + np.diag(rng.random(size))
    indices = rng.choice(size, 1 + size // 20, replace=False)
    A[indices, indices] = 10 ** rng.uniform(10, 30, len(indices))
    return A


def build_few_values(rng, size):
    return rotate_spectrum(rng, rng.integers(1, 5, size))


def build_graph(rng, size):
    edges = np.triu(rng.random((size, size)) < 3 / size, 1)
    return dense(laplacian(edges | edges.T)) + np.eye(size)


def build_clusters(rng, size):
    return rotate_spectrum(rng, rng.integers(1, 4, size) + 1e-3 * rng.random(size))


FAMILIES = [build_scaled_rows, build_penalty_rows, build_few_values, build_graph, build_clusters]


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("build_matrix", FAMILIES)
def test_lowest_and_nearest_values_match_lapack(build_matrix, seed, request):
    rng = np.random.default_rng([FAMILIES.index(build_matrix), seed])
    dtype = np.dtype(["float64", "float32", "complex128", "complex64"][seed % 4])
    form = list(FORMS.values())[seed % 3]
    size, k = int(rng.integers(20, 160)), int(rng.choice([1, 2, 5]))
    A = dense(with_phases(build_matrix(rng, size), dtype, rng))
    A = A / 2 + A.conj().T / 2
    # Cholesky ignores row scaling, so the inverse gives the low values to full relative accuracy.
    wide = A.astype(complex)
    inverse = scipy.linalg.cho_solve(scipy.linalg.cho_factor(wide), np.eye(size))
    values = 1 / np.linalg.eigvalsh(inverse)[::-1][: size * 3 // 4]
    values = values[(values > 0) & (values < 1e6 * values[0])]
    sigma = [None, 0.0, values[rng.integers(3)]][rng.integers(3)]
    if form is not FORMS["operator"] and rng.random() < 0.5:
        request.getfixturevalue("without_dense_fallback")

    result = ps.eigenpairs(form(A), k, sigma=sigma)
    eps, center = np.finfo(dtype).eps, sigma or 0.0
    expected = np.sort(np.abs(values - center))[:k]
    tolerance = 256 * eps * (expected[-1] + center + 4)
    assert_allclose(np.sort(np.abs(result.values - center)), expected, rtol=0, atol=tolerance)
    assert_allclose(result.vectors.conj().T @ result.vectors, np.eye(k), atol=256 * eps)
    roots = np.sqrt(wide.diagonal().real)[:, None]
    residuals = (wide @ result.vectors - result.vectors * result.values) / roots
    assert np.linalg.norm(residuals) <= 2048 * eps * np.linalg.norm(roots * result.vectors)
