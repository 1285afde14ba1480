"""Says early that an exact fit will be long, from the times of fits of samples."""

import math
import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.auto.learners import learners
from widemargin.auto.observer import Observer
from widemargin.io.dataset import Dataset

# A fit of fewer rows is seldom long, so timing samples would not pay.
_MIN_FORECAST_ROWS = 100_000
# Samples double from this size until one takes long enough to time well, or is too large a share to be cheap.
_FIRST_SAMPLE_ROWS, _RELIABLE_SECONDS, _MAX_SAMPLE_SHARE = 2000, 0.5, 1 / 16
# A sample's fit is cut off after this long, so that the forecast itself stays short.
_MAX_SAMPLE_SECONDS = 3.0
# A fit's time grows in step with the rows on clean data, and with their square on noisy data.
_MIN_GROWTH_POWER, _MAX_GROWTH_POWER = 1.0, 2.0
# A wait of this long is worth a note.
_LONG_FIT_SECONDS = 300.0


def note_long_fit(model: Pipeline, data: Dataset, folds: int, seed: int, observer: Observer) -> None:
    """Name the low-rank learner, if a fit and its folds look like taking many minutes."""
    exact, rows = type(model[-1]).__name__, data.X.shape[0]
    alternatives = [name for name, entry in learners().items() if exact in entry.approximates]
    if not alternatives or rows < _MIN_FORECAST_ROWS:
        return
    # A fold leaves out some rows, and time goes with about their square.
    fits = 1 + (folds and (folds - 1) ** 2 / folds)
    if (seconds := fits * _seconds(model, data, seed)) >= _LONG_FIT_SECONDS:
        observer.note(
            f"Fitting {rows:,} rows exactly may take roughly {seconds / 60:,.0f} minutes. --learner "
            f"{alternatives[0]} is far quicker and usually nearly as good. --max-time sets a limit."
        )


def _seconds(model: Pipeline, data: Dataset, seed: int) -> float:
    """Of one fit of all the rows, or zero if a sample cannot be fitted."""
    rows, times, size = data.X.shape[0], list[float](), _FIRST_SAMPLE_ROWS
    order = np.random.default_rng(seed).permutation(rows)
    while len(times) < 2 or (size <= _MAX_SAMPLE_SHARE * rows and times[-1] < _RELIABLE_SECONDS):
        sample = np.sort(order[:size])
        trial = clone(model[-1]).set_params(max_time=_MAX_SAMPLE_SECONDS, verbose=False)
        try:
            with warnings.catch_warnings(action="ignore"):
                X = clone(model[0]).fit_transform(data.X[sample])
                start = time.perf_counter()
                trial.fit(X, data.y[sample])
        except ValueError:  # such as a sample of one class. The fit itself reports any real fault.
            return 0.0
        times.append(time.perf_counter() - start)
        size *= 2
    power = np.clip(math.log2(times[-1] / times[-2]), _MIN_GROWTH_POWER, _MAX_GROWTH_POWER)
    return float(times[-1] * (2 * rows / size) ** power)
