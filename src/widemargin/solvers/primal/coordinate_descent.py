"""The native solvers of a linear problem, coordinate descent on the dual and Newton's, and when they stop.

A sweep cannot hold ``Σβ = 0``. For a free intercept it penalises the distance from the last intercept
instead, and moves that after each sweep.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.design import Design
from widemargin.native.deadline import check_deadline
from widemargin.problems.group_losses import BagHinge, CrammerSingerHinge
from widemargin.problems.losses import BoxLoss, Logistic
from widemargin.solvers.primal.objective import LinearBounds, NativeSolver, Objective

# LIBLINEAR bounds the range of the violations by tol. This share of tol, for their largest size, is stricter.
VIOLATION_SHARE = 0.35
# At a kink the objective's excess goes as the violation and not as its square, so that must be smaller still.
KINK_SHARE = 0.3
# If the gap is still too wide then, the sweeps go on to a violation this much smaller.
TIGHTENING = 0.1
# Every step moves the intercept, so its feature is damped to this share of a typical step's curvature.
_CONSTANT_SHARE = 0.1
# Sweeps that need more passes than this converge slowly, so the gap is then checked at intervals.
_PASSES_BEFORE_GAP_CHECKS = 80
# Such sweeps stop once the gap is this share of tol, since the last violations would take far longer.
_SLOW_GAP_SHARE = 0.5
# Above this many sparse features, Newton's method has no cheap Hessian. Sweeps then beat it on a squared loss
# with up to this many rows for each feature.
_WIDEST_CHEAP_HESSIAN, _FEW_ROWS_PER_FEATURE = 1000, 4


def suits_sweeps(design: Design) -> bool:
    """Whether a squared loss has few enough rows for coordinate descent."""
    wide = design.is_sparse and design.width > _WIDEST_CHEAP_HESSIAN
    return design.count < design.width * (_FEW_ROWS_PER_FEATURE if wide else 1)


def constant_share(design: Design, squared_C: float = math.inf) -> float:
    """The share of its effect that the constant feature has within a sweep.

    ``squared_C`` is the ``C`` of a squared loss, whose dual has a diagonal term.
    """
    if not (constant := design.constant**2) > 0:
        return 1.0
    curvature = design.mean_norm - constant + 0.5 / squared_C
    return min(max(_CONSTANT_SHARE * curvature / constant, 1e-8), 1.0)


def coordinate_descent_for(objective: Objective) -> NativeSolver | None:
    """The sweeps for this objective, if it has a dual that they can solve."""
    design, loss, free = objective.design, objective.loss, objective.free_intercept
    if objective.l1:
        return None
    core, share = design.core, constant_share(design, loss.largest_C if loss.smooth else math.inf)
    if isinstance(loss, BoxLoss):
        terms = np.column_stack([*_box_terms(loss), design.norms])
        return partial(core.linear_descend_box, design.rows, terms, loss.epsilon, free, share)
    if isinstance(loss, CrammerSingerHinge):
        points = design.rows, loss.labels, loss.C, design.norms
        return partial(core.linear_descend_crammer_singer, *points, free, share)
    if isinstance(loss, BagHinge):
        return partial(core.linear_descend_bags, design.rows, loss.offsets, loss.signs, loss.C, free)
    return None


def native_newton_for(objective: Objective) -> NativeSolver | None:
    """Newton's method in one native call, which takes a finite ``C`` and one score a point."""
    design, loss = objective.design, objective.loss
    options = objective.free_intercept, objective.l1, design.threads
    if isinstance(loss, Logistic):
        return partial(design.core.linear_newton_logistic, design.rows, loss.signs * loss.C, *options)
    if isinstance(loss, BoxLoss) and math.isfinite(loss.largest_C):
        sigmas = (math.inf, math.inf) if loss.smooth else objective.sigmas
        terms: tuple[Any, ...] = *_box_terms(loss), loss.epsilon, loss.unit, *sigmas, *options
        return partial(design.core.linear_newton_box, design.rows, *terms)
    return None


def _box_terms(loss: BoxLoss) -> tuple[Floats, ...]:
    diagonal = np.zeros(loss.shape) if loss.diagonal is None else loss.diagonal
    return np.asarray(loss.targets, float), *loss.box(), diagonal


def run_native(
    bounds: LinearBounds,
    solver: NativeSolver,
    weights: Floats,
    coefficients: Floats,
    last: int,
    unit: float = 1.0,
    seed: int = 0,
) -> bool:
    """Improves ``bounds`` and the two arrays, up to iteration ``last``. Returns whether that sufficed.

    A pass is as many visits as there are points, however few of those are still being visited. ``unit`` is
    that of a violation.
    """
    tolerance = VIOLATION_SHARE * bounds.tol * unit
    while bounds.steps < last:
        check_deadline()
        made, violation = solver(coefficients, weights, tolerance, last - bounds.steps, seed + bounds.steps)
        bounds.steps += max(math.ceil(made), 1)
        if not np.isfinite(weights).all():
            weights[:], coefficients[:] = 0, 0
            break
        bounds.update_primal(weights)
        bounds.update_dual(coefficients)
        if not violation <= tolerance:
            break
        if bounds.converged:
            return True
        tolerance = TIGHTENING * violation
    return False


def run_descent(
    bounds: LinearBounds, descent: NativeSolver, weights: Floats, coefficients: Floats, last: int, seed: int
) -> bool:
    """`run_native` for sweeps. Slow ones go in stints, with a look at the gap after each."""
    loss, end = bounds.objective.loss, min(_PASSES_BEFORE_GAP_CHECKS, last)
    unit = loss.unit * (1 if loss.smooth else KINK_SHARE)
    while not run_native(bounds, descent, weights, coefficients, end, unit, seed):
        if end >= _PASSES_BEFORE_GAP_CHECKS and bounds.within(_SLOW_GAP_SHARE * bounds.tol):
            break
        if end == last or bounds.inseparable():
            return False
        end = min(end + _PASSES_BEFORE_GAP_CHECKS // 2, last)
    return True
