cdef class LanczosSpace:
    cdef double apply(self, Py_ssize_t j, double beta) except? -1 nogil
    cdef double orthogonalise(self, Py_ssize_t j, double alpha) except? -1 nogil
