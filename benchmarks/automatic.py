"""`AutoSVC` beyond small tables: its time as a table grows, and embeddings, fingerprints and pixels."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import widemargin
from benchmarks import datasets
from benchmarks.report import SIGNIFICANT, TEXT, Table
from benchmarks.settings import Settings

# The training rows of each workload, if it does not take them all.
_SIGNALS = {"banking77": None, "hiv": None, "mnist": 10_000}
WORKLOADS = ("auto-growth", *(f"auto-{name}" for name in _SIGNALS))

# The table grows to these multiples of its rows. The last two outgrow the memory for kernel values.
_MULTIPLES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
_ERROR, _PERCENT = "{:.4f}", "{:.2%}"


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    if "auto-growth" in names:
        columns = {"Rows": "{:,}", "Method": TEXT, "1 − AUC": _ERROR, "Fit (s)": SIGNIFICANT}
        columns["µs a row"] = SIGNIFICANT
        note = "Of `flights`. The last two tables repeat its rows, so only their times mean anything."
        yield Table("Accuracy by default: a growing table", columns, list(_growth(settings)), note)
    if rows := [row for name in _SIGNALS if f"auto-{name}" in names for row in _signal(name, settings)]:
        columns = {
            "Data": TEXT,
            "Learner": TEXT,
            "Wrong": _PERCENT,
            "1 − AUC": _ERROR,
            "Fit (s)": SIGNIFICANT,
        }
        note = "`AutoSVC`'s time includes its probabilities, which `SVCCV` lacks."
        yield Table("Accuracy by default: embeddings, fingerprints and pixels", columns, rows, note)


def _growth(settings: Settings) -> Iterator[dict[str, Any]]:
    X, y = datasets.read_table(settings.data / "tables" / "flights.csv.gz")
    data = datasets.split_table(X[: settings.rows], y[: settings.rows], whole=True)
    for rows in (int(len(data.y) * multiple) for multiple in _MULTIPLES):
        repeats, taken = np.divmod(np.arange(rows), len(data.y))
        grown = data.X.iloc[taken].reset_index(drop=True)
        # `AutoSVC` would merge exact copies, so each repeat moves the first column a little.
        grown[grown.columns[0]] += repeats / _MULTIPLES[-1]
        found = _measure(model := widemargin.AutoSVC(), replace(data, X=grown, y=data.y[taken]))
        yield found | {"Rows": rows, "Method": model.method_, "µs a row": 1e6 * found["Fit (s)"] / rows}


def _signal(name: str, settings: Settings) -> Iterator[dict[str, Any]]:
    data = datasets.load(name, settings)
    data = replace(data, X=data.X[: _SIGNALS[name]], y=data.y[: _SIGNALS[name]])
    for model in widemargin.AutoSVC(), widemargin.SVCCV():
        yield {"Data": name, "Learner": type(model).__name__} | _measure(model, data)


def _measure(model: Any, data: datasets.Dataset) -> dict[str, Any]:
    start = time.perf_counter()
    model.fit(data.X, data.y)
    found = {
        "Fit (s)": time.perf_counter() - start,
        "Wrong": np.mean(model.predict(data.X_test) != data.y_test),
    }
    if len(model.classes_) == 2:
        found["1 − AUC"] = 1 - roc_auc_score(data.y_test, model.decision_function(data.X_test))
    print(type(model).__name__, found, file=sys.stderr)
    return found
