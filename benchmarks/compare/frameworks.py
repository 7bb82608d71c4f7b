"""Derivatives of eigenpairs through PyTorch and JAX, against the other ways to get them.

    python benchmarks/compare/frameworks.py [ising] [dense] [--sites 16 18] [--rounds 3]

The contenders of a table take turns, and each one's best time is reported. Every answer is checked
against the same bound. A row that names a tolerance uses the loosest power of ten that meets the
bound, and the other rows use their defaults. Peers that are not installed are left out.
"""

import argparse
import functools
import importlib.util
import time
import warnings

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg, eigsh

import pysolvers as ps

BOUND = 1e-7
FIELD = 1.0
# Seconds: for the last contender's idle threads to stop spinning, and for each to repeat its job.
SETTLE, TURN = 0.2, 0.3


def installed(name):
    return importlib.util.find_spec(name) is not None


def by_hand(terms, tolerance):
    """E″ = −2bᵀ(H − E)⁺b, where b is the part of (dH/dg)x that is orthogonal to x."""
    coupling, field = terms
    H = coupling + FIELD * field
    start = np.random.default_rng(0).standard_normal(H.shape[0])
    (energy,), vectors = eigsh(H, 1, which="SA", tol=tolerance, v0=start)
    x = vectors[:, 0]
    b = field @ x
    b -= x * (x @ b)
    deflated = LinearOperator(H.shape, lambda v: H @ v - energy * v + x * (x @ v), dtype=float)
    # The error in bᵀy is quadratic in the residual.
    y, _ = cg(deflated, b, rtol=max(tolerance, np.finfo(float).eps) ** 0.5)
    return energy, -2 * b @ y


def flipped(v, xp):
    """Σσˣv without a matrix, in PyTorch or JAX."""
    sites = len(v).bit_length() - 1
    return sum(xp.flip(v.reshape(-1, 2, 2**site), (1,)).reshape(-1) for site in range(sites))


def twice_by_torch(energy_of):
    import torch

    g = torch.tensor(FIELD, dtype=torch.float64, requires_grad=True)
    energy = energy_of(g)
    (first,) = torch.autograd.grad(energy, g, create_graph=True)
    return energy.item(), torch.autograd.grad(first, g)[0].item()


def energies(api, xp, terms, rtol=None):
    """Return E(g) for each way to describe the chain."""
    diagonal = xp.asarray(terms[0].diagonal())

    def matvec(v, g):
        return diagonal * v - g * flipped(v, xp)

    def lowest(A):
        return api.eigenpair(A, rtol=rtol)[0]

    return {
        "LinearCombination": lambda g: lowest(api.LinearCombination(terms, [1.0, g])),
        "Operator": lambda g: lowest(api.Operator(matvec, (g,), len(diagonal))),
    }


def torch_jobs(terms, error):
    import torch

    import pysolvers.torch

    def at(rtol):
        energy = energies(pysolvers.torch, torch, terms, rtol)["LinearCombination"]
        return lambda: twice_by_torch(energy)

    return loosest("pysolvers.torch, LinearCombination", at, error) | {
        f"pysolvers.torch, {form}": functools.partial(twice_by_torch, energy)
        for form, energy in energies(pysolvers.torch, torch, terms).items()
    }


def jax_jobs(terms):
    import jax

    import pysolvers.jax

    def job(energy):
        twice = jax.jit(lambda g: jax.jvp(jax.value_and_grad(energy), (g,), (1.0,)))

        def run():
            (value, _), (_, second) = twice(FIELD)
            return float(value), float(second)

        return run

    forms = energies(pysolvers.jax, jax.numpy, terms)
    return {f"pysolvers.jax, {form}, jit": job(energy) for form, energy in forms.items()}


def by_xitorch(terms, tolerance):
    import torch
    import xitorch
    from xitorch.linalg import symeig

    diagonal = torch.asarray(terms[0].diagonal())
    n, sites = len(diagonal), len(diagonal).bit_length() - 1

    class Chain(xitorch.LinearOperator):
        def __init__(self, g):
            super().__init__((n, n), is_hermitian=True, dtype=g.dtype)
            self.g = g

        def _mv(self, v):
            flips = (v.reshape(-1, 2, 2**site).flip(1).reshape(v.shape) for site in range(sites))
            return diagonal * v - self.g * sum(flips)

        def _getparamnames(self, prefix=""):
            return [prefix + "g"]

    backward = {"method": "cg", "rtol": tolerance**0.5, "atol": 0.0, "posdef": True}
    with warnings.catch_warnings(action="ignore"):
        return twice_by_torch(
            lambda g: symeig(
                Chain(g), 1, method="davidson", min_eps=tolerance, bck_options=backward
            )[0][0]
        )


