# Vector loops over one block of `n` entries. Sums are taken in double precision.

cdef inline double _dot(const real* x, const real* y, Py_ssize_t n) noexcept nogil:
    cdef double low = 0, high = 0
    cdef Py_ssize_t i, half = n // 2
    for i in range(half):   # two sums, so that each addition need not wait for the last
        low += <double>x[i] * y[i]
        high += <double>x[half + i] * y[half + i]
    return low + high + (<double>x[n - 1] * y[n - 1] if n % 2 else 0)


cdef inline double dot(Format f, const char* x, const char* y, Py_ssize_t n) noexcept nogil:
    """Return Re xᴴy."""
    if f.single:
        return _dot(<float*>x, <float*>y, n * f.parts)
    return _dot(<double*>x, <double*>y, n * f.parts)


cdef inline double _subtract(real* y, real a, const real* x, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef real value
    cdef Py_ssize_t i
    for i in range(n):
        value = y[i] - a * x[i]
        y[i] = value
        total += <double>value * value
    return total


cdef inline double subtract(
    Format f, char* y, double a, const char* x, Py_ssize_t n
) noexcept nogil:
    """Set y −= ax, and return ‖y‖²."""
    if f.single:
        return _subtract(<float*>y, <float>a, <float*>x, n * f.parts)
    return _subtract(<double*>y, a, <double*>x, n * f.parts)


cdef inline void _mix(
    real* out, real a, const real* x, real b, const real* y, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if out == y:    # spelt out, or the compiler's overlap test would choose its scalar loop
        for i in range(n):
            out[i] = a * x[i] + b * out[i]
    else:
        for i in range(n):
            out[i] = a * x[i] + b * y[i]


cdef inline void mix(
    Format f, char* out, double a, const char* x, double b, const char* y, Py_ssize_t n
) noexcept nogil:
    """Set out = ax + by. `out` may be y."""
    if f.single:
        _mix(<float*>out, <float>a, <float*>x, <float>b, <float*>y, n * f.parts)
    else:
        _mix(<double*>out, a, <double*>x, b, <double*>y, n * f.parts)


cdef inline void _advance(
    real* x, real gamma, real* p, const real* z, real beta, Py_ssize_t n
) noexcept nogil:
    cdef real direction
    cdef Py_ssize_t i
    for i in range(n):
        direction = p[i]
        x[i] += gamma * direction
        p[i] = z[i] + beta * direction


cdef inline void advance(
    Format f, char* x, double gamma, char* p, const char* z, double beta, Py_ssize_t n
) noexcept nogil:
    """Set x += γp and p = z + βp."""
    if f.single:
        _advance(<float*>x, <float>gamma, <float*>p, <float*>z, <float>beta, n * f.parts)
    else:
        _advance(<double*>x, gamma, <double*>p, <double*>z, beta, n * f.parts)


cdef inline void _take(
    scalar* out, const scalar* x, const int32_t* indices, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[indices[i]]


cdef inline void take(
    Format f, char* out, const char* x, const int32_t* indices, Py_ssize_t n
) noexcept nogil:
    """Set out = x[indices]."""
    if f.size == 4:
        _take(<float*>out, <float*>x, indices, n)
    elif f.size == 8:
        _take(<double*>out, <double*>x, indices, n)
    else:
        _take(<cdouble*>out, <cdouble*>x, indices, n)


cdef inline void _turn(real* out, const real* x, Py_ssize_t n) noexcept nogil:
    cdef real re, im
    cdef Py_ssize_t i
    for i in range(n):
        re, im = x[2 * i], x[2 * i + 1]
        out[2 * i], out[2 * i + 1] = im, -re


cdef inline void turn(Format f, char* out, const char* x, Py_ssize_t n) noexcept nogil:
    """Set out = −ix, for complex vectors."""
    if f.single:
        _turn(<float*>out, <float*>x, n)
    else:
        _turn(<double*>out, <double*>x, n)


cdef inline void _dots(
    Rows rows, Py_ssize_t count, const real* x, Py_ssize_t n, double* out, int step
) noexcept nogil:
    cdef Py_ssize_t i, j, stride = rows.stride // sizeof(real)
    cdef const real* v
    cdef double s0, s1, s2, s3
    for j in range(0, count - 3, 4):
        v = <real*>row(rows, j)
        s0 = s1 = s2 = s3 = 0
        for i in range(n):
            s0 += <double>v[i] * x[i]
            s1 += <double>v[stride + i] * x[i]
            s2 += <double>v[2 * stride + i] * x[i]
            s3 += <double>v[3 * stride + i] * x[i]
        out[step * j], out[step * (j + 1)] = s0, s1
        out[step * (j + 2)], out[step * (j + 3)] = s2, s3
    for j in range(count - count % 4, count):
        out[step * j] = _dot(<real*>row(rows, j), x, n)


cdef inline void dots(
    Format f, Rows rows, Py_ssize_t count, const char* x, Py_ssize_t n, double* out
) noexcept nogil:
    """Set out[j · parts] = Re rows[j]ᴴx."""
    if f.single:
        _dots(rows, count, <float*>x, n * f.parts, out, f.parts)
    else:
        _dots(rows, count, <double*>x, n * f.parts, out, f.parts)


cdef inline void _add_rows(
    real* y, Rows rows, Py_ssize_t count, const double* weights, int step, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, j, stride = rows.stride // sizeof(real)
    cdef const real* v
    cdef real a, b, c, d
    for j in range(0, count - 3, 4):
        v = <real*>row(rows, j)
        a, b = weights[step * j], weights[step * (j + 1)]
        c, d = weights[step * (j + 2)], weights[step * (j + 3)]
        for i in range(n):
            y[i] += a * v[i] + b * v[stride + i] + c * v[2 * stride + i] + d * v[3 * stride + i]
    for j in range(count - count % 4, count):
        _mix(y, <real>weights[step * j], <real*>row(rows, j), <real>1, y, n)


cdef inline void add_rows(
    Format f, char* y, Rows rows, Py_ssize_t count, const double* weights, Py_ssize_t n
) noexcept nogil:
    """Set y += Σ weights[j · parts] · rows[j]."""
    if f.single:
        _add_rows(<float*>y, rows, count, weights, f.parts, n * f.parts)
    else:
        _add_rows(<double*>y, rows, count, weights, f.parts, n * f.parts)
