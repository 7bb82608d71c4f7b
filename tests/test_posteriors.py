"""Each posterior against dense Gaussian conditioning, long after plain CG loses orthogonality."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import T, dense, every_form, hermitian, normal, relative, with_phases
from scipy.sparse.linalg import aslinearoperator

import pysolvers as ps

N, STEPS, TOLERANCE = 120, 60, 1e-7


def H(matrix):
    return matrix.conj().T


def normalised(obs):
    """Scaling a step changes no posterior, and keeps the dense references accurate."""
    lengths = np.sqrt(abs((obs.S.conj() * obs.Y).sum(axis=0)))
    return obs.S / lengths, obs.Y / lengths


def condition_matrix(A0, W, S, Y):
    Q, R = np.linalg.qr(S)
    Z = Y @ np.linalg.inv(R) - A0 @ Q
    U = W @ Q @ np.linalg.inv(H(Q) @ W @ Q)
    return A0 + Z @ H(U) + U @ H(Z) - U @ H(Q) @ Z @ H(U), W - U @ H(Q) @ W


def condition_vector(mean, cov, S, Y, b):
    Q, R = np.linalg.qr(Y)
    gain = cov @ Q @ np.linalg.inv(H(Q) @ cov @ Q)
    return mean + gain @ (np.linalg.solve(H(R), H(S) @ b) - H(Q) @ mean), cov - gain @ H(Q) @ cov


def complement(columns):
    Q = np.linalg.qr(columns).Q
    return np.eye(len(Q)) - Q @ H(Q)


@pytest.fixture(params=["plain", "jacobi", "x0", "other solver"])
def case(request, field, rng):
    A, b = ps.gallery.spectrum(np.geomspace(1, 1e7, N), field), normal(rng, N, field)
    options = {"jacobi": {"M": "jacobi"}, "x0": {"x0": b / 1e7}}.get(request.param, {})
    obs = ps.observe(A, b, maxiter=STEPS, **options)
    if request.param == "other solver":
        S = normal(rng, (N, STEPS), field)
        obs = ps.Observations(S, A @ S, b)
    assert obs.S.shape == (N, STEPS)
    return A, obs


@every_form
@pytest.mark.parametrize("M", [None, "lowrank"])
def test_observed_steps_are_conjugate_and_sum_to_the_iterate(form, dtype, M, rng):
    eps = np.finfo(dtype).eps
    A, b = ps.gallery.spectrum(np.geomspace(1, eps**-0.5, N), dtype), normal(rng, N, dtype)
    obs = ps.observe(form(A), b, maxiter=STEPS, M=M)
    S, Y = normalised(obs)
    assert obs.S.dtype == dtype
    # Y and this product each round by about √N·eps·‖A‖‖s‖, however small ‖y‖ is.
    rounding = 2 * N**0.5 * eps * np.linalg.norm(A, 2) * np.linalg.norm(S, axis=0)
    assert (np.linalg.norm(A @ S - Y, axis=0) < rounding).all()
    assert abs(H(S) @ Y - np.eye(STEPS)).max() < 10 * eps**0.5
    assert relative(obs.S.sum(axis=1), obs.solution.x) < 100 * eps
    assert obs.solution.status == ps.Status.MAX_ITERATIONS


def test_observe_runs_to_convergence_in_the_users_order(rng):
    A = ps.gallery.mesh(4900)
    obs = ps.observe(A, normal(rng, 4900), rtol=1e-3)
    assert obs.solution.converged
    assert relative(A @ obs.S, obs.Y) < 1e-12


def test_observe_without_steps():
    obs = ps.observe(T(4), np.zeros(4))
    assert_allclose(dense(ps.matrix_posterior(obs, 2.0).pinv), np.eye(4) / 2)
    assert_allclose(ps.solution_posterior(obs, ps.Gaussian(np.zeros(4), 3.0)).var, 3)
    assert ps.matrix_posterior(obs).var(0, 0) > 0


def test_observe_refuses_what_cannot_fit():
    with pytest.raises(MemoryError, match=r"S and Y .* GiB"):
        ps.observe(T(10**6), np.ones(10**6), maxiter=10**6)


@pytest.mark.parametrize("alpha", [0.0, 30.0])
@pytest.mark.parametrize("inverse", [False, True])
def test_matrix_posteriors(case, alpha, inverse):
    A, obs = case
    S, Y = normalised(obs)
    if inverse:
        alpha = 1 / (alpha + 1e4)
        post, A, S, Y = ps.inverse_posterior(obs, alpha, 2.0), np.linalg.inv(A), Y, S
    else:
        post = ps.matrix_posterior(obs, alpha, 2.0)
    mean = condition_matrix(alpha * np.eye(N), A, S, Y)[0]
    assert relative(dense(post.mean), mean) < TOLERANCE
    assert relative(dense(post.pinv), np.linalg.pinv(mean, rtol=1e-12, hermitian=True)) < TOLERANCE
    assert alpha or relative(post.factor @ H(post.factor), mean) < TOLERANCE
    W, (i, j) = 2 * complement(S), np.indices((N, N))
    variances = (np.outer(W.diagonal(), W.diagonal()) + abs(W) ** 2) / 2
    assert relative(post.var(i, j), variances) < TOLERANCE
    assert relative(post.var(i[:3], j[:3]), variances[:3]) < TOLERANCE
    v = np.arange(N) / N
    product = post.apply(v)
    assert relative(product.mean, mean @ v) < TOLERANCE
    assert relative(dense(product.cov), (v @ W @ v * W + np.outer(W @ v, v @ W)) / 2) < TOLERANCE


def covariance_forms(rng, dtype):
    matrix, diagonal = ps.gallery.spectrum(np.geomspace(1, 100, N), dtype, rng=3), 1 + rng.random(N)
    return [
        (2.5, 2.5 * np.eye(N)),
        (diagonal, np.diag(diagonal)),
        (matrix, matrix),
        (sp.csr_array(matrix), matrix),
        (aslinearoperator(matrix), matrix),
    ]


def test_any_matrix_prior(case, rng):
    A, obs = case
    A0 = hermitian(rng, N, A.dtype)
    for given, W in covariance_forms(rng, A.dtype):
        post = ps.MatrixGaussian(A0, given).condition(obs)
        mean, W = condition_matrix(A0, W, *normalised(obs))
        assert relative(dense(post.mean), mean) < TOLERANCE
        assert relative(dense(post.W), W) < TOLERANCE
        assert_allclose(post.var(3, 5), (W[3, 3] * W[5, 5] + abs(W[3, 5]) ** 2).real / 2, rtol=1e-6)


def test_matrix_conditioning_agrees_with_the_kronecker_form(rng):
    A, W, S = hermitian(rng, 5), ps.gallery.spectrum([1, 2, 3, 4, 5]), normal(rng, (5, 2))
    cov = (np.einsum("ik,jl->ijkl", W, W) + np.einsum("il,jk->ijkl", W, W)).reshape(25, 25) / 2
    measure = np.kron(np.eye(5), S.T)
    gain = cov @ measure.T @ np.linalg.pinv(measure @ cov @ measure.T, rtol=1e-10)
    obs = ps.Observations(S, A @ S, np.ones(5))
    post = ps.MatrixGaussian(0.0, W).condition(obs)
    for belief in (post, post.condition(obs)):
        assert_allclose(dense(belief.mean).ravel(), gain @ (A @ S).ravel())
        assert_allclose(
            belief.var(*np.indices((5, 5))).ravel(), (cov - gain @ measure @ cov).diagonal()
        )


def test_solution_posteriors(case, rng):
    A, obs = case
    b, mean, C = obs.b, normal(rng, N, A.dtype), normal(rng, (4, N), A.dtype)
    for given, W in covariance_forms(rng, A.dtype):
        induced = (np.vdot(b, W @ b) * W + np.outer(W @ b, (W @ b).conj())) / 2
        priors = [
            (ps.Gaussian(mean, given), mean, W),
            (ps.induced_prior(b, given, given), W @ b, induced),
        ]
        for prior, *moments in priors:
            post = ps.solution_posterior(obs, prior)
            expected_mean, cov = condition_vector(*moments, *normalised(obs), b)
            assert relative(post.mean, expected_mean) < TOLERANCE
            assert relative(dense(post.cov), cov) < TOLERANCE
            assert relative(post.var, cov.diagonal().real) < TOLERANCE
            assert relative(post.project(C).var, (C @ cov @ H(C)).diagonal().real) < TOLERANCE


def test_a_scalar_prior_needs_no_dense_factorisation(monkeypatch, rng):
    obs = ps.observe(T(300), normal(rng, 300), maxiter=80)
    for name in ("qr", "eigh", "svd", "solve"):
        monkeypatch.setattr(np.linalg, name, None)
    for alpha in (0.0, 1.0):
        assert relative(ps.matrix_posterior(obs, alpha).pinv @ obs.Y[:, 3], obs.S[:, 3]) < 1
    for prior in (ps.Gaussian(np.zeros(300), 1.0), ps.induced_prior(obs.b, 1.0, 1.0)):
        assert relative(obs.Y.T @ ps.solution_posterior(obs, prior).mean, obs.S.T @ obs.b) < 1e-10


def test_dependent_steps_count_once(rng):
    A, S = ps.gallery.spectrum(np.arange(1, 11)), normal(rng, (10, 3))
    repeated = np.hstack([S, 2 * S[:, :1], 0 * S[:, :1]])
    post = ps.matrix_posterior(ps.Observations(repeated, A @ repeated, np.ones(10)))
    assert relative(dense(post.mean), A @ S @ np.linalg.solve(S.T @ A @ S, S.T @ A)) < 1e-12


@pytest.mark.parametrize(("sign", "scale"), [(-1, 1), (1, 1e-170), (1, 1e170)])
def test_sign_and_scale(sign, scale, rng):
    b = normal(rng, 40)
    plain, other = ps.observe(T(40), b, maxiter=9), ps.observe(sign * T(40), scale * b, maxiter=9)
    for make in (ps.matrix_posterior, ps.inverse_posterior):
        assert relative(dense(make(other).mean), sign * dense(make(plain).mean)) < 1e-10
    first, second = (ps.solution_posterior(o, ps.induced_prior(o.b, 0, 1)) for o in (plain, other))
    assert relative(second.mean / scale, sign * first.mean) < 1e-10
    assert relative(second.std / scale, first.std) < 1e-10


CALIBRATED = {
    "grid": lambda: ps.gallery.poisson((20, 20), contrast=10).toarray(),
    "kernel": lambda: ps.gallery.kernel(np.linspace(0, 1, 400), "matern32", 0.1, 1e-2),
    "graded": lambda: ps.gallery.spectrum(np.geomspace(1, 1e4, 400)),
}


@pytest.mark.parametrize("name", CALIBRATED)
@pytest.mark.parametrize("steps", [5, 40])
def test_automatic_scales_predict_the_error_of_a_product(name, steps, rng):
    A, V = CALIBRATED[name](), normal(rng, (400, 20))
    obs = ps.observe(A, normal(rng, 400), maxiter=steps)
    for post, truth in (
        (ps.matrix_posterior(obs), A),
        (ps.inverse_posterior(obs), np.linalg.inv(A)),
    ):
        predicted = np.sqrt(sum(post.apply(v).var.sum() for v in V.T))
        assert 0.5 < predicted / np.linalg.norm(truth @ V - post.mean @ V) < 2
    blind = ps.matrix_posterior(ps.Observations(obs.S, obs.Y, obs.b))
    stds = [post.apply(V[:, 0]).std for post in (blind, ps.matrix_posterior(obs))]
    assert 0.2 < np.linalg.norm(stds[0]) / np.linalg.norm(stds[1]) < 20


def build_kernel(kind, length, noise, size=400):
    return lambda rng: ps.gallery.kernel(rng.random((size, 2)), kind, length, noise)


COVERED = {
    "matern52": build_kernel("matern52", 0.3, 0.01, 1000),
    "gaussian": build_kernel("gaussian", 0.1, 1e-3),
    "exponential": build_kernel("exponential", 0.3, 0.1),
    "uneven points": lambda rng: ps.gallery.kernel(normal(rng, (400, 2)) ** 3, "matern32", 1, 0.01),
    "float32": lambda rng: build_kernel("matern32", 0.1, 0.1)(rng).astype(np.float32),
    "negative grid": lambda rng: -dense(ps.gallery.poisson((20, 20), contrast=100)),
    "complex": lambda rng: ps.gallery.spectrum(np.geomspace(1, 1e4, 400), complex),
    "diagonal": lambda rng: np.diag(np.geomspace(1, 1e4, 400)),
}


@pytest.mark.parametrize("name", COVERED)
@pytest.mark.parametrize("inverse", [False, True])
def test_intervals_cover_entries_and_products(name, inverse, rng):
    A = COVERED[name](rng)
    b, *vectors = normal(rng, (21, len(A)), A.dtype)
    obs, (i, j) = ps.observe(A, b, maxiter=50), np.indices(A.shape)
    post = ps.inverse_posterior(obs) if inverse else ps.matrix_posterior(obs)
    exact = np.linalg.inv(A) if inverse else A
    errors, stds = abs(exact - dense(post.mean)), np.sqrt(post.var(i, j))
    is_covered = errors <= 1.96 * stds
    assert is_covered[i == j].mean() >= 0.85
    assert is_covered[i != j].mean() >= 0.85
    assert np.linalg.norm(stds) < 2 * np.linalg.norm(errors)
    # The errors within one product are strongly correlated, so coverage is measured over many.
    products = [(exact @ v, post.apply(v)) for v in vectors]
    assert np.mean([abs(y - belief.mean) <= 1.96 * belief.std for y, belief in products]) >= 0.85


def test_intervals_cover_the_diagonal_after_conditioning_and_without_the_matrix(rng):
    A, i = COVERED["exponential"](rng), np.arange(400)
    first, second = (ps.observe(A, b, maxiter=20) for b in normal(rng, (2, 400)))
    for post in (
        ps.matrix_posterior(first).condition(second),
        ps.matrix_posterior(ps.Observations(first.S, first.Y, first.b)),
    ):
        errors = abs(A - dense(post.mean)).diagonal()
        assert np.mean(errors <= 1.96 * np.sqrt(post.var(i, i))) >= 0.85


@pytest.mark.parametrize("scale", [1e-100, 1.0, 1e100])
def test_automatic_scales_have_the_stated_covariances(scale, field, rng):
    A, (b, v) = with_phases(T(30), field, rng), normal(rng, (2, 30), field)
    obs = ps.observe(scale * A, b, maxiter=8)
    post, P = ps.matrix_posterior(obs), complement(obs.S / abs(obs.S).max(axis=0))
    omega, tau = post.omega / scale, post.tau / scale
    assert_allclose(tau, np.trace(A - dense(post.mean) / scale).real / 22, rtol=0.3)
    variances = omega**2 / 2 * (np.outer(P.diagonal(), P.diagonal()) + abs(P) ** 2)
    actual = post.var(*np.indices((30, 30))) / scale**2
    assert relative(actual, variances + tau**2 * abs(P) ** 2) < TOLERANCE
    outer = np.outer(P @ v, (P @ v).conj())
    cov = omega**2 / 2 * (np.vdot(v, P @ v) * P + outer) + tau**2 * outer
    assert relative(dense(post.apply(v).cov) / scale**2, cov) < TOLERANCE
    assert ps.matrix_posterior(obs, omega=1.0).tau == 0


def test_a_multiple_of_the_identity_is_uncertain_on_the_diagonal_only(dtype):
    post = ps.matrix_posterior(ps.observe(3 * np.eye(9, dtype=dtype), np.eye(9, dtype=dtype)[0]))
    assert_allclose(post.var([0, 1, 1], [0, 1, 2]), [0, 9, 0], rtol=0.5, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "noise"), [("gaussian", 1e-4), ("matern32", 1e-2), ("exponential", 0.1)]
)
def test_recycling_halves_the_steps(kind, noise, rng):
    K = ps.gallery.kernel(rng.random((600, 2)), kind, 0.3, noise)
    first, second = normal(rng, (2, 600))
    M = ps.inverse_posterior(ps.observe(K, first)).mean
    assert ps.solve(K, second, M=M).iterations <= ps.solve(K, second, M=None).iterations / 2


class TestSamples:
    def test_vectors_have_the_stated_moments(self, field, rng):
        A, b = with_phases(T(8), field, rng), normal(rng, 8, field)
        obs, C = ps.observe(A, b, maxiter=3), normal(rng, (3, 8), field)
        priors = [ps.Gaussian(b, cov) for cov in (2.0, A, A.toarray(), aslinearoperator(A))]
        beliefs = [ps.solution_posterior(obs, p) for p in (*priors, ps.induced_prior(b, 1.0, A))]
        for belief in (*beliefs, beliefs[0].project(C), obs.solution.posterior()):
            deviations = belief.sample(1500, rng) - belief.mean
            assert relative(deviations.T @ deviations.conj() / 1500, dense(belief.cov)) < 0.12
        assert_allclose(beliefs[1].sample(rng=1) @ obs.Y.conj(), b @ obs.S.conj())

    def test_matrices_have_the_stated_variances(self, field, rng):
        obs = ps.observe(with_phases(T(6), field, rng), normal(rng, 6, field), maxiter=2)
        post = ps.matrix_posterior(obs)
        samples = post.sample(4000, rng)
        assert_allclose(samples[0] @ obs.S, obs.Y)
        assert relative(samples.var(axis=0), post.var(*np.indices((6, 6)))) < 0.06
        v = normal(rng, 6, field)
        assert relative((samples @ v).var(axis=0), post.apply(v).var) < 0.06


def test_interval_and_projection(rng):
    cov, C = ps.gallery.spectrum([1, 2, 3]), normal(rng, (2, 3))
    belief = ps.Gaussian([1, 2, 3], cov)
    assert_allclose(belief.interval(0.95)[1], belief.mean + 1.959963985 * np.sqrt(cov.diagonal()))
    for form in (C, sp.csr_array(C), aslinearoperator(C)):
        assert_allclose(dense(belief.project(form).cov), C @ cov @ C.T)
    assert_allclose(belief.project(C[0]).var, C[0] @ cov @ C[0])


def test_projecting_by_a_sparse_matrix_with_repeated_entries():
    C = sp.csr_array(([1.0, 2.0, -3.0], [1, 1, 0], [0, 3]), shape=(1, 2))
    assert_allclose(ps.Gaussian([0, 0], [1, 2]).project(C).var, 9 * 1 + 9 * 2)
    assert C.data.tolist() == [1, 2, -3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda obs: ps.Gaussian([0, 0], [1, -1]), "negative variance"),
        (lambda obs: ps.Gaussian([0, 0], [[1, 1], [0, 1]]), "cov is not symmetric"),
        (lambda obs: ps.Gaussian([0, 0], [[1, 2], [2, 1]]).sample(), "not positive semi-definite"),
        (lambda obs: ps.Gaussian([0, 0], np.eye(3)), "cov has shape"),
        (lambda obs: ps.Gaussian([0, 0], 1).interval(95), "between 0 and 1"),
        (lambda obs: ps.matrix_posterior(obs, alpha=-1), "alpha must be positive"),
        (lambda obs: ps.inverse_posterior(obs, alpha=0), "alpha must be positive"),
        (lambda obs: ps.matrix_posterior(obs.solution), "obs must come from"),
        (lambda obs: ps.matrix_posterior(obs).var(4, 0), "out of range"),
        (lambda obs: ps.solution_posterior(obs, ps.Gaussian([0, 0], 1)), "2 entries"),
        (lambda obs: ps.Observations(np.eye(2), np.tril(np.ones((2, 2))), [1, 1]), "not symmetric"),
        (lambda obs: ps.MatrixGaussian(0, 1).var(0, 0), "size is unknown"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(ps.observe(T(4), np.arange(4)))
