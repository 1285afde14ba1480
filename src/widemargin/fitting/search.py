"""Cross-validation along a path of ``C``, with every fold of every problem in one batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
from scipy import sparse

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch
from widemargin.fitting.duplicates import Duplicates
from widemargin.fitting.folds import Folded, carried_over
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.reductions import Batch, Reduction
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.margins import Margin, SoftMargin
from widemargin.solvers.formulations.tubes import Tube

# Where more than this share of the support vectors are at their bound, the next start scales them with C.
_MOSTLY_BOUNDED = 0.8
# Problems that no larger C will change are left out, once the others are under this share.
_MOST_KEPT = 0.85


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
        self._start: dict[float, Floats] = {}  # a first solution, for the next path that starts at its C

    def follow(
        self, margins: Sequence[SoftMargin | Tube], engine: Engine, budget: Budget
    ) -> Iterator[list[list[FoldModel]] | None]:
        """For each margin, in order of rising ``C``: parts, each with a model for each fold.

        None means the same as the last. The path ends early if time runs out.
        """
        path, qps = self, self._folded.qps(margins[0])
        solution = minimise(qps, engine, budget, self._start.pop(margins[0].C, None))
        if budget.late() or not solution.has_gradient():
            return
        support = np.flatnonzero(solution.beta != 0)
        # In regression, coefficients that are mostly bounded change little with the kernel or the tube.
        at_bound = np.count_nonzero(_bounded(qps, solution.beta)) if isinstance(margins[0], Tube) else 0
        if at_bound > _MOSTLY_BOUNDED * len(support):
            self._start = {margins[0].C: solution.beta.copy()}
        models = self._models(margins[0], qps, solution, support)
        final: list[list[FoldModel]] = []
        yield [models]
        for before, margin in pairwise(margins):
            n_folds, n_support = len(self._tests), np.diff(support.searchsorted(qps.segments.offsets))
            bounded = _bounded(qps, solution.beta)
            n_bounded = qps.segments.count(bounded)
            # Unless the loss is squared, C acts only through coefficients at their bound.
            changes = (qps.diagonal is not None) | (n_bounded > 0) | (solution.outcome != Outcome.CONVERGED)
            changing = changes.reshape(n_folds, -1).any(axis=0)
            if not changing.any():
                yield None
                continue
            growth = np.where(n_bounded > _MOSTLY_BOUNDED * n_support, margin.C / before.C, 1.0)
            beta, gradient = solution.beta, solution.gradient()
            if qps.diagonal is not None:
                beta, gradient = carried_over(qps, solution, path._folded.qps(margin))
            if changing.mean() < _MOST_KEPT:
                final.append([model.only(~changing) for model in models])
                path = Path(replace(path._folded, batch=path._folded.batch.only(changing)), self._tests)
                kept = np.tile(changing, n_folds)
                at = qps.segments.spread(kept)
                beta, gradient, bounded, growth = beta[at], gradient[at], bounded[at], growth[kept]
            qps = path._folded.qps(margin)
            if (growth > 1).any():
                _grow(qps, beta, gradient, bounded, growth)
            solution = minimise(qps, engine, budget, beta, (beta, gradient))
            if budget.late() or not solution.has_gradient():
                return
            support = np.flatnonzero(solution.beta != 0)
            models = path._models(margin, qps, solution, support)
            yield [*final, models]

    def _models(self, margin: Margin, qps: QPBatch, solution: DualPoint, support: Indices) -> list[FoldModel]:
        batch, models = self._folded.batch, []
        count, size = len(batch.segments), len(batch.y)
        starts = support.searchsorted(qps.segments.offsets)
        for fold, (variables, problems, held_out, y) in enumerate(self._held_out):
            own = slice(fold * count, (fold + 1) * count)
            offsets = starts[own.start : own.stop + 1]
            nonzero = support[offsets[0] : offsets[-1]]
            parts = solution.beta[nonzero], qps.segments.points[nonzero], offsets - offsets[0]
            coefficients = sparse.csr_array(parts, shape=(count, self._folded.weights.shape[1]))
            scores = self._folded.scores(margin, qps, solution, fold * size + variables)
            converged = bool((solution.outcome[own] == Outcome.CONVERGED).all())
            functions = batch.problems, coefficients, solution.multipliers[own, 0]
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


def merged_folds(
    reduction: Reduction, weights: Floats, tests: Sequence[Indices], engine: Engine
) -> tuple[Reduction, Floats, Sequence[Indices]]:
    """The same arguments with equal rows merged, so that they name the points that stand for those."""
    if not (duplicates := Duplicates.find(reduction, engine)):
        return reduction, weights, tests
    first = np.arange(len(reduction.labels))
    first[duplicates.points] = duplicates.first
    weights = np.array([np.bincount(first, row, len(row)) for row in weights])
    return duplicates.merged(), weights, [first[test] for test in tests]


class Search:
    """The paths of all the problems, which ``batches`` gives, allowing for so many copies of each.

    ``weights`` has a row of training weights for each fold, and ``tests`` each fold's held-out points.
    """

    def __init__(
        self, batches: Callable[[int], Iterator[Batch]], weights: Floats, tests: Sequence[Indices]
    ) -> None:
        self._weights, self._held_out = weights, np.zeros(weights.shape, dtype=bool)
        for row, test in zip(self._held_out, tests, strict=True):
            row[test] = True
        self._batches = batches
        # The folds that were last asked for, their paths so far, and the batches that have none yet.
        self._folds: list[int] = []
        self._paths: list[Path] = []
        self._waiting: Iterator[Batch] = iter(())

    def _each_path(self, folds: list[int]) -> Iterator[Path]:
        """Each is built when it is first reached, since there may be time for few."""
        if folds != self._folds:
            self._folds, self._paths, self._waiting = folds, [], self._batches(len(folds))
        yield from self._paths
        for batch in self._waiting:
            self._paths.append(Path(Folded(batch, self._weights[folds]), self._held_out[folds]))
            yield self._paths[-1]

    def models(
        self, margins: Sequence[SoftMargin | Tube], folds: list[int], engine: Engine, budget: Budget
    ) -> Iterator[list[FoldModel] | None]:
        """For each margin that there is time for: these folds' models, or None if all are as for the last."""
        budget = replace(budget, certify=False, again=True, report=None)
        by_path: list[Iterable[list[list[FoldModel]] | None]] = []
        for path in self._each_path(folds):
            # Only one path's solver is held at a time. The last is followed as its models are asked for.
            by_path[-1:] = map(list, by_path[-1:])
            if budget.late():
                return
            by_path.append(path.follow(margins, engine, budget))
        latest: list[list[list[FoldModel]]] = [[]] * len(by_path)
        for step in zip(*by_path, strict=False):
            latest = [new or old for new, old in zip(step, latest, strict=True)]
            by_fold = zip(*chain.from_iterable(latest), strict=True)
            yield [FoldModel.join(parts) for parts in by_fold] if any(step) else None
