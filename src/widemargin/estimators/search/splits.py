"""The folds that a count stands for, and those that calibrate a model without crossing the user's split."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from widemargin._arrays import Indices

#: Each fold's training rows and held-out rows.
Splits = Sequence[tuple[Indices, Indices]]

# Stratifying takes half a millisecond a group. Beyond this many groups the classes even out by chance.
_MAX_STRATIFIED_GROUPS = 2000
# Fewer held-out rows than this share make a calibration noisy.
_LEAST_HELD_SHARE = 0.25
# These take every row to be independent of the others, as a calibration's own folds do.
SPLITTERS_OF_ROWS = (
    KFold,
    StratifiedKFold,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit,
    model_selection.LeaveOneOut,
)


@dataclass(frozen=True)
class EachRowOut(Splits):
    """The splits of leave-one-out. They are made on request, since together they take ``n²`` indices."""

    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, row: Any) -> Any:
        everyone = np.arange(self.n_rows)
        return np.delete(everyone, row), everyone[[row]]


def held_out_rows(splits: Splits) -> Indices:
    """Those of each fold in turn."""
    if isinstance(splits, EachRowOut):
        return np.arange(len(splits))
    return np.concatenate([np.arange(0), *(test for _, test in splits)])


def fold_sizes(splits: Splits) -> Indices:
    """How many rows each fold holds out."""
    sizes = [1] * len(splits) if isinstance(splits, EachRowOut) else [len(test) for _, test in splits]
    return np.array(sizes, dtype=np.int64)


def counted_splits(count: int, y: Any, stratified: bool, groups: Any, seed: int | None = None) -> Splits:
    """``count`` folds, or as many as the rows and ``groups`` allow. They are shuffled if there is a seed."""
    count = min(count, np.unique(y, return_counts=True)[1].max() if stratified else len(y))
    kind = StratifiedKFold if stratified else KFold
    if groups is not None:
        n_groups = len(np.unique(groups))
        count = min(count, n_groups)
        kind = StratifiedGroupKFold if stratified and n_groups <= _MAX_STRATIFIED_GROUPS else GroupKFold
    if count < 2:
        raise ValueError(
            f"There are too few {'rows' if groups is None else 'rows or groups'} to cross-validate "
            f"(n_samples={len(y)})."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        splits = kind(int(count), shuffle=seed is not None, random_state=seed).split(y, y, groups)
        return [(train, test) for train, test in splits if len(train) and len(test)]


def fold_numbers(splits: Splits, n_rows: int) -> Indices:
    """Each row's fold in a calibration, or −1 if it is never held out.

    Such a fold trains on all the other rows, so only splits that do so too become folds. Of other splits, the
    last few make one fold together. In a time series, that is the latest blocks.
    """
    numbers = np.full(n_rows, -1)
    for place, (train, test) in enumerate(reversed(splits)):
        if len(train) + len(test) == n_rows and (numbers[test] < 0).all():
            numbers[test] = place
        elif np.mean(numbers >= 0) < _LEAST_HELD_SHARE:
            numbers[test] = 0
    return numbers
