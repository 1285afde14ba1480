"""Going on from an earlier fit's gradient, which would otherwise cost most of a fit's kernel values.

A kept gradient may be a little off, since ``gamma="scale"`` moves with every row. So each entry has a bound
on its error. It is computed again if it is a support vector's, or if that error could bring its variable to
the margin. Any other variable is held at zero whatever its error, and so adds nothing to the violation or to
either objective: the certificate is as exact as a cold fit's.

A pair of classes whose rows have not changed keeps its function and its certificate, and is not solved.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, sparse
from widemargin.engines.base import Engine
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.engines.strategy import MOST_WHOLE_SIZE_BEFORE_BLOCKS
from widemargin.models.pairs import class_pairs, table_rows
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.problems.some_pairs import SomePairs
from widemargin.solvers.dual.problem import sums_at
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.margins import margin_of

# More scores than this would hold over 256 MB between fits, so they are not kept.
_MOST_SCORES_KEPT = 1 << 24
# Scores move during a solve, so variables within this many errors of the margin are corrected first.
_REACH_IN_ERRORS = 2.0
# Each fit adds rounding to the scores. They are dropped at this many times the variance of new ones.
_MOST_VARIANCE_RATIO = 1.5
# With fewer entries than this for each QP, one product for all the QPs is quicker than one for each block.
_FEWEST_ENTRIES_PER_QP_TO_SPLIT = 128
# A change is first solved among the free variables and as many more, and this share of all the others.
_NEAR_PER_FREE_VARIABLE, _NEAR_SHARE = 2.0, 0.03
# That goes to this share of ``tol``, so that rounding does not leave the whole QP another round to do.
_NEAR_SHARE_OF_TOL = 0.7
# The variables outside a working set have settled already, so it need hardly be solved past the goal.
_INNER_SHARE = 0.9
# A smaller QP is solved whole, and there it hardly matters which variables make its sum zero.
_FEWEST_VARIABLES_TO_BALANCE = 2500
# A sum is made zero by at most this many variables. More would overshoot, as the steepest lie close together.
_MOST_BALANCING_VARIABLES = 32


def _shape_of(problem: Problem) -> tuple[int, int]:
    """How many functions score each row, and how many there are."""
    if problem.classes is None:
        return (problem.y.size // len(problem.y),) * 2
    k = len(problem.classes)
    return (k - 1, k * (k - 1) // 2) if problem.reduction.pairwise else (k, k)


def is_resumable(problem: Problem, engine: Engine) -> bool:
    """Whether the model's coefficients are those of its QPs, and their gradient is worth keeping."""
    plain = problem.loss not in ("nu_hinge", "nu_insensitive", "one_class") and problem.scheme != "joint"
    costly = not engine.through_weights and engine.origin is None
    return (
        plain
        and costly
        and problem.C < np.inf
        and _shape_of(problem)[0] * len(problem.y) <= _MOST_SCORES_KEPT
    )


@dataclass(frozen=True, eq=False)
class KeptScores:
    """``Σ β k`` at every training row, with the model's signs, laid out like its table of coefficients."""

    sums: Floats
    errors: Floats  # bounds on all but rounding, which are infinite where a sum is unknown
    #: For each function: its QP's multiplier, ``‖w‖²``, and the variance of the rounding in its sums.
    multipliers: Floats
    norms: Floats
    variances: Floats
    #: The terms of lost vectors that have been taken out of the sums since they were optimal.
    lost: Floats | None = None
    #: The fit's solution without its coefficients, and the settings under which its certificate holds.
    solution: Solution | None = None
    settings: Any = None
    #: For pairs under the same kernel: whether each class has had any change to its rows or their weights.
    changed: Flags | None = None


