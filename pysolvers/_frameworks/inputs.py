"""The ways to describe a matrix, beyond a framework's own dense and sparse tensors."""

from collections.abc import Callable, Iterable
from typing import Any

from pysolvers._inputs.arrays import as_count, is_sparse
from pysolvers._types import MatrixLike


class Operator:
    """A matrix-free Hermitian operator, differentiable in its parameters.

    Parameters
    ----------
    matvec : callable
        ``matvec(v, *params)`` returns the product with one vector of shape (n,), using the
        framework's own operations.
    params : tuple
        Tensors, or nested containers of them. A single one need not be wrapped in a tuple.
    n : int
        The size of the operator.
    dtype : dtype, optional
        That of the vectors. By default it follows `params` and what `matvec` returns.

    Examples
    --------
    >>> import torch
    >>> from pysolvers.torch import Operator, eigenpair
    >>> def ring(v, potential):
    ...     return potential * v - v.roll(1) - v.roll(-1)
    >>> potential = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    >>> eigenpair(Operator(ring, (potential,), 4))[0].backward()
    >>> potential.grad
    tensor([0.2500, 0.2500, 0.2500, 0.2500], dtype=torch.float64)
    """

    def __init__(self, matvec: Callable[..., Any], params: Any, n: int, dtype: Any = None) -> None:
        if not callable(matvec):
            raise TypeError(f"matvec must be a function, not {type(matvec).__name__}")
        self.matvec, self.n, self.dtype = matvec, as_count(n, "n", 1), dtype
        self.params = tuple(params) if type(params) in (tuple, list) else (params,)

    def __repr__(self) -> str:
        return f"<{self.n}x{self.n} Operator with {len(self.params)} parameters>"


class LinearCombination:
    """Σ weights[i]·terms[i], differentiable in the weights.

    Stored terms are summed into one matrix, so the solvers run at native speed and can factor it.

    Parameters
    ----------
    terms : sequence of arrays, sparse matrices, tensors or LinearOperators
        Fixed, and all of one size. Only their sum has to be Hermitian.
    weights : tensor of shape (len(terms),), or sequence of numbers and scalar tensors

    Examples
    --------
    >>> import torch
    >>> from pysolvers.torch import LinearCombination, eigenpair
    >>> g = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    >>> eigenpair(LinearCombination(ps.gallery.ising_terms(8), [1.0, g]))[0].backward()
    >>> round(g.grad.item(), 9)
    -5.125830895
    """

    def __init__(self, terms: Iterable[MatrixLike], weights: Any) -> None:
        if is_sparse(terms) or getattr(terms, "ndim", 3) != 3:
            raise TypeError("terms must be a sequence of matrices, not one matrix")
        self.terms = tuple(terms)
        if not self.terms:
            raise ValueError("terms is empty")
        if not hasattr(weights, "shape") and isinstance(weights, Iterable):
            weights = tuple(weights)
        shape = (len(weights),) if type(weights) is tuple else tuple(getattr(weights, "shape", ()))
        if shape != (len(self.terms),):
            raise ValueError(f"weights has shape {shape}, but there are {len(self.terms)} terms")
        self.weights = weights

    def __repr__(self) -> str:
        return f"<LinearCombination of {len(self.terms)} terms>"


class Sparse:
    """A sparse matrix with a fixed pattern, differentiable in its stored values.

    The values are an ordinary dense tensor, so every transform works on them, including those
    that PyTorch's own sparse tensors lack.

    Parameters
    ----------
    pattern : SciPy sparse array or matrix, in CSR, CSC or COO format
        Only its indices are read.
    values : tensor of shape (pattern.nnz,)
        Takes the place of ``pattern.data``.

    Examples
    --------
    >>> import torch
    >>> from pysolvers.torch import Sparse, eigenpair
    >>> A = ps.gallery.poisson(2)
    >>> torch.func.grad(lambda values: eigenpair(Sparse(A, values))[0])(torch.tensor(A.data))
    tensor([0.5000, 0.5000, 0.5000, 0.5000], dtype=torch.float64)
    """

    def __init__(self, pattern: Any, values: Any) -> None:
        if not is_sparse(pattern) or pattern.format not in ("csr", "csc", "coo"):
            raise TypeError("pattern must be a SciPy sparse matrix in CSR, CSC or COO format")
        if (shape := tuple(getattr(values, "shape", ()))) != (pattern.nnz,):
            raise ValueError(f"values has shape {shape}, but pattern stores {pattern.nnz} entries")
        self.pattern, self.values = pattern, values

    def __repr__(self) -> str:
        rows, columns = self.pattern.shape
        return f"<{rows}x{columns} Sparse with {self.pattern.nnz} stored values>"
