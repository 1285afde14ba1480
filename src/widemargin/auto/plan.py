"""What the user asks for, checked before any data is read."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from widemargin.auto.metrics import Metric
from widemargin.registry import Entry

DEFAULT_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The arguments of `widemargin.train`. The time limit counts from when this is made."""

    label: str | int | None
    scoring: Metric | None
    positive: Any
    folds: int | None
    group: str | None
    time: str | None
    scale: bool | None
    max_time: float | None
    seed: int
    settings: dict[str, Any]
    reading: dict[str, Any]
    learner: Entry | None = None
    test: Any = None
    tune: bool = False
    threshold: float | str | None = None
    started: float = field(default_factory=perf_counter)

    def __post_init__(self) -> None:
        needs_folds = self.tune or self.threshold == "tune"
        if self.folds is not None and self.folds < 2 and (self.folds != 0 or needs_folds):
            raise ValueError("Cross-validation needs --folds of at least 2.")
        if self.max_time is not None and not self.max_time >= 0:
            raise ValueError(f"--max-time must be a number of seconds, not {self.max_time:g}.")
        if self.novelty and (self.tune or self.folds):
            raise ValueError("one-class learns without labels, so it cannot be tuned or cross-validated.")
        if self.novelty and self.threshold is not None:
            raise ValueError("one-class takes no --threshold. --nu sets its share of outliers.")
        if self.novelty and self.scoring and self.test is None:
            raise ValueError("one-class is not cross-validated, so --scoring needs --test DATA.")

    @property
    def novelty(self) -> bool:
        return self.learner is not None and self.learner.task == "novelty"

    @property
    def cross_validates(self) -> bool:
        """Unless folds are asked for, test data takes their place."""
        by_default = self.folds is None and self.test is None and not self.novelty
        return bool(self.folds) or self.threshold == "tune" or by_default

    @property
    def fold_columns(self) -> list[str]:
        """The columns that choose the folds, which the reader sets aside from the features."""
        return [column for column in (self.group, self.time) if column is not None]
