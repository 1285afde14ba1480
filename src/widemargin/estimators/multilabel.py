"""Many labels a row, as an indicator matrix: one column a label, holding 0 or 1."""

from typing import Any

import numpy as np

from widemargin._arrays import Flags, Floats, dense
from widemargin.estimators.inputs import weigh_classes

_EXPECTED = "Give a label for each row, or an indicator matrix of 0 and 1 such as MultiLabelBinarizer makes."


def is_multilabel(y: Any) -> bool:
    """Whether ``y`` has several columns. A single one holds classes."""
    try:
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    except ValueError:
        raise ValueError(f"The rows of y differ in length. {_EXPECTED}") from None
    return len(shape) == 2 and shape[1] > 1


def checked_indicators(y: Any, n_points: int) -> Flags:
    y = dense(y)
    if len(y) != n_points:
        raise ValueError(f"X has {n_points} rows but y has {len(y)}: inconsistent numbers of samples.")
    indicators: Flags = np.ascontiguousarray(y == 1)
    if not (known := indicators | (y == 0)).all():
        raise ValueError(f"y has {y.shape[1]} columns and holds {y[~known].tolist()[0]!r}. {_EXPECTED}")
    return indicators


def label_weights(class_weight: Any, indicators: Flags, weights: Floats) -> Floats:
    """For each label, the factors of the rows that lack it and of those that have it."""
    if isinstance(class_weight, dict) and not (set(class_weight) <= {0, 1} and all(class_weight.values())):
        raise ValueError(
            f"With many labels a row, class_weight gives positive weights to 0 and 1, not {class_weight}."
        )
    columns = indicators.T.astype(np.int8)
    return np.array([weigh_classes(class_weight, np.arange(2), column, weights) for column in columns])
