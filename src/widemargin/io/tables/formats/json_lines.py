"""JSON Lines: one object a line.

Arrow's own reader of these refuses ``"NA"`` among numbers, rewrites dates and long ids, and names no line.
So `json` parses the lines, with each number kept as it was typed, and Arrow converts the columns.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from widemargin.io.streams import Input
from widemargin.io.tables.formats import typed
from widemargin.io.tables.formats.delimited import read_text
from widemargin.io.tables.grid import TEXT, Grid

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(file: Input, encoding: str | None) -> Iterator[Grid]:
    return typed.grids(_batches(file, encoding), file.name, "line")


def _batches(file: Input, encoding: str | None) -> Iterator[typed.Batch]:
    names: dict[str, Any] = {}
    for first, text in read_text(file, encoding):
        lines = enumerate(text.decode().split("\n"), first)
        records = {line: _record(content, file.name, line) for line, content in lines if content.strip()}
        for record in records.values():
            names |= record
        columns = ((name, _column([record.get(name) for record in records.values()])) for name in names)
        yield np.array(list(records)), columns


def _record(content: str, source: str, line: int) -> dict[str, Any]:
    try:
        record = _DECODER.decode(content)
        if isinstance(record, dict):
            record = dict(_members(record)) if content.count("{") > 1 else record
            if "\\ud" in content.lower():
                json.dumps(record, ensure_ascii=False).encode()
            return record
        cause = "it does not start with {"
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except (RecursionError, UnicodeError) as error:
        cause = "it is nested too deep" if isinstance(error, RecursionError) else "a character is cut in half"
    if content.lstrip().startswith("["):
        cause = (
            'it starts an array. pandas writes one object a line with to_json(orient="records", lines=True)'
        )
    raise ValueError(f"{source}, line {line}: this is not one JSON object, as JSON Lines needs: {cause}.")


def _members(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _members(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _column(values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if list not in kinds:
        values = [json.dumps(v) if isinstance(v, bool) else v for v in values] if bool in kinds else values
        return pa.array(values, TEXT)
    lists = [value if value is None or isinstance(value, list) else [value] for value in values]
    try:
        column = pa.array(lists, pa.list_(TEXT))
    except pa.ArrowTypeError:
        return pa.array([each and list(map(json.dumps, each)) for each in lists], pa.list_(TEXT))
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.list_(pa.float64()))
    return column
