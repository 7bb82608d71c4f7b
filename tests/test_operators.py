"""The LinearOperators that pysolvers returns follow SciPy's interface."""

import pytest
from numpy.testing import assert_allclose
from problems import T, dense, normal, with_phases

import pysolvers as ps

N = 6
BUILDERS = {
    "preconditioner": lambda A, b: ps.preconditioner(A, "ichol"),
    "gradient": lambda A, b: ps.solve(A, b).vjp(b.conj())[0],
    "error covariance": lambda A, b: ps.solve(A, b, rtol=0.5, M=None).posterior().cov,
    "mean": lambda A, b: ps.matrix_posterior(ps.observe(A, b, maxiter=3)).mean,
    "pinv": lambda A, b: ps.inverse_posterior(ps.observe(A, b, maxiter=3)).pinv,
    "W": lambda A, b: ps.matrix_posterior(ps.observe(A, b, maxiter=3)).W,
    "projected covariance": lambda A, b: ps.Gaussian(b, A).project(A).cov,
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize("batch_shape", [(), (2,), (N,), (2, 3), (0,)], ids=str)
def test_products_take_batch_dimensions(build, batch_shape, field, rng):
    operator = build(with_phases(T(N), field, rng), normal(rng, N, field))
    matrix = dense(operator)
    x, X = normal(rng, (*batch_shape, N), field), normal(rng, (*batch_shape, N, 4), field)
    for actual, expected in (operator, matrix), (operator.T, matrix.T), (2 * operator, 2 * matrix):
        products = [
            (actual.matvec(x), x @ expected.T),
            (actual.rmatvec(x), x @ expected.conj()),
            (actual.matmat(X), expected @ X),
            (actual.rmatmat(X), expected.conj().T @ X),
            (actual @ X, expected @ X),
        ]
        for pair in products:
            assert_allclose(*pair, atol=1e-12, strict=True)
