# Any sparse matrix, in slices of LANES rows that are multiplied together.
#
# A slice is a list of terms, each with one entry from every row:
#   constant    consecutive columns and equal values: one column and one value are stored
#   run         consecutive columns: one column and LANES values
#   gather      anything else, padded with zeros: LANES columns and LANES values
# Its `codes` are the number of terms of each kind, then their columns. Slices are grouped in
# windows. Columns count from the window's lowest, in 16 bits where they fit. When runs are rare,
# a window's rows are sorted by length, which leaves little padding.

cdef enum:
    LANES = 8
    WINDOW = MIN_BLOCK


ctypedef fused code:
    uint16_t
    uint32_t


cdef struct Window:
    Py_ssize_t values   # where its values start, in entries
    Py_ssize_t codes    # where its codes start, in bytes
    int32_t base
    bint narrow


cdef class Sliced(Operator):
    cdef list arrays
    cdef Window* windows
    cdef uint8_t* order     # the row of its window that each lane holds
    cdef char* values
    cdef char* codes
    cdef bint by_length
    cdef Pattern pattern    # of the CSR source, while it is being copied
    cdef char* source

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        if self.format.kind == cnp.NPY_FLOAT:
            sliced_rows(self, <float*>x, <float*>out, start, stop)
        elif self.format.kind == cnp.NPY_DOUBLE:
            sliced_rows(self, <double*>x, <double*>out, start, stop)
        elif self.format.kind == cnp.NPY_CFLOAT:
            sliced_rows(self, <cfloat*>x, <cfloat*>out, start, stop)
        else:
            sliced_rows(self, <cdouble*>x, <cdouble*>out, start, stop)

    cdef char* allocate(self, Py_ssize_t size) except NULL:
        self.arrays.append(empty_rows(1, size, np.dtype(np.uint8)))
        return data(self.arrays[len(self.arrays) - 1])


cdef void sliced_rows(
    Sliced matrix, const scalar* x, scalar* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef scalar[WINDOW] totals
    cdef Py_ssize_t top, i, count
    cdef Window window
    cdef const scalar* values
    cdef const char* codes
    for top from start <= top < stop by WINDOW:
        window, count = matrix.windows[top // WINDOW], min(stop - top, WINDOW)
        values = <scalar*>matrix.values + window.values
        codes = matrix.codes + window.codes
        if window.narrow:
            window_rows(values, <uint16_t*>codes, x + window.base, totals, count)
        else:
            window_rows(values, <uint32_t*>codes, x + window.base, totals, count)
        if matrix.by_length:
            for i in range(count):
                out[top - start + matrix.order[top + i]] = totals[i]
        else:
            memcpy(out + top - start, totals, count * sizeof(scalar))


cdef inline void window_rows(
    const scalar* values, const code* codes, const scalar* x, scalar* out, Py_ssize_t count
) noexcept nogil:
    cdef scalar[LANES] total
    cdef Py_ssize_t top, constants, runs, gathers
    for top from 0 <= top < count by LANES:
        constants, runs, gathers = codes[0], codes[1], codes[2]
        codes += 3
        memset(total, 0, sizeof(total))
        for _ in range(constants):
            add_term(total, values, 0, x + codes[0], <code*>NULL)
            values, codes = values + 1, codes + 1
        for _ in range(runs):
            add_term(total, values, 1, x + codes[0], <code*>NULL)
            values, codes = values + LANES, codes + 1
        for _ in range(gathers):
            add_term(total, values, 1, x, codes)
            values, codes = values + LANES, codes + LANES
        memcpy(out + top, total, 4 * sizeof(scalar))    # in the halves that the registers hold
        memcpy(out + top + 4, total + 4, 4 * sizeof(scalar))


cdef extern from * nogil:
    """
    #define QUAD(t) \\
        __typeof__(*(t)) __attribute__((vector_size(4 * sizeof *(t)), aligned(4), may_alias))
    #define add_quad(t, a0, a1, a2, a3, x0, x1, x2, x3) \\
        { typedef QUAD(t) quad; *(quad*)(t) += (quad){a0, a1, a2, a3} * (quad){x0, x1, x2, x3}; }
    """
    void add_quad(...)


cdef inline void add_term(
    scalar* total, const scalar* values, int step, const scalar* x, const code* columns
) noexcept nogil:
    """Add values[step · lane] · x[columns[lane]] to each lane, or · x[lane] without columns."""
    cdef int k
    cdef const scalar* a
    keep_terms_apart(x)
    if scalar is float or scalar is double:
        for k in range(0, LANES, 4):
            a = values + step * k
            add_quad(
                total + k, a[0], a[step], a[2 * step], a[3 * step],
                x[column_of(columns, k)], x[column_of(columns, k + 1)],
                x[column_of(columns, k + 2)], x[column_of(columns, k + 3)],
            )
    else:
        for k in range(LANES):
            total[k] = total[k] + values[step * k] * x[column_of(columns, k)]


cdef inline Py_ssize_t column_of(const code* columns, int lane) noexcept nogil:
    return columns[lane] if columns else lane
