"""``warm_start`` after rows are added or removed, against a cold fit of the same rows."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from benchmarks import kernel
from benchmarks.datasets import load
from benchmarks.report import COUNT, RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import Settings
from benchmarks.timing import race
from widemargin import SVC, SVR

# The kernel suite's workload, and any change to its arguments.
WORKLOADS: dict[str, tuple[str, dict[str, Any]]] = {
    "update-a9a": ("a9a", {}),
    "update-a9a-scale": ("a9a", {"gamma": "scale"}),
    "update-ijcnn1": ("ijcnn1", {}),
    "update-letter": ("letter", {}),
    "update-housing": ("housing", {}),
    "update-skin": ("skin", {}),
    "update-flights-1k": ("flights-1k", {}),
    "update-heart": ("heart", {}),
}
_CHANGES = "One removed", "One added", "1% removed", "1% added"


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    yield Table(
        "Many fits: updates",
        {"Workload": TEXT, "Rows": COUNT, "Cold fit (s)": SIGNIFICANT}
        | dict.fromkeys(_CHANGES, RATIO)
        | {"Largest difference": "{:.0e}"},
        [_updates(name, settings) for name in names],
        "How many times sooner than a cold fit. The one row is a support vector, drawn at random. The "
        "difference is that of the summed objectives, as a share of the cold fit's.",
    )


def _updates(workload: str, settings: Settings) -> dict[str, Any]:
    name, changes = WORKLOADS[workload]
    data, given, random = load(name, settings), kernel.parameters(name) | changes, np.random.default_rng(0)
    cold, whole, n = (SVR if "epsilon" in given else SVC)(**given), (data.X, data.y), len(data.y)
    full = clone(cold).set_params(warm_start=True).fit(*whole)

    def update(model: Any, rows: tuple[Any, Any]) -> Any:
        """A shallow copy has all that the model remembers, and its fit leaves the model as it was."""
        return copy.copy(model).fit(*rows)

    updates = []
    for kept in np.arange(n) != random.choice(full.support_), random.permutation(n) >= n // 100:
        fewer = data.X[kept], data.y[kept]
        updates += [partial(update, full, fewer), partial(update, clone(full).fit(*fewer), whole)]
    calls = dict(zip(_CHANGES, updates, strict=True))
    seconds = race(workload, {"cold": partial(cold.fit, *whole)} | calls, settings.repeats)
    ratios = [each().certificate_.primal.sum() / cold.certificate_.primal.sum() for each in updates[1::2]]
    return (
        {"Workload": workload, "Rows": n, "Cold fit (s)": seconds["cold"]}
        | {change: seconds["cold"] / seconds[change] for change in _CHANGES}
        | {"Largest difference": max(abs(ratio - 1) for ratio in ratios)}
    )
