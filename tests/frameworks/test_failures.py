"""Repeated eigenvalues, failures to converge and bad input, in both frameworks."""

import numpy as np
import pytest
import scipy.sparse as sp
from frameworks.cases import differences
from numpy.testing import assert_allclose
from problems import T, hermitian, normal, ring
from scipy.sparse.linalg import LinearOperator

import pysolvers as ps


def double(fw, rng, n, dtype=float):
    """Return A(t), whose lowest eigenvalue is double at t = 0, in the framework and in NumPy."""
    A, dA = ps.gallery.spectrum([1, 1, *np.linspace(3, 5, n - 2)], dtype), hermitian(rng, n, dtype)
    return lambda t: fw.array(A) + t * fw.array(dA), lambda t: A + t * dA


@pytest.mark.parametrize("n", [3, 120])
@pytest.mark.parametrize("mode", "rf")
def test_vector_of_a_repeated_eigenvalue(fw, rng, n, mode):
    A, _ = double(fw, rng, n)
    with pytest.raises(ps.DegenerateError, match="k=2"):
        fw.nest(mode, lambda t: fw.eigenpair(A(t))[1].sum())(fw.array(0.0))


@pytest.mark.parametrize("n", [3, 120])
@pytest.mark.parametrize("modes", ["r", "f", "rr", "fr"])
def test_value_of_a_cut_cluster(fw, rng, n, modes):
    A, _ = double(fw, rng, n)
    with pytest.raises(ps.DegenerateError, match="is repeated"):
        fw.nest(modes, lambda t: fw.eigenpairs(A(t), 1)[0][0])(fw.array(0.0))


@pytest.mark.parametrize("n", [3, 120])
@pytest.mark.parametrize("modes", ["rr", "fr", "rf", "ff"])
def test_curvature_of_a_repeated_eigenvalue(fw, rng, n, modes):
    A, _ = double(fw, rng, n)
    with pytest.raises(ps.DegenerateError, match="is repeated"):
        fw.nest(modes, lambda t: fw.eigenpair(A(t))[0])(fw.array(0.0))


@pytest.mark.parametrize("part", [0, 1], ids=["value", "vector"])
def test_loss_that_tells_copies_apart(fw, rng, part):
    A, _ = double(fw, rng, 3)
    with pytest.raises(ps.DegenerateError, match="tells them apart"):
        fw.grad(lambda t: fw.eigenpairs(A(t), 2)[part][..., 0].sum())(fw.array(0.0))


@pytest.mark.parametrize("n", [3, 120])
def test_whole_eigenspace_has_one_derivative(fw, rng, n):
    (A, plain), C = double(fw, rng, n, complex), normal(rng, (n, n), complex)

    def of(values, X, C):
        return (values**2).sum() + (C * (X @ X.conj().T)).real.sum()

    def loss(t):
        return of(*fw.eigenpairs(A(t), 2), fw.array(C))

    def reference(t):
        values, X = np.linalg.eigh(plain(t))
        return of(values[:2], X[:, :2], C)

    zero, expected = fw.array(0.0), differences(reference, 0.0, 1e-3)[1]
    assert_allclose(float(fw.nest("r", loss)(zero)), expected, rtol=1e-8)
    for modes in "f", "rr", "fr", "rf", "ff":
        with pytest.raises(ps.DegenerateError, match=r"only first derivatives|tangent splits"):
            fw.nest(modes, loss)(zero)


@pytest.mark.parametrize("mode", "rf")
def test_matrix_function_at_a_repeated_eigenvalue_is_refused(fw, mode):
    def compute_entry(t):
        coupling = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
        values, X = fw.eigenpairs(fw.array(np.diag([2.0, 2, 5])) + t * fw.array(coupling), 3)
        return ((X * values**3) @ X.T)[0, 1]

    with pytest.raises(ps.DegenerateError, match="copies of 2"):
        fw.nest(mode, compute_entry)(fw.array(0.0))


@pytest.mark.parametrize("mode", "rf")
def test_tangent_that_keeps_a_cluster_together(fw, mode):
    def compute_entry(t):
        coupling = np.array([[1.0, 0, 1], [0, 1, 0], [1, 0, 0]])
        values, X = fw.eigenpairs(fw.array(np.diag([1.0, 1, 3])) + t * fw.array(coupling), 2)
        return (X @ X.T)[0, 2] + values.sum()

    assert_allclose(float(fw.nest(mode, compute_entry)(fw.array(0.0))), 1.5)
    with pytest.raises(ps.DegenerateError, match="only first derivatives"):
        fw.nest(2 * mode, compute_entry)(fw.array(0.0))


