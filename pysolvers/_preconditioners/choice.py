"""What a user passes as a preconditioner, in any of its forms."""

import math
from typing import Any

from pysolvers._inputs.arrays import as_choice, with_field_of
from pysolvers._inputs.given import Given
from pysolvers._inputs.matrices import Matrix
from pysolvers._inputs.order import Order
from pysolvers._kernels import native
from pysolvers._preconditioners.named import BUILDERS, Preconditioner
from pysolvers._types import DType
from pysolvers._vectors import epsilon, power_of_two


class Choice:
    """None, "auto", a name, a Preconditioner, or any matrix or operator."""

    def __init__(self, value: Any, name: str, n: int) -> None:
        self.value, self.name = value, name
        self.given: Given | None = None
        self.gain = 1.0
        if isinstance(value, str):
            as_choice(value, name, ("auto", *BUILDERS))
        elif value is not None:
            self.given = Given(value, name, (n, n))

    @property
    def is_auto(self) -> bool:
        return isinstance(self.value, str) and self.value == "auto"

    @property
    def order(self) -> Order | None:
        """The order that A has to follow, if any."""
        return self.value._order if isinstance(self.value, Preconditioner) else None

    @property
    def label(self) -> str | None:
        if isinstance(self.value, Preconditioner):
            return self.value.kind
        return "user" if self.given else self.value

    @property
    def lambda_min(self) -> float | None:
        """A lower bound on its eigenvalues, where one is known."""
        if isinstance(self.value, Preconditioner):
            return self.value._inverse.lambda_min
        return 1.0 if self.value is None else None

    def field(self, dtype: DType) -> DType:
        return with_field_of(dtype, self.given.dtype) if self.given else dtype

    def operator(self, A: Matrix) -> native.Operator | None:
        """Return it ready for the kernels. A name is built on first use."""
        if isinstance(self.value, str):
            self.value = Preconditioner(A, self.value, {})
        if isinstance(self.value, Preconditioner):
            return self.value._inverse.operator(A.dtype)
        if self.given is None:
            return None
        # Nearly symmetric preconditioners, such as incomplete LU, work in practice.
        K = self.given.checked(A.dtype, symmetric=False, order=A.order, place=A.place)
        if (
            K.size
            and A.size
            and abs(math.log(K.size) + math.log(A.size)) > -2 * math.log(epsilon(A.dtype))
        ):
            # Its scale means nothing, but could make a product overflow.
            self.gain = power_of_two(1 / K.size / A.size, A.dtype)
        if self.gain == 1:
            return K.operator
        return A.place.operator(lambda r: self.gain * (K @ r), A.n, A.dtype, K.operator.work)
