"""A Parquet file, or a folder of them as Spark, Hive and pandas write one."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from widemargin.io.streams import Input
from widemargin.io.tables import typed
from widemargin.io.tables.grid import TEXT, Grid


def read_parquet(file: Input) -> Iterator[Grid]:
    return typed.grids(_batches(file), file.name, "row")


def _batches(file: Input) -> Iterator[typed.Batch]:
    done, names = 0, None
    paths: list[Any] = file.parts or [None]
    for path in paths:
        # A folder such as "year=2024" holds that column's value for all the rows in it.
        folders = [part.partition("=") for part in Path(path or file.path).relative_to(file.path).parts[:-1]]
        keys = {
            unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            for key, sign, value in folders
            if sign
        }
        for count, columns in _file_batches(file, path):
            given = {name for name, _ in columns}
            columns = [
                (key, pa.repeat(pa.scalar(keys[key], TEXT), count)) for key in keys if key not in given
            ] + columns
            if (names := names or [name for name, _ in columns]) != [name for name, _ in columns]:
                raise ValueError(f"{path} has other columns than the files before it in {file.name}.")
            yield done + 1 + np.arange(count), columns
            done += count


def _file_batches(file: Input, path: Path | None) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    with open(path, "rb") if path else file.seekable() as stream:
        try:
            # Without a buffer, Arrow reads a whole row group at once. Nanoseconds end in the year 2262.
            parquet = ParquetFile(
                stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            if not parquet.metadata.num_rows:
                return
            index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            # Arrow restores only categories of text, and the schema that the writer left names the others.
            written = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
            fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else []
            declared = {field.name for field in fields if pa.types.is_dictionary(field.type)}
            group = parquet.metadata.row_group(0)
            width = sum(group.column(j).num_values for j in range(group.num_columns)) / (group.num_rows or 1)
            for batch in parquet.iter_batches(typed.batch_size(width), use_threads=False):
                batch.validate(full=True)
                columns = [
                    (
                        name,
                        array.dictionary_encode()
                        if name in declared and array.type.num_fields == 0
                        else array,
                    )
                    for name, array in zip(batch.schema.names, batch.columns, strict=True)
                ]
                # pandas stores a frame's index last, where it would be taken for the label.
                yield len(batch), sorted(columns, key=lambda pair: pair[0] not in index)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"{path or file.name} is a truncated or corrupt Parquet file: {cause}") from None
