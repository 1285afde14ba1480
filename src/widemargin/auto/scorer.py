"""A model's predictions, and the value of a metric on them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin._arrays import Floats, Indices
from widemargin.auto.metrics import METRICS, Metric
from widemargin.estimators.class_scores import class_scores, rare_class
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.estimators.threshold import rule_of
from widemargin.io.phrases import label_texts, listing, quote

#: What a one-class model predicts for an outlier, and for a normal row.
OUTLIER_CLASSES = np.array([-1, 1])


@dataclass(frozen=True, eq=False)
class Predictions:
    """Rows' true labels ``y`` and predicted ``labels``.

    ``scores`` has a column for each class, with NaN where a fold's model never saw the class. ``folds`` is
    each row's fold, if the rows were predicted by several models. Scores are ``pooled`` over the folds of
    leave-one-out, each of which may have rows of only one class.
    """

    y: Any
    labels: Any
    scores: Floats | None = None
    folds: Indices | None = None
    pooled: bool = False

    @staticmethod
    def joined(parts: list["Predictions"]) -> "Predictions":
        fields = zip(*((part.y, part.labels, part.scores, part.folds) for part in parts), strict=True)
        arrays: Any = [None if field[0] is None else np.concatenate(field) for field in fields]
        return Predictions(*arrays)


@dataclass(frozen=True, eq=False)
class Scorer:
    """A metric, and the classes that it is taken over.

    Attributes
    ----------
    classes
        The model's, or None for a regressor.
    focus
        The position in ``classes`` of the one whose recall and precision are reported, or None. Of two
        classes, it is the positive one.
    quantile
        The one that the pinball loss rewards.
    """

    metric: Metric
    classes: Any = None
    focus: int | None = None
    quantile: float = 0.5

    @staticmethod
    def of(model: Any, classes: Any, y: Any, metric: Metric | None, positive: Any) -> "Scorer":
        """For a model that is fitted, or is about to be fitted to ``y``.

        A model that gives up accuracy to find a rare class is judged by balanced accuracy, by default.
        """
        if metric and (metric.needs == "values") != is_regressor(model):
            suitable = [name for name in METRICS if (METRICS[name].needs == "values") == is_regressor(model)]
            kind = "a regressor" if is_regressor(model) else "a classifier"
            raise ValueError(f"--scoring {metric.name} is not for {kind}. Choose from {', '.join(suitable)}.")
        if is_regressor(model):
            if positive is not None:
                raise ValueError("--positive names a class, and a regressor has none.")
            if quantile := getattr(fitted_steps_of(model)[-1], "quantile", None):
                return Scorer(metric or METRICS["pinball"], quantile=quantile)
            return Scorer(metric or METRICS["r2"])
        wrapper = threshold_of(model)
        weighted = wrapper is not None or fitted_steps_of(model)[-1].get_params().get("class_weight")
        if y is not None and y.ndim > 1:
            if positive is not None:
                raise ValueError("--positive names one class, and this data has several labels a row.")
            return Scorer(metric or METRICS["f1_macro" if weighted else "f1_micro"], classes)
        scorer = Scorer(metric or METRICS["balanced_accuracy" if weighted else "accuracy"], classes)
        if positive is None and wrapper is not None:
            positive = rule_of(wrapper)[1]
        if positive is None:
            return scorer.focused(y)
        positive, names = label_texts([positive])[0], label_texts(classes).tolist()
        if positive not in names:
            raise ValueError(
                f"--positive must be one of the classes, {listing(names)}, not {quote(positive)}."
            )
        return replace(scorer, focus=names.index(positive))

    def focused(self, y: Any) -> "Scorer":
        """With the rare class of ``y`` as its focus, unless it has one or the classes are even."""
        if self.focus is not None or y is None or y.ndim > 1:
            return self
        return replace(self, focus=rare_class(self.truth(y).sum(axis=0)))

    def using(self, name: str) -> "Scorer":
        return replace(self, metric=METRICS[name])

    @property
    def positive(self) -> int:
        """The position of the positive one of two classes."""
        return 1 if self.focus is None else self.focus

    @property
    def ranks(self) -> bool:
        """Whether the metric needs scores, and not labels."""
        return self.metric.needs == "scores"

    def response(self, model: Any, X: Any) -> Any:
        """What the metric needs of a fitted model."""
        return class_scores(model, X) if self.ranks else model.predict(X)

    def labels_at(self, scores: Floats, threshold: Any) -> Any:
        """Of two classes, the positive one where its score reaches the threshold."""
        return self.classes[np.where(scores[:, self.positive] >= threshold, self.positive, 1 - self.positive)]

    def gain(self, y: Any, response: Any) -> float:
        """The metric of a `response`, with the sign that makes more better."""
        found = Predictions(y, None, response) if self.ranks else Predictions(y, response)
        return self.metric.sign * self.value(found)

    def value(self, found: Predictions) -> float:
        """Labels are pooled over the folds. Scores are not: each fold's model has a scale of its own."""
        if self.metric.name == "pinball":
            misses = found.y - found.labels
            return float(np.mean(misses * (self.quantile - (misses < 0))))
        if self.metric.needs == "values":
            return regression_scores(found.y, found.labels)[self.metric.name]
        if self.ranks:
            assert found.scores is not None
            folds = np.zeros(len(found.y)) if found.folds is None or found.pooled else found.folds
            return _mean([self._ranking(found.y[folds == f], found.scores[folds == f]) for f in set(folds)])
        if found.y.ndim > 1 and self.metric.name == "accuracy":
            return float((found.y == found.labels).all(axis=1).mean())
        return float(self.of_counts(*self.counts(found), several=found.y.ndim > 1))

    def truth(self, y: Any) -> Any:
        """Whether each row is of each class. Several labels a row are in that form already."""
        return y.astype(bool) if y.ndim > 1 else np.equal.outer(self._codes(y), np.arange(len(self.classes)))

    def counts(self, found: Predictions) -> tuple[Any, Any, Any]:
        """For each class, its rows that were found, all its rows, and the rows that were put into it.

        Labels that the model lacks count as one more class.
        """
        if found.y.ndim > 1:
            return (found.y * found.labels).sum(axis=0), found.y.sum(axis=0), found.labels.sum(axis=0)
        y, labels, size = self._codes(found.y), self._codes(found.labels), len(self.classes) + 1
        right, actual, chosen = (np.bincount(codes, minlength=size) for codes in (y[y == labels], y, labels))
        return right, actual, chosen

    def of_counts(self, right: Any, actual: Any, chosen: Any, several: bool = False) -> Any:
        """The metric from `counts`. Axes before the last may hold those of many classifiers."""
        name = self.metric.name
        if name == "accuracy":
            return right.sum(axis=-1) / actual.sum(axis=-1)
        if name == "balanced_accuracy":
            return (right / np.maximum(actual, 1)).sum(axis=-1) / np.count_nonzero(actual, axis=-1)
        if name == "f1_micro":
            return 2 * right.sum(axis=-1) / np.maximum((actual + chosen).sum(axis=-1), 1)
        f1 = 2 * right / np.maximum(actual + chosen, 1)
        if name == "f1" and len(self.classes) == 2 and not several:
            return f1[..., self.positive]
        return f1.sum(axis=-1) / np.maximum(np.count_nonzero(actual + chosen, axis=-1), 1)

    def _codes(self, labels: Any) -> Indices:
        places = {name: place for place, name in enumerate(label_texts(self.classes))}
        distinct, inverse = np.unique(labels, return_inverse=True)
        return np.array([places.get(name, len(places)) for name in label_texts(distinct)])[inverse]

    def _ranking(self, y: Any, scores: Floats) -> float:
        """Of the positive class against the other, or the mean over the classes of each against the rest."""
        # This import takes a tenth of a second, which most predictions and scores need not wait for.
        from sklearn.metrics import average_precision_score, roc_auc_score

        measure = roc_auc_score if self.metric.name == "roc_auc" else average_precision_score
        truth = self.truth(y)
        columns = [self.positive] if len(self.classes) == 2 and y.ndim == 1 else range(len(self.classes))
        usable = (c for c in columns if 0 < truth[:, c].sum() < len(y) and not np.isnan(scores[:, c]).any())
        return _mean([measure(truth[:, c], scores[:, c]) for c in usable])


def classes_of(fitted: Any) -> Any:
    """What the model chooses among, or None for a regressor."""
    return fitted.classes_ if is_classifier(fitted) else None if is_regressor(fitted) else OUTLIER_CLASSES


def _mean(values: list[float]) -> float:
    """Of those that are defined."""
    defined = [value for value in values if not math.isnan(value)]
    return float(np.mean(defined)) if defined else math.nan


def regression_scores(y: Floats, predicted: Floats) -> dict[str, float]:
    """``error`` is the share of the variance left unexplained."""
    residuals = y - predicted
    mse, variance = float(np.mean(residuals**2)), float(np.var(y))
    error = mse / variance if variance else float(mse > 0)
    mae = float(np.mean(abs(residuals)))
    return {"error": error, "rmse": math.sqrt(mse), "mse": mse, "mae": mae, "r2": 1 - error}
