"""Eigenpairs and linear solves as differentiable JAX functions, to any order."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError("pysolvers.jax needs JAX: pip install jax", name="jax")

from pysolvers._frameworks.inputs import LinearCombination, Operator, Sparse
from pysolvers.jax import _pytrees
from pysolvers.jax._api import eigenpair, eigenpairs, solve

_pytrees.register()

__all__ = ["LinearCombination", "Operator", "Sparse", "eigenpair", "eigenpairs", "solve"]
