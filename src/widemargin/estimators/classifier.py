"""What all the classifiers share: their training labels, the weights of classes, and how they predict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.array.values import take
from widemargin.estimators.inputs import checked_targets, checked_weights, encoded_labels
from widemargin.models.votes import NEVER


def weigh_classes(class_weight: Any, classes: Any, codes: Indices, weights: Floats) -> Floats:
    """Each class's factor. ``codes`` are the points' positions in ``classes``."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        totals = np.bincount(codes, weights, len(classes))
        mean = totals.sum() / np.count_nonzero(totals)
        return np.asarray(np.divide(mean, totals, out=np.ones(len(classes)), where=totals > 0))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, not {class_weight}.")
    return np.asarray(factors)


@dataclass(frozen=True, eq=False)
class Labels:
    """The training points that have weight, and the classes that have such points.

    Attributes
    ----------
    classes
        Every class in ``y``.
    present, class_weights
        The positions in ``classes`` of those that take part, and their weights.
    rows, codes, weights
        The points that take part, each one's position in ``present``, and its sample weight.
    n_points
        How many were given.
    """

    classes: Any
    present: Indices
    class_weights: Floats
    rows: Indices
    codes: Indices
    weights: Floats
    n_points: int

    @staticmethod
    def of(
        estimator: Any, y: Any, n_points: int, sample_weight: Any = None, class_weight: Any = None
    ) -> "Labels":
        y = checked_targets(estimator, y, n_points)
        classes, codes = encoded_labels(y)
        weights = checked_weights(sample_weight, n_points)
        class_weights = weigh_classes(class_weight, classes, codes, weights)
        totals = np.bincount(codes, weights, len(classes))
        present = np.flatnonzero((totals > 0) & (class_weights > 0))
        if len(present) < 2:
            found = f"only one class: {classes[present].tolist()[0]!r}" if len(present) else "no class"
            weighed = " (the others have no weight)" if len(classes) > 1 else ""
            raise ValueError(
                f"{type(estimator).__name__} needs samples of at least 2 classes in the data, but the data "
                f"contains {found}{weighed}."
            )
        rows = np.arange(n_points)
        if len(present) < len(classes) or not weights.all():
            rows = np.flatnonzero((weights > 0) & (class_weights[codes] > 0))
            codes, weights = np.searchsorted(present, codes[rows]), weights[rows]
        return Labels(classes, present, class_weights[present], rows, codes, weights, n_points)

    @property
    def n_problems(self) -> int:
        """Of one class against all the others. Two classes make one."""
        return 1 if len(self.present) == 2 else len(self.present)

    def signs(self, problem: int) -> Floats:
        return np.where(self.codes == (1 if self.n_problems == 1 else problem), 1.0, -1.0)

    def costs(self, C: float) -> Floats:
        """``C_i``: ``C`` times the class's weight times the point's."""
        return np.asarray(C * self.class_weights[self.codes] * self.weights)

    def points(self, X: Matrix) -> Matrix:
        return X if len(self.rows) == self.n_points else take(X, self.rows)

    def per_class(self, coef: Matrix, intercept: Floats, share: float = 1.0) -> tuple[Matrix, Floats]:
        """From one row a problem to one row a class. A class that took no part never wins.

        If only two of several took part, each gets ``share`` of their one score, with its own sign.
        """
        if len(self.present) == len(self.classes):
            return coef, intercept
        spread = np.zeros((len(self.classes), len(intercept)))
        spread[self.present] = [[-share], [share]] if len(intercept) == 1 else np.eye(len(intercept))
        spread_coef = sparse.csr_array(spread) @ coef
        return spread_coef, np.where(spread.any(axis=1), spread @ intercept, NEVER)


class Classifier(ClassifierMixin, BaseEstimator):
    """Predicts the class with the highest score. Two classes have one score, positive for the second."""

    classes_: Any

    def _scores(self, X: Matrix) -> Floats:
        """Checks the points, and gives one column a score."""
        raise NotImplementedError

    def _from_scores(self, X: Any, convert: Callable[[Any, Floats], Any], width: int = 0) -> Any:
        """``convert(self, scores)``, of scores with a row for each function and a column for each point."""
        if "classes_" not in vars(self):
            check_is_fitted(self, "classes_")
        return convert(self, self._scores(X).T)

    def decision_function(self, X: Matrix) -> Any:
        """The scores ``f(x)``: a vector for two classes, positive for ``classes_[1]``.

        With more there is a column for each class, or with ``decision_function_shape="ovo"`` for each pair.
        """
        return self._from_scores(X, type(self)._decisions)

    def _decisions(self, scores: Floats) -> Floats:
        return np.asarray(scores[0] if len(scores) == 1 else scores.T)

    def predict(self, X: Matrix) -> Any:
        """The class with the highest score for each row. A tie goes to the first."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _codes(self, y: Any, n_points: int) -> Indices:
        """The positions in ``classes_`` of more labels."""
        y = checked_targets(self, y, n_points)
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(
                f"y has the label {y[~known].tolist()[0]!r}, which is not among the classes "
                f"{self.classes_.tolist()}."
            )
        return np.asarray(np.searchsorted(self.classes_, y), dtype=np.int64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
