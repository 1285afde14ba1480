"""Solves a reduction's two-class problems, batch by batch, and their folds where probabilities are wanted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch
from widemargin.fitting.duplicates import Duplicates
from widemargin.fitting.folds import Folded, carried_over
from widemargin.problems.budget import Budget
from widemargin.problems.certificate import NotSeparableError
from widemargin.problems.reductions import Batch, Reduction
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.clearance import cleared, with_error_at_margin
from widemargin.solvers.formulations.machines import Machines
from widemargin.solvers.formulations.margins import HardMargin, Margin, SoftMargin

N_FOLDS = 5
# A sigmoid with two parameters, fitted to hundreds of scores, is not changed by errors this large in each.
CALIBRATION_TOL = 0.03
# A problem that is never started still takes about this long to get its place in the model.
_SECONDS_TO_LAY_OUT = 2e-7
_ROWS_NAMED = 8
# Rows lighter than this share of the heaviest are no part of a collision: the solver had yet to drop them.
_LEAST_NAMED_SHARE = 1e-4

# An earlier model's coefficient for each (function, point).
Earlier = Callable[[Indices, Indices], Floats]


def _added_up(earlier: Earlier, duplicates: Duplicates) -> Earlier:
    def coefficient(functions: Indices, points: Indices) -> Floats:
        counts, members = duplicates.copies(points)
        parts = earlier(functions.repeat(counts), duplicates.points[members])
        return np.add.reduceat(parts, counts.cumsum() - counts)

    return coefficient


@dataclass(frozen=True, eq=False)
class Classification:
    reduction: Reduction
    classes: Any
    engine: Engine
    budget: Budget
    earlier: Earlier | None = None
    folds: Indices | None = None  # each point's, if held-out scores are wanted

    def solve(self, margin: Margin) -> tuple[Machines, list[tuple[Batch, Floats]]]:
        """The machines, and each batch with the held-out score of each of its variables."""
        if not isinstance(margin, SoftMargin) or margin.squared or self.folds is not None:
            return self._solve(margin)
        if not (duplicates := Duplicates.find(self.reduction, self.engine)):
            return self._solve(margin)
        earlier = self.earlier and _added_up(self.earlier, duplicates)
        machines, _ = replace(self, reduction=duplicates.merged(), earlier=earlier)._solve(margin)
        return duplicates.unmerged(machines, margin.C), []

    def _solve(self, margin: Margin) -> tuple[Machines, list[tuple[Batch, Floats]]]:
        machines, held_out, started = [], [], 0
        for batch in self.reduction.batches(1 if self.folds is None else N_FOLDS + 1, self.budget.seconds):
            waiting = len(self.reduction.sides) - started
            if started and self.budget.seconds_left() <= _SECONDS_TO_LAY_OUT * waiting:
                machines.append(Machines.unsolved(self.reduction.heavier_sides(started)))
                break
            started += len(batch.problems)
            segments = batch.segments
            weights = self.reduction.weights[segments.points]
            qps = margin.qps(segments, batch.y, weights)
            slots = self.reduction.slots[batch.problems]
            start = margin.start(qps, self.earlier and self.earlier(segments.spread(slots), segments.points))
            solution = minimise(qps, self.engine, replace(self.budget, again=self.folds is not None), start)
            if isinstance(margin, HardMargin) and len(failures := margin.failures(solution)):
                raise self._refusal(margin, batch, solution, int(failures[0]))
            # The solver leaves float32 before its rounding can matter to the gap.
            if isinstance(margin, SoftMargin) and not self.engine.float32:
                solution = cleared(qps, solution, margin.C * weights, self.budget.tol)
            if isinstance(margin, HardMargin):
                solution = with_error_at_margin(qps, solution, self.engine.lengths, self.budget.tol)
                machines.append(margin.machines(qps, solution).held_to(self.budget.tol))
            else:
                machines.append(margin.machines(qps, solution))
            if self.folds is not None:
                if (scores := self._held_out(margin, batch, qps, solution)) is not None:
                    held_out.append((batch, scores))
                if self.budget.late():
                    machines[-1] = machines[-1].out_of_time()
        return Machines.join(machines), held_out

    def fold_weights(self) -> Floats:
        return np.asarray(self.reduction.weights * (self.folds != np.arange(N_FOLDS)[:, None]))

    def fold_budget(self) -> Budget:
        return replace(self.budget, tol=max(self.budget.tol, CALIBRATION_TOL), certify=False, report=None)

    def _held_out(self, margin: Margin, batch: Batch, qps: QPBatch, solution: DualPoint) -> Floats | None:
        """None if there is no time for them."""
        assert self.folds is not None
        if self.budget.late() or not solution.has_gradient():
            return None
        folded = Folded(batch, self.fold_weights())
        fold_qps = folded.qps(margin)
        budget = self.fold_budget()
        if fold_qps.totals is not None and not fold_qps.homogeneous:
            # The ν problem's tolerance applies before its model is scaled up.
            scale, _ = margin.scale_and_intercept(solution)
            assert scale is not None
            budget = replace(budget, tol=max(self.budget.tol, budget.tol / float(np.max(scale))))
        if self.engine.solves_pairs_whole(batch.segments):
            # Only the inner solver has a pair's rows, so reaching a warm start would compute them again.
            solved = minimise(fold_qps, self.engine, budget)
        else:
            known = carried_over(qps, solution, fold_qps)
            solved = minimise(fold_qps, self.engine, budget, known[0], known)
        if not solved.has_gradient():
            return None
        size = len(batch.y)
        own_fold = np.maximum(self.folds[batch.segments.points], 0)
        return folded.scores(margin, fold_qps, solved, own_fold * size + np.arange(size))

    def _refusal(self, margin: HardMargin, batch: Batch, solution: DualPoint, qp: int) -> NotSeparableError:
        span = batch.segments.span(qp)
        weights = np.zeros(len(self.reduction.labels))
        weights[batch.segments.points[span]] = np.abs(solution.beta[span])
        bound = np.sqrt(margin.margin_bound(solution)[qp] ** 2 + 2 * solution.error[qp])
        return self.refusal(weights, float(bound))

    def refusal(self, weights: Floats, margin_bound: float) -> NotSeparableError:
        rows = np.flatnonzero(weights >= _LEAST_NAMED_SHARE * weights.max())
        classes = self.classes[np.unique(self.reduction.labels[rows])]
        heaviest = np.sort(rows[np.argsort(-weights[rows], kind="stable")[:_ROWS_NAMED]])
        more = f" and {len(rows) - len(heaviest)} more" if len(rows) > len(heaviest) else ""
        message = (
            f"Classes {', '.join(map(repr, classes.tolist()))} are not separable under this kernel: rows "
            f"{', '.join(map(str, heaviest))}{more} collide. Their weights (this error's `weights`) "
            f"prove that no margin exceeds {margin_bound:.3g}, which rounding cannot tell from none. "
            "Use a finite C or a more flexible kernel, or scale features that differ much in size."
        )
        return NotSeparableError(message, classes, weights, margin_bound)
