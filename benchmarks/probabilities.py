"""How good the probabilities of `SVC` are, beside scikit-learn's ways to get them from the same SVM."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss

from benchmarks import datasets, kernel, peers
from benchmarks.report import TEXT, Table
from benchmarks.settings import OURS, Settings
from widemargin.patching import estimators as patched

_TABLES = ("adult", "credit_g", "electricity", "phoneme", "sick", "telco_churn")
_MANY_CLASSES = ("banking77-5", "banking77-10", "banking77", "letter", "mnist-10k", "mnist")
WORKLOADS = tuple(f"chances-{name}" for name in (*_TABLES, *_MANY_CLASSES))

_PROBABILITY = {"probability": True, "random_state": 0}
_COLUMNS = (OURS, "SVC(probability=True)", "CalibratedClassifierCV", "With temperature")
_BINS = 15
# scikit-learn's own solver would take far too long on these, so LIBSVM's method runs on ours.
_ON_OUR_SOLVER = ("mnist",)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    rows = [_row(name.removeprefix("chances-"), settings) for name in names]
    note = (
        f"Log loss on the test rows, and in brackets the calibration error over {_BINS} bins of confidence. "
        f"On {', '.join(_ON_OUR_SOLVER)}, {_COLUMNS[1]} is LIBSVM's method on our solver."
    )
    yield Table("Probabilities", dict.fromkeys(("Data", *_COLUMNS), TEXT), rows, note)


def _row(name: str, settings: Settings) -> dict[str, Any]:
    source, _, shots = name.partition("-") if name.startswith("banking") else (name, "", "")
    data, parameters = datasets.load(source, settings), {} if name in _TABLES else kernel.parameters(source)
    if shots:
        rows = np.concatenate([np.flatnonzero(data.y == each)[: int(shots)] for each in np.unique(data.y)])
        data = replace(data, X=data.X[rows], y=data.y[rows])
    models = {OURS: peers.estimator(OURS, "SVC", **parameters, **_PROBABILITY)}
    if settings.peers_on(f"chances-{name}", "scikit-learn"):
        # The calibrators see only scores, which are the same from our SVC, and come far sooner.
        plain = peers.estimator(OURS, "SVC", **parameters)
        theirs = (patched.SVC if name in _ON_OUR_SOLVER else svm.SVC)(**parameters, **_PROBABILITY)
        calibrated = (CalibratedClassifierCV(plain, method=method) for method in ("sigmoid", "temperature"))
        models |= dict(zip(_COLUMNS[1:], [theirs, *calibrated], strict=True))
    # scikit-learn warns that `probability` is deprecated.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return {"Data": name} | {
            title: _scored(model.fit(data.X, data.y), data) for title, model in models.items()
        }


def _scored(model: Any, data: datasets.Dataset) -> str:
    chances = model.predict_proba(data.X_test)
    sure, right = chances.max(axis=1), model.classes_[chances.argmax(axis=1)] == data.y_test
    bins = np.minimum(sure * _BINS, _BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, sure - right)).sum() / len(sure)
    return f"{log_loss(data.y_test, chances, labels=model.classes_):.3f} ({error:.1%})"
