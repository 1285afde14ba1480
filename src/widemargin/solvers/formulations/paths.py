"""Cross-validation along a path of ``C``, with every fold of every problem in one batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin.engines.base import Engine
from widemargin.engines.qps import Blocks, QPBatch
from widemargin.models.rules import NEVER
from widemargin.native.resources import require_memory
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import Batch
from widemargin.problems.solution import FoldScores
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.duplicates import Duplicates
from widemargin.solvers.formulations.folds import Folded, carried_over, formulation_of, scores_at
from widemargin.solvers.formulations.margins import Margin, SoftMargin
from widemargin.solvers.formulations.regression import centred_targets
from widemargin.solvers.formulations.tubes import Tube, target_batches

# Where more than this share of the support vectors are at their bound, the next start scales them with C.
_BOUNDED_SHARE_TO_SCALE = 0.8
# Problems that no larger C will change are left out, once the others are under this share.
_MOST_SHARE_STILL_CHANGING = 0.85
# For each variable of each problem of each fold: its place, label, weight and held-out scores.
_BYTES_PER_VARIABLE = 64.0


@dataclass(frozen=True, eq=False)
class FoldModel:
    """Some of a fold's functions, and their scores at the held-out points that are among their variables."""

    functions: Indices  # which problem each is
    coefficients: Matrix  # sparse: a row for each function, a column for each point
    intercepts: Floats
    problems: Indices
    points: Indices
    scores: Floats
    y: Floats
    converged: bool

    @staticmethod
    def join(parts: Sequence["FoldModel"]) -> "FoldModel":
        """With the functions in the order of their problems."""
        if len(parts) == 1:
            return parts[0]
        names = "functions", "intercepts", "problems", "points", "scores", "y"
        functions, intercepts, problems, points, scores, y = (
            np.concatenate([getattr(part, name) for part in parts]) for name in names
        )
        order = np.argsort(functions)
        coefficients = sparse.vstack([part.coefficients for part in parts], format="csr")[order]
        converged = all(part.converged for part in parts)
        return FoldModel(
            functions[order], coefficients, intercepts[order], problems, points, scores, y, converged
        )

    def only(self, chosen: Flags) -> "FoldModel":
        rows, kept = np.flatnonzero(chosen), chosen[np.searchsorted(self.functions, self.problems)]
        held_out = self.problems[kept], self.points[kept], self.scores[kept], self.y[kept]
        functions, coefficients = self.functions[rows], self.coefficients[rows]
        return FoldModel(functions, coefficients, self.intercepts[rows], *held_out, self.converged)


