"""The cells of a table, column by column, as every kind of file delivers them: in batches of rows."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin._arrays import Floats, Indices
from widemargin.io.phrases import quote
from widemargin.io.tables import cells
from widemargin.native.resources import require_memory

TEXT = pa.large_string()
_GAPS = pa.array(sorted(cells.GAPS), TEXT)
# A cast is slow to fail, so it is tried on this many cells first.
_TRIAL = 32

# "other" is what cannot be learnt from, such as bytes or lists of words.
Kind = Literal["number", "category", "string", "other"]


@dataclass(frozen=True)
class Grid:
    """Rows of a table.

    Attributes
    ----------
    source : str
        What messages call the file.
    names : list of str, or None
        The header.
    columns : list
        Arrow arrays, of text or of the file's own types, and views of the columns of ``matrix``.
    lines : ndarray
        The line on which each row starts, or its number if ``unit`` is ``"row"``.
    skipped : list of int
        The lines, other than blank ones, that are no part of the table.
    notes : list of str
        For the user, on how the table was found.
    is_last : bool
        Whether it is known that no batch follows.
    typed : bool
        Whether the file tells numbers from text itself, so that its numbers have a decimal point.
    kinds, faults : dict
        For some columns, what the file declares them to hold, and the error to raise if they are used.
    nested : dict
        The Arrow arrays that no one column stands for, by name. A vector is ``name[0]``, ``name[1]``, ...
    matrix : ndarray or None
        The columns that `gather` converted to numbers.
    marks : dict
        For each column of ``matrix``, by its place in the table, its decimal mark or else ``""``.
    """

    source: str
    names: list[str] | None
    columns: list[Any]
    lines: Indices
    unit: str = "line"
    skipped: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_last: bool = False
    typed: bool = False
    kinds: dict[int, Kind] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    nested: dict[str, Any] = field(default_factory=dict)
    matrix: Floats | None = None
    marks: dict[int, str] = field(default_factory=dict)

    def name(self, j: int) -> str:
        return self.names[j] if self.names else ""

    def title(self, j: int) -> str:
        """What messages call a column."""
        return f"column {quote(self.name(j)) if self.name(j) else j + 1}"

    def place(self, row: int, j: int) -> str:
        """What messages call a cell."""
        return f"{self.source}, {self.unit} {self.lines[row]}, {self.title(j)}"

    def text(self, j: int) -> Any:
        """A column as an Arrow array of strings, without nulls."""
        return as_text(pa.array(self.columns[j], from_pandas=True) if j in self.marks else self.columns[j])

    def is_padding(self, j: int) -> bool:
        return not self.name(j) and j not in self.marks and bool(are_blank(self.text(j)).all())

    def contains(self, j: int, mark: str) -> bool:
        """Whether any cell is text with this character in it."""
        if j in self.marks or (column := self.columns[j]).type != TEXT:
            return False
        offsets = np.frombuffer(column.buffers()[1], np.int64)
        start, stop = offsets[column.offset], offsets[column.offset + len(column)]
        return mark.encode() in column.buffers()[2][start:stop].to_pybytes()

    def numbers(self, j: int, mark: str) -> Floats | None:
        """The column, if it has only gaps and finite numbers as programs write them. The fast path."""
        column = self.columns[j]
        if j in self.marks:
            return np.asarray(column)
        if self.contains(j, "," if mark == "." else "."):
            return None
        try:
            if not pa.types.is_integer(column.type) and not pa.types.is_floating(column.type):
                column = self.text(j) if mark == "." else pc.replace_substring(self.text(j), ",", ".")
                if len(column) > 10 * _TRIAL:
                    _as_floats(column[:_TRIAL])
                column = _as_floats(column)
        except pa.ArrowInvalid:
            return None
        values: Floats = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        return None if np.isinf(values).any() else values

    def proves(self, j: int, mark: str) -> bool:
        """Whether one of a column's `numbers` can have only this decimal mark, unlike ``1,250``."""
        if not self.contains(j, mark):
            return self.marks.get(j) == mark
        marked = self.columns[j].filter(pc.match_substring(self.columns[j], mark))
        other = "," if mark == "." else "."
        return any(not cells.parse_number(cells.clean(cell.as_py()), other) for cell in marked)


