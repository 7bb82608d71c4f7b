"""Problems with known answers, and references from dense LAPACK."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from problems import T, hermitian, normal

from pysolvers._adjoint.phase import COMPARABLE


def banded(rng, n, dtype):
    """A random tridiagonal Hermitian matrix."""
    return sp.csr_array(hermitian(rng, n, dtype) * abs(T(n).toarray()).astype(bool)).astype(dtype)


def pencil(rng, n, dtype):
    """Return two terms each for A and B. The first plus a fraction of the second is definite."""
    graded = sp.diags_array(np.linspace(1, 12, n) ** 0.5 * 4, format="csr")
    mass = sp.eye_array(n, format="csr") * 2
    return [
        [
            (first + banded(rng, n, dtype) / 8).astype(dtype),
            (banded(rng, n, dtype) / 4).astype(dtype),
        ]
        for first in (graded, mass)
    ]


def lapack_pairs(A, B, chosen):
    values, vectors = scipy.linalg.eigh(A, B)
    values, vectors = values[chosen], vectors[:, chosen]
    sizes = abs(vectors)
    pivots = vectors[(sizes >= COMPARABLE * sizes.max(0)).argmax(0), np.arange(len(values))]
    return values, vectors * pivots.conj() / abs(pivots)


def differences(function, t, step):
    """Return the value, and the first two derivatives by a stencil of sixth order."""
    samples = np.array([function(t + step * i) for i in range(-3, 4)])
    first = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60 @ samples / step
    second = np.array([2, -27, 270, -490, 270, -27, 2]) / 180 @ samples / step**2
    return samples[3], first, second


def checked_function(fw, job, form, dtype):
    """Return a function for a framework's own checker of derivatives, and its arguments.

    Each matrix is made Hermitian from free parameters: its entries, or a combination's weights.
    """
    rng, n = np.random.default_rng(5), 4
    (A, _), (B, _) = pencil(rng, n, dtype)
    shifts = [sp.csr_array(sp.triu(banded(rng, n, dtype), k)) / 4 for k in (0, 1)]
    combines = form.startswith("Linear")
    rows, columns = A.tocoo().coords
    transposed = fw.array(np.lexsort((rows, columns)))

    def matrix(base, p):
        if not combines:
            values = fw.array(base.data) + (p + p[transposed].conj()) / 8
            return fw.with_values(form, base, values)
        terms = [base, *shifts, *(shift.conj().T for shift in shifts)]
        return fw.combination(form, terms, [1.0, p[0], p[1], p[0].conj(), p[1].conj()])

    functions = {
        "eigenpair": lambda p: fw.eigenpair(matrix(A, p)),
        "eigenpairs": lambda p, q: fw.eigenpairs(matrix(A, p), 2, B=matrix(B, q)),
        "solve": lambda p, b: fw.solve(matrix(A, p), b, rtol=1e-14),
    }
    size = 2 if combines else A.nnz
    sizes = {"eigenpair": [size], "eigenpairs": [size, size], "solve": [size, n]}[job]
    return functions[job], [fw.array(normal(rng, size, dtype) / 2) for size in sizes]


def oscillator(levels=40):
    """Return p²/2 + x²/2 and x⁴ in the basis of the first one's eigenvectors."""
    lowering = sp.diags_array(np.sqrt(np.arange(1.0, levels + 4)), offsets=1)
    x = sp.csr_array(lowering + lowering.T) / np.sqrt(2)
    return [sp.diags_array(np.arange(levels) + 0.5).tocsr(), (x @ x @ x @ x)[:levels, :levels]]
