"""
An inverse Schrödinger problem
==============================

Which potential V makes a given ψ the ground state of
−ψ″ + Vψ = Eψ? Here L-BFGS finds it, with every grid value of V as an
unknown. Each gradient costs one linear solve beyond the eigenproblem.
"""

# %%
# The grid is periodic. The potential adds to the diagonal of a sparse matrix, whose stored values
# are an ordinary tensor.
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
import torch

from pysolvers.torch import Sparse, eigenpair

POINTS = 200

x, spacing = np.linspace(-1, 1, POINTS, endpoint=False, retstep=True)
shift = sp.eye_array(POINTS, k=1) + sp.eye_array(POINTS, k=1 - POINTS)
kinetic = sp.coo_array((2 * sp.eye_array(POINTS) - shift - shift.T) / spacing**2)
diagonal = torch.tensor(np.flatnonzero(kinetic.row == kinetic.col))


def ground_state(potential):
    values = torch.tensor(kinetic.data).index_add(0, diagonal, potential)
    return eigenpair(Sparse(kinetic, values))[1]


target = torch.tensor(np.exp(0.6 * np.sin(np.pi * x) + 0.4 * np.cos(3 * np.pi * x)))
target /= target.norm()

# %%
# Start from a flat potential. An eigenvector's sign follows a fixed rule, under which this ground
# state is always positive, so it can be compared with the target directly.
potential = torch.zeros(POINTS, dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.LBFGS(
    [potential], max_iter=300, tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe"
)
misfits = []


def closure():
    optimizer.zero_grad()
    misfit = (ground_state(potential) - target).norm()
    misfits.append(misfit.item())
    # PyTorch's L-BFGS stops learning the curvature of a loss that is tiny.
    loss = 1e8 * misfit**2
    loss.backward()
    return loss


optimizer.step(closure)
potential = potential.detach()

# %%
# The exact answer is V = E + ψ″/ψ, for any constant E.
exact = -(kinetic @ target.numpy()) / target.numpy()
exact, fitted = exact - exact.mean(), (potential - potential.mean()).numpy()
error = np.abs(fitted - exact).max() / np.ptp(exact)
print(f"misfit {misfits[-1]:.0e} after {len(misfits)} gradients; relative error in V {error:.0e}")

figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
scale = spacing**-0.5
axes[0].plot(x, scale * target, linewidth=4, color="lightgrey", label="target")
axes[0].plot(x, scale * ground_state(potential), label="fitted")
axes[0].set(xlabel="$x$", ylabel=r"$\psi$", title="Ground state")
axes[1].plot(x, exact, linewidth=4, color="lightgrey", label="exact")
axes[1].plot(x, fitted, label="fitted")
axes[1].set(xlabel="$x$", ylabel="$V$", title="Potential")
axes[2].semilogy(misfits)
axes[2].set(xlabel="gradients taken", ylabel="misfit of the state", title="Convergence")
for ax in axes[:2]:
    ax.margins(y=0.25)
    ax.legend(loc="upper center", ncols=2)
plt.show()
