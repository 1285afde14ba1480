"""``SVC`` and ``SVR`` against each peer's: times, objectives, errors, memory, and the limit."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import datasets, isolation, objectives
from benchmarks.report import COUNT, OBJECTIVE, PERCENT, RATIO, RELATIVE, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import interleave, multiply_rate

# Each group has a geometric mean of its own.
GENERAL: dict[str, dict[str, Any]] = {
    "mnist": {"C": 10.0, "gamma": 0.02},
    "mnist-rotated": {"C": 10.0, "gamma": 0.02},
    "a9a": {"C": 1.0, "gamma": 0.05},
    "ijcnn1": {"C": 32.0, "gamma": 2.0},
    "letter": {"C": 16.0, "gamma": 4.0},
    "reuters": {"C": 1.0, "gamma": 1.0},
    "skin": {"C": 10.0, "gamma": 10.0},
    "banking77": {"C": 10.0, "gamma": 1.0},
    "housing": {"C": 10.0, "gamma": 0.3, "epsilon": 0.1},
    "flights-50k": {"C": 10.0, "gamma": 0.2},
    "hiv": {"C": 10.0, "gamma": 0.02},
}
# These offer little to exploit: dense embeddings with few classes, a large C, a polynomial, or few rows.
HARD: dict[str, dict[str, Any]] = {
    "banking-2": {"C": 10.0, "gamma": "scale"},
    "banking-6": {"C": 1.0, "gamma": "scale"},
    "wide-1536": {"C": 1.0, "gamma": "scale"},
    "flights-stiff": {"C": 100.0, "gamma": 0.2},
    "flights-cubic": {"C": 1.0, "gamma": 0.1, "kernel": "poly", "coef0": 1.0},
    "flights-1k": {"C": 10.0, "gamma": 0.2},
}
OUTSIDE_THE_MEANS: dict[str, dict[str, Any]] = {
    "mnist-10k": {"C": 10.0, "gamma": 0.02},
    "heart": {"C": 1.0, "gamma": 0.077},
}
WORKLOADS = GENERAL | HARD | OUTSIDE_THE_MEANS
TIMES_TITLE = "Kernel SVMs: times"

Row = dict[str, Any]


def parameters(workload: str) -> dict[str, Any]:
    """What every contender's estimator is given."""
    return WORKLOADS[workload] | {"tol": TOL, "cache_size": CACHE_SIZE}


def _is_regression(workload: str) -> bool:
    return "epsilon" in WORKLOADS[workload]


def estimator_name(workload: str) -> str:
    return "SVR" if _is_regression(workload) else "SVC"


def error_of(workload: str, predictions: Any, y: Any) -> float:
    """The share of wrong labels, or 1 − R² for regression."""
    return float(
        np.mean((predictions - y) ** 2) / y.var() if _is_regression(workload) else np.mean(predictions != y)
    )


def _dual(workload: str, outcome: isolation.Outcome, data: datasets.Dataset) -> float:
    given = parameters(workload)
    if given["gamma"] == "scale":
        given["gamma"] = 1 / (data.X.shape[1] * data.X.var(dtype=np.float64))
    kernel = objectives.kernel_of(given)
    if _is_regression(workload):
        return objectives.regression_dual(
            outcome.support, outcome.dual_coef, data.X, data.y, kernel, given["epsilon"]
        )
    return objectives.classification_dual(outcome, data.X, data.y, kernel)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    results = {name: _measure(name, settings) for name in names}
    rows = [row for by_contender in results.values() for row in by_contender.values()]
    if leads := _leads(results):
        yield Table(
            "Kernel SVMs: how many times as fast as the faster peer",
            {"Workload": TEXT, "Fit": RATIO, "Fit against": TEXT, "Predict": RATIO, "Predict against": TEXT},
            leads,
        )
    label = {"Workload": TEXT, "Contender": TEXT}
    yield Table(
        TIMES_TITLE,
        label
        | {"Fit (s)": SIGNIFICANT, "Fit / ours": RATIO, "Predict (s)": SIGNIFICANT, "Predict / ours": RATIO}
        | {"One row (µs)": SIGNIFICANT, "One row / ours": RATIO, "Peak (MB)": COUNT, "Data (MB)": COUNT},
        rows,
        f"Medians of interleaved runs, with tol={TOL} and cache_size={CACHE_SIZE}. The peak is that of the "
        "contender's whole process, data included.",
    )
    yield Table(
        "Kernel SVMs: solutions",
        label
        | {"Dual": OBJECTIVE, "Ours is higher by": RELATIVE, "Support vectors": COUNT, "Test error": PERCENT}
        | {"Agrees with ours": "{:.3%}"},
        rows,
        "The dual objective is recomputed in float64 and summed over the pairs of classes. Higher is better, "
        "and differences are relative. For regression the error is 1 − R², and agreement is to 0.01.",
    )
    yield Table(
        "Kernel SVMs: share of the matrix-multiply limit",
        {"Workload": TEXT, "Values needed": "{:.2e}", "Limit (s)": SIGNIFICANT, "Fit (s)": SIGNIFICANT}
        | {"Fit share": "{:.1%}", "Predict share": "{:.1%}", "Serial share": "{:.1%}"},
        [by_contender[OURS] for by_contender in results.values()],
        "A fit needs support vectors × rows kernel values for each pair of classes, and a prediction support "
        "vectors × test rows. The limit is the time of their dot products alone at the "
        f"{multiply_rate() / 1e9:.0f} GFLOP/s of NumPy's float32 matrix product, counting only the stored "
        "entries of a sparse row. Sharing values between pairs, or skipping zeros, can pass 100%. "
        "The serial share is the part of a fit on one thread that lies outside its parallel loops.",
    )


