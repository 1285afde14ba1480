"""Cross-validation along a path of ``C``, with every fold of every two-class problem in one batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin.engines.base import Engine
from widemargin.engines.programs import Programs
from widemargin.problems.folds import Folded, carried_over
from widemargin.problems.margins import SoftMargin
from widemargin.problems.reductions import Reduction
from widemargin.solvers.limits import Limits, Outcome
from widemargin.solvers.working_set import Solution, minimise

# The share of support vectors at their bound above which they are expected to stay with it.
_MOSTLY = 0.8


@dataclass(frozen=True, eq=False)
class FoldModel:
    """One fold's functions, and their scores at the held-out points that are among their variables."""

    coefficients: Matrix  # sparse: a row for each problem, a column for each point
    intercepts: Floats
    problems: Indices
    points: Indices
    scores: Floats
    y: Floats
    converged: bool

    @staticmethod
    def join(parts: Sequence["FoldModel"]) -> "FoldModel":
        if len(parts) == 1:
            return parts[0]
        names = "intercepts", "problems", "points", "scores", "y"
        intercepts, problems, points, scores, y = (
            np.concatenate([getattr(part, name) for part in parts]) for name in names
        )
        coefficients = sparse.vstack([part.coefficients for part in parts], format="csr")
        return FoldModel(
            coefficients, intercepts, problems, points, scores, y, all(part.converged for part in parts)
        )


class Path:
    """One batch of problems under all folds. ``tests`` has each fold's held-out points."""

    def __init__(self, folded: Folded, tests: Sequence[Indices]) -> None:
        self._folded, frame = folded, folded.batch.frame
        self._held_out = []
        for test in tests:
            member = np.zeros(folded.weights.shape[1], dtype=bool)
            member[test] = True
            self._held_out.append(np.flatnonzero(member[frame.points]))
        self._owners = frame.spread(np.arange(len(frame)))

    def follow(
        self, margins: Sequence[SoftMargin], engine: Engine, limits: Limits
    ) -> Iterator[list[FoldModel] | None]:
        """Each fold's model for each margin, in order of rising ``C``. None means the same as the last."""
        last: tuple[SoftMargin, Programs, Solution] | None = None
        for margin in margins:
            start = known = None
            if last is not None:
                before, solution = last[1:]
                bounded = (solution.beta != 0) & (
                    (solution.beta == before.upper) | (solution.beta == before.lower)
                )
                # With the hinge, C acts only through coefficients at their bound.
                if not margin.squared and not bounded.any() and (solution.outcome == Outcome.CONVERGED).all():
                    yield None
                    continue
            programs = self._folded.programs(margin)
            if last is not None:
                growth = margin.C / last[0].C
                known = _predicted(programs, *carried_over(before, solution, programs), bounded, growth)
                start = known[0]
            solution = minimise(programs, engine, limits, start, known)
            last = margin, programs, solution
            yield self._models(*last)

    def _models(self, margin: SoftMargin, programs: Programs, solution: Solution) -> list[FoldModel]:
        batch, models = self._folded.batch, []
        count, size = len(batch.frame), len(batch.y)
        for fold, held_out in enumerate(self._held_out):
            beta, own = (
                solution.beta[fold * size : (fold + 1) * size],
                slice(fold * count, (fold + 1) * count),
            )
            support = np.flatnonzero(beta)
            parts = beta[support], batch.frame.points[support], np.searchsorted(support, batch.frame.offsets)
            models.append(
                FoldModel(
                    sparse.csr_array(parts, shape=(count, self._folded.weights.shape[1])),
                    solution.multipliers[own, 0],
                    self._owners[held_out] + batch.problems.start,
                    batch.frame.points[held_out],
                    self._folded.scores(margin, programs, solution, fold * size + held_out),
                    batch.y[held_out],
                    bool((solution.outcome[own] == Outcome.CONVERGED).all()),
                )
            )
        return models


def _predicted(
    programs: Programs, beta: Floats, gradient: Floats, bounded: Flags, growth: float
) -> tuple[Floats, Floats]:
    """A start for the next ``C``, with its gradient. Where many β are at their bound, all grow with it."""
    frame, support = programs.frame, np.flatnonzero(beta)
    counts = (np.diff(np.searchsorted(ids, frame.offsets)) for ids in (support[bounded[support]], support))
    grows = next(counts) > _MOSTLY * next(counts)
    if grows.any():
        factor = frame.spread(np.where(grows, growth, 1.0))
        beta *= factor
        gradient += programs.linear
        gradient *= factor
        gradient -= programs.linear
        # Rounding must not take a coefficient off its bound.
        ids = support[bounded[support] & (factor[support] > 1)]
        beta[ids] = programs.lower[ids] + programs.upper[ids]
    return beta, gradient


class Search:
    """The paths of a whole reduction. ``weights`` has a row of training weights for each fold."""

    def __init__(self, reduction: Reduction, weights: Floats, tests: Sequence[Indices]) -> None:
        self._paths = [Path(Folded(batch, weights), tests) for batch in reduction.batches(len(weights))]

    def models(
        self, margins: Sequence[SoftMargin], engine: Engine, limits: Limits
    ) -> list[list[FoldModel] | None]:
        """For each margin, each fold's model, or None if all are the same as for the margin before."""
        limits = replace(limits, certify=False, again=True, report=None)
        by_path = [list(path.follow(margins, engine, limits)) for path in self._paths]
        results: list[list[FoldModel] | None] = []
        latest: list[list[FoldModel]] = [[]] * len(by_path)
        for step in zip(*by_path, strict=True):
            latest = [new or old for new, old in zip(step, latest, strict=True)]
            results.append(
                [FoldModel.join(parts) for parts in zip(*latest, strict=True)] if any(step) else None
            )
        return results