class Path:
    """Some problems under all folds. ``tests`` has a row of flags for each fold's held-out points."""

    def __init__(self, folded: Folded, tests: Flags) -> None:
        self._folded, self._tests, batch = folded, tests, folded.batch
        problems, points = batch.segments.spread(batch.problems), batch.segments.points
        # For each fold: its held-out variables, and their problems, points and labels.
        held_out = (np.flatnonzero(test[points]) for test in tests)
        self._held_out = [(at, problems[at], points[at], batch.y[at]) for at in held_out]
        self._start: dict[float, Floats] = {}  # a first point, for the next path that starts at its C

    def follow(
        self, margins: Sequence[SoftMargin | Tube], engine: Engine, budget: Budget
    ) -> Iterator[list[list[FoldModel]] | None]:
        """For each margin, in order of rising ``C``: parts, each with a model for each fold.

        None means the same as the last. The path ends early if time runs out.
        """
        path, qps = self, self._folded.qps(margins[0])
        point = minimise(qps, engine, budget, self._start.pop(margins[0].C, None))
        if budget.late() or not point.has_gradient():
            return
        support = np.flatnonzero(point.beta != 0)
        # In regression, coefficients that are mostly bounded change little with the kernel or the tube.
        at_bound = np.count_nonzero(_bounded(qps, point.beta)) if isinstance(margins[0], Tube) else 0
        if at_bound > _BOUNDED_SHARE_TO_SCALE * len(support):
            self._start = {margins[0].C: point.beta.copy()}
        models = self._models(margins[0], qps, point, support)
        final: list[list[FoldModel]] = []
        yield [models]
        for before, margin in pairwise(margins):
            n_folds, n_support = len(self._tests), np.diff(support.searchsorted(qps.segments.offsets))
            bounded = _bounded(qps, point.beta)
            n_bounded = qps.segments.count(bounded)
            # Unless the loss is squared, C acts only through coefficients at their bound.
            changes = (qps.diagonal is not None) | (n_bounded > 0) | (point.outcome != Outcome.CONVERGED)
            changing = changes.reshape(n_folds, -1).any(axis=0)
            if not changing.any():
                yield None
                continue
            growth = np.where(n_bounded > _BOUNDED_SHARE_TO_SCALE * n_support, margin.C / before.C, 1.0)
            beta, gradient = point.beta, point.gradient()
            if qps.diagonal is not None:
                beta, gradient = carried_over(qps, point, path._folded.qps(margin))
            if changing.mean() < _MOST_SHARE_STILL_CHANGING:
                final.append([model.only(~changing) for model in models])
                path = Path(replace(path._folded, batch=path._folded.batch.only(changing)), self._tests)
                kept = np.tile(changing, n_folds)
                at = qps.segments.spread(kept)
                beta, gradient, bounded, growth = beta[at], gradient[at], bounded[at], growth[kept]
            qps = path._folded.qps(margin)
            if (growth > 1).any():
                _grow(qps, beta, gradient, bounded, growth)
            point = minimise(qps, engine, budget, beta, (beta, gradient))
            if budget.late() or not point.has_gradient():
                return
            support = np.flatnonzero(point.beta != 0)
            models = path._models(margin, qps, point, support)
            yield [*final, models]

    def _models(self, margin: Margin, qps: QPBatch, point: DualPoint, support: Indices) -> list[FoldModel]:
        batch, models = self._folded.batch, []
        count, size = len(batch.segments), len(batch.y)
        starts = support.searchsorted(qps.segments.offsets)
        for fold, (variables, problems, held_out, y) in enumerate(self._held_out):
            own = slice(fold * count, (fold + 1) * count)
            offsets = starts[own.start : own.stop + 1]
            nonzero = support[offsets[0] : offsets[-1]]
            parts = point.beta[nonzero], qps.segments.points[nonzero], offsets - offsets[0]
            coefficients = sparse.csr_array(parts, shape=(count, self._folded.weights.shape[1]))
            scores = scores_at(margin, qps, point, fold * size + variables)
            converged = bool((point.outcome[own] == Outcome.CONVERGED).all())
            functions = batch.problems, coefficients, point.multipliers[own, 0]
            models.append(FoldModel(*functions, problems, held_out, scores, y, converged))
        return models


def _bounded(qps: QPBatch, beta: Floats) -> Flags:
    return np.asarray((beta != 0) & ((beta == qps.upper) | (beta == qps.lower)))


def _grow(qps: QPBatch, beta: Floats, gradient: Floats, bounded: Flags, growth: Floats) -> None:
    """Scale each QP's ``β``, and its gradient with it."""
    factor = qps.segments.spread(growth)
    beta *= factor
    gradient += qps.linear
    gradient *= factor
    gradient -= qps.linear
    # Rounding must not take a coefficient off its bound.
    np.add(qps.lower, qps.upper, out=beta, where=bounded & (factor > 1))


