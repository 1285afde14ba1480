"""From an estimator to LIBSVM's model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Matrix, dense
from widemargin.io.exported import first_index_of, listed_labels, refused_step, split_model
from widemargin.io.libsvm.model import KERNEL_CLASSES, LOSSES, LibsvmModel, write_model
from widemargin.io.origin import Origin, origin_of
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.streams import PathLike
from widemargin.models.calibration import Coupling
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import Highest, Sign


def save_libsvm(model: Any, path: PathLike) -> None:
    """Write a fitted model in LIBSVM's format, for its ``svm-predict`` and its libraries.

    Column ``j`` becomes the feature with index ``j + 1``. The file is replaced only once it is complete.

    Parameters
    ----------
    model : estimator
        A learner of this package, with one of LIBSVM's kernels. Classes must be whole numbers.
    path : str or path

    Raises
    ------
    ValueError
        If the format cannot express the model. The message says which part.
    """
    steps, learner, fitted = split_model(model)
    for step in steps:
        if not isinstance(step, Preprocessor) or not _passes_numbers_through(step):
            raise refused_step(step, "LIBSVM")
    write_model(to_libsvm(fitted, origin_of(learner), first_index_of(steps, learner)), path)


def _passes_numbers_through(step: Preprocessor) -> bool:
    return not step.vocabularies_ and all(
        part is None for part in (step.categories_, step.center_, step.scale_)
    )


def to_libsvm(fitted: Model, origin: Origin, first_index: int) -> LibsvmModel:
    """``first_index`` is the index of the model's first column."""
    if fitted.task == "regression" and len(fitted.intercepts) > 1:
        raise ValueError(
            f"A LIBSVM model has one target, and this one has {len(fitted.intercepts)}. "
            "Fit a model for each, or export to ONNX."
        )
    model = _of_functions(fitted, first_index)
    if not model.is_classifier:
        return replace(model, prob_a=origin.noise_scale, density_marks=origin.density_marks)

    labels, order = listed_labels(fitted, "LIBSVM")
    model, listed = replace(model, labels=labels), labels[order]
    if isinstance(fitted.rule, Sign):
        model = _of_two_classes(model)
    elif isinstance(fitted.rule, Highest):
        # Two equal scores become a pair's score of zero, which votes for the class that is listed later.
        model = _of_class_scores(model)
        listed = listed[np.isin(listed, model.labels)][::-1]
    if isinstance(fitted.calibration, Coupling):
        # A class that had no weight may have been left out, with its pairs.
        kept = np.isin(labels, model.labels)[class_pairs(len(labels))].all(axis=1)
        A, B = (np.asarray(part, np.float64)[kept] for part in (fitted.calibration.A, fitted.calibration.B))
        model = replace(model, prob_a=A, prob_b=B)
    return model.reordered(listed)


def _of_functions(fitted: Model, first_index: int) -> LibsvmModel:
    """The kernel, vectors and coefficients. A learner that LIBSVM lacks gets a type that predicts alike."""
    nearest = {"classification": "c_svc", "regression": "epsilon_svr", "novelty": "one_class"}[fitted.task]
    svm_type = next((name for name, loss in LOSSES.items() if loss == fitted.loss), nearest)
    functions, rho = fitted.functions, -fitted.intercepts
    if isinstance(functions, LinearFunctions):
        # Each function's one support vector is its w.
        return LibsvmModel(
            svm_type, "linear", _indexed(functions.weights, first_index), np.eye(len(rho)), rho
        )
    kernel, names = functions.kernel, {kind: name for name, kind in KERNEL_CLASSES.items()}
    table, settings = dense(functions.table), {}
    if kernel == "precomputed":
        name, vectors = kernel, sparse.csr_array(functions.support[:, None] + 1.0)
    elif type(kernel) in names:
        name, vectors, settings = names[type(kernel)], _indexed(functions.vectors, first_index), vars(kernel)
    else:
        raise ValueError(f"LIBSVM has no kernel like {kernel}. Export to ONNX instead.")
    counts = np.asarray(functions.counts if functions.in_pairs else (), np.int64)
    return LibsvmModel(svm_type, name, vectors, table, rho, counts=counts, **settings)


def _indexed(vectors: Matrix, first_index: int) -> Matrix:
    V: Matrix = sparse.csr_array(vectors, dtype=np.float64, copy=True)
    V.sum_duplicates()
    return sparse.csr_array(
        (V.data, V.indices + first_index, V.indptr), (V.shape[0], V.shape[1] + first_index)
    )


def _of_two_classes(model: LibsvmModel) -> LibsvmModel:
    """Here a positive score means the second class, and in LIBSVM the first."""
    second = model.coefficients[0] > 0
    order = np.argsort(second, kind="stable")
    return replace(
        model,
        vectors=model.vectors[order],
        coefficients=-model.coefficients[:, order],
        rho=-model.rho,
        counts=np.bincount(second, minlength=2),
    )


def _of_class_scores(model: LibsvmModel) -> LibsvmModel:
    """With ``f_i − f_j`` as each pair's score, the class with the highest score wins all its votes."""
    present = np.flatnonzero(np.isfinite(model.rho))
    k, rho = len(present), model.rho[present]
    members = [np.flatnonzero(model.coefficients[c]) for c in present]
    blocks = [
        np.outer(np.where(np.arange(k - 1) < i, -1.0, 1.0), model.coefficients[c, members[i]])
        for i, c in enumerate(present)
    ]
    first, second = np.triu_indices(k, 1)
    return replace(
        model,
        vectors=model.vectors[np.concatenate(members)],
        coefficients=np.hstack(blocks),
        rho=rho[first] - rho[second],
        labels=model.labels[present],
        counts=np.array([len(rows) for rows in members]),
    )