def as_text(column: Any) -> Any:
    column = column if column.type == TEXT else column.cast(TEXT)
    return column.fill_null("") if column.null_count else column


def are_blank(column: Any) -> Any:
    if column.type != TEXT:
        return column.is_null().to_numpy(zero_copy_only=False)
    lengths = pc.binary_length(pc.utf8_trim_whitespace(column))
    return lengths.to_numpy() == 0


def _as_floats(column: Any) -> Any:
    try:
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        column = pc.utf8_trim_whitespace(column)
        return pc.if_else(pc.is_in(column, _GAPS), None, column).cast(pa.float64())


# Reads a table from its start, in batches. Its argument fills up with the columns that are wanted as numbers,
# and their decimal marks.
Reader = Callable[[Mapping[int, str]], Iterator[Grid]]


def gather(read: Reader, convertible: Callable[[Grid], set[int]], decimal: str | None) -> Grid:
    """The batches that ``read`` gives, as one grid.

    Text takes more memory than numbers, so the ``convertible`` columns that are plain numbers in the first
    batch are converted as they come. If one turns out to hold more than that, the file is read again.
    """
    doubtful: set[int] = set()
    while True:
        marks: dict[int, str] = {}
        batches = read(marks)
        first = next(batches)
        if first.is_last:
            return first
        for j in sorted(convertible(first) - doubtful):
            values, mark = _plain(first, j, "" if first.typed else decimal or "")
            if values is not None and not np.isnan(values).all():
                marks[j] = mark
        # A bytearray grows in place, where joining arrays would need their memory twice.
        parts, numbers, size, known = [], bytearray(), 0, len(doubtful)
        for batch in itertools.chain([first], batches):
            block, columns = np.empty((len(marks), len(batch.lines))), list(batch.columns)
            for place, j in enumerate(marks):
                values, marks[j] = (None, marks[j]) if j in doubtful else _plain(batch, j, marks[j])
                block[place], columns[j] = values, None
                if values is None:
                    doubtful.add(j)
            if len(doubtful) == known:
                numbers += np.ascontiguousarray(block.T).data
                parts.append(dataclasses.replace(batch, columns=columns, nested=dict.fromkeys(batch.nested)))
                size += block.nbytes + sum(column.nbytes for column in columns if column is not None)
                require_memory(size / 4, f"Reading more of {batch.source}", "Use a part of it.")
        if len(doubtful) == known:
            return _joined(parts, np.frombuffer(numbers), marks)


def _plain(grid: Grid, j: int, mark: str) -> tuple[Floats | None, str]:
    """A column's `numbers` if they are beyond doubt, and their decimal mark. ``mark`` is the known one."""
    if not mark and (mark := next((mark for mark in ".," if grid.contains(j, mark)), "")):
        values = grid.numbers(j, mark)
        sure = values is not None and ((grid.typed and mark == ".") or grid.proves(j, mark))
        return values if sure else None, mark
    return grid.numbers(j, mark or "."), mark


def _joined(parts: list[Grid], numbers: Floats, marks: dict[int, str]) -> Grid:
    lines = np.concatenate([part.lines for part in parts])
    matrix = numbers.reshape(len(lines), len(marks))
    columns: dict[int, Any] = dict(zip(marks, matrix.T, strict=True))
    for j in set(range(len(parts[-1].columns))) - set(marks):
        # In JSON Lines, a column may first appear in a later batch.
        chunks = [p.columns[j] if j < len(p.columns) else pa.nulls(len(p.lines)) for p in parts]
        mixed = len({chunk.type for chunk in chunks}) > 1
        columns[j] = pa.concat_arrays([as_text(chunk) if mixed else chunk for chunk in chunks])
    return dataclasses.replace(
        parts[-1],
        columns=[columns[j] for j in range(len(columns))],
        lines=lines,
        skipped=[line for part in parts for line in part.skipped],
        notes=[note for part in parts for note in part.notes],
        kinds={j: kind for part in parts for j, kind in part.kinds.items()},
        faults={j: fault for part in parts[::-1] for j, fault in part.faults.items()},
        matrix=matrix,
        marks=marks,
    )
