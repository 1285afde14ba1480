"""Subgradient descent on ``½‖w‖² + C Σ s_i (1 − y_i (w·φ(x_i) + b))₊``, with no learning rate to choose.

Each visit carries ``λ = 1 / (Cn)`` of the penalty, where ``n`` counts the distinct points so far, so a stream
needs no length in advance. With ``Λ`` the sum of those, and ``g`` the sum of ``s_i y_i φ(x_i)`` over a
batch's violators,

    w ← w + (g − ΔΛ w) / (Λ + scale · √Σ‖g‖²).

Late steps are Pegasos's ``1 / (λt)``. The second term is AdaGrad's, and damps the early ones; its ``scale``
is a share of the points' typical length. The intercept has no penalty, and takes AdaGrad's steps alone. The
model is an average of the iterates that favours the later ones.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.labelled_losses import box_loss_of, own_classes
from widemargin.problems.losses import BoxLoss
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import LEAST_TOL, Bounds, solution_from
from widemargin.solvers.online.feature_spaces import FeatureSpace, InputSpace, PassBlock, calls_in_time

# A first step moves the intercept by one margin.
_INTERCEPT_STEP = 1.0
# The dual costs a pass of its own, so it is taken only as the passes grow by this factor.
_DUAL_SPACING = 1.1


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

    @property
    def counters(self) -> tuple[int, int, float, float]:
        return self.visits, self.seen, self.penalty, self.norm_sum

    @counters.setter
    def counters(self, counters: tuple[int, int, float, float]) -> None:
        self.visits, self.seen, self.penalty, self.norm_sum = counters


class _Descent:
    """The passes of one `solve_subgradient`. The state's ``weights`` and ``average`` change in place."""

    def __init__(
        self,
        space: FeatureSpace,
        problem: Problem,
        state: SubgradientState,
        batch: int,
        random: np.random.BitGenerator | None,
    ) -> None:
        self.space, self.problem, self.state, self.batch, self.random = space, problem, state, batch, random
        self.losses = [box_loss_of(problem, own) for own in own_classes(problem)]
        self.pulls = np.array([loss.targets * problem.weights for loss in self.losses])
        self.intercept_step = _INTERCEPT_STEP * problem.intercept
        # How often each point has violated its margin, averaged like the weights. It tends to β / (C_i y_i).
        self.frequencies = np.zeros(self.pulls.shape)
        self.duals, self.next_dual = np.full(len(self.losses), -np.inf), 1.0
        self.objectives: list[float] = []
        # A row for each problem: the weights' scale, the intercept and both Σ‖g‖².
        self.scalars = np.ones((len(self.losses), 4))
        self.scalars[:, 1], self.scalars[:, 2:] = state.intercepts, state.squares
        state.intercepts, state.squares = self.scalars[:, 1], self.scalars[:, 2:]
        state.average_intercepts = state.average_intercepts.copy()

    def take_passes(self, most: int, tol: float) -> None:
        """At least one. It measures all but the last, and stops at a gap within ``tol``."""
        space, state, done = self.space, self.state, len(self.objectives)
        if not isinstance(space, InputSpace) or self.batch > space.largest_batch:
            return self._take_pass(space.orders(self.random)[0], unseen=done == 0)
        objectives = np.empty(most)
        state.counters, made, self.next_dual = space.design.core.linear_subgradient_on_rows(
            rows=space.design.rows,
            norms=space.norms,
            pulls=self.pulls,
            batch=self.batch,
            C=self.problem.C,
            intercept_reach=self.intercept_step,
            random=self.random and self.random.capsule,
            first=done,
            counters=state.counters,
            weights=state.weights,
            average=state.average,
            average_intercepts=state.average_intercepts,
            memory=self.scalars,
            frequencies=self.frequencies,
            tol=max(tol, LEAST_TOL),
            next_dual=self.next_dual,
            dual_spacing=_DUAL_SPACING,
            duals=self.duals,
            objectives=objectives,
            threads=space.design.threads,
        )
        self.objectives += objectives[: made - 1].tolist()

    def raise_duals(self, passes: int) -> None:
        space, coefficients = self.space, self.problem.C * self.pulls * self.frequencies
        if self.problem.intercept:
            coefficients = np.array(list(map(BoxLoss.balanced, self.losses, coefficients)))
        lengths = space.squared_lengths(space.combine(coefficients, np.arange(space.count)))
        values = np.fromiter(map(BoxLoss.dual_value, self.losses, coefficients), float)
        self.duals = np.maximum(self.duals, np.maximum(values - lengths / 2, 0))
        self.next_dual = passes * _DUAL_SPACING

    def _take_pass(self, order: Indices, unseen: bool) -> None:
        """With a kernel or with large batches, where the products take far longer than Python does."""
        space, state, batch = self.space, self.state, self.batch
        # For each batch: Λ before it, Λ after it, the AdaGrad term's scale, and its share of the average.
        plan = np.empty((math.ceil(len(order) / batch), 4))
        state.counters, kept = native.core().linear_subgradient_plan(
            space.norms, order, batch, self.problem.C, unseen, state.counters, plan
        )
        # Each problem's scale and intercept after each batch.
        trace, start = np.empty((len(self.pulls), len(plan), 2)), state.weights.copy()
        steps = (self._steps_on_gram if batch <= space.largest_batch else self._steps_by_products)(
            order, plan, trace
        )
        state.weights *= self.scalars[:, :1]
        self.scalars[:, 0] = 1

        # An iterate is its scale times the start and all steps so far, so the average is a sum of those too.
        shares = plan[:, 3]
        tails = (trace[:, ::-1, 0] * shares[::-1]).cumsum(axis=1)[:, ::-1]
        stepped = space.combine(steps * tails[:, np.arange(len(order)) // batch], order)
        state.average[:] = kept * state.average + tails[:, :1] * start + stepped
        state.average_intercepts = kept * state.average_intercepts + (trace[:, :, 1] * shares).sum(axis=1)
        self.frequencies *= kept
        self.frequencies[:, order] += (1 - kept) * (steps != 0)

    def _steps_on_gram(self, order: Indices, plan: Floats, trace: Floats) -> Floats:
        """Changes the weights and the scalars, fills in ``trace``, and returns the step at each position."""
        space, batch, loop = self.space, self.batch, native.core().linear_subgradient_on_gram

        def native_pass(problem: int, block: PassBlock, state: Floats, steps: Floats) -> None:
            batches = slice(block.positions.start // batch, -(-block.positions.stop // batch))
            loop(
                block.rows,
                order=block.order,
                pulls=self.pulls[problem, block.points],
                state=state,
                steps=steps,
                batch=batch,
                norms=space.norms[block.points],
                plan=plan[batches],
                intercept_reach=self.intercept_step,
                memory=self.scalars[problem],
                trace=trace[problem, batches],
            )

        return space.run(self.state.weights, np.arange(len(self.pulls)), order, batch, native_pass)

    def _steps_by_products(self, order: Indices, plan: Floats, trace: Floats) -> Floats:
        """The same for large batches, each as a few threaded matrix products."""
        space, weights, steps = self.space, self.state.weights, np.empty(self.pulls.shape)
        scales, intercepts, squares, intercept_squares = self.scalars.T
        for index, (before, after, length, _) in enumerate(plan):
            positions = slice(index * self.batch, (index + 1) * self.batch)
            pulls = self.pulls[:, points := order[positions]]
            scores = scales[:, None] * space.scores(weights, points) + intercepts[:, None]
            violators = pulls * (np.sign(pulls) * scores < 1)
            gradients, totals = space.combine(violators, points), violators.sum(axis=1)
            squares += np.maximum(space.squared_lengths(gradients), 0)
            damping = length * np.sqrt(squares)
            scales *= (before + damping) / (after + damping)
            rates = (1 / (after + damping) / scales)[:, None]
            weights += rates * gradients
            steps[:, positions] = rates * violators
            intercept_squares += totals * totals
            intercepts += (
                self.intercept_step * totals / np.sqrt(np.where(totals != 0, intercept_squares, 1.0))
            )
            trace[:, index] = np.column_stack([scales, intercepts])
        return steps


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
    batch = min(batch or space.count, space.count)
    descent = _Descent(space, problem, state, batch, np.random.PCG64(budget.seed) if shuffle else None)
    losses, objectives = descent.losses, descent.objectives
    for allowed in calls_in_time(budget):
        descent.take_passes(min(allowed, budget.steps - len(objectives)), budget.tol)
        scores = space.scores(state.average)
        norm = space.squared_lengths(state.average, scores)
        scores, stretch = scores + state.average_intercepts[:, None], state.seen / space.count
        primal = norm / 2 + stretch * np.fromiter(map(BoxLoss.value, losses, scores), float)
        objectives.append(sum(primal.tolist()))
        passes = len(objectives)
        if (
            budget.certify
            and space.positive
            and (passes >= min(descent.next_dual, budget.steps) or budget.late())
        ):
            descent.raise_duals(passes)
        found = [
            Bounds(own, budget.tol, upper, lower, passes)
            for own, upper, lower in zip(state.average, primal.tolist(), descent.duals.tolist(), strict=True)
        ]
        for bounds, loss, own in zip(found, losses, scores, strict=True):
            if bounds.converged:  # the surplus can only tighten the rule, so it is not needed sooner
                bounds.surplus = stretch * loss.surplus(own)
        if passes == budget.steps or all(bounds.converged for bounds in found):
            break
    weights = state.average.copy()
    weights[:, -1] = state.average_intercepts
    solution = solution_from(found, weights, 1.0, budget, norm=norm)
    # It never stalls, but it may leave some time that is too short for another pass.
    solution.outcome[solution.outcome == Outcome.STALLED] = Outcome.OUT_OF_TIME
    return replace(solution, objectives=np.array(objectives))
