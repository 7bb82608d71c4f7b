"""Checks that every MPI rank runs. test_petsc.py starts them."""

import gc
import sys

import numpy as np
import psutil
import scipy.linalg
import scipy.sparse as sp
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_raises_regex
from petsc4py import PETSc

import pysolvers as ps

WORLD = MPI.COMM_WORLD
LAST = WORLD.rank == WORLD.size - 1
A = ps.gallery.poisson((17, 19), contrast=9)
N = A.shape[0]
b, bar = np.random.default_rng(0).standard_normal((2, N))
dA = ps.gallery.poisson((17, 19), contrast=3, rng=1)


def mat(matrix):
    matrix = sp.csr_array(matrix)
    own = matrix[slice(*vec(np.zeros(matrix.shape[0])).owner_range)]
    return PETSc.Mat().createAIJ(matrix.shape, csr=(own.indptr, own.indices, own.data))


def vec(array):
    result = PETSc.Vec().createMPI(len(array))
    result.array[:] = array[slice(*result.owner_range)]
    return result


def whole(result):
    if isinstance(result, list):
        return np.stack([whole(column) for column in result], axis=1)
    assert isinstance(result, PETSc.Vec)
    return np.concatenate(WORLD.allgather(result.array))


def assert_close(found, expected):
    assert np.linalg.norm(whole(found) - expected) <= 1e-8 * np.linalg.norm(expected)


class Shell:
    """A matrix-free A. `fault` is called with the product after the first `sound` of them."""

    def __init__(self, fault=None, sound=0):
        self.A, self.fault, self.sound = mat(A), fault, sound

    def mult(self, _, x, y):
        self.A.mult(x, y)
        self.sound -= 1
        if self.fault and self.sound < 0 and LAST:
            self.fault(y)

    def as_mat(self):
        return PETSc.Mat().createPython(A.shape, self).setUp()


def solves():
    x, pc = np.linalg.solve(A.toarray(), b), PETSc.PC().create()
    pc.setOperators(mat(A))
    pc.setType("bjacobi")
    steps = {}
    for matrix, M in ((mat(A), "auto"), (Shell().as_mat(), None), (mat(A), pc)):
        sol = ps.solve(matrix, vec(b), rtol=1e-12, M=M)
        assert_close(sol.x, x)
        A_bar, b_bar = sol.vjp(vec(bar))
        adjoint = np.linalg.solve(A.toarray(), bar)
        assert_close(b_bar, adjoint)
        assert_allclose(A_bar.contract(mat(dA)), -adjoint @ dA @ x, rtol=1e-8)
        assert_close(sol.jvp(mat(dA)), -np.linalg.solve(A.toarray(), dA @ x))
        steps[sol.preconditioner] = sol.iterations
    assert steps["user"] < steps["jacobi"] < steps[None]
    assert_close(ps.solve(mat(A), [vec(b), vec(2 * b)], rtol=1e-12).x, np.outer(x, [1, 2]))
    assert_close(ps.solve(mat([[2.0, 1], [1, 2]]), vec(np.array([3.0, 3]))).x, np.ones(2))


def error_bars():
    # Once CG loses orthogonality, one bit of b moves the estimate by 0.1%, with NumPy too.
    late = [ps.solve(*given, rtol=1e-4).posterior() for given in ((A, b), (mat(A), vec(b)))]
    assert_allclose(late[1].error_norm, late[0].error_norm, rtol=0.02)
    for M in (None, "jacobi"):
        own = ps.solve(A, b, rtol=0.1, M=M).posterior(lambda_min=0.1)
        belief = ps.solve(mat(A), vec(b), rtol=0.1, M=M).posterior(lambda_min=0.1)
        for name in ("error_norm", "error_energy", "error_bound"):
            assert_allclose(getattr(belief, name), getattr(own, name), rtol=1e-8)
        assert_close(belief.std, own.std)
        assert_close(belief.interval()[0], own.interval()[0])
        assert_allclose(belief.project(vec(bar)).std, own.project(bar).std, rtol=1e-8)
    deviations = whole(belief.sample(400)) - own.mean[:, None]
    assert_allclose(np.linalg.norm(deviations) / 20, own.error_norm, rtol=0.2)
    own, other = (
        ps.matrix_posterior(ps.observe(matrix, rhs, maxiter=9)).apply(v)
        for matrix, rhs, v in ((A, b, bar), (mat(A), vec(b), vec(bar)))
    )
    assert_close(other.std, own.std)


