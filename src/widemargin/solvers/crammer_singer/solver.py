"""Crammer and Singer's multiclass problem, under the working-set solver's outer loop.

With ``w_c = Σ_i B_ci φ(x_i)``, the dual is

    minimise ½ Σ_c ‖w_c‖² − Σ_i B_{y_i,i} + ½ Σ_i D_i B_{y_i,i}²

subject to ``B_ci ≤ limit_i`` for ``c = y_i`` and ``B_ci ≤ 0`` otherwise, a zero sum for each point and, with
intercepts, a zero sum for each class. To the engine it is one QP a class, all on the same points, as in
one against all. To the outer loop it is one QP, through a dual state that chooses whole points and has its
own inner solver (native/qp/crammer_singer.cpp).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Engine, Measures, Selection, WorkingSets
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.engines.strategy import ALWAYS_WHOLE_SIZE
from widemargin.problems.budget import Budget
from widemargin.solvers.crammer_singer.flows import balanced_by_cancelling, balanced_freely
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.repairs import Repair
from widemargin.solvers.dual.status import DualPoint, Status
from widemargin.solvers.dual.working_set import Descent

# The constraints across points are enforced by quadratic penalties, whose weight is this share of a typical
# k(x, x). A larger weight slows the sweeps, and a smaller one slows the intercepts.
_PENALTY_SHARE_OF_DIAGONAL = 0.1
# A problem is lopsided if k(x, x) of this share of its points is lost in the rounding of the largest one.
_SHORT_QUANTILE = 0.1
# With fewer points than this, rounds are so quick that even a lopsided problem may as well go on.
_FEWEST_POINTS_IF_LOPSIDED = 500


@dataclass(frozen=True, eq=False)
class CrammerSingerProblem:
    """Arrays have an entry for each point of the one block. ``costs`` of zero hold a point out."""

    block: Blocks
    labels: Indices
    n_classes: int
    costs: Floats
    squared: bool
    intercept: bool

    @cached_property
    def hard(self) -> bool:
        return bool(np.isinf(self.costs.max()))

    @cached_property
    def own(self) -> Flags:
        return np.asarray(np.arange(self.n_classes)[:, None] == self.labels)

    @cached_property
    def limits(self) -> Floats:
        return np.where(self.costs > 0, np.inf, 0.0) if self.squared else self.costs

    @cached_property
    def upper(self) -> Floats:
        return np.where(self.own, self.limits, 0.0)

    @cached_property
    def diagonal(self) -> Floats:
        squared = self.squared & (self.costs > 0)
        return np.divide(0.5, self.costs, out=np.zeros_like(self.costs), where=squared)

    def of_own_class(self, table: Floats) -> Floats:
        return np.asarray(table[self.labels, np.arange(len(self.labels))])

    def margins(self, scores: Floats) -> Floats:
        """By how much each point's class leads the best other."""
        return np.asarray(self.of_own_class(scores) - np.where(self.own, -np.inf, scores).max(axis=0))


def minimise_crammer_singer(
    problem: CrammerSingerProblem,
    engine: Engine,
    budget: Budget,
    start: Floats | None = None,
    known: tuple[Floats, Floats] | None = None,
    intercepts: Floats | None = None,
) -> tuple[DualPoint, Floats]:
    """The solution, with ``B`` as ``beta`` and ``K B`` as ``gradient``, by class; and the intercepts."""
    intercepts = np.zeros(problem.n_classes) if intercepts is None else np.array(intercepts)
    dual = _Dual(problem, engine, replace(budget, shrinking=False), intercepts)
    with np.errstate(all="ignore"):
        solution = Descent(dual).run(start, known)
    return solution, intercepts - intercepts.mean()


