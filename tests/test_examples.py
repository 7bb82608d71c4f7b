"""The claims that the examples of derivatives make."""

import sys

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from numpy.testing import assert_allclose
from problems import T, T_values, example


def printed_pairs(output):
    rows = [line.rsplit(None, 2) for line in output.splitlines() if line.startswith("  ")]
    return {label.strip(): (float(found), float(exact)) for label, found, exact in rows}


def test_quickstart(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["quickstart.py"])
    example("quickstart")
    pairs = printed_pairs(capsys.readouterr().out)
    for label in ("E", "dE/dg", "d2E/dg2", "fidelity susceptibility"):
        assert_allclose(*pairs[label], rtol=1e-8)
    assert all(0.5 < found / exact < 2 for found, exact in pairs.values())


def test_quickstart_on_a_file(capsys, monkeypatch, tmp_path):
    scipy.io.mmwrite(tmp_path / "T.mtx", T(80))
    monkeypatch.setattr(sys, "argv", ["quickstart.py", str(tmp_path / "T.mtx")])
    example("quickstart")
    assert_allclose(printed_pairs(capsys.readouterr().out)["eigenvalue"], T_values(80)[0])


def test_beam_frequency():
    pytest.importorskip("skfem")
    beam = example("beam_frequency")
    K, M = (
        beam.weighted(parts, beam.density).toarray() for parts in (beam.stiffnesses, beam.masses)
    )
    exact = scipy.linalg.eigvalsh(K, M, subset_by_index=[0, 1])
    assert_allclose(beam.modes_and_gradient(beam.density, None)[0].values, exact, rtol=1e-8)
    assert beam.modes.clusters == [[0, 1]]
    assert beam.frequencies[-1] > 2 * beam.frequencies[0]


def test_algebraic_connectivity():
    graph = example("algebraic_connectivity")
    fiedler = np.linalg.eigh(graph.L.toarray())[1][:, 1]
    assert_allclose(graph.sensitivity, (fiedler[graph.i] - fiedler[graph.j]) ** 2, atol=1e-12)
