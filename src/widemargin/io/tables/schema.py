"""A table's schema: what each column holds, and how its cells are written.

`inference` learns it from the training rows, a model stores it, and `values` reads any rows by it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from widemargin.io.phrases import listing, quote
from widemargin.io.tables import cells

NUMERIC_ROLES = ("number", "date", "duration", "time")
UNUSED_ROLES = ("id", "ignore")
ROLES = (*NUMERIC_ROLES, "category", "text", *UNUSED_ROLES)
DECIMALS = {".": ".", "point": ".", ",": ",", "comma": ","}
# What a user may override, and a model stores beside the names and the categories.
PROPERTIES = ("role", "decimal", "unit", "order", "first_year", "gaps")


@dataclass(frozen=True)
class Field:
    """One column.

    Attributes
    ----------
    role : str
        One of `ROLES`. A date is read as days since 1970, and a duration or a time of day as seconds.
    decimal, unit, order : str or None
        The decimal mark, the unit (``""`` for none), and ``"dmy"`` or ``"mdy"``. ``None`` is unknown.
    first_year : int
        A year of two digits is this one or one of the next 99.
    gaps : list of str
        Marks of an empty cell, besides the usual ones.
    categories : list of str
        In order, as they are spelt. ``""`` is the empty cell.
    """

    name: str = ""
    role: str = "number"
    decimal: str | None = None
    unit: str | None = None
    order: str | None = None
    first_year: int = 1969
    gaps: Sequence[str] = ()
    categories: Sequence[str] = ()

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _near_codes(self) -> dict[bool, dict[str, int]]:
        return {}

    def code(self, cell: str, by_value: bool = False) -> int:
        """A cell's place among the categories: as it is spelt, or else by `cells.fold`, or else -1."""
        if (code := self._codes.get(cell, -1)) >= 0 or cell in cells.GAPS:
            return code
        if by_value not in self._near_codes:
            near = self._near_codes[by_value] = {}
            for code, folded in enumerate(cells.fold(category, by_value) for category in self.categories):
                near[folded] = -1 if folded in near else code
        return self._near_codes[by_value].get(cells.fold(cell, by_value), -1)

    def properties(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PROPERTIES}


@dataclass(frozen=True)
class Schema:
    """All the columns of a training table, in order.

    ``labels`` are the positions of the label, or of several. ``separator`` is that of the training file.
    A schema that is not ``recorded`` comes from a model that stored only the roles.
    """

    fields: Sequence[Field]
    labels: Sequence[int] = ()
    separator: str = ""
    recorded: bool = True

    @cached_property
    def positions(self) -> list[int]:
        """Those of the features."""
        labels = set(self.labels)
        return [
            j for j, field in enumerate(self.fields) if field.role not in UNUSED_ROLES and j not in labels
        ]

    @cached_property
    def features(self) -> list[Field]:
        return [self.fields[j] for j in self.positions]

    @cached_property
    def names(self) -> list[str] | None:
        return names if any(names := [field.name for field in self.fields]) else None

    def changed(self, changes: Mapping[int, Mapping[str, Any]]) -> "Schema":
        """The same, with other properties for the columns at some positions."""
        fields = [
            dataclasses.replace(f, **changes[j]) if j in changes else f for j, f in enumerate(self.fields)
        ]
        return dataclasses.replace(self, fields=fields)

    def to_layout(self) -> dict[str, Any]:
        """The plain values that a model stores. The categories are left to the step that encodes them."""
        columns = {name: [getattr(field, name) for field in self.fields] for name in PROPERTIES}
        stored = {name: values for name, values in columns.items() if set(values) != {getattr(Field, name)}}
        label = self.labels[0] if len(self.labels) == 1 else None
        layout: dict[str, Any] = {
            "format": "table",
            "names": self.names,
            "width": len(self.fields),
            "label": label,
        }
        if len(self.labels) > 1:
            layout |= {"labels": list(self.labels), "label_set": [self.fields[j].name for j in self.labels]}
        return layout | {"features": self.positions, "separator": self.separator, "schema": stored}

    @staticmethod
    def from_layout(layout: Mapping[str, Any], categories: Sequence[Sequence[str] | None] | None) -> "Schema":
        """``categories`` has an entry for each feature. A layout without ``"schema"`` is migrated."""
        features, label, names = layout["features"], layout.get("label"), layout.get("names")
        labels = layout.get("labels", [] if label is None else [label])
        width = layout.get("width") or (len(names) if names else max(features) + 1)
        columns = [{"name": name} for name in names or [""] * width]
        for name, values in layout.get("schema", {}).items():
            for column, value in zip(columns, values, strict=True):
                column[name] = value
        if "schema" not in layout:
            order = {True: "dmy", False: "mdy", None: None}[layout.get("day_first")]
            roles = dict.fromkeys([*features, *labels], "number") | dict.fromkeys(
                layout.get("text", ()), "text"
            )
            roles |= dict.fromkeys(layout.get("dates", ()), "date")
            for j, column in enumerate(columns):
                column |= {"role": roles.get(j, "ignore"), "order": order if roles.get(j) == "date" else None}
        for j, known in zip(features, categories or [], strict=False):
            if known:
                columns[j] |= {"role": "category", "categories": known}
        fields = [Field(**column) for column in columns]
        return Schema(fields, labels, layout.get("separator", ""), "schema" in layout)


def checked_override(column: str | int, override: str | Mapping[str, Any]) -> dict[str, Any]:
    """The properties that a user gave for a column. A lone word is its role."""
    given = {"role": override} if isinstance(override, str) else dict(override)
    choices: dict[str, Any] = {"role": ROLES, "decimal": DECIMALS, "order": ("dmy", "mdy")}
    for name, value in given.items():
        if name not in PROPERTIES:
            raise ValueError(
                f"A column has no property {quote(name)}. Its properties are {listing(PROPERTIES)}."
            )
        what = f"The {name} of column {quote(column)}"
        if name in choices and value not in choices[name]:
            raise ValueError(f"{what} must be one of {listing(choices[name])}, not {quote(value)}.")
        if name == "first_year" and not (str(value).isdecimal() and 0 < int(value) <= 9900):
            raise ValueError(f"{what} must be a year, not {quote(value)}.")
    forms: dict[str, Any] = {"decimal": DECIMALS.get, "first_year": int, "gaps": _as_marks}
    return {name: forms.get(name, str)(value) for name, value in given.items()}


def _as_marks(marks: Any) -> tuple[str, ...]:
    return tuple(map(str, marks if isinstance(marks, list | tuple | set) else [marks]))
