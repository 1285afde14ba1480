"""Solves all the problems of a linear fit: in bundles where that pays, and what is left one by one."""

import time
from dataclasses import replace
from itertools import chain

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.design import Design
from widemargin.problems.budget import MANY_CLASSES, Budget, Outcome
from widemargin.problems.certificate import NotSeparableError
from widemargin.problems.labelled_losses import (
    level_of_flat_targets,
    loss_of,
    own_classes,
    row_costs,
    side_factors,
)
from widemargin.problems.problem import TARGET_LOSSES, Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.primal.bundles import (
    Bundle,
    after_bundle,
    bundle_spans,
    bundles_pay,
    is_tall,
    solve_bundle,
)
from widemargin.solvers.primal.objective import LinearBounds, Objective
from widemargin.solvers.primal.solver import minimise
from widemargin.solvers.threads import parallel_map

# Under a deadline every problem first gets this many iterations, so that no class is left without a model.
_ROUGH_ITERATIONS = 4
# A bundle takes about this many passes over the rows, which says whether threads are worth starting.
_BUNDLE_PASSES = 20
# Measuring an objective takes about this long for each row and function, and cannot be stopped midway.
_SECONDS_PER_SCORE = 5e-8
# The squares of the targets must fit in float64, with room for their sum.
_LARGEST_TARGET = 1e140


def solve_linear(
    design: Design,
    problem: Problem,
    budget: Budget,
    start: Solution | None = None,
    guesses: Floats | None = None,
) -> Solution:
    """``design`` has the rows that take part, and only the classes that take part get functions.

    ``start`` is a solution on the same design at another ``C`` or ``epsilon``. ``guesses`` has a row of
    weights for each function, from a fit of other rows.
    """
    if problem.loss in TARGET_LOSSES and (largest := np.abs(problem.y).max()) > _LARGEST_TARGET:
        raise ValueError(f"y holds values as large as {largest:.3g}, whose squares overflow. Scale it.")
    level = level_of_flat_targets(problem) or 0.0
    run = _Run(design, replace(problem, y=problem.y - level) if level else problem, budget, guesses)
    run.solve(start.resume if start else None)
    solution = solution_from(run.best(), run.weights, design.constant, budget)
    if level:
        solution.intercepts[:] += level
    if budget.seconds < np.inf and (unstarted := solution.dual == -np.inf).any():
        solution.outcome[unstarted] = Outcome.UNMEASURED
    # A hard margin's coefficients have no scale, so they are no start for another C.
    return solution if problem.C < np.inf else replace(solution, resume=None)


