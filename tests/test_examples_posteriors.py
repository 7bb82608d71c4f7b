"""The claims that the examples of error bars and posteriors make."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import example as run
from problems import relative


def test_poisson_error_bars():
    example = run("poisson_error_bars")
    assert not example.sol.converged
    assert 0.5 < example.belief.error_norm / example.true_error < 2
    assert example.inside > 0.92
    assert abs(example.average.mean[0] - example.exact.mean()) < 1.96 * example.average.std[0]
    assert example.reached < 1e-3


def test_gaussian_process():
    example = run("gaussian_process")
    assert_allclose(example.model_var, example.exact_var, rtol=1e-2)
    for belief, prediction in example.results.values():
        gap = abs(prediction.mean - example.exact_mean)
        assert gap.max() <= belief.error_bound
        assert np.mean(gap < 1.96 * prediction.std) > 0.92
    early, late = (prediction for _, prediction in example.results.values())
    gap = abs(early.mean - example.exact_mean)
    assert np.mean(gap < 1.96 * np.sqrt(example.exact_var)) < 0.5
    assert np.median(early.std) < 10 * np.median(gap)
    assert_allclose(late.var, example.exact_var, rtol=0.2)


class TestTour:
    @pytest.fixture(scope="class")
    @classmethod
    def tour(cls):
        return run("matrix_posterior_tour")

    def test_five_large_eigenvalues_take_about_five_steps(self, tour):
        errors = dict(zip(tour.counts, tour.errors, strict=True))
        assert errors[4] > 0.3
        assert errors[7] < 1e-3

    def test_the_mean_captures_them(self, tour):
        assert_allclose(tour.captured[5], tour.large, rtol=1e-2)
        assert relative(tour.captured[1], tour.large) > 0.3

    @pytest.mark.parametrize("stage", ["prior", "posterior"])
    def test_A_as_the_covariance_factor(self, tour, stage):
        ratios = tour.ratios[stage]
        assert_allclose(ratios.diagonal(), 1)
        assert ratios[tour.i != tour.j].max() < 1

    def test_the_mean_as_the_covariance_factor_leaves_no_variance(self, tour):
        assert relative(tour.collapsed.mean @ tour.identity, tour.A_M) < 1e-10
        assert tour.claimed_by_A_M < 1e-10 * tour.true_error
        assert 0.5 < tour.claimed_by_omega / tour.true_error < 2
