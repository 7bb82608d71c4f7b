"""Finite-element and graph matrices with known spectra, for the eigensolver tests."""

import itertools

import numpy as np
import scipy.sparse as sp
from problems import T, laplacian


def add_penalties(A, indices, penalty):
    diagonal = np.zeros(A.shape[0])
    diagonal[indices] = penalty
    return sp.csr_array(A + sp.diags_array(diagonal))


def build_path_laplacian(size):
    return laplacian(sp.eye_array(size, k=1) + sp.eye_array(size, k=-1))


def build_grid_laplacian(side, dimension):
    matrix = path = build_path_laplacian(side)
    for _ in range(dimension - 1):
        matrix = sp.kronsum(matrix, path, format="csr")
    return matrix


def build_penalized_grid(side, dimension, penalty):
    """Return a grid Laplacian with penalties on its boundary, and the interior's eigenvalues."""
    coordinates = np.indices((side,) * dimension).reshape(dimension, -1)
    boundary = np.flatnonzero(((coordinates == 0) | (coordinates == side - 1)).any(axis=0))
    line = np.linalg.eigvalsh(T(side - 2).toarray())
    values = np.sort(sum(np.ix_(*[line] * dimension)), axis=None)
    return add_penalties(build_grid_laplacian(side, dimension), boundary, penalty), values


def build_beam(element_count, length=1.0, axial_forces=1.0):
    """Return the stiffness, mass and geometric stiffness of free Hermite elements, EI = ρA = 1."""
    h = length / element_count
    scaling = np.outer([1, h, 1, h], [1, h, 1, h])
    elements = [
        np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]]) / h**3,
        np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]])
        * (h / 420),
        np.array([[36, 3, -36, 3], [3, 4, -3, -1], [-36, -3, 36, -3], [3, -1, -3, 4]]) / (30 * h),
    ]
    matrices = np.zeros((3, 2 * element_count + 2, 2 * element_count + 2))
    for index, force in enumerate(np.broadcast_to(axial_forces, element_count)):
        rows = slice(2 * index, 2 * index + 4)
        matrices[:, rows, rows] += np.array(elements) * scaling * [[[1]], [[1]], [[force]]]
    return tuple(map(sp.csr_array, matrices))


def build_free_truss(shape):
    """Return the stiffness of a 3-D lattice of bars, which has six rigid-body modes."""
    points = np.array(list(itertools.product(*map(range, shape))), float)
    first, second = np.nonzero(np.triu(np.abs(points[:, None] - points).max(axis=2) == 1))
    directions = points[second] - points[first]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    strains = np.zeros((len(first), len(points), 3))
    strains[np.arange(len(first)), first] = -directions
    strains[np.arange(len(first)), second] = directions
    strains = sp.csr_array(strains.reshape(len(first), -1))
    return sp.csr_array(strains.T @ strains)
