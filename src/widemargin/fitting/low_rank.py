"""Fits classifiers and regressions whose ``w`` is confined to the span of some of the training points."""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.fitting.calibration import N_FOLDS, Calibrator
from widemargin.fitting.fitter import HELD_OUT_GAP
from widemargin.fitting.kernel import KernelFitter
from widemargin.native.deadline import until
from widemargin.native.resources import cache_bytes, require_memory
from widemargin.problems.budget import Budget
from widemargin.problems.losses import BoxLoss, hinge, insensitive
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import Reduction
from widemargin.problems.solution import Entries, HeldOut, Solution
from widemargin.solvers.formulations.classes import in_slots
from widemargin.solvers.primal.low_rank.stages import LowRankProblems, StagedFit

#: For each pair of basis points: the whitening in two precisions, the Hessian and its factors.
BYTES_PER_BASIS_PAIR = 48
# For each class and basis point: the gradients and scores of the sample that chooses the basis.
_BYTES_PER_COEFFICIENT = 400
# Sigmoids are fitted to a sample with about this many scores, since more would not move them.
_CALIBRATION_SCORES = 100_000
_FEWEST_CALIBRATION_ROWS_PER_CLASS = 100
# With this many rows for each basis point, training scores are as good as held-out ones, so no folds are run.
_ROWS_PER_POINT_WITHOUT_FOLDS = 50


class LowRankFitter(KernelFitter):
    """``components`` is the size of the basis. Many classes go one against the rest, on the same points."""

    def __init__(self, X: Matrix, kernel: Any, tol: float, components: int, **options: Any) -> None:
        super().__init__(X, kernel, tol, **options)
        self.components, self.cache_size = min(components, self.engine.n_points), options["cache_size"]

    def solve(
        self,
        problem: Problem,
        budget: Budget,
        start: Solution | None = None,
        calibrator: Calibrator | None = None,
    ) -> Solution:
        rng, size = np.random.default_rng(budget.seed), self.components
        order = rng.permutation(problem.rows)
        problems, offset = (
            _regression(problem, order) if problem.classes is None else (_classes(problem, order), 0.0)
        )
        needed = size * (BYTES_PER_BASIS_PAIR * size + _BYTES_PER_COEFFICIENT * problems.count)
        require_memory(needed, f"A basis of {size:,} points", "Lower n_components.")
        memory = cache_bytes(self.cache_size, most_useful=256.0 * self.engine.n_points * size)
        staged = StagedFit(self.engine, problems, budget, memory, rng)
        staged.run(size)
        if problem.classes is None:
            return _solution(staged, 1.0, offset)
        # A pair's problem is positive for its first class, but a model of two classes for the second.
        sign = -1.0 if len(problem.classes) == 2 else 1.0
        solution = in_slots(problem.reduction, _solution(staged, sign, 0.0))
        return _with_held_out(solution, staged, problem, calibrator, sign) if calibrator else solution


def _classes(problem: Problem, order: Indices) -> LowRankProblems:
    reduction = problem.reduction

    def loss(index: int, points: Indices) -> BoxLoss:
        positive = reduction.labels[points] == reduction.sides[index, 0]
        return hinge(np.where(positive, np.int8(1), np.int8(-1)), problem.C * reduction.weights[points])

    order = _each_class_first(order, reduction)
    return LowRankProblems(len(reduction.sides), loss, order, N_FOLDS * len(reduction.present))


def _regression(problem: Problem, order: Indices) -> tuple[LowRankProblems, float]:
    """And the targets' offset, which the intercept takes lest it cost the dual objective its digits."""
    y, given = problem.y, problem.y[problem.rows]
    offset = float(np.median(given))
    unit = float(np.abs(given - offset).mean())
    if (
        np.ptp(given) <= 2 * problem.epsilon
    ):  # a constant has no loss, and no relative gap could show it optimal
        offset, unit = (given.min() + given.max()) / 2, 1.0
        y = np.full(len(y), offset)

    def loss(index: int, points: Indices) -> BoxLoss:
        return insensitive(y[points] - offset, problem.C * problem.weights[points], problem.epsilon)

    return LowRankProblems(1, loss, order, unit=unit), offset


def _each_class_first(order: Indices, reduction: Reduction) -> Indices:
    """Moves a point of each class to the front, so that every sample has all the classes."""
    positions = np.full(reduction.n_classes, len(order))
    np.minimum.at(positions, reduction.labels[order], np.arange(len(order)))
    positions = positions[reduction.present]
    return np.concatenate([order[positions], np.delete(order, positions)])


def _solution(staged: StagedFit, sign: float, offset: float) -> Solution:
    """Every function has a coefficient for every basis point."""
    weights, solutions, order = sign * staged.weights, staged.solutions, np.argsort(staged.basis.points)
    functions, points = (
        np.arange(len(weights)).repeat(len(order)),
        np.tile(staged.basis.points[order], len(weights)),
    )
    return Solution(
        Entries(functions, points, staged.basis.coefficients(weights)[:, order].ravel()),
        intercepts=weights[:, -1] + offset,
        norm=np.square(weights[:, :-1]).sum(axis=1),
        primal=np.array([solution.primal for solution in solutions]),
        dual=np.array([solution.dual for solution in solutions]),
        outcome=np.array([solution.outcome for solution in solutions], dtype=np.int8),
        steps=np.array([solution.steps for solution in solutions]),
        history=np.reshape(staged.history, (-1, 3)),
    )


def _with_held_out(
    solution: Solution, staged: StagedFit, problem: Problem, calibrator: Calibrator, sign: float
) -> Solution:
    """Of a sample of the rows."""
    problems, budget = staged.problems, staged.budget
    size = _CALIBRATION_SCORES // problems.count if not budget.late() else 0
    points = np.sort(problems.order[: max(size, _FEWEST_CALIBRATION_ROWS_PER_CLASS * len(problem.present))])
    scores = staged.basis.scores(staged.engine, staged.weights, points)
    finished = len(problems.order) >= _ROWS_PER_POINT_WITHOUT_FOLDS * len(staged.basis)
    if not finished and staged.rows is not None:
        with until(budget.deadline):
            folds = calibrator.folds(problem.on(points))
            for fold in range(folds.max() + 1):
                scores[:, folds == fold] = _held_out_scores(staged, points[folds == fold])
            finished = True
    table = np.zeros((len(solution.intercepts), len(points)))
    table[problem.reduction.slots] = sign * scores
    return replace(solution if finished else solution.out_of_time(), held_out=HeldOut(points, table))


def _held_out_scores(staged: StagedFit, held_out: Indices) -> Floats:
    """Each problem's scores at some points, when it is solved again in the same basis without them."""
    assert staged.rows is not None
    points, weights = staged.rows.points, []
    kept = ~np.isin(points, held_out)
    for problem in range(staged.problems.count):
        loss = staged.problems.loss(problem, points)
        weights.append(staged.refit(problem, replace(loss, C=loss.C * kept), HELD_OUT_GAP))
    return staged.basis.scores(staged.engine, np.array(weights), held_out)
