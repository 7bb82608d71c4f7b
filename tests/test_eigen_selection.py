"""Which eigenvalues are returned: shifts, repeated values, magnitude and singular pencils."""

import logging

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import T, T_values, dense, every_form, hermitian, laplacian, normal, relative, ring
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from structures import build_beam, build_free_truss, build_grid_laplacian, build_path_laplacian

import pysolvers as ps

pytestmark = pytest.mark.usefixtures("with_and_without_dense_fallback")
sparse_forms = pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])


def assert_nearest(A, k, sigma, tolerance, B=None, form=sp.csr_array):
    values = scipy.linalg.eigvalsh(dense(A).astype(float), None if B is None else dense(B))
    result = ps.eigenpairs(form(A), k, sigma=sigma, B=None if B is None else form(B))
    distances = np.sort(np.abs(result.values - sigma))
    assert_allclose(distances, np.sort(np.abs(values - sigma))[:k], rtol=0, atol=tolerance)
    images = result.vectors if B is None else B @ result.vectors
    assert_allclose(result.vectors.T @ images, np.eye(k), atol=100 * np.finfo(A.dtype).eps)


@sparse_forms
@pytest.mark.parametrize("size", [150, 600])
def test_sigma_on_a_zero_eigenvalue_in_single_precision(form, size):
    assert abs(ps.eigenpair(form(build_path_laplacian(size).astype("f4")), sigma=0).value) < 1e-6


@sparse_forms
def test_sigma_on_the_zero_eigenvalue_of_a_grid(form, dtype):
    A = build_grid_laplacian(25, 2).astype(dtype)
    expected = [0, *[2 - 2 * np.cos(np.pi / 25)] * 2]
    actual = ps.eigenpairs(form(A), 3, sigma=0).values
    assert_allclose(actual, expected, atol=16 * np.finfo(dtype).eps)


def test_both_zeros_of_a_second_difference_are_found():
    D = sp.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(9998, 10_000))
    actual = ps.eigenpairs(D.T @ D, 3, sigma=0).values
    assert_allclose(actual, [0, 0, (4.730041 / 10_000) ** 4], atol=4e-15)


@sparse_forms
def test_sigma_on_a_repeated_interior_eigenvalue(form):
    sigma = 4 - 2 * np.cos(np.pi / 11) - 2 * np.cos(2 * np.pi / 11)
    assert_nearest(ps.gallery.poisson((10, 10)), 3, sigma, 1e-13, form=form)


@sparse_forms
@pytest.mark.parametrize("sigma", [0, 1e-9])
def test_sigma_on_a_null_space_of_22_dimensions(form, sigma):
    cycle = 2 * sp.eye_array(12) - ring(12)
    assert_nearest(sp.kronsum(cycle, cycle, format="csr"), 23, sigma, 1e-13, form=form)


def test_rigid_body_modes_with_sigma_zero(rng):
    K = build_free_truss((9, 3, 2))
    assert_nearest(K, 12, 0, 1e-13, B=sp.diags_array(rng.uniform(1, 2, 162)))


def test_sigma_zero_on_the_laplacian_operator_of_a_small_graph(rng):
    edges = np.triu(rng.random((34, 34)) < 0.15, 1) | np.eye(34, k=1, dtype=bool)
    assert_nearest(laplacian(edges | edges.T), 3, 0, 1e-13, form=aslinearoperator)


@every_form
@pytest.mark.parametrize("sigma", [0, 1e-9, 0.5])
@pytest.mark.parametrize(("which", "sign"), [("above", 1), ("below", -1)])
def test_one_side_of_sigma_skips_a_large_null_space(form, sigma, which, sign):
    A = sign * sp.diags_array(np.r_[np.zeros(100), 2:102])
    actual = ps.eigenpairs(form(A), 3, which, sigma=sign * sigma).values
    assert_allclose(np.sort(sign * actual), [2, 3, 4], rtol=1e-13)


@sparse_forms
@pytest.mark.parametrize("which", ["above", "below"])
@pytest.mark.parametrize("has_mass", [False, True])
def test_one_side_of_sigma_matches_lapack(form, which, has_mass, rng):
    A, B = ps.gallery.poisson((11, 12), contrast=3), sp.diags_array(1 + has_mass * rng.random(132))
    values, vectors = scipy.linalg.eigh(dense(A), dense(B))
    indices = np.arange(41, 44) if which == "above" else np.arange(37, 40)
    result = ps.eigenpairs(form(A), 3, which, B=form(B) if has_mass else None, sigma=values[40])
    assert_allclose(result.values, values[indices], rtol=1e-12)
    dA, x = hermitian(rng, 132), result.vectors[:, 0]
    gaps = np.where(np.arange(132) == indices[0], np.inf, values[indices[0]] - values)
    assert relative(result.jvp(dA)[1][:, 0], vectors @ (vectors.T @ dA @ x / gaps)) < 1e-9


