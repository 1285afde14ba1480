"""What an automatic learner is asked to learn, and within what limits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.io.row_weights import drawn_by_weight


@dataclass(frozen=True)
class Task:
    """The rows that have weight, of which a typical one has 1. ``y`` has codes of classes if ``classify``."""

    y: Any
    weights: Floats
    classify: bool
    class_weight: dict[int, float] | None
    seed: int
    n_jobs: int | None
    seconds_left: Callable[[], float]
    report: Callable[[float], object]

    @property
    def n_classes(self) -> int:
        """Zero for quantities."""
        return int(self.y.max()) + 1 if self.classify else 0

    @cached_property
    def row_weights(self) -> Floats:
        """The weights, times those of the rows' classes."""
        return self.weights * (np.array([*self.class_weight.values()])[self.y] if self.class_weight else 1)

    @cached_property
    def drawn(self) -> Indices:
        """Rows that stand for the weighted ones and count alike, so a light row is there only by chance."""
        return self.with_every_class(drawn_by_weight(self.weights, self.seed))

    def with_every_class(self, chosen: Flags) -> Indices:
        """The ``chosen`` rows, and the first row of each class that they lack."""
        firsts = np.unique(self.y, return_index=True)[1] if self.classify else np.empty(0, dtype=np.int64)
        return np.union1d(np.flatnonzero(chosen), firsts[~np.isin(self.y[firsts], self.y[chosen])])

    def of_drawn(self, rows: Any) -> Any:
        """The `drawn` rows of a matrix, which is not copied if they are all of it."""
        return rows if len(self.drawn) == len(self.y) else rows[self.drawn]
