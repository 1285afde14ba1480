"""The search of ``train --tune``."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import make_scorer

from widemargin.auto.learners import kernel_of
from widemargin.auto.scorer import Scorer
from widemargin.auto.study import Study
from widemargin.auto.time_limit import TimeLimit
from widemargin.estimators.class_scores import by_class
from widemargin.estimators.kernel_arguments import scale_gamma
from widemargin.estimators.search.grid import default_epsilons
from widemargin.estimators.search.learners import LearnerSearch
from widemargin.estimators.search.splits import Splits
from widemargin.io.dataset import Dataset
from widemargin.kernels.registry import settings_of
from widemargin.native.deadline import until
from widemargin.registry import ESTIMATORS

# A search may overrun its own max_time, so that is only this share of the time that it has.
_OWN_LIMIT_SHARE = 0.8
# Each fold that is prepared apart takes a copy of the data, so more folds would take too much memory.
_MAX_FOLDS_APART = 10


def tune(study: Study, limit: TimeLimit) -> Any:
    """Search the settings that the plan leaves open, give the pipeline the best, and return the search.

    It returns None if there was no time to score any setting. The features are prepared once, so that the
    folds can share kernel values, unless a column chooses the folds.
    """
    model, data, plan, observer = study.pipeline, study.data, study.plan, study.observer
    scorer, scoring = goal_of(study)
    estimator, folds = model[-1], _usable_folds(study, scorer)
    X, y = clone(model[0]).fit_transform(data.X), data.y
    grid = {name: values for name, values in _grid(estimator, X, y).items() if name not in plan.settings}
    if not grid:
        raise ValueError("--tune has nothing to search: every setting that it would choose is given.")
    if estimator.get_params().get("gamma") in ("scale", "auto") and "gamma" not in grid:
        gamma = 1 / X.shape[1] if estimator.gamma == "auto" else scale_gamma(X, kernel=estimator.kernel)
        estimator = clone(estimator).set_params(gamma=gamma)
    if plan.fold_columns:
        X, y, folds = _prepared_apart(model[0], data, folds)
    search = _search_of(estimator, grid, y).set_params(cv=folds, scoring=scoring)
    best = math.nan
    with (
        warnings.catch_warnings(record=True) as caught,
        observer.stage("Searching") as advance,
        limit.part(_OWN_LIMIT_SHARE).as_max_time(search),
        until(limit.end),
    ):
        best = search.fit(X, y, progress=advance).best_score_
    if math.isnan(best):
        warnings.warn("Time ran out before any setting was scored, so the defaults are used.", stacklevel=1)
        return None
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    model[-1].set_params(**{name: np.asarray(search.best_params_[name]).item() for name in grid})
    metric = scorer.metric
    search.scoring = "negative " * (metric.sign < 0) + metric.title  # for the title of its picture
    return search


def goal_of(study: Study) -> tuple[Scorer, Any]:
    """What the search maximises, and the same as scikit-learn's ``scoring``, where None is the default."""
    scorer, threshold, cut = study.scorer, study.threshold, None
    if threshold is None and not scorer.ranks:
        is_own = scorer.metric.name in ("accuracy", "r2") and not study.learner.predicts_quantile
        return scorer, None if is_own else make_scorer(scorer.gain)
    if threshold is not None and not scorer.ranks:
        cut = None if threshold.on_probability else threshold.value
        if cut is None:
            # A threshold that is tuned, or is a probability, is placed after the search, which only ranks.
            scorer = scorer.using("average_precision" if scorer.metric.name == "f1" else "roc_auc")

    def gain(y: Any, decisions: Any) -> float:
        scores = by_class(decisions)
        return scorer.gain(y, scores if cut is None else scorer.labels_at(scores, cut))

    return scorer, make_scorer(gain, response_method="decision_function")


