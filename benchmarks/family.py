"""The other problems on the same solver: each against the plain fit, and regression against the peers."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import datasets, kernel, objectives, peers
from benchmarks.report import COUNT, OBJECTIVE, PERCENT, RATIO, RELATIVE, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import race

WORKLOADS = ("variants", "losses", "abalone")

_PLAIN = "one against one"
_PROBABILITY = {"probability": True, "random_state": 0}
_VARIANTS: dict[str, dict[str, Any]] = {
    _PLAIN: {},
    "one against all": {"multi_class": "ovr"},
    "joint": {"multi_class": "crammer_singer"},
    "hard margin": {"C": math.inf},
    "probabilities": _PROBABILITY,
}
_GAUSSIAN_HINGE = "SVC()"
_LOSSES: dict[str, tuple[str, dict[str, Any]]] = {
    _GAUSSIAN_HINGE: ("SVC", {}),
    'SVC(kernel="laplacian")': ("SVC", {"kernel": "laplacian"}),
    'SVC(loss="squared_hinge")': ("SVC", {"loss": "squared_hinge"}),
    'LeastSquaresClassifier(kernel="rbf")': ("LeastSquaresClassifier", {"kernel": "rbf"}),
    'LogisticClassifier(kernel="rbf")': ("LogisticClassifier", {"kernel": "rbf"}),
}
_REGRESSION = {"C": 10.0, "gamma": 0.5, "epsilon": 0.1}


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    for name in names:
        yield {"variants": _variants, "losses": _losses, "abalone": _regression}[name](settings)


def _variants(settings: Settings) -> Table:
    data, shared = datasets.load("mnist-10k", settings), kernel.parameters("mnist-10k")
    models = {name: peers.estimator(OURS, "SVC", **shared | own) for name, own in _VARIANTS.items()}
    for peer in settings.peers_on("variants", "scikit-learn"):
        models[f"probabilities, {peer}"] = peers.estimator(peer, "SVC", **shared | _PROBABILITY)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # scikit-learn deprecates `probability`
        fits = {name: partial(model.fit, data.X, data.y) for name, model in models.items()}
        seconds = race("variants", fits, settings.repeats)
        rows = []
        for name, model in models.items():
            row = {
                "Problem": name,
                "Fit (s)": seconds[name],
                "Fit / plain": seconds[name] / seconds[_PLAIN],
                "Support vectors": len(model.support_),
                "Test error": 1 - float(model.score(data.X_test, data.y_test)),
            }
            if name.startswith("probabilities"):
                row["Log loss"] = log_loss(
                    data.y_test, model.predict_proba(data.X_test), labels=model.classes_
                )
            rows.append(row)
    return Table(
        "Variants of SVC on mnist-10k",
        {"Problem": TEXT, "Fit (s)": SIGNIFICANT, "Fit / plain": RATIO, "Support vectors": COUNT}
        | {"Test error": PERCENT, "Log loss": "{:.4f}"},
        rows,
    )


def _losses(settings: Settings) -> Table:
    data = datasets.load("noisy", settings)
    models = {
        name: peers.estimator(OURS, kind, cache_size=CACHE_SIZE, **own)
        for name, (kind, own) in _LOSSES.items()
    }
    fits = {name: partial(model.fit, data.X, data.y) for name, model in models.items()}
    seconds = race("losses", fits, settings.repeats)
    rows = [
        {
            "Learner": name,
            "Fit (s)": seconds[name],
            "Fit / SVC()": seconds[name] / seconds[_GAUSSIAN_HINGE],
            "Primal": float(model.certificate_.primal[0]),
            "Relative gap": float(model.certificate_.gap[0] / model.certificate_.primal[0]),
        }
        for name, model in models.items()
    ]
    return Table(
        f"Kernels and losses on {len(data.y):,} noisy rows of 16 features",
        {
            "Learner": TEXT,
            "Fit (s)": SIGNIFICANT,
            "Fit / SVC()": RATIO,
            "Primal": OBJECTIVE,
            "Relative gap": RELATIVE,
        },
        rows,
        "A fifth of the labels are random. Each learner has its default tol.",
    )


def _regression(settings: Settings) -> Table:
    data = datasets.load("abalone", settings)
    models = {
        name: peers.estimator(name, "SVR", tol=TOL, cache_size=CACHE_SIZE, **_REGRESSION)
        for name in (OURS, *settings.peers_on("abalone", "intelex", "scikit-learn"))
    }
    targets = data.y.astype(np.float32)
    fits = {name: partial(model.fit, data.X, targets) for name, model in models.items()}
    seconds = race("abalone", fits, settings.repeats)
    rows: list[dict[str, Any]] = []
    for name, model in models.items():
        dual = objectives.regression_dual(
            model.support_,
            model.dual_coef_,
            data.X,
            data.y,
            objectives.kernel_of(_REGRESSION),
            _REGRESSION["epsilon"],
        )
        error = root_mean_squared_error(data.y_test, model.predict(data.X_test))
        row = {"Contender": name, "Fit (s)": seconds[name], "Dual": dual, "Test RMSE": float(error)}
        if name != OURS:
            row |= {
                "Fit / ours": seconds[name] / seconds[OURS],
                "Ours is higher by": rows[0]["Dual"] / dual - 1,
            }
        rows.append(row)
    return Table(
        "SVR on abalone",
        {"Contender": TEXT, "Fit (s)": SIGNIFICANT, "Fit / ours": RATIO, "Dual": OBJECTIVE}
        | {"Ours is higher by": RELATIVE, "Test RMSE": "{:.4f}"},
        rows,
        "Gaussian kernel, " + ", ".join(f"{name}={value:g}" for name, value in _REGRESSION.items()) + ".",
    )
