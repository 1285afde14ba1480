"""The folds of cross-validation: shuffled, by group, or in order of time."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from widemargin._arrays import Floats, Indices
from widemargin.auto.plan import DEFAULT_FOLDS, Plan
from widemargin.estimators.search.splits import EachRowOut, Splits, counted_splits, fold_numbers
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import counted, quote
from widemargin.io.tables import cells

# In order of time, the last of this many folds calibrates a model. It has the latest third of the rows.
_CALIBRATION_FOLDS_IN_ORDER = 2


class Splitter:
    """``group`` and ``time`` name columns of a table, which the reader sets aside from the features."""

    def __init__(self, plan: Plan, data: Dataset) -> None:
        self.each_alone, self.seed = plan.each_alone, plan.seed
        self.count = len(data.y) if self.each_alone else int(plan.folds or DEFAULT_FOLDS)
        self.group, self.time, self._y = plan.group, plan.time, data.y
        self._columns: dict[Any, Any] = data._aside

    def on(self, rows: Indices) -> "Splitter":
        """The same rules, for data that is just these rows."""
        part = copy(self)
        part._y, part._columns = self._y[rows], {name: column[rows] for name, column in self._columns.items()}
        return part

    def describe(self) -> str:
        """The words that follow "5 folds"."""
        rules = [f"by {quote(self.group)}"] if self.group else []
        rules += [f"in order of {quote(self.time)}"] if self.time else []
        return f" {' and '.join(rules)}".rstrip()

    def split(self, classifier: bool, count: int, copies: Indices | None = None) -> Splits:
        """A small data set gets fewer folds than ``count``. ``copies`` is `Study.copies`."""
        for name, column in self._columns.items():
            if np.array_equal(column, self._y):
                raise ValueError(f"Column {quote(name)} is the label, so it cannot also choose the folds.")
        if self.time is not None:
            return self._in_order(count)
        groups = None if self.group is None else self.groups()
        if self.each_alone:
            return (
                EachRowOut(count)
                if groups is None and count > 1
                else counted_splits(count, self._y, False, groups)
            )
        stratified = classifier and self._y.ndim == 1
        if copies is None:
            return counted_splits(count, self._y, stratified, groups, self.seed)
        y = self._y[np.unique(copies, return_index=True)[1]]
        held = (np.isin(copies, rows) for _, rows in counted_splits(count, y, stratified, None, self.seed))
        return [(np.flatnonzero(~flags), np.flatnonzero(flags)) for flags in held]

    def for_calibration(self) -> Indices | None:
        """Each row's fold in the calibration of a model of these rows. None if no column can divide them."""
        try:
            if self.time is None:
                return self.groups()
            return fold_numbers(self._in_order(_CALIBRATION_FOLDS_IN_ORDER), len(self._y))
        except ValueError:
            return None

    def groups(self) -> Indices:
        """Each row's group, numbered from 0. Empty cells make one group, since they may belong together."""
        column = self._columns[self.group]
        groups = np.unique(column.astype(str) if column.dtype == object else column, return_inverse=True)[1]
        if not groups.any():
            raise ValueError(f"--group needs two groups or more, and column {quote(self.group)} has one.")
        return groups

    def _times(self) -> Floats:
        times, where = (
            self._columns[self.time],
            f"--time needs numbers or dates, and column {quote(self.time)}",
        )
        if empty := cells.are_empty(times).sum():
            raise ValueError(f"{where} has {counted(empty, 'empty cell')}. Fill or remove those rows.")
        if times.dtype == object:
            raise ValueError(f"{where} is text, such as {quote(times[0])}. Write dates as 2024-12-31.")
        return np.asarray(times)

    def _in_order(self, count: int) -> Splits:
        """Each fold is predicted from all the rows before it. Rows of one moment stay together."""
        times = self._times()
        ordered, count = np.sort(times), min(count, len(times) - 1)
        blocks = TimeSeriesSplit(count).split(times) if count > 1 else ()
        starts = sorted({ordered[held_out[0]] for _, held_out in blocks} - {ordered[0]})
        groups, folds = None if self.group is None else self.groups(), []
        for start, end in zip(starts, [*starts[1:], np.inf], strict=False):
            before, during = times < start, (start <= times) & (times < end)
            if groups is not None:
                during &= ~np.isin(groups, groups[before])
            if during.any():
                folds.append((np.flatnonzero(before), np.flatnonzero(during)))
        if not starts:
            raise ValueError(f"Column {quote(self.time)} has too few different times for --time.")
        if not folds:
            raise ValueError(
                f"No group of {quote(self.group)} first appears in a later fold, so none can be held out. "
                "Pass only one of --group and --time."
            )
        return folds

    def leaks(self, test: Dataset) -> list[str]:
        """Notes on test rows that the folds would not have allowed, if the test data has their columns."""
        notes = []
        if self.group in test._aside:
            known, given = _texts(self._columns[self.group]), _texts(test._aside[self.group])
            if shared := np.isin(given, known).sum():
                notes.append(f"a {quote(self.group)} of the training data in {counted(shared, 'row')}")
        if self.time in test._aside and (times := test._aside[self.time]).dtype != object:
            early = (times <= self._times().max()).sum()
            if early:
                notes.append(
                    f"{counted(early, 'row')} no later than the training data's last {quote(self.time)}"
                )
        return [f"The test data has {note}, so its score may flatter the model." for note in notes]


def _texts(column: Any) -> Any:
    """The cells that are not empty, the same whether a file's column was read as numbers or as text."""
    return np.array([cells.fold(str(cell)) for cell in column[~cells.are_empty(column)]], dtype=str)
