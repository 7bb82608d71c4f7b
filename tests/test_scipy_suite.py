"""SciPy's own tests of cg, run from the installed SciPy with ours in its place."""

import re
import subprocess
import sys

SWAP_AND_RUN = """
import sys, pytest, pysolvers, scipy, scipy.sparse.linalg._isolve as solvers
from scipy._lib import _array_api
# SciPy's tests look up which array libraries each solver takes.
table = _array_api.xp_capabilities_table
table[pysolvers.cg] = table[solvers.cg]
solvers.cg = pysolvers.cg
import scipy.sparse.linalg._isolve.tests.test_iterative as tests
assert tests.cg is pysolvers.cg
others = "bicg or cgs or gcrotmk or gmres or minres or qmr"
selection = f"(cg or precond_inverse) and not ({others})"
options = ["-q", "-p", "no:cacheprovider", "--confcutdir", scipy.__path__[0], "-k", selection]
sys.exit(pytest.main([tests.__file__, *options]))
"""


def test_scipys_tests_of_cg_pass(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", SWAP_AND_RUN], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 40
