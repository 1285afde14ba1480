"""The cells of a table, column by column, as every file and data frame delivers them: in batches of rows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.io.phrases import quote
from widemargin.io.tables import cells, times

TEXT = pa.large_string()
_GAPS = sorted(cells.GAPS_AMONG_NUMBERS)
# The signs that a column's cells can show, as bits: a point, a comma, a number that proves the decimal mark,
# a gap that is spelt out, and anything that is neither a gap nor a finite number as programs write them.
_POINT, _COMMA, _PROOF, _GAP, _WORDS = 1, 2, 4, 8, 16
# A cast is slow to fail, so it is tried on this many cells first.
_TRIAL_CELLS = 32
# A number such as 1.250, whose mark could be a decimal one or stand between thousands.
_DOUBTFUL = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"


@dataclass(eq=False)
class Column:
    """A column's cells, and what they could be read as. Each reading is made once, when it is asked for.

    Attributes
    ----------
    array : Arrow array
        Text, or values of the file's own type. `gather` leaves a NumPy array of numbers.
    kind : str or None
        The role that the file declares, or ``"string"`` for words that it gives no role.
    typed : bool
        Whether the file tells numbers from text itself, so that its numbers have a decimal point.
    fault : str
        The error to raise if the column is used.
    origin : tuple or None
        The name and the array of the nested column that this one comes from, such as a column of vectors.
    """

    name: str
    array: Any
    kind: str | None = None
    typed: bool = False
    fault: str = ""
    origin: tuple[str, Any] | None = None

    @property
    def is_text(self) -> bool:
        return not isinstance(self.array, np.ndarray) and self.array.type == TEXT

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.array, np.ndarray) or is_numeric(self.array.type)

    @property
    def text(self) -> Any:
        return as_text(pa.array(self.array, from_pandas=True) if self.is_numeric else self.array)

    def are_blank(self) -> Flags:
        return np.asarray(pc.binary_length(pc.utf8_trim_whitespace(self.text)).to_numpy() == 0)

    @cached_property
    def encoded(self) -> tuple[list[str], Indices]:
        """The distinct cells as they are written, and the position of each row's among them."""
        column = self.text.dictionary_encode()
        return column.dictionary.to_pylist(), column.indices.to_numpy()

    @cached_property
    def distinct(self) -> list[str]:
        return list(map(cells.clean, self.encoded[0]))

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each clean cell occurs, in the order of the rows."""
        counts: Counter[str] = Counter()
        for cell, count in zip(self.distinct, np.bincount(self.encoded[1]).tolist(), strict=True):
            counts[cell] = counts.get(cell, 0) + count
        return counts

    @cached_property
    def numbers(self) -> tuple[Any, int]:
        """The values, and the signs that say whether they can be used."""
        if self.fault or not (self.is_text or self.is_numeric):
            return np.nan, _WORDS
        if self.is_text:
            return _parsed([self])[0]
        values = self.array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        return values, _WORDS * bool(np.isinf(values).any())

    @cached_property
    def marks(self) -> str:
        """Which of the two decimal marks occur in the text, unless the file's types settle their meaning."""
        return ("", "" if self.typed else ".", ",", ".,")[self.numbers[1] & (_POINT | _COMMA)]

    @cached_property
    def plain(self) -> Floats | None:
        """The values, if there are some, and all other cells are gaps. This is the fast path."""
        values, signs = self.numbers
        if signs & _WORDS or len(self.marks) > 1 or (np.isnan(values[0]) and np.isnan(values).all()):
            return None
        # Beside a single number, a dash or "None" is the other of two categories.
        return None if signs & _GAP and np.nanmin(values) == np.nanmax(values) else values

    @cached_property
    def vote(self) -> str:
        """The decimal mark that the numbers prove, as ``2,5`` does and ``1,250`` does not, or else ``""``."""
        if not self.marks or self.plain is not None:
            return self.marks if self.numbers[1] & _PROOF else ""
        readings = ([mark for mark in ".," if cells.parse_number(cell, mark)] for cell in self.counts)
        votes = Counter(marks[0] for marks in readings if len(marks) == 1)
        return max(".,", key=votes.__getitem__) if votes else ""

    def doubtful(self) -> list[str]:
        """For each mark, the first number in which it could be a decimal mark or stand between thousands."""
        if not self.marks:
            return []
        found = self.array.filter(pc.match_substring_regex(self.array, _DOUBTFUL))
        firsts = (found.filter(pc.match_substring(found, mark))[:1].to_pylist() for mark in self.marks)
        return [cell for first in firsts for cell in map(cells.clean, first) if cells.is_number(cell)]

    @cached_property
    def days(self) -> Floats | None:
        """The dates, if they have a type of their own or are all in ISO 8601 without a zone."""
        if not (self.is_text or self.kind == "date") or self.is_numeric:
            return None
        try:
            for column in (self.array[:_TRIAL_CELLS], self.array):
                if self.is_text:
                    column = blanked(pc.utf8_trim_whitespace(column), _GAPS).cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            return None
        moments = column.to_numpy(zero_copy_only=False).astype("M8[us]")
        return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "D"))

    @cached_property
    def dates(self) -> list[times.WrittenDate | None]:
        return list(map(times.parse_date, self.distinct))


