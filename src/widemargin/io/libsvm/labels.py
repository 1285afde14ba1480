"""The labels of a training file, as LIBSVM and LIBLINEAR take them."""

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.io.libsvm.text import SparseRows

# Beyond this, a sum of squares overflows.
_LARGEST_TARGET = 1e140


def checked_labels(rows: SparseRows, name: str, *, classes: bool, targets: bool, regression: str) -> Floats:
    """``regression`` is the flag that makes a program take any numbers."""
    if rows.y is None:
        raise ValueError(f"{name}, line {rows.lines[0]}: the row has no label.")
    y: Floats = rows.y
    if classes and (bad := (y % 1 != 0) | (abs(y) >= 2**31)).any():
        raise ValueError(
            f"{name}, line {rows.lines[bad][0]}: the label {y[bad][0]} is not a 32-bit integer, "
            f"so it names no class. For regression, use {regression}."
        )
    if targets and (bad := abs(y) > _LARGEST_TARGET).any():
        raise ValueError(f"{name}, line {rows.lines[bad][0]}: the label is too large. See svm-scale -y.")
    return y


def label_order(y: Floats) -> Indices:
    """The classes by first appearance, but always +1 before −1 where those are the only two."""
    labels, first = np.unique(y, return_index=True)
    return np.array([1, -1] if labels.tolist() == [-1, 1] else labels[np.argsort(first)], np.int64)


def class_codes(y: Floats, labels: Indices) -> Indices:
    """Each row's position in ``labels``."""
    by_label = np.argsort(labels)
    return np.asarray(by_label[np.searchsorted(labels, y, sorter=by_label)])
