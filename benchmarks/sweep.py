"""Looks for cases where scikit-learn is quicker, to fit or to predict one row, on generated data.

Each workload varies one thing about a default case, at a tiny size and at a moderate one.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.metrics.pairwise import cosine_similarity, linear_kernel, rbf_kernel

import widemargin
from benchmarks.report import RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import OURS, Settings
from benchmarks.timing import race

_PEER = "scikit-learn"
_SIZES = (100, 2000)
# The peers that `sklearn.svm` does not have under our name.
_ONLINE_PEERS = {"Perceptron": linear_model.Perceptron, "SGDSVC": linear_model.SGDClassifier}


@dataclass(frozen=True)
class Case:
    """With ``density`` under 1 the data is CSR. ``shuffled`` labels are those of a permutation test."""

    estimator: str = "SVC"
    rows: int = 100
    features: int = 20
    classes: int = 2
    density: float = 1.0
    shuffled: bool = False
    parameters: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        given = ", ".join(
            f"{key}={getattr(value, '__name__', value)}" for key, value in self.parameters.items()
        )
        notes = [f"{self.estimator}({given})", f"{self.rows:,} × {self.features:,}"]
        notes += [f"{self.classes} classes"] * (self.classes > 2) + ["shuffled labels"] * self.shuffled
        return ", ".join(notes + [f"{self.density:.1%} nonzero"] * (self.density < 1))

    def data(self) -> tuple[Any, Any]:
        """Noisy classes of equal size, or a noisy linear target, from rows of about unit variance."""
        rng = np.random.default_rng(0)
        shape = self.rows, self.features
        if self.density < 1:
            X = sparse.random_array(shape, density=self.density, format="csr", rng=rng)
        else:
            X = rng.standard_normal(shape)
        signal = X @ rng.standard_normal(self.features)
        y = signal / signal.std() + 0.3 * rng.standard_normal(self.rows)
        if not self.estimator.endswith("SVR"):
            y = y.argsort().argsort() * self.classes // self.rows
        if self.parameters.get("kernel") == "precomputed":
            X = rbf_kernel(X)
        return X, rng.permutation(y) if self.shuffled else y


def _at_each_size(*cases: Case) -> list[Case]:
    return [replace(case, rows=rows) for rows in _SIZES for case in cases]


_KERNELS = ("linear", "poly", "sigmoid", "precomputed", cosine_similarity, linear_kernel, rbf_kernel)
_ESTIMATORS = ("NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", *_ONLINE_PEERS)
CASES = {
    "sweep-rows": [Case(rows=rows) for rows in (20, 100, 300, 1000, 5000, 20_000)],
    "sweep-features": _at_each_size(*(Case(features=features) for features in (2, 120, 2000))),
    "sweep-classes": [
        *_at_each_size(Case(classes=3), Case(classes=10)),
        Case(rows=1500, classes=300),
    ],
    "sweep-kernels": _at_each_size(*(Case(parameters={"kernel": kernel}) for kernel in _KERNELS)),
    "sweep-C": _at_each_size(*(Case(parameters={"C": C}) for C in (0.01, 100, 10_000))),
    "sweep-sparsity": [
        *_at_each_size(Case(features=200, density=0.1), Case(features=20_000, density=0.002)),
        Case("LinearSVC", rows=2000, features=100_000, classes=50, density=0.0005),
    ],
    "sweep-estimators": _at_each_size(*map(Case, _ESTIMATORS), Case(parameters={"probability": True})),
    "sweep-permutations": [
        Case(features=120, shuffled=True, parameters={"kernel": kernel})
        for kernel in ("rbf", "linear", "precomputed")
    ],
}
WORKLOADS = tuple(CASES)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    """``--rows`` leaves out the larger cases."""
    for name in names:
        cases = [case for case in CASES[name] if case.rows <= (settings.rows or case.rows)]
        rows = [_measure(case, settings.repeats) for case in cases]
        columns = {"Case": TEXT, "Fit (ms)": SIGNIFICANT, "Fit, lead": RATIO}
        columns |= {"One row (µs)": SIGNIFICANT, "One row, lead": RATIO, "Behind": TEXT}
        note = "A lead is scikit-learn's time over ours. Other parameters are each library's defaults."
        yield Table(f"Against scikit-learn: {name.removeprefix('sweep-')}", columns, rows, note)


def _measure(case: Case, repeats: int) -> dict[str, Any]:
    (X, y), models = case.data(), {}
    kinds = {
        OURS: getattr(widemargin, case.estimator),
        _PEER: _ONLINE_PEERS.get(case.estimator) or getattr(svm, case.estimator),
    }

    def fit(name: str) -> None:
        models[name] = kinds[name](**case.parameters).fit(X, y)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of convergence, and of what scikit-learn deprecates
        fits = race(str(case), {name: partial(fit, name) for name in kinds}, repeats)
        one_row = race(
            "one row", {name: partial(model.predict, X[:1]) for name, model in models.items()}, repeats
        )
    leads = {"fit": fits[_PEER] / fits[OURS], "one row": one_row[_PEER] / one_row[OURS]}
    return {
        "Case": str(case),
        "Fit (ms)": 1e3 * fits[OURS],
        "Fit, lead": leads["fit"],
        "One row (µs)": 1e6 * one_row[OURS],
        "One row, lead": leads["one row"],
        "Behind": ", ".join(what for what, lead in leads.items() if lead < 1),
    }
