# Substitution with a general sparse triangular factor.

def solve_triangular(CSR columns, cnp.ndarray inverse_diagonal, cnp.ndarray x, bint is_lower):
    """Overwrite x with the solution of a triangular system, in double precision.

    Row j of `columns` holds column j of the matrix, in any order.
    """
    cdef char* scales = vector_data(inverse_diagonal, columns.n, columns.format)
    cdef char* y = vector_data(x, columns.n, columns.format)
    with nogil:
        if columns.format.parts == 1:
            substitute_columns(columns, <double*>scales, <double*>y, is_lower)
        else:
            substitute_columns(columns, <cdouble*>scales, <cdouble*>y, is_lower)


cdef void substitute_columns(
    CSR columns, const scalar* inverse_diagonal, scalar* x, bint is_lower
) noexcept nogil:
    cdef const int64_t* indptr = columns.pattern.starts
    cdef const int32_t* rows = columns.pattern.columns
    cdef const scalar* values = <scalar*>columns.values
    cdef Py_ssize_t i, j, k
    cdef scalar value
    for i in range(columns.n):
        j = i if is_lower else columns.n - 1 - i
        value = x[j] * inverse_diagonal[j]
        for k in range(indptr[j], indptr[j + 1]):
            x[rows[k]] = x[rows[k]] - values[k] * value
        x[j] = value    # last, because the loop includes the diagonal entry
