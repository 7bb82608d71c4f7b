"""Time the default solve and eigenpairs on real matrices and 3-D elasticity.

PYSOLVERS_MATRICES=folder python benchmarks/compare/real_matrices.py [--only solve|eigenpairs]
"""

import argparse
import warnings

import cases
import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse import linalg
from timing import Table, race, timed

import pysolvers as ps

RTOL, MODES = 1e-8, 5
# SuperLU takes minutes on these.
TOO_MUCH_FILL = {"Trefethen_20000", "elasticity, 16 cells"}


def time_solve(name, A):
    b = np.random.default_rng(0).standard_normal(A.shape[0])

    def ours():
        return ps.solve(A, b, rtol=RTOL, strict=False).x

    def jacobi():
        M = sp.diags_array(1 / A.diagonal())
        return linalg.cg(A, b, rtol=RTOL, M=M, maxiter=max(10 * len(b), 20_000))[0]

    def amg():
        M = pyamg.smoothed_aggregation_solver(A).aspreconditioner()
        return linalg.cg(A, b, rtol=RTOL, M=M, maxiter=1000)[0]

    def splu(**options):
        return timed(lambda: linalg.splu(A.tocsc(), **options).solve(b))

    contenders = {"pysolvers": [timed(ours)], "Jacobi cg": [timed(jacobi)], "PyAMG": [timed(amg)]}
    if name not in TOO_MUCH_FILL:
        symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        contenders["splu"] = [splu(), splu(permc_spec="MMD_AT_PLUS_A", **symmetric)]
    # Where float64 cannot reach RTOL, a residual near ours counts.
    allowed = 2 * max(RTOL * np.linalg.norm(b), np.linalg.norm(A @ ours() - b))
    return race(contenders, lambda x: np.linalg.norm(A @ x - b) <= allowed, budget=0.3)


def time_eigenpairs(name, A):
    exact, norm = ps.eigenpairs(A, MODES).values, linalg.norm(A, 1)
    allowed = np.maximum(1e-8 * exact, 8 * np.finfo(float).eps * norm)

    def lobpcg():
        start = np.random.default_rng(0).standard_normal((A.shape[0], MODES))
        M, tolerance = sp.diags_array(1 / A.diagonal()), 1e-5 * exact[0]
        return linalg.lobpcg(A, start, M=M, tol=tolerance, largest=False, maxiter=1000)[0]

    contenders = {"pysolvers": [timed(lambda: ps.eigenpairs(A, MODES).values)]}
    contenders["lobpcg"] = [timed(lobpcg)]
    if name not in TOO_MUCH_FILL:
        contenders["shift-invert"] = [timed(lambda: linalg.eigsh(A.tocsc(), MODES, sigma=0)[0])]
    return race(contenders, lambda found: (abs(np.sort(found) - exact) <= allowed).all(), 0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["solve", "eigenpairs"])
    only = parser.parse_args().only
    warnings.simplefilter("ignore")  # the table shows which peers fail
    matrices = dict(cases.real_matrices())
    matrices |= {f"elasticity, {cells} cells": cases.elasticity(cells) for cells in (8, 16)}
    jobs = {
        "solve": (time_solve, ["Jacobi cg", "splu", "PyAMG"]),
        "eigenpairs": (time_eigenpairs, ["shift-invert", "lobpcg"]),
    }
    for job, (measure, peers) in jobs.items():
        if only in (None, job):
            ratios = {f"vs {peers[0]}": peers[:1], "vs the best": peers}
            table = Table(f"`{job}`", ["pysolvers", *peers], ratios)
            for name, A in matrices.items():
                table.add(name, A.shape[0], measure(name, A))
            table.close()


if __name__ == "__main__":
    main()