def _usable_folds(study: Study, scorer: Scorer) -> Splits:
    """The folds that can be fitted and scored. By group or by time, some may lack a class."""
    folds, y = study.folds, study.data.y
    if study.plan.fold_columns and len(folds) > _MAX_FOLDS_APART:
        folds = study.splitter.split(is_classifier(study.pipeline), _MAX_FOLDS_APART)
    if scorer.classes is None or y.ndim > 1:
        return folds
    trained = len(scorer.classes) if scorer.ranks else 2
    held = 1 if scorer.metric.name == "accuracy" else 2
    kept = [fold for fold in folds if len(set(y[fold[0]])) >= trained and len(set(y[fold[1]])) >= held]
    if not kept:
        raise ValueError("--tune needs a fold with the classes among both its training and held-out rows.")
    if len(kept) < len(folds):
        study.observer.note(
            f"The search uses {len(kept)} of the {len(folds)} folds. The others lack a class."
        )
    return kept


def _prepared_apart(step: Any, data: Dataset, folds: Splits) -> tuple[Any, Any, Splits]:
    """Points, labels and folds, where each fold has a copy of its rows, prepared by its training rows.

    No fold meets another's rows, so their features need not correspond, and zeros even out their widths.
    """
    rows = [np.concatenate(fold) for fold in folds]
    parts = [
        clone(step).fit(data.X[train]).transform(data.X[own])
        for (train, _), own in zip(folds, rows, strict=True)
    ]
    width, starts = max(part.shape[1] for part in parts), np.cumsum([0, *map(len, rows)])
    if sparse.issparse(parts[0]):
        for part in parts:
            part.resize((part.shape[0], width))
        X: Any = sparse.vstack(parts, format="csr")
    else:
        X = np.vstack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])
    places = [
        (start + np.arange(len(train)), start + len(train) + np.arange(len(held_out)))
        for start, (train, held_out) in zip(starts, folds, strict=False)
    ]
    return X, data.y[np.concatenate(rows)], places


def _grid(estimator: Any, X: Any, y: Any) -> dict[str, list[Any]]:
    """Values around the estimator's own ``C``, and around the ``gamma`` that the data's spread suggests."""
    settings, kernel = estimator.get_params(), kernel_of(estimator)
    grid: dict[str, list[Any]] = {}
    if "C" in settings:
        factors = 10.0 ** np.arange(-3, 3) if kernel == "linear" else 4.0 ** np.arange(-1, 5)
        grid["C"] = (settings["C"] * factors).tolist()
    elif "nu" in settings:
        grid["nu"] = [0.02, 0.05, 0.1, 0.2, 0.35, 0.5]
    elif "average" in settings:
        grid["average"] = [False, True]
    if "gamma" in settings_of(kernel):
        grid["gamma"] = (4.0 ** np.arange(-3, 3) * scale_gamma(X, kernel=kernel)).tolist()
    if "epsilon" in settings:
        grid["epsilon"] = sorted({settings["epsilon"], *default_epsilons(3, np.std(y))})
    return grid


def _search_of(estimator: Any, grid: dict[str, list[Any]], y: Any) -> Any:
    """The learner's own search if it has one. With a kernel, that starts from a grid to suit its scale."""
    given = estimator.get_params()
    own = [entry for entry in ESTIMATORS if entry.searches == type(estimator).__name__]
    if not own or y.ndim > 1:
        # Calibrating would take several more fits for each setting.
        plain = {"probability": False} if given.get("probability") else {}
        return LearnerSearch(learner=clone(estimator).set_params(**plain), grid=grid)
    search = own[0].load()()
    taken = search.get_params()
    arguments = {name: given[name] for name in given.keys() & taken.keys() - {"probability", "verbose"}}
    arguments |= {f"{name}s": [given[name]] for name in given if f"{name}s" in taken and name not in grid}
    if "kernel" not in given:
        arguments["Cs"] = grid["C"]
    return search.set_params(**arguments, search="adaptive", refit=False)
