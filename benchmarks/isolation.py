"""Each contender in a process of its own, so that its peak memory and its thread pool are its own."""

import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from scipy import sparse
from sklearn.base import clone

from benchmarks import peers
from benchmarks.datasets import Dataset
from benchmarks.timing import peak_bytes, turn

# A first fit on this many rows keeps imports and thread start-up out of the times.
_WARM_UP_ROWS = 200


@dataclass(frozen=True)
class Outcome:
    """A fitted model, as far as the benchmark judges it. A regressor has no classes."""

    classes: Any
    support: Any
    dual_coef: Any
    predictions: Any
    peak_megabytes: float


class _Runner:
    """The part that lives in the contender's process."""

    def __init__(self, contender: str, kind: str, parameters: dict[str, Any], data_file: Path) -> None:
        self.data: Dataset = joblib.load(data_file)
        self.model = peers.estimator(contender, kind, **parameters)
        few = self.data.thinned(_WARM_UP_ROWS)
        self.model.fit(few.X, few.y).predict(few.X_test)

    def fit(self) -> float:
        return turn(lambda: self.model.fit(self.data.X, self.data.y))

    def predict(self) -> float:
        return turn(lambda: setattr(self, "predictions", self.model.predict(self.data.X_test)))

    def predict_row(self) -> float:
        rows = itertools.cycle([self.data.X_test[i : i + 1] for i in range(min(len(self.data.y_test), 100))])
        return turn(lambda: self.model.predict(next(rows)))

    def serial_share(self) -> float:
        """Of widemargin's fit on one thread: the share spent outside the loops that threads can share."""
        from widemargin import native

        model, parallel = clone(self.model).set_params(n_jobs=1), native.core().parallel_seconds
        before, start = parallel(), time.perf_counter()
        model.fit(self.data.X, self.data.y)
        return 1 - (parallel() - before) / (time.perf_counter() - start)

    def outcome(self) -> Outcome:
        peak, coefficients = peak_bytes() / 2**20, self.model.dual_coef_
        coefficients = coefficients.toarray() if sparse.issparse(coefficients) else coefficients
        classes = getattr(self.model, "classes_", None)
        return Outcome(classes, self.model.support_, coefficients, self.predictions, peak)


_runner: _Runner


def _start(*arguments: Any) -> None:
    global _runner
    _runner = _Runner(*arguments)


def _call(method: str) -> Any:
    return getattr(_runner, method)()


@dataclass(frozen=True)
class Contender:
    """A handle on one contender's estimator. The timed methods return seconds."""

    process: ProcessPoolExecutor

    def fit(self) -> float:
        return self.process.submit(_call, "fit").result()

    def predict(self) -> float:
        return self.process.submit(_call, "predict").result()

    def predict_row(self) -> float:
        return self.process.submit(_call, "predict_row").result()

    def serial_share(self) -> float:
        return self.process.submit(_call, "serial_share").result()

    def outcome(self) -> Outcome:
        return self.process.submit(_call, "outcome").result()


@contextmanager
def contenders(
    names: Sequence[str], kind: str, parameters: dict[str, Any], data: Dataset
) -> Iterator[dict[str, Contender]]:
    """Starts the contenders, each with its own copy of the data, and ends them."""
    with ExitStack() as stack:
        data_file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data"
        joblib.dump(data, data_file)
        context = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in names}
        for started in [
            pool.submit(_start, name, kind, parameters, data_file) for name, pool in processes.items()
        ]:
            started.result()
        yield {name: Contender(pool) for name, pool in processes.items()}
