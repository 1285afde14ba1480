"""Solves the two-class problems of a classifier, batch by batch, and with each batch its folds."""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import Budget
from widemargin.problems.certificate import NotSeparableError
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import Batch, Reduction
from widemargin.problems.solution import Entries, HeldOut, Solution
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.class_means import nearest_means
from widemargin.solvers.formulations.clearance import cleared, with_error_at_margin
from widemargin.solvers.formulations.duplicates import Duplicates
from widemargin.solvers.formulations.folds import Folded, carried_over, scores_at
from widemargin.solvers.formulations.margins import HardMargin, SoftMargin, margin_of
from widemargin.solvers.formulations.resuming import Resumption

# A sigmoid with two parameters, fitted to hundreds of scores, is not changed by errors this large in each.
_HELD_OUT_TOL = 0.03
# A problem that is never started still takes about this long to get its place in the model.
_SECONDS_TO_LAY_OUT = 2e-7
# An error names at most this many of the rows that collide.
_MOST_ROWS_NAMED = 8
# Rows lighter than this share of the heaviest are no part of a collision: the solver had yet to drop them.
_LEAST_NAMED_SHARE = 1e-4


def solve_classes(
    problem: Problem,
    engine: Engine,
    budget: Budget,
    start: Entries | None,
    resumption: Resumption | None = None,
) -> Solution:
    margin, reduction, folds = margin_of(problem), problem.reduction, problem.folds
    # A pair's QP is positive for its first class, but a model of two classes for the second.
    sign = -1.0 if reduction.n_classes == 2 else 1.0
    start = start and start.times(sign)
    duplicates = None
    mergeable = isinstance(margin, SoftMargin) and not margin.squared and folds is None
    if mergeable and (duplicates := Duplicates.find(reduction, engine)):
        reduction, start = duplicates.merged(), start and duplicates.added_up(start)
    parts, started = [], 0
    held_out = None if folds is None else no_scores(reduction)
    whole = budget if folds is None else replace(budget, again=True)
    for batch in reduction.batches(1 if folds is None else folds.max() + 2, budget.seconds):
        started, segments = started + len(batch.problems), batch.segments
        weights = reduction.weights[segments.points]
        qps = margin.qps(segments, batch.y, weights)
        if resumption:
            cells = resumption.cells(reduction.batch_rows(batch), segments.points)
            beta = resumption.start_at(start, cells) if start else None
            point = resumption.minimise(qps, whole, beta, reduction.slots[batch.problems], cells, sign)
        else:
            slots = reduction.slots[batch.problems]
            beta = start.at(segments.spread(slots), segments.points) if start else None
            point = minimise(qps, engine, whole, margin.start(qps, beta))
        if isinstance(margin, HardMargin):
            _require_margin(problem, margin, batch, point)
            point = with_error_at_margin(qps, point, engine.lengths, budget.tol)
        # The solver leaves float32 before its rounding can matter to the gap.
        elif isinstance(margin, SoftMargin) and not engine.float32:
            point = cleared(qps, point, margin.C * weights, budget.tol)
        if resumption:
            resumption.keep(point)
        part = margin.solution(qps, point)
        part = part.held_to(budget.tol) if isinstance(margin, HardMargin) else part
        if held_out:
            rows = reduction.batch_rows(batch)
            scores = _held_out_scores(problem, batch, qps, point, engine, budget)
            held_out.scores[rows, segments.points] = sign * scores
            part = part.out_of_time() if budget.late() else part
        parts.append(part)
        # The time is checked before the next batch is laid out, which can itself take long.
        if (left := len(reduction.sides) - started) and budget.seconds_left() <= _SECONDS_TO_LAY_OUT * left:
            parts.append(_unsolved(problem, engine, budget, started))
            break
    solution = Solution.join(parts)
    found = duplicates.unmerged(solution.weights, problem.C) if duplicates else solution.weights
    solution = replace(
        solution, weights=found.times(sign), intercepts=sign * solution.intercepts, held_out=held_out
    )
    return in_slots(reduction, solution)


