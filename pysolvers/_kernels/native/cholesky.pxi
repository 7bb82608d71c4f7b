# Sparse factors LDLᴴ: solving with one, counting its entries, and making an incomplete one.

cdef class Factored(Operator):
    """(LDLᴴ)⁻¹, for a unit lower triangular L.

    Row j of `upper` holds column j of L with the diagonal first. Its unknown i is the
    operator's unknown order[i].
    """

    cdef CSR upper
    cdef tuple arrays
    cdef const int32_t* order
    cdef const int32_t* places
    cdef const double* inverse_pivots
    cdef cnp.ndarray memory
    cdef Rows solutions
    cdef char** vectors

    def __init__(
        self, CSR upper, cnp.ndarray inverse_pivots, cnp.ndarray order, cnp.ndarray places
    ):
        # Substitution runs on one thread and waits on each row in turn.
        Operator.__init__(self, upper.n, upper.dtype, 4 * upper.work + 400 * upper.n)
        self.upper, self.arrays = upper, (inverse_pivots, order, places)
        self.inverse_pivots = <double*>data(inverse_pivots)
        self.order, self.places = <int32_t*>data(order), <int32_t*>data(places)
        self.reserve(1)

    cdef int reserve(self, int width) except -1:
        if self.memory is None or len(self.memory) < width:
            self.memory = empty_rows(width, self.n, self.dtype)
            self.solutions = rows_of(self.memory)
        return 0

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        self.vectors = vectors
        share(substitution_pass, <void*>self, count, 1, threads_for(self.work), NULL, 0)
        return 0

    cdef void substitute(self, int k) noexcept nogil:
        cdef char* y = row(self.solutions, k)
        if self.format.kind == cnp.NPY_FLOAT:
            substitute(self, <float*>self.vectors[k], <float*>y)
        elif self.format.kind == cnp.NPY_DOUBLE:
            substitute(self, <double*>self.vectors[k], <double*>y)
        elif self.format.kind == cnp.NPY_CFLOAT:
            substitute(self, <cfloat*>self.vectors[k], <cfloat*>y)
        else:
            substitute(self, <cdouble*>self.vectors[k], <cdouble*>y)

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        take(self.format, out, row(self.solutions, index), self.places + start, stop - start)


cdef void substitution_pass(void* self, Py_ssize_t k, Py_ssize_t stop, double* sums) noexcept nogil:
    (<Factored>self).substitute(k)


cdef void substitute(Factored factor, const scalar* b, scalar* y) noexcept nogil:
    cdef const int64_t* starts = factor.upper.pattern.starts
    cdef const int32_t* rows = factor.upper.pattern.columns
    cdef const scalar* values = <scalar*>factor.upper.values
    cdef Py_ssize_t j, k
    cdef scalar value, even, odd
    take(factor.format, <char*>y, <char*>b, factor.order, factor.n)
    for j in range(factor.n):
        value = y[j]
        for k in range(starts[j] + 1, starts[j + 1]):
            y[rows[k]] = y[rows[k]] - values[k] * value
    for j in range(factor.n - 1, -1, -1):
        even, odd = <scalar>(y[j] * factor.inverse_pivots[j]), 0
        k = starts[j + 1] - 1
        while k > starts[j] + 1:    # backward, so that the entry found last is needed last
            keep_terms_apart(y)
            even = even - conjugate(values[k]) * y[rows[k]]
            odd = odd - conjugate(values[k - 1]) * y[rows[k - 1]]
            k -= 2
        if k > starts[j]:
            odd = odd - conjugate(values[k]) * y[rows[k]]
        y[j] = even + odd


def column_counts(CSR matrix, cnp.ndarray order, cnp.ndarray places):
    """Return the entries in each column of L, for a Hermitian matrix eliminated in `order`."""
    cdef cnp.ndarray counts = np.ones(matrix.n), tree = np.full((2, matrix.n), -1, np.int32)
    cdef double* count = <double*>data(counts)
    cdef int32_t* parent = <int32_t*>data(tree)
    cdef int32_t* last_row = parent + matrix.n
    cdef const int32_t* old = <int32_t*>data(order)
    cdef const int32_t* place = <int32_t*>data(places)
    cdef Pattern pattern = matrix.pattern
    cdef Py_ssize_t i, j, k
    with nogil:
        for i in range(pattern.n):
            # Row i of L is the paths up the elimination tree from its entries in the matrix.
            for k in range(pattern.starts[old[i]], pattern.starts[old[i] + 1]):
                j = place[pattern.columns[k]]
                while j < i and last_row[j] != i:
                    count[j] += 1
                    last_row[j] = i
                    if parent[j] < 0:
                        parent[j] = i
                    j = parent[j]
    return counts


def factor_incompletely(CSR upper):
    """Overwrite a lower triangle with L on its own pattern, and return the pivots D.

    Row j of `upper` holds column j, sorted, in double precision and with the diagonal first.
    Returns None if a pivot is not safely positive.
    """
    cdef cnp.ndarray pivots = np.empty(upper.n)
    cdef double* out = <double*>data(pivots)
    cdef bint succeeded
    with nogil:
        if upper.format.parts == 1:
            succeeded = eliminate(upper.pattern, <double*>upper.values, out)
        else:
            succeeded = eliminate(upper.pattern, <cdouble*>upper.values, out)
    return pivots if succeeded else None


cdef bint eliminate(Pattern pattern, scalar* values, double* pivots) noexcept nogil:
    cdef const int64_t* starts = pattern.starts
    cdef const int32_t* rows = pattern.columns
    cdef Py_ssize_t j, k, source, target, end
    cdef scalar weight
    for j in range(pattern.n):
        pivots[j] = real_part(values[starts[j]])
    for j in range(pattern.n):
        if not real_part(values[starts[j]]) > 1e-8 * pivots[j]:
            return False
        pivots[j] = real_part(values[starts[j]])
        for k in range(starts[j] + 1, starts[j + 1]):
            # Column j updates column rows[k] wherever both have an entry.
            weight = <scalar>(conjugate(values[k]) / pivots[j])
            source, target, end = k, starts[rows[k]], starts[rows[k] + 1]
            while source < starts[j + 1] and target < end:
                if rows[source] == rows[target]:
                    values[target] = values[target] - weight * values[source]
                source, target = (
                    source + (rows[source] <= rows[target]), target + (rows[target] <= rows[source])
                )
        for k in range(starts[j] + 1, starts[j + 1]):
            values[k] = <scalar>(values[k] / pivots[j])
    return True
