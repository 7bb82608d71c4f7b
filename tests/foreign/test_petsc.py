"""PETSc's matrices and vectors, on one, two and three MPI ranks."""

import os
import subprocess
from pathlib import Path

import pytest
from problems import ROOT

PREFIX = Path(os.environ.get("PYSOLVERS_MPI_PREFIX", ""))
pytestmark = pytest.mark.skipif(Path() == PREFIX, reason="PYSOLVERS_MPI_PREFIX is not set")
# Each launcher rejects the other's flags, but ignores its variables. MPICH always oversubscribes.
ENVIRONMENT = os.environ | {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "MPIEXEC_TIMEOUT": "100",
}


def mpirun(ranks, *script):
    command = [PREFIX / "bin/mpirun", "-n", str(ranks), PREFIX / "bin/python", "-P", "-m", "mpi4py"]
    result = subprocess.run(
        [*command, *script], capture_output=True, text=True, timeout=120, env=ENVIRONMENT
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize(
    "check", ["solves", "error_bars", "eigenpairs", "errors", "reductions", "temporaries"]
)
def test_on_ranks(check, ranks):
    mpirun(ranks, Path(__file__).with_name("on_ranks.py"), check)


def test_the_example():
    lines = mpirun(2, ROOT / "docs/examples/mpi_poisson.py").splitlines()
    error, value, slope = ([float(word) for word in line.split()[-2:]] for line in lines[1:])
    assert 0.5 < error[0] / error[1] < 2
    assert value[0] == pytest.approx(value[1], rel=1e-9)
    assert slope[0] == pytest.approx(slope[1], rel=1e-9)
