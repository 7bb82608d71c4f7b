"""Set the bytes that a CG step moves against the bandwidth of this machine's memory.

python benchmarks/compare/bandwidth.py
"""

import timeit
from multiprocessing.pool import ThreadPool

import cases
import joblib
import numpy as np

import pysolvers as ps
from pysolvers._inputs.given import Given

VECTORS_PER_STEP = 10
FEW, MANY = 5, 85


def best(function):
    return min(timeit.repeat(function, number=1, repeat=7))


def memory_bandwidth():
    """Time y += x, which reads two arrays and writes one, on every core."""
    arrays = np.ones((joblib.cpu_count(), 2, 2**24))
    with ThreadPool(len(arrays)) as pool:
        seconds = best(lambda: pool.map(lambda pair: np.add(*pair, out=pair[0]), list(arrays)))
    return 1.5 * arrays.nbytes / seconds


def step_time(A):
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    few, many = (best(lambda s=steps: ps.cg(A, b, rtol=0, maxiter=s)) for steps in (FEW, MANY))
    return (many - few) / (MANY - FEW)


limit = memory_bandwidth()
print(f"Memory moves {limit / 1e9:.0f} GB/s.\n")
print("| Problem | N | Bytes a row | µs a step | GB/s | Of memory's |\n|---|--:|--:|--:|--:|--:|")
for name, make, dimensions in (("3-D grid", cases.grid, 3), ("2-D mesh", cases.mesh, 2)):
    for A in (make(points, dimensions) for points in (10**4, 10**5, 10**6)):
        n, seconds = A.shape[0], step_time(A)
        moved = Given(A, "A").checked(A.dtype).operator.work + VECTORS_PER_STEP * 8 * n
        rate = moved / seconds
        cells = f"{moved / n:.0f} | {seconds * 1e6:,.0f} | {rate / 1e9:.0f} | {rate / limit:.1f}×"
        print(f"| {name} | {n:,} | {cells} |")
