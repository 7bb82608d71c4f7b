"""
A Poisson solve, stopped early
==============================

Heat flows through a plate of patchy conductivity. We stop the solve long before it converges,
and ask how wrong the temperatures still are.
"""

# %%
# The problem, and its exact solution for comparison
# --------------------------------------------------
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp

import pysolvers as ps
from pysolvers import plots

side = 80
A = ps.gallery.poisson((side, side), contrast=100)
ticks = np.arange(1, side + 1) / (side + 1)
y, x = np.meshgrid(ticks, ticks, indexing="ij")


def spot(centre):
    return np.exp(-((x - centre) ** 2 + (y - 0.5) ** 2) / 0.005).ravel()


b = spot(0.25) + 0.6 * spot(0.7)
exact = sp.linalg.spsolve(A.tocsc(), b)

# %%
# Stop early
# ----------
# ``strict=False`` returns the unfinished solve. Its posterior is centred on it.
sol = ps.solve(A, b, M="jacobi", maxiter=45, strict=False)
belief = sol.posterior()
lower, upper = belief.interval(0.95)
true_error = np.linalg.norm(sol.x - exact)
inside = np.mean((lower <= exact) & (exact <= upper))
print(f"error: estimated {belief.error_norm:.3g}, true {true_error:.3g}")
print(f"{inside:.1%} of the entries are inside their 95% interval")

# %%
# Any linear function of the solution has error bars too, such as the mean temperature.
average = belief.project(np.full(side**2, 1 / side**2))
print(f"mean temperature {average.mean[0]:.4f} ± {average.std[0]:.4f}, exactly {exact.mean():.4f}")

# %%
# Pictures
# --------
# On the left is the temperature along the middle of the plate. On the right, the same solve is
# stopped at many points.
middle = sp.eye_array(side, side**2, k=side * (side // 2))
stops = [ps.solve(A, b, M="jacobi", maxiter=steps, strict=False) for steps in range(15, 331, 15)]

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
plots.intervals(belief.project(middle), middle @ exact, positions=ticks, ax=left)
left.set(title=f"Stopped after {sol.iterations} steps", ylabel="temperature", ylim=(-2, 6))
plots.convergence(stops, exact, ax=right)
right.set(title="The error, estimated at each stop")

# %%
# Without look-ahead, the estimate is free but rougher. With it, most of the error has been seen,
# so each entry's error is a little under one standard deviation, and the curve is S-shaped.
ax = plots.calibration([s.posterior() for s in stops], [exact] * len(stops), label="default")
plots.calibration([s.posterior(0) for s in stops], [exact] * len(stops), label="lookahead=0", ax=ax)

# %%
# Stop on the error instead
# -------------------------
accurate = ps.solve(A, b, M="jacobi", error_rtol=1e-3)
reached = np.linalg.norm(accurate.x - exact) / np.linalg.norm(exact)
print(f"asked for a relative error of 1e-3, and reached {reached:.1e}")

plt.show()
