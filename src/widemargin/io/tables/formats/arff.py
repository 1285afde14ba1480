"""Weka's ARFF: a header that declares each attribute's type, then dense or sparse rows."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa

from widemargin.io.phrases import listing, quote
from widemargin.io.streams import Input, read_text
from widemargin.io.tables import cells
from widemargin.io.tables.formats.delimited import split
from widemargin.io.tables.grid import TEXT, Column, Grid
from widemargin.io.tables.rows import of_width

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,%]*)\s*"
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(\w+)\s*({_QUOTED}|[^%]*))", re.I
)
_KINDS = {"numeric": "number", "real": "number", "integer": "number", "string": "string"}
# MEKA counts the labels in the relation's name: "-C 3" for the first three, "-C -3" for the last. Weka adds
# each filter that it has applied after that, with options of its own.
_MEKA_LABELS = re.compile(r"@relation[^:]*:(?:.*?\s)??-C +(-?\d+)", re.I)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# The fields of Java's date formats, as `strptime` calls them.
_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"}
_DATE_FIELDS |= {"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z"}
_DATE_FIELDS |= {"z": "%Z", "EEEE": "%A", "E": "%a"}


@dataclasses.dataclass(frozen=True)
class _Attribute:
    """A sparse row omits a nominal attribute's first value, or else 0."""

    name: str
    kind: str
    values: list[str]
    date_format: str = ""


def read_arff(file: Input, encoding: str | None) -> Iterator[Grid]:
    texts = read_text(file, encoding)
    attributes, labels, start = _read_header(texts, file.name)
    width = len(attributes)
    for line, text in itertools.chain([start], texts):
        groups = split(file.name, ",", width, (line, _as_csv(text + b"\n", attributes, file.name, line)))
        found = of_width([rows.filled() for rows in groups], width, file.name, "the header declares", ",")
        grid = Grid(file.name, found.columns, found.lines, labels=labels)
        for j, (column, attribute) in enumerate(zip(grid.columns, attributes, strict=True)):
            column.name, column.kind, column.typed = attribute.name, attribute.kind, True
            if attribute.kind != "number":
                grid.columns[j] = _as_declared(grid, j, attribute)
        yield grid


def _read_header(
    texts: Iterator[tuple[int, bytes]], source: str
) -> tuple[list[_Attribute], list[int], tuple[int, bytes]]:
    """The attributes, the positions of any that are named as labels, and the text after ``@data``."""
    attributes: list[_Attribute] = []
    labels = slice(0)
    for first, text in texts:
        lines = text.split(b"\n")
        for i, line in enumerate(each.decode().strip() for each in lines):
            if line.lower().startswith("@data") and attributes:
                rest = first + i + 1, b"\n".join(lines[i + 1 :])
                return attributes, list(range(len(attributes)))[labels], rest
            if meka := _MEKA_LABELS.match(line.partition("-weka.filters")[0]):
                labels = slice(int(meka[1]), None) if meka[1].startswith("-") else slice(int(meka[1]))
            if line and not line.lower().startswith(("%", "@relation")):
                attributes.append(_attribute(line, f"{source}, line {first + i}"))
    raise ValueError(f"{source} has no line @data, with which the rows of an ARFF file start.")


def _attribute(line: str, place: str) -> _Attribute:
    if not (match := _ATTRIBUTE.match(line)):
        raise ValueError(f"{place}: {quote(line)} is not of the form @attribute NAME TYPE.")
    name, kind = _unquoted(match[1]), (match[3] or "").lower()
    if match[2] is not None:
        return _Attribute(name, "category", [_unquoted(value) for value in _values(match[2], 2)])
    if kind == "date":
        pattern = re.sub(r"([a-zA-Z])\1*|'(.*?)'", _date_field, _unquoted(match[4].strip()))
        return _Attribute(name, "date", [], pattern)
    if kind not in _KINDS:
        raise ValueError(
            f"{place}: {quote(name)} has the type {quote(kind)}, and not numeric, nominal, string or date."
        )
    return _Attribute(name, _KINDS[kind], [])


def _date_field(run: re.Match[str]) -> str:
    return run[2] or _DATE_FIELDS.get(run[0]) or _DATE_FIELDS.get(run[0][0], run[0])


def _values(line: str, least: int = 0) -> list[str]:
    """The values up to a comment, with their quotation marks. White space divides them if commas fail."""
    values = []
    for match in re.finditer(rf"{_VALUE}(,|%|$)|([^,]*)(,|$)", line):
        values.append((match[3] if match[1] is None else match[1]).strip())
        if "," not in (match[2], match[4]):
            break
    return values if len(values) >= least else re.findall(rf"{_QUOTED}|[^\s,]+", ",".join(values))


def _unquoted(value: str) -> str:
    if not re.fullmatch(_QUOTED, value):
        return value
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value[1:-1])


def _as_csv(text: bytes, attributes: list[_Attribute], source: str, first: int) -> bytes:
    """The same lines without what CSV lacks: comments, sparse rows, and commas in single quotes."""
    lines = text.decode().split("\n")
    omitted = [_as_cell(repr(each.values[0])) if each.values else "0" for each in attributes]
    for i, line in enumerate(lines):
        if sparse := re.match(r"\s*\{(.*)\}\s*(%.*)?$", line):
            row = list(omitted)
            for entry in filter(None, _values(sparse[1])):
                pair = re.fullmatch(r"(\d{1,9})\s+(.+)", entry)
                if not pair or int(pair[1]) >= len(row):
                    raise ValueError(
                        f"{source}, line {first + i}: {quote(entry)} is not an index "
                        f"below {len(row)} and a value."
                    )
                row[int(pair[1])] = _as_cell(pair[2])
            lines[i] = ",".join(row)
        elif re.search("['\"%]", line) or line.count(",") < len(attributes) - 1:
            lines[i] = ",".join(map(_as_cell, _values(line, len(attributes))))
    return "\n".join(lines).encode()


def _as_cell(value: str) -> str:
    """A line break is held as CR, so that each row keeps its line."""
    return '"' + _unquoted(value).replace('"', '""').replace("\n", "\r") + '"'


def _as_declared(grid: Grid, j: int, attribute: _Attribute) -> Column:
    """A column of words or dates, with its gaps empty and its dates in ISO form."""
    column, values, fault = grid.columns[j], [], ""
    declared = set(map(cells.clean, attribute.values))
    for cell in column.distinct:
        value = "" if cell == "?" else cell.replace("\r", "\n")
        try:
            if value and attribute.date_format:
                value = datetime.strptime(value, attribute.date_format).isoformat()
            elif value and declared and value not in declared:
                raise ValueError
        except (ValueError, re.error):
            wanted = f"one of the declared {listing(attribute.values)}" if declared else "a date as declared"
            fault = fault or f"{grid.about(j, cell)} is not {wanted}."
        values.append(value)
    return dataclasses.replace(column, array=pa.array(values, TEXT).take(column.encoded[1]), fault=fault)
