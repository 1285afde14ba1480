"""Fits classifiers and regressions whose ``w`` is confined to the span of some of the training points."""

import time
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.fitting.classes import Calibration, lay_out_classes
from widemargin.fitting.classification import N_FOLDS
from widemargin.fitting.folds import stratified_folds
from widemargin.fitting.platt import pair_sigmoids
from widemargin.fitting.training import Fit, Training
from widemargin.native.deadline import until
from widemargin.problems.losses import BoxLoss, hinge, insensitive
from widemargin.problems.reductions import Reduction
from widemargin.solvers.formulations.machines import Machines
from widemargin.solvers.primal.low_rank.stages import LowRankProblems, StagedFit

# Sigmoids are fitted to about this many scores, from at least the second number of rows.
_CALIBRATION_SCORES, _FEWEST_CALIBRATION_ROWS = 100_000, 100
# With this many rows for each basis point, training scores are as good as held-out ones, so no folds are run.
_ROWS_WITHOUT_FOLDS = 50
# The gap to which a fold is solved.
_FOLD_TOL = 1e-2


@dataclass(frozen=True, eq=False)
class Confinement:
    """The size of the basis, the bytes that kernel values may take, and the source of the samples."""

    components: int
    memory: float
    rng: np.random.Generator


def fit_low_rank_classes(
    training: Training, reduction: Reduction, C: float, span: Confinement, calibration: Calibration | None
) -> Fit:
    """``reduction`` has one pair of classes, or each class against all."""

    def loss(problem: int, points: Indices) -> BoxLoss:
        positive = reduction.labels[points] == reduction.sides[problem, 0]
        return hinge(np.where(positive, np.int8(1), np.int8(-1)), C * reduction.weights[points])

    order = _each_class_first(span.rng.permutation(np.flatnonzero(reduction.weights)), reduction)
    problems = LowRankProblems(len(reduction.sides), loss, order, N_FOLDS * len(reduction.present))
    staged = _solve(training, problems, span)
    machines = _machines(staged)
    if not calibration:
        return lay_out_classes(training, reduction, machines)
    sigmoids, finished = _sigmoids(staged, reduction, calibration)
    fit = lay_out_classes(training, reduction, machines if finished else machines.out_of_time())
    return replace(fit, sigmoids=sigmoids)


def fit_low_rank_regression(
    training: Training, y: Floats, weights: Floats, C: float, epsilon: float, span: Confinement
) -> Fit:
    order = span.rng.permutation(np.flatnonzero(weights))
    given = y[weights > 0]
    # The intercept takes the targets' offset, which would cost the dual objective its digits.
    offset = float(np.median(given))
    unit = float(np.abs(given - offset).mean())
    if np.ptp(given) <= 2 * epsilon:  # a constant has no loss, and no relative gap could show it optimal
        offset, unit = (given.min() + given.max()) / 2, 1.0
        y = np.full(len(y), offset)

    def loss(problem: int, points: Indices) -> BoxLoss:
        return insensitive(y[points] - offset, C * weights[points], epsilon)

    machine = _machines(_solve(training, LowRankProblems(1, loss, order, unit=unit), span))
    return training.finish_single(replace(machine, intercepts=machine.intercepts + offset))


def _each_class_first(order: Indices, reduction: Reduction) -> Indices:
    """Moves a point of each class to the front, so that every sample has all the classes."""
    positions = np.full(reduction.n_classes, len(order))
    np.minimum.at(positions, reduction.labels[order], np.arange(len(order)))
    positions = positions[reduction.present]
    return np.concatenate([order[positions], np.delete(order, positions)])


def _solve(training: Training, problems: LowRankProblems, span: Confinement) -> StagedFit:
    staged = StagedFit(training.engine, problems, training.budget, span.memory, span.rng)
    staged.run(span.components)
    return staged


def _machines(staged: StagedFit) -> Machines:
    """Every function has a coefficient for every basis point."""
    weights, solutions, order = staged.weights, staged.solutions, np.argsort(staged.basis.points)
    return Machines(
        functions=np.arange(len(weights)).repeat(len(order)),
        points=np.tile(staged.basis.points[order], len(weights)),
        coefficients=staged.basis.coefficients(weights)[:, order].ravel(),
        intercepts=weights[:, -1].copy(),
        norm=np.square(weights[:, :-1]).sum(axis=1),
        primal=np.array([solution.primal for solution in solutions]),
        dual=np.array([solution.dual for solution in solutions]),
        outcome=np.array([solution.outcome for solution in solutions], dtype=np.int8),
        steps=np.array([solution.steps for solution in solutions]),
        history=np.reshape(staged.history, (-1, 3)),
    )


def _sigmoids(staged: StagedFit, reduction: Reduction, calibration: Calibration) -> tuple[Floats, bool]:
    """Platt's sigmoids on a sample of the rows, and whether there was time for the folds that they need."""
    problems, budget = staged.problems, staged.budget
    size = _CALIBRATION_SCORES // problems.count if not budget.late() else 0
    points = np.sort(problems.order[: max(size, _FEWEST_CALIBRATION_ROWS * problems.fewest_rows // N_FOLDS)])
    sample = replace(reduction, labels=reduction.labels[points], weights=reduction.weights[points])
    scores = staged.basis.scores(staged.engine, staged.weights, points)
    finished = len(problems.order) >= _ROWS_WITHOUT_FOLDS * len(staged.basis)
    if not finished and staged.rows is not None:
        with until(time.perf_counter() + budget.seconds_left()):
            folds = stratified_folds(sample.labels, sample.weights, N_FOLDS, calibration.rng)
            for fold in range(min(N_FOLDS, folds.max() + 1)):
                scores[:, folds == fold] = _held_out_scores(staged, points[folds == fold])
            finished = True
    held_out = [
        (batch, scores[batch.segments.spread(batch.problems), batch.segments.points])
        for batch in sample.batches()
    ]
    weights = calibration.weights[points]
    return np.array(pair_sigmoids(sample, held_out, weights, calibration.class_weights)), finished


def _held_out_scores(staged: StagedFit, held_out: Indices) -> Floats:
    """Each problem's scores at some points, when it is solved again in the same basis without them."""
    assert staged.rows is not None
    points, weights = staged.rows.points, []
    kept = ~np.isin(points, held_out)
    for problem in range(staged.problems.count):
        loss = staged.problems.loss(problem, points)
        weights.append(staged.refit(problem, replace(loss, C=loss.C * kept), _FOLD_TOL))
    return staged.basis.scores(staged.engine, np.array(weights), held_out)
