ctypedef void (*Pass)(void* owner, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil

cdef int threads_for(Py_ssize_t work) noexcept nogil
cdef void share(
    Pass body, void* owner, Py_ssize_t n, Py_ssize_t block, int threads, double* sums, int width
) noexcept nogil