class _Run:
    """``weights`` gets a row for each function. The weights of each problem's bounds are views of it."""

    def __init__(self, design: Design, problem: Problem, budget: Budget, guesses: Floats | None) -> None:
        self.design, self.whole, self.problem, self.budget = design, problem, problem.reduced(), budget
        self.classes = own_classes(self.problem)
        self.count = 1 if problem.scheme == "joint" else len(self.classes)
        self.weights = np.empty((len(self.classes), design.width))
        self.cutoff, self.guesses = budget.cutoff(), guesses
        self._best: dict[int, Bounds] = {}

    def best(self) -> list[Bounds]:
        return [self._best.get(index) or self._constant(index) for index in range(self.count)]

    def _constant(self, index: int) -> Bounds:
        """For a problem that was never started. Its class loses to those that claim a row."""
        place = self.weights if self.problem.scheme == "joint" else self.weights[index]
        place[..., :-1], place[..., -1] = 0, -1 / (self.design.constant or np.inf)
        return Bounds(place, self.budget.tol)

    def _has_time(self, functions: int) -> bool:
        """Whether the objectives of so many functions can still be measured before the cutoff."""
        seconds = _SECONDS_PER_SCORE * functions * self.design.count
        return len(self.classes) < MANY_CLASSES or time.perf_counter() + seconds < self.cutoff

    def solve(self, starts: list[Bounds] | None) -> None:
        budget, left = self.budget, list(range(self.count))
        if (unfinished := self._solve_bundles(starts)) is None:
            if len(left) > 1 and budget.deadline < np.inf:
                self._solve_each(left, replace(budget, steps=min(_ROUGH_ITERATIONS, budget.steps)), starts)
            self._solve_each(left, budget, starts)
        elif unfinished and not budget.late():
            spent = max(self._best[index].steps for index in unfinished)
            rest = after_bundle(self.design, budget, spent, self.problem.squared)
            self._solve_each(unfinished, rest, self.best(), spent)

    def _solve_bundles(self, starts: list[Bounds] | None) -> list[int] | None:
        """Returns the problems that are not finished, or None if bundles do not suit them."""
        problem, budget = self.problem, self.budget
        hinges = problem.loss in ("hinge", "squared_hinge") and self.count > 1
        has_start_for_newton = self.guesses is not None and problem.squared and is_tall(self.design)
        if not hinges or problem.l1 or budget.dual is False or has_start_for_newton:
            return None
        costs, factors = row_costs(problem), np.array([side_factors(problem, own) for own in self.classes])
        if not bundles_pay(self.design, costs, factors, problem.squared):
            return None
        spans, free_intercept = bundle_spans(self.count), problem.constant is None

        def solve_span(position: int) -> list[int]:
            span = spans[position]
            if not self._has_time(1):
                return []
            bundle = Bundle.of(problem, self.classes[span], costs, factors[span])
            found, accurate = solve_bundle(
                self.design, bundle, free_intercept, budget, self.weights[span], starts and starts[span]
            )
            self._best.update(enumerate(found, span.start))
            return [
                index for index, each in enumerate(found, span.start) if not (accurate and each.converged)
            ]

        return list(chain.from_iterable(parallel_map(self.design, solve_span, len(spans), _BUNDLE_PASSES)))

    def _solve_each(
        self, indices: list[int], budget: Budget, starts: list[Bounds] | None, spent: int = 0
    ) -> None:
        """Keeps each result, unless the deadline has left it worse than an earlier one."""
        problem = self.problem

        def solve_one(position: int) -> None:
            index, start, guess = indices[position], None, None
            if (earlier := self._best.get(index)) and budget.late():
                return
            if not self._has_time(len(self.classes) // self.count):
                return
            loss = loss_of(problem, self.classes[index])
            if starts and np.isfinite(starts[index].primal):
                start = starts[index].weights, loss.feasible(starts[index].coefficients)
            elif self.guesses is not None:
                guess = self.guesses if problem.scheme == "joint" else self.guesses[index]
            objective = Objective(self.design, loss, problem.constant is None, problem.l1)
            found = minimise(objective, budget, start, guess)
            if found.inseparable():
                raise _not_separable(self.whole, index, found)
            if not (earlier and budget.late() and earlier.primal < found.primal):
                place = self.weights[index] if found.weights.ndim == 1 else self.weights
                place[:], steps = found.weights, spent + found.steps
                self._best[index] = Bounds(
                    place, found.tol, found.primal, found.dual, steps, found.coefficients, found.surplus
                )

        parallel_map(self.design, solve_one, len(indices))


def _not_separable(problem: Problem, failed: int, bounds: LinearBounds) -> NotSeparableError:
    sizes = np.abs(bounds.coefficients).reshape(len(problem.rows), -1).max(axis=1)
    weights = np.zeros(len(problem.weights))
    weights[problem.rows] = sizes / sizes.sum() * (2 if problem.intercept else 1)
    classes = problem.classes[problem.present]
    colliding, what = classes, f"the classes {classes.tolist()}"
    if problem.multilabel:
        colliding, what = classes[[failed]], f"the rows with label {failed} from the others"
    elif len(classes) > 2:
        colliding = problem.classes[np.unique(problem.y[weights > 0])]
        own = f"class {classes.tolist()[failed]!r} from the others"
        what = own if problem.scheme == "ovr" else f"the classes {colliding.tolist()}"
    through = "" if problem.intercept else " through the origin"
    message = (
        f"C=inf asks for a hard margin, but no plane{through} separates {what}: any margin is at most "
        f"{bounds.margin_bound:.2g}. Use a finite C, or SVC with a kernel."
    )
    return NotSeparableError(message, colliding, weights, bounds.margin_bound)
