"""What reading a data file gives, and what a model needs of one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widemargin._arrays import Matrix
from widemargin.estimators.pipelines import steps_of


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file.

    Attributes
    ----------
    X : ndarray or csr_array of shape (n_samples, n_features)
        The features, unscaled. A table gives float64, with NaN for an empty cell. If it has columns of
        categories, the array holds objects: floats, strings, and ``None`` for an empty category.
    y : ndarray of shape (n_samples,), or None
        The labels: strings, int64 if all are whole numbers, or else float64. Lists of labels in LIBSVM text
        give a 0/1 matrix, with a column for each label in ``layout["label_set"]``.
    feature_names : list of str, or None
        The names of the columns of ``X``, if the file has a header.
    label_name : str or None
        The name of the label's column, if the file has a header.
    notes : list of str
        What the reader decided or left out, in sentences for the user.
    layout : dict
        How the file is laid out. A `Preprocessor` keeps this, so that later files can be matched to it.
    """

    __module__ = "widemargin.io"
    X: Matrix
    y: Any
    feature_names: list[str] | None = None
    label_name: str | None = None
    notes: list[str] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    # The sparse columns that were cut off because the model's training never saw them, or None.
    _unseen: Any = field(default=None, repr=False)
    # The columns that choose folds, by the name that was asked for: numbers and NaN, or strings and None.
    _aside: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class InputSchema:
    """What a trained model needs of a file: the training file's layout, and the kind of each column.

    ``None`` stands for numbers: in ``categories`` for a feature, and as ``classes`` for the labels.
    """

    layout: dict[str, Any]
    n_features: int
    categories: list[list[str] | None] | None
    classes: list[str] | None

    @staticmethod
    def of(model: Any) -> "InputSchema":
        steps = steps_of(model)
        first, last = steps[0], steps[-1]
        if not hasattr(first, "n_features_in_"):
            raise ValueError(f"This {type(first).__name__} is not fitted.")
        n = first.n_features_in_
        layout = dict(getattr(first, "layout", None) or {})
        if not layout and hasattr(first, "feature_names_in_"):
            names = list(first.feature_names_in_)
            layout = {"names": names, "features": list(range(n)), "width": n, "label": None}
        if hasattr(first, "first_index_"):
            layout = {"format": "libsvm", "first_index": first.first_index_}
        # A one-class model is scored against labels of ±1 and ignores any others, so they are read as text.
        classes = np.asarray(getattr(model, "classes_", ["-1", "1"] if hasattr(last, "offset_") else []))
        categories = first.categories_ if hasattr(first, "layout") else None
        return InputSchema(
            layout, n, categories, [*map(str, classes)] if classes.dtype.kind in "OUSb" else None
        )
