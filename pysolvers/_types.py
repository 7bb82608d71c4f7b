"""Type aliases."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type DType = np.dtype[Any]
# An array, nested lists, a SciPy sparse array or matrix, or a LinearOperator.
type MatrixLike = Any
type Seed = int | np.random.Generator | None
