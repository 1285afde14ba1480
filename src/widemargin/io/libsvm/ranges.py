"""``svm-scale``'s range file, and the scaling that it describes.

A value ``v`` of a feature that ranged from ``low`` to ``high`` becomes
``lower + (upper − lower)(v − low) / (high − low)``. A feature that never varied is left out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.io.libsvm.rows import CompressedRows
from widemargin.io.streams import PathLike, read_bytes, source_name

# Scaling can turn zeros into other values, so rows are scaled in blocks to bound the memory.
_ENTRIES_PER_BLOCK = 1 << 20

Interval = tuple[float, float]


@dataclass(frozen=True)
class Ranges:
    """The ``limits`` to scale to, and the range of each feature in ``indices``, which ascend."""

    limits: Interval
    indices: Indices
    low: Floats
    high: Floats
    y_limits: Interval | None = None
    y_range: Interval = (0.0, 0.0)

    def scale_labels(self, y: Floats) -> Floats:
        return y if self.y_limits is None else _scale(y, *self.y_range, self.y_limits)

    def scale_rows(self, X: CompressedRows) -> Iterator[CompressedRows]:
        """Blocks of scaled rows, in order. A column of ``X``, and of each block, is a feature's index."""
        n_known, width = len(self.indices), int(self.indices.max(initial=0)) + 1
        scaled_zero = _scale(np.zeros(n_known), self.low, self.high, self.limits)
        fills = scaled_zero != 0
        filled = np.flatnonzero(fills)
        step = max(1, _ENTRIES_PER_BLOCK // (len(filled) + len(X.data) // X.shape[0] + 1))
        for start in range(0, X.shape[0], step):
            block = X.part(start, start + step)
            known, height = np.isin(block.indices, self.indices), block.shape[0]
            rows, columns = block.entry_rows()[known], np.searchsorted(self.indices, block.indices[known])
            values = _scale(block.data[known], self.low[columns], self.high[columns], self.limits)
            # The features whose zeros scale to something else make a full table.
            table, full = np.tile(scaled_zero[filled], (height, 1)), fills[columns]
            table[rows[full], filled.searchsorted(columns[full])] = values[full]
            rows = np.concatenate([rows[~full], np.arange(height).repeat(len(filled))])
            indices = self.indices[np.concatenate([columns[~full], np.tile(filled, height)])]
            values = np.concatenate([values[~full], table.ravel()])
            order = np.argsort(rows * width + indices, kind="stable")
            order = order[values[order] != 0]
            offsets = rows[order].searchsorted(np.arange(height + 1))
            yield CompressedRows(values[order], indices[order], offsets, (height, width))


def _scale(values: Floats, low: Any, high: Any, limits: Interval) -> Floats:
    lower, upper = limits
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - low) / np.subtract(high, low)
    scaled = np.where(values == low, lower, np.where(values == high, upper, between))
    if not np.isfinite(scaled).all():
        raise ValueError("A value cannot be scaled: its range is empty, or too wide for 64-bit numbers.")
    return scaled


def measure_ranges(
    X: CompressedRows, y: Floats | None, limits: Interval, y_limits: Interval | None
) -> Ranges:
    """The ranges in data whose column is the feature's index. An entry that is absent counts as zero."""
    indices, columns, counts = np.unique(X.indices, return_inverse=True, return_counts=True)
    high = np.where(counts < X.shape[0], 0.0, -np.inf)
    low = 0.0 - high
    np.minimum.at(low, columns, X.data)
    np.maximum.at(high, columns, X.data)
    varies = low != high
    y_range = (0.0, 0.0) if y is None else (float(y.min()), float(y.max()))
    return Ranges(limits, indices[varies].astype(np.int64), low[varies], high[varies], y_limits, y_range)


def format_ranges(ranges: Ranges) -> bytes:
    def line(*numbers: float) -> str:
        return " ".join(f"{number:.17g}" for number in numbers)

    lines = [] if ranges.y_limits is None else ["y", line(*ranges.y_limits), line(*ranges.y_range)]
    lines += ["x", line(*ranges.limits), *map(line, ranges.indices, ranges.low, ranges.high)]
    return "\n".join([*lines, ""]).encode()


def read_ranges(path: PathLike) -> Ranges:
    name, text = source_name(path), read_bytes(path).decode("utf-8-sig", "replace")
    lines = [(number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]

    def numbers(position: int, *meanings: str) -> list[float]:
        number, words = lines[position]
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        if len(values) != len(meanings) or not all(map(math.isfinite, values)) or values[-2] > values[-1]:
            raise ValueError(f"{name}, line {number}: expected the numbers {', '.join(meanings)}.")
        return values

    def interval(position: int) -> Interval:
        lower, upper = numbers(position, "lower", "upper")
        return lower, upper

    x = 3 if lines and lines[0][1] == ["y"] else 0
    if len(lines) < x + 2 or lines[x][1] != ["x"]:
        raise ValueError(f'{name} is not a range file of svm-scale: it lacks the line "x" and the limits.')
    table = np.array([numbers(i, "index", "min", "max") for i in range(x + 2, len(lines))]).reshape(-1, 3)
    indices = table[:, 0]
    bad = (np.diff(indices, prepend=-1) <= 0) | (indices % 1 != 0) | (indices >= 2**31 - 1)
    if bad.any():
        raise ValueError(f"{name}, line {lines[x + 2 + bad.argmax()][0]}: indices must be whole and ascend.")
    indices, low, high = table[table[:, 1] != table[:, 2]].T
    y_part = (interval(1), interval(2)) if x else ()
    return Ranges(interval(x + 1), indices.astype(np.int64), low, high, *y_part)
