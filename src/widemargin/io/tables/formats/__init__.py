"""The kinds of file that hold a table."""

from collections.abc import Iterator, Mapping

from widemargin.io.dataset import Choices
from widemargin.io.streams import Input
from widemargin.io.tables.formats import arff, delimited, json_lines, npy, parquet, workbook
from widemargin.io.tables.grid import Grid
from widemargin.io.tables.rows import Hints


def read_grids(
    file: Input, format: str, choices: Choices, hints: Hints, marks: Mapping[int, str]
) -> Iterator[Grid]:
    """The table in a file, from its start, in batches of rows. ``marks`` is what `gather` passes."""
    readers = {
        "table": lambda: delimited.read_delimited(file, choices.encoding, hints, marks),
        "parquet": lambda: parquet.read_parquet(file),
        "workbook": lambda: workbook.read_workbook(file, choices.sheet, hints),
        "jsonl": lambda: json_lines.read_json_lines(file, choices.encoding),
        "arff": lambda: arff.read_arff(file, choices.encoding),
        "npy": lambda: npy.read_npy(file),
    }
    return (grid for grid in readers[format]() if len(grid.lines))
