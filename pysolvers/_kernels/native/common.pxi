# Types and memory that every part shares.

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from pysolvers._kernels.cg cimport RUNNING, CGSpace, Column
from pysolvers._kernels.lanczos cimport LanczosSpace
from pysolvers._kernels.machine cimport Pass, share, threads_for

import numpy as np

cnp.import_array()

ctypedef float complex cfloat
ctypedef double complex cdouble

ctypedef fused real:
    float
    double

ctypedef fused scalar:
    float
    double
    cfloat
    cdouble


cdef extern from * nogil:
    """
    /* Stops the compiler vectorising a loop that is short, or whose body is vectorised already. */
    #define keep_terms_apart(x) __asm__ volatile("" : "+r"(x))
    """
    void keep_terms_apart(const void* x)


cdef enum:
    CACHE_LINE = 64
    MIN_BLOCK = 256     # rows; every block starts at a multiple of this
    MAX_BLOCK = 1024


cdef struct Format:
    # A vector's dtype. With real coefficients, a complex vector is a real one of twice the length.
    int kind            # NumPy's type number
    int size            # bytes an entry
    int parts           # reals an entry
    bint single


cdef Format format_of(dtype) except *:
    cdef Format format
    if dtype.char not in "fdFD" or not dtype.isnative:
        raise TypeError(f"the kernels do not support {dtype}")
    format.kind = dtype.num
    format.size = dtype.itemsize
    format.parts = 2 if dtype.kind == "c" else 1
    format.single = format.size == 4 * format.parts
    return format


cdef inline char* data(cnp.ndarray array) noexcept:
    return <char*>cnp.PyArray_DATA(array)


cdef char* vector_data(cnp.ndarray vector, Py_ssize_t n, Format format) except NULL:
    """The memory of a vector that a caller passed in."""
    if not (
        cnp.PyArray_ISCARRAY_RO(vector)
        and cnp.PyArray_TYPE(vector) == format.kind
        and cnp.PyArray_SIZE(vector) == n
    ):
        raise TypeError(f"expected {n} contiguous entries of the operator's dtype")
    return data(vector)


cdef inline scalar conjugate(scalar value) noexcept nogil:
    if scalar is float or scalar is double:
        return value
    else:
        return value.conjugate()


cdef inline double real_part(scalar value) noexcept nogil:
    if scalar is float or scalar is double:
        return value
    else:
        return value.real


cdef inline double magnitude(scalar value) noexcept nogil:
    if scalar is float or scalar is double:
        return fabs(value)
    else:
        return fabs(value.real) + fabs(value.imag)


cpdef cnp.ndarray empty_rows(Py_ssize_t count, Py_ssize_t n, dtype):
    """Return `count` vectors that each start on a cache line.

    They lie an odd number of lines apart, so that equal rows of each do not share a cache set.
    """
    cdef Py_ssize_t size = dtype.itemsize
    cdef Py_ssize_t stride = ((n * size + CACHE_LINE - 1) // CACHE_LINE | 1) * CACHE_LINE
    cdef cnp.ndarray memory = np.empty(count * stride + CACHE_LINE, np.uint8)
    return np.ndarray((count, n), dtype, memory, -<size_t>data(memory) % CACHE_LINE, (stride, size))


cdef struct Rows:
    char* data
    Py_ssize_t stride   # bytes


cdef Rows rows_of(cnp.ndarray array) noexcept:
    return Rows(data(array), cnp.PyArray_STRIDE(array, 0))


cdef inline char* row(Rows rows, Py_ssize_t index) noexcept nogil:
    return rows.data + index * rows.stride