def _measure(workload: str, settings: Settings) -> dict[str, Row]:
    data = datasets.load(workload, settings)
    able = ("intelex", "scikit-learn") if _is_regression(workload) else ("intelex", "scikit-learn", "libsvm")
    names = [OURS, *settings.peers_on(workload, *able)]
    with isolation.contenders(names, estimator_name(workload), parameters(workload), data) as field:
        fit, predict, one_row = (
            interleave(
                f"{workload}, {call}", {name: getattr(field[name], call) for name in names}, settings.repeats
            )
            for call in ("fit", "predict", "predict_row")
        )
        outcomes = {name: field[name].outcome() for name in names}
        serial_share = field[OURS].serial_share()

    rows: dict[str, Row] = {}
    for name, outcome in outcomes.items():
        rows[name] = {
            "Workload": workload,
            "Contender": name,
            "Fit (s)": fit[name],
            "Predict (s)": predict[name],
            "One row (µs)": one_row[name] * 1e6,
            "Peak (MB)": outcome.peak_megabytes,
            "Data (MB)": data.megabytes,
            "Dual": _dual(workload, outcome, data),
            "Support vectors": len(outcome.support),
            "Test error": error_of(workload, outcome.predictions, data.y_test),
        }
        if name != OURS:
            rows[name] |= {
                "Fit / ours": fit[name] / fit[OURS],
                "Predict / ours": predict[name] / predict[OURS],
                "One row / ours": one_row[name] / one_row[OURS],
                "Ours is higher by": rows[OURS]["Dual"] / rows[name]["Dual"] - 1,
                "Agrees with ours": float(
                    np.isclose(outcome.predictions, outcomes[OURS].predictions, 0, 0.01).mean()
                ),
            }

    needed, each = objectives.needed_values(outcomes[OURS], data.y), seconds_a_value(data.X)
    rows[OURS] |= {
        "Serial share": serial_share,
        "Values needed": needed,
        "Limit (s)": needed * each,
        "Fit share": needed * each / fit[OURS],
        "Predict share": len(outcomes[OURS].support) * len(data.y_test) * each / predict[OURS],
    }
    return rows


def seconds_a_value(X: Any) -> float:
    """The time of one dot product between rows of ``X`` at this machine's matrix-multiply rate."""
    terms = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]
    return float(2 * terms / multiply_rate())


def _leads(results: dict[str, dict[str, Row]]) -> list[Row]:
    leads = []
    for workload, by_contender in results.items():
        if peers := [row for name, row in by_contender.items() if name != OURS]:
            lead: Row = {"Workload": workload}
            for call in ("Fit", "Predict"):
                ratio, peer = min((row[f"{call} / ours"], row["Contender"]) for row in peers)
                lead |= {call: ratio, f"{call} against": peer}
            leads.append(lead)
    grouped = []
    for group in (GENERAL, HARD, OUTSIDE_THE_MEANS):
        members = [lead for lead in leads if lead["Workload"] in group]
        grouped += members
        if len(members) > 1 and group is not OUTSIDE_THE_MEANS:
            means = {call: geometric_mean(lead[call] for lead in members) for call in ("Fit", "Predict")}
            grouped.append({"Workload": f"Geometric mean of the {len(members)} above", **means})
    return grouped
