"""A model over its data: the boundary, the margins and the support vectors."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import sparse
from scipy.ndimage import gaussian_filter
from sklearn.base import is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Matrix, is_frame
from widemargin.engines.array.values import take
from widemargin.io.phrases import label_texts
from widemargin.plots import style, views
from widemargin.registry import entry_of

# More points than this only hide each other.
_MOST_POINTS_DRAWN = 2_000
# The model is evaluated on a square grid. With this many points a side, its boundary looks smooth.
_FINEST_GRID_SIDE = 400
# A model with many features gets a coarser grid, so that drawing stays quick, but none coarser than this.
_COARSEST_GRID_SIDE = 50
# The grid's points have about this many feature values in all.
_GRID_FEATURE_VALUES = 2e7
# Regions are pale, so that the points stand out against them.
_REGION_OPACITY = 0.16
# Equal axes that made the picture thinner than this would leave no room to tell its points apart.
_GREATEST_LENGTH_PER_WIDTH = 10


class _Rows(NamedTuple):
    """The rows that are drawn."""

    given: Floats | None  # as they came, if they are one or two numbers
    points: Matrix  # as the learner sees them
    y: Any
    predicted: Any
    names: list[str]  # of the features


def boundary(
    model: Any,
    X: Matrix,
    y: Any = None,
    *,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data with the model's boundary (solid), its margins (dashed) and its support vectors (ringed).

    One or two features are drawn as they are. With more, and one boundary, the horizontal axis is the
    decision function, so each point is on its true side and at its true score. With more classes, the points
    are projected on the plane that best fits the class means, and the regions are the model's on that plane.
    A regressor is drawn with its tube: over its one feature, or else as the label against the prediction.

    A point far from the plane of the class means can appear in another class's region. Every classifier with
    a hinge loss has its margins drawn, unless a threshold has moved its boundary. If a kernel refuses
    negative features, the negative part of the picture is drawn with those features at zero.

    Where both axes are features or directions among them, they are equal: a length is the same across as
    up, so that a margin has its true width and meets its normal at a right angle. After a scaler, that holds
    for the scaled features, in which the learner measures its margin. The axes are unequal only if the data
    is over ten times as long as it is wide, and the title then says so.

    Parameters
    ----------
    model : fitted estimator or pipeline
    X : array-like or sparse matrix of shape (n_samples, n_features)
        At most 2,000 rows, chosen at random, are drawn.
    y : array-like of shape (n_samples,), optional
        The labels. By default points have the colour of their prediction.
    feature_names : list of str, optional
        By default a data frame's columns.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import SVC
    >>> X, y = make_moons(60, noise=0.15, random_state=0)
    >>> [text.get_text() for text in boundary(SVC(C=10).fit(X, y), X, y).get_legend().texts]
    ['0', '1', 'boundary', 'margin', 'support vector']
    """
    check_is_fitted(model)
    subject = views.Subject(model)
    if get_tags(subject.learner).input_tags.pairwise:
        raise ValueError("A model with a precomputed kernel has no points to draw.")
    if (entry := entry_of(subject.learner)) and entry.takes_bags:
        raise ValueError(f"{entry.name} cannot be drawn: its examples are sets of candidates, not rows.")
    if subject.model and subject.model.multilabel:
        raise ValueError("The picture gives each row one label, and this model gives it many.")
    if is_frame(X):
        feature_names = list(X.columns) if feature_names is None else feature_names
    else:
        X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
    if len(X.shape) != 2 or (y is not None and np.shape(y) != X.shape[:1]):
        raise ValueError(
            f"X must be a matrix and y a label for each row, not of shapes {X.shape} and {np.shape(y)}."
        )
    if feature_names is not None and len(feature_names) != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, and feature_names has {len(feature_names)}.")
    drawn = np.random.default_rng(0).permutation(X.shape[0])[:_MOST_POINTS_DRAWN]
    X, y = take(X, drawn), None if y is None else np.asarray(y)[drawn]

    with warnings.catch_warnings():
        # The grid's points have no column names.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        names = ["first feature", "second feature"] if feature_names is None else feature_names
        points, predicted = subject.transform(X), model.predict(X)
        rows = _Rows(_few_numbers(X), points, y, predicted, [style.literal(name) for name in names])
        supports, ax = subject.support_rows(points, y), style.axes(ax)
        draw = _draw_tube if is_regressor(model) else _draw_classes
        handles = draw(ax, subject, rows, supports)
    if supports.any():
        ring = Line2D([], [], color=style.INK, linestyle="", marker="o", markersize=8, fillstyle="none")
        ring.set_label("support vector")
        handles.append(ring)
    labels = [str(handle.get_label()) for handle in handles]
    ax.legend(handles, labels, fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _few_numbers(X: Matrix) -> Floats | None:
    """``X`` as floats, if it has one or two columns and they are numbers."""
    if X.shape[1] > 2:
        return None
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    return None if any(isinstance(value, str) for value in X.flat) else X.astype(np.float64)


def _draw_classes(ax: Axes, subject: views.Subject, rows: _Rows, supports: Any) -> list[Artist]:
    given, points, y, predicted, names = rows
    if subject.classes is not None:
        texts = label_texts(predicted if y is None else y)
        known = label_texts(subject.classes).tolist()
    else:
        texts, known = np.where(predicted > 0, "inlier", "outlier"), ["outlier", "inlier"]
    classes = list(dict.fromkeys([*known, *texts]))
    indices = np.array([classes.index(text) for text in texts])
    if given is not None:
        heights = indices + np.random.default_rng(0).uniform(-0.25, 0.25, len(indices))
        view = views.as_given(subject, given, heights, names)
    elif subject.one_boundary:
        view = views.along_normal(subject, points)
    else:
        view = views.through_class_means(subject, points, indices)

    colours = style.colours(len(classes))
    colours = colours[::-1] if subject.classes is None else colours
    lines = _draw_regions(ax, view, colours, subject.one_boundary, subject.has_margin)
    _draw_points(ax, view.positions, supports, colours[indices])
    ax.set(xlabel=view.labels[0], ylabel=view.labels[1], title=view.title)
    if view.aspect is not None:
        _equalise_axes(ax, view.aspect)
    if not view.labels[1]:
        ax.set_yticks([])
    dots: list[Artist] = [
        Line2D([], [], color=colour, marker="o", markersize=5, linestyle="", label=style.literal(name))
        for name, colour in zip(classes, colours, strict=True)
    ]
    return (dots if len(dots) <= style.MOST_CLASSES_IN_LEGEND else []) + lines


def _equalise_axes(ax: Axes, aspect: float) -> None:
    shape = aspect * ax.get_data_ratio()
    if max(shape, 1 / shape) <= _GREATEST_LENGTH_PER_WIDTH:
        ax.set_aspect(aspect)
    else:
        ax.set_title(f"{ax.get_title()}\nThe axes have unequal scales".strip())


def _draw_regions(ax: Axes, view: views.View, colours: Any, signed: bool, margins: bool) -> list[Artist]:
    grid_points = _GRID_FEATURE_VALUES / view.cost / (1 if signed else len(colours))
    side = int(np.clip(np.sqrt(grid_points), _COARSEST_GRID_SIDE, _FINEST_GRID_SIDE))
    u, v = (_span(column, side) for column in view.positions.T)
    winner, margin = view.evaluate(np.column_stack([grid.ravel() for grid in np.meshgrid(u, v)]))
    winner, margin = winner.reshape(side, side), margin.reshape(side, side)

    # The regions are paler inside the margin.
    inside = margins & ((abs(margin) if signed else margin) < 1)
    strength = _REGION_OPACITY * np.where(inside, 0.45, 1)
    tint = 1 - strength[..., None] * (1 - colours[winner, :3])
    extent = u[0], u[-1], v[0], v[-1]
    ax.imshow(tint, extent=extent, origin="lower", aspect="auto", interpolation="bilinear")

    def contour(values: Floats, level: float, dashes: str, width: float) -> None:
        if values.min() < level < values.max():
            ax.contour(u, v, values, [level], colors=style.INK, linestyles=dashes, linewidths=width)

    if signed:
        contour(margin, 0, "solid", 1.4)
    else:
        for index in np.unique(winner):
            # A blur smooths the grid's staircase out of the outline.
            contour(gaussian_filter((winner == index).astype(float), 1.2), 0.5, "solid", 1.1)
    lines: list[Artist] = [Line2D([], [], color=style.INK, linewidth=1.4, label="boundary")]
    if margins:
        for level in (-1, 1) if signed else (1,):
            contour(margin, level, "dashed", 0.7)
        lines.append(Line2D([], [], color=style.INK, linewidth=0.7, linestyle="--", label="margin"))
    return lines


def _draw_tube(ax: Axes, subject: views.Subject, rows: _Rows, supports: Any) -> list[Artist]:
    given, _, y, predicted, names = rows
    if y is None:
        raise ValueError("The picture of a regressor needs the labels y.")
    if np.ndim(predicted) > 1:
        raise ValueError("The picture of a regressor has one target. Fit a model for the one to draw.")
    colour = style.colours(1)[0]
    if given is not None and given.shape[1] == 1:
        across, line = given[:, 0], _span(given[:, 0], _FINEST_GRID_SIDE)
        curve = subject.learner.predict(subject.transform(line[:, None]))
        ax.set(xlabel=names[0], ylabel="label")
    else:
        across = predicted
        curve = line = _span(predicted, 2)
        ax.set(xlabel="prediction", ylabel="label")
    ax.set_xlim(line[0], line[-1])
    handles: list[Artist] = [*ax.plot(line, curve, color=style.INK, linewidth=1.4, label="model", zorder=4)]
    if epsilon := subject.learner.get_params(deep=False).get("epsilon"):
        edges, label = (curve - epsilon, curve + epsilon), f"tube, ±{epsilon:.3g}"
        handles.append(ax.fill_between(line, *edges, color=colour, alpha=_REGION_OPACITY, label=label))
    _draw_points(ax, np.column_stack([across, y]), supports, [colour])
    return handles


def _draw_points(ax: Axes, positions: Floats, supports: Any, colours: Any) -> None:
    (u, v), size = positions.T, float(np.clip(7000 / len(positions), 7, 24))
    ax.scatter(u, v, s=size, c=colours, edgecolors="white", linewidths=0.3, zorder=2)
    u, v, width = u[supports], v[supports], 0.8 if supports.sum() < 200 else 0.35
    ax.scatter(u, v, s=3 * size, facecolors="none", edgecolors=style.INK, linewidths=width, zorder=3)


def _span(values: Floats, count: int) -> Floats:
    """Evenly spaced positions that cover the values, with room around them."""
    low, high = np.nanmin(values), np.nanmax(values)
    room = 0.08 * (high - low) or 1.0
    return np.linspace(low - room, high + room, count)
