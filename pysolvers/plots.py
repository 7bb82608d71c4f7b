"""Pictures of convergence and of error bars. They need matplotlib, from the extra "plots".

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysolvers._api.solution import Solution
from pysolvers._inputs.arrays import as_vector
from pysolvers._posteriors.gaussian import Gaussian

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("pysolvers.plots needs matplotlib: pip install matplotlib") from error

__all__ = ["calibration", "convergence", "intervals"]

ESTIMATE, TRUTH, GUIDE = "C0", "C3", "0.55"


def convergence(
    solutions: Solution | Sequence[Solution],
    exact: ArrayLike | None = None,
    *,
    lookahead: int | str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot the relative residual by step, and the estimated relative error in a band of 2×.

    Parameters
    ----------
    solutions : Solution or sequence of Solution
        Solves of one system, stopped at different steps. Each gives one estimate, since a
        solution keeps no earlier iterates.
    exact : array_like of shape (N,), optional
        The exact solution, to show the true error too.
    lookahead : int or "auto"
        As for `Solution.posterior`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pysolvers import plots
    >>> A, b = ps.gallery.poisson((30, 30)), np.ones(900)
    >>> stops = [ps.solve(A, b, maxiter=steps, strict=False) for steps in range(5, 50, 5)]
    >>> plots.convergence(stops).get_yscale()
    'log'
    """
    stops = list(solutions) if isinstance(solutions, Sequence) else [solutions]
    if not stops or not all(isinstance(sol, Solution) for sol in stops):
        raise TypeError("solutions must be a Solution or a list of them. For a block, pass sol[j].")
    stops.sort(key=lambda sol: sol.iterations)
    steps, last = [sol.iterations for sol in stops], stops[-1]
    truth = None if exact is None else as_vector(exact, last.x.size, "exact")
    size = np.linalg.norm(last.x) or 1.0
    estimates = np.array([sol.posterior(lookahead).error_norm for sol in stops]) / size

    ax = _axes(ax)
    ax.semilogy(last.residuals / (last.residuals[0] or 1.0), color=GUIDE, label="residual")
    ax.plot(steps, estimates, ".-", color=ESTIMATE, label="estimated error")
    band = ax.fill_between if len(stops) > 1 else ax.vlines
    band(steps, estimates / 2, estimates * 2, color=ESTIMATE, alpha=0.25, label="within 2×")
    if truth is not None:
        errors = [np.linalg.norm(sol.x.ravel() - truth) / size for sol in stops]
        ax.plot(steps, errors, "x", color=TRUTH, markersize=5, label="true error")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="step", ylabel="relative 2-norm")
    ax.legend()
    return ax


def intervals(
    belief: Gaussian,
    exact: ArrayLike | None = None,
    *,
    positions: ArrayLike | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean of each entry inside its interval. Complex entries show their real part.

    Parameters
    ----------
    belief : Gaussian
        Such as ``sol.posterior()``, or its projection on a few entries.
    exact : array_like of shape (N,), optional
        The true values.
    positions : array_like of shape (N,), optional
        Where to draw each entry. The default is its index.
    level : float
        The interval's probability.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pysolvers import plots
    >>> sol = ps.solve(ps.gallery.poisson(50), np.ones(50), maxiter=15, strict=False)
    >>> plots.intervals(sol.posterior()).get_legend_handles_labels()[1]
    ['mean', '95% interval']
    """
    n = _size(belief)
    places = np.arange(n) if positions is None else as_vector(positions, n, "positions")
    truth = None if exact is None else as_vector(exact, n, "exact")
    order = np.argsort(places)
    lower, upper = (end.real[order] for end in belief.interval(level))

    ax, places = _axes(ax), places[order]
    ax.plot(places, belief.mean.real[order], color=ESTIMATE, label="mean")
    label = f"{100 * level:g}% interval"
    ax.fill_between(places, lower, upper, color=ESTIMATE, alpha=0.25, linewidth=0, label=label)
    if truth is not None:
        ax.plot(places, truth.real[order], "--", color=TRUTH, label="exact")
    ax.set(xlabel="entry" if positions is None else "position", ylabel="value")
    ax.legend()
    return ax


def calibration(
    beliefs: Gaussian | Sequence[Gaussian],
    exact: ArrayLike,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the share of entries inside their intervals, against the intervals' probability.

    A calibrated belief follows the diagonal. An overconfident one falls below it.

    Parameters
    ----------
    beliefs : Gaussian or sequence of Gaussian
        The entries of several are pooled. Complex entries count by their real part.
    exact : array_like
        The true values: one vector, or one for each belief.
    label : str, optional
        A name in the legend, for comparing several curves on one `ax`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pysolvers import plots
    >>> belief = ps.Gaussian(np.zeros(5000), 4.0)
    >>> levels, shares = plots.calibration(belief, belief.sample(rng=0)).lines[-1].get_data()
    >>> bool(abs(shares - levels).max() < 0.03)
    True
    """
    pooled: list[Gaussian] = list(beliefs) if isinstance(beliefs, Sequence) else [beliefs]
    truths: Any = exact if isinstance(beliefs, Sequence) else [exact]
    if not pooled or len(truths) != len(pooled):
        raise ValueError(f"exact must hold one vector for each of the {len(pooled)} beliefs")
    levels = np.linspace(0.01, 0.99, 50)
    counts = np.zeros(len(levels))
    for belief, values in zip(pooled, truths, strict=True):
        truth = as_vector(values, _size(belief), "exact").real
        for i, level in enumerate(levels):
            lower, upper = belief.interval(level)
            counts[i] += np.count_nonzero((lower.real <= truth) & (truth <= upper.real))

    ax = _axes(ax)
    if not ax.lines:
        ax.plot([0, 1], [0, 1], ":", color=GUIDE, label="calibrated")
    ax.plot(levels, counts / sum(map(_size, pooled)), label=label)
    ax.set(xlabel="probability of the interval", ylabel="share of entries inside")
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _size(belief: Gaussian) -> int:
    if not isinstance(belief, Gaussian):
        raise TypeError(
            f"belief must be a Gaussian, such as sol.posterior(), not a {type(belief).__name__}"
        )
    return len(belief.mean)
