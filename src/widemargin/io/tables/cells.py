"""What the cells of a table mean: numbers as people write them, categories, and gaps."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from widemargin._arrays import Flags

GAPS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "?"})
# Among words these can be values (sodium, no garage). Among numbers they cannot.
_GAPS_AMONG_NUMBERS = GAPS | {"na", "Na", "None", "none", "Null", "Nan", "\\N"}

# A component of a vector, as in "embedding[0]".
COMPONENT = re.compile(r"(.*)\[\d+\]$")
_ROW_NUMBERS = re.compile(r"|id|index|no\.?|#|row(id|names?|number)?|unnamed:0")
# As in "userid" or "pid". Many words end in "id" too, such as "paid", "acid" and "valid".
_JOINED_ID = re.compile(
    r"(uu|[b-z]|\w{2,}(er|or|ee|nt|ct|on|ord|em|ie|ase|ple|ice|est|ore|ost|age|et|ust))id(?<!bid)"
)

# A column of at most this many distinct numbers can be a set of codes, as in 2, 3, 4, "5 or more".
FEW = 12
# A spelling is a slip if a near-identical one is this many times as common.
_SLIP = 5


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<sign>[-+]?)(?P<before>[$€£¥] ?)?(?P<digits>[-+]?"
        rf"(?:(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        r"(?:[eE][-+]?\d+)?)"
        r"(?P<after> ?[%$€£¥]| ?°[CF]?| [^\W\d_]{1,4}(?:/[^\W\d_]{1,4})?)?"
    )


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_TO_PYTHON = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


def clean(cell: str) -> str:
    """The cell without padding, with its accents composed."""
    return unicodedata.normalize("NFC", cell.strip().strip("\0\ufeff\u200b").strip())


def is_gap(cell: str) -> bool:
    return cell in _GAPS_AMONG_NUMBERS


def parse_number(cell: str, decimal: str) -> tuple[float, str] | None:
    """The value and the unit (as in ``$1,200`` or ``12,5 kg``) of a clean cell, if it is a number."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if cell.endswith((")", "-")):
        # Accounts write a negative number as (12) or 12-.
        cell = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell)
    match = _NUMBERS[decimal].fullmatch(cell)
    if not match or (match["sign"] and match["digits"][0] in "+-"):
        return None
    value = float(match["sign"] + match["digits"].translate(_TO_PYTHON[decimal]))
    unit = ((match["before"] or "") + (match["after"] or "")).strip()
    return value / 100 if unit == "%" else value, unit


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell)) or any(parse_number(cell, decimal) for decimal in ".,")


def holds_numbers(counts: Counter[str]) -> bool:
    """Whether a column with these counts of clean cells is meant as numbers, typos and all."""
    filled = {cell: count for cell, count in counts.items() if not is_gap(cell)}
    numbers = {cell: count for cell, count in filled.items() if is_number(cell)}
    total = sum(filled.values())
    words = total - sum(numbers.values())
    if len(numbers) > FEW:
        return words <= 0.75 * total or len(numbers) > len(filled) - len(numbers)
    recurring = words >= 2 * (len(filled) - len(numbers)) and words >= max(2, total / 20)
    units = {parsed[1] for cell in numbers if (parsed := parse_number(cell, "."))}
    return words <= total / 2 and not recurring and len(units - {""}) <= 1


def decimal_votes(cells: Iterable[str]) -> Counter[str]:
    """For each decimal mark, how many of the cells are numbers under that mark alone."""
    votes: Counter[str] = Counter()
    for cell in cells:
        marks = [mark for mark in ".," if parse_number(cell, mark)] if "," in cell or "." in cell else []
        if len(marks) == 1:
            votes[marks[0]] += 1
    return votes


def are_empty(values: Any) -> Flags:
    """Where an array of cells that have been read holds NaN or ``None``."""
    return np.asarray((values != values) | (values == None) if values.dtype == object else np.isnan(values))  # noqa: E711


def fold(text: str) -> str:
    """A form that is the same for spellings that differ only in case, width, spacing or a final period."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    number = parse_number(text, ".")
    if number and not number[1] and math.isfinite(number[0]):
        return repr(number[0] + 0.0)
    return text.removesuffix(".") or text


def fold_name(name: str) -> str:
    """A form in which ``Bill Length`` and ``bill_length`` are the same column."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def id_kind(name: str) -> Literal["row", "id", "number"] | None:
    """What a column's name says of it: that it numbers the rows, is an id, or may be one (``order_no``)."""
    if _ROW_NUMBERS.fullmatch(fold_name(name)):
        return "row"
    words = re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    if "id" in (words[0], words[-1]) or _JOINED_ID.fullmatch(words[-1]):
        return "id"
    return "number" if words[-1] in ("no", "nr", "number", "key", "#", "index", "idx", "identifier") else None


def vector_sizes(names: Iterable[str]) -> Counter[str]:
    """The length of each vector that has components among these names."""
    return Counter(match[1] for name in names if (match := COMPONENT.fullmatch(name)))


def find_names(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each wanted name, the columns that have it: exactly, or else apart from case and spacing."""
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    taken = set(wanted)
    for j, name in enumerate(names):
        exact.setdefault(name, []).append(j)
        if name not in taken:
            near.setdefault(fold_name(name), []).append(j)
    return [exact.get(name) or near.get(fold_name(name), []) for name in wanted]


def category(cell: str) -> str | None:
    return None if cell in GAPS else cell


def slips(counts: Counter[str]) -> dict[str, str]:
    """The rare spellings of common values, such as ``ADELIE`` among many ``Adelie``, and what they stand for.

    In a code of one or two characters, case counts.
    """
    usual: dict[str, str] = {}
    found = {}
    for cell, count in counts.most_common():
        if len(cell) > 2 and category(cell):
            common = usual.setdefault(fold(cell), cell)
            if count * _SLIP <= counts[common]:
                found[cell] = common
    return found


def positions(values: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    """Where each value is in ``known``, as it is spelt or else once folded; -1 if it is not there."""
    exact = {value: i for i, value in enumerate(known)}
    folds = [fold(value) for value in known]
    counts = Counter(folds)
    near = {folded: i for i, folded in enumerate(folds) if counts[folded] == 1}
    return {value: exact[value] if value in exact else near.get(fold(value), -1) for value in values}
