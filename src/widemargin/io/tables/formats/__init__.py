"""The kinds of file that hold a table."""

from collections.abc import Iterator

from widemargin.io.dataset import Choices
from widemargin.io.streams import Input
from widemargin.io.tables import typed
from widemargin.io.tables.formats import arff, delimited, json_lines, npy, parquet, workbook
from widemargin.io.tables.grid import Grid
from widemargin.io.tables.header import Hints


def read_grids(file: Input, format: str, choices: Choices, hints: Hints) -> Iterator[Grid]:
    """The table in a file, from its start, in batches of rows."""
    # Each is a generator, so only the chosen one reads.
    readers = {
        "table": delimited.read_delimited(file, choices.encoding, choices.separator, hints),
        "workbook": workbook.read_workbook(file, choices.sheet, hints),
        "arff": arff.read_arff(file, choices.encoding),
        "jsonl": typed.grids(json_lines.read_json_lines(file, choices, hints), file.name, "line"),
        "parquet": typed.grids(parquet.read_parquet(file), file.name, "row"),
        "npy": typed.grids(npy.read_npy(file), file.name, "row"),
    }
    count = 0
    for grid in readers[format]:
        if grid.columns and len(grid.lines):
            count += 1
            yield grid
    if not count:
        raise ValueError(f"{file.name} has no rows of data.")
