"""The calibration benchmark's matrices, their fixed split, and their exact solutions."""

import csv
import functools
import itertools
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

import pysolvers as ps

HALVES = ("tuning", "reporting")
# The factors of a matrix with more entries than this may not fit.
MOST_ENTRIES_TO_FACTOR = 500_000


class Problem(NamedTuple):
    family: str
    name: str
    build: Callable
    lambda_min: float | None = None
    build_rhs: Callable | None = None  # a right-hand side of its own, in place of the random one

    def rng(self):
        return np.random.default_rng(zlib.crc32(self.name.encode()))


def kernel(kind, n, dimensions, length, noise):
    def build():
        points = np.random.default_rng(n).random((n, dimensions))
        return ps.gallery.kernel(points, kind, length, noise)

    return Problem("kernel", f"{kind} {n} {dimensions}-D", build, noise)


def grid(shape, contrast):
    name = f"grid {'x'.join(map(str, shape))} contrast {contrast:g}"
    return Problem("grid", name, lambda: ps.gallery.poisson(shape, contrast))


def mesh(points, dimensions):
    name = f"mesh {points} {dimensions}-D"
    return Problem("mesh", name, lambda: ps.gallery.mesh(points, dimensions, rng=points))


def spectrum(name, values, dtype=float):
    return Problem("spectrum", name, lambda: ps.gallery.spectrum(values, dtype), min(values))


def strakos(n, highest, decay):
    """Eigenvalues that crowd at the low end, on which CG soon loses orthogonality."""
    return 1 + np.linspace(0, highest - 1, n) * decay ** np.arange(n - 1, -1, -1)


def clusters(centres, size):
    return np.outer(centres, np.linspace(1, 1.2, size)).ravel()


GENERATED = [
    kernel("gaussian", 500, 1, 0.05, 1e-4),
    kernel("gaussian", 700, 2, 0.2, 1e-3),
    kernel("gaussian", 900, 3, 0.3, 1e-2),
    kernel("gaussian", 800, 2, 0.1, 1e-5),
    kernel("matern32", 600, 2, 0.3, 1e-3),
    kernel("matern32", 750, 1, 0.1, 1e-2),
    kernel("matern52", 850, 3, 0.5, 1e-4),
    kernel("matern52", 650, 2, 0.2, 1e-3),
    kernel("exponential", 550, 1, 0.3, 1e-2),
    kernel("exponential", 950, 3, 0.5, 1e-1),
    grid((500,), 1),
    grid((300,), 10),
    grid((40, 40), 1),
    grid((64, 50), 1),
    grid((70, 70), 100),
    grid((45, 55), 1e3),
    grid((150, 20), 1e4),
    grid((90, 90), 10),
    grid((14, 15, 16), 30),
    grid((17, 17, 17), 1),
    mesh(900, 2),
    mesh(1600, 2),
    mesh(4900, 2),
    mesh(3600, 2),
    mesh(1000, 3),
    mesh(1728, 3),
    mesh(3375, 3),
    mesh(2744, 3),
    spectrum("uniform to 1e3", np.linspace(1, 1e3, 500)),
    spectrum("uniform to 1e4", np.linspace(1, 1e4, 600)),
    spectrum("geometric to 1e6", np.geomspace(1, 1e6, 400)),
    spectrum("geometric to 1e5", np.geomspace(1, 1e5, 500)),
    spectrum("complex geometric to 1e3", np.geomspace(1, 1e3, 400), complex),
    spectrum("complex squares", np.arange(1.0, 351) ** 2, complex),
    spectrum("Strakos to 1e4", strakos(400, 1e4, 0.98)),
    spectrum("Strakos to 1e5", strakos(300, 1e5, 0.95)),
    spectrum("five clusters", clusters(np.geomspace(1, 1e4, 5), 90)),
    spectrum("eight clusters", clusters(np.geomspace(1, 1e5, 8), 60)),
    spectrum("three low outliers", np.r_[0.01, 0.03, 0.1, np.linspace(1, 100, 450)]),
    spectrum("six low outliers", np.r_[np.geomspace(3e-3, 0.3, 6), np.linspace(1, 50, 500)]),
]


def build_ridge_problem(feature_count, decades, penalty):
    """Normal equations for correlated features with offsets, in units that span `decades`."""

    @functools.cache
    def build_system():
        rng = np.random.default_rng([feature_count, decades])
        factors = rng.standard_normal((10 * feature_count, 5))
        features = 3 + factors @ rng.standard_normal((5, feature_count))
        features += 0.2 * rng.standard_normal(features.shape)
        features *= 10 ** (decades * (rng.random(feature_count) - 0.5))
        X = np.c_[features, np.ones(len(features))]
        return X.T @ X + penalty * np.eye(feature_count + 1), X.T @ (factors[:, 0] > 0)

    name = f"ridge {feature_count} features, {decades} decades"
    return Problem("ridge", name, lambda: build_system()[0], penalty, lambda: build_system()[1])


