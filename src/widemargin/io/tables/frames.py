"""Data frames of pandas, Polars and Arrow, and arrays of objects, by the same schema as files.

A learner needs two calls::

    schema = infer_schema(X)  # in fit
    for field, values in zip(schema.features, read_columns(X, schema)): ...
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from widemargin.io.tables import typed
from widemargin.io.tables.grid import TEXT, Grid
from widemargin.io.tables.inference import Inference
from widemargin.io.tables.matching import find_overrides, match_columns
from widemargin.io.tables.schema import Schema
from widemargin.io.tables.values import Reader


def infer_schema(
    X: Any, overrides: Mapping[str | int, Any] | None = None, known: Schema | None = None
) -> Schema:
    """The schema of a frame, or of a matrix, in which no column is left out since none has a name.

    ``overrides`` are as `widemargin.io.read_data` takes them. ``known`` is that of the file that the rows
    come from: it is kept, apart from the categories, which are those of these rows.
    """
    grid = _grid(X)
    names = [each.name for each in (known.fields if known else grid.columns)]
    given = find_overrides("X", names, list((overrides or {}).items()))
    if known is None:
        return Inference(grid).schema(given, [], keep=grid.names is None)
    known = known.changed(given)
    columns = [grid.columns[j] for j in _positions(grid, known)]
    settled = {
        place: field.properties()
        for place, (j, field) in enumerate(zip(known.positions, known.features, strict=True))
        if known.recorded or field.role != "number" or j in given
    }
    found = Inference(Grid("X", columns, grid.lines, grid.unit)).schema(settled, [], keep=True)
    changes = [field.properties() | {"categories": field.categories} for field in found.fields]
    return known.changed(dict(zip(known.positions, changes, strict=True)))


def read_columns(X: Any, schema: Schema) -> list[Any]:
    """An array for each of the schema's features.

    Numbers, dates, durations and times are floats, with NaN for a gap. Categories are their places among
    the field's, or -1 if they are new. Text is strings, with ``None`` for a gap.
    """
    grid, reader = _grid(X), Reader(schema)
    positions = _positions(grid, schema)
    reader.look_over(grid, positions, schema.features)
    found = zip(positions, schema.features, strict=True)
    return [reader.column(grid, j, field, as_codes=True) for j, field in found]


def _positions(grid: Grid, schema: Schema) -> list[int]:
    if not (grid.names and schema.names) and len(grid.columns) == len(schema.positions):
        return list(range(len(grid.columns)))
    return match_columns(grid, schema)[0]


def _grid(X: Any) -> Grid:
    if isinstance(X, np.ndarray):
        columns = [("", _arrow(column)) for column in X.T]
    elif hasattr(X, "iloc"):
        is_named = any(isinstance(name, str) for name in X.columns)
        columns = [(str(name) * is_named, _arrow(column)) for name, column in X.items()]
    else:
        table = pa.table(X)
        columns = list(
            zip(table.column_names, map(pa.ChunkedArray.combine_chunks, table.columns), strict=True)
        )
    if not len(X):
        raise ValueError("X has no rows.")
    (grid,) = typed.grids([(np.arange(len(X)), columns)], "X", "index")
    for column in grid.columns if isinstance(X, np.ndarray) else ():
        # An array's cells have been read already, so a string in it is no number and no gap.
        column.typed = True
        if column.is_text and column.array.null_count < len(X):
            column.kind = "string"
    return grid


def _arrow(values: Any) -> Any:
    """A NumPy or pandas column. Mixed values, and those that Arrow has no plain type for, become text."""
    is_categorical = hasattr(values, "cat")
    with suppress(pa.ArrowException, TypeError, OverflowError):
        array = pa.array(values, from_pandas=True)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if not isinstance(array.dictionary if is_categorical else array, pa.ExtensionArray):
            return array
    is_pandas = hasattr(values, "isna")
    gaps = values.isna() if is_pandas else [v is None or str(v) in ("nan", "NaT", "<NA>") for v in values]
    array = pa.array([None if gap else str(value) for value, gap in zip(values, gaps, strict=True)], TEXT)
    return array.dictionary_encode() if is_categorical else array
