"""Time solve and eigenpair on a GPU beside CuPy's cg and eigsh and torch.lobpcg.

python benchmarks/compare/gpu.py
"""

import cases
import cupy
import torch
from cupyx.scipy import sparse
from cupyx.scipy.sparse import linalg
from scipy.sparse import csr_matrix
from timing import Table, race, timed

import pysolvers as ps

RTOL, EIGEN_TOLERANCE = 1e-8, 1e-10


def waited(function):
    def run():
        result = cupy.from_dlpack(function())
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return [timed(run)]


def time_solve(A, tensor):
    b = cupy.random.default_rng(0).standard_normal(A.shape[0])
    contenders = {
        "pysolvers": waited(lambda: ps.solve(tensor, torch.from_dlpack(b), rtol=RTOL, M=None).x),
        "pysolvers on CuPy": waited(lambda: ps.solve(A, b, rtol=RTOL, M=None).x),
        "CuPy": waited(lambda: linalg.cg(A, b, rtol=RTOL)[0]),
    }
    allowed = 2 * RTOL * cupy.linalg.norm(b)
    return race(contenders, lambda x: cupy.linalg.norm(A @ x - b) <= allowed)


def time_eigenpair(A, tensor):
    value, norm = ps.eigenpair(A).value, ps.eigenpair(A, "largest", rtol=1e-3).value
    tolerance = EIGEN_TOLERANCE * norm

    def lobpcg():
        return torch.lobpcg(tensor, 1, largest=False, tol=EIGEN_TOLERANCE, niter=10**4)[1][:, 0]

    contenders = {
        "pysolvers": waited(lambda: ps.eigenpair(tensor, rtol=tolerance / value).vector),
        "pysolvers on CuPy": waited(lambda: ps.eigenpair(A, rtol=tolerance / value).vector),
        "CuPy": waited(lambda: linalg.eigsh(A, 1, which="SA", tol=tolerance)[1][:, 0]),
        "torch.lobpcg": waited(lobpcg),
    }
    return race(contenders, lambda x: cupy.linalg.norm(A @ x - value * x) <= 2 * tolerance)


names = ["pysolvers", "pysolvers on CuPy", "CuPy", "torch.lobpcg"]
table = Table("3-D grid", names, {"vs the faster": names[2:]})
for points in (10**6, 10**7):
    A = sparse.csr_matrix(csr_matrix(cases.grid(points, 3)))
    tensor = torch.sparse_csr_tensor(
        *map(torch.from_dlpack, (A.indptr, A.indices, A.data)), A.shape
    )
    table.add("`solve`", A.shape[0], time_solve(A, tensor))
    table.add("`eigenpair`", A.shape[0], time_eigenpair(A, tensor))
table.close()
