"""The solver's side of a framework's eigenpairs: arrays in, arrays out."""

import functools
from typing import Any, NamedTuple

import numpy as np

from pysolvers._adjoint.eigen import EigenAdjoint, OpenAdjoint
from pysolvers._adjoint.resolvent import AdjointPreconditioner, Spectrum
from pysolvers._adjoint.rules import Pairs, Tensor
from pysolvers._api import eigen
from pysolvers._eigen.clusters import Uncertainties
from pysolvers._eigen.dense import DenseSpectrum
from pysolvers._eigen.shifts import Shift
from pysolvers._eigen.target import Target, read_target
from pysolvers._errors import DegenerateError, Status
from pysolvers._frameworks.arguments import Reader
from pysolvers._frameworks.backend import Backend
from pysolvers._frameworks.memory import NOTES_DTYPE, Build, Memory, Rebuilt, notes_size, read_notes
from pysolvers._inputs.arrays import as_real, contiguous
from pysolvers._inputs.reference import Held
from pysolvers._preconditioners.choice import Choice
from pysolvers._preconditioners.named import BUILDERS
from pysolvers._types import Array, DType
from pysolvers._vectors import on_host

# What preconditions the solves for derivatives: nothing, a shifted factorization, the dense
# eigendecomposition, the user's own matrix, or a named kind.
HELPERS = (None, "shift", "dense", "user", *BUILDERS)


class Found(NamedTuple):
    """The eigenpairs, then constants: see `Pairs`. Real vectors have an empty `pivots`."""

    values: Tensor
    vectors: Tensor
    same: Tensor
    pivots: Tensor
    stiffness: Tensor  # the smallest value scale
    notes: Tensor

    def pairs(self) -> Pairs:
        pivots = self.pivots if self.pivots.shape[0] else None
        return Pairs(self.values, self.vectors, self.same, pivots)


class Summary(NamedTuple):
    """The notes of a solve. Its values, sides and uncertainties follow."""

    norm: float
    mass_norm: float
    eps: float
    cuts_cluster: float
    helper: float
    shift: float
    shift_sign: float


