"""
Gaussian-process regression from an unfinished solve
====================================================

The predictive mean is k(t, X)K⁻¹y. If the solve for K⁻¹y stops early, the mean is wrong by an
amount that the usual variance leaves out. Here the variance includes it.
"""

# %%
# Data, and the exact answer by Cholesky
# --------------------------------------
import matplotlib.pyplot as plt
import numpy as np
import scipy.linalg

import pysolvers as ps
from pysolvers import plots

rng = np.random.default_rng(0)
n, noise = 1000, 0.01
inputs, tests = rng.uniform(0, 10, n), np.linspace(0, 10, 200)
y = np.sin(2 * inputs) + 0.5 * np.sin(5 * inputs) + np.sqrt(noise) * rng.standard_normal(n)

joint = ps.gallery.kernel(np.concatenate([inputs, tests]), "matern52", length=0.6)
K, cross = joint[:n, :n] + noise * np.eye(n), joint[n:, :n]

cholesky = scipy.linalg.cho_factor(K)
exact_mean = cross @ scipy.linalg.cho_solve(cholesky, y)
exact_var = 1 - np.sum(cross.T * scipy.linalg.cho_solve(cholesky, cross.T), axis=0)

# %%
# The model's own variance
# ------------------------
# It is k(t, t) − k(t, X)K⁻¹k(X, t), and does not depend on y. One solve with a column for each
# test point finds it.
weights = ps.solve(K, cross.T, M="lowrank", rtol=1e-6).x
model_var = 1 - np.sum(cross.T * weights, axis=0)

# %%
# The solver's share
# ------------------
# Projecting the posterior over K⁻¹y gives one over the predictive mean. The noise variance bounds
# K's eigenvalues from below, so there is a guarantee as well: no prediction is further from
# Cholesky's than √k(t, t) times ``error_bound``, and here k(t, t) = 1.
figure, axes = plt.subplots(1, 2, figsize=(10, 3.5), sharey=True, layout="constrained")
results = {}
for ax, steps in zip(axes, (35, 150), strict=True):
    sol = ps.solve(K, y, M=None, maxiter=steps, strict=False)
    belief = sol.posterior(lambda_min=noise)
    mean = belief.project(cross)
    prediction = ps.Gaussian(mean.mean, model_var + mean.var)
    results[steps] = belief, prediction

    gap = np.abs(mean.mean - exact_mean)
    print(
        f"{steps} steps: off by up to {gap.max():.2g} (bound {belief.error_bound:.2g}). Cholesky's "
        f"mean is inside {np.mean(gap < 1.96 * prediction.std):.0%} of the intervals, or "
        f"{np.mean(gap < 1.96 * np.sqrt(model_var)):.0%} without the solver's share."
    )
    plots.intervals(prediction, exact_mean, positions=tests, ax=ax)
    ax.set(title=f"After {steps} steps", xlabel="t", ylabel="f(t)")

plt.show()
