"""Test problems, with exact answers where they are known."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from pysolvers._inputs.arrays import (
    FLOAT64,
    as_array,
    as_choice,
    as_count,
    as_positive,
    as_real,
)
from pysolvers._inputs.memory import require_memory
from pysolvers._types import Array, Seed

__all__ = [
    "IsingExact",
    "heisenberg",
    "ising",
    "ising_exact",
    "ising_terms",
    "kernel",
    "mesh",
    "poisson",
    "spectrum",
]


def poisson(shape: int | Sequence[int], contrast: float = 1.0, rng: Seed = 0) -> Any:
    """Return −∇·(k∇u) by finite differences, on a grid with zero boundary values.

    Parameters
    ----------
    shape : int or sequence of int
        The interior points along each axis.
    contrast : float
        Each edge's k is drawn log-uniformly between 1 and this.
    rng : int or numpy.random.Generator
        The source of those draws.

    Returns
    -------
    scipy.sparse.csr_array

    Examples
    --------
    >>> ps.gallery.poisson(3).toarray()
    array([[ 2., -1.,  0.],
           [-1.,  2., -1.],
           [ 0., -1.,  2.]])
    """
    sizes = [as_count(size, "shape", 1) for size in np.atleast_1d(shape)]
    contrast = as_positive(contrast, "contrast")
    n = math.prod(sizes)
    require_memory("This grid's matrix", 6 * n * (2 * len(sizes) + 1), FLOAT64)
    generator = np.random.default_rng(rng)
    total = sp.csr_array((n, n))
    for axis, size in enumerate(sizes):
        before, after = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
        difference = sp.eye_array(size + 1, size) - sp.eye_array(size + 1, size, k=-1)
        gradient = sp.kron(sp.eye_array(before), difference, format="csr")
        gradient = sp.kron(gradient, sp.eye_array(after), format="csr")
        k = contrast ** generator.random((gradient.shape[0],))
        total = total + gradient.T @ (sp.diags_array(k) @ gradient)
    return _compact(total)


def mesh(points: int, dimensions: int = 2, rng: Seed = 0) -> Any:
    """Return the linear finite-element matrix of −Δu + u on an unstructured mesh.

    The mesh is the Delaunay triangulation of jittered points in the unit square or cube. Its
    nodes are numbered at random, and its boundary is free.

    Parameters
    ----------
    points : int
        The number of nodes, which is rounded to a whole square or cube.
    dimensions : {2, 3}
    rng : int or numpy.random.Generator

    Returns
    -------
    scipy.sparse.csr_array

    Examples
    --------
    >>> A = ps.gallery.mesh(400)
    >>> A.shape, round(float(A.sum()), 6)  # the area
    ((400, 400), 1.0)
    """
    from scipy.spatial import Delaunay  # slow to import

    if dimensions not in (2, 3):
        raise ValueError(f"dimensions must be 2 or 3, not {dimensions!r}")
    side = max(2, round(as_count(points, "points", 1) ** (1 / dimensions)))
    require_memory("This mesh", 10**dimensions * side**dimensions, FLOAT64)
    generator = np.random.default_rng(rng)
    nodes = np.indices((side,) * dimensions, dtype=float).reshape(dimensions, -1).T
    nodes += generator.uniform(-0.45, 0.45, nodes.shape) * ((nodes > 0) & (nodes < side - 1))
    nodes = generator.permutation(nodes) / (side - 1)
    cells = Delaunay(nodes).simplices
    edges = nodes[cells[:, 1:]] - nodes[cells[:, :1]]
    volumes = np.abs(np.linalg.det(edges)) / math.factorial(dimensions)
    solid = volumes > 1e-9 * volumes.mean()
    cells, volumes = cells[solid], volumes[solid, None, None]
    gradients = np.linalg.inv(edges[solid])
    gradients = np.concatenate([-gradients.sum(axis=2, keepdims=True), gradients], axis=2)
    corners = dimensions + 1
    local = volumes * (gradients.transpose(0, 2, 1) @ gradients + np.eye(corners) / corners)
    rows, columns = np.repeat(cells, corners, axis=1), np.tile(cells, corners)
    matrix = sp.csr_array((local.ravel(), (rows.ravel(), columns.ravel())))
    return _compact((matrix + matrix.T) / 2)


def ising_terms(sites: int) -> tuple[Any, Any]:
    """Return −Σσᶻσᶻ and −Σσˣ of a periodic chain. The second is dH/dg of `ising`.

    Examples
    --------
    >>> coupling, field = ps.gallery.ising_terms(3)
    >>> coupling.diagonal()
    array([-3.,  1.,  1.,  1.,  1.,  1.,  1., -3.])
    """
    states, bonds = _ring(sites)
    broken = sum(((states >> i) ^ (states >> j)) & 1 for i, j in bonds)
    flipped = states[:, None] ^ (1 << np.arange(sites, dtype=states.dtype))
    field = sp.csr_array(
        (np.full(flipped.size, -1.0), flipped.ravel(), np.arange(0, flipped.size + 1, sites))
    )
    return _compact(sp.diags_array(np.asarray(2.0 * broken - sites))), _compact(field)


def ising(sites: int, g: float = 1.0) -> Any:
    """Return H = −Σ(σᶻᵢσᶻᵢ₊₁ + gσˣᵢ) on a periodic chain, as a CSR array of size 2**sites.

    Examples
    --------
    >>> ps.gallery.ising(8, g=1.0).shape
    (256, 256)
    """
    coupling, field = ising_terms(sites)
    return coupling + as_real(g, "g") * field


class IsingExact(NamedTuple):
    """The ground energy of `ising`, its derivatives in g, and ‖dx/dg‖² of the ground state x."""

    energy: float
    first: float
    second: float
    third: float
    susceptibility: float


def ising_exact(sites: int, g: float = 1.0) -> IsingExact:
    """Return the closed forms for the ground state of ``ising(sites, g)``, for g > 0.

    Examples
    --------
    >>> round(ps.gallery.ising_exact(8, 1.0).energy, 9)
    -10.251661791
    """
    sites, g = as_count(sites, "sites", 2), as_positive(g, "g")
    k = (2 * np.arange(sites) + 1) * np.pi / sites
    along, across = g - np.cos(k), np.sin(k) ** 2
    energy = np.sqrt(along**2 + across)
    terms = (
        -energy,
        -along / energy,
        -across / energy**3,
        3 * across * along / energy**5,
        across / energy**4 / 8,
    )
    return IsingExact(*(float(term.sum()) for term in terms))


def heisenberg(sites: int) -> Any:
    """Return H = ΣSᵢ·Sᵢ₊₁ on a spin-½ ring, as a CSR array of size 2**sites.

    Examples
    --------
    >>> round(ps.eigenpair(ps.gallery.heisenberg(8)).value, 9)
    -3.651093409
    """
    states, bonds = _ring(sites)
    total = sp.eye_array(len(states), format="csr") * (-sites / 4)
    starts = np.arange(len(states) + 1)
    for i, j in bonds:  # Sᵢ·Sⱼ is half their exchange, less a quarter
        exchanged = states ^ (((states >> i) ^ (states >> j)) & 1) * (1 << i | 1 << j)
        total = total + sp.csr_array((np.full(len(states), 0.5), exchanged, starts))
    return _compact(total)


def kernel(
    points: ArrayLike, kind: str = "gaussian", length: float = 1.0, noise: float = 0.0
) -> Array:
    """Return the dense covariance matrix of a stationary kernel, plus noise·I.

    Parameters
    ----------
    points : array_like of shape (N,) or (N, d)
    kind : {"gaussian", "exponential", "matern32", "matern52"}
    length : float
        The length scale. The Gaussian kernel is exp(−r²/2length²).
    noise : float
        The noise variance, which bounds the eigenvalues from below.

    Examples
    --------
    >>> ps.gallery.kernel([0, 1], "exponential", noise=0.5).round(3)
    array([[1.5  , 0.368],
           [0.368, 1.5  ]])
    """
    from scipy.spatial.distance import cdist  # slow to import

    as_choice(kind, "kind", ("gaussian", "exponential", "matern32", "matern52"))
    places = as_array(points, "points")
    places = places.reshape(len(places), -1) / as_positive(length, "length")
    require_memory("The kernel matrix", 4 * len(places) ** 2, FLOAT64)
    r = cdist(places, places)
    matrix: Array
    if kind == "gaussian":
        matrix = np.exp(-(r**2) / 2)
    elif kind == "exponential":
        matrix = np.exp(-r)
    else:
        r *= math.sqrt(3 if kind == "matern32" else 5)
        matrix = (1 + r + (r**2 / 3 if kind == "matern52" else 0)) * np.exp(-r)
    matrix[np.diag_indices(len(places))] += as_positive(noise, "noise", or_zero=True)
    return matrix


def spectrum(eigenvalues: ArrayLike, dtype: Any = np.float64, rng: Seed = 0) -> Array:
    """Return a dense Hermitian matrix with the given eigenvalues and random eigenvectors.

    Examples
    --------
    >>> np.linalg.eigvalsh(ps.gallery.spectrum([1, 2, 50])).round(9)
    array([ 1.,  2., 50.])
    """
    values = as_array(eigenvalues, "eigenvalues")
    if values.ndim != 1 or values.dtype.kind == "c":
        raise ValueError("eigenvalues must be a real vector")
    if np.dtype(dtype).kind not in "fc":
        raise TypeError(f"dtype must be a floating or complex type, not {np.dtype(dtype)}")
    shape = (len(values), len(values))
    require_memory("The matrix", 4 * len(values) ** 2, np.dtype(dtype))
    generator = np.random.default_rng(rng)
    gaussian: Array = generator.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        gaussian = gaussian + 1j * generator.standard_normal(shape)
    vectors = np.linalg.qr(gaussian).Q
    matrix = (vectors * values) @ vectors.conj().T
    return np.asarray((matrix + matrix.conj().T) / 2, dtype)


def _ring(sites: int) -> tuple[Array, list[tuple[int, int]]]:
    """Return every state of a ring of spins as a bit pattern, and the ring's bonds."""
    sites = as_count(sites, "sites", 2)
    require_memory(f"A chain of {sites} sites", 4 * sites * 2**sites, FLOAT64)
    return np.arange(2**sites, dtype=np.int32), list(itertools.pairwise([*range(sites), 0]))


def _compact(matrix: Any) -> Any:
    """Return a canonical CSR array with the narrowest indices that serve."""
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    if matrix.nnz < 2**31:
        matrix.indices, matrix.indptr = sp.safely_cast_index_arrays(matrix, np.int32)
    return matrix
