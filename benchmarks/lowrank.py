"""The low-rank learners: against Nyström features with a linear SVM, as rows grow, and on a cluster."""

import tempfile
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks import datasets
from benchmarks.report import COUNT, PERCENT, RATIO, RELATIVE, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import race
from widemargin import SVC, LowRankSVC, compress

# The training rows and the components.
_FLIGHTS = {"lowrank-100k": (100_000, 1000), "lowrank-flights": (None, 2000)}
_GENERATED = {"lowrank-1m": 1_000_000, "lowrank-10m": 10_000_000}
WORKLOADS = (*_FLIGHTS, *_GENERATED, "lowrank-dask", "compress")

_C, _GAMMA = 10.0, 0.2
_FEATURES, _COMPONENTS, _TEST_ROWS, _DASK_ROWS = 16, 2000, 100_000, 1_000_000
_FIT_COLUMNS = {
    "Rows": COUNT,
    "Components": COUNT,
    "Fit (s)": SIGNIFICANT,
    "Gap": RELATIVE,
    "Test error": PERCENT,
}


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    if rows := [_on_flights(name, settings) for name in names if name in _FLIGHTS]:
        columns = {"Peer's fit (s)": SIGNIFICANT, "Peer's error": PERCENT, "Speed-up": RATIO}
        note = "The peer is scikit-learn's Nystroem and LinearSVC, whose loss is the squared hinge."
        yield Table("Low rank, on flights", _FIT_COLUMNS | columns, rows, note)
    if rows := [_mapped(settings.rows or _GENERATED[name]) for name in names if name in _GENERATED]:
        note = "X is a memory-mapped file. The peak is that of NumPy's and Python's allocations in the fit."
        yield Table("Low rank, as rows grow", _FIT_COLUMNS | {"Peak (MB)": COUNT}, rows, note)
    if "lowrank-dask" in names:
        rows = [_on_cluster(workers, settings.rows or _DASK_ROWS) for workers in (1, 2)]
        yield Table("Low rank, on Dask", {"Workers": COUNT} | _FIT_COLUMNS, rows, "A worker has one thread.")
    if "compress" in names:
        columns = {"Model": TEXT, "Vectors": COUNT, "Made in (s)": SIGNIFICANT, "Predict (s)": SIGNIFICANT}
        columns |= {"Test error": PERCENT, "Labels kept": PERCENT}
        yield Table("Compression of flights-50k", columns, _compressed(settings))


def _model(components: int, **options: Any) -> LowRankSVC:
    return LowRankSVC(n_components=components, tol=TOL, cache_size=CACHE_SIZE, **options)


def _facts(model: LowRankSVC, seconds: float, X_test: Any, y_test: Any) -> dict[str, Any]:
    return {
        "Rows": model.shape_fit_[0],
        "Components": len(model.support_),
        "Fit (s)": seconds,
        "Gap": float(model.certificate_.gap[0] / model.certificate_.primal[0]),
        "Test error": 1 - model.score(X_test, y_test),
    }


def _seconds(model: Any, X: Any, y: Any) -> float:
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def _on_flights(name: str, settings: Settings) -> dict[str, Any]:
    data, (rows, components) = datasets.load("flights", settings), _FLIGHTS[name]
    X, y = data.X[:rows], data.y[:rows]
    components = min(components, len(y) // 10)
    models = {OURS: _model(components, C=_C, gamma=_GAMMA)}
    if rows and settings.peers_on(name, "scikit-learn"):
        features = Nystroem(gamma=_GAMMA, n_components=components, random_state=0)
        models["scikit-learn"] = make_pipeline(features, LinearSVC(C=_C, tol=TOL))
    seconds = race(name, {who: partial(model.fit, X, y) for who, model in models.items()}, settings.repeats)
    row = _facts(models[OURS], seconds[OURS], data.X_test, data.y_test)
    if "scikit-learn" in models:
        row["Peer's fit (s)"], row["Speed-up"] = (
            seconds["scikit-learn"],
            seconds["scikit-learn"] / seconds[OURS],
        )
        row["Peer's error"] = 1 - models["scikit-learn"].score(data.X_test, data.y_test)
    return row


def _generated(rows: int, seed: int) -> tuple[Any, Any]:
    """Normal features, and the sign of a curved function of five of them plus noise."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, _FEATURES), dtype=np.float32)
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] - X[:, 4]) / 2 > random.normal(0, 0.5, rows)


def _mapped(rows: int) -> dict[str, Any]:
    model = _model(min(_COMPONENTS, rows // 10))
    with tempfile.TemporaryDirectory() as folder:
        X, y = _generated(rows, 0)
        np.save(Path(folder) / "X.npy", X)
        X = np.load(Path(folder) / "X.npy", mmap_mode="r")
        tracemalloc.start()
        seconds, peak = _seconds(model, X, y), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return _facts(model, seconds, *_generated(min(rows, _TEST_ROWS), 1)) | {"Peak (MB)": peak / 2**20}


def _on_cluster(workers: int, rows: int) -> dict[str, Any]:
    from distributed import Client

    (X, y), model = _generated(rows, 0), _model(min(_COMPONENTS // 2, rows // 10), distributed=True)
    with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        model.fit(X[:100], y[:100])  # the workers import the package
        seconds = _seconds(model, X, y)
    return {"Workers": workers} | _facts(model, seconds, *_generated(min(rows, _TEST_ROWS), 1))


def _compressed(settings: Settings) -> list[dict[str, Any]]:
    data, exact = (
        datasets.load("flights-50k", settings),
        SVC(C=_C, gamma=_GAMMA, tol=TOL, cache_size=CACHE_SIZE),
    )
    made, start = {"exact": _seconds(exact, data.X, data.y)}, time.perf_counter()
    models = {"exact": exact, "compressed": compress(exact, data.X, len(exact.support_) // 10)}
    made["compressed"] = time.perf_counter() - start
    calls = {name: partial(model.predict, data.X_test) for name, model in models.items()}
    seconds = race("compress", calls, settings.repeats)
    return [
        {
            "Model": name,
            "Vectors": len(model.support_),
            "Made in (s)": made[name],
            "Predict (s)": seconds[name],
        }
        | {"Test error": 1 - model.score(data.X_test, data.y_test)}
        | {"Labels kept": float(np.mean(calls[name]() == calls["exact"]()))}
        for name, model in models.items()
    ]
