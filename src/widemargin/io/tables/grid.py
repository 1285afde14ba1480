"""From the text of a CSV file to its cells: the separator, the header, and what surrounds the table."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells

# In order of precedence: commas also occur in numbers, and spaces in anything.
_SEPARATORS = "\t;|,"
# The separator and the header are judged from this many rows.
_SAMPLE = 200
# Each column is judged on its own, which takes about a ten-thousandth of a second.
_MOST_COLUMNS = 1_000_000
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}

_Row = list[str]


@dataclass(frozen=True)
class Grid:
    """The cells of a table, as text.

    Attributes
    ----------
    source : str
        What messages call the file.
    names : list of str, or None
        The header.
    columns : list of sequences of str
    lines : list of int
        The line on which each row starts.
    skipped : list of int
        The lines, other than blank ones, that are no part of the table.
    """

    source: str
    names: list[str] | None
    columns: list[Sequence[str]]
    lines: list[int]
    skipped: list[int]

    def title(self, column: int) -> str:
        """What messages call a column."""
        return f"column {quote(self.names[column]) if self.names and self.names[column] else column + 1}"


def read_grid(
    content: bytes,
    source: str,
    *,
    encoding: str | None = None,
    header: bool | None = None,
    names: Collection[str] = (),
    values: Collection[str] = (),
) -> Grid:
    """Find the table in a file. ``names`` and ``values`` are words expected in its header and in its rows."""
    text = _decode(content, source, encoding or "utf-8")
    separator = _separator(text)
    lines, rows = [], []
    for line, row in _records(text, separator, source):
        lines.append(line)
        rows.append(row)
    if not rows:
        raise ValueError(f"{source} is empty.")

    sample = [[cells.clean(cell) for cell in row] for row in rows[:_SAMPLE]]
    top = _Top(sample, lines, {cells.fold_name(name) for name in names}, set(values))
    head, start = top.split(header)
    if head is None and header is None and top.is_doubtful(start):
        raise ValueError(
            f"{source}, line {lines[start]}: this could be the header or a row of data. "
            "Pass --header or --no-header."
        )
    stop = len(rows) - _ends_with_footer(rows, start)
    if start >= stop:
        raise ValueError(f"{source} has no rows of data, only {counted(len(rows), 'line')} of text.")

    found = None if head is None else sample[head]
    width = top.width if found is None else len(found)
    if found:
        found[0] = found[0].removeprefix("# ")
        # A separator that ends every line, or only the header, adds no column.
        while len(found) > min(top.width, width) and not found[-1]:
            found.pop()
        # R numbers its rows in a first column, which it leaves out of the header.
        if 1 < len(found) == top.width - 1 and all(
            row[0] == str(i) for i, row in enumerate(rows[start:stop], 1)
        ):
            found.insert(0, "")
        width = len(found)
    for i in range(start, stop):
        if len(rows[i]) != width:
            if len(rows[i]) < width or "".join(rows[i][width:]).strip():
                expected = "the other rows have" if head is None else f"the header on line {lines[head]} has"
                raise ValueError(
                    f"{source}, line {lines[i]}: the row has {counted(len(rows[i]), 'cell')}, and {expected} "
                    f"{width}. It starts {quote(separator.join(rows[i]))}."
                )
            del rows[i][width:]
    skipped = [lines[i] for i in (*range(start), *range(stop, len(rows))) if i != head]
    return Grid(source, found, list(zip(*rows[start:stop], strict=True)), lines[start:stop], skipped)


def _decode(content: bytes, source: str, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"There is no encoding called {quote(encoding)}.") from None
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        raise ValueError(
            f"{source}, line {line}: this is not {encoding.upper()} text. "
            "Save the table as CSV in UTF-8, or name its encoding, as in --encoding cp1252 or utf-16."
        ) from None


def _records(text: str, separator: str, source: str) -> Iterator[tuple[int, _Row]]:
    """The rows that are not blank, each with its first line."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if len(row) > _MOST_COLUMNS:
                raise ValueError(
                    f"{source}, line {line}: the row has {len(row):,} cells, and a table can have at most "
                    f"{_MOST_COLUMNS:,} columns. Save wider data as .npz or as LIBSVM text."
                )
            # An unclosed quote swallows whole rows, separators and all.
            if reader.line_num > line and any(_holds_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error
            if any(row) and not "".join(row).strip("\x1a").isspace() and row != ["\x1a"]:
                yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"{source}, line {line}: a quotation mark is not closed, or a cell is too long."
        ) from None


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    later = cell.split("\n")[1:]
    return bool(later) and all(part.count(separator) >= max(width - 1, 1) for part in later[:-1] or later)


