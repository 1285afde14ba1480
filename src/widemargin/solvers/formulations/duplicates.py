"""Equal rows of one class are one row with their weights added: the same problem, with fewer variables.

Afterwards that row's coefficient is split among them in turn, each up to its own bound. So there are as few
support vectors as the unmerged problem allows.
"""

from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.qps import runs
from widemargin.problems.reductions import Reduction
from widemargin.problems.solution import Entries

# With fewer rows, the whole fit takes less time than looking for copies would save.
_FEWEST_ROWS_TO_MERGE = 4096
# All the rows are searched for copies only if a sample shows this many equal pairs.
_LEAST_PAIRS_IN_SAMPLE = 4
# The sample has this many times √n rows, which is likely to show those pairs if a tenth of the rows are
# copies.
_SAMPLE_ROWS_PER_ROOT = 9


@dataclass(frozen=True, eq=False)
class Duplicates:
    """The points with weight, and for each the first that equals it and the weight of those before it.

    ``totals`` has the weight of all the copies at the first of them, and zero at the others.
    """

    reduction: Reduction
    points: Indices
    first: Indices
    before: Floats
    totals: Floats

    @staticmethod
    def find(reduction: Reduction, engine: Engine) -> "Duplicates | None":
        labels, weights = reduction.labels, reduction.weights
        if len(labels) < _FEWEST_ROWS_TO_MERGE:
            return None
        drawn = np.random.default_rng(0).integers(
            len(labels), size=_SAMPLE_ROWS_PER_ROOT * int(len(labels) ** 0.5)
        )
        drawn.sort()  # several times as fast as np.unique
        sample = drawn[np.diff(drawn, prepend=-1) > 0]
        found = engine.duplicates(sample, labels, weights)
        if found is None or np.count_nonzero(found[0] != np.arange(len(sample))) < _LEAST_PAIRS_IN_SAMPLE:
            return None
        points = np.flatnonzero(weights > 0)
        found = engine.duplicates(points, labels, weights)
        if found is None:
            return None
        first, before, totals = found
        first = first if len(points) == len(labels) else points[first]
        return Duplicates(reduction, points, first, before, totals)

    def merged(self) -> Reduction:
        weights, count = self.totals, len(self.reduction.weights)
        if len(weights) < count:
            weights = np.zeros(count)
            weights[self.points] = self.totals
        return replace(self.reduction, weights=weights)

    def copies(self, points: Indices) -> tuple[Indices, Indices]:
        """For some first points: how many rows each stands for, and those rows' places in the fields."""
        wanted = np.zeros(len(self.reduction.labels), dtype=bool)
        wanted[points] = True
        members = np.flatnonzero(wanted[self.first])
        members = members[np.argsort(self.first[members], kind="stable")]
        firsts, starts, sizes = np.unique(self.first[members], return_index=True, return_counts=True)
        group = np.empty(len(wanted), dtype=np.int64)
        group[firsts] = np.arange(len(firsts))
        group = group[points]
        return sizes[group], members[runs(starts[group], sizes[group])]

    def added_up(self, weights: Entries) -> Entries:
        """The same coefficients, each at the first copy of its point."""
        first = np.arange(len(self.reduction.labels))
        first[self.points] = self.first
        return weights._replace(points=first[weights.points])

    def unmerged(self, weights: Entries, C: float) -> Entries:
        """The coefficients of the merged problem, split among the original rows."""
        counts, members = self.copies(weights.points)
        points, before = self.points[members], self.before[members]
        own, total = self.reduction.weights[points], weights.values.repeat(counts)
        full = np.abs(total) >= C * (before + own)
        shares = np.where(full, C * own, np.minimum(np.abs(total) - C * before, C * own))
        kept = full | (shares > 1e-14 * np.abs(total))
        return Entries(weights.functions.repeat(counts)[kept], points[kept], np.copysign(shares, total)[kept])
