"""A batch of quadratic programs (QPs) over one set of points. Each is

    minimise ½ βᵀ(K + D)β − pᵀβ    subject to  lower ≤ β ≤ upper  and up to two fixed sums Σ s_i β_i.

The batch keeps the variables of all its QPs end to end, so that 100,000 small QPs cost no more
Python than one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices


def offsets_of(sizes: Any) -> Indices:
    """Where each of several runs begins when they are laid end to end, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.add.accumulate(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def runs(starts: Indices, sizes: Indices) -> Indices:
    """``start, start + 1, …, start + size − 1`` for each run, end to end."""
    ends = sizes.cumsum()
    return np.asarray(np.arange(ends[-1] if len(ends) else 0) + (starts - ends + sizes).repeat(sizes))


@dataclass(frozen=True, eq=False)
class Blocks:
    """Sets of points, such as the classes. QPs that have a block in common share its kernel values."""

    points: Indices
    offsets: Indices

    @staticmethod
    def single(points: Indices) -> "Blocks":
        return Blocks(points, np.array([0, len(points)]))


@dataclass(frozen=True, eq=False)
class Segments:
    """The point of each variable. QP ``j`` has the points of blocks ``members[j]`` in turn."""

    blocks: Blocks
    members: Indices
    offsets: Indices
    points: Indices

    @staticmethod
    def of(blocks: Blocks, members: Indices) -> "Segments":
        starts = blocks.offsets[members]
        sizes = blocks.offsets[members + 1] - starts
        points = blocks.points[runs(starts.ravel(), sizes.ravel())]
        return Segments(blocks, np.ascontiguousarray(members), offsets_of(sizes.sum(axis=1)), points)

    def repeated(self, copies: int) -> "Segments":
        members, sizes = np.tile(self.members, (copies, 1)), np.tile(self.sizes, copies)
        return Segments(self.blocks, members, offsets_of(sizes), np.tile(self.points, copies))

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def sizes(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def span(self, qp: int) -> slice:
        return slice(int(self.offsets[qp]), int(self.offsets[qp + 1]))

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each QP to one for each variable."""
        return values.repeat(self.sizes)

    def count(self, flags: NDArray[np.bool_]) -> Indices:
        """How many of each QP's variables are flagged."""
        return np.add.reduceat(flags, self.offsets[:-1], dtype=np.int64)

    def total(self, values: NDArray[Any], how: np.ufunc = np.add) -> NDArray[Any]:
        """From a value for each variable to their sum, or another reduction, for each QP."""
        return np.asarray(how.reduceat(values, self.offsets[:-1]))


@dataclass(frozen=True, eq=False)
class QPBatch:
    """The QPs' data. Arrays have one entry a variable.

    Attributes
    ----------
    linear, lower, upper
        ``p`` and the bounds. A variable with ``lower == upper`` takes no part, but its gradient is kept: that
        is how a held-out point gets its score.
    sums
        How many sums each QP fixes: 0, 1 or 2.
    diagonal
        ``D``, if it is not zero.
    group
        With two sums, the one (0 or 1) that each variable is in.
    signs
        The ``s_i = ±1`` of the sums, if they are not all 1.
    totals
        The values of the sums, of shape (QPs, 2), if they are not zero.
    homogeneous
        ``p = 0`` and only the direction of ``β`` matters, as in a hard margin. Tolerances are then relative
        to the objective.
    """

    segments: Segments
    linear: Floats
    lower: Floats
    upper: Floats
    sums: int
    diagonal: Floats | None = None
    group: NDArray[np.int8] | None = None
    signs: NDArray[np.int8] | None = None
    totals: Floats | None = None
    homogeneous: bool = False

    def arrays(self) -> dict[str, Any]:
        """The fields that have an entry for each variable, by name."""
        names = "linear", "lower", "upper", "diagonal", "group", "signs"
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def at(self, segments: Segments, variables: Indices) -> "QPBatch":
        """Some of the variables, as QPs on other segments."""
        arrays = {name: array[variables] for name, array in self.arrays().items()}
        return replace(self, segments=segments, **arrays)

    def diagonal_at(self, variables: Indices) -> Floats:
        return np.zeros(len(variables)) if self.diagonal is None else self.diagonal[variables]

    def sums_at(self, variables: Indices) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
        """The sum that each of these variables is in, and its sign there."""
        group = np.zeros(len(variables), np.int8) if self.group is None else self.group[variables]
        return group, np.ones(len(variables), np.int8) if self.signs is None else self.signs[variables]

    @cached_property
    def unbounded(self) -> bool:
        return bool(np.isinf(self.upper.max()))
