"""What the search of ``train --tune`` maximises, and the folds on which that can be measured."""

from dataclasses import dataclass
from typing import Any

from sklearn.metrics import make_scorer

from widemargin.auto.folds import Folds
from widemargin.auto.observer import Observer
from widemargin.auto.scorer import Scorer
from widemargin.auto.threshold import Threshold
from widemargin.estimators.class_scores import by_class


@dataclass(frozen=True)
class Goal:
    """``cut`` is a threshold on decision values, if the labels come from one."""

    scorer: Scorer
    cut: float | None = None

    @staticmethod
    def of(scorer: Scorer, threshold: Threshold | None) -> "Goal":
        """A threshold that is tuned, or is a probability, is placed after the search, which only ranks."""
        if threshold is None or scorer.ranks:
            return Goal(scorer)
        if threshold.value is not None and not threshold.on_probability:
            return Goal(scorer, threshold.value)
        return Goal(scorer.using("average_precision" if scorer.metric.name == "f1" else "roc_auc"))

    def scoring(self) -> Any:
        """As scikit-learn takes it. None is the estimator's own score."""
        if self.scorer.ranks or self.cut is not None:
            return make_scorer(self._of_scores, response_method="decision_function")
        return None if self.scorer.metric.name in ("accuracy", "r2") else make_scorer(self.scorer.gain)

    def _of_scores(self, y: Any, scores: Any) -> float:
        scorer, scores = self.scorer, by_class(scores)
        if self.cut is None:
            return scorer.gain(y, scores)
        return scorer.gain(y, scorer.labels_at(scores, self.cut))

    def usable(self, folds: Folds, y: Any, observer: Observer) -> Folds:
        """The folds that can be fitted and scored. By group or by time, some may lack a class."""
        if self.scorer.classes is None or y.ndim > 1:
            return folds
        trained = len(self.scorer.classes) if self.scorer.ranks else 2
        held = 1 if self.scorer.metric.name == "accuracy" else 2
        kept = [fold for fold in folds if len(set(y[fold[0]])) >= trained and len(set(y[fold[1]])) >= held]
        if not kept:
            raise ValueError(
                "--tune needs a fold with the classes among both its training and held-out rows."
            )
        if len(kept) < len(folds):
            observer.note(f"The search uses {len(kept)} of the {len(folds)} folds. The others lack a class.")
        return kept
