"""From many classes to two-class problems: one against one, or one against all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.qps import Blocks, Segments, offsets_of
from widemargin.models.pairs import class_pairs, pair_index, table_rows
from widemargin.models.rules import NEVER

# A variable takes about 60 bytes, so this bounds a batch at about 250 MB however many classes there are.
BATCH_VARIABLES = 4_000_000
# A batch that is cut short is lost, so it has only this many problems for each second of the time limit.
_PROBLEMS_PER_SECOND = 512


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of a reduction's problems, with the label ±1 of each variable."""

    problems: Indices
    segments: Segments
    y: Floats

    def only(self, chosen: Flags) -> "Batch":
        segments = Segments.of(self.segments.blocks, self.segments.members[chosen])
        return Batch(self.problems[chosen], segments, self.y[self.segments.spread(chosen)])


@dataclass(frozen=True, eq=False)
class Reduction:
    """``labels`` gives each point's class. Points and classes without weight are left out."""

    labels: Indices
    weights: Floats
    n_classes: int
    pairwise: bool

    @cached_property
    def _points(self) -> Indices:
        return (self.weights > 0).nonzero()[0]

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.labels[self._points], minlength=self.n_classes)

    @cached_property
    def totals(self) -> Floats:
        """The weight of each class."""
        return np.asarray(np.bincount(self.labels, self.weights, self.n_classes), dtype=np.float64)

    @cached_property
    def present(self) -> Indices:
        return self.counts.nonzero()[0]

    @cached_property
    def blocks(self) -> Blocks:
        """A block for each class, or one for all."""
        points = self._points
        if not self.pairwise:
            return Blocks.single(points)
        keys = self.labels[points].astype(np.uint16 if self.n_classes < 1 << 16 else np.int64)
        return Blocks(points[keys.argsort(kind="stable")], offsets_of(self.counts))

    @cached_property
    def sides(self) -> Indices:
        """The positive class of each problem, and for a pair the negative one too."""
        if not self.pairwise:
            return self.present[:, None]
        pairs = class_pairs(len(self.present))
        return pairs if len(self.present) == self.n_classes else self.present[pairs]

    @cached_property
    def slots(self) -> Indices:
        """Each problem's place among all that the classes would have, were none without weight."""
        if not self.pairwise:
            return self.present
        if len(self.present) == self.n_classes:
            return np.arange(len(self.sides))
        return pair_index(self.sides[:, 0], self.sides[:, 1], self.n_classes)

    def table_rows(self, problems: Indices, points: Indices) -> Indices:
        """The row of a model's table that holds each point's coefficient in one of the problems."""
        sides = self.sides[problems]
        return table_rows(self.labels[points], sides[:, 0], sides[:, 1]) if self.pairwise else sides[:, 0]

    def batch_rows(self, batch: Batch) -> Indices:
        """`table_rows` for every variable of a batch."""
        sides = self.sides[batch.problems]
        if not self.pairwise:
            return batch.segments.spread(sides[:, 0])
        return table_rows(sides, sides[:, :1], sides[:, 1:]).repeat(self.counts[sides].ravel())

    def absent_scores(self) -> Floats:
        """For each slot, a constant function under which a class without weight always loses."""
        if not self.pairwise:
            return np.full(self.n_classes, NEVER)
        return np.where(self.counts[class_pairs(self.n_classes)[:, 0]] > 0, 1.0, -1.0)

    def largest_nu(self) -> float:
        """Above this, some pair's ν problem is infeasible."""
        totals = self.totals[self.present]
        return float(2 * totals.min() / (totals.min() + totals.max()))

    def heavier_sides(self, first: int) -> Floats:
        """For each problem from ``first`` on, 1 if its positive side has at least half the weight, or −1."""
        totals, sides = self.totals, self.sides[first:]
        own = totals[sides[:, 0]]
        return np.where(own >= (totals[sides[:, 1]] if self.pairwise else totals.sum() - own), 1.0, -1.0)

    def batches(self, copies: int = 1, seconds: float = math.inf) -> Iterator[Batch]:
        """The problems, a bounded number of variables at a time, allowing for ``copies`` of each.

        A fit that has only so many ``seconds`` also gets a bounded number of problems at a time.
        """
        members = self.sides if self.pairwise else np.zeros_like(self.sides)
        sizes = self.counts if self.pairwise else self.blocks.offsets[1:]
        first, at_most = 0, len(members) * len(self.labels) * copies
        most = int(min(_PROBLEMS_PER_SECOND * max(seconds, 1), BATCH_VARIABLES))
        while first < len(members):
            problems = slice(first, min(first + most, len(members)))
            if at_most >= BATCH_VARIABLES:
                ends = copies * sizes[members[problems]].sum(axis=1).cumsum()
                problems = slice(first, first + max(1, int(ends.searchsorted(BATCH_VARIABLES))))
            segments = Segments.of(self.blocks, members[problems])
            if self.pairwise:
                y = np.array([1.0, -1.0] * len(segments)).repeat(self.counts[members[problems]].ravel())
            else:
                y = np.where(
                    self.labels[segments.points] == segments.spread(self.sides[problems, 0]), 1.0, -1.0
                )
            yield Batch(np.arange(first, problems.stop), segments, y)
            first = problems.stop
