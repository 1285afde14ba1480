"""Finding a table's columns: those that the user names, and those that a model was trained on."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from widemargin.io.phrases import counted, listing, quote
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Column, Grid
from widemargin.io.tables.schema import Schema, checked_override


def find_columns(source: str, names: Sequence[str], column: str | int) -> list[int]:
    """The position of a column, by name or by number (from 1, or back from -1), or those of a vector's."""
    if isinstance(column, str):
        if len(found := cells.find_names([cells.clean(column)], names)[0]) > 1:
            raise ValueError(f"{source}: {len(found)} columns are called {quote(column)}. Give its number.")
        if found or (found := cells.find_names([column], [cells.COMPONENT.sub(r"\1", n) for n in names])[0]):
            return found
    if re.fullmatch(r"-?[0-9]{1,9}", str(column)) and 0 < abs(number := int(column)) <= len(names):
        return [number - 1 if number > 0 else len(names) + number]
    choices = f"It has no header, so give a number from 1 to {len(names)}"
    if any(names):
        choices = f"Its columns are {_listed(names)}"
    raise ValueError(f"{source} has no column {quote(column)}. {choices}.")


def find_column(grid: Grid, column: str | int, or_vector: bool = False) -> int:
    first, *rest = find_columns(grid.source, [each.name for each in grid.columns[: grid.width()]], column)
    if rest and not or_vector:
        raise ValueError(f"{grid.source}: the column {quote(column)} holds vectors, and not single values.")
    return first


def find_overrides(
    source: str, names: Sequence[str], given: Sequence[tuple[str | int, Any]]
) -> dict[int, dict[str, Any]]:
    """The properties that the user gave for some columns, by their positions."""
    overrides: dict[int, dict[str, Any]] = {}
    for column, override in given:
        for j in find_columns(source, names, column):
            earlier, later = overrides.get(j, {}), checked_override(column, override)
            gaps = earlier.get("gaps", ()) + later.get("gaps", ())
            overrides[j] = earlier | later | ({"gaps": gaps} if gaps else {})
    return overrides


def match_columns(
    grid: Grid, schema: Schema, label: str | int | None = None, kept: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """The positions of a model's features, and of its labels if the table has them."""
    target = [] if label is None else [find_column(grid, label)]
    if grid.names and schema.names:
        features, labels = _match_by_name(grid, schema)
    else:
        features, labels = _match_by_position(grid, schema, target, kept)
    return features, target or labels


def _listed(names: Sequence[str], most: int = 30) -> str:
    """Names for a message, with a vector's components as one."""
    return listing(dict.fromkeys(cells.COMPONENT.sub(r"\1[...]", name) for name in names), most)


def _match_by_name(grid: Grid, schema: Schema) -> tuple[list[int], list[int]]:
    wanted, names = schema.names or [], grid.names or []
    found = cells.find_names(wanted, names)
    vectors = Counter(match[1] for name in wanted if (match := cells.COMPONENT.fullmatch(name)))
    sizes = Counter(column.origin[0] for column in grid.columns if column.origin and not column.kind)
    for vector, size in sizes.items():
        if vectors.get(vector, size) != size:
            raise ValueError(
                f"{grid.source}: the vectors in column {quote(vector)} have {counted(size, 'number')}, "
                f"and the model's had {vectors[vector]:,}."
            )
    if missing := [j for j in schema.positions if not found[j]]:
        # A column of vectors that is empty in all these rows has no components.
        empty = {c.name for c in grid.columns if not c.fault and c.array.null_count == len(c.array)}
        absent = [wanted[j] for j in missing if cells.COMPONENT.sub(r"\1", wanted[j]) not in empty]
        if (absent and not grid.omits_empty) or len(absent) == len(schema.positions):
            raise ValueError(
                f"{grid.source} lacks {counted(len(absent), 'column')} that the model needs: "
                f"{_listed(absent, 10)}. Its columns are {_listed(names)}."
            )
        grid.notes.extend([f"Some rows lack {_listed(absent, 10)}, which counts as empty."] * bool(absent))
        grid.columns.append(Column("", pa.nulls(len(grid.lines), TEXT)))
    for j in schema.positions:
        if len(found[j]) > 1 and wanted[j]:
            raise ValueError(f"{grid.source}: {len(found[j])} columns are called {quote(wanted[j])}.")
    labels = [found[j][0] for j in schema.labels] if all(found[j] for j in schema.labels) else []
    return [found[j][0] if found[j] else len(grid.columns) - 1 for j in schema.positions], labels


def _match_by_position(
    grid: Grid, schema: Schema, target: list[int], kept: Collection[int]
) -> tuple[list[int], list[int]]:
    """Without names on both sides, a file has the training file's columns, with or without the label."""
    full, n, labels = len(schema.fields), len(schema.positions), set(schema.labels)
    places = list(range(grid.width(full)))
    if grid.names and len(places) > n and not target:
        ids = [j for j in places[:-1] if cells.id_kind(grid.names[j]) in ("row", "id")]
        if ids and len(places) == full and labels and not set(ids) & set(kept):
            raise ValueError(
                f"{grid.source}: the model knows no names, so {grid.title(ids[0])} could be an id. "
                "For an id, pass --keep. For a feature, name the --label."
            )
        if len(places) > full or set(ids) & set(kept):
            places = [j for j in places if j not in ids]
    if target and target != list(schema.labels) and len(places) == n + 1:
        return [j for j in places if j not in target], target
    if len(places) == full:
        return [places[j] for j in schema.positions], [places[j] for j in schema.labels]
    if len(places) == full - len(labels):
        return [places[j - sum(label < j for label in labels)] for j in schema.positions], []
    if len(places) == n:
        return places, []
    raise ValueError(
        f"{grid.source} has {counted(len(places), 'column')}, and no names that the model knows. It needs "
        + (f"{full - len(labels)}, or {full} with the label." if labels else f"{full}.")
    )
