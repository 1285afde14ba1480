"""From rows of any width, as a text file or a sheet has them, to the table among them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin._arrays import Flags, Indices
from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Column, Grid, are_blank
from widemargin.io.tables.header import Hints, Top

# The header is judged from this many first rows, and the footer from this many last ones.
_TOP_ROWS, _BOTTOM_ROWS = 200, 20
# A wide table shows its header in fewer rows, so only about this many cells are looked at.
_TOP_CELLS = 4000
_SUMMARY = re.compile(r"(?i)(grand total|totals?|sum|mean|average):?")
# How a note under a table starts: with a mark, with a heading, or with a count of the rows.
_FOOTNOTE = re.compile(
    r"(?i)```|[*†©#]+ ?[^\W\d]|(sources?|notes?|quelle|legend)\b.*:|\(?\d+ (rows?|records?)\b"
)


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

    def listed(self, part: slice) -> list[tuple[int, list[str]]]:
        rows = zip(*(column[part].to_pylist() for column in self.columns), strict=True)
        return list(zip(self.lines[part].tolist(), map(list, rows), strict=True))


def find_table(
    blocks: Iterable[list[Rows]], source: str, hints: Hints, separator: str = ""
) -> Iterator[Grid]:
    """The table in batches, without the lines above and below it. Without a ``separator`` it is a sheet's.

    A block is consecutive rows, grouped by their width.
    """
    unit, top, count = "line" if separator else "row", None, 0
    # An empty block marks the end.
    for block, later in itertools.pairwise(itertools.chain(blocks, [list[Rows]()])):
        filled, notes, stop = [rows.where(~rows.are_blank()) for rows in block], [], np.inf
        if top is None:
            width = max((len(rows.columns) for rows in block), default=1)
            if not (sample := _sample(filled, slice(min(_TOP_ROWS, 40 + _TOP_CELLS // width)))):
                continue
            top = Top(sample, hints, separator, sum(len(rows.lines) for rows in filled), is_whole=not later)
            head = top.head(f"{source}, {unit}")
            notes += head.notes + _skipped(unit, head.skipped)
            expected = f"the header on {unit} {head.line} has" if head.line else "the other rows have"
        if not later and (footer := _footer(top, _between(filled, head.start, stop), head.starts_with_label)):
            notes, stop = notes + _skipped(unit, footer[1:]), footer[0] + 1
        if hints.every_row:
            filled = [
                b if len(b.columns) >= len(head.names) else f for b, f in zip(block, filled, strict=True)
            ]
        rows = of_width(_between(filled, head.start, stop), len(head.names), source, expected, separator)
        columns = [
            Column(name, array, head.kinds.get(j), typed=not separator)
            for j, (name, array) in enumerate(zip(head.names, rows.columns, strict=True))
        ]
        count += len(rows.lines)
        yield Grid(source, columns, rows.lines, unit, separator, notes, head.labels)
    if top is None:
        raise ValueError(f"{source} is empty.")
    if not count:
        raise ValueError(f"{source} has no rows of data, only {counted(len(top.rows), unit)} of text.")


def of_width(groups: list[Rows], width: int, source: str, expected: str, separator: str) -> Rows:
    """The rows in order, with ``width`` cells each. Empty cells beyond those are dropped."""
    misfits = [rows.where(~rows.are_blank(width) | (len(rows.columns) < width)) for rows in groups]
    if found := [row for rows in misfits if len(rows.lines) for row in rows.listed(slice(1))]:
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


def _between(groups: list[Rows], start: float, stop: float) -> list[Rows]:
    """The rows from the line ``start`` to just before ``stop``."""
    found = (rows.where((start <= rows.lines) & (rows.lines < stop)) for rows in groups)
    return [rows for rows in found if len(rows.lines)]


def _sample(groups: list[Rows], part: slice) -> list[tuple[int, list[str]]]:
    """The first or the last rows, with their lines."""
    found = sorted(row for rows in groups for row in rows.listed(part))[part]
    return [(line, list(map(cells.clean, row))) for line, row in found]


def _footer(top: Top, groups: list[Rows], starts_with_label: bool) -> list[int]:
    """If notes or totals follow the table, the line of its last row and then theirs."""
    sample, start = _sample(groups, slice(-_BOTTOM_ROWS, None)), None
    for i in range(len(sample) - 1, 0, -1):
        line, row = sample[i]
        first, is_total = row[0], i > 1 and _SUMMARY.fullmatch(row[0])
        # No model could answer a row that is too short, or that has words where the others have numbers.
        is_misfit = len(row) < top.width or 0 in top.numeric or first == "```"
        is_marked = _FOOTNOTE.match(first)
        if cells.is_gap(first) or (cells.is_number(first) and not is_marked) or first in top.values:
            break
        if not (is_total or len(row) < top.width or not any(row[1:]) or (is_marked and is_misfit)):
            break
        occurrences = sum(pc.equal(rows.columns[0], first).true_count for rows in groups)
        if occurrences > 1 or (top.every_row and not is_misfit and not starts_with_label):
            break
        stands_apart = line > sample[i - 1][0] + 1 and top.width > 1
        is_prose = len(first.split()) > 2 and (len(row) == 1 < top.width or 0 in top.numeric)
        if is_total or is_marked or is_prose or (stands_apart and " " in first):
            start = i
    return [] if start is None else [line for line, _ in sample[start - 1 :]]


def _skipped(unit: str, lines: list[int]) -> list[str]:
    which = f"{unit}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
    return [f"Skipped {which}: not part of the table."] if lines else []
