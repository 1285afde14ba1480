"""The transformers of a pipeline as ONNX operators."""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from sklearn import compose, impute, preprocessing

from widemargin.estimators.pipelines import steps_of
from widemargin.io.onnx.columns import Columns, Numbers, Table, literal
from widemargin.io.onnx.dates import days_since
from widemargin.io.onnx.encoders import encoded, known_categories
from widemargin.io.onnx.graph import Graph
from widemargin.io.onnx.table_features import refuse_text, table_features
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.sample_rows import center_and_scale, column_positions
from widemargin.io.table_features import TableFeatures
from widemargin.kernels import PolynomialMap


def transformed(graph: Graph, transformer: Any, columns: Columns) -> Columns:
    for step in steps_of(transformer):
        if type(step) is preprocessing.FunctionTransformer and step.func is None:
            continue  # what "passthrough" becomes in a ColumnTransformer
        if type(step) is impute.SimpleImputer and any(isinstance(fill, str) for fill in step.statistics_):
            columns = _imputed_table(graph, step, columns)
        elif type(step) in _STEPS:
            columns = Numbers(graph, _STEPS[type(step)](graph, step, columns))
        else:
            raise ValueError(
                f"The step {type(step).__name__} cannot be exported to ONNX. Export the learner alone, or "
                "for a step that skl2onnx supports, use that with widemargin.io.register_skl2onnx."
            )
    return columns


def _filled(graph: Graph, points: str, fill: Any) -> str:
    return graph("Where", graph("Equal", points, points), points, fill)


def _standardised(graph: Graph, points: str, center: Any, scale: Any) -> str:
    points = points if center is None else graph("Sub", points, center)
    return points if scale is None else graph("Div", points, scale)


def _scaled(graph: Graph, step: Any, columns: Columns) -> str:
    points = _standardised(graph, columns.numbers(), *center_and_scale(step))
    return graph("Clip", points, -1.0, 1.0) if getattr(step, "clip", False) else points


def _scaled_to_range(graph: Graph, step: Any, columns: Columns) -> str:
    points = graph("Add", graph("Mul", columns.numbers(), step.scale_), step.min_)
    return graph("Clip", points, *map(float, step.feature_range)) if step.clip else points


def _prepared(graph: Graph, step: Preprocessor, columns: Columns) -> str:
    refuse_text(step)
    width = step.n_features_in_
    fill = np.zeros(width) if step.fill_ is None else step.fill_
    if step.categories_ is None and not step.dates_:
        return _standardised(graph, _filled(graph, columns.numbers(), fill), step.center_, step.scale_)
    center = np.zeros(width) if step.center_ is None else step.center_
    scale = np.ones(width) if step.scale_ is None else step.scale_
    parts = []
    for j, known in enumerate(step.categories_ or [None] * width):
        if known:
            parts.append(known_categories(graph, columns.text(j), known))
            continue
        # Days are counted from the middle of the data, since float32 resolves only minutes of a date.
        origin = round(center[j]) if j in step.dates_ else 0
        values = (
            days_since(graph, columns.text(j), origin) if j in step.dates_ else columns.select([j]).numbers()
        )
        parts.append(
            _standardised(graph, _filled(graph, values, fill[j] - origin), center[j] - origin, scale[j])
        )
    return graph("Concat", *parts, axis=1)


def _imputed(graph: Graph, step: Any, columns: Columns) -> str:
    points, fill, mark = columns.numbers(), step.statistics_.astype(np.float64), step.missing_values
    if isinstance(mark, int | float | np.number) and mark == mark:
        # In rows of float32 the mark has been rounded.
        gaps = graph("Or", *(graph("Equal", points, float(kind(mark))) for kind in (np.float64, np.float32)))
    else:
        gaps = graph("Not", graph("Equal", points, points))
    # A column that was empty in training is dropped.
    parts = [graph("Gather", graph("Where", gaps, fill, points), np.flatnonzero(fill == fill), axis=1)]
    if step.add_indicator:
        parts.append(graph.cast(graph("Gather", gaps, step.indicator_.features_, axis=1)))
    return graph("Concat", *parts, axis=1)


def _imputed_table(graph: Graph, step: Any, columns: Columns) -> Table:
    """The empty string stands for a missing value, unless the imputer has another for it."""
    if step.add_indicator:
        raise ValueError("A SimpleImputer of text cannot be exported to ONNX with add_indicator=True.")
    mark = step.missing_values if isinstance(step.missing_values, str) else ""

    def column(j: int, as_text: bool) -> str:
        fill = step.statistics_[j]
        if not as_text:
            return _filled(graph, columns.select([j]).numbers(), float(fill))
        gaps = graph.cast(graph.look_up(columns.text(j), {mark: 1}, 0), bool)
        return graph("Where", gaps, literal(fill), columns.text(j))

    return Table(graph, [partial(column, j) for j, fill in enumerate(step.statistics_) if fill == fill])


def _by_column(graph: Graph, step: Any, columns: Columns) -> str:
    parts = []
    for name, transformer, chosen in step.transformers_:
        if transformer != "drop" and len(positions := column_positions(step, chosen)):
            part = transformed(graph, transformer, columns.select(positions)).numbers()
            weight = (step.transformer_weights or {}).get(name)
            parts.append(part if weight is None else graph("Mul", part, float(weight)))
    return graph("Concat", *parts, axis=1)


def _monomials(graph: Graph, step: PolynomialMap, columns: Columns) -> str:
    """A monomial is its coefficient, read off at a point of ones, times its variables. Variable 0 is 1."""
    variables = range(0 if step.coef0 > 0 else 1, step.n_features_in_ + 1)
    graph.reserve(8 * (step.degree + 1) * step.n_output_features_)
    factors = np.array(list(combinations_with_replacement(variables, step.degree)), np.int64)
    points = graph("Pad", columns.numbers(), [0, 1, 0, 0], 1.0)
    unit = PolynomialMap(**step.get_params()).fit_transform(np.ones((1, step.n_features_in_)))
    product = graph("Mul", graph.part(points, 0), np.asarray(unit))
    for factor in factors.T:
        product = graph("Mul", product, graph("Gather", points, factor, axis=1))
    return product


_STEPS: dict[type, Callable[[Graph, Any, Columns], str]] = {
    Preprocessor: _prepared,
    TableFeatures: table_features,
    PolynomialMap: _monomials,
    compose.ColumnTransformer: _by_column,
    impute.SimpleImputer: _imputed,
    preprocessing.MaxAbsScaler: _scaled,
    preprocessing.MinMaxScaler: _scaled_to_range,
    preprocessing.OneHotEncoder: encoded,
    preprocessing.OrdinalEncoder: encoded,
    preprocessing.RobustScaler: _scaled,
    preprocessing.StandardScaler: _scaled,
    preprocessing.TargetEncoder: encoded,
}
