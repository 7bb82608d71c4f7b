"""
Raising a beam's lowest frequency
=================================

A square cantilever bends as easily up as sideways, so its lowest frequency is a double one, and has
no gradient. A smooth minimum of the lowest few has one, because it treats the copies alike. Here it
moves material along the beam, at constant mass.
"""

import matplotlib.pyplot as plt
import numpy as np
import skfem
from skfem.helpers import dot
from skfem.models.elasticity import lame_parameters, linear_elasticity

import pysolvers as ps

SEGMENTS, LENGTH, MODES, SHARPNESS = 16, 8.0, 2, 20

across = np.linspace(0, 1, 4)
mesh = skfem.MeshHex.init_tensor(np.linspace(0, LENGTH, SEGMENTS + 1), across, across)
element = skfem.ElementVector(skfem.ElementHex1())
whole = skfem.Basis(mesh, element)
free = whole.complement_dofs(whole.get_dofs(lambda x: x[0] == 0))

# %%
# Each segment adds its stiffness and its mass in proportion to its density.

segment_of = (mesh.p[0, mesh.t].mean(axis=0) * SEGMENTS / LENGTH).astype(int)
bases = [
    skfem.Basis(mesh, element, elements=np.flatnonzero(segment_of == s)) for s in range(SEGMENTS)
]
forms = linear_elasticity(*lame_parameters(1e4, 0.3)), skfem.BilinearForm(lambda u, v, _: dot(u, v))
stiffnesses, masses = ([form.assemble(basis)[free][:, free] for basis in bases] for form in forms)


def weighted(parts, density):
    return sum(share * part for share, part in zip(density, parts, strict=True))


def modes_and_gradient(density, guess):
    """Return the lowest modes, and the gradient of the log of (Σ λ^−p)^(−1/p) in the density."""
    K, M = weighted(stiffnesses, density), weighted(masses, density)
    modes = ps.eigenpairs(K, MODES, B=M, v0=guess)
    shares = (modes.values / modes.values[0]) ** -SHARPNESS
    K_bar, M_bar = modes.vjp(values_bar=shares / shares.sum() / modes.values)
    parts = zip(stiffnesses, masses, strict=True)
    return modes, np.array([K_bar.contract(dK) + M_bar.contract(dM) for dK, dM in parts])


density, guess, frequencies = np.ones(SEGMENTS), None, []
for _ in range(25):
    modes, gradient = modes_and_gradient(density, guess)
    frequencies.append(np.sqrt(modes.values[0]) / (2 * np.pi))
    guess = modes.vectors
    density = np.maximum(density * np.exp(gradient - density @ gradient / SEGMENTS), 0.2)
    density /= density.mean()

print(f"The lowest frequency rose from {frequencies[0]:.4f} to {frequencies[-1]:.4f}.")
print(f"It is still double: the clusters are {modes.clusters}.")

# %%

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.plot(frequencies, marker=".")
left.set(xlabel="gradient step", ylabel="lowest frequency")
right.stairs(density, np.linspace(0, LENGTH, SEGMENTS + 1), fill=True)
right.axhline(1, color="black", linestyle=":")
right.set(xlabel="distance from the clamp", ylabel="density")
plt.show()
