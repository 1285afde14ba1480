"""Folds that have labels of their own, or rows of their own, as one batch of QPs.

A search's folds share their classes' blocks of points (`paths`). Here every QP has all the rows of one table,
in their order, and those outside its fold or its pair of classes have no weight. So each fold may have other
labels, as in a permutation test, and the gradient holds every held-out score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, pieces
from widemargin.engines.base import Engine
from widemargin.engines.qps import Blocks, Segments, offsets_of, runs
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import NEVER
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.folds import formulation_of, scores_at

#: About what the solver and its callers hold for each row of each QP. In regression a row has two variables.
BYTES_PER_ROW = 300
# The QPs of a batch have about this many rows in all. More would not be quicker, and would take more memory.
_ROWS_IN_A_BATCH = 1 << 17


def count_functions(problem: Problem) -> int:
    return problem.y.size // len(problem.y) if problem.classes is None else len(_sides(problem))


def _sides(problem: Problem) -> Indices:
    """Each function's positive class, and for a pair the negative one too."""
    if (k := len(problem.classes)) == 2:
        return np.array([[1, 0]])
    return class_pairs(k) if problem.scheme == "ovo" else np.arange(k)[:, None]


def targets_and_weights(
    problem: Problem, y: Floats, weights: Floats, functions: slice = slice(None)
) -> tuple[Floats, Floats]:
    """From each fold's ``y`` and weights to arrays of shape (folds, functions, rows). Classes become ±1."""
    if problem.classes is None:
        targets = y.reshape(*weights.shape, -1).swapaxes(1, 2)[:, functions]
        return targets, np.broadcast_to(weights[:, None], targets.shape)
    members = y[:, None, None] == _sides(problem)[functions, :, None]
    inside = members.any(axis=2) | (members.shape[2] == 1)
    return np.where(members[:, :, 0], 1.0, -1.0), weights[:, None] * inside


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Solves QPs with the loss and ``C`` of ``problem``, on ``tables``: blocks of points of equal size."""

    problem: Problem
    tables: Blocks
    engine: Engine
    budget: Budget

    def scores(
        self,
        tables: Indices,
        targets: Floats,
        weights: Floats,
        wanted: tuple[Indices, Indices],
        near: tuple[Floats, Floats] | None = None,
    ) -> tuple[Floats, Flags]:
        """The scores of the ``wanted`` QPs at the wanted rows, and whether each QP converged.

        Each QP has a table, and a row of ``targets`` and ``weights``. ``near`` is a ``β`` to start them all
        from, and its ``Kβ``.
        """
        problem, margin, count = self.problem, formulation_of(self.problem), len(tables)
        copies, offsets = 1, np.zeros(count)
        if problem.classes is None:
            copies, offsets = 2, targets[np.arange(count), weights.argmax(axis=1)] * problem.intercept
        segments = Segments.of(self.tables, tables.repeat(copies).reshape(count, copies))
        y = np.tile(targets - offsets[:, None], copies).ravel()
        qps, start, known = margin.qps(segments, y, np.tile(weights, copies).ravel()), None, None
        if near:
            beta, values = near
            start = np.tile(np.r_[beta.clip(min=0), beta.clip(max=0)] if copies == 2 else beta, count)
            gradient = np.tile(values, count * copies) - qps.linear
            known = start, gradient if qps.diagonal is None else gradient + qps.diagonal * start
        budget = replace(self.budget, certify=False, again=True, report=None)
        point, (owners, rows) = minimise(qps, self.engine, budget, start, known), wanted
        if not point.has_gradient():
            return np.full(owners.shape, np.nan), np.zeros(count, dtype=bool)
        scores = scores_at(margin, qps, point, segments.offsets[owners] + rows) + offsets[owners]
        if problem.classes is not None:
            # A class that a fold never saw must not win.
            for side, score in (-1, 1.0), (1, -1.0 if problem.scheme == "ovo" else NEVER):
                scores[(weights * targets * side).max(axis=1)[owners] <= 0] = score
        return scores, point.outcome == Outcome.CONVERGED


def solve_folds(
    folds: Sequence[Problem],
    tests: Sequence[Indices],
    tables: Indices,
    blocks: Blocks,
    engine: Engine,
    budget: Budget,
) -> tuple[Floats, Flags]:
    """As `DualFitter.side_by_side`."""
    y, weights = np.array([fold.y for fold in folds]), np.array([fold.row_weights for fold in folds])
    targets, weights = targets_and_weights(folds[0], y, weights)
    (_, functions, n), solver = targets.shape, SideBySide(folds[0], blocks, engine, budget)
    sizes, scores, converged = np.array([len(test) for test in tests]), [], []
    rows, starts = np.concatenate(tests), offsets_of(sizes)
    for part in pieces(tables.size, max(_ROWS_IN_A_BATCH // (functions * n), 1)):
        own = np.arange(part.start, part.stop) % len(folds)
        owners = functions * np.arange(len(own)).repeat(sizes[own]) + np.arange(functions)[:, None]
        found, flags = solver.scores(
            tables.ravel()[part].repeat(functions),
            targets[own].reshape(-1, n),
            weights[own].reshape(-1, n),
            (owners, rows[runs(starts[own], sizes[own])]),
        )
        scores.append(found)
        converged.append(flags.reshape(-1, functions).all(axis=1))
    return np.hstack(scores), np.concatenate(converged).reshape(tables.shape)
