"""Predictions of each row by a model, preprocessing and all, that never saw it."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from widemargin.cli.scoring.scorer import Predictions
from widemargin.cli.time_limit import OutOfTime, TimeLimit
from widemargin.cli.training.fitting import FIT_SHARE
from widemargin.cli.training.folds import Folds
from widemargin.estimators.class_scores import class_scores
from widemargin.io.dataset import Dataset


def cross_predict(
    model: Pipeline, data: Dataset, folds: Folds, step: Callable[[], None], limit: TimeLimit, scored: bool
) -> tuple[Predictions, int]:
    """The held-out rows' predictions, with scores if ``scored``, and how many folds there was time for."""
    y, model, done, start = data.y, clone(model), 0, time.monotonic()
    single_label = is_classifier(model) and y.ndim == 1
    classes = np.unique(y) if single_label else np.arange(y.shape[1] if y.ndim > 1 else 0)
    labels = np.empty(y.shape, y.dtype if is_classifier(model) else float)
    scores: Any = np.full((len(y), len(classes)), np.nan) if scored else None
    places = np.full(len(y), -1)
    with (
        limit.part(FIT_SHARE).as_max_time(model[-1]),
        warnings.catch_warnings(record=True) as caught,
        suppress(OutOfTime),
        limit.enforced(),
    ):
        for place, (train, held_out) in enumerate(folds):
            if single_label and len(np.unique(y[train])) == 1:
                labels[held_out] = y[train[0]]
            else:
                fitted = clone(model).fit(data.X[train], y[train])
                labels[held_out] = fitted.predict(data.X[held_out])
                if scored:
                    cells = np.ix_(held_out, np.searchsorted(classes, fitted.classes_))
                    scores[cells] = class_scores(fitted, data.X[held_out])
            places[held_out], done = place, place + 1
            step()
            if (time.monotonic() - start) / done > limit.left():
                break
    # Every fold tends to warn of the same thing.
    for warning in caught[:1]:
        warnings.warn(
            f"In cross-validation: {limit.named_in(warning.message)}", warning.category, stacklevel=1
        )
    if not done:
        raise ValueError(f"{limit} left no time for one fold.")
    rows = places >= 0
    return Predictions(y[rows], labels[rows], scores[rows] if scored else None, places[rows]), done
