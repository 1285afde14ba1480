"""Solves the problems that have no classes: regression and novelty detection."""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations import tubes
from widemargin.solvers.formulations.resuming import Resumption

# Coefficients that keep less than this share of the ν problem's mass have lost too many digits.
_LEAST_SHARE_KEPT = 1e-4


def solve_one_class(problem: Problem, engine: Engine, budget: Budget, start: Entries | None) -> Solution:
    qps = tubes.one_class(problem.weights, problem.nu)
    beta = start.at(0 * qps.segments.points, qps.segments.points) if start else None
    return tubes.one_class_solution(qps, minimise(qps, engine, budget, beta), budget.tol)


def solve_regression(
    problem: Problem,
    engine: Engine,
    budget: Budget,
    start: Entries | None,
    resumption: Resumption | None = None,
) -> Solution:
    """A function for each target."""
    targets, offsets = centred_targets(problem)
    parts, tube = [], tubes.tube_of(problem)
    for batch in tubes.target_batches(targets, tubes.weighted_points(problem.weights)):
        qps = tube.qps(batch.segments, batch.y, problem.weights[batch.segments.points])
        beta = _start_of(qps, batch.problems, start)
        if resumption:
            cells = resumption.cells(qps.segments.spread(batch.problems), qps.segments.points)
            point = resumption.minimise(qps, budget, beta, batch.problems, cells)
        else:
            point = minimise(qps, engine, budget, beta)
        point = _without_cancelling(qps, point, engine, budget)
        if resumption:
            resumption.keep(point)
        parts.append(tubes.regression_solution(qps, point))
    solution = Solution.join(parts)
    return replace(solution, intercepts=solution.intercepts + offsets)


def solve_nu_regression(problem: Problem, engine: Engine, budget: Budget, start: Entries | None) -> Solution:
    (targets,), offsets = centred_targets(problem)
    solution = _nu_regression(replace(problem, y=targets), engine, budget, start)
    return replace(solution, intercepts=solution.intercepts + offsets)


def centred_targets(problem: Problem) -> tuple[Floats, Floats]:
    """A row for each target, less any offset that the intercept can take up; and those offsets."""
    targets = np.atleast_2d(problem.y.T)
    ordered = np.sort(targets[:, problem.weights > 0]).T  # np.median would be a twentieth of a tiny fit
    offsets = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 * problem.intercept
    return targets - offsets[:, None], offsets


def _start_of(qps: QPBatch, functions: Indices, start: Entries | None) -> Floats | None:
    """Of a point's two variables, the one whose bounds allow its sign takes its coefficient."""
    if not start:
        return None
    beta = start.at(qps.segments.spread(functions), qps.segments.points)
    return np.where((beta > 0) == (qps.upper > 0), beta, 0.0)


def _nu_regression(problem: Problem, engine: Engine, budget: Budget, start: Entries | None) -> Solution:
    """Where the tube closes, both variables of a point take up the spare mass, and their difference loses its
    digits. The problem with ε = 0 has the same optimum without that mass, so it is the fallback.
    """
    targets, weights, C, nu = problem.y, problem.weights, problem.C, problem.nu
    mass = C * nu * weights.sum()

    def solution_at(qps: QPBatch, point: DualPoint) -> Solution:
        point = tubes.with_best_tube(qps, point, C, nu, weights)
        if engine.origin is not None and engine.lengths is not None:
            point = tubes.with_rounding_of_w(qps, point, float(engine.lengths.max()) ** 2, budget.tol)
        return tubes.regression_solution(qps, point)

    def without_tube() -> Solution | None:
        qps = tubes.epsilon_regression(targets, weights, C, 0.0)
        closed = solution_at(qps, _without_cancelling(qps, minimise(qps, engine, budget), engine, budget))
        return closed if np.abs(closed.weights.values).sum() <= mass else None

    constant = np.ptp(targets[weights > 0]) <= budget.tol * min(1, C * nu)
    if constant and (closed := without_tube()):
        return closed
    qps = tubes.nu_regression(targets, weights, C, nu)
    known = None if start else tubes.cancelling_start(qps)
    point = minimise(
        qps, engine, budget, known[0] if known else _start_of(qps, np.zeros(1, np.int64), start), known
    )
    solution = solution_at(qps, point)
    kept = np.abs(solution.weights.values).sum() / mass
    doubtful = kept < _least_kept(solution.outcome[0]) and not constant and not budget.late()
    if doubtful and (closed := without_tube()):
        better = closed.converged[0] or closed.primal[0] <= solution.primal[0]
        # A certificate that rests on lost digits is not to be trusted, however good it looks.
        if better or (kept < _LEAST_SHARE_KEPT and not budget.late()):
            return replace(closed, steps=closed.steps + solution.steps)
    above, below = point.multipliers[0]
    return replace(solution, epsilon=(above - below) / 2)


def _least_kept(outcome: int) -> float:
    """The share of the variables' mass that their differences must keep, for an outcome to stand."""
    return {Outcome.STALLED: 1 - 1e-6, Outcome.CONVERGED: _LEAST_SHARE_KEPT}.get(int(outcome), 0.0)


def _without_cancelling(qps: QPBatch, point: DualPoint, engine: Engine, budget: Budget) -> DualPoint:
    """Without a tube, a point's two variables can grow and cancel, at the cost of the certificate's digits.

    Where that may have mattered, their difference is measured afresh.
    """
    above, below = tubes.both_sides(qps, point.beta)
    least = (above - below).sum(axis=1) * [_least_kept(outcome) for outcome in point.outcome]
    if (np.abs(above + below).sum(axis=1) >= least).all() or budget.late():
        return point
    start = np.tile(above + below, 2).ravel().clip(qps.lower, qps.upper)
    net = minimise(qps, engine, replace(budget, steps=0), start)
    short = np.where(point.outcome == Outcome.OUT_OF_STEPS, point.outcome, np.int8(Outcome.STALLED))
    outcome = np.where(net.outcome == Outcome.OUT_OF_STEPS, short, net.outcome)
    return replace(net, outcome=outcome, steps=point.steps, history=point.history)
