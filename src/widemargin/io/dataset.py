"""What reading a data file gives."""

from dataclasses import dataclass, field
from typing import Any

from widemargin._arrays import Matrix


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file.

    Attributes
    ----------
    X : ndarray or csr_array of shape (n_samples, n_features)
        The features, unscaled. A table gives float64, with NaN for an empty cell. If it has columns of
        categories, the array holds objects: floats, strings, and ``None`` for an empty category.
    y : ndarray of shape (n_samples,), or None
        The labels: strings, int64 if all are whole numbers, or else float64.
    feature_names : list of str, or None
        The names of the columns of ``X``, if the file has a header.
    label_name : str or None
        The name of the label's column, if the file has a header.
    notes : list of str
        What the reader decided or left out, in sentences for the user.
    layout : dict
        How the file is laid out. A `Preprocessor` keeps this, so that later files can be matched to it.
    """

    X: Matrix
    y: Any
    feature_names: list[str] | None = None
    label_name: str | None = None
    notes: list[str] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    # Each row's length over the features that were cut off to suit a model.
    _excess: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class Expected:
    """What a trained model needs of a file: the training file's layout, and the kind of each column.

    ``categories`` has ``None`` for each feature that is a number. ``classes`` is ``None`` unless the labels
    are text.
    """

    layout: dict[str, Any]
    n_features: int
    categories: list[list[str] | None] | None
    classes: list[str] | None
