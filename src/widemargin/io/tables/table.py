"""From the batches of a file's table to a `Dataset`: by a new schema in training, or else by a model's."""

import dataclasses
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from widemargin._arrays import Indices
from widemargin.io.dataset import Choices, Dataset, InputSchema
from widemargin.io.phrases import counted, quote, text_array
from widemargin.io.tables import cells, times
from widemargin.io.tables.batches import gather, joined
from widemargin.io.tables.grid import Grid
from widemargin.io.tables.inference import Inference
from widemargin.io.tables.matching import find_column, find_overrides, match_columns
from widemargin.io.tables.schema import NUMERIC_ROLES, UNUSED_ROLES, Field, Schema
from widemargin.io.tables.values import Reader
from widemargin.native.resources import require_memory


def read_for_training(read: Callable[[], Iterator[Grid]], choices: Choices) -> Dataset:
    """The table on its own terms."""

    def convertible(grid: Grid) -> set[int]:
        overrides, labels = _chosen(grid, choices)
        ids = [j for j, name in enumerate(grid.names or []) if cells.id_kind(name)]
        numeric = {j for j, column in enumerate(grid.columns) if column.kind in (None, "number")}
        return numeric - {*overrides, *labels, *ids}

    grid = gather(read, convertible, choices.decimal)
    inference, reader = Inference(grid, choices.decimal), Reader()
    schema = inference.schema(*_chosen(grid, choices))
    X, labels = _features(grid, reader, schema, schema.positions), list(schema.labels)
    y = _labels(grid, reader, labels, schema.fields[labels[0] if labels else 0])
    notes = [*grid.notes, *inference.notes, *reader.notes()]
    data = Dataset(X, y, notes=notes, layout=schema.to_layout(), _aside=_aside(grid, choices.aside, choices))
    return _finished(data, grid, grid.lines, schema.positions, labels)


def _chosen(grid: Grid, choices: Choices) -> tuple[dict[int, dict[str, Any]], list[int]]:
    """The user's overrides, and the positions of the labels."""
    names = [column.name for column in grid.columns[: grid.width()]]
    overrides = find_overrides(grid.source, names, choices.overrides())
    if not choices.labelled or (choices.label is None and grid.labels):
        return overrides, grid.labels * choices.labelled
    others = {j for j, given in overrides.items() if given.get("role") in ("text", *UNUSED_ROLES)}
    label = find_column(grid, -1 if choices.label is None else choices.label)
    if choices.label in (None, -1):
        label = max(set(range(len(names))) - others, default=label)
    if choices.label is None and (origin := grid.columns[label].origin) and not grid.columns[label].kind:
        raise ValueError(f"{grid.source}: the last column, {quote(origin[0])}, holds vectors. Pass --label.")
    if label in others and overrides.pop(label)["role"] == "text":
        raise ValueError(f"{grid.source}: {grid.title(label)} cannot be both free text and the label.")
    return overrides, [label]


def read_for_model(
    grids: Iterator[Grid], expected: InputSchema, choices: Choices, whole: bool
) -> Iterator[Dataset]:
    """The columns that a model was trained on, in its order: ``whole``, or a batch at a time."""
    first = next(grids)
    kept = [find_column(first, column, or_vector=True) for column in choices.keep]
    features, labels = match_columns(first, expected.schema, choices.label, kept)
    labels *= choices.labelled
    schema = _adapted(expected, first, features, choices)
    reader = Reader(schema, is_told=bool(choices.decimal))
    aside = [name for name in choices.aside if labels and cells.find_names([name], first.names or [])[0]]
    role = "number" if expected.classes is None else "category"
    label = schema.fields[schema.labels[0]] if schema.labels else Field(decimal=choices.decimal)
    label = dataclasses.replace(label, role=role, categories=expected.classes or ())

    parts, numbers, notes = [], bytearray(), list[str]()
    for grid in itertools.chain([first], grids):
        may_differ = grid.omits_empty and schema.names and grid is not first
        found = match_columns(grid, schema)[0] if may_differ else features
        reader.look_over(grid, found, schema.features)
        X, y = _features(grid, reader, schema, found), _labels(grid, reader, labels, label)
        notes += (fresh := [note for note in grid.notes if note not in notes])
        if not whole:
            copies = [_copy(grid, j) for j in kept]
            data = Dataset(X, y, notes=fresh + reader.notes(), layout=expected.layout, _kept=copies)
            yield _finished(data, grid, grid.lines, found, labels)
            continue
        if X.dtype != object:
            # A bytearray grows in place, where joining arrays would need their memory twice.
            numbers += X.data
            require_memory(len(numbers) / 4, f"Reading more of {grid.source}", "Use a part of it.")
        # Copies, so that the rest of the batch is freed.
        others = [dataclasses.replace(grid.columns[find_column(grid, name)]) for name in aside]
        rest = Grid(grid.source, others, grid.lines, grid.unit)
        parts.append((X if X.dtype == object else X[:0].copy(), np.array(y), rest))
    if whole:
        objects, ys, rests = zip(*parts, strict=True)
        X = np.frombuffer(numbers).reshape(-1, len(features)) if numbers else np.concatenate(objects)
        rest, y, notes = joined(rests), np.concatenate(ys) if labels else None, notes + reader.notes()
        data = Dataset(X, y, notes=notes, layout=expected.layout, _aside=_aside(rest, aside, choices))
        yield _finished(data, first, rest.lines, features, labels)


