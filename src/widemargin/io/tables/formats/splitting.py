"""Arrow's splitting of text into rows of cells, each with the line on which it starts."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from widemargin.io.streams import count_lines
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT
from widemargin.io.tables.rows import Block, Rows
from widemargin.native.resources import thread_count

# Each column is judged on its own, which takes a few ten-thousandths of a second.
_MOST_COLUMNS = 1_000_000
# A quotation that runs on for more bytes than this was left open.
_LONGEST_ROW = 1 << 26
QUOTED = rb'("[^"]*(?:""[^"]*)*"?)'
# One thread reads the file and keeps the results, and cannot feed more threads than this.
_MOST_THREADS = 4


def split(
    texts: Iterable[tuple[int, bytes]], separator: str, source: str, marks: Mapping[int, str]
) -> Iterator[Block]:
    """The rows of blocks of lines. The separator ``" "`` stands for any white space.

    Cells are text. Once the caller has put columns in ``marks``, with their decimal marks, those may come as
    numbers instead.
    """
    rest = b""
    for (line, text, rows), later in itertools.pairwise(_converted(texts, separator, marks)):
        is_last = not later[0]
        if rest:
            line, text = line - count_lines(rest), rest + text
            rows = rows and _as_numbers(text, line, separator, dict(marks))
        # The table's footer is looked for in the last block, as text.
        if rows and len(rows.lines) == later[0] - line and re.search(rb"[^\s\x1a,;|]", later[1]):
            rest = b""
            yield Block([rows], separator, False)
            continue
        text = unpadded(text.rstrip(b"\x1a\n") + b"\n" if is_last else text, separator)
        groups, tall = _rows(text, line, separator, source)
        # A block's last row may go on in the next, or be the table's footer, so it waits for that block.
        stop = np.inf if is_last or not groups else max(int(rows.lines[-1]) for rows in groups)
        rest = b""
        if stop < np.inf:
            rest = b"\n".join(text.rsplit(b"\n", line + count_lines(text) - int(stop) + 1)[stop > line :])
        left_open = _first_left_open(sorted(tall), separator, text)
        if left_open < stop or len(rest) > _LONGEST_ROW:
            raise ValueError(f"{source}, line {min(left_open, stop)}: a quotation mark is not closed.")
        if groups := Block(groups, separator, is_last).between(line, stop):
            yield Block(groups, separator, is_last)


def _converted(
    texts: Iterable[tuple[int, bytes]], separator: str, marks: Mapping[int, str]
) -> Iterator[tuple[int, bytes, Rows | None]]:
    """Each block with what `_as_numbers` makes of it on other threads, and lastly one at line 0."""
    threads = min(thread_count(), _MOST_THREADS)
    ahead: deque[tuple[int, bytes, Future[Rows | None]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for line, text in itertools.chain(texts, [(0, b"")]):
            if not marks:
                yield line, text, None
                continue
            ahead.append((line, text, pool.submit(_as_numbers, text, line, separator, dict(marks))))
            while len(ahead) > (threads if line else 0):
                first, text, job = ahead.popleft()
                yield first, text, job.result()


def _as_numbers(text: bytes, line: int, separator: str, marks: dict[int, str]) -> Rows | None:
    """The fast path, for a block with only full rows, and plain numbers in the marked columns."""
    text = unpadded(text, separator)
    width, point = _usual_width(text, separator), "," if "," in marks.values() else "."
    kinds = {point: pa.float64(), "": pa.int64()}
    types = {str(j): kinds.get(marks.get(j, "text"), TEXT) for j in range(width)}
    # Looking for gaps takes a fifth more time, and a block that has any soon fails without.
    for gaps in ([], sorted(cells.GAPS)):
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(text),
                csv.ReadOptions(use_threads=False, block_size=2048 * max(width, 128), column_names=[*types]),
                csv.ParseOptions(
                    delimiter=separator, newlines_in_values=b'"' in text, ignore_empty_lines=False
                ),
                csv.ConvertOptions(
                    check_utf8=False, column_types=types, null_values=gaps, decimal_point=point
                ),
            )
            rows = Rows(line + np.arange(len(table)), [each.combine_chunks() for each in table.columns])
            is_closed = not any(each.type == TEXT and "\n" in each[-1].as_py() for each in rows.columns)
            return rows if is_closed and not rows.are_blank().any() else None
    return None


def _usual_width(text: bytes, separator: str) -> int:
    """A guess, from the line in the middle."""
    start = text.rfind(b"\n", 0, len(text) // 2) + 1
    middle = re.sub(QUOTED, b"", text[start : text.find(b"\n", start)])
    width = middle.count(separator.encode()) + 1
    return width if width <= _MOST_COLUMNS else 1


def unpadded(text: bytes, separator: str) -> bytes:
    """Arrow sees a quotation mark only at the very start of a cell, and takes each space for a separator."""
    if separator != " ":
        pattern = b"(?<![^%b\n]) *" % separator.encode() + QUOTED
        return b"".join(re.split(pattern, text)) if b'"' in text and b' "' in text else text
    parts = re.split(rb"(?<![^ \t\n])" + QUOTED, text) if b'"' in text else [text]
    for i in range(0, len(parts), 2):
        parts[i] = parts[i].replace(b"\t", b" ")
        while b"  " in parts[i]:
            parts[i] = parts[i].replace(b"  ", b" ")
        parts[i] = parts[i].replace(b"\n ", b"\n")
    return b"".join(parts).lstrip(b" ")


def parse(text: bytes, separator: str, width: int) -> tuple[list[Any], list[Any]]:
    """The columns of the rows that have ``width`` cells, and Arrow's reports of the other rows."""
    others: list[Any] = []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    return [each.combine_chunks() for each in table.columns], others


