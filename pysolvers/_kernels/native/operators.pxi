# The interface of a product, and products that Python computes.

cdef class Operator:
    """A product in two parts, so that callers can fuse their own work with the second.

    `prepare` does whatever needs whole vectors. `rows` then gives any block of the result, and
    may run on several threads at once.
    """

    cdef readonly Py_ssize_t n
    cdef readonly object dtype
    cdef readonly Py_ssize_t work   # the bytes that one product streams, vectors aside
    cdef readonly bint foreign      # it calls Python, which may have threads and need not repeat
    cdef bint diagonal              # a block of the result needs only that block of the vector
    cdef Format format

    def __init__(self, Py_ssize_t n, dtype, Py_ssize_t work):
        self.n, self.dtype, self.work, self.format = n, dtype, work, format_of(dtype)

    cdef int reserve(self, int width) except -1:
        """Make room to multiply `width` vectors at once."""
        return 0

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        return 0

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """Write rows start to stop of Ax to `out`. x was vectors[index] in `prepare`."""

    cdef int threads(self, int vectors) noexcept:
        """The threads for a step that streams `vectors` vectors besides this operator."""
        return 1 if self.foreign else threads_for(self.work + vectors * self.n * self.format.size)

    def __matmul__(self, cnp.ndarray x):
        cdef cnp.ndarray y = np.empty(self.n, self.dtype)
        cdef Sweeper sweeper = Sweeper(self.n, 0, self.threads(2))
        cdef Product product = Product(<void*>self, vector_data(x, self.n, self.format), data(y))
        with nogil:
            self.prepare(&product.x, 1)
            sweeper.run(product_pass, &product, 0)
        return y


cdef struct Product:
    void* operator
    char* x
    char* y


cdef void product_pass(void* owner, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    cdef Product* product = <Product*>owner
    cdef char* out = product.y + start * (<Operator>product.operator).format.size
    (<Operator>product.operator).rows(product.x, 0, out, start, stop)


cdef class Callback(Operator):
    """A Python function from a (count, N) array, which it may keep, to their products."""

    cdef object function
    cdef cnp.ndarray products
    cdef Rows product_rows

    def __init__(self, function, Py_ssize_t n, dtype, Py_ssize_t work):
        Operator.__init__(self, n, dtype, work)
        self.function, self.foreign = function, True

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        if count:
            with gil:
                self.call(vectors, count)
        return 0

    cdef int call(self, char** vectors, int count) except -1:
        cdef cnp.npy_intp[2] shape = [count, self.n]
        cdef cnp.ndarray copies = cnp.PyArray_EMPTY(2, shape, self.format.kind, False)
        cdef Py_ssize_t size = self.n * self.format.size
        cdef int k
        for k in range(count):
            memcpy(data(copies) + k * size, vectors[k], size)
        self.products = self.function(copies)
        self.product_rows = Rows(vector_data(self.products, count * self.n, self.format), size)
        return 0

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t size = self.format.size
        memcpy(out, row(self.product_rows, index) + start * size, (stop - start) * size)
