"""Corrupt containers, the ends of the floating-point range, and other inputs at the edge."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import T, T_values, dense

import pysolvers as ps

CORRUPTIONS = {
    "b, CSR": "b = sp.csr_array(b); b.indices[3] = 2**30",
    "b, CSC": "b = sp.csc_array(b); b.indices[3] = 2**30",
    "b, COO": "b = sp.coo_array(b); b.row[3] = 2**30",
    "A, LIL": "A = A.tolil(); A.data[3] = [1.0] * 100_000",
    "A, DIA": "A = A.todia(); A.offsets = A.offsets[:1]",
}


@pytest.mark.parametrize("case", CORRUPTIONS)
def test_a_corrupt_container_does_not_crash(case, tmp_path):
    script = (
        "import numpy as np, scipy.sparse as sp, pysolvers as ps; "
        f"A, b = ps.gallery.poisson(40), np.ones((40, 1)); {CORRUPTIONS[case]}; ps.solve(A, b)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert f"ValueError: {case[0]} is a corrupt sparse matrix".encode() in run.stderr


def test_a_right_hand_side_whose_norm_overflows(dtype):
    """Norms are computed in double precision, so only a double b can overflow them."""
    A, b = 2 * np.eye(40, dtype=dtype), np.full(40, np.finfo(dtype).max / 2, dtype)
    for solve in (lambda: ps.solve(A, b).x, lambda: ps.cg(A, b)[0]):
        if np.finfo(dtype).bits == 32:
            assert_allclose(solve(), b / 2, rtol=1e-6)
        else:
            with pytest.raises(ValueError, match="b is so large that its norm overflows"):
                solve()


@pytest.mark.parametrize("exponent", [-0.7, 0.7])
def test_the_scale_of_a_preconditioner_does_not_matter(dtype, exponent):
    M = float(np.finfo(dtype).max) ** exponent * np.eye(5, dtype=dtype)
    assert_allclose(ps.solve(T(5, dtype), np.ones(5, dtype), M=M).x, [2.5, 4, 4.5, 4, 2.5], 1e-3)


@pytest.mark.parametrize("name", ["x0", "M"])
def test_an_argument_that_overflows_the_systems_dtype(name):
    value = 1e300 * (np.ones(5) if name == "x0" else np.eye(5))
    with pytest.raises(ValueError, match=name):
        ps.solve(T(5, np.float32), np.ones(5, np.float32), **{name: value})


def test_a_zero_preconditioner_is_named():
    with pytest.raises((ValueError, ps.ConvergenceError), match="preconditioner"):
        ps.eigenpair(T(400), preconditioner=sp.csr_array((400, 400)))


@pytest.mark.parametrize(("dtype", "sigma"), [(float, -1e20), (float, 1e300), (np.float32, 1e9)])
def test_sigma_far_outside_the_spectrum(dtype, sigma):
    value = ps.eigenpair(T(400, dtype), sigma=sigma).value
    assert_allclose(value, T_values(400)[-1 if sigma > 0 else 0], atol=100 * np.finfo(dtype).eps)


def test_a_pickled_preconditioner_is_not_rebuilt_from_a_changed_matrix():
    A, b = dense(T(5)), np.ones(5)
    M = ps.preconditioner(A, "cholesky")
    A[2, 2] += 1
    assert_allclose(M @ b, [2.5, 4, 4.5, 4, 2.5])
    with pytest.raises(ValueError, match="A was changed"):
        pickle.dumps(M)


def test_a_tridiagonal_solution_that_overflows():
    with pytest.raises(ValueError, match="overflow"):
        ps.solve_tridiagonal([1e-300], [], [1e300])


def test_low_rank_factors_are_checked():
    assert_allclose(ps.LowRank([[1], [2]], [[3], [4]]).toarray(), [[3, 4], [6, 8]])
    with pytest.raises(ValueError, match="right"):
        ps.LowRank(np.ones((3, 1)), np.ones((3, 2)))


def test_a_spectrum_needs_a_floating_dtype():
    with pytest.raises(TypeError, match="floating"):
        ps.gallery.spectrum([1, 2], int)


def test_gradients_add_and_scale(rng):
    one, other = (ps.LowRank(*rng.random((2, 4, rank))) for rank in (1, 2))
    assert_allclose((2 * one - other).toarray(), 2 * one.toarray() - other.toarray())
