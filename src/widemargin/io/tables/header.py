"""Which of a table's first rows are titles, the header and data."""

import itertools
import re
from bisect import bisect
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from widemargin.io.tables import cells, orange

_Row = list[str]
# The chance that this many numbers in a row of data are in order is one in 20,000.
_FEWEST_ORDERED_NAMES = 8
_UNIT = re.compile(r"[$€£¥%]|\(\D+\)|\[\D+]")


@dataclass(frozen=True)
class Hints:
    """What the user or the model says of a table.

    ``names`` are expected in the header, ``values`` in the rows, and ``label`` is wanted. With ``every_row``
    a model is to answer each row, so whatever could be one is kept.
    """

    header: bool | None = None
    names: Collection[str] = ()
    values: Collection[str] = ()
    label: str = ""
    has_text: bool = False
    every_row: bool = False


class Head:
    """Tells titles, the header and data apart in the first rows, by comparing them with later ones.

    The header is on ``line``, or that is 0, and the rows begin on the line ``start``. The lines ``skipped``
    are no part of the table. ``kinds`` are what the header declares of some columns.
    """

    def __init__(self, sample: list[tuple[int, _Row]], hints: Hints, separator: str, where: str) -> None:
        """``sample`` is the first rows, with their lines. ``where`` starts a message about a line."""
        rows, self.lines = [row for _, row in sample], [line for line, _ in sample]
        if separator == " " and any(row[-1] for row in rows[len(rows) // 2 :]):
            # Only some lines end in a space, so it does not stand for an empty cell.
            rows = [row[:-1] if len(row) > 1 and not row[-1] else row for row in rows]
        self.rows, self.every_row = rows, hints.every_row
        self.known, self.values = set(map(cells.fold_name, hints.names)), set(hints.values)
        later = rows[len(rows) // 2 :]
        self.width = Counter(map(len, reversed(later))).most_common(1)[0][0]
        self.counts = [Counter(row[j] for row in rows if j < len(row)) for j in range(self.width)]
        self.numeric = []
        for j in range(self.width):
            filled = [row[j] for row in later[:20] if j < len(row) and not cells.is_gap(row[j])]
            if filled and 2 * sum(map(cells.is_number, filled)) >= len(filled):
                self.numeric.append(j)
        self.textual = sorted(set(range(self.width)) - set(self.numeric))

        lines, self.notes = self.lines, list[str]()
        below = dict(zip(lines, rows, strict=True)) if hints.header is not False and len(rows) > 2 else {}
        self.kinds = orange.kinds_in_rows(below.get(lines[0] + 1, []), below.get(lines[0] + 2, []))
        head, start = (0, bisect(lines, lines[0] + 2)) if self.kinds else self._split(hints.header)
        if hints.header is None and not self.kinds and self._is_doubtful(head, start):
            line = lines[start if head is None else head]
            raise ValueError(
                f"{where} {line}: this could be the header or a row of data. Pass --header or --no-header."
            )
        self.skipped = [lines[i] for i in range(start) if i != head]
        # An empty row belongs to the table if it follows the header, or if nothing is above it.
        if head is None:
            self.names, self.line, self.start = [""] * self.width, 0, lines[start] if start else 0
            return
        self.line, self.start = lines[head], lines[0] + 3 if self.kinds else lines[start - 1] + 1
        self.names = [rows[head][0].removeprefix("# "), *rows[head][1:]]
        # A separator that ends every line, or only the header, adds no column.
        while len(self.names) > self.width and not self.names[-1]:
            self.names.pop()
        if self._omits_first_name(self.names, start):
            self.names.insert(0, "")
            if start < len(lines) and rows[start][0] != "1":
                self.notes.append(f"The header on line {self.line} is one name short, so column 1 has none.")
        self.names, prefixed = orange.kinds_in_names(self.names, set(hints.names))
        self.kinds = {j: kind for j, kind in (prefixed | self.kinds).items() if j < len(self.names)}

    def _split(self, header: bool | None) -> tuple[int | None, int]:
        """The positions of the header, if there is one, and of the first row of data."""
        rows = self.rows
        first = next((i for i, row in enumerate(rows) if not self._is_title(row)), 0)
        # With no header to mark where the table starts, a row that could be data is data.
        top = next((i for i, row in enumerate(rows[:first]) if self._could_be_data(row)), first)
        if header is False:
            return None, top
        if first + 2 < len(rows) and self.lines[first + 1] > self.lines[first] + 1:
            # Whatever stands apart above a header is a title.
            below = rows[first + 1]
            first += self._is_header(below, True) and self._fitness(below) >= self._fitness(rows[first])
        start = first
        heads: list[int] = []
        while start < len(rows):
            if self._is_header(rows[start], not heads):
                heads.append(start)
            elif heads or not self._is_title(rows[start]):
                break
            start += 1
            if heads and not self.numeric:
                break
        if not heads:
            if top and self._omits_first_name(rows[top - 1], top) and not self._recurs(rows[top - 1]):
                words = all(cell and not cells.is_number(cell) for cell in rows[top - 1])
                if words and not rows[top - 1][0].startswith("#"):
                    return top - 1, top
            return (first, first + 1) if header else (None, top)
        # Of a row of group names, the header and a row of units, the header has the most distinct words.
        return max(heads, key=lambda i: (*self._fitness(rows[i]), i)), start

    def _is_doubtful(self, head: int | None, start: int) -> bool:
        """Whether the first row could as well be the header as data."""
        if head is not None:
            # No name and no number shows that it is a header, and a row of new categories looks the same.
            return self.every_row and not self.known and not self.numeric
        row = self.rows[start]
        recurring = [j for j in self.textual if 2 * len(self.counts[j]) < len(self.rows)]
        if len(self.rows) < 20 or not recurring or len(row) != self.width or (self.every_row and self.known):
            return False
        # It reads as data, but has the only words that do not recur in their columns.
        return all(
            [cell for cell, count in self.counts[j].items() if count == 1] == [row[j]]
            and not cells.is_gap(row[j])
            and row[j] not in self.values
            and [*map(cells.fold, self.counts[j])].count(cells.fold(row[j])) == 1
            for j in recurring
        )

    def _could_be_data(self, row: _Row) -> bool:
        if len(row) != self.width:
            return False
        numbers = [cells.is_number(row[j]) for j in self.numeric if not cells.is_gap(row[j])]
        return any(numbers) or (self.every_row and not numbers)

    def _omits_first_name(self, names: _Row, start: int) -> bool:
        """Whether the rows from ``start`` begin with names that the header has no cell for, as R writes."""
        rows = self.rows[start:]
        if not 1 < len(names) == self.width - 1:
            return False
        if all(row[0] == str(i) for i, row in enumerate(rows, 1)):
            return True
        if any(len(row) < self.width for row in rows) or not any(row[self.width - 1] for row in rows):
            return False
        if 0 not in self.numeric:
            return True
        # Two columns of digits could instead be one number, split at its decimal comma.
        digits = [all(row[j].lstrip("-").isdigit() for row in rows) for j in range(self.width)]
        distinct = len({row[0] for row in rows}) == len(rows) >= 20
        return digits[0] and (distinct or not any(map(all, itertools.pairwise(digits))))

    def _fitness(self, row: _Row) -> tuple[bool, int, int]:
        fits = len(row) <= self.width or not any(row[self.width :])
        return fits, self._named(row), len(set(row) - {""})

    def _named(self, row: _Row) -> int:
        return len(self.known & {cells.fold_name(cell) for cell in row})

    def _is_title(self, row: _Row) -> bool:
        """Whether a row is a line of prose, or a ``key, value`` pair, rather than a row of the table."""
        filled = [j for j, cell in enumerate(row) if cell]
        if filled and self._named(row) == len(filled) and not any(map(cells.is_number, row)):
            return False
        if len(row) != self.width and (len(row) == 1 or row[0].startswith(("#", "sep="))):
            return True
        if not filled or cells.is_number(row[filled[0]]) or self._recurs(row):
            return False
        if len(row) < self.width:
            return len(filled) <= 2 or 2 * len(filled) < self.width
        return 2 * len(filled) <= self.width and not (filled == [1] and self.width == 2)

    def _recurs(self, row: _Row) -> bool:
        """Whether at least half of a row's words, in the columns where words recur, occur again there."""
        words = [(j, row[j]) for j in self.textual if j < len(row) and not cells.is_gap(row[j])]
        again = sum(self.counts[j][word] > 1 or word in self.values for j, word in words)
        return again > 0 and 2 * again >= sum(len(self.counts[j]) < len(self.rows) / 2 for j, _ in words)

    def _is_header(self, row: _Row, first: bool) -> bool:
        filled = [row[j] for j in self.numeric if j < len(row) and not cells.is_gap(row[j])]
        words = sum(not cells.is_number(cell) for cell in filled)
        named = sum(cells.fold_name(cell) in self.known and not cells.is_number(cell) for cell in row)
        if (first and named and not self._recurs(row)) or self._named(row) > max(len(self.known) / 2, 2):
            return first or not self._recurs(row)
        if self.every_row and not first and self.values & {*row}:
            return False
        if not self.numeric:
            return not self._recurs(row)
        if words == len(filled):
            # A lone word where a number belongs could be a typo in the first row of data.
            is_name = words == 1 and first and not self._recurs(row)
            return words > 1 or is_name or any(map(_UNIT.fullmatch, filled))
        return first and (words > 1 or self._names_by_number(row))

    def _names_by_number(self, row: _Row) -> bool:
        """Whether a row numbers the columns, as pandas does for want of names, or lists wavelengths."""
        numbers = [cell for cell in row if cells.is_number(cell)]
        counting = any(numbers == [str(start + j) for j in range(len(numbers))] for start in (0, 1))
        if len(numbers) < _FEWEST_ORDERED_NAMES:
            fractions = sum(any("." in cell or "," in cell for cell in self.counts[j]) for j in self.numeric)
            return counting and len(numbers) >= 3 and fractions >= 2
        others = [other for other in self.rows[-5:] if other is not row]
        return counting or (
            not self.every_row and bool(others) and _are_ordered(row) and not any(map(_are_ordered, others))
        )


def _are_ordered(row: _Row) -> bool:
    """Whether a row's numbers only rise, or only fall."""
    values = (number[0] for cell in row if (number := cells.parse_number(cell.replace(",", "."), ".")))
    signs = ((a < b) - (a > b) for a, b in itertools.pairwise(values))
    first = next(signs, 0)
    return first != 0 and all(sign == first for sign in signs)
