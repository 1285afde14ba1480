"""The cells of a table, column by column, as every file and data frame delivers them: in batches of rows."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin._arrays import Floats, Indices
from widemargin.io.phrases import quote
from widemargin.io.tables import cells, times
from widemargin.native.parallel import in_threads
from widemargin.native.resources import require_memory

_Value = TypeVar("_Value")
TEXT = pa.large_string()
_GAPS = pa.array(sorted(cells.GAPS_AMONG_NUMBERS), TEXT)
# A cast is slow to fail, and a search slow to finish, so each is tried on this many cells first.
_TRIAL_CELLS = 32
_MARKED = r"\d[.,]|[.,]\d"
# A number such as 1.250, whose mark could be a decimal one or stand between thousands.
_DOUBTFUL = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"


class _Remembered(Generic[_Value]):
    """`functools.cached_property`, without the lock by which Python 3.11 lets only one thread compute."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self.compute = compute

    def __get__(self, owner: Any, kind: Any = None) -> _Value:
        value = vars(owner)[self.compute.__name__] = self.compute(owner)
        return value


@dataclass(eq=False)
class Column:
    """A column's cells, and what they could be read as. Each reading is made once, when it is asked for.

    Attributes
    ----------
    array : Arrow array
        Text, or values of the file's own type. `gather` leaves a NumPy array, and the mark it has ``proven``.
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
    proven: str = ""

    @property
    def is_text(self) -> bool:
        return not isinstance(self.array, np.ndarray) and self.array.type == TEXT

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.array, np.ndarray) or is_numeric(self.array.type)

    @property
    def text(self) -> Any:
        return as_text(pa.array(self.array, from_pandas=True) if self.is_numeric else self.array)

    @_Remembered
    def encoded(self) -> tuple[list[str], Indices]:
        """The distinct cells as they are written, and the position of each row's among them."""
        column = self.text.dictionary_encode()
        return column.dictionary.to_pylist(), column.indices.to_numpy()

    @_Remembered
    def distinct(self) -> list[str]:
        return list(map(cells.clean, self.encoded[0]))

    @_Remembered
    def counts(self) -> Counter[str]:
        """How often each clean cell occurs, in the order of the rows."""
        counts: Counter[str] = Counter()
        for cell, count in zip(self.distinct, np.bincount(self.encoded[1]).tolist(), strict=True):
            counts[cell] = counts.get(cell, 0) + count
        return counts

    @property
    def content(self) -> bytes:
        """The text of all the cells, end to end."""
        _, offsets, content = self.array.buffers()
        start, stop = np.frombuffer(offsets, np.int64)[self.array.offset :: len(self.array)][:2]
        return bytes(memoryview(content)[start:stop])

    @_Remembered
    def marks(self) -> str:
        """Which of the two decimal marks occur in the text, unless the file's types settle their meaning."""
        text = self.content if self.is_text and len(self.array) else b""
        marks = "." * (b"." in text) + "," * (b"," in text)
        return "" if self.typed and marks == "." else marks

    @_Remembered
    def plain(self) -> Floats | None:
        """The values, if all are gaps or finite numbers as programs write them. This is the fast path."""
        if isinstance(column := self.array, np.ndarray):
            return column
        if self.is_text and len(self.marks) < 2:
            text = pc.replace_substring(column, ",", ".") if self.marks == "," else column
            # Whole numbers are read sooner as such, but Arrow would then take 0x1F for one too.
            is_whole = len(text) and not self.marks and not any(map(self.content.__contains__, b".xX"))
            column = _cast(text, pa.int64()) if is_whole else None
            column = _cast(text, pa.float64()) if column is None else column
        elif not self.is_numeric:
            return None
        if column is None:
            return None
        values: Floats = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        # Beside a single number, a dash or "None" is the other of two categories.
        is_flag = self.is_text and column.null_count and np.fmin.reduce(values) == np.fmax.reduce(values)
        return None if is_flag or np.isinf(values).any() else values

    @_Remembered
    def vote(self) -> str:
        """The decimal mark that the numbers prove, as ``2,5`` does and ``1,250`` does not, or else ``""``."""
        if not self.marks:
            return self.proven
        if self.plain is None:
            readings = ([mark for mark in ".," if cells.parse_number(cell, mark)] for cell in self.counts)
            votes = Counter(marks[0] for marks in readings if len(marks) == 1)
            return max(".,", key=votes.__getitem__) if votes else ""
        first = self.array[:_TRIAL_CELLS].to_pylist()
        if any(re.search(_MARKED, cell) and not re.search(_DOUBTFUL, cell) for cell in first if cell):
            return self.marks
        marked, doubtful = (pc.match_substring_regex(self.array, each) for each in (_MARKED, _DOUBTFUL))
        return self.marks * bool(pc.and_not(marked, doubtful).true_count)

    def doubtful(self) -> list[str]:
        """For each mark, the first number in which it could be a decimal mark or stand between thousands."""
        if not self.marks:
            return []
        found = self.array.filter(pc.match_substring_regex(self.array, _DOUBTFUL))
        firsts = (found.filter(pc.match_substring(found, mark))[:1].to_pylist() for mark in self.marks)
        return [cell for first in firsts for cell in map(cells.clean, first) if cells.is_number(cell)]

    @_Remembered
    def days(self) -> Floats | None:
        """The dates, if they have a type of their own or are all in ISO 8601 without a zone."""
        column = _cast(self.array, pa.timestamp("us")) if self.is_text else self.array
        if column is None or self.is_numeric or not (self.is_text or self.kind == "date"):
            return None
        moments = column.to_numpy(zero_copy_only=False).astype("M8[us]")
        return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "D"))

    @_Remembered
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
            lambda column: not column.name and column.is_text and are_blank(column.text).all(),
            self.columns[: least - 1 : -1],
        )
        return len(self.columns) - len(list(padding))


