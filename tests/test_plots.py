"""What each picture holds, read back from its artists."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import T, dense, normal

import pysolvers as ps

plt = pytest.importorskip("matplotlib.pyplot")
plots = pytest.importorskip("pysolvers.plots")


@pytest.fixture(autouse=True)
def rendered():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def curves(ax):
    return {line.get_label(): line.get_data() for line in ax.lines}


def band(ax, position):
    vertices = ax.collections[0].get_paths()[0].vertices
    heights = vertices[vertices[:, 0] == position, 1]
    return heights.min(), heights.max()


def test_convergence(field, rng):
    A, b = ps.gallery.poisson((20, 20)), normal(rng, 400, field)
    exact = np.linalg.solve(dense(A), b)
    stops = [ps.solve(A, b, maxiter=steps, strict=False) for steps in (60, 20, 40)]
    ax = plots.convergence(stops, exact)
    drawn = curves(ax)
    errors = [np.linalg.norm(stops[i].x - exact) / np.linalg.norm(exact) for i in (1, 2, 0)]
    assert_array_equal(drawn["estimated error"][0], [20, 40, 60])
    assert_allclose(drawn["true error"][1], errors, rtol=1e-3)
    assert_allclose(drawn["residual"][1][40], stops[2].residual_norm / np.linalg.norm(b))
    low, high = band(ax, 40)
    assert low < errors[1] < high == pytest.approx(4 * low)


def test_convergence_of_one_solve_on_given_axes():
    ax = plt.subplots()[1]
    assert plots.convergence(ps.solve(T(30), np.arange(30), rtol=0.5), ax=ax) is ax
    assert set(curves(ax)) == {"residual", "estimated error"}


def test_intervals_are_sorted_by_position():
    belief = ps.Gaussian([1.0, 2.0, 3.0], [1.0, 4.0, 9.0])
    ax = plots.intervals(belief, [4, 5, 6], positions=[30, 10, 20], level=0.6826894921)
    assert_array_equal(curves(ax)["mean"], [[10, 20, 30], [2, 3, 1]])
    assert_array_equal(curves(ax)["exact"][1], [5, 6, 4])
    assert_allclose(band(ax, 10), [0, 4], atol=1e-8)


def test_calibration_tells_honest_beliefs_from_overconfident_ones(field, rng):
    truths = normal(rng, (2, 4000), field)
    variance, zeros = 2.0 if field.kind == "c" else 1.0, np.zeros(4000, field)
    ax = plots.calibration([ps.Gaussian(zeros, variance)] * 2, truths, label="honest")
    plots.calibration(ps.Gaussian(zeros, variance / 9), truths[0], label="narrow", ax=ax)
    levels, shares = curves(ax)["honest"]
    assert_allclose(shares, levels, atol=0.02)
    # Three times too narrow, the 95% interval is ±0.653σ.
    assert np.interp(0.95, *curves(ax)["narrow"]) == pytest.approx(0.486, abs=0.03)
    assert len(ax.lines) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sol: plots.convergence([]), "must be a Solution"),
        (lambda sol: plots.convergence(ps.solve(T(4), np.eye(4))), r"sol\[j\]"),
        (lambda sol: plots.convergence(sol, np.ones(3)), "exact"),
        (lambda sol: plots.intervals(sol), "must be a Gaussian"),
        (lambda sol: plots.intervals(sol.posterior(), positions=[1, 2]), "positions"),
        (lambda sol: plots.calibration([sol.posterior()] * 2, [sol.x]), "one vector for each"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(ps.solve(T(4), np.arange(4)))
