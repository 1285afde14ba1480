"""Going on from an earlier fit's gradient, which would otherwise cost most of a fit's kernel values.

A kept gradient may be a little off, since ``gamma="scale"`` moves with every row. So each entry has a bound
on its error, and is computed again if that error could bring its variable to the margin. Any other variable
is held at a bound whatever its error, and adds nothing to the violation or to the gap.
"""

from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, sparse
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch, Segments
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.solvers.dual.problem import sums_at
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.dual.working_set import minimise

# More scores than this would hold over 256 MB between fits, so they are not kept.
_MOST_SCORES_KEPT = 1 << 24
# Scores move during a solve, so variables within this many errors of the margin are corrected first.
_REACH_IN_ERRORS = 2.0
# Each fit adds rounding to the scores. They are dropped at this many times the variance of new ones.
_MOST_VARIANCE_RATIO = 1.5
# The errors of support vectors that are not corrected may change the objective by this share of ``tol``.
_MOST_OBJECTIVE_ERROR_IN_TOLS = 0.01
# That change is estimated from about this many of them, since the bounds on their errors are far too wide.
_SAMPLED_SUPPORT_VECTORS = 256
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


class Resumption:
    """Solves a problem's batches from the scores ``before``, if there are any, and keeps those `after`."""

    def __init__(self, problem: Problem, engine: Engine, before: KeptScores | None) -> None:
        (height, count), n = _shape_of(problem), len(problem.y)
        self._engine, self._before = engine, before
        self.after = KeptScores(np.zeros((height, n)), np.full((height, n), np.inf), *np.zeros((3, count)))

    def minimise(
        self,
        qps: QPBatch,
        budget: Budget,
        start: Floats | None,
        functions: Indices,
        rows: Indices,
        sign: float = 1.0,
    ) -> DualPoint:
        """``start`` is what the scores are of. ``rows`` says where each variable's is in their table."""
        before, cells = self._before, rows * self._engine.n_points + qps.segments.points
        if before and start is not None and self._is_accurate(qps, start, before.variances[functions]):
            gradient, errors = (
                sign * before.sums.take(cells) + _own_terms(qps, start),
                before.errors.take(cells),
            )
            known = _KnownGradient(qps, self._engine, start.copy(), gradient, errors)
            point = known.minimise(budget, before.multipliers[functions])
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

    def minimise(self, budget: Budget, multipliers: Floats) -> DualPoint:
        budget = replace(budget, inner_share=_INNER_SHARE)
        if self.errors.any():
            pulls = np.abs(self.gradient + self.qps.segments.spread(multipliers))
            self._correct(
                np.flatnonzero((pulls <= _REACH_IN_ERRORS * self.errors + budget.tol) & (self.errors > 0))
            )
            self._correct_objective(budget.tol)
        point = minimise(self.qps, self.engine, budget, self._balanced(), (self.beta, self.gradient))
        while self.errors.any() and point.has_gradient():
            self.beta, self.gradient, multipliers = point.beta, point.gradient(), point.multipliers[:, 0]
            moved = self._may_move(multipliers, self.errors) & (self.errors > 0)
            self._correct(np.flatnonzero(moved))
            if not (moved & self._may_move(multipliers, 0.0)).any():
                break
            left = replace(budget, steps=max(budget.steps - int(point.steps.max()), 0))
            rest = minimise(self.qps, self.engine, left, self.beta, (self.beta, self.gradient))
            point = replace(
                rest, steps=point.steps + rest.steps, history=np.vstack([point.history, rest.history])
            )
        if self.errors.any() and not point.has_gradient():
            return replace(
                point, gap=point.gap + np.inf, outcome=np.full_like(point.outcome, Outcome.UNMEASURED)
            )
        return point

    def _may_move(self, multipliers: Floats, reach: Floats | float) -> Flags:
        """The variables that are not held at a bound by more than ``reach``."""
        qps, beta = self.qps, self.beta
        pulls = -self.gradient - qps.segments.spread(multipliers)
        return np.asarray(
            ((beta != qps.upper) | (pulls <= reach)) & ((beta != qps.lower) | (pulls >= -reach))
        )

    def _correct(self, variables: Indices) -> Floats:
        """Computes some entries of the gradient afresh, and returns how far they were off."""
        stale = self.gradient[variables]
        if len(variables):
            sums = _batch_sums_at(self.engine, self.qps.segments, self.beta, variables)
            self.gradient[variables] = sums + _own_terms(self.qps, self.beta)[variables]
            self.errors[variables] = 0
        return stale - self.gradient[variables]

    def _correct_objective(self, tol: float) -> None:
        """Corrects the support vectors that are held at a bound, unless a sample shows no need."""
        stale = np.flatnonzero((self.beta != 0) & (self.errors > 0))
        if len(self.qps.segments) == 1 and len(stale) > 4 * _SAMPLED_SUPPORT_VECTORS:
            # Each fit draws other rows, since those that the last one corrected have smaller errors.
            sample = np.random.default_rng(len(stale)).choice(stale, _SAMPLED_SUPPORT_VECTORS, replace=False)
            terms = self.beta[sample] * self._correct(sample)
            error = len(stale) * (abs(terms.mean()) + 3 * terms.std() / np.sqrt(len(terms)))
            objective = (self.beta * (self.gradient - self.qps.linear)).sum()
            if error <= _MOST_OBJECTIVE_ERROR_IN_TOLS * tol * abs(objective):
                return
        self._correct(stale)

    def _balanced(self) -> Floats:
        """A start in which the steepest variables make up for lost ones, whose neighbours they are.

        The usual way to a feasible start moves half of the free variables, and each costs a kernel row.
        """
        qps, segments, beta = self.qps, self.qps.segments, self.beta.clip(self.qps.lower, self.qps.upper)
        excess = segments.total(beta) * qps.sums
        uneven = np.abs(excess) > 1e-12 * segments.total(np.abs(beta))
        for qp in np.flatnonzero(uneven & (segments.sizes >= _FEWEST_VARIABLES_TO_BALANCE)).tolist():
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
    owners, support = segments.spread(np.arange(len(segments))), beta.nonzero()[0]
    entries = beta[support], (owners[support], segments.points[support])
    coefficients, sums = sparse.csr_array(entries, (len(segments), engine.n_points)), np.zeros(len(variables))
    blocks = segments.members.repeat(np.diff(segments.blocks.offsets)[segments.members].ravel())[variables]
    for block in np.unique(blocks):
        own = variables[chosen := blocks == block]
        qps, qp_of = np.unique(owners[own], return_inverse=True)
        rows, row_of = np.unique(segments.points[own], return_inverse=True)
        if len(used := np.bincount((part := coefficients[qps]).indices).nonzero()[0]):
            sums[chosen] = engine.product(used, part[:, used], rows)[qp_of, row_of]
    return sums


def _own_terms(qps: QPBatch, beta: Floats) -> Floats:
    """The gradient, less ``Kβ``."""
    return -qps.linear if qps.diagonal is None else qps.diagonal * beta - qps.linear
