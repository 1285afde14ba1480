"""Coordinate descent on the dual of a linear SVM. The sweeps are native; this decides when to stop.

A sweep cannot hold ``Σβ = 0``. For a free intercept it penalises the distance from the last intercept
instead, and moves that after each sweep.
"""

import math

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.design import Design
from widemargin.native.deadline import check_deadline
from widemargin.solvers.linear.objective import Bounds, NativeSolver, Objective

# LIBLINEAR bounds the range of the violations by tol. This share of tol, for their largest size, is stricter.
VIOLATION_SHARE = 0.35
# If the gap is still too wide then, the sweeps go on to a violation this much smaller.
TIGHTENING = 0.1
# Within a sweep, the constant feature counts for at most this share of a typical point's squared length.
_CONSTANT_SHARE = 0.1


def constant_share(design: Design) -> float:
    """The share of its effect that the constant feature has within a sweep."""
    if not (constant := design.constant**2) > 0:
        return 1.0
    return min(max(_CONSTANT_SHARE * (design.mean_norm / constant - 1), 1e-8), 1.0)


def coordinate_descent_for(objective: Objective) -> NativeSolver | None:
    """The sweeps for this objective, if it has a dual that they can solve."""
    if objective.l1:
        return None
    return objective.loss.descent(
        objective.design, objective.free_intercept, constant_share(objective.design)
    )


def run_native(
    bounds: Bounds,
    solver: NativeSolver,
    weights: Floats,
    coefficients: Floats,
    last: int,
    unit: float,
    seed: int = 0,
) -> bool:
    """Improves ``bounds`` and the two arrays, up to iteration ``last``. Returns whether that sufficed.

    A pass is as many visits as there are points, however few of those are still being visited. ``unit`` is
    that of a violation.
    """
    tolerance = VIOLATION_SHARE * bounds.tol * unit
    while bounds.iterations < last:
        check_deadline()
        made, violation = solver(
            coefficients, weights, tolerance, last - bounds.iterations, seed + bounds.iterations
        )
        bounds.iterations += max(math.ceil(made), 1)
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
