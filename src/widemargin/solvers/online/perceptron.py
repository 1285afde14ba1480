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
from widemargin.solvers.online.feature_spaces import FeatureSpace, PassBlock


@dataclass(eq=False)
class PerceptronState:
    """Several problems on the same points, with one row or entry each.

    ``average`` is the mean of the weights after each of the ``visits`` so far, if it is wanted.
    """

    weights: Floats
    average: Floats | None
    visits: Indices

    def take_pass(self, space: FeatureSpace, signs: Floats, order: Indices, problems: Indices) -> Indices:
        """Shows the points to some of the problems. Returns how many mistakes each made."""
        loop = native.core().linear_perceptron

        def native_pass(problem: int, block: PassBlock, state: Floats, steps: Floats) -> None:
            loop(block.rows, block.is_gram, block.order, signs[problem, block.points], state, steps)

        steps = space.run(self.weights, problems, order, 1, native_pass)
        self.visits[problems] += len(order)
        if self.average is not None:
            # The final weights held for the whole pass, but for each step at the visits before it.
            total = len(order) * (self.weights[problems] - self.average[problems])
            total -= space.combine(steps * np.arange(len(order)), order)
            self.average[problems] += total / self.visits[problems, None]
        return np.array([np.count_nonzero(own) for own in steps])


def solve_perceptron(
    space: FeatureSpace, problem: Problem, budget: Budget, state: PerceptronState, shuffle: bool
) -> Solution:
    """Takes ``state`` through passes until one has no mistake.

    The history counts each pass's mistakes. There is no objective, so no bounds and no norm are computed.
    """
    signs = np.array([signs_of(problem, own) for own in own_classes(problem)])
    left, history, visits = np.arange(len(signs)), [], state.visits.copy()
    for order in space.orders(budget, shuffle):
        mistakes = state.take_pass(space, signs, order, left)
        history.append((budget.elapsed(), sum(mistakes.tolist()), -np.inf))
        if not len(left := left[mistakes > 0]):
            break
    weights = state.weights if state.average is None else state.average
    passes = (state.visits - visits) // space.count
    found = [Bounds(own, 0.0, steps=steps) for own, steps in zip(weights, passes.tolist(), strict=True)]
    converged = (np.bincount(left, minlength=len(signs)) == 0).tolist()
    solution = solution_from(found, weights, 1.0, budget, converged, norm=np.full(len(signs), np.nan))
    return replace(solution, history=np.array(history))