def eigenpairs():
    values, own = np.linalg.eigvalsh(A.toarray()), ps.eigenpair(A)
    for matrix in (mat(A), Shell().as_mat()):
        eig = ps.eigenpair(matrix, rng=None)
        assert_allclose(eig.value, values[0], rtol=1e-10)
        assert_close(eig.vector, own.vector)
        assert_close(eig.jvp(mat(dA))[1], own.jvp(dA)[1])
    gradient = eig.vjp(2.0, vec(bar)).on_pattern(mat(A))
    assert_close(gradient @ vec(b), own.vjp(2.0, bar).on_pattern(A) @ b)
    B = sp.diags_array(1 + np.arange(N) / N)
    exact = scipy.linalg.eigvalsh(A.toarray(), B.toarray())
    assert_allclose(ps.eigenpairs(mat(A), 3, B=mat(B)).values, exact[:3], rtol=1e-10)
    assert_close(ps.eigenpairs(mat(A), 3).vectors, ps.eigenpairs(A, 3).vectors)
    assert_allclose(ps.eigenpair(mat([[2.0, 1], [1, 2]])).value, 1)


def errors():
    def fail(_):
        raise KeyError("a fault on one rank")

    def spoil(y):
        y.array[0] = np.nan

    for sound in (0, 1, 7):
        for call in (lambda A: ps.solve(A, vec(b)), ps.eigenpair):
            with assert_raises_regex(KeyError, "a fault on one rank"):
                call(Shell(fail, sound).as_mat())
            with assert_raises_regex(ValueError, "NaN|overflow"):
                call(Shell(spoil, sound).as_mat())
    with assert_raises_regex(KeyError, "a fault on one rank"):
        ps.solve(mat(A), vec(b), callback=fail if LAST else lambda x: None)
    with assert_raises_regex(ValueError, "b contains NaN"):
        ps.solve(mat(A), vec(np.append(b[1:], np.nan)))
    with assert_raises_regex(ValueError, "A is not symmetric"):
        ps.solve(mat(sp.triu(A)), vec(b))
    with assert_raises_regex(ValueError, "rtol|arguments differ"):
        ps.solve(mat(A), vec(b), rtol=-1.0 if LAST else 1e-3)
    with assert_raises_regex(ps.ConvergenceError, "maxiter"):
        ps.solve(mat(A), vec(b), maxiter=2)
    matrix = mat(A)
    sol = ps.solve(matrix, vec(b))
    matrix.shift(0.1)
    with assert_raises_regex(ValueError, "A was changed"):
        sol.posterior()


def reductions():
    from pysolvers._foreign.ranks import Ranks

    sizes, reduce = [], Ranks._exchange
    Ranks._exchange = lambda self, sent, how: sizes.append(sent.size) or reduce(self, sent, how)

    def count(steps):
        sizes.clear()
        ps.solve(mat(A), vec(b), maxiter=steps, strict=False)
        return len(sizes)

    assert count(14) - count(4) == 2 * 10
    ps.solve(mat(A), vec(b)).posterior().sample(2)
    ps.eigenpair(mat(A)).vjp(1.0, vec(b))
    assert max(sizes) < 10


def temporaries():
    large = ps.gallery.poisson((250, 250), contrast=2) + 10 * sp.eye_array(62_500)
    matrix, rhs = mat(large), vec(np.ones(62_500))

    def measure_resident_bytes(call_count):
        for _ in range(call_count):
            sol = ps.solve(matrix, rhs, callback=lambda x: None)
            sol.vjp(sol.x)[0].on_pattern(matrix)
            gc.collect()
        return psutil.Process().memory_info().rss

    before = measure_resident_bytes(5)
    growth = WORLD.allreduce(measure_resident_bytes(20) - before)
    assert growth < 20 * 2**20, growth  # the Mat that each round drops takes 4 MiB


globals()[sys.argv[1]]()
