"""The coverage and size of the automatic learners' intervals and sets, beside conformalised CatBoost's."""

import math
import sys
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, mean
from typing import Any

import numpy as np

import widemargin
from benchmarks import accuracy
from benchmarks.datasets import Dataset
from benchmarks.report import TEXT, Table
from benchmarks.settings import Settings

WORKLOADS = tuple(f"conformal-{name}" for name in accuracy._SUITE)

_COVERAGES = (0.8, 0.9, 0.95)
# CatBoost is calibrated on one training row in this many, and fitted on the others.
_ROWS_PER_CALIBRATION_ROW = 5
_SHARES = ("Covered", "Widest fifth", "CatBoost covered", "CatBoost, that fifth")
_COLUMNS = {"Table": TEXT} | dict.fromkeys(_SHARES, "{:.1%}")
_COLUMNS |= dict.fromkeys(("Size", "CatBoost's size", "Ratio"), "{:.3f}")
_NOTE = (
    "The size is an interval's mean width in standard deviations of the label, or a set's mean number of "
    "classes. The widest fifth has the widest intervals, or the sets with the likeliest second class. "
    "CatBoost is split-conformal, on a fifth of the training rows. Its intervals are the narrowest of three "
    "kinds on each table: of one width, scaled by its own estimate of the spread, and from its quantiles. "
    "The last rows have the mean shares, and the geometric mean of the ratios."
)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    results = {name: _rows(name.removeprefix("conformal-"), settings) for name in names}
    for coverage, rows in zip(_COVERAGES, zip(*results.values(), strict=True), strict=True):
        groups = {
            title: [row for row in rows if (row["Table"] in accuracy._QUANTITIES) == regress]
            for title, regress in (("All sets", False), ("All intervals", True))
        }
        means = [{"Table": title} | _means(group) for title, group in groups.items() if group]
        yield Table(f"Intervals and sets for a coverage of {coverage}", _COLUMNS, [*rows, *means], _NOTE)


def _means(rows: list[dict[str, Any]]) -> dict[str, float]:
    averages: dict[str, Any] = dict.fromkeys(_SHARES, mean) | {"Ratio": geometric_mean}
    known = (name for name in averages if all(name in row for row in rows))
    return {name: averages[name](row[name] for row in rows) for name in known}


def _rows(name: str, settings: Settings) -> list[dict[str, Any]]:
    """One for each coverage."""
    data, regress = accuracy._load(name, settings), name in accuracy._QUANTITIES
    model = (widemargin.AutoSVR if regress else widemargin.AutoSVC)().fit(data.X, data.y)
    rivals = _catboost(data, regress) if settings.peers_on(f"conformal-{name}", "catboost") else None
    rows = []
    for coverage in _COVERAGES:
        answers = (model.predict_interval if regress else model.predict_set)(data.X_test, coverage)
        covered, sizes = _judged(answers, data.y_test)
        spreads = sizes if regress else np.sort(model.predict_proba(data.X_test))[:, -2]
        widest = np.argsort(spreads, kind="stable")[-(len(sizes) // 5) :]
        row = {"Table": name, "Covered": covered.mean(), "Widest fifth": covered[widest].mean()}
        row["Size"] = sizes.mean()
        if rivals:
            judged = (_judged(each, data.y_test) for each in rivals[coverage])
            covered, sizes = min(judged, key=lambda each: each[1].mean())
            row |= {"CatBoost covered": covered.mean(), "CatBoost, that fifth": covered[widest].mean()}
            row["CatBoost's size"] = sizes.mean()
            row["Ratio"] = row["Size"] / row["CatBoost's size"]
        rows.append(row)
    print(rows, file=sys.stderr)
    return rows


def _judged(answers: Any, truth: Any) -> tuple[Any, Any]:
    """Whether each set or interval holds the truth, and its size."""
    if answers.dtype == bool:
        return answers[np.arange(len(truth)), truth], answers.sum(axis=1)
    low, high = answers.T
    return (low <= truth) & (truth <= high), np.maximum(high - low, 0) / truth.std()


def _catboost(data: Dataset, regress: bool) -> dict[float, list[Any]]:
    """For each coverage, the test rows' sets, or their intervals of each kind."""
    held = np.arange(len(data.y)) % _ROWS_PER_CALIBRATION_ROW == 0
    truth = data.y[held]

    def answers(**settings: Any) -> list[Any]:
        """For the calibration rows, and for the test rows."""
        model = accuracy._trees("catboost", data.X, regress).set_params(**settings)
        model.fit(data.X[~held], data.y[~held])
        return [(model.predict if regress else model.predict_proba)(X) for X in (data.X[held], data.X_test)]

    def bound(errors: Any, coverage: float) -> float:
        return np.r_[np.sort(errors), np.inf][math.ceil(coverage * (len(errors) + 1)) - 1]

    known, new = answers()
    if not regress:
        errors = -known[np.arange(len(truth)), truth]
        return {coverage: [-new <= bound(errors, coverage)] for coverage in _COVERAGES}
    moments = answers(loss_function="RMSEWithUncertainty")
    levels = ",".join(f"{(1 + side * coverage) / 2:g}" for coverage in _COVERAGES for side in (-1, 1))
    quantiles = answers(loss_function=f"MultiQuantile:alpha={levels}")
    intervals: dict[float, list[Any]] = {coverage: [] for coverage in _COVERAGES}
    for k, coverage in enumerate(_COVERAGES):
        # Each kind has a low and a high end for each row, and the unit in which they are moved apart.
        kinds = (
            [(each, each, 1) for each in (known, new)],
            [(each[:, 0], each[:, 0], np.sqrt(each[:, 1])) for each in moments],
            [(each[:, 2 * k], each[:, 2 * k + 1], 1) for each in quantiles],
        )
        for (low, high, unit), (new_low, new_high, new_unit) in kinds:
            margin = new_unit * bound(np.maximum(low - truth, truth - high) / unit, coverage)
            intervals[coverage].append(np.column_stack([new_low - margin, new_high + margin]))
    return intervals
