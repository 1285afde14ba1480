"""From rows of any width, as a text file or a sheet has them, to the table among them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin._arrays import Flags, Indices
from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells, orange
from widemargin.io.tables.grid import TEXT, Column, Grid, blanked, parse_together
from widemargin.io.tables.header import Head, Hints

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
    """Rows of one width: the line on which each starts, and their columns."""

    lines: Indices
    columns: list[Column]

    def where(self, wanted: Flags) -> "Rows":
        if wanted.all():
            return self
        mask = pa.array(wanted)
        return Rows(self.lines[wanted], [Column("", column.array.filter(mask)) for column in self.columns])

    def filled(self) -> "Rows":
        return self.where(~self.are_blank(0))

    def are_blank(self, start: int) -> Flags:
        """Which rows have nothing from the column ``start`` on."""
        blank = np.ones(len(self.lines), bool)
        for column in self.columns[start:]:
            blank &= column.are_blank()
            if not blank.any():
                break
        return blank

    def listed(self, part: slice) -> list[tuple[int, list[str]]]:
        rows = zip(*(column.array[part].to_pylist() for column in self.columns), strict=True)
        return list(zip(self.lines[part].tolist(), map(list, rows), strict=True))


def find_table(
    blocks: Iterable[list[Rows]], source: str, hints: Hints, separator: str = ""
) -> Iterator[Grid]:
    """The table in batches, without the lines above and below it. Without a ``separator`` it is a sheet's.

    A block is consecutive rows, grouped by their width.
    """
    unit, head, count = "line" if separator else "row", None, 0
    # An empty block marks the end.
    for block, later in itertools.pairwise(itertools.chain(blocks, [list[Rows]()])):
        filled, notes, stop = [rows.filled() for rows in block], [], np.inf
        if head is None:
            width = max((len(rows.columns) for rows in block), default=1)
            if not (sample := _sample(filled, slice(min(_TOP_ROWS, 40 + _TOP_CELLS // width)))):
                continue
            has_counts = _is_line_of_counts(sample, sum(len(rows.lines) for rows in filled), not later)
            above = [sample.pop(0)[0]] if has_counts else []
            head = Head(sample, hints, separator, f"{source}, {unit}")
            start = max(head.start, above[0] + 1) if above else head.start
            notes += head.notes + _skipped(unit, above + head.skipped)
            expected = f"the header on {unit} {head.line} has" if head.line else "the other rows have"
        if not later and (footer := _footer(head, _between(filled, start, stop), hints)):
            notes, stop = notes + _skipped(unit, footer[1:]), footer[0] + 1
        if hints.every_row:
            filled = [rows if len(rows.columns) >= len(head.names) else rows.filled() for rows in block]
        rows = of_width(_between(filled, start, stop), len(head.names), source, expected, separator)
        grid, count = Grid(source, rows.columns, rows.lines, unit, separator, notes), count + len(rows.lines)
        for j, kind in head.kinds.items():
            array = blanked(grid.columns[j].array, orange.GAPS)
            grid.columns[j] = Column("", array, None if kind == "label" else kind)
            grid.labels.extend([j] * (kind == "label"))
        for column, name in zip(grid.columns, head.names, strict=True):
            column.name, column.typed = name, not separator
        parse_together(grid.columns)
        yield grid
    if head is None:
        raise ValueError(f"{source} is empty.")
    if not count:
        raise ValueError(f"{source} has no rows of data, only {counted(len(head.rows), unit)} of text.")


def of_width(groups: list[Rows], width: int, source: str, expected: str, separator: str) -> Rows:
    """The rows in order, with ``width`` cells each. Empty cells beyond those are dropped."""
    groups = [rows for rows in groups if len(rows.lines)]
    misfits = [(rows, ~rows.are_blank(width) | (len(rows.columns) < width)) for rows in groups]
    if found := [rows.where(odd).listed(slice(1))[0] for rows, odd in misfits if odd.any()]:
        line, row = min(found)
        raise ValueError(
            f"{source}, line {line}: the row has {counted(len(row), 'cell')}, and {expected} {width}. "
            f"It starts {quote(separator.join(map(str, row)))}."
        )
    if not groups:
        return Rows(np.zeros(0, np.int64), [Column("", pa.array([], TEXT)) for _ in range(width)])
    if len(groups) == 1:
        return Rows(groups[0].lines, groups[0].columns[:width])
    lines = np.concatenate([rows.lines for rows in groups])
    order = pa.array(np.argsort(lines))
    columns = [pa.concat_arrays([rows.columns[j].array for rows in groups]).take(order) for j in range(width)]
    return Rows(np.sort(lines), [Column("", array) for array in columns])


def _between(groups: list[Rows], start: float, stop: float) -> list[Rows]:
    """The rows from the line ``start`` to just before ``stop``."""
    return [rows.where((start <= rows.lines) & (rows.lines < stop)) for rows in groups]


def _sample(groups: list[Rows], part: slice) -> list[tuple[int, list[str]]]:
    """The first or the last rows, with their lines."""
    found = sorted(row for rows in groups for row in rows.listed(part))[part]
    return [(line, list(map(cells.clean, row))) for line, row in found]


def _is_line_of_counts(sample: list[tuple[int, list[str]]], count: int, is_whole: bool) -> bool:
    """Whether the first of ``count`` rows counts the others and the columns. It may name classes too."""
    row, usual = sample[0][1], sample[-1][1]
    if count < 4 or not re.fullmatch(rf"[0-9]{{1,12}} ({len(usual)}|{len(usual) - 1})", " ".join(row[:2])):
        return False
    words = (
        not cells.is_gap(a) and not cells.is_number(a) and cells.is_number(b)
        for a, b in zip(row, usual, strict=False)
    )
    is_odd = len(row) != len(usual) or any(words)
    # A header may follow, which is not counted.
    return is_odd and (count - int(row[0]) in (1, 2) if is_whole else int(row[0]) >= count)


def _footer(head: Head, groups: list[Rows], hints: Hints) -> list[int]:
    """If notes or totals follow the table, the line of its last row and then theirs."""
    sample, start = _sample(groups, slice(-_BOTTOM_ROWS, None)), None
    starts_with_label = cells.fold_name(head.names[0]) == cells.fold_name(hints.label) != ""
    for i in range(len(sample) - 1, 0, -1):
        line, row = sample[i]
        first, is_total = row[0], i > 1 and _SUMMARY.fullmatch(row[0])
        # No model could answer a row that is too short, or that has words where the others have numbers.
        is_misfit = len(row) < head.width or 0 in head.numeric or first == "```"
        is_marked = _FOOTNOTE.match(first)
        if cells.is_gap(first) or (cells.is_number(first) and not is_marked) or first in head.values:
            break
        if not (is_total or len(row) < head.width or not any(row[1:]) or (is_marked and is_misfit)):
            break
        occurrences = sum(pc.equal(rows.columns[0].array, first).true_count for rows in groups)
        if occurrences > 1 or (head.every_row and not is_misfit and not starts_with_label):
            break
        stands_apart = line > sample[i - 1][0] + 1 and head.width > 1
        is_prose = len(first.split()) > 2 and (len(row) == 1 < head.width or 0 in head.numeric)
        if is_total or is_marked or is_prose or (stands_apart and " " in first):
            start = i
    return [] if start is None else [line for line, _ in sample[start - 1 :]]


def _skipped(unit: str, lines: list[int]) -> list[str]:
    which = f"{unit}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
    return [f"Skipped {which}: not part of the table."] if lines else []
