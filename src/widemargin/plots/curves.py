"""Curves: how a fit converged, and the losses that the learners minimise."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from widemargin._arrays import Floats
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.plots import style


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fit's progress, from the model's ``history_`` or ``objective_history_``.

    Parameters
    ----------
    model : fitted estimator or pipeline
        For a kernel SVM, the picture has the violation of the optimality conditions, which the fit drives
        below ``tol``, and how far the dual objective is from its last value. For a learner that records only
        its objective, it has that.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC
    >>> convergence(SVC().fit(*load_iris(return_X_y=True))).get_yscale()
    'log'
    """
    estimator = fitted_steps_of(model)[-1]
    name = type(estimator).__name__
    if np.size(getattr(estimator, "history_", [])):
        ax = style.axes(ax)
        _draw_rounds(ax, estimator.history_, estimator.tol)
    elif np.size(getattr(estimator, "objective_history_", [])):
        ax = style.axes(ax)
        objectives = estimator.objective_history_
        _draw_curve(ax, np.arange(1, len(objectives) + 1), objectives, style.colours(1)[0], "objective")
        ax.set(xlabel="iteration", yscale="log" if max(objectives) > 10 * min(objectives) else "linear")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        raise ValueError(f"This {name} has no record of its fit to draw.")
    ax.set_title(f"Convergence of {name}")
    ax.set_xlim(left=0)
    ax.grid(alpha=0.25)
    ax.legend()
    return ax


def _draw_rounds(ax: Axes, history: Floats, tol: float) -> None:
    blue, orange = style.colours(2)
    seconds, violation, dual = history.T
    _draw_curve(ax, seconds, violation, blue, "largest violation of optimality")
    _draw_curve(
        ax, seconds, abs(dual[-1] - dual) / (abs(dual[-1]) or 1.0), orange, "share of the dual still to gain"
    )
    ax.axhline(tol, color=style.INK, linestyle="--", linewidth=0.8, label=f"tol = {tol:g}")
    ax.set(xlabel="seconds", yscale="log")


def _draw_curve(ax: Axes, across: Any, values: Floats, colour: Any, label: str) -> None:
    """The part of a curve that a logarithmic axis can show."""
    if (shown := np.isfinite(values) & (values > 0)).any():
        marker = "o" if len(values) <= 60 else ""
        ax.plot(across[shown], values[shown], color=colour, marker=marker, markersize=3.5, label=label)


def losses(*, ax: Axes | None = None) -> Axes:
    """Draw each classifier's loss against the margin ``y f(x)``.

    Parameters
    ----------
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> losses().get_legend_handles_labels()[1]
    ['error', 'hinge', 'squared hinge', 'logistic', 'least squares', 'perceptron']
    """
    ax = style.axes(ax)
    margin = np.linspace(-2, 3, 501)
    curves = {
        "hinge": (np.maximum(1 - margin, 0), "-"),
        "squared hinge": (np.maximum(1 - margin, 0) ** 2, "-"),
        "logistic": (np.logaddexp(0, -margin), "-"),
        "least squares": ((1 - margin) ** 2, ":"),
        "perceptron": (np.maximum(-margin, 0), "--"),
    }
    ax.plot([-2, 0, 0, 3], [1, 1, 0, 0], color=style.INK, linewidth=1, label="error")
    for (name, (loss, dashes)), colour in zip(curves.items(), style.colours(len(curves)), strict=True):
        ax.plot(margin, loss, dashes, color=colour, linewidth=2, label=name)
    ax.set(xlabel="margin $y\\,f(x)$", ylabel="loss", xlim=(-2, 3), ylim=(-0.1, 4), title="Losses")
    ax.grid(alpha=0.25)
    ax.legend(loc="upper center", bbox_to_anchor=(0.56, 1))
    return ax
