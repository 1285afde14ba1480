"""The perceptron's rule: where ``y f(x) ≤ 0``, add ``y φ(x)`` to the weights."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import own_classes, signs_of
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.online.feature_spaces import FeatureSpace, InputSpace, PassBlock, calls_in_time

# A call that reads this many values takes far longer than the Python around it.
_MOST_VALUES_PER_CALL = 1 << 18
# Reading this many takes about as long as that Python, so even the first call may.
_FIRST_VALUES = 1 << 15


@dataclass(eq=False)
class PerceptronState:
    """Several problems on the same points, with one row or entry each.

    ``average`` is the mean of the weights after each of the ``visits`` so far, if it is wanted. If
    ``updates`` is a list, it gains arrays with a row for each mistake: the visit, the point and the problem.
    """

    weights: Floats
    average: Floats | None
    visits: Indices
    updates: list[Indices] | None = None

    def take_passes(self, space: FeatureSpace, signs: Floats, orders: Indices, problems: Indices) -> Indices:
        """Shows the points to some of the problems, in each row of ``orders``. An average needs one row.

        Returns the mistakes of each problem in each pass. Those after its first faultless one do not count.
        """
        loop = native.core().linear_perceptron

        def native_pass(problem: int, block: PassBlock, state: Floats, steps: Floats) -> None:
            loop(block.rows, block.is_gram, block.order, signs[problem, block.points], state, steps)

        order = orders.ravel()
        steps = space.run(self.weights, problems, order, 1, native_pass)
        mistakes = (steps != 0).reshape(len(problems), *orders.shape).sum(axis=2)
        if self.updates is not None:
            when, which = np.nonzero(steps.T)
            erring = problems[which]
            self.updates.append(np.column_stack([self.visits[erring] + when, order[when], erring]))
        self.visits[problems] += orders.shape[1] * (1 + (mistakes[:, :-1] > 0).sum(axis=1))
        if self.average is not None:
            # The final weights held for the whole pass, but for each step at the visits before it.
            total = len(order) * (self.weights[problems] - self.average[problems])
            total -= space.combine(steps * np.arange(len(order)), order)
            self.average[problems] += total / self.visits[problems, None]
        return np.asarray(mistakes)


def solve_perceptron(
    space: FeatureSpace, problem: Problem, budget: Budget, state: PerceptronState, shuffle: bool
) -> Solution:
    """Takes ``state`` through passes until one has no mistake.

    The history counts each pass's mistakes. There is no objective, so no bounds and no norm are computed.
    """
    signs = np.array([signs_of(problem, own) for own in own_classes(problem)])
    left, history, visits = np.arange(len(signs)), list[tuple[float, int, float]](), state.visits.copy()
    # Python costs more than a short pass, so several go in one call. After a faultless one they do nothing.
    several = isinstance(space, InputSpace) and state.average is None
    values, random = space.count * space.width, np.random.PCG64(budget.seed) if shuffle else None
    for allowed in calls_in_time(budget):
        done = len(history)
        wanted = min(done // 2 + _FIRST_VALUES // values, _MOST_VALUES_PER_CALL // values) if several else 1
        orders = space.orders(random, min(max(wanted, 1), allowed, budget.steps - done))
        mistakes = state.take_passes(space, signs, orders, left)
        totals, elapsed = mistakes.sum(axis=0), budget.elapsed()
        history += [(elapsed, total, -np.inf) for total in totals[: np.count_nonzero(totals) + 1].tolist()]
        left = left[mistakes[:, -1] > 0]
        if not len(left) or len(history) == budget.steps:
            break
    weights = state.weights if state.average is None else state.average
    passes = (state.visits - visits) // space.count
    found = [Bounds(own, 0.0, steps=steps) for own, steps in zip(weights, passes.tolist(), strict=True)]
    converged = (np.bincount(left, minlength=len(signs)) == 0).tolist()
    solution = solution_from(found, weights, 1.0, budget, converged, norm=np.full(len(signs), np.nan))
    return replace(solution, history=np.array(history))
