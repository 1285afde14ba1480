"""Subgradient descent on ``½‖w‖² + C Σ s_i (1 − y_i (w·φ(x_i) + b))₊``, with no learning rate to choose.

Each visit carries ``λ = 1 / (Cn)`` of the penalty, where ``n`` counts the distinct points so far, so a stream
needs no length in advance. With ``Λ`` the sum of those, and ``g`` the sum of ``s_i y_i φ(x_i)`` over a
batch's violators,

    w ← w + (g − ΔΛ w) / (Λ + scale · √Σ‖g‖²).

Late steps are Pegasos's ``1 / (λt)``. The second term is AdaGrad's, and damps the early ones; its ``scale``
is a share of the points' typical length. The intercept has no penalty, and takes AdaGrad's steps alone. The
model is an average of the iterates that favours the later ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.labelled_losses import box_loss_of, own_classes
from widemargin.problems.losses import BoxLoss
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.online.feature_spaces import FeatureSpace, PassBlock

# A first step gives its point this score. Later ones shrink, so it starts well beyond the margin of 1.
_FIRST_STEP = 16.0
# A first step moves the intercept by one margin.
_INTERCEPT_STEP = 1.0
# The iterates up to visit t have t to this power as their total share of the average.
_AVERAGE_POWER = 3
# The dual costs a pass of its own, so it is taken only as the passes grow by this share.
_DUAL_SPACING = 0.1


class _PassPlan(NamedTuple):
    signed_weights: Floats
    order: Indices
    batch: int
    schedule: Floats
    intercept_step: float


@dataclass(eq=False)
class SubgradientState:
    """Several problems on the same points, with one row or entry each.

    Attributes
    ----------
    weights, intercepts, average, average_intercepts
        The last iterate, and the average.
    squares
        ``Σ‖g‖²`` for the weights, and for the intercept.
    visits, seen, penalty, norm_sum
        The visits so far, the distinct points, ``C Λ``, and the sum of those points' squared lengths.
    """

    weights: Floats
    intercepts: Floats
    average: Floats
    average_intercepts: Floats
    squares: Floats
    visits: int = 0
    seen: int = 0
    penalty: float = 1.0
    norm_sum: float = 0.0

    def take_pass(
        self,
        space: FeatureSpace,
        signed_weights: Floats,
        order: Indices,
        batch: int,
        C: float,
        intercept: bool,
        unseen: bool,
    ) -> tuple[Flags, float]:
        """``signed_weights`` are the ``s_i y_i``. ``unseen`` says that the points are new.

        Returns whether the point at each position violated its margin, and the pass's share in the average.
        """
        edges = np.minimum(np.arange(0, len(order) + batch, batch), len(order))
        ends, sizes = edges[1:], edges[1:] - edges[:-1]
        schedule = self._schedule(space.norms[order], ends, sizes, C, unseen)
        scalars = np.column_stack([np.ones(len(signed_weights)), self.intercepts, self.squares])
        trace, start = np.empty((len(signed_weights), len(ends), 2)), self.weights.copy()
        plan = _PassPlan(signed_weights, order, batch, schedule, _INTERCEPT_STEP * intercept)
        run = _native_pass if batch <= space.largest_batch else _matrix_pass
        steps = run(space, self.weights, plan, scalars, trace)
        self.weights *= scalars[:, :1]
        self.intercepts, self.squares = scalars[:, 1].copy(), scalars[:, 2:].copy()

        # An iterate is its scale times the start and all steps so far, so the average is a sum of those too.
        totals = ((self.visits + edges) / (self.visits + len(order))) ** _AVERAGE_POWER
        shares = totals[1:] - totals[:-1]
        tails = (trace[:, ::-1, 0] * shares[::-1]).cumsum(axis=1)[:, ::-1]
        stepped = space.combine(steps * tails.repeat(sizes, axis=1), order)
        self.average = totals[0] * self.average + tails[:, :1] * start + stepped
        self.average_intercepts = totals[0] * self.average_intercepts + (trace[:, :, 1] * shares).sum(axis=1)
        self.visits += len(order)
        return steps != 0, 1 - totals[0]

    def _schedule(self, norms: Floats, ends: Indices, sizes: Indices, C: float, unseen: bool) -> Floats:
        """For each batch: ``Λ`` before it, ``Λ`` after it, and the scale of the AdaGrad term."""
        seen = self.seen + ends * unseen
        norm_sums = self.norm_sum + (norms.cumsum()[ends - 1] if unseen else np.zeros(len(ends)))
        penalties = np.concatenate([[self.penalty], sizes / seen]).cumsum()
        self.seen, self.penalty, self.norm_sum = int(seen[-1]), float(penalties[-1]), float(norm_sums[-1])
        return np.column_stack(
            [penalties[:-1] / C, penalties[1:] / C, np.sqrt(norm_sums / seen) / _FIRST_STEP]
        )


def solve_subgradient(
    space: FeatureSpace,
    problem: Problem,
    budget: Budget,
    state: SubgradientState,
    batch: int | None,
    shuffle: bool,
) -> Solution:
    """Takes ``state`` through passes over new points, until the gap is narrow. A ``batch`` of None is all.

    If the state has seen other points, these stand for them in the objective. Only `Budget.certify` asks for
    a dual bound.
    """
    losses = [box_loss_of(problem, own) for own in own_classes(problem)]
    pulls = np.array([loss.targets * problem.weights for loss in losses])
    # How often each point has violated its margin, averaged like the weights. It tends to β / (C_i y_i).
    frequencies, dual = np.zeros(pulls.shape), np.full(len(losses), -np.inf)
    objectives, next_dual, batch = list[float](), 1.0, min(batch or space.count, space.count)
    for passes, order in enumerate(space.orders(budget, shuffle), 1):
        violated, share = state.take_pass(
            space, pulls, order, batch, problem.C, problem.intercept, passes == 1
        )
        frequencies *= 1 - share
        frequencies[:, order] += share * violated
        scores = space.scores(state.average)
        norm = space.squared_lengths(state.average, scores)
        scores, stretch = scores + state.average_intercepts[:, None], state.seen / space.count
        primal = norm / 2 + stretch * np.fromiter(map(BoxLoss.value, losses, scores), float)
        objectives.append(primal.sum())
        if budget.certify and space.positive and (passes >= min(next_dual, budget.steps) or budget.late()):
            next_dual = passes * (1 + _DUAL_SPACING)
            dual = np.maximum(dual, _duals(space, losses, problem.C * pulls * frequencies, problem.intercept))
        found = [
            Bounds(own, budget.tol, upper, lower, passes)
            for own, upper, lower in zip(state.average, primal, dual, strict=True)
        ]
        for bounds, loss, own in zip(found, losses, scores, strict=True):
            if bounds.converged:  # the surplus can only tighten the rule, so it is not needed sooner
                bounds.surplus = stretch * loss.surplus(own)
        if all(bounds.converged for bounds in found):
            break
    weights = np.column_stack([state.average[:, :-1], state.average_intercepts])
    solution = solution_from(found, weights, 1.0, budget, norm=norm)
    # It never stalls, but it may leave some time that is too short for another pass.
    solution.outcome[solution.outcome == Outcome.STALLED] = Outcome.OUT_OF_TIME
    return replace(solution, objectives=np.array(objectives))


def _duals(space: FeatureSpace, losses: list[BoxLoss], coefficients: Floats, intercept: bool) -> Floats:
    if intercept:
        coefficients = np.array(list(map(BoxLoss.balanced, losses, coefficients)))
    lengths = space.squared_lengths(space.combine(coefficients, np.arange(space.count)))
    values = np.fromiter(map(BoxLoss.dual_value, losses, coefficients), float)
    return np.asarray(np.maximum(values - lengths / 2, 0))


def _native_pass(
    space: FeatureSpace, weights: Floats, plan: _PassPlan, scalars: Floats, trace: Floats
) -> Floats:
    """Changes ``weights`` and ``scalars``, fills in ``trace``, and returns the step at each position.

    A row of ``scalars`` is the weights' scale, the intercept and both ``Σ‖g‖²``. ``trace`` gets the first two
    after each batch.
    """
    signed_weights, order, batch, schedule, intercept_step = plan
    loop = native.core().linear_subgradient

    def native_pass(problem: int, block: PassBlock, state: Floats, steps: Floats) -> None:
        rows, is_gram, local_order, points, positions = block
        batches = slice(positions.start // batch, -(-positions.stop // batch))
        loop(
            rows,
            is_gram,
            order=local_order,
            pulls=signed_weights[problem, points],
            state=state,
            steps=steps,
            batch=batch,
            norms=space.norms[points],
            schedule=schedule[batches],
            intercept_reach=intercept_step,
            memory=scalars[problem],
            trace=trace[problem, batches],
        )

    return space.run(weights, np.arange(len(signed_weights)), order, batch, native_pass)


def _matrix_pass(
    space: FeatureSpace, weights: Floats, plan: _PassPlan, scalars: Floats, trace: Floats
) -> Floats:
    """The same for large batches, each as a few threaded matrix products."""
    signed_weights, order, batch, schedule, intercept_step = plan
    steps = np.empty((len(signed_weights), len(order)))
    scales, intercepts, squares, intercept_squares = scalars.T
    for index, (before, after, length) in enumerate(schedule):
        positions = slice(index * batch, (index + 1) * batch)
        points = order[positions]
        scores = scales[:, None] * space.scores(weights, points) + intercepts[:, None]
        violators = signed_weights[:, points] * (np.sign(signed_weights[:, points]) * scores < 1)
        gradients, totals = space.combine(violators, points), violators.sum(axis=1)
        squares += np.maximum(space.squared_lengths(gradients), 0)
        damping = length * np.sqrt(squares)
        scales *= (before + damping) / (after + damping)
        rates = (1 / (after + damping) / scales)[:, None]
        weights += rates * gradients
        steps[:, positions] = rates * violators
        intercept_squares += totals * totals
        intercepts += intercept_step * totals / np.sqrt(np.where(totals != 0, intercept_squares, 1.0))
        trace[:, index] = np.column_stack([scales, intercepts])
    return steps
