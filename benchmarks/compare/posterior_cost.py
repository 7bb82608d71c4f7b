"""What the posteriors cost, against plain CG and against ProbNum.

    python benchmarks/compare/posterior_cost.py [PROBNUM_PYTHON]

ProbNum needs older NumPy and SciPy, so it gets an environment of its own:

    python3.11 -m venv probnum
    probnum/bin/pip install probnum==0.1.25 numpy==1.26.4 scipy==1.11.4

The two sides of each row take turns, and the ratio is the median over those pairs.
"""

import argparse
import functools
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import pysolvers as ps

RTOL = 1e-8

# Solves once for each line that it reads, and answers with the seconds and the residual.
PROBNUM_WORKER = """
import sys, time, warnings
import numpy as np, scipy.sparse as sp
from probnum.linalg import problinsolve

warnings.simplefilter("ignore")
A, b, rtol = sp.csr_matrix(sp.load_npz(sys.argv[1])), np.load(sys.argv[2]), float(sys.argv[3])
for _ in sys.stdin:
    start = time.perf_counter()
    x = problinsolve(A, b, rtol=rtol, atol=0.0)[0]
    seconds = time.perf_counter() - start
    print(seconds, np.linalg.norm(b - A @ x.mean) / np.linalg.norm(b), flush=True)
"""


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(label, ours, theirs, rounds):
    """Print a row, given two functions that each time one run."""
    ours(), theirs()
    pairs = []
    for turn in range(rounds):
        order = -1 if turn % 2 else 1
        pairs.append([side() for side in (ours, theirs)[::order]][::order])
    first, second = np.array(pairs).T
    low, ratio, high = np.quantile(first / second, [0.25, 0.5, 0.75])
    print(
        f"| {label} | {1e3 * np.median(first):.4g} | {1e3 * np.median(second):.4g} "
        f"| {ratio:.4g} | {low:.4g} to {high:.4g} |",
        flush=True,
    )


def timer(call):
    return functools.partial(seconds, call)


def observing(rng):
    A = ps.gallery.kernel(rng.random((4000, 3)), "exponential", 0.5, 1e-3)
    b = rng.standard_normal(4000)

    def ours():
        obs = ps.observe(A, b, rtol=0.0, maxiter=100)
        assert obs.solution.iterations == 100
        post = ps.matrix_posterior(obs)
        return post.mean @ b, post.pinv @ b

    def plain():
        assert ps.cg(A, b, rtol=0.0, maxiter=100)[1] == 100

    compare("`observe`, mean and `pinv` against `cg`, N = 4,000", timer(ours), timer(plain), 15)


def free_error_bars(rng, side, kind, rounds):
    """Print a row, and return the vectors of N that solve and posterior hold at their peak."""
    A = ps.gallery.poisson((side, side), contrast=10)
    b = rng.standard_normal(side**2)
    M = kind and ps.preconditioner(A, kind)

    def ours():
        return ps.solve(A, b, rtol=RTOL, M=M).posterior(lookahead=0).error_norm

    label = f"`posterior(lookahead=0)` against `cg`, N = {side**2:,}, M = {kind}"
    compare(label, timer(ours), timer(lambda: ps.cg(A, b, rtol=RTOL, M=M)), rounds)
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / b.nbytes


def against_probnum(rng, python):
    A, b = ps.gallery.poisson((30, 30)), rng.standard_normal(900)
    rtol = 1e-6  # ProbNum's default
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "A.npz"), Path(folder, "b.npy")
        sp.save_npz(files[0], sp.csr_matrix(A))
        np.save(files[1], b)
        command = [python, "-c", PROBNUM_WORKER, *files, str(rtol)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:

            def theirs():
                print(file=worker.stdin, flush=True)
                taken, residual = map(float, worker.stdout.readline().split())
                assert residual < 2 * rtol
                time.sleep(0.2)  # until its BLAS threads stop spinning
                return taken

            ours = timer(lambda: ps.solve(A, b, rtol=rtol).posterior().std)
            compare("`problinsolve` against `posterior()`, N = 900", theirs, ours, 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("probnum_python", nargs="?", help="a Python that can import ProbNum")
    python = parser.parse_args().probnum_python
    rng = np.random.default_rng(0)
    print("| Comparison | First, ms | Second, ms | Ratio | Its quartiles |\n" + "|---" * 5 + "|")
    observing(rng)
    peaks = [
        free_error_bars(rng, side, kind, rounds)
        for side, rounds in ((100, 200), (316, 16))
        for kind in (None, "jacobi", "ichol")
    ]
    if python:
        against_probnum(rng, python)
    print("\nPeak memory of those solves, in vectors:", ", ".join(f"{p:.0f}" for p in peaks))


if __name__ == "__main__":
    main()
