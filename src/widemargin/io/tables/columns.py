"""What each column of a table holds, and its values."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.io.phrases import listing, quote
from widemargin.io.tables import cells
from widemargin.io.tables.grid import Grid

_ROW_NUMBERS = re.compile(r"|id|index|no\.?|#|row(id|names?|number)?|unnamed:0")
# Among fewer rows, a column of categories can be all different by chance.
_ENOUGH_ROWS = 20


class Columns:
    """Reads the columns of one grid, each distinct cell once."""

    def __init__(self, grid: Grid, decimal: str | None) -> None:
        self.grid, self.decimal = grid, decimal
        self.notes: list[str] = []
        self.plain = cache(lambda j, mark: cells.plain_numbers(grid.columns[j], mark))
        self.spellings = cache(lambda j: {cell: cells.clean(cell) for cell in set(grid.columns[j])})
        self.counts = cache(self._count)
        self.holds_numbers = cache(self._holds_numbers)
        self.votes = cache(self._votes)
        self.all_votes = cache(lambda: sum(map(self.votes, range(len(grid.columns))), Counter[str]()))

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
        rows, plain = len(self.grid.lines), self.plain(j, ".")
        if plain is not None:
            named = self.grid.names and _ROW_NUMBERS.fullmatch(cells.fold_name(self.grid.names[j]))
            whole = named and rows > 2 and (plain == plain.round()).all()
            return "it numbers the rows" if whole and len(np.unique(plain)) == rows else None
        if self.plain(j, ",") is not None:
            return None
        filled = [count for cell, count in self.counts(j).items() if cells.category(cell)]
        if not filled:
            return "it is empty"
        if filled == [rows] and rows > 1 and not self.holds_numbers(j):
            return "it has the same text in every row"
        if len(filled) >= max(_ENOUGH_ROWS, 0.7 * sum(filled)) and not self.holds_numbers(j):
            return f"it is text with {len(filled):,} different values, such as names or dates"
        return None

    def values(
        self, j: int, numeric: bool, known: Sequence[str] | None = None, is_label: bool = False
    ) -> Any:
        """A column as floats, or as strings and ``None``. ``known`` are the categories met in training."""
        if numeric:
            return self._numbers(j)
        counts = self.counts(j)
        if known is None:
            usual = cells.slips(counts)
        else:
            found = cells.positions(filter(cells.category, counts), known)
            usual = {cell: known[i] for cell, i in found.items() if i >= 0 and known[i] != cell}
            if new := [cell for cell, i in found.items() if i < 0 and not is_label]:
                self.notes.append(f"Training never saw {listing(new)} in {self.grid.title(j)}.")
        for cell, meant in usual.items():
            self.notes.append(f"Read {quote(cell)} as {quote(meant)} in {self.grid.title(j)}.")
        meaning = {raw: cells.category(usual.get(cell, cell)) for raw, cell in self.spellings(j).items()}
        return np.array([meaning[raw] for raw in self.grid.columns[j]], dtype=object)

    def _count(self, j: int) -> Counter[str]:
        return Counter(map(self.spellings(j).__getitem__, self.grid.columns[j]))

    def _holds_numbers(self, j: int) -> bool:
        return any(self.plain(j, mark) is not None for mark in ".,") or cells.holds_numbers(self.counts(j))

    def _votes(self, j: int) -> Counter[str]:
        """How many of a column's numbers can have only the one decimal mark, and how many only the other."""
        for mark, other in (".,", ",."):
            if self.plain(j, mark) is not None:
                marked = (cell for cell in self.grid.columns[j] if mark in cell)
                sure = any(not cells.parse_number(cells.clean(cell), other) for cell in marked)
                return Counter({mark: len(self.grid.lines)} if sure else {})
        return cells.decimal_votes(self.counts(j)) if self.holds_numbers(j) else Counter()

    def _decimal_mark(self, j: int) -> str | None:
        """The mark that the column's own numbers imply, or else those of the whole table."""
        if self.decimal:
            return self.decimal
        if not re.search("[.,]", "".join(self.grid.columns[j])):
            return "."
        if votes := self.votes(j) or self.all_votes():
            return max(".,", key=votes.__getitem__)
        return None if any("," in cell and cells.is_number(cell) for cell in self.counts(j)) else "."

    def _numbers(self, j: int) -> Floats:
        decimal = self._decimal_mark(j)
        if decimal and (plain := self.plain(j, decimal)) is not None:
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
