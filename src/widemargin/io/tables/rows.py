"""From rows of any width, as a text file or a sheet has them, to the table among them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin._arrays import Flags, Indices
from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Grid, are_blank
from widemargin.io.tables.header import Top

# The separator and the header are judged from this many rows.
SAMPLE = 200
_SUMMARIES = pa.array(["total", "totals", "grand total", "sum", "mean", "average"], TEXT)


@dataclass(frozen=True)
class Rows:
    """Rows of one width: the line on which each starts, and an Arrow array for each column."""

    lines: Indices
    columns: list[Any]

    def where(self, wanted: Flags) -> "Rows":
        if wanted.all():
            return self
        mask = pa.array(wanted)
        return Rows(self.lines[wanted], [column.filter(mask) for column in self.columns])

    def are_blank(self, start: int = 0) -> Flags:
        """Which rows have nothing from the column ``start`` on."""
        blank = np.ones(len(self.lines), bool)
        for column in self.columns[start:]:
            blank &= are_blank(column)
            if not blank.any():
                break
        return blank

    def first(self, count: int) -> list[tuple[int, list[str]]]:
        rows = zip(*(column[:count].to_pylist() for column in self.columns), strict=True)
        return list(zip(self.lines[:count].tolist(), map(list, rows), strict=True))


@dataclass(frozen=True)
class Block:
    """Consecutive rows, grouped by their width. None is blank."""

    groups: list[Rows]
    separator: str
    is_last: bool

    def between(self, start: float, stop: float) -> list[Rows]:
        """The rows from the line ``start`` to just before ``stop``."""
        groups = (rows.where((start <= rows.lines) & (rows.lines < stop)) for rows in self.groups)
        return [rows for rows in groups if len(rows.lines)]


@dataclass(frozen=True)
class Hints:
    """Whether there is a header, words expected in it and in the rows, and whether there is free text."""

    header: bool | None = None
    names: Collection[str] = ()
    values: Collection[str] = ()
    has_text: bool = False


def find_table(blocks: Iterable[Block], source: str, hints: Hints, unit: str = "line") -> Iterator[Grid]:
    """The table in batches, without the titles above it and a total below it."""
    start, count, summaries = 0, 0, 0
    for block in blocks:
        skipped: list[int] = []
        notes: list[str] = []
        if not start:
            names, width, start, head, skipped = _read_top(block, source, hints, unit, notes)
            expected = "the other rows have" if head is None else f"the header on {unit} {head} has"
            above = len(skipped) + (head is not None)
        groups = block.between(start, np.inf)
        count += sum(len(rows.lines) for rows in groups)
        summaries += sum(int(_are_summaries(rows.columns[0]).sum()) for rows in groups)
        if block.is_last and groups:
            last = max(groups, key=lambda rows: rows.lines[-1])
            # The last row may close a code fence, or sum up the others.
            is_total = _are_summaries(last.columns[0][-1:])[0] and summaries == 1 and count > 2
            if is_total or last.columns[0][-1].as_py().strip() == "```":
                skipped.append(int(last.lines[-1]))
                groups, count, above = block.between(start, skipped[-1]), count - 1, above + 1
        if not count and block.is_last:
            raise ValueError(f"{source} has no rows of data, only {counted(above, unit)} of text.")
        rows = of_width(groups, width, source, expected, block.separator)
        yield Grid(source, names, rows.columns, rows.lines, unit, skipped, notes, block.is_last)
    if not start:
        raise ValueError(f"{source} is empty.")


def of_width(groups: list[Rows], width: int, source: str, expected: str, separator: str) -> Rows:
    """The rows in order, with ``width`` cells each. Blank cells beyond those are dropped."""
    misfits = [rows.where(~rows.are_blank(width) | (len(rows.columns) < width)) for rows in groups]
    if found := [row for rows in misfits if len(rows.lines) for row in rows.first(1)]:
        line, row = min(found)
        raise ValueError(
            f"{source}, line {line}: the row has {counted(len(row), 'cell')}, and {expected} {width}. "
            f"It starts {quote(separator.join(map(str, row)))}."
        )
    if not groups:
        return Rows(np.zeros(0, np.int64), [pa.array([], TEXT)] * width)
    if len(groups) == 1:
        return Rows(groups[0].lines, groups[0].columns[:width])
    lines = np.concatenate([rows.lines for rows in groups])
    order = pa.array(np.argsort(lines))
    columns = [pa.concat_arrays([rows.columns[j] for rows in groups]).take(order) for j in range(width)]
    return Rows(np.sort(lines), columns)


def _read_top(
    block: Block, source: str, hints: Hints, unit: str, notes: list[str]
) -> tuple[list[str] | None, int, int, int | None, list[int]]:
    """The header, the width, the lines of the first row of data and of the header, and the titles' lines."""
    sample = sorted(row for rows in block.groups for row in rows.first(SAMPLE))[:SAMPLE]
    lines, rows = [line for line, _ in sample], [[cells.clean(cell) for cell in row] for _, row in sample]
    if block.separator == " " and any(row[-1] for row in rows[len(rows) // 2 :]):
        # Only some lines end in a space, so it does not stand for an empty cell.
        rows = [row[:-1] if len(row) > 1 and not row[-1] else row for row in rows]
    top = Top(rows, lines, {cells.fold_name(name) for name in hints.names}, set(hints.values))
    head, start = top.split(hints.header)
    if head is None and hints.header is None and top.is_doubtful(start):
        raise ValueError(
            f"{source}, {unit} {lines[start]}: this could be the header or a row of data. "
            "Pass --header or --no-header."
        )
    first = lines[start] if start < len(lines) else lines[-1] + 1
    skipped = [lines[i] for i in range(start) if i != head]
    if head is None:
        return None, top.width, first, None, skipped
    names = [rows[head][0].removeprefix("# "), *rows[head][1:]]
    # A separator that ends every line, or only the header, adds no column.
    while len(names) > top.width and not names[-1]:
        names.pop()
    if top.omits_first_name(names, start):
        names.insert(0, "")
        if start < len(rows) and rows[start][0] != "1":
            notes.append(f"The header on {unit} {lines[head]} is one name short, so column 1 has none.")
    return names, len(names), first, lines[head], skipped


def _are_summaries(column: Any) -> Any:
    if column.type != TEXT:
        return np.zeros(len(column), bool)
    words = pc.ascii_lower(pc.ascii_rtrim(pc.utf8_trim_whitespace(column), ":"))
    return pc.is_in(words, _SUMMARIES).to_numpy(zero_copy_only=False)
