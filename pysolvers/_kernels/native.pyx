"""Products and vector steps on NumPy's memory, built once for each instruction set.

The parts are included rather than imported so that their loops inline across files.
"""

include "native/common.pxi"
include "native/loops.pxi"
include "native/sweeps.pxi"
include "native/basis.pxi"
include "native/operators.pxi"
include "native/dense.pxi"
include "native/triangle.pxi"
include "native/csr.pxi"
include "native/diagonals.pxi"
include "native/sliced.pxi"
include "native/slicing.pxi"
include "native/ordering.pxi"
include "native/cholesky.pxi"
include "native/triangular.pxi"
include "native/composite.pxi"
include "native/cg_space.pxi"
include "native/recording.pxi"
include "native/lanczos_space.pxi"
