"""A low-rank fit, in stages of more and more rows and basis points.

Each stage starts from the last one's model, whose gradient also chooses the new basis points. So the costly
last stage takes few steps, and a fit that is stopped at any time has the model of a smaller problem.

A sample can miss the rows that matter most, so all the rows have a say in the basis's last points.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import Basis, Store
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.labelled_losses import level_of_flat_targets, row_costs, row_loss_of
from widemargin.problems.losses import BoxLoss, Logistic
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.primal.low_rank.basis import draw_candidates, extend_basis
from widemargin.solvers.primal.low_rank.exact import exact_functions
from widemargin.solvers.primal.low_rank.iterate import NystromIterate
from widemargin.solvers.primal.low_rank.outlying import OutlyingRows
from widemargin.solvers.primal.low_rank.parts import huber
from widemargin.solvers.primal.low_rank.plan import Stage, plan_stages, rows_of_rare_classes, shuffled
from widemargin.solvers.primal.low_rank.rows import Rows, costly_rows, rows_for
from widemargin.solvers.threads import serial_blas

# Stages before the last only provide a start, so they stop at this gap, or after this many steps.
_ROUGH_TOL, _ROUGH_STEPS = 0.1, 100
# A rehearsal goes on to this gap, so that the last stage can take over its smoothing as it is.
_REHEARSAL_TOL = 0.01
# A stage begins with this many times the smoothing that the last ended with, since its optimum has moved.
_WIDENING = 4.0
# With more problems than this, even cheap kernel values are stored, and not computed again in each pass.
_MOST_UNSTORED_PROBLEMS = 2
# With fewer rows than this for each basis point and problem, most enter a Hessian, so features are stored.
_STORED_ROWS_PER_BASIS_POINT = 10
# The error of float32 kernel values is estimated on this many rows.
_PROBED_ROWS = 64
_NO_POINTS = np.empty(0, dtype=np.int64)


def solve_low_rank(
    engine: Engine, problem: Problem, budget: Budget, components: int, memory: float
) -> Solution:
    """Only the classes that take part get functions."""
    staged = StagedFit(engine, problem, budget, memory)
    staged.run(components)
    solution = solution_from(staged.bounds, staged.weights, 1.0, budget)
    return replace(
        solution,
        weights=entries_of(staged.basis, staged.weights),
        intercepts=solution.intercepts + staged.offset,
        outcome=np.where(solution.dual > -np.inf, solution.outcome, np.int8(Outcome.UNMEASURED)),
        history=np.reshape(staged.history, (-1, 3)),
    )


def entries_of(basis: Basis, weights: Floats) -> Entries:
    """The coefficients of the basis points, from a row of weights on its features for each function."""
    order = np.argsort(basis.points)
    functions, points = np.arange(len(weights)).repeat(len(order)), np.tile(basis.points[order], len(weights))
    return Entries(functions, points, basis.coefficients(weights)[:, order].ravel())


class StagedFit:
    """``basis`` and ``bounds`` are the model so far. ``rows`` is set once the last stage has begun.

    ``order`` has the points that take part, shuffled, and each stage takes the first of them. ``unit`` is the
    typical size of a score, and each problem has the width of its last smoothing in ``widths``. A
    problem that has been solved exactly has its dual objective in ``duals``.
    """

    def __init__(self, engine: Engine, problem: Problem, budget: Budget, memory: float) -> None:
        self.engine, self.problem, self.budget, self.memory = engine, problem, budget, memory
        self.rng = np.random.default_rng(budget.seed)
        self.order = shuffled(problem, problem.rows, self.rng)
        self.classes, self.offset, self.unit = [0], 0.0, 1.0
        if problem.classes is not None:
            self.classes = problem.present[len(problem.classes) == 2 :].tolist()
        elif (level := level_of_flat_targets(problem)) is not None:
            self.offset, self.problem = level, replace(problem, y=np.broadcast_to(level, len(problem.y)))
        else:  # the intercept takes the targets' offset, which would cost the dual objective its digits
            self.offset = float(np.median(given := problem.y[problem.rows]))
            self.unit = float(np.abs(given - self.offset).mean())
        self.basis, self.widths = Basis(), np.full(len(self.classes), self.unit)
        self._restart(np.zeros((len(self.classes), 1)))
        self.outlying = OutlyingRows(engine, problem, self.unit, memory, budget, self.rng)
        self.duals = np.zeros(len(self.classes))
        #: The last `InverseHessian.sketch` for each problem and size of basis. Costly rows need one at once.
        self.sketches: dict[tuple[int, int], Floats | None] = {}
        self.rows: Rows | None = None
        self.history: list[tuple[float, float, float]] = []

    @property
    def weights(self) -> Floats:
        return np.array([each.weights for each in self.bounds])

    def run(self, components: int) -> None:
        costly = costly_rows(self.engine, components, len(self.order), self.memory)
        stages = plan_stages(self.problem, components, costly)
        size, exact, hidden = stages[-1].components, False, False
        costs = np.cumsum([0] + [stage.rows * stage.components for stage in stages])
        with serial_blas(), np.errstate(all="ignore"):
            self._grow_basis(stages[0].components, self._sample(stages[0].rows))
            self._start_by_least_squares(self._sample(stages[0].rows))
            with until(time.perf_counter() + self.budget.seconds_left()):
                for index, stage in enumerate(stages):
                    before, last = stages[max(index - 1, 0)], index == len(stages) - 1
                    if before.components < stage.components < size:
                        self._grow_basis(stage.components, self._sample(before.rows))
                    elif before.components < stage.components:
                        exact = self._finish_basis(size, self._sample(before.rows))
                        hidden = len(self.basis) < size and self.outlying.hidden_by_rounding(self.basis)
                    if last or not exact:  # a sample can only spoil exact models
                        self.widths = self.widths if before.rehearsal else self._wider()
                        self._solve_stage(stage, last, costs[index : index + 2] / costs[-1])
        if self.rows is None:
            # The bounds are only a sample's, and there may be points that there was no time to give weights.
            used = np.flatnonzero(self.weights[:, :-1].any(axis=0)).max(initial=-1) + 1
            self.basis = self.basis.first(used)
            self._restart(np.delete(self.weights, np.s_[used:-1], axis=1))
        elif hidden:  # more points would help, so nothing is proved
            for bounds in self.bounds:
                bounds.dual = 0.0

    def _loss(self, index: int, points: Indices) -> BoxLoss | Logistic:
        loss = row_loss_of(self.problem, self.classes[index], points, np.int8)
        if self.offset and isinstance(loss, BoxLoss):
            return replace(loss, targets=loss.targets - self.offset)
        return loss

    def _sample(self, size: int) -> Indices:
        return np.sort(self.order[:size])

    def _wider(self) -> Floats:
        return np.asarray(np.minimum(_WIDENING * self.widths, self.unit))

    def _restart(self, weights: Floats, tol: float = 0.0) -> None:
        """From these weights, of which nothing is proved."""
        self.bounds = [Bounds(own, tol) for own in weights]

    def _shares(self, points: Indices) -> Floats:
        """A row for each problem: the coefficients that its smoothed loss gives, under a ``C`` of 1."""
        shares = self.basis.scores(self.engine, self.weights, points)
        for problem, last_width in enumerate(self.widths):
            loss, sigma = self._loss(problem, points), math.inf
            if isinstance(loss, BoxLoss):
                loss, width = huber(loss, last_width)
                sigma = 1 / width
            loss.C = np.ones(1)
            shares[problem] = loss.coefficients(shares[problem], np.zeros(1), sigma)
        return shares

    def _take_basis(self, basis: Basis) -> None:
        """It begins with the present one, so the model stays as it is."""
        self._restart(np.insert(self.weights, [-1] * (len(basis) - len(self.basis)), 0.0, axis=1))
        self.basis = basis

    def _grow_basis(self, size: int, points: Indices, favoured: Indices = _NO_POINTS) -> None:
        """Adds the points that best span the loss's gradient. All the ``favoured`` are candidates."""
        points = np.union1d(points, favoured)
        gradients = self._shares(points) * row_costs(self.problem, points)
        # The intercept takes the mean. Each problem gets an equal say, so that a rare class has points too.
        gradients -= gradients.mean(axis=1, keepdims=True)
        gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), np.finfo(float).tiny)
        fresh = ~np.isin(points, self.basis.points)
        sizes, wanted = np.square(gradients[:, fresh]).sum(axis=0), size - len(self.basis)
        candidates = draw_candidates(points[fresh], sizes, wanted, size, self.memory, self.rng)
        candidates = np.union1d(candidates, np.setdiff1d(favoured, self.basis.points))
        self._take_basis(
            extend_basis(self.engine, self.basis, size, candidates, (points, gradients), self.memory)
        )

    def _finish_basis(self, size: int, sample: Indices) -> bool:
        """`_grow_basis`, with a say for all the rows. Returns whether the models are now the exact ones."""
        # Under the logistic loss every row is a support vector.
        if (
            size < len(self.order)
            and self.problem.loss != "logistic"
            and self._take_exact_functions(size, sample)
        ):
            return True
        rare = rows_of_rare_classes(self.problem, self.order, sample, size)
        self._grow_basis(size, sample, np.union1d(rare, self.outlying.draw(self.basis, sample, size)))
        self._take_basis(self.outlying.completed(self.basis, size))
        return False

    def _take_exact_functions(self, size: int, sample: Indices) -> bool:
        """Gives the problems with few support vectors their exact solutions. Returns whether all have few."""
        # No row's share is over 1 and the two signs must balance, so there are at least this many vectors.
        shares, weights = self._shares(sample), self.weights
        fewest = np.abs(shares).sum(axis=1) - np.abs(shares.sum(axis=1))
        order = np.argsort(fewest, kind="stable")
        order = order[fewest[order].cumsum() <= size]
        starts = (
            (self.classes[each], partial(self.basis.scores, self.engine, weights[[each]])) for each in order
        )
        found = exact_functions(self.engine, self.problem, self.order, starts, self.offset, size, self.budget)
        if not (count := len(found.intercepts)):
            return False
        # The other problems keep their points, and their share of the free places.
        kept = self.basis if count < len(weights) else Basis()
        places = len(kept) + (size - len(kept)) * count // len(weights)
        others = self.order[:size] if count == len(weights) else _NO_POINTS
        basis = found.spanned(self.engine, kept, places, others, self.memory)
        fresh = np.zeros((len(weights), len(basis) + 1))
        fresh[:, : len(kept)], fresh[:, -1] = weights[:, : len(kept)], weights[:, -1]
        fresh[order[:count]] = found.projected(self.engine, basis)
        self.basis, self.duals[order[:count]] = basis, found.duals
        self._restart(fresh)
        return count == len(weights)

    def _start_by_least_squares(self, points: Indices) -> None:
        """Ridge regression on the targets. One factor serves all problems, so each has a model at once."""
        features = self.basis.features(self.engine, points)
        costs = self._loss(0, points).C / self.unit
        losses = (self._loss(problem, points) for problem in range(len(self.classes)))
        targets = np.array([loss.signs if isinstance(loss, Logistic) else loss.targets for loss in losses])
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
        tol = budget.tol if last else max(budget.tol, _REHEARSAL_TOL if stage.rehearsal else _ROUGH_TOL)
        steps = budget.steps if last else min(budget.steps, _ROUGH_STEPS)
        if self.engine.float32 and not self._suits_float32(points, tol):
            self.engine.refine()
        if len(points) < _STORED_ROWS_PER_BASIS_POINT * len(self.basis) * count:
            store = Store.FEATURES
        else:
            store = (
                Store.VALUES
                if self.engine.strategy.caches or count > _MOST_UNSTORED_PROBLEMS
                else Store.NOTHING
            )
        make_rows = partial(rows_for, self.engine, self.basis, points, self.memory, store, budget)
        rows = make_rows()
        self._restart(self.weights, tol)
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
        sketch = self.sketches.get((problem, len(self.basis))) if rows.costly else None
        iterate = NystromIterate(rows, loss, self.bounds[problem], self.widths[problem], sketch, report)
        rows.surviving(partial(iterate.solve, steps, self.duals[problem] if rows is self.rows else 0.0))
        self.widths[problem] = 1 / iterate.sigma
        self.sketches[problem, len(self.basis)] = iterate.inverse.sketch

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
