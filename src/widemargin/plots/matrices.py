"""Grids of numbers: the confusion matrix, and the scores of a search."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from sklearn.base import is_classifier, is_regressor

from widemargin._arrays import Matrix
from widemargin.estimators.pipelines import steps_of
from widemargin.io.phrases import confusion_counts, label_texts
from widemargin.plots import style

# Beyond this many rows or columns, numbers in the cells and a name for each would not fit.
_MOST_ANNOTATED_ROWS = 30


def confusion(model: Any, X: Matrix, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how many rows of each class a classifier puts into each class.

    Parameters
    ----------
    model : fitted classifier or pipeline
    X, y : array-like
        The rows and their true labels.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from widemargin import SVC
    >>> model = SVC().fit([[0.0], [1.0]], ["no", "yes"])
    >>> confusion(model, [[0.1], [0.2], [0.9]], ["no", "yes", "yes"]).images[0].get_array().tolist()
    [[1, 0], [1, 1]]
    """
    if not is_classifier(model):
        raise ValueError(
            f"A confusion matrix needs a classifier, not a {type(steps_of(model)[-1]).__name__}."
        )
    actual, predicted = label_texts(y), label_texts(model.predict(X))
    if actual.shape != predicted.shape:
        raise ValueError(f"X has {len(predicted)} rows, and y has the shape {actual.shape}.")
    classes = list(dict.fromkeys([*label_texts(model.classes_), *actual]))
    counts = confusion_counts(classes, actual, predicted)

    ax = style.axes(ax)
    # A power below 1 keeps a few errors visible beside a heavy diagonal.
    image = ax.imshow(counts, cmap="Blues", norm=PowerNorm(0.4, 0, counts.max()))
    names = [style.literal(name) for name in classes]
    _annotate(ax, image, [[f"{count:,}" if count else "" for count in row] for row in counts], names, names)
    wrong = len(actual) - np.trace(counts)
    title = f"{wrong:,} of {len(actual):,} wrong ({wrong / len(actual):.2%})"
    ax.set(xlabel="predicted class", ylabel="true class", title=title)
    return ax


def search_grid(search: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated score of each setting of a search, and frame the best.

    Parameters
    ----------
    search : fitted SVCCV, SVRCV, LinearSVCCV or GridSearchCV, or a pipeline that ends in one
        A search over one or two parameters, and perhaps ``epsilon`` too: a cell then has the best over that.
        A setting that an adaptive search dropped is left white, with its score on the folds that it got.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVCCV
    >>> ax = search_grid(SVCCV(Cs=[1, 10], gammas=[0.01, 0.1, 1]).fit(*load_iris(return_X_y=True)))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('gamma', 'C')
    """
    search = steps_of(search)[-1]
    try:
        results = search.cv_results_
    except AttributeError:
        name = type(search).__name__
        raise ValueError(f"This {name} holds no search. Pass a fitted SVCCV or GridSearchCV.") from None
    # Of several metrics, the one that chose the best.
    metric = "score" if "mean_test_score" in results else search.refit
    if f"mean_test_{metric}" not in results:
        raise ValueError("This search has several metrics. Name the one to draw in its refit.")
    scores = np.asarray(results[f"mean_test_{metric}"], dtype=float)
    tried = {
        key.removeprefix("param_"): list(results[key]) for key in sorted(results) if key.startswith("param_")
    }
    varied = [name for name in tried if len(set(map(str, tried[name]))) > 1] or list(tried)[:1]
    varied = [name for name in varied if len(varied) < 3 or not name.endswith("epsilon")]
    if len(varied) > 2:
        raise ValueError(f"The picture has two axes, and the search varies {', '.join(varied)}.")
    *down, across = sorted(varied, key=lambda name: name.endswith("gamma"))
    columns, column_names = _levels(tried[across])
    rows, row_names = _levels(tried[down[0]] if down else [""] * len(scores))
    splits = np.ma.masked_invalid(
        [results[key] for key in results if re.fullmatch(rf"split\d+_test_{re.escape(metric)}", key)]
    )
    grid, partial = np.full((2, len(row_names), len(column_names)), np.nan)
    np.fmax.at(grid, (rows, columns), scores)
    np.fmax.at(partial, (rows, columns), splits.mean(axis=0).filled(np.nan))

    ax = style.axes(ax)
    # The colour scale leaves out the worst fifth, which would make the good settings look alike.
    norm = Normalize(np.nanquantile(scores, 0.2), np.nanmax(scores))
    image = ax.imshow(grid, cmap="Blues", norm=norm, origin="lower", aspect="auto")
    scoring = getattr(search, "scoring", None) if metric == "score" else metric
    if not isinstance(scoring, str):
        scoring = "R²" if is_regressor(search) else "accuracy" if scoring is None else "score"
    shape = "{:.1%}" if scoring.endswith("accuracy") else "{:.3g}"
    texts = [
        [
            shape.format(a) if a == a else f"({shape.format(b)})" if b == b else ""
            for a, b in zip(*pair, strict=True)
        ]
        for pair in zip(grid, partial, strict=True)
    ]
    _annotate(ax, image, texts, column_names, row_names)
    best = getattr(search, "best_index_", np.nanargmax(scores))
    corner = (columns[best] - 0.5, rows[best] - 0.5)
    orange = style.colours(2)[1]
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=orange, linewidth=3, clip_on=False, zorder=3))
    ax.set(xlabel=across.rpartition("__")[2], ylabel=down[0].rpartition("__")[2] if down else "")
    ax.set_title(f"Cross-validated {scoring}: at best {shape.format(scores[best])}")
    return ax


def _levels(values: list[Any]) -> tuple[list[int], list[str]]:
    """The place of each value on its axis, and the names of the places."""
    numeric = all(isinstance(one, int | float | np.number) and not isinstance(one, bool) for one in values)
    keys: list[Any] = values if numeric else [str(value) for value in values]
    levels = sorted(set(keys))
    names = [f"{at:.0f}" if 100 <= at < 1e6 else f"{at:.3g}" for at in levels] if numeric else levels
    return [levels.index(key) for key in keys], names


def _annotate(ax: Axes, image: AxesImage, texts: list[list[str]], across: list[str], down: list[str]) -> None:
    count = max(len(across), len(down))
    if count > _MOST_ANNOTATED_ROWS:
        ax.figure.colorbar(image, ax=ax)
    else:
        shades = np.asarray(image.norm(np.asarray(image.get_array())))
        size = min(10, 12 - count / 4.2)
        for (i, j), text in np.ndenumerate(np.array(texts)):
            if text:
                colour = "white" if shades[i, j] > 0.6 else style.INK
                ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=size)
    step = -(-count // _MOST_ANNOTATED_ROWS)
    slanted = len(across[::step]) * max(map(len, across)) > 60
    turn: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    ax.set_xticks(range(0, len(across), step), across[::step], **turn)
    ax.set_yticks(range(0, len(down), step), down[::step])
    ax.tick_params(length=0)
