import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import Counted, T, every_form, hermitian, normal, relative, ring, with_phases
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import pysolvers as ps


@every_form
@pytest.mark.parametrize(("which", "index"), [("smallest", 0), ("largest", -1)])
@pytest.mark.parametrize("n", [2, 20, 400])
def test_adjoint_equals_the_full_decomposition(form, which, index, n, rng):
    A, x_bar = hermitian(rng, n), normal(rng, n)
    eig = ps.eigenpair(form(A), which)
    values, U = np.linalg.eigh(A)
    x = U[:, index] * np.sign(U[:, index] @ eig.vector)
    gaps = values - values[index]
    gaps[index] = np.inf
    expected = np.outer(0.7 * x - U @ (U.T @ x_bar / gaps), x)
    assert relative(eig.vjp(0.7, x_bar).toarray(), expected) < 1e-9


def lapack_pairs(A, B, near):
    """Dense pairs that continue `near`, with its real entry kept real."""
    values, vectors = scipy.linalg.eigh(A, B)
    chosen = abs(values - near.values[:, None]).argmin(axis=1)
    sizes = abs(near.vectors)
    pivots = vectors[(sizes >= 0.7391 * sizes.max(axis=0)).argmax(axis=0), chosen]
    return values[chosen], vectors[:, chosen] * abs(pivots) / pivots


@every_form
@pytest.mark.parametrize("massive", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"which": "smallest"},
        {"which": "largest"},
        {"which": "magnitude"},
        {"sigma": 0.3},
        {"sigma": -30.0},
        {"preconditioner": np.eye(110)},
    ],
    ids=["smallest", "largest", "magnitude", "interior", "exterior", "preconditioned"],
)
def test_match_finite_differences(form, field, massive, options, rng):
    n, k, h = 110, 3, 1e-6
    A, dA, dB = (hermitian(rng, n, field) for _ in range(3))
    B = ps.gallery.spectrum(np.linspace(1, 3, n), field) if massive else np.eye(n)
    dB *= 0.1 * massive
    eigs = ps.eigenpairs(form(A), k, B=form(B) if massive else None, **options)
    ahead, behind = (lapack_pairs(A + t * dA, B + t * dB, eigs) for t in (h, -h))
    d_values, d_vectors = ((a - b) / (2 * h) for a, b in zip(ahead, behind, strict=True))

    tangents = eigs.jvp(form(dA), form(dB) if massive else None)
    assert relative(tangents[0], d_values) < 1e-6
    assert relative(tangents[1], d_vectors) < 1e-6
    values_bar, vectors_bar = normal(rng, k), normal(rng, (n, k), field)
    bars = eigs.vjp(values_bar, vectors_bar)
    change = bars[0].contract(dA) + bars[1].contract(dB) if massive else bars.contract(dA)
    assert_allclose(change, values_bar @ d_values + np.vdot(vectors_bar, d_vectors).real, rtol=1e-6)


def test_a_complex_perturbation_of_a_real_matrix(rng):
    A, dA, x_bar = hermitian(rng, 40), hermitian(rng, 40, complex), normal(rng, (40, 1), complex)
    eigs = ps.eigenpairs(A, 1)
    ahead, behind = (lapack_pairs(A + t * dA, None, eigs)[1] for t in (1e-6, -1e-6))
    tangent = (ahead - behind) / 2e-6
    assert relative(eigs.jvp(dA)[1], tangent) < 1e-6
    assert_allclose(eigs.vjp(0, x_bar).contract(dA), np.vdot(x_bar, tangent).real, rtol=1e-6)


@pytest.mark.parametrize("single", ["float32", "complex64"])
def test_single_precision(single, rng):
    A = with_phases(ps.gallery.poisson((12, 13), contrast=4), single, rng)
    x_bar = normal(rng, 156, single)
    eig = ps.eigenpair(A)
    values, U = np.linalg.eigh(A.toarray().astype(complex))
    x_bar -= eig.vector * np.vdot(eig.vector, x_bar)
    A_bar = eig.vjp(0, x_bar)
    assert A_bar.dtype == single
    expected = U[:, 1:] @ (U[:, 1:].conj().T @ x_bar / (values[0] - values[1:]))
    assert relative(A_bar.left[:, 0], expected) < 1e-3


