"""Differentiating the result of an eigensolver: its matrices, its clusters and its errors."""

import dataclasses
import functools
import math

import numpy as np

from pysolvers._adjoint import rules
from pysolvers._adjoint.phase import pivot_mask
from pysolvers._adjoint.resolvent import CutClusterError, Resolvent, Spectrum
from pysolvers._eigen.clusters import Uncertainties
from pysolvers._eigen.dense import DenseSpectrum
from pysolvers._eigen.driver import solve_eigenproblem
from pysolvers._eigen.pairs import compute_gram
from pysolvers._eigen.problem import Problem, build_problem
from pysolvers._eigen.results import EigenResult
from pysolvers._eigen.target import Target
from pysolvers._errors import ConvergenceError, DegenerateError, Status
from pysolvers._inputs.arrays import contiguous
from pysolvers._inputs.reference import Held, Reference
from pysolvers._preconditioners.choice import Choice
from pysolvers._types import Array, DType
from pysolvers._vectors import epsilon, row_norms

EXTRA_PAIR_COUNTS, MAX_MATVECS_TO_COUNT_COPIES = (2, 8, 32, 128), 20_000


class EigenAdjoint:
    """Vectors pass in and out as (N, k) arrays in the user's order."""

    def __init__(
        self, problem: Problem, result: EigenResult, uncertainties: Uncertainties, vectors: Array
    ) -> None:
        pairs, scales = result.pairs, problem.scales
        self.A = Reference(problem.A, pairs.vectors[0], pairs.products[0])
        self.B = problem.B and Reference(problem.B, pairs.vectors[0], pairs.images[0])
        self.preconditioner = Held(result.adjoint_preconditioner, "preconditioner")
        self.target, self.resolve_multiplicity = problem.target, problem.resolve_multiplicity
        self.status, self.cuts_cluster = result.status, result.cuts_cluster
        sides = np.full(problem.k, result.side)
        if not result.side and problem.target == Target():
            sides = np.where(pairs.values < 0, -1, 1)
        self.spectrum = Spectrum(
            pairs.values, vectors, uncertainties, sides, scales.norm, scales.mass_norm, scales.eps
        )

    def pairs(self, dtype: DType) -> rules.Pairs:
        labels, real = self.spectrum.unresolved_labels, np.finfo(dtype).dtype
        rows = self.A.order.outward(self.spectrum.vectors)
        return rules.Pairs(
            self.spectrum.values.astype(real),
            rows.T.astype(dtype),
            (labels == labels[:, None]).astype(real),
            pivot_mask(rows) if dtype.kind == "c" else None,
        )

    def open(self, dtype: DType) -> "OpenAdjoint":
        if self.status != Status.CONVERGED:
            raise ConvergenceError(
                f"an eigenpair that has not converged has no derivative: {self.status.value}."
            )
        return OpenAdjoint(self, dtype)

    def cut_indices(self) -> Array:
        """Return the pairs whose eigenvalue has a copy that was left out."""
        values, labels = self.spectrum.values, self.spectrum.labels
        if not self.cuts_cluster:
            return labels[:0]
        scores = self.target.compute_scores(values, np.zeros_like(values))
        return np.flatnonzero(labels == labels[scores.argmin()])


