"""The examples in docstrings and in the manual run, and print what they say."""

import doctest
import importlib
import pkgutil

import numpy as np
import pytest
from problems import ROOT

import pysolvers as ps

OPTIONAL = {f"pysolvers.{name}" for name in ("torch", "jax", "_frameworks", "_foreign", "_kernels")}


def modules(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if found.name not in OPTIONAL:
            module = importlib.import_module(found.name)
            yield from modules(module) if found.ispkg else [module]


DOCSTRINGS = [
    test
    for module in modules(ps)
    for test in doctest.DocTestFinder().find(module, extraglobs={"np": np, "ps": ps})
    if test.examples
]


@pytest.mark.parametrize("test", DOCSTRINGS, ids=lambda test: test.name)
def test_docstring(test):
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


def test_every_public_function_has_an_example():
    tested = {test.name.rpartition(".")[2] for test in DOCSTRINGS}
    assert {name for name in ps.__all__ if name.islower()} - tested == {"gallery"}


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/solving.md",
        "docs/error-bars.md",
        "docs/eigenpairs.md",
        "docs/posteriors.md",
    ],
)
def test_page(page):
    blocks = [
        part.split("```")[0] for part in (ROOT / page).read_text("utf-8").split("```python")[1:]
    ]
    assert blocks
    exec("\n".join(blocks), {})