def test_fiedler_value_is_the_first_above_zero(dtype):
    actual = ps.eigenpair(build_path_laplacian(200).astype(dtype), "above", sigma=0).value
    assert_allclose(actual, 2 - 2 * np.cos(np.pi / 200), atol=16 * np.finfo(dtype).eps)


@every_form
@pytest.mark.parametrize(("sigma", "count"), [(T_values(150)[-3] + 1e-5, 2), (5, 0), (1e9, 0)])
def test_too_few_eigenvalues_above_sigma(form, sigma, count):
    with pytest.raises(ValueError, match=f"eigenvalues above sigma=.* is {count}"):
        ps.eigenpairs(form(T(150)), 3, "above", sigma=sigma)


def test_which_and_sigma_must_agree():
    with pytest.raises(ValueError, match="which='above'"):
        ps.eigenpairs(T(10), 3, "largest", sigma=0.5)
    with pytest.raises(ValueError, match="needs sigma"):
        ps.eigenpair(T(10), "below")


def test_second_eigenvector_as_v0_in_single_precision():
    A = sp.block_diag([T(50), 1.1 * T(50), 3 * T(50)], "csr").astype(np.float32)
    v0 = np.linalg.eigh(dense(A).astype(float))[1][:, 1].astype(np.float32)
    actual = [ps.eigenpair(A, v0=v0, rng=seed).value for seed in range(20)]
    assert_allclose(actual, T_values(50)[0], atol=1e-5)


@every_form
def test_breakdown_on_few_distinct_eigenvalues(form, dtype):
    tolerance = 170 * 30 * np.finfo(dtype).eps
    complete = laplacian(np.ones((170, 170))).astype(dtype)
    assert_allclose(ps.eigenpairs(form(complete), 5).values, [0, *[170] * 4], atol=tolerance)
    star = np.zeros((98, 98), dtype)
    star[0, 1:] = star[1:, 0] = 1
    actual = ps.eigenpairs(form(star), 2, "magnitude").values
    assert_allclose(actual, [-(97**0.5), 97**0.5], atol=tolerance)


def test_normalized_laplacians_of_affinities_in_single_precision(rng):
    for _ in range(40):
        points = normal(rng, (100, 4))
        affinities = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / rng.uniform(1, 20))
        roots = np.sqrt(affinities.sum(axis=1))
        A = (np.eye(100) - affinities / roots / roots[:, None]).astype(np.float32)
        expected = np.linalg.eigvalsh(A.astype(float))[:3]
        assert_allclose(ps.eigenpairs(A, 3).values, expected, atol=1e-5)


@every_form
def test_magnitude_keeps_a_cluster_that_reaches_both_ends_orthonormal(form):
    A, B = sp.diags_array(np.r_[5.0, np.zeros(99)]), sp.diags_array(np.linspace(1, 2, 100))
    result = ps.eigenpairs(form(A), 4, "magnitude", B=form(B))
    assert_allclose(result.values, [0, 0, 0, 5], atol=1e-13)
    assert_allclose(result.vectors.T @ B @ result.vectors, np.eye(4), atol=1e-13)


@pytest.mark.parametrize(("shift", "indices"), [(0, [-4, -3, -2, -1]), (2, [0, 1, -2, -1])])
def test_magnitude_has_the_methods_of_the_ends(shift, indices):
    A = T(5000) - shift * sp.eye_array(5000)
    result = ps.eigenpairs(A, 4, "magnitude")
    assert_allclose(result.values, T_values(5000)[indices] - shift, rtol=1e-13)
    assert result.matvecs < 4 * ps.eigenpairs(A, 4, "largest").matvecs


