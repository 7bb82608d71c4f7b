"""
What CG learns about the matrix
===============================

Each step s of CG comes with y = As, which is data about A. This tour shows what a Gaussian belief
over A makes of that data, and why the choice of its covariance factor W₀ matters.
"""

# %%
# K large eigenvalues take about K steps
# --------------------------------------
# Five eigenvalues stand far above a tight cluster. CG spends about a step on each, and then the
# error falls fast. By then the posterior mean A_M has all five.
import matplotlib.pyplot as plt
import numpy as np

import pysolvers as ps

n, large = 200, np.array([1000.0, 700, 400, 200, 100])
A = ps.gallery.spectrum(np.concatenate([large, np.linspace(1, 1.1, n - len(large))]))
b = np.random.default_rng(0).standard_normal(n)
exact, identity = np.linalg.solve(A, b), np.eye(n)

counts, errors, captured = np.arange(1, 10), [], []
for count in counts:
    obs = ps.observe(A, b, maxiter=count)
    error = obs.solution.x - exact
    errors.append(np.sqrt(error @ A @ error / (exact @ b)))
    captured.append(np.linalg.eigvalsh(ps.matrix_posterior(obs).mean @ identity)[::-1][:5])

figure, axes = plt.subplots(1, 2, figsize=(8, 3.3), layout="constrained")
axes[0].semilogy(counts, errors, "o-")
axes[0].set(xlabel="steps", ylabel="relative A-norm error", title="Five steps, then the cluster")
axes[1].hlines(large, 1, counts[-1], colors="0.7", linestyles=":")
axes[1].plot(counts, captured, "o-")
axes[1].set(xlabel="steps", ylabel="eigenvalue", title="The five largest of $A_M$")

# %%
# W₀ = A is calibrated on the diagonal, and cautious off it
# ---------------------------------------------------------
# Under a prior of mean zero, an entry's squared error is Aᵢⱼ² and its variance is
# ½(AᵢᵢAⱼⱼ + Aᵢⱼ²). They are equal for i = j, and definiteness makes the variance the larger
# elsewhere. After conditioning the same holds, with A − A_M in place of A.
obs = ps.observe(A, b, maxiter=3)
i, j = np.indices((n, n))
prior = ps.MatrixGaussian(0.0, A)
ratios = {
    name: (A - belief.mean @ identity) ** 2 / belief.var(i, j)
    for name, belief in (("prior", prior), ("posterior", prior.condition(obs)))
}
figure, ax = plt.subplots(figsize=(5, 3.3), layout="constrained")
for where, label in ((i != j, "off the diagonal"), (i == j, "on it")):
    values = ratios["posterior"][where]
    shares = np.full(len(values), 1 / len(values))
    ax.hist(values, np.linspace(-0.025, 1.025, 22), weights=shares, label=label, alpha=0.8)
ax.set(xlabel="squared error / variance", ylabel="share of entries", title="$W_0 = A$")
ax.legend(loc="upper center")

# %%
# W₀ = A_M leaves no variance
# ---------------------------
# A is the unknown, so it cannot serve as W₀. Its estimate A_M gives the same mean, but it has no
# extent outside what was observed, so it claims that nothing is left to learn.
# ``matrix_posterior`` gives the unobserved directions a scale ω instead.
post = ps.matrix_posterior(obs)
A_M = post.mean @ identity
collapsed = ps.MatrixGaussian(0.0, A_M).condition(obs)

true_error = np.linalg.norm(A - A_M)
claimed_by_A_M, claimed_by_omega = (np.sqrt(p.var(i, j).sum()) for p in (collapsed, post))
print(f"‖A − A_M‖ is {true_error:.3g}")
print(f"W₀ = A_M claims {claimed_by_A_M:.1g}, and omega='auto' claims {claimed_by_omega:.3g}")

plt.show()
