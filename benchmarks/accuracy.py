"""The error of `AutoSVC` and `AutoSVR` on real tables, beside boosted trees."""

import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import widemargin
from benchmarks import automatic, datasets
from benchmarks.report import SIGNIFICANT, TEXT, Table
from benchmarks.settings import OURS, Settings

_CLASSES = ("adult", "credit_g", "electricity", "phoneme", "segment", "sick", "telco_churn")
_QUANTITIES = ("abalone", "ames", "bike_sharing", "california", "concrete", "cpu_act", "kin8nm")
_SUITE = (*_CLASSES, *_QUANTITIES)
_HARDER = ("adult-all", "flights-all", "phoneme-noise", "california-noise")
WORKLOADS = (*(f"auto-{name}" for name in (*_SUITE, *_HARDER)), *automatic.WORKLOADS)

_MOST_SEEDS, _NOISE_COLUMNS = 3, 50
# Added to each error, so that a ratio of two tiny ones does not swing the mean.
_FLOOR = 0.002
_ERROR, _RATIO = "{:.4f}", "{:.3f}"


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    for title, group, peer in ("The suite", _SUITE, "catboost"), ("Large and noisy", _HARDER, "lightgbm"):
        seeds = range(min(settings.repeats, _MOST_SEEDS) if group is _SUITE else 1)
        if rows := [_row(name, peer, seeds, settings) for name in group if f"auto-{name}" in names]:
            yield _table(f"Accuracy by default: {title.lower()}", rows, peer, seeds)
    yield from automatic.run(names, settings)


def _table(title: str, rows: list[dict[str, Any]], peer: str, seeds: range) -> Table:
    ratios = [f"Ratio, seed {seed}" for seed in seeds]
    times = [f"{OURS} (s)", f"{peer} (s)"]
    whole: dict[str, Any] = {"Table": "All"}
    for column in (each for each in (*ratios, *times) if all(each in row for row in rows)):
        whole[column] = (sum if column in times else geometric_mean)(row[column] for row in rows)
    columns = {"Table": TEXT, OURS: _ERROR, peer: _ERROR}
    columns |= dict.fromkeys(ratios, _RATIO) | dict.fromkeys(times, SIGNIFICANT)
    note = (
        "The error is 1 − AUC for two classes, the share of wrong labels for more, and the root mean square "
        f"over the label's standard deviation for a quantity, each plus {_FLOOR}. A ratio is ours over the "
        "peer's. The last row has geometric means, and total times to fit."
    )
    return Table(title, columns, [*rows, whole], note)


def _row(name: str, peer: str, seeds: range, settings: Settings) -> dict[str, Any]:
    data, regress = _load(name, settings), name.partition("-")[0] in _QUANTITIES
    kind = widemargin.AutoSVR if regress else widemargin.AutoSVC
    errors, seconds = zip(*(_measure(kind(random_state=seed), data, regress) for seed in seeds), strict=True)
    row = {"Table": name, OURS: errors[0], f"{OURS} (s)": float(np.median(seconds))}
    if settings.peers_on(f"auto-{name}", peer):
        row[peer], row[f"{peer} (s)"] = _measure(_trees(peer, data.X, regress), data, regress)
        row |= {f"Ratio, seed {seed}": error / row[peer] for seed, error in zip(seeds, errors, strict=True)}
    print(row, file=sys.stderr)
    return row


def _load(name: str, settings: Settings) -> datasets.Dataset:
    """Columns of words become categories, among which an empty cell is one."""
    source, _, change = name.partition("-")
    X, y = datasets.read_table(
        settings.data / ("tables" if source == "flights" else "suite") / f"{source}.csv.gz"
    )
    words = X.select_dtypes(exclude="number").columns
    X[words] = X[words].astype(object).fillna("missing").astype(str).astype("category")
    if change == "noise":
        noise = np.random.default_rng(0).standard_normal((_NOISE_COLUMNS, len(X)))
        X = X.assign(**{f"noise {k}": column for k, column in enumerate(noise)})
    y = y.astype(float) if source in _QUANTITIES else np.unique(y, return_inverse=True)[1]
    return datasets.split_table(X[: settings.rows], y[: settings.rows], whole=change == "all")


def _trees(peer: str, X: Any, regress: bool) -> Any:
    kind, module = "Regressor" if regress else "Classifier", import_module(peer)
    if peer == "lightgbm":
        return getattr(module, f"LGBM{kind}")(verbose=-1)
    categories = list(X.select_dtypes("category"))
    return getattr(module, f"CatBoost{kind}")(cat_features=categories, verbose=0, allow_writing_files=False)


def _measure(model: Any, data: datasets.Dataset, regress: bool) -> tuple[float, float]:
    """The test error, and the seconds to fit."""
    start = time.perf_counter()
    model.fit(data.X, data.y)
    seconds, truth = time.perf_counter() - start, data.y_test
    if regress:
        error = np.sqrt(np.mean((model.predict(data.X_test) - truth) ** 2)) / truth.std()
    elif (chances := model.predict_proba(data.X_test)).shape[1] == 2:
        error = 1 - roc_auc_score(truth, chances[:, 1])
    else:
        error = np.mean(chances.argmax(axis=1) != truth)
    return float(error) + _FLOOR, seconds
