"""Differentiable eigenpairs, and linear solves that know their error."""

from pysolvers import gallery
from pysolvers._adjoint.implicit import implicit_vjp
from pysolvers._adjoint.lowrank import LowRank
from pysolvers._api.building_blocks import lanczos, solve_tridiagonal
from pysolvers._api.eigen import eigenpair, eigenpairs
from pysolvers._api.eigen_results import Eigenpair, Eigenpairs
from pysolvers._api.scipy_cg import cg
from pysolvers._api.solution import BlockSolution, Solution
from pysolvers._api.solve import observe, solve
from pysolvers._errors import ConvergenceError, DegenerateError, Status
from pysolvers._posteriors.error import ErrorPosterior
from pysolvers._posteriors.gaussian import Gaussian
from pysolvers._posteriors.matrix import MatrixPosterior, inverse_posterior, matrix_posterior
from pysolvers._posteriors.matrix_gaussian import MatrixGaussian
from pysolvers._posteriors.observations import Observations
from pysolvers._posteriors.solution import induced_prior, solution_posterior
from pysolvers._preconditioners.named import Preconditioner, preconditioner

__version__ = "0.1.0"

__all__ = [
    "BlockSolution",
    "ConvergenceError",
    "DegenerateError",
    "Eigenpair",
    "Eigenpairs",
    "ErrorPosterior",
    "Gaussian",
    "LowRank",
    "MatrixGaussian",
    "MatrixPosterior",
    "Observations",
    "Preconditioner",
    "Solution",
    "Status",
    "cg",
    "eigenpair",
    "eigenpairs",
    "gallery",
    "implicit_vjp",
    "induced_prior",
    "inverse_posterior",
    "lanczos",
    "matrix_posterior",
    "observe",
    "preconditioner",
    "solution_posterior",
    "solve",
    "solve_tridiagonal",
]