class OpenAdjoint:
    """An EigenAdjoint whose matrices are known not to have changed."""

    def __init__(self, adjoint: EigenAdjoint, dtype: DType) -> None:
        self.adjoint, self.spectrum = adjoint, adjoint.spectrum
        self.dtype, self.order = dtype, adjoint.A.order
        self.given = [reference.check() for reference in (adjoint.A, adjoint.B) if reference]

    @functools.cached_property
    def resolvent(self) -> Resolvent:
        A, *B = (
            given.checked(self.dtype, order=self.order, place=self.adjoint.A.place)
            for given in self.given
        )
        return Resolvent(self.spectrum, A, B[0] if B else None, self.adjoint.preconditioner.value)

    def resolve(self, columns: Array, is_decoupled: Array | None = None) -> Array:
        """Apply each pair's resolvent, without the terms that `is_decoupled` marks."""
        rows = self.order.inward(contiguous(columns.T, self.dtype))
        for index in self.adjoint.cut_indices():
            if rows[index].any():
                raise self._cut_cluster(index)
        try:
            return self.order.outward(self.resolvent(rows, is_decoupled)).T
        except CutClusterError as error:
            raise self._cut_cluster(error.index) from None

    def check_cotangents(self, values_bar: Array, vectors_bar: Array | None) -> None:
        """Refuse a loss that tells the copies of an eigenvalue apart."""
        adjoint = self.adjoint
        for index in adjoint.cut_indices() if adjoint.resolve_multiplicity else ():
            if values_bar[index]:
                raise self._cut_cluster(index)
        for members in _list_groups(self.spectrum.unresolved_labels):
            is_uneven = np.ptp(values_bar[members]) > self._tolerance * np.abs(values_bar).max()
            if vectors_bar is not None and not is_uneven:
                block, scale = self._project_columns(vectors_bar, members)
                is_uneven = np.abs(block - block.conj().T).max() > self._tolerance * scale
            if is_uneven:
                self._require_copies(members)
                raise DegenerateError(
                    f"{self._describe_copies(members)}, and the loss tells them apart, so it has "
                    "no derivative. Use a loss that depends only on their whole eigenspace: a "
                    "symmetric function of the values, or the projector onto the vectors."
                )

    def find_decoupled_pairs(self, vectors_bar: Array) -> Array:
        """Return a (k, k) mask of the pairs whose mutual rotation does not change the loss.

        Their terms of Ā cancel on a symmetric dA, but only to rounding divided by their gap.
        """
        labels = self.spectrum.unresolved_labels
        block, _ = self._project_columns(vectors_bar, np.arange(len(labels)))
        norms = np.outer(row_norms(self.spectrum.vectors), row_norms(contiguous(vectors_bar.T)))
        is_even = np.abs(block - block.conj().T) <= 8 * epsilon(self.dtype) * (norms + norms.T)
        is_even &= np.outer(is_even.diagonal(), is_even.diagonal())
        return is_even | (labels == labels[:, None])

    def compute_splittings(self, forcing: Array) -> list[tuple[Array, Array]]:
        """Return the members of each cluster that (dA − α dB)X splits, and their tangents.

        Those are one-sided derivatives: the ascending eigenvalues of the cluster's block.
        """
        splittings = []
        for members in _list_groups(self.spectrum.unresolved_labels):
            self._require_copies(members)
            block, scale = self._project_columns(forcing, members)
            if np.isfinite(block).all():
                tangents = np.linalg.eigvalsh(block / 2 + block.conj().T / 2)
                if np.ptp(tangents) > self._tolerance * scale:
                    splittings.append((members, tangents))
        return splittings

    def check_forcing(self, forcing: Array) -> None:
        """Refuse a tangent that splits a cluster, since a linear rule is then wrong."""
        for index in self.adjoint.cut_indices():
            raise self._cut_cluster(index)
        for members, _ in self.compute_splittings(forcing):
            raise DegenerateError(
                f"{self._describe_copies(members)}, and this tangent splits them, so their values "
                "and vectors have no derivative. A loss on their whole eigenspace has one, which "
                "reverse mode computes: forward mode cannot see the loss."
            )

    @property
    def _tolerance(self) -> float:
        return 8 * math.sqrt(max(epsilon(self.dtype), self.spectrum.eps))

    def _project_columns(self, columns: Array, members: Array) -> tuple[Array, float]:
        """Return Xᴴ·columns within one cluster, and a bound on its entries."""
        X = self.spectrum.vectors[members]
        rows = self.order.inward(contiguous(columns.T[members], self.dtype))
        return compute_gram(X, rows), float(row_norms(X).max() * row_norms(rows).max())

    def _describe_copies(self, members: Array) -> str:
        value = self.spectrum.values[members[0]]
        return f"eigenvalues {members.tolist()} are copies of {value:.12g}"

    def _require_copies(self, members: Array) -> None:
        if np.ptp(self.spectrum.labels[members]):
            error_bound = self.spectrum.uncertainties.error_bounds[members].max()
            raise DegenerateError(
                f"eigenvalues {members.tolist()} are within their error bound {error_bound:.1e} of "
                "each other, so their vectors are undetermined. Use a tighter rtol."
            )

    def _cut_cluster(self, index: int) -> DegenerateError:
        value = self.spectrum.values[index]
        resolution = self.spectrum.uncertainties.error_bounds[index]
        k, whole = len(self.spectrum.values), self._completing_count(index)
        advice = "If the gap is merely small, use a tighter rtol or higher precision."
        if whole is None:
            advice = "Use eigenpairs with a k that takes in every copy."
        elif whole > k:
            advice = (
                f"Use eigenpairs with k={whole} to take in every copy, and a loss that depends "
                "only on the whole eigenspace."
            )
        return DegenerateError(
            f"the eigenvalue {value:.12g} is repeated, to within {resolution:.1e}, so the part of "
            f"its eigenspace that was found has no derivative. {advice}"
        )

    def _completing_count(self, index: int) -> int | None:
        """Return the k that completes this eigenvalue's cluster, if a short search finds it."""
        adjoint, resolvent = self.adjoint, self.resolvent
        (k, n), decomposition = self.spectrum.vectors.shape, resolvent.decomposition
        problem = build_problem(
            resolvent.A,
            resolvent.B,
            k,
            adjoint.target,
            rtol=0.0,
            max_matvecs=MAX_MATVECS_TO_COUNT_COPIES,
            resolve_multiplicity=True,
            rng=np.random.default_rng(0),
        )
        for extra_count in EXTRA_PAIR_COUNTS:
            if decomposition is None:
                problem = dataclasses.replace(problem, k=min(k + extra_count, n))
                try:
                    result = solve_eigenproblem(problem, None, Choice("auto", "", n))
                except (MemoryError, ValueError):
                    break
                if result.status != Status.CONVERGED:
                    break
                if isinstance(spectrum := result.adjoint_preconditioner, DenseSpectrum):
                    decomposition = spectrum.decompose_pencil(resolvent.A, resolvent.B)
            values = result.pairs.values if decomposition is None else decomposition[0]
            tolerances = np.full(len(values), self.spectrum.uncertainties.error_bounds[index])
            is_copy = np.abs(values - self.spectrum.values[index]) <= tolerances
            is_copy = is_copy[adjoint.target.rank_values(values, tolerances)]
            if decomposition is not None or not is_copy[-1]:
                return int(np.flatnonzero(is_copy).max(initial=0)) + 1
        return None


def _list_groups(labels: Array) -> list[Array]:
    """Return the indices of each label that occurs more than once."""
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)]
