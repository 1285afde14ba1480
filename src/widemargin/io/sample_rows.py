"""Rows like those that a model was fitted on, for checking its exports.

A model keeps no training data. But its support vectors, or its weights, show where the learner's points lie,
and each step before the learner can be undone well enough to carry those points back to the input.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler

from widemargin._arrays import Matrix, dense
from widemargin.estimators.learner import model_of
from widemargin.estimators.pipelines import fitted_steps_of, steps_of
from widemargin.io.model_file.calibrators import CalibratorInput
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.table_features import TableFeatures
from widemargin.kernels import PolynomialMap
from widemargin.models.linear import LinearFunctions, squared_lengths
from widemargin.models.model import Model

# A wide model gets fewer rows, so that they hold about this many values.
_MOST_VALUES = 1 << 22
_FEWEST_ROWS, _MOST_ROWS = 4, 32
# Beyond this, float32 cannot tell whole numbers apart.
_LARGEST_FLOAT32_INTEGER = 2.0**24
# A scaler that is undone and applied again must not round a zero to below zero, which some kernels refuse.
_ABOVE_ZERO = 1e-9
# A typical value that is this many times the size of the rows' own shows that they are in the wrong place.
_FAR_AWAY_RATIO = 100
# Dates stay within this many days of 1970, where years have four digits.
_MOST_DAYS = 100_000


def sample_rows(estimator: Any, keep_sparse: bool = False) -> Any:
    """A matrix, which holds objects if some columns are categories or dates. It is the same at each call."""
    rng, steps = np.random.default_rng(0), steps_in(estimator)
    if model := model_of(steps[-1]):
        learner = steps.pop()
        rows = _points(model, learner.n_features_in_, keep_sparse, rng)
        if ratio := getattr(learner, "cancellation_", 0):
            rows = rows + _hidden_offset(model, rows, ratio, rng)
    else:
        rows = rng.random((_MOST_ROWS, len(steps[-1].get_feature_names_out())))
    return _undone(steps, rows, rng)


def as_input(estimator: Any, rows: Any) -> Any:
    """The rows as the estimator takes them: a ``ColumnTransformer`` may choose its columns by name."""
    steps = steps_in(estimator)
    names = getattr(steps[0], "feature_names_in_", None)
    if names is None or not any(isinstance(step, ColumnTransformer) for step in steps):
        return rows
    columns = {name: np.array(column.tolist()) for name, column in zip(names, rows.T, strict=True)}
    return import_module("pandas" if find_spec("pandas") else "polars").DataFrame(columns)


def steps_in(estimator: Any) -> list[Any]:
    """The fitted steps and the learner, inside any wrappers. Of several folds, the first stands for all."""
    *steps, last = fitted_steps_of(estimator)
    if isinstance(last, CalibratedClassifierCV):
        return steps + steps_in(last.calibrated_classifiers_[0].estimator)
    return steps + (steps_in(last.estimator) if type(last) in (FrozenEstimator, CalibratorInput) else [last])


def _points(model: Model, width: int, keep_sparse: bool, rng: np.random.Generator) -> Matrix:
    """Points between the support vectors, or about a linear model's boundaries."""
    functions = model.functions
    known = functions.weights if isinstance(functions, LinearFunctions) else functions.vectors
    is_sparse = keep_sparse and sparse.issparse(known)
    values_per_row = known.nnz // max(known.shape[0], 1) + 1 if is_sparse else width
    n_rows = int(np.clip(_MOST_VALUES // values_per_row, _FEWEST_ROWS, _MOST_ROWS))
    if not isinstance(functions, LinearFunctions) and (
        functions.kernel == "precomputed" or not known.shape[0]
    ):
        return rng.random((n_rows, width))
    first, second = rng.integers(known.shape[0], size=(2, n_rows))
    if not isinstance(functions, LinearFunctions):
        points = 0.8 * known[first].astype(np.float64) + 0.2 * known[second].astype(np.float64)
        return sparse.csr_array(points) if is_sparse else dense(points) + _ABOVE_ZERO

    w = sparse.csr_array(known[first], dtype=np.float64)
    lengths = np.sqrt(squared_lengths(w))
    lengths[lengths == 0] = 1
    distances = -model.intercepts[first] / lengths
    if model.task == "regression":
        # Its intercept is usually the targets' mean. Only a huge one shows that the features are far from 0.
        distances[abs(distances) < _LARGEST_FLOAT32_INTEGER] = 0
    row = np.arange(n_rows).repeat(np.diff(w.indptr))
    # At this spread, the scores vary by at least 1.
    noise = np.maximum(1, 1 / lengths)[row] * rng.standard_normal(w.nnz)
    points = sparse.csr_array((w.data * (distances / lengths)[row] + noise, w.indices, w.indptr), w.shape)
    return points if is_sparse else points.toarray()


def _hidden_offset(model: Model, rows: Matrix, ratio: float, rng: np.random.Generator) -> Any:
    """An offset that hardly changes a linear model's scores, with terms of ``ratio`` times their size."""
    assert isinstance(model.functions, LinearFunctions)
    weights = dense(model.functions.weights)
    offset = rng.random(weights.shape[1]) / (abs(weights).max(axis=0) + 1 / ratio)
    # Several functions cancel the same offset only nearly, so a direction that they hardly see counts too.
    found, _, rank, _ = np.linalg.lstsq(weights, weights @ offset, rcond=10 / ratio)
    if rank == len(offset) or not (terms := (abs(weights) @ abs(offset - found)).max()):
        return np.zeros(len(offset))
    return (offset - found) * (ratio * abs(model.scores(rows)).max() / terms)


def _undone(steps: list[Any], rows: Any, rng: np.random.Generator) -> Any:
    for step in reversed(steps):
        rows = _before(step, rows, rng)
    return rows


def _before(step: Any, rows: Any, rng: np.random.Generator) -> Any:
    """Rows that the step turns into some like these."""
    n_rows = rows.shape[0]
    if isinstance(step, ColumnTransformer):
        return _before_columns(step, rows, rng)
    if isinstance(step, SimpleImputer):
        return _before_imputer(step, rows)
    if isinstance(step, TableFeatures):
        rows = step._typical_numbers(rng.standard_normal((n_rows, step.n_features_in_)))
        return _as_cells(step, rows, rng)
    if isinstance(step, PolynomialMap):
        return rng.random((n_rows, step.n_features_in_))
    if isinstance(step, MinMaxScaler):
        return (rows - step.min_) / step.scale_
    center, scale = center_and_scale(step)
    if (categories := getattr(step, "categories_", None)) is not None:
        rows = rng.random((n_rows, len(categories)))
        center = step.fill_ if isinstance(step, Preprocessor) and center is None else center
    if scale is not None:
        rows = rows @ sparse.diags_array(scale) if sparse.issparse(rows) else rows * scale
    rows = _near(rows, getattr(step, "fill_", None)) if center is None else dense(rows) + center
    return _as_cells(step, rows, rng)


def _as_cells(step: Any, rows: Any, rng: np.random.Generator) -> Any:
    """With random categories in the step's columns of those, and with its dates as text."""
    categories, dates, n_rows = getattr(step, "categories_", None), getattr(step, "dates_", ()), rows.shape[0]
    rows = rows.astype(object) if categories is not None or dates else rows
    for j, known in enumerate(categories or ()):
        if known is not None:
            # A missing value has several spellings, of which an encoder knows only one.
            filled = [value for value in known if value is not None and value == value] or [0.0]
            rows[:, j] = [filled[i] for i in rng.integers(len(filled), size=n_rows)]
    for j in dates:
        seconds = 86_400 * rows[:, j].astype(np.float64).clip(-_MOST_DAYS, _MOST_DAYS)
        rows[:, j] = seconds.astype("datetime64[s]").astype(str).tolist()
    return rows


def _near(rows: Matrix, typical: Any) -> Matrix:
    """Moved to each column's typical value if that is far away, since weights may hide an offset."""
    if typical is None or sparse.issparse(rows):
        return rows
    return rows + np.where(abs(typical) > _FAR_AWAY_RATIO * abs(rows).max(axis=0), typical, 0)


def center_and_scale(step: Any) -> tuple[Any, Any]:
    """What a scaler subtracts, and what it then divides by. Either may be None."""
    center = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    return center, getattr(step, "scale_", None)


def _before_imputer(step: Any, rows: Any) -> Any:
    kept = np.flatnonzero(step.statistics_ == step.statistics_)
    before = np.zeros((len(rows), step.n_features_in_), rows.dtype)
    before[:, kept] = rows[:, : len(kept)]
    # Objects go on to an encoder, which may not know the value that fills a gap.
    if rows.dtype != object:
        before = _near(before, step.statistics_.astype(np.float64))
        mark = step.missing_values
        before[::4] = mark if isinstance(mark, int | float | np.number) else np.nan
    return before


def _before_columns(step: Any, rows: Any, rng: np.random.Generator) -> Any:
    parts = [
        (positions, _undone(steps_of(transformer), rows[:, step.output_indices_[name]], rng))
        for name, transformer, chosen in step.transformers_
        if transformer != "drop" and len(positions := column_positions(step, chosen))
    ]
    before = np.zeros((len(rows), step.n_features_in_), np.result_type(*(part for _, part in parts)))
    # Categories go in last, since a column may be used both as a number and by an encoder.
    for positions, part in sorted(parts, key=lambda each: each[1].dtype == object):
        before[:, positions] = part
    return before


def column_positions(step: Any, chosen: Any) -> list[int]:
    """The positions of the columns that a ColumnTransformer chooses by name, position, mask or slice."""
    names, every = list(getattr(step, "feature_names_in_", ())), np.arange(step.n_features_in_)
    if isinstance(chosen, slice):
        start = names.index(chosen.start) if isinstance(chosen.start, str) else chosen.start
        stop = names.index(chosen.stop) + 1 if isinstance(chosen.stop, str) else chosen.stop
        return list(every[start : stop : chosen.step])
    listed: Any = [chosen] if np.isscalar(chosen) else chosen
    return list(every[[names.index(each) if isinstance(each, str) else each for each in listed]])
