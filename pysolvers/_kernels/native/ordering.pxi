# Renumbering, so that a row's neighbours lie near it in memory and in one thread's cache.

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)


cdef enum:
    LOOKAHEAD = 8       # rows between a prefetch and its use
    MIN_ROWS_TO_REORDER = 4096


def is_scattered(CSR matrix):
    """Whether entries lie far from the diagonal in no regular way, judging by a sample of rows."""
    cdef Pattern pattern = matrix.pattern
    cdef Py_ssize_t n = pattern.n, sample, i, k, far = 0, total = 0
    if n < MIN_ROWS_TO_REORDER:
        return False
    for sample in range(256):
        i = sample * (n - 1) // 255
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            far += max(pattern.columns[k] - i, i - pattern.columns[k]) > n // 8
            total += 1
    return 8 * far > total and share_in_runs(matrix) < MIN_SHARE_IN_RUNS


def breadth_first(CSR matrix, root=None):
    """Return the rows in breadth-first order from `root` or a shortest row, and their places."""
    cdef cnp.ndarray order = np.empty(matrix.n + 1, np.int32)
    cdef cnp.ndarray places = np.empty(matrix.n, np.int32), seen = np.zeros(matrix.n, np.uint8)
    cdef int32_t first = np.diff(matrix.arrays[0]).argmin() if root is None else root
    with nogil:
        search(
            matrix.pattern, first, <int32_t*>cnp.PyArray_DATA(order),
            <int32_t*>cnp.PyArray_DATA(places), <uint8_t*>cnp.PyArray_DATA(seen),
        )
    return order[:matrix.n], places


cdef void search(
    Pattern pattern, int32_t root, int32_t* queue, int32_t* places, uint8_t* seen
) noexcept nogil:
    cdef Py_ssize_t head, tail = 0, k, unseen = 0
    cdef int32_t i, j
    for head in range(pattern.n):
        if head == tail:    # a new component
            while seen[unseen]:
                unseen += 1
            queue[tail] = unseen if head else root
            seen[queue[tail]] = 1
            tail += 1
        if head + 2 * LOOKAHEAD < tail:
            prefetch(pattern.starts + queue[head + 2 * LOOKAHEAD])
            prefetch(pattern.columns + pattern.starts[queue[head + LOOKAHEAD]])
        i = queue[head]
        places[i] = head
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            j = pattern.columns[k]
            queue[tail] = j     # kept only if new: a branch here would be mispredicted
            tail += not seen[j]
            seen[j] = 1


def front_widths(CSR matrix, cnp.ndarray places):
    """Return how far each row reaches ahead in the order `places`: its width in the envelope.

    An entry counts for its mirror image too, which need not be stored.
    """
    cdef cnp.ndarray furthest = places.copy()
    cdef int32_t* reach = <int32_t*>data(furthest)
    cdef const int32_t* place = <int32_t*>data(places)
    cdef Pattern pattern = matrix.pattern
    cdef Py_ssize_t i, j, k
    cdef int32_t own
    for i in range(matrix.n):
        own = reach[i]
        for k in range(pattern.starts[i], pattern.starts[i + 1]):
            j = pattern.columns[k]
            own, reach[j] = max(own, place[j]), max(reach[j], place[i])
        reach[i] = own
    return furthest - places + 1.0


cdef struct Renumbering:
    Pattern old
    const char* old_values
    const int32_t* order
    const int32_t* places
    const int64_t* starts
    int32_t* columns
    char* values
    int size


def renumbered(CSR matrix, cnp.ndarray order, cnp.ndarray places):
    """Return the CSR arrays of A[order][:, order], with unsorted indices."""
    cdef cnp.ndarray starts = np.zeros(matrix.n + 1, np.int64)
    np.diff(matrix.arrays[0]).take(order).cumsum(out=starts[1:])
    cdef cnp.ndarray columns = np.empty(matrix.entries, np.int32)
    cdef cnp.ndarray values = np.empty(matrix.entries, matrix.dtype)
    cdef Renumbering task = Renumbering(
        matrix.pattern, matrix.values, <int32_t*>data(order), <int32_t*>data(places),
        <int64_t*>data(starts), <int32_t*>data(columns), data(values), matrix.format.size,
    )
    cdef int threads = matrix.threads(2)
    with nogil:
        share(renumber_pass, &task, matrix.n, MAX_BLOCK, threads, NULL, 0)
    return starts, columns, values


cdef void renumber_pass(void* job, Py_ssize_t start, Py_ssize_t stop, double* sums) noexcept nogil:
    cdef Renumbering task = (<Renumbering*>job)[0]
    cdef Py_ssize_t i, k, source, length
    for i in range(start, stop):
        if i + 2 * LOOKAHEAD < stop:
            prefetch(task.old.starts + task.order[i + 2 * LOOKAHEAD])
            source = task.old.starts[task.order[i + LOOKAHEAD]]
            prefetch(task.old.columns + source)
            prefetch(task.old_values + source * task.size)
        source, length = task.old.starts[task.order[i]], task.starts[i + 1] - task.starts[i]
        for k in range(length):
            task.columns[task.starts[i] + k] = task.places[task.old.columns[source + k]]
        memcpy(
            task.values + task.starts[i] * task.size, task.old_values + source * task.size,
            length * task.size,
        )
