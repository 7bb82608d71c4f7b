import importlib.util

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    """Mark each case that has the parameter "amg", and skip marked tests without PyAMG."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and value == "amg" for value in parameters):
        item.add_marker("amg")
    if item.get_closest_marker("amg") and not importlib.util.find_spec("pyamg"):
        item.add_marker(pytest.mark.skip(reason="PyAMG is not installed"))


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=["float64", "complex128"])
def field(request):
    return np.dtype(request.param)


@pytest.fixture
def without_dense_fallback(monkeypatch):
    """Make a small eigenproblem take the path of one that is too large for LAPACK."""
    monkeypatch.setattr("pysolvers._eigen.dense.MAX_DENSE_SIZE", 0)


@pytest.fixture(params=["default", "large"])
def with_and_without_dense_fallback(request):
    if request.param == "large":
        request.getfixturevalue("without_dense_fallback")
