"""Passes over a stored matrix that resolve each row on its own scale.

Compensated summation needs strict IEEE arithmetic, so this module is built without the
reassociation that the matvec kernels use.
"""

cimport numpy as cnp
from libc.math cimport fabs, fma, hypot, sqrt
from libc.stdint cimport int32_t, int64_t

import numpy as np

cnp.import_array()

ctypedef fused real:
    float
    double


cdef struct Layout:
    Py_ssize_t n
    const int64_t* starts   # NULL for a dense matrix in C order
    const int32_t* columns
    bint is_complex         # real and imaginary parts are interleaved


cdef struct CompensatedSum:
    double total
    double error


cdef class RowKernels:
    """A C-ordered square array, or the values of a CSR matrix whose indices are in bounds."""

    cdef cnp.ndarray values, starts, columns
    cdef Layout layout
    cdef bint is_single
    cdef object wide_dtype

    def __init__(self, cnp.ndarray values, cnp.ndarray starts=None, cnp.ndarray columns=None):
        self.values, self.starts, self.columns = values, starts, columns
        self.layout = Layout(len(values), NULL, NULL, values.dtype.kind == "c")
        if starts is not None:
            self.layout.n = len(starts) - 1
            self.layout.starts = <int64_t*>cnp.PyArray_DATA(starts)
            self.layout.columns = <int32_t*>cnp.PyArray_DATA(columns)
        self.is_single = values.dtype.char in "fF"
        self.wide_dtype = np.complex128 if self.layout.is_complex else np.float64

    def multiply_magnitudes(self, x):
        """Return |A|x for a real x, in double precision."""
        cdef cnp.ndarray vector = self.convert_vector(x, np.float64), out = np.empty_like(vector)
        cdef void* values = cnp.PyArray_DATA(self.values)
        with nogil:
            if self.is_single:
                add_magnitudes(self.layout, <float*>values, get_data(vector), get_data(out))
            else:
                add_magnitudes(self.layout, <double*>values, get_data(vector), get_data(out))
        return out

    def multiply_skew_part(self, x):
        """Return (A − Aᴴ)x, in double precision."""
        cdef cnp.ndarray vector = self.convert_vector(x, self.wide_dtype)
        cdef cnp.ndarray out = np.zeros_like(vector)
        cdef void* values = cnp.PyArray_DATA(self.values)
        with nogil:
            if self.is_single:
                add_skew_part(self.layout, <float*>values, get_data(vector), get_data(out))
            else:
                add_skew_part(self.layout, <double*>values, get_data(vector), get_data(out))
        return out

    def compute_residual(self, x, b):
        """Return b − Ax, as if computed in twice double precision and then rounded to double."""
        cdef cnp.ndarray vector = self.convert_vector(x, self.wide_dtype)
        cdef cnp.ndarray out = self.convert_vector(b, self.wide_dtype).copy()
        cdef void* values = cnp.PyArray_DATA(self.values)
        with nogil:
            if self.is_single:
                subtract_product(self.layout, <float*>values, get_data(vector), get_data(out))
            else:
                subtract_product(self.layout, <double*>values, get_data(vector), get_data(out))
        return out

    cdef cnp.ndarray convert_vector(self, x, dtype):
        vector = np.ascontiguousarray(x, dtype)
        if vector.shape != (self.layout.n,):
            raise TypeError(f"expected a vector of {self.layout.n} entries")
        return vector


cdef inline double* get_data(cnp.ndarray array) noexcept nogil:
    return <double*>cnp.PyArray_DATA(array)


cdef inline Py_ssize_t get_row_start(Layout layout, Py_ssize_t i) noexcept nogil:
    return layout.starts[i] if layout.starts else i * layout.n


cdef inline Py_ssize_t get_column(Layout layout, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    return layout.columns[k] if layout.starts else k - i * layout.n


cdef inline double compute_modulus(double re, double im) noexcept nogil:
    cdef double squared = re * re + im * im
    return sqrt(squared) if 1e-290 < squared < 1e290 else hypot(re, im)


cdef void add_magnitudes(Layout layout, const real* a, const double* x, double* out) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double total, size
    for i in range(layout.n):
        total = 0
        for k in range(get_row_start(layout, i), get_row_start(layout, i + 1)):
            size = compute_modulus(a[2 * k], a[2 * k + 1]) if layout.is_complex else fabs(a[k])
            total += size * x[get_column(layout, i, k)]
        out[i] = total


cdef void add_skew_part(Layout layout, const real* a, const double* x, double* out) noexcept nogil:
    cdef Py_ssize_t i, j, k
    cdef double re, im, total_re, total_im
    for i in range(layout.n):
        total_re = total_im = 0
        for k in range(get_row_start(layout, i), get_row_start(layout, i + 1)):
            j = get_column(layout, i, k)
            # A real diagonal entry cancels, and its rounding error would hide the row's others.
            if layout.is_complex:
                re, im = a[2 * k] * (i != j), a[2 * k + 1]
                total_re += re * x[2 * j] - im * x[2 * j + 1]
                total_im += re * x[2 * j + 1] + im * x[2 * j]
                out[2 * j] -= re * x[2 * i] + im * x[2 * i + 1]
                out[2 * j + 1] -= re * x[2 * i + 1] - im * x[2 * i]
            elif i != j:
                total_re += a[k] * x[j]
                out[j] -= a[k] * x[i]
        if layout.is_complex:
            out[2 * i] += total_re
            out[2 * i + 1] += total_im
        else:
            out[i] += total_re


cdef inline void add_term(CompensatedSum* state, real a, double x) noexcept nogil:
    cdef double product = a * x, total = state.total + product, added = total - state.total
    state.error += (state.total - (total - added)) + (product - added)
    if real is double:  # the product of two floats is exact in a double
        state.error += fma(a, x, -product)
    state.total = total


cdef void subtract_product(
    Layout layout, const real* a, const double* x, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j, k, parts = 1 + layout.is_complex
    cdef CompensatedSum re, im
    for i in range(layout.n):
        re, im = CompensatedSum(out[parts * i], 0), CompensatedSum(out[parts * i + parts - 1], 0)
        for k in range(get_row_start(layout, i), get_row_start(layout, i + 1)):
            j = get_column(layout, i, k)
            add_term(&re, a[parts * k], -x[parts * j])
            if layout.is_complex:
                add_term(&re, a[2 * k + 1], x[2 * j + 1])
                add_term(&im, a[2 * k], -x[2 * j + 1])
                add_term(&im, a[2 * k + 1], -x[2 * j])
        out[parts * i] = re.total + re.error
        if layout.is_complex:
            out[2 * i + 1] = im.total + im.error
