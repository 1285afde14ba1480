"""The linear models against scikit-learn's and LIBLINEAR's, with each objective recomputed in float64."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks import datasets, liblinear_estimator, peers
from benchmarks.report import OBJECTIVE, PERCENT, RATIO, RELATIVE, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import race, read_rate
from widemargin.fitting.linear import LinearFitter


class _Workload(NamedTuple):
    data: str
    kind: str
    parameters: dict[str, Any]


_SPARSE: tuple[str, ...] = ("hiv", "banking-words", "a9a", "reuters")
_SPARSE += ("banking-letters", "banking-presence", "adult-bins", "electricity-bins", "telco-bins")
_DENSE = {"mnist": 0.1, "ijcnn1": 1.0, "banking77": 1.0, "flights": 1.0}
_HEADLINE = {
    f"linear-{data}{'-0.1' * (C < 1)}": _Workload(data, "LinearSVC", {"C": C, "tol": TOL})
    for data in _SPARSE
    for C in (0.1, 1.0)
}
_WORKLOADS = {
    **_HEADLINE,
    **{f"linear-{data}": _Workload(data, "LinearSVC", {"C": C, "tol": TOL}) for data, C in _DENSE.items()},
    **{
        f"hinge-{data}": _Workload(
            data, "LinearSVC", {"C": _DENSE.get(data, 1.0), "loss": "hinge", "tol": TOL}
        )
        for data in (*_SPARSE, "mnist", "ijcnn1")
    },
    # The two mean different things by tol, so each has its default.
    "logistic-banking77": _Workload("banking77", "LogisticClassifier", {}),
    "svc-linear-a9a": _Workload("a9a", "SVC", {"kernel": "linear", "tol": TOL, "cache_size": CACHE_SIZE}),
}
WORKLOADS = tuple(_WORKLOADS)
_COLUMNS = {
    "Workload": TEXT,
    "Contender": TEXT,
    "Fit (s)": SIGNIFICANT,
    "Fit / ours": RATIO,
    "Primal": OBJECTIVE,
    "Ours is lower by": RELATIVE,
    "Converged": TEXT,
    "Test error": PERCENT,
    "Share of bandwidth": PERCENT,
}


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    rows = [row for name in names for row in _measure(name, settings)]
    note = (
        f"{', '.join(_SPARSE)} are sparse. C is 0.1 for mnist and where the name says so, and otherwise 1. "
        "LIBLINEAR's times leave out its conversion of the data. The share of bandwidth is the bytes of the "
        f"rows that our fit visits, each second, over the {read_rate() / 1e9:.1f} GB/s that all cores read "
        "from memory."
    )
    leads = [
        row["Fit / ours"]
        for row in rows
        if row["Workload"] in _HEADLINE and row["Contender"] == "scikit-learn"
    ]
    if len(leads) == len(_HEADLINE):
        note += f" The sparse linear-* lead scikit-learn by a geometric mean of {geometric_mean(leads):.1f}×."
    yield Table("Linear models", _COLUMNS, rows, note)


def _contenders(name: str, data: datasets.Dataset, settings: Settings) -> dict[str, Any]:
    _, kind, parameters = _WORKLOADS[name]
    if kind == "LogisticClassifier":
        rivals = {peer: LogisticRegression() for peer in settings.peers_on(name, "scikit-learn")}
        return {OURS: peers.estimator(OURS, kind), **rivals}
    models = {
        contender: peers.estimator(contender, kind, random_state=0, **parameters)
        for contender in (OURS, *settings.peers_on(name, "scikit-learn"))
    }
    if kind == "LinearSVC" and sparse.issparse(data.X) and settings.peers_on(name, "liblinear"):
        ours = models[OURS]
        for solver in liblinear_estimator.SOLVERS[ours.loss]:
            peer = liblinear_estimator.LinearSVC(solver, data.X, data.y, ours.C, ours.loss, ours.tol)
            models[f"liblinear -s {solver}"] = peer
    return models


def _measure(name: str, settings: Settings) -> Iterator[dict[str, Any]]:
    workload = _WORKLOADS[name]
    data = datasets.load(workload.data, settings, keep_sparse=workload.data in _SPARSE)
    models, warned = _contenders(name, data, settings), set[str]()

    def fit(contender: str) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            models[contender].fit(data.X, data.y)
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            warned.add(contender)

    seconds = race(name, {contender: partial(fit, contender) for contender in models}, settings.repeats)
    primals = {contender: _primal(model, data) for contender, model in models.items()}
    slower_solvers = sorted(
        (each for each in models if each.startswith("liblinear")), key=seconds.__getitem__
    )[1:]
    for contender in (each for each in models if each not in slower_solvers):
        row = {
            "Workload": name,
            "Contender": contender,
            "Fit (s)": seconds[contender],
            "Primal": primals[contender],
            "Converged": None
            if contender.startswith("liblinear")
            else "no"
            if contender in warned
            else "yes",
            "Test error": _error(models[contender], data),
        }
        if contender != OURS:
            row["Fit / ours"] = seconds[contender] / seconds[OURS]
            row["Ours is lower by"] = 1 - primals[OURS] / primals[contender]
        elif workload.kind == "LinearSVC" and sparse.issparse(data.X):
            row["Share of bandwidth"] = _bytes_visited(models[OURS], data) / seconds[OURS] / read_rate()
        yield row


def _bytes_visited(model: Any, data: datasets.Dataset) -> float:
    """Each visit of a sparse row counts for the mean length of one."""
    X, codes = data.X, np.unique(data.y, return_inverse=True)[1]
    fitter = LinearFitter(X)
    fitter.solve(model._problem(codes, np.ones(len(codes))), model._budget())
    visits = fitter.design.rows.visits()
    return float(visits * (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / X.shape[0])


def _coef(model: Any) -> Any:
    return np.asarray(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_, np.float64)


def _error(model: Any, data: datasets.Dataset) -> float:
    scores = data.X_test @ _coef(model).T + model.intercept_
    winners = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
    return float(np.mean(model.classes_[winners] != data.y_test))


def _primal(model: Any, data: datasets.Dataset) -> float:
    """Summed over the problems. LinearSVC penalises its intercept, and the others do not."""
    coef = _coef(model)
    scores, own = data.X @ coef.T + model.intercept_, data.y[:, None] == model.classes_[-len(coef) :]
    if type(model).__name__.startswith("Logistic"):
        return float(np.sum(coef**2) / 2 - model.C * log_softmax(scores, axis=1)[own].sum())
    slacks = np.maximum(1 - np.where(own, scores, -scores), 0)
    power = 2 if getattr(model, "loss", "hinge") == "squared_hinge" else 1
    intercept = np.sum(model.intercept_**2) if hasattr(model, "intercept_scaling") else 0.0
    return float((np.sum(coef**2) + intercept) / 2 + model.C * np.sum(slacks**power))
