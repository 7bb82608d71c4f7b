"""The Lanczos recurrence, AV = VT + βveᵀ with T real and tridiagonal.

Lanczos, "An iteration method for the solution of the eigenvalue problem of linear differential
and integral operators", 1950, in the stable order of Paige, 1972.

It sees its vectors only through a LanczosSpace, which decides how many of them to keep and
whether to reorthogonalise them.
"""

cimport numpy as cnp
from libc.math cimport fabs

import numpy as np

cnp.import_array()


cdef Py_ssize_t iterate(
    LanczosSpace space, double* alpha, double* beta, Py_ssize_t j, Py_ssize_t stop, double eps,
    double norm,
) except -1 nogil:
    """Take steps j to `stop`, and return the number that T then holds."""
    cdef double previous
    while j < stop:
        previous = beta[j - 1] if j else 0
        alpha[j] = space.apply(j, previous)             # w = Av_j − βv_{j−1}, α = v_jᵀw
        beta[j] = space.orthogonalise(j, alpha[j])      # w −= αv_j, β = ‖w‖, v_{j+1} = w/β
        norm = max(norm, fabs(alpha[j]) + beta[j])
        j += 1
        if not beta[j - 1] > eps * norm:
            break                                       # the subspace is invariant, or w is NaN
    return j


cdef class LanczosSpace:
    """The Lanczos vectors v_0, v_1, … of one operator."""

    cdef double apply(self, Py_ssize_t j, double beta) except? -1 nogil:
        """Set w = Av_j − βv_{j−1}, and return v_jᵀw."""
        raise NotImplementedError

    cdef double orthogonalise(self, Py_ssize_t j, double alpha) except? -1 nogil:
        """Set w −= αv_j and v_{j+1} = w/‖w‖, and return ‖w‖."""
        raise NotImplementedError

    def extend(self, alpha, beta, Py_ssize_t steps, double eps, double norm):
        """Return T's coefficients after up to `steps` more steps. The last β lies outside T.

        It stops at a β under eps times the operator's norm, of which `norm` is a lower bound.
        """
        cdef Py_ssize_t size = len(alpha)
        cdef cnp.ndarray grown = np.empty((2, size + steps))
        cdef double* data = <double*>cnp.PyArray_DATA(grown)
        grown[0, :size], grown[1, :size] = alpha, beta
        with nogil:
            size = iterate(self, data, data + size + steps, size, size + steps, eps, norm)
        return grown[0, :size], grown[1, :size]


cdef class PythonLanczos(LanczosSpace):
    """A space whose subclass writes the steps in Python, as `apply_at` and `orthogonalise_at`."""

    cdef double apply(self, Py_ssize_t j, double beta) except? -1 nogil:
        with gil:
            return self.apply_at(j, beta)

    cdef double orthogonalise(self, Py_ssize_t j, double alpha) except? -1 nogil:
        with gil:
            return self.orthogonalise_at(j, alpha)
