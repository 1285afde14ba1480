"""From columns that have types to a grid. A vector becomes one column for each of its components."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin._arrays import Indices
from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Grid

# A batch has about this many cells, or else this many rows.
_CELLS, _FEWEST_ROWS = 1 << 19, 2048
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)

# The line or number of each row, and the columns as names and Arrow arrays.
Batch = tuple[Indices, Iterable[tuple[str, Any]]]


def batch_size(width: float) -> int:
    return max(_FEWEST_ROWS, int(_CELLS / max(width, 1)))


def grids(batches: Iterable[Batch], source: str, unit: str) -> Iterator[Grid]:
    # The length of each column's vectors, or 0, by the column's place. The first batch that has it decides.
    sizes: dict[int, int] = {}
    for lines, columns in batches:
        grid = Grid(source, [], [], lines, unit, typed=True)
        for place, (name, column) in enumerate(_fields(columns)):
            if place not in sizes:
                lengths = _lengths(column)
                sizes[place] = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
            if sizes[place]:
                _add_vectors(grid, name, column, sizes[place])
            else:
                _add_scalars(grid, name, column)
        if grid.columns and len(lines):
            yield grid
    if not sizes:
        raise ValueError(f"{source} has no rows of data.")


def _fields(columns: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The columns, with the fields of a struct as columns of their own."""
    for name, column in columns:
        if isinstance(column, pa.ExtensionArray):
            is_uuid = column.type.extension_name == "arrow.uuid"
            column = pa.array([v and str(v) for v in column.to_pylist()], TEXT) if is_uuid else column.storage
        if pa.types.is_struct(column.type):
            names = (f"{name}.{part.name}" for part in column.type)
            yield from _fields(zip(names, column.flatten(), strict=True))
        else:
            yield cells.clean(name), column


def _lengths(column: Any) -> Indices:
    """Of each cell's vector: 0 for an empty cell, and -1 for anything that is not a vector."""
    if isinstance(column.type, _LISTS) and any(test(column.type.value_type) for test in _NUMBERS):
        return np.asarray(pc.list_value_length(column).fill_null(0))
    return -np.asarray(column.is_valid(), np.int64)


def _add_vectors(grid: Grid, name: str, column: Any, size: int) -> None:
    assert grid.names is not None
    lengths = _lengths(column)
    whole = lengths == size
    if (wrong := ~whole & (lengths != 0)).any():
        row = wrong.argmax()
        found = f"has {counted(lengths[row], 'number')}" if lengths[row] > 0 else "is not a list of numbers"
        fault = (
            f"{grid.source}, {grid.unit} {grid.lines[row]}, column {quote(name)}: the vector {found}, and "
            f"the others have {size:,}. Correct it, or leave the column out with --ignore."
        )
        grid.faults.update(dict.fromkeys(range(len(grid.names), len(grid.names) + size), fault))
    components = np.full((size, len(whole)), np.nan)
    if whole.any():
        values = column.filter(whole).flatten().cast(pa.float64(), safe=False)
        components[:, whole] = values.to_numpy(zero_copy_only=False).reshape(-1, size).T
    grid.nested[name] = column
    grid.names.extend(f"{name}[{i}]" for i in range(size))
    grid.columns.extend(map(pa.array, components))


def _add_scalars(grid: Grid, name: str, column: Any) -> None:
    assert grid.names is not None
    if pa.types.is_dictionary(column.type):
        column, grid.kinds[len(grid.names)] = column.dictionary_decode(), "category"
    if not any(test(column.type) for test in (*_NUMBERS, pa.types.is_temporal)):
        # Some programs store text as bytes.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            column = column.cast(TEXT)
        if column.type != TEXT:
            grid.nested[name], grid.kinds[len(grid.names)] = column, "other"
            column = pa.nulls(len(column), TEXT)
    grid.names.append(name)
    grid.columns.append(column)