class Resumption:
    """Solves a problem's batches from the scores ``before``, if there are any, and keeps those `after`."""

    def __init__(self, problem: Problem, engine: Engine, before: KeptScores | None) -> None:
        (height, count), n = _shape_of(problem), len(problem.y)
        self._problem, self._engine, self._before = problem, engine, before
        self.after = KeptScores(np.zeros((height, n)), np.full((height, n), np.inf), *np.zeros((3, count)))

    def solve(self, method: Callable[..., Solution], budget: Budget, start: Entries | None) -> Solution:
        """``method``'s solution, with the scores to resume from."""
        problem, before = self._problem, self._before
        settings = margin_of(problem), budget.tol
        same = before and before.settings == settings and problem.folds is None
        if start and before and same and before.changed is not None:
            solution = self._solve_changed_pairs(method, budget, start, before.changed)
        else:
            solution = method(problem, self._engine, budget, start, self)
        # A copy, since users may edit the model's arrays.
        bare = deepcopy(replace(solution, weights=None, held_out=None))
        return replace(solution, resume=replace(self.after, solution=bare, settings=settings))

    def _solve_changed_pairs(
        self, method: Callable[..., Solution], budget: Budget, start: Entries, changed: Flags
    ) -> Solution:
        problem, before, after, k = self._problem, self._before, self.after, len(changed)
        assert before is not None
        assert before.solution is not None
        pending = np.asarray(changed[class_pairs(k)].any(axis=1))
        pairs, moving = np.flatnonzero(pending), pending[start.functions]
        part = method(SomePairs.of(problem, pairs), self._engine, budget, start.only(moving), self)
        # Row r of the table has each class's pair with the r-th of the other classes.
        rows = np.arange(k - 1)[:, None]
        standing = ~(changed | changed[rows + (rows >= np.arange(k))]).take(problem.y, axis=1)
        for name in "sums", "errors":
            np.copyto(getattr(after, name), getattr(before, name), where=standing)
        for name in "multipliers", "norms", "variances":
            np.copyto(getattr(after, name), getattr(before, name), where=~pending)
        earlier = replace(before.solution, weights=start.only(~moving), steps=0 * before.solution.steps)
        return earlier.updated(pairs, part)

    def start_at(self, start: Entries, cells: Indices) -> Floats:
        """`Entries.at` for a classifier's variables, which is far quicker through their table."""
        problem, rows = self._problem, start.functions
        if problem.reduction.pairwise:
            rows = table_rows(problem.y[start.points], *class_pairs(len(problem.classes)).take(rows, 0).T)
        table = np.bincount(self.cells(rows, start.points), start.values, self.after.sums.size)
        return np.asarray(table.take(cells), dtype=np.float64)

    def cells(self, rows: Indices, points: Indices) -> Indices:
        """Places in the table of scores."""
        return rows * self._engine.n_points + points

    def minimise(
        self,
        qps: QPBatch,
        budget: Budget,
        start: Floats | None,
        functions: Indices,
        cells: Indices,
        sign: float = 1.0,
    ) -> DualPoint:
        """``start`` is what the scores are of. Each variable's score is in one of their table's `cells`."""
        before = self._before
        if before and start is not None and self._is_accurate(qps, start, before.variances[functions]):
            gradient = sign * before.sums.take(cells) + _own_terms(qps, start)
            errors = before.errors.take(cells)
            known = _KnownGradient(qps, self._engine, start.copy(), gradient, errors)
            lost = 0.0 if before.lost is None else sign * before.lost.take(cells)
            point = known.minimise(budget, before.multipliers[functions], lost)
            variances = before.variances[functions] + self._variances(qps, point.beta - start)
        else:
            point = minimise(qps, self._engine, budget, start)
            errors, variances = np.zeros(len(cells)), self._variances(qps, point.beta)
        self.after.variances[functions], self._last = variances, (qps, functions, cells, sign, errors)
        return point

    def keep(self, point: DualPoint) -> None:
        """The scores of the batch that was last solved, at the point that its model has."""
        (qps, functions, cells, sign, errors), after = self._last, self.after
        if (point.outcome == Outcome.CONVERGED).all() and point.has_gradient():
            after.sums.put(cells, sign * (point.gradient() - _own_terms(qps, point.beta)))
            after.errors.put(cells, errors)
            after.multipliers[functions], after.norms[functions] = point.multipliers[:, 0], point.norm

    def _variances(self, qps: QPBatch, beta: Floats) -> Floats:
        """Of the rounding in each QP's ``Kβ``."""
        lengths = self._engine.lengths
        reach = 1.0 if lengths is None else lengths.max()
        return np.asarray(qps.segments.total(beta * beta) * (self._engine.rounding * reach**2) ** 2)

    def _is_accurate(self, qps: QPBatch, beta: Floats, variances: Floats) -> bool:
        """Whether the solver's estimate of the rounding, which it takes from ``beta``, still holds."""
        return bool(variances.max() <= _MOST_VARIANCE_RATIO * self._variances(qps, beta).max())


