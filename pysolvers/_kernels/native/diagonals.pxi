# Hermitian matrices whose entries lie on a few well-filled diagonals, as on grids.
# No index is stored, and each value serves both triangles.

cdef enum:
    MAX_DIAGONALS = 64
    CHUNK = 32      # rows whose sums stay in registers

cdef double MIN_DIAGONAL_FILL = 0.7


cdef struct Bands:
    Py_ssize_t n
    int count
    Py_ssize_t[MAX_DIAGONALS] offsets   # ascending from 0
    Rows values                         # values[d][i] = A[i, i + offsets[d]]


cdef class Diagonals(Operator):
    cdef readonly cnp.ndarray array
    cdef Bands bands

    def __init__(self, cnp.ndarray values, offsets):
        Operator.__init__(self, values.shape[1], values.dtype, values.nbytes)
        self.array, self.diagonal = values, len(offsets) == 1
        self.bands.n, self.bands.count, self.bands.values = self.n, len(offsets), rows_of(values)
        for d, offset in enumerate(offsets):
            self.bands.offsets[d] = offset

    cdef void rows(
        self, const char* x, int index, char* out, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        if self.format.kind == cnp.NPY_FLOAT:
            band_rows(&self.bands, <float*>x, <float*>out, start, stop)
        elif self.format.kind == cnp.NPY_DOUBLE:
            band_rows(&self.bands, <double*>x, <double*>out, start, stop)
        elif self.format.kind == cnp.NPY_CFLOAT:
            band_rows(&self.bands, <cfloat*>x, <cfloat*>out, start, stop)
        else:
            band_rows(&self.bands, <cdouble*>x, <cdouble*>out, start, stop)


cdef void band_rows(
    const Bands* bands, const scalar* x, scalar* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t reach = bands.offsets[bands.count - 1]
    cdef Py_ssize_t first = min(max(start, (reach + CHUNK - 1) & -CHUNK), stop)
    cdef Py_ssize_t last = first + max(min(stop, bands.n - reach) - first, 0) // CHUNK * CHUNK
    cdef Py_ssize_t i, offset, lane
    cdef int d
    cdef const scalar* a
    cdef scalar[CHUNK] total
    clipped_band_rows(bands, x, out, start, first)
    for i from first <= i < last by CHUNK:
        a = <scalar*>bands.values.data + i
        for lane in range(CHUNK):
            total[lane] = a[lane] * x[i + lane]
        for d in range(1, bands.count):
            a, offset = <scalar*>row(bands.values, d) + i, bands.offsets[d]
            keep_terms_apart(a)
            for lane in range(CHUNK):
                total[lane] = (
                    total[lane]
                    + a[lane] * x[i + lane + offset]
                    + conjugate(a[lane - offset]) * x[i + lane - offset]
                )
        for lane in range(CHUNK):
            out[i - start + lane] = total[lane]
    clipped_band_rows(bands, x, out + last - start, last, stop)


cdef void clipped_band_rows(
    const Bands* bands, const scalar* x, scalar* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """The rows near either end, which some diagonals do not reach."""
    cdef Py_ssize_t i, offset
    cdef int d
    cdef const scalar* a = <scalar*>bands.values.data
    if start == stop:
        return
    for i in range(start, stop):
        out[i - start] = a[i] * x[i]
    for d in range(1, bands.count):
        a, offset = <scalar*>row(bands.values, d), bands.offsets[d]
        for i in range(start, min(stop, bands.n - offset)):
            out[i - start] = out[i - start] + a[i] * x[i + offset]
        for i in range(max(start, offset), stop):
            out[i - start] = out[i - start] + conjugate(a[i - offset]) * x[i - offset]


def as_diagonals(CSR matrix):
    """Return the matrix as Diagonals, or None if it lacks that shape or is not Hermitian."""
    cdef Py_ssize_t n = matrix.n
    cdef cnp.ndarray slots = np.zeros(n, np.uint8)
    cdef double filled = 1 + (matrix.entries - n) / (2 * MIN_DIAGONAL_FILL * n)
    cdef int most = <int>min(filled, MAX_DIAGONALS)
    if not mark_offsets(matrix.pattern, <uint8_t*>data(slots), most):
        return None
    offsets = slots.view(bool).nonzero()[0]
    slots[offsets] = np.arange(len(offsets))
    cdef Diagonals result = Diagonals(empty_rows(len(offsets), n, matrix.dtype), offsets)
    cdef BandCopy copy = BandCopy(
        matrix.pattern, matrix.values, matrix.format, &result.bands, <uint8_t*>data(slots), False
    )
    cdef Sweeper sweeper = Sweeper(n, 1, result.threads(4))
    cdef double mismatches
    with nogil:
        sweeper.run(band_copy_pass, &copy, 1)
        copy.checking = True
        mismatches = sweeper.run(band_copy_pass, &copy, 1)[0]
    return None if mismatches else result


cdef bint mark_offsets(Pattern pattern, uint8_t* seen, int most) noexcept nogil:
    """Flag each distance from the diagonal that holds an entry. Give up after `most` of them."""
    cdef Py_ssize_t i, k, offset
    cdef int count = 1
    seen[0] = 1
    for i in range(pattern.n):
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            offset = max(pattern.columns[k] - i, i - pattern.columns[k])
            if not seen[offset]:
                seen[offset] = 1
                count += 1
                if count > most:
                    return False
    return True


cdef struct BandCopy:
    Pattern pattern
    const char* values
    Format format
    Bands* bands
    const uint8_t* slots    # the diagonal that holds each offset
    bint checking           # compare the lower triangle with the copied upper one


cdef void band_copy_pass(
    void* owner, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    cdef BandCopy* copy = <BandCopy*>owner
    if copy.format.kind == cnp.NPY_FLOAT:
        sums[0] = copy_bands(copy, <float*>copy.values, start, stop)
    elif copy.format.kind == cnp.NPY_DOUBLE:
        sums[0] = copy_bands(copy, <double*>copy.values, start, stop)
    elif copy.format.kind == cnp.NPY_CFLOAT:
        sums[0] = copy_bands(copy, <cfloat*>copy.values, start, stop)
    else:
        sums[0] = copy_bands(copy, <cdouble*>copy.values, start, stop)


cdef Py_ssize_t copy_bands(
    const BandCopy* copy, const scalar* values, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Copy the upper triangle, or count where the lower one differs by more than rounding."""
    cdef Pattern pattern = copy.pattern
    cdef Rows bands = copy.bands.values
    cdef double tolerance = 4 * (2.0**-23 if copy.format.single else 2.0**-52)
    cdef Py_ssize_t i, k, offset, mismatches = 0
    cdef int d
    cdef scalar[MAX_DIAGONALS] found
    cdef scalar mirror
    memset(found, 0, sizeof(found))
    for i in range(start, stop):
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            offset = i - pattern.columns[k] if copy.checking else pattern.columns[k] - i
            if offset >= copy.checking:
                found[copy.slots[offset]] = found[copy.slots[offset]] + values[k]
        for d in range(copy.checking, copy.bands.count):
            if not copy.checking:
                (<scalar*>row(bands, d))[i] = found[d]
            elif copy.bands.offsets[d] <= i:
                mirror = conjugate((<scalar*>row(bands, d))[i - copy.bands.offsets[d]])
                mismatches += not magnitude(found[d] - mirror) <= tolerance * magnitude(mirror)
            found[d] = 0
    return mismatches
