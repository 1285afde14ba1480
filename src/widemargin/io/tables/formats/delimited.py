"""CSV and its kin: the text, and the choice of its separator."""

import codecs
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from widemargin.io.phrases import quote
from widemargin.io.streams import Input, count_lines, whole_lines
from widemargin.io.tables import cells
from widemargin.io.tables.formats.splitting import QUOTED, parse, split, unpadded
from widemargin.io.tables.grid import Grid
from widemargin.io.tables.rows import SAMPLE, Hints, find_table

# In order of precedence: commas also occur in numbers, and spaces in anything.
_SEPARATORS = "\t;|,"


def read_delimited(
    file: Input, encoding: str | None, hints: Hints, marks: Mapping[int, str]
) -> Iterator[Grid]:
    texts = read_text(file, encoding)
    first = next(texts)
    blocks = split(itertools.chain([first], texts), _separator(first[1], hints), file.name, marks)
    return find_table(blocks, file.name, hints)


def read_text(file: Input, encoding: str | None) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines in UTF-8 with LF line ends, each with the number of its first line."""
    encoding, faults = encoding or "utf-8", []
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding called {quote(encoding)}.") from None

    def decoded() -> Iterator[bytes]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        try:
            for i, piece in enumerate(itertools.chain(file.pieces(), [b""])):
                text = decoder.decode(piece, final=not piece)
                yield (text if i else text.removeprefix("\ufeff")).encode()
        except UnicodeError as error:
            faults.append(error.object[: error.start + 1] if isinstance(error, UnicodeDecodeError) else b" ")

    for line, text in whole_lines(decoded(), file.name):
        if faults:
            line += count_lines(text) + len(faults[0].splitlines()) - 1
            raise ValueError(
                f"{file.name}, line {line}: this is not {encoding.upper()} text. "
                "Save the table in UTF-8, or name its encoding, as in --encoding cp1252 or utf-16."
            )
        yield line, text


def _separator(text: bytes, hints: Hints) -> str:
    """The one that gives the most rows the same number of cells."""
    lines = list(itertools.islice(filter(bytes.strip, io.BytesIO(text[: 1 << 22])), SAMPLE))
    agreement = {separator: _agreement(lines, separator) for separator in _SEPARATORS + " "}
    best = max(_SEPARATORS, key=agreement.__getitem__)
    if hints.has_text:
        # Sentences have spaces and commas of their own. A tab leaves a lone column of them whole.
        is_lone = lines and any(
            cells.find_names([lines[0].decode(errors="replace").strip().strip('"')], [*hints.names])
        )
        return "\t" if is_lone else best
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
    single, others = parse(unpadded(text, separator) or b"\n", separator, 1)
    widths = Counter(row.actual_columns for row in others if separator in row.text.rstrip(separator + ' "'))
    return max(widths.values(), default=0) / (len(single[0]) + len(others))


def _are_lined_up(lines: list[bytes]) -> bool:
    """Whether the tabs in rows of numbers are padding, as spaces are, and do not each end one cell."""
    rows = [re.sub(QUOTED, b"text", line).decode(errors="replace").strip() for line in lines]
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
