"""From a table's grid of cells to features and labels."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from widemargin.io.dataset import Dataset, InputSchema
from widemargin.io.phrases import counted, listing, quote
from widemargin.io.tables import cells
from widemargin.io.tables.columns import Columns
from widemargin.io.tables.grid import Grid

Column = str | int


def read_for_training(
    grid: Grid,
    label: Column | None,
    categories: Collection[Column],
    ignore: Collection[Column],
    decimal: str | None,
    aside: Collection[str] = (),
) -> Dataset:
    """The table on its own terms. ``label`` is ``None`` for a table without labels, and -1 by default.

    The columns ``aside`` are read, but not as features.
    """
    reader = Columns(grid, decimal)
    width = len(grid.columns)
    while width > 1 and reader.is_padding(width - 1):
        width -= 1
    target = None if label is None else _find(grid, label, width)
    textual = {_find(grid, column, width) for column in categories}
    ignored = {_find(grid, column, width) for column in (*ignore, *aside)}
    if label == -1 and target in ignored:
        target = max(set(range(width)) - ignored, default=target)

    features, notes = [], []
    for j in range(width):
        if j != target and j not in ignored:
            if j not in textual and (reason := reader.why_useless(j)):
                notes.append(f"Left out {grid.title(j)}: {reason}.")
            else:
                features.append(j)
    if not features:
        raise ValueError(
            f"{grid.source} has no column to learn from{'' if target is None else ' besides the label'}. "
            + (" ".join(notes) or "Is it a table with commas, semicolons or tabs between its cells?")
        )
    if grid.names:
        used = Counter(grid.names[j] for j in (*features, target) if j is not None)
        for name in (name for name in used if used[name] > 1):
            raise ValueError(
                f"{grid.source}: {used[name]} columns are called {quote(name)}. Name each its own way."
            )

    X = _stack([reader.values(j, j not in textual and reader.holds_numbers(j)) for j in features])
    y = None
    if target is not None:
        y = reader.values(target, target not in textual and reader.holds_numeric_labels(target))
    layout = {
        "format": "table",
        "names": grid.names and grid.names[:width],
        "width": width,
        "features": features,
        "label": target,
    }
    return _dataset(
        grid, X, y, features, target, [*notes, *reader.notes], layout, _read_aside(reader, aside, width)
    )


def read_for_model(
    grid: Grid,
    expected: InputSchema,
    label: Column | None,
    labelled: bool,
    decimal: str | None,
    aside: Collection[str] = (),
) -> Dataset:
    """The columns that a model was trained on, in its order, and the labels if ``labelled``."""
    reader = Columns(grid, decimal)
    target = None if label is None else _find(grid, label, len(grid.columns))
    if grid.names and expected.layout.get("names"):
        features, usual = _match_by_name(grid, expected.layout)
    else:
        features, usual = _match_by_position(grid, reader, expected, target)
    target = usual if target is None else target
    kinds = expected.categories or [None] * len(features)
    X = _stack([reader.values(j, kind is None, kind) for j, kind in zip(features, kinds, strict=True)])
    if not labelled or target is None:
        return _dataset(grid, X, None, features, None, reader.notes, expected.layout, {})
    y = reader.values(target, expected.classes is None, expected.classes, is_label=True)
    present = [name for name in aside if cells.find_names([name], grid.names or [])[0]]
    more = _read_aside(reader, present, len(grid.columns))
    return _dataset(grid, X, y, features, target, reader.notes, expected.layout, more)


def _read_aside(reader: Columns, columns: Collection[str], width: int) -> dict[str, Any]:
    places = {column: _find(reader.grid, column, width) for column in columns}
    return {column: reader.values(j, reader.holds_numeric_labels(j)) for column, j in places.items()}


def _dataset(
    grid: Grid,
    X: Any,
    y: Any,
    features: list[int],
    target: int | None,
    notes: list[str],
    layout: dict[str, Any],
    aside: dict[str, Any],
) -> Dataset:
    if grid.skipped:
        lines = ", ".join(map(str, grid.skipped))
        notes.insert(0, f"Skipped line{'s' * (len(grid.skipped) > 1)} {lines}: not part of the table.")
    if target is not None:
        gaps = cells.are_empty(y)
        if gaps.all():
            raise ValueError(
                f"{grid.source}: the label, {grid.title(target)}, is empty. Name another with --label."
            )
        if gaps.any():
            first = grid.lines[gaps.argmax()]
            notes.append(
                f"Left out {counted(gaps.sum(), 'row')} without a label (the first on line {first})."
            )
            X, y = X[~gaps], y[~gaps]
            aside = {name: column[~gaps] for name, column in aside.items()}
        y = y.astype(str) if y.dtype == object else y
    if grid.names is None:
        return Dataset(X, y, None, None, notes, layout, _aside=aside)
    label_name = None if target is None else grid.names[target]
    return Dataset(X, y, [grid.names[j] for j in features], label_name, notes, layout, _aside=aside)


def _stack(columns: list[Any]) -> Any:
    X = np.empty((len(columns[0]), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for j, column in enumerate(columns):
        X[:, j] = column
    return X


def _find(grid: Grid, column: Column, width: int) -> int:
    """The position of a column, given by name or by number: from 1, or back from -1."""
    found = cells.find_names([cells.clean(column)], grid.names or [])[0] if isinstance(column, str) else []
    if len(found) > 1:
        raise ValueError(f"{grid.source}: {len(found)} columns are called {quote(column)}. Give its number.")
    if found:
        return found[0]
    if re.fullmatch(r"-?[0-9]{1,9}", str(column)) and 0 < abs(number := int(column)) <= width:
        return number - 1 if number > 0 else width + number
    if grid.names:
        choices = f"Its columns are {listing(grid.names[:width], 30)}"
    else:
        choices = f"It has no header, so give a number from 1 to {width}"
    raise ValueError(f"{grid.source} has no column {quote(column)}. {choices}.")


def _match_by_name(grid: Grid, layout: dict[str, Any]) -> tuple[list[int], int | None]:
    assert grid.names
    names, label = layout["names"], layout["label"]
    found = cells.find_names(names, grid.names)
    if missing := [names[j] for j in layout["features"] if not found[j]]:
        raise ValueError(
            f"{grid.source} lacks {counted(len(missing), 'column')} that the model needs: "
            f"{listing(missing)}. Its columns are {listing(grid.names, 30)}."
        )
    for j in layout["features"]:
        if len(found[j]) > 1 and names[j]:
            raise ValueError(f"{grid.source}: {len(found[j])} columns are called {quote(names[j])}.")
    target = found[label][0] if label is not None and found[label] else None
    return [found[j][0] for j in layout["features"]], target


def _match_by_position(
    grid: Grid, reader: Columns, expected: InputSchema, target: int | None
) -> tuple[list[int], int | None]:
    """Without names on both sides, a file has the training file's columns, with or without the label."""
    n = expected.n_features
    usual: dict[str, Any] = {"width": n + 1, "features": list(range(n)), "label": n}
    layout = expected.layout if "width" in expected.layout else usual
    features, label, full = layout["features"], layout["label"], layout["width"]
    width = len(grid.columns)
    while width > full and reader.is_padding(width - 1):
        width -= 1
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