class EigenCall:
    """One call of `eigenpair`, for which k is None, or of `eigenpairs`. vmap and jit repeat it."""

    def __init__(self, reader: Reader, k: int | None, options: dict[str, Any]) -> None:
        self.arguments, self.n, self.options = reader.arguments(), reader.n, options
        self.k, self.every_copy, self.dtype = k or 1, k is not None, self.arguments.dtype
        self.memory = Memory(reader.backend.keeps_arguments)
        self.met_cluster = False

    @classmethod
    def read(
        cls, backend: Backend, A: Any, k: int | None, unknown: dict[str, Any], **given: Any
    ) -> tuple["EigenCall", list[Tensor]]:
        """Check what can be checked without values, and return the call and its operands."""
        eigen._refuse("eigenpair" if k is None else "eigenpairs", unknown)
        read_target(given["which"], None if given["sigma"] is None else 0.0)
        reader = Reader(backend, A)
        if k is not None and k > reader.n:
            raise ValueError(f"k is {k}, but A has only {reader.n} eigenvalues")
        reader.matrix("B", given.pop("B"))
        is_complex = reader.preconditioner("preconditioner", given.pop("preconditioner"))
        if is_complex and reader.dtype.kind != "c":
            raise TypeError("the preconditioner is complex, but the eigenproblem is real")
        for name in ("sigma", "v0"):
            reader.hint(name, given.pop(name))
        return cls(reader, k, given), reader.operands

    def shapes(self) -> list[tuple[tuple[int, ...], DType]]:
        """Describe what `find` returns."""
        n, k, real = self.n, self.k, np.finfo(self.dtype).dtype
        return [
            ((k,), real),
            ((n, k), self.dtype),
            ((k, k), real),
            ((n if self.dtype.kind == "c" else 0, k), real),
            ((), real),
            ((notes_size(len(Summary._fields) + 5 * k),), NOTES_DTYPE),
        ]

    def find(self, build: Build) -> Found:
        find = functools.partial(eigen.eigenpairs, k=self.k) if self.every_copy else eigen.eigenpair
        adjoint = find(**build(), **self.options)._adjoint
        spectrum, pairs = adjoint.spectrum, adjoint.pairs(self.dtype)
        helper = adjoint.preconditioner.value
        self.met_cluster |= bool(pairs.same.sum() > self.k)
        if isinstance(helper, Shift):
            described = HELPERS.index("shift"), helper.sigma, helper.sign
        elif isinstance(helper, DenseSpectrum):
            described = HELPERS.index("dense"), 0.0, 0
        else:
            described = HELPERS.index(helper and helper.label), 0.0, 0
        summary = Summary(
            spectrum.norm, spectrum.mass_norm, spectrum.eps, adjoint.cuts_cluster, *described
        )
        numbers = np.concatenate(
            [summary, spectrum.values, spectrum.sides, *spectrum.uncertainties]
        )
        opened = functools.cache(functools.partial(adjoint.open, self.dtype))
        real = pairs.values.dtype
        return Found(
            pairs.values,
            pairs.vectors,
            pairs.same,
            np.empty((0, self.k), real) if pairs.pivots is None else pairs.pivots,
            np.array(spectrum.uncertainties.value_scales.min() or 1.0, real),
            self.memory.write_notes(numbers, opened, helper),
        )

    def resolve(self, build: Build, notes: Array, vectors: Array, columns: Array) -> list[Array]:
        """Apply each pair's resolvent to its column."""
        if not columns.any():
            return [np.zeros_like(columns)]
        if not np.isfinite(columns).all():  # loss scaling relies on overflow being passed on
            return [np.nan + np.zeros_like(columns)]
        return [self._open(build, notes, vectors).resolve(columns)]

    def check_forcing(self, build: Build, notes: Array, vectors: Array, w: Array) -> list[Array]:
        """Return w = (dA − α dB)X, unless it splits a cluster or a copy of a value was left out."""
        if self._has_repeats(notes):
            self._open(build, notes, vectors).check_forcing(w)
        return [w]

    def check_values(self, build: Build, notes: Array, vectors: Array, bar: Array) -> list[Array]:
        """Return the cotangent of the values, unless it tells copies of one apart."""
        if self._has_repeats(notes):
            self._open(build, notes, vectors).check_cotangents(on_host(bar), None)
        return [bar]

    def check_vectors(self, build: Build, notes: Array, vectors: Array, bar: Array) -> list[Array]:
        """Return the cotangent of the vectors, unless it tells those of one eigenspace apart."""
        if self._has_repeats(notes):
            self._open(build, notes, vectors).check_cotangents(np.zeros(self.k), bar)
        return [bar]

    def _has_repeats(self, notes: Array) -> bool:
        summary, spectrum = self._recall(notes, np.empty(0))
        return bool(summary.cuts_cluster or spectrum.unresolved_labels[-1] + 1 < self.k)

    def _recall(self, notes: Array, rows: Array) -> tuple[Summary, Spectrum]:
        numbers, count = read_notes(notes), len(Summary._fields)
        summary = Summary(*numbers[:count].tolist())
        values, sides, *uncertainties = numbers[count:].reshape(5, self.k)
        return summary, Spectrum(values, rows, Uncertainties(*uncertainties), sides, *summary[:3])

    def _open(self, build: Build, notes: Array, vectors: Array) -> OpenAdjoint:
        if opened := self.memory.state(notes):
            return opened()
        given = build()
        choice = Choice(given["preconditioner"], "preconditioner", self.n)
        A = Rebuilt(given["A"], "A", self.dtype, choice.order)
        B = Rebuilt(given["B"], "B", self.dtype, A.order) if "B" in given else None
        summary, spectrum = self._recall(notes, A.order.inward(contiguous(vectors.T, self.dtype)))
        helper = self.memory.helper(notes) or _helper(summary, choice, self.n)
        sigma = None if given["sigma"] is None else as_real(given["sigma"], "sigma")
        target = read_target(self.options["which"], sigma)
        cuts = bool(summary.cuts_cluster)
        adjoint = _RebuiltAdjoint(A, B, helper, spectrum, target, self.every_copy, cuts)
        return adjoint.open(self.dtype)


class _RebuiltAdjoint(EigenAdjoint):
    def __init__(
        self,
        A: Any,
        B: Any,
        helper: AdjointPreconditioner,
        spectrum: Spectrum,
        target: Target,
        every_copy: bool,
        cuts_cluster: bool,
    ) -> None:
        self.A, self.B, self.spectrum = A, B, spectrum
        self.preconditioner = Held(helper, "preconditioner")
        self.target, self.resolve_multiplicity = target, every_copy
        self.status, self.cuts_cluster = Status.CONVERGED, cuts_cluster


def _helper(summary: Summary, choice: Choice, n: int) -> AdjointPreconditioner:
    kind = HELPERS[int(summary.helper)]
    if kind is None:
        return None
    if kind == "shift":
        return Shift(summary.shift, int(summary.shift_sign))
    if kind == "dense":
        return DenseSpectrum()
    return choice if choice.given else Choice(kind, "preconditioner", n)


def higher_order_refused() -> DegenerateError:
    """The rules leave out the couplings inside a cluster, which count from second order on."""
    return DegenerateError(
        "these eigenpairs include a repeated eigenvalue, so only first derivatives can be taken "
        "through them. For higher ones, choose k or sigma so that every eigenvalue found is simple."
    )
