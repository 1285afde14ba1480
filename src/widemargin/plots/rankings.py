"""How well a classifier's scores rank the rows: the ROC curve, and precision against recall."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn import metrics
from sklearn.base import is_classifier

from widemargin._arrays import Flags, Floats, Matrix
from widemargin.estimators.class_scores import class_scores, rare_class
from widemargin.estimators.pipelines import steps_of, threshold_of
from widemargin.estimators.threshold import rule_of
from widemargin.io.phrases import label_texts, listing, quote
from widemargin.plots import style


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
