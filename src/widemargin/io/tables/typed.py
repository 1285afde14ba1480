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
from widemargin.io.tables.grid import TEXT, Column, Grid, is_numeric
from widemargin.native.resources import require_memory

# A batch has about this many cells, or else this many rows.
_CELLS, _FEWEST_ROWS = 1 << 18, 2048
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_SPARK_VECTOR = ("type", "size", "indices", "values")
_KINDS = {pa.TimestampType: "date", pa.DurationType: "duration", pa.Time32Type: "time", pa.Time64Type: "time"}

# The line or number of each row, and the columns as names and Arrow arrays.
Batch = tuple[Indices, Iterable[tuple[str, Any]]]


def batch_size(width: float) -> int:
    return max(_FEWEST_ROWS, int(_CELLS / max(width, 1)))


def grids(batches: Iterable[Batch], source: str, unit: str) -> Iterator[Grid]:
    """Of these formats only JSON Lines counts in lines, and it leaves empty cells out."""
    # The length of each column's vectors, or 0, by the column's place. The first batch that has it decides.
    sizes: dict[int, int] = {}
    for lines, columns in batches:
        grid = Grid(source, [], lines, unit, omits_empty=unit == "line")
        for place, (name, array) in enumerate(_fields(columns)):
            if place not in sizes:
                lengths = _lengths(array) if isinstance(array.type, _LISTS) else np.zeros(0, int)
                sizes[place] = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
            size = sizes[place]
            grid.columns.extend(
                _components(grid, name, array, size) if size else [_scalars(grid, name, array)]
            )
        yield grid


def _fields(columns: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The columns, with the fields of a struct as columns of their own."""
    for name, array in columns:
        if isinstance(array, pa.ExtensionArray):
            is_uuid = array.type.extension_name == "arrow.uuid"
            array = pa.array([v and str(v) for v in array.to_pylist()], TEXT) if is_uuid else array.storage
        if not pa.types.is_struct(array.type):
            yield cells.clean(name), array
        elif set(parts := [part.name for part in array.type]) == set(_SPARK_VECTOR):
            yield cells.clean(name), _spark_vectors(name, array)
        else:
            yield from _fields(zip((f"{name}.{part}" for part in parts), array.flatten(), strict=True))


def _spark_vectors(name: str, array: Any) -> Any:
    """Spark ML's vectors as lists. One of the type 0 has a size, and values only at its indices."""
    kinds, sizes, indices, values = (pc.struct_field(array, part) for part in _SPARK_VECTOR)
    is_sparse, counts = np.asarray(kinds.fill_null(1)) == 0, _lengths(values)
    offsets = np.r_[0, np.cumsum(np.where(is_sparse, sizes.fill_null(0), counts))]
    require_memory(24.0 * offsets[-1], f"The vectors in column {quote(name)}", "Save them as LIBSVM text.")
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    places[is_sparse[rows]] = indices.filter(is_sparse).flatten()
    if ((places < 0) | (places >= np.diff(offsets)[rows])).any():
        raise ValueError(f"a vector in column {quote(name)} has an index beyond its size.")
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + places] = values.flatten()
    return pa.LargeListArray.from_arrays(offsets, dense)


def _lengths(array: Any) -> Indices:
    """Of each cell's vector: 0 for an empty cell, and -1 for anything that is not a vector."""
    kind = array.type.value_type if isinstance(array.type, _LISTS) else TEXT
    if is_numeric(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return np.asarray(pc.list_value_length(array).fill_null(0))
    return -np.asarray(array.is_valid(), np.int64)


def _components(grid: Grid, name: str, array: Any, size: int) -> list[Column]:
    lengths, fault = _lengths(array), ""
    whole = lengths == size
    if (wrong := ~whole & (lengths != 0)).any():
        row = wrong.argmax()
        found = f"has {counted(lengths[row], 'number')}" if lengths[row] > 0 else "is not a list of numbers"
        fault = (
            f"{grid.source}, {grid.unit} {grid.lines[row]}, column {quote(name)}: the vector {found}, and "
            f"the others have {size:,}. Correct it, or leave the column out with --ignore."
        )
    components = np.full((size, len(whole)), np.nan)
    if whole.any():
        values = array.filter(whole).flatten().cast(pa.float64(), safe=False)
        components[:, whole] = values.to_numpy(zero_copy_only=False).reshape(-1, size).T
    return [
        Column(f"{name}[{i}]", pa.array(each), fault=fault, origin=(name, array))
        for i, each in enumerate(components)
    ]


def _scalars(grid: Grid, name: str, array: Any) -> Column:
    kind = _KINDS.get(type(array.type), "date" if pa.types.is_date(array.type) else None)
    if pa.types.is_dictionary(array.type):
        array, kind = _scalars(grid, name, array.dictionary).array.take(array.indices), "category"
    if is_numeric(array.type) or pa.types.is_temporal(array.type) or pa.types.is_boolean(array.type):
        return Column(name, array, kind)
    # Some programs store text as bytes.
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return Column(name, array.cast(TEXT), kind, typed=grid.omits_empty or pa.types.is_decimal(array.type))
    if not (pc.list_flatten(array) if isinstance(array.type, _LISTS) else array).is_valid().true_count:
        return Column(name, pa.nulls(len(array), TEXT))
    fault = f"{grid.source}: column {quote(name)} holds neither numbers, text nor vectors."
    return Column(name, pa.nulls(len(array), TEXT), "ignore", fault=fault, origin=(name, array))
