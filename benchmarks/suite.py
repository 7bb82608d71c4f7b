"""Time and peak memory of each public function, at a small and a large size."""

import functools

import numpy as np
from scipy.sparse.linalg import aslinearoperator

import pysolvers as ps

SIDES = {"small": 8, "large": 32}


class Problem:
    """A 3-D grid, and results on it that are computed when a benchmark first asks for them."""

    def __init__(self, side):
        self.side, self.n = side, side**3
        self.A = ps.gallery.poisson((side,) * 3, contrast=10)
        self.block = np.random.default_rng(0).standard_normal((self.n, 12))
        self.b = self.block[:, 0].copy()

    sol = functools.cached_property(lambda p: ps.solve(p.A, p.b, rtol=1e-4))
    obs = functools.cached_property(lambda p: ps.observe(p.A, p.b, maxiter=40))
    eig = functools.cached_property(lambda p: ps.eigenpair(p.A))
    eigs = functools.cached_property(lambda p: ps.eigenpairs(p.A, 5))
    A_bar = functools.cached_property(lambda p: p.eig.vjp(1.0))
    kernel = functools.cached_property(
        lambda p: ps.gallery.kernel(p.block[: p.n // 16, :2], noise=0.01)
    )


CALLS = {
    "cg": lambda p: ps.cg(p.A, p.b),
    "cg, operator": lambda p: ps.cg(aslinearoperator(p.A), p.b),
    "solve": lambda p: ps.solve(p.A, p.b),
    "solve, 12 columns": lambda p: ps.solve(p.A, p.block),
    "solve, dense": lambda p: ps.solve(p.kernel, p.b[: len(p.kernel)]),
    "solve, ichol": lambda p: ps.solve(p.A, p.b, M="ichol"),
    "preconditioner, lowrank": lambda p: ps.preconditioner(p.kernel, "lowrank"),
    "Solution.posterior": lambda p: p.sol.posterior().std,
    "Solution.vjp": lambda p: p.sol.vjp(p.b),
    "Solution.jvp": lambda p: p.sol.jvp(p.A),
    "observe": lambda p: ps.observe(p.A, p.b, maxiter=40),
    "Observations": lambda p: ps.Observations(p.obs.S, p.obs.Y, p.b),
    "matrix_posterior": lambda p: ps.matrix_posterior(p.obs).apply(p.b).std,
    "inverse_posterior": lambda p: ps.inverse_posterior(p.obs).apply(p.b).sample(4, 0),
    "MatrixGaussian": lambda p: ps.MatrixGaussian(1.0, p.A).condition(p.obs).var(0, 1),
    "solution_posterior": lambda p: ps.solution_posterior(p.obs, ps.induced_prior(p.b, 1, 1)).std,
    "eigenpair": lambda p: ps.eigenpair(p.A),
    "eigenpairs": lambda p: ps.eigenpairs(p.A, 10),
    "Eigenpair.vjp": lambda p: p.eig.vjp(1.0, p.b),
    "Eigenpair.jvp": lambda p: p.eig.jvp(p.A @ p.A),
    "Eigenpairs.vjp": lambda p: p.eigs.vjp(1.0, p.block[:, :5]),
    "on_pattern": lambda p: p.A_bar.on_pattern(p.A),
    "implicit_vjp": lambda p: ps.implicit_vjp(aslinearoperator(p.A), p.block, p.b),
    "lanczos": lambda p: ps.lanczos(p.A, p.b, 40),
    "solve_tridiagonal": lambda p: ps.solve_tridiagonal(np.full(p.n, 3), np.ones(p.n - 1), p.b),
    "gallery": lambda p: ps.gallery.poisson((p.side,) * 3),
}


class Public:
    params = (list(CALLS), list(SIDES))
    param_names = ("call", "size")

    def setup(self, call, size):
        problem = Problem(SIDES[size])
        # The results that a call starts from are not part of its time.
        for name in set(CALLS[call].__code__.co_names) & set(vars(Problem)):
            getattr(problem, name)
        self.call = functools.partial(CALLS[call], problem)

    def time_call(self, call, size):
        self.call()

    def peakmem_call(self, call, size):
        self.call()


def timeraw_import():
    return "import pysolvers"
