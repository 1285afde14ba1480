"""From an estimator to LIBSVM's model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from widemargin import kernels
from widemargin._arrays import Floats, Indices, Matrix
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.io.exported import ExportedModel, exported_model, split_model
from widemargin.io.libsvm.model import KERNEL_CLASSES, LibsvmModel, write_model
from widemargin.io.streams import PathLike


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
    steps, learner = split_model(model)
    first_index = getattr(learner, "first_index_", 1)
    for step in steps:
        parts = [getattr(step, name, True) for name in ("categories_", "center_", "scale_")]
        if any(part is not None for part in parts) or step.vocabularies_:
            raise ValueError(
                f"A LIBSVM model cannot hold the step {type(step).__name__}. "
                "Export the learner alone and prepare its input yourself, or export to ONNX."
            )
        first_index = (step.layout or {}).get("first_index", 1)
    write_model(from_estimator(learner, first_index), path)


def from_estimator(learner: Any, first_index: int) -> LibsvmModel:
    """``first_index`` is the index of the learner's first column."""
    exported = exported_model(learner)
    if is_regressor(learner) and len(exported.intercepts) > 1:
        raise ValueError(
            f"A LIBSVM model has one target, and this one has {len(exported.intercepts)}. "
            "Fit a model for each, or export to ONNX."
        )
    kernel_type, parameters = _kernel_fields(exported.kernel)
    nu = hasattr(learner, "nu")
    if is_classifier(learner):
        svm_type = "nu_svc" if nu else "c_svc"
    else:
        svm_type = ("nu_svr" if nu else "epsilon_svr") if is_regressor(learner) else "one_class"
    model = LibsvmModel(
        svm_type,
        kernel_type,
        _indexed(exported, first_index),
        exported.coefficients,
        -exported.intercepts,
        **parameters,
    )
    if not model.is_classifier:
        return replace(
            model, prob_a=_optional(learner, "probA_"), density_marks=_optional(learner, "density_marks_")
        )

    model = replace(model, labels=whole_labels(learner))
    # LIBSVM gives a score of zero to the later class. Where ties go to the first, the order is reversed.
    if exported.counts is not None:
        model, reverse = replace(model, counts=exported.counts), False
    elif len(exported.intercepts) == 1:
        model, reverse = _of_two_classes(model), not isinstance(learner, KernelClassifier)
    else:
        model, reverse = _of_class_scores(model), True
    model = replace(model, prob_a=_optional(learner, "probA_"), prob_b=_optional(learner, "probB_"))
    if not hasattr(learner, "label_order_"):
        return model.reordered(model.labels[::-1] if reverse else model.labels)
    # A LIBLINEAR model of many classes gives a tie to the first that it lists.
    return model.reordered(learner.label_order_[:: -1 if reverse and len(model.labels) > 2 else 1])


def _optional(learner: Any, name: str) -> Floats:
    return np.asarray(getattr(learner, name, ()), np.float64)


def _kernel_fields(kernel: kernels.Kernel | None) -> tuple[str, dict[str, Any]]:
    names = {kind: name for name, kind in KERNEL_CLASSES.items()}
    if kernel is None:
        return "precomputed", {}
    if type(kernel) not in names:
        raise ValueError(f"LIBSVM has no kernel like {kernel}. Export to ONNX instead.")
    return names[type(kernel)], dict(vars(kernel))


def _indexed(exported: ExportedModel, first_index: int) -> Matrix:
    if exported.kernel is None:
        return sparse.csr_array(exported.vectors + 1.0)
    V: Matrix = sparse.csr_array(exported.vectors, dtype=np.float64, copy=True)
    V.sum_duplicates()
    return sparse.csr_array(
        (V.data, V.indices + first_index, V.indptr), (V.shape[0], V.shape[1] + first_index)
    )


def whole_labels(learner: Any, library: str = "LIBSVM") -> Indices:
    if hasattr(learner, "multilabel_"):
        raise ValueError(f"{library} gives a row one label, and this model gives it many. Export to ONNX.")
    classes = learner.classes_
    for label in classes.tolist():
        if not isinstance(label, int | float) or label % 1 or not -(2**31) <= label < 2**31:
            raise ValueError(
                f"{library}'s labels are whole numbers of 32 bits, and this model has the class {label!r}. "
                "Train with numbers as labels, or export to ONNX."
            )
    return np.asarray(classes, np.int64)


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
