"""A fitted model on rows that it was not trained on."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.auto.observer import Observer
from widemargin.auto.scorer import Predictions, Scorer
from widemargin.estimators.class_scores import class_scores
from widemargin.estimators.learner import model_of
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.estimators.threshold import keeping_threshold
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import counted, label_texts, listing
from widemargin.io.preprocessing import Preprocessor
from widemargin.kernels.functions import Kernel
from widemargin.models.expansion import KernelFunctions
from widemargin.native.deadline import check_deadline

# Rows are predicted this many at a time: enough for full speed, and few enough to show progress.
BATCH_ROWS = 20_000


def predictions(model: Any, rows: Dataset, scorer: Scorer, observer: Observer) -> Predictions:
    """The model's labels, and its scores if the scorer needs them."""
    labels, scores = [], []
    with observer.stage("Predicting") as advance, without_name_warnings():
        for start in range(0, count := rows.X.shape[0], BATCH_ROWS):
            check_deadline()
            labels.append(model.predict(X := rows.X[start : start + BATCH_ROWS]))
            scores += [class_scores(model, X)] if scorer.ranks else []
            advance((start + X.shape[0]) / count)
    return Predictions(rows.y, np.concatenate(labels), np.concatenate(scores) if scores else None)


def check_labels(data: Dataset, source: str, classes: Any, observer: Observer) -> None:
    """Refuse test data without labels, or with none of the ``classes``; mention labels that are new."""
    if data.y is None:
        raise ValueError(f"{source} has no labels. If they go by another name, give it with --label.")
    if data.y.ndim > 1:
        return
    if classes is None:
        if data.y.dtype.kind not in "biuf":
            raise ValueError(f"{source} has labels that are text, and a regressor needs numbers.")
        return
    texts = label_texts(data.y)
    unknown = ~np.isin(texts, label_texts(classes))
    found = listing(np.unique(texts[unknown]))
    if unknown.all():
        raise ValueError(
            f"{source} has the labels {found}, and the model's are {listing(label_texts(classes))}."
        )
    if unknown.any():
        observer.note(
            f"{source} has {counted(unknown.sum(), 'row')} with a label that training lacked: {found}."
        )


def with_unseen_features(model: Any, rows: Dataset) -> tuple[Any, Dataset]:
    """The model and the rows with columns for the features that training never saw.

    Those are zero in every support vector, so they change no dot product, but they do add to norms and
    distances, as in LIBSVM. A model that scales its input has no scale for them, and drops them as svm-scale
    does.
    """
    *steps, learner = fitted_steps_of(model)
    if rows._unseen is None or (inner := model_of(learner)) is None:
        return model, rows
    kernel = inner.functions.kernel if isinstance(inner.functions, KernelFunctions) else None
    unscaled = all(isinstance(step, Preprocessor) and step.scale_ is None for step in steps)
    if not (unscaled and isinstance(kernel, Kernel) and kernel._uses_norms):
        return model, rows
    learner = copy.copy(learner)
    learner.n_features_in_ += rows._unseen.shape[1]
    vectors: Any = sparse.csr_array(learner.support_vectors_, copy=True)
    vectors.resize((vectors.shape[0], learner.n_features_in_))
    learner.support_vectors_ = vectors
    X = sparse.hstack([rows.X, rows._unseen], format="csr")
    return keeping_threshold(model, learner), dataclasses.replace(rows, X=X)


@contextmanager
def without_name_warnings() -> Iterator[None]:
    """The reader has already matched the columns by name."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield
