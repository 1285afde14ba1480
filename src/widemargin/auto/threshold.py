"""``--threshold``: the score at which the positive one of two classes is predicted."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.pipeline import Pipeline

from widemargin._arrays import Floats
from widemargin.auto.learners import has_probabilities
from widemargin.auto.scorer import Predictions, Scorer
from widemargin.estimators.threshold import with_threshold

# A ranking does not change with the threshold, so the most similar metric of labels is tuned instead.
_LABEL_METRIC_FOR_RANKING = {"roc_auc": "balanced_accuracy", "average_precision": "f1"}


@dataclass(frozen=True)
class Threshold:
    """``value`` is None until it is tuned. It is a probability if the model has them."""

    value: float | None
    on_probability: bool
    scorer: Scorer

    @staticmethod
    def of(asked: float | str | None, model: Pipeline, y: Any, scorer: Scorer) -> "Threshold | None":
        """From what the user gave, for a classifier that is about to be fitted to ``y``."""
        if asked is None:
            return None
        if scorer.classes is None or y.ndim > 1 or len(scorer.classes) != 2:
            found = "is a quantity" if scorer.classes is None else f"has {len(scorer.classes):,}"
            found = "is a list" if y.ndim > 1 else found
            raise ValueError(f"--threshold is the cut between two classes, and the label {found}.")
        on_probability = has_probabilities(model)
        try:
            value = None if asked == "tune" else float(asked)
        except ValueError:
            value = math.nan
        if value is not None and not math.isfinite(value):
            raise ValueError(f'--threshold takes a number or "tune", not "{asked}".')
        if value is not None and on_probability and not 0 < value < 1:
            raise ValueError("This model has probabilities, so --threshold must be between 0 and 1.")
        name = scorer.metric.name
        return Threshold(value, on_probability, scorer.using(_LABEL_METRIC_FOR_RANKING.get(name, name)))

    def around(self, model: Pipeline) -> Pipeline:
        """The fitted model, predicting by this threshold."""
        assert self.value is not None
        positive = self.scorer.classes.tolist()[self.scorer.positive]
        learner = with_threshold(model[-1], self.value, positive, self.on_probability)
        return Pipeline([*model.steps[:-1], (model.steps[-1][0], learner)])

    def applied(self, found: Predictions) -> Predictions:
        """The predictions at this threshold. They stay as they are if it has not been placed."""
        return found if self.value is None else self._relabelled(found, np.full(len(found.y), self.value))

    def tuned(self, found: Predictions, in_order: bool) -> tuple["Threshold", Predictions]:
        """The best threshold on held-out scores, and predictions that do not flatter it.

        Each fold's come from the best threshold on the other folds, or only the earlier ones if ``in_order``.
        """
        assert found.scores is not None
        assert found.folds is not None
        truth, scores = (part[:, self.scorer.positive] for part in (self.scorer.truth(found.y), found.scores))
        if math.isnan(best := self._best(truth, scores)):
            raise ValueError(
                "--threshold tune needs both classes in the held-out rows and in their training."
            )
        cuts = np.empty(len(scores))
        for fold in np.unique(found.folds):
            others = found.folds < fold if in_order else found.folds != fold
            cuts[found.folds == fold] = self._best(truth[others], scores[others])
        return replace(self, value=best), self._relabelled(found, cuts)

    def _best(self, truth: Any, scores: Floats) -> float:
        """Midway between two scores. NaN if the rows that have scores are not of both classes."""
        truth, scores = truth[~np.isnan(scores)], scores[~np.isnan(scores)]
        if truth.all() or not truth.any():
            return math.nan
        false_rate, true_rate, cuts = (part[1:] for part in roc_curve(truth, scores, drop_intermediate=False))
        actual = np.array([(~truth).sum(), truth.sum()])
        right = np.column_stack([1 - false_rate, true_rate]) * actual
        chosen = right + (actual - right)[:, ::-1]
        order = [0, 1] if self.scorer.positive else [1, 0]
        best = self.scorer.of_counts(right[:, order], actual[order], chosen[:, order]).argmax()
        return float(cuts[best : best + 2].mean())

    def _relabelled(self, found: Predictions, cuts: Floats) -> Predictions:
        """A row without a score or a cut keeps its label."""
        assert found.scores is not None
        unknown = np.isnan(found.scores[:, 0] + cuts)
        return replace(
            found, labels=np.where(unknown, found.labels, self.scorer.labels_at(found.scores, cuts))
        )