@dataclass
class _KnownGradient:
    """The gradient at ``beta``, with a bound on each entry's error. The bounds are updated in place."""

    qps: QPBatch
    engine: Engine
    beta: Floats
    gradient: Floats
    errors: Floats

    def minimise(self, budget: Budget, multipliers: Floats, lost: Floats | float) -> DualPoint:
        """The ``multipliers`` were the optimum's, while the gradient still had the ``lost`` terms."""
        qps, budget = self.qps, replace(budget, inner_share=_INNER_SHARE)
        # A lost term moves all the scores, but the solver will move most of them back.
        levels = qps.segments.spread(multipliers) + lost
        self._correct(self._near_margin(levels, _REACH_IN_ERRORS, budget.tol))
        start, steps = self._solved_near_margin(levels, budget) or (self._balanced(), 0)
        point = minimise(qps, self.engine, _less_steps(budget, steps), start, (self.beta, self.gradient))
        point = replace(point, steps=point.steps + steps)
        while self.errors.any() and point.has_gradient():
            self.beta, self.gradient = point.beta, point.gradient()
            levels = qps.segments.spread(point.multipliers[:, 0])
            self._correct(corrected := self._near_margin(levels, 1.0, 0.0))
            if not self._counts(corrected, levels, 0.0).any():
                break
            left = _less_steps(budget, int(point.steps.max()))
            rest = minimise(qps, self.engine, left, self.beta, (self.beta, self.gradient))
            point = replace(
                rest, steps=point.steps + rest.steps, history=np.vstack([point.history, rest.history])
            )
        if self.errors.any() and not point.has_gradient():
            return replace(
                point, gap=point.gap + np.inf, outcome=np.full_like(point.outcome, Outcome.UNMEASURED)
            )
        return point

    def _counts(self, variables: Indices, levels: Floats, reach: Floats | float) -> Flags:
        """Which ``variables`` are not held at zero by more than ``reach``, with these multipliers."""
        lower, upper = self.qps.lower[variables], self.qps.upper[variables]
        pulls = -self.gradient[variables] - levels[variables]
        held = ((upper == 0) | (pulls < -reach)) & ((lower == 0) | (pulls > reach))
        return np.asarray((self.beta[variables] != 0) | ~held)

    def _near_margin(self, levels: Floats, errors: float, slack: float) -> Indices:
        """The variables whose gradient may be off, and that so many ``errors`` and a ``slack`` could free."""
        inexact = np.flatnonzero(self.errors > 0)
        return inexact[self._counts(inexact, levels, errors * self.errors[inexact] + slack)]

    def _correct(self, variables: Indices) -> None:
        """Computes these entries of the gradient afresh."""
        if len(variables):
            sums = _batch_sums_at(self.engine, self.qps.segments, self.beta, variables)
            own = self.qps.diagonal_at(variables) * self.beta[variables] - self.qps.linear[variables]
            self.gradient[variables], self.errors[variables] = sums + own, 0

    def _solved_near_margin(self, levels: Floats, budget: Budget) -> tuple[Floats, int] | None:
        """A start at which the variables near the margin are optimal, and the steps that it took.

        As a rule that is the optimum, so the other variables' gradient is updated just once. It pays only if
        those near the margin make one working set of a long QP, whose rows are not cached.
        """
        qps, size = self.qps, len(self.beta)
        if len(qps.segments) > 1 or size < 2 * MOST_WHOLE_SIZE_BEFORE_BLOCKS or self.engine.strategy.caches:
            return None
        start = self.beta.clip(qps.lower, qps.upper)
        sides = (start == qps.lower).view(np.int8) - (start == qps.upper).view(np.int8)
        held = (self.gradient + levels) * sides
        count = int(_NEAR_PER_FREE_VARIABLE * np.count_nonzero(held <= 0) + _NEAR_SHARE * size)
        if count > MOST_WHOLE_SIZE_BEFORE_BLOCKS:
            return None
        near = np.sort(np.argpartition(held, count)[:count])
        segments = Segments.of(Blocks.single(qps.segments.points[near]), np.zeros((1, 1), np.int64))
        part = replace(qps.at(segments, near), totals=np.array([[start[near].sum() - start.sum(), 0.0]]))
        budget = replace(budget, tol=_NEAR_SHARE_OF_TOL * budget.tol, certify=False, report=None)
        point = minimise(part, self.engine, budget, start[near], (self.beta[near], self.gradient[near]))
        start[near] = point.beta
        self._correct(np.flatnonzero((start != 0) & (self.errors > 0)))
        return start, int(point.steps[0])

    def _balanced(self) -> Floats:
        """A start in which the steepest variables make up for lost ones, whose neighbours they are.

        The usual way to a feasible start moves half of the free variables, and each costs a kernel row.
        """
        qps, segments, beta = self.qps, self.qps.segments, self.beta.clip(self.qps.lower, self.qps.upper)
        if not (long := segments.sizes >= _FEWEST_VARIABLES_TO_BALANCE).any():
            return beta
        excess = segments.total(beta) * qps.sums
        uneven = np.abs(excess) > 1e-12 * segments.total(np.abs(beta))
        for qp in np.flatnonzero(uneven & long).tolist():
            span, sign = segments.span(qp), -np.sign(excess[qp])
            bounds = (qps.upper if sign > 0 else qps.lower)[span]
            slopes = np.where(beta[span] == bounds, np.inf, sign * self.gradient[span])
            steepest = np.argpartition(slopes, _MOST_BALANCING_VARIABLES)[:_MOST_BALANCING_VARIABLES]
            left = abs(excess[qp])
            for place in steepest[slopes[steepest].argsort()]:
                room = abs(bounds[place] - beta[span][place])
                beta[span][place] = bounds[place] if room <= left else beta[span][place] + sign * left
                left = max(left - room, 0.0)
        return beta


