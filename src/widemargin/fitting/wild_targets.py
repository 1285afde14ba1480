"""Regression with wild targets, such as 999,999,999 for a missing value.

Their losses dwarf the rest of the objective, so that any model is within ``tol`` of the optimum, and they
leave the other rows few digits. But a row outside the tube pulls with the force ``C`` however far out it is.
So its target can be clipped: as long as the row stays outside, the objective only falls by a constant.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Flags, Floats, Indices
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# A squared loss pulls harder on a farther target, so clipping would change its optimum.
_CLIPPED_LOSSES = ("epsilon_insensitive", "nu_insensitive", "pinball")
# The targets' median and spread are estimated from about this many rows.
_SAMPLE_ROWS = 1000
# Targets are clipped at this many typical deviations from their median, beyond nearly all ordinary ones.
_REACH = 10.0
# A clipped row must stay outside the tube by this share of its reach, or the optimum might fit it.
_CLEARANCE = 0.25
# A row that does not is clipped this many times as far out, and the problem is solved again.
_REACH_GROWTH = 30.0


def solve_clipped(
    solve: Callable[[Problem, Budget, Solution | None], Solution],
    score: Callable[[Problem, Solution, Indices], Floats],
    problem: Problem,
    budget: Budget,
    start: Solution | None,
) -> Solution:
    """``solve``, with any wild targets clipped. The bounds that it returns are on the problem as stated.

    ``score`` gives a solution's scores at some of the rows, with a column for each target.
    """
    if problem.loss not in _CLIPPED_LOSSES or not (ranges := _ranges(problem)):
        return solve(problem, budget, start)
    (centres, reach), costs = ranges, problem.C * problem.weights
    targets = problem.y.reshape(len(costs), -1)
    reach, spent = np.tile(reach, (len(costs), 1)), 0
    while True:
        clipped = targets.clip(centres - reach, centres + reach)
        # Clipping is worth the risk of a second fit only if it removes most of a constant model's loss.
        ordinary = costs @ np.abs(targets - clipped) <= costs @ np.abs(clipped - centres)
        clipped[:, ordinary] = targets[:, ordinary]
        tamed = replace(problem, y=clipped.reshape(problem.y.shape))
        start = solve(tamed, replace(budget, steps=budget.steps - spent), start)
        start = replace(start, steps=start.steps + spent)
        rows, spent = np.flatnonzero(costs * (targets != clipped).any(axis=1)), int(start.steps.max())
        if not len(rows):
            return start
        scores, epsilon = score(tamed, start, rows).reshape(len(rows), -1), problem.epsilon + start.epsilon
        sides = np.sign(targets[rows] - clipped[rows])
        near = (sides != 0) & (sides * (clipped[rows] - scores) - epsilon < _CLEARANCE * reach[rows])
        if not near.any() or budget.late() or spent >= budget.steps:
            stated, solved = (
                np.maximum(problem.errors(y[rows] - scores), epsilon) for y in (targets, clipped)
            )
            start = replace(start, outcome=_outcomes(start, near.any(axis=0), budget))
            return _restated(start, costs[rows] @ (stated - solved))
        reach[rows] *= np.where(near, _REACH_GROWTH, 1.0)


def _ranges(problem: Problem) -> tuple[Floats, Floats] | None:
    """Each target's median, and the distance from it at which to clip. None if no value lies that far out."""
    columns = problem.y[problem.rows].reshape(len(problem.rows), -1).T
    centres, reach, wild = zip(*[_range(targets, problem.epsilon) for targets in columns], strict=True)
    return (np.array(centres), np.array(reach)) if any(wild) else None


def _range(targets: Floats, epsilon: float) -> tuple[float, float, bool]:
    """`_ranges` for one target, and whether any of its values is wild."""
    sample = targets[:: 1 + len(targets) // _SAMPLE_ROWS].copy()
    sample.sort()
    centre = sample.item(len(sample) // 2)
    deviations = np.abs(sample - centre)
    deviations.sort()
    # The median of those that are not zero, since most targets may be equal.
    middle = (len(sample) + int(deviations.searchsorted(0.0, "right")) - 1) // 2
    reach = _REACH * (deviations.item(middle) + epsilon) or math.inf
    farthest = deviations.item(-1) if len(sample) == len(targets) else np.abs(targets - centre).max()
    return centre, reach, bool(farthest > reach)


def _outcomes(solution: Solution, near: Flags, budget: Budget) -> NDArray[np.int8]:
    """A fit that came ``near`` a clipped target, with no budget left for another, has not converged."""
    stopped = Outcome.OUT_OF_TIME if budget.late() else Outcome.OUT_OF_STEPS
    return np.where(near & solution.converged, np.int8(stopped), solution.outcome)


def _restated(solution: Solution, clipped_loss: Floats) -> Solution:
    """With the loss that clipping took from each objective.

    The dual objective gains as much if the clipped rows' coefficients are at their bounds. Short of
    convergence they may not be, and then it is only known that no objective is negative.
    """
    known = solution.converged | (clipped_loss == 0)
    dual = np.where(known, solution.dual + clipped_loss, np.minimum(solution.dual, 0))
    history = solution.history + np.array([0, 0, clipped_loss[known].sum()])
    return replace(solution, primal=solution.primal + clipped_loss, dual=dual, history=history)
