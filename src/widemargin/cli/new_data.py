"""A fitted model on new data: the columns that it needs, and its predictions."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

import widemargin
from widemargin.cli.report import print_notes, progress
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.estimators.threshold import keeping_threshold
from widemargin.io.data import read_batches, read_data, unseen_note
from widemargin.io.dataset import Choices, Dataset

# Rows to a prediction, and to a step of the progress bar.
_BATCH = 20_000


def load_with_data(model: str, data: str, label: str | None, **reading: Any) -> tuple[Any, Dataset]:
    """A saved model, and the columns of a data file that it needs. ``reading`` is for `read_data`."""
    return with_unseen_features(*load_with_rows(model, data, label, **reading))


def load_with_rows(model: str, data: str, label: str | None, **reading: Any) -> tuple[Any, Dataset]:
    """The same, with the model just as it was saved, and without features that training never saw."""
    fitted = load_model(model, data)
    rows = read_data(data, label, model=fitted, **reading)
    print_notes(rows.notes)
    return fitted, rows


def load_model(model: str, data: str) -> Any:
    if model == data == "-":
        raise ValueError("Standard input can hold the model or the data, not both.")
    fitted = widemargin.load(model)
    if not hasattr(fitted, "predict") or hasattr(fitted, "locate"):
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
    if not type(first).__module__.startswith("sklearn."):
        return False
    by_name = hasattr(first, "transformers_") and hasattr(first, "feature_names_in_")
    has_text = any(known.dtype.kind in "OU" for known in getattr(first, "categories_", ()))
    return by_name or has_text or not hasattr(first, "n_features_in_")


def stream_rows(fitted: Any, data: str, choices: Choices) -> Iterator[tuple[Any, Dataset]]:
    """What `with_unseen_features` gives, for one batch of a file's rows after another."""
    unseen = 0
    for rows in read_batches(data, fitted, choices):
        if rows._unseen is None:
            print_notes(rows.notes)
        else:
            unseen += len(np.unique(rows._unseen.nonzero()[0]))
        widened, rows = with_unseen_features(fitted, rows)
        for start in range(0, rows.X.shape[0], _BATCH):
            kept = [(name, column[start : start + _BATCH]) for name, column in rows._kept]
            yield widened, Dataset(rows.X[start : start + _BATCH], None, _kept=kept)
    print_notes([unseen_note(unseen)] if unseen else [])


def with_unseen_features(model: Any, rows: Dataset) -> tuple[Any, Dataset]:
    """The model and the rows with columns for the features that training never saw.

    Those are zero in every support vector, so they change no dot product, but they do add to norms and
    distances, as in LIBSVM. A model that scales its input has no scale for them, and drops them as svm-scale
    does.
    """
    *steps, learner = fitted_steps_of(model)
    if (
        rows._unseen is None
        or not getattr(getattr(learner, "kernel_", None), "_uses_norms", False)
        or any(getattr(step, "scale_", True) is not None for step in steps)
    ):
        return model, rows
    learner = copy.copy(learner)
    learner.n_features_in_ += rows._unseen.shape[1]
    vectors: Any = sparse.csr_array(learner.support_vectors_, copy=True)
    vectors.resize((vectors.shape[0], learner.n_features_in_))
    learner.support_vectors_ = vectors
    X = sparse.hstack([rows.X, rows._unseen], format="csr")
    return keeping_threshold(model, learner), dataclasses.replace(rows, X=X)


def in_batches(method: Any, X: Any) -> Any:
    """``method(X)``, under a progress bar."""
    starts, parts = range(0, X.shape[0], _BATCH), []
    with progress("Predicting", len(starts)) as step, without_name_warnings():
        for start in starts:
            parts.append(method(X[start : start + _BATCH]))
            step()
    return np.concatenate(parts)


@contextmanager
def without_name_warnings() -> Iterator[None]:
    """The reader has already matched the columns by name."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield
