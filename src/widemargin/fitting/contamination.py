"""Sets a novelty detector's threshold on held-out scores.

A support vector's own kernel value raises its score, so a model flags far more new rows than training rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.dual import DualFitter
from widemargin.models.model import Model
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import HeldOut, Solution

# A fold's model has fewer rows and so a rougher boundary. With five folds, up to a third too few new rows
# were flagged.
_N_FOLDS = 10
# The threshold is lowered by this share of itself, so that rounding does not flag the rows that tie with it.
_TIE_MARGIN = 1e-6


class ContaminationFitter(DualFitter):
    """Its models flag about the share ``contamination`` of new rows that are like the training rows."""

    def __init__(self, contamination: float, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.contamination = contamination

    def fit(
        self,
        problem: Problem,
        budget: Budget,
        start: Solution | None = None,
        calibrator: Calibrator | None = None,
    ) -> tuple[Model, Solution]:
        """The solution's ``held_out`` scores are negative for the rows that the threshold flags."""
        rows, budget = np.random.default_rng(0).permutation(problem.rows), replace(budget, again=True)
        if len(rows) < 2:
            raise ValueError("contamination needs at least 2 samples with weight, to hold one out.")
        model, solution = super().fit(problem, budget, start)
        scores = np.full(len(problem.weights), np.nan)
        for fold in map(np.sort, np.array_split(rows, min(_N_FOLDS, len(rows)))):
            scores[fold] = self._without(fold, problem, budget, solution)
        # A row keeps the model's own score if it has no weight, or if there was no time for its fold.
        unscored = np.isnan(scores)
        scores[unscored] = self._sums(solution, np.flatnonzero(unscored))
        if unscored[rows].any():
            solution, rows = solution.out_of_time(), rows if unscored.all() else np.flatnonzero(~unscored)
        threshold = _quantile(scores[rows], problem.weights[rows], self.contamination)
        threshold -= _TIE_MARGIN * abs(threshold)
        held_out = HeldOut(np.arange(len(scores)), scores[None] - threshold)
        return replace(model, intercepts=np.array([-threshold])), replace(solution, held_out=held_out)

    def _without(self, fold: Indices, problem: Problem, budget: Budget, whole: Solution) -> Floats | float:
        """The fold's `_sums` from a fit without it, on the ``whole`` fit's scale. NaN if time runs out."""
        if budget.late():
            return np.nan
        weights = problem.weights.copy()
        weights[fold] = 0
        # Scores grow with the total weight, so that is kept as it was.
        part = replace(problem, weights=weights * (problem.weights.sum() / weights.sum()))
        solution = self.solve(part, replace(budget, certify=False, report=None, forecast=None), whole)
        if solution.stopped.any():
            return np.nan
        # A factor makes the two boundaries agree, and leaves zero as the score of a row far from all others.
        sums, wanted, found = self._sums(solution, fold), -whole.intercepts[0], -solution.intercepts[0]
        return np.asarray(sums * (wanted / found) if min(wanted, found) > 0 else sums + (wanted - found))

    def _sums(self, solution: Solution, rows: Indices) -> Floats:
        """Scores without the intercept, which would swallow the digits of the lowest."""
        return np.asarray(self._engine_scores(replace(solution, intercepts=np.zeros(1)), rows)[0])


def _quantile(scores: Floats, weights: Floats, share: float) -> float:
    """A new score falls below the k-th lowest of n with the probability k / (n + 1)."""
    order = scores.argsort()
    counts = weights[order] / weights.mean()
    return float(np.interp(share * (len(scores) + 1), counts.cumsum() - (counts - 1) / 2, scores[order]))
