"""
A Poisson problem on MPI ranks
==============================

A PETSc matrix is split over the ranks. It is solved with error bars, and its lowest eigenvalue is
differentiated. Run it with ``mpirun -n 2 python docs/examples/mpi_poisson.py``.
"""

import numpy as np
from petsc4py import PETSc

import pysolvers as ps

SIDE = 100


def second_differences(along_x, along_y):
    """Assemble this rank's rows of −along_x·∂²/∂x² − along_y·∂²/∂y²."""
    A = PETSc.Mat().createAIJ((SIDE**2, SIDE**2), nnz=5)
    for row in range(*A.getOwnershipRange()):
        A[row, row] = 2 * (along_x + along_y)
        for place, stride, weight in ((row % SIDE, 1, along_x), (row // SIDE, SIDE, along_y)):
            for step in (-1, 1):
                if 0 <= place + step < SIDE:
                    A[row, row + step * stride] = -weight
    A.assemble()
    return A


def show(label, found, exact):
    PETSc.Sys.Print(f"{label:<34}{found:>20.12g}{exact:>20.12g}")


A = second_differences(1.0, 2.0)
exact = A.createVecRight()
exact.set(1.0)
multigrid = PETSc.PC().create()
multigrid.setOperators(A)
multigrid.setType("gamg")

sol = ps.solve(A, A @ exact, rtol=1e-4, M=multigrid)
PETSc.Sys.Print(f"{f'On {A.comm.size} ranks':<34}{'pysolvers':>20}{'exact':>20}")
show(f"error after {sol.iterations} steps", sol.posterior().error_norm, (sol.x - exact).norm())

lowest, one_axis = ps.eigenpair(A, preconditioner=multigrid), 2 - 2 * np.cos(np.pi / (SIDE + 1))
show("lowest eigenvalue", lowest.value, 3 * one_axis)
show("its derivative in along_x", lowest.vjp(1.0).contract(second_differences(1, 0)), one_axis)
