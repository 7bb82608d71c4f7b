"""Preconditioned conjugate gradients.

Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems", 1952.

The coefficients are real for Hermitian A and K ≈ A⁻¹, so the recurrence has no dtype. It sees
its vectors only through a CGSpace. Several columns advance in step and share each product.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport fabs, isfinite, sqrt

import numpy as np

cnp.import_array()


cdef int iterate(CGSpace space, Py_ssize_t steps, double* history) except -1 nogil:
    """Take up to `steps` steps, and log (γ, ρ, ‖r‖) after each in history[column, step]."""
    cdef Py_ssize_t step
    cdef int k
    cdef Column* c
    for step in range(steps):
        if not any_running(space):
            break

        space.apply()                                   # q = Ap
        for k in range(space.width):
            c = &space.columns[k]
            if c.event == RUNNING:
                c.gamma = c.rho / c.curvature
                if c.gamma == 0 or not isfinite(c.gamma):
                    c.event = BREAKDOWN

        space.update_residual()                         # r −= γq, z = Kr
        for k in range(space.width):
            c = &space.columns[k]
            if c.event == RUNNING:
                c.beta = c.next_rho / c.rho
                c.rho = c.next_rho
                if not isfinite(c.beta):
                    c.event = BREAKDOWN

        space.update_iterate()                          # x += γp, p = z + βp
        for k in range(space.width):
            if space.columns[k].event == RUNNING:
                review(&space.columns[k], history + 3 * (k * steps + step))
    return 0


cdef void review(Column* c, double* entry) noexcept nogil:
    """Log a finished step, and stop the column if its caller has something to decide."""
    cdef double rayleigh = fabs(c.curvature / c.length)
    cdef double norm = sqrt(c.squared_norm)
    entry[0], entry[1], entry[2] = c.gamma, c.rho, norm
    c.steps += 1
    c.length = c.rho + c.beta * c.beta * c.length
    c.steepest = max(c.steepest, rayleigh)
    if norm <= c.target:
        c.event = TARGET
    elif rayleigh < c.flatness * c.steepest:
        c.event = FLAT


cdef bint any_running(CGSpace space) noexcept nogil:
    cdef int k
    for k in range(space.width):
        if space.columns[k].event == RUNNING:
            return True
    return False


cdef class CGSpace:
    """The vectors x, r, p and q of each column. Its methods act on the RUNNING columns."""

    def __init__(self, int width):
        cdef int k
        self.columns = <Column*>PyMem_Calloc(width, sizeof(Column))
        if self.columns == NULL:
            raise MemoryError
        self.width = width
        for k in range(width):
            self.columns[k].event = IDLE

    def __dealloc__(self):
        PyMem_Free(self.columns)

    cdef int apply(self) except -1 nogil:
        """Set q = Ap and `curvature`."""
        raise NotImplementedError

    cdef int update_residual(self) except -1 nogil:
        """Set r −= γq, z = Kr, `next_rho` and `squared_norm`."""
        raise NotImplementedError

    cdef int update_iterate(self) except -1 nogil:
        """Set x += γp and p = z + βp."""
        raise NotImplementedError

    cdef int restart(self, int column, residual) except -1:
        """Set x = 0, r = residual, p = Kr, `next_rho` and `squared_norm` of one column."""
        raise NotImplementedError

    def start(self, int column, residual):
        """Begin to solve Ax = residual from x = 0, and return ρ. `aim` sets the column going."""
        cdef Column* c = &self.columns[column]
        c.event = IDLE
        self.restart(column, residual)
        c.rho = c.length = c.next_rho
        c.steepest = 0
        return c.rho

    def aim(self, int column, double target, double flatness):
        """Have the next `run` advance this column until ‖r‖ ≤ target."""
        cdef Column* c = &self.columns[column]
        c.event, c.target, c.flatness = RUNNING, target, flatness

    def run(self, Py_ssize_t steps):
        """Advance the aimed columns. Return each column's event and its rows of (γ, ρ, ‖r‖)."""
        cdef cnp.ndarray history = np.empty((self.width, steps, 3))
        cdef int k
        with nogil:
            iterate(self, steps, <double*>cnp.PyArray_DATA(history))
        outcomes = []
        for k in range(self.width):
            outcomes.append((<int>self.columns[k].event, history[k, :self.columns[k].steps]))
            self.columns[k].event, self.columns[k].steps = IDLE, 0
        return outcomes


cdef class PythonCG(CGSpace):
    """A space whose subclass writes the steps in Python, each for a list of columns.

    `update_residuals` and `restart_at` return each column's ‖r‖², and then each one's ρ.
    """

    cdef list running(self):
        return [k for k in range(self.width) if self.columns[k].event == RUNNING]

    cdef int apply(self) except -1 nogil:
        with gil:
            columns = self.running()
            for k, curvature in zip(columns, self.apply_to(columns)):
                self.columns[<int>k].curvature = curvature
        return 0

    cdef int update_residual(self) except -1 nogil:
        with gil:
            columns = self.running()
            if columns:
                self.take_sums(columns, self.update_residuals(columns, self.gammas(columns)))
        return 0

    cdef int update_iterate(self) except -1 nogil:
        with gil:
            columns = self.running()
            self.update_iterates(columns, self.gammas(columns), self.betas(columns))
        return 0

    cdef int restart(self, int column, residual) except -1:
        return self.take_sums([column], self.restart_at(column, residual))

    cdef list gammas(self, list columns):
        return [self.columns[<int>k].gamma for k in columns]

    cdef list betas(self, list columns):
        return [self.columns[<int>k].beta for k in columns]

    cdef int take_sums(self, list columns, list sums) except -1:
        for k, squared_norm, rho in zip(columns, sums, sums[len(columns):]):
            self.columns[<int>k].squared_norm, self.columns[<int>k].next_rho = squared_norm, rho
        return 0
