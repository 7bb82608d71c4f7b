"""PETSc's Mat, Vec and PC."""

from collections.abc import Callable
from typing import Any

import numpy as np
from petsc4py import PETSc

from pysolvers._foreign.matrices import ForeignMatrix
from pysolvers._foreign.ranks import Ranks
from pysolvers._foreign.vectors import Vectors
from pysolvers._types import DType


class Layout(Ranks):
    """The way in which a Mat's rows or a Vec are split."""

    def __init__(self, example: Any) -> None:
        self._owner = example  # PETSc frees a communicator with the last object that uses it
        self.ranges = _ranges(example)
        comm = example.comm.tompi4py()
        start, stop = self.ranges[comm.rank : comm.rank + 2]
        super().__init__(comm, start, stop, self.ranges[-1])

    def new_vec(self) -> Any:
        # Destruction is collective, so petsc4py only queues parallel objects that Python drops.
        PETSc.garbage_cleanup(self.comm)
        return PETSc.Vec().createMPI((self.stop - self.start, self.n), comm=self.comm)

    def take(self, value: Any) -> Any:
        """Return a Vec as Vectors, and a Mat or PC as a matrix."""
        if _ranges(value) != self.ranges:
            raise ValueError(
                f"a {type(value).__name__} is split over the ranks at {_ranges(value)}, but the "
                f"first argument at {self.ranges}. Make vectors with the matrix's createVecs."
            )
        if isinstance(value, PETSc.Vec):
            return Vectors(value.array_r.copy(), self)
        return PetscMatrix(value, self)

    def give(self, vectors: Vectors) -> Any:
        """Return a Vec, or a list of them."""
        if vectors.ndim == 2:
            return [self.give(row) for row in (vectors.T if vectors.axis == -2 else vectors)]
        vec = self.new_vec()
        vec.array[:] = vectors.local
        return vec


def _ranges(value: Any) -> list[int]:
    if isinstance(value, PETSc.PC):
        value = value.getOperators()[1]
    if not isinstance(value, PETSc.Mat | PETSc.Vec):
        raise TypeError(f"a PETSc {type(value).__name__} is not a Mat, a Vec or a PC")
    ranges = value.getOwnershipRanges().tolist()
    if isinstance(value, PETSc.Mat) and value.getOwnershipRangesColumn().tolist() != ranges:
        raise ValueError("a Mat must be square, with its columns split as its rows are")
    return ranges


class PetscMatrix(ForeignMatrix):
    def __init__(self, source: Any, place: Layout) -> None:
        super().__init__(source, place, np.dtype(PETSc.ScalarType), (place.n, place.n))
        self.is_pc = isinstance(source, PETSc.PC)
        self.has_entries = not self.is_pc and source.getType().endswith(("aij", "dense", "sell"))

    def product(self, dtype: DType) -> Callable[[Any], Any]:
        if dtype != self.dtype:
            raise TypeError(f"this PETSc is built for {self.dtype}, but {dtype} is needed")
        apply = self.source.apply if self.is_pc else self.source.mult
        operand, result = self.place.new_vec(), self.place.new_vec()

        def multiply(x: Vectors) -> Vectors:
            product = self.place.blank(dtype)
            operand.placeArray(np.require(x.local, requirements=["C", "W"]))
            result.placeArray(product)
            with self.place.deferring():
                try:
                    apply(operand, result)
                except PETSc.Error as error:  # petsc4py wraps what a shell's own code raises
                    raise error.__cause__ or error from None
            operand.resetArray(force=True)
            result.resetArray(force=True)
            return Vectors(product, self.place)

        return multiply

    def diagonal(self) -> Vectors:
        return self.place.take(self.source.getDiagonal())

    def with_entries(self, left: Any, right: Any) -> Any:
        if not self.has_entries:
            return super().with_entries(left, right)
        converted = self.source.convert("aij", PETSc.Mat())
        starts, columns, values = converted.getValuesCSR()
        converted.destroy()
        rows = starts, columns, np.ones_like(values)
        pattern = PETSc.Mat().createAIJ(self.source.sizes, csr=rows, comm=self.source.comm)
        total = pattern.duplicate()
        for u, v in zip(left.T, right.conj().T, strict=True):
            term = pattern.copy()
            term.diagonalScale(self.place.give(u), self.place.give(v))
            total.axpy(1.0, term, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
            term.destroy()
        pattern.destroy()
        return total

    def _adjoint(self) -> "PetscMatrix":
        return PetscMatrix(PETSc.Mat().createHermitianTranspose(self.source), self.place)
