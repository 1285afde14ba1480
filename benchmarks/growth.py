"""Ten times the rows: the fit must stay inside ``cache_size``, and a kernel value must cost no more."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import datasets, isolation, kernel, objectives
from benchmarks.datasets import Dataset
from benchmarks.report import COUNT, PERCENT, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, OURS, Settings
from benchmarks.timing import interleave

WORKLOADS = ("grow-mnist", "grow-skin")

# Down and right, in pixels. The first is the image itself.
_SHIFTS = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1), (0, 2))
_SKIN_ROWS = 2_000_000


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    rows = []
    for name in names:
        workload = name.removeprefix("grow-")
        data = datasets.load(workload, settings)
        for factor in (1, 10):
            if workload == "mnist":
                grown = _shifted(data, factor)
            else:
                grown = _jittered(data, factor * (settings.rows or _SKIN_ROWS // 10))
            rows.append(_measure(workload, grown, settings))
    yield Table(
        "Growth",
        {"Data": TEXT, "Rows": COUNT, "Fit (s)": SIGNIFICANT, "Support vectors": COUNT, "Test error": PERCENT}
        | {
            "Values needed": "{:.2e}",
            "ns a value": SIGNIFICANT,
            "Peak (MB)": COUNT,
            "Data + cache (MB)": COUNT,
        },
        rows,
        "mnist grows by copies shifted a pixel or two. skin is resampled, with normal noise of one colour "
        "step so that no two rows are equal.",
    )


def _shifted(data: Dataset, copies: int) -> Dataset:
    side = math.isqrt(data.X.shape[1])
    padded = np.pad(data.X.reshape(-1, side, side), ((0, 0), (2, 2), (2, 2)))
    views = [padded[:, 2 - down :, 2 - right :][:, :side, :side] for down, right in _SHIFTS[:copies]]
    return replace(data, X=np.concatenate(views).reshape(-1, side * side), y=np.tile(data.y, copies))


def _jittered(data: Dataset, count: int) -> Dataset:
    random = np.random.default_rng(0)
    drawn = random.integers(len(data.y), size=count)
    noise = random.standard_normal((count, data.X.shape[1]), dtype=np.float32) / 255
    return replace(data, X=data.X[drawn] + noise, y=data.y[drawn])


def _measure(workload: str, data: Dataset, settings: Settings) -> dict[str, Any]:
    with isolation.contenders([OURS], "SVC", kernel.parameters(workload), data) as field:
        ours = field[OURS]
        seconds = interleave(f"{workload} at {len(data.y):,} rows", {OURS: ours.fit}, settings.repeats)[OURS]
        ours.predict()
        outcome = ours.outcome()
    needed = objectives.needed_values(outcome, data.y)
    return {
        "Data": workload,
        "Rows": len(data.y),
        "Fit (s)": seconds,
        "Support vectors": len(outcome.support),
        "Test error": float(np.mean(outcome.predictions != data.y_test)),
        "Values needed": needed,
        "ns a value": seconds / needed * 1e9,
        "Peak (MB)": outcome.peak_megabytes,
        "Data + cache (MB)": data.megabytes + CACHE_SIZE,
    }
