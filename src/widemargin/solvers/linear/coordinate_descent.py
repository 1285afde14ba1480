"""Coordinate descent on the dual of a linear SVM. The sweeps are native; this decides when to stop.

A sweep cannot hold ``Σβ = 0``. For a free intercept it penalises the distance from the last intercept
instead, and moves that after each sweep.
"""

import math

import numpy as np

from widemargin._arrays import Floats
from widemargin.solvers.linear.objective import Bounds, NativeSolver, Objective

# LIBLINEAR bounds the range of the violations by tol. This share of tol, for their largest size, is stricter.
_VIOLATION_SHARE = 0.35
# If the gap is still too wide then, the sweeps go on to a violation this much smaller.
_TIGHTENING = 0.1
# Within a sweep, the constant feature counts for at most this share of a typical point's squared length.
_CONSTANT_SHARE = 0.05


def coordinate_descent_for(objective: Objective) -> NativeSolver | None:
    """The sweeps for this objective, if it has a dual that they can solve."""
    if objective.l1:
        return None
    design = objective.design
    constant, share = design.constant**2, 1.0
    if constant > 0:
        share = min(max(_CONSTANT_SHARE * (float(design.norms.mean()) / constant - 1), 1e-8), 1.0)
    return objective.loss.descent(design, objective.free_intercept, share)


def run_native(
    bounds: Bounds,
    solver: NativeSolver,
    weights: Floats,
    coefficients: Floats,
    max_passes: int,
    unit: float,
    seed: int = 0,
) -> tuple[int, bool]:
    """Improves ``bounds``, and the two arrays in place. Returns the passes made, and whether they sufficed.

    A pass is as many visits as there are points, however few of those are still being visited. ``unit`` is
    that of a violation.
    """
    tolerance = _VIOLATION_SHARE * bounds.tol * unit
    passes = 0
    while passes < max_passes:
        made, violation = solver(coefficients, weights, tolerance, max_passes - passes, seed + passes)
        passes += max(math.ceil(made), 1)
        if not np.isfinite(weights).all():
            weights[:], coefficients[:] = 0, 0
            break
        bounds.update_primal(weights)
        bounds.update_dual(coefficients)
        if violation > tolerance:
            break
        if bounds.converged:
            return passes, True
        tolerance = _TIGHTENING * violation
    return passes, False
