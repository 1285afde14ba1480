"""Many related fits: leave-one-out against one fit, and the other jobs against scikit-learn's loops."""

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn import feature_selection, model_selection, svm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from benchmarks.report import COUNT, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, Settings
from benchmarks.timing import race
from widemargin.model_selection import RFE, cross_val_predict, permutation_test_score, score_subsets

# The learner, the data and its rows.
_LEFT_OUT = {
    "loo-1k": ("SVC", "noisy", 1000),
    "loo-10k": ("SVC", "noisy", 10_000),
    "loo-digits": ("SVC", "digits", 1797),
    "loo-svr": ("SVR", "friedman", 2000),
    "loo-linear": ("LinearSVC", "noisy", 10_000),
    "loo-ridge": ("LeastSquaresRegressor", "friedman", 10_000),
}
_SCANS, _VOXELS, _PERMUTATIONS, _SUBSETS, _SUBSET_SIZE, _STEPS = 96, 30_000, 100, 950, 27, 50
# scikit-learn does only so many of the permutations and of the subsets, and its time is scaled up.
_PERMUTATIONS_TIMED, _SUBSETS_TIMED = 3, 190
#: Our call, scikit-learn's, and how many times as much work ours does. Each gives an array, to be compared.
Job = tuple[Callable[[], Any], Callable[[], Any], float]


def _permutations(X: Any, y: Any, kernel: str = "linear", scaled: bool = False) -> Job:
    def job(function: Any, module: Any, count: int) -> Callable[[], Any]:
        model = (
            make_pipeline(StandardScaler(), module.SVC(kernel=kernel))
            if scaled
            else module.SVC(kernel=kernel)
        )
        cv = model_selection.KFold(5) if scaled else 5
        return lambda: function(model, X, y, cv=cv, n_permutations=count)[1]

    theirs = job(model_selection.permutation_test_score, svm, _PERMUTATIONS_TIMED)
    return (
        job(permutation_test_score, widemargin, _PERMUTATIONS),
        theirs,
        (_PERMUTATIONS + 1) / (_PERMUTATIONS_TIMED + 1),
    )


def _subsets(X: Any, y: Any, learner: str = "LinearSVC") -> Job:
    random, folds = np.random.default_rng(0), list(model_selection.StratifiedKFold(4).split(X, y))
    subsets = [random.choice(X.shape[1], _SUBSET_SIZE, replace=False) for _ in range(_SUBSETS)]

    def scores(Z: Any) -> list[float]:
        return [
            getattr(svm, learner)().fit(Z[train], y[train]).score(Z[test], y[test]) for train, test in folds
        ]

    ours = partial(score_subsets, getattr(widemargin, learner)(), X, y, subsets, cv=folds)
    return (
        ours,
        lambda: np.array([scores(X[:, subset]) for subset in subsets[:_SUBSETS_TIMED]]),
        _SUBSETS / _SUBSETS_TIMED,
    )


def _elimination(X: Any, y: Any) -> Job:
    def job(kind: Any, module: Any) -> Callable[[], Any]:
        selector = kind(module.SVC(kernel="linear"), n_features_to_select=0.02, step=1 / _STEPS)
        return lambda: 1.0 * selector.fit(X, y).support_

    return job(RFE, widemargin), job(feature_selection.RFE, svm), 1


_LOOPS: dict[str, Callable[[Any, Any], Job]] = {
    "permutations": _permutations,
    "permutations-rbf": partial(_permutations, kernel="rbf"),
    "permutations-scaled": partial(_permutations, scaled=True),
    "subsets": _subsets,
    "subsets-rbf": partial(_subsets, learner="SVC"),
    "elimination": _elimination,
}
WORKLOADS = (*_LEFT_OUT, *_LOOPS)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    if rows := [_left_out(name, settings) for name in names if name in _LEFT_OUT]:
        yield Table(
            "Many fits: leave-one-out",
            {
                "Learner": TEXT,
                "Data": TEXT,
                "Rows": COUNT,
                "One fit (s)": SIGNIFICANT,
                "All rows (s)": SIGNIFICANT,
            }
            | {"In fits": COUNT, "Arrays (MB)": COUNT, "Largest difference": "{:.0e}"},
            rows,
            "Every row's held-out score, at the learner's defaults. The difference is from five refits.",
        )
    if rows := [_against_loop(name, settings) for name in names if name in _LOOPS]:
        yield Table(
            "Many fits: against scikit-learn's loops",
            {"Job": TEXT, "Ours (s)": SIGNIFICANT, "scikit-learn (s)": SIGNIFICANT, "Times sooner": COUNT}
            | {"Results that differ": "{:.2%}"},
            rows,
            f"{_SCANS} rows of {_VOXELS:,} columns. scikit-learn's times are scaled up from "
            f"{_PERMUTATIONS_TIMED} of {_PERMUTATIONS} permutations, and from "
            f"{_SUBSETS_TIMED} of {_SUBSETS} subsets.",
        )


def _left_out(workload: str, settings: Settings) -> dict[str, Any]:
    name, data, n = _LEFT_OUT[workload]
    if data == "noisy":
        X, y = make_classification(n, 20, n_informative=10, n_redundant=0, flip_y=0.15, random_state=0)
    else:
        X, y = (
            load_digits(return_X_y=True) if data == "digits" else make_friedman1(n, noise=1, random_state=0)
        )
    X, y = X[: settings.rows].astype(np.float32), y[: settings.rows]
    learner = getattr(widemargin, name)(**({} if name == "LinearSVC" else {"cache_size": CACHE_SIZE}))
    method = "decision_function" if is_classifier(learner) else "predict"
    scores = partial(cross_val_predict, learner, X, y, cv=model_selection.LeaveOneOut(), method=method)
    seconds = race(workload, {"one fit": partial(clone(learner).fit, X, y), "ours": scores}, settings.repeats)
    tracemalloc.start()
    found, peak = scores(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    folds = (np.arange(len(y)) != row for row in range(5))
    refits = np.concatenate([getattr(learner.fit(X[kept], y[kept]), method)(X[~kept]) for kept in folds])
    return {
        "Learner": name,
        "Data": data,
        "Rows": len(y),
        "One fit (s)": seconds["one fit"],
        "All rows (s)": seconds["ours"],
        "In fits": seconds["ours"] / seconds["one fit"],
        "Arrays (MB)": peak / 2**20,
        "Largest difference": float(np.abs(found[:5] - refits).max()),
    }


def _against_loop(workload: str, settings: Settings) -> dict[str, Any]:
    y = np.arange(_SCANS) % 2
    X = np.random.default_rng(0).standard_normal((_SCANS, settings.rows or _VOXELS), dtype=np.float32)
    X[:, ::100] += 0.4 * y[:, None]
    ours, theirs, factor = _LOOPS[workload](X, y)
    seconds, expected = race(workload, {"ours": ours, "scikit-learn": theirs}, settings.repeats), theirs()
    return {
        "Job": workload,
        "Ours (s)": seconds["ours"],
        "scikit-learn (s)": factor * seconds["scikit-learn"],
        "Times sooner": factor * seconds["scikit-learn"] / seconds["ours"],
        "Results that differ": 1 - np.isclose(ours()[: len(expected)], expected).mean(),
    }
