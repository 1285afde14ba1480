"""The candidates of a search, and the scores that they have got so far."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.stats import rankdata

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.estimators.search.scoring import Responses, Scoring
from widemargin.estimators.search.splits import Splits, fold_numbers
from widemargin.native.deadline import check_deadline
from widemargin.problems.problem import Problem

#: The values of each parameter, in ascending order. ``C`` comes first.
Grid = dict[str, list[float]]
#: A value for each parameter of the grid.
Candidate = tuple[float, ...]
#: Fits a path: given the other parameters, rising values of ``C`` and some folds, it yields for each ``C``
#: the folds' models. One that does not exist is None, and None for all means those of the last ``C``.
#: It ends early if time runs out.
FitPath = Callable[[dict[str, float], list[float], list[int]], Iterator[list[Responses | None] | None]]

# The jackknife leaves out each of this many parts of a fold in turn.
_JACKKNIFE_PARTS = 8
# This share of the first block of a time series calibrates its model, and the rows before it train that fit.
_LATEST_SHARE = 1 / 3


@dataclass(frozen=True, eq=False)
class Folds:
    """Checked data, and each fold's training and held-out rows. ``labels`` number the classes, if any.

    The rows are ``related`` if the user's own splits may keep some together, such as those of one time.
    With ``each_row``, the one split stands for leave-one-out, whose answers are pooled.
    """

    X: Matrix
    problem: Problem
    y: Any
    labels: Indices | None
    weights: Floats | None
    splits: Splits
    groups: Any
    related: bool
    each_row: bool = False

    @property
    def count(self) -> int:
        return len(self.y) if self.each_row else len(self.splits)

    def training_weights(self) -> Floats:
        """A row for each fold, with zero for the points that it does not train on."""
        counts = np.array([np.bincount(train, minlength=len(self.y)) for train, _ in self.splits])
        return np.asarray(counts * (1.0 if self.weights is None else self.weights))

    def for_calibration(self, learner: Any, rows: Indices) -> Indices | None:
        """The folds that calibrate a model of these rows. None leaves them to the learner."""
        if not getattr(learner, "probability", False):
            return None
        if self.related:
            places = np.full(len(self.y), -1)
            places[rows] = np.arange(len(rows))
            inside = [[places[side][places[side] >= 0] for side in split] for split in self.splits]
            if splits := [(train, test) for train, test in inside if len(train) and len(test)]:
                return fold_numbers(splits, len(rows))
        if self.groups is not None:
            return np.unique(np.asarray(self.groups)[rows], return_inverse=True)[1]
        # If no split divides related rows, they are as a rule the first block of a time series.
        latest = np.arange(len(rows)) >= (1 - _LATEST_SHARE) * len(rows)
        return np.where(latest, 0, -1) if self.related else None


class Trials:
    """Fits and scores candidates on request. ``report`` is told the share of the search that is done."""

    def __init__(
        self, grid: Grid, folds: Folds, scoring: Scoring, fit_path: FitPath, report: Callable[[float], None]
    ) -> None:
        self.grid, self.folds, self.scoring = grid, folds, scoring
        self._fit_path, self._report, self._fits = fit_path, report, 0
        #: The number of fits that the search is expected to make.
        self.expected = float(len(self.candidates()) * len(folds.splits))
        #: For each candidate and each fold that it was tried on, the scores by name.
        self.scores: dict[Candidate, dict[int, dict[str, float]]] = {}
        #: In leave-one-out, each candidate's scores of single rows, under the metrics that have any.
        self._row_scores: dict[Candidate, dict[str, Floats]] = {}
        #: The fold whose scores get a jackknife, if any, and each candidate's scores without each part of it.
        self.jackknife_fold: int | None = None
        self.jackknife: dict[Candidate, Floats] = {}

    def follow(self, others: Candidate, Cs: list[float], folds: list[int]) -> Iterator[Candidate]:
        """Score rising values of ``C`` on some folds, while the caller asks for more and there is time."""
        check_deadline()
        path = self._fit_path(dict(zip(list(self.grid)[1:], others, strict=True)), Cs, folds)
        scores: dict[int, dict[str, float]] = {}
        for C, models in zip(Cs, path, strict=False):
            candidate = (C, *others)
            if models is not None:
                pairs = dict(zip(folds, models, strict=True))
                scores = {fold: self._score(fold, model) for fold, model in pairs.items()}
                if self.folds.each_row and models[0] is not None:
                    self._row_scores[candidate] = self.scoring.of_rows(models[0])
                if self.jackknife_fold in folds:
                    jackknife = self._jackknife(pairs[self.jackknife_fold])
            self.scores.setdefault(candidate, {}).update(scores)
            if self.jackknife_fold in folds:
                self.jackknife[candidate] = jackknife
            self._fits += len(folds)
            # A search that outlasts the expectation is taken to need one more candidate.
            self._report(self._fits / max(self.expected, self._fits + len(self.folds.splits)))
            yield candidate
            if C == Cs[-1]:
                return
        raise OutOfTime

    def _score(self, fold: int, model: Responses | None) -> dict[str, float]:
        check_deadline()
        test = self.folds.splits[fold][1]
        return {} if model is None else self.scoring(model, test, np.arange(len(test)))

    @cached_property
    def _samples(self) -> list[Indices]:
        """The held-out rows without each part: a run of each class, since neighbours may be related."""
        assert self.jackknife_fold is not None
        test, labels = self.folds.splits[self.jackknife_fold][1], self.folds.labels
        classes = np.zeros(len(test), dtype=np.int64) if labels is None else labels[test]
        order, sizes, parts = np.argsort(classes, kind="stable"), np.bincount(classes), np.empty_like(classes)
        ranks = np.arange(len(test)) - (sizes.cumsum() - sizes).repeat(sizes)
        parts[order] = (_JACKKNIFE_PARTS * ranks // sizes.repeat(sizes) + classes[order]) % _JACKKNIFE_PARTS
        return [np.flatnonzero(parts != part) for part in range(_JACKKNIFE_PARTS)]

    def _jackknife(self, model: Responses | None) -> Floats:
        assert self.jackknife_fold is not None
        if model is None:
            return np.full(_JACKKNIFE_PARTS, np.nan)
        test = self.folds.splits[self.jackknife_fold][1]
        with warnings.catch_warnings(action="ignore"):  # the whole fold's score has given any that matter
            scores = [self.scoring(model, test, rows, only_leading=True) for rows in self._samples]
        return np.array([score.get(self.scoring.leading, np.nan) for score in scores])

    def of(self, candidate: Candidate, folds: Any = None, name: str | None = None) -> Floats:
        """A candidate's leading scores, or those of this name, on these folds or on all that it has."""
        scores, name = self.scores.get(candidate, {}), name or self.scoring.leading
        folds = sorted(scores) if folds is None else folds
        return np.array([scores.get(fold, {}).get(name, np.nan) for fold in folds])

    def leader(self) -> Candidate | None:
        """The best of the candidates with the most folds. Ties go to the first, and NaN never leads."""
        means = {candidate: self.of(candidate).mean() for candidate in sorted(self.scores)}
        valid = [candidate for candidate, mean in means.items() if not np.isnan(mean)]
        return max(valid, key=lambda candidate: (len(self.scores[candidate]), means[candidate]), default=None)

    def candidates(self) -> list[Candidate]:
        return list(product(*self.grid.values()))

    def middle(self) -> Candidate:
        return tuple(values[(len(values) - 1) // 2] for values in self.grid.values())

    def moved(self, candidate: Candidate, steps: dict[str, int]) -> Candidate | None:
        """The candidate so many steps along some parameters, if the grid has it."""
        moved = []
        for (name, values), value in zip(self.grid.items(), candidate, strict=True):
            if not 0 <= (place := values.index(value) + steps.get(name, 0)) < len(values):
                return None
            moved.append(values[place])
        return tuple(moved)

    def edges(self, candidate: Candidate) -> list[tuple[str, int]]:
        """The parameters and directions in which the grid ends here, while the score still rises."""
        edges = []
        for (name, value), step in product(zip(self.grid, candidate, strict=True), (-1, 1)):
            inner = self.moved(candidate, {name: -step})
            if inner in self.scores and 0 < value < np.inf and not self.moved(candidate, {name: step}):
                folds = self.scores[inner].keys() & self.scores[candidate].keys()
                if not np.mean(self.of(candidate, folds) - self.of(inner, folds)) <= 0:
                    edges.append((name, step))
        return edges

    def results(self) -> dict[str, Any]:
        """``cv_results_``. The mean of a candidate that lacks some folds is NaN."""
        candidates, folds = self.candidates(), range(len(self.folds.splits))
        results: dict[str, Any] = {"params": [dict(zip(self.grid, row, strict=True)) for row in candidates]}
        results |= {
            f"param_{name}": column.copy()
            for name, column in zip(self.grid, np.transpose(candidates), strict=True)
        }
        for name in self.scoring.names:
            table = np.array([self.of(candidate, folds, name) for candidate in candidates])
            means = table.mean(axis=1)
            if self.folds.each_row:
                unknown = np.full(self.folds.count, np.nan)
                table = np.array([self._row_scores.get(each, {}).get(name, unknown) for each in candidates])
            results |= {f"split{fold}_test_{name}": column.copy() for fold, column in enumerate(table.T)}
            results[f"mean_test_{name}"], results[f"std_test_{name}"] = means, table.std(axis=1)
            ranks = rankdata(-np.nan_to_num(means, nan=-np.inf), method="min")
            results[f"rank_test_{name}"] = ranks.astype(np.int32)
        return results


class OutOfTime(Exception):
    """A path ended before its last ``C``."""


def full_search(trials: Trials) -> list[tuple[str, int]]:
    """Score each untried candidate on every fold, and return the `Trials.edges` of the best."""
    Cs, *others = trials.grid.values()
    # From the middle outwards, in case time runs out. Kernel values go with gamma, so it changes least.
    for values in product(*map(_from_the_middle, reversed(others))):
        if untried := [C for C in Cs if (C, *values[::-1]) not in trials.scores]:
            list(trials.follow(values[::-1], untried, list(range(len(trials.folds.splits)))))
    return trials.edges(leader) if (leader := trials.leader()) else []


def _from_the_middle(values: list[float]) -> list[float]:
    return sorted(values, key=lambda value: abs(2 * values.index(value) - len(values) + 1))
