"""From a data set to a pipeline: the choice of task and scaling, the fit, and cross-validation."""

import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline

from widemargin.cli.learners import COUNT_KERNELS, Learner, find_learner
from widemargin.cli.report import print_notes, progress
from widemargin.cli.time_limit import OutOfTime, TimeLimit
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import label_texts, quote
from widemargin.io.preprocessing import Preprocessor

Folds = list[tuple[Any, Any]]

# Centring makes a sparse matrix dense, which is cheap only if this share of it is filled.
_DENSE = 0.5
# Beyond this many classes of a row or two each, the labels are surely quantities or names.
_MOST_RARE_CLASSES = 200
# Whole numbers are a quantity if they take more values than this: with gaps between them, and without.
_MOST_SCATTERED_CLASSES, _MOST_NUMBERED_CLASSES = 100, 1000
# Under --max-time, the share of the time left that a fit may take if its model has yet to be scored.
FIT_SHARE = 0.6


def choose_learner(data: Dataset, source: str, asked: Learner | None) -> Learner:
    """The learner that was asked for, if it suits the labels, or else the one that they imply."""
    if asked and asked.task == "novelty":
        return asked
    if data.y is None:
        raise ValueError(
            f"{source} has no labels. Say where they are with --label, or pass --learner one-class."
        )
    where = f"The label of {source}" + (f", column {quote(data.label_name)}," if data.label_name else "")
    numeric, fractional = data.y.dtype.kind in "iuf", data.y.dtype.kind == "f"
    classes = np.unique(data.y)
    values = f"{where} has {len(classes):,} different values in {len(data.y):,} rows"
    if not asked and numeric and not fractional and _is_quantity(classes, len(data.y)):
        print_notes([f"{values}, so it is taken for a quantity. For classes, pass --learner svc."])
        return find_learner("svr")
    learner = asked or find_learner("svr" if fractional else "svc")
    if learner.task == "regression":
        if not numeric:
            raise ValueError(
                f"{where} is text, such as {quote(data.y[0])}, and {learner.name} needs numbers."
            )
        return learner
    if fractional:
        raise ValueError(
            f"{where} is not whole numbers, and {learner.name} needs classes. "
            "Choose a regressor such as svr, or name the column in --category."
        )
    if len(classes) == 1:
        raise ValueError(
            f"{where} is {quote(label_texts(classes)[0])} in every row. There must be two classes."
        )
    if len(classes) > max(len(data.y) / 2, 10) or (
        numeric and len(classes) > 20 and np.ptp(classes) >= len(classes)
    ):
        doubt = f"{values}, and each is a class. "
        doubt += "For a quantity, pass --learner svr. For another column, pass --label."
        if not asked and len(classes) > max(len(data.y) / 2, _MOST_RARE_CLASSES):
            raise ValueError(f"{doubt} To classify all the same, pass --learner svc.")
        print_notes([doubt])
    return learner


def _is_quantity(values: Any, rows: int) -> bool:
    """Classes are numbered without gaps as a rule, and have several rows each."""
    most = _MOST_SCATTERED_CLASSES if np.ptp(values) >= len(values) else _MOST_NUMBERED_CLASSES
    return len(values) > min(most, max(rows / 2, 20))


def build_pipeline(
    data: Dataset, learner: Learner, settings: dict[str, Any], scale: bool | None, seed: int
) -> Pipeline:
    kind = data.layout["format"]
    usual = kind in ("table", "idx") if scale is None else scale
    of_counts = settings.get("kernel") in COUNT_KERNELS
    if not (scale if of_counts else usual):
        method = None
    elif kind == "idx":
        method = "common"
    elif of_counts or (sparse.issparse(data.X) and data.X.nnz < _DENSE * data.X.shape[0] * data.X.shape[1]):
        method = "max"
    else:
        method = "standard"
    estimator = learner.build(settings, seed)
    if learner.task == "regression" and usual:
        # The same model as for a standardised label, but in the label's own units.
        spread = float(f"{np.std(data.y):.3g}") or 1.0
        defaults = estimator.get_params()
        estimator.set_params(
            **{name: defaults[name] * spread for name in defaults.keys() & {"C", "epsilon"} - settings.keys()}
        )
    return Pipeline([("prepare", Preprocessor(method, data.layout)), ("learn", estimator)])


def fit(model: Pipeline, data: Dataset, limit: TimeLimit, share: float) -> None:
    """Fit with the kernel solver's own progress bar where there is one.

    A kernel SVM stops after ``share`` of the time that is left. Another learner needs to finish in all of it.
    """
    estimator = model[-1]
    try:
        with limit.part(share).as_max_time(estimator) as stops, nullcontext() if stops else limit.enforced():
            if sys.stderr.isatty() and hasattr(estimator, "max_time") and not estimator.verbose:
                model.set_params(learn__verbose=True).fit(data.X, data.y).set_params(learn__verbose=False)
            else:
                with progress("Fitting"):
                    model.fit(data.X, data.y)
    except OutOfTime:
        raise ValueError(
            f"{type(estimator).__name__} did not finish within {limit}, and only the kernel SVMs can stop "
            "early with a model. Allow more time, or raise --tol."
        ) from None


def split(model: Pipeline, y: Any, count: int, seed: int) -> Folds:
    """Shuffled folds, each with its share of every class. A small data set gets fewer than ``count``."""
    if is_classifier(model):
        count = min(count, np.unique(y, return_counts=True)[1].max())
    if min(count, len(y)) < 2:
        raise ValueError("There are too few rows to cross-validate.")
    splitter = (StratifiedKFold if is_classifier(model) else KFold)(
        min(count, len(y)), shuffle=True, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        return list(splitter.split(y, y))


def cross_predict(
    model: Pipeline, data: Dataset, folds: Folds, step: Callable[[], None], limit: TimeLimit
) -> tuple[Any, Any, int]:
    """Held-out labels, their predictions, and the number of folds that there was time for.

    Each row is predicted by a model, preprocessing and all, that never saw it.
    """
    predicted = np.empty(len(data.y), data.y.dtype if is_classifier(model) else float)
    model, done, start = clone(model), 0, time.monotonic()
    with (
        limit.part(FIT_SHARE).as_max_time(model[-1]),
        warnings.catch_warnings(record=True) as caught,
        suppress(OutOfTime),
        limit.enforced(),
    ):
        for train, held_out in folds:
            if is_classifier(model) and len(np.unique(data.y[train])) == 1:
                predicted[held_out] = data.y[train[0]]
            else:
                predicted[held_out] = clone(model).fit(data.X[train], data.y[train]).predict(data.X[held_out])
            done += 1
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
    rows = np.sort(np.concatenate([held_out for _, held_out in folds[:done]]))
    return data.y[rows], predicted[rows], done
