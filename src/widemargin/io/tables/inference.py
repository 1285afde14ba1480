"""Learning a table's schema from its training rows."""

import dataclasses
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from widemargin.io.phrases import quote
from widemargin.io.tables import cells, times
from widemargin.io.tables.grid import Column, Grid, as_text, blanked
from widemargin.io.tables.schema import UNUSED_ROLES, Field, Schema
from widemargin.io.tables.values import Reader, doubtful_mark

# Among fewer rows, a column of categories can be all different by chance.
_ENOUGH_ROWS = 20
# A column of at most this many distinct numbers can be a set of codes, as in 2, 3, 4, "5 or more".
_MOST_CODES = 12
# A spelling is a slip if a near-identical one is this many times as common.
_SLIP_RATIO = 5
# Categories recur, so a column is none if it has this many different values for each filled cell.
_UNIQUE_SHARE = 0.7
# Years of two digits are placed so that the middle of their span is in the century from this year on.
_EARLIEST_MIDDLE_YEAR = 1940


class Inference:
    """Infers the fields of one grid. ``notes`` say what it left out, and why."""

    def __init__(self, grid: Grid, decimal: str | None = None) -> None:
        self.grid, self.decimal = grid, decimal
        self.notes: list[str] = []

    def schema(
        self, overrides: Mapping[int, Mapping[str, Any]], labels: Sequence[int], keep: bool = False
    ) -> Schema:
        """``overrides`` are properties, by the column's position. With ``keep`` no column is left out."""
        grid, fields = self.grid, []
        for j, column in enumerate(grid.columns[: grid.width()]):
            given = dict(overrides.get(j, {}))
            if "role" not in given:
                filled = _without_gaps(column, given.get("gaps", ()))
                role, reason = (_label_role(filled), "") if j in labels else _role(filled, bool(grid.names))
                if reason and not keep:
                    self.notes.append(f"Left out {grid.title(j)}: {reason}.")
                kept = "category" if column.kind == "string" else "number"
                given["role"] = kept if reason and keep else role
            fields.append(self.field(j, given))
        fields = _with_usual(_with_usual(fields, "number", "decimal"), "date", "order")
        fields = [self._checked(j, field, "role" in overrides.get(j, {})) for j, field in enumerate(fields)]
        schema = Schema(fields, labels, grid.separator)
        if not schema.features:
            doubt = ["If its cells are not divided by commas, pass --separator."] * bool(grid.separator)
            reasons = " ".join([*grid.notes, *self.notes] or doubt)
            besides = " besides the label" * bool(labels)
            raise ValueError(f"{grid.source} has no column to learn from{besides}. {reasons}".strip())
        for name, count in Counter(fields[j].name for j in (*schema.positions, *labels)).items():
            if count > 1 and grid.names:
                raise ValueError(
                    f"{grid.source}: {count} columns are called {quote(name)}. Name each its own way."
                )
        return schema

    def field(self, j: int, given: Mapping[str, Any]) -> Field:
        """The properties that a column's own cells show, for the role and any others that are ``given``."""
        column, role = _without_gaps(self.grid.columns[j], given.get("gaps", ())), given["role"]
        found: dict[str, Any] = {}
        if role == "number":
            found = {"decimal": self.decimal or column.vote or None, "unit": _unit(column)}
        elif role == "date":
            is_written = column.days is None and not column.is_numeric
            order = times.proven_order(column.dates) if is_written else None
            found = {"order": order, "first_year": _first_year(column)}
        elif role == "category":
            found = {"categories": _categories(column)}
        return Field(column.name, **(found | dict(given)))

    def lone_field(self, j: int) -> Field:
        """That of a column that is set aside, such as one that orders the rows."""
        column = self.grid.columns[j]
        role = _role(column, False)[0]
        field = self.field(j, {"role": role if role in ("date", "duration", "time") else _label_role(column)})
        return self._checked(j, field, False)

    def _checked(self, j: int, field: Field, is_given: bool) -> Field:
        """Refuses a decimal mark that is in doubt. A column that only looks like dates loses that role."""
        column = self.grid.columns[j]
        if field.role == "number" and not field.decimal:
            for cell in column.doubtful():
                # A program that writes three decimals does not leave them off 950. Semicolons are European.
                if "," in cell or self.grid.separator == ";" or _has_cell(column.array, r"^\D*\d{2,3}\D*$"):
                    raise doubtful_mark(self.grid, j, cell)
        elif field.role in ("date", "duration", "time") and not is_given and column.kind is None:
            try:
                Reader().column(self.grid, j, field)
            except ValueError as fault:
                role, reason = _role_of_words(column)
                self.notes.append(f"{fault} So the column is {'left out' if reason else 'read as words'}.")
                return self.field(j, {"role": role, "gaps": field.gaps})
        return field


