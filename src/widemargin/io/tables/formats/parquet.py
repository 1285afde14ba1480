"""Parquet files."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from widemargin.io.streams import Input
from widemargin.io.tables.formats import typed
from widemargin.io.tables.grid import Grid


def read_parquet(file: Input) -> Iterator[Grid]:
    return typed.grids(_batches(file), file.name, "row")


def _batches(file: Input) -> Iterator[typed.Batch]:
    with file.seekable() as stream:
        try:
            # Without a buffer, Arrow reads a whole row group at once.
            parquet, done = ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False), 0
            if not parquet.metadata.num_rows:
                return
            index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            group = parquet.metadata.row_group(0)
            width = sum(group.column(j).num_values for j in range(group.num_columns)) / (group.num_rows or 1)
            for batch in parquet.iter_batches(typed.batch_size(width), use_threads=False):
                batch.validate(full=True)
                # pandas stores a frame's index last, where it would be taken for the label.
                columns = zip(batch.schema.names, batch.columns, strict=True)
                yield done + 1 + np.arange(len(batch)), sorted(columns, key=lambda pair: pair[0] not in index)
                done += len(batch)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"{file.name} is a truncated or corrupt Parquet file: {cause}") from None
