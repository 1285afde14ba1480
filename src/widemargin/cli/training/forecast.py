"""Says early that an exact fit will be long, from the times of fits of samples."""

import math
import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.io.dataset import Dataset

_ALTERNATIVES = {
    "SVC": "low-rank-svc",
    "NuSVC": "low-rank-svc",
    "SVR": "low-rank-svr",
    "NuSVR": "low-rank-svr",
}
# Fewer rows than this get no forecast.
_FEWEST_ROWS = 100_000
# Samples double from this many rows, up to this share of the data, until one takes this many seconds.
_FIRST_SAMPLE, _LARGEST_SHARE, _LONG_SAMPLE = 2000, 1 / 16, 0.5
# No sample's fit goes on for longer than this.
_SAMPLE_LIMIT = 3.0
# A fit's time grows with a power of the rows: the first on clean data, and the second on noisy data.
_POWERS = (1.0, 2.0)
# A fit of more seconds than this is worth a note.
_LONG_FIT = 300.0


def long_fit_notes(model: Pipeline, data: Dataset, folds: int, seed: int) -> list[str]:
    """A note that names the low-rank learner, if a fit and its folds look like taking many minutes."""
    alternative, rows = _ALTERNATIVES.get(type(model[-1]).__name__), data.X.shape[0]
    if alternative is None or rows < _FEWEST_ROWS:
        return []
    # A fold leaves out some rows, and time goes with about their square.
    fits = 1 + (folds and (folds - 1) ** 2 / folds)
    if (seconds := fits * _seconds(model, data, seed)) < _LONG_FIT:
        return []
    return [
        f"Fitting {rows:,} rows exactly may take roughly {seconds / 60:,.0f} minutes. "
        f"--learner {alternative} is far quicker and usually nearly as good. --max-time sets a limit."
    ]


def _seconds(model: Pipeline, data: Dataset, seed: int) -> float:
    """Of one fit of all the rows, or zero if a sample cannot be fitted."""
    rows, times, size = data.X.shape[0], list[float](), _FIRST_SAMPLE
    order = np.random.default_rng(seed).permutation(rows)
    while len(times) < 2 or (size <= _LARGEST_SHARE * rows and times[-1] < _LONG_SAMPLE):
        sample, trial = (
            np.sort(order[:size]),
            clone(model[-1]).set_params(max_time=_SAMPLE_LIMIT, verbose=False),
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                X = clone(model[0]).fit_transform(data.X[sample])
                start = time.perf_counter()
                trial.fit(X, data.y[sample])
        except ValueError:  # such as a sample of one class. The fit itself reports any real fault.
            return 0.0
        times.append(time.perf_counter() - start)
        size *= 2
    power = np.clip(math.log2(times[-1] / times[-2]), *_POWERS)
    return float(times[-1] * (2 * rows / size) ** power)
