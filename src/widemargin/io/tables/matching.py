"""Finding a table's columns: those that the user names, and those that a model was trained on."""

import re
from typing import Any

from widemargin.io.dataset import Column, InputSchema
from widemargin.io.phrases import counted, listing, quote
from widemargin.io.tables import cells
from widemargin.io.tables.grid import Grid


def find_column(grid: Grid, column: Column, width: int) -> int:
    """The position of a column, given by name or by number: from 1, or back from -1."""
    found = cells.find_names([cells.clean(column)], grid.names or [])[0] if isinstance(column, str) else []
    if len(found) > 1:
        raise ValueError(f"{grid.source}: {len(found)} columns are called {quote(column)}. Give its number.")
    if found:
        return found[0]
    if re.fullmatch(r"-?[0-9]{1,9}", str(column)) and 0 < abs(number := int(column)) <= width:
        return number - 1 if number > 0 else width + number
    if components_of(grid, column):
        raise ValueError(f"{grid.source}: the column {quote(column)} holds vectors, and not single values.")
    if grid.names:
        choices = f"Its columns are {_listed(grid.names[:width])}"
    else:
        choices = f"It has no header, so give a number from 1 to {width}"
    raise ValueError(f"{grid.source} has no column {quote(column)}. {choices}.")


def components_of(grid: Grid, column: Column) -> list[int]:
    """The positions of the components of the vector with this name, if there is one."""
    vectors = list(grid.nested)
    found = cells.find_names([column], vectors)[0] if isinstance(column, str) else []
    return [j for j in range(len(grid.columns)) if vector_of(grid, j) == vectors[found[0]]] if found else []


def vector_of(grid: Grid, j: int) -> str | None:
    """The name of the vector that has this column as a component."""
    match = cells.COMPONENT.fullmatch(grid.name(j))
    return match[1] if match and match[1] in grid.nested else None


def unpadded_width(grid: Grid, least: int) -> int:
    """The number of columns, without the blank and nameless ones at the end."""
    width = len(grid.columns)
    while width > least and grid.is_padding(width - 1):
        width -= 1
    return width


def match_columns(grid: Grid, expected: InputSchema, label: Column | None) -> tuple[list[int], int | None]:
    """The positions of a model's features, and of the label if the table has it."""
    target = None if label is None else find_column(grid, label, len(grid.columns))
    if grid.names and expected.layout.get("names"):
        features, usual = _match_by_name(grid, expected.layout)
    else:
        features, usual = _match_by_position(grid, expected, target)
    return features, usual if target is None else target


def _listed(names: list[str], most: int = 30) -> str:
    """Names for a message, with a vector's components as one."""
    return listing(dict.fromkeys(cells.COMPONENT.sub(r"\1[...]", name) for name in names), most)


def _match_by_name(grid: Grid, layout: dict[str, Any]) -> tuple[list[int], int | None]:
    assert grid.names
    names, label = layout["names"], layout["label"]
    found = cells.find_names(names, grid.names)
    for vector, size in cells.vector_sizes(names).items():
        if vector in grid.nested and (actual := len(components_of(grid, vector))) != size:
            raise ValueError(
                f"{grid.source}: the vectors in column {quote(vector)} have {counted(actual, 'number')}, "
                f"and the model's had {size:,}."
            )
    if missing := [names[j] for j in layout["features"] if not found[j]]:
        raise ValueError(
            f"{grid.source} lacks {counted(len(missing), 'column')} that the model needs: "
            f"{_listed(missing, 10)}. Its columns are {_listed(grid.names)}."
        )
    for j in layout["features"]:
        if len(found[j]) > 1 and names[j]:
            raise ValueError(f"{grid.source}: {len(found[j])} columns are called {quote(names[j])}.")
    target = found[label][0] if label is not None and found[label] else None
    return [found[j][0] for j in layout["features"]], target


def _match_by_position(grid: Grid, expected: InputSchema, target: int | None) -> tuple[list[int], int | None]:
    """Without names on both sides, a file has the training file's columns, with or without the label."""
    n = expected.n_features
    usual: dict[str, Any] = {"width": n + 1, "features": list(range(n)), "label": n}
    layout = expected.layout if "width" in expected.layout else usual
    features, label, full = layout["features"], layout["label"], layout["width"]
    width = unpadded_width(grid, full)
    if target is not None and target != label and width == n + 1:
        return [j for j in range(width) if j != target], target
    if width == full:
        return features, label
    if width == full - 1 and label is not None:
        return [j - (j > label) for j in features], None
    if width == n:
        return list(range(n)), None
    raise ValueError(
        f"{grid.source} has {counted(width, 'column')}, and no names that the model knows. It needs "
        + (f"{full}." if label is None else f"{full - 1}, or {full} with the label.")
    )
