# CG's vectors. A step makes three passes, and streams A once and ten vectors:
#   apply             p → q
#   update_residual   r, q → r      z = Kr overwrites q, in this pass if K is diagonal
#   update_iterate    x, p, z → x, p

cdef class CG(CGSpace):
    cdef Operator A, K
    cdef Format format
    cdef Sweeper sweeper
    cdef readonly cnp.ndarray x, r, p
    cdef cnp.ndarray q, scratch
    cdef Rows xs, rs, ps, qs, zs
    cdef int count          # of running columns
    cdef int* running
    cdef char** operands
    cdef bint fused         # the residual's pass also gives ρ

    def __init__(self, Operator A, Operator K, int width):
        CGSpace.__init__(self, width)
        self.A, self.K, self.format = A, K, A.format
        self.fused = K is None or K.diagonal
        A.reserve(width)
        cdef int threads = A.threads(10 * width)
        if K is not None:
            K.reserve(width)
            threads = 1 if K.foreign else threads
        self.sweeper = Sweeper(A.n, 2 * width, threads)
        vectors = empty_rows(4 * width, A.n, A.dtype)
        self.x, self.r, self.p, self.q = vectors[0::4], vectors[1::4], vectors[2::4], vectors[3::4]
        self.xs, self.rs = rows_of(self.x), rows_of(self.r)
        self.ps, self.qs = rows_of(self.p), rows_of(self.q)
        self.zs = self.rs if K is None else self.qs
        self.scratch = np.zeros(2 * width + CACHE_LINE, np.intp)
        self.operands = <char**>data(self.scratch)
        self.running = <int*>(self.operands + width + CACHE_LINE // 2)

    cdef int apply(self) except -1 nogil:
        cdef int k
        self.find_running()
        self.prepare(self.A, self.ps)
        cdef double* sums = self.sweeper.run(cg_product_pass, <void*>self, self.count)
        for k in range(self.count):
            self.columns[self.running[k]].curvature = sums[k]
        return 0

    cdef int update_residual(self) except -1 nogil:
        self.find_running()
        self.take_sums(self.sweeper.run(cg_residual_pass, <void*>self, 2 * self.count))
        if not self.fused:
            self.precondition()
        return 0

    cdef int update_iterate(self) except -1 nogil:
        self.find_running()
        self.sweeper.run(cg_iterate_pass, <void*>self, 0)
        return 0

    cdef int restart(self, int column, residual) except -1:
        cdef Py_ssize_t size = self.A.n * self.format.size
        memset(row(self.xs, column), 0, size)
        memcpy(row(self.rs, column), vector_data(residual, self.A.n, self.format), size)
        self.count, self.running[0] = 1, column
        with nogil:
            self.precondition()
        memcpy(row(self.ps, column), row(self.zs, column), size)
        return 0

    cdef int precondition(self) except -1 nogil:
        if self.K is not None:
            self.prepare(self.K, self.rs)
        self.take_sums(self.sweeper.run(cg_precondition_pass, <void*>self, 2 * self.count))
        return 0

    cdef void find_running(self) noexcept nogil:
        # Only what changes is written, since each write costs the other threads a cache miss.
        cdef int column, count = 0
        for column in range(self.width):
            if self.columns[column].event == RUNNING:
                if self.running[count] != column:
                    self.running[count] = column
                count += 1
        if self.count != count:
            self.count = count

    cdef int prepare(self, Operator operator, Rows vectors) except -1 nogil:
        cdef int k
        for k in range(self.count):
            self.operands[k] = row(vectors, self.running[k])
        return operator.prepare(self.operands, self.count)

    cdef void take_sums(self, const double* sums) noexcept nogil:
        cdef int k
        for k in range(self.count):
            self.columns[self.running[k]].squared_norm = sums[2 * k]
            self.columns[self.running[k]].next_rho = sums[2 * k + (self.K is not None)]

    cdef inline char* block(self, Rows vectors, int k, Py_ssize_t start) noexcept nogil:
        return row(vectors, self.running[k]) + start * self.format.size

    cdef void product_block(self, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
        cdef int k
        cdef char* q
        for k in range(self.count):
            q = self.block(self.qs, k, start)
            self.A.rows(self.block(self.ps, k, 0), k, q, start, stop)
            sums[k] = dot(self.format, self.block(self.ps, k, start), q, stop - start)

    cdef void residual_block(self, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
        cdef int k
        for k in range(self.count):
            sums[2 * k] = subtract(
                self.format, self.block(self.rs, k, start), self.columns[self.running[k]].gamma,
                self.block(self.qs, k, start), stop - start,
            )
            sums[2 * k + 1] = self.rho_of_block(k, start, stop) if self.fused else 0

    cdef void precondition_block(
        self, Py_ssize_t start, Py_ssize_t stop, double* sums
    ) noexcept nogil:
        cdef int k
        cdef char* r
        for k in range(self.count):
            r = self.block(self.rs, k, start)
            sums[2 * k] = dot(self.format, r, r, stop - start)
            sums[2 * k + 1] = self.rho_of_block(k, start, stop)

    cdef inline double rho_of_block(self, int k, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.K is None:
            return 0
        cdef char* z = self.block(self.zs, k, start)
        self.K.rows(self.block(self.rs, k, 0), k, z, start, stop)
        return dot(self.format, self.block(self.rs, k, start), z, stop - start)

    cdef void iterate_block(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int k
        cdef Column* c
        for k in range(self.count):
            c = &self.columns[self.running[k]]
            advance(
                self.format, self.block(self.xs, k, start), c.gamma, self.block(self.ps, k, start),
                self.block(self.zs, k, start), c.beta, stop - start,
            )


cdef void cg_product_pass(void* s, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<CG>s).product_block(start, stop, sums)


cdef void cg_residual_pass(void* s, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<CG>s).residual_block(start, stop, sums)


cdef void cg_precondition_pass(
    void* s, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    (<CG>s).precondition_block(start, stop, sums)


cdef void cg_iterate_pass(void* s, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    (<CG>s).iterate_block(start, stop)
