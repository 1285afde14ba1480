"""How a model and its data are laid on a plane, for `boundary`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from widemargin._arrays import Floats, Matrix
from widemargin.estimators.pipelines import fitted_steps_of, steps_of, threshold_of
from widemargin.estimators.threshold import score_cut

# The grid is evaluated in batches, since all its points at once could take gigabytes with many features.
_FEATURE_VALUES_PER_BATCH = 4_000_000
# A solver stops within a tolerance, so a point this close to the margin counts as on it.
_MARGIN_TOLERANCE = 1e-2


@dataclass(frozen=True)
class View:
    """The positions of the rows and of the support vectors, and the model's value at any position.

    ``evaluate`` maps positions to what `decide` gives. ``cost`` is the number of features behind a position.
    """

    positions: Floats
    supports: Floats
    evaluate: Callable[[Floats], tuple[Any, Floats]]
    cost: int
    labels: tuple[str, str]
    title: str = ""


def has_margin(estimator: Any) -> bool:
    """Whether the loss is a hinge, so that ``|f| = 1`` means something."""
    return type(estimator).__name__ in ("SVC", "NuSVC", "SVCCV", "LinearSVC", "SGDSVC")


def decide(estimator: Any, points: Matrix) -> tuple[Any, Floats]:
    """The index of each point's class, and its functional margin, which is 1 on the dashed lines.

    With one boundary the margin is the signed ``f``, less any threshold. With more it is the smallest lead
    of the class over another, or for one against all its smallest margin in any problem.
    """
    count = len(getattr(estimator, "classes_", "+-"))
    usual = "ovo" if hasattr(estimator, "decision_function_shape") else "ovr"
    scheme = getattr(estimator, "multi_class", usual)
    if count == 2:
        scores = np.ravel(estimator.decision_function(points))
        if threshold_of(estimator) is estimator:
            scores = scores - score_cut(estimator)
        return (scores > 0).astype(int), scores
    winner = (estimator.predict(points)[:, None] == estimator.classes_).argmax(axis=1)
    if not has_margin(estimator):
        return winner, np.zeros(len(winner))
    if scheme == "ovo":
        pairwise = copy.copy(estimator)
        pairwise.decision_function_shape = "ovo"
        scores = pairwise.decision_function(points)
        first, second = np.triu_indices(count, 1)
        leads = np.where(
            first == winner[:, None], scores, np.where(second == winner[:, None], -scores, np.inf)
        )
        return winner, leads.min(axis=1)
    ranked = np.sort(estimator.decision_function(points), axis=1)
    best, second = ranked[:, -1], ranked[:, -2]
    return winner, best - second if scheme == "crammer_singer" else np.minimum(best, -second)


def support_rows(estimator: Any, points: Matrix, y: Any) -> Any:
    """Which of the rows are support vectors. Without a list of them, those on or inside the margin."""
    if threshold_of(estimator) is estimator and len(inside := fitted_steps_of(estimator)) == 1:
        estimator = inside[0]
    if hasattr(estimator, "support_vectors_"):
        probe = np.random.default_rng(0).standard_normal(points.shape[1])
        keys, known = points @ probe, np.sort(estimator.support_vectors_ @ probe)
        slack = 1e-7 * np.std(keys)
        return np.searchsorted(known, keys - slack) < np.searchsorted(known, keys + slack, "right")
    if y is None or not has_margin(estimator):
        return np.zeros(points.shape[0], dtype=bool)
    winner, margin = decide(estimator, points)
    return (estimator.classes_[winner] != y) | (abs(margin) <= 1 + _MARGIN_TOLERANCE)


def transform(model: Any, X: Matrix) -> Matrix:
    """The points that a pipeline's last step sees."""
    for step in steps_of(model)[:-1]:
        X = step.transform(X)
    return sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X, dtype=np.float64)


def as_given(model: Any, X: Floats, supports: Any, heights: Floats, names: Sequence[str]) -> View:
    """Two features are the axes. With one, ``heights`` spreads the points out."""
    estimator, width = steps_of(model)[-1], X.shape[1]
    positions = X if width == 2 else np.column_stack([X, heights])

    def evaluate(positions: Floats) -> tuple[Any, Floats]:
        return decide(estimator, transform(model, positions[:, :width]))

    return View(positions, positions[supports], evaluate, width, (names[0], names[1] if width == 2 else ""))


def along_normal(estimator: Any, points: Matrix, supports: Any) -> View:
    """One boundary, seen edge on: ``f`` across, and up the main direction that is uncorrelated with it."""
    scores = decide(estimator, points)[1]
    sketch = _principal(points, 10)[0]
    centred = scores - scores.mean()
    sketch = sketch - np.outer(centred, centred @ sketch) / (centred @ centred or 1.0)
    positions = np.column_stack([scores, sketch @ np.linalg.svd(sketch, full_matrices=False)[2][0]])
    across = "decision function $f(x)$" + ", less the threshold" * (threshold_of(estimator) is estimator)
    labels = (across, "main direction of the remaining spread")
    title = f"{points.shape[1]:,} features, projected along the boundary"
    return View(
        positions, positions[supports], lambda at: ((at[:, 0] > 0).astype(int), at[:, 0]), 1, labels, title
    )


def through_class_means(estimator: Any, points: Matrix, supports: Any, classes: Any) -> View:
    """The rows projected on the plane that best fits the class means, and the model cut by that plane."""
    means = np.array([np.ravel(points[classes == c].mean(axis=0)) for c in np.unique(classes)])
    _, basis, origin = _principal(means if len(means) > 2 else points, 2)
    positions = points @ basis.T - origin @ basis.T

    def evaluate(positions: Floats) -> tuple[Any, Floats]:
        batches = np.array_split(positions, 1 + len(positions) * len(origin) // _FEATURE_VALUES_PER_BATCH)
        winners, margin_values = zip(
            *(decide(estimator, origin + batch @ basis) for batch in batches), strict=True
        )
        return np.concatenate(winners), np.concatenate(margin_values)

    title = f"{points.shape[1]:,} features, projected on the plane of the class means"
    return View(
        positions, positions[supports], evaluate, len(origin), ("first direction", "second direction"), title
    )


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
