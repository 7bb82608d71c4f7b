"""Small problems and plain references that the tests share."""

import csv
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

ROOT = Path(__file__).parents[1]
FORMS = {"dense": lambda A: dense(A), "sparse": sp.csr_array, "operator": aslinearoperator}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def dense(A):
    if isinstance(A, LinearOperator):
        return A @ np.eye(A.shape[1])
    return A.toarray() if sp.issparse(A) else np.asarray(A)


def T(n, dtype=float):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr().astype(dtype)


def T_values(n):
    return 2 - 2 * np.cos(np.arange(1, n + 1) * np.pi / (n + 1))


def normal(rng, shape, dtype=float):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def hermitian(rng, n, dtype=float):
    G = normal(rng, (n, n), dtype)
    return (G + G.conj().T) / 2


def with_phases(A, dtype, rng):
    """A matrix with the same eigenvalues, and truly complex entries if the dtype has them."""
    if np.dtype(dtype).kind != "c":
        return A.astype(dtype)
    U = sp.diags_array(np.exp(2j * np.pi * rng.random(A.shape[0])))
    A = U @ A @ U.conj()
    return ((A + A.conj().T) / 2).astype(dtype)


def laplacian(adjacency):
    weights = abs(sp.csr_array(adjacency, dtype=float))
    weights = weights - sp.diags_array(weights.diagonal())
    return sp.csr_array(sp.diags_array(weights.sum(axis=1)) - weights)


def ring(n):
    return laplacian(np.roll(np.eye(n), 1, 0) + np.roll(np.eye(n), -1, 0))


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def residual(A, x, b):
    return relative(A @ x.astype(np.promote_types(x.dtype, float)), b)


class Counted(LinearOperator):
    def __init__(self, A):
        super().__init__(A.dtype, A.shape)
        self.A, self.calls = A, 0

    def _matvec(self, vector):
        self.calls += 1
        return self.A @ vector


def example(name):
    """Run one of the manual's examples, and return its variables."""
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plt, "show", lambda: plt.close("all"))
        return SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py")))


def collection(table="INDEX.tsv"):
    """The rows of a table in the folder of real matrices, or none without that folder."""
    if "PYSOLVERS_MATRICES" not in os.environ:
        return []
    with Path(os.environ["PYSOLVERS_MATRICES"], table).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def real_matrix(name):
    if "PYSOLVERS_MATRICES" not in os.environ:
        pytest.skip("PYSOLVERS_MATRICES is not set")
    return scipy.io.mmread(Path(os.environ["PYSOLVERS_MATRICES"], f"{name}.mtx.gz"), spmatrix=False)
