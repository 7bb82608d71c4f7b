# Inner products with, and combinations of, a set of stored vectors.

@cython.final
cdef class Basis:
    """The rows V of an array. `weights` holds one complex or real number for each."""

    cdef cnp.ndarray array
    cdef Rows rows
    cdef Format format
    cdef Sweeper sweeper
    cdef Py_ssize_t count
    cdef double* weights
    cdef char* vector

    def __init__(self, cnp.ndarray array, int threads):
        self.array, self.rows, self.format = array, rows_of(array), format_of(array.dtype)
        self.sweeper = Sweeper(array.shape[1], len(array) * self.format.parts, threads)
        self.weights = self.sweeper.totals

    cdef void measure(self, Py_ssize_t count, char* vector, const double* scales) noexcept nogil:
        """Set weights[j] = scales[j] · v_jᴴvector for the first `count` rows."""
        cdef Py_ssize_t k
        self.count, self.vector = count, vector
        self.sweeper.run(measure_pass, <void*>self, count * self.format.parts)
        for k in range(count * self.format.parts):
            self.weights[k] *= scales[k // self.format.parts]

    cdef void add_to(self, Py_ssize_t count, char* vector) noexcept nogil:
        """Set vector += Σ weights[j] · v_j."""
        self.count, self.vector = count, vector
        self.sweeper.run(add_pass, <void*>self, 0)

    cdef void measure_block(self, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
        cdef double[2 * MAX_BLOCK] turned
        cdef Py_ssize_t at = start * self.format.size, n = stop - start
        cdef Rows block = Rows(self.rows.data + at, self.rows.stride)
        dots(self.format, block, self.count, self.vector + at, n, sums)
        if self.format.parts == 2:      # Im vᴴx = Re vᴴ(−ix)
            turn(self.format, <char*>turned, self.vector + at, n)
            dots(self.format, block, self.count, <char*>turned, n, sums + 1)

    cdef void add_own_block(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef char* out = self.vector + start * self.format.size
        self.add_block(self.count, self.weights, out, start, stop)

    cdef void add_block(
        self, Py_ssize_t count, const double* weights, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef double[2 * MAX_BLOCK] imaginary
        cdef Py_ssize_t n = stop - start
        cdef Rows block = Rows(self.rows.data + start * self.format.size, self.rows.stride)
        add_rows(self.format, out, block, count, weights, n)
        if self.format.parts == 2:
            memset(imaginary, 0, n * self.format.size)
            add_rows(self.format, <char*>imaginary, block, count, weights + 1, n)
            turn(self.format, <char*>imaginary, <char*>imaginary, n)
            mix(self.format, out, -1, <char*>imaginary, 1, out, n)


cdef void measure_pass(void* basis, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<Basis>basis).measure_block(start, stop, sums)


cdef void add_pass(void* basis, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<Basis>basis).add_own_block(start, stop)


cdef struct Combination:
    Format format
    Rows sources
    Rows results
    Rows weights
    Py_ssize_t inputs
    Py_ssize_t outputs


def combine_rows(cnp.ndarray rows, weights):
    """Return weights @ rows for real weights, without waking BLAS's threads."""
    cdef cnp.ndarray factors = np.ascontiguousarray(weights, np.float64)
    cdef cnp.ndarray results = np.empty((len(factors), rows.shape[1]), rows.dtype)
    cdef Py_ssize_t n = rows.shape[1] * format_of(rows.dtype).parts
    cdef Combination task = Combination(
        format_of(rows.real.dtype), rows_of(rows), rows_of(results), rows_of(factors),
        len(rows), len(factors),
    )
    cdef int threads = threads_for(rows.nbytes * (1 + len(factors) // 4))
    with nogil:
        share(combination_pass, &task, n, MIN_BLOCK, threads, NULL, 0)
    return results


cdef void combination_pass(
    void* owner, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    cdef Combination* task = <Combination*>owner
    cdef Py_ssize_t j, at = start * task.format.size
    cdef Rows block = Rows(task.sources.data + at, task.sources.stride)
    cdef char* out
    for j in range(task.outputs):
        out = row(task.results, j) + at
        memset(out, 0, (stop - start) * task.format.size)
        add_rows(task.format, out, block, task.inputs, <double*>row(task.weights, j), stop - start)
