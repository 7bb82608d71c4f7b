"""
A quantum phase transition, from derivatives
============================================

The Ising chain H = −Σ(σᶻᵢσᶻᵢ₊₁ + gσˣᵢ) orders for
g < 1. Its ground energy E looks smooth there, but the transition shows in
E″ and in the fidelity susceptibility χ = ‖dx/dg‖² of the ground
state x. PyTorch finds both for 20 spins, which is a million states, in under 2 GB.
"""

# %%
# The Hamiltonian is a sum of two fixed sparse matrices, and only a weight is differentiated.
# Forward mode over the gradient gives E″ and dx/dg together.
import matplotlib.pyplot as plt
import numpy as np
import torch

import pysolvers as ps
from pysolvers.torch import LinearCombination, eigenpair

SITES = [8, 14, 20]


def responses(terms, g):
    def ground_state(g):
        return eigenpair(LinearCombination(terms, [1.0, g]))

    g = torch.tensor(g, dtype=torch.float64)
    slope_and_state = torch.func.grad(ground_state, has_aux=True)
    _, (curvature, tangent) = torch.func.jvp(slope_and_state, (g,), (torch.ones_like(g),))
    return curvature.item(), (tangent @ tangent).item()


fields = np.linspace(0.7, 1.3, 13)
found = {}
for sites in SITES:
    terms = ps.gallery.ising_terms(sites)
    found[sites] = np.array([responses(terms, g) for g in fields])

# %%
# This chain has an exact solution to compare with.


def exact(sites, fields):
    forms = [ps.gallery.ising_exact(sites, g) for g in fields]
    return np.array([(form.second, form.susceptibility) for form in forms])


error = max(np.abs(found[sites] - exact(sites, fields)).max() for sites in SITES)
print(f"largest error: {error:.0e}")

# %%
# As the chain grows, both peaks sharpen and move toward g = 1.
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
fine = np.linspace(fields[0], fields[-1], 200)
for column, (ax, sign) in enumerate(zip(axes, (-1, 1), strict=True)):
    for sites in SITES:
        (line,) = ax.plot(fine, sign * exact(sites, fine)[:, column] / sites, linewidth=1)
        points = sign * found[sites][:, column] / sites
        ax.plot(fields, points, "o", color=line.get_color(), label=f"{sites} sites")
    ax.axvline(1, color="grey", linestyle=":")
    ax.set_xlabel("transverse field $g$")
axes[0].set(ylabel="$-E''$ per site", title="Curvature of the ground energy")
axes[1].set(ylabel=r"$\chi$ per site", title="Fidelity susceptibility")
axes[1].legend(title="Lines are exact")
plt.show()
