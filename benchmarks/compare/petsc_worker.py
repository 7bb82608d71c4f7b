"""One MPI rank of PETSc and SLEPc, which times what peers.py sends it. Assembly is not timed."""

import sys
import time
from multiprocessing.connection import Client

from mpi4py import MPI
from petsc4py import PETSc
from slepc4py import SLEPc


def load(starts, columns, values):
    n, world = len(starts) - 1, MPI.COMM_WORLD
    low, high = (n * rank // world.size for rank in (world.rank, world.rank + 1))
    own = slice(starts[low], starts[high])
    rows = starts[low : high + 1] - starts[low], columns[own], values[own]
    A = PETSc.Mat().createAIJ(((high - low, n),) * 2, csr=rows)
    A.setOption(PETSc.Mat.Option.SYMMETRIC, True)
    return {"aij": A} | {kind: A.convert(kind, PETSc.Mat()) for kind in ("sbaij", "sell")}


def cg(A, b, rtol):
    x, rhs = A.createVecs()
    rhs.array[:] = b[slice(*rhs.owner_range)]
    yield
    solver = PETSc.KSP().create()
    solver.setOperators(A)
    solver.setType("cg")
    solver.pc.setType("none")
    solver.setNormType(PETSc.KSP.NormType.NATURAL)  # the 2-norm here, at no extra cost
    solver.setTolerances(rtol=rtol, max_it=10**6)
    solver.solve(rhs, x)
    yield x


def eigenpair(A, tolerance, basis):
    x = A.createVecRight()
    yield
    solver = SLEPc.EPS().create()
    solver.setOperators(A)
    solver.setProblemType(SLEPc.EPS.ProblemType.HEP)
    solver.setWhichEigenpairs(SLEPc.EPS.Which.SMALLEST_REAL)
    solver.setDimensions(1, basis)
    solver.setConvergenceTest(SLEPc.EPS.Conv.ABS)
    solver.setTolerances(tolerance, 10**6)
    solver.solve()
    solver.getEigenvector(0, x)
    yield x


with Client(sys.argv[1]) as parent:
    for task, *arguments in iter(parent.recv, None):
        if task == "load":
            formats = load(*arguments)
            parent.send(None)
            continue
        job = {"cg": cg, "eigenpair": eigenpair}[task](formats[arguments[0]], *arguments[1:])
        next(job)
        MPI.COMM_WORLD.barrier()
        start = time.perf_counter()
        x = next(job)
        parent.send((MPI.COMM_WORLD.rank, time.perf_counter() - start, x.array))
