"""A fitted model on new data: the columns that it needs, and its predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

import widemargin
from widemargin.auto.new_rows import BATCH_ROWS, with_unseen_features
from widemargin.cli.report import print_notes
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.io.data import read_batches, read_data, unseen_note
from widemargin.io.dataset import Choices, Dataset, InputSchema
from widemargin.registry import entry_of


def load_with_rows(model: str, data: str, label: str | None, reading: dict[str, Any]) -> tuple[Any, Dataset]:
    """A saved model, and the columns of a data file that it needs. ``reading`` is for `read_data`."""
    fitted = load_model(model, data)
    rows = read_data(data, label, model=fitted, **reading)
    print_notes(rows.notes)
    return fitted, rows


def load_model(model: str, data: str) -> Any:
    if model == data == "-":
        raise ValueError("Standard input can hold the model or the data, not both.")
    fitted = widemargin.load(model)
    entry = entry_of(fitted_steps_of(fitted)[-1])
    if get_tags(fitted).estimator_type in (None, "transformer") or (entry and entry.takes_bags):
        name = type(fitted).__name__
        raise ValueError(f"{model} holds a {name}, which does not predict from rows of a file.")
    if _needs_python(first := fitted_steps_of(fitted)[0]):
        raise ValueError(
            f"{model} starts with scikit-learn's {type(first).__name__}, which takes text or a data frame. "
            "Use it from Python, with widemargin.load."
        )
    return fitted


def _needs_python(first: Any) -> bool:
    """The reader gives scikit-learn's steps a matrix of numbers."""
    # By name, since importing sklearn.compose would add a tenth of a second to every prediction.
    if type(first).__name__ == "ColumnTransformer":
        return "names" in InputSchema.of(first).layout
    if isinstance(first, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return any(known.dtype.kind in "OU" for known in first.categories_)
    return not get_tags(first).input_tags.two_d_array


def stream_rows(fitted: Any, data: str, choices: Choices) -> Iterator[tuple[Any, Dataset]]:
    """What `with_unseen_features` gives, for one batch of a file's rows after another."""
    unseen = 0
    for rows in read_batches(data, fitted, choices):
        if rows._unseen is None:
            print_notes(rows.notes)
        else:
            unseen += len(np.unique(rows._unseen.nonzero()[0]))
        widened, rows = with_unseen_features(fitted, rows)
        for start in range(0, rows.X.shape[0], BATCH_ROWS):
            kept = [(name, column[start : start + BATCH_ROWS]) for name, column in rows._kept]
            yield widened, Dataset(rows.X[start : start + BATCH_ROWS], None, _kept=kept)
    print_notes([unseen_note(unseen)] if unseen else [])
