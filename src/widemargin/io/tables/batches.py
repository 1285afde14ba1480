"""Joining a table's batches. Text takes more memory than numbers, so numbers are converted as they come."""

import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from widemargin.io.tables.grid import Column, Grid
from widemargin.native.resources import require_memory


def gather(
    read: Callable[[], Iterator[Grid]], convertible: Callable[[Grid], set[int]], decimal: str | None
) -> Grid:
    """The batches that ``read`` gives, as one grid.

    The ``convertible`` columns that are plain numbers in the first batch lose their text. If one turns out
    to hold more than that, the file is read again.
    """

    def is_plain(column: Column) -> bool:
        return column.plain is not None and column.marks in ("", decimal or column.vote)

    batches = read()
    ahead = deque(itertools.islice(batches, 2))
    if len(ahead) == 1:
        return ahead[0]
    places = [j for j in sorted(convertible(ahead[0])) if is_plain(ahead[0].columns[j])]
    grid = _converted(itertools.chain(map(deque.popleft, [ahead] * 2), batches), places)
    if len(plain := [j for j in places if is_plain(grid.columns[j])]) < len(places):
        del grid
        grid = _converted(read(), plain)
    return grid


def _converted(batches: Iterator[Grid], places: list[int]) -> Grid:
    # A bytearray grows in place, where joining arrays would need their memory twice.
    parts, numbers, signs, size = [], bytearray(), [0] * len(places), 0
    emptied: dict[int, Column] = {}
    for grid in batches:
        block = np.empty((len(places), len(grid.lines)))
        for place, j in enumerate(places):
            block[place], shown = grid.columns[j].numbers
            signs[place] |= shown
        emptied = emptied or {j: dataclasses.replace(grid.columns[j], array=np.zeros(0)) for j in places}
        # A copy of a column forgets its `numbers`, which keep those of the whole batch alive.
        columns = [emptied.get(j) or dataclasses.replace(column) for j, column in enumerate(grid.columns)]
        parts.append(dataclasses.replace(grid, columns=columns))
        numbers += block.T.copy().data
        size += block.nbytes + sum(column.array.nbytes for column in columns)
        require_memory(size / 4, f"Reading more of {grid.source}", "Use a part of it.")
    grid = joined(parts)
    matrix = np.frombuffer(numbers).reshape(len(grid.lines), len(places))
    for column, values, found in zip(emptied.values(), matrix.T, signs, strict=True):
        column.array, column.numbers = values, (values, found)
    return dataclasses.replace(grid, matrix=matrix)


def joined(parts: Sequence[Grid]) -> Grid:
    """The rows of several grids. A column of NumPy's is left as it is."""
    columns = list(parts[-1].columns)
    for j in (j for j, column in enumerate(columns) if not isinstance(column.array, np.ndarray)):
        # In JSON Lines, a column may first appear in a later batch.
        pieces = [p.columns[j] if j < len(p.columns) else Column("", pa.nulls(len(p.lines))) for p in parts]
        differ = len({piece.array.type for piece in pieces}) > 1
        array = pa.concat_arrays([piece.text if differ else piece.array for piece in pieces])
        columns[j] = dataclasses.replace(next((p for p in pieces if p.fault), pieces[-1]), array=array)
    lines, notes = np.concatenate([p.lines for p in parts]), [note for p in parts for note in p.notes]
    return dataclasses.replace(parts[0], columns=columns, lines=lines, notes=notes)