def loosest(name, job_at, error):
    """Return the job at the first tolerance that is accurate enough, or else at the last."""
    for tolerance in 10.0 ** -np.arange(4, 13):
        if error((job := job_at(tolerance))()) <= BOUND:
            break
    return {f"{name}, tolerance {tolerance:.0e}": job}


def race(jobs, error, rounds):
    """Return each job's least seconds and its error. A first run, which compiles, is not timed."""
    errors = {name: error(job()) for name, job in jobs.items()}
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(SETTLE)
            end = time.perf_counter() + TURN
            while (start := time.perf_counter()) < end:
                job()
                times[name].append(time.perf_counter() - start)
    return {name: (min(times[name]), errors[name]) for name in jobs}


def show(title, results):
    print(f"\n{title}\n\n| Method | ms | Relative to the first | Error |\n|---|---|---|---|")
    base, _ = next(iter(results.values()))
    for name, (seconds, error) in results.items():
        note = "" if error <= BOUND else f" (misses {BOUND:.0e})"
        shown = f"{1e3 * seconds:,.{2 if seconds < 0.01 else 0}f}"
        print(f"| {name} | {shown} | {seconds / base:.2f} | {error:.0e}{note} |")


def ising(sites, rounds):
    terms, exact = ps.gallery.ising_terms(sites), ps.gallery.ising_exact(sites, FIELD)

    def error(found):
        return np.abs(np.subtract(found, (exact.energy, exact.second))).max()

    def peer(run):
        return lambda tolerance: functools.partial(run, terms, tolerance)

    jobs = torch_jobs(terms, error) if installed("torch") else {}
    jobs |= jax_jobs(terms) if installed("jax") else {}
    jobs |= loosest("SciPy's eigsh and cg by hand", peer(by_hand), error)
    jobs["SciPy's eigsh and cg by hand"] = peer(by_hand)(0.0)
    if installed("xitorch") and sites <= 16:  # beyond, it would take most of the run
        jobs |= loosest("xitorch, Davidson", peer(by_xitorch), error)
    show(f"E and E″ of the Ising chain, {sites} sites, g = {FIELD}", race(jobs, error, rounds))


def dense(n, rounds):
    rng = np.random.default_rng(0)
    A, c = rng.standard_normal((n, n)), rng.standard_normal(n)
    A = (A + A.T) / 2
    values, vectors = np.linalg.eigh(A)
    x, others = vectors[:, 0], vectors[:, 1:]
    half = np.outer(x - 2 * (c @ x) * others @ (c @ others / (values[1:] - values[0])), x)

    def error(gradient):
        return np.abs(np.asarray(gradient) - (half + half.T) / 2).max()

    def losses(api, xp):
        weights = xp.asarray(c)

        def by_pysolvers(A):
            value, vector = api.eigenpair(A)
            return value + (weights @ vector) ** 2

        def by_eigh(A):
            values, vectors = xp.linalg.eigh((A + A.T) / 2)
            return values[0] + (weights @ vectors[:, 0]) ** 2

        return {api.__name__: by_pysolvers, f"{xp.__name__}.linalg.eigh": by_eigh}

    jobs = {}
    if installed("torch"):
        import torch

        import pysolvers.torch

        leaf = torch.tensor(A, requires_grad=True)
        for name, loss in losses(pysolvers.torch, torch).items():
            jobs[name] = lambda loss=loss: torch.autograd.grad(loss(leaf), leaf)[0]
    if installed("jax"):
        import jax

        import pysolvers.jax

        array = jax.numpy.asarray(A)
        for name, loss in losses(pysolvers.jax, jax.numpy).items():
            gradient = jax.jit(jax.grad(loss))
            jobs[f"{name}, jit"] = lambda gradient=gradient: gradient(array).block_until_ready()
    if jobs:
        title = f"Gradient of α + (cᵀx)² for the lowest pair of a random dense matrix, N = {n}"
        show(title, race(jobs, error, rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=["ising", "dense"], help="ising, dense")
    parser.add_argument("--sites", nargs="+", type=int, default=[16, 18])
    parser.add_argument("--sizes", nargs="+", type=int, default=[10, 100, 300, 1000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if installed("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
    for sites in options.sites if "ising" in options.tables else ():
        ising(sites, options.rounds)
    for n in options.sizes if "dense" in options.tables else ():
        dense(n, options.rounds)


if __name__ == "__main__":
    main()