class FoldPaths:
    """The paths of the problems of ``whole``, whose ``folds`` have other weights and hold out ``tests``."""

    def __init__(
        self, whole: Problem, folds: Sequence[Problem], tests: Sequence[Indices], engine: Engine
    ) -> None:
        self._whole, self._engine, self._tests = whole, engine, tests
        self._weights, n = np.array([fold.row_weights for fold in folds]), len(whole.weights)
        if whole.classes is None:
            targets, self._offsets = centred_targets(whole)
            self._batches = partial(target_batches, targets, Blocks.single(np.arange(n)))
            variables = 2 * len(targets)
        else:
            self._reduction, self._seen = whole.reduction, [fold.present for fold in folds]
            self._merge_duplicates()
            self._batches = self._reduction.batches  # type: ignore[assignment]
            variables = self._reduction.n_classes - self._reduction.pairwise
        size = _BYTES_PER_VARIABLE * self._weights.size * variables
        require_memory(size, f"A search of {len(folds)} folds", "Use fewer folds, or a sample.")
        self._held_out = np.zeros(self._weights.shape, dtype=bool)
        for row, test in zip(self._held_out, self._tests, strict=True):
            row[test] = True
        # The folds that were last asked for, their paths so far, and the batches that have none yet.
        self._folds: list[int] = []
        self._paths: list[Path] = []
        self._waiting: Iterator[Batch] = iter(())

    def _merge_duplicates(self) -> None:
        """Equal rows become the first of them, in training and among the held-out rows."""
        if duplicates := Duplicates.find(self._reduction, self._engine):
            first = np.arange(self._weights.shape[1])
            first[duplicates.points] = duplicates.first
            self._weights = np.array([np.bincount(first, row, len(row)) for row in self._weights])
            self._reduction, self._tests = duplicates.merged(), [first[test] for test in self._tests]

    def _each_path(self, folds: list[int]) -> Iterator[Path]:
        """Each is built when it is first reached, since there may be time for few."""
        if folds != self._folds:
            self._folds, self._paths, self._waiting = folds, [], self._batches(len(folds))
        yield from self._paths
        for batch in self._waiting:
            self._paths.append(Path(Folded(batch, self._weights[folds]), self._held_out[folds]))
            yield self._paths[-1]

    def follow(
        self, changes: list[dict[str, Any]], folds: list[int], budget: Budget
    ) -> Iterator[list[FoldScores] | None]:
        """As `FollowPath`."""
        problems = (replace(self._whole, **change) for change in changes)
        margins: list[Any] = list(map(formulation_of, problems))
        budget = replace(budget, certify=False, again=True, report=None)
        by_path: list[Iterable[list[list[FoldModel]] | None]] = []
        for path in self._each_path(folds):
            # Only one path's solver is held at a time. The last is followed as its models are asked for.
            by_path[-1:] = map(list, by_path[-1:])
            if budget.late():
                return
            by_path.append(path.follow(margins, self._engine, budget))
        latest: list[list[list[FoldModel]]] = [[]] * len(by_path)
        for step in zip(*by_path, strict=False):
            latest = [new or old for new, old in zip(step, latest, strict=True)]
            by_fold = zip(*chain.from_iterable(latest), strict=True)
            yield list(map(self._of_fold, folds, map(FoldModel.join, by_fold))) if any(step) else None

    def _of_fold(self, fold: int, model: FoldModel) -> FoldScores:
        return FoldScores(model.converged, partial(self._scores, fold, model), self._winners(fold, model))

    def _winners(self, fold: int, model: FoldModel) -> Indices | None:
        """The class of each held-out row that wins all the pairs of its own, and −1 for the few others.

        The solver has kept the scores of those pairs, so only the others need kernel values.
        """
        if self._whole.classes is None or not self._reduction.pairwise:
            return None
        labels, rows = self._reduction.labels, self._tests[fold]
        wins = np.bincount(model.points[(model.scores > 0) == (model.y > 0)], minlength=len(labels))
        return np.where(wins[rows] == len(self._reduction.present) - 1, labels[rows], -1)

    def _scores(self, fold: int, model: FoldModel, positions: Indices) -> Floats:
        """Of some of a fold's held-out rows, as a model of the whole problem would give them."""
        rows = self._tests[fold][positions]
        if self._whole.classes is None:
            return self._kept(model)[:, rows] + self._offsets[:, None]
        reduction = self._reduction
        if reduction.pairwise and len(reduction.present) > 2:
            scores = self._computed(model, rows)
        elif (unknown := np.isnan((scores := self._kept(model)[:, rows])[0])).any():
            scores[:, unknown] = self._computed(model, rows[unknown])
        if not reduction.pairwise:
            # A class that this fold never saw has no positive coefficient, and must not win.
            scores[~np.isin(reduction.present, self._seen[fold])] = NEVER
        if len(reduction.present) < reduction.n_classes:
            scores, found = np.tile(reduction.absent_scores()[:, None], len(rows)), scores
            scores[reduction.slots] = found
        return -scores if reduction.n_classes == 2 else scores

    def _kept(self, model: FoldModel) -> Floats:
        """A row for each function, with the scores that the solver kept, and NaN at the other points."""
        scores = np.full(model.coefficients.shape, np.nan)
        scores[model.problems, model.points] = model.scores
        return scores

    def _computed(self, model: FoldModel, rows: Indices) -> Floats:
        matrix, points = model.coefficients, self._reduction.blocks.points
        used = np.zeros(matrix.shape[1], dtype=bool)
        used[matrix.indices] = True
        # By class, so that neighbours serve the same few functions.
        columns = points[used[points]]
        place = np.empty(len(used), dtype=np.int64)
        place[columns] = np.arange(len(columns))
        compact = sparse.csr_array(
            (matrix.data, place[matrix.indices], matrix.indptr), (matrix.shape[0], len(columns))
        )
        return self._engine.product(columns, compact, rows) + model.intercepts[:, None]
