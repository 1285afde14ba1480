"""The Crammer–Singer problem: a function for each class, all in one problem.

``min ½ Σ_c ‖w_c‖² + Σ C_i ξ_i`` subject to ``f_{y_i}(x_i) ≥ f_c(x_i) + 1 − ξ_i`` for ``c ≠ y_i``.
"""

from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import Segments
from widemargin.fitting.classification import Classification
from widemargin.problems.budget import Outcome
from widemargin.problems.reductions import Batch, Reduction
from widemargin.solvers.crammer_singer.solver import CrammerSingerProblem, minimise_crammer_singer
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.formulations.machines import Machines
from widemargin.solvers.formulations.margins import margin_for


@dataclass(frozen=True)
class CrammerSinger:
    """An infinite ``C`` asks for a hard margin."""

    C: float
    squared: bool
    intercept: bool


def solve_crammer_singer(
    task: Classification, formulation: CrammerSinger
) -> tuple[Machines, list[tuple[Batch, Floats]]]:
    """The same results as `Classification.solve`, with a function for each class and one certificate."""
    reduction, block = task.reduction, task.reduction.blocks
    if len(reduction.present) == 2:
        return _solve_as_pair(task, formulation)
    k, labels = len(reduction.present), np.searchsorted(reduction.present, reduction.labels[block.points])
    segments = Segments.of(block, np.zeros((k, 1), dtype=np.int64))

    def problem_for(weights: Floats) -> CrammerSingerProblem:
        own = weights[block.points]
        costs = np.multiply(formulation.C, own, out=np.zeros(len(own)), where=own > 0)
        return CrammerSingerProblem(block, labels, k, costs, formulation.squared, formulation.intercept)

    problem = problem_for(reduction.weights)
    start = (
        None if task.earlier is None else task.earlier(segments.spread(reduction.present), segments.points)
    )
    solution, intercepts = minimise_crammer_singer(problem, task.engine, task.budget, start)
    scale, separated = _canonical_scale(problem, solution, intercepts)
    machines = replace(
        Machines.of(segments, solution, intercepts, np.full(k, scale)), norm=solution.norm * scale**2
    )
    if problem.hard:
        machines = _with_hard_bounds(task, problem, solution, machines, separated)
    if task.folds is None:
        return machines, []

    held_out, folds = np.zeros(problem.own.shape), np.maximum(task.folds[block.points], 0)
    for fold, weights in enumerate(task.fold_weights()):
        if task.budget.late():
            return machines.out_of_time(), []
        known, part = (solution.beta.copy(), solution.gradient().copy()), problem_for(weights)
        solved, b = minimise_crammer_singer(
            part, task.engine, task.fold_budget(), solution.beta, known, intercepts
        )
        if task.budget.late():
            return machines.out_of_time(), []
        scores = (solved.gradient().reshape(k, -1) + b[:, None]) * _canonical_scale(part, solved, b)[0]
        held_out[:, folds == fold] = scores[:, folds == fold]
    return machines, [(Batch(np.arange(k), segments, 2.0 * problem.own.ravel() - 1), held_out.ravel())]


def crammer_singer_loss(reduction: Reduction, rows: Indices, scores: Floats) -> Floats:
    """``Σ s_i ξ_i`` over some rows, as an array of one entry, from each class's scores on them."""
    own = reduction.labels[rows] == reduction.present[:, None]
    slack = (scores + ~own).max(axis=0) - (scores * own).sum(axis=0)
    return np.array([slack @ reduction.weights[rows]])


def _with_hard_bounds(
    task: Classification,
    problem: CrammerSingerProblem,
    solution: DualPoint,
    machines: Machines,
    separated: bool,
) -> Machines:
    """A hard margin's certificate, or `NotSeparableError` if the classes collide."""
    own = problem.of_own_class(solution.beta.reshape(problem.own.shape))
    norm = max(float(solution.norm[0]), 1e-300)
    if solution.outcome[0] == Outcome.COLLAPSED or (solution.outcome[0] == Outcome.STALLED and not separated):
        weights = np.zeros(len(task.reduction.labels))
        weights[problem.block.points] = 2 * own / own.sum()
        raise task.refusal(weights, float(np.sqrt(norm + 2 * solution.error[0]) / own.sum()))
    primal = machines.norm / 2 if separated else np.array([np.inf])
    machines = machines.with_bounds(primal, np.array([own.sum() ** 2 / (2 * norm)]))
    return machines.held_to(task.budget.tol)


def _solve_as_pair(
    task: Classification, formulation: CrammerSinger
) -> tuple[Machines, list[tuple[Batch, Floats]]]:
    """With two classes ``w_0 = −w_1``, and the objective is half that of the pair's problem at ``2C``.

    The pair's solver is much the quicker where the problem is badly conditioned.
    """
    reduction, earlier = task.reduction, task.earlier

    def of_pair(_: Indices, points: Indices) -> Floats:
        assert earlier is not None
        return 2 * earlier(np.full(len(points), reduction.present[0]), points)

    margin = margin_for(2 * formulation.C, formulation.squared, formulation.intercept)
    task = replace(task, reduction=replace(reduction, pairwise=True), earlier=earlier and of_pair)
    pair, held_out = task.solve(margin)
    machines = replace(
        pair,
        functions=np.arange(2).repeat(len(pair.points)),
        points=np.tile(pair.points, 2),
        coefficients=np.r_[pair.coefficients, -pair.coefficients] / 2,
        intercepts=np.r_[pair.intercepts, -pair.intercepts] / 2,
        norm=pair.norm / 2,
        primal=pair.primal / 2,
        dual=pair.dual / 2,
        history=pair.history * [1, 1, 0.5],
    )
    return machines, [
        (
            Batch(np.arange(2), batch.segments.repeated(2), np.r_[batch.y, -batch.y]),
            np.r_[scores, -scores] / 2,
        )
        for batch, scores in held_out
    ]


def _canonical_scale(
    problem: CrammerSingerProblem, solution: DualPoint, intercepts: Floats
) -> tuple[float, bool]:
    """The factor that lets a hard margin's worst point lead by 1 despite rounding, and whether any can."""
    if not problem.hard:
        return 1.0, True
    if not solution.has_gradient():
        return 1.0, False
    scores = solution.gradient().reshape(problem.own.shape) + intercepts[:, None]
    least = float(problem.margins(scores)[problem.costs > 0].min())
    least -= min(4 * float(solution.error[0]), abs(least) / 2)
    return (1 / least, True) if least > 0 else (1 / max(float(solution.norm[0]), 1e-150), False)
