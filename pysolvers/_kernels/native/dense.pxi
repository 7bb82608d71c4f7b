# Dense matrices in C order.

cdef enum:
    PANEL = 4       # rows that share each load of the vectors


cdef class Dense(Operator):
    """Any square matrix."""

    cdef cnp.ndarray array
    cdef Rows matrix

    def __init__(self, cnp.ndarray array):
        Operator.__init__(self, len(array), array.dtype, array.nbytes)
        self.array, self.matrix = array, rows_of(array)

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        if self.format.kind == cnp.NPY_FLOAT:
            dense_rows(self.matrix, self.n, <float*>x, <float*>out, start, stop)
        elif self.format.kind == cnp.NPY_DOUBLE:
            dense_rows(self.matrix, self.n, <double*>x, <double*>out, start, stop)
        elif self.format.kind == cnp.NPY_CFLOAT:
            dense_rows(self.matrix, self.n, <cfloat*>x, <cfloat*>out, start, stop)
        else:
            dense_rows(self.matrix, self.n, <cdouble*>x, <cdouble*>out, start, stop)


cdef void dense_rows(
    Rows matrix, Py_ssize_t n, const scalar* x, scalar* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i, j, lane
    cdef const scalar* a[PANEL]
    cdef scalar s0, s1, s2, s3
    cdef scalar[PANEL] totals
    for i from start <= i < stop by PANEL:
        for lane in range(PANEL):
            a[lane] = <scalar*>row(matrix, min(i + lane, stop - 1))
        s0 = s1 = s2 = s3 = 0
        for j in range(n):
            s0, s1 = s0 + a[0][j] * x[j], s1 + a[1][j] * x[j]
            s2, s3 = s2 + a[2][j] * x[j], s3 + a[3][j] * x[j]
        totals[0], totals[1], totals[2], totals[3] = s0, s1, s2, s3
        for lane in range(min(PANEL, stop - i)):
            keep_terms_apart(x)
            out[i - start + lane] = totals[lane]