@dataclass(frozen=True)
class Grid:
    """Rows of a table.

    Attributes
    ----------
    source : str
        What messages call the file.
    lines : ndarray
        The line on which each row starts, or its number if ``unit`` is ``"row"`` or ``"index"``.
    labels : list of int
        The columns that the file itself calls labels.
    omits_empty : bool
        Whether the format leaves out a column that is empty in all these rows.
    matrix : ndarray or None
        The columns that `gather` converted to numbers.
    """

    source: str
    columns: list[Column]
    lines: Indices
    unit: str = "line"
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    omits_empty: bool = False
    matrix: Floats | None = None

    @cached_property
    def names(self) -> list[str] | None:
        return names if any(names := [column.name for column in self.columns]) else None

    def title(self, j: int) -> str:
        """What messages call a column."""
        return f"column {quote(self.columns[j].name) if self.columns[j].name else j + 1}"

    def about(self, j: int, cell: str) -> str:
        """How a message starts that is about the first row with this clean cell in column ``j``."""
        column = self.columns[j]
        row = np.argmax(column.encoded[1] == column.distinct.index(cell))
        return f"{self.source}, {self.unit} {self.lines[row]}, {self.title(j)}: {quote(cell)}"

    def width(self, least: int = 1) -> int:
        """The number of columns, without the blank and nameless ones at the end that a file may have."""
        if self.unit == "index":
            return len(self.columns)
        padding = itertools.takewhile(
            lambda column: not column.name and column.is_text and column.are_blank().all(),
            self.columns[: least - 1 : -1],
        )
        return len(self.columns) - len(list(padding))


def is_numeric(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_text(column: Any) -> Any:
    """An Arrow array as strings, without nulls."""
    column = column if column.type == TEXT else column.cast(TEXT)
    return column.fill_null("") if column.null_count else column


def blanked(column: Any, gaps: Sequence[str]) -> Any:
    """An Arrow array with nulls in place of these cells."""
    is_gap = pc.is_in(pc.utf8_trim_whitespace(as_text(column)), pa.array(gaps, TEXT))
    return pc.if_else(is_gap, None, column) if is_gap.true_count else column


def parse_together(columns: Sequence[Column]) -> None:
    """Find `Column.numbers` for columns of text in one call, since each has to wait for Python's lock."""
    if unread := [column for column in columns if len(column.array) and "numbers" not in vars(column)]:
        for column, numbers in zip(unread, _parsed(unread), strict=True):
            column.numbers = numbers


def _parsed(columns: Sequence[Column]) -> list[tuple[Floats, int]]:
    texts, values = [], np.empty((len(columns), len(columns[0].array)))
    for text in (column.text for column in columns):
        _, offsets, content = text.buffers()
        starts = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
        texts.append((starts, np.frombuffer(content, np.uint8, starts[-1])))
    return list(zip(values, native.portable().parse_cells(texts, _GAPS, values), strict=True))