def _unsolved(problem: Problem, engine: Engine, budget: Budget, first: int) -> Solution:
    """The problems from ``first`` on. A pair only votes, so its score need not compare with the others'."""
    if problem.reduction.pairwise:
        return nearest_means(problem, engine, budget, first)
    return Solution.unsolved(problem.reduction.heavier_sides(first))


def in_slots(reduction: Reduction, solution: Solution, joint: bool = False) -> Solution:
    """With a function in every slot, also those of the classes that have no weight."""
    if len(reduction.present) == reduction.n_classes:
        return solution
    intercepts, slots = reduction.absent_scores(), reduction.slots
    intercepts[slots] = solution.intercepts
    weights = solution.weights._replace(functions=slots[solution.weights.functions])
    solution = replace(solution, weights=weights, intercepts=intercepts)
    return solution if joint else solution.among(slots, len(intercepts))


def no_scores(reduction: Reduction) -> HeldOut:
    """A table for the held-out scores of all the rows."""
    n = len(reduction.labels)
    return HeldOut(np.arange(n), np.full((reduction.n_classes - reduction.pairwise, n), np.nan))


def fold_budget(budget: Budget) -> Budget:
    return replace(budget, tol=max(budget.tol, _HELD_OUT_TOL), certify=False, report=None)


def _held_out_scores(
    problem: Problem, batch: Batch, qps: QPBatch, point: DualPoint, engine: Engine, budget: Budget
) -> Floats:
    """For each variable of the batch that ended at ``point``. NaN if there is no time for them."""
    margin, segments, size = margin_of(problem), qps.segments, len(qps.linear)
    if budget.late() or not point.has_gradient():
        return np.full(size, np.nan)
    folded = Folded(batch, problem.fold_weights())
    fold_qps, rough = folded.qps(margin), fold_budget(budget)
    if fold_qps.totals is not None and not fold_qps.homogeneous:
        # The ν problem's tolerance applies before its model is scaled up.
        scale, _ = margin.scale_and_intercept(point)
        assert scale is not None
        rough = replace(rough, tol=max(budget.tol, rough.tol / float(np.max(scale))))
    if engine.solves_pairs_whole(segments):
        # Only the inner solver has a pair's rows, so reaching a warm start would compute them again.
        solved = minimise(fold_qps, engine, rough)
    else:
        known = carried_over(qps, point, fold_qps)
        solved = minimise(fold_qps, engine, rough, known[0], known)
    if not solved.has_gradient():
        return np.full(size, np.nan)
    own_fold = np.maximum(np.asarray(problem.folds), 0)[segments.points]
    return scores_at(margin, fold_qps, solved, own_fold * size + np.arange(size))


def _require_margin(problem: Problem, margin: HardMargin, batch: Batch, point: DualPoint) -> None:
    for qp in margin.failures(point):
        span, weights = batch.segments.span(qp), np.zeros(len(problem.y))
        weights[batch.segments.points[span]] = np.abs(point.beta[span])
        raise collision(problem, weights, np.sqrt(margin.margin_bound(point)[qp] ** 2 + 2 * point.error[qp]))


def collision(problem: Problem, weights: Floats, margin_bound: float) -> NotSeparableError:
    rows = np.flatnonzero(weights >= _LEAST_NAMED_SHARE * weights.max())
    classes = problem.classes[np.unique(problem.y[rows])]
    heaviest = np.sort(rows[np.argsort(-weights[rows], kind="stable")[:_MOST_ROWS_NAMED]])
    more = f" and {len(rows) - len(heaviest)} more" if len(rows) > len(heaviest) else ""
    message = (
        f"Classes {', '.join(map(repr, classes.tolist()))} are not separable under this kernel: rows "
        f"{', '.join(map(str, heaviest))}{more} collide. Their weights (this error's `weights`) "
        f"prove that no margin exceeds {margin_bound:.3g}, which rounding cannot tell from none. "
        "Use a finite C or a more flexible kernel, or scale features that differ much in size."
    )
    return NotSeparableError(message, classes, weights, float(margin_bound))
