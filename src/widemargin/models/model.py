"""The one fitted model. Prediction, exports, pictures and commands all read it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from widemargin._arrays import Floats, Matrix, pieces
from widemargin.engines.array.values import count, take
from widemargin.models.calibration import Calibration
from widemargin.models.linear import LinearFunctions
from widemargin.models.rules import EachLabel, Rule, Sign
from widemargin.registry import Task

if TYPE_CHECKING:  # liblinear-predict starts sooner without the kernels
    from widemargin.models.expansion import KernelFunctions
    from widemargin.models.rough_scores import RoughScores

#: Scores are made this many at a time, so that many classes take no memory for all pairs of all rows.
SCORES_AT_ONCE = 1 << 22
# However many functions there are, this many points are scored together, since each call has a fixed cost.
_FEWEST_POINTS_AT_ONCE = 64
# For fewer points, packing the support vectors a second time would cost more than rough scores save.
_FEWEST_POINTS_FOR_ROUGH = 1000
# Each stage of rough scores is first tried on this many points. Fewer go straight to exact scores.
_TRIAL_POINTS = 128
# A stage takes over half the time of the next, so it goes on only if it decides this share of those points.
_LEAST_DECIDED_SHARE = 0.6
# Fewer points are repeated, since the way to score a handful would pack the support vectors yet again.
_FEWEST_POINTS_IN_A_BATCH = 16


@dataclass(frozen=True, eq=False)
class Model:
    """Functions ``f_j(x) + b_j``, a rule that makes answers of their scores, and perhaps probabilities.

    Its methods take checked points, and give a row for each.

    Attributes
    ----------
    classes
        What the rule's positions stand for: −1 and 1 in novelty detection, and None in regression.
    loss
        The name of the loss that was minimised, as in `Problem`.
    """

    functions: "LinearFunctions | KernelFunctions"
    intercepts: Floats
    rule: Rule
    classes: Any = None
    calibration: Calibration | None = None
    loss: str = "hinge"

    @property
    def task(self) -> Task:
        if self.classes is None:
            return "regression"
        return "novelty" if self.loss == "one_class" else "classification"

    @property
    def multilabel(self) -> bool:
        return isinstance(self.rule, EachLabel)

    def as_novelty_detector(self) -> "Model":
        """The same function, with 1 as the answer where it is positive, and −1 elsewhere."""
        return replace(self, rule=Sign(zero_is_positive=False), classes=np.array([-1, 1]), loss="one_class")

    def decide(self, scores: Floats) -> Any:
        """Each point's label or value, from scores with a row for each function."""
        if self.calibration and self.calibration.decides:
            answers = self.rule.most_probable(self.calibration.probabilities(self.rule, scores))
        else:
            answers = self.rule.decide(scores)
        return self.rule.labels(answers, self.classes)

    def scores(self, X: Matrix) -> Floats:
        """A column for each function."""
        return np.asarray(self._convert(X, np.transpose))

    def decision_function(self, X: Matrix) -> Any:
        return self._convert(X, self.rule.decisions)

    def predict(self, X: Matrix) -> Any:
        by_rule = self.classes is not None and not (self.calibration and self.calibration.decides)
        if by_rule and count(X) >= _FEWEST_POINTS_FOR_ROUGH:
            stages = self.functions.rough(count(X))
            return self.rule.labels(self._answers(X, stages), self.classes)
        return self._convert(X, self.decide, self.calibration)

    def predict_proba(self, X: Matrix) -> Any:
        calibration, rule = self.calibration, self.rule
        assert calibration
        return self._convert(X, lambda scores: calibration.probabilities(rule, scores), calibration)

    def predict_log_proba(self, X: Matrix) -> Any:
        calibration, rule = self.calibration, self.rule
        assert calibration
        return self._convert(X, lambda scores: calibration.log_probabilities(rule, scores), calibration)

    def distance(self, X: Matrix, margins: Floats) -> Any:
        """The signed distance to each problem's boundary, given each one's ``1 / ‖w‖``."""

        def distances(scores: Floats) -> Floats:
            leads = self.rule.leads(scores)
            with np.errstate(invalid="ignore"):
                return Rule().decisions(np.where(leads == 0, 0.0, leads * margins[:, None]))

        return self._convert(X, distances)

    def _answers(self, X: Matrix, stages: Iterator["RoughScores"]) -> Any:
        """The rule's answers. Each stage scores the points that the last left in doubt, more exactly."""
        if count(X) < _TRIAL_POINTS or not (rough := next(stages, None)):
            return self._convert(X, self.rule.decide)
        parts, flags = [], []
        step = self._points_at_once
        for start, stop in pairwise([0, *range(min(_TRIAL_POINTS, step), count(X), step), count(X)]):
            scores, errors = rough(take(X, slice(start, stop)))
            with np.errstate(all="ignore"):
                scores += self.intercepts[:, None]
                parts.append(self.rule.decide(scores))
                flags.append(self.rule.clearance(scores) > errors)
            if not start and flags[0].mean() < _LEAST_DECIDED_SHARE:
                return self._answers(X, stages)
        answers, doubtful = np.concatenate(parts), np.flatnonzero(~np.concatenate(flags))
        if len(doubtful):
            doubtful = np.resize(doubtful, max(len(doubtful), _FEWEST_POINTS_IN_A_BATCH))
            answers[doubtful] = self._answers(take(X, doubtful), stages)
        return answers

    @property
    def _points_at_once(self) -> int:
        return max(_FEWEST_POINTS_AT_ONCE, SCORES_AT_ONCE // (len(self.intercepts) or 1))

    def _convert(
        self, X: Matrix, convert: Callable[[Floats], Any], calibration: Calibration | None = None
    ) -> Any:
        """``convert(scores)`` over runs of points, so that the pairs of many classes take little memory."""
        size, step = count(X), self._points_at_once
        if size > step:
            return np.concatenate(
                [self._convert(take(X, run), convert, calibration) for run in pieces(size, step)]
            )
        scores = self.functions(X)
        if not math.isfinite(scores.item() if scores.size == 1 else np.add.reduce(scores, None)):
            raise ValueError("Scores overflow float64: some rows are far larger than the training rows.")
        scores += self.intercepts[:, None]
        if calibration and size > (step := SCORES_AT_ONCE // calibration.width + 1):
            return np.concatenate([convert(scores[:, run]) for run in pieces(size, step)])
        return np.ascontiguousarray(convert(scores))
