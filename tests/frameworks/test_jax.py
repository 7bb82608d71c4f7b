"""What is particular to JAX."""

import threading
import time

import numpy as np
import pytest
from frameworks.adapters import FORMS, adapter
from frameworks.cases import checked_function
from numpy.testing import assert_allclose
from problems import T, T_values, ring

import pysolvers as ps

jax = pytest.importorskip("jax")
test_util = pytest.importorskip("jax.test_util")
sparse = pytest.importorskip("jax.experimental.sparse")
fw, jnp = adapter("jax"), jax.numpy


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("job", "field"), [("eigenpairs", complex), ("solve", float)])
def test_check_grads(job, form, field):
    function, arguments = checked_function(fw, job, form, field)
    test_util.check_grads(
        lambda *arguments: function(*map(jnp.asarray, arguments)), arguments, 2, ("fwd", "rev")
    )


@pytest.mark.parametrize("form", ["csr", "Operator", "LinearOperators"])
def test_jit_of_vmap_of_grad_repeated(form):
    terms, fields = ps.gallery.ising_terms(8), [0.9, 1.0, 1.4]
    second = fw.nest("rr", lambda g: fw.eigenpair(fw.combination(form, terms, [1.0, g]))[0])
    compiled = jax.jit(jax.vmap(second))
    expected = [ps.gallery.ising_exact(8, g).second for g in fields]
    for _ in range(5):
        assert_allclose(compiled(jnp.array(fields)), expected, atol=1e-7)


def test_inside_scan_and_checkpoint():
    def loss(t):
        A = fw.combination("Operator", [T(6)], [t])
        step = jax.checkpoint(lambda x, _: (fw.solve(A, x, rtol=1e-13), None))
        return jax.lax.scan(step, jnp.ones(6), length=3)[0].sum()

    cube = np.linalg.matrix_power(np.linalg.inv(T(6).toarray()), 3).sum()
    assert_allclose(jax.jit(jax.grad(loss))(2.0), -3 * cube / 16)


@pytest.mark.parametrize("form", ["Sparse", "Operator", "LinearCombination"])
def test_descriptions_are_pytrees(form):
    A = fw.combination(form, [T(40)], [fw.array(3.0)])
    gradient = jax.jit(jax.grad(lambda A: fw.eigenpair(A)[0]))(A)
    # The value is homogeneous of degree one in the leaves.
    pairs = zip(jax.tree.leaves(A), jax.tree.leaves(gradient), strict=True)
    assert_allclose(sum(jnp.vdot(*pair) for pair in pairs), 3 * T_values(40)[0])


def test_operator_may_close_over_its_parameters():
    def lowest(t):
        return fw.eigenpair(fw.Operator(lambda v: t * t * (T(9).toarray() @ v), (), 9))[0]

    assert_allclose(jax.jit(jax.hessian(lowest))(3.0), 2 * T_values(9)[0])


@pytest.mark.parametrize("kind", [sparse.BCOO, sparse.BCSR])
def test_padded_sparse_matrix(kind):
    def loss(t):
        return fw.solve(kind.fromdense(t * T(5).toarray(), nse=20), jnp.ones(5)).sum()

    assert_allclose(jax.jit(fw.nest("fr", loss))(1.0), 35, rtol=1e-7)


@pytest.mark.parametrize("form", ["LinearCombination", "LinearOperators", "Operator"])
def test_without_x64(form):
    terms = ps.gallery.ising_terms(8)
    with jax.enable_x64(False):
        second = fw.nest("rr", lambda g: fw.eigenpair(fw.combination(form, terms, [1.0, g]))[0])
        found = jax.jit(second)(1.0)
    assert found.dtype == np.float32
    assert_allclose(found, ps.gallery.ising_exact(8).second, rtol=1e-3)


def lowest_vector(t):
    return fw.eigenpair(jnp.diag(jnp.array([1.0, 1.0, 3.0])) + t * jnp.ones((3, 3)))[1].sum()


def operator(t):
    return fw.combination("Operator", [T(200)], [t + 1])


FAILURES = {
    "eigenpair": (lambda t: fw.eigenpair(operator(t), maxiter=5)[0], "maxiter was reached"),
    "solve": (lambda t: fw.solve(operator(t), jnp.ones(200), maxiter=5), "maxiter was reached"),
    "backward": (
        jax.grad(lambda t: fw.solve(ring(20), t * jnp.ones(20))[0]),
        "null space",
    ),
    "reverse": (jax.grad(lowest_vector), "is repeated"),
    "forward": (fw.forward(lowest_vector), "is repeated"),
    "cut cluster": (
        fw.forward(lambda t: fw.eigenpairs(jnp.diag(jnp.array([1 + t, 1 - t, 3])), 1)[0]),
        "is repeated",
    ),
    "copies": (
        jax.grad(lambda t: fw.eigenpairs(jnp.diag(jnp.array([1 + t, 1, 3])), 2)[0][0]),
        "the loss tells them apart",
    ),
    "second order": (
        jax.hessian(lambda t: fw.eigenpairs(jnp.diag(jnp.array([1, 1, 3])) + t, 2)[0].sum()),
        "only first derivatives",
    ),
    "NaN": (lambda t: fw.eigenpair(jnp.eye(3) / t)[0], "A contains NaN"),
}


@pytest.mark.parametrize(("function", "message"), FAILURES.values(), ids=FAILURES)
def test_failures_are_errors_under_jit(function, message):
    threads = set(threading.enumerate())
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(jax.jit(jax.vmap(function))(jnp.zeros(2)))
    time.sleep(0.05)
    assert not [t for t in set(threading.enumerate()) - threads if "pysolvers" in t.name]


def test_compiled_function_works_after_a_failure():
    compiled = jax.jit(lambda t: fw.eigenpair(fw.combination("Operator", [T(9)], [t]))[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match="NaN"):
        compiled(np.nan).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="NaN"):
        compiled(np.inf).block_until_ready()
    assert_allclose(compiled(2.0), 2 * T_values(9)[0])
