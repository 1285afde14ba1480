"""Which of the user's columns each of a learner's features comes from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion

from widemargin._arrays import Indices, Matrix
from widemargin.estimators.pipelines import steps_of
from widemargin.explanations.tables import mixed
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.table_features import TableFeatures

_SCALERS = "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler PowerTransformer QuantileTransformer"
_ENCODERS = "OneHotEncoder OrdinalEncoder TargetEncoder Binarizer KBinsDiscretizer SplineTransformer"
_COLUMN_BY_COLUMN = (
    *(getattr(preprocessing, name) for name in f"{_SCALERS} {_ENCODERS}".split()),
    *(Preprocessor, SelectorMixin, SimpleImputer, MissingIndicator),
)


def keeps_columns_apart(step: Any) -> bool:
    """Whether each feature that a fitted step makes is known to depend on only one of its columns."""
    if isinstance(step, ColumnTransformer):
        # A transformer that is given a name or a number, and not a list, gets one column.
        return all(
            isinstance(columns, str | int) or keeps_columns_apart(part)
            for _, part, columns in step.transformers_
        )
    if isinstance(step, FeatureUnion):
        return all(keeps_columns_apart(part) for _, part in step.transformer_list)
    if hasattr(step, "steps"):
        return all(map(keeps_columns_apart, steps_of(step)))
    if isinstance(step, TableFeatures):
        return not len(step.whitened_)
    if isinstance(step, preprocessing.FunctionTransformer):
        return step.func is None or isinstance(step.func, np.ufunc)
    return isinstance(step, (str, *_COLUMN_BY_COLUMN))  # the strings are "drop" and "passthrough"


def feature_columns(table: Any, points: Matrix, prepare: Callable[[Any], Matrix]) -> Indices:
    """For steps that keep the columns apart, and make ``points`` of the table. It needs no rule for any step.

    For each bit of the columns' numbers, the columns without it are made constant. The features that stay as
    they were have that bit. A feature that is constant anyway goes to column 0, and adds nothing there.
    """
    rows = np.arange(table.shape[0])

    def with_bit(bit: int) -> Matrix:
        return prepare(mixed(table, rows, 0 * rows, lambda _, column: column & bit != 0))

    columns, constant = np.zeros(points.shape[1], np.int64), with_bit(0)
    for bit in 1 << np.arange((table.shape[1] - 1).bit_length()):
        found = with_bit(bit)
        columns += bit * (abs(found - points).sum(axis=0) < abs(found - constant).sum(axis=0))
    return columns
