"""Coordinate descent for up to 16 hinge problems on the same rows, in one pass over them.

The sweeps are in float32. The weights and their certificate are then computed in float64 from ``β``.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, pieces
from widemargin.engines.design import BUNDLE_SIZE, NARROW_BUNDLE_SIZE, Design
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.solvers.bounds import Bounds
from widemargin.solvers.primal.coordinate_descent import (
    KINK_SHARE,
    TIGHTENING,
    VIOLATION_SHARE,
    constant_share,
    suits_sweeps,
)

# Float32 resolves no smaller violation.
_LEAST_VIOLATION = 3e-6
# A bundle gets this many passes for each problem, which is about as long as solving them one by one takes.
_PASSES_PER_PROBLEM = 15
# With this many rows for each feature, Newton's method solves a problem sooner, so a bundle gets fewer.
_TALL_ROWS_PER_FEATURE, _TALL_PASSES_PER_PROBLEM = 20, 4
# A wide bundle costs the same however few problems it has, so it needs this many.
_FEWEST_PROBLEMS = 10
# Fewer go in narrow ones if the rows are sparse and C‖x‖² is under this. Beyond it, few rows stay on each
# problem's margin, and they are solved sooner one by one.
_MOST_NARROW_STIFFNESS = 12.0
# So are problems whose pass over the rows takes fewer nanoseconds than this.
_SHORTEST_PASS = 2e4
# A bundle saves reading memory. Longer rows than this are bound by arithmetic instead, unless they are
# scattered over more features than this. It also shrinks less, since a row stays while any problem needs it.
_LONGEST_ROW, _SCATTERED_WIDTH = 80, 4096
# Above this C‖x‖², sweeps over more rows than features lose to Newton's method for a squared loss.
_SLOW_DESCENT = 20.0
# With up to this many features a Hessian costs little more than a pass, so they lose above that C‖x‖².
_WIDEST_FREE_HESSIAN, _SLOW_NARROW_DESCENT = 32, 2.0


@dataclass(frozen=True, eq=False)
class Bundle:
    """Bit ``c`` of a row's ``members`` is set if it is positive in problem ``c``.

    Bit ``16 + c`` is set if it takes no part in that problem.
    A row's ``C`` is its entry of ``costs``, times the problem's ``factors`` for negative or positive rows.
    """

    members: NDArray[np.int32]
    costs: Floats
    factors: Floats
    squared: bool

    @staticmethod
    def of(problem: Problem, classes: range, costs: Floats, factors: Floats) -> "Bundle":
        """The problems of some consecutive classes or labels."""
        bits = 1 << np.arange(len(classes), dtype=np.int32)
        if problem.multilabel:
            members = problem.y[:, classes.start : classes.stop] @ bits
        else:
            members = np.pad(bits, (classes.start, len(problem.classes) - classes.stop))[problem.y]
        return Bundle(members, costs, factors, problem.squared)


def bundles_pay(design: Design, costs: Floats, factors: Floats, squared: bool) -> bool:
    """Whether these problems, one for each of ``factors``, are best begun in bundles."""
    if design.count * design.row_cost < _SHORTEST_PASS:
        return False
    stiffness = costs.mean() * design.mean_norm
    suits_narrow = design.is_sparse and not is_tall(design) and stiffness < _MOST_NARROW_STIFFNESS
    if len(factors) < _FEWEST_PROBLEMS and not suits_narrow:
        return False
    if design.row_length > _LONGEST_ROW and not (design.is_sparse and design.width > _SCATTERED_WIDTH):
        return False
    limit = _SLOW_DESCENT if design.width > _WIDEST_FREE_HESSIAN else _SLOW_NARROW_DESCENT
    slow = squared and not suits_sweeps(design) and stiffness > limit
    return not slow and design.suits_float32(costs, factors)


def is_tall(design: Design) -> bool:
    return design.count > _TALL_ROWS_PER_FEATURE * design.width


def bundle_spans(count: int, together: int = 1) -> list[slice]:
    """Cuts problems into bundles. A wide one has whole runs of ``together`` problems, if it can hold one."""
    if count <= 2 * NARROW_BUNDLE_SIZE:
        return list(pieces(count, count if count <= NARROW_BUNDLE_SIZE else (count + 1) // 2))
    return list(pieces(count, BUNDLE_SIZE // together * together or BUNDLE_SIZE))


def after_bundle(design: Design, budget: Budget, passes: int, squared: bool) -> Budget:
    """For a problem that a bundle left unfinished. With few features, a squared loss needs no more sweeps."""
    dual = False if squared and not suits_sweeps(design) else None
    return replace(budget, steps=budget.steps - passes, dual=dual)


def solve_bundle(
    design: Design,
    bundle: Bundle,
    free_intercept: bool,
    budget: Budget,
    weights: Floats,
    start: list[Bounds] | None,
) -> tuple[list[Bounds], bool]:
    """Fills a row of ``weights`` for each problem. Also says whether the sweeps met their tolerance."""
    count = len(bundle.factors)
    size = NARROW_BUNDLE_SIZE if count <= NARROW_BUNDLE_SIZE else BUNDLE_SIZE
    coefficients, intercepts = np.zeros((design.count, size), np.float32), np.zeros(size)
    for lane, known in enumerate(start or ()):
        coefficients[:, lane], intercepts[lane] = known.coefficients, known.weights[-1]
    problems = design.rows, bundle.members, bundle.costs, bundle.factors, bundle.squared, free_intercept
    state = coefficients, intercepts
    share = constant_share(design, bundle.costs.max() * bundle.factors.max() if bundle.squared else math.inf)
    primal, dual = bounds = np.empty((2, count))
    each = _TALL_PASSES_PER_PROBLEM if is_tall(design) else _PASSES_PER_PROBLEM
    most_passes = min(each * max(count, _FEWEST_PROBLEMS), (budget.steps + 1) // 2)
    if budget.late():
        most_passes = 0
        if design.constant and not start:  # without a model, a class loses to those that claim a row
            intercepts[:count] = -1 / design.constant
    # One more sweep costs a bundle little, so a squared loss too gets the stricter tolerance.
    passes, tolerance = 0, VIOLATION_SHARE * KINK_SHARE * budget.tol
    while True:
        made, violation, goal = 0.0, math.inf, max(tolerance, _LEAST_VIOLATION)
        with until(budget.deadline):
            effort = goal, most_passes - passes, budget.seed + passes
            made, violation = design.core.linear_descend_bundle(
                *problems, *state, design.norms, share, *effort
            )
        passes += math.ceil(made)
        design.core.linear_measure_bundle(*problems, *state, weights, bounds)
        converged = primal - dual <= budget.tol * primal
        if converged.all() or not violation <= tolerance or tolerance < goal or budget.late():
            break
        tolerance = TIGHTENING * violation
    beta: Any = coefficients.T
    dual = np.clip(dual, 0, primal)
    found = [Bounds(weights[c], budget.tol, primal[c], dual[c], passes, beta[c]) for c in range(count)]
    return found, violation <= VIOLATION_SHARE * budget.tol
