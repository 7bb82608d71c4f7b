"""Eigenpairs of matrices whose rows differ greatly in scale."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import T, T_values, dense, every_form, hermitian, laplacian, relative, with_phases
from scipy.sparse.linalg import aslinearoperator
from structures import add_penalties, build_path_laplacian, build_penalized_grid

import pysolvers as ps

sparse_forms = pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])


def compute_tangent(A, index, dA):
    values, vectors = np.linalg.eigh(dense(A))
    gaps = np.where(np.arange(len(values)) == index, np.inf, values[index] - values)
    return vectors[:, index], vectors @ (vectors.conj().T @ dA @ vectors[:, index] / gaps)


@sparse_forms
@pytest.mark.parametrize("penalty", [1e12, 1e20, 1e30])
@pytest.mark.parametrize("k", [None, 4])
def test_penalized_grid_has_the_interior_eigenvalues(form, penalty, k):
    A, expected = build_penalized_grid(16, 3, penalty)
    actual = ps.eigenpairs(form(A), k).values if k else ps.eigenpair(form(A)).value
    assert_allclose(actual, expected[: k or 1], rtol=1e-10)


@pytest.mark.usefixtures("without_dense_fallback")
@pytest.mark.parametrize("preconditioner", ["auto", "jacobi", "ichol", "cholesky", None])
def test_penalty_row_with_each_preconditioner(preconditioner, dtype, rng):
    A = with_phases(add_penalties(T(300), [0], 1e30), dtype, rng)
    actual = ps.eigenpair(A, preconditioner=preconditioner).value
    assert_allclose(actual, T_values(299)[0], atol=16 * np.finfo(dtype).eps)


@every_form
@pytest.mark.usefixtures("with_and_without_dense_fallback")
@pytest.mark.parametrize("size", [50, 400])
@pytest.mark.parametrize("sign", [1, -1])
def test_penalty_row_in_an_indefinite_matrix(form, size, sign):
    A = sign * add_penalties(T(size) - 2 * sp.eye_array(size), [0], 1e15)
    actual = ps.eigenpair(form(A), "smallest" if sign > 0 else "largest").value
    assert_allclose(sign * actual, T_values(size - 1)[0] - 2, rtol=1e-13)
    heavy = ps.eigenpair(form(A), "largest" if sign > 0 else "smallest").value
    assert_allclose(sign * heavy, 1e15, rtol=1e-13)


@every_form
@pytest.mark.parametrize(("dtype", "penalty"), [(np.float64, 1e15), (np.float32, 1e6)])
def test_ties_use_the_scale_of_the_pairs(form, dtype, penalty):
    assert ps.eigenpair(form(np.diag([1, 2, 3, penalty]).astype(dtype)), sigma=1).value == 1
    A = form(np.diag([-3, 1, 2, penalty]).astype(dtype))
    assert_allclose(ps.eigenpairs(A, 2, "magnitude").values, [-3, penalty])


@pytest.mark.usefixtures("with_and_without_dense_fallback")
def test_pole_offset_of_an_operator_uses_the_scale_of_the_pairs():
    A = aslinearoperator(np.diag(np.r_[1, 2, 3, 4, np.linspace(5, 6, 45), 1e10]))
    assert_allclose(ps.eigenpair(A, sigma=1.2).value, 1, rtol=1e-13)


@every_form
@pytest.mark.parametrize("size", [30, 200])
@pytest.mark.parametrize("which", ["largest", "magnitude"])
def test_requested_values_span_both_scales(form, size, which, field, rng):
    A = form(with_phases(add_penalties(T(size), [0, -1], [1e30, 1e20]), field, rng))
    expected = [*T_values(size - 2)[-2:], 1e20, 1e30]
    assert_allclose(ps.eigenpairs(A, 4, which).values, expected, rtol=1e-13)


def test_requested_values_span_both_scales_of_a_large_matrix():
    A = add_penalties(ps.gallery.poisson((60, 61)), [0, 1000], [1e30, 1e20])
    light = np.delete(np.arange(3660), [0, 1000])
    expected = [*ps.eigenpairs(A[light][:, light], 2, "largest").values, 1e20, 1e30]
    assert_allclose(ps.eigenpairs(A, 4, "largest").values, expected, rtol=1e-13)


@every_form
@pytest.mark.usefixtures("with_and_without_dense_fallback")
def test_graded_rows_in_single_precision(form, rng):
    scales = 10 ** (5 * rng.random(200))
    A = ((T(200) + sp.eye_array(200)).toarray() * scales * scales[:, None]).astype(np.float32)
    expected = 1 / np.linalg.eigvalsh(np.linalg.inv(A.astype(float)))[::-1][:3]
    assert_allclose(ps.eigenpairs(form(A), 3).values, expected, rtol=1e-5)
    assert_allclose(ps.eigenpair(form(A)).value, expected[0], rtol=1e-5)


@every_form
@pytest.mark.usefixtures("with_and_without_dense_fallback")
@pytest.mark.parametrize("mass_penalty", [0, 1e10])
def test_penalties_with_a_mass_matrix(form, mass_penalty):
    mass = sp.eye_array(150) - T(150) / 6
    A, B = add_penalties(T(150), [0, -1], 1e30), add_penalties(mass, [0, -1], mass_penalty)
    expected = scipy.linalg.eigvalsh(dense(T(148)), dense(mass)[1:-1, 1:-1])[:3]
    assert_allclose(ps.eigenpairs(form(A), 3, B=form(B)).values, expected, rtol=1e-10)


@sparse_forms
@pytest.mark.usefixtures("without_dense_fallback")
def test_null_vector_of_a_graph_with_a_hub(form):
    adjacency = sp.lil_array(sp.eye_array(2000, k=1))
    adjacency[0, 1:] = 1
    result = ps.eigenpair(form(laplacian(adjacency + adjacency.T)), preconditioner=None)
    assert abs(result.value) < 1e-13
    assert relative(result.vector, np.full(2000, 2000**-0.5)) < 1e-12


@every_form
@pytest.mark.usefixtures("with_and_without_dense_fallback")
@pytest.mark.parametrize(("options", "index"), [({"sigma": 2.2}, 26), ({}, 0)])
def test_derivatives_beside_a_penalty_row(form, options, index, rng):
    result = ps.eigenpair(form(add_penalties(T(50), [0], 1e30)), **options)
    dA = hermitian(rng, 50)
    vector, tangent = compute_tangent(T(49), index, dA[1:, 1:])
    tangent *= np.sign(vector @ result.vector[1:])
    assert relative(result.jvp(dA)[1], np.r_[0, tangent]) < 1e-9
    assert_allclose(result.vjp(0, np.eye(50)[5]).contract(dA), tangent[4], rtol=1e-8)


@every_form
@pytest.mark.usefixtures("with_and_without_dense_fallback")
def test_penalties_do_not_merge_distinct_values(form, rng):
    result = ps.eigenpairs(form(add_penalties(T(200), [0, -1], 1e12)), 2)
    assert result.clusters == [[0], [1]]
    dA = hermitian(rng, 200)
    for index in range(2):
        vector, tangent = compute_tangent(T(198), index, dA[1:-1, 1:-1])
        tangent *= np.sign(vector @ result.vectors[1:-1, index])
        assert relative(result.jvp(dA)[1][1:-1, index], tangent) < 1e-7


def test_failure_names_the_row_scales():
    A = aslinearoperator(build_penalized_grid(60, 2, 1e20)[0])
    with pytest.raises(
        ps.ConvergenceError, match=r"maxiter.*rows differ by a factor of \de\+(19|20)"
    ):
        ps.eigenpair(A, maxiter=100)


@sparse_forms
@pytest.mark.usefixtures("without_dense_fallback")
@pytest.mark.parametrize("stiffness", [1e6, 1e10])
def test_low_modes_of_stiff_free_parts_are_found(form, stiffness):
    part = stiffness * build_path_laplacian(10)
    A = sp.block_diag([part, ps.gallery.poisson((15, 16)), part], "csr")
    preconditioner = "jacobi" if form is sp.csr_array else "auto"
    actual = ps.eigenpairs(form(A), 3, preconditioner=preconditioner).values
    assert_allclose(actual, [0, 0, T_values(15)[0] + T_values(16)[0]], atol=1e-14 * stiffness)


@sparse_forms
@pytest.mark.usefixtures("without_dense_fallback")
def test_equal_penalties_are_a_repeated_eigenvalue(form):
    result = ps.eigenpair(form(add_penalties(T(200), [0, 50], 1e30).astype("f4")), "largest")
    with pytest.raises(ps.DegenerateError, match="is repeated"):
        result.vjp(0, np.arange(200))


@pytest.mark.usefixtures("without_dense_fallback")
def test_null_vectors_of_a_star(field):
    star = sp.lil_array((450, 450), dtype=field)
    star[0, 1:] = star[1:, 0] = 1
    assert_allclose(ps.eigenpairs(star, 3, "largest").values, [0, 0, 449**0.5], atol=1e-13)
