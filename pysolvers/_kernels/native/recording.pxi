# CG that records its steps, and so can keep its residuals orthogonal.

cdef class RecordingCG(CG):
    """One column. After M steps, the first M rows of `steps` hold s_i = γ_i p_i, and the first
    M + 1 of `residuals` hold r_i. `grow` makes room before each run.
    """

    cdef readonly cnp.ndarray steps, residuals
    cdef readonly Py_ssize_t size
    cdef cnp.ndarray preconditioned, inverse_rhos
    cdef Basis R, Z
    cdef Rows step_rows
    cdef double* scales

    def __init__(self, Operator A, Operator K):
        CG.__init__(self, A, K, 1)
        self.fused = False
        self.steps = self.residuals = self.preconditioned = empty_rows(0, A.n, A.dtype)
        self.inverse_rhos = np.empty(0)
        self.grow(0)

    def grow(self, Py_ssize_t capacity):
        """Make room for `capacity` steps in all."""
        self.steps = self.enlarged(self.steps, capacity)
        self.residuals = self.enlarged(self.residuals, capacity + 1)
        self.R = self.Z = Basis(self.residuals, self.sweeper.threads)
        if self.K is not None:
            self.preconditioned = self.enlarged(self.preconditioned, capacity + 1)
            self.Z = Basis(self.preconditioned, self.sweeper.threads)
        self.inverse_rhos = np.resize(self.inverse_rhos, capacity + 1)
        self.step_rows, self.scales = rows_of(self.steps), <double*>data(self.inverse_rhos)

    cdef enlarged(self, rows, Py_ssize_t count):
        larger = empty_rows(count, self.A.n, self.A.dtype)
        larger[:len(rows)] = rows
        return larger

    cdef int restart(self, int column, residual) except -1:
        CG.restart(self, column, residual)
        self.size = 0
        self.record_residual()
        return 0

    cdef int update_residual(self) except -1 nogil:
        cdef Py_ssize_t k, known = self.size + 1
        self.find_running()
        if not self.count:
            return 0
        self.sweeper.run(cg_residual_pass, <void*>self, 2)
        self.Z.measure(known, self.rs.data, self.scales)    # r −= Σ r_i (z_iᴴr) / ρ_i
        for k in range(known * self.format.parts):
            self.R.weights[k] = -self.Z.weights[k]
        self.R.add_to(known, self.rs.data)
        return self.precondition()

    cdef int update_iterate(self) except -1 nogil:
        if self.columns[0].event == RUNNING:
            mix(
                self.format, row(self.step_rows, self.size), self.columns[0].gamma, self.ps.data,
                0, self.ps.data, self.A.n,
            )
            self.size += 1
            self.record_residual()
        return CG.update_iterate(self)

    cdef void record_residual(self) noexcept nogil:
        cdef Py_ssize_t size = self.A.n * self.format.size
        memcpy(row(self.R.rows, self.size), self.rs.data, size)
        if self.K is not None:
            memcpy(row(self.Z.rows, self.size), self.zs.data, size)
        self.scales[self.size] = 1 / self.columns[0].next_rho
