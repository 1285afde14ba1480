"""The kinds of file that hold a table."""

from collections.abc import Iterator

from widemargin.io.dataset import Choices
from widemargin.io.streams import Input
from widemargin.io.tables.formats import arff, delimited, json_lines, npy, parquet, workbook
from widemargin.io.tables.grid import Grid
from widemargin.io.tables.header import Hints


def read_grids(file: Input, format: str, choices: Choices, hints: Hints) -> Iterator[Grid]:
    """The table in a file, from its start, in batches of rows."""
    readers = {
        "table": lambda: delimited.read_delimited(file, choices.encoding, choices.separator, hints),
        "parquet": lambda: parquet.read_parquet(file),
        "workbook": lambda: workbook.read_workbook(file, choices.sheet, hints),
        "jsonl": lambda: json_lines.read_json_lines(file, choices, hints),
        "arff": lambda: arff.read_arff(file, choices.encoding),
        "npy": lambda: npy.read_npy(file),
    }
    return (grid for grid in readers[format]() if len(grid.lines))
