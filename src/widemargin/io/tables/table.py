"""From a table's cells to features and labels."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.io.dataset import Choices, Column, Dataset, InputSchema
from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells
from widemargin.io.tables.columns import Columns, Conventions
from widemargin.io.tables.grid import Grid, Reader, gather
from widemargin.io.tables.matching import components_of, find_column, match_columns, unpadded_width, vector_of


@dataclass(frozen=True)
class _Roles:
    """The positions of the columns that the user chose. ``width`` omits the blank columns at the end."""

    width: int
    label: int | None
    categories: set[int]
    text: set[int]
    ignored: set[int]

    @staticmethod
    def of(grid: Grid, choices: Choices) -> "_Roles":
        width = unpadded_width(grid, 1)
        label = (
            find_column(grid, -1 if choices.label is None else choices.label, width)
            if choices.labelled
            else None
        )
        categories, text, ignored = (
            {
                j
                for column in columns
                for j in components_of(grid, column) or [find_column(grid, column, width)]
            }
            for columns in (choices.categories, choices.text, (*choices.ignore, *choices.aside))
        )
        if choices.label in (None, -1) and label in ignored | text:
            label = max(set(range(width)) - ignored - text, default=label)
        if choices.label is None and label is not None and (vector := vector_of(grid, label)):
            raise ValueError(f"{grid.source}: the last column, {quote(vector)}, holds vectors. Pass --label.")
        for j in text & {*categories, label}:
            other = "the label" if j == label else "categories"
            raise ValueError(f"{grid.source}: {grid.title(j)} cannot be both free text and {other}.")
        return _Roles(width, label, categories, text, ignored)


def read_for_training(read: Reader, choices: Choices) -> Dataset:
    """The table on its own terms."""

    def convertible(grid: Grid) -> set[int]:
        roles = _Roles.of(grid, choices)
        named = {roles.label, *roles.categories, *roles.text, *roles.ignored}
        named |= {j for j, kind in grid.kinds.items() if kind != "number"}
        named |= {j for j, name in enumerate(grid.names or []) if cells.id_kind(name)}
        return set(range(roles.width)) - named

    grid = gather(read, convertible, choices.decimal)
    roles, reader = _Roles.of(grid, choices), Columns(grid, Conventions(choices.decimal))
    label, declared = roles.label, roles.categories | roles.text
    features = [j for j in range(roles.width) if j != label and j not in roles.ignored]
    _check_faults(grid, [*features, label])
    dates = _find_dates(reader, [j for j in features if j not in declared])
    useless = {
        j: reason for j in features if j not in declared and (reason := reader.why_useless(j, j in dates))
    }
    notes = [f"Left out {grid.title(j)}: {reason}." for j, reason in useless.items()]
    features = [j for j in features if j not in useless]
    if not features:
        doubt = ["Is it a table with commas, semicolons or tabs between its cells?"] * (not grid.typed)
        reasons = [*grid.notes, *reader.notes, *notes] or doubt
        besides = "" if label is None else " besides the label"
        raise ValueError(f"{grid.source} has no column to learn from{besides}. {' '.join(reasons)}".strip())
    if grid.names:
        used = Counter(grid.names[j] for j in (*features, label) if j is not None)
        for name in (name for name in used if used[name] > 1):
            raise ValueError(
                f"{grid.source}: {used[name]} columns are called {quote(name)}. Name each its own way."
            )

    layout = {
        "format": "table",
        "names": grid.names and grid.names[: roles.width],
        "width": roles.width,
        "features": features,
        "label": label,
    }
    for kind, columns in (("text", roles.text), ("dates", dates)):
        if positions := [j for j in features if j in columns]:
            layout[kind] = positions
    if reader.conventions.day_first is not None:
        layout["day_first"] = reader.conventions.day_first

    def values(j: int) -> Any:
        if j in roles.text or j in dates:
            return reader.words(j) if j in roles.text else reader.dates(j)
        return reader.numbers(j) if j not in declared and reader.holds_numbers(j) else reader.categories(j)

    X, y = _stack(grid, features, map(values, features)), None
    if label is not None:
        numeric = label not in declared and reader.holds_numeric_labels(label)
        y = reader.numbers(label) if numeric else reader.categories(label)
    aside = _read_aside(reader, choices.aside, roles.width)
    return _dataset(grid, X, y, features, label, notes + reader.notes, layout, aside)


def _find_dates(reader: Columns, columns: list[int]) -> set[int]:
    """The columns of dates. One that only looks like it gets a note."""
    faults: dict[int, str] = {}
    likely = list(filter(reader.looks_like_dates, columns))
    # A later column may tell whether the day comes first, so there are two passes.
    for j in likely * 2:
        try:
            reader.dates(j)
            faults.pop(j, None)
        except ValueError as fault:
            faults[j] = f"{fault} So the column is not read as dates."
    reader.notes += faults.values()
    return set(likely) - set(faults)


def read_for_model(read: Reader, expected: InputSchema, choices: Choices) -> Dataset:
    """The columns that a model was trained on, in its order, and the labels if they are wanted."""

    def convertible(grid: Grid) -> set[int]:
        features, label = match_columns(grid, expected, choices.label)
        return {j for j, kind in zip(features, expected.kinds(), strict=True) if kind == "number"} - {label}

    return next(read_batches(iter([gather(read, convertible, choices.decimal)]), expected, choices))


def read_batches(grids: Iterator[Grid], expected: InputSchema, choices: Choices) -> Iterator[Dataset]:
    """The same for each batch of rows in turn."""
    first = next(grids)
    features, label = match_columns(first, expected, choices.label)
    label = label if choices.labelled else None
    kept = [_find_kept(first, column) for column in choices.keep]
    conventions = Conventions(choices.decimal, expected.layout.get("day_first"))
    for grid in itertools.chain([first], grids):
        _check_faults(grid, [*features, label])
        reader, y, aside = Columns(grid, conventions), None, {}
        readers = {"number": reader.numbers, "dates": reader.dates, "text": reader.words}
        columns = (
            readers[kind](j) if isinstance(kind, str) else reader.categories(j, kind)
            for j, kind in zip(features, expected.kinds(), strict=True)
        )
        X = _stack(grid, features, columns)
        if label is not None:
            known = expected.classes
            y = reader.numbers(label) if known is None else reader.categories(label, known, is_label=True)
            present = [name for name in choices.aside if cells.find_names([name], grid.names or [])[0]]
            aside = _read_aside(reader, present, len(grid.columns))
        data = _dataset(grid, X, y, features, label, reader.notes, expected.layout, aside)
        copies = [(name, grid.nested[name] if name in grid.nested else grid.columns[j]) for name, j in kept]
        yield dataclasses.replace(data, _kept=copies)


def _find_kept(grid: Grid, column: Column) -> tuple[str, int]:
    """The name and the position of a column that is to be copied."""
    components = components_of(grid, column)
    j = components[0] if components else find_column(grid, column, unpadded_width(grid, 1))
    return (vector_of(grid, j) if components else grid.name(j)) or f"column {j + 1}", j


def _read_aside(reader: Columns, columns: Collection[str], width: int) -> dict[str, Any]:
    def values(j: int) -> Any:
        if reader.looks_like_dates(j):
            with suppress(ValueError):
                return reader.dates(j)
        return reader.numbers(j) if reader.holds_numeric_labels(j) else reader.categories(j)

    return {column: values(find_column(reader.grid, column, width)) for column in columns}


def _check_faults(grid: Grid, columns: list[int | None]) -> None:
    for j in sorted(grid.faults.keys() & columns):
        raise ValueError(grid.faults[j])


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
        notes.insert(0, f"Skipped {grid.unit}{'s' * (len(grid.skipped) > 1)} {lines}: not part of the table.")
    notes = grid.notes + notes
    if target is not None:
        gaps = cells.are_empty(y)
        if gaps.all():
            raise ValueError(
                f"{grid.source}: the label, {grid.title(target)}, is empty. Name another with --label."
            )
        if gaps.any():
            first = grid.lines[gaps.argmax()]
            notes.append(
                f"Left out {counted(gaps.sum(), 'row')} without a label (the first on {grid.unit} {first})."
            )
            X, y = X[~gaps], y[~gaps]
            aside = {name: column[~gaps] for name, column in aside.items()}
        y = y.astype(str) if y.dtype == object else y
    if grid.names is None:
        return Dataset(X, y, None, None, notes, layout, _aside=aside)
    label_name = None if target is None else grid.names[target]
    return Dataset(X, y, [grid.names[j] for j in features], label_name, notes, layout, _aside=aside)


def _stack(grid: Grid, features: list[int], columns: Iterable[Any]) -> Any:
    if features == list(grid.marks):
        return grid.matrix
    columns = list(columns)
    X = np.empty((len(columns[0]), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for j, column in enumerate(columns):
        X[:, j] = column
    return X
