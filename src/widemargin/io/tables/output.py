"""Tables out, a batch of rows at a time: CSV, TSV and Parquet, in which a user's text stays text."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import IO, Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from widemargin.io.phrases import printable
from widemargin.io.tables.grid import as_text

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
# A spreadsheet runs nothing in these: a signed number, or a dash for an empty cell.
_HARMLESS = re.compile(r" *([-+][$€£¥]?[\d.,]+([eE][-+]?\d+)?%?|-) *")

# For each column, an Arrow array or what Arrow makes one of.
Batch = Sequence[Any]


def write_parquet(file: IO[bytes], names: list[str], batches: Iterable[Batch]) -> None:
    """Each column keeps its type."""
    with ExitStack() as stack:
        writer = None
        for columns in batches:
            batch = pa.record_batch([pa.array(column) for column in columns], names)
            writer = writer or stack.enter_context(ParquetWriter(file, batch.schema))
            writer.write_batch(batch.cast(writer.schema))


def write_delimited(file: IO[bytes], names: list[str], batches: Iterable[Batch], separator: str) -> bool:
    """Without ``names`` there is no header. The result is whether any cell had to be marked as text.

    A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it. A terminal obeys
    control characters, so it gets them spelt out.
    """
    marked = False
    for columns in batches:
        typed = [_cells(column) for column in columns]
        if names:
            typed, names = [[name, *cells] for name, cells in zip(names, typed, strict=True)], []
        safe = [[f"'{cell}" if _is_formula(cell) else cell for cell in cells] for cells in typed]
        marked |= safe != typed
        if file.isatty():
            safe = [list(map(printable, cells)) for cells in safe]
        # The writer quotes a cell for the characters of its own line end only, so that must have both.
        rows: list[str] = []
        csv.writer(SimpleNamespace(write=rows.append), delimiter=separator).writerows(zip(*safe, strict=True))
        file.write("".join(f"{row[:-2]}\n" for row in rows).encode())
    return marked


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _HARMLESS.fullmatch(cell)


def _cells(column: Any) -> list[str]:
    if isinstance(column, list):
        return column
    try:
        return list(as_text(column).to_pylist())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        values = column.to_pylist()
        return [
            "" if value is None else json.dumps(value, default=str, ensure_ascii=False) for value in values
        ]
