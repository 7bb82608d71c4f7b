"""
Which edges hold a graph together
=================================

A graph's algebraic connectivity is the second eigenvalue of its Laplacian. One ``vjp`` gives its
sensitivity to the weight of every edge. The few edges that bridge the communities stand out.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from matplotlib.collections import LineCollection
from scipy.sparse.csgraph import laplacian
from scipy.spatial import KDTree

import pysolvers as ps

rng = np.random.default_rng(3)
centres = np.array([[0, 0], [4.2, 0.8], [8.4, -0.4]])
points = (centres[:, None] + rng.standard_normal((3, 250, 2))).reshape(-1, 2)
n = len(points)
neighbours = KDTree(points).query(points, 7)[1][:, 1:]
links = sp.csr_array((np.ones(neighbours.size), (np.repeat(np.arange(n), 6), neighbours.ravel())))
weights = links.maximum(links.T)

# %%
# The weight of edge (i, j) adds to two diagonal entries of L, and takes from two others.

L = laplacian(weights).tocsr()
lowest = ps.eigenpairs(L, 2)
L_bar = lowest.vjp(values_bar=[0, 1]).on_pattern(L)
i, j = sp.triu(weights).tocoo().coords
sensitivity = L_bar[i, i] + L_bar[j, j] - L_bar[i, j] - L_bar[j, i]

# %%
# A finite difference checks the most important edge.

top, step = sensitivity.argmax(), 1e-6
edge = sp.csr_array(([1.0, 1.0], ([i[top], j[top]], [j[top], i[top]])), shape=(n, n))
after, before = (ps.eigenpairs(L + h * laplacian(edge), 2).values[1] for h in (step, -step))
difference = (after - before) / (2 * step)
print(f"Connectivity {lowest.values[1]:.6f}")
print(f"Edge ({i[top]}, {j[top]}): {sensitivity[top]:.6e}, and {difference:.6e} by differences")

# %%

figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
order = sensitivity.argsort()
lines = LineCollection(np.stack([points[i], points[j]], axis=1)[order], cmap="plasma_r")
lines.set(array=sensitivity[order], linewidth=0.5 + 3 * sensitivity[order] / sensitivity.max())
axes.add_collection(lines)
axes.scatter(*points.T, s=3, color="black", zorder=2)
axes.set(aspect="equal", xticks=[], yticks=[])
figure.colorbar(lines, label="d(connectivity) / d(weight)")
plt.show()
