"""Eigenpairs and linear solves as differentiable PyTorch functions, to any order."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("pysolvers.torch needs PyTorch: pip install torch", name="torch")

from pysolvers._frameworks.inputs import LinearCombination, Operator, Sparse
from pysolvers.torch._api import eigenpair, eigenpairs, solve

__all__ = ["LinearCombination", "Operator", "Sparse", "eigenpair", "eigenpairs", "solve"]
