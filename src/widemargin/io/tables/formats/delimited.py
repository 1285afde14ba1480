"""CSV and its kin: the choice of the separator, and Arrow's splitting of the text into rows."""

import codecs
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widemargin.io.phrases import quote
from widemargin.io.streams import Input, whole_lines
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Grid
from widemargin.io.tables.rows import SAMPLE, Block, Hints, Rows, find_table

# In order of precedence: commas also occur in numbers, and spaces in anything.
_SEPARATORS = "\t;|,"
# Each column is judged on its own, which takes a few ten-thousandths of a second.
_MOST_COLUMNS = 1_000_000
# A quotation that runs on for more bytes than this was left open.
_LONGEST_ROW = 1 << 26
_QUOTED = rb'("[^"]*(?:""[^"]*)*"?)'


def read_delimited(file: Input, encoding: str | None, hints: Hints) -> Iterator[Grid]:
    texts = read_text(file, encoding)
    first = next(texts)
    blocks = split(itertools.chain([first], texts), _separator(first[1]), file.name)
    return find_table(blocks, file.name, hints)


def read_text(file: Input, encoding: str | None) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines in UTF-8 with LF line ends, each with the number of its first line."""
    return whole_lines(_decoded(file, encoding or "utf-8"), file.name)


def _decoded(file: Input, encoding: str) -> Iterator[bytes]:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding called {quote(encoding)}.") from None
    decoder, line = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True), 1
    try:
        for i, piece in enumerate(itertools.chain(file.pieces(), [b""])):
            text = decoder.decode(piece, final=not piece)
            piece = (text if i else text.removeprefix("\ufeff")).encode()
            line += piece.count(b"\n")
            yield piece
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += len(error.object[: error.start + 1].splitlines()) - 1
        raise ValueError(
            f"{file.name}, line {line}: this is not {encoding.upper()} text. "
            "Save the table in UTF-8, or name its encoding, as in --encoding cp1252 or utf-16."
        ) from None


def split(texts: Iterable[tuple[int, bytes]], separator: str, source: str) -> Iterator[Block]:
    """The rows of the blocks that `read_text` gives. The separator ``" "`` stands for any white space."""
    rest = b""
    for (line, text), later in itertools.pairwise(itertools.chain(texts, [(0, b"")])):
        is_last = not later[0]
        line -= rest.count(b"\n")
        text = _unpadded(rest + (text.rstrip(b"\x1a\n") + b"\n" if is_last else text), separator)
        groups, tall = _rows(text, line, separator, source)
        # A block's last row may go on in the next, or be the table's footer, so it waits for that block.
        stop = np.inf if is_last or not groups else max(int(rows.lines[-1]) for rows in groups)
        rest = b""
        if stop < np.inf:
            rest = b"\n".join(text.rsplit(b"\n", line + text.count(b"\n") - int(stop) + 1)[stop > line :])
        left_open = _first_left_open(sorted(tall), separator, text)
        if left_open < stop or len(rest) > _LONGEST_ROW:
            raise ValueError(f"{source}, line {min(left_open, stop)}: a quotation mark is not closed.")
        if groups := Block(groups, separator, is_last).between(line, stop):
            yield Block(groups, separator, is_last)


def _unpadded(text: bytes, separator: str) -> bytes:
    """Arrow sees a quotation mark only at the very start of a cell, and takes each space for a separator."""
    if separator != " ":
        pattern = b"(?<![^%b\n]) *" % separator.encode() + _QUOTED
        return b"".join(re.split(pattern, text)) if b' "' in text else text
    parts = re.split(rb"(?<![^ \t\n])" + _QUOTED, text) if b'"' in text else [text]
    for i in range(0, len(parts), 2):
        parts[i] = parts[i].replace(b"\t", b" ")
        while b"  " in parts[i]:
            parts[i] = parts[i].replace(b"  ", b" ")
        parts[i] = parts[i].replace(b"\n ", b"\n")
    return b"".join(parts).lstrip(b" ")


def _parse(text: bytes, separator: str, width: int) -> tuple[list[Any], list[Any]]:
    """The columns of the rows that have ``width`` cells, and Arrow's reports of the other rows."""
    others: list[Any] = []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    return [
        each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns
    ], others