@pytest.mark.parametrize("sites", [10, 16])
@pytest.mark.parametrize("g", [0.5, 0.6, 0.8, 1.0, 1.2, 1.5])
def test_ising_chain_matches_its_closed_forms(sites, g):
    coupling, field = ps.gallery.ising_terms(sites)
    ground, exact = ps.eigenpair(coupling + g * field), ps.gallery.ising_exact(sites, g)
    slope, tangent = ground.jvp(field)
    curvature = ground.vjp(vector_bar=2 * (field @ ground.vector)).contract(field)
    found = [ground.value, slope, ground.vjp(1.0).contract(field), curvature]
    assert_allclose(
        found, [exact.energy, exact.first, exact.first, exact.second], rtol=0, atol=1e-8
    )
    assert abs(tangent @ tangent - exact.susceptibility) < 1e-6


def test_closed_forms_match_published_values():
    exact = ps.gallery.ising_exact(8, 1.0)
    assert_allclose(exact[:3], [-10.251661790966, -5.125830895483, -6.5851488260927], rtol=1e-12)
    assert_allclose(exact.susceptibility, 1.75)
    ahead, behind = (ps.gallery.ising_exact(8, 1 + h).second for h in (1e-5, -1e-5))
    assert_allclose(exact.third, (ahead - behind) / 2e-5, rtol=1e-7)


@pytest.mark.parametrize("sigma", [None, 1.0])
def test_the_backward_solve_reuses_the_factorisation(sigma, monkeypatch, rng):
    n = 5000
    eigs = ps.eigenpairs(T(n), 2, sigma=sigma)
    monkeypatch.setattr("pysolvers._preconditioners.factors._run_factorization", None)
    x_bar = normal(rng, (n, 2))
    left = eigs.vjp(0, x_bar).left
    projected = x_bar - eigs.vectors * (eigs.vectors * x_bar).sum(axis=0)
    assert relative(eigs.values * left - T(n) @ left, projected) < 1e-8


def test_a_value_alone_needs_no_solve():
    A = Counted(T(300))
    eig = ps.eigenpair(A)
    eig.vjp(1.0)
    assert A.calls == eig.matvecs + 1  # which shows that A is unchanged


def coupling(n, i, j):
    return np.eye(n)[:, [i]] * np.eye(n)[j] + np.eye(n)[:, [j]] * np.eye(n)[i]


@every_form
@pytest.mark.parametrize("padding", [0, 400])
class TestRepeatedEigenvalues:
    def matrix(self, head, padding):
        return np.diag(np.r_[head, np.linspace(3.5, 4, padding)])

    def test_elsewhere_do_no_harm(self, form, padding):
        A = self.matrix([5, 2, 2], padding)
        tangent = ps.eigenpair(form(A), "largest").jvp(coupling(len(A), 0, 1))[1]
        assert_allclose(tangent, np.eye(len(A))[1] / 3, atol=1e-12)

    def test_one_vector_has_no_derivative(self, form, padding, rng):
        A = self.matrix([1, 1, 3], padding)
        eig = ps.eigenpair(form(A))
        with pytest.raises(ps.DegenerateError, match="k=2"):
            eig.vjp(0, normal(rng, len(A)))
        with pytest.raises(ps.DegenerateError, match="k=2"):
            eig.jvp(hermitian(rng, len(A)))

    def test_a_cut_cluster_names_the_k_that_completes_it(self, form, padding):
        eigs = ps.eigenpairs(form(self.matrix([0, 1, 1, 1, 3], padding)), 2)
        assert_allclose(eigs.vjp([1, 0]).toarray()[0, 0], 1)
        with pytest.raises(ps.DegenerateError, match="k=4"):
            eigs.vjp([1, 1])

    def test_a_whole_eigenspace_has_one(self, form, padding, rng):
        A = self.matrix([1, 1, 3], padding)
        eigs, dA = ps.eigenpairs(form(A), 2), coupling(len(A), 0, 2)
        X, dX = eigs.vectors, eigs.jvp(dA)[1]
        assert_allclose((dX @ X.T + X @ dX.T)[0, 2], -0.5)
        assert_allclose(eigs.vjp(0, dA @ X).contract(dA), -0.5)
        for cotangents in (([1, 2], None), (0, normal(rng, X.shape))):
            with pytest.raises(ps.DegenerateError, match="whole eigenspace"):
                eigs.vjp(*cotangents)