def _rows(
    text: bytes, line: int, separator: str, source: str
) -> tuple[list[Rows], list[tuple[int, list[str]]]]:
    """The rows that are not blank, by width, and once more those that span lines. ``line`` is the first."""
    columns, others = parse(text, separator, _usual_width(text, separator))
    heights = np.ones(len(columns[0]) + len(others), np.int64)
    usual = np.ones(len(heights), bool)
    by_width: dict[int, list[Any]] = {}
    for row in others:
        usual[row.number - 1], heights[row.number - 1] = False, 1 + row.text.count("\n")
        by_width.setdefault(row.actual_columns, []).append(row)
    if b'"' in text and heights.sum() < count_lines(text):
        heights[usual] += sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
    lines = line + np.cumsum(heights) - heights

    groups = [Rows(lines[usual], columns)]
    for width, rows in by_width.items():
        if width > _MOST_COLUMNS:
            raise ValueError(
                f"{source}, line {lines[rows[0].number - 1]}: the row has {width:,} cells, and a table can "
                f"have at most {_MOST_COLUMNS:,} columns. Save wider data as .npz or as LIBSVM text."
            )
        columns, _ = parse("".join(f"{row.text}\n" for row in rows).encode(), separator, width)
        groups.append(Rows(lines[[row.number - 1 for row in rows]], columns))
    tall = []
    if heights.max() > 1:
        spanning = (rows.where(np.isin(rows.lines, lines[heights > 1])) for rows in groups)
        tall = [row for rows in spanning for row in rows.first(len(rows.lines))]
    groups = [rows.where(~rows.are_blank()) for rows in groups]
    return [rows for rows in groups if len(rows.lines)], tall


def _first_left_open(rows: list[tuple[int, list[str]]], separator: str, text: bytes) -> float:
    """The line of the first cell that has swallowed rows, separators and all, or else infinity."""
    position = 0
    for line, row in rows:
        for cell in row:
            if "\n" in cell and cell.count(separator) >= max(len(row) - 1, 1):
                # A cell of prose stands in the text with both its quotation marks, and any others doubled.
                position = text.find(('"' + cell.replace('"', '""') + '"').encode(), position)
                # Two lone quotation marks, as for "ditto", close one another.
                ends = {cell[0], cell[-1]}
                if position < 0 or (separator in ends and ends <= {separator, "\n"}):
                    return line
    return np.inf
