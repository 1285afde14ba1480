"""JSON Lines: one object a line.

Arrow's own reader of these refuses ``"NA"`` among numbers, rewrites dates and long ids, and names no line.
So `json` parses the lines, with each number kept as it was typed, and Arrow converts the columns.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from widemargin.io.dataset import Choices
from widemargin.io.phrases import quote
from widemargin.io.streams import Input, read_text
from widemargin.io.tables import cells, typed
from widemargin.io.tables.grid import TEXT
from widemargin.io.tables.header import Hints

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
# Each key is a column with a cell in every row. Beyond this many keys, nearly all of those must not be empty.
_MANY_KEYS, _MOST_CELLS_PER_VALUE = 1000, 100


def read_json_lines(file: Input, choices: Choices, hints: Hints) -> Iterator[typed.Batch]:
    names: dict[str, Any] = {}
    wanted = {cells.fold_name(cells.COMPONENT.sub(r"\1", name)) for name in hints.names}
    for first, text in read_text(file, choices.encoding):
        lines = enumerate(text.decode().split("\n"), first)
        records = {i: _record(line, file.name, i, choices.ignore) for i, line in lines if line.strip()}
        keys, filled = dict(names), sum(map(len, records.values()))
        for record in records.values():
            keys |= record
        if len(keys) > _MANY_KEYS and len(keys) * len(records) > _MOST_CELLS_PER_VALUE * filled:
            if not hints.every_row:
                raise ValueError(
                    f"{file.name} has {len(keys):,} different keys, most of them rare, such as "
                    f"{quote(list(keys)[-1])}. Pass --ignore for an object that holds them, or save sparse "
                    "data as LIBSVM text."
                )
            keys = {key: None for key in keys if key in names or cells.fold_name(key) in wanted}
        if keys and not names:
            # A key that the first rows omit must not take the last place, which is the label's.
            newest = next(reversed(keys))
            last = next(next(reversed(record)) for record in records.values() if newest in record)
            keys[last] = keys.pop(last, None)
        names = keys
        columns = ((name, _column([record.get(name) for record in records.values()])) for name in names)
        yield np.array(list(records)), columns


def _record(content: str, source: str, line: int, ignored: Collection[str | int]) -> dict[str, Any]:
    try:
        record = _DECODER.decode(content)
        if isinstance(record, dict):
            record = dict(_members(record, ignored)) if content.count("{") > 1 else record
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


def _members(
    record: dict[str, Any], ignored: Collection[str | int], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and prefix + name not in ignored:
            yield from _members(value, ignored, f"{prefix}{name}.")
        else:
            yield prefix + name, None if isinstance(value, dict) else value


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
