"""Each array library and device that the tests can run on."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp


@dataclass
class Library:
    put: Callable
    fetch: Callable
    sparse: Callable | None = None
    is_viewed: bool = False
    compiles: bool = False

    def get(self, array):
        """Return a result as a NumPy array, if it is of the right kind and on the right device."""
        example = self.put(np.ones(1))
        assert type(array) is type(example)
        assert array.device == example.device
        return self.fetch(array)


def strict(device):
    xp = pytest.importorskip("array_api_strict")
    return Library(
        lambda array: xp.asarray(array.copy(), device=xp.Device(device)),
        lambda array: np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE"))),
        is_viewed=device == "CPU_DEVICE",
    )


def torch(device):
    xp = pytest.importorskip("torch")
    if device == "cuda" and not xp.cuda.is_available():
        pytest.skip("there is no GPU")

    def put(array):
        return xp.tensor(array, device=device)

    with warnings.catch_warnings(action="ignore"):  # PyTorch says once that CSR is in beta
        put(np.eye(2)).to_sparse_csr()
    return Library(
        put, lambda x: x.numpy(force=True), lambda A: put(A).to_sparse_csr(), device == "cpu"
    )


def jax(device):
    xp = pytest.importorskip("jax")
    from jax.experimental.sparse import BCOO

    xp.config.update("jax_enable_x64", True)
    return Library(xp.numpy.array, np.array, BCOO.fromdense, xp.default_backend() == "cpu", True)


def cupy(device):
    xp = pytest.importorskip("cupy")
    from cupyx.scipy.sparse import csr_matrix

    return Library(xp.array, xp.asnumpy, lambda A: csr_matrix(sp.csr_matrix(A)))


# "unviewed" sends arrays in the host's memory down the path that a GPU's would take.
PLACES = ["strict CPU_DEVICE", "strict device1", "torch cpu", "torch cpu unviewed", "torch cuda"]
PLACES += ["jax default", "jax default unviewed", "cupy default"]


def make_library(place, monkeypatch):
    name, device, *unviewed = place.split()
    library = globals()[name](device)
    if unviewed:
        monkeypatch.setattr("pysolvers._foreign.anywhere._is_viewable", lambda array: False)
        library.is_viewed = False
    return library
