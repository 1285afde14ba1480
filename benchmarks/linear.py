"""The linear models against scikit-learn's, with each objective recomputed in float64. Lower is better."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from benchmarks import datasets, peers
from benchmarks.report import OBJECTIVE, PERCENT, RATIO, RELATIVE, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import race


class _Workload(NamedTuple):
    data: str
    kind: str
    parameters: dict[str, Any]


_C = {"mnist": 0.1, "a9a": 1.0, "ijcnn1": 1.0, "reuters": 1.0}
_WORKLOADS = {
    **{f"linear-{data}": _Workload(data, "LinearSVC", {"C": C, "tol": TOL}) for data, C in _C.items()},
    # At the default tol, since the question is whether the defaults converge.
    **{
        f"hinge-{data}": _Workload(data, "LinearSVC", {"C": _C[data], "loss": "hinge"})
        for data in ("mnist", "a9a", "ijcnn1")
    },
    "svc-linear-a9a": _Workload("a9a", "SVC", {"kernel": "linear", "tol": TOL, "cache_size": CACHE_SIZE}),
}
WORKLOADS = tuple(_WORKLOADS)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    yield Table(
        "Linear models",
        {
            "Workload": TEXT,
            "Contender": TEXT,
            "Fit (s)": SIGNIFICANT,
            "Fit / ours": RATIO,
            "Primal": OBJECTIVE,
        }
        | {"Ours is lower by": RELATIVE, "Converged": TEXT, "Test error": PERCENT},
        [row for name in names for row in _measure(name, settings)],
        "a9a and reuters are sparse. C is 0.1 for mnist and 1 for the others.",
    )


def _measure(name: str, settings: Settings) -> Iterator[dict[str, Any]]:
    workload = _WORKLOADS[name]
    data = datasets.load(workload.data, settings, keep_sparse=workload.data == "a9a")
    models = {
        contender: peers.estimator(contender, workload.kind, random_state=0, **workload.parameters)
        for contender in (OURS, *settings.peers_on(name, "scikit-learn"))
    }
    warned: set[str] = set()

    def fit(contender: str) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            models[contender].fit(data.X, data.y)
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            warned.add(contender)

    seconds = race(name, {contender: partial(fit, contender) for contender in models}, settings.repeats)
    primals = {contender: _primal(model, data) for contender, model in models.items()}
    for contender, model in models.items():
        row = {
            "Workload": name,
            "Contender": contender,
            "Fit (s)": seconds[contender],
            "Primal": primals[contender],
            "Converged": "no" if contender in warned else "yes",
            "Test error": 1 - float(model.score(data.X_test, data.y_test)),
        }
        if contender != OURS:
            row["Fit / ours"] = seconds[contender] / seconds[OURS]
            row["Ours is lower by"] = 1 - primals[OURS] / primals[contender]
        yield row


def _primal(model: Any, data: datasets.Dataset) -> float:
    """Summed over the problems. LinearSVC penalises its intercept, and SVC does not."""
    coef = np.asarray(
        model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_, dtype=np.float64
    )
    signs = np.where(data.y[:, None] == model.classes_[-len(coef) :], 1.0, -1.0)
    slacks = np.maximum(1 - signs * (data.X @ coef.T + model.intercept_), 0)
    power = 2 if getattr(model, "loss", "hinge") == "squared_hinge" else 1
    intercept = np.sum(model.intercept_**2) if hasattr(model, "intercept_scaling") else 0.0
    return float((np.sum(coef**2) + intercept) / 2 + model.C * np.sum(slacks**power))
