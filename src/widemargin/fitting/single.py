"""Fits the models that have no classes: regression and novelty detection.

``earlier`` is a coefficient for each point to start from, in a row for each target if there are several.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import QPBatch
from widemargin.fitting.samples import Sample
from widemargin.fitting.training import Fit, Training
from widemargin.problems.budget import Outcome
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations import tubes
from widemargin.solvers.formulations.machines import Machines

# Coefficients that keep less than this share of the ν problem's mass have lost too many digits.
_CANCELLED = 1e-4


def fit_one_class(training: Training, weights: Floats, nu: float, earlier: Floats | None = None) -> Fit:
    def solve(training: Training, weights: Floats) -> Machines:
        qps = tubes.one_class(weights, nu)
        start = None if earlier is None else earlier[qps.segments.points]
        solution = minimise(qps, training.engine, training.budget, start)
        return tubes.one_class_machine(qps, solution, training.budget.tol)

    sample = Sample.largest(training, weights, solve) if earlier is None else None
    machine = solve(training, weights)
    # Without labels there is no loss to compare, and a sample's model is the one sure to be sound.
    return training.finish_single(sample.stand_in(machine, training, None) if sample else machine)


def fit_epsilon_regression(
    training: Training, y: Floats, weights: Floats, C: float, epsilon: float, earlier: Floats | None = None
) -> Fit:
    """``y`` is a vector, or has a column for each target."""
    offsets = target_offsets(np.atleast_2d(y.T), weights)
    targets = np.atleast_2d(y.T) - offsets[:, None]

    def solve(training: Training, weights: Floats) -> Machines:
        parts = []
        for batch in tubes.target_batches(targets, tubes.weighted_points(weights)):
            qps = tubes.Tube(C, epsilon).qps(batch.segments, batch.y, weights[batch.segments.points])
            start = None if earlier is None else np.atleast_2d(earlier)[batch.problems]
            solution = _without_cancelling(training, qps, _minimise(training, qps, start))
            parts.append(tubes.regression_machines(qps, solution))
        return Machines.join(parts)

    sample = Sample.largest(training, weights, solve) if earlier is None else None
    machines = solve(training, weights)
    if sample:
        machines = sample.stand_in(machines, training, partial(_absolute_errors, targets, weights))
    return _finish(training, machines, offsets)


def fit_nu_regression(
    training: Training, y: Floats, weights: Floats, C: float, nu: float, earlier: Floats | None = None
) -> Fit:
    offset = target_offsets(y, weights)
    solve = partial(_nu_regression, y - offset, C, nu, earlier)
    sample = Sample.largest(training, weights, lambda *part: solve(*part)[0]) if earlier is None else None
    machine, epsilon = solve(training, weights)
    if sample:
        machine = sample.stand_in(machine, training, partial(_absolute_errors, y - offset, weights))
    return replace(_finish(training, machine, offset), epsilon=epsilon)


def _nu_regression(
    targets: Floats, C: float, nu: float, earlier: Floats | None, training: Training, weights: Floats
) -> tuple[Machines, float]:
    """The machine, and its ε.

    Where the tube closes, both variables of a point take up the spare mass, and their difference loses its
    digits. The problem with ε = 0 has the same optimum without that mass, so it is the fallback.
    """
    budget, mass = training.budget, C * nu * weights.sum()

    def machine_of(qps: QPBatch, solution: DualPoint) -> Machines:
        solution, engine = tubes.with_best_tube(qps, solution, C, nu, weights), training.engine
        if engine.origin is not None and engine.lengths is not None:
            solution = tubes.with_rounding_of_w(qps, solution, float(engine.lengths.max()) ** 2, budget.tol)
        return tubes.regression_machines(qps, solution)

    def without_tube() -> Machines | None:
        qps = tubes.epsilon_regression(targets, weights, C, 0.0)
        closed = machine_of(qps, _without_cancelling(training, qps, _minimise(training, qps, None)))
        return closed if np.abs(closed.coefficients).sum() <= mass else None

    constant = np.ptp(targets[weights > 0]) <= budget.tol * min(1, C * nu)
    if constant and (closed := without_tube()):
        return closed, 0.0
    qps = tubes.nu_regression(targets, weights, C, nu)
    solution = _minimise(training, qps, earlier)
    machine = machine_of(qps, solution)
    kept = np.abs(machine.coefficients).sum() / mass
    if (
        kept < _least_kept(machine.outcome[0])
        and not constant
        and not budget.late()
        and (closed := without_tube())
    ):
        better = closed.outcome[0] == Outcome.CONVERGED or closed.primal[0] <= machine.primal[0]
        # A certificate that rests on lost digits is not to be trusted, however good it looks.
        if better or (kept < _CANCELLED and not budget.late()):
            return replace(closed, steps=closed.steps + machine.steps), 0.0
    above, below = solution.multipliers[0]
    return machine, (above - below) / 2


def _absolute_errors(targets: Floats, weights: Floats, rows: Indices, scores: Floats) -> Floats:
    return np.asarray(np.abs(targets[..., rows] - scores) @ weights[rows])


def target_offsets(targets: Floats, weights: Floats) -> Floats:
    """The part of each row of targets that the intercept takes, lest it cost the gradient its digits."""
    ordered = np.sort(targets[..., weights > 0]).T  # np.median would be a twentieth of a tiny fit
    return np.asarray((ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2)


def _finish(training: Training, machines: Machines, offsets: Floats) -> Fit:
    machines = replace(machines, intercepts=machines.intercepts + offsets)
    if len(machines.intercepts) == 1:
        return training.finish_single(machines)
    support = np.unique(machines.points)
    return training.finish(machines, support, np.array([len(support)]), machines.functions, len(offsets))


def _minimise(training: Training, qps: QPBatch, earlier: Floats | None) -> DualPoint:
    if earlier is None and qps.totals is not None:
        known = tubes.cancelling_start(qps)
        return minimise(qps, training.engine, training.budget, known[0], known)
    start = None if earlier is None else tubes.regression_start(qps, earlier)
    return minimise(qps, training.engine, training.budget, start)


def _least_kept(outcome: int) -> float:
    """The share of the variables' mass that their differences must keep, for an outcome to stand."""
    return {Outcome.STALLED: 1 - 1e-6, Outcome.CONVERGED: _CANCELLED}.get(int(outcome), 0.0)


def _without_cancelling(training: Training, qps: QPBatch, solution: DualPoint) -> DualPoint:
    """Without a tube, a point's two variables can grow and cancel, at the cost of the certificate's digits.

    Where that may have mattered, their difference is measured afresh.
    """
    above, below = tubes.both_sides(qps, solution.beta)
    least = (above - below).sum(axis=1) * [_least_kept(outcome) for outcome in solution.outcome]
    if (np.abs(above + below).sum(axis=1) >= least).all() or training.budget.late():
        return solution
    start = np.tile(above + below, 2).ravel().clip(qps.lower, qps.upper)
    net = minimise(qps, training.engine, replace(training.budget, steps=0), start)
    short = np.where(solution.outcome == Outcome.OUT_OF_STEPS, solution.outcome, np.int8(Outcome.STALLED))
    outcome = np.where(net.outcome == Outcome.OUT_OF_STEPS, short, net.outcome)
    return replace(net, outcome=outcome, steps=solution.steps, history=solution.history)