def test_magnitude_merges_the_ends_of_an_ill_conditioned_pencil():
    def solve_buckling(element_count, solve):
        forces = np.repeat([1, -0.5], element_count // 2)
        K, _, G = (matrix[2:, 2:] for matrix in build_beam(element_count, 1.0, forces))
        return solve(G, K)

    values = solve_buckling(50, lambda G, K: scipy.linalg.eigvalsh(dense(G), dense(K)))
    expected = np.sort(values[np.argsort(-np.abs(values))[:3]])
    actual = solve_buckling(1000, lambda G, K: ps.eigenpairs(G, 3, "magnitude", B=K).values)
    assert_allclose(actual, expected, rtol=1e-3)


def test_sigma_zero_on_a_large_zero_matrix():
    assert ps.eigenpair(sp.csr_array((5000, 5000)), sigma=0).value == 0


def test_isolated_lowest_value_before_a_cluster():
    result = ps.eigenpairs(sp.block_diag([[[-1.0]], T(5000)], "csr"), 3)
    assert_allclose(result.values, [-1, *T_values(5000)[:2]], atol=1e-14)
    assert result.matvecs < 500


@pytest.mark.parametrize("preconditioner", ["auto", "cholesky"])
def test_buckling_with_an_indefinite_geometric_stiffness(preconditioner):
    K, _, G = (matrix[2:, 2:] for matrix in build_beam(100, 1.0, np.repeat([1, -0.5], 50)))
    actual = ps.eigenpairs(G, 3, "largest", B=K, preconditioner=preconditioner).values
    assert_allclose(actual, [0.00348521, 0.00880877, 0.05451829], atol=1e-8)


@every_form
@pytest.mark.parametrize("sigma", [None, 0])
def test_unused_vertex_has_no_eigenvalue(form, sigma, rng):
    A = sp.block_diag([build_path_laplacian(200), [[0]]], "csr")
    result = ps.eigenpairs(form(A), 3, B=form(sp.diags_array(np.r_[np.ones(200), 0])), sigma=sigma)
    assert_allclose(result.values, 2 - 2 * np.cos(np.arange(3) * np.pi / 200), atol=1e-14)
    dA = hermitian(rng, 201)
    reduced = ps.eigenpairs(build_path_laplacian(200), 3).jvp(dA[:-1, :-1])[1]
    assert relative(result.jvp(dA)[1], np.vstack([reduced, np.zeros(3)])) < 1e-8


def test_lagrange_multipliers_need_sigma():
    stiffness, mass, _ = (sp.block_diag([matrix, matrix]) for matrix in build_beam(30, 0.5))
    constraints = np.zeros((4, 124))
    constraints[[0, 1, 2, 3], [0, 122, 60, 61]] = 1
    constraints[[2, 3], [62, 63]] = -1
    A = sp.block_array([[stiffness, constraints.T], [constraints, None]], format="csr")
    B = sp.block_diag([mass, sp.csr_array((4, 4))], "csr")
    with pytest.raises(ValueError, match=r"Lagrange multipliers.*pass sigma"):
        ps.eigenpairs(A, 3, B=B)
    actual = ps.eigenpairs(A, 3, B=B, sigma=0).values
    assert_allclose(actual, (np.arange(1, 4) * np.pi) ** 4, rtol=1e-5)


def test_ill_conditioned_operators_converge():
    A, B = -sp.diags_array(np.logspace(-4, 4, 100)), sp.eye_array(100) - T(100) / 6
    result = ps.eigenpair(aslinearoperator(A), "largest", B=aslinearoperator(B), rtol=1e-2)
    assert_allclose(result.value, scipy.linalg.eigvalsh(dense(A), dense(B))[-1], rtol=1e-2)


@pytest.mark.parametrize("k", [None, 3])
def test_single_precision_matvecs_converge_to_their_noise(k, rng):
    matrix = ps.gallery.poisson((17, 18), contrast=3).astype(np.float32)
    A = LinearOperator(matrix.shape, lambda v: matrix @ v.astype(np.float32), dtype=float)
    result = ps.eigenpairs(A, k) if k else ps.eigenpair(A)
    exact = ps.eigenpairs(matrix.astype(float), k or 1)
    assert_allclose(result.values if k else result.value, exact.values, atol=1e-6)
    dA = hermitian(rng, 306)
    assert relative(result.jvp(dA)[1].reshape(306, -1), exact.jvp(dA)[1]) < 1e-2


def test_noise_beyond_rounding_is_named(rng):
    A = LinearOperator(
        (300, 300), lambda v: T(300) @ v * (1 + 1e-4 * normal(rng, 300)), dtype=float
    )
    with pytest.raises(ps.ConvergenceError, match="relative error of"):
        ps.eigenpair(A, "largest", maxiter=5000)


def test_subnormal_masses_raise_no_warning():
    B = sp.diags_array(np.r_[np.ones(499), 1e-320])
    expected = 1 / scipy.linalg.eigvalsh(dense(B), dense(T(500)))[-1:-4:-1]
    assert_allclose(ps.eigenpairs(T(500), 3, B=B).values, expected, rtol=1e-9)


def test_each_choice_of_method_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "pysolvers"):
        ps.eigenpair(T(20_000))
    assert "shift-invert: iterating would cost more" in caplog.text