def _batch_sums_at(engine: Engine, segments: Segments, beta: Floats, variables: Indices) -> Floats:
    """``Kβ`` at some variables. The QPs that have a block in common share its kernel values."""
    if len(segments) == 1:
        return sums_at(engine, segments.points, beta, segments.points[variables])
    owners, support = segments.offsets.searchsorted(variables, "right") - 1, np.flatnonzero(beta != 0)
    entries = beta[support], segments.points[support], support.searchsorted(segments.offsets)
    coefficients, sums = sparse.csr_array(entries, (len(segments), engine.n_points)), np.zeros(len(variables))
    blocks = np.zeros_like(variables)
    if len(variables) >= _FEWEST_ENTRIES_PER_QP_TO_SPLIT * len(segments):
        blocks = segments.members.repeat(np.diff(segments.blocks.offsets)[segments.members].ravel())[
            variables
        ]
    for block in np.unique(blocks):
        own = variables[chosen := blocks == block]
        qps, qp_of = np.unique(owners[chosen], return_inverse=True)
        rows, row_of = np.unique(segments.points[own], return_inverse=True)
        if len(used := np.bincount((part := coefficients[qps]).indices).nonzero()[0]):
            sums[chosen] = engine.product(used, part[:, used], rows)[qp_of, row_of]
    return sums


def _own_terms(qps: QPBatch, beta: Floats) -> Floats:
    """The gradient, less ``Kβ``."""
    return -qps.linear if qps.diagonal is None else qps.diagonal * beta - qps.linear


def _less_steps(budget: Budget, steps: int) -> Budget:
    return replace(budget, steps=max(budget.steps - steps, 0))