def _separator(text: str) -> str:
    """The one that gives the most rows the same number of cells."""
    lines = list(itertools.islice(filter(str.strip, text[: 1 << 22].splitlines()), _SAMPLE))

    def agreement(separator: str) -> float:
        try:
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            widths = Counter(len(row) if any(row[1:]) else 1 for row in rows)
        except csv.Error:
            return 0
        return max((count / widths.total() for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=agreement)
    rival = max(_SEPARATORS.replace(",", ""), key=agreement)
    # Commas that all stand between digits are decimal marks, if something else divides the rows.
    if agreement(rival) > 0.5 and not re.search(r"(?<!\d),|,(?!\d)", "\n".join(lines[len(lines) // 2 :])):
        return rival
    return " " if agreement(best) < 0.5 and agreement(" ") >= 0.9 else best


def _ends_with_footer(rows: list[_Row], start: int) -> bool:
    """Whether the last row closes a code fence, or sums up the others."""
    first = rows[-1][0].strip()
    if first == "```":
        return True
    return (
        first.casefold().rstrip(":") in _SUMMARIES
        and len(rows) > start + 2
        and all(row[0].strip().casefold() not in _SUMMARIES for row in rows[start:-1])
    )


class _Top:
    """Tells titles, the header and data apart in the first rows, by comparing them with later ones."""

    def __init__(self, rows: list[_Row], lines: list[int], names: set[str], values: set[str]) -> None:
        self.rows, self.lines, self.names, self.values = rows, lines, names, values
        later = rows[len(rows) // 2 :]
        self.width = Counter(map(len, reversed(later))).most_common(1)[0][0]
        self.counts = [Counter(row[j] for row in rows if j < len(row)) for j in range(self.width)]
        self.numeric = []
        for j in range(self.width):
            filled = [row[j] for row in later[:20] if j < len(row) and not cells.is_gap(row[j])]
            if filled and 2 * sum(map(cells.is_number, filled)) >= len(filled):
                self.numeric.append(j)
        self.textual = sorted(set(range(self.width)) - set(self.numeric))

    def split(self, header: bool | None) -> tuple[int | None, int]:
        """The positions of the header, if there is one, and of the first row of data."""
        rows = self.rows
        first = next((i for i, row in enumerate(rows) if not self._is_title(row)), 0)
        # With no header to mark where the table starts, a row that could be data is data.
        top = next((i for i, row in enumerate(rows[:first]) if self._could_be_data(row)), first)
        if header is False:
            return None, top
        if first + 2 < len(rows) and self.lines[first + 1] > self.lines[first] + 1:
            # Whatever stands apart above a header is a title.
            below = rows[first + 1]
            first += self._is_header(below, True) and self._fitness(below) >= self._fitness(rows[first])
        start = first
        heads: list[int] = []
        while start < len(rows):
            if self._is_header(rows[start], not heads):
                heads.append(start)
            elif heads or not self._is_title(rows[start]):
                break
            start += 1
            if heads and not self.numeric:
                break
        if not heads:
            return (first, first + 1) if header else (None, top)
        # Of a row of group names, the header and a row of units, the header has the most distinct words.
        return max(heads, key=lambda i: (*self._fitness(rows[i]), i)), start

    def is_doubtful(self, i: int) -> bool:
        """Whether a row that reads as data has the only words that do not recur in their columns."""
        if len(self.rows) < 20 or not self.textual or len(self.rows[i]) != self.width:
            return False
        lone = [[cell for cell, count in self.counts[j].items() if count == 1] for j in self.textual]
        spellings = [Counter(map(cells.fold, self.counts[j])) for j in self.textual]
        return all(
            found == [self.rows[i][j]]
            and not cells.is_gap(found[0])
            and found[0] not in self.values
            and spelt[cells.fold(found[0])] == 1
            for j, found, spelt in zip(self.textual, lone, spellings, strict=True)
        )

    def _fitness(self, row: _Row) -> tuple[bool, int, int]:
        fits = len(row) <= self.width or not any(row[self.width :])
        return fits, self._named(row), len(set(row) - {""})

    def _named(self, row: _Row) -> int:
        return len(self.names & {cells.fold_name(cell) for cell in row})

    def _is_title(self, row: _Row) -> bool:
        """Whether a row is a line of prose, or a ``key, value`` pair, rather than a row of the table."""
        filled = [j for j, cell in enumerate(row) if cell]
        if filled and self._named(row) == len(filled) and not any(map(cells.is_number, row)):
            return False
        if len(row) != self.width and (len(row) == 1 or row[0].startswith(("#", "sep="))):
            return True
        if not filled or cells.is_number(row[filled[0]]) or self._recurs(row):
            return False
        if len(row) < self.width:
            return len(filled) <= 2 or 2 * len(filled) < self.width
        return 2 * len(filled) <= self.width and not (filled == [1] and self.width == 2)

    def _could_be_data(self, row: _Row) -> bool:
        return len(row) == self.width and any(cells.is_number(row[j]) for j in self.numeric)

    def _recurs(self, row: _Row) -> bool:
        """Whether at least half of a row's words, in the columns where words recur, occur again there."""
        words = [(j, row[j]) for j in self.textual if j < len(row) and not cells.is_gap(row[j])]
        again = sum(self.counts[j][word] > 1 or word in self.values for j, word in words)
        return again > 0 and 2 * again >= sum(len(self.counts[j]) < len(self.rows) / 2 for j, _ in words)

    def _is_header(self, row: _Row, first: bool) -> bool:
        filled = [row[j] for j in self.numeric if j < len(row) and not cells.is_gap(row[j])]
        words = sum(not cells.is_number(cell) for cell in filled)
        named = sum(cells.fold_name(cell) in self.names and not cells.is_number(cell) for cell in row)
        if (first and named and not self._recurs(row)) or self._named(row) > max(len(self.names) / 2, 2):
            return first or not self._recurs(row)
        if not self.numeric:
            return not self._recurs(row)
        if words == len(filled):
            # A lone word where a number belongs could be a typo in the first row of data.
            return words > 1 or (words == 1 and first and not self._recurs(row))
        return first and (words > 1 or self._counts_columns(row))

    def _counts_columns(self, row: _Row) -> bool:
        """Whether a row numbers the columns, as pandas does for want of names."""
        numbers = [cell for cell in row if cells.is_number(cell)]
        counting = any(numbers == [str(start + j) for j in range(len(numbers))] for start in (0, 1))
        fractions = sum(any("." in cell or "," in cell for cell in self.counts[j]) for j in self.numeric)
        return counting and (len(numbers) >= 8 or (len(numbers) >= 3 and fractions >= 2))
