"""The adaptive search: a climb over the grid on few folds, and then a race of the best on more.

Candidates are compared with the leader on the same held-out rows, by their mean *gain* over it and that
gain's standard error. Until there is nothing left to do, the search

1. tries, on the first folds, the neighbours of the leader and of each candidate that is about as good;
2. gives more folds to the leader, and to each candidate that may yet beat it by enough to matter;
3. widens the grid where the leader is on an edge, and better than the value inside it.

A search of the whole grid takes only the last step, and only for the parameters whose values are defaults.
"""

import math
from bisect import insort
from collections import Counter
from collections.abc import Collection
from itertools import groupby

import numpy as np

from widemargin._arrays import Indices
from widemargin.estimators.search.grid import LARGEST_ADDED_RATIO, rounded
from widemargin.estimators.search.trials import Candidate, Trials, full_search

# A candidate stays in the race if its gain may matter within this many standard errors.
_ERRORS_OF_A_CONTENDER = 2.0
# A candidate is about as good as the leader if it is within this many standard errors of it.
_ERRORS_OF_A_TIE = 1.0
# No candidate is judged on fewer held-out rows of a rare class. With fewer in all, the whole grid is tried.
_FEWEST_RARE_ROWS = 50
# A gain matters if it is over this share of the standard error of the leader's score on all folds.
_LEAST_GAIN_IN_ERRORS = 0.5
# For the progress bar: about the share of the grid that is tried, and the candidates that get every fold.
_SHARE_TRIED, _FINALISTS = 0.5, 3
# The most values that are added past one edge of the grid.
_MOST_VALUES_PAST_EDGE = 3
# A wider kernel needs a larger C, so good candidates lie along a diagonal.
_STEPS_TO_OTHER_PATHS = [
    {"gamma": -1},
    {"gamma": 1},
    {"gamma": -1, "C": 1},
    {"gamma": 1, "C": -1},
    {"epsilon": -1},
    {"epsilon": 1},
]


def _rare_rows(trials: Trials, folds: list[int]) -> float:
    """How much these folds say of a score, as a number of held-out rows of the rarer of two classes."""
    data = trials.folds
    rows: Indices = np.unique(np.concatenate([data.splits[fold][1] for fold in folds]))
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows] / data.weights.max()
    labels = np.zeros(len(rows), dtype=np.int64) if data.labels is None else data.labels[rows]
    n_classes = 1 if data.labels is None else data.labels.max() + 1
    totals, squares = (np.bincount(labels, part, n_classes) for part in (weights, weights**2))
    sizes = totals**2 / np.maximum(squares, 1e-300)  # Kish's effective sample size
    if trials.scoring.is_accuracy:
        return float(sizes.sum() - sizes.max())
    # Other scores may count all classes alike. Their variance then goes as the sum of 1 / size.
    return float(n_classes**2 / 4 / (1 / np.maximum(sizes, 0.5)).sum())


