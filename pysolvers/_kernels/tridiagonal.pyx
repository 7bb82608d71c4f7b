"""Symmetric tridiagonal systems and eigenproblems, through LAPACK."""

cimport numpy as cnp
from scipy.linalg cimport cython_lapack as lapack
from scipy.linalg.cython_lapack cimport blas_int

import numpy as np

cnp.import_array()

cdef object BLAS_INT = np.dtype(f"i{sizeof(blas_int)}")


cdef inline void* data(cnp.ndarray array) noexcept:
    return cnp.PyArray_DATA(array)


cdef class Factorisation:
    """T = LDLᴴ for a positive definite T, in the dtype of its subdiagonal. O(M) to build or use."""

    cdef cnp.ndarray pivots, multipliers
    cdef blas_int size
    cdef int kind

    def __init__(self, diagonal, subdiagonal):
        cdef blas_int info = 0
        self.multipliers = np.array(subdiagonal, order="C")
        self.pivots = np.array(diagonal, dtype=self.multipliers.real.dtype, order="C")
        self.size, self.kind = len(diagonal), cnp.PyArray_TYPE(self.multipliers)
        cdef void* d = data(self.pivots)
        cdef void* e = data(self.multipliers)
        if self.kind == cnp.NPY_FLOAT:
            lapack.spttrf(&self.size, <float*>d, <float*>e, &info)
        elif self.kind == cnp.NPY_DOUBLE:
            lapack.dpttrf(&self.size, <double*>d, <double*>e, &info)
        elif self.kind == cnp.NPY_CFLOAT:
            lapack.cpttrf(&self.size, <float*>d, <float complex*>e, &info)
        else:
            lapack.zpttrf(&self.size, <double*>d, <double complex*>e, &info)
        if info:
            raise np.linalg.LinAlgError(
                f"the tridiagonal matrix is not positive definite: pivot {info - 1} is not positive"
            )

    def solve(self, b):
        """Return T⁻¹b for b of shape (M,) or (M, k)."""
        cdef cnp.ndarray x = np.array(b, dtype=self.multipliers.dtype, order="F")
        if x.size == 0:
            return x
        cdef blas_int n = self.size, columns = x.size // self.size, info = 0
        cdef void* d = data(self.pivots)
        cdef void* e = data(self.multipliers)
        cdef void* y = data(x)
        with nogil:
            if self.kind == cnp.NPY_FLOAT:
                lapack.spttrs(&n, &columns, <float*>d, <float*>e, <float*>y, &n, &info)
            elif self.kind == cnp.NPY_DOUBLE:
                lapack.dpttrs(&n, &columns, <double*>d, <double*>e, <double*>y, &n, &info)
            elif self.kind == cnp.NPY_CFLOAT:
                lapack.cpttrs(
                    b"L", &n, &columns, <float*>d, <float complex*>e, <float complex*>y, &n, &info
                )
            else:
                lapack.zpttrs(
                    b"L", &n, &columns, <double*>d, <double complex*>e, <double complex*>y, &n,
                    &info,
                )
        return x


def eigenpairs(diagonal, offdiagonal, int first, int count):
    """Return `count` eigenvalues from the `first` smallest up, and their vectors in rows."""
    cdef blas_int n = len(diagonal), low = first + 1, high = first + count, found = 0, info = 0
    cdef double unused = 0, default_tolerance = 0
    # LAPACK may rescale its inputs in place.
    cdef cnp.ndarray d = np.array(diagonal, dtype=np.float64), e = np.zeros(n)
    e[:n - 1] = offdiagonal[:n - 1]
    cdef cnp.ndarray values = np.empty(n), vectors = np.empty((count, n))
    cdef cnp.ndarray work = np.empty(5 * n), integers = np.empty(6 * n, BLAS_INT)
    lapack.dstevx(
        b"V", b"I", &n, <double*>data(d), <double*>data(e), &unused, &unused, &low, &high,
        &default_tolerance, &found, <double*>data(values), <double*>data(vectors), &n,
        <double*>data(work), <blas_int*>data(integers), <blas_int*>data(integers) + 5 * n,
        &info,
    )
    if info or found != count:
        raise np.linalg.LinAlgError(f"LAPACK's dstevx found {found} of {count} pairs (info {info})")
    return values[:count], vectors


def all_eigenpairs(diagonal, offdiagonal):
    """Return every eigenvalue, ascending, and the vectors in rows."""
    cdef blas_int n = len(diagonal), reals = 1 + 4 * n + n * n, count = 3 + 5 * n, info = 0
    cdef cnp.ndarray values = np.array(diagonal, dtype=np.float64), e = np.zeros(n)
    e[:n - 1] = offdiagonal[:n - 1]
    cdef cnp.ndarray vectors = np.empty((n, n))
    cdef cnp.ndarray work = np.empty(reals), integers = np.empty(count, BLAS_INT)
    lapack.dstevd(
        b"V", &n, <double*>data(values), <double*>data(e), <double*>data(vectors), &n,
        <double*>data(work), &reals, <blas_int*>data(integers), &count, &info,
    )
    if info:
        raise np.linalg.LinAlgError(f"LAPACK's dstevd did not converge (info {info})")
    return values, vectors


def rows_before_second(diagonal, offdiagonal, double bound):
    """Return the size of the largest leading block with at most one eigenvalue under `bound`."""
    cdef cnp.ndarray table = np.array([diagonal, offdiagonal], np.float64)
    cdef Py_ssize_t i, n = len(diagonal)
    cdef const double* d = <double*>data(table)
    cdef const double* e = d + n
    cdef int count = 0
    cdef double pivot = 1
    for i in range(n):      # Sturm's sequence
        pivot = d[i] - bound - (e[i - 1] * e[i - 1] / pivot if i else 0)
        count += pivot < 0
        if count == 2:
            return i
    return n
