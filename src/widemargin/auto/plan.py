"""What the user asks for, checked before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from time import perf_counter
from typing import Any

from widemargin.auto.learners import find_learner
from widemargin.auto.metrics import find_metric

DEFAULT_FOLDS = 5


@dataclass(kw_only=True)
class Plan:
    """The arguments of `widemargin.train`. The time limit counts from when this is made."""

    label: str | int | None = None
    learner: str | None = None
    #: Whether the label is a quantity even if it looks like classes, where no learner is named.
    regression: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    test: Any = None
    tune: bool = False
    threshold: float | str | None = None
    scoring: str | None = None
    positive: Any = None
    folds: int | str | None = None
    permutations: int = 0
    group: str | None = None
    time: str | None = None
    scale: bool | None = None
    max_time: float | None = None
    seed: int = 0
    reading: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.started = perf_counter()
        self.entry = None if self.learner is None else find_learner(self.learner)
        self.metric = find_metric(self.scoring)
        self.novelty = self.entry is not None and self.entry.task == "novelty"
        #: The columns that choose the folds, which the reader sets aside from the features.
        self.fold_columns = [column for column in (self.group, self.time) if column is not None]
        needs_folds = self.tune or self.threshold == "tune"
        #: Whether each row, or each group, is a fold of its own.
        self.each_alone = self.folds == "loo"
        counted = isinstance(self.folds, Integral) and (
            int(self.folds) >= 2 or not (self.folds or needs_folds)
        )
        if not (self.folds is None or self.each_alone or counted):
            raise ValueError("Cross-validation needs --folds of at least 2, or loo.")
        if self.permutations < 0 or (self.permutations and (self.folds == 0 or self.novelty)):
            raise ValueError("--permutations takes a count, and needs labels and cross-validation.")
        if self.each_alone or self.permutations:
            flag = "--permutations" if self.permutations else "--folds loo"
            if needs_folds:
                raise ValueError(f"{flag} scores one setting. Give that, in place of tuning it.")
            if self.time is not None:
                raise ValueError(f"{flag} takes the rows to be in no order, so it cannot go with --time.")
        if self.max_time is not None and not self.max_time >= 0:
            raise ValueError(f"--max-time must be a number of seconds, not {self.max_time:g}.")
        if self.entry and self.entry.automatic and (self.tune or self.scale is not None):
            raise ValueError(
                f"{self.entry.command} chooses its own settings and scales, so it takes no --tune, --scale "
                "or --no-scale."
            )
        if self.novelty and (self.tune or self.folds):
            raise ValueError("one-class learns without labels, so it cannot be tuned or cross-validated.")
        if self.novelty and self.threshold is not None:
            raise ValueError("one-class takes no --threshold. --nu sets its share of outliers.")
        if self.novelty and self.scoring and self.test is None:
            raise ValueError("one-class is not cross-validated, so --scoring needs --test DATA.")

    @property
    def cross_validates(self) -> bool:
        """Unless folds are asked for, test data takes their place."""
        by_default = self.folds is None and self.test is None and not self.novelty
        return bool(self.folds or self.permutations) or self.threshold == "tune" or by_default
