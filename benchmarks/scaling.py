"""More cores, a cluster and a GPU. ``python -m benchmarks.scaling --help`` lists the three commands."""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from sklearn.datasets import make_classification

from benchmarks import datasets, kernel, peers, report
from benchmarks.report import COUNT, OBJECTIVE, PERCENT, RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import race
from widemargin import SVC
from widemargin.engines.cuda.device import NoDeviceError, current_device
from widemargin.native.resources import thread_count

_GENERATED_ROWS = 400_000
_KERNEL_WORKLOADS = [name for name in kernel.WORKLOADS if name not in kernel.OUTSIDE_THE_MEANS]
_GPU_TESTS = Path(__file__).resolve().parents[1] / "tests" / "engines" / "cuda"


class _MeteredSVC(SVC):
    """Keeps hold of its shards, which count the bytes that they exchange."""

    def _training_points(self, X: Any) -> Any:
        self.shards = super()._training_points(X)
        return self.shards


def _binary_problems(
    settings: Settings | None, rows: int | None
) -> list[tuple[str, Any, Any, dict[str, Any]]]:
    """Each at a tenth of its rows, and whole."""
    X, y = make_classification(rows or _GENERATED_ROWS, 50, n_informative=20, class_sep=1.5, random_state=0)
    problems = [("generated", X.astype(np.float32), y, {"C": 1.0, "gamma": 0.004})]
    if settings:
        digits = datasets.load("mnist", settings)
        problems.append(("mnist, odd or even", digits.X, digits.y % 2, {"C": 10.0, "gamma": 0.02}))
    return [(name, X[::step].copy(), y[::step], rest) for name, X, y, rest in problems for step in (10, 1)]


def _cluster_fit(workers: int, X: Any, y: Any, parameters: dict[str, Any]) -> tuple[float, _MeteredSVC]:
    """On a new cluster, whose workers share the same cache between them however many they are."""
    from distributed import Client

    model = _MeteredSVC(**parameters, tol=TOL, cache_size=2 * CACHE_SIZE / workers, distributed=True)
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=workers, threads_per_worker=1, **options):
        model.fit(X[:100], np.arange(len(X[:100])) % 2)  # the workers import the package
        start = time.perf_counter()
        model.fit(X, y)
        return time.perf_counter() - start, model


def on_dask(settings: Settings | None, rows: int | None, repeats: int) -> Table:
    results = []
    for name, X, y, parameters in _binary_problems(settings, rows):
        runs = [[_cluster_fit(workers, X, y, parameters) for workers in (1, 2)] for _ in range(repeats)]
        one, two = (median(seconds for seconds, _ in column) for column in zip(*runs, strict=True))
        alone, model = (model for _, model in runs[-1])
        print(f"{name} at {len(y):,} rows: {one:.3g} s and {two:.3g} s", file=sys.stderr)
        results.append(
            {
                "Data": name,
                "Rows": len(y),
                "Size (MB)": X.nbytes / 1e6,
                "Support vectors": len(model.support_),
                "Rounds": len(model.history_),
                "Traffic (MB)": model.shards.traffic / 1e6,
                "One (s)": one,
                "Two (s)": two,
                "Speed-up": one / two,
                "Dual, one": alone.certificate_.dual[0],
                "Dual, two": model.certificate_.dual[0],
            }
        )
    sizes, times = (TEXT, COUNT, SIGNIFICANT, COUNT, COUNT, SIGNIFICANT), (SIGNIFICANT, SIGNIFICANT, RATIO)
    forms = (*sizes, *times, "{:,.2f}", "{:,.2f}")
    note = (
        "Workers are processes of one thread. Times include dealing out the rows, and traffic does not: "
        "it is every request and answer between the client and two workers."
    )
    return Table("One Dask worker and two", dict(zip(results[0], forms, strict=True)), results, note)


