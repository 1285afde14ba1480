"""A NumPy ``.npy`` file as a table: a matrix has no header, and a structured array's fields are one."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from widemargin.io.arrays import check_npy_size, npy_header
from widemargin.io.streams import Input
from widemargin.io.tables import typed


def read_npy(file: Input) -> Iterator[typed.Batch]:
    shape, by_column, dtype, offset = npy_header(file)
    rows, width = (*shape, 1)[:2]
    step = typed.batch_size(width * dtype.itemsize / 8)
    with file.seekable() as stream:
        check_npy_size(file.name, shape, dtype, stream.seek(0, io.SEEK_END) - offset)

        def read(start: int, count: int) -> Any:
            stream.seek(offset + start * dtype.itemsize)
            return np.frombuffer(stream.read(count * dtype.itemsize), dtype)

        for start in range(0, rows if width else 0, step):
            count = min(step, rows - start)
            if by_column:
                parts = [read(j * rows + start, count) for j in range(width)]
            else:
                parts = list(read(start * width, count * width).reshape(count, width).T)
            columns = [(name, part[name] if name else part) for part in parts for name in dtype.names or [""]]
            yield start + 1 + np.arange(count), [(name, _arrow(part, file.name)) for name, part in columns]


def _arrow(values: Any, source: str) -> Any:
    if (kind := values.dtype.kind) not in "biufUSMm":
        raise ValueError(f"{source} holds values of the type {values.dtype}, and not numbers, text or dates.")
    usual = {"M": "M8[us]", "m": "m8[us]", "f": np.float64}.get(kind, values.dtype.newbyteorder("="))
    flat = pa.array(values.astype(usual).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values[0].size)
