"""Weka's ARFF: a header that declares each attribute's type, then dense or sparse rows."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from widemargin.io.phrases import listing, quote
from widemargin.io.streams import Input
from widemargin.io.tables.formats.delimited import read_text
from widemargin.io.tables.formats.splitting import split
from widemargin.io.tables.grid import TEXT, Grid, Kind
from widemargin.io.tables.rows import of_width

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,%]*)\s*"
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(\w+)\s*({_QUOTED}|[^%]*))", re.I
)
_KINDS: dict[str, Kind] = {"numeric": "number", "real": "number", "integer": "number", "string": "string"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# The fields of Java's date formats, as `strptime` calls them.
_DATE_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "SSS": "%f",
    "M": "%m",
    "d": "%d",
    "H": "%H",
}
_DATE_FIELDS |= {"h": "%I", "m": "%M", "s": "%S", "a": "%p", "Z": "%z", "X": "%z", "E": "%a"}


@dataclasses.dataclass(frozen=True)
class _Attribute:
    """``kind`` is ``None`` for dates. A sparse row omits a nominal attribute's first value, or else 0."""

    name: str
    kind: Kind | None
    values: list[str]
    date_format: str = ""


def read_arff(file: Input, encoding: str | None) -> Iterator[Grid]:
    texts = read_text(file, encoding)
    attributes, start = _read_header(texts, file.name)
    rows = (
        (line, _as_csv(text, attributes, file.name, line)) for line, text in itertools.chain([start], texts)
    )
    names = [each.name for each in attributes]
    kinds = {j: each.kind for j, each in enumerate(attributes) if each.kind}
    grid = None
    for block in split(rows, ",", file.name, {}):
        found = of_width(block.groups, len(names), file.name, "the header declares", ",")
        grid = Grid(file.name, names, list(found.columns), found.lines, typed=True, kinds=kinds)
        for j, attribute in enumerate(attributes):
            if attribute.kind != "number":
                grid.columns[j] = _as_declared(grid, j, attribute)
        yield grid
    if grid is None:
        raise ValueError(f"{file.name} has no rows of data.")


def _read_header(
    texts: Iterator[tuple[int, bytes]], source: str
) -> tuple[list[_Attribute], tuple[int, bytes]]:
    """The attributes, and the rest of the block that holds ``@data``."""
    attributes: list[_Attribute] = []
    for first, text in texts:
        lines = text.split(b"\n")
        for i, line in enumerate(each.decode().strip() for each in lines):
            if line.lower().startswith("@data") and attributes:
                return attributes, (first + i + 1, b"\n".join(lines[i + 1 :]))
            if line and not line.lower().startswith(("%", "@relation")):
                attributes.append(_attribute(line, f"{source}, line {first + i}"))
    raise ValueError(f"{source} has no line @data, with which the rows of an ARFF file start.")


def _attribute(line: str, place: str) -> _Attribute:
    if not (match := _ATTRIBUTE.match(line)):
        raise ValueError(f"{place}: {quote(line)} is not of the form @attribute NAME TYPE.")
    name, kind = _unquoted(match[1]), (match[3] or "").lower()
    if match[2] is not None:
        return _Attribute(name, "category", [_unquoted(value) for value in _values(match[2])])
    if kind == "date":
        pattern = re.sub(r"([a-zA-Z])\1*|'(.*?)'", _date_field, _unquoted(match[4].strip()))
        return _Attribute(name, None, [], pattern)
    if kind not in _KINDS:
        raise ValueError(
            f"{place}: {quote(name)} has the type {quote(kind)}, and not numeric, nominal, string or date."
        )
    return _Attribute(name, _KINDS[kind], [])


def _date_field(run: re.Match[str]) -> str:
    return run[2] or _DATE_FIELDS.get(run[0]) or _DATE_FIELDS.get(run[0][0], run[0])


def _values(line: str) -> list[str]:
    """What stands between the commas, quotation marks and all, up to a comment."""
    values = []
    for match in re.finditer(rf"{_VALUE}(,|%|$)|([^,]*)(,|$)", line):
        values.append((match[3] if match[1] is None else match[1]).strip())
        if "," not in (match[2], match[4]):
            break
    return values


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
        elif re.search("['\"%]", line):
            lines[i] = ",".join(map(_as_cell, _values(line)))
    return "\n".join(lines).encode()


def _as_cell(value: str) -> str:
    """A line break is held as CR, so that each row keeps its line."""
    return '"' + _unquoted(value).replace('"', '""').replace("\n", "\r") + '"'


def _as_declared(grid: Grid, j: int, attribute: _Attribute) -> Any:
    """A column of words or dates, with its gaps empty and its dates in ISO form."""
    column = pc.utf8_trim_whitespace(pc.replace_substring(grid.columns[j], "\r", "\n")).dictionary_encode()
    values, declared = [], {value.strip() for value in attribute.values}
    for code, value in enumerate(column.dictionary.to_pylist()):
        try:
            if value in ("?", ""):
                value = ""
            elif attribute.date_format:
                value = datetime.strptime(value, attribute.date_format).isoformat()
            elif declared and value not in declared:
                raise ValueError
        except (ValueError, re.error):
            place = grid.place(pc.index(column.indices, code).as_py(), j)
            wanted = f"one of the declared {listing(attribute.values)}" if declared else "a date as declared"
            grid.faults.setdefault(j, f"{place}: {quote(value)} is not {wanted}.")
        values.append(value)
    return pa.array(values, TEXT).take(column.indices)
