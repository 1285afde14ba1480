"""From a table's grid of cells to features and labels."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.io import cells
from widemargin.io.dataset import Dataset, Expected
from widemargin.io.grid import Grid
from widemargin.io.phrases import counted, listing, quote

Column = str | int

_ROW_NUMBERS = re.compile(r"|id|index|no\.?|#|row(id|names?|number)?|unnamed:0")
# Among fewer rows, a column of categories can be all different by chance.
_ENOUGH_ROWS = 20


def read_for_training(
    grid: Grid,
    label: Column | None,
    categories: Collection[Column],
    ignore: Collection[Column],
    decimal: str | None,
) -> Dataset:
    """The table on its own terms. ``label`` is ``None`` for a table without labels, and -1 by default."""
    reader = _Columns(grid, decimal)
    width = len(grid.columns)
    while width > 1 and reader.is_padding(width - 1):
        width -= 1
    target = None if label is None else _find(grid, label, width)
    textual = {_find(grid, column, width) for column in categories}
    ignored = {_find(grid, column, width) for column in ignore}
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
    return _dataset(grid, X, y, features, target, [*notes, *reader.notes], layout)


def read_for_model(
    grid: Grid, expected: Expected, label: Column | None, labelled: bool, decimal: str | None
) -> Dataset:
    """The columns that a model was trained on, in its order, and the labels if ``labelled``."""
    reader = _Columns(grid, decimal)
    target = None if label is None else _find(grid, label, len(grid.columns))
    if grid.names and expected.layout.get("names"):
        features, usual = _match_by_name(grid, expected.layout)
    else:
        features, usual = _match_by_position(grid, reader, expected, target)
    target = usual if target is None else target
    kinds = expected.categories or [None] * len(features)
    X = _stack([reader.values(j, kind is None, kind) for j, kind in zip(features, kinds, strict=True)])
    if not labelled or target is None:
        return _dataset(grid, X, None, features, None, reader.notes, expected.layout)
    y = reader.values(target, expected.classes is None, expected.classes)
    return _dataset(grid, X, y, features, target, reader.notes, expected.layout)


def _dataset(
    grid: Grid,
    X: Any,
    y: Any,
    features: list[int],
    target: int | None,
    notes: list[str],
    layout: dict[str, Any],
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
        y = y.astype(str) if y.dtype == object else y
    if grid.names is None:
        return Dataset(X, y, None, None, notes, layout)
    label_name = None if target is None else grid.names[target]
    return Dataset(X, y, [grid.names[j] for j in features], label_name, notes, layout)


def _stack(columns: list[Any]) -> Any:
    X = np.empty((len(columns[0]), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for j, column in enumerate(columns):
        X[:, j] = column
    return X


def find_names(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each wanted name, the columns that have it: exactly, or else apart from case and spacing."""
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    taken = set(wanted)
    for j, name in enumerate(names):
        exact.setdefault(name, []).append(j)
        if name not in taken:
            near.setdefault(cells.fold_name(name), []).append(j)
    return [exact.get(name) or near.get(cells.fold_name(name), []) for name in wanted]


def _find(grid: Grid, column: Column, width: int) -> int:
    """The position of a column, given by name or by number: from 1, or back from -1."""
    found = find_names([cells.clean(column)], grid.names or [])[0] if isinstance(column, str) else []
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
    found = find_names(names, grid.names)
    if missing := [names[j] for j in layout["features"] if not found[j]]:
        raise ValueError(
            f"{grid.source} lacks {counted(len(missing), 'column')} that the model needs: "
            f"{listing(missing)}. Its columns are {listing(grid.names, 30)}."
        )
    for j in layout["features"]:
        if len(found[j]) > 1 and names[j]:
            raise ValueError(f"{grid.source}: {len(found[j])} columns are called {quote(names[j])}.")
    return [found[j][0] for j in layout["features"]], None if label is None else next(
        iter(found[label]), None
    )


