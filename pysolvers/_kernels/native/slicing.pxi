# The conversion from CSR to Sliced.

cdef enum:
    MAX_ROW_LENGTH = 512
    SAMPLED_SLICES = 32

cdef double MAX_PADDING = 1.6
cdef double MIN_SHARE_IN_RUNS = 0.4


cdef struct Terms:
    # One slice of a CSR matrix. Each term lists its entry of the matrix for each lane.
    const int32_t* columns
    int runs
    int gathers
    int[LANES] leftovers    # the gathers that each lane fills
    int64_t[MAX_ROW_LENGTH][LANES] run_entries
    int64_t[MAX_ROW_LENGTH][LANES] gather_entries


def as_sliced(CSR matrix):
    """Return the matrix as Sliced, or None if its rows are too long or too uneven."""
    cdef Sliced result = Sliced(matrix.n, matrix.dtype, 0)
    cdef Py_ssize_t count = (matrix.n + WINDOW - 1) // WINDOW, w, values = 0, codes = 0
    cdef int threads = matrix.threads(2)
    if longest_row(matrix.pattern) > MAX_ROW_LENGTH:
        return None
    result.arrays, result.pattern, result.source = [], matrix.pattern, matrix.values
    result.windows = <Window*>result.allocate((count + 1) * sizeof(Window))
    result.order = <uint8_t*>result.allocate(count * WINDOW)
    result.by_length = share_in_runs(matrix) < MIN_SHARE_IN_RUNS
    with nogil:
        share(plan_pass, <void*>result, matrix.n, WINDOW, threads, NULL, 0)
    for w in range(count):      # from each window's most to where it may start
        result.windows[w].values, values = values, values + result.windows[w].values
        result.windows[w].codes, codes = codes, codes + result.windows[w].codes
    if values > MAX_PADDING * matrix.entries + LANES * LANES:
        return None
    # Runs need less room than was planned, and pages that stay untouched cost nothing.
    result.values = result.allocate(values * matrix.format.size)
    result.codes = result.allocate(codes)
    cdef cnp.ndarray used = np.zeros(threads)
    cdef double* sums = <double*>data(used)
    with nogil:
        share(fill_pass, <void*>result, count, (count + threads - 1) // threads, threads, sums, 1)
    result.work = int(used.sum()) * (matrix.format.size + 4)
    return result


cdef Py_ssize_t longest_row(Pattern pattern) noexcept nogil:
    cdef Py_ssize_t i, longest = 0
    for i in range(pattern.n):
        longest = max(longest, pattern.starts[i + 1] - pattern.starts[i])
    return longest


cdef double share_in_runs(CSR matrix) noexcept nogil:
    """The share of terms that need no gather, in a sample of slices."""
    cdef Py_ssize_t slices = matrix.n // LANES, s, top, runs = 0, total = 1
    cdef uint8_t[LANES] lanes = [0, 1, 2, 3, 4, 5, 6, 7]
    cdef Terms terms
    for s in range(min(slices, SAMPLED_SLICES)):
        top = slices * s // min(slices, SAMPLED_SLICES) * LANES
        if longest_row(Pattern(LANES, matrix.pattern.starts + top, NULL)) > MAX_ROW_LENGTH:
            continue
        find_terms(matrix.pattern, top, lanes, True, &terms)
        runs += terms.runs
        total += terms.runs + terms.gathers
    return <double>runs / total


cdef void plan_pass(void* owner, Py_ssize_t top, Py_ssize_t stop, double* sums) noexcept nogil:
    plan_window(<Sliced>owner, top, &(<Sliced>owner).windows[top // WINDOW])


cdef void plan_window(Sliced matrix, Py_ssize_t top, Window* window) noexcept nogil:
    """Order a window's rows, choose its codes, and note the most room that it can need."""
    cdef const int64_t* starts = matrix.pattern.starts + top
    cdef uint8_t* order = matrix.order + top
    cdef Py_ssize_t count = min(matrix.n - top, WINDOW), i, k, longest = 0, terms = 0
    cdef int32_t low = top, high = top
    cdef int[MAX_ROW_LENGTH + 2] places
    for k in range(starts[0], starts[count]):
        low, high = min(low, matrix.pattern.columns[k]), max(high, matrix.pattern.columns[k])
    for i in range(WINDOW):
        order[i] = i
    if matrix.by_length:    # a counting sort
        for i in range(count):
            longest = max(longest, starts[i + 1] - starts[i])
        memset(places, 0, (longest + 2) * sizeof(int))
        for i in range(count):
            places[longest - (starts[i + 1] - starts[i]) + 1] += 1
        for k in range(longest):
            places[k + 1] += places[k]
        for i in range(count):
            k = longest - (starts[i + 1] - starts[i])
            order[places[k]] = i
            places[k] += 1
    for i from 0 <= i < count by LANES:
        longest = 0
        for k in range(i, min(i + LANES, count)):
            longest = max(longest, starts[order[k] + 1] - starts[order[k]])
        terms += longest
    window.base, window.narrow = low, high - low <= 0xFFFF
    window.values = LANES * terms
    window.codes = (LANES * terms + 3 * WINDOW // LANES) * (2 if window.narrow else 4)


cdef void fill_pass(void* owner, Py_ssize_t first, Py_ssize_t last, double* sums) noexcept nogil:
    cdef int kind = (<Sliced>owner).format.kind
    cdef char* source = (<Sliced>owner).source
    if kind == cnp.NPY_FLOAT:
        sums[0] = pack_windows(<Sliced>owner, <float*>source, first, last)
    elif kind == cnp.NPY_DOUBLE:
        sums[0] = pack_windows(<Sliced>owner, <double*>source, first, last)
    elif kind == cnp.NPY_CFLOAT:
        sums[0] = pack_windows(<Sliced>owner, <cfloat*>source, first, last)
    else:
        sums[0] = pack_windows(<Sliced>owner, <cdouble*>source, first, last)


cdef Py_ssize_t pack_windows(
    Sliced matrix, const scalar* source, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    """Write windows end to end, from the place planned for the first. Count their values."""
    cdef scalar* values = <scalar*>matrix.values + matrix.windows[first].values
    cdef char* codes = matrix.codes + matrix.windows[first].codes
    cdef Py_ssize_t w, i
    cdef Window* window
    cdef Terms terms
    for w in range(first, last):
        window = &matrix.windows[w]
        codes += (codes - matrix.codes) % 4
        window.values, window.codes = values - <scalar*>matrix.values, codes - matrix.codes
        for i from w * WINDOW <= i < min((w + 1) * WINDOW, matrix.n) by LANES:
            find_terms(matrix.pattern, w * WINDOW, matrix.order + i, not matrix.by_length, &terms)
            if window.narrow:
                codes = pack_slice(&terms, source, window.base, &values, <uint16_t*>codes)
            else:
                codes = pack_slice(&terms, source, window.base, &values, <uint32_t*>codes)
    return values - <scalar*>matrix.values - matrix.windows[first].values


cdef void find_terms(
    Pattern pattern, Py_ssize_t top, const uint8_t* lanes, bint seek_runs, Terms* terms
) noexcept nogil:
    """Merge the rows of one slice. Unsorted indices only hide runs."""
    cdef int64_t[LANES] at, end
    cdef int lane, wanted, runs = 0
    cdef int64_t k
    cdef bint matched
    terms.columns, terms.gathers = pattern.columns, 0
    for lane in range(LANES):
        terms.leftovers[lane] = 0
        at[lane] = pattern.starts[min(top + lanes[lane], pattern.n)]
        end[lane] = pattern.starts[min(top + lanes[lane] + 1, pattern.n)]
    for k in range(at[0], end[0] if seek_runs else 0):
        matched = True
        for lane in range(LANES):
            wanted = pattern.columns[k] + lane
            while at[lane] < (end[lane] if lane else k) and (
                lane == 0 or pattern.columns[at[lane]] < wanted
            ):
                leave_over(terms, lane, &at[lane])
            if at[lane] == end[lane] or pattern.columns[at[lane]] != wanted:
                matched = False
                break
        if matched:
            for lane in range(LANES):
                terms.run_entries[runs][lane] = at[lane]
                at[lane] += 1
            runs += 1
    terms.runs = runs
    for lane in range(LANES):
        while at[lane] < end[lane]:
            leave_over(terms, lane, &at[lane])
        terms.gathers = max(terms.gathers, terms.leftovers[lane])


cdef inline void leave_over(Terms* terms, int lane, int64_t* at) noexcept nogil:
    terms.gather_entries[terms.leftovers[lane]][lane] = at[0]
    terms.leftovers[lane] += 1
    at[0] += 1


cdef char* pack_slice(
    const Terms* terms, const scalar* source, int32_t base, scalar** cursor, code* codes
) noexcept nogil:
    """Write one slice, move `cursor` past its values, and return the end of its codes."""
    cdef scalar* values = cursor[0]
    cdef code* counts = codes
    cdef bint[MAX_ROW_LENGTH] constant
    cdef int term, lane
    cdef const int64_t* entries
    codes += 3
    for term in range(terms.runs):
        entries = terms.run_entries[term]
        constant[term] = True
        for lane in range(1, LANES):
            constant[term] &= source[entries[lane]] == source[entries[0]]
        if constant[term]:
            values[0], codes[0] = source[entries[0]], terms.columns[entries[0]] - base
            values, codes = values + 1, codes + 1
    counts[0] = values - cursor[0]
    counts[1], counts[2] = terms.runs - counts[0], terms.gathers
    for term in range(terms.runs):
        if not constant[term]:
            entries = terms.run_entries[term]
            for lane in range(LANES):
                values[lane] = source[entries[lane]]
            codes[0] = terms.columns[entries[0]] - base
            values, codes = values + LANES, codes + 1
    for term in range(terms.gathers):
        entries = terms.gather_entries[term]
        for lane in range(LANES):
            if term < terms.leftovers[lane]:
                values[lane] = source[entries[lane]]
                codes[lane] = terms.columns[entries[lane]] - base
            else:
                values[lane], codes[lane] = 0, 0
        values, codes = values + LANES, codes + LANES
    cursor[0] = values
    return <char*>codes
