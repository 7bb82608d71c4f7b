"""Keeps the unbuilt source folder from hiding the installed package under `python -m pytest`."""

import sys
from pathlib import Path

ROOT = Path(__file__).parent.resolve()
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT]
