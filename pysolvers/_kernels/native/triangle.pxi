# Dense Hermitian matrices, of which only half is read.

cdef enum:
    MAX_STRIPS = 32

# A strip's vectors. A real matrix needs only the first. The rest spare complex products from
# shuffling: each is a real loop over interleaved parts.
cdef enum:
    SUM, X_CONJUGATE, X_SWAPPED, TIMES_REAL, TIMES_IMAGINARY, COMPLEX_VECTORS


cdef class Triangle(Dense):
    """A Hermitian matrix, read from its lower triangle alone.

    The triangle is cut into strips of equal area. Each adds into a vector of its own, and `rows`
    sums those in order.
    """

    cdef int strips, count, depth
    cdef bint backward
    cdef Py_ssize_t[MAX_STRIPS + 1] edges
    cdef cnp.ndarray memory
    cdef Rows parts
    cdef char** vectors

    def __init__(self, cnp.ndarray array):
        cdef int strip
        Dense.__init__(self, array)
        self.work //= 2
        self.strips = min(1 if self.n < 256 else 2 * (1 + self.n // 256), MAX_STRIPS)
        for strip in range(self.strips):
            self.edges[strip] = <Py_ssize_t>(self.n * sqrt(<double>strip / self.strips)) & -PANEL
        self.edges[self.strips] = self.n
        self.depth = COMPLEX_VECTORS if self.format.parts == 2 else 1
        self.reserve(1)

    cdef int reserve(self, int width) except -1:
        if self.memory is None or len(self.memory) < width * self.strips * self.depth:
            self.memory = empty_rows(width * self.strips * self.depth, self.n, self.dtype)
            self.parts = rows_of(self.memory)
        return 0

    cdef int prepare(self, char** vectors, int count) except -1 nogil:
        cdef int threads = threads_for(self.work * count), each = (self.strips - 1) // threads + 1
        # Each product starts with the strips that the last one left in the cache.
        self.vectors, self.count, self.backward = vectors, count, not self.backward
        share(strip_pass, <void*>self, self.strips, each, threads, NULL, 0)
        return 0

    cdef inline Rows own(self, int column, int strip) noexcept nogil:
        return Rows(row(self.parts, (column * self.strips + strip) * self.depth), self.parts.stride)

    cdef void multiply_strip(self, int strip) noexcept nogil:
        if self.format.kind == cnp.NPY_FLOAT:
            triangle_strip(self, strip, <float*>NULL)
        elif self.format.kind == cnp.NPY_DOUBLE:
            triangle_strip(self, strip, <double*>NULL)
        elif self.format.kind == cnp.NPY_CFLOAT:
            triangle_strip(self, strip, <cfloat*>NULL)
        else:
            triangle_strip(self, strip, <cdouble*>NULL)

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef int strip
        cdef char* part
        memset(out, 0, (stop - start) * self.format.size)
        for strip in range(self.strips):
            if self.edges[strip + 1] > start:
                part = self.own(index, strip).data + start * self.format.size
                mix(self.format, out, 1, part, 1, out, min(stop, self.edges[strip + 1]) - start)


cdef void strip_pass(void* owner, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(stop - start):
        (<Triangle>owner).multiply_strip(stop - 1 - k if (<Triangle>owner).backward else start + k)


cdef void triangle_strip(Triangle triangle, int strip, const scalar* x) noexcept nogil:
    """Multiply by a strip of the lower triangle and its mirror image. `x` only picks the type."""
    cdef Py_ssize_t top, done, stop = triangle.edges[strip + 1]
    cdef int k
    cdef Rows own
    for k in range(triangle.count):
        own, x = triangle.own(k, strip), <scalar*>triangle.vectors[k]
        memset(own.data, 0, stop * sizeof(scalar))
        if scalar is cfloat or scalar is cdouble:
            split_parts(x, own, stop)
    for top from triangle.edges[strip] <= top < stop by PANEL:
        done = top if top + PANEL <= stop else 0
        for k in range(triangle.count):
            own, x = triangle.own(k, strip), <scalar*>triangle.vectors[k]
            if done:
                if scalar is cfloat:
                    complex_panel(triangle.matrix, <float*>x, own, top)
                elif scalar is cdouble:
                    complex_panel(triangle.matrix, <double*>x, own, top)
                else:
                    real_panel(triangle.matrix, x, <scalar*>own.data, top)
            panel_corner(triangle.matrix, x, <scalar*>own.data, done, top, min(top + PANEL, stop))
    if scalar is cfloat or scalar is cdouble:
        for k in range(triangle.count):
            own = triangle.own(k, strip)
            join_parts(<scalar*>own.data, own, stop)


cdef void real_panel(Rows matrix, const real* x, real* y, Py_ssize_t top) noexcept nogil:
    """Add to y what PANEL rows give to the left of column `top`, and their mirror image."""
    cdef Py_ssize_t j, stride = matrix.stride // sizeof(real)
    cdef const real* a = <real*>row(matrix, top)
    cdef real x0 = x[top], x1 = x[top + 1], x2 = x[top + 2], x3 = x[top + 3]
    cdef real a0, a1, a2, a3, s0 = 0, s1 = 0, s2 = 0, s3 = 0
    for j in range(top):
        a0, a1, a2, a3 = a[j], a[stride + j], a[2 * stride + j], a[3 * stride + j]
        s0, s1, s2, s3 = s0 + a0 * x[j], s1 + a1 * x[j], s2 + a2 * x[j], s3 + a3 * x[j]
        y[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
    y[top], y[top + 1], y[top + 2], y[top + 3] = s0, s1, s2, s3


cdef void complex_panel(Rows matrix, const real* x, Rows own, Py_ssize_t top) noexcept nogil:
    """The same, with the mirror image's share left in two parts for `join_parts`."""
    cdef Py_ssize_t j, lane, stride = matrix.stride // sizeof(real)
    cdef const real* a = <real*>row(matrix, top)
    cdef const real* conjugated = <real*>row(own, X_CONJUGATE)
    cdef const real* swapped = <real*>row(own, X_SWAPPED)
    cdef real* times_real = <real*>row(own, TIMES_REAL)
    cdef real* times_imaginary = <real*>row(own, TIMES_IMAGINARY)
    cdef real[2 * PANEL] factors, sums
    cdef real entry, by_real, by_imaginary
    for lane in range(2 * PANEL):
        factors[lane], sums[lane] = x[2 * top + lane], 0
    for j in range(2 * top):
        by_real, by_imaginary = times_real[j], times_imaginary[j]
        for lane in range(PANEL):
            entry = a[lane * stride + j]
            sums[2 * lane] += entry * conjugated[j]
            sums[2 * lane + 1] += entry * swapped[j]
            by_real += entry * factors[2 * lane]
            by_imaginary += entry * factors[2 * lane + 1]
        times_real[j], times_imaginary[j] = by_real, by_imaginary
    for lane in range(2 * PANEL):
        keep_terms_apart(x)
        (<real*>own.data)[2 * top + lane] = sums[lane]


cdef void split_parts(const scalar* x, Rows own, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    if scalar is cfloat or scalar is cdouble:
        memset(row(own, TIMES_REAL), 0, n * sizeof(scalar))
        memset(row(own, TIMES_IMAGINARY), 0, n * sizeof(scalar))
        for j in range(n):
            (<scalar*>row(own, X_CONJUGATE))[j] = conjugate(x[j])
            (<scalar*>row(own, X_SWAPPED))[j] = <scalar>1j * conjugate(x[j])


cdef void join_parts(scalar* y, Rows own, Py_ssize_t n) noexcept nogil:
    cdef const scalar* by_real = <scalar*>row(own, TIMES_REAL)
    cdef const scalar* by_imaginary = <scalar*>row(own, TIMES_IMAGINARY)
    cdef Py_ssize_t j
    if scalar is cfloat or scalar is cdouble:
        for j in range(n):
            y[j] = y[j] + conjugate(by_real[j]) + <scalar>1j * conjugate(by_imaginary[j])


cdef void panel_corner(
    Rows matrix, const scalar* x, scalar* y, Py_ssize_t done, Py_ssize_t top, Py_ssize_t stop
) noexcept nogil:
    """Add to y what these rows give from column `done` to the diagonal, and their mirror image."""
    cdef Py_ssize_t i, j
    cdef const scalar* a
    cdef scalar total
    for i in range(top, stop):
        a = <scalar*>row(matrix, i)
        total = a[i] * x[i]
        for j in range(done, i):
            keep_terms_apart(x)
            total = total + a[j] * x[j]
            y[j] = y[j] + conjugate(a[j]) * x[i]
        y[i] = y[i] + total
