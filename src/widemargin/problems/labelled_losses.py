"""From a `Problem` to the losses of its functions, for the solvers that work on scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.problems.group_losses import CrammerSingerHinge, Softmax
from widemargin.problems.losses import BoxLoss, Logistic, Loss, hinge, insensitive, least_squares
from widemargin.problems.problem import Problem

_JOINT_LOSSES = {"hinge": CrammerSingerHinge, "logistic": Softmax}
_TUBES = ("epsilon_insensitive", "squared_epsilon_insensitive")
_EVERY_ROW = slice(None)


def own_classes(problem: Problem) -> range:
    """The class or label that each function is positive for. Of two classes, only the second has one."""
    if problem.classes is None:
        return range(1)
    count = max(len(problem.classes), 1 if problem.multilabel else 2)
    return range(count == 2 and problem.single_label and problem.scheme != "joint", count)


def side_factors(problem: Problem, own: int) -> Any:
    """What multiplies ``C`` for the negative rows of a class's or label's problem, and for the positive."""
    factors = problem.class_weights
    if factors is None or not (problem.multilabel or problem.own_problem_only):
        return 1.0, 1.0
    if problem.multilabel:
        return factors[own]
    return factors if len(factors) == 2 else (1.0, factors[own])


def row_costs(problem: Problem, rows: Indices | slice = _EVERY_ROW) -> Floats:
    """Each row's ``C``, before any `side_factors`."""
    return problem.C * (problem.weights if problem.own_problem_only else problem.row_weights)[rows]


def signs_of(problem: Problem, own: int, rows: Indices | slice = _EVERY_ROW, dtype: Any = float) -> Any:
    """1 for the rows of a class or label, and −1 for the others."""
    members = problem.y[rows, own] if problem.multilabel else problem.y[rows] == own
    return members.astype(dtype) * 2 - 1


def loss_of(problem: Problem, own: int) -> Loss:
    """The loss of the function for one of the `own_classes`, or the one loss of a joint problem."""
    if problem.scheme == "joint":
        if problem.loss not in _JOINT_LOSSES:
            raise ValueError(f"The loss {problem.loss!r} has no joint form. Use 'hinge' or 'logistic'.")
        costs = problem.C * problem.row_weights
        return _JOINT_LOSSES[problem.loss](problem.y, len(own_classes(problem)), costs)
    return row_loss_of(problem, own)


def row_loss_of(
    problem: Problem, own: int, rows: Indices | slice = _EVERY_ROW, dtype: Any = float
) -> BoxLoss | Logistic:
    """`loss_of` on some rows, where it has one score a row. ``dtype`` is that of its signs."""
    if problem.loss == "logistic":
        return Logistic(*_signs_and_costs(problem, own, rows, dtype))
    return box_loss_of(problem, own, rows, dtype)


def losses_of(problem: Problem) -> Iterator[Loss]:
    """`loss_of` for each of the separate problems, or for the joint one."""
    return (loss_of(problem, own) for own in own_classes(problem)[: 1 if problem.scheme == "joint" else None])


def box_loss_of(
    problem: Problem, own: int, rows: Indices | slice = _EVERY_ROW, dtype: Any = float
) -> BoxLoss:
    """`loss_of` on some rows, where it is a `BoxLoss`. ``dtype`` is that of its signs."""
    if problem.loss in _TUBES:
        targets = np.asarray(problem.y[rows], dtype=np.float64)
        return insensitive(targets, row_costs(problem, rows), problem.epsilon, problem.squared)
    if problem.loss in ("hinge", "squared_hinge"):
        return hinge(*_signs_and_costs(problem, own, rows, dtype), problem.squared)
    if problem.loss == "least_squares":
        return least_squares(*_signs_and_costs(problem, own, rows, dtype))
    raise ValueError(f"This solver cannot minimise the loss {problem.loss!r}.")


def level_of_flat_targets(problem: Problem) -> float | None:
    """The free intercept that fits a regression without any loss, if there is one.

    The optimum is then zero, which no share of the objective can prove unless a fit starts exactly there.
    """
    if problem.constant is not None or problem.loss not in _TUBES:
        return None
    targets = problem.y[problem.rows]
    low, high = float(targets.min()), float(targets.max())
    return low + (high - low) / 2 if high - low <= 2 * problem.epsilon else None


def _signs_and_costs(problem: Problem, own: int, rows: Indices | slice, dtype: Any) -> tuple[Any, Floats]:
    signs, costs = signs_of(problem, own, rows, dtype), row_costs(problem, rows)
    negative, positive = side_factors(problem, own)
    return signs, costs if negative == positive == 1 else costs * np.where(signs > 0, positive, negative)