class _Dual(DualProblem):
    """The problem as the outer loop sees it: one QP, with a variable for each class and point."""

    overlaps_sets, may_vanish = True, False

    def __init__(
        self, problem: CrammerSingerProblem, engine: Engine, budget: Budget, intercepts: Floats
    ) -> None:
        segments = Segments.of(problem.block, np.zeros((1, problem.n_classes), dtype=np.int64))
        zeros = np.zeros(len(segments.points))
        super().__init__(
            QPBatch(segments, zeros, zeros, zeros, sums=1, homogeneous=problem.hard), engine, budget
        )
        self.ceiling[:] = 2 * problem.costs.sum() if problem.squared else np.inf
        self._problem, self._intercepts, self.functions = problem, intercepts, problem.n_classes
        if engine.lengths is not None and len(problem.labels) >= _FEWEST_POINTS_IF_LOPSIDED:
            short, longest = np.quantile(engine.lengths[problem.block.points], [_SHORT_QUANTILE, 1]) ** 2
            self.lopsided = short + 1 / problem.costs.max() < np.finfo(float).eps * longest

    def feasible(self, start: Floats | None, threads: int) -> Floats:
        problem = self._problem
        if start is None:
            return np.zeros(len(self.qps.linear))
        B = np.minimum(start.reshape(problem.own.shape), 0) * ~problem.own
        outflow = -B.sum(axis=0)
        own = np.minimum(outflow, problem.limits)
        B = np.where(problem.own, own, B * np.where(own < outflow, own / outflow, 1))
        return np.asarray(B / max(own.sum(), 1) if problem.hard else B).ravel()

    def open(self, beta: Floats, gradient: Floats) -> DualState:
        segments = Segments.of(self._problem.block, np.zeros((self.functions, 1), dtype=np.int64))
        qps = replace(self.qps, segments=segments, sums=0, homogeneous=False)
        classes = self.engine.open(qps, beta, gradient)
        return _CrammerSingerState(self._problem, self.engine, classes, self._intercepts)

    def repairs(self, status: Status) -> list[Repair]:
        return []

    def measure(
        self, state: DualState, selection: Selection, chosen: Flags, satisfied: Flags
    ) -> tuple[Floats, Measures]:
        assert isinstance(state, _CrammerSingerState)
        state.balance()
        return np.zeros((1, 2)), state.measure(selection.sets.which, np.zeros((1, 2)), np.zeros(1))

    def most_loss_error(self, beta: Floats, gradient: Floats, multipliers: Floats, errors: Floats) -> Floats:
        """A margin is the difference of two scores, and each may be wrong by its error."""
        problem, shape = self._problem, self._problem.own.shape
        margins = problem.margins(gradient.reshape(shape) + self._intercepts[:, None])
        slack, most = (
            np.maximum(1 - margins + error, 0) for error in (0, 2 * errors.reshape(shape).max(axis=0))
        )
        return np.array([problem.costs @ (most**2 - slack**2 if problem.squared else most - slack)])

    def exact_measures(self, beta: Floats, sets: WorkingSets, multipliers: Floats) -> None:
        return None


