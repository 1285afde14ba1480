"""Cross-validation inside the solver.

A fold is the whole problem with its held-out coefficients fixed at zero. So all folds share the kernel values
of the whole, and the gradient that the solver keeps anyway holds the held-out scores.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import QPBatch, Segments
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import Batch
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.formulations.margins import Margin, margin_of
from widemargin.solvers.formulations.tubes import tube_of


def formulation_of(problem: Problem) -> Margin:
    return tube_of(problem) if problem.classes is None else margin_of(problem)


@dataclass(frozen=True, eq=False)
class Folded:
    """A batch, repeated for each fold. ``weights`` has a row of the points' weights for each fold."""

    batch: Batch
    weights: Floats

    @cached_property
    def segments(self) -> Segments:
        return self.batch.segments.repeated(len(self.weights))

    @cached_property
    def _labels_and_weights(self) -> tuple[Floats, Floats]:
        return np.tile(self.batch.y, len(self.weights)), self.weights[:, self.batch.segments.points].ravel()

    def qps(self, margin: Margin) -> QPBatch:
        return margin.qps(self.segments, *self._labels_and_weights)


def scores_at(margin: Margin, qps: QPBatch, point: DualPoint, variables: Indices) -> Floats:
    """``f`` at some variables' points, each under its own QP's model."""
    scale, intercepts = margin.scale_and_intercept(point)
    values = point.gradient()[variables] + qps.linear[variables]
    if qps.diagonal is not None:
        values -= qps.diagonal[variables] * point.beta[variables]
    owners = qps.segments.offsets.searchsorted(variables, side="right") - 1
    values += intercepts[owners]
    return values if scale is None else values * scale[owners]


def carried_over(before: QPBatch, point: DualPoint, after: QPBatch) -> tuple[Floats, Floats]:
    """A solution's ``β``, and its gradient in ``after``: QPs on the same points, or copies of them."""
    copies, beta = len(after.linear) // len(before.linear), point.beta
    gradient = point.gradient() if before.diagonal is None else point.gradient() - before.diagonal * beta
    beta, gradient = np.tile(beta, copies), np.tile(gradient, copies)
    return beta, gradient if after.diagonal is None else gradient + after.diagonal * beta
