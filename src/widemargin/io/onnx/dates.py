"""Dates in ISO 8601 as numbers of days, by ONNX's operators for text."""

from datetime import date

import numpy as np

from widemargin.io.onnx.columns import literal
from widemargin.io.onnx.graph import Graph

_DAY = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:\d\d)?)?"
# Years are counted from March here, so that a leap day is its year's last.
_DAYS_FROM_MARCH = [(date(2001 + (month < 3), month, 1) - date(2001, 3, 1)).days for month in range(1, 13)]
_MARCH_OF_YEAR_0_TO_1970 = 719_468


def days_since(graph: Graph, text: str, origin: int) -> str:
    """The days since 1970 less ``origin``, for a column of text. An empty cell gives NaN.

    ONNX has no way to raise an error, so other text is left to fail in a cast to a number.
    """

    def joined(first: object, *rest: object) -> str:
        return graph("StringConcat", first, joined(*rest) if len(rest) > 1 else rest[0])

    def fields(whole: str, mark: str, count: int) -> str:
        """The first ``count``. Those that are not there are "0"."""
        split = graph.several(2, "StringSplit", joined(whole, literal(f"{mark}0" * count)), delimiter=mark)[0]
        return graph("Slice", split, [0], [count], [1])

    def halves(whole: str, mark: str) -> list[str]:
        both = fields(whole, mark, 2)
        return [graph("Gather", both, half, axis=1) for half in (0, 1)]

    def in_days(clock: str) -> str:
        return graph("MatMul", graph.cast(fields(clock, ":", 3)), np.array([3600, 60, 1]) / 86_400)

    text = graph("Reshape", text, [-1])
    empty = graph("RegexFullMatch", text, pattern="")
    valid = graph("RegexFullMatch", text, pattern=f"{_DAY}({_TIME})?")
    text = graph("Where", valid, text, graph("Where", empty, literal("1970-01-01"), literal("not a date")))
    day, time = halves(text, " ")
    day, time = halves(joined(day, literal("T"), time), "T")
    time, east = halves(halves(time, "Z")[0], "+")
    time, west = halves(time, "-")
    fraction = graph("Add", in_days(time), graph("Sub", in_days(west), in_days(east)))

    numbers = graph.cast(fields(day, "-", 3), np.int64)
    year, month, day = (graph("Gather", numbers, field, axis=1) for field in range(3))
    year = graph("Sub", year, graph.cast(graph("Less", month, 3), np.int64))
    whole = graph("Add", graph("Gather", [0, *_DAYS_FROM_MARCH], month), day)
    for period, extra in ((1, 365), (4, 1), (100, -1), (400, 1)):
        whole = graph("Add", whole, graph("Mul", graph("Div", year, period), extra))
    whole = graph.cast(graph("Sub", whole, 1 + _MARCH_OF_YEAR_0_TO_1970 + origin))
    return graph("Reshape", graph("Where", empty, np.nan, graph("Add", whole, fraction)), [-1, 1])
