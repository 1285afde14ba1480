"""What each column of a table holds, and its values."""

import itertools
import math
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow.compute as pc

from widemargin._arrays import Floats
from widemargin.io.phrases import listing, printable, quote
from widemargin.io.tables import cells
from widemargin.io.tables.dates import parse_date
from widemargin.io.tables.grid import Grid, as_text

# Among fewer rows, a column of categories can be all different by chance.
_ENOUGH_ROWS = 20

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _remembered(method: _Method) -> _Method:
    """`functools.cache` would keep each batch's columns alive after the batch."""

    @wraps(method)
    def remembering(self: "Columns", *arguments: Any) -> Any:
        if (key := (method, *arguments)) not in self._cache:
            self._cache[key] = method(self, *arguments)
        return self._cache[key]

    return cast(_Method, remembering)


@dataclass
class Conventions:
    """How a file writes its numbers and dates. What one batch of rows settles holds for the later ones.

    Attributes
    ----------
    decimal : str or None
        The decimal mark that the user gave.
    day_first : bool or None
        How to read a column of dates such as ``01/02/2024`` that does not tell by itself.
    marks, orders : dict
        The decimal mark, or the ``day_first``, with which each column was read.
    noted : set of int
        The columns whose values have had their notes.
    """

    decimal: str | None = None
    day_first: bool | None = None
    marks: dict[int, str] = field(default_factory=dict)
    orders: dict[int, bool] = field(default_factory=dict)
    noted: set[int] = field(default_factory=set)


