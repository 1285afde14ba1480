"""What a fit minimises: ``penalty(w) + C Σ s_i loss(y_i, f(x_i))``, where ``f(x) = w·φ(x) + b``."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.problems.reductions import Reduction

#: How many classes become problems: one against one, one against the rest, or all in one. Jointly, the hinge
#: is Crammer and Singer's loss, and the logistic loss is the softmax.
Scheme = Literal["ovo", "ovr", "joint"]

CLASS_LOSSES = ("hinge", "squared_hinge", "nu_hinge", "logistic", "least_squares", "perceptron")
TARGET_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive", "nu_insensitive", "pinball")
LOSSES = (*CLASS_LOSSES, *TARGET_LOSSES, "one_class")


@dataclass(frozen=True, eq=False)
class Problem:
    """A loss and a penalty on the rows of some data. `dataclasses.replace` gives other rows, labels or ``C``.

    Attributes
    ----------
    loss
        One of `LOSSES`. The last, and those that begin with "nu", take ``nu``. "pinball" takes ``quantile``.
    y
        Each row's position in ``classes``; or a Boolean matrix with a column for each label; or a target, or
        a column for each of several; or None.
    weights
        The rows' ``s_i``. Zero leaves a row out.
    l1
        Whether the penalty is ``‖w‖₁``, and not ``½‖w‖²``.
    constant
        The value of the feature whose weight is a penalised intercept. Zero is no intercept, and None is one
        without a penalty.
    class_weights
        A factor on ``s_i`` for each class. With many labels a row, a pair for each label: for its 0 and its
        1.
    own_problem_only
        Whether a class's weight counts only in its own problem against the rest, as in LIBLINEAR.
    folds
        Each row's fold, if held-out scores are wanted too. A row of fold −1 is never held out.
    """

    loss: str
    y: Any
    weights: Floats
    C: float = 1.0
    epsilon: float = 0.0
    nu: float = 0.5
    quantile: float = 0.5
    l1: bool = False
    constant: float | None = None
    classes: Any = None
    scheme: Scheme = "ovr"
    class_weights: Floats | None = None
    own_problem_only: bool = False
    folds: Indices | None = None

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise ValueError(f"There is no loss {self.loss!r}. Choose from {', '.join(LOSSES)}.")

    @property
    def squared(self) -> bool:
        return self.loss.startswith("squared")

    @property
    def slopes(self) -> tuple[float, float]:
        """What a unit of error costs in regression, for a target above its score and for one below."""
        return (self.quantile, 1 - self.quantile) if self.loss == "pinball" else (1.0, 1.0)

    def errors(self, residuals: Floats) -> Floats:
        """The sizes of ``y − f``, times their `slopes`."""
        return np.maximum(self.slopes[0] * residuals, -self.slopes[1] * residuals)

    @property
    def is_quadratic(self) -> bool:
        """Whether the objective is smooth, and made of quadratic pieces."""
        return (self.squared or self.loss == "least_squares") and not self.l1 and self.C < np.inf

    @property
    def is_least_squares(self) -> bool:
        """Whether it is ridge regression, of targets or of labels, with a free intercept or none."""
        one_piece = self.loss != "squared_hinge" and self.epsilon == 0
        return self.is_quadratic and one_piece and not self.constant

    @property
    def intercept(self) -> bool:
        return self.constant != 0

    @property
    def balanced(self) -> bool:
        """Whether each function's dual coefficients sum to zero, as they do under a free intercept."""
        return self.constant is None and self.loss != "one_class"

    @property
    def multilabel(self) -> bool:
        return self.classes is not None and self.y.ndim == 2

    @property
    def single_label(self) -> bool:
        """Whether each row has one class."""
        return self.classes is not None and self.y.ndim == 1

    @property
    def strata(self) -> Indices:
        """What folds and samples keep in proportion: each row's class if it has one, and otherwise zero."""
        return self.y if self.single_label else np.zeros(len(self.weights), np.int64)

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's weight, times its class's."""
        if self.class_weights is None or self.multilabel:
            return self.weights
        return np.asarray(self.weights * self.class_weights[self.y])

    @cached_property
    def rows(self) -> Indices:
        """The rows that take part."""
        return self.row_weights.nonzero()[0]

    @cached_property
    def reduction(self) -> Reduction:
        """The two-class problems. Two classes against the rest are one pair."""
        k = len(self.classes)
        return Reduction(
            self.y, self.row_weights, k, self.scheme == "ovo" or (self.scheme == "ovr" and k == 2)
        )

    @cached_property
    def present(self) -> Indices:
        """The positions of the classes that take part."""
        if not self.single_label:
            return np.arange(len(self.classes))
        return np.bincount(self.y, self.row_weights).nonzero()[0]

    def on(self, rows: Indices) -> "Problem":
        """The same problem, for data that is just these rows."""
        y, folds = (None if each is None else each[rows] for each in (self.y, self.folds))
        return replace(self, y=y, weights=self.weights[rows], folds=folds)

    def fold_weights(self) -> Floats:
        """A row of training weights for each of the ``folds``."""
        assert self.folds is not None
        return np.asarray(self.row_weights * (self.folds != np.arange(max(self.folds.max(), 0) + 1)[:, None]))

    def reduced(self, present: Indices | None = None) -> "Problem":
        """The same problem on `rows`, with only the ``present`` classes: by default those with weight."""
        problem = self if len(self.rows) == len(self.weights) else self.on(self.rows)
        if not self.single_label:
            return problem
        if len(present := self.present if present is None else present) == len(self.classes):
            return problem
        factors = None if self.class_weights is None else self.class_weights[present]
        codes = np.searchsorted(present, problem.y)
        return replace(problem, y=codes, classes=self.classes[present], class_weights=factors)
