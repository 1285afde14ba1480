"""Which of a table's first rows are titles, the header and data."""

import itertools
from collections import Counter

from widemargin.io.tables import cells

_Row = list[str]


class Top:
    """Tells titles, the header and data apart in the first rows, by comparing them with later ones."""

    def __init__(self, rows: list[_Row], lines: list[int], names: set[str], values: set[str]) -> None:
        self.rows, self.lines, self.names, self.values = rows, lines, names, values
        later = rows[len(rows) // 2 :]
        self.width = Counter(map(len, reversed(later))).most_common(1)[0][0]
        self.counts = [Counter(row[j] for row in rows if j < len(row)) for j in range(self.width)]
        self.numeric = []
        for j in range(self.width):
            filled = [row[j] for row in later[:20] if j < len(row) and not cells.is_gap(row[j])]
            if filled and 2 * sum(map(cells.is_number, filled)) >= len(filled):
                self.numeric.append(j)
        self.textual = sorted(set(range(self.width)) - set(self.numeric))

    def split(self, header: bool | None) -> tuple[int | None, int]:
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
            if top and self.omits_first_name(rows[top - 1], top) and not self._recurs(rows[top - 1]):
                words = all(cell and not cells.is_number(cell) for cell in rows[top - 1])
                if words and not rows[top - 1][0].startswith("#"):
                    return top - 1, top
            return (first, first + 1) if header else (None, top)
        # Of a row of group names, the header and a row of units, the header has the most distinct words.
        return max(heads, key=lambda i: (*self._fitness(rows[i]), i)), start

    def is_doubtful(self, i: int) -> bool:
        """Whether a row that reads as data has the only words that do not recur in their columns."""
        if len(self.rows) < 20 or not self.textual or len(self.rows[i]) != self.width:
            return False
        lone = [[cell for cell, count in self.counts[j].items() if count == 1] for j in self.textual]
        spellings = [Counter(map(cells.fold, self.counts[j])) for j in self.textual]
        return all(
            found == [self.rows[i][j]]
            and not cells.is_gap(found[0])
            and found[0] not in self.values
            and spelt[cells.fold(found[0])] == 1
            for j, found, spelt in zip(self.textual, lone, spellings, strict=True)
        )

    def omits_first_name(self, names: _Row, start: int) -> bool:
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
        return len(self.names & {cells.fold_name(cell) for cell in row})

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

    def _could_be_data(self, row: _Row) -> bool:
        return len(row) == self.width and any(cells.is_number(row[j]) for j in self.numeric)

    def _recurs(self, row: _Row) -> bool:
        """Whether at least half of a row's words, in the columns where words recur, occur again there."""
        words = [(j, row[j]) for j in self.textual if j < len(row) and not cells.is_gap(row[j])]
        again = sum(self.counts[j][word] > 1 or word in self.values for j, word in words)
        return again > 0 and 2 * again >= sum(len(self.counts[j]) < len(self.rows) / 2 for j, _ in words)

    def _is_header(self, row: _Row, first: bool) -> bool:
        filled = [row[j] for j in self.numeric if j < len(row) and not cells.is_gap(row[j])]
        words = sum(not cells.is_number(cell) for cell in filled)
        named = sum(cells.fold_name(cell) in self.names and not cells.is_number(cell) for cell in row)
        if (first and named and not self._recurs(row)) or self._named(row) > max(len(self.names) / 2, 2):
            return first or not self._recurs(row)
        if not self.numeric:
            return not self._recurs(row)
        if words == len(filled):
            # A lone word where a number belongs could be a typo in the first row of data.
            return words > 1 or (words == 1 and first and not self._recurs(row))
        return first and (words > 1 or self._counts_columns(row))

    def _counts_columns(self, row: _Row) -> bool:
        """Whether a row numbers the columns, as pandas does for want of names."""
        numbers = [cell for cell in row if cells.is_number(cell)]
        counting = any(numbers == [str(start + j) for j in range(len(numbers))] for start in (0, 1))
        fractions = sum(any("." in cell or "," in cell for cell in self.counts[j]) for j in self.numeric)
        return counting and (len(numbers) >= 8 or (len(numbers) >= 3 and fractions >= 2))
