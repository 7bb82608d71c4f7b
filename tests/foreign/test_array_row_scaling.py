"""Graded rows and hidden eigenvalues on other libraries' arrays."""

from types import SimpleNamespace

import numpy as np
import pytest
from libraries import PLACES, make_library
from linear_problems import (
    build_penalized_system,
    build_two_cliques,
    compute_error,
    compute_relative_error,
)
from problems import T, dense, laplacian, normal, with_phases

import pysolvers as ps


@pytest.fixture(params=PLACES)
def library(request, monkeypatch):
    library = make_library(request.param, monkeypatch)
    if library.is_viewed or library.compiles:
        pytest.skip("these arrays take NumPy's path, or compile for minutes")
    return library


@pytest.fixture(params=["dense", "operator"])
def form(request, library):
    if request.param == "dense":
        return library.put
    return lambda A: SimpleNamespace(shape=A.shape, dtype=A.dtype, matvec=library.put(A).__matmul__)


# A norm rescales after its first inner product overflows, which NumPy-based libraries report.
@pytest.mark.filterwarnings("ignore:.* encountered in matmul")
def test_penalized_rows(library, form, dtype, rng):
    grid = with_phases(ps.gallery.poisson((5, 6)), dtype, rng)
    A, b = build_penalized_system(grid, np.arange(6), 1, normal(rng, 30, dtype), 1e20)
    limit = 20 * np.finfo(dtype).eps ** 0.5
    for options, tolerance in (({"error_rtol": 1e-4}, 1e-4), ({}, limit)):
        sol = ps.solve(form(dense(A)), library.put(b), **options)
        assert compute_relative_error(A, library.get(sol.x), b) < tolerance
    assert compute_relative_error(A, library.get(sol.vjp(library.put(b))[1]), b) < limit
    assert sol.posterior().error_norm > np.linalg.norm(compute_error(A, library.get(sol.x), b)) / 3


def test_asymmetry_beside_a_penalty(library, form):
    A = dense(T(30))
    A[0, 0], A[10, 11] = 1e20, -0.5
    with pytest.raises(ValueError, match="A is not symmetric"):
        ps.solve(form(A), library.put(np.ones(30)))


@pytest.mark.parametrize("is_singular", [False, True])
def test_a_hidden_eigenvalue(library, form, is_singular):
    A, x = build_two_cliques(15, 1e-9)
    A = dense(laplacian(A) if is_singular else A)
    sol = ps.solve(form(A), library.put(A @ x))
    error = x - library.get(sol.x)
    expected = np.linalg.norm(error - is_singular * error.mean())
    belief = sol.posterior()
    assert expected > 1
    assert 0.5 < belief.error_norm / expected < 2
    assert (library.get(belief.interval(0.5)[1]) > library.get(sol.x)).all()
