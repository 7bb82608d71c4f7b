"""The few operations that the shared code needs from a framework."""

from typing import TYPE_CHECKING, Any, Protocol

from pysolvers._adjoint.rules import Tensor
from pysolvers._frameworks.constant import Constant
from pysolvers._frameworks.inputs import Operator
from pysolvers._types import DType

if TYPE_CHECKING:
    from pysolvers._frameworks.forms import Form


class Backend(Protocol):
    keeps_arguments: bool  # whether a solver may hold on to its arguments after it returns

    def is_dense(self, value: Any) -> bool:
        """Whether `value` is one of the framework's dense tensors."""

    def tensor(self, value: Any, name: str) -> Tensor:
        """Return a dense tensor of one of the four working dtypes."""

    def indices(self, array: Any, like: Tensor) -> Tensor:
        """Return a NumPy index array as a tensor, on the device of `like`."""

    def dtype(self, tensor: Tensor) -> DType: ...

    def representable(self, dtype: DType) -> DType:
        """Return the nearest dtype that the framework allows."""

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        """Convert, taking the real part if `dtype` is real."""

    def constant(self, tensor: Tensor) -> Tensor:
        """Return a tensor that no derivative passes through."""

    def expand(self, starts: Tensor, count: int) -> Tensor:
        """Return the row of each of a compressed matrix's `count` entries."""

    def scatter(self, terms: Tensor, rows: Tensor, n: int) -> Tensor:
        """Return the n sums of the `terms` that share a row."""

    def constant_product(self, matrix: Constant, vectors: Tensor, adjoint: bool) -> Tensor:
        """Return ``matrix.multiply(vectors, adjoint)``, differentiable in the vectors."""

    def read_sparse(self, value: Any, name: str) -> "tuple[Form, list[Tensor]] | None":
        """Read one of the framework's sparse tensors, or return None for anything else."""

    def read_operator(self, operator: Operator, name: str) -> "tuple[Form, list[Tensor]]": ...

    def read_term(self, value: Any, name: str) -> Any:
        """Return a term of a LinearCombination in the form that it should be read in."""
