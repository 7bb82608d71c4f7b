"""What the processor offers: vector instructions and threads."""

from cython.parallel cimport parallel, threadid


cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #else
    #define omp_get_max_threads() 1
    #define omp_get_num_threads() 1
    #define omp_get_wtime() 0.0
    #endif
    #ifdef PYSOLVERS_X86_BUILDS
    #define HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512vl") && HAS("avx512dq") && HAS("avx512bw"))
    """
    int omp_get_max_threads()
    int omp_get_num_threads()
    double omp_get_wtime()
    bint HAS_AVX2
    bint HAS_AVX512


# A thread repays its barriers once it streams this many bytes a step.
cdef Py_ssize_t WORK_PER_THREAD = 450_000
cdef double MAX_CREDIT = 0.01
cdef double FIRST_PAUSE = 0.005, LONGEST_PAUSE = 0.5

cdef int thread_limit = 1
# Seconds that threads have lately saved. Races on these only misjudge the load.
cdef double credit = MAX_CREDIT
cdef double pause = 0, paused_until = 0


def instruction_sets():
    """Return the builds of the native kernels that run here, fastest first."""
    return ["avx512"] * HAS_AVX512 + ["avx2"] * HAS_AVX2 + ["baseline"]


def limit_threads(int limit):
    """Use at most `limit` threads, whatever OpenMP allows."""
    global thread_limit
    thread_limit = limit


cpdef int most_threads() noexcept nogil:
    return min(thread_limit, omp_get_max_threads())


cdef int threads_for(Py_ssize_t work) noexcept nogil:
    """The threads to give a step that streams `work` bytes."""
    return max(1, min(work // WORK_PER_THREAD, most_threads()))


cdef void share(
    Pass body, void* owner, Py_ssize_t n, Py_ssize_t block, int threads, double* sums, int width
) noexcept nogil:
    """Run `body` on each block of n items, giving it its own `width` places in `sums`.

    Each thread always takes the same blocks, which therefore stay in its cache.
    """
    cdef Py_ssize_t blocks = (n + block - 1) // block, k, own
    cdef double[1] own_finish
    cdef double start
    cdef int thread, team
    threads = min(threads, blocks, thread_limit)
    start = omp_get_wtime() if threads > 1 else 0
    if threads <= 1 or start < paused_until:
        for k in range(blocks):
            body(owner, k * block, min((k + 1) * block, n), sums + k * width)
        return
    with parallel(num_threads=threads):
        thread = threadid()
        team = omp_get_num_threads()
        for own in range(blocks * thread // team, blocks * (thread + 1) // team):
            body(owner, own * block, min((own + 1) * block, n), sums + own * width)
        if thread == 0:
            own_finish[0] = omp_get_wtime()
    settle(threads * (own_finish[0] - start), start)


cdef void settle(double serial_time, double start) noexcept nogil:
    """Pause threading once it loses time: on busy cores one barrier can cost a time slice."""
    global credit, pause, paused_until
    cdef double now = omp_get_wtime()
    cdef bint relapsed = start < paused_until + 4 * MAX_CREDIT
    credit = min(credit + serial_time - (now - start), MAX_CREDIT)
    if credit < 0:
        pause = min(max(5 * pause if relapsed else FIRST_PAUSE, -4 * credit), LONGEST_PAUSE)
        paused_until, credit = now + pause, MAX_CREDIT / 5
