"""The sparse matrices of PyTorch, CuPy and JAX, as a list of entries."""

import sys
from typing import Any


class Entries:
    """A library is imported by the time that one of its matrices arrives."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = matrix, tuple(matrix.shape)
        if len(self.shape) != 2 or self.values.ndim != 1:
            raise ValueError("a sparse matrix must have two sparse axes, and no blocks or batches")

    @property
    def values(self) -> Any:
        return self.matrix.data

    def coordinates(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def compressed(self) -> tuple[Any, Any] | None:
        """Return the column indices and row starts, if the entries are stored by rows."""
        return None

    def like(self, values: Any) -> Any:
        """Return a matrix of the same format and pattern."""
        raise NotImplementedError

    def for_products(self, values: Any) -> Any:
        return self.like(values)

    def adjoint(self) -> "Entries":
        raise NotImplementedError


class TorchEntries(Entries):
    @property
    def torch(self) -> Any:
        return sys.modules["torch"]

    @property
    def values(self) -> Any:
        return self.matrix._values() if self.matrix.is_sparse else self.matrix.values()

    def _indices(self) -> tuple[Any, Any]:
        if self.matrix.layout == self.torch.sparse_csr:
            return self.matrix.crow_indices(), self.matrix.col_indices()
        return self.matrix.ccol_indices(), self.matrix.row_indices()

    def coordinates(self) -> tuple[Any, Any]:
        if self.matrix.is_sparse:
            return tuple(self.matrix._indices())
        starts, minor = self._indices()
        major = self.torch.repeat_interleave(starts.diff())
        return (major, minor) if self.compressed() else (minor, major)

    def compressed(self) -> tuple[Any, Any] | None:
        return self._indices()[::-1] if self.matrix.layout == self.torch.sparse_csr else None

    def like(self, values: Any) -> Any:
        if self.matrix.is_sparse:
            indices = self.matrix._indices()
            return self.torch.sparse_coo_tensor(indices, values, self.shape, check_invariants=False)
        return self.torch.sparse_compressed_tensor(
            *self._indices(), values, self.shape, layout=self.matrix.layout, check_invariants=False
        )

    def for_products(self, values: Any) -> Any:
        return self.like(values).to_sparse_csr()

    def adjoint(self) -> Entries:
        return TorchEntries(self.like(self.values.conj().resolve_conj()).transpose(0, 1))


class CupyEntries(Entries):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.tocsr())

    def coordinates(self) -> tuple[Any, Any]:
        listed = self.matrix.tocoo()
        return listed.row, listed.col

    def like(self, values: Any) -> Any:
        return type(self.matrix)(
            (values, self.matrix.indices, self.matrix.indptr), shape=self.shape
        )

    def adjoint(self) -> Entries:
        return CupyEntries(self.matrix.conj().T)


class JaxEntries(Entries):
    def __init__(self, matrix: Any) -> None:
        self.bcsr = matrix if hasattr(matrix, "indptr") else None
        super().__init__(matrix if self.bcsr is None else matrix.to_bcoo())

    def coordinates(self) -> tuple[Any, Any]:
        return tuple(self.matrix.indices.T)

    def like(self, values: Any) -> Any:
        if self.bcsr is None:
            return self.for_products(values)
        return type(self.bcsr)((values, self.bcsr.indices, self.bcsr.indptr), shape=self.shape)

    def for_products(self, values: Any) -> Any:
        return type(self.matrix)((values, self.matrix.indices), shape=self.shape)

    def adjoint(self) -> Entries:
        return JaxEntries(self.for_products(self.values.conj()).T)


def is_in_bounds(rows: Any, columns: Any, shape: tuple[int, ...]) -> Any:
    """Return a mask of the entries that are not padding, which JAX gives out-of-bounds indices."""
    return (rows < shape[0]) & (columns < shape[1])


def entries_of(value: Any) -> Entries | None:
    """Return the entries of another library's sparse matrix, or None for anything else."""
    module = type(value).__module__
    if module.startswith("cupyx.scipy.sparse") and hasattr(value, "tocsr"):
        return CupyEntries(value)
    if module.startswith("jax.experimental.sparse"):
        return JaxEntries(value)
    if "sparse" in str(getattr(value, "layout", "")) and hasattr(value, "to_sparse_csr"):
        return TorchEntries(value)
    return None
