"""A sheet of a workbook: ``.xlsx``, ``.xls`` or ``.ods``."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from widemargin.io.phrases import listing, quote
from widemargin.io.streams import Input
from widemargin.io.tables import cells
from widemargin.io.tables.grid import TEXT, Column, Grid
from widemargin.io.tables.header import Hints
from widemargin.io.tables.rows import Rows, find_table

_POINTED_THOUSAND = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}\D*")


def read_workbook(file: Input, sheet: str | int | None, hints: Hints) -> Iterator[Grid]:
    """The sheet with this name or number, or else the first visible one that has a table."""
    try:
        with file.seekable() as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
            names = [each.name for each in sheets]
            wanted = visible if sheet is None else [_find_sheet(sheet, names, file.name)]
            found = None
            for each in (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted):
                # A sheet with a single row or column is more likely a cover or notes.
                if min(each.height, each.width) > 1:
                    found = each
                    break
                found = found or (each if each.start else None)
            table = found.to_python() if found else []
    except PasswordError:
        raise ValueError(f"{file.name} is locked with a password. Save a copy without one.") from None
    except BaseException as error:
        # The library reports some damage as a panic, which is no `Exception`.
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        if "limit exceeded" in str(error):
            raise ValueError(f"{file.name} has a cell too far from the others: {error}. Clear it.") from None
        raise ValueError(f"{file.name} is not a workbook, or is a damaged one: {error}") from None
    if not found or not found.start:
        raise ValueError(f"{file.name}{'' if sheet is None else f', sheet {quote(wanted[0])}'} is empty.")

    columns = [Column("", pa.array(map(_as_typed, column), TEXT)) for column in zip(*table, strict=True)]
    rows = Rows(found.start[0] + 1 + np.arange(len(table)), columns)
    others = [name for name in visible if name != found.name and sheet is None]
    source = f"{file.name}, sheet {quote(found.name)}" if len(sheets) > 1 else file.name
    for grid in find_table([[rows]], source, hints):
        for j, column in enumerate(grid.columns):
            # A stored number has a decimal point, but 1.279 as text may have been typed for a thousand.
            texts = (cell for row in table if isinstance(cell := row[j], str))
            column.typed = not any(map(_POINTED_THOUSAND.fullmatch, texts))
        if others:
            note = f"Read the sheet {quote(found.name)}. Pass --sheet for another: {listing(others)}."
            grid.notes.insert(0, note)
        yield grid


def _find_sheet(sheet: str | int, names: list[str], source: str) -> str:
    if isinstance(sheet, str) and (found := cells.find_names([sheet], names)[0]):
        return names[found[0]]
    if str(sheet).isdecimal() and 0 < int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise ValueError(f"{source} has no sheet {quote(sheet)}. Its sheets are {listing(names, 30)}.")


def _as_typed(value: Any) -> str:
    """A workbook stores every number as a float, and a spreadsheet shows a whole one without a point."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).upper() if isinstance(value, bool) else str(value)
