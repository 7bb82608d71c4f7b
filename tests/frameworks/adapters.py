"""One interface over both frameworks, so that most tests are written once."""

import functools
import importlib

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

FORMS = ["dense", "coo", "csr", "Sparse", "Operator", "LinearCombination", "LinearOperators"]
# PyTorch's own sparse tensors have no forward mode and no vmap.
TRANSFORMABLE = [form for form in FORMS if form not in ("coo", "csr")]


class Adapter:
    def __init__(self, name):
        self.name, self.api = name, importlib.import_module(f"pysolvers.{name}")

    def __getattr__(self, name):
        return getattr(self.api, name)

    def nest(self, modes, function):
        """Differentiate once for each of the letters "f" and "r", the last one first."""
        for mode in reversed(modes):
            function = (self.forward if mode == "f" else self.grad)(function)
        return function

    def derivative(self, modes, function, t):
        """The same at a real number, compiled in JAX: one operation at a time is slower."""
        return self.numpy(self.jit(self.nest(modes, function))(self.array(t)))

    def with_values(self, form, pattern, values):
        """A matrix with the indices of a CSR `pattern`, and a tensor of values."""
        rows, columns = (self.array(index.astype(np.int64)) for index in pattern.tocoo().coords)
        if form == "Sparse":
            return self.Sparse(pattern, values)
        if form == "Operator":

            def matvec(v, values):
                return self.scatter(values * v[columns], rows, len(v))

            return self.Operator(matvec, (values,), pattern.shape[0])
        if form == "dense":
            n = pattern.shape[0]
            return self.scatter(values, rows * n + columns, n * n).reshape(n, n)
        return self.sparse(form, pattern, values)

    def combination(self, form, terms, weights):
        """Σ weights[i]·terms[i] in any form, for sparse terms."""
        if form == "LinearCombination":
            return self.LinearCombination(terms, weights)
        if form == "LinearOperators":
            return self.LinearCombination([terms[0], *map(aslinearoperator, terms[1:])], weights)
        pattern = sp.csr_array(sum(abs(term) for term in terms))
        pattern.sort_indices()
        places = pattern.tocoo().coords
        parts = [self.array(sp.csr_array(term)[places]) for term in terms]
        values = sum(weight * part for weight, part in zip(weights, parts, strict=True))
        return self.with_values(form, pattern, values)


class Torch(Adapter):
    def __init__(self):
        self.xp = self.torch = pytest.importorskip("torch")
        super().__init__("torch")
        self.vmap, self.hessian = self.torch.func.vmap, self.torch.func.hessian

    def array(self, value):
        return self.torch.tensor(np.asarray(value))

    def numpy(self, tensor):
        return tensor.numpy(force=True)

    def jit(self, function):
        return function

    def grad(self, function):
        return self.torch.func.grad(function)

    def gradient(self, function, x):
        """The gradient by `backward`, with dL = Re(gradientᴴ dx)."""
        x = self.array(x).requires_grad_()
        function(x).backward()
        return self.numpy(x.grad)

    def jvp(self, function, x, dx):
        return self.torch.func.jvp(function, (x,), (dx,))[1]

    def forward(self, function):
        return lambda x: self.jvp(function, x, self.torch.ones_like(x))

    def scatter(self, values, places, n):
        return values.new_zeros(n).index_add(0, places, values)

    def sparse(self, form, pattern, values):
        if form == "coo":
            indices = self.array(np.array(pattern.tocoo().coords))
            return self.torch.sparse_coo_tensor(
                indices, values, pattern.shape, check_invariants=True
            )
        if values.is_complex():
            pytest.skip("PyTorch cannot differentiate the making of a complex CSR tensor")
        indices = map(self.array, (pattern.indptr, pattern.indices))
        return self.torch.sparse_csr_tensor(*indices, values, pattern.shape, check_invariants=True)


class Jax(Adapter):
    def __init__(self):
        self.jax = pytest.importorskip("jax")
        self.jax.config.update("jax_enable_x64", True)
        self.jax.config.update("jax_disable_most_optimizations", True)  # compiling is the cost
        super().__init__("jax")
        self.xp, self.grad, self.jit = self.jax.numpy, self.jax.grad, self.jax.jit
        self.vmap, self.hessian = self.jax.vmap, self.jax.hessian

    def array(self, value):
        return self.xp.asarray(np.asarray(value))

    def numpy(self, array):
        return np.asarray(array)

    def gradient(self, function, x):
        return self.numpy(self.jit(self.grad(function))(self.array(x))).conj()

    def jvp(self, function, x, dx):
        return self.jax.jvp(function, (x,), (dx,))[1]

    def forward(self, function):
        return lambda x: self.jvp(function, x, self.xp.ones_like(x))

    def scatter(self, values, places, n):
        return self.jax.ops.segment_sum(values, places, n)

    def sparse(self, form, pattern, values):
        from jax.experimental import sparse

        if form == "coo":
            indices = self.array(np.array(pattern.tocoo().coords).T)
            return sparse.BCOO((values, indices), shape=pattern.shape)
        indices = map(self.array, (pattern.indices, pattern.indptr))
        return sparse.BCSR((values, *indices), shape=pattern.shape)


@functools.cache
def adapter(name):
    return {"torch": Torch, "jax": Jax}[name]()
