import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import (
    FORMS,
    Counted,
    T,
    T_values,
    dense,
    every_form,
    hermitian,
    normal,
    relative,
    ring,
    with_phases,
)
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import pysolvers as ps

every_end = pytest.mark.parametrize("which", ["smallest", "largest", "magnitude"])


def wanted(values, k, which, sigma=None):
    keys = {"smallest": values, "largest": -values, "magnitude": -abs(values)}[which]
    return np.sort(values[np.argsort(keys if sigma is None else abs(values - sigma))[:k]])


def assert_solves(A, B, values, vectors, expected, tolerance):
    images = vectors if B is None else B @ vectors
    scale = abs(dense(A)).sum(axis=1).max()
    assert_allclose(values, expected, rtol=tolerance, atol=tolerance * scale)
    assert_allclose(vectors.conj().T @ images, np.eye(len(values)), atol=tolerance)
    assert np.linalg.norm(A @ vectors - images * values) <= tolerance * scale * np.linalg.norm(
        vectors
    )


@every_form
@every_end
@pytest.mark.parametrize("shape", [(4, 5), (11, 13), (21, 23)])
def test_one_pair_matches_lapack(form, dtype, which, shape, rng):
    A = ps.gallery.poisson(shape, contrast=5)
    A = with_phases(A - 12 * sp.eye_array(A.shape[0]), dtype, rng)
    eig = ps.eigenpair(form(A), which)
    assert eig.vector.dtype == dtype
    expected = wanted(np.linalg.eigvalsh(A.toarray().astype(complex)), 1, which)
    assert_solves(A, None, [eig.value], eig.vector[:, None], expected, 50 * np.finfo(dtype).eps)


@every_form
@every_end
@pytest.mark.parametrize("k", [1, 6, 30])
def test_several_pairs_match_lapack(form, dtype, which, k, rng):
    A = ps.gallery.poisson((15, 17), contrast=5)
    A = with_phases(A - 11 * sp.eye_array(255), dtype, rng)
    eigs = ps.eigenpairs(form(A), k, which)
    expected = wanted(np.linalg.eigvalsh(A.toarray().astype(complex)), k, which)
    assert_solves(A, None, eigs.values, eigs.vectors, expected, 200 * np.finfo(dtype).eps)


@every_form
@pytest.mark.parametrize(
    ("which", "sigma"),
    [
        ("smallest", None),
        ("largest", None),
        ("magnitude", None),
        ("smallest", 3.3),
        ("smallest", -9),
    ],
)
@pytest.mark.parametrize("n", [12, 150])
def test_generalised(form, dtype, which, sigma, n, rng):
    A = with_phases(ps.gallery.poisson(n, contrast=5) - 4 * sp.eye_array(n), dtype, rng)
    B = with_phases(sp.eye_array(n) + 0.2 * T(n), dtype, rng)
    eigs = ps.eigenpairs(form(A), 3, which, B=form(B), sigma=sigma)
    values = scipy.linalg.eigvalsh(A.toarray().astype(complex), B.toarray().astype(complex))
    expected = wanted(values, 3, which, sigma)
    assert_solves(A, B, eigs.values, eigs.vectors, expected, 300 * np.finfo(dtype).eps)


