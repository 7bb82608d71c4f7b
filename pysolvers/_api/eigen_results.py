"""What the eigensolvers return."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._adjoint import rules
from pysolvers._adjoint.eigen import EigenAdjoint
from pysolvers._adjoint.lowrank import LowRank
from pysolvers._adjoint.phase import phase_factors
from pysolvers._eigen.clusters import compute_uncertainties, rotate_clusters
from pysolvers._eigen.problem import Problem
from pysolvers._eigen.results import EigenResult
from pysolvers._errors import Status
from pysolvers._inputs.arrays import as_array, as_real, with_field_of
from pysolvers._inputs.given import Given
from pysolvers._inputs.systems import as_like
from pysolvers._types import Array, MatrixLike
from pysolvers._vectors import on_host


class _Result:
    def __init__(self, problem: Problem, result: EigenResult) -> None:
        uncertainties = compute_uncertainties(problem, result.pairs)
        pairs = rotate_clusters(problem, result.pairs, uncertainties)
        self.status, self.method = result.status, result.method
        self.matvecs = problem.budget.matvecs
        outer = problem.A.order.outward(pairs.vectors)
        phases = phase_factors(outer)
        self._rows, self._residual_norms = phases * outer, pairs.residual_norms
        self._adjoint = EigenAdjoint(problem, result, uncertainties, phases * pairs.vectors)

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    def _vjp(self, values_bar: Array, vectors_bar: Any, name: str) -> Any:
        dtype = self._rows.dtype
        if vectors_bar is not None:
            vectors_bar = as_like(vectors_bar, self._rows.T, name)
            dtype = with_field_of(dtype, vectors_bar.dtype)
            vectors_bar = vectors_bar.astype(dtype)
        adjoint, pairs = self._adjoint.open(dtype), self._adjoint.pairs(dtype)
        adjoint.check_cotangents(values_bar, vectors_bar)
        is_decoupled = None
        if vectors_bar is not None and len(values_bar) > 1:
            is_decoupled = adjoint.find_decoupled_pairs(vectors_bar)
            pairs = pairs._replace(same=is_decoupled.astype(pairs.values.dtype))
        resolve = functools.partial(adjoint.resolve, is_decoupled=is_decoupled)
        lefts = rules.eigen_vjp(pairs, values_bar.astype(pairs.values.dtype), vectors_bar, resolve)
        A_bar, B_bar = (LowRank(left, pairs.vectors) for left in lefts)
        return A_bar if self._adjoint.B is None else (A_bar, B_bar)

    def _jvp(self, dA: MatrixLike | None, dB: MatrixLike | None) -> tuple[Array, Array]:
        if dB is not None and self._adjoint.B is None:
            raise ValueError("dB was given, but the eigenproblem has no B")
        dtype, n = self._rows.dtype, self._rows.shape[1]
        X = self._adjoint.pairs(dtype).vectors
        dA_X = np.zeros_like(X) if dA is None else Given(dA, "dA", (n, n)).times(X)
        dB_X = None if dB is None else Given(dB, "dB", (n, n)).times(X)
        dtype = with_field_of(with_field_of(dtype, dA_X.dtype), (X if dB_X is None else dB_X).dtype)
        adjoint, pairs = self._adjoint.open(dtype), self._adjoint.pairs(dtype)
        dB_X = None if dB_X is None else dB_X.astype(dtype)
        splittings: list[tuple[Array, Array]] = []

        def record_splittings(forcing: Array) -> Array:
            splittings.extend(adjoint.compute_splittings(forcing))
            return forcing

        d_values, d_vectors = rules.eigen_jvp(
            pairs, dA_X.astype(dtype), dB_X, adjoint.resolve, record_splittings
        )
        for members, tangents in splittings:
            d_values[members] = tangents
        return d_values, d_vectors

    def _summary(self, values: str, residual: float) -> str:
        state = "converged" if self.converged else f"NOT converged ({self.status.value})"
        return (
            f"<{type(self).__name__} {values} of size {self._rows.shape[1]}: {state}, residual "
            f"{residual:.1e} after {self.matvecs} matvecs by {self.method}>"
        )


class Eigenpair(_Result):
    """An eigenvalue and its vector, with their derivatives.

    Attributes
    ----------
    value : float
    vector : numpy.ndarray of shape (N,)
        Has xᴴBx = 1. Its first entry of at least 0.74 times the largest is real and positive.
    converged : bool
    status : Status
    residual_norm : float
        The true ‖Ax − αBx‖.
    matvecs : int
        The products with A, and the solves in their place.
    method : str
        The method that found it.
    """

    def __init__(self, problem: Problem, result: EigenResult) -> None:
        super().__init__(problem, result)
        self.value = float(result.pairs.values[0])
        self.vector: Array = self._rows[0]
        self.residual_norm = float(self._residual_norms[0])

    def vjp(self, value_bar: float = 0.0, vector_bar: ArrayLike | None = None) -> Any:
        """Return the gradient in A of a loss, from its gradients in the value and the vector.

        It takes one CG solve, or none without `vector_bar`. It then cannot see whether the value
        is repeated, in which case xxᴴ is only a subgradient.

        Parameters
        ----------
        value_bar : float
        vector_bar : array_like of shape (N,), optional
            For complex vectors, dL = value_bar·dα + Re(vector_barᴴ dx).

        Returns
        -------
        LowRank or tuple of LowRank
            Ā = (ᾱx − λ₀)xᴴ, or (Ā, B̄) if the problem has a B.

        Raises
        ------
        DegenerateError
            If the eigenvalue is repeated.

        Examples
        --------
        >>> top = ps.eigenpair(np.diag([5.0, 2.0, 2.0]), "largest")
        >>> top.vjp(vector_bar=[0, 1, 0]).toarray().round(6) + 0
        array([[0.      , 0.      , 0.      ],
               [0.333333, 0.      , 0.      ],
               [0.      , 0.      , 0.      ]])
        """
        return self._vjp(np.array([as_real(value_bar, "value_bar")]), vector_bar, "vector_bar")

    def jvp(self, dA: MatrixLike | None, dB: MatrixLike | None = None) -> tuple[float, Array]:
        """Return the changes in the value and the vector when A and B change by `dA` and `dB`.

        Examples
        --------
        >>> coupling, field = ps.gallery.ising_terms(8)
        >>> slope, tangent = ps.eigenpair(coupling + field).jvp(field)
        >>> round(slope, 9), round(float(tangent @ tangent), 9)
        (-5.125830895, 1.75)
        """
        values, vectors = self._jvp(dA, dB)
        return float(values[0]), vectors[:, 0]

    def __repr__(self) -> str:
        return self._summary(f"{self.value:.12g}", self.residual_norm)


class Eigenpairs(_Result):
    """Several eigenvalues and their vectors, with their derivatives.

    Attributes
    ----------
    values : numpy.ndarray of shape (k,)
        In ascending order.
    vectors : numpy.ndarray of shape (N, k)
        B-orthonormal columns, each with the phase of an `Eigenpair`'s.
    clusters : list of list of int
        The indices of the values, grouped into copies of one eigenvalue.
    residual_norms : numpy.ndarray of shape (k,)
    residual_norm : float
        The largest of those.
    converged, status, matvecs, method
        As for `Eigenpair`.
    """

    def __init__(self, problem: Problem, result: EigenResult) -> None:
        super().__init__(problem, result)
        self.values: Array = result.pairs.values.astype(self._rows.real.dtype)
        self.vectors: Array = self._rows.T
        self.residual_norms: Array = self._residual_norms
        self.residual_norm = float(self.residual_norms.max())
        labels = self._adjoint.spectrum.labels
        self.clusters = [
            np.flatnonzero(labels == label).tolist() for label in range(labels[-1] + 1)
        ]

    def vjp(self, values_bar: ArrayLike = 0.0, vectors_bar: ArrayLike | None = None) -> Any:
        """Return the gradient in A of a loss, from its gradients in the values and the vectors.

        Parameters
        ----------
        values_bar : float or array_like of shape (k,)
        vectors_bar : array_like of shape (N, k), optional

        Returns
        -------
        LowRank or tuple of LowRank
            Ā, or (Ā, B̄) if the problem has a B.

        Raises
        ------
        DegenerateError
            If the loss tells copies of an eigenvalue apart, or uses a cluster that k cuts.

        Examples
        --------
        >>> lowest = ps.eigenpairs(np.diag([1.0, 1.0, 3.0]), 2)
        >>> lowest.vjp([1, 1]).toarray().diagonal().round(9)
        array([1., 1., 0.])
        """
        bars = on_host(as_array(values_bar, "values_bar"))
        if bars.shape not in ((), self.values.shape) or bars.imag.any():
            raise ValueError(f"values_bar must be real, and of shape {self.values.shape}")
        return self._vjp(np.broadcast_to(bars.real, self.values.shape), vectors_bar, "vectors_bar")

    def jvp(self, dA: MatrixLike | None, dB: MatrixLike | None = None) -> tuple[Array, Array]:
        """Return the changes in the values and the vectors when A and B change by `dA` and `dB`.

        Within a cluster, the values' are one-sided derivatives, in ascending order, and the
        vectors' describe the rotation of its whole eigenspace.

        Examples
        --------
        >>> lowest = ps.eigenpairs(np.diag([1.0, 1.0, 3.0]), 2)
        >>> lowest.jvp([[0, 1, 0], [1, 0, 0], [0, 0, 0]])[0].round(9)
        array([-1.,  1.])
        """
        return self._jvp(dA, dB)

    def __repr__(self) -> str:
        return self._summary(np.array2string(self.values, threshold=6), self.residual_norm)