def _match_by_position(
    grid: Grid, reader: "_Columns", expected: Expected, target: int | None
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


class _Columns:
    """Reads the columns of one grid, each distinct cell once."""

    def __init__(self, grid: Grid, decimal: str | None) -> None:
        self.grid, self.decimal = grid, decimal
        self.notes: list[str] = []
        self.plain = cache(lambda j: cells.plain_numbers(grid.columns[j]))
        self.spellings = cache(lambda j: {cell: cells.clean(cell) for cell in set(grid.columns[j])})
        self.counts = cache(self._count)
        self.holds_numbers = cache(lambda j: self.plain(j) is not None or cells.holds_numbers(self.counts(j)))
        self.votes = cache(lambda j: cells.decimal_votes(self.counts(j)))
        self.has_commas = cache(self._has_commas)

    def is_padding(self, j: int) -> bool:
        return not (self.grid.names and self.grid.names[j]) and not "".join(self.grid.columns[j]).strip()

    def holds_numeric_labels(self, j: int) -> bool:
        """Labels such as ``007``, ``5 mg`` or ``None`` stay text: a prediction has to give them back."""
        labels = list(filter(cells.category, self.counts(j)))
        if not self.holds_numbers(j) or any(re.fullmatch(r"0\d+|\d{16,}", label) for label in labels):
            return False
        if len(labels) > cells.FEW:
            return True
        units = [number[1] for label in labels if (number := cells.parse_number(label, "."))]
        return not any(map(cells.is_gap, labels)) and sum(map(bool, units)) < 2

    def why_useless(self, j: int) -> str | None:
        rows, plain = len(self.grid.lines), self.plain(j)
        if plain is not None:
            named = self.grid.names and _ROW_NUMBERS.fullmatch(cells.fold_name(self.grid.names[j]))
            whole = named and rows > 2 and (plain == plain.round()).all()
            return "it numbers the rows" if whole and len(np.unique(plain)) == rows else None
        filled = [count for cell, count in self.counts(j).items() if cells.category(cell)]
        if not filled:
            return "it is empty"
        if filled == [rows] and rows > 1 and not self.holds_numbers(j):
            return "it has the same text in every row"
        if len(filled) >= max(_ENOUGH_ROWS, 0.7 * sum(filled)) and not self.holds_numbers(j):
            return f"it is text with {len(filled):,} different values, such as names or dates"
        return None

    def values(self, j: int, numeric: bool, known: Sequence[str] | None = None) -> Any:
        """A column as floats, or as strings and ``None``. ``known`` are the categories met in training."""
        if numeric:
            return self._numbers(j)
        counts = self.counts(j)
        if known is None:
            usual = cells.slips(counts)
        else:
            found = cells.positions(filter(cells.category, counts), known)
            usual = {cell: known[i] for cell, i in found.items() if i >= 0 and known[i] != cell}
        for cell, meant in usual.items():
            self.notes.append(f"Read {quote(cell)} as {quote(meant)} in {self.grid.title(j)}.")
        meaning = {raw: cells.category(usual.get(cell, cell)) for raw, cell in self.spellings(j).items()}
        return np.array([meaning[raw] for raw in self.grid.columns[j]], dtype=object)

    def _count(self, j: int) -> Counter[str]:
        return Counter(map(self.spellings(j).__getitem__, self.grid.columns[j]))

    def _has_commas(self) -> bool:
        return any(
            self.plain(j) is None and self.votes(j)[","] and self.holds_numbers(j)
            for j in range(len(self.grid.columns))
        )

    def _decimal_mark(self, j: int) -> str | None:
        """The mark that the column's own numbers imply, or else those of the whole table."""
        if self.decimal:
            return self.decimal
        if self.plain(j) is not None and not self.has_commas():
            return "."
        if not any("," in cell or "." in cell for cell in self.counts(j)):
            return "."
        votes = self.votes(j) or sum(
            (self.votes(k) for k in range(len(self.grid.columns)) if self.holds_numbers(k)), Counter[str]()
        )
        if votes:
            return max(".,", key=votes.__getitem__)
        return None if any("," in cell and cells.is_number(cell) for cell in self.counts(j)) else "."

    def _numbers(self, j: int) -> Floats:
        decimal = self._decimal_mark(j)
        plain = self.plain(j)
        if plain is not None and decimal == ".":
            return plain
        counts = self.counts(j)
        if decimal is None:
            cell = next(cell for cell in counts if "," in cell and cells.is_number(cell))
            advice = (
                "could have a decimal comma or a thousands separator. Pass --decimal comma or --decimal point"
            )
            raise self._fault(j, cell, advice)
        parsed = {cell: cells.parse_number(cell, decimal) for cell in counts if not cells.is_gap(cell)}
        units: Counter[str] = Counter()
        for cell, number in parsed.items():
            units[number[1] if number else ""] += counts[cell]
        unit = max(units, key=lambda unit: (units[unit], not unit), default="")
        for cell, number in parsed.items():
            if not number and cells.is_number(cell):
                raise self._fault(
                    j, cell, f"does not have the decimal mark {quote(decimal)} of the other numbers"
                )
            if not number or (number[1] and not unit):
                raise self._fault(j, cell, "is not a number" + self._advice(j, cell))
            if number[1] != unit and number[0] != 0:
                raise self._fault(j, cell, f"is not in {quote(unit)}, as the other numbers are")
            if not math.isfinite(number[0]):
                raise self._fault(j, cell, "is too large")
        value = {cell: number[0] for cell, number in parsed.items() if number}
        meaning = {raw: value.get(cell, math.nan) for raw, cell in self.spellings(j).items()}
        return np.array([meaning[raw] for raw in self.grid.columns[j]])

    def _advice(self, j: int, cell: str) -> str:
        if self.grid.names is None and self.spellings(j)[self.grid.columns[j][0]] == cell:
            return ". If this line is the header, pass --header"
        words = sum(
            n for cell, n in self.counts(j).items() if not cells.is_gap(cell) and not cells.is_number(cell)
        )
        if words == 1:
            return ""
        return f" ({words:,} cells are not). Correct or empty them, or train with --category or --ignore"

    def _fault(self, j: int, cell: str, complaint: str) -> ValueError:
        spellings = self.spellings(j)
        row = next(i for i, raw in enumerate(self.grid.columns[j]) if spellings[raw] == cell)
        where = f"{self.grid.source}, line {self.grid.lines[row]}, {self.grid.title(j)}"
        return ValueError(f"{where}: {quote(cell)} {complaint}.")
