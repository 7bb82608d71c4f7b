"""
Quick start
===========

Solve a system, ask how wrong the answer is, build the three posteriors, and differentiate a ground
state. Each result is printed beside its exact value.

Given the path of a Matrix Market file, the script does the same work on that matrix.
"""

import sys

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh, splu

import pysolvers as ps


def show(label, found, exact):
    print(f"  {label:<46}{found:>20.10g}{exact:>20.10g}")


def heading(title):
    print(f"\n{title:<48}{'pysolvers':>20}{'exact':>20}")


path = sys.argv[1] if len(sys.argv) > 1 else None
A = (
    sp.csr_array(scipy.io.mmread(path, spmatrix=False))
    if path
    else ps.gallery.poisson((60, 60), contrast=10)
)
n, norm = A.shape[0], np.linalg.norm
exact, v = np.random.default_rng(0).standard_normal((2, n))
b = A @ exact

# %%
# A solve that knows its error
# ----------------------------

sol = ps.solve(A, b, rtol=1e-6)
belief, error = sol.posterior(), sol.x - exact
heading(f"{n:,} unknowns, solved in {sol.iterations} steps")
show("x[0]", sol.x[0].real, exact[0])
show("its error, estimated", belief.error_norm, norm(error))
show(
    "its error in the A-norm, estimated", belief.error_energy, abs(np.vdot(error, A @ error)) ** 0.5
)

# %%
# CG's steps as data
# ------------------

obs = ps.observe(A, b, maxiter=min(30, n // 2), rtol=1e-4)
product = ps.matrix_posterior(obs).apply(v)
quotient = ps.inverse_posterior(obs).apply(v)
solution = ps.solution_posterior(obs, ps.Gaussian(np.zeros(n), 1.0))
heading(f"Posteriors after {obs.S.shape[1]} steps")
show("over A: its error on a random v", norm(product.std), norm(product.mean - A @ v))
truth = splu(A.tocsc()).solve(v.astype(b.dtype))
show("over the inverse: its error on v", norm(quotient.std), norm(quotient.mean - truth))
show("over the solution: its norm", norm(solution.mean), norm(exact))

# %%
# A ground state and its derivatives
# ----------------------------------
# ``vjp`` gives the gradient in the whole matrix, and ``contract`` its part along one change.

if path:
    change = sp.diags_array(1.0 * A.diagonal())  # a file may hold integers
    ground = ps.eigenpair(A)
    (value,), vectors = eigsh(A.tocsc(), 1, sigma=0.999 * ground.value, tol=1e-12)
    heading("The lowest eigenpair, beside shift-invert")
    show("eigenvalue", ground.value, value)
    slope = np.vdot(vectors, change @ vectors).real
    show("its derivative as the diagonal grows", ground.vjp(value_bar=1.0).contract(change), slope)

sites, g = 14, 0.9
coupling, field = ps.gallery.ising_terms(sites)
ground = ps.eigenpair(coupling + g * field)
known = ps.gallery.ising_exact(sites, g)
tangent = ground.jvp(field)[1]
heading(f"Ising chain of {sites} sites at g = {g}")
show("E", ground.value, known.energy)
show("dE/dg", ground.vjp(value_bar=1.0).contract(field), known.first)
show("d2E/dg2", ground.vjp(vector_bar=2 * field @ ground.vector).contract(field), known.second)
show("fidelity susceptibility", tangent @ tangent, known.susceptibility)
