"""What the cells of a table mean: numbers as people write them, categories, and gaps."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from widemargin._arrays import Flags

GAPS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "?"})
# Among words these can be values (sodium, no garage, a minus sign). Among numbers they cannot.
GAPS_AMONG_NUMBERS = GAPS | {"na", "Na", "None", "none", "Null", "Nan", "-nan", "NaT", "\\N"}
GAPS_AMONG_NUMBERS |= {".", "..", "...", "-", "--", "---", "–", "—", "−"}
# A spreadsheet saves a formula that failed as one of these.
GAPS_AMONG_NUMBERS |= {"#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}

# A component of a vector, as in "embedding[0]".
COMPONENT = re.compile(r"(.*)\[\d+\]$")
_ROW_NUMBERS = re.compile(r"|id|index|no\.?|#|row(id|names?|number)?|unnamed:0")
# As in "userid" or "pid". Many words end in "id" too, such as "paid", "acid" and "valid".
_JOINED_ID = re.compile(
    r"(uu|[b-z]|\w{2,}(er|or|ee|nt|ct|on|ord|em|ie|ase|ple|ice|est|ore|ost|age|et|ust))id(?<!bid)"
)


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
    return cell in GAPS_AMONG_NUMBERS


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


def are_empty(values: Any) -> Flags:
    """Where an array of cells that have been read holds NaN or ``None``."""
    return np.asarray((values != values) | (values == None) if values.dtype == object else np.isnan(values))  # noqa: E711


def fold(text: str, by_value: bool = False) -> str:
    """A form that is the same for spellings that differ only in case, width, spacing or a final period.

    Codes such as ``3.1`` and ``3.10`` stay apart, unless numbers go ``by_value``.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if by_value and (number := parse_number(text, ".")) and not number[1] and abs(number[0]) < float("inf"):
        return repr(number[0] + 0.0)
    # pandas writes whole numbers with ".0" as soon as their column has a gap.
    return re.sub(r"(?<=.)\.$|^(-?\d+)\.0$", r"\1", text)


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
