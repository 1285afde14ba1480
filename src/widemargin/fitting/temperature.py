"""Probabilities for more than two classes: a temperature, fitted to all the held-out scores at once.

Platt's sigmoids are fitted pair by pair, and with few rows each is cautious. That is right for a pair, but a
class with 76 rivals then loses a little to each of them, and ends up far too unsure. One number for all the
pairs can be fitted well even from two rows a class.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.held_out import thinned
from widemargin.models.calibration import Calibration, Softmax, Softmin
from widemargin.models.pairs import pair_index
from widemargin.models.rules import NEVER, Highest
from widemargin.native.deadline import overdue
from widemargin.problems.problem import Problem
from widemargin.problems.solution import HeldOut

# A sigmoid for each pair makes a prediction's time grow with the square of the classes. So where each class
# has a score of its own, pairs are tried only up to this many classes.
_MOST_CLASSES_IN_PAIRS = 32
# The temperature is fitted to about this many scores, since more would not move it.
_MOST_SCORES = 300_000
# However many classes there are, a class with a bias keeps this many rows for it.
_FEWEST_ROWS_PER_BIAS = 10
# A temperature without biases keeps about this many rows in all.
_FEWEST_ROWS = 3000
# With next to no evidence, a margin of one over a rival stands for these log odds, which is about 95%.
_USUAL_LOG_ODDS = 3.0
# A bound on the biases and on the logarithm of the temperature, which keeps a line search from overflowing.
_LARGEST_LOG = 20.0


@dataclass(frozen=True, eq=False)
class TemperedCalibrator(Calibrator):
    """Gives a `Softmin` of the pairs' sigmoids or, if it has the lower held-out loss, a `Softmax`."""

    def fit(self, problem: Problem, held_out: HeldOut) -> Calibration:
        if problem.multilabel or len(problem.present) == 2:
            return super().fit(problem, held_out)
        (sample, weights), k = self._counted(problem.on(held_out.rows)), len(problem.classes)
        # A heavy row is no more evidence than a light one, so the priors grow with the weights.
        rows, counts = _evidence(sample, held_out.scores, weights / weights[sample.rows].mean())
        scores, own, present = held_out.scores[:, rows], sample.y[rows], problem.present
        places, candidates = np.searchsorted(present, own), list[Calibration]()
        if by_class := len(scores) == k:
            temperature, bias = _fit_temperature(
                _USUAL_LOG_ODDS * scores[present].T, places, counts, biased=True
            )
            biases = np.zeros(k)
            biases[present] = bias
            candidates.append(Softmax(False, temperature / _USUAL_LOG_ODDS, biases, not self.base_rate))
        if not by_class or (k <= _MOST_CLASSES_IN_PAIRS and len(rows)):
            A, B = self._of_pairs(sample, held_out.scores, weights)
            temperature, _ = _fit_temperature(
                log_odds_of_rivals(A, B, scores, own, present, k), places, counts
            )
            candidates.append(Softmin(A, B, k, not self.base_rate, problem.reduction.counts, temperature))
        if len(candidates) == 1:
            return candidates[0]
        return max(
            candidates,
            key=lambda each: counts @ each.log_probabilities(Highest(), scores)[np.arange(len(own)), own],
        )


def _evidence(problem: Problem, scores: Floats, weights: Floats) -> tuple[Indices, Floats]:
    """Rows that were held out, and what each counts for. A large class is thinned, and counts as before."""
    held, k = (
        replace(problem, weights=problem.weights * (np.asarray(problem.folds) >= 0)),
        len(problem.classes),
    )
    fewest = _FEWEST_ROWS_PER_BIAS if (by_class := len(scores) == k) else 1 + _FEWEST_ROWS // k
    steps = 1 + np.bincount(held.y[held.rows], minlength=k) // max(_MOST_SCORES // k**2, fewest)
    rows = thinned(held, 1 / steps)
    # A softmax needs the score of every class that has weight. Any one pair says something by itself.
    known = np.isfinite(scores[:, rows]).sum(axis=0) >= (len(problem.present) if by_class else 1)
    return rows[known], (weights[rows] * steps[held.y[rows]])[known]


def log_odds_of_rivals(
    A: Floats, B: Floats, scores: Floats, own: Indices, present: Indices, k: int
) -> Floats:
    """For each row: ``ln(r_ji / r_ij)`` for its own class ``i``, and each class ``j`` that is present.

    Their softmax gives the own class the probability that `Softmin` does, before that is scaled to sum to
    one. It fits the temperature as well, and needs only the pairs of the row's own class, which the folds
    have scored. A class that they have not scored it against is no threat.
    """
    own, points = own[:, None], np.arange(len(own))[:, None]
    first, pairs = own < present, pair_index(own, present, k)  # a class's pair with itself is any, and unused
    if len(scores) == k:
        of_pairs = (scores[own, points] - scores[present, points]) * np.where(first, 1, -1)
    else:
        of_pairs = scores[present - (present >= own), points]
    logs = np.where(present == own, 0.0, (A[pairs] * of_pairs + B[pairs]) * np.where(first, 1, -1))
    return np.where(np.isnan(logs), NEVER, logs)


def _fit_temperature(
    logits: Floats, own: Indices, weights: Floats, biased: bool = False
) -> tuple[float, Floats]:
    """The most probable ``T`` and ``b`` under ``softmax(logits / T + b)``, for rows of the classes ``own``.

    Each has a prior that weighs about as much as one row: a gamma on ``1 / T``, with its mode at 1, and a
    standard normal on each bias. So classes that never err still get a finite temperature.
    """
    from scipy.optimize import minimize

    k = logits.shape[1]
    if not len(own):
        return 1.0, np.zeros(k)
    if biased and np.bincount(own).max() == 1:
        # One row says next to nothing of its class's bias, and a temperature alone needs fewer rows.
        step = 1 + logits.size // _MOST_SCORES
        return _fit_temperature(logits[::step], own[::step], weights[::step] * step)
    logits = np.subtract(logits, logits[np.arange(len(own)), own, None], order="C")
    totals, scratch = np.bincount(own, weights, k), np.empty_like(logits)

    def loss(variables: Floats) -> tuple[float, Floats]:
        sharpness, bias = np.exp(variables[0]), variables[1:] if biased else np.zeros(k)
        logs = np.multiply(logits, sharpness, out=scratch)
        logs += bias
        largest = logs.max(axis=1)
        logs -= largest[:, None]
        odds = np.exp(logs, out=logs)
        sums = odds.sum(axis=1)
        odds *= (weights / sums)[:, None]
        value = (
            weights @ (largest + np.log(sums)) - totals @ bias + sharpness - variables[0] + bias @ bias / 2
        )
        gradient = np.r_[sharpness * (np.vdot(odds, logits) + 1) - 1, odds.sum(axis=0) - totals + bias]
        return value / totals.sum(), gradient[: len(variables)] / totals.sum()

    def stop_if_late(_: Floats) -> None:
        if overdue():
            raise StopIteration

    start = np.zeros(1 + k * biased)
    bounds = [(-_LARGEST_LOG, _LARGEST_LOG)] * len(start)
    options: Any = {"jac": True, "method": "L-BFGS-B", "tol": 1e-7, "callback": stop_if_late}
    found = minimize(loss, start, bounds=bounds, **options).x
    return float(np.exp(-found[0])), found[1:] if biased else np.zeros(k)
