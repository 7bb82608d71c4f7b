"""Conditioning a prior over the solution on Yᴴx = Sᴴb."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._foreign.anywhere import anywhere
from pysolvers._inputs.arrays import as_array, as_vector
from pysolvers._posteriors.covariances import Conditioned, as_hermitian
from pysolvers._posteriors.gaussian import Gaussian
from pysolvers._posteriors.matrix_gaussian import image_of, require_observations
from pysolvers._posteriors.observations import Observations
from pysolvers._posteriors.spans import overlaps


@anywhere
def solution_posterior(obs: Observations, prior: Gaussian) -> Gaussian:
    """Condition a Gaussian prior over the solution x on Yᴴx = Sᴴb.

    With a covariance of A⁻¹ the mean is CG's iterate. With a multiple of I it is further from
    the solution than that, so for error bars on a solve, use `Solution.posterior`.

    Parameters
    ----------
    obs : Observations
    prior : Gaussian

    Returns
    -------
    Gaussian

    Examples
    --------
    >>> A, b = ps.gallery.poisson(30), np.arange(30)
    >>> obs = ps.observe(A, b, maxiter=5)
    >>> prior = ps.Gaussian(np.zeros(30), np.linalg.inv(A.toarray()))
    >>> bool(np.allclose(ps.solution_posterior(obs, prior).mean, obs.solution.x))
    True
    """
    require_observations(obs)
    if not isinstance(prior, Gaussian):
        raise TypeError(f"prior must be a Gaussian, not a {type(prior).__name__}")
    if len(prior.mean) not in (1, len(obs.b)):
        raise ValueError(f"the prior has {len(prior.mean)} entries, but b has {len(obs.b)}")
    if len(prior.mean) != len(obs.b):
        prior = Gaussian(np.full(len(obs.b), prior.mean[0]), prior.var[0])
    span = obs._image_span
    covariance = Conditioned(prior._covariance, span)
    known = overlaps(span.mix(obs._steps), obs.b[:, None])
    shift = covariance.gain(known - overlaps(span.basis, prior.mean[:, None]))
    posterior = Gaussian(prior.mean + shift[:, 0], covariance)
    posterior._unit = prior._unit
    return posterior


@anywhere
def induced_prior(b: ArrayLike, H0: Any, W0: Any) -> Gaussian:
    """Return the prior over x = Hb that the prior N(H₀, W₀ ⊗ₛ W₀) over H = A⁻¹ implies.

    Parameters
    ----------
    b : array_like of shape (N,)
    H0, W0 : scalar, array_like of shape (N,) or (N, N), sparse matrix or LinearOperator
        A scalar stands for a multiple of I, and a vector for a diagonal.

    Returns
    -------
    Gaussian
        With mean H₀b and covariance ½((bᴴW₀b)W₀ + W₀b bᴴW₀).

    Examples
    --------
    >>> prior = ps.induced_prior([3.0, 4.0], 0.5, 1.0)
    >>> prior.mean, prior.var
    (array([1.5, 2. ]), array([17. , 20.5]))
    """
    rhs = as_array(b, "b")
    rhs = rhs if rhs.ndim else rhs[None]
    n = len(rhs)
    mean = as_hermitian(H0, n, "H0", semidefinite=False)
    return image_of(mean, as_hermitian(W0, n, "W0"), as_vector(rhs, n, "b"))