def test_repeats_elsewhere_do_no_harm(fw):
    def top(t):
        coupling = fw.array(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]]))
        return fw.eigenpair(fw.array(np.diag([5.0, 2, 2])) + t * coupling, "largest")

    zero = fw.array(0.0)
    assert_allclose(fw.numpy(fw.forward(lambda t: top(t)[1])(zero)), [0, 1 / 3, 0], atol=1e-15)
    assert_allclose(float(fw.nest("rr", lambda t: top(t)[0])(zero)), 2 / 3)


@pytest.mark.parametrize("form", ["Sparse", "Operator"])
def test_no_convergence(fw, form):
    A = fw.combination(form, [T(200)], [1.0])
    with pytest.raises(ps.ConvergenceError, match="maxiter") as caught:
        fw.eigenpair(A, maxiter=5, preconditioner=None)
    assert not caught.value.result.converged
    with pytest.raises(ps.ConvergenceError, match="maxiter"):
        fw.solve(A, fw.array(np.ones(200)), maxiter=5, M=None)


@pytest.mark.parametrize("form", ["Sparse", "Operator"])
@pytest.mark.parametrize("mode", "rf")
@pytest.mark.parametrize(
    ("matrix", "error", "message"),
    [
        (ring(20), ps.DegenerateError, "null space"),
        (sp.csr_array([[0.0, 1], [1, 0]]), ps.ConvergenceError, "the solve for the derivative"),
    ],
)
def test_no_convergence_for_the_derivative(fw, form, mode, matrix, error, message):
    A, c = fw.combination(form, [matrix], [1.0]), fw.array(np.eye(matrix.shape[0])[0])
    with pytest.raises(error, match=message):
        # The first solve has b = 0, while CG cannot solve for c.
        fw.nest(mode, lambda t: fw.solve(A, t * c) @ c)(fw.array(0.0))


def test_exception_in_an_operator(fw):
    def broken(vector):
        raise KeyError("mine")

    term = LinearOperator((50, 50), broken, dtype=float)
    with pytest.raises(KeyError, match="mine"):
        fw.eigenpair(fw.LinearCombination([term], [fw.array(1.0)]))


def test_overflowed_cotangent_is_passed_on(fw):
    """Loss scaling looks for gradients that are not finite."""
    gradient = fw.gradient(lambda b: fw.solve(T(5), b).sum() * np.inf, np.ones(5))
    assert np.isnan(gradient).all()


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_term_changed_before_the_backward_pass(fw, kind):
    term = kind(T(6).toarray())

    def loss(t):
        pair = fw.eigenpair(fw.LinearCombination([np.diag(np.arange(6.0)), term], [1.0, t]))
        (term.data if sp.issparse(term) else term)[:] *= 2
        return pair[1].sum()

    with pytest.raises(ValueError, match="term 1 of A was changed"):
        fw.grad(loss)(fw.array(1.0))


BAD_CALLS = {
    "not symmetric": lambda fw: fw.eigenpair(fw.array(np.triu(np.ones((3, 3))))),
    "must be square": lambda fw: fw.eigenpair(fw.array(np.ones((3, 2)))),
    "Use vmap": lambda fw: fw.eigenpair(fw.array(np.ones((2, 3, 3)))),
    "B has shape": lambda fw: fw.eigenpair(T(3), B=fw.array(np.eye(2))),
    "b has shape": lambda fw: fw.solve(T(3), fw.array(np.ones(2))),
    "b contains NaN": lambda fw: fw.solve(T(2), fw.array([1.0, np.nan])),
    "only 3 eigenvalues": lambda fw: fw.eigenpairs(T(3), 4),
    "which must be": lambda fw: fw.eigenpair(T(3), "SA"),
    "mass matrix as B=": lambda fw: fw.eigenpair(T(3), M=T(3)),
    "Wrap it in an Operator": lambda fw: fw.eigenpair(lambda v: v),
    "matvec of A returned shape": lambda fw: fw.eigenpair(fw.Operator(lambda v: v[1:], (), 3)),
    "returned complex": lambda fw: fw.eigenpair(fw.Operator(lambda v: 1j * v, (), 3, np.float64)),
    "weights has shape": lambda fw: fw.LinearCombination([T(3)], [1, 2]),
    "not one matrix": lambda fw: fw.LinearCombination(T(3), [1]),
    "term 1 of A has shape": lambda fw: fw.eigenpair(fw.LinearCombination([T(3), T(4)], [1, 1])),
    "weights .* contain NaN": lambda fw: fw.eigenpair(fw.LinearCombination([T(3)], [np.nan])),
    "values has shape": lambda fw: fw.Sparse(T(3), fw.array(np.ones(3))),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input(fw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD_CALLS[message](fw)
