"""The perceptron's rule: where ``y f(x) ≤ 0``, add ``y φ(x)`` to the weights."""

from dataclasses import dataclass

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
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
        return np.asarray(np.count_nonzero(steps, axis=1))
