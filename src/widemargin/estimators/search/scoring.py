"""From ``scoring``, in any form that `GridSearchCV` takes, to a fold's scores by name."""

import operator
from collections.abc import Mapping
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, get_scorer

from widemargin._arrays import Floats, Indices
from widemargin._parameters import ARRAY_LIKE
from widemargin.engines.array.values import count, take
from widemargin.engines.qps import offsets_of
from widemargin.models.rules import EachLabel, Rule
from widemargin.problems.problem import Problem
from widemargin.problems.solution import FoldScores

#: The name of a lone metric, as in ``mean_test_score``.
LONE = "score"
RESPONSES = ("predict", "decision_function", "predict_proba", "predict_log_proba")
# These metrics are the mean of a score for each row, which is a function of its prediction and its target.
_ROW_SCORES_OF_CLASSES = {"accuracy": operator.eq}
_ROW_SCORES_OF_TARGETS = {
    "neg_mean_squared_error": lambda predicted, y: -np.square(predicted - y),
    "neg_mean_absolute_error": lambda predicted, y: -np.abs(predicted - y),
}
# The names of the metrics that take a decision function begin with these.
_OF_DECISIONS = ("roc_auc", "average_precision", "top_k")


class Responses:
    """Stands in for a model before a scorer, which then passes positions among the rows of ``X``.

    Each kind of response is computed once, for all the metrics and all parts of the rows. Some may be
    ``known`` from the start.
    """

    def __init__(self, model: Any, X: Any, known: dict[str, Any] | None = None) -> None:
        self.model, self.X, self._known = model, X, dict(known or {})

    def __sklearn_tags__(self) -> Any:
        """scikit-learn 1.6 looks for this method on the class."""
        return self.model.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.model, name)
        if name not in RESPONSES:
            return member

        @wraps(member)
        def respond(rows: Indices) -> Any:
            if name not in self._known:
                self._known[name] = member(self.X)
            return self._known[name][rows]

        return respond


class HeldOutModel:
    """A fold's fit as a scorer sees it. It predicts positions among the fold's held-out rows."""

    def __init__(self, learner: Any, problem: Problem, fit: FoldScores) -> None:
        self.__sklearn_tags__, self.classes_, self._fit = learner.__sklearn_tags__, problem.classes, fit
        self._rule: Rule = EachLabel() if problem.multilabel else Rule()
        if problem.single_label:
            self._rule = learner._rule(len(problem.classes), problem.scheme)

    def decision_function(self, rows: Indices) -> Floats:
        return self._rule.decisions(self._fit.scores(rows))

    def predict(self, rows: Indices) -> Any:
        if self._fit.winners is None:
            answers = self._rule.decide(self._fit.scores(rows))
        elif (unknown := (answers := self._fit.winners[rows]) < 0).any():
            answers[unknown] = self._rule.decide(self._fit.scores(rows[unknown]))
        return self._rule.labels(answers, self.classes_)


class Metric:
    """A scorer. One from `make_scorer`, or by name, needs only a model's responses, and not the model."""

    def __init__(self, estimator: Any, scoring: Any) -> None:
        self.scoring = ("accuracy" if is_classifier(estimator) else "r2") if scoring is None else scoring
        self._scorer = check_scoring(estimator, self.scoring)
        self.needs_model = not isinstance(self._scorer, type(get_scorer("accuracy")))
        name = self.scoring if isinstance(self.scoring, str) else ""
        self.labels_only = bool(name) and not name.startswith(_OF_DECISIONS)
        self.row_score: Any = (
            _ROW_SCORES_OF_CLASSES if is_classifier(estimator) else _ROW_SCORES_OF_TARGETS
        ).get(name)
        if self.needs_model:
            self.takes_weights = "sample_weight" in signature(self._scorer).parameters
        else:
            self.takes_weights = "sample_weight" in self._scorer.get_metadata_routing().score.requests

    def __call__(self, responses: Responses, rows: Indices, y: Any, metadata: dict[str, Any]) -> Any:
        """The score of some of the held-out rows, whose targets and weights are given."""
        weights = metadata.get("sample_weight")
        # scikit-learn's checks of its input would be a third of a small search, so the defaults skip them.
        if self.row_score and y.ndim == 1:
            return np.average(self.row_score(responses.predict(rows), y), weights=weights)
        if self.scoring == "r2" and len(y) > 1 and (variance := _mean_square(y, weights, centre=True)).all():
            return np.mean(1 - _mean_square(y - responses.predict(rows), weights) / variance)
        if self.needs_model:
            return self._scorer(responses.model, take(responses.X, rows), y, **metadata)
        with config_context(skip_parameter_validation=True):
            return self._scorer(responses, rows, y, **metadata)

    def of_folds(self, model: Any, answers: dict[str, Any], y: Any, sizes: Indices) -> Floats:
        """The scores of folds of these ``sizes``, whose rows lie end to end, under several sets of fits.

        ``answers`` has each method's, with a row for each set. So has the result.
        """
        starts, predicted = offsets_of(sizes), answers["predict"]
        if self.row_score and y.ndim == 1 and sizes.all():
            return np.asarray(
                np.add.reduceat(self.row_score(predicted, y), starts[:-1], 1, np.float64) / sizes
            )
        scores, folds = np.empty((len(predicted), len(sizes))), np.split(np.arange(len(y)), starts[1:-1])
        for index, own in enumerate(scores):
            responses = Responses(model, None, {method: values[index] for method, values in answers.items()})
            own[:] = [self(responses, rows, y[rows], {}) for rows in folds]
        return scores


