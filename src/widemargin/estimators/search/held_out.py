"""A fold's model as a scorer sees it."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import Engine
from widemargin.fitting.search import FoldModel
from widemargin.models.votes import NEVER, votes, votes_and_confidence
from widemargin.problems.reductions import Reduction


class HeldOutClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the training points whose indices it is given, from scores that the solver has kept.

    With one against one, those cover only the pairs of a point's own class. A point that wins them all is
    settled, and only the few others need kernel values.
    """

    def __init__(
        self, parent: Any, reduction: Reduction, engine: Engine, model: FoldModel, seen: Flags
    ) -> None:
        self.parent, self.reduction, self.engine, self.model = parent, reduction, engine, model
        self.seen = seen
        self.classes_ = parent.classes_[reduction.present]

    def _computed(self, rows: Indices) -> Floats:
        matrix = self.model.coefficients
        used = np.zeros(matrix.shape[1], dtype=bool)
        used[matrix.indices] = True
        # By class, so that neighbours serve the same few functions.
        columns = self.reduction.blocks.points[used[self.reduction.blocks.points]]
        place = np.empty(len(used), dtype=np.int64)
        place[columns] = np.arange(len(columns))
        parts = matrix.data, place[matrix.indices], matrix.indptr
        compact = sparse.csr_array(parts, (matrix.shape[0], len(columns)))
        return self.engine.product(columns, compact, rows) + self.model.intercepts[:, None]

    def _scores(self, rows: Indices) -> Floats:
        """A row for each problem."""
        if self.reduction.pairwise and len(self.classes_) > 2:
            return self._computed(rows)
        scores = np.full((len(self.model.intercepts), len(self.reduction.labels)), np.nan)
        scores[self.model.problems, self.model.points] = self.model.scores
        scores = scores[:, rows]
        if (unknown := np.isnan(scores[0])).any():
            scores[:, unknown] = self._computed(rows[unknown])
        if not self.reduction.pairwise:
            # A class that this fold never saw has no positive coefficient, and must not win.
            scores[~self.seen[self.reduction.present]] = NEVER
        return scores

    def decision_function(self, rows: Indices) -> Floats:
        scores, k = self._scores(rows), len(self.classes_)
        if k == 2:
            return np.asarray(-scores[0])
        by_votes = self.reduction.pairwise and self.parent.decision_function_shape == "ovr"
        return (votes_and_confidence(scores, k) if by_votes else scores).T

    def predict(self, rows: Indices) -> Any:
        model, k = self.model, len(self.classes_)
        if not self.reduction.pairwise:
            return self.classes_[self._scores(rows).argmax(axis=0)]
        wins = np.bincount(
            model.points[(model.scores > 0) == (model.y > 0)], minlength=len(self.reduction.labels)
        )
        winners = np.searchsorted(self.reduction.present, self.reduction.labels[rows])
        if (unsettled := wins[rows] < k - 1).any():
            count = votes_and_confidence if self.parent.break_ties and k > 2 else votes
            winners[unsettled] = count(self._scores(rows[unsettled]), k).argmax(axis=0)
        return self.classes_[winners]


class HeldOutRegressor(RegressorMixin, BaseEstimator):
    """Predicts the held-out points whose indices it is given, all of which are variables of the solver."""

    def __init__(self, model: FoldModel, offsets: Floats) -> None:
        self.model, self.offsets = model, offsets

    def predict(self, rows: Indices) -> Floats:
        model = self.model
        scores = np.empty(model.coefficients.shape[::-1])
        scores[model.points, model.problems] = model.scores
        predictions = scores[rows] + self.offsets
        return predictions[:, 0] if len(self.offsets) == 1 else predictions
