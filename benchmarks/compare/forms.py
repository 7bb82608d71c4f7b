"""Time the less usual forms of input beside SciPy.

python benchmarks/compare/forms.py
"""

import contextlib
import subprocess
import sys

import cases
import joblib
import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg
from timing import Table, race, timed

import pysolvers as ps


def complex_form(A):
    phases = sp.diags_array(np.exp(2j * np.pi * np.random.default_rng(0).random(A.shape[0])))
    A = phases @ A @ phases.conj()
    A = (A + A.conj().T) / 2
    return sp.csr_array(A) if sp.issparse(A) else A


def operator(A):
    return linalg.LinearOperator(A.shape, A.__matmul__, dtype=A.dtype)


def shifted_mesh(points):
    return cases.mesh(points, 2) + 0.01 * sp.eye_array(round(points**0.5) ** 2)


CASES = {
    "Small, sparse": lambda: cases.grid(64, 2),
    "Small, dense": lambda: ps.gallery.spectrum(np.geomspace(1, 100, 60)),
    "Dense": lambda: ps.gallery.spectrum(np.linspace(1, 30, 600) ** 2),
    "Dense, large": lambda: ps.gallery.spectrum(np.linspace(1, 10, 3000) ** 2),
    "`LinearOperator`, grid": lambda: operator(cases.grid(40_000, 3)),
    "`LinearOperator`, mesh": lambda: operator(shifted_mesh(2500)),
    "Complex grid": lambda: complex_form(cases.grid(40_000, 3)),
    "Complex mesh": lambda: complex_form(shifted_mesh(40_000)),
    "Complex dense": lambda: complex_form(ps.gallery.spectrum(np.linspace(1, 20, 1000) ** 2)),
    "float32 grid": lambda: cases.grid(40_000, 3).astype(np.float32),
    "float32 mesh": lambda: shifted_mesh(40_000).astype(np.float32),
    "COO grid": lambda: cases.grid(40_000, 3).tocoo(),
    "COO mesh": lambda: shifted_mesh(40_000).tocoo(),
}


def time_cg(A, columns=1):
    rtol = 1e-4 if A.dtype == np.float32 else 1e-8
    B = np.random.default_rng(0).standard_normal((columns, A.shape[0])).astype(A.dtype)

    def ours():
        if columns == 1:
            return [ps.cg(A, B[0], rtol=rtol)[0]]
        return ps.solve(A, B.T, rtol=rtol, M=None).x.T

    def accepts(X):
        pairs = zip(X, B, strict=True)
        return all(np.linalg.norm(A @ x - b) <= 2 * rtol * np.linalg.norm(b) for x, b in pairs)

    scipy = timed(lambda: [linalg.cg(A, b, rtol=rtol)[0] for b in B])
    return race({"pysolvers": [timed(ours)], "SciPy": [scipy]}, accepts)


def time_eigenpair(A):
    value, norm = (ps.eigenpair(A, which).value for which in ("smallest", "largest"))
    tolerance = norm * (1e-5 if A.dtype == np.float32 else 1e-10)
    rtol = tolerance / value
    contenders = {
        "pysolvers": [timed(lambda: ps.eigenpair(A, rtol=rtol).vector)],
        "SciPy": [timed(lambda: linalg.eigsh(A, 1, which="SA", tol=rtol)[1][:, 0])],
    }
    return race(contenders, lambda x: np.linalg.norm(A @ x - value * x) <= 2 * tolerance)


@contextlib.contextmanager
def busy_cores():
    spin = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(spin) for _ in range(joblib.cpu_count())]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main():
    table = Table("Input", ["pysolvers", "SciPy"], {"vs SciPy": ["SciPy"]})

    def both(case, A):
        table.add(f"{case}: `cg`", A.shape[0], time_cg(A))
        table.add(f"{case}: `eigenpair`", A.shape[0], time_eigenpair(A))

    for case, make in CASES.items():
        both(case, make())
    for case, A in (("grid", cases.grid(40_000, 3)), ("mesh", shifted_mesh(40_000))):
        table.add(f"12 right-hand sides, {case}", A.shape[0], time_cg(A, 12))
    with busy_cores():
        both("Busy cores, grid", cases.grid(40_000, 3))
    table.close()


if __name__ == "__main__":
    main()
