# Passes over vectors, a block of rows at a time.
#
# All that a pass does to a block happens while the block is in the first cache. Blocks depend on
# N alone and their sums are added in order, so results do not depend on the thread count.

@cython.final
cdef class Sweeper:
    cdef Py_ssize_t n, block, blocks
    cdef int threads
    cdef cnp.ndarray memory
    cdef double* partial_sums
    cdef double* totals

    def __init__(self, Py_ssize_t n, Py_ssize_t most_sums, int threads):
        self.n, self.threads = n, threads
        self.block = MIN_BLOCK if n < 16_384 else MAX_BLOCK
        self.blocks = (n + self.block - 1) // self.block
        self.memory = np.empty((self.blocks + 1) * most_sums + CACHE_LINE)
        self.totals = <double*>data(self.memory)
        self.partial_sums = self.totals + most_sums + CACHE_LINE

    cdef double* run(self, Pass body, void* owner, Py_ssize_t sums) noexcept nogil:
        """Run `body` on each block, and return the totals of the `sums` numbers that it writes."""
        cdef Py_ssize_t block, k
        cdef double total
        share(body, owner, self.n, self.block, self.threads, self.partial_sums, sums)
        for k in range(sums):
            total = 0
            for block in range(self.blocks):
                total += self.partial_sums[block * sums + k]
            self.totals[k] = total
        return self.totals


def real_dot(cnp.ndarray x, cnp.ndarray y):
    """Return Re xᴴy. Unlike BLAS, this wakes no thread pool and always sums in one order."""
    cdef Format format = format_of(x.dtype)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x), start, at
    cdef char* left = vector_data(x, n, format)
    cdef char* right = vector_data(y, n, format)
    cdef double total = 0
    for start from 0 <= start < n by MAX_BLOCK:
        at = start * format.size
        total += dot(format, left + at, right + at, min(n - start, MAX_BLOCK))
    return total


def add_multiple(cnp.ndarray y, double a, cnp.ndarray x):
    """Set y += ax, and return ‖y‖², in one pass."""
    cdef Format format = format_of(y.dtype)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(y)
    return subtract(format, vector_data(y, n, format), -a, vector_data(x, n, format), n)


def update_and_weigh(cnp.ndarray r, double gamma, cnp.ndarray q, cnp.ndarray weights):
    """Set r −= γq and q = weights·r, and return ‖r‖² and rᵀq, in one pass over real vectors."""
    cdef Format f = format_of(weights.dtype)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(weights)
    cdef char* rs = vector_data(r, n, f)
    cdef char* qs = vector_data(q, n, f)
    if f.single:
        return _update_and_weigh(<float*>rs, <float>gamma, <float*>qs, <float*>data(weights), n)
    return _update_and_weigh(<double*>rs, gamma, <double*>qs, <double*>data(weights), n)


cdef tuple _update_and_weigh(real* r, real gamma, real* q, const real* weights, Py_ssize_t n):
    cdef double squared = 0, rho = 0
    cdef real residual, weighed
    cdef Py_ssize_t i
    for i in range(n):
        residual = r[i] - gamma * q[i]
        weighed = weights[i] * residual
        r[i], q[i] = residual, weighed
        squared += <double>residual * residual
        rho += <double>residual * weighed
    return squared, rho


def step_forward(cnp.ndarray x, double gamma, cnp.ndarray p, double beta, cnp.ndarray z):
    """Set x += γp and p = z + βp, in one pass."""
    cdef Format f = format_of(x.dtype)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
    advance(f, vector_data(x, n, f), gamma, vector_data(p, n, f), vector_data(z, n, f), beta, n)


def probe(Py_ssize_t start, Py_ssize_t stop, dtype, uint32_t seed):
    """Return part of a fixed vector that looks random, with parts of size ½ to 1 and any sign."""
    cdef Format format = format_of(dtype)
    cdef cnp.ndarray vector = np.empty(stop - start, dtype)
    cdef Py_ssize_t first = start * format.parts, n = (stop - start) * format.parts
    if format.single:
        _fill_probe(<float*>data(vector), first, n, seed)
    else:
        _fill_probe(<double*>data(vector), first, n, seed)
    return vector


cdef void _fill_probe(real* out, Py_ssize_t first, Py_ssize_t n, uint32_t seed) noexcept nogil:
    cdef uint32_t bits, golden = 0x9E3779B1U
    cdef Py_ssize_t i
    for i in range(n):
        bits = (<uint32_t>(first + i) + seed * golden) * golden
        bits = (bits ^ bits >> 15) * golden
        bits = (bits ^ bits >> 13) * golden
        out[i] = (1 - 2 * <int32_t>(bits >> 31)) * (0.5 + <int32_t>(bits >> 1 & 0xFFFFFF) / 2.0**25)
