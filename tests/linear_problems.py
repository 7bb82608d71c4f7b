"""Hard linear systems, and references that are accurate in every row."""

import math

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from problems import dense, laplacian


def split_digits(values):
    """Return two arrays that sum to `values`, whose entries have 26 significant bits at most."""
    mantissas, exponents = np.frexp(np.asarray(values, float))
    leading = np.ldexp(np.round(mantissas * 2**26), exponents - 26)
    return leading, values - leading


def compute_exact_residual(A, x, b):
    """Return b − Ax, correctly rounded: the products of the split factors are exact."""
    A = sp.csr_array(A)

    def subtract_products(start, *pairs):
        terms = np.stack(
            [
                -entries * vector[A.indices]
                for values, operand in pairs
                for entries in split_digits(values)
                for vector in split_digits(operand)
            ],
            axis=1,
        )
        rows = np.split(terms, A.indptr[1:-1])
        return np.array(
            [
                math.fsum([first, *row.ravel().tolist()])
                for first, row in zip(start, rows, strict=True)
            ]
        )

    if not any(map(np.iscomplexobj, (A.data, x, b))):
        return subtract_products(b, (A.data, x))
    real = subtract_products(b.real, (A.data.real, x.real), (-A.data.imag, x.imag))
    return real + 1j * subtract_products(b.imag, (A.data.real, x.imag), (A.data.imag, x.real))


def compute_error(A, x, b):
    """Return A⁻¹b − x for a definite A, by LAPACK on the exact residual with a unit diagonal."""
    matrix = dense(A).astype(np.promote_types(A.dtype, float))
    scales = 1 / np.sqrt(abs(matrix.diagonal()))
    factor = scipy.linalg.lu_factor(matrix * scales * scales[:, None])
    return scales * scipy.linalg.lu_solve(factor, scales * compute_exact_residual(A, x, b))


def compute_relative_error(A, x, b):
    error = compute_error(A, x, b)
    return scipy.linalg.norm(error) / scipy.linalg.norm(x + error)


def build_penalized_system(A, indices, values, load, penalty):
    """Impose x[indices] = values on Ax = load by a penalty on the diagonal."""
    A, b = sp.lil_array(A), np.array(load)
    A[indices, indices], b[indices] = penalty, penalty * values
    return A.tocsr(), b


def build_cantilever(element_count):
    """Return the stiffness of a unit beam of Hermite elements, and a unit load on its tip."""
    h = 1 / element_count
    element = np.array(
        [
            [12, 6 * h, -12, 6 * h],
            [6 * h, 4 * h * h, -6 * h, 2 * h * h],
            [-12, -6 * h, 12, -6 * h],
            [6 * h, 2 * h * h, -6 * h, 4 * h * h],
        ]
    )
    stiffness = np.zeros((2 * element_count + 2,) * 2)
    for start in range(0, 2 * element_count, 2):
        stiffness[start : start + 4, start : start + 4] += element / h**3
    return sp.csr_array(stiffness[2:, 2:]), np.eye(2 * element_count)[-2]


def build_two_cliques(size, weight):
    """Return the Laplacian of two cliques joined by one edge, grounded at node 0, and an x."""
    adjacency = np.kron(np.eye(2), np.ones((size, size)))
    adjacency[size - 1, size] = adjacency[size, size - 1] = weight
    A, indices = dense(laplacian(adjacency)), np.arange(2 * size)
    A[0, 0] += 1
    return sp.csr_array(A), (indices >= size) + np.sin(indices)


def build_ridge_system(rng, sample_count=500, feature_count=30):
    """Return the normal equations for correlated features whose units span six decades."""
    factors = rng.standard_normal((sample_count, 4))
    features = 3 + factors @ rng.standard_normal((4, feature_count))
    features += 0.2 * rng.standard_normal(features.shape)
    X = np.c_[features * np.geomspace(1e-3, 1e3, feature_count), np.ones(sample_count)]
    return X.T @ X + 1e-3 * np.eye(feature_count + 1), X.T @ (factors[:, 0] > 0)