@every_form
@pytest.mark.parametrize("n", [10, 200])
@pytest.mark.parametrize("sigma", [None, 0.3])
def test_semidefinite_mass(form, n, sigma, rng):
    A, B = T(n), sp.diags_array(np.arange(n) % 2 * (1 + rng.random(n)))
    values = np.sort(1 / scipy.linalg.eigvalsh(B.toarray(), A.toarray())[n // 2 :])
    eigs = ps.eigenpairs(form(A), 3, B=form(B), sigma=sigma)
    assert_solves(A, B, eigs.values, eigs.vectors, wanted(values, 3, "smallest", sigma), 1e-11)


@every_form
@pytest.mark.parametrize("k", [1, 3])
def test_sigma_exactly_an_eigenvalue(form, k):
    for A, sigma in ((sp.diags_array(np.arange(150.0)), 70), (T(151), 2), (ring(140), 0)):
        eigs = ps.eigenpairs(form(A), k, sigma=sigma)
        expected = wanted(np.linalg.eigvalsh(A.toarray()), k, "smallest", sigma)
        assert_solves(A, None, eigs.values, eigs.vectors, expected, 1e-12)


@pytest.mark.parametrize("preconditioner", ["jacobi", "ichol", "amg", "cholesky", "matrix", None])
@pytest.mark.parametrize("massive", [False, True])
def test_preconditioners(preconditioner, massive, field, rng):
    A = with_phases(ps.gallery.poisson((20, 20), contrast=100), field, rng)
    B = sp.diags_array(1 + rng.random(400)) if massive else None
    if preconditioner == "matrix":
        preconditioner = np.linalg.inv(A.toarray())
    eigs = ps.eigenpairs(A, 4, B=B, preconditioner=preconditioner)
    expected = scipy.linalg.eigvalsh(A.toarray(), None if B is None else B.toarray())[:4]
    assert_solves(A, B, eigs.values, eigs.vectors, expected, 1e-13)


@every_form
@every_end
@pytest.mark.parametrize("n", [1, 2, 3, 64, 300])
@pytest.mark.parametrize("value", [3.0, 0.0, -7.0])
def test_multiples_of_the_identity(form, which, n, value):
    A = form(value * np.eye(n))
    eig, eigs = ps.eigenpair(A, which), ps.eigenpairs(A, min(n, 3), which)
    assert_allclose([eig.value, *eigs.values], value, rtol=1e-14)
    assert_allclose(np.linalg.norm(eig.vector), 1)
    assert_allclose(eigs.vectors.T @ eigs.vectors, np.eye(min(n, 3)), atol=1e-14)


@every_form
def test_a_zero_eigenvalue_is_not_skipped(form):
    assert abs(ps.eigenpair(form(np.diag(np.arange(100.0)))).value) < 1e-13


@every_form
@pytest.mark.parametrize("rtol", [None, 1e-6, 1e-3])
def test_v0_is_only_a_hint(form, rtol):
    A, second = form(T(100)), np.sin(2 * np.pi * np.arange(1, 101) / 101)
    assert_allclose(ps.eigenpair(A, v0=second, rtol=rtol).value, T_values(100)[0], rtol=1e-3)
    assert_allclose(ps.eigenpairs(A, 1, v0=second, rtol=rtol).values, T_values(100)[0], rtol=1e-3)
    assert_allclose(ps.eigenpair(A, "largest", v0=np.ones(100)).value, T_values(100)[-1])
    assert_allclose(ps.eigenpair(A, v0=np.zeros(100)).value, T_values(100)[0])


@pytest.mark.parametrize("preconditioner", [None, "ichol"])
def test_a_good_v0_saves_products(preconditioner):
    A, nearby = (ps.gallery.poisson((40, 41), contrast) for contrast in (5, 5.01))
    guess = ps.eigenpair(nearby).vector
    cold, warm = (ps.eigenpair(A, v0=v0, preconditioner=preconditioner) for v0 in (None, guess))
    assert warm.matvecs < cold.matvecs
    assert relative(warm.vector, cold.vector) < 1e-10


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
def test_a_tiny_gap_is_resolved(form):
    x = ps.eigenpair(form(ps.gallery.ising(16, 0.35))).vector
    assert np.linalg.norm(x - x[::-1]) < 1e-4


def test_known_values():
    assert_allclose(ps.eigenpair(ps.gallery.heisenberg(10)).value, -4.515446354492, rtol=1e-12)
    wilkinson = np.diag(abs(np.arange(-10.0, 11))) + np.eye(21, k=1) + np.eye(21, k=-1)
    top = ps.eigenpairs(wilkinson, 2, "largest").values
    assert_allclose(top, [10.746194182903322, 10.746194182903393], rtol=2e-15)


@every_form
def test_magnitude_finds_a_rival_that_converges_slowly(form):
    A = sp.diags_array(np.r_[-1.001, np.linspace(-0.999, -0.9, 998), 1.0])
    assert_allclose(ps.eigenpair(form(A), "magnitude").value, -1.001)
    assert ps.eigenpair(form(ps.gallery.ising(10)), "magnitude").value > 0


@pytest.mark.parametrize("options", [{}, {"B": sp.eye_array(2000)}, {"sigma": 1.0}])
@pytest.mark.parametrize("k", [None, 3])
def test_the_budget_is_kept_and_the_best_is_returned(k, options):
    A = Counted(T(2000))
    with pytest.raises(ps.ConvergenceError, match="maxiter") as failure:
        ps.eigenpairs(A, k, maxiter=20, **options) if k else ps.eigenpair(A, maxiter=20, **options)
    best = failure.value.result
    assert best.matvecs == A.calls <= 20
    x, value = (best.vectors, best.values) if k else (best.vector[:, None], best.value)
    assert_allclose(best.residual_norm, np.linalg.norm(A @ x - value * x, axis=0).max())
    with pytest.raises(ps.ConvergenceError, match="no derivative"):
        best.vjp(1.0)


def test_the_budget_includes_the_second_pass():
    assert ps.eigenpair(T(2000), maxiter=101, strict=False).matvecs <= 101


def test_rtol_bounds_the_residual_and_saves_products():
    A = ps.gallery.poisson((15, 16, 17), contrast=5)
    loose, tight = ps.eigenpair(A, rtol=1e-4), ps.eigenpair(A)
    assert np.linalg.norm(A @ loose.vector - loose.value * loose.vector) <= 1e-4 * loose.value
    assert loose.matvecs < 0.7 * tight.matvecs


@every_end
def test_an_operator_whose_products_do_not_repeat(which, monkeypatch, rng):
    monkeypatch.setattr("pysolvers._eigen.extreme.BASIS_BYTES", 0)  # forces thick restarts
    A = ps.gallery.poisson((30, 31), contrast=3) - 7.5 * sp.eye_array(930)
    noisy = LinearOperator(A.shape, lambda v: A @ v * (1 + 2e-16 * normal(rng, 930)), dtype=float)
    expected = wanted(np.linalg.eigvalsh(A.toarray()), 1, which)
    assert_allclose(ps.eigenpair(noisy, which).value, expected[0], rtol=1e-13)


@every_form
@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize("n", [20, 300])
def test_extreme_scales(form, scale, n):
    A = form(scale * T(n))
    assert_allclose(ps.eigenpair(A).value, scale * T_values(n)[0], rtol=1e-9)
    assert_allclose(ps.eigenpairs(A, 3).values, scale * T_values(n)[:3], rtol=1e-9)


@every_form
@pytest.mark.parametrize("preconditioner", ["auto", None])
def test_every_copy_is_found(form, preconditioner):
    cube = np.add.outer(np.add.outer(T_values(9), T_values(9)), T_values(9))
    cases = [
        (sp.diags_array(np.r_[1.0, 1, 1, 1:61]), [1, 1, 1, 1, 2]),
        (sp.diags_array(np.r_[1.0, 1, 1, 1:601]), [1, 1, 1, 1, 2]),
        (sp.kronsum(T(20), T(20)), np.sort(np.add.outer(T_values(20), T_values(20)), None)[:6]),
        (ring(40).astype(complex), [0, *[2 - 2 * np.cos(np.pi / 20)] * 2]),
        (ps.gallery.poisson((9, 9, 9)), np.sort(cube, None)[:17]),
    ]
    for A, expected in cases:
        eigs = ps.eigenpairs(form(A), len(expected), preconditioner=preconditioner)
        assert_solves(A, None, eigs.values, eigs.vectors, expected, 1e-13)
        counts = np.unique(np.round(expected, 9), return_counts=True)[1]
        assert [len(cluster) for cluster in eigs.clusters] == counts.tolist()


@pytest.mark.parametrize("shift", [0, 1e3, -1e3])
@pytest.mark.parametrize("which", ["smallest", "largest"])
def test_ill_conditioned_ends_are_inverted(shift, which):
    eigs = ps.eigenpairs(T(20_000) + shift * sp.eye_array(20_000), 3, which)
    assert eigs.method == "shift-invert"
    assert_allclose(eigs.values - shift, wanted(T_values(20_000), 3, which), atol=1e-11)


@pytest.mark.parametrize("n", [20, 500])
def test_penalties_do_not_hide_the_lowest_modes(n):
    A = T(n + 2) + sp.diags_array(np.r_[1e30, np.zeros(n), 1e30])
    assert_allclose(ps.eigenpair(A).value, T_values(n)[0], rtol=1e-9)
    eigs = ps.eigenpairs(A, 3)
    assert_allclose(eigs.values, T_values(n)[:3], rtol=1e-9)
    assert len(eigs.clusters) == 3


def test_a_scattered_matrix_is_answered_in_the_users_order(rng):
    A = ps.gallery.mesh(4900)
    for B in (sp.diags_array(1 + rng.random(4900)), aslinearoperator(2 * sp.eye_array(4900))):
        eig = ps.eigenpair(A, "largest", B=B, v0=normal(rng, 4900))
        assert relative(A @ eig.vector, eig.value * (B @ eig.vector)) < 1e-13


def test_the_phase_depends_on_no_start_vector(field, rng):
    A = with_phases(T(300), field, rng)  # every second mode has entries that tie in size
    first, *others = (
        ps.eigenpairs(form(A), 4, rng=seed) for seed, form in enumerate(FORMS.values())
    )
    for other in others:
        assert relative(other.vectors, first.vectors) < 1e-9
    assert (ps.eigenpair(T(300)).vector > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"M": np.eye(4)}, "B="),
        ({"tol": 1}, "unexpected keyword"),
        ({"which": "SA"}, "which must be one of"),
        ({"k": 5}, "only 4"),
        ({"k": 0}, "k must be at least 1"),
        ({"sigma": 1j}, "sigma must be a real"),
        ({"v0": np.ones(3)}, "v0 has shape"),
        ({"B": -np.eye(4)}, "B is not positive"),
        ({"B": np.ones((4, 4)) - 0.5 * np.eye(4)}, "B is"),
        ({"B": np.triu(np.ones((4, 4)))}, "B is not symmetric"),
        ({"B": np.diag([1, 1, 1, 0]), "which": "largest"}, "infinite"),
        ({"B": np.diag([1, 0, 0, 0])}, "fewer than 2 finite"),
        ({"B": np.zeros((4, 4))}, "fewer than 2 finite"),
    ],
)
def test_misuse(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.eigenpairs(T(4), **{"k": 2, **options})


@every_form
def test_lanczos_factorisation(form, dtype, rng):
    A, v0 = ps.gallery.spectrum(np.geomspace(1, 1e4, 120), dtype), normal(rng, 120, dtype)
    Q, diagonal, offdiagonal = ps.lanczos(form(A), v0, 70)
    tridiagonal = np.diag(diagonal) + np.diag(offdiagonal, 1) + np.diag(offdiagonal, -1)
    tolerance = 30 * np.finfo(dtype).eps
    assert relative(Q.conj().T @ Q, np.eye(70)) < tolerance
    assert relative((A @ Q)[:, :-1], (Q @ tridiagonal)[:, :-1]) < tolerance
    assert relative(Q[:, 0], v0 / np.linalg.norm(v0)) < tolerance


def test_lanczos_stops_at_an_invariant_subspace(rng):
    Q, diagonal, offdiagonal = ps.lanczos(np.diag([1.0, 2, 3] * 10), normal(rng, 30), 10)
    assert Q.shape == (30, 3)
    assert_allclose(scipy.linalg.eigvalsh_tridiagonal(diagonal, offdiagonal), [1, 2, 3])
    assert ps.lanczos(hermitian(rng, 5), np.ones(5), 99)[0].shape == (5, 5)


@pytest.mark.parametrize("shape", [(1,), (9,), (9, 3)])
def test_solve_tridiagonal(dtype, shape, rng):
    diagonal = 9 + rng.random(shape[0], np.finfo(dtype).dtype)
    below, b = normal(rng, shape[0] - 1, dtype), normal(rng, shape, dtype)
    x = ps.solve_tridiagonal(diagonal, below, b)
    assert x.dtype == dtype
    matrix = np.diag(diagonal) + np.diag(below, -1) + np.diag(below.conj(), 1)
    assert relative(matrix @ x, b) < 10 * np.finfo(dtype).eps


def test_solve_tridiagonal_needs_definiteness():
    with pytest.raises(ValueError, match="not positive definite"):
        ps.solve_tridiagonal([1, 1], [2], [1, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(12))
def test_an_outlier_is_found_before_its_copies_spoil_it(dtype, seed):
    A = ps.gallery.poisson((20 + seed, 21), contrast=10 ** (seed / 4), rng=seed).astype(dtype)
    eig, top = ps.eigenpair(A, "largest"), np.linalg.eigvalsh(dense(A).astype(float))[-1:]
    assert_solves(A, None, [eig.value], eig.vector[:, None], top, 50 * np.finfo(dtype).eps)
    assert eig.matvecs < 600


@pytest.mark.parametrize("vectors", [5, 8, 33, 1000])
@pytest.mark.parametrize("make", [ps.gallery.mesh, lambda n: ps.gallery.poisson((30, n // 30), 9)])
def test_the_memory_budget_changes_no_answer(vectors, make, field, rng, monkeypatch):
    A = with_phases(make(900), field, rng)
    monkeypatch.setattr("pysolvers._eigen.extreme.BASIS_BYTES", vectors * 900 * field.itemsize)
    eig, lowest = ps.eigenpair(A, preconditioner=None), np.linalg.eigvalsh(dense(A))[:1]
    assert_solves(A, None, [eig.value], eig.vector[:, None], lowest, 50 * np.finfo(field).eps)


@pytest.mark.parametrize("split", [10, 30, 45, 100])
def test_two_eigenvalues_within_rounding_of_each_other(split):
    G, rounding = ps.gallery.poisson((40, 45)), 8 * np.finfo(float).eps
    A = sp.block_diag([G, G + split * rounding * sp.eye_array(1800)], "csr")
    lowest = 4 - 2 * np.cos(np.pi / 41) - 2 * np.cos(np.pi / 46)
    for seed in range(8):
        eig = ps.eigenpair(A, preconditioner=None, rng=seed)
        assert abs(eig.value - lowest) <= (split + 4) * rounding
        assert np.linalg.norm(A @ eig.vector - eig.value * eig.vector) <= 256 * rounding


def nearly_repeated(G, splits, dtype, rng):
    """Return copies of G, shifted by multiples of rounding; their eigenvalues; and that unit."""
    values = np.linalg.eigvalsh(G.toarray())
    rounding = np.finfo(dtype).eps * np.abs(values).max()
    shifts = rounding * np.array(splits)
    A = sp.block_diag([G + shift * sp.eye_array(len(values)) for shift in shifts], "csr")
    return with_phases(A, dtype, rng), np.sort(np.add.outer(shifts, values), None), rounding


@pytest.mark.parametrize("k", [1, 3, 6])
@pytest.mark.parametrize(
    ("make", "splits"),
    [
        (lambda: T(300), [0, 650]),
        (lambda: T(200), [0, 10, 36, 540]),
        (lambda: ps.gallery.mesh(100), [0, 3, 10, 12]),
        (lambda: ps.gallery.ising(8, 0.1), [0, 2, 43, 1000]),
    ],
)
def test_clusters_as_tight_as_rounding(make, splits, k, field, rng):
    A, exact, rounding = nearly_repeated(make(), splits, field, rng)
    values = ps.eigenpairs(A, k, preconditioner=None).values
    assert_allclose(values, exact[:k], rtol=0, atol=256 * rounding)
    value = ps.eigenpair(A, "largest", preconditioner=None).value
    assert abs(value - exact[-1]) <= 256 * rounding


@pytest.mark.parametrize("splits", [[0], [0, 2]])
def test_sigma_on_an_eigenvalue_to_within_rounding(splits, dtype, rng):
    G = ps.gallery.poisson((10, 11), contrast=30)
    A, exact, rounding = nearly_repeated(G, splits, dtype, rng)
    for sigma in exact[3::13]:
        distances = np.abs(ps.eigenpairs(A, 4, sigma=sigma).values - sigma)
        assert_allclose(np.sort(distances), np.sort(abs(exact - sigma))[:4], atol=2048 * rounding)


@pytest.mark.parametrize("seed", range(4))
def test_a_double_eigenvalue_of_an_operator_with_a_mass(seed):
    masses = np.random.default_rng(seed).uniform(0.3, 3, 400)
    roots = sp.diags_array(np.sqrt(masses))
    A = Counted(roots @ sp.block_diag([T(200), T(200)]) @ roots)
    eig = ps.eigenpair(A, B=sp.diags_array(masses), rng=seed)
    assert_allclose(eig.value, 2 - 2 * np.cos(np.pi / 201), rtol=1e-10)