def _with_usual(fields: list[Field], role: str, name: str) -> list[Field]:
    """A column that does not show its decimal mark or its order of dates has that of the others."""
    usual = {name: statistics.mode([*filter(None, (getattr(field, name) for field in fields))] or [None])}
    return [dataclasses.replace(f, **usual) if f.role == role and not getattr(f, name) else f for f in fields]


def _without_gaps(column: Column, gaps: Sequence[str]) -> Column:
    return dataclasses.replace(column, array=blanked(column.array, gaps)) if gaps else column


def _has_cell(array: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(as_text(pc.unique(array)), pattern)).as_py())


def _role(column: Column, has_header: bool) -> tuple[str, str]:
    """A feature's role, and why it is left out if it is."""
    if column.name.startswith("__index_level_"):
        return "id", "it is the index that pandas saved"
    if column.kind in UNUSED_ROLES:
        return "ignore", "it holds neither numbers, text nor vectors" if column.fault else "the file says so"
    if _holds_numbers(column):
        reason = _why_an_id(column) if has_header else ""
        return "id" if reason else "number", reason
    if column.kind in ("date", "duration", "time") and column.array.null_count < len(column.array):
        return column.kind, ""
    if column.kind is None:
        if column.days is not None and not np.isnan(column.days).all():
            return "date", ""
        some = list(itertools.islice(itertools.filterfalse(cells.is_gap, column.counts), _ENOUGH_ROWS))
        if 2 * sum(map(bool, map(times.parse_date, some))) >= len(some) > 0:
            return "date", ""
        # "3D" or "5m" alone could be a code.
        spans = [cell for cell in some if re.search(r"(?i):|day|^-?P.*T|[dhm] ?\d", cell)]
        if 2 * sum(times.parse_seconds(cell) is not None for cell in spans) >= len(some) > 0:
            is_time = all(re.match(r"([01]?\d|2[0-3]):", c) or cells.is_gap(c) for c in column.counts)
            return "time" if is_time else "duration", ""
    return _role_of_words(column)


def _role_of_words(column: Column) -> tuple[str, str]:
    filled = {cell: count for cell, count in column.counts.items() if cell not in _gaps_of(column)}
    distinct, total = len(filled), sum(filled.values())
    if not filled:
        return "ignore", "it is empty"
    if distinct == 1 and total == len(column.array) > 1:
        return "ignore", "it has the same text in every row"
    if column.kind == "category":
        return "category", ""
    # Names have capitals throughout, and few words. So do some headlines, which are longer.
    some = itertools.islice(filled, 200)
    words = statistics.median_low(len(cell.split()) - 3 * cell.istitle() for cell in some)
    is_unique, is_varied = distinct >= _UNIQUE_SHARE * total, distinct >= _ENOUGH_ROWS
    if (words >= 3 and is_unique and is_varied) or (
        words >= 4 and (is_varied or (is_unique and distinct > 5))
    ):
        return "text", ""
    if is_unique and is_varied:
        return "id", f"it is text with {distinct:,} different values, such as names or codes"
    return "category", ""


def _label_role(column: Column) -> str:
    """Labels such as ``007``, ``5 mg`` or ``None`` stay text: a prediction has to give them back."""
    if not _holds_numbers(column):
        return "category"
    if column.kind == "number":
        return "number"
    # Only a whole number can be such a code, and matching the text of all the others would be slow.
    whole = column.array if column.plain is None else pc.filter(column.array, column.plain % 1 == 0)
    if _has_cell(whole, r"^\s*(0\d+|\d{16,})\s*$"):
        return "category"
    if column.plain is not None and not np.isnan(column.plain).any():
        return "number"
    labels = [cell for cell in column.counts if cell not in cells.GAPS]
    if len(labels) > _MOST_CODES:
        return "number"
    units = [number[1] for label in labels if (number := cells.parse_number(label, "."))]
    words = any(label.isalpha() for label in labels if cells.is_gap(label))
    return "category" if words or sum(map(bool, units)) > 1 else "number"


