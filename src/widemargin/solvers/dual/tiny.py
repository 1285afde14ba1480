"""A tiny batch of QPs in one round, since the loop's bookkeeping would take several times the solving.

The round's answer stands only if it meets the stopping rule with rounding far from mattering. Every other
case is left to the loop, which starts afresh.
"""

import math
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.base import Engine, WorkingSets
from widemargin.engines.qps import QPBatch
from widemargin.solvers.dual.limits import GAP_FACTOR, Limits, Outcome
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.rounding import Rounding, offset_error

# A few QPs with this few variables are solved far past their tolerance, which costs microseconds. Equal
# problems in different forms (dense, sparse, precomputed) then give equal models.
_MOST_VARIABLES, _MOST_IN_ALL, _POLISH = 200, 1600, 1e-7
# A QP that needs more inner steps is badly conditioned, and needs the loop's repairs.
_MOST_STEPS = 10_000
# Rounding cannot matter while it is under this share of the tolerance, and of the gap that is allowed.
_NEGLIGIBLE = 1e-4


def is_tiny(qps: QPBatch, limits: Limits) -> bool:
    return bool(
        limits.certify and len(qps.linear) <= _MOST_IN_ALL and qps.segments.sizes.max() <= _MOST_VARIABLES
    )


def polished(tolerance: Floats | float, violation: Floats) -> Floats:
    """The inner solver's tolerance in a tiny batch."""
    return np.asarray(np.minimum(tolerance, np.maximum(tolerance * _POLISH, 1e-13 * violation)))


def one_round(
    problem: DualProblem, engine: Engine, limits: Limits, start: Floats | None
) -> tuple[Any, ...] | None:
    """The fields of a `Solution`, or None if the loop is needed."""
    qps, sizes = problem.qps, problem.qps.segments.sizes
    unlimited = limits.seconds == math.inf and limits.steps == Limits.steps and limits.report is None
    if not unlimited or engine.float32 or not is_tiny(qps, limits) or qps.unbounded:
        return None
    everyone, zeros = np.arange(len(sizes)), np.zeros(len(sizes))
    state = problem.open(engine, np.zeros(len(qps.linear)), -qps.linear)
    at_start = 0.0
    if (start := problem.feasible(start, 1)) is not None:
        at_start = state.move(WorkingSets(everyone, qps.segments.offsets, np.arange(len(start))), start).sum()
    selection = state.select(everyone, sizes, sizes)
    violation = problem.violation(selection)
    if not (violation > limits.tol).all():
        return None
    history = [(limits.elapsed(), violation.max(), -at_start)]
    most_steps = np.full(len(sizes), _MOST_STEPS)
    beta, steps = state.solve(selection.sets, polished(0.9 * limits.tol, violation), most_steps, 1e8)
    state.move(selection.sets, beta)

    selection = state.select(everyone, sizes, sizes)
    violation = problem.violation(selection)
    if not violation.max() <= limits.tol or steps.max() >= _MOST_STEPS:
        return None
    multipliers = selection.level
    multipliers[:, qps.sums :] = 0
    if not math.isfinite(multipliers.sum()):  # some sum has no free variable
        multipliers, _ = problem.measure(state, selection, everyone >= 0, everyone >= 0)
    objective, norm, gap, span, _ = state.measure(everyone, multipliers, zeros)
    rounding = Rounding(engine, qps)
    rounding.begin(state.beta if start is None else np.maximum(np.abs(start), np.abs(state.beta)))
    error, allowed = rounding.error(everyone), GAP_FACTOR * limits.tol * np.abs(gap - objective)
    clear = (
        (gap <= allowed / 2) & (error * span <= _NEGLIGIBLE * allowed) & (error <= _NEGLIGIBLE * limits.tol)
    )
    if not (clear.all() and rounding.representable):
        return None
    history.append((limits.elapsed(), violation.max(), -objective.sum()))
    measures = multipliers, objective, norm, gap, error + offset_error(engine, norm)
    outcome = np.full(len(sizes), Outcome.CONVERGED, dtype=np.int8)
    return state.beta, state.gradient, lambda: True, *measures, outcome, steps, np.array(history)
