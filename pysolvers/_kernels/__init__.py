"""The compiled kernels. `native` is the fastest build of them that this processor runs."""

import importlib
import os
from typing import TYPE_CHECKING

import joblib

# OpenMP does not see CPU quotas. Once loaded, it may pin this thread, so they are read first.
_CPUS = joblib.cpu_count()

try:
    from pysolvers._kernels import machine
except ImportError as error:
    raise ImportError(
        "pysolvers was imported from its source folder, which has no compiled kernels. Install it "
        "with `pip install .` and run Python from another folder, or with `python -P`."
    ) from error

if TYPE_CHECKING:
    from pysolvers._kernels import native_baseline as native
else:
    native = importlib.import_module(f"{__name__}.native_{machine.instruction_sets()[0]}")

machine.limit_threads(_CPUS)
if hasattr(os, "register_at_fork"):
    # GNU OpenMP hangs in a forked child once the parent has used threads.
    os.register_at_fork(after_in_child=lambda: machine.limit_threads(1))

__all__ = ["native"]
