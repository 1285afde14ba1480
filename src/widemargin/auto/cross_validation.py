"""Predictions of each row by a model, preprocessing and all, that never saw it."""

import time
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from widemargin.auto.folds import Folds
from widemargin.auto.observer import Advance
from widemargin.auto.scorer import Predictions, classes_in
from widemargin.auto.time_limit import SCORED_FIT_SHARE, TimeLimit
from widemargin.estimators.class_scores import class_scores
from widemargin.io.dataset import Dataset
from widemargin.native.deadline import check_deadline, until


def cross_predict(
    model: Pipeline, data: Dataset, folds: Folds, advance: Advance, limit: TimeLimit, scored: bool
) -> Predictions:
    """The predictions of the folds that there was time for, with scores if ``scored``."""
    y, classes, start = data.y, classes_in(data.y), time.perf_counter()
    labels = np.empty(y.shape, y.dtype if is_classifier(model) else float)
    scores: Any = np.full((len(y), len(classes)), np.nan) if scored else None
    places, fit_seconds = np.full(len(y), -1), SCORED_FIT_SHARE * limit.left()
    with warnings.catch_warnings(record=True) as caught, until(limit.end):
        for place, (train, held_out) in enumerate(folds):
            check_deadline()
            if is_classifier(model) and y.ndim == 1 and len(np.unique(y[train])) == 1:
                labels[held_out] = y[train[0]]
            else:
                fitted, end = clone(model), min(time.perf_counter() + fit_seconds, limit.end)
                with TimeLimit(limit.seconds, end).as_max_time(fitted[-1]):
                    fitted.fit(data.X[train], y[train])
                labels[held_out] = fitted.predict(data.X[held_out])
                if scored:
                    cells = np.ix_(held_out, np.searchsorted(classes, fitted.classes_))
                    scores[cells] = class_scores(fitted, data.X[held_out])
            places[held_out] = place
            advance((place + 1) / len(folds))
            if (time.perf_counter() - start) / (place + 1) > limit.left():
                break
    # Every fold tends to warn of the same thing.
    for warning in caught[:1]:
        warnings.warn(f"In cross-validation: {warning.message}", warning.category, stacklevel=1)
    if not (rows := places >= 0).any():
        raise ValueError(f"{limit} left no time for one fold.")
    return Predictions(y[rows], labels[rows], scores[rows] if scored else None, places[rows])
