"""How strongly a classifier takes each row for each class, and which class is the rare one."""

from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.estimators.pipelines import fitted_steps_of

# Classes are uneven if the commonest has this many times the rows of the rarest.
_UNEVEN = 2


def class_scores(model: Any, X: Any) -> Floats:
    """A column for each class: its probability if the model has them, and else its decision value."""
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X))
    scores = np.asarray(model.decision_function(X))
    if scores.ndim > 1 and getattr(fitted_steps_of(model)[-1], "decision_function_shape", None) == "ovo":
        raise ValueError('This model scores pairs of classes. It needs decision_function_shape="ovr".')
    return by_class(scores)


def by_class(decisions: Floats) -> Floats:
    """Two classes have one decision value, which is the second's. The first's is its negative."""
    return np.column_stack([-decisions, decisions]) if decisions.ndim == 1 else decisions


def rare_class(sizes: Indices) -> int | None:
    """The position of the smallest class that has rows, or None if the classes are about even."""
    present = np.flatnonzero(sizes)
    if len(present) < 2 or sizes.max() < _UNEVEN * sizes[present].min():
        return None
    return int(present[sizes[present].argmin()])