def _holds_numbers(column: Column) -> bool:
    """Whether a column is meant as numbers, typos and all."""
    if column.kind not in (None, "number"):
        return False
    if column.plain is not None:
        return True
    filled = {cell: count for cell, count in column.counts.items() if not cells.is_gap(cell)}
    numbers = {cell: count for cell, count in filled.items() if cells.is_number(cell)}
    if column.kind == "number" or not numbers:
        return bool(column.kind and filled)
    if len(filled) == 1:
        return column.counts.keys() - cells.GAPS == filled.keys()
    total = sum(filled.values())
    words = total - sum(numbers.values())
    if len(numbers) > _MOST_CODES:
        return words <= 0.75 * total or len(numbers) > len(filled) - len(numbers)
    recurring = words >= 2 * (len(filled) - len(numbers)) and words >= max(2, total / 20)
    units = {parsed[1] for cell in numbers if (parsed := cells.parse_number(cell, "."))}
    return words <= total / 2 and not recurring and len(units - {""}) <= 1


def _why_an_id(column: Column) -> str:
    if column.plain is None or not (kind := cells.id_kind(column.name)):
        return ""
    filled = column.plain[~np.isnan(column.plain)]
    if len(filled) < (_ENOUGH_ROWS if kind == "number" else 3) or (filled != filled.round()).any():
        return ""
    # Long ids differ in digits that a float drops.
    if len(column.counts.keys() - cells.GAPS if filled.max() >= 2**53 else np.unique(filled)) < len(filled):
        return ""
    return "it numbers the rows" if kind == "row" else "it is an id, different in every row"


def _unit(column: Column) -> str:
    units = Counter[str]()
    for cell, count in column.counts.items() if column.plain is None else ():
        if number := cells.parse_number(cell, column.vote or "."):
            units[number[1]] += count if number[0] else 0
    return max(units, key=lambda unit: (units[unit], not unit), default="")


def _first_year(column: Column) -> int:
    """The start of the century that has the column's dates in its middle."""
    days = column.plain if column.is_numeric else column.days
    if days is not None:
        return Field.first_year if np.isnan(days).all() else 1920 + int(np.nanmedian(days) // 365.2425)
    years = sorted({int(date.year) for date in column.dates if date})
    if not years or years[-1] > 99:
        return statistics.median_low([year for year in years if year > 99] or [2019]) - 50
    # On the circle of a hundred years, the dates start after the longest stretch that has none.
    gap, _, start = max(
        ((b - a - 1) % 100, -abs(b - 30), b) for a, b in itertools.pairwise([years[-1], *years])
    )
    middle = start + (100 - gap) // 2
    return _EARLIEST_MIDDLE_YEAR + (middle - _EARLIEST_MIDDLE_YEAR) % 100 - 50


def _gaps_of(column: Column) -> frozenset[str]:
    """``NA`` is a value, and not a gap, where the file declares that the column holds words."""
    return frozenset([""]) if column.kind in ("category", "string") else cells.GAPS


def _categories(column: Column) -> list[str]:
    """Without slips, such as ``ADELIE`` among many ``Adelie``. In codes and declared values, case counts."""
    gaps, spellings = _gaps_of(column), dict[str, list[str]]()
    for cell, _ in column.counts.most_common():
        is_exact = column.kind or len(cell) < 3 or cells.is_number(cell)
        key = "" if cell in gaps else cell if is_exact else " " + cells.fold(cell)
        spellings.setdefault(key, []).append(cell)
    found = [""] * bool(spellings.pop("", None))
    for usual, *rare in spellings.values():
        are_slips = rare and column.counts[rare[0]] * _SLIP_RATIO <= column.counts[usual]
        found += [usual] if are_slips else [usual, *rare]
    return sorted(found)
