cpdef enum Event:
    RUNNING      # nothing has happened that needs a decision
    TARGET       # the recurrence's residual has met its target
    FLAT         # the last direction had almost no curvature
    BREAKDOWN    # the next step would divide by zero, or a product was not finite
    IDLE         # the column is not being solved


cdef struct Column:
    Event event
    Py_ssize_t steps
    double target         # of ‖r‖
    double flatness       # the share of `steepest` under which a direction is flat
    double curvature      # pᵀAp
    double gamma          # the step length
    double beta           # the weight of the old direction in the new
    double rho            # rᵀKr
    double next_rho
    double squared_norm   # rᵀr
    double length         # pᵀK⁻¹p
    double steepest       # the largest |curvature / length| so far


cdef class CGSpace:
    cdef Column* columns
    cdef readonly int width

    cdef int apply(self) except -1 nogil
    cdef int update_residual(self) except -1 nogil
    cdef int update_iterate(self) except -1 nogil
    cdef int restart(self, int column, residual) except -1
