# Compressed sparse rows: what the other sparse formats are made from, and their fallback.

cdef struct Pattern:
    Py_ssize_t n
    const int64_t* starts
    const int32_t* columns


cdef class CSR(Operator):
    """Indices must be in bounds. They may be unsorted or repeated."""

    cdef tuple arrays
    cdef Pattern pattern
    cdef char* values
    cdef readonly Py_ssize_t entries

    def __init__(self, cnp.ndarray starts, cnp.ndarray columns, cnp.ndarray values):
        self.arrays = starts, columns, values
        self.pattern = Pattern(len(starts) - 1, <int64_t*>data(starts), <int32_t*>data(columns))
        self.values, self.entries = data(values), self.pattern.starts[self.pattern.n]
        Operator.__init__(self, self.pattern.n, values.dtype, self.entries * (4 + values.itemsize))

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        if self.format.kind == cnp.NPY_FLOAT:
            csr_rows(self.pattern, <float*>self.values, <float*>x, <float*>out, start, stop)
        elif self.format.kind == cnp.NPY_DOUBLE:
            csr_rows(self.pattern, <double*>self.values, <double*>x, <double*>out, start, stop)
        elif self.format.kind == cnp.NPY_CFLOAT:
            csr_rows(self.pattern, <cfloat*>self.values, <cfloat*>x, <cfloat*>out, start, stop)
        else:
            csr_rows(self.pattern, <cdouble*>self.values, <cdouble*>x, <cdouble*>out, start, stop)

    def reproduces(self, cnp.ndarray x, cnp.ndarray y):
        """Whether each entry of Ax equals y's, up to the rounding of any order of summation."""
        cdef Product product = Product(
            <void*>self, vector_data(x, self.n, self.format), vector_data(y, self.n, self.format)
        )
        return Sweeper(self.n, 1, self.threads(12)).run(match_pass, &product, 1)[0] == 0

    def main_diagonal(self):
        cdef cnp.ndarray diagonal = np.empty(self.n, self.dtype)
        cdef Product product = Product(<void*>self, NULL, data(diagonal))
        Sweeper(self.n, 0, self.threads(2)).run(diagonal_pass, &product, 0)
        return diagonal

    cdef bint matches(self, char* x, char* y, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Pattern rows = Pattern(stop - start, self.pattern.starts + start, self.pattern.columns)
        y += start * self.format.size
        if self.format.kind == cnp.NPY_FLOAT:
            return csr_matches(rows, <float*>self.values, <float*>x, <float*>y)
        if self.format.kind == cnp.NPY_DOUBLE:
            return csr_matches(rows, <double*>self.values, <double*>x, <double*>y)
        if self.format.kind == cnp.NPY_CFLOAT:
            return csr_matches(rows, <cfloat*>self.values, <cfloat*>x, <cfloat*>y)
        return csr_matches(rows, <cdouble*>self.values, <cdouble*>x, <cdouble*>y)

    cdef void read_diagonal(self, char* out, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.format.kind == cnp.NPY_FLOAT:
            csr_diagonal(self.pattern, <float*>self.values, <float*>out, start, stop)
        elif self.format.kind == cnp.NPY_DOUBLE:
            csr_diagonal(self.pattern, <double*>self.values, <double*>out, start, stop)
        elif self.format.kind == cnp.NPY_CFLOAT:
            csr_diagonal(self.pattern, <cfloat*>self.values, <cfloat*>out, start, stop)
        else:
            csr_diagonal(self.pattern, <cdouble*>self.values, <cdouble*>out, start, stop)


cdef void match_pass(void* job, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    cdef Product* product = <Product*>job
    sums[0] = not (<CSR>product.operator).matches(product.x, product.y, start, stop)


cdef void diagonal_pass(void* job, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<CSR>(<Product*>job).operator).read_diagonal((<Product*>job).y, start, stop)


cdef void csr_diagonal(
    Pattern pattern, const scalar* values, scalar* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(start, stop):
        out[i] = 0
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            if pattern.columns[k] == i:
                out[i] = out[i] + values[k]


cdef void csr_rows(
    Pattern pattern, const scalar* values, const scalar* x, scalar* out,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef scalar total
    for i in range(start, stop):
        total = 0
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            total = total + values[k] * x[pattern.columns[k]]
        out[i - start] = total


cdef bint csr_matches(
    Pattern pattern, const scalar* values, const scalar* x, const scalar* y
) noexcept nogil:
    cdef double tolerance = 32 * (2.0**-23 if scalar is float or scalar is cfloat else 2.0**-52)
    cdef Py_ssize_t i, k
    cdef scalar total, term
    cdef double size
    for i in range(pattern.n):
        total, size = -y[i], 0
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            keep_terms_apart(x)
            term = values[k] * x[pattern.columns[k]]
            total, size = total + term, size + magnitude(term)
        if not (magnitude(total) <= tolerance * size and size < INFINITY):
            return False
    return True


ctypedef fused stored_index:
    int32_t
    int64_t


cdef bint _in_bounds(const stored_index* indices, Py_ssize_t count, int64_t bound) noexcept nogil:
    cdef stored_index low = 0, high = 0
    cdef Py_ssize_t k
    for k in range(count):
        low, high = min(low, indices[k]), max(high, indices[k])
    return low >= 0 and high < bound


def is_compressed(cnp.ndarray starts, cnp.ndarray indices, Py_ssize_t entries, int64_t bound):
    """Whether int64 `starts` rise from 0 to at most `entries`, and index below `bound`."""
    cdef const int64_t* start = <int64_t*>data(starts)
    cdef Py_ssize_t i, n = len(starts) - 1
    cdef bint falls = False
    for i in range(n):
        falls |= start[i + 1] < start[i]
    if falls or start[0] != 0 or start[n] > min(entries, len(indices)):
        return False
    if cnp.PyArray_ITEMSIZE(indices) == 4:
        return _in_bounds(<int32_t*>data(indices), start[n], bound)
    return _in_bounds(<int64_t*>data(indices), start[n], bound)
