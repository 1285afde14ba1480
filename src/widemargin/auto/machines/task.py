"""What an automatic learner is asked to learn, and within what limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from widemargin._arrays import Floats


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
