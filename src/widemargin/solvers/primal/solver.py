"""Minimises one linear objective: by coordinate descent while that is cheaper, then by Newton's method.

The cheaper methods are native. Coordinate descent on the dual takes up to 16 problems in one pass over the
rows, and a Newton method in C++ serves sparse or narrow data.
"""

from contextlib import nullcontext

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.engines.design import BLAS_COST, LARGEST_FACTOR, SMALL_FACTOR, Design
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget
from widemargin.problems.group_losses import Softmax
from widemargin.solvers.primal.coordinate_descent import (
    coordinate_descent_for,
    native_newton_for,
    run_descent,
    run_native,
    suits_sweeps,
)
from widemargin.solvers.primal.linear_iterate import LinearIterate
from widemargin.solvers.primal.newton import Newton
from widemargin.solvers.primal.objective import LinearBounds, Objective
from widemargin.solvers.primal.quasi_newton import SoftmaxDescent
from widemargin.solvers.threads import SMALL_PASS, serial_blas

# A typical run of Newton's method takes this many steps. Coordinate descent gets as long as they would take.
_NEWTON_STEPS = 30
# Each of those steps spends this many nanoseconds in Python, and has this share of the points in its Hessian.
_STEP_OVERHEAD, _CURVED_SHARE = 2e5, 0.1
# That estimate is rough, so coordinate descent's passes are kept within these limits.
_FEWEST_PASSES, _MOST_PASSES = 15, 300
# A smooth loss goes straight to Newton's method if a Hessian costs fewer passes than this.
_PASSES_PER_CHEAP_HESSIAN = 12
# Above this C‖x‖², a squared loss needs hundreds of sweeps, so only one is made, as a start for Newton.
_SLOW_DESCENT = 3.0
# Below this many multiply-adds a step, Newton's method is faster in one native call than through BLAS.
_SMALL_STEP = 5e6
# The native call is also faster for up to this many dense features, or this many sparse ones in short rows.
_NARROW_WIDTH, _NARROW_SPARSE_WIDTH = 64, 400
# A native call that needs more steps than these has met rounding, which the method in Python handles better.
_NATIVE_KINKED_STEPS, NATIVE_SMOOTH_STEPS = 300, 50
# A smooth loss gets this many passes as a start for the native call, or that many to finish without it.
_STARTING_PASSES, _FINISHING_PASSES = 30, 160
# To finish, sweeps take this many passes for each root of C‖x‖² of the longer rows. A start and the native
# call take as long as that many passes, and two more for each unit of the mean C‖x‖².
_PASSES_PER_ROOT, _LEAST_PASSES_WITH_NEWTON = 13, 40
# Above this C‖x‖² the features must be unscaled, which sweeps cannot make up for.
UNSCALED_STIFFNESS = 3000.0
# With this many rows for each feature, Newton's steps are so cheap that the sweeps only make a start.
_TALL_ROWS_PER_FEATURE, _TALL_PASSES = 20, 2
# Above this many weights, the softmax's Hessian costs so much that L-BFGS is tried first.
_MOST_WEIGHTS_FOR_HESSIAN = 400
# A problem that L-BFGS has not solved in this many iterations is too ill-conditioned for it.
_QUASI_NEWTON_ITERATIONS = 75


def minimise(
    objective: Objective,
    budget: Budget,
    start: tuple[Floats, Floats] | None = None,
    guess: Floats | None = None,
) -> LinearBounds:
    """``start`` is weights and feasible ``β``. A ``guess`` is weights alone, from a fit of other rows."""
    with np.errstate(all="ignore"):  # what overflows is never the best so far
        bounds = LinearBounds(objective, budget.tol)
        weights, coefficients = np.zeros(bounds.weights.shape), np.zeros(objective.loss.shape)
        if start is not None:
            weights, coefficients = start[0].copy(), start[1].copy()
            bounds.update_primal(weights)
        finished = False
        if not budget.late():
            with until(budget.deadline):
                _improve(bounds, budget, weights, coefficients, start is not None, guess)
                finished = True
            if not finished:
                bounds.update_primal(weights)
                bounds.update_dual(coefficients)
        if not finished:
            bounds.try_constant()
    bounds.stalled = finished and bounds.steps < budget.steps
    return bounds


