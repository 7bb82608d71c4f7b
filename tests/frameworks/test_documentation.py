"""The docstrings, the manual's page and the examples run, and are right."""

import doctest
import importlib
import re
import subprocess
import sys

import numpy as np
import pytest
from frameworks.adapters import adapter
from problems import ROOT

import pysolvers as ps


def test_docstrings(fw):
    runner = doctest.DocTestRunner(verbose=False)
    # The classes are shared, and their examples use PyTorch.
    for name in [name for name in fw.api.__all__ if name.islower() or fw.name == "torch"]:
        documented = getattr(fw.api, name)
        test, *_ = doctest.DocTestFinder().find(documented, globs={"np": np, "ps": ps})
        result = runner.run(test)
        assert result.attempted, name
        assert not result.failed, name


def test_page():
    adapter("torch"), adapter("jax")
    blocks = re.findall(
        r"```python(.*?)```", (ROOT / "docs/frameworks.md").read_text("utf-8"), re.S
    )
    assert blocks
    exec("\n".join(blocks), {})


def run_example(name, setting, monkeypatch):
    adapter("torch")
    pytest.importorskip("matplotlib").use("Agg")
    plt = importlib.import_module("matplotlib.pyplot")
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    source = (ROOT / "docs/examples" / name).read_text("utf-8")
    source, count = re.subn(rf"(?m)^{setting.split()[0]} = .*$", setting, source)
    assert count == 1
    names = {}
    exec(source, names)
    plt.close("all")
    return names


def test_ising_example(monkeypatch):
    assert run_example("ising_transition.py", "SITES = [4, 8]", monkeypatch)["error"] < 1e-7


def test_schrodinger_example(monkeypatch):
    assert run_example("inverse_schrodinger.py", "POINTS = 40", monkeypatch)["error"] < 1e-3


def test_the_core_loads_neither_framework():
    code = "import sys, pysolvers; sys.exit('torch' in sys.modules or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_missing_framework_says_how_to_install_it(name):
    code = f"import sys; sys.modules['{name}'] = None; import pysolvers.{name}"
    run = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert f"pip install {name}" in run.stderr
