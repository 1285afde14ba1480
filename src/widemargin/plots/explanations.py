"""Pictures of Shapley values: how one row's score came about, and what each column does in all the rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.stats import rankdata

from widemargin._arrays import Floats
from widemargin.explanations.explanation import Explanation
from widemargin.io.phrases import cell_text
from widemargin.plots import style

# Dots are stacked within this many bins across the picture, and a column's fill this share of its line.
_BINS, _LINE_SHARE = 80, 0.8
_GREY = "#999999"
_BEHIND_TEXT = {"facecolor": "white", "linewidth": 0, "pad": 1}


def contributions(
    explanation: Explanation, row: int = 0, *, output: Any = None, n_columns: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw how one row's cells take its score from the base value, each bar starting where the last ended.

    Parameters
    ----------
    explanation : Explanation
    row : int, default=0
        A position among the rows that were explained.
    output : optional
        As in `Explanation.select`. By default it is the class with the highest score.
    n_columns : int, default=12
        How many columns get a bar of their own. The others share one.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, explain
    >>> X, y = load_iris(return_X_y=True)
    >>> contributions(explain(SVC().fit(X, y), X[:1], X[::3])).get_xlabel()
    'score for 0'
    """
    one = explanation.select(output)
    if not -len(one.values) <= row < len(one.values):
        raise ValueError(f"There is no row {row}: the explanation has {len(one.values):,}.")
    values, base, score = one.values[row], one.base_values[row], one.scores[row]
    shown, others = np.split(np.argsort(-abs(values), kind="stable"), [n_columns])
    labels = [
        f"{style.literal(one.feature_names[j])} = {style.literal(cell_text(one.data[row, j]))}" for j in shown
    ]
    labels += [f"{len(others):,} more"] * bool(len(others))
    steps = np.r_[values[shown], values[others].sum()][: len(labels)]
    ax, (blue, orange) = style.axes(ax), style.colours(2)
    ends, lines = score - np.r_[0, steps.cumsum()[:-1]], np.arange(len(steps))
    bars = ax.barh(lines, abs(steps), left=np.minimum(ends, ends - steps), height=0.7)
    for bar, step in zip(bars, steps, strict=True):
        bar.set_color(orange if step > 0 else blue)
    ax.bar_label(bars, [f"{step:+.3g}".replace("-", "−") for step in steps], padding=4, bbox=_BEHIND_TEXT)
    for value, line, name in (base, ":", "base value"), (score, "-", "score"):
        label = f"{name} {value:.4g}".replace("-", "−")
        ax.axvline(value, color=style.INK, linestyle=line, linewidth=0.8, label=label, zorder=0)
    ax.use_sticky_edges = False
    ax.margins(x=0.16, y=0.02)
    ax.set_yticks(lines, labels)
    ax.invert_yaxis()
    names = explanation.output_names
    ax.set_xlabel(
        "score" + (f" for {style.literal(names[explanation._positions(output)[row]])}" if names else "")
    )
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def summary(
    explanation: Explanation, *, output: Any = None, n_columns: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw a dot for each row's value in each column, with the columns that matter most at the top.

    A dot's colour is the rank of its cell within the column. It is grey for text and for a gap. The
    parameters are those of `contributions`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, explain
    >>> X, y = load_iris(return_X_y=True)
    >>> summary(explain(SVC().fit(X, y), X, X[::3]), output=2).get_yticklabels()[0].get_text()
    'x2'
    """
    one, ax = explanation.select(output), style.axes(ax)
    shown = np.argsort(-abs(one.values).mean(axis=0), kind="stable")[:n_columns]
    values = one.values[:, shown].T
    bins = (_BINS * (values - values.min()) / (np.ptp(values) or 1)).astype(int)
    lines = [line + _stacked(each) for line, each in enumerate(bins)]
    shades = LinearSegmentedColormap.from_list("rank", style.colours(2)).with_extremes(bad=_GREY)
    ranks = [_ranks(one.data[:, j]) for j in shown]
    dots = ax.scatter(values, lines, 12, ranks, cmap=shades, vmin=0, vmax=1, linewidths=0, plotnonfinite=True)
    ax.axvline(0, color=style.INK, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), [style.literal(one.feature_names[j]) for j in shown])
    ax.invert_yaxis()
    ax.grid(axis="y", alpha=0.25)
    ax.set_axisbelow(True)
    whose = style.literal(output) if np.isscalar(output) else "each row's own class"
    ax.set_xlabel("change in the score" + f" for {whose}" * bool(explanation.output_names))
    ax.figure.colorbar(dots, ax=ax, aspect=40, label="the cell").set_ticks([0, 1], labels=["low", "high"])
    return ax


def _stacked(bins: Any) -> Floats:
    """Offsets that pile each bin's dots up on both sides of the line."""
    places = rankdata(bins, "ordinal") - rankdata(bins, "average")
    return np.asarray(_LINE_SHARE / 2 * places / max(abs(places).max(), 4))


def _ranks(cells: Any) -> Floats:
    """From 0 to 1, or NaN for a cell that is no number."""
    numbers = [cell if isinstance(cell, float | int | np.number | np.bool_) else np.nan for cell in cells]
    ranks = rankdata(np.array(numbers, float), "average", nan_policy="omit")
    low, high = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    return np.asarray((ranks - low) / (high - low) if high > low else 0 * ranks + 0.5)
