"""``SVC`` with the Gaussian kernel against each peer's: times, objectives, errors, memory, and the limit."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import datasets, isolation, objectives
from benchmarks.report import COUNT, OBJECTIVE, PERCENT, RATIO, RELATIVE, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, TOL, Settings
from benchmarks.timing import interleave, multiply_rate

# C and gamma.
WORKLOADS = {
    "mnist": (10, 0.02),
    "mnist-rotated": (10, 0.02),
    "a9a": (1, 0.05),
    "ijcnn1": (32, 2),
    "letter": (16, 4),
    "reuters": (1, 1),
    "skin": (10, 10),
    "mnist-10k": (10, 0.02),
    "heart": (1, 0.077),
}
OUTSIDE_THE_MEANS = ("mnist-10k", "heart")
TIMES_TITLE = "Kernel SVC: times"

Row = dict[str, Any]


def parameters(workload: str) -> dict[str, Any]:
    """What every contender's ``SVC`` is given."""
    C, gamma = WORKLOADS[workload]
    return {"C": float(C), "gamma": float(gamma), "tol": TOL, "cache_size": CACHE_SIZE}


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    results = {name: _measure(name, settings) for name in names}
    rows = [row for by_contender in results.values() for row in by_contender.values()]
    if leads := _leads(results):
        yield Table(
            "Kernel SVC: how many times as fast as the faster peer",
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
        "Kernel SVC: solutions",
        label
        | {"Dual": OBJECTIVE, "Ours is higher by": RELATIVE, "Support vectors": COUNT, "Test error": PERCENT}
        | {"Agrees with ours": "{:.3%}"},
        rows,
        "The dual objective is recomputed in float64 and summed over the pairs of classes. Higher is better, "
        "and differences are relative.",
    )
    yield Table(
        "Kernel SVC: share of the matrix-multiply limit",
        {"Workload": TEXT, "Values needed": "{:.2e}", "Limit (s)": SIGNIFICANT, "Fit (s)": SIGNIFICANT}
        | {"Fit share": "{:.1%}", "Predict share": "{:.1%}"},
        [by_contender[OURS] for by_contender in results.values()],
        "A fit needs support vectors × rows kernel values for each pair of classes, and a prediction support "
        "vectors × test rows. The limit is the time of their dot products alone at the "
        f"{multiply_rate() / 1e9:.0f} GFLOP/s of NumPy's float32 matrix product, counting only the stored "
        "entries of a sparse row. Sharing values between pairs, or skipping zeros, can pass 100%.",
    )


def _measure(workload: str, settings: Settings) -> dict[str, Row]:
    data = datasets.load(workload, settings)
    names = [OURS, *settings.peers_on(workload, "intelex", "scikit-learn", "libsvm")]
    with isolation.contenders(names, parameters(workload), data) as field:
        fit, predict, one_row = (
            interleave(
                f"{workload}, {call}", {name: getattr(field[name], call) for name in names}, settings.repeats
            )
            for call in ("fit", "predict", "predict_row")
        )
        outcomes = {name: field[name].outcome() for name in names}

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
            "Dual": objectives.classification_dual(outcome, data.X, data.y, WORKLOADS[workload][1]),
            "Support vectors": len(outcome.support),
            "Test error": float(np.mean(outcome.predictions != data.y_test)),
        }
        if name != OURS:
            rows[name] |= {
                "Fit / ours": fit[name] / fit[OURS],
                "Predict / ours": predict[name] / predict[OURS],
                "One row / ours": one_row[name] / one_row[OURS],
                "Ours is higher by": rows[OURS]["Dual"] / rows[name]["Dual"] - 1,
                "Agrees with ours": float(np.mean(outcome.predictions == outcomes[OURS].predictions)),
            }

    needed, each = objectives.needed_values(outcomes[OURS], data.y), seconds_a_value(data.X)
    rows[OURS] |= {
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
    counted = [lead for lead in leads if lead["Workload"] not in OUTSIDE_THE_MEANS]
    if len(counted) < 2:
        return leads
    means = {call: geometric_mean(lead[call] for lead in counted) for call in ("Fit", "Predict")}
    rest = [lead for lead in leads if lead not in counted]
    return [*counted, {"Workload": f"Geometric mean of the {len(counted)} above", **means}, *rest]
