"""Fits the models that have one function and no classes: regression and novelty detection.

``earlier`` is a coefficient for each point to start from.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats
from widemargin.engines.qps import QPBatch
from widemargin.problems import tubes
from widemargin.problems.fitting.training import Fit, Training
from widemargin.problems.machines import Machines
from widemargin.solvers.dual.status import Solution
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.limits import Outcome

# Coefficients that keep less than this share of the ν problem's mass have lost too many digits.
_CANCELLED = 1e-4


def fit_one_class(training: Training, weights: Floats, nu: float, earlier: Floats | None = None) -> Fit:
    qps = tubes.one_class(weights, nu)
    start = None if earlier is None else earlier[qps.segments.points]
    solution = minimise(qps, training.engine, training.limits, start)
    return training.finish_single(tubes.one_class_machine(qps, solution, training.limits.tol))


def fit_epsilon_regression(
    training: Training, y: Floats, weights: Floats, C: float, epsilon: float, earlier: Floats | None = None
) -> Fit:
    offset = _offset(y, weights)
    qps = tubes.epsilon_regression(y - offset, weights, C, epsilon)
    solution = _without_cancelling(training, qps, _minimise(training, qps, earlier))
    return _finish(training, tubes.regression_machine(qps, solution), offset)


def fit_nu_regression(
    training: Training, y: Floats, weights: Floats, C: float, nu: float, earlier: Floats | None = None
) -> Fit:
    """Where the tube closes, both variables of a point take up the spare mass, and their difference loses
    its digits. The problem with ε = 0 has the same optimum without that mass, so it is the fallback."""
    offset, limits, mass = _offset(y, weights), training.limits, C * nu * weights.sum()

    def machine_of(qps: QPBatch, solution: Solution) -> Machines:
        solution, engine = tubes.with_best_tube(qps, solution, C, nu, weights), training.engine
        if engine.origin is not None and engine.lengths is not None:
            solution = tubes.with_rounding_of_w(qps, solution, float(engine.lengths.max()) ** 2, limits.tol)
        return tubes.regression_machine(qps, solution)

    def without_tube() -> Machines | None:
        qps = tubes.epsilon_regression(y - offset, weights, C, 0.0)
        closed = machine_of(qps, _without_cancelling(training, qps, _minimise(training, qps, None)))
        return closed if np.abs(closed.coefficients).sum() <= mass else None

    constant = np.ptp(y[weights > 0]) <= limits.tol * min(1, C * nu)
    if constant and (closed := without_tube()):
        return _finish(training, closed, offset)
    qps = tubes.nu_regression(y - offset, weights, C, nu)
    solution = _minimise(training, qps, earlier)
    machine = machine_of(qps, solution)
    kept = np.abs(machine.coefficients).sum() / mass
    if (
        kept < _least_kept(machine.outcome)
        and not constant
        and not limits.late()
        and (closed := without_tube())
    ):
        better = closed.outcome[0] == Outcome.CONVERGED or closed.primal[0] <= machine.primal[0]
        # A certificate that rests on lost digits is not to be trusted, however good it looks.
        if better or (kept < _CANCELLED and not limits.late()):
            return _finish(training, replace(closed, steps=closed.steps + machine.steps), offset)
    above, below = solution.multipliers[0]
    return replace(_finish(training, machine, offset), epsilon=(above - below) / 2)


def _offset(y: Floats, weights: Floats) -> float:
    """The part of the targets that the intercept takes, since it would cost the gradient its digits."""
    targets = np.sort(y[weights > 0])  # np.median would be a twentieth of a tiny fit
    return float(targets[(len(targets) - 1) // 2] + targets[len(targets) // 2]) / 2


def _finish(training: Training, machine: Machines, offset: float) -> Fit:
    return training.finish_single(replace(machine, intercepts=machine.intercepts + offset))


def _minimise(training: Training, qps: QPBatch, earlier: Floats | None) -> Solution:
    if earlier is None and qps.totals is not None:
        known = tubes.cancelling_start(qps)
        return minimise(qps, training.engine, training.limits, known[0], known)
    start = None if earlier is None else tubes.regression_start(qps, earlier)
    return minimise(qps, training.engine, training.limits, start)


def _least_kept(outcome: NDArray[np.int8]) -> float:
    """The share of the variables' mass that their differences must keep, for an outcome to stand."""
    return {Outcome.STALLED: 1 - 1e-6, Outcome.CONVERGED: _CANCELLED}.get(int(outcome[0]), 0.0)


def _without_cancelling(training: Training, qps: QPBatch, solution: Solution) -> Solution:
    """Without a tube, a point's two variables can grow and cancel, at the cost of the certificate's digits.

    Where that may have mattered, their difference is measured afresh.
    """
    above, below = solution.beta.reshape(2, -1)
    if (
        np.abs(above + below).sum() >= _least_kept(solution.outcome) * (above - below).sum()
        or training.limits.late()
    ):
        return solution
    start = np.tile(above + below, 2).clip(qps.lower, qps.upper)
    net = minimise(qps, training.engine, replace(training.limits, steps=0), start)
    outcome = np.where(net.outcome == Outcome.OUT_OF_STEPS, np.int8(Outcome.STALLED), net.outcome)
    return replace(net, outcome=outcome, steps=solution.steps, history=solution.history)
