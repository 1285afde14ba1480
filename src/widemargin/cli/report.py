"""What commands print: results on standard output, and notes and progress on standard error."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from widemargin.auto.observer import Advance, Observer


class Report:
    """Facts that print as aligned lines for a reader, or as one JSON object for a program."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._values: dict[str, Any] = {}

    def add(self, heading: str, text: str, **values: Any) -> None:
        """A line is printed at once, so that the reader has it during the work that follows."""
        self._values |= values
        if not self._as_json and text:
            print(f"{heading:<18}{text}", flush=True)

    def add_table(self, rows: Sequence[Sequence[str]], left: int = 1, **values: Any) -> None:
        """Columns under the first row, the first ``left`` of them aligned left and the others right."""
        from rich.cells import cell_len

        self._values |= values
        if not self._as_json:
            widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
            print()
            for row in rows:
                gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
                cells = [*map(str.__add__, row[:left], gaps), *map(str.__add__, gaps[left:], row[left:])]
                print("  ".join(cells).rstrip())

    def finish(self) -> None:
        if self._as_json:
            print(json.dumps(_plain(self._values), allow_nan=False))


def _plain(value: Any) -> Any:
    """A value that JSON can hold. What is not finite becomes a string, such as "inf"."""
    import numpy as np

    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


@contextmanager
def progress(description: str) -> Iterator[Advance]:
    """A bar on a terminal, and nothing elsewhere. It sweeps until it is told the share that is done."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)


def terminal() -> Observer:
    """Prints the library's notes and shows its progress."""
    return Observer(lambda note: print_notes([note]), progress, sys.stderr.isatty())
