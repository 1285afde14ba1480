"""Pieces of the messages and reports that quote a user's data."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

# At four bytes a character, an array of such strings takes 256 bytes a row.
_LONGEST_FIXED_TEXT = 64


def quote(text: object) -> str:
    """A user's text for a message: on one line, and short."""
    shown = printable(str(text))
    return f'"{shown[:57]}..."' if len(shown) > 60 else f'"{shown}"'


def printable(text: str) -> str:
    """The text with its line breaks and other control characters spelt out."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: ascii(found[0])[1:-1], text)


def cell_text(cell: object) -> str:
    """A cell of a table, with a number cut to six digits."""
    if cell is None or str(cell) in ("nan", "NaT", "<NA>"):
        return "(empty)"
    return f"{cell:.6g}" if isinstance(cell, float | np.floating) else printable(str(cell))


def listing(values: Iterable[object], most: int = 10) -> str:
    shown = [quote(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def text_array(texts: Any) -> Any:
    """Strings as an array. NumPy's own type gives each the room of the longest, so long ones stay objects."""
    return np.array(texts, str if max(map(len, texts), default=0) <= _LONGEST_FIXED_TEXT else object)


def label_texts(labels: Any) -> Any:
    """Labels as an array of strings, in which a whole number has no decimal point whatever its type."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    texts = [
        repr(label + 0.0).removesuffix(".0") if isinstance(label, float) else str(label)
        for label in distinct.tolist()
    ]
    return text_array(texts)[inverse]


def confusion_counts(classes: list[str], actual: Any, predicted: Any) -> Any:
    """How many rows of each class (down) were put into each class (across), from `label_texts`."""
    index = {name: i for i, name in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, ([index[name] for name in actual], [index[name] for name in predicted]), 1)
    return counts
