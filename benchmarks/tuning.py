"""Our searches against ``GridSearchCV`` over our own learners, and the adaptive search against the grid."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

import widemargin
from benchmarks import datasets
from benchmarks.report import COUNT, PERCENT, RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, TOL, Settings
from benchmarks.timing import race

_FOLDS = 5
# Each learner's grid, as multiples of a workload's own parameters.
_FACTORS: dict[str, dict[str, tuple[float, ...]]] = {
    "SVC": {"C": (1 / 64, 1 / 16, 1 / 4, 1, 4, 16), "gamma": (1 / 4, 1 / 2, 1, 2, 4)},
    "SVR": {"C": (1 / 64, 1 / 16, 1 / 4, 1, 4), "gamma": (1 / 2, 1, 2), "epsilon": (1 / 2, 1, 2)},
    "LinearSVC": {"C": (1 / 256, 1 / 64, 1 / 16, 1 / 4, 1, 4, 16)},
}
# The learner, the data, the rows to thin it to if any, and the parameters in the order of the factors.
_GRIDS: dict[str, tuple[str, str, int | None, tuple[float, ...]]] = {
    "tune-mnist-10k": ("SVC", "mnist-10k", None, (10, 0.02)),
    "tune-letter": ("SVC", "letter", None, (16, 4)),
    "tune-digits": ("SVC", "digits", None, (10, 0.2)),
    "tune-mnist-3k": ("SVC", "mnist-10k", 3000, (10, 0.02)),
    "tune-letter-3k": ("SVC", "letter", 3000, (16, 4)),
    "tune-skin-4k": ("SVC", "skin", 4000, (10, 10)),
    "tune-abalone": ("SVR", "abalone", None, (10, 1, 0.5)),
    "tune-housing-4k": ("SVR", "housing", 4000, (10, 0.3, 0.1)),
    "tune-linear-a9a": ("LinearSVC", "a9a", None, (1,)),
    "tune-linear-reuters": ("LinearSVC", "reuters", None, (1,)),
    "tune-linear-hiv": ("LinearSVC", "hiv", None, (1,)),
    "tune-linear-banking-2": ("LinearSVC", "banking-2", None, (1,)),
}
_ADAPTIVE = ("adaptive-letter", "adaptive-mnist-10k", "adaptive-banking77")
WORKLOADS = (*_GRIDS, *_ADAPTIVE)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    if rows := [_against_grid_search(name, settings) for name in names if name in _GRIDS]:
        yield Table(
            "Tuning: the full grid against GridSearchCV",
            {"Search": TEXT, "Data": TEXT, "Candidates": COUNT, "Ours (s)": SIGNIFICANT}
            | {"GridSearchCV (s)": SIGNIFICANT, "Ratio": RATIO, "Our best": PERCENT}
            | {"GridSearchCV's best": PERCENT, "Largest difference": "{:.3%}"},
            rows,
            f"{_FOLDS} folds, and a last fit on all rows. GridSearchCV runs one fit at a time, each on all "
            "cores. Scores are accuracy or R², and the difference is between the two means at one candidate.",
        )
    if rows := [_adaptive_against_full(name, settings) for name in names if name in _ADAPTIVE]:
        yield Table(
            "Tuning: the adaptive search against the full grid",
            {"Data": TEXT, "Adaptive (s)": SIGNIFICANT, "Full grid (s)": SIGNIFICANT, "Share": "{:.0%}"}
            | {"Adaptive, test accuracy": PERCENT, "Full grid, test accuracy": PERCENT},
            rows,
            "SVCCV's default grid and folds, and a last fit on all rows.",
        )


def _load(name: str, rows: int | None, settings: Settings, keep_sparse: bool) -> tuple[Any, Any]:
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return (X / 16).astype(np.float32)[: settings.rows], y[: settings.rows]
    data = datasets.load(name, settings, keep_sparse=keep_sparse)
    data = data.thinned(rows) if rows else data
    return data.X, data.y


def _against_grid_search(workload: str, settings: Settings) -> dict[str, Any]:
    name, data, rows, own = _GRIDS[workload]
    X, y = _load(data, rows, settings, keep_sparse=name == "LinearSVC")
    grid = {
        parameter: [float(value * factor) for factor in factors]
        for value, (parameter, factors) in zip(own, _FACTORS[name].items(), strict=True)
    }
    shared = {} if name == "LinearSVC" else {"tol": TOL, "cache_size": CACHE_SIZE}
    learner = getattr(widemargin, name)(**shared)
    folds = StratifiedKFold(_FOLDS) if is_classifier(learner) else KFold(_FOLDS, shuffle=True, random_state=0)
    lists = {f"{parameter}s": values for parameter, values in grid.items()}
    ours = getattr(widemargin, f"{name}CV")(cv=folds, **lists, **shared)
    theirs = GridSearchCV(learner, grid, cv=folds)
    fits = {"ours": partial(ours.fit, X, y), "GridSearchCV": partial(theirs.fit, X, y)}
    seconds = race(workload, fits, settings.repeats)
    differences = ours.cv_results_["mean_test_score"] - theirs.cv_results_["mean_test_score"]
    return {
        "Search": f"{name}CV",
        "Data": workload.removeprefix("tune-").removeprefix("linear-"),
        "Candidates": len(differences),
        "Ours (s)": seconds["ours"],
        "GridSearchCV (s)": seconds["GridSearchCV"],
        "Ratio": seconds["GridSearchCV"] / seconds["ours"],
        "Our best": float(ours.best_score_),
        "GridSearchCV's best": float(theirs.best_score_),
        "Largest difference": float(np.abs(differences).max()),
    }


def _adaptive_against_full(workload: str, settings: Settings) -> dict[str, Any]:
    name = workload.removeprefix("adaptive-")
    data = datasets.load(name, settings)
    searches = {
        search: widemargin.SVCCV(search=search, cache_size=CACHE_SIZE) for search in ("adaptive", "grid")
    }
    fits = {search: partial(model.fit, data.X, data.y) for search, model in searches.items()}
    seconds = race(workload, fits, settings.repeats)
    return {
        "Data": name,
        "Adaptive (s)": seconds["adaptive"],
        "Full grid (s)": seconds["grid"],
        "Share": seconds["adaptive"] / seconds["grid"],
        "Adaptive, test accuracy": float(searches["adaptive"].score(data.X_test, data.y_test)),
        "Full grid, test accuracy": float(searches["grid"].score(data.X_test, data.y_test)),
    }