def _adapted(expected: InputSchema, grid: Grid, features: list[int], choices: Choices) -> Schema:
    """The model's schema, with what the user says of this file."""
    schema, changes = expected.schema, defaultdict[int, dict[str, Any]](dict)
    if not schema.recorded and expected.layout.get("format") == "table":
        # Models of earlier releases took the decimal mark and the order of dates from each new file.
        usual = statistics.mode([column.vote for column in grid.columns if column.vote] or [None])
        changes.update({j: {"decimal": usual} for j in schema.labels})
        for j, column in zip(schema.positions, (grid.columns[j] for j in features), strict=True):
            changes[j]["decimal"] = column.vote or usual or (None if "," in column.marks else ".")
            if schema.fields[j].role == "date" and column.days is None:
                changes[j]["order"] = times.proven_order(column.dates) or schema.fields[j].order
        schema = dataclasses.replace(schema, separator=grid.separator)
    for j in range(len(schema.fields)) if choices.decimal else ():
        changes[j]["decimal"] = choices.decimal
    names = [field.name for field in schema.fields]
    for j, given in find_overrides("The model", names, choices.properties()).items():
        if given.pop("role", role := schema.fields[j].role) != role and j in schema.positions:
            raise ValueError(
                f"Column {quote(names[j] or j + 1)} has the role {role}. Only training can change that."
            )
        changes[j] |= given
    return schema.changed(changes)


def _copy(grid: Grid, j: int) -> tuple[str, Any]:
    column = grid.columns[j]
    return column.origin or (column.name or f"column {j + 1}", column.array)


def _features(grid: Grid, reader: Reader, schema: Schema, positions: list[int]) -> Any:
    if positions == [j for j, column in enumerate(grid.columns) if isinstance(column.array, np.ndarray)]:
        return grid.matrix
    is_numeric = all(field.role in NUMERIC_ROLES for field in schema.features)
    X = np.empty((len(grid.lines), len(positions)), float if is_numeric else object)
    for place, (j, field) in enumerate(zip(positions, schema.features, strict=True)):
        X[:, place] = reader.column(grid, j, field)
    return X


def _labels(grid: Grid, reader: Reader, positions: list[int], field: Field) -> Any:
    if len(positions) < 2:
        return reader.column(grid, positions[0], field, is_label=True) if positions else None
    for j in positions:
        for cell in grid.columns[j].counts.keys() - {"0", "1"}:
            raise ValueError(
                f"{grid.about(j, cell)} is not 0 or 1, as each of several labels must be. Pass --label."
            )
    return np.column_stack([pc.match_substring(grid.columns[j].text, "1") for j in positions]).astype(np.int8)


def _aside(grid: Grid, names: Collection[str], choices: Choices) -> dict[str, Any]:
    """The columns that choose the folds."""
    found, inference = {name: find_column(grid, name) for name in names}, Inference(grid, choices.decimal)
    return {name: Reader().column(grid, j, inference.lone_field(j)) for name, j in found.items()}


def _finished(data: Dataset, grid: Grid, lines: Indices, features: list[int], labels: list[int]) -> Dataset:
    """With the table's names, and without the rows that have no label."""
    X, y, aside, label_name = data.X, data.y, data._aside, None
    if len(labels) == 1:
        gaps, label_name = cells.are_empty(y), grid.columns[labels[0]].name or None
        if gaps.all():
            raise ValueError(
                f"{grid.source}: the label, {grid.title(labels[0])}, is empty. Name another with --label."
            )
        if gaps.any():
            count, first = counted(gaps.sum(), "row"), f"{grid.unit} {lines[gaps.argmax()]}"
            data.notes.append(f"Left out {count} without a label (the first on {first}).")
            X, y, aside = X[~gaps], y[~gaps], {name: column[~gaps] for name, column in aside.items()}
        y = text_array(y) if y.dtype == object else y
    names = [grid.columns[j].name for j in features] if grid.names else None
    return dataclasses.replace(data, X=X, y=y, feature_names=names, label_name=label_name, _aside=aside)
