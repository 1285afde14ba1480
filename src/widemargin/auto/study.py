"""The rows to learn from, with all that fitting and scoring learners on them needs."""

import time
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from widemargin._arrays import Indices
from widemargin.auto.folds import Splitter
from widemargin.auto.machines.copies import originals
from widemargin.auto.metrics import METRICS
from widemargin.auto.observer import Advance, Observer
from widemargin.auto.pipeline import build_pipeline, choose_learner
from widemargin.auto.plan import Plan
from widemargin.auto.scorer import OUTLIER_CLASSES, Predictions, Scorer
from widemargin.auto.threshold import Threshold
from widemargin.auto.time_limit import SCORED_FIT_SHARE, TimeLimit
from widemargin.estimators.class_scores import by_class, class_scores
from widemargin.estimators.search.sharing import Run
from widemargin.estimators.search.splits import Splits, fold_sizes, held_out_rows
from widemargin.io.data import read_data
from widemargin.io.dataset import Dataset
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.streams import PathLike, source_name
from widemargin.model_selection.validator import Validator
from widemargin.native.deadline import check_deadline, until


class Study:
    """Reads the data, and chooses the learner and the score. ``source`` is what messages call the data."""

    def __init__(self, data: PathLike | Dataset, plan: Plan, observer: Observer) -> None:
        self.plan, self.observer, self.source = plan, observer, "The data"
        if not isinstance(data, Dataset):
            self.source, labelled = source_name(data), not plan.novelty or plan.label is not None
            data = read_data(data, plan.label, labelled=labelled, _aside=plan.fold_columns, **plan.reading)
        elif plan.label is not None or plan.fold_columns:
            raise ValueError(
                "label, group and time name columns of a file, so pass its path and not a Dataset."
            )
        for note in data.notes:
            observer.note(note)
        self.data, self.splitter = data, Splitter(plan, data)
        self.learner = choose_learner(data, self.source, plan, observer)
        self.pipeline = build_pipeline(data, self.learner, plan, plan.settings)
        y, metric, classes = None if plan.novelty else data.y, plan.metric, None
        if y is None:
            classes = OUTLIER_CLASSES
        elif is_classifier(self.pipeline):
            classes = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
            if plan.threshold is not None:
                metric = metric or METRICS["balanced_accuracy"]
        self.scorer = Scorer.of(self.pipeline, classes, y, metric, plan.positive)
        self.threshold = Threshold.of(plan.threshold, self.pipeline, y, self.scorer)

    @property
    def keeps_errors(self) -> bool:
        """Whether the folds supply the model's intervals or sets. Its own errors ignore groups and times."""
        return bool(self.learner.automatic and self.plan.fold_columns)

    @cached_property
    def prepared(self) -> Any:
        """The preprocessing, fitted to all the rows. For an automatic learner it only reads the columns."""
        step = Preprocessor(None, self.data.layout) if self.learner.automatic else clone(self.pipeline[0])
        return step.fit(self.data.X)

    @cached_property
    def limit(self) -> TimeLimit:
        """Set by the first step, since reading is never cut short."""
        return TimeLimit.since(self.plan.started, self.plan.max_time)

    @cached_property
    def folds(self) -> Splits:
        return self.splitter.split(is_classifier(self.pipeline), self.splitter.count, self.copies)

    @cached_property
    def copies(self) -> Indices | None:
        """A number from 0 for each row, which its copies share. None if shuffled folds have none to heed."""
        if self.plan.fold_columns or self.plan.each_alone:
            return None
        X, y = self.data.X, self.data.y
        numbers, columns = self.prepared._columns(X) if X.dtype == object else (X, [])
        codes = np.unique(y, axis=0 if y.ndim > 1 else None, return_inverse=True)[1].ravel()
        firsts = originals(numbers, columns, codes, is_classifier(self.pipeline) and y.ndim == 1)
        distinct, copies = np.unique(firsts, return_inverse=True)
        if len(distinct) == len(y):
            return None
        self.observer.note(
            f"{len(y) - len(distinct):,} of the {len(y):,} rows are copies of others, so the folds keep a "
            "row and its copies together."
        )
        return copies

    def on(self, rows: Indices, observer: Observer) -> "Study":
        """A study that knows only these rows, with folds and a pipeline of its own."""
        part = copy(self)
        for name in ("prepared", "folds"):
            vars(part).pop(name, None)
        part.data = replace(self.data, X=self.data.X[rows], y=self.data.y[rows])
        part.copies = None if self.copies is None else np.unique(self.copies[rows], return_inverse=True)[1]
        part.splitter, part.observer = self.splitter.on(rows), observer
        part.pipeline = build_pipeline(part.data, self.learner, self.plan, self.plan.settings)
        if self.threshold and self.plan.threshold == "tune":
            part.threshold = replace(self.threshold, value=None)
        return part

    def tune_threshold(self, limit: TimeLimit) -> Predictions | None:
        """Place a threshold that was left open, and return predictions whose cuts they had no say in."""
        if self.threshold is None or self.threshold.value is not None:
            return None
        with self.observer.stage("Cross-validating") as advance:
            found = self.cross_predict(self.pipeline, limit, advance)
        self.threshold, found = self.threshold.tuned(found, in_order=self.plan.time is not None)
        return found

    def fit_rows(self, model: Pipeline, rows: Indices | None = None) -> None:
        """Probabilities are calibrated on folds that keep to the groups and the times."""
        X, y, splitter = self.data.X, self.data.y, self.splitter
        if rows is not None:
            X, y, splitter = X[rows], y[rows], splitter.on(rows)
        options = {}
        if self.plan.fold_columns and model[-1].get_params().get("probability"):
            options["folds"] = splitter.for_calibration()
        model[-1].fit(X if len(model) == 1 else model[0].fit_transform(X, y), y, **options)

    def cross_predict(
        self, model: Pipeline, limit: TimeLimit, advance: Advance, chosen: Sequence[int] = ()
    ) -> Predictions:
        """Predictions of held-out rows, in all the folds or the ``chosen``, while time lasts."""
        X, y, classes = self.data.X, self.data.y, self.scorer.classes
        chosen = chosen or range(len(self.folds))
        # Preprocessing that is learnt from the rows makes every fold of leave-one-out a problem of its own.
        as_given = self.plan.each_alone and _leaves_rows_alone(model[0], X)
        if as_given and (shared := self.shared_predictions(model, [np.arange(len(y))])):
            return shared[0]
        scored = (
            self.scorer.ranks or self.threshold is not None or (self.keeps_errors and is_classifier(model))
        )
        labels, start = np.empty(y.shape, y.dtype if is_classifier(model) else float), time.perf_counter()
        scores: Any = np.full((len(y), len(classes)), np.nan) if scored else None
        places, fit_seconds = np.full(len(y), -1), SCORED_FIT_SHARE * limit.left()
        with warnings.catch_warnings(record=True) as caught, until(limit.end):
            for done, place in enumerate(chosen, 1):
                train, held_out = self.folds[place]
                check_deadline()
                if is_classifier(model) and y.ndim == 1 and len(np.unique(y[train])) == 1:
                    labels[held_out] = y[train[0]]
                else:
                    fitted, end = clone(model), min(time.perf_counter() + fit_seconds, limit.end)
                    with TimeLimit(limit.seconds, end).as_max_time(fitted[-1]):
                        self.fit_rows(fitted, train)
                    labels[held_out] = fitted.predict(X[held_out])
                    if scored:
                        cells = np.ix_(held_out, np.searchsorted(classes, fitted.classes_))
                        scores[cells] = class_scores(fitted, X[held_out])
                places[held_out] = place
                advance(done / len(chosen))
                if (time.perf_counter() - start) / done > limit.left():
                    break
        # Every fold tends to warn of the same thing.
        for warning in caught[:1]:
            warnings.warn(f"In cross-validation: {warning.message}", warning.category, stacklevel=1)
        if not (rows := places >= 0).any():
            raise ValueError(f"{limit} left no time for one fold.")
        return Predictions(
            y[rows], labels[rows], scores[rows] if scored else None, places[rows], self.plan.each_alone
        )

    def shared_predictions(self, model: Pipeline, orders: list[Indices]) -> list[Predictions]:
        """`cross_predict` for the labels in each of these orders. Empty unless all the fits are shared."""
        X, y, scored = self.data.X, self.data.y, self.scorer.ranks or self.threshold is not None
        # A shared fit has no result until it ends.
        if self.limit.seconds is not None or getattr(model[-1], "decision_function_shape", "") == "ovo":
            return []
        model = model[-1] if _leaves_rows_alone(model[0], X) else model
        runs = [Run(order, self.folds) for order in orders]
        known, sound = Validator(model, X, y, None, None, varied="targets").answers(X, runs, not scored)
        if not sound.all():
            return []
        rows, places = held_out_rows(self.folds), np.arange(len(self.folds)).repeat(fold_sizes(self.folds))
        labels = np.split(known["predict"][0], len(orders))
        scores = (
            np.split(by_class(known["decision_function"][0]), len(orders)) if scored else [None] * len(orders)
        )
        return [
            Predictions(y[order[rows]], own_labels, own_scores, places, self.plan.each_alone)
            for order, own_labels, own_scores in zip(orders, labels, scores, strict=True)
        ]


def _leaves_rows_alone(step: Any, X: Any) -> bool:
    """Whether this preprocessing neither scales, fills nor encodes anything."""
    plain = (
        isinstance(step, Preprocessor) and step.scale is None and (step.layout or {}).get("format") != "table"
    )
    return plain and (sparse.issparse(X) or not np.isnan(X).any())