def _improve(
    bounds: LinearBounds,
    budget: Budget,
    weights: Floats,
    coefficients: Floats,
    warm: bool,
    guess: Floats | None,
) -> None:
    """Each method goes on from the last, until one suffices. The two arrays always hold the latest point."""
    objective, design, loss = bounds.objective, bounds.objective.design, bounds.objective.loss
    newton = native_newton_for(objective) if _suits_native_newton(objective) else None

    def allowed(wanted: int) -> int:
        """The count of iterations at which a method ends. It leaves half of what remains to the next."""
        return bounds.steps + min(wanted, (budget.steps - bounds.steps + 1) // 2)

    dual = _descent_is_quicker(objective, newton is not None) if budget.dual is None else budget.dual
    descent = coordinate_descent_for(objective) if dual else None
    passes = _affordable_passes(objective, newton is not None) if descent else 0
    # Sweeps, and the rounds of a loss with kinks, take as long from a guess as from zero. It only saves
    # Newton's steps on a smooth loss, and the one sweep that would make a start for them.
    if guess is not None and loss.smooth and passes <= 1 and _take_guess(bounds, guess):
        weights[:], descent = bounds.weights, None
    if descent:
        if warm:
            np.copyto(weights, objective.design.combine(coefficients), where=objective.penalised > 0)
        if run_descent(bounds, descent, weights, coefficients, allowed(passes), budget.seed):
            return
    steps = NATIVE_SMOOTH_STEPS if loss.smooth else _NATIVE_KINKED_STEPS
    if newton and run_native(bounds, newton, weights, coefficients, allowed(steps)):
        return
    many_weights = not objective.l1 and weights.size > _MOST_WEIGHTS_FOR_HESSIAN
    if many_weights and isinstance(loss, Softmax) and design.suits_float32(loss.C):
        quasi = SoftmaxDescent(objective, loss.labels, loss.C)
        if run_native(bounds, quasi, weights, coefficients, allowed(_QUASI_NEWTON_ITERATIONS)):
            return
    if bounds.steps < budget.steps and not bounds.inseparable():
        iterate = LinearIterate(bounds, coefficients)
        try:
            # Holding BLAS to one thread loads SciPy, and a small problem never gets a second.
            with nullcontext() if _is_small(design) and weights.size <= SMALL_FACTOR else serial_blas():
                Newton(iterate, budget.steps).run()
        finally:
            weights[:], coefficients[:] = iterate.weights, iterate.coefficients


def _take_guess(bounds: LinearBounds, guess: Floats) -> bool:
    """Whether it is better than zero. A feature that no row has any longer loses its weight."""
    design, at_zero = bounds.objective.design, bounds.primal
    bounds.update_primal(guess * design.used_columns if design.is_sparse else guess)
    return bounds.primal < at_zero


def _is_small(design: Design) -> bool:
    return (design.count * design.row_length + design.width**2) * design.width < _SMALL_STEP


def _suits_native_newton(objective: Objective) -> bool:
    """Wide dense rows need BLAS. Under the L1 penalty it holds the whole Hessian."""
    design = objective.design
    if design.width <= _NARROW_WIDTH or _is_small(design):
        return True
    return design.is_sparse and (
        not objective.l1 or (design.width <= _NARROW_SPARSE_WIDTH and design.row_length <= _NARROW_WIDTH)
    )


def _descent_is_quicker(objective: Objective, native_newton: bool) -> bool:
    design, smooth = objective.design, objective.loss.smooth
    if not native_newton:
        return not (smooth and _newton_is_cheap(design))
    return not _is_small(design) and (not smooth or suits_sweeps(design))


def _newton_is_cheap(design: Design) -> bool:
    one_pass = design.count * design.row_cost
    hessian = design.count * design.outer_cost + BLAS_COST * design.width**3 / 3
    return one_pass > SMALL_PASS and hessian < _PASSES_PER_CHEAP_HESSIAN * one_pass


def _sweeps_finish_sooner(objective: Objective) -> bool:
    """A few long rows, as among counts of words, hold up the sweeps far more than they do Newton's method."""
    norms, stiffness = objective.design.norms, objective.stiffness
    passes = _PASSES_PER_ROOT * np.sqrt(objective.loss.largest_C * dot(norms, norms) / norms.sum())
    return bool(stiffness < UNSCALED_STIFFNESS and passes < _LEAST_PASSES_WITH_NEWTON + 2 * stiffness)


def _affordable_passes(objective: Objective, native_newton: bool) -> int:
    design, size = objective.design, objective.penalised.size
    loss, costly = objective.loss, design.count * design.row_cost > 100 * SMALL_PASS
    if native_newton and loss.smooth:
        return _FINISHING_PASSES if _sweeps_finish_sooner(objective) else _STARTING_PASSES
    if native_newton and design.width <= min(_NARROW_SPARSE_WIDTH, design.count / _TALL_ROWS_PER_FEATURE):
        return _TALL_PASSES
    if costly and loss.smooth and size <= LARGEST_FACTOR and objective.stiffness > _SLOW_DESCENT:
        return 1
    outputs = size // design.width
    hessian = _CURVED_SHARE * design.count * design.outer_cost * outputs**2 + BLAS_COST * size**3 / 3
    passes = _NEWTON_STEPS * (_STEP_OVERHEAD + hessian) / (design.count * design.row_cost * outputs)
    return int(min(max(passes, _FEWEST_PASSES), _MOST_PASSES))