class _CrammerSingerState(DualState):
    def __init__(
        self, problem: CrammerSingerProblem, engine: Engine, classes: DualState, intercepts: Floats
    ) -> None:
        self._problem, self._engine, self._classes, self._intercepts = problem, engine, classes, intercepts
        self.beta = classes.beta
        self._B: Floats = classes.beta.reshape(problem.own.shape)
        self._scores: Floats = classes.gradient().reshape(self._B.shape)
        self._last = np.empty(0, dtype=np.int64)
        self._typical = 1.0
        if (lengths := engine.lengths) is not None:
            self._typical = float(np.median(lengths[problem.block.points])) ** 2 or 1.0
        # The weights of the penalties on a hard margin's Σ B_own = 1, and on the classes' sums.
        self._sigma = _PENALTY_SHARE_OF_DIAGONAL * self._typical * problem.hard
        # With a small C the sums are small too, and the intercepts must still move.
        scale = max(self._typical, 1 / problem.costs[problem.costs > 0].mean())
        self._rho = _PENALTY_SHARE_OF_DIAGONAL * scale * problem.intercept

    def _target(self) -> float:
        return self._sigma * (1 - self._problem.of_own_class(self._B).sum()) if self._problem.hard else 1.0

    def _objective(self) -> float:
        own, norm = self._problem.of_own_class(self._B), (self._B * self._scores).sum()
        if self._problem.hard:
            imbalance = np.square(self._B.sum(axis=1)).sum()
            return float(norm + self._sigma * (1 - own.sum()) ** 2 + self._rho * imbalance) / 2
        return float(norm / 2 - own.sum() + (self._problem.diagonal * own * own).sum() / 2)

    def _sets(self, points: Indices) -> WorkingSets:
        """The one working set that has every class's variable of these points."""
        variables = (np.arange(0, self._B.size, self._B.shape[1])[:, None] + points).ravel()
        return WorkingSets(np.zeros(1, np.int64), np.array([0, len(variables)]), variables)

    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        problem, B = self._problem, self._B
        descent = problem.own * (self._target() - problem.diagonal * B) - self._scores
        descent -= self._intercepts[:, None]
        rises = problem.upper > B
        violation = np.where(rises, descent, -np.inf).max(axis=0) - descent.min(axis=0)
        is_free, movable = rises.sum(axis=0) > 1, problem.limits > 0
        if len(violation) <= min(max(ALWAYS_WHOLE_SIZE, bound[0]), self._engine.most_variables):
            points = np.flatnonzero(movable)
        else:
            # Optimal points have no violation, so they rank by how near they are to one. A hash breaks ties.
            lead = np.where(rises, descent, 0).sum(axis=0) - np.where(rises, np.inf, descent).min(axis=0)
            key = np.where(is_free, violation, lead) + np.arange(len(lead)) * 2654435761 % (1 << 32) * 1e-22
            inside, outside = (
                ids[np.argsort(-key[ids])] for ids in map(np.flatnonzero, (is_free, movable & ~is_free))
            )
            room, last = 2 * free[0], self._last
            self._last = np.r_[inside[: room if len(inside) <= room else room // 2], outside[: 2 * bound[0]]]
            # If the free points do not all fit, half of the last set is kept, or each round would undo it.
            points = np.union1d(self._last, last[is_free[last]][: room // 2 * (len(inside) > room)])
        worst = max(violation.max(where=movable, initial=0), self._rho * np.abs(B.sum(axis=1)).max())
        extremes = np.array([[worst, -np.inf]]), np.array([[0, np.inf]]), np.zeros((1, 2))
        return Selection(self._sets(points), np.array([is_free[points].sum()]), *extremes)

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        problem, points = self._problem, sets.variables[: len(sets.variables) // len(self._B)]
        gram = self._classes.gram(0, points)
        if gram is None:
            gram = np.ascontiguousarray(self._engine.gram(problem.block.points[points]))
        B, sums = self._B.take(points, axis=1), self._B.sum(axis=1)
        # What is left of the sums is spread over many points, and must move no score by much.
        most_drift = tolerance[0] * min(self._rho / self._typical, 1) / 4
        intercepts = self._intercepts.copy()
        core = native.core()
        solve = core.solve_crammer_singer32 if gram.dtype == np.float32 else core.solve_crammer_singer64
        taken = solve(
            gram,
            labels=problem.labels[points],
            limits=problem.limits[points],
            diagonal=problem.diagonal[points],
            B=B,
            scores=self._scores.take(points, axis=1),
            intercepts=self._intercepts,
            sums=sums,
            rho=self._rho,
            sigma=self._sigma,
            target=self._target(),
            tolerance=tolerance[0] * 0.7,
            most_drift=most_drift,
            most_steps=int(steps[0]),
            seconds=seconds,
        )
        if not (np.abs(B).max() < 1e140 and np.isfinite(self._intercepts).all()):
            # Only a matrix that is indefinite, if just by rounding, sends coefficients this far.
            self._intercepts[:] = intercepts
            return self.beta[sets.variables], np.zeros(1, dtype=np.int64)
        # Rounding leaves tiny coefficients on points that are not support vectors.
        B *= (B * problem.own[:, points]).any(axis=0)
        if problem.intercept:
            B = balanced_freely(B, problem.upper[:, points], sums)
        return B.ravel(), np.array([taken])

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        before, (k, n) = self._objective(), self._B.shape
        offsets = np.searchsorted(sets.variables, n * np.arange(k + 1))
        self._classes.move(WorkingSets(np.arange(k), offsets, sets.variables), beta)
        self._scores = self._classes.gradient().reshape(k, n)
        return np.array([self._objective() - before])

    def balance(self) -> None:
        """Make each class's sum zero, as the dual bound needs."""
        B, problem = self._B, self._problem
        if problem.intercept and np.abs(B.sum(axis=1)).max() > 1e-14 * np.abs(B).sum():
            points = np.flatnonzero(B.any(axis=0))
            self.move(
                self._sets(points), balanced_by_cancelling(B[:, points], problem.labels[points]).ravel()
            )

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        problem, objective = self._problem, self._objective()
        norm, own = (self._B * self._scores).sum(), problem.of_own_class(self._B)
        margins = problem.margins(self._scores + self._intercepts[:, None])[problem.costs > 0]
        if problem.hard:
            # The canonical model's relative gap, in this objective's units.
            ratio = (norm / (margins.min() * own.sum())) ** 2 if margins.min() > 0 else np.inf
            gap = objective * min(ratio - 1, 0.5)
        else:
            slack = np.maximum(1 - margins, 0)
            losses = problem.costs[problem.costs > 0] * (slack * slack if problem.squared else slack)
            gap = norm / 2 + losses.sum() + objective
        widths = np.where(np.isinf(problem.limits), own, problem.limits)[(own > 0) & (own < problem.limits)]
        return Measures(*np.array([[objective, norm, gap, widths.sum(), np.square(widths).sum()]]).T)

    def gradient(self) -> Floats:
        return self._scores.ravel()
