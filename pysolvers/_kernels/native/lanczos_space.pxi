# Lanczos vectors. A step makes two passes, and streams A once and six vectors.
#
# Vectors are stored as u_j = v_j / scales[j], which saves a pass to normalise them. Of every
# `spacing` vectors, two stay in `basis`. The others take turns in two more rows.

@cython.final
cdef class Lanczos(LanczosSpace):
    """The recurrence of gain·A. `basis` starts at v_0, and `locked` holds unit vectors that
    reorthogonalisation also removes.
    """

    cdef Operator A
    cdef Format format
    cdef Sweeper sweeper
    cdef Basis stored
    cdef readonly cnp.ndarray basis, scales, locked
    cdef readonly Py_ssize_t kept
    cdef public Py_ssize_t spacing
    cdef Py_ssize_t first   # the row of v_0 in `stored`
    cdef public double gain
    cdef public bint reorthogonalise
    cdef double* scale
    cdef double* squared_scale
    cdef cnp.ndarray squares

    # The step in progress: following = a·A·current − b·previous − c·current, total += d·following.
    cdef char* previous
    cdef char* current
    cdef char* following
    cdef char* total
    cdef double a, b, c, d
    cdef Pass product_pass, update_pass

    def __init__(self, Operator A, Py_ssize_t kept, double gain, Py_ssize_t locked=0):
        self.A, self.format, self.kept, self.gain, self.first = A, A.format, kept, gain, locked
        self.spacing = 2
        rows, scales = empty_rows(locked + kept + 2, A.n, A.dtype), np.ones(locked + kept + 2)
        self.locked, self.basis, self.scales = rows[:locked], rows[locked:], scales[locked:]
        self.squares = scales.copy()
        self.scale, self.squared_scale = <double*>data(scales), <double*>data(self.squares)
        self.sweeper = Sweeper(A.n, 1, A.threads(6))
        self.stored = Basis(rows, A.threads(6 + locked + min(kept, 16)))
        self.product_pass, self.update_pass = lanczos_product_pass, lanczos_update_pass

    def row_of(self, Py_ssize_t j):
        return self.slot(j)

    cdef inline Py_ssize_t slot(self, Py_ssize_t j) noexcept nogil:
        """The row that holds v_j. Those of v_{bm−1} and v_{bm} are 2b − 1 and 2b."""
        cdef Py_ssize_t pair = (j + 1) // self.spacing, place = (j + 1) % self.spacing
        return self.first + (2 * pair - 1 + place if place < 2 else self.kept + j % 2)

    cdef double apply(self, Py_ssize_t j, double beta) except? -1 nogil:
        self.begin_step(j, beta)
        return self.scale[self.slot(j)] * self.sweeper.run(self.product_pass, <void*>self, 1)[0]

    cdef double orthogonalise(self, Py_ssize_t j, double alpha) except? -1 nogil:
        self.c = alpha * self.scale[self.slot(j)]
        cdef double squared = self.sweeper.run(self.update_pass, <void*>self, 1)[0]
        if self.reorthogonalise:
            squared = self.project_out(self.first + j + 1, squared)
        self.scale[self.slot(j + 1)] = 1 / sqrt(squared)
        return sqrt(squared)

    cdef int begin_step(self, Py_ssize_t j, double beta) except -1 nogil:
        cdef Py_ssize_t before = self.slot(max(j - 1, 0))
        if self.slot(j + 1) > self.first + self.kept + 1:
            raise IndexError("the basis is full")
        self.previous = row(self.stored.rows, before)
        self.current = row(self.stored.rows, self.slot(j))
        self.following = row(self.stored.rows, self.slot(j + 1))
        self.a, self.b = self.gain * self.scale[self.slot(j)], beta * self.scale[before]
        return self.A.prepare(&self.current, 1)

    cdef double project_out(self, Py_ssize_t count, double squared) noexcept nogil:
        """Remove the first `count` vectors from the new one, twice if that takes much of it.

        Return its squared norm, or 0 if it lies in their span to working precision.
        """
        cdef Py_ssize_t k
        cdef double before
        for k in range(count):
            self.squared_scale[k] = -self.scale[k] * self.scale[k]
        for _ in range(2):
            self.stored.measure(count, self.following, self.squared_scale)
            self.stored.add_to(count, self.following)
            before, squared = squared, dot(self.format, self.following, self.following, self.A.n)
            if squared > before / 2:
                return squared
        return 0

    def add_replayed(
        self, cnp.ndarray total, cnp.ndarray weights, cnp.ndarray alpha, cnp.ndarray beta,
        Py_ssize_t first, Py_ssize_t stop,
    ):
        """Remake v_first … v_{stop−1}, in one pass each, and add Σ weights[j]·v_j to `total`."""
        cdef double* weight = <double*>data(weights)
        cdef double* alphas = <double*>data(alpha)
        cdef double* betas = <double*>data(beta)
        cdef Py_ssize_t j
        self.total = vector_data(total, self.A.n, self.format)
        with nogil:
            for j in range(first - 1, stop - 1):
                self.begin_step(j, betas[j - 1] if j else 0)
                self.c = alphas[j] * self.scale[self.slot(j)]
                self.scale[self.slot(j + 1)] = 1 / betas[j]
                self.d = weight[j + 1] / betas[j]
                self.sweeper.run(lanczos_replay_pass, <void*>self, 1)

    cdef void product_block(self, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
        cdef double[2 * MAX_BLOCK] product
        cdef Py_ssize_t at = start * self.format.size, n = stop - start
        cdef char* w = self.following + at
        self.A.rows(self.current, 0, <char*>product, start, stop)
        mix(self.format, w, self.a, <char*>product, -self.b, self.previous + at, n)
        sums[0] = dot(self.format, self.current + at, w, n)

    cdef void update_block(self, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
        cdef Py_ssize_t at = start * self.format.size, n = stop - start
        sums[0] = subtract(self.format, self.following + at, self.c, self.current + at, n)

    cdef void replay_block(self, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
        cdef Py_ssize_t at = start * self.format.size, n = stop - start
        # Through the pointers, so that the very same instructions give the very same bits.
        self.product_pass(<void*>self, start, stop, sums)
        self.update_pass(<void*>self, start, stop, sums)
        mix(self.format, self.total + at, self.d, self.following + at, 1, self.total + at, n)


cdef void lanczos_product_pass(
    void* s, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    (<Lanczos>s).product_block(start, stop, sums)


cdef void lanczos_update_pass(
    void* s, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    (<Lanczos>s).update_block(start, stop, sums)


cdef void lanczos_replay_pass(
    void* s, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    (<Lanczos>s).replay_block(start, stop, sums)
