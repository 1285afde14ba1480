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
from widemargin.solvers.formulations.machines import Machines

# With fewer rows, the whole fit takes less time than looking for copies would save.
_FEWEST_ROWS = 4096
# Rows are searched if a sample shows this many pairs. Its size makes that likely when a tenth are copies.
_PAIRS_SEEN = 4
_SAMPLE_FACTOR = 9


@dataclass(frozen=True, eq=False)
class Duplicates:
    """The points with weight, and for each the first that equals it and the weight of those before it."""

    reduction: Reduction
    points: Indices
    first: Indices
    before: Floats

    @staticmethod
    def find(reduction: Reduction, engine: Engine) -> "Duplicates | None":
        labels, weights = reduction.labels, reduction.weights
        if len(labels) < _FEWEST_ROWS:
            return None
        drawn = np.random.default_rng(0).integers(len(labels), size=_SAMPLE_FACTOR * int(len(labels) ** 0.5))
        sample = np.unique(drawn)
        found = engine.duplicates(sample, labels, weights)
        if found is None or np.count_nonzero(found[0] != np.arange(len(sample))) < _PAIRS_SEEN:
            return None
        points = np.flatnonzero(weights > 0)
        found = engine.duplicates(points, labels, weights)
        return found and Duplicates(reduction, points, points[found[0]], found[1])

    def merged(self) -> Reduction:
        weights = self.reduction.weights
        totals = np.bincount(self.first, weights[self.points], len(weights))
        return replace(self.reduction, weights=np.asarray(totals, dtype=np.float64))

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

    def unmerged(self, machines: Machines, C: float) -> Machines:
        """The machines of the merged problem, with their coefficients split among the original rows."""
        counts, members = self.copies(machines.points)
        points, before = self.points[members], self.before[members]
        weights, total = self.reduction.weights[points], machines.coefficients.repeat(counts)
        full = np.abs(total) >= C * (before + weights)
        shares = np.where(full, C * weights, np.minimum(np.abs(total) - C * before, C * weights))
        kept = full | (shares > 1e-14 * np.abs(total))
        return replace(
            machines,
            functions=machines.functions.repeat(counts)[kept],
            points=points[kept],
            coefficients=np.copysign(shares, total)[kept],
        )
