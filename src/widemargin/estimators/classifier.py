"""What the classifiers with one score a class have in common: their training labels, and how they predict."""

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
from widemargin.problems.reductions import NEVER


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
        totals = np.bincount(codes, weights, len(classes))
        class_weights = np.ones(len(classes))
        if class_weight == "balanced":
            np.divide(totals.sum() / np.count_nonzero(totals), totals, out=class_weights, where=totals > 0)
        elif class_weight is not None:
            class_weights = compute_class_weight(class_weight, classes=classes, y=y)
            if not (np.isfinite(class_weights) & (class_weights >= 0)).all():
                raise ValueError(f"class_weight must be finite and at least 0, not {class_weight}.")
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

    def decision_function(self, X: Matrix) -> Floats:
        """The scores ``f(x)``: of shape (n_samples,) for two classes, and (n_samples, n_classes) for more."""
        check_is_fitted(self, "classes_")
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Matrix) -> Any:
        """The class with the highest score for each row. A tie goes to the first."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _codes(self, y: Any, n_points: int) -> Indices:
        """The positions in ``classes_`` of more labels."""
        given, codes = encoded_labels(checked_targets(self, y, n_points))
        positions = {label: position for position, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in given.tolist() if label not in positions]:
            raise ValueError(
                f"y has the labels {unknown}, which are not among the classes {list(positions)}."
            )
        return np.array([positions[label] for label in given.tolist()], dtype=np.int64)[codes]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
