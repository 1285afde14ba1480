"""From the name of a loss and the labels to the problems of a linear fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.problems.group_losses import CrammerSingerHinge, Softmax
from widemargin.problems.losses import Logistic, Loss, hinge, insensitive, least_squares
from widemargin.solvers.primal.bundles import Bundle

_JOINT = {"crammer_singer": CrammerSingerHinge, "softmax": Softmax}
_REGRESSION = ("epsilon_insensitive", "squared_epsilon_insensitive")
# The squares of the targets must fit in float64, with room for their sum.
_LARGEST_TARGET = 1e140


@dataclass(frozen=True, eq=False)
class LinearProblems:
    """``count`` problems on the same rows: a joint one, a regression, or one for each class or label.

    ``y`` holds class codes, an indicator matrix or targets. ``costs`` are the rows' ``C``. ``sides`` has a
    row for each function: what multiplies the costs of its negative rows, and of its positive ones.
    """

    name: str
    y: Any
    costs: Floats
    sides: Floats
    epsilon: float
    count: int

    @staticmethod
    def of(
        name: str, y: Any, costs: Floats, class_weights: Floats | None = None, epsilon: float = 0.0
    ) -> "LinearProblems":
        """With one problem for each class, a class's weight counts in its own problem only.

        With an indicator matrix, ``class_weights`` is ``sides``.
        """
        if name in _REGRESSION:
            y = np.asarray(y, dtype=np.float64)
            if (largest := np.abs(y).max()) > _LARGEST_TARGET:
                raise ValueError(
                    f"y holds values as large as {largest:.3g}, whose squares overflow. Scale it."
                )
            return LinearProblems(name, y, costs, np.ones((1, 2)), epsilon, 1)
        if y.ndim == 2:
            sides = np.ones((y.shape[1], 2)) if class_weights is None else class_weights
            return LinearProblems(name, y, costs, sides, 0.0, len(sides))
        class_weights = np.ones(max(y.max() + 1, 2)) if class_weights is None else class_weights
        sides = np.ones((len(class_weights), 2))
        if name in _JOINT or len(sides) == 2:
            return LinearProblems(
                name, y, costs * class_weights[y], sides if name in _JOINT else sides[:1], 0.0, 1
            )
        sides[:, 1] = class_weights
        return LinearProblems(name, y, costs, sides, 0.0, len(sides))

    @property
    def functions(self) -> int:
        return len(self.sides)

    def loss(self, problem: int) -> Loss:
        squared = self.name.startswith("squared")
        if self.name in _JOINT:
            return _JOINT[self.name](self.y, self.functions, self.costs)
        if self.name in _REGRESSION:
            return insensitive(self.y, self.costs, self.epsilon, squared)
        positive = self.y[:, problem] if self.y.ndim == 2 else self.y == (problem if self.count > 1 else 1)
        signs, costs = positive * 2.0 - 1, self.costs
        if (self.sides[problem] != 1).any():
            costs = costs * self.sides[problem][positive.astype(np.intp)]
        if self.name.endswith("hinge"):
            return hinge(signs, costs, squared)
        return Logistic(signs, costs) if self.name == "logistic" else least_squares(signs, costs)

    def bundle(self, span: slice) -> Bundle:
        """Some consecutive problems of the hinge loss or its square."""
        factors = self.sides[span]
        bits = 1 << np.arange(len(factors), dtype=np.int32)
        if self.y.ndim == 2:
            members = self.y[:, span] @ bits
        else:
            members = np.pad(bits, (span.start, self.count - span.stop))[self.y]
        return Bundle(members, self.costs, factors, self.name == "squared_hinge")
