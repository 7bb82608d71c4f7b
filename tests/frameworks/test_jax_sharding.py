"""JAX on several devices, in a process of its own because the device count is fixed at start-up."""

import subprocess
import sys

import pytest

pytest.importorskip("jax")

COMPARE_WITH_DENSE = """
import sys, jax, jax.numpy as jnp, numpy as np, pysolvers as ps, pysolvers.jax as pj
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
T, shared = ps.gallery.poisson(8).toarray(), jnp.linspace(1, 2, 8)
build = {
    "dense": lambda p: T + jnp.diag(p),
    "Operator": lambda p: pj.Operator(lambda v, p: T @ v + p * v, (p,), 8),
    "LinearCombination": lambda p: pj.LinearCombination([T, *map(np.diag, np.eye(8))], [1.0, *p]),
}[sys.argv[1]]

def compute_loss(p):
    values, vectors = pj.eigenpairs(build(p), 2)
    x, y = (pj.solve(build(q), b, rtol=1e-13) for q, b in ((p, shared), (shared, p)))
    return values.sum() + vectors[0, 0] ** 2 + x @ y

def compute_dense_loss(p):
    values, vectors = jnp.linalg.eigh(T + jnp.diag(p))
    x, y = (jnp.linalg.solve(T + jnp.diag(q), b) for q, b in ((p, shared), (shared, p)))
    return values[:2].sum() + vectors[0, 0] ** 2 + x @ y

batch = jnp.linspace(3, 5, 16).reshape(2, 8)
expected = np.asarray(jax.vmap(jax.grad(compute_dense_loss))(batch))
mesh = jax.make_mesh((2,), ("x",), axis_types=(getattr(AxisType, sys.argv[2]),))
batch = jax.device_put(batch, NamedSharding(mesh, P("x")))

def map_shards(function):
    return jax.shard_map(lambda p: function(p[0])[None], in_specs=P("x"), out_specs=P("x"))

with jax.set_mesh(mesh):
    for compute_gradient in (
        jax.vmap(jax.grad(compute_loss)),
        map_shards(jax.grad(compute_loss)),
        jax.grad(lambda batch: map_shards(compute_loss)(batch).sum()),
    ):
        np.testing.assert_allclose(jax.jit(compute_gradient)(batch), expected, atol=1e-9)
"""


@pytest.mark.parametrize("form", ["dense", "Operator", "LinearCombination"])
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_gradients_on_two_devices(form, axis_type, tmp_path):
    command = [sys.executable, "-c", COMPARE_WITH_DENSE, form, axis_type]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
