"""Curves: how a fit converged, the losses that learners minimise, and how well scores rank the rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn import metrics
from sklearn.base import is_classifier

from widemargin._arrays import Flags, Floats, Matrix
from widemargin.estimators.class_scores import class_scores, rare_class
from widemargin.estimators.pipelines import fitted_steps_of, steps_of, threshold_of
from widemargin.estimators.threshold import rule_of
from widemargin.io.phrases import label_texts, listing, quote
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
    has_rounds = np.size(getattr(estimator, "history_", []))
    if not (has_rounds or np.size(getattr(estimator, "objective_history_", []))):
        raise ValueError(f"This {name} has no record of its fit to draw.")
    ax = style.axes(ax)
    if has_rounds:
        _draw_rounds(ax, estimator.history_, estimator.tol)
    else:
        objectives = estimator.objective_history_
        _draw_curve(ax, np.arange(1, len(objectives) + 1), objectives, style.colours(1)[0], "objective")
        ax.set(xlabel="iteration", yscale="log" if max(objectives) > 10 * min(objectives) else "linear")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title(f"Convergence of {name}")
    ax.set_xlim(left=0)
    ax.grid(alpha=0.25)
    ax.legend()
    return ax


def _draw_rounds(ax: Axes, history: Floats, tol: float) -> None:
    blue, orange = style.colours(2)
    seconds, violation, dual = history.T
    _draw_curve(ax, seconds, violation, blue, "largest violation of optimality")
    to_gain = abs(dual[-1] - dual) / (abs(dual[-1]) or 1.0)
    _draw_curve(ax, seconds, to_gain, orange, "share of the dual still to gain")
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


def roc(model: Any, X: Matrix, y: Any, *, positive: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the share of a class that is found against the share of other rows taken for it, at every cut.

    A dot marks the model's own predictions, and a dashed line is chance.

    Parameters
    ----------
    model : fitted classifier or pipeline
    X, y : array-like
        The rows and their true labels.
    positive : label, optional
        The class to find. Of two, the default is that of the model's threshold, or the rare one, or the
        second. Of more, each gets a curve against the rest.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from widemargin import SVC
    >>> model = SVC(kernel="linear").fit([[0.0], [1.0]], ["no", "yes"])
    >>> roc(model, [[0.1], [0.2], [0.3], [0.9]], ["no", "yes", "no", "yes"]).get_title()
    'ROC AUC 0.7500'
    """
    curves, areas = _classes(model, X, y, positive), []
    ax = style.axes(ax)
    for (name, truth, scores, chosen), colour in zip(curves, style.colours(len(curves)), strict=True):
        areas.append(metrics.roc_auc_score(truth, scores))
        ax.plot(*metrics.roc_curve(truth, scores)[:2], color=colour, label=f"{name} ({areas[-1]:.3f})")
        ax.scatter(chosen[~truth].mean(), chosen[truth].mean(), color=colour, zorder=3)
    ax.plot([0, 1], [0, 1], color=style.INK, linestyle="--", linewidth=0.8)
    return _finish(ax, "false positive rate", "true positive rate (recall)", "ROC AUC", areas)


def precision_recall(model: Any, X: Matrix, y: Any, *, positive: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a class's precision against its recall, at every cut. The arguments are those of `roc`.

    A dot marks the model's own predictions, and a dashed line is chance: the class's share of the rows.

    Examples
    --------
    >>> from widemargin import SVC
    >>> model = SVC(kernel="linear").fit([[0.0], [1.0]], ["no", "yes"])
    >>> precision_recall(model, [[0.1], [0.2], [0.3], [0.9]], ["no", "yes", "no", "yes"]).get_title()
    'Average precision 0.8333'
    """
    curves, areas = _classes(model, X, y, positive), []
    ax = style.axes(ax)
    for (name, truth, scores, chosen), colour in zip(curves, style.colours(len(curves)), strict=True):
        areas.append(metrics.average_precision_score(truth, scores))
        precision, recall, _ = metrics.precision_recall_curve(truth, scores)
        ax.plot(recall, precision, drawstyle="steps-post", color=colour, label=f"{name} ({areas[-1]:.3f})")
        if chosen.any():
            ax.scatter(chosen[truth].mean(), truth[chosen].mean(), color=colour, zorder=3)
        if len(curves) == 1:
            ax.axhline(truth.mean(), color=style.INK, linestyle="--", linewidth=0.8)
    return _finish(ax, "recall", "precision", "Average precision", areas)


def _classes(model: Any, X: Matrix, y: Any, positive: Any) -> list[tuple[str, Flags, Floats, Flags]]:
    """Each class to draw: its name, which rows are of it, their scores, and which are predicted to be."""
    if not is_classifier(model):
        raise ValueError(f"This curve needs a classifier, not a {type(steps_of(model)[-1]).__name__}.")
    names, predicted = label_texts(model.classes_), model.predict(X)
    if predicted.ndim > 1:
        raise ValueError("This curve needs a classifier that gives each row one label.")
    if np.shape(y) != predicted.shape:
        raise ValueError(f"X has {len(predicted)} rows, and y has the shape {np.shape(y)}.")
    truth, chosen = (np.equal.outer(label_texts(labels), names) for labels in (y, predicted))
    if positive is None and len(names) == 2:
        wrapper, rare = threshold_of(model), rare_class(truth.sum(axis=0))
        positive = names[1 if rare is None else rare] if wrapper is None else rule_of(wrapper)[1]
    wanted = names if positive is None else label_texts([positive])
    if wanted[0] not in names:
        raise ValueError(f"The positive class must be one of {listing(names)}, not {quote(positive)}.")
    drawn = np.flatnonzero(np.isin(names, wanted) & truth.any(axis=0) & ~truth.all(axis=0))
    if not len(drawn):
        raise ValueError(f"The curve needs rows of {listing(wanted)}, and other rows beside them.")
    scores = class_scores(model, X)
    return [(style.literal(names[c]), truth[:, c], scores[:, c], chosen[:, c]) for c in drawn]


def _finish(ax: Axes, across: str, up: str, score: str, areas: list[float]) -> Axes:
    title = f"{score} {np.mean(areas):.4f}" + f", the mean of {len(areas):,} classes" * (len(areas) > 1)
    ax.set(xlabel=across, ylabel=up, title=title, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.grid(alpha=0.25)
    if len(areas) <= style.MOST_CLASSES_IN_LEGEND:
        curves = [line for line in ax.lines if line.get_linestyle() == "-"][-len(areas) :]
        # Labels are passed, since Matplotlib leaves out a label that starts with an underscore.
        ax.legend(curves, [str(line.get_label()) for line in curves])
    return ax
