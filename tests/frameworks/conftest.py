import pytest
from frameworks.adapters import adapter
from threadpoolctl import threadpool_limits

# The frameworks' own notices, which say nothing about this library.
NOTICES = [
    "ignore:Sparse .* tensor support is in beta state:UserWarning",
    "ignore:`torch.jit.script",
]


@pytest.fixture(params=["torch", "jax"])
def fw(request):
    return adapter(request.param)


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """The references are small, and BLAS's idle threads would take cores from the frameworks."""
    with threadpool_limits(1, "blas"):
        yield


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings(*NOTICES))
