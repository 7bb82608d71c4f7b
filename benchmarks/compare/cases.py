"""The matrices that the comparisons run on."""

import csv
import os
from pathlib import Path

import joblib
import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

import pysolvers as ps

cached = joblib.Memory(Path(__file__).parents[2] / "build" / "matrices", verbose=0).cache


def grid(points, dimensions):
    side = round(points ** (1 / dimensions))
    return ps.gallery.poisson((side,) * dimensions, contrast=10)


@cached
def shuffled_mesh(points, dimensions):
    return ps.gallery.mesh(points, dimensions)


def mesh(points, dimensions):
    """A mesh numbered as a careful user would, which helps every peer."""
    A = shuffled_mesh(points, dimensions)
    order = reverse_cuthill_mckee(A, symmetric_mode=True)
    return A[order][:, order].sorted_indices()


@cached
def elasticity(cells):
    """A clamped 3-D beam of tetrahedra, 4 × 1 × 1."""
    import skfem
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    across = np.linspace(0, 1, cells + 1)
    beam = skfem.MeshTet.init_tensor(np.linspace(0, 4, 4 * cells + 1), across, across)
    basis = skfem.Basis(beam, skfem.ElementVector(skfem.ElementTetP1()))
    stiffness = linear_elasticity(*lame_parameters(1e3, 0.3)).assemble(basis)
    free = basis.complement_dofs(basis.get_dofs(lambda x: x[0] == 0))
    return sp.csr_array(stiffness[free][:, free])


def real_matrices():
    """Yield the positive definite matrices in the folder that PYSOLVERS_MATRICES names."""
    if "PYSOLVERS_MATRICES" not in os.environ:
        return
    folder = Path(os.environ["PYSOLVERS_MATRICES"])
    with (folder / "INDEX.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["definite"] == "pd":
                path = folder / f"{row['name']}.mtx.gz"
                yield row["name"], sp.csr_array(scipy.io.mmread(path, spmatrix=False))
