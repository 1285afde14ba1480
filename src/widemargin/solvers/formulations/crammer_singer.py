"""The Crammer–Singer problem: a function for each class, all in one problem.

``min ½ Σ_c ‖w_c‖² + Σ C_i ξ_i`` subject to ``f_{y_i}(x_i) ≥ f_c(x_i) + 1 − ξ_i`` for ``c ≠ y_i``.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.base import Engine
from widemargin.engines.qps import Segments
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.crammer_singer.solver import CrammerSingerProblem, minimise_crammer_singer
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.formulations.classes import collision, fold_budget, in_slots, no_scores, solve_classes
from widemargin.solvers.formulations.margins import solution_of


def solve_crammer_singer(problem: Problem, engine: Engine, budget: Budget, start: Entries | None) -> Solution:
    """As `solve_classes`, with one certificate for all the functions."""
    reduction, block = problem.reduction, problem.reduction.blocks
    if len(reduction.present) == 2:
        return _solve_as_pair(problem, engine, budget, start)
    k, labels = len(reduction.present), np.searchsorted(reduction.present, reduction.labels[block.points])
    segments = Segments.of(block, np.zeros((k, 1), dtype=np.int64))

    def qp_of(weights: Floats) -> CrammerSingerProblem:
        own = weights[block.points]
        costs = np.multiply(problem.C, own, out=np.zeros(len(own)), where=own > 0)
        return CrammerSingerProblem(block, labels, k, costs, problem.squared, problem.intercept)

    qp = qp_of(reduction.weights)
    beta = start.at(segments.spread(reduction.present), segments.points) if start else None
    point, intercepts = minimise_crammer_singer(qp, engine, budget, beta)
    scale, separated = _canonical_scale(qp, point, intercepts)
    solution = replace(
        solution_of(segments, point, intercepts, np.full(k, scale)), norm=point.norm * scale**2
    )
    if qp.hard:
        solution = _with_hard_bounds(problem, qp, point, solution, separated).held_to(budget.tol)
    if problem.folds is None:
        return in_slots(reduction, solution, joint=True)
    held_out, own_fold = no_scores(reduction), np.maximum(problem.folds[block.points], 0)
    for fold, weights in enumerate(problem.fold_weights()):
        if not budget.late():
            known, part = (point.beta.copy(), point.gradient().copy()), qp_of(weights)
            solved, b = minimise_crammer_singer(
                part, engine, fold_budget(budget), point.beta, known, intercepts
            )
        if budget.late():
            solution = solution.out_of_time()
            break
        scores = (solved.gradient().reshape(k, -1) + b[:, None]) * _canonical_scale(part, solved, b)[0]
        held = own_fold == fold
        held_out.scores[np.ix_(reduction.present, block.points[held])] = scores[:, held]
    return in_slots(reduction, replace(solution, held_out=held_out), joint=True)


def _with_hard_bounds(
    problem: Problem, qp: CrammerSingerProblem, point: DualPoint, solution: Solution, separated: bool
) -> Solution:
    """A hard margin's certificate, or `NotSeparableError` if the classes collide."""
    own, norm = qp.of_own_class(point.beta.reshape(qp.own.shape)), max(float(point.norm[0]), 1e-300)
    if point.outcome[0] == Outcome.COLLAPSED or (point.outcome[0] == Outcome.STALLED and not separated):
        weights = np.zeros(len(problem.y))
        weights[qp.block.points] = 2 * own / own.sum()
        raise collision(problem, weights, np.sqrt(norm + 2 * point.error[0]) / own.sum())
    primal = solution.norm / 2 if separated else np.array([np.inf])
    return solution.with_bounds(primal, np.array([own.sum() ** 2 / (2 * norm)]))


def _solve_as_pair(problem: Problem, engine: Engine, budget: Budget, start: Entries | None) -> Solution:
    """With two classes ``w_0 = −w_1``, and the objective is half that of the pair's problem at ``2C``.

    The pair's solver is much the quicker where the problem is badly conditioned.
    """
    present, others = problem.present, len(problem.classes) > 2
    second = (problem.y == present[1]).astype(np.int64)
    two = replace(
        problem, y=second, weights=problem.row_weights, classes=problem.classes[present], class_weights=None
    )
    if start and others:
        own = start.functions == present[1]
        start = Entries(0 * start.functions[own], start.points[own], 2 * start.values[own])
    pair = solve_classes(replace(two, scheme="ovo", C=2 * problem.C), engine, budget, start)
    halves: Any = {name: getattr(pair, name) / 2 for name in ("norm", "primal", "dual")}
    solution = replace(pair, **halves, history=pair.history * [1, 1, 0.5])
    if not others:
        return solution
    # Beside classes without weight, each of the two has a function of its own.
    shares, (_, points, values) = np.array([[-0.5], [0.5]]), pair.weights
    weights = Entries(np.arange(2).repeat(len(points)), np.tile(points, 2), (shares * values).ravel())
    solution = replace(solution, weights=weights, intercepts=shares[:, 0] * pair.intercepts)
    if pair.held_out:
        solution = replace(solution, held_out=(held_out := no_scores(problem.reduction)))
        held_out.scores[present] = shares * pair.held_out.scores
    return in_slots(problem.reduction, solution, joint=True)


def _canonical_scale(qp: CrammerSingerProblem, point: DualPoint, intercepts: Floats) -> tuple[float, bool]:
    """The factor that lets a hard margin's worst point lead by 1 despite rounding, and whether any can."""
    if not qp.hard:
        return 1.0, True
    if not point.has_gradient():
        return 1.0, False
    scores = point.gradient().reshape(qp.own.shape) + intercepts[:, None]
    least = float(qp.margins(scores)[qp.costs > 0].min())
    least -= min(4 * float(point.error[0]), abs(least) / 2)
    return (1 / least, True) if least > 0 else (1 / max(float(point.norm[0]), 1e-150), False)