def test_a_projector_with_a_mass_matrix(field, rng):
    G = normal(rng, (30, 30), field) / 20 + np.eye(30)
    A, B = G.conj().T @ ring(30) @ G, G.conj().T @ G
    C, dA, dB = (hermitian(rng, 30, field) for _ in range(3))

    def loss(t):
        values, X = scipy.linalg.eigh(A + t * dA, B + t * dB, subset_by_index=(0, 2))
        return np.vdot(X, C @ X).real + values.sum()

    eigs = ps.eigenpairs(A, 3, B=B)
    A_bar, B_bar = eigs.vjp(1.0, 2 * C @ eigs.vectors)
    expected = (loss(1e-7) - loss(-1e-7)) / 2e-7
    assert_allclose(A_bar.contract(dA) + B_bar.contract(dB), expected, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_gradients_scale_with_the_loss(scale, rng):
    eig, x_bar = ps.eigenpair(T(60)), normal(rng, 60)
    assert relative(eig.vjp(scale, scale * x_bar).left / scale, eig.vjp(1, x_bar).left) < 1e-10


class TestLowRank:
    @pytest.mark.parametrize(("which", "mode"), [("smallest", 1), ("largest", 30)])
    @pytest.mark.parametrize(
        "kind", [sp.csr_array, sp.csc_matrix, sp.coo_array, sp.lil_array, np.array]
    )
    def test_on_pattern(self, which, mode, kind):
        A = kind(T(30).toarray())
        x = np.sin(mode * np.pi * np.arange(1, 31) / 31) * np.sqrt(2 / 31)
        gradient = ps.eigenpair(A, which).vjp(1.0).on_pattern(A)
        assert type(gradient) is (sp.csr_array if kind is np.array else kind)
        assert_allclose(gradient.toarray(), np.outer(x, x) * (T(30).toarray() != 0), atol=1e-13)

    def test_on_pattern_counts_duplicates_once(self):
        A = sp.coo_array(([1.0, 1.0, 5.0], ([0, 0, 1], [0, 0, 1])))
        assert_allclose(ps.eigenpair(A).vjp(1.0).on_pattern(A).toarray(), [[1, 0], [0, 0]])

    def test_acts_as_its_dense_form(self, rng):
        left, right, dA = (normal(rng, shape, complex) for shape in [(6, 2), (6, 2), (6, 6)])
        A_bar, matrix = ps.LowRank(left, right), left @ right.conj().T
        for operator, expected in (
            (A_bar, matrix),
            (A_bar.H, matrix.conj().T),
            (A_bar.T, matrix.T),
        ):
            assert_allclose(operator @ dA[0], expected @ dA[0])
        assert_allclose(A_bar.symmetrized().toarray(), (matrix + matrix.conj().T) / 2)
        assert_allclose(A_bar.contract(dA), np.trace(matrix.conj().T @ dA).real)

    def test_a_huge_dense_form_is_refused(self):
        with pytest.raises(MemoryError, match="GiB"):
            ps.LowRank(np.ones((10**7, 1)), np.ones((10**7, 1))).toarray()


class TestImplicit:
    @every_form
    def test_agrees_with_the_eigenpair_adjoint(self, form, rng):
        A, x_bar = hermitian(rng, 30), normal(rng, 30)
        terms = [hermitian(rng, 30) for _ in range(4)]
        eig = ps.eigenpair(A)
        x = eig.vector[:, None]
        df_dx = np.block([[A - eig.value * np.eye(30), -x], [2 * x.T, 0]])
        df_dp = np.vstack([np.hstack([term @ x for term in terms]), np.zeros(4)])
        p_bar = ps.implicit_vjp(form(df_dx), form(df_dp), np.append(x_bar, 0.7))
        assert_allclose(p_bar, [eig.vjp(0.7, x_bar).contract(term) for term in terms], rtol=1e-8)

    @every_form
    def test_matches_dense_algebra(self, form, field, rng):
        J, P = normal(rng, (20, 20), field) + 9 * np.eye(20), normal(rng, (20, 3), field)
        x_bar = 1e-200 * normal(rng, 20, field)
        expected = -np.linalg.solve(J, P).conj().T @ x_bar
        assert_allclose(ps.implicit_vjp(form(J), form(P), x_bar), expected, rtol=1e-9)

    def test_failures(self):
        singular = np.arange(9.0).reshape(3, 3) / 10
        for J in (singular, sp.csr_array(singular), np.zeros((3, 3))):
            with pytest.raises(ps.DegenerateError, match="singular"):
                ps.implicit_vjp(J, np.eye(3), [1, 0, 0])
        with pytest.raises(ps.ConvergenceError):
            ps.implicit_vjp(aslinearoperator(np.diag([0.0, 1, 2])), np.eye(3), [1, 1, 1])
        with pytest.raises(TypeError, match="rmatvec"):
            ps.implicit_vjp(LinearOperator((3, 3), lambda v: v), np.eye(3), [1, 0, 0])


@every_form
def test_jvp_of_a_split_cluster_is_one_sided(form):
    result = ps.eigenpairs(form(np.diag([1.0, 1, 3])), 2)
    assert_allclose(result.jvp(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]]))[0], [-1, 1])


