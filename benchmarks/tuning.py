"""``SVCCV`` against ``GridSearchCV`` over our own ``SVC``, on the same grid, folds and cores."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sklearn.model_selection import GridSearchCV, StratifiedKFold

import widemargin
from benchmarks import datasets, kernel
from benchmarks.report import PERCENT, RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, TOL, Settings
from benchmarks.timing import race

WORKLOADS = ("tune-mnist-10k", "tune-letter")

_FOLDS = 5
# The grid, as multiples of the workload's own C and gamma.
_C_FACTORS = (1 / 64, 1 / 16, 1 / 4, 1, 4, 16)
_GAMMA_FACTORS = (1 / 4, 1 / 2, 1, 2, 4)


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    yield Table(
        "Tuning: SVCCV against GridSearchCV",
        {"Data": TEXT, "SVCCV (s)": SIGNIFICANT, "GridSearchCV (s)": SIGNIFICANT, "Ratio": RATIO}
        | {"SVCCV's best": PERCENT, "GridSearchCV's best": PERCENT, "Largest difference": "{:.3%}"},
        [_measure(name.removeprefix("tune-"), settings) for name in names],
        f"{_FOLDS} folds, {len(_C_FACTORS)} values of C and {len(_GAMMA_FACTORS)} of gamma, and a last fit "
        "on all rows. GridSearchCV runs one fit at a time, each on all cores. The difference is between the "
        "two mean accuracies at one point of the grid.",
    )


def _measure(workload: str, settings: Settings) -> dict[str, Any]:
    data, (C, gamma) = datasets.load(workload, settings), kernel.WORKLOADS[workload]
    Cs, gammas = [float(C * f) for f in _C_FACTORS], [float(gamma * f) for f in _GAMMA_FACTORS]
    folds, shared = StratifiedKFold(_FOLDS), {"tol": TOL, "cache_size": CACHE_SIZE}
    ours = widemargin.SVCCV(Cs=Cs, gammas=gammas, cv=folds, **shared)
    grid = GridSearchCV(widemargin.SVC(**shared), {"C": Cs, "gamma": gammas}, cv=folds)
    fits = {"SVCCV": partial(ours.fit, data.X, data.y), "GridSearchCV": partial(grid.fit, data.X, data.y)}
    seconds = race(f"tune-{workload}", fits, settings.repeats)
    our_scores, grid_scores = _scores(ours), _scores(grid)
    return {
        "Data": workload,
        "SVCCV (s)": seconds["SVCCV"],
        "GridSearchCV (s)": seconds["GridSearchCV"],
        "Ratio": seconds["GridSearchCV"] / seconds["SVCCV"],
        "SVCCV's best": float(ours.best_score_),
        "GridSearchCV's best": float(grid.best_score_),
        "Largest difference": max(abs(our_scores[point] - score) for point, score in grid_scores.items()),
    }


def _scores(search: Any) -> dict[tuple[float, float], float]:
    results = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
    return {(point["C"], point["gamma"]): float(score) for point, score in results}
