"""What the calibrators of a ``CalibratedClassifierCV`` take as input, which scikit-learn 1.10 changed.

Before, they took a classifier's scores if it had any. Now they take its probabilities if it has any, and a
sigmoid takes their log odds. Nothing in a fitted model records which it was.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin

#: A probability is kept this far from 0 and 1, so that its logarithms are finite.
EPSILON = float(np.finfo(np.float64).eps)
#: Before 1.10, this was added to it instead.
SHIFT = 1e-12
_OF_PROBABILITIES: dict[str, Callable[[Any], Any]] = {
    "probability": lambda p: p,
    "log_odds": lambda p: logit(p.clip(EPSILON, 1 - EPSILON)),
    "log": lambda p: np.log(p.clip(EPSILON, 1 - EPSILON)),
    "shifted_log": lambda p: np.log(p + SHIFT),
}
# A temperature takes a column for each class, even where there are two.
_FOR_TEMPERATURE = ("log", "shifted_log")


def minor_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


def calibrator_input(fold: Any, version: str) -> tuple[Any, str]:
    """The classifier of one fold, and what that version of scikit-learn takes from it."""
    estimator, is_recent = fold.estimator, minor_version(version) >= (1, 10)
    if isinstance(estimator, CalibratorInput):
        return estimator.estimator, estimator.response
    if not hasattr(estimator, "predict_proba") or (hasattr(estimator, "decision_function") and not is_recent):
        return estimator, "scores"
    if fold.method == "temperature":
        return estimator, "log" if is_recent else "shifted_log"
    return estimator, "log_odds" if is_recent and fold.method == "sigmoid" else "probability"


class CalibratorInput(ClassifierMixin, BaseEstimator):
    """A classifier in a loaded ``CalibratedClassifierCV`` that another version of scikit-learn fitted.

    It has only a ``decision_function``, which every version passes on unchanged, and that gives the
    calibrators the input on which they were fitted.

    Parameters
    ----------
    estimator : classifier
        Already fitted.
    response : {"scores", "probability", "log_odds", "log", "shifted_log"}
        Its ``decision_function``, or a function of its ``predict_proba``.
    """

    __module__ = "widemargin.io"

    def __init__(self, estimator: Any = None, response: str = "scores") -> None:
        self.estimator, self.response = estimator, response

    @property
    def classes_(self) -> Any:
        return self.estimator.classes_

    def fit(self, X: Any, y: Any) -> Self:
        """Does nothing, as in a ``FrozenEstimator``."""
        return self

    def decision_function(self, X: Any) -> Any:
        if self.response == "scores":
            return self.estimator.decision_function(X)
        values = _OF_PROBABILITIES[self.response](self.estimator.predict_proba(X))
        return values[:, 1] if values.shape[1] == 2 and self.response not in _FOR_TEMPERATURE else values
