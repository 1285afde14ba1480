"""Reading cells by a schema. A row's values never depend on the rows beside it: a doubt is an error."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from widemargin._arrays import Floats
from widemargin.io.phrases import listing, quote
from widemargin.io.tables import cells, times
from widemargin.io.tables.grid import Column, Grid
from widemargin.io.tables.schema import Field, Schema

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Reader:
    """Reads the batches of one table.

    ``trained`` is the model's schema, if these are new rows. Unless the reader ``is_told`` their decimal
    mark, they may have the other one, as long as no number could be read both ways.
    """

    def __init__(self, trained: Schema | None = None, is_told: bool = False) -> None:
        self.trained, self.is_told = trained, is_told
        # A cell that has the other mark, and a number in doubt that was read by the schema's.
        self._contrary = self._relied = ""
        self._is_confirmed = False
        self._orders: dict[int, str | None] = {}
        # For each column, the cells that were not among its categories, and those that they were read as.
        self._strangers: dict[str, dict[str, str | None]] = {}
        self._noted: set[str] = set()

    def notes(self) -> list[str]:
        """Those on the columns that have had none yet."""
        notes = []
        for title, found in self._strangers.items():
            if new := [cell for cell, meant in found.items() if meant is None]:
                notes.append(f"Training never saw {listing(new)} in {title}.")
            notes += [
                f"Read {quote(cell)} as {quote(meant)} in {title}." for cell, meant in found.items() if meant
            ]
        self._noted.update(self._strangers)
        self._strangers.clear()
        return notes

    def look_over(self, grid: Grid, positions: Sequence[int], fields: Sequence[Field]) -> None:
        """Notice which decimal marks a batch of new rows proves, before any of its columns is read."""
        for j, field in zip(positions, fields, strict=True):
            column, mark = grid.columns[j], field.decimal or "."
            if field.role != "number" or not column.vote:
                continue
            if column.vote == mark:
                self._is_confirmed = True
            elif not self._contrary:
                odd = next(c for c in column.counts if cells.is_number(c) and not cells.parse_number(c, mark))
                self._contrary = f"{grid.about(j, odd)} does not have the decimal mark {quote(mark)}"

    def column(self, grid: Grid, j: int, field: Field, is_label: bool = False, as_codes: bool = False) -> Any:
        """Floats with NaN for a gap, or strings with ``None``. Categories may come ``as_codes``."""
        column = grid.columns[j]
        if column.fault:
            raise ValueError(column.fault)
        if field.role == "category":
            spellings = self._spellings(grid, j, field, is_label)
            if as_codes:
                return np.array([field.code(cell) for cell in spellings], np.int64)[column.encoded[1]]
            return np.array([cell or None for cell in spellings], object)[column.encoded[1]]
        if field.role == "text":
            words = [None if cell in cells.GAPS or cell in field.gaps else cell for cell in column.distinct]
            return np.array(words, object)[column.encoded[1]]
        if field.role == "number":
            return self._numbers(grid, j, field)
        if grid.unit == "index" and column.is_numeric and column.plain is not None:
            return column.plain  # an array or a frame may hold days or seconds, as `read_data` gives them
        return self._days(grid, j, field) if field.role == "date" else _seconds(grid, j, field)

    def _spellings(self, grid: Grid, j: int, field: Field, is_label: bool) -> list[str]:
        """Each distinct cell as the field spells it."""
        column, title, spellings = grid.columns[j], grid.title(j), []
        # A number that has a type of its own has lost its spelling, such as the zero of the postcode 02134.
        # Models without a recorded schema matched all numbers by their values.
        by_value = column.is_numeric or bool(self.trained and not self.trained.recorded)
        for written, cell in zip(column.encoded[0], column.distinct, strict=True):
            code = field.code(written, by_value)
            code = code if code >= 0 else field.code(cell, by_value or is_label)
            if cell in field.gaps or (code < 0 and cell in cells.GAPS):
                spellings.append("")
                continue
            meant = field.categories[code] if code >= 0 else None
            spellings.append(cell if meant is None else meant)
            if meant != cell and title not in self._noted and (meant or not is_label):
                self._strangers.setdefault(title, {})[cell] = meant
        return spellings

    def _numbers(self, grid: Grid, j: int, field: Field) -> Floats:
        column, mark = grid.columns[j], self._mark(grid, j, field)
        # A model without a recorded schema took a duration for the count of its ticks.
        if column.kind == "duration" and field.unit is not None:
            raise ValueError(
                f"{grid.source}: {grid.title(j)} holds durations, and training had plain numbers."
            )
        # A file with types stores 12% as 0.12. In text, a bare number could be either.
        lacks_percent = field.unit == "%" and column.is_text and not column.typed
        if column.plain is not None and column.marks in ("", mark) and not lacks_percent:
            gaps = [number[0] for gap in field.gaps if (number := cells.parse_number(gap, mark))]
            return np.where(np.isin(column.plain, gaps), np.nan, column.plain) if gaps else column.plain
        wanted = field.unit

        def value(place: int) -> float | str:
            nonlocal wanted
            if not (number := cells.parse_number(cell := column.distinct[place], mark)):
                if cells.is_number(cell):
                    return f"does not have the decimal mark {quote(mark)} of the other numbers"
                return "is not a number" + _advice(grid, column, cell)
            wanted = number[1] if wanted is None and number[0] else wanted
            if number[0] and number[1] != wanted and (complaint := self._misfit(number[1], wanted)):
                return complaint
            return number[0] if math.isfinite(number[0]) else "is too large"

        return _each_cell(grid, j, field, value)

    def _misfit(self, unit: str, wanted: str | None) -> str:
        """What is wrong with another unit. A new row may leave a unit off, or add the sign of a currency."""
        if not self.trained:
            return f"is not in {quote(wanted)}, as the other numbers are" if wanted else "is not a number"
        if wanted:
            return f"is not in {quote(wanted)}, as the model needs" if unit or wanted == "%" else ""
        advice = f"has a unit, and training had none. If it is the same, pass --schema COLUMN:unit={unit}"
        return "" if unit in "$€£¥" else advice

    def _mark(self, grid: Grid, j: int, field: Field) -> str:
        column, mark = grid.columns[j], field.decimal or "."
        if not column.marks:
            return "."
        if not self.trained or self.is_told or column.vote == mark:
            return mark
        # The schema decides what 1.250 is in a file of the training file's kind. In another it could be
        # wrong, most of all where one of them has the semicolons that go with a decimal comma.
        is_alike = field.decimal and grid.separator in ("", self.trained.separator)
        is_european = grid.separator and ";" in (grid.separator, self.trained.separator)
        for cell in column.doubtful():
            if is_alike or (mark in cell and not is_european):
                self._relied = self._relied or quote(cell)
            elif bool(self._contrary) == self._is_confirmed:
                raise doubtful_mark(grid, j, cell)
        if self._contrary and self._relied:
            raise ValueError(
                f"{self._contrary}, so {self._relied} is in doubt. Pass --decimal comma or --decimal point."
            )
        return column.vote or (".,".replace(mark, "") if self._contrary else mark)

    def _days(self, grid: Grid, j: int, field: Field) -> Floats:
        if (column := grid.columns[j]).days is not None and not field.gaps:
            return column.days
        order = self._orders[j] = field.order or self._orders.get(j) or times.proven_order(column.dates)

        def value(place: int) -> float | str:
            date = column.dates[place]
            if date and date.is_open and not order and date.day != date.month:
                return "could have the day or the month first. Pass --schema COLUMN:order=dmy, or mdy"
            days = date and date.days(order, field.first_year)
            like = {"dmy": "31/01/2024", "mdy": "01/31/2024"}.get(order or "", "2024-02-01")
            return f"is not a date like {like}" if days is None else days

        return _each_cell(grid, j, field, value)


def doubtful_mark(grid: Grid, j: int, cell: str) -> ValueError:
    return ValueError(
        f"{grid.about(j, cell)} could have a decimal {'comma' if ',' in cell else 'point'} or a thousands "
        "separator. Pass --decimal comma or --decimal point."
    )


def _seconds(grid: Grid, j: int, field: Field) -> Floats:
    if (column := grid.columns[j]).kind in ("duration", "time") and not column.is_text:
        ticks = column.array.view(pa.int64() if column.array.type.bit_width == 64 else pa.int32())
        return np.asarray(ticks.to_numpy(zero_copy_only=False) / _TICKS_PER_SECOND[column.array.type.unit])

    def value(place: int) -> float | str:
        seconds = times.parse_seconds(column.distinct[place])
        return "is not a time or a duration like 13:05:09" if seconds is None else seconds

    return _each_cell(grid, j, field, value)


def _each_cell(grid: Grid, j: int, field: Field, value: Callable[[int], float | str]) -> Floats:
    """``value`` takes the place of a distinct cell, and gives its number or else what is wrong with it."""
    column = grid.columns[j]
    values = np.full(len(column.distinct), np.nan)
    for place, cell in enumerate(column.distinct):
        if not cells.is_gap(cell) and cell not in field.gaps:
            if isinstance(found := value(place), str):
                raise ValueError(f"{grid.about(j, cell)} {found}.")
            values[place] = found
    return values[column.encoded[1]]


def _advice(grid: Grid, column: Column, cell: str) -> str:
    if grid.names is None and grid.separator and column.distinct[0] == cell:
        return ". If this line is the header, pass --header"
    words = sum(n for c, n in column.counts.items() if not cells.is_gap(c) and not cells.is_number(c))
    if words == 1:
        return ""
    return (
        f" ({words:,} cells are not). Correct or empty them, name a mark for a gap with "
        "--schema COLUMN:gaps=MARK, or train with --category or --ignore"
    )
