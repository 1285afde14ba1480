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


def read_parquet(file: Input) -> Iterator[typed.Batch]:
    done, names = 0, list[str]()
    for path in file.parts or [Path(file.path)]:
        # A folder such as "year=2024" holds that column's value for all the rows in it.
        folders = [map(unquote, part.split("=", 1)) for part in path.relative_to(file.path).parts[:-1]]
        keys = {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in folders}
        for columns in _batches(file, path):
            count, own = len(columns[0][1]), [name for name, _ in columns]
            columns[:0] = [(key, pa.repeat(keys[key], count)) for key in keys if key not in own]
            found = [name for name, _ in columns]
            if (names := names or found) != found:
                if sorted(names) != sorted(found):
                    raise ValueError(f"{path} has other columns than the files before it in {file.name}.")
                columns = [columns[found.index(name)] for name in names]
            yield done + 1 + np.arange(count), columns
            done += count


def _batches(file: Input, path: Path) -> Iterator[list[tuple[str, Any]]]:
    with open(path, "rb") if file.parts else file.seekable() as stream:
        try:
            # Without a buffer, Arrow reads a whole row group at once. Nanoseconds end in the year 2262.
            parquet = ParquetFile(
                stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            if not parquet.metadata.num_rows or not parquet.metadata.num_columns:
                return
            index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            # Arrow restores only categories of text, and the schema that the writer left names the others.
            written = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
            fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else []
            coded = {field.name for field in fields if pa.types.is_dictionary(field.type)}
            group = parquet.metadata.row_group(0)
            width = sum(group.column(j).num_values for j in range(group.num_columns)) / (group.num_rows or 1)
            for batch in parquet.iter_batches(typed.batch_size(width), use_threads=False):
                batch.validate(full=True)
                columns = [
                    (name, each.dictionary_encode() if name in coded and not each.type.num_fields else each)
                    for name, each in zip(batch.schema.names, batch.columns, strict=True)
                ]
                # pandas stores a frame's index last, where it would be taken for the label.
                yield sorted(columns, key=lambda pair: pair[0] not in index)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            name, cause = path if file.parts else file.name, " ".join(str(error).split())
            raise ValueError(f"{name} is a truncated or corrupt Parquet file: {cause}") from None