def on_cores(settings: Settings) -> Table:
    counts = [1 << power for power in range(thread_count().bit_length())]
    rows = []
    for name in _KERNEL_WORKLOADS:
        data = datasets.load(name, settings)
        estimator = partial(peers.estimator, OURS, kernel.estimator_name(name), **kernel.parameters(name))
        models = {f"{count}": estimator(n_jobs=count) for count in counts}
        for call, arguments in ("fit", (data.X, data.y)), ("predict", (data.X_test,)):
            calls = {count: partial(getattr(model, call), *arguments) for count, model in models.items()}
            seconds = race(f"{name} {call}", calls, settings.repeats)
            one = seconds.pop("1")
            gains = {f"Gain on {count}": one / many for count, many in seconds.items()}
            rows.append({"Workload": name, "Call": call, "One thread (s)": one, **gains})
    forms = TEXT, TEXT, SIGNIFICANT, *[RATIO] * (len(counts) - 1)
    return Table("One thread and more", dict(zip(rows[0], forms, strict=True)), rows)


def on_gpu(settings: Settings) -> Table:
    cupy, rows = current_device().xp, []
    for name in _KERNEL_WORKLOADS:
        data = datasets.load(name, settings)
        inputs = {"cpu": (data.X, data.X_test), "cuda": (data.X, data.X_test)}
        if isinstance(data.X, np.ndarray):
            inputs["cuda, CuPy input"] = cupy.asarray(data.X), cupy.asarray(data.X_test)
        options = kernel.parameters(name) | {"cache_size": "auto"}
        # The first fit compiles the device's code. Results come back to the host, so no call returns early.
        estimator = partial(peers.estimator, OURS, kernel.estimator_name(name))
        models = {
            key: estimator(**options, device=key.split(",")[0]).fit(inputs[key][0], data.y) for key in inputs
        }
        fits = {key: partial(models[key].fit, X, data.y) for key, (X, _) in inputs.items()}
        fit = race(f"{name} fit", fits, settings.repeats)
        predictions = {key: partial(models[key].predict, X) for key, (_, X) in inputs.items()}
        predict = race(f"{name} predict", predictions, settings.repeats)
        rows += [
            {
                "Workload": name,
                "Device": key,
                "Fit (s)": fit[key],
                "Predict (s)": predict[key],
                "Dual": model.certificate_.dual.sum(),
                "Test error": kernel.error_of(name, predictions[key](), data.y_test),
            }
            for key, model in models.items()
        ]
    forms = TEXT, TEXT, SIGNIFICANT, SIGNIFICANT, OBJECTIVE, PERCENT
    return Table("The GPU and the CPU", dict(zip(rows[0], forms, strict=True)), rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling")
    add = parser.add_argument
    add(
        "engine",
        choices=("cores", "dask", "gpu"),
        help="time 1, 2, 4, … threads, time a local cluster, or test and time this machine's GPU",
    )
    add(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="holds the data sets; cores needs it, gpu times them after its tests, and dask adds MNIST",
    )
    add("--repeats", type=int, default=3, metavar="N", help="runs of each fit (default: 3)")
    add("--rows", type=int, metavar="N", help="thin the data to N rows, for a quick check")
    options = parser.parse_args(arguments)
    if options.repeats < 1 or (options.rows is not None and options.rows < 200):
        parser.error("--repeats must be at least 1, and --rows at least 200")
    if not options.data.is_dir() if options.data else options.engine == "cores":
        parser.error("--data must be the folder of the data sets")
    settings = options.data and Settings(options.data, (), repeats=options.repeats, rows=options.rows)
    print(report.machine({}), end="\n\n", flush=True)
    if options.engine == "cores":
        print(on_cores(settings).markdown())
        return
    if options.engine == "dask":
        print(on_dask(settings, options.rows, options.repeats).markdown())
        return
    try:
        runtime = current_device().xp.cuda.runtime
    except NoDeviceError as error:
        parser.exit(1, f"Error: {error}\n")
    if status := subprocess.run([sys.executable, "-m", "pytest", "-q", str(_GPU_TESTS)]).returncode:
        parser.exit(status, "Error: the CUDA engine's tests fail here, so nothing was timed.\n")
    print(runtime.getDeviceProperties(runtime.getDevice())["name"].decode(), end="\n\n", flush=True)
    if settings:
        print(on_gpu(settings).markdown())


if __name__ == "__main__":
    main()