def is_numeric(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_text(column: Any) -> Any:
    """An Arrow array as strings, without nulls."""
    column = column if column.type == TEXT else column.cast(TEXT)
    return column.fill_null("") if column.null_count else column


def are_blank(column: Any) -> Any:
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0


def _cast(text: Any, kind: Any) -> Any:
    """``None`` if some cell is neither a value of this type nor a gap."""
    for has_gaps in (False, True):
        with suppress(pa.ArrowInvalid):
            for part in (text[:_TRIAL_CELLS], text)[len(text) < 100 * _TRIAL_CELLS :]:
                if has_gaps:
                    part = pc.utf8_trim_whitespace(part)
                    part = pc.if_else(pc.is_in(part, _GAPS), None, part)
                values = part.cast(kind)
            return values
    return None


def convert_together(columns: list[Column]) -> None:
    """Find `Column.plain` for many columns in one cast, since each call has to wait for Python's lock."""
    for marks in ("", ".", ","):
        group = [c for c in columns if c.is_text and c.marks == marks and not c.typed]
        values = Column("", pa.concat_arrays([c.array for c in group])).plain if group else None
        for column, own in (
            zip(group, np.split(values, len(group)), strict=True) if values is not None else ()
        ):
            vars(column)["plain"] = own


def mapping_for(grid: Grid) -> Callable[..., Iterator[Any]]:
    """`map` for a table's batches. Other threads pay only where there is text to convert."""
    return in_threads if grid.separator else map


def gather(
    read: Callable[[], Iterator[Grid]], convertible: Callable[[Grid], set[int]], decimal: str | None
) -> Grid:
    """The batches that ``read`` gives, as one grid.

    Text takes more memory than numbers, so the ``convertible`` columns that are plain numbers in the first
    batch are converted as they come. If one turns out to hold more than that, the file is read again.
    """
    mixed: set[int] = set()
    while True:
        batches = read()
        first, *second = itertools.islice(batches, 2)
        if not second:
            return first
        votes = {
            j: column.marks
            for j in sorted(convertible(first) - mixed)
            if (column := first.columns[j]).plain is not None
            and column.marks in ("", decimal or column.vote)
            and not np.isnan(column.plain).all()
        }
        # A bytearray grows in place, where joining arrays would need their memory twice.
        parts, numbers, size, known = [], bytearray(), 0, len(mixed)
        batches = itertools.chain([first], map(list.pop, [second]), batches)
        for batch, block, marks in mapping_for(first)(partial(_converted, dict(votes)), batches):
            for j, mark in marks.items():
                if mark is None or (votes[j] and mark not in ("", votes[j])):
                    mixed.add(j)
                votes[j] = votes[j] or mark or ""
            if len(mixed) == known:
                numbers += block.data
                parts.append(batch)
                size += block.nbytes + sum(column.array.nbytes for column in batch.columns if column)
                require_memory(size / 4, f"Reading more of {batch.source}", "Use a part of it.")
        if len(mixed) == known:
            return _joined(first, parts, np.frombuffer(numbers), votes)


def _converted(votes: dict[int, str], grid: Grid) -> tuple[Grid, Floats, dict[int, str | None]]:
    """The grid without these columns, their values, and the decimal marks of those that are beyond doubt."""
    columns: list[Any] = list(grid.columns)
    convert_together([columns[j] for j in votes])
    block, marks = np.empty((len(votes), len(grid.lines))), {}
    for place, j in enumerate(votes):
        column, columns[j] = columns[j], None
        is_sure = column.plain is not None and (column.marks == votes[j] or column.marks == column.vote)
        block[place], marks[j] = column.plain, column.marks if is_sure and not column.fault else None
    return dataclasses.replace(grid, columns=columns), block.T.copy(), marks


def _joined(first: Grid, parts: list[Grid], numbers: Floats, votes: dict[int, str]) -> Grid:
    lines = np.concatenate([part.lines for part in parts])
    matrix = numbers.reshape(len(lines), len(votes))
    columns = {
        j: dataclasses.replace(first.columns[j], array=values, proven=votes[j])
        for j, values in zip(votes, matrix.T, strict=True)
    }
    for j in set(range(len(parts[-1].columns))) - set(votes):
        # In JSON Lines, a column may first appear in a later batch.
        columns[j] = joined(
            [p.columns[j] if j < len(p.columns) else Column("", pa.nulls(len(p.lines))) for p in parts]
        )
    notes = [note for part in parts for note in part.notes]
    return dataclasses.replace(
        first, columns=[columns[j] for j in sorted(columns)], lines=lines, notes=notes, matrix=matrix
    )


def joined(pieces: Sequence[Column]) -> Column:
    """One column of several batches."""
    differ = len({piece.array.type for piece in pieces}) > 1
    array = pa.concat_arrays([piece.text if differ else piece.array for piece in pieces])
    return dataclasses.replace(next((piece for piece in pieces if piece.fault), pieces[-1]), array=array)
