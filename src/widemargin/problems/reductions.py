"""From many classes to two-class problems: one against one, or one against all."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.programs import Blocks, Frame, offsets_of

# A variable takes about 60 bytes, so this bounds a batch at about 250 MB however many classes there are.
BATCH_VARIABLES = 4_000_000
# The score of a class that had no weight, where each class has its own.
NEVER = -1e30
# Votes for this many points are counted sooner than a loop over the classes starts.
_FEW_POINTS = 16


@lru_cache(maxsize=4)
def class_pairs(n_classes: int) -> Indices:
    """Each pair ``(i, j)`` with ``i < j``, in LIBSVM's order."""
    pairs = np.column_stack(np.triu_indices(n_classes, 1))
    pairs.flags.writeable = False
    return pairs


def pair_index(first: Indices, second: Indices, n_classes: int) -> Indices:
    return np.asarray(first * (2 * n_classes - first - 3) // 2 + second - 1)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of a reduction's problems, with the label ±1 of each variable."""

    problems: Indices
    frame: Frame
    y: Floats

    def only(self, chosen: Flags) -> "Batch":
        frame = Frame.of(self.frame.blocks, self.frame.members[chosen])
        return Batch(self.problems[chosen], frame, self.y[self.frame.spread(chosen)])


@dataclass(frozen=True, eq=False)
class Reduction:
    """``labels`` gives each point's class. Points and classes without weight are left out."""

    labels: Indices
    weights: Floats
    n_classes: int
    pairwise: bool

    @cached_property
    def _points(self) -> Indices:
        return np.flatnonzero(self.weights > 0)

    @cached_property
    def _counts(self) -> Indices:
        return np.bincount(self.labels[self._points], minlength=self.n_classes)

    @cached_property
    def present(self) -> Indices:
        return np.flatnonzero(self._counts)

    @cached_property
    def blocks(self) -> Blocks:
        """A block for each class, or one for all."""
        points = self._points
        if not self.pairwise:
            return Blocks.single(points)
        keys = self.labels[points].astype(np.uint16 if self.n_classes < 1 << 16 else np.int64)
        return Blocks(points[np.argsort(keys, kind="stable")], offsets_of(self._counts))

    @cached_property
    def sides(self) -> Indices:
        """The positive class of each problem, and for a pair the negative one too."""
        return self.present[class_pairs(len(self.present))] if self.pairwise else self.present[:, None]

    @property
    def slots(self) -> Indices:
        """Each problem's place among all that the classes would have, were none without weight."""
        if not self.pairwise:
            return self.present
        return pair_index(self.sides[:, 0], self.sides[:, 1], self.n_classes)

    def batches(self, copies: int = 1) -> Iterator[Batch]:
        """The problems, a bounded number of variables at a time, allowing for ``copies`` of each."""
        members = self.sides if self.pairwise else np.zeros_like(self.sides)
        ends = np.cumsum(np.diff(self.blocks.offsets)[members].sum(axis=1)) * copies
        first = 0
        while first < len(members):
            done = ends[first - 1] if first else 0
            problems = slice(first, max(first + 1, int(np.searchsorted(ends, done + BATCH_VARIABLES))))
            frame = Frame.of(self.blocks, members[problems])
            if self.pairwise:
                y = np.tile([1.0, -1.0], len(frame)).repeat(self._counts[members[problems]].ravel())
            else:
                y = np.where(self.labels[frame.points] == frame.spread(self.sides[problems, 0]), 1.0, -1.0)
            yield Batch(np.arange(len(members))[problems], frame, y)
            first = problems.stop


def votes(scores: Floats, n_classes: int) -> Indices:
    """Each class's wins, from a row of scores for each pair. As in LIBSVM, zero goes to the second class."""
    if (count := scores.shape[1]) <= _FEW_POINTS:
        pairs = class_pairs(n_classes) * count
        cells = np.where(scores > 0, pairs[:, :1], pairs[:, 1:]) + np.arange(count)
        return np.bincount(cells.ravel(), minlength=n_classes * count).reshape(n_classes, count)
    wins = np.zeros((n_classes, scores.shape[1]), dtype=np.int16 if n_classes < 1 << 15 else np.int64)
    first = 0
    for i in range(n_classes - 1):
        won = scores[first : first + n_classes - 1 - i] > 0
        wins[i] += won.sum(axis=0, dtype=wins.dtype)
        wins[i + 1 :] += ~won
        first += len(won)
    return wins


def votes_and_confidence(scores: Floats, n_classes: int) -> Floats:
    """scikit-learn's score for a class: its votes, plus its summed scores squeezed into (−⅓, ⅓) for ties."""
    confidence, first = np.zeros((n_classes, scores.shape[1])), 0
    for i in range(n_classes - 1):
        own = scores[first : first + n_classes - 1 - i]
        confidence[i] += own.sum(axis=0)
        confidence[i + 1 :] -= own
        first += len(own)
    return np.asarray(n_classes - 1 - votes(-scores, n_classes) + confidence / (3 * (np.abs(confidence) + 1)))
