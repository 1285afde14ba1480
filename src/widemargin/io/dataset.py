"""What reading a data file gives, and what a model needs of one."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from widemargin._arrays import Matrix
from widemargin.estimators.pipelines import fitted_steps_of, steps_of
from widemargin.io.phrases import quote
from widemargin.io.tables.schema import PROPERTIES, Schema

# A column's name, or its number: from 1, or back from -1.
Column = str | int


@dataclass(frozen=True)
class Choices:
    """How the user wants a file read, as `read_data` describes it. ``keep`` are columns to copy."""

    label: Column | None = None
    labelled: bool = True
    format: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    categories: Collection[Column] = ()
    ignore: Collection[Column] = ()
    text: Collection[Column] = ()
    aside: Collection[str] = ()
    keep: Collection[Column] = ()
    separator: str | None = None
    schema: Mapping[Column, Any] | Sequence[str] = ()

    def columns(self) -> list[Column]:
        """Those that are named, besides the label."""
        return [
            *self.categories,
            *self.ignore,
            *self.text,
            *self.aside,
            *self.keep,
            *(column for column, _ in self.properties()),
        ]

    def properties(self) -> list[tuple[Column, Any]]:
        """``schema`` as pairs. The command line has ``COLUMN=ROLE`` or ``COLUMN:PROPERTY=VALUE``."""
        if isinstance(self.schema, Mapping):
            return list(self.schema.items())
        pairs: list[tuple[Column, Any]] = []
        for flag in self.schema:
            target, sign, value = flag.rpartition("=")
            if not sign:
                raise ValueError(f"--schema takes COLUMN=ROLE or COLUMN:PROPERTY=VALUE, not {quote(flag)}.")
            column, _, name = target.rpartition(":")
            pairs.append((column, {name: value}) if column and name in PROPERTIES else (target, value))
        return pairs

    def overrides(self) -> list[tuple[Column, Any]]:
        """All that is said of the columns in training. A later entry wins."""
        roles = {"category": self.categories, "text": self.text, "ignore": [*self.ignore, *self.aside]}
        for column in set(self.text) & set(self.categories):
            raise ValueError(f"Column {quote(column)} cannot be both free text and categories.")
        return self.properties() + [(column, role) for role, columns in roles.items() for column in columns]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a data file.

    Attributes
    ----------
    X : ndarray or csr_array of shape (n_samples, n_features)
        The features, unscaled. A table gives float64, with NaN for an empty cell. A date is its days
        since 1970, and a duration or a time of day its seconds. With categories or text, the array holds
        objects: floats, strings, and ``None`` for an empty string.
    y : ndarray of shape (n_samples,), or None
        The labels: strings, int64 if all are whole numbers, or else float64. Several labels a row
        give a 0/1 matrix, with a column for each label in ``layout["label_set"]``.
    feature_names : list of str, or None
        The names of the columns of ``X``, if the file has a header.
    label_name : str or None
        The name of the label's column, if the file has a header.
    notes : list of str
        What the reader decided or left out, in sentences for the user.
    layout : dict
        How the file is laid out, with a table's schema. A `Preprocessor` keeps this, and later files are
        read by it.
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
    # The columns that `predict` copies, as pairs of a name and an Arrow array.
    _kept: Collection[tuple[str, Any]] = field(default=(), repr=False)


@dataclass(frozen=True)
class InputSchema:
    """What a trained model needs of a file: the training file's layout, and the kind of each column.

    ``None`` stands for numbers: in ``categories`` for a feature, and as ``classes`` for the labels.
    """

    layout: dict[str, Any]
    n_features: int
    categories: list[list[str] | None] | None
    classes: list[str] | None

    @cached_property
    def schema(self) -> Schema:
        """A model that was not trained on a table takes one with its features, and then the label."""
        n = self.n_features
        usual = {"width": n + 1, "features": range(n), "label": n}
        return Schema.from_layout(self.layout if "features" in self.layout else usual, self.categories)

    @staticmethod
    def of(model: Any) -> "InputSchema":
        # These load scikit-learn, which reading a file without a model does not need.
        from sklearn.base import is_outlier_detector
        from sklearn.exceptions import NotFittedError

        from widemargin.estimators.learner import model_of
        from widemargin.io.preprocessing import Preprocessor

        steps, inmost = steps_of(model), fitted_steps_of(model)[0]
        first, last = inmost if isinstance(inmost, Preprocessor) else steps[0], steps[-1]
        try:
            n = first.n_features_in_
        except AttributeError:
            name = type(first).__name__
            raise ValueError(f"This {name} is not fitted, or does not take a table's columns.") from None
        prepares = isinstance(first, Preprocessor)
        layout = first._input_layout() if prepares else {}
        if not layout and hasattr(first, "feature_names_in_"):
            names = list(first.feature_names_in_)
            layout = {"names": names, "features": list(range(n)), "width": n, "label": None}
        if (first_index := getattr(first, "first_index_", None)) is not None:
            layout = {"format": "libsvm", "first_index": first_index}
        with suppress(NotFittedError):
            if (fitted := model_of(last)) and fitted.multilabel:
                # A model that was fitted in Python knows its labels by their columns.
                layout.setdefault("label_set", fitted.classes.tolist())
        # A one-class model is scored against labels of ±1 and ignores any others, so they are read as text.
        classes = np.asarray(["-1", "1"] if is_outlier_detector(last) else getattr(model, "classes_", []))
        texts = [*map(str, classes)] if classes.dtype.kind in "OUSb" else None
        return InputSchema(layout, n, first.categories_ if prepares else None, texts)
