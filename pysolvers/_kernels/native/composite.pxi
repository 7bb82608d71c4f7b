# Operators made of other operators.

cdef class Sum(Operator):
    """first + weight·second. Without `second`, the identity takes its place."""

    cdef Operator first, second
    cdef double weight

    def __init__(self, Operator first, double weight, Operator second):
        Operator.__init__(self, first.n, first.dtype, first.work + (second.work if second else 0))
        self.first, self.weight, self.second = first, weight, second
        self.foreign = first.foreign or (second is not None and second.foreign)

    cdef int reserve(self, int width) except -1:
        return self.first.reserve(width) or (self.second is not None and self.second.reserve(width))

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        if self.second is not None:
            self.second.prepare(vectors, count)
        return self.first.prepare(vectors, count)

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef double[2 * MAX_BLOCK] product
        cdef const char* term = x + start * self.format.size
        if self.second is not None:
            self.second.rows(x, index, <char*>product, start, stop)
            term = <char*>product
        self.first.rows(x, index, out, start, stop)
        mix(self.format, out, self.weight, term, 1, out, stop - start)


cdef class Updated(Operator):
    """A + Σ weights[j]·v_j v_jᴴ, for the rows v_j of `vectors`."""

    cdef Operator inner
    cdef Basis basis
    cdef cnp.ndarray weights, memory
    cdef Py_ssize_t rank
    cdef double* scales
    cdef Rows coefficients

    def __init__(self, Operator inner, cnp.ndarray vectors, weights):
        Operator.__init__(self, inner.n, inner.dtype, inner.work + 2 * vectors.nbytes)
        self.inner, self.foreign = inner, inner.foreign
        self.basis, self.rank = Basis(vectors, self.threads(10)), len(vectors)
        self.weights = np.array(weights, dtype=np.float64)
        self.scales = <double*>data(self.weights)
        self.reserve(1)

    cdef int reserve(self, int width) except -1:
        if self.memory is None or len(self.memory) < width:
            self.memory = np.empty((width, self.rank * self.format.parts))
            self.coefficients = rows_of(self.memory)
        return self.inner.reserve(width)

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        cdef int k
        for k in range(count):
            self.basis.measure(self.rank, vectors[k], self.scales)
            memcpy(
                row(self.coefficients, k), self.basis.weights,
                self.rank * self.format.parts * sizeof(double),
            )
        return self.inner.prepare(vectors, count)

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        self.inner.rows(x, index, out, start, stop)
        self.basis.add_block(self.rank, <double*>row(self.coefficients, index), out, start, stop)


@cython.final
cdef class Chebyshev(Operator):
    """T_degree((A − centre) / radius), in one pass for each degree. One vector at a time."""

    cdef Operator inner
    cdef double centre, radius
    cdef int degree
    cdef Sweeper sweeper
    cdef cnp.ndarray memory
    cdef Rows terms
    cdef char* previous
    cdef char* current
    cdef char* following
    cdef double weight
    cdef bint adding

    def __init__(self, Operator inner, double centre, double radius, int degree):
        Operator.__init__(
            self, inner.n, inner.dtype, degree * (inner.work + 3 * inner.n * inner.format.size)
        )
        self.inner, self.foreign = inner, inner.foreign
        self.centre, self.radius, self.degree = centre, radius, degree
        self.sweeper = Sweeper(self.n, 0, inner.threads(6))
        self.memory = empty_rows(2, self.n, self.dtype)
        self.terms = rows_of(self.memory)

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        cdef int j
        self.previous, self.current, self.adding = NULL, vectors[0], False
        for j in range(self.degree):
            self.following, self.weight = row(self.terms, j % 2), 2 if j else 1
            self.step()
            self.previous, self.current = self.current, self.following
        return 0

    def add_step(self, total, double weight, current, previous):
        """Add weight·T_1·current − previous to `total`. `previous` may be None."""
        self.following = vector_data(total, self.n, self.format)
        self.current = vector_data(current, self.n, self.format)
        self.previous = NULL if previous is None else vector_data(previous, self.n, self.format)
        self.weight, self.adding = weight, True
        with nogil:
            self.step()

    cdef int step(self) except -1 nogil:
        self.inner.prepare(&self.current, 1)
        self.sweeper.run(chebyshev_pass, <void*>self, 0)
        return 0

    cdef void term_block(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef double[2 * MAX_BLOCK] block
        cdef char* term = <char*>block
        cdef Py_ssize_t at = start * self.format.size, n = stop - start
        cdef char* out = self.following + at
        cdef double gain = self.weight / self.radius
        self.inner.rows(self.current, 0, term, start, stop)
        mix(self.format, term, -gain * self.centre, self.current + at, gain, term, n)
        if self.adding:
            mix(self.format, term, 1, out, 1, term, n)
        if self.previous == NULL:
            memcpy(out, term, n * self.format.size)
        else:
            mix(self.format, out, 1, term, -1, self.previous + at, n)

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        memcpy(out, self.current + start * self.format.size, (stop - start) * self.format.size)


cdef void chebyshev_pass(void* s, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<Chebyshev>s).term_block(start, stop)
