"""How soon `explain` gives Shapley values, and how many new rows `OneClassSVM(contamination=)` flags."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn import svm

import widemargin
from benchmarks import datasets, timing
from benchmarks.report import COUNT, SIGNIFICANT, TEXT, Table
from benchmarks.settings import Settings

# Each workload's data, and its settings for `SVC`. None stands for the automatic learner.
_MODELS: dict[str, tuple[str, dict[str, Any] | None]] = {
    "explain-16": ("noisy", {}),
    "explain-letter": ("letter", {"C": 16.0, "gamma": 4.0}),
    "explain-384": ("banking-2", {"C": 10.0}),
    "explain-banking77": ("banking77", {"C": 10.0}),
    "explain-cubic": ("noisy", {"kernel": "poly", "coef0": 1.0}),
    "explain-learnt": ("adult", None),
}
_NOVELTY_DATA = ("phoneme", "adult", "letter", "banking77", "hiv", "mnist-10k")
WORKLOADS = (*_MODELS, *(f"flagged-{name}" for name in _NOVELTY_DATA))

_TRAINING_ROWS, _BACKGROUND_ROWS, _BATCH_ROWS = 4000, 50, 32
# scikit-learn's time is in proportion to the rows, so it scores only this many of those that it would need.
_SCORED_ROWS = 500
_COLUMNS = {"Workload": TEXT, "Method": TEXT} | dict.fromkeys(("Columns", "Classes", "Vectors"), COUNT)
_COLUMNS |= dict.fromkeys(("One row, ms", "Each of 32, ms", "KernelSHAP's scores, ms"), SIGNIFICANT)
_COLUMNS |= {"Sooner": "{:,.0f}×"}

_SHARE, _SIZES, _NEW_ROWS, _DRAWS = 0.05, (100, 500, 2000), 1500, 10
_DETECTORS = {"nu": _SHARE}, {"nu": _SHARE, "contamination": _SHARE}, {"contamination": _SHARE}


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    note = (
        f"{_TRAINING_ROWS:,} training rows, and {_BACKGROUND_ROWS} in the background. KernelSHAP scores "
        "2,048 coalitions and two for each column, against each background row. Its time is scaled up from "
        f"scikit-learn's for {_SCORED_ROWS} rows, and is compared with ours for one row."
    )
    if rows := [_row(name, settings) for name in names if name in _MODELS]:
        yield Table("Explanations", _COLUMNS, rows, note)
    if rows := [_flagged(name.removeprefix("flagged-"), settings) for name in names if name not in _MODELS]:
        note = (
            f"For each number of training rows, the mean of {_DRAWS} draws: with nu={_SHARE}, with that and "
            f"contamination={_SHARE}, and with the contamination alone."
        )
        yield Table("New rows that are flagged", dict.fromkeys(rows[0], TEXT), rows, note)


def _row(name: str, settings: Settings) -> dict[str, Any]:
    source, parameters = _MODELS[name]
    if parameters is None:
        X, y = datasets.read_table(settings.data / "suite" / f"{source}.csv.gz")
    else:
        X, y = (data := datasets.load(source, settings)).X, data.y
    order = np.random.default_rng(0).permutation(len(y))[: settings.rows or _TRAINING_ROWS]
    X, y = X.take(order, axis=0), y[order]
    model = (widemargin.AutoSVC() if parameters is None else widemargin.SVC(**parameters)).fit(X, y)
    explain = partial(widemargin.explain, model, background=X[-_BACKGROUND_ROWS:])
    calls = {"one": partial(explain, X[:1]), "batch": partial(explain, X[:_BATCH_ROWS])}
    if parameters is not None and settings.peers_on(name, "scikit-learn"):
        calls["theirs"] = partial(svm.SVC(**parameters).fit(X, y).decision_function, X[:_SCORED_ROWS])
    row = {"Workload": name, "Method": calls["one"]().method, "Columns": X.shape[1]}
    learner = model.pipeline_[-1] if parameters is None else model
    row |= {"Classes": len(model.classes_), "Vectors": len(learner.support_)}
    seconds = timing.race(name, calls, settings.repeats)
    row |= {"One row, ms": 1e3 * seconds["one"], "Each of 32, ms": 1e3 * seconds["batch"] / _BATCH_ROWS}
    if "theirs" in seconds:
        whole = seconds["theirs"] / len(X[:_SCORED_ROWS]) * (2048 + 2 * X.shape[1]) * _BACKGROUND_ROWS
        row |= {"KernelSHAP's scores, ms": 1e3 * whole, "Sooner": whole / seconds["one"]}
    return row


def _flagged(source: str, settings: Settings) -> dict[str, str]:
    X, rng, row = datasets.load(source, settings).X, np.random.default_rng(0), {"Data": source}
    for size in _SIZES:
        shares = np.zeros((_DRAWS, len(_DETECTORS)))
        for draw in shares:
            train, new = np.split(rng.permutation(len(X))[: size + _NEW_ROWS], [min(size, len(X) - 1)])
            models = (widemargin.OneClassSVM(**given).fit(X[train]) for given in _DETECTORS)
            draw[:] = [np.mean(model.predict(X[new]) == -1) for model in models]
        row[f"{size:,} rows"] = ", ".join(f"{share:.1%}" for share in shares.mean(axis=0))
    return row