def _is_of_each_row(metadata: Any, n_rows: int) -> bool:
    return ARRAY_LIKE.holds(metadata) and not isinstance(metadata, Mapping) and count(metadata) == n_rows


def _mean_square(values: Floats, weights: Floats | None, centre: bool = False) -> Floats:
    if centre:
        values = values - np.average(values, axis=0, weights=weights)
    return np.asarray(np.average(values**2, axis=0, weights=weights))


def named_scorers(scoring: Any) -> dict[str, Any]:
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    return scoring if isinstance(scoring, dict) else {LONE: scoring}


class Scoring:
    """The metrics of a search. The one that ``refit`` names, or else the first, leads it."""

    def __init__(self, estimator: Any, scoring: Any, refit: Any) -> None:
        self._refit = refit
        #: Whether there are several metrics, or one in the form of several. A function's first call tells.
        self.several = isinstance(scoring, list | tuple | set | dict)
        if self.several:
            check_scoring(estimator, scoring)  # for its errors
        self._metrics = {name: Metric(estimator, metric) for name, metric in named_scorers(scoring).items()}
        self._name(list(self._metrics))

    def supply(self, y: Any, weights: Floats | None, routed: dict[str, dict[str, Any]]) -> None:
        """Of all the rows. A metric gets the ``weights``, unless it has its own metadata in ``routed``."""
        self._y, self._metadata = y, {}
        for name, metric in self._metrics.items():
            usual = {"sample_weight": weights} if weights is not None and metric.takes_weights else {}
            self._metadata[name] = {
                key: np.asarray(value) if _is_of_each_row(value, len(y)) else value
                for key, value in routed.get(name, usual).items()
            }

    def _name(self, names: list[str]) -> None:
        refit = self._refit
        if self.several and refit and not callable(refit) and refit not in names:
            raise ValueError(
                f"With several metrics, refit must name the one to choose by ({', '.join(names)}), or be a "
                f"function or False. It is {refit!r}."
            )
        self.names, self.leading = names, refit if refit in names else names[0]

    @property
    def needs_model(self) -> bool:
        return any(metric.needs_model for metric in self._metrics.values())

    @property
    def labels_only(self) -> bool:
        return all(metric.labels_only for metric in self._metrics.values())

    @property
    def is_accuracy(self) -> bool:
        return self.leading in self._metrics and self._metrics[self.leading].scoring == "accuracy"

    def of_rows(self, responses: Responses) -> dict[str, Floats]:
        """Each row's own score, under the metrics that have one."""
        scores = {name: metric.row_score for name, metric in self._metrics.items() if self._y.ndim == 1}
        return {
            name: 1.0 * score(responses.predict(slice(None)), self._y)
            for name, score in scores.items()
            if score
        }

    def __call__(
        self, responses: Responses, test: Indices, rows: Indices, only_leading: bool = False
    ) -> dict[str, float]:
        """``test`` are the held-out rows, and ``rows`` are the positions among them to score."""
        chosen, scores = test[rows], {}
        for name in [self.leading] if only_leading and self.leading in self._metrics else self._metrics:
            metadata = {
                key: value[chosen] if _is_of_each_row(value, len(self._y)) else value
                for key, value in self._metadata[name].items()
            }
            if np.any(metadata.get("sample_weight", 1)):
                scores[name] = self._metrics[name](responses, rows, self._y[chosen], metadata)
        if isinstance(scores.get(LONE), dict) and len(self._metrics) == 1:
            scores, self.several = scores[LONE], True
            self._name(list(scores))
        return {name: float(score) for name, score in scores.items()}