class Columns:
    """Reads the columns of one grid, each distinct cell once."""

    def __init__(self, grid: Grid, conventions: Conventions) -> None:
        self.grid, self.conventions = grid, conventions
        self.notes: list[str] = []
        self._cache: dict[tuple[Any, ...], Any] = {}

    @_remembered
    def plain(self, j: int, mark: str) -> Floats | None:
        values = self.grid.numbers(j, mark)
        return None if values is None or (np.isnan(values[0]) and np.isnan(values).all()) else values

    @_remembered
    def _encoded(self, j: int) -> tuple[list[str], Any]:
        """A column's distinct cells, cleaned, and the position of each row's among them."""
        column = self.grid.text(j).dictionary_encode()
        return [cells.clean(cell) for cell in column.dictionary.to_pylist()], column.indices.to_numpy()

    @_remembered
    def counts(self, j: int) -> Counter[str]:
        """How often each clean cell occurs, in the order of the rows."""
        distinct, codes = self._encoded(j)
        counts: Counter[str] = Counter()
        for cell, count in zip(distinct, np.bincount(codes).tolist(), strict=True):
            counts[cell] = counts.get(cell, 0) + count
        return counts

    @_remembered
    def holds_numbers(self, j: int) -> bool:
        if j in self.grid.kinds:
            return self.grid.kinds[j] == "number"
        return any(self.plain(j, mark) is not None for mark in ".,") or cells.holds_numbers(self.counts(j))

    def holds_numeric_labels(self, j: int) -> bool:
        """Labels such as ``007``, ``5 mg`` or ``None`` stay text: a prediction has to give them back."""
        if not self.holds_numbers(j) or j in self.grid.kinds:
            return self.holds_numbers(j)
        distinct = as_text(pc.unique(self.grid.columns[j])) if j not in self.grid.marks else self.grid.text(j)
        if pc.any(pc.match_substring_regex(distinct, r"^\s*(0\d+|\d{16,})\s*$")).as_py():
            return False
        if (plain := self.plain(j, ".")) is not None and not np.isnan(plain).any():
            return True
        labels = list(filter(cells.category, self.counts(j)))
        if len(labels) > cells.FEW:
            return True
        units = [number[1] for label in labels if (number := cells.parse_number(label, "."))]
        return not any(map(cells.is_gap, labels)) and sum(map(bool, units)) < 2

    def looks_like_dates(self, j: int) -> bool:
        if j in self.grid.kinds or self.holds_numbers(j):
            return False
        some = list(
            itertools.islice((cell for cell in self.counts(j) if not cells.is_gap(cell)), _ENOUGH_ROWS)
        )
        found = sum(any(parse_date(cell, order) is not None for order in (True, False)) for cell in some)
        return 2 * found >= len(some) and found > 0

    def why_useless(self, j: int, dated: bool) -> str | None:
        """Why a column is no feature, if it is none. ``dated`` says that it holds dates."""
        rows, kind = len(self.grid.lines), self.grid.kinds.get(j)
        if self.grid.name(j).startswith("__index_level_"):
            return "it is the index that pandas saved"
        if kind == "other":
            return "it holds neither numbers, text nor vectors"
        if kind != "category" and self.plain(j, ".") is not None:
            return self._why_an_id(j)
        if kind != "category" and self.plain(j, ",") is not None:
            return None
        filled = [count for cell, count in self.counts(j).items() if self._category(j, cell)]
        if not filled:
            return "it is empty"
        if filled == [rows] and rows > 1 and not self.holds_numbers(j):
            return "it has the same text in every row"
        if dated or len(filled) < max(_ENOUGH_ROWS, 0.7 * sum(filled)) or self.holds_numbers(j):
            return None
        some = list(itertools.islice(self.counts(j), 200))
        if 2 * sum(len(cell.split()) > 2 and not cell.istitle() for cell in some) < len(some):
            return f"it is text with {len(filled):,} different values, such as names or codes"
        flag = f"--text {shlex.quote(printable(self.grid.name(j))) if self.grid.name(j) else j + 1}"
        return f"it is text with {len(filled):,} different values. To learn from its words, pass {flag}"

    def _why_an_id(self, j: int) -> str | None:
        if self.grid.names is None or not (kind := cells.id_kind(self.grid.name(j))):
            return None
        plain = self.plain(j, ".")
        assert plain is not None
        filled = plain[~np.isnan(plain)]
        if len(filled) < (_ENOUGH_ROWS if kind == "number" else 3) or (filled != filled.round()).any():
            return None
        # Long ids differ in digits that a float drops.
        distinct = filter(cells.category, self.counts(j)) if filled.max() >= 2**53 else np.unique(filled)
        if sum(1 for _ in distinct) < len(filled):
            return None
        return "it numbers the rows" if kind == "row" else "it is an id, different in every row"

    def categories(self, j: int, known: Sequence[str] | None = None, is_label: bool = False) -> Any:
        """A column as strings and ``None``. ``known`` are the categories met in training."""
        counts, title, notes = self.counts(j), self.grid.title(j), []
        if known is None:
            usual = {} if self.grid.kinds.get(j) == "category" else cells.slips(counts)
        else:
            found = cells.positions((cell for cell in counts if self._category(j, cell, known)), known)
            usual = {cell: known[i] for cell, i in found.items() if i >= 0 and known[i] != cell}
            if new := [cell for cell, i in found.items() if i < 0 and not is_label]:
                notes.append(f"Training never saw {listing(new)} in {title}.")
        notes += [f"Read {quote(cell)} as {quote(meant)} in {title}." for cell, meant in usual.items()]
        if notes and j not in self.conventions.noted:
            self.conventions.noted.add(j)
            self.notes += notes
        return self._spread(j, lambda cell: self._category(j, usual.get(cell, cell), known), object)

    def _category(self, j: int, cell: str, known: Sequence[str] | None = None) -> str | None:
        """``NA`` is a value, and not a gap, where the training file declared it as one."""
        if cell in cells.GAPS and (cell in known if known else self.grid.kinds.get(j) == "category"):
            return cell or None
        return cells.category(cell)

    def words(self, j: int) -> Any:
        """A column of free text, as strings and ``None``."""
        return self._spread(j, cells.category, object)

    @_remembered
    def dates(self, j: int) -> Floats:
        """A column as days since 1970."""
        filled = [cell for cell in self.counts(j) if not cells.is_gap(cell)]
        days = {cell: parse_date(cell) for cell in filled}
        if open_ := [cell for cell in filled if days[cell] is None]:
            orders = [self.conventions.orders[j]] if j in self.conventions.orders else [True, False]
            readings = {order: [parse_date(cell, order) for cell in open_] for order in orders}
            order = min(orders, key=lambda order: readings[order].count(None))
            if None in readings[order]:
                raise self._fault(j, open_[readings[order].index(None)], "is not a date like 2024-02-01")
            if None not in readings.get(not order, [None]):
                if self.conventions.day_first is None:
                    doubt = "could have the day or the month first. Write the dates like 2024-02-01"
                    raise self._fault(j, open_[0], doubt)
                order = self.conventions.day_first
            self.conventions.orders[j] = self.conventions.day_first = order
            days |= zip(open_, readings[order], strict=True)
        return np.asarray(self._spread(j, days.get, float))

    def numbers(self, j: int) -> Floats:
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
        values = {cell: number[0] for cell, number in parsed.items() if number}
        return np.asarray(self._spread(j, values.get, float))

    def _spread(self, j: int, meaning: Callable[[str], Any], dtype: type) -> Any:
        """The meaning of each row's cell. As a float, ``None`` is NaN."""
        distinct, codes = self._encoded(j)
        return np.array([meaning(cell) for cell in distinct], dtype)[codes]

    @_remembered
    def _votes(self, j: int) -> Counter[str]:
        """How many of a column's numbers can have only the one decimal mark, and how many only the other."""
        for mark in (self.grid.marks.get(j) or ".", ","):
            if self.plain(j, mark) is not None:
                return Counter({mark: len(self.grid.lines)} if self.grid.proves(j, mark) else {})
        return cells.decimal_votes(self.counts(j)) if self.holds_numbers(j) else Counter()

    @_remembered
    def _all_votes(self) -> Counter[str]:
        return sum(map(self._votes, range(len(self.grid.columns))), Counter[str]())

    def _decimal_mark(self, j: int) -> str | None:
        """The mark that the column's own numbers imply, or else those of the whole table."""
        if self.grid.typed and not self.grid.contains(j, ","):
            return "."
        if mark := self.conventions.decimal or self.conventions.marks.get(j):
            return mark
        if not self.grid.contains(j, ",") and not self.grid.contains(j, "."):
            return "."
        if votes := self._votes(j) or self._all_votes():
            mark = max(".,", key=votes.__getitem__)
        elif self.grid.contains(j, ",") and any("," in c and cells.is_number(c) for c in self.counts(j)):
            return None
        return self.conventions.marks.setdefault(j, mark or ".")

    def _advice(self, j: int, cell: str) -> str:
        if self.grid.names is None and self.grid.unit == "line" and self._first_row(j, cell) == 0:
            return ". If this line is the header, pass --header"
        words = sum(
            n for cell, n in self.counts(j).items() if not cells.is_gap(cell) and not cells.is_number(cell)
        )
        if words == 1:
            return ""
        return f" ({words:,} cells are not). Correct or empty them, or train with --category or --ignore"

    def _first_row(self, j: int, cell: str) -> int:
        distinct, codes = self._encoded(j)
        return int(np.argmax(codes == distinct.index(cell)))

    def _fault(self, j: int, cell: str, complaint: str) -> ValueError:
        return ValueError(f"{self.grid.place(self._first_row(j, cell), j)}: {quote(cell)} {complaint}.")