def build_graph_problem(kind, part_count, size, weight):
    """The Laplacian, grounded at node 0, of a chain of parts that weak edges join."""

    def build_matrix():
        rng = np.random.default_rng([part_count, size])
        if kind == "grid":
            parts = [abs(ps.gallery.poisson((size // 10, 10), 3))] * part_count
        else:
            density = 1 if kind == "clique" else 12 / size
            parts = [sp.csr_array(rng.random((size, size)) < density) for _ in range(part_count)]
        edges = sp.lil_array(sp.triu(sp.block_diag(parts), 1), dtype=float)
        for start in range(size, part_count * size, size):
            edges[start - 1, start] = weight
        edges = edges + edges.T
        return sp.csr_array(sp.diags_array(edges.sum(1) + np.eye(1, edges.shape[0])[0]) - edges)

    return Problem("graph", f"{part_count} {kind} parts of {size}, weight {weight:g}", build_matrix)


# Their smallest eigenvalues are isolated, and b holds little of the eigenvectors.
HIDDEN_EIGENVALUES = [
    build_ridge_problem(20, 5, 1e-3),
    build_ridge_problem(30, 6, 1e-3),
    build_ridge_problem(60, 3, 1e-2),
    build_ridge_problem(50, 4, 1e-4),
    build_ridge_problem(150, 1, 1e-1),
    build_ridge_problem(120, 2, 1e-2),
    build_ridge_problem(80, 4, 1.0),
    build_ridge_problem(200, 3, 1.0),
    build_graph_problem("clique", 2, 120, 1e-6),
    build_graph_problem("clique", 3, 100, 1e-7),
    build_graph_problem("clique", 6, 40, 1e-2),
    build_graph_problem("clique", 5, 60, 1e-3),
    build_graph_problem("random", 2, 500, 1e-4),
    build_graph_problem("random", 4, 300, 1e-5),
    build_graph_problem("random", 8, 200, 1e-7),
    build_graph_problem("random", 2, 400, 1e-2),
    build_graph_problem("grid", 3, 400, 1e-5),
    build_graph_problem("grid", 2, 600, 1e-6),
    build_graph_problem("grid", 2, 300, 1e-3),
    build_graph_problem("grid", 5, 200, 1e-4),
]


def collection():
    """Return the positive definite matrices in the folder PYSOLVERS_MATRICES, by size."""
    if "PYSOLVERS_MATRICES" not in os.environ:
        return []
    folder = Path(os.environ["PYSOLVERS_MATRICES"])

    def read(name):
        matrix = sp.csr_array(scipy.io.mmread(folder / f"{name}.mtx.gz", spmatrix=False))
        return matrix.astype(np.promote_types(matrix.dtype, float))

    with (folder / "INDEX.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["definite"] == "pd"]
    return [
        Problem("real", row["name"], functools.partial(read, row["name"]), float(row["lambda_min"]))
        for row in sorted(rows, key=lambda row: (int(row["n"]), row["name"]))
    ]


def problems(half):
    """Return every other problem of each list."""
    start = HALVES.index(half)
    return collection()[start::2] + GENERATED[start::2] + HIDDEN_EIGENVALUES[start::2]


def can_factor(A):
    return not sp.issparse(A) or A.nnz <= MOST_ENTRIES_TO_FACTOR


def compute_exact_residual(A, x, b):
    """Return b − Ax for real arrays, from products of half-length factors, which are exact."""

    def split_digits(values):
        shifted = values * (2.0**27 + 1)
        leading = shifted - (shifted - values)
        return leading, values - leading

    A = sp.csr_array(A)
    pairs = itertools.product(split_digits(A.data), split_digits(x[A.indices]))
    rows = np.split(np.stack([-u * v for u, v in pairs], axis=1), A.indptr[1:-1])
    return np.array([math.fsum([b[i], *row.ravel().tolist()]) for i, row in enumerate(rows)])


class Oracle:
    """Exact solutions, by SciPy's solvers and iterative refinement in extended precision."""

    def __init__(self, A):
        self.A = A.astype(np.promote_types(A.dtype, float))
        self.wide = A.astype(np.promote_types(A.dtype, np.longdouble))
        if not sp.issparse(A):
            self.rough = functools.partial(scipy.linalg.lu_solve, scipy.linalg.lu_factor(self.A))
        elif can_factor(A):
            self.rough = sp.linalg.splu(
                self.A.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
            ).solve
        else:
            jacobi = sp.diags_array(1 / self.A.diagonal())
            self.rough = lambda b: sp.linalg.cg(self.A, b, rtol=1e-10, M=jacobi)[0]

    def solve(self, b):
        x = np.zeros(len(b), self.wide.dtype)
        for _ in range(5):
            correction = self.rough((b - self.wide @ x).astype(self.A.dtype))
            x += correction
        if np.linalg.norm(correction) > 1e-15 * np.linalg.norm(x) and x.dtype.kind == "f":
            # A refined solve can be more accurate than residuals in long double allow.
            leading = x.astype(float)
            x = leading.astype(x.dtype) + self.rough(compute_exact_residual(self.A, leading, b))
        return x

    def lambda_min(self):
        inverse = sp.linalg.LinearOperator(self.A.shape, self.rough, dtype=self.A.dtype)
        start = np.ones(self.A.shape[0])
        return 1 / sp.linalg.eigsh(inverse, 1, v0=start, return_eigenvectors=False)[0].real

    def norms(self, error):
        """Return the 2-norm and the A-norm."""
        error = error.astype(self.A.dtype)
        return float(np.linalg.norm(error)), float(np.sqrt(abs(np.vdot(error, self.A @ error))))


def normal(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def right_hand_sides(problem, A):
    b, x = normal(problem.rng(), (2, A.shape[0]), A.dtype)
    first = {"b random": b} if problem.build_rhs is None else {"own b": problem.build_rhs()}
    return first | {"b = Ax": A @ x}
