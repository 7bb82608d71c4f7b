"""Time a step of solve on a PETSc matrix beside a step of PETSc's own CG.

mpirun -n 2 python benchmarks/compare/distributed.py
"""

import statistics
import time

import cases
from mpi4py import MPI
from petsc4py import PETSc

import pysolvers as ps

FEW, MANY, ROUNDS = 5, 65, 15

x = PETSc.Vec().createMPI(10**6)
own = cases.grid(x.size, 3)[slice(*x.owner_range)]
A = PETSc.Mat().createAIJ((x.sizes, x.sizes), csr=(own.indptr, own.indices, own.data))
b = x.duplicate()
b.setRandom()


def petsc(steps, M):
    solver = PETSc.KSP().create()
    solver.setOperators(A)
    solver.setType("cg")
    solver.pc.setType(M or "none")
    solver.setNormType(PETSc.KSP.NormType.NATURAL)  # its fewest reductions
    solver.setTolerances(rtol=0, max_it=steps)
    solver.solve(b, x)


def ours(steps, M):
    ps.solve(A, b, rtol=0, maxiter=steps, M=M, strict=False)


def seconds(run, *arguments):
    MPI.COMM_WORLD.barrier()
    start = time.perf_counter()
    run(*arguments)
    return MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX)


def step(run, M):
    return 1000 * (seconds(run, MANY, M) - seconds(run, FEW, M)) / (MANY - FEW)


PETSc.Sys.Print("| `M` | pysolvers (ms a step) | PETSc (ms a step) | Ratio |\n|---|--:|--:|--:|")
for M in (None, "jacobi"):
    rounds = [(step(ours, M), step(petsc, M)) for _ in range(ROUNDS)]
    mine, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(mine / theirs for mine, theirs in rounds)
    PETSc.Sys.Print(f"| {M} | {mine:.2f} | {theirs:.2f} | {ratio:.2f} |")
