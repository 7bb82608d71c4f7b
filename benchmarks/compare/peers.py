"""Time cg and eigenpair beside SciPy, and beside PRIMME, PETSc and SLEPc where they are installed.

python benchmarks/compare/peers.py [--petsc PREFIX] [--largest N] [--only cg|eigenpair] [--plot PNG]
"""

import argparse
import functools
import importlib.util
import subprocess
from multiprocessing.connection import Listener
from pathlib import Path

import cases
import numpy as np
from scipy.sparse import linalg
from timing import Table, plot, race, timed

import pysolvers as ps

RTOL = 1e-8  # of a solve's residual, relative to b
EIGEN_TOLERANCE = 1e-10  # of an eigenpair's residual, relative to ‖A‖
SLACK = 2  # peers stop on an estimate of the residual
RANKS = 2

FAMILIES = {
    "2-D grid": functools.partial(cases.grid, dimensions=2),
    "3-D grid": functools.partial(cases.grid, dimensions=3),
    "2-D mesh": functools.partial(cases.mesh, dimensions=2),
    "3-D mesh": functools.partial(cases.mesh, dimensions=3),
    "2-D mesh, shuffled": functools.partial(cases.shuffled_mesh, dimensions=2),
    "Ising chain": lambda n: ps.gallery.ising(round(np.log2(n)), 1.0),
    "Heisenberg ring": lambda n: ps.gallery.heisenberg(2 * round(np.log2(n) / 2)),
}
SMALL, ALL = (10**4, 10**5), (10**4, 10**5, 10**6)
CG_SIZES = dict.fromkeys(list(FAMILIES)[:3], ALL) | dict.fromkeys(list(FAMILIES)[3:5], SMALL)
# On a 2-D problem of a million unknowns, the peers take many minutes.
EIGEN_SIZES = dict.fromkeys(FAMILIES, SMALL) | {"3-D grid": ALL, "Ising chain": ALL}


class Petsc:
    """PETSc and SLEPc on MPI ranks that sleep between jobs."""

    def __init__(self, prefix):
        worker = Path(__file__).with_name("petsc_worker.py")
        with Listener() as listener:
            command = [prefix / "bin/mpirun", "-n", str(RANKS), "-x", "OMP_NUM_THREADS=1"]
            command += [prefix / "bin/python", worker, listener.address]
            self.process = subprocess.Popen(command)
            self.ranks = [listener.accept() for _ in range(RANKS)]

    def ask(self, *message):
        for rank in self.ranks:
            rank.send(message)
        return [rank.recv() for rank in self.ranks]

    def load(self, A):
        self.ask("load", A.indptr.astype(np.int32), A.indices.astype(np.int32), A.data)

    def run(self, *message):
        _, seconds, parts = zip(*sorted(self.ask(*message)), strict=True)
        return max(seconds), np.concatenate(parts)

    def close(self):
        for rank in self.ranks:
            rank.send(None)
        self.process.wait()


def time_cg(A, petsc):
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    b -= b.mean()  # a mesh is nearly singular along this, and rounding would outweigh RTOL
    contenders = {
        "pysolvers": [timed(lambda: ps.cg(A, b, rtol=RTOL)[0])],
        "SciPy": [timed(lambda: linalg.cg(A, b, rtol=RTOL)[0])],
    }
    if petsc:
        contenders["PETSc"] = [
            functools.partial(petsc.run, "cg", kind, b, RTOL) for kind in ("aij", "sbaij", "sell")
        ]
    return race(contenders, lambda x: np.linalg.norm(A @ x - b) <= SLACK * RTOL * np.linalg.norm(b))


def time_eigenpair(A, petsc, names):
    norm = abs(ps.eigenpair(A, "magnitude", rtol=1e-3).value)
    value, tolerance = ps.eigenpair(A).value, EIGEN_TOLERANCE * norm
    rtol = tolerance / abs(value)

    def eigsh(basis):
        return linalg.eigsh(A, 1, which="SA", tol=rtol, ncv=basis)[1][:, 0]

    def primme(method):
        import primme

        return primme.eigsh(A, 1, which="SA", tol=EIGEN_TOLERANCE, aNorm=norm, method=method)[1]

    def accepts(x):
        x = x.ravel() / np.linalg.norm(x)
        return np.linalg.norm(A @ x - value * x) <= SLACK * tolerance

    contenders = {
        "pysolvers": [timed(lambda: ps.eigenpair(A, rtol=rtol).vector)],
        "SciPy": [timed(functools.partial(eigsh, 20))],
    }
    if "PRIMME" in names:
        methods = ("PRIMME_DEFAULT_MIN_TIME", "PRIMME_DEFAULT_MIN_MATVECS")
        contenders["PRIMME"] = [timed(functools.partial(primme, method)) for method in methods]
    if petsc:
        contenders["SLEPc"] = [
            functools.partial(petsc.run, "eigenpair", kind, tolerance, basis)
            for kind, basis in (("aij", 16), ("aij", 32), ("sell", 16))
        ]
    return race(contenders, accepts)


def compare(table, sizes, largest, petsc, measure):
    for family, counts in sizes.items():
        for A in (FAMILIES[family](n) for n in counts if n <= largest):
            if petsc:
                petsc.load(A)
            table.add(family, A.shape[0], measure(A, petsc))
    table.close()
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--petsc", type=Path, help="an environment with petsc4py and slepc4py")
    parser.add_argument("--largest", type=float, default=1e6, help="leave out larger problems")
    parser.add_argument("--only", choices=["cg", "eigenpair"])
    parser.add_argument("--plot", type=Path, help="where to save a picture of the ratios")
    options, tables = parser.parse_args(), []
    petsc = options.petsc and Petsc(options.petsc)
    if options.only != "eigenpair":
        names = ["pysolvers", "SciPy"] + ["PETSc"] * bool(petsc)
        table = Table("`cg`", names, {"vs SciPy": ["SciPy"], "vs PETSc": ["PETSc"]})
        tables.append(compare(table, CG_SIZES, options.largest, petsc, time_cg))
    if options.only != "cg":
        names = ["pysolvers", "SciPy"] + ["SLEPc"] * bool(petsc)
        names += ["PRIMME"] * bool(importlib.util.find_spec("primme"))
        ratios = {"vs SciPy": ["SciPy"], "vs the faster": ["SLEPc", "PRIMME"]}
        measure = functools.partial(time_eigenpair, names=names)
        table = Table("`eigenpair`", names, ratios)
        tables.append(compare(table, EIGEN_SIZES, options.largest, petsc, measure))
    if petsc:
        petsc.close()
    if options.plot:
        plot(tables, options.plot)


if __name__ == "__main__":
    main()
