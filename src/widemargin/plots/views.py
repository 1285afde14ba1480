"""How a model and its data are laid on a plane, for `boundary`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.extmath import randomized_svd

from widemargin._arrays import Floats, Matrix, dense
from widemargin.estimators.learner import model_of, scores_of
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.estimators.threshold import score_cut
from widemargin.io.converted import from_sklearn
from widemargin.io.phrases import label_texts
from widemargin.models.expansion import KernelFunctions
from widemargin.models.rules import Sign

# The grid is evaluated in batches, since all its points at once could take gigabytes with many features.
_FEATURE_VALUES_PER_BATCH = 4_000_000
# A solver stops within a tolerance, so a point this close to the margin counts as on it.
_MARGIN_TOLERANCE = 1e-2


@dataclass(frozen=True)
class View:
    """The positions of the rows, and the model's value at any position.

    ``evaluate`` is `Subject.decide` at positions. ``cost`` is the number of features behind a position.
    ``aspect`` is the length that the learner sees in a unit up, over that in a unit across. It is None where
    the two axes measure different things.
    """

    positions: Floats
    evaluate: Callable[[Floats], tuple[Any, Floats]]
    cost: int
    labels: tuple[str, str]
    title: str = ""
    aspect: float | None = None


class Subject:
    """What is drawn: a pipeline's transformers, and the learner after them with any threshold.

    A learner from another package has no `Model`, so it is drawn without margins or support vectors.
    """

    def __init__(self, estimator: Any) -> None:
        *self._steps, self.learner = fitted_steps_of(estimator)
        if model_of(self.learner) is None:
            with suppress(ValueError):
                self.learner = from_sklearn(self.learner)
        self.model, self.threshold = model_of(self.learner), threshold_of(estimator)
        #: None for a novelty detector, whose one boundary is drawn like that of two classes.
        self.classes: Any = estimator.classes_ if is_classifier(estimator) else None
        self.one_boundary = self.classes is None or len(self.classes) == 2
        self._has_hinge = self.model is not None and self.model.loss.endswith("hinge")
        #: Whether ``|f| = 1`` means something. A threshold moves the boundary away from between the margins.
        self.has_margin = self._has_hinge and self.threshold is None

    def transform(self, X: Matrix) -> Matrix:
        """The points that the learner sees."""
        for step in self._steps:
            X = step.transform(X)
        return sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X, dtype=np.float64)

    def decide(self, points: Matrix) -> tuple[Any, Floats]:
        """The position of each point's class, and its functional margin, which is 1 on the dashed lines.

        With one boundary the margin is the signed ``f``, less any threshold. With more it is the point's
        smallest margin in any problem, were it of the class that it gets.
        """
        if get_tags(self.learner).input_tags.positive_only and not sparse.issparse(points):
            # The picture's edges can reach negative features, which this kernel refuses.
            points = np.maximum(points, 0)
        if self.one_boundary:
            cut = 0.0 if self.threshold is None else score_cut(self.threshold)
            return _by_sign(np.ravel(self.learner.decision_function(points)) - cut)
        if self.model is None:
            return np.searchsorted(self.classes, self.learner.predict(points)), np.zeros(points.shape[0])
        scores = scores_of(self.learner, points).T
        winners = replace(self.model, classes=None).decide(scores)
        member = np.arange(len(self.model.classes))[:, None] == winners
        return winners, self.model.rule.margins(scores, member).min(axis=0)

    def support_rows(self, points: Matrix, y: Any) -> Any:
        """Which of the rows are support vectors. Without a list of them, those on or inside the margin."""
        model = self.model
        if model and isinstance(model.functions, KernelFunctions):
            # Rows are matched by a random projection, which is one number to sort for each.
            probe = np.random.default_rng(0).standard_normal(points.shape[1])
            keys, known = points @ probe, np.sort(model.functions.vectors @ probe)
            slack = 1e-7 * np.std(keys)
            return np.searchsorted(known, keys - slack) < np.searchsorted(known, keys + slack, "right")
        if not (model and self._has_hinge) or y is None:
            return np.zeros(points.shape[0], dtype=bool)
        member = np.equal.outer(label_texts(model.classes), label_texts(y))
        known = member.any(axis=0)
        member[0] |= ~known  # a row of an unknown class is always misclassified, whichever stands in for it
        margins = model.rule.margins(scores_of(self.learner, points).T, member).min(axis=0)
        return ~known | (margins <= 1 + _MARGIN_TOLERANCE)


def _by_sign(scores: Floats) -> tuple[Any, Floats]:
    return Sign(zero_is_positive=False).decide(scores[None]), scores


def as_given(subject: Subject, X: Floats, heights: Floats, names: Sequence[str]) -> View:
    """Two features are the axes. With one, ``heights`` spreads the points out."""
    width = X.shape[1]
    positions = X if width == 2 else np.column_stack([X, heights])

    def evaluate(positions: Floats) -> tuple[Any, Floats]:
        return subject.decide(subject.transform(positions[:, :width]))

    if width == 1:
        return View(positions, evaluate, width, (names[0], ""))
    across, up = (_stretch(subject, X, feature) for feature in range(2))
    return View(positions, evaluate, width, (names[0], names[1]), aspect=up / across if up * across else None)


def _stretch(subject: Subject, X: Floats, feature: int) -> float:
    """By how much the steps before the learner lengthen a line through the data, along one feature."""
    low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    half = np.eye(2)[feature] * ((high - low)[feature] / 2 or 1.0)
    line = np.linspace((low + high) / 2 - half, (low + high) / 2 + half)
    moves = np.diff(dense(subject.transform(line)), axis=0)
    return float(np.linalg.norm(moves, axis=1).sum() / (2 * half[feature]))


def along_normal(subject: Subject, points: Matrix) -> View:
    """One boundary, seen edge on: ``f`` across, and up the main direction that is uncorrelated with it."""
    scores = subject.decide(points)[1]
    sketch = _principal(points, 10)[0]
    centred = scores - scores.mean()
    sketch = sketch - np.outer(centred, centred @ sketch) / (centred @ centred or 1.0)
    positions = np.column_stack([scores, sketch @ np.linalg.svd(sketch, full_matrices=False)[2][0]])
    across = "decision function $f(x)$" + ", less the threshold" * (subject.threshold is not None)
    labels = (across, "main direction of the remaining spread")
    title = f"{points.shape[1]:,} features, projected along the boundary"
    return View(positions, lambda at: _by_sign(at[:, 0]), 1, labels, title)


def through_class_means(subject: Subject, points: Matrix, classes: Any) -> View:
    """The rows projected on the plane that best fits the class means, and the model cut by that plane."""
    means = np.array([np.ravel(points[classes == c].mean(axis=0)) for c in np.unique(classes)])
    _, basis, origin = _principal(means if len(means) > 2 else points, 2)
    positions = points @ basis.T - origin @ basis.T

    def evaluate(positions: Floats) -> tuple[Any, Floats]:
        batches = np.array_split(positions, 1 + len(positions) * len(origin) // _FEATURE_VALUES_PER_BATCH)
        winners, margins = zip(*(subject.decide(origin + batch @ basis) for batch in batches), strict=True)
        return np.concatenate(winners), np.concatenate(margins)

    title = f"{points.shape[1]:,} features, projected on the plane of the class means"
    return View(positions, evaluate, len(origin), ("first direction", "second direction"), title, aspect=1.0)


def _principal(points: Matrix, count: int) -> tuple[Floats, Floats, Floats]:
    """The coordinates along up to ``count`` principal directions, those directions, and the mean."""
    mean = np.ravel(points.mean(axis=0))
    # Centring would fill a sparse matrix in. One more direction makes room for the mean instead.
    centred = points if sparse.issparse(points) else points - mean
    directions = randomized_svd(centred, count + 1, random_state=0)[2]
    coordinates = points @ directions.T - mean @ directions.T
    turn = np.linalg.svd(coordinates, full_matrices=False)[2][:count]
    turn = np.pad(turn, ((0, count - len(turn)), (0, 0)))
    return coordinates @ turn.T, turn @ directions, mean
