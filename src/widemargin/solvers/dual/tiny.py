"""A small batch of QPs in one round, since the loop's bookkeeping would take longer than the solving.

In float64 the round's answer counts only where rounding is far from mattering. It then ends the fit if it
meets the stopping rule, and is otherwise the loop's start. In float32 it must meet the rule with its
estimated error added. Otherwise the loop starts from it, and measures the error or changes to float64.
"""

import math

import numpy as np

from widemargin._arrays import Flags, Floats
from widemargin.engines.base import Measures, WorkingSets
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import GAP_FACTOR, Budget, Outcome
from widemargin.solvers.dual.multipliers import without_remainders
from widemargin.solvers.dual.precision import FLOAT32_INNER_SHARE
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.rounding import Rounding, offset_error
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.stopping import GAP_ACCURACY

# A tiny batch is solved far past its tolerance, which costs microseconds. Equal problems in different forms
# (dense, sparse, precomputed) then give equal models. These limits say what is tiny.
_MOST_VARIABLES_PER_QP = 200
_MOST_VARIABLES_IN_BATCH = 1600
# A tiny batch's tolerance is multiplied by this.
_POLISH_FACTOR = 1e-7
# A QP that needs more inner steps is badly conditioned, and needs the loop's repairs.
_MOST_STEPS_PER_VARIABLE = 64
# Rounding cannot matter while it is under this share of the tolerance, and of the gap that is allowed.
_NEGLIGIBLE_ERROR_SHARE = 1e-4


def is_tiny(qps: QPBatch, budget: Budget) -> bool:
    small = budget.certify and len(qps.linear) <= _MOST_VARIABLES_IN_BATCH
    return bool(small and qps.segments.sizes.max() <= _MOST_VARIABLES_PER_QP)


def polished(tolerance: Floats | float, violation: Floats) -> Floats:
    """The inner solver's tolerance in a tiny batch."""
    return np.asarray(np.minimum(tolerance, np.maximum(tolerance * _POLISH_FACTOR, 1e-13 * violation)))


def one_round(problem: DualProblem, start: Floats | None) -> DualPoint | None:
    """A solution whose QPs have converged or are still running. None if it does not count."""
    qps, engine, budget, sizes = problem.qps, problem.engine, problem.budget, problem.qps.segments.sizes
    unlimited = budget.seconds == math.inf and budget.steps == Budget.steps and budget.report is None
    small = len(qps.linear) <= _MOST_VARIABLES_IN_BATCH
    if not (unlimited and budget.certify and small) or qps.unbounded:
        return None
    if engine.float32 and start is not None:  # the loop can use a gradient that is known
        return None
    if not (tiny := is_tiny(qps, budget)) and sizes.max() > min(engine.strategy.whole, engine.most_variables):
        return None
    everyone, zeros = np.arange(len(sizes)), np.zeros(len(sizes))
    state = problem.open(np.zeros(len(qps.linear)), -qps.linear)
    at_start = 0.0
    if (start := problem.feasible(start, 1)) is not None:
        at_start = state.move(WorkingSets(everyone, qps.segments.offsets, np.arange(len(start))), start).sum()
    selection = state.select(everyone, sizes, sizes)
    violation = problem.violation(selection)
    if not (violation > budget.tol).all():
        return None
    history = [(budget.elapsed(), violation.max(), -at_start)]
    goal = (FLOAT32_INNER_SHARE if engine.float32 else 0.9) * budget.tol
    tolerance = polished(goal, violation) if tiny else zeros + goal
    if engine.float32:
        state.aim_at_gap(GAP_FACTOR * budget.tol)
    most_steps = _MOST_STEPS_PER_VARIABLE * (sizes + 32)
    beta, steps = state.solve(selection.sets, tolerance, most_steps, 1e8)
    state.move(selection.sets, beta)

    selection = without_remainders(qps, state, state.select(everyone, sizes, sizes), everyone >= 0)
    violation = problem.violation(selection)
    multipliers = selection.level
    multipliers[:, qps.sums :] = 0
    if not math.isfinite(multipliers.sum()):  # some sum has no free variable
        multipliers, _ = problem.measure(state, selection, everyone >= 0, everyone >= 0)
    measures = state.measure(everyone, multipliers, zeros)
    rounding = Rounding(engine, qps)
    rounding.begin(state.beta if start is None else np.maximum(np.abs(start), np.abs(state.beta)))
    if (converged := _converged(budget.tol, violation, measures, rounding)) is None:
        return None
    history.append((budget.elapsed(), violation.max(), -measures.objective.sum()))
    error = rounding.error(everyone) + offset_error(engine, measures.norm)
    ending = converged * np.int8(Outcome.CONVERGED), steps, np.array(history)
    return DualPoint(state.beta, state.gradient, lambda: True, multipliers, *measures[:3], error, *ending)


def _converged(tol: float, violation: Floats, measures: Measures, rounding: Rounding) -> Flags | None:
    """Which QPs meet the stopping rule. None if float64's rounding may matter."""
    everyone, primal = np.arange(len(violation)), np.abs(measures.gap - measures.objective)
    error, allowed = rounding.error(everyone), GAP_FACTOR * tol * primal
    if not rounding.final:
        accurate = rounding.gap_error(everyone, measures, violation) <= min(GAP_ACCURACY, tol) * primal
        accurate &= error <= (1 - FLOAT32_INNER_SHARE) * tol
        return np.asarray(accurate & (violation + error <= tol) & (measures.gap <= allowed))
    clear = error * measures.span <= _NEGLIGIBLE_ERROR_SHARE * allowed
    clear &= error <= _NEGLIGIBLE_ERROR_SHARE * tol
    if not (clear.all() and rounding.representable):
        return None
    return np.asarray((violation <= tol) & (measures.gap <= (1 - 2 * _NEGLIGIBLE_ERROR_SHARE) * allowed))
