"""A low-rank fit, in stages of more and more rows and basis points.

Each stage starts from the last one's model, whose gradient also chooses the new basis points. So the costly
last stage takes few steps, and a fit that is stopped at any time has the model of a smaller problem.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import Basis
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.labelled_losses import (
    box_loss_of,
    level_of_flat_targets,
)
from widemargin.problems.losses import BoxLoss
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.primal.low_rank.basis import draw_candidates, extend_basis
from widemargin.solvers.primal.low_rank.iterate import NystromIterate
from widemargin.solvers.primal.low_rank.parts import huber
from widemargin.solvers.primal.low_rank.rows import Rows, rows_for
from widemargin.solvers.threads import serial_blas

# Each stage has this many times the basis points of the last, whose model is then still a good start.
_BASIS_GROWTH = 3
# Once the basis is whole, each stage has this many times the rows, so the earlier ones cost little in all.
_ROW_GROWTH = 8
# A stage has this many rows for each basis point that it chooses. Fewer make the greedy choice overfit.
_ROWS_PER_BASIS_POINT = 16
# No time limit stops the start of the first stage, so it has at most about these many points and rows.
_FIRST_BASIS, _FIRST_ROWS = 100, 5000
# Stages before the last only provide a start, so they stop at this gap, or after this many steps.
_ROUGH_TOL, _ROUGH_STEPS = 0.1, 100
# A stage begins with this many times the smoothing that the last ended with, since its optimum has moved.
_WIDENING = 4.0
# Features are worth storing, and not computing again in each pass, for more problems than this.
_MOST_UNSTORED_PROBLEMS = 2
# They also are with fewer rows than this for each basis point, since most rows then enter the Hessians.
_STORED_ROWS_PER_BASIS_POINT = 10
# The error of float32 kernel values is estimated on this many rows.
_PROBED_ROWS = 64
# Every stage has at least this many rows for each class, since fewer say little of where a class lies.
_FEWEST_ROWS_PER_CLASS = 5


class Stage(NamedTuple):
    rows: int
    components: int


def plan_stages(rows: int, components: int, fewest_rows: int) -> list[Stage]:
    """The last stage is the whole fit."""
    stages = [Stage(rows, min(components, rows))]

    def sample_for(components: int) -> int:
        return min(rows, max(_ROWS_PER_BASIS_POINT * components, fewest_rows, _FIRST_ROWS // _ROW_GROWTH))

    while stages[-1].rows // _ROW_GROWTH >= 1.5 * sample_for(components):
        stages.append(Stage(stages[-1].rows // _ROW_GROWTH, components))
    first_basis = _FIRST_BASIS if components >= rows else min(_FIRST_BASIS, max(components - 1, 1))
    while (last := stages[-1]).components > first_basis or last.rows > max(_FIRST_ROWS, fewest_rows):
        stages.append(Stage(sample_for(last.components), -(-last.components // _BASIS_GROWTH)))
    return stages[::-1]


def solve_low_rank(
    engine: Engine, problem: Problem, budget: Budget, components: int, memory: float
) -> Solution:
    """Only the classes that take part get functions. `Solution.resume` is the `StagedFit`."""
    staged = StagedFit(engine, problem, budget, memory)
    staged.run(components)
    basis, weights, order = staged.basis, staged.weights, np.argsort(staged.basis.points)
    functions, points = np.arange(len(weights)).repeat(len(order)), np.tile(basis.points[order], len(weights))
    solution = solution_from(staged.bounds, weights, 1.0, budget)
    return replace(
        solution,
        weights=Entries(functions, points, basis.coefficients(weights)[:, order].ravel()),
        intercepts=solution.intercepts + staged.offset,
        outcome=np.where(solution.dual > -np.inf, solution.outcome, np.int8(Outcome.UNMEASURED)),
        history=np.reshape(staged.history, (-1, 3)),
        resume=staged,
    )


def _each_class_first(order: Indices, problem: Problem) -> Indices:
    """Moves a point of each class to the front, so that every sample has all the classes."""
    positions = np.full(len(problem.classes), len(order))
    np.minimum.at(positions, problem.y[order], np.arange(len(order)))
    positions = positions[problem.present]
    return np.concatenate([order[positions], np.delete(order, positions)])


class StagedFit:
    """``basis`` and ``bounds`` are the model so far. ``rows`` is set once the last stage has begun.

    ``order`` has the points that take part, shuffled, and each stage takes the first of them. ``unit`` is the
    typical size of a score, and each problem has the width of its last smoothing in ``widths``.
    """

    def __init__(self, engine: Engine, problem: Problem, budget: Budget, memory: float) -> None:
        self.engine, self.problem, self.budget, self.memory = engine, problem, budget, memory
        self.rng = np.random.default_rng(budget.seed)
        self.order, self.classes, self.offset, self.unit = self.rng.permutation(problem.rows), [0], 0.0, 1.0
        if problem.classes is not None:
            self.order = _each_class_first(self.order, problem)
            self.classes = problem.present[len(problem.classes) == 2 :].tolist()
        elif (level := level_of_flat_targets(problem)) is not None:
            self.offset, self.problem = level, replace(problem, y=np.broadcast_to(level, len(problem.y)))
        else:  # the intercept takes the targets' offset, which would cost the dual objective its digits
            self.offset = float(np.median(given := problem.y[problem.rows]))
            self.unit = float(np.abs(given - self.offset).mean())
        self.basis, self.widths = Basis(), np.full(len(self.classes), self.unit)
        self._restart(np.zeros((len(self.classes), 1)))
        self.rows: Rows | None = None
        self.history: list[tuple[float, float, float]] = []

    @property
    def weights(self) -> Floats:
        return np.array([each.weights for each in self.bounds])

    def run(self, components: int) -> None:
        fewest = 1 if self.problem.classes is None else _FEWEST_ROWS_PER_CLASS * len(self.problem.present)
        stages = plan_stages(len(self.order), components, fewest)
        costs = np.cumsum([0] + [stage.rows * stage.components for stage in stages])
        with serial_blas(), np.errstate(all="ignore"):
            self._grow_basis(stages[0].components, self._sample(stages[0].rows))
            self._start_by_least_squares(self._sample(stages[0].rows))
            with until(time.perf_counter() + self.budget.seconds_left()):
                for index, stage in enumerate(stages):
                    if index and stage.components > stages[index - 1].components:
                        self._grow_basis(stage.components, self._sample(stages[index - 1].rows))
                    self._solve_stage(stage, index == len(stages) - 1, costs[index : index + 2] / costs[-1])
        if self.rows is None:
            # The bounds are only a sample's, and there may be points that there was no time to give weights.
            size = np.flatnonzero(self.weights[:, :-1].any(axis=0)).max(initial=-1) + 1
            self.basis = Basis(self.basis.points[:size], self.basis.whitening[:size, :size])
            self._restart(np.delete(self.weights, np.s_[size:-1], axis=1))

    def held_out_scores(self, held_out: Indices, tol: float) -> Floats:
        """Each problem's scores at some points, when the last stage is solved again without them."""
        assert self.rows is not None
        kept, weights = ~np.isin(self.rows.points, held_out), self.weights
        for index, width in enumerate(self._wider()):
            loss, bounds = self._loss(index, self.rows.points), Bounds(weights[index], tol)
            iterate = NystromIterate(self.rows, replace(loss, C=loss.C * kept), bounds, width, lambda _: None)
            with serial_blas(), np.errstate(all="ignore"):
                self.rows.surviving(partial(iterate.solve, self.budget.steps))
            weights[index] = bounds.weights
        return self.basis.scores(self.engine, weights, held_out)

    def _loss(self, index: int, points: Indices) -> BoxLoss:
        loss = box_loss_of(self.problem, self.classes[index], points, np.int8)
        return replace(loss, targets=loss.targets - self.offset) if self.offset else loss

    def _sample(self, size: int) -> Indices:
        return np.sort(self.order[:size])

    def _wider(self) -> Floats:
        return np.asarray(np.minimum(_WIDENING * self.widths, self.unit))

    def _restart(self, weights: Floats, tol: float = 0.0) -> None:
        """From these weights, of which nothing is proved."""
        self.bounds = [Bounds(own, tol) for own in weights]

    def _grow_basis(self, size: int, points: Indices) -> None:
        """Adds the points that best span the gradient of the loss on ``points``."""
        scores = self.basis.scores(self.engine, self.weights, points)
        gradients = np.empty_like(scores)
        for problem, last_width in enumerate(self.widths):
            loss, width = huber(self._loss(problem, points), last_width)
            shares = replace(loss, C=np.ones(1)).coefficients(scores[problem], np.zeros(1), 1 / width)
            gradients[problem] = loss.C * shares
        # The intercept takes the mean. Each problem gets an equal say, so that a rare class has points too.
        gradients -= gradients.mean(axis=1, keepdims=True)
        gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), np.finfo(float).tiny)
        fresh = ~np.isin(points, self.basis.points)
        sizes, wanted = np.square(gradients[:, fresh]).sum(axis=0), size - len(self.basis)
        candidates = draw_candidates(points[fresh], sizes, wanted, size, self.memory, self.rng)
        basis = extend_basis(self.engine, self.basis, size, candidates, (points, gradients), self.memory)
        self._restart(np.insert(self.weights, [-1] * (len(basis) - len(self.basis)), 0.0, axis=1))
        self.basis = basis

    def _start_by_least_squares(self, points: Indices) -> None:
        """Ridge regression on the targets. One factor serves all problems, so each has a model at once."""
        features = self.basis.features(self.engine, points)
        costs = self._loss(0, points).C / self.unit
        targets = np.array([self._loss(problem, points).targets for problem in range(len(self.classes))])
        hessian = (features * costs) @ features.T + np.diag(np.r_[np.ones(len(self.basis)), 0])
        if not np.isfinite(hessian).all():
            raise ValueError("C times the kernel's values overflows float64. Scale the features, or lower C.")
        scales = 1 / np.sqrt(hessian.diagonal())[:, None]
        solved = (
            scales * linalg.lstsq(scales * hessian * scales.T, scales * features @ (targets * costs).T)[0]
        )
        self._restart(solved.T.copy())

    def _solve_stage(self, stage: Stage, last: bool, shares: Floats) -> None:
        """``shares`` are those of the whole fit that are done before the stage, and after it."""
        points, budget, count = self._sample(stage.rows), self.budget, len(self.classes)
        tol = budget.tol if last else max(budget.tol, _ROUGH_TOL)
        steps = budget.steps if last else min(budget.steps, _ROUGH_STEPS)
        if self.engine.float32 and not self._suits_float32(points, tol):
            self.engine.refine()
        few_rows = len(points) < _STORED_ROWS_PER_BASIS_POINT * len(self.basis)
        store = self.engine.strategy.caches or count > _MOST_UNSTORED_PROBLEMS or few_rows
        make_rows = partial(rows_for, self.engine, self.basis, points, self.memory, store, budget)
        rows = make_rows()
        self._restart(self.weights, tol)
        self.widths = self._wider()
        for problem in range(count):
            self.rows = rows if last else None
            report = partial(self._report, np.interp([problem, problem + 1], [0, count], shares), tol)
            self._solve(rows, problem, steps, report)
            stalled = not self.bounds[problem].converged and self.bounds[problem].steps < steps
            if last and stalled and self.engine.float32:
                self.engine.refine()
                self.rows = rows = make_rows()
                self._solve(rows, problem, steps, report)

    def _solve(self, rows: Rows, problem: int, steps: int, report: Callable[[Bounds], None]) -> None:
        loss = self._loss(problem, rows.points)
        iterate = NystromIterate(rows, loss, self.bounds[problem], self.widths[problem], report)
        rows.surviving(partial(iterate.solve, steps))
        self.widths[problem] = 1 / iterate.sigma

    def _suits_float32(self, points: Indices, tol: float) -> bool:
        """Whether float32 kernel values can prove a gap of ``tol``. Whitening magnifies their rounding.

        An error ``e`` in each row's features moves ``Σ β φ`` by ``e ‖β‖``, and ``‖β‖² ≤ C × primal``.
        """
        probed = points[:: len(points) // _PROBED_ROWS + 1]
        errors = self.basis.features(self.engine, probed) - self.basis.features(
            self.engine, probed, exact=True
        )
        costs = self._loss(0, points).C
        error = np.square(errors).sum(axis=0).mean() * costs.max() / self.unit
        return bool(error <= tol / 10 * min(1, tol * len(self.basis)))

    def _report(self, shares: Floats, tol: float, bounds: Bounds) -> None:
        gap = max(1 - bounds.dual / bounds.primal, tol) if bounds.primal else tol
        if self.rows is not None:
            self.history.append((self.budget.elapsed(), gap, bounds.dual))
        if self.budget.report:
            done = math.log(gap) / math.log(tol) if tol < gap else 1.0
            self.budget.report(float(np.interp(done, [0, 1], shares)), gap)