class AdaptiveSearch:
    def __init__(self, trials: Trials) -> None:
        self._trials, splits = trials, trials.folds.splits
        # Where training sets differ much in size, as in a time series, the largest say most of the last fit.
        largest = max(len(train) for train, _ in splits)
        self._folds = sorted(range(len(splits)), key=lambda fold: -round(10 * len(splits[fold][0]) / largest))
        self._added: Counter[tuple[str, int]] = Counter()
        counts = range(1, len(splits) + 1)
        enough = (count for count in counts if _rare_rows(trials, self._folds[:count]) >= _FEWEST_RARE_ROWS)
        self._first = next(enough, 0)  # how many folds a new candidate gets

    def run(self) -> list[tuple[str, int]]:
        """Return the `Trials.edges` that the search gave up following."""
        trials = self._trials
        if self._first:
            trials.jackknife_fold = self._folds[0]
            climb = _SHARE_TRIED * len(trials.candidates()) * self._first
            trials.expected = climb + _FINALISTS * (len(self._folds) - self._first)
        else:
            self._first = len(self._folds)
            full_search(trials)
        while True:
            if wanted := self._untried():
                self._climb(wanted)
            elif not self._race() and not self._widen(trials.grid):
                return self._edges()

    def run_in_full(self, open_ended: Collection[str]) -> list[tuple[str, int]]:
        """The same for a search that skips nothing, and widens only the ``open_ended`` parameters."""
        edges = full_search(self._trials)
        while self._widen(open_ended, LARGEST_ADDED_RATIO):
            edges = full_search(self._trials)
        return [edge for edge in edges if edge[0] not in open_ended or edge in self._edges()]

    # Comparisons

    def _error(self, candidate: Candidate, leader: Candidate | None, n_folds: int) -> float:
        """The standard error on so many folds of a candidate's gain, or without a leader of its score.

        It is the jackknife's on the first fold. Where folds differ by more than that explains, as groups and
        times may, their variance is pooled with it.
        """
        trials, folds = self._trials, self._trials.scores[candidate]
        scores, parts = trials.of(candidate, folds), trials.jackknife.get(candidate, np.zeros(1))
        if leader:
            scores, parts = scores - trials.of(leader, folds), parts - trials.jackknife.get(leader, 0)
        within, between = (len(parts) - 1) * parts.var(), len(scores) * scores.var()
        pooled = ((len(parts) - 1) * within + between) / max(len(parts) + len(scores) - 2, 1)
        return math.sqrt(np.maximum(within, pooled) / n_folds)

    def _most_gain(self, candidate: Candidate, leader: Candidate, errors: float) -> float:
        """A candidate's gain over the leader, plus so many standard errors. It is NaN without a score."""
        trials, folds = self._trials, self._trials.scores[candidate]
        gain = np.mean(trials.of(candidate, folds) - trials.of(leader, folds))
        error = self._error(candidate, leader, len(folds))
        return float(gain + (errors and errors * (math.inf if math.isnan(error) else error)))

    def _margin(self, leader: Candidate) -> float:
        """The least gain that matters."""
        return float(np.nan_to_num(_LEAST_GAIN_IN_ERRORS * self._error(leader, None, len(self._folds))))

    # The climb

    def _untried(self) -> list[Candidate]:
        """The neighbours that are worth a first try, those of the best candidates first."""
        trials = self._trials

        def first_score(candidate: Candidate) -> float:
            return float(trials.of(candidate, self._folds[: self._first]).mean())

        if not (leader := trials.leader()):
            middle = trials.middle()
            # If the start has no score, any other candidate may have one.
            start = [trials.moved(middle, {"C": -1}), middle, *(trials.candidates() if trials.scores else ())]
            return [candidate for candidate in start if candidate and candidate not in trials.scores]
        hopeful = [
            candidate
            for candidate in sorted(trials.scores)
            if self._most_gain(candidate, leader, _ERRORS_OF_A_TIE) >= 0
        ]
        hopeful.sort(key=lambda candidate: (candidate != leader, -first_score(candidate)))
        neighbours, paths = [], set()
        for candidate in hopeful:
            steps = [{"C": -1}] if candidate == leader else []
            lower = trials.moved(candidate, {"C": -1})
            # A larger C is slower, and a score that has begun to fall with C seldom rises again.
            if candidate == leader or not lower or not first_score(candidate) < first_score(lower):
                steps.append({"C": 1})
            # A new path costs most, so only a path's best C leads to one, once it is sure to be good.
            sure = (
                len(trials.scores[candidate]) == len(self._folds)
                or self._most_gain(candidate, leader, 0) >= 0
            )
            if sure and candidate[1:] not in paths:
                paths.add(candidate[1:])
                steps += [step for step in _STEPS_TO_OTHER_PATHS if step.keys() <= trials.grid.keys()]
            neighbours += [trials.moved(candidate, step) for step in steps]
        return [candidate for candidate in neighbours if candidate and candidate not in trials.scores]

    def _climb(self, wanted: list[Candidate]) -> None:
        """Follow the path of the first candidate, from its lowest ``C`` that is wanted, while the next is."""
        trials, others = self._trials, wanted[0][1:]
        lowest = min(candidate for candidate in wanted if candidate[1:] == others)
        Cs = [C for C in trials.grid["C"] if C >= lowest[0]]
        for candidate in trials.follow(others, Cs, self._folds[: self._first]):
            higher = trials.moved(candidate, {"C": 1})
            if higher in trials.scores or (higher not in wanted and higher not in self._untried()):
                break

    def _edges(self) -> list[tuple[str, int]]:
        """The leader's edges, but for those where the value inside is about as good."""
        if not (leader := self._trials.leader()):
            return []
        edges = []
        for name, step in self._trials.edges(leader):
            inner = self._trials.moved(leader, {name: -step})
            if inner and not self._most_gain(inner, leader, _ERRORS_OF_A_TIE) >= 0:
                edges.append((name, step))
        return edges

    def _widen(self, names: Collection[str], most: float = math.inf) -> bool:
        """Add a value past an edge, at the ratio of the last two or ``most``. Say whether there was one."""
        for name, step in self._edges():
            values = self._trials.grid[name]
            edge, inner = values[:2] if step < 0 else values[:-3:-1]
            if name in names and self._added[name, step] < _MOST_VALUES_PAST_EDGE and 0 < inner < math.inf:
                (value,) = rounded([edge * np.clip(edge / inner, 1 / most, most)])
                if 0 < value < math.inf and (value - edge) * step > 0:
                    self._added[name, step] += 1
                    insort(values, value)
                    return True
        return False

    # The race

    def _race(self) -> bool:
        """Give more folds to the contenders that have fewest. Say whether any lacked some."""
        trials = self._trials
        if not (leader := trials.leader()):
            return False
        margin = self._margin(leader)
        contenders = [
            c
            for c in trials.scores
            if c == leader or self._most_gain(c, leader, _ERRORS_OF_A_CONTENDER) > margin
        ]
        fewest = min(len(trials.scores[candidate]) for candidate in contenders)
        if fewest == len(self._folds):
            return False
        # The folds double, and a lone contender gets all the rest.
        end = fewest + fewest if len(contenders) > 1 and 3 * fewest <= len(self._folds) else None
        behind = [candidate for candidate in contenders if len(trials.scores[candidate]) == fewest]
        for others, path in groupby(sorted(behind, key=lambda c: c[::-1]), key=lambda c: c[1:]):
            for _ in trials.follow(others, [candidate[0] for candidate in path], self._folds[fewest:end]):
                pass
        return True