def _rows(
    text: bytes, line: int, separator: str, source: str
) -> tuple[list[Rows], list[tuple[int, list[str]]]]:
    """The rows that are not blank, by width, and once more those that span lines. ``line`` is the first."""
    # Rows of another width take a slower way, so this is a guess at the usual one.
    middle = re.compile(rb"[^\n]*").match(text, text.rfind(b"\n", 0, len(text) // 2) + 1)
    assert middle
    width = re.sub(_QUOTED, b"", middle[0]).count(separator.encode()) % _MOST_COLUMNS + 1
    columns, others = _parse(text, separator, width)
    heights, usual = (
        np.ones(len(columns[0]) + len(others), np.int64),
        np.ones(len(columns[0]) + len(others), bool),
    )
    by_width: dict[int, list[Any]] = {}
    for row in others:
        usual[row.number - 1], heights[row.number - 1] = False, 1 + row.text.count("\n")
        by_width.setdefault(row.actual_columns, []).append(row)
    if b'"' in text and heights.sum() < text.count(b"\n"):
        heights[usual] += sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
    lines = line + np.cumsum(heights) - heights

    groups = [Rows(lines[usual], columns)]
    for width, rows in by_width.items():
        if width > _MOST_COLUMNS:
            raise ValueError(
                f"{source}, line {lines[rows[0].number - 1]}: the row has {width:,} cells, and a table can "
                f"have at most {_MOST_COLUMNS:,} columns. Save wider data as .npz or as LIBSVM text."
            )
        columns, _ = _parse("".join(f"{row.text}\n" for row in rows).encode(), separator, width)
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


def _separator(text: bytes) -> str:
    """The one that gives the most rows the same number of cells."""
    lines = list(itertools.islice(filter(bytes.strip, io.BytesIO(text[: 1 << 22])), SAMPLE))
    agreement = {separator: _agreement(lines, separator) for separator in _SEPARATORS + " "}
    best = max(_SEPARATORS, key=agreement.__getitem__)
    rival = max(_SEPARATORS.replace(",", ""), key=agreement.__getitem__)
    # Commas that all stand between digits are decimal marks, if something else divides the rows.
    later = b"".join(lines[len(lines) // 2 :]).decode(errors="replace")
    if not re.search(r"(?<!\d),|,(?!\d)", later):
        if agreement[rival] > 0.5:
            best = rival
        elif agreement[" "] > max(agreement[","], 0.9):
            words = (word.strip('"') for word in later.split() if "," in word)
            best = " " if all(map(cells.is_number, words)) else best
    if best == "\t" and agreement[" "] >= agreement[best] >= 0.5 and _are_lined_up(lines):
        return " "
    return " " if agreement[best] < 0.5 and agreement[" "] >= 0.9 else best


def _agreement(lines: list[bytes], separator: str) -> float:
    """The share of the rows that have the most common number of cells, if that is more than one."""
    text = b"".join(line.rstrip() + b"\n" if separator == " " else line for line in lines)
    single, others = _parse(_unpadded(text, separator) or b"\n", separator, 1)
    widths = Counter(row.actual_columns for row in others if separator in row.text.rstrip(separator + ' "'))
    return max(widths.values(), default=0) / (len(single[0]) + len(others))


def _are_lined_up(lines: list[bytes]) -> bool:
    """Whether the tabs in rows of numbers are padding, as spaces are, and do not each end one cell."""
    rows = [re.sub(_QUOTED, b"text", line).decode(errors="replace").strip() for line in lines]
    rows = [row for row in rows if 2 * sum(map(cells.is_number, row.split()[:20])) >= len(row.split()[:20])]
    if len({len(row.split()) for row in rows}) != 1:
        return False

    def holds_several(cell: str) -> bool:
        words, cell = cell.split(), cell.strip()
        return (
            len(words) > 1
            and not cells.is_number(cell)
            and ("  " in cell or all(map(cells.is_number, words)))
        )

    crowded = sum(any(map(holds_several, row.split("\t"))) for row in rows)
    return len({row.count("\t") for row in rows}) > 1 or 2 * crowded > len(rows)
