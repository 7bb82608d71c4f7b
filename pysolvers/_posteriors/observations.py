"""Steps and their images, as data about A."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._foreign.anywhere import Anywhere
from pysolvers._inputs.arrays import as_array, as_vector, contiguous
from pysolvers._inputs.reference import Reference
from pysolvers._methods.recording import RecordingRun
from pysolvers._posteriors.spans import Span, TridiagonalSolve, orthonormal_span, overlaps
from pysolvers._types import Array
from pysolvers._vectors import epsilon, row_norms


class Observations(metaclass=Anywhere):
    """Steps S and their images Y = AS, from a solver of Ax = b.

    `observe` makes these from CG. Build one directly for the steps of any other solver. They need
    not be conjugate, and those that are dependent to half the working precision count once.

    Parameters
    ----------
    S, Y : array_like of shape (N, M)
    b : array_like of shape (N,)

    Attributes
    ----------
    S, Y, b : numpy.ndarray
    solution : Solution or None
        The run that `observe` made.

    Examples
    --------
    >>> A = np.diag([1.0, 2.0, 3.0])
    >>> S = np.array([[1.0, 1.0], [0.0, 1.0], [0.0, 0.0]])
    >>> obs = ps.Observations(S, A @ S, np.ones(3))
    >>> (ps.matrix_posterior(obs).mean @ np.ones(3)).round(9) + 0
    array([1., 2., 0.])
    """

    solution: Any = None
    _matrix: Reference | None = None
    _gram_bands: tuple[Array, Array] | None = None  # of the images below, where it is tridiagonal

    # The posteriors work on combinations of the steps with SᴴY = diag(signs).
    _steps: Array
    _images: Array
    _signs: Array

    def __init__(self, S: ArrayLike, Y: ArrayLike, b: ArrayLike) -> None:
        steps, images = as_array(S, "S"), as_array(Y, "Y")
        if steps.shape != images.shape or steps.ndim not in (1, 2) or not len(steps):
            raise ValueError(
                f"S and Y must share a shape (N, M), not {steps.shape} and {images.shape}"
            )
        rhs = as_vector(b, len(steps), "b")
        dtype = np.result_type(steps, images, rhs)
        self.S = (steps if steps.ndim == 2 else steps[:, None]).T.copy().astype(dtype, copy=False).T
        self.Y = images.reshape(self.S.shape).T.copy().astype(dtype, copy=False).T
        self.b = rhs.astype(dtype)

        tolerance = math.sqrt(max(epsilon(steps.dtype), epsilon(images.dtype)))
        span = orthonormal_span(self.S, tolerance)
        images = span.mix(self.Y)
        self._check_symmetry()
        curvatures = overlaps(span.basis, images)
        values, vectors = np.linalg.eigh((curvatures + curvatures.conj().T) / 2)
        flat = np.abs(values) <= 16 * epsilon(dtype) * np.abs(values).max(initial=0)
        vectors = vectors / np.sqrt(np.where(flat, 1, np.abs(values)))
        self._steps, self._images = span.basis @ vectors, images @ vectors
        self._signs = np.sign(values) * ~flat

    def _check_symmetry(self) -> None:
        lengths = row_norms(self.S.T)
        lengths[lengths == 0] = 1
        images = self.Y / lengths
        curvatures = overlaps(self.S / lengths, images)
        mismatch = np.abs(curvatures - curvatures.conj().T).max(initial=0)
        if mismatch > 1e-2 * row_norms(contiguous(images.T)).max(initial=0):
            raise ValueError("SᴴY is not symmetric, so Y is not AS for any symmetric A")

    @functools.cached_property
    def _step_span(self) -> Span:
        return orthonormal_span(self._steps)

    @functools.cached_property
    def _image_span(self) -> Span:
        if self._gram_bands is not None:
            try:
                return Span(self._images, None, TridiagonalSolve(*self._gram_bands))
            except np.linalg.LinAlgError:  # the images are dependent to working precision
                pass
        return orthonormal_span(self._images)

    def _late_quotients(self) -> tuple[float, float]:
        """Return typical yᴴy/sᴴy and sᴴy/sᴴs of the last steps: the spectrum that is left."""
        late = slice(-max(1, self.S.shape[1] // 4), None)
        s, y = contiguous(self.S[:, late].T), contiguous(self.Y[:, late].T)
        s_norms, y_norms = row_norms(s), row_norms(y)
        seen = y_norms > 0
        if not seen.any():
            raise ValueError("these observations hold no steps, so they give no scale. Pass one.")
        units = s[seen] / s_norms[seen, None], y[seen] / y_norms[seen, None]
        cosines = np.abs((units[0].conj() * units[1]).sum(axis=1)).clip(1e-8)
        stretches = y_norms[seen] / s_norms[seen]
        return float(np.median(stretches / cosines)), float(np.median(stretches * cosines))

    def __repr__(self) -> str:
        return f"<Observations of {len(self._signs)} steps in {len(self.b)} unknowns>"


class RecordedObservations(Observations):
    """CG's own steps. They are conjugate, so scaling each is all that the posteriors need."""

    def __init__(self, run: RecordingRun, solution: Any, matrix: Reference) -> None:
        (column,), order = run.columns, run.A.order
        trail = column.trail()
        count, real = len(trail), np.finfo(run.A.dtype).dtype
        self.solution, self._matrix, self.b = solution, matrix, order.outward(column.b).copy()
        roots = np.sqrt(trail.gains)
        self._lengths = (column.scale * roots).astype(real)
        signed_rhos = np.append(trail.first_rho, trail.rows[:, 1])[:count]
        self._signs = (np.sign(trail.rows[:, 0]) * np.sign(signed_rhos)).astype(real)
        steps, images = run.space.steps[:count], run.space.residuals[: count + 1]
        for i, factor in enumerate((1 / roots).tolist()):  # in place: y_i = r_i − r_{i+1}
            images[i] -= images[i + 1]
            images[i] *= factor
            steps[i] *= factor
        self._steps, self._images = order.outward(steps).T, order.outward(images[:count]).T
        if run.K is None and count:
            rhos = trail.rhos
            diagonal = (rhos[:-1] + rhos[1:]) / trail.gains
            self._gram_bands = diagonal, -rhos[1:-1] / roots[1:] / roots[:-1]

    @functools.cached_property
    def S(self) -> Array:  # type: ignore[override]
        return self._steps * self._lengths

    @functools.cached_property
    def Y(self) -> Array:  # type: ignore[override]
        return self._images * self._lengths
