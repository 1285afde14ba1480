"""The headers in which Orange declares each column's type and use."""

import re
from collections.abc import Sequence

GAPS = ("?", ".", "~", "NA", "nan")
# A "time" may be a date, a time of day or a number, so its cells decide.
_TYPES: dict[str, str | None] = {"c": "number", "continuous": "number", "t": None, "time": None}
_TYPES |= {"d": "category", "discrete": "category", "s": "string", "string": "string", "text": "string"}
_USES = {"c": "label", "class": "label"}
_USES |= dict.fromkeys(("m", "meta", "i", "ignore", "w", "weight"), "ignore")
_PREFIX = re.compile(r"(?=[^#])([cmiw]?)([CDST]?)([cmiw]?)#(.+)")


def kinds_in_rows(types: Sequence[str], flags: Sequence[str]) -> dict[int, str | None]:
    """Each column's kind, or ``"label"``, if the two rows under the names are Orange's."""
    # A backslash keeps a space inside an attribute, such as unit=cubic\ feet.
    uses = {j: w for j, cell in enumerate(flags) for w in cell.replace("\\ ", "").split() if "=" not in w}
    # A list of values in place of a type declares categories.
    kinds = {j: _TYPES.get(cell, "category" * (" " in cell)) for j, cell in enumerate(types) if cell}
    if "" in kinds.values() or not _USES.keys() >= {*uses.values()}:
        return {}
    # A table of single letters has no empty cells, which nearly every row of uses has.
    is_orange = "class" in uses.values() or (_TYPES.keys() & types and len(uses) < (len(flags) or 1))
    return kinds | {j: _USES[word] for j, word in uses.items()} if is_orange else {}


def kinds_in_names(names: Sequence[str], known: set[str]) -> tuple[list[str], dict[int, str | None]]:
    """The names without prefixes, as in ``cD#species``, and what those declare. A ``known`` name has none."""
    found = {j: m for j, name in enumerate(names) if name not in known and (m := _PREFIX.fullmatch(name))}
    # One letter before one name is more likely a word, as in "C# skills".
    if sum(match.start(4) - 1 for match in found.values()) < 2:
        return list(names), {}
    kinds = {j: _USES.get(m[1] or m[3]) or _TYPES[m[2].lower()] for j, m in found.items()}
    return [found[j][4] if j in found else name for j, name in enumerate(names)], kinds
