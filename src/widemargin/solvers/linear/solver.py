"""Solves linear problems: by coordinate descent while that is cheaper, and then by Newton's method."""

import math
from dataclasses import dataclass

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.design import BLAS_COST, LARGEST_FACTOR, Design
from widemargin.solvers.linear.coordinate_descent import coordinate_descent_for, run_native
from widemargin.solvers.linear.objective import Bounds, Objective
from widemargin.solvers.threads import SMALL_PASS, serial_blas

# A typical Newton run: its steps, each one's nanoseconds of Python, and the share of the points in each.
_NEWTON_STEPS, _STEP_OVERHEAD, _CURVED_SHARE = 30, 2e5, 0.1
# Coordinate descent gets as long as that would take, within these numbers of passes.
_FEWEST_PASSES, _MOST_PASSES = 15, 300
# A smooth loss goes straight to Newton's method if a Hessian costs fewer passes than this.
_CHEAP_HESSIAN = 12
# Above this C‖x‖², a squared loss needs hundreds of sweeps, so only one is made, as a start for Newton.
_SLOW_DESCENT = 3.0
# Below this many multiply-adds a step, Newton's method is faster in one native call than through BLAS.
_SMALL_STEP = 5e6


@dataclass(frozen=True, eq=False)
class LinearSolution:
    """The best weights found, and the dual coefficients that bound their distance from the optimum.

    Of a hard margin, ``margin_bound`` is what they prove, and ``primal`` is infinite if none was found.
    """

    weights: Floats
    coefficients: Floats
    primal: float
    dual: float
    converged: bool
    iterations: int
    margin_bound: float = math.inf
    inseparable: bool = False


def solve(
    objective: Objective,
    tol: float,
    max_iter: int,
    dual: bool | None = None,
    seed: int = 0,
    start: tuple[Floats, Floats] | None = None,
) -> LinearSolution:
    """``dual`` says whether to begin with coordinate descent; None chooses. ``start`` is weights and ``β``.

    An iteration is a pass of coordinate descent or a Newton step.
    """
    design, loss = objective.design, objective.loss
    with np.errstate(all="ignore"):  # what overflows is never the best so far
        bounds = Bounds(objective, tol)
        weights, coefficients = np.zeros_like(bounds.weights), np.zeros(loss.shape)
        if start is not None:
            weights, coefficients = start[0].copy(), start[1].copy()
            bounds.update_primal(weights)
        iterations, done = 0, False
        if (
            not dual
            and _is_small(objective)
            and (small := loss.small_newton(design, objective.free_intercept))
        ):
            steps = min(_NEWTON_STEPS, (max_iter + 1) // 2)
            iterations, done = run_native(bounds, small, weights, coefficients, steps, 1.0)
            dual = False
        if dual is None:
            dual = not (loss.smooth and _newton_is_cheap(design))
        if dual and (descent := coordinate_descent_for(objective)):
            if start is not None:
                weights = np.where(objective.penalised > 0, design.combine(coefficients), weights)
            passes = min(_affordable_passes(objective), (max_iter + 1) // 2)
            iterations, done = run_native(bounds, descent, weights, coefficients, passes, loss.unit, seed)
        if not done and iterations < max_iter and not bounds.inseparable():
            from widemargin.solvers.linear.newton import Newton  # it loads SciPy

            with serial_blas():
                iterations += Newton(bounds, coefficients).run(max_iter - iterations)
    return LinearSolution(
        bounds.weights,
        bounds.coefficients,
        bounds.primal,
        min(bounds.dual, bounds.primal),
        bounds.converged,
        iterations,
        bounds.margin_bound,
        bounds.inseparable(stalled=iterations < max_iter),
    )


def _is_small(objective: Objective) -> bool:
    design = objective.design
    step = (design.count * design.row_length + design.width**2) * design.width
    return not objective.l1 and step < _SMALL_STEP


def _newton_is_cheap(design: Design) -> bool:
    one_pass = design.count * design.row_cost
    hessian = design.count * design.outer_cost + BLAS_COST * design.width**3 / 3
    return one_pass > SMALL_PASS and hessian < _CHEAP_HESSIAN * one_pass


def _affordable_passes(objective: Objective) -> int:
    design, size = objective.design, objective.penalised.size
    loss, costly = objective.loss, design.count * design.row_cost > 100 * SMALL_PASS
    if (
        costly
        and loss.smooth
        and size <= LARGEST_FACTOR
        and loss.largest_C * design.norms.mean() > _SLOW_DESCENT
    ):
        return 1
    outputs = size // design.width
    hessian = _CURVED_SHARE * design.count * design.outer_cost * outputs**2 + BLAS_COST * size**3 / 3
    passes = _NEWTON_STEPS * (_STEP_OVERHEAD + hessian) / (design.count * design.row_cost * outputs)
    return int(min(max(passes, _FEWEST_PASSES), _MOST_PASSES))
