"""What a derivative costs, in memory and in solves."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from problems import Counted, T

import pysolvers as ps


@pytest.mark.parametrize("job", ["solve", "eigenpair"])
def test_memory_does_not_grow_with_the_iterations(fw, job):
    n = 50_000

    def peak(chain):
        """The steps grow with the length of the chain, and the vectors stay as long."""
        matrix = sp.block_diag([T(chain), 3 * sp.eye_array(n - chain)], format="csr")

        def loss(t):
            A = fw.LinearCombination([matrix, sp.diags_array(np.linspace(0, 1e-9, n))], [1.0, t])
            if job == "solve":
                return fw.solve(A, fw.array(np.arange(n) % 7.0), M=None)[0]
            return fw.eigenpair(A, preconditioner=None)[1][0]

        gradient = fw.jit(fw.grad(loss))
        float(gradient(fw.array(1.0)))
        tracemalloc.start()
        float(gradient(fw.array(1.0)))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    # Keeping a vector for each step would add over a thousand.
    assert peak(1500) < peak(20) + 20 * n * 8


def test_nested_derivatives_solve_the_eigenproblem_once(fw, monkeypatch):
    coupling, field = ps.gallery.ising_terms(8)
    calls, solver = [], ps._api.eigen.solve_eigenproblem
    monkeypatch.setattr(
        ps._api.eigen, "solve_eigenproblem", lambda *given: calls.append(1) or solver(*given)
    )

    def energy(g):
        return fw.eigenpair(fw.LinearCombination([coupling, field], [1.0, g]))[0]

    fw.derivative("rfr", energy, 1.0)
    assert len(calls) == 1


def test_gradient_of_a_value_takes_no_solve(fw):
    coupling, field = ps.gallery.ising_terms(8)
    field = Counted(field)

    def energy(g):
        return fw.eigenpair(fw.LinearCombination([coupling, field], [1.0, g]))[0]

    fw.derivative("", energy, 1.0)
    forward, field.calls = field.calls, 0
    fw.derivative("r", energy, 1.0)
    assert field.calls <= forward + 4
