"""CSV and its kin. The standard library names the separator, and Arrow splits the text into cells.

Of 2,028 files this misreads 23 separators, DuckDB 212, and `csv.Sniffer` on the raw text 153. CleverCSV
misreads 17, but takes 0.19 s to import and fails on tabs mixed with spaces.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widemargin.io.streams import Input, count_lines, read_text
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Column, Grid, parse_together
from widemargin.io.tables.header import Hints
from widemargin.io.tables.rows import Rows, find_table
from widemargin.native.parallel import in_threads

# In order of precedence: commas also occur in numbers, and spaces in anything.
_SEPARATORS = "\t;|, "
# The separator and the usual width are judged from this many lines, or from fewer if they are long.
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 1 << 14
# Each column is judged on its own, which takes a few ten-thousandths of a second.
_MOST_COLUMNS = 1_000_000
# A quotation that runs on for more bytes than this was left open.
_LONGEST_ROW = 1 << 26
_QUOTED = rb'("[^"]*(?:""[^"]*)*"?)'
# Numbers with only spaces between them. A tab in a table that has these is white space like any other.
_LINED_UP = re.compile(r"(?<!\S)(-?\d+\.\d+ +-?\d+(\.\d+)?|-?\d+  +-?[\d.]+)(?!\S)")
_DECIMAL_COMMA = re.compile(r"(?<![^\t;|])-?[\d.]+,(?=\d+(?![^\t;|]))|(?<=\d),(?=\d+ +[-\d])")


def read_delimited(file: Input, encoding: str | None, separator: str | None, hints: Hints) -> Iterator[Grid]:
    """The separator ``" "`` stands for any white space."""
    texts = read_text(file, encoding)
    first = next(texts)
    lines = _first_lines(first[1])
    separator = separator or _separator(lines, first[1], hints)
    width = statistics.mode([len(line.split(separator.strip(" ") or None)) for line in lines[::-1]] or [1])
    blocks = _whole_rows(itertools.chain([first], texts), separator, file.name)
    groups = in_threads(partial(split, file.name, separator, width), blocks)
    yield from find_table(groups, file.name, hints, separator)


def _first_lines(text: bytes) -> list[str]:
    """With each quotation as one letter, so that a line is a row, and every separator in it ends a cell."""
    lines: list[str] = []
    for row in re.finditer(rb'(?:[^"\n]++|(?<![^\s,;|])"(?:[^"]++|"")*+"|")++', text[:_LONGEST_ROW]):
        if row[0].strip():
            lines.append(re.sub(rb'(?<![^\s,;|])"(?:[^"]++|"")*+"', b"q", row[0]).decode(errors="replace"))
        if len(lines) == _SAMPLE_LINES or (len(lines) > 8 and row.end() > _SAMPLE_BYTES):
            break
    return lines


def _separator(lines: list[str], text: bytes, hints: Hints) -> str:
    """`csv.Sniffer`'s choice, or a comma if it has none."""
    # A lone column of words has spaces of its own, and one of sentences has commas too.
    top = text[:1000].decode(errors="replace").strip().partition("\n")[0].strip(' "')
    is_lone = any(cells.find_names([top], [*hints.names]))
    if is_lone and hints.has_text:
        return "\t"
    # The lines from the middle on are past any titles, and the first ones have the header.
    later = lines[len(lines) // 2 :][:20]
    lines = later + lines[: min(len(lines) // 2, 10)]
    if len({len(line.split()) for line in later}) == 1 and (
        any(map(_LINED_UP.search, later)) or len({line.count("\t") for line in later}) > 1
    ):
        lines = [line.replace("\t", " ") for line in lines]
    # The sniffer gets only the lines' shapes, since apostrophes and decimal commas would mislead it.
    lines = [re.sub(r"[^\t;|, ]+", "x", _DECIMAL_COMMA.sub("", line)) for line in lines]
    lines = [re.sub(" +", " ", line).strip(" ") for line in lines]
    # It wants nine rows in ten to agree, so a row from the middle is repeated to outnumber any titles.
    lines += lines[:1] * 9 * len(lines)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    choices = _SEPARATORS.rstrip(" ") if is_lone or hints.has_text else _SEPARATORS
    try:
        return sniffer.sniff("\n".join(lines), choices).delimiter
    except csv.Error:
        return ","


def _whole_rows(
    texts: Iterable[tuple[int, bytes]], separator: str, source: str
) -> Iterator[tuple[int, bytes]]:
    """The blocks, cut so that none ends inside a quotation. The last is long enough to hold any footer."""
    rest = b""
    for (line, text), (later, after) in itertools.pairwise(itertools.chain(texts, [(0, b"")])):
        line, text = line - count_lines(rest), _unpadded(rest + text, separator)
        if not later:
            text = text.rstrip(b"\x1a\n") + b"\n"
        cut = 0 if later and 4 * len(after) < len(text) < _LONGEST_ROW else len(text)
        while (opening := _open_quotation(text[:cut], separator)) >= 0:
            cut = text.rfind(b"\n", 0, opening) + 1
        text, rest = text[:cut], text[cut:]
        if len(rest) > (_LONGEST_ROW if later else 0):
            raise ValueError(f"{source}, line {line + count_lines(text)}: a quotation mark is not closed.")
        if text:
            yield line, text


def _open_quotation(text: bytes, separator: str) -> int:
    """Where the quotation starts inside which the text ends, or else -1.

    A lone mark at the start of a cell opens a quotation or closes one. After any other, none is open.
    """
    starts, end = [], len(text)
    while end := text.rfind(b'"', 0, end) + 1:
        start = end - 1
        while text[start - 1 : start] == b'"':
            start -= 1
        if (end - start) % 2:
            if text[start - 1 : start] not in (b"", b"\n", separator.encode()):
                break
            starts.append(start)
        end = start
    return starts[0] if len(starts) % 2 else -1


def _unpadded(text: bytes, separator: str) -> bytes:
    """Arrow sees a quotation mark only at the very start of a cell, and takes each space for a separator."""
    if separator != " ":
        pattern = b"(?<![^%b\n]) *" % re.escape(separator.encode()) + _QUOTED
        return b"".join(re.split(pattern, text)) if b'"' in text and b' "' in text else text
    parts = re.split(rb"(?<![^ \t\n])" + _QUOTED, text) if b'"' in text else [text]
    for i in range(0, len(parts), 2):
        parts[i] = parts[i].replace(b"\t", b" ")
        while b"  " in parts[i]:
            parts[i] = parts[i].replace(b"  ", b" ")
        parts[i] = parts[i].replace(b"\n ", b"\n")
    return b"".join(parts).lstrip(b" ")


def split(source: str, separator: str, width: int, block: tuple[int, bytes]) -> list[Rows]:
    """The rows of a block of text, grouped by their width, which for most is ``width``."""
    line, text = block
    columns, others = _cells(text, separator, width if width <= _MOST_COLUMNS else 1)
    parse_together(columns)
    heights = np.ones(len(columns[0].array) + len(others), np.int64)
    usual = np.ones(len(heights), bool)
    by_width: dict[int, list[Any]] = {}
    for row in others:
        usual[row.number - 1], heights[row.number - 1] = False, 1 + row.text.count("\n")
        by_width.setdefault(row.actual_columns, []).append(row)
    if b'"' in text and heights.sum() < count_lines(text):
        heights[usual] += sum(pc.count_substring(column.array, "\n").to_numpy() for column in columns)
    lines = line + np.cumsum(heights) - heights

    groups = [Rows(lines[usual], columns)]
    if width > 1 and all(pc.min(pc.binary_length(each.array)).as_py() == 0 for each in columns):
        # Arrow fills an empty line with empty cells. Only a line of separators is an empty row.
        lengths = np.array(list(map(len, text.split(b"\n"))))
        groups[0] = groups[0].where(lengths[lines[usual] - line] > 0)
    for count, rows in by_width.items():
        if count > _MOST_COLUMNS:
            raise ValueError(
                f"{source}, line {lines[rows[0].number - 1]}: the row has {count:,} cells, and a table can "
                f"have at most {_MOST_COLUMNS:,} columns. Save wider data as .npz or as LIBSVM text."
            )
        columns, _ = _cells("".join(f"{row.text}\n" for row in rows).encode(), separator, count)
        groups.append(Rows(lines[[row.number - 1 for row in rows]], columns))
    if len(tall := lines[heights > 1]):
        spanning = [rows.where(np.isin(rows.lines, tall)).listed(slice(None)) for rows in groups]
        _check_quotations(sorted(itertools.chain(*spanning)), separator, text, source)
    return groups


def _cells(text: bytes, separator: str, width: int) -> tuple[list[Column], list[Any]]:
    """The columns of the rows that have ``width`` cells, and Arrow's reports of the other rows."""
    others: list[Any] = []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = pa.csv.read_csv(
        pa.BufferReader(text),
        pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    arrays = (each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns)
    return [Column("", array) for array in arrays], others


def _check_quotations(rows: list[tuple[int, list[str]]], separator: str, text: bytes, source: str) -> None:
    """Refuse a cell of several lines that has swallowed rows, between two stray quotation marks."""
    # A program that quotes one cell for its separators would have doubled any stray marks.
    mark = re.escape(separator).encode()
    quotes_cells, position = re.search(rb'(?m)(^|%b)"[^"\n]*%b[^"\n]*"(%b|$)' % (mark, mark, mark), text), 0
    for line, row in rows:
        for cell in row:
            if "\n" in cell and cell.count(separator) >= max(len(row) - 1, 1):
                # A cell of prose stands in the text with both its quotation marks, and any others doubled.
                position = text.find(('"' + cell.replace('"', '""') + '"').encode(), position)
                is_rows = cell.count(separator) == (len(row) - 1) * cell.count("\n") and not quotes_cells
                # In prose, white space follows each comma.
                is_prose = separator == " " or (separator in ",;" and re.search(r"[,;] |,\n", cell))
                # Two lone quotation marks, as for "ditto", close one another.
                is_ditto = {cell[0], cell[-1]} - {"\n"} == {separator}
                if position < 0 or (is_rows and not is_prose) or is_ditto:
                    raise ValueError(f"{source}, line {line}: a quotation mark is not closed on its line.")