def test_basis_dependent_loss_is_refused_in_an_aligned_eigenspace(dtype):
    result = ps.eigenpairs(np.diag([2, 2, 5]).astype(dtype), 3)
    X, weights = result.vectors, np.zeros((3, 3))
    weights[0, 1] = weights[1, 0] = 0.5
    # The cotangents of the (0, 1) entry of X·log(values)·Xᴴ, whose true derivative is not zero.
    values_bar = (X.conj() * (weights @ X)).sum(axis=0).real / result.values
    with pytest.raises(ps.DegenerateError, match="tells them apart"):
        result.vjp(values_bar, 2 * weights @ X * np.log(result.values))


@pytest.mark.usefixtures("without_dense_fallback")
@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
def test_loose_rtol_does_not_merge_distinct_values(form):
    A = form(ps.gallery.poisson((30, 31)))
    assert len(ps.eigenpairs(A, 6, "largest", rtol=1e-3).clusters) == 6


def test_jvp_refuses_values_within_their_error_bounds():
    A = ps.gallery.poisson((30, 31))
    result = ps.eigenpairs(A, 6, "largest", rtol=1e-3)
    assert np.diff(result.values).min() < 4 * result.residual_norm
    with pytest.raises(ps.DegenerateError, match="tighter rtol"):
        result.jvp(A)


def test_eigenspace_loss_is_accurate_across_a_tiny_gap(rng):
    A, dA, weights = ps.gallery.spectrum([1, 1 + 1e-13, 2, 3, 4]), hermitian(rng, 5), normal(rng, 5)
    values, vectors = np.linalg.eigh(A)
    inside, outside = vectors[:, :2], vectors[:, 2:]
    tangent = outside @ (outside.T @ dA @ inside / (values[:2] - values[2:, None]))
    result = ps.eigenpairs(A, 2)
    actual = result.vjp(0, 2 * weights[:, None] * result.vectors).contract(dA)
    assert_allclose(actual, 2 * np.vdot(weights[:, None] * inside, tangent), rtol=1e-12)


def test_vjp_of_a_rank_one_operator():
    u = np.array([1.0, 2, 3])
    result = ps.eigenpair(aslinearoperator(np.outer(u, u)), "largest")
    x = u / np.linalg.norm(u)
    expected = np.outer(np.eye(3)[0] - x[0] * x, x) / 14
    assert_allclose(result.vjp(0, np.eye(3)[0]).toarray(), expected, atol=1e-15)
