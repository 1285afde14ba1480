"""Where the path of an L1-penalised classifier begins."""

import math
from dataclasses import replace
from typing import Any

from widemargin._arrays import Matrix
from widemargin._parameters import check_parameters
from widemargin.estimators.linear.svc import LinearSVC
from widemargin.fitting.linear import LinearFitter

_LOSSES = {"squared_hinge": "squared_hinge", "log": "logistic"}


def l1_min_c(
    X: Matrix,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
    penalize_intercept: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
) -> float:
    """The ``C`` up to which a classifier with ``penalty="l1"`` has only zero weights.

    With the defaults it is scikit-learn's function of this name, which counts the intercept as a weight.
    A search over ``C`` under that penalty can start from this value.

    Parameters
    ----------
    X, y
        The training data. ``y`` may be an indicator matrix.
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        That of `LinearSVC`, or the logistic loss.
    fit_intercept, intercept_scaling, sample_weight, class_weight
        As in `LinearSVC`.
    penalize_intercept : bool, default=True
        False, with ``loss="log"``, gives the bound for `LogisticClassifier`: a free intercept, and the
        softmax loss for more than two classes.

    Raises
    ------
    ValueError
        If the weights are zero at every ``C``.

    Examples
    --------
    >>> X, y = [[-1.0], [1.0]], ["no", "yes"]
    >>> l1_min_c(X, y)
    0.25
    >>> [LinearSVC("l1", C=C).fit(X, y).coef_.round(2).item() for C in (0.25, 0.5)]
    [0.0, 0.5]
    """
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise ValueError(
            f"The 'loss' parameter of l1_min_c must be 'squared_hinge' or 'log'. Got {loss!r} instead."
        )
    model = LinearSVC(
        "l1",
        fit_intercept=fit_intercept,
        intercept_scaling=intercept_scaling,
        penalize_intercept=penalize_intercept,
        class_weight=class_weight,
    )
    check_parameters(model)
    X, problem = model._afresh(X, y, sample_weight)
    joint = loss == "log" and not penalize_intercept and problem.single_label and len(problem.present) > 2
    least = LinearFitter(X).l1_threshold(
        replace(problem, loss=_LOSSES[loss], scheme="joint" if joint else "ovr")
    )
    if math.isinf(least):
        raise ValueError(
            "Ill-posed l1_min_c calculation: l1 will always select zero coefficients for this data, since no "
            "feature is correlated with the labels."
        )
    return least
