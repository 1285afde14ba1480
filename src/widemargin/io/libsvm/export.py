"""From an estimator to LIBSVM's model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Matrix, dense
from widemargin.io.exported import first_index_of, listed_labels, scaling_of, split_model
from widemargin.io.libsvm.model import KERNEL_NAMES, LOSSES, LibsvmModel
from widemargin.io.libsvm.ranges import Ranges, format_ranges
from widemargin.io.streams import PathLike, atomic_write
from widemargin.kernels import Linear
from widemargin.models.calibration import Coupling
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import Highest, Sign


def save_libsvm(model: Any, path: PathLike, *, ranges: PathLike | None = None) -> None:
    """Write a fitted model in LIBSVM's format, for its ``svm-predict`` and its libraries.

    Column ``j`` becomes the feature with index ``j + 1``. The file is replaced only once it is complete.

    Parameters
    ----------
    model : estimator
        A learner of this package, with one of LIBSVM's kernels. Classes must be whole numbers.
    path : str or path
    ranges : str or path, optional
        Where to write the scaling that comes before the learner, as a range file for ``svm-scale -r``.

    Raises
    ------
    ValueError
        If the format cannot express the model. The message says which part.
    """
    steps, learner, fitted = split_model(model)
    scalers = [step for step in steps if any(part is not None for part in scaling_of(step, "LIBSVM"))]
    first_index = first_index_of(steps, learner)
    exported = _to_libsvm(fitted, learner, first_index)
    if len(scalers) > (ranges is not None):
        raise ValueError(
            f"The step {type(scalers[-1]).__name__} scales its input, which a LIBSVM model cannot do. Pass "
            "--ranges FILE, which holds one such step for svm-scale -r, or train with --no-scale."
        )
    if ranges is None:
        return exported.write(path)
    if not scalers:
        raise ValueError("The model has no scaling to write to --ranges.")
    # Mapping center ± scale to ±1 is the same as subtracting the one and dividing by the other.
    center, scale = scaling_of(scalers[0], "LIBSVM")
    indices = first_index + np.arange(scalers[0].n_features_in_)
    center, scale = np.zeros(len(indices)) if center is None else center, 1 if scale is None else scale
    # The two files belong together, so neither replaces an earlier one until both are written.
    with atomic_write(ranges) as output:
        output.write(format_ranges(Ranges((-1.0, 1.0), indices, center - scale, center + scale)))
        output.flush()
        exported.write(path)


def _to_libsvm(fitted: Model, learner: Any, first_index: int) -> LibsvmModel:
    """``first_index`` is the index of the model's first column."""
    if fitted.task == "regression" and len(fitted.intercepts) > 1:
        raise ValueError(
            f"A LIBSVM model has one target, and this one has {len(fitted.intercepts)}. "
            "Fit a model for each, or export to ONNX."
        )
    model = _of_functions(fitted, first_index)
    if not model.is_classifier:
        # Only a model that was loaded from a LIBSVM file has these.
        noise_scale, marks = (
            np.asarray(vars(learner).get(name, ())) for name in ("probA_", "density_marks_")
        )
        return replace(model, prob_a=noise_scale, density_marks=marks)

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
    nearest = "epsilon_insensitive" if fitted.task == "regression" else "hinge"
    loss, functions, rho = fitted.loss, fitted.functions, -fitted.intercepts
    loss = loss if loss in LOSSES.values() else nearest
    if isinstance(functions, LinearFunctions):
        # Each function's one support vector is its w.
        return LibsvmModel(loss, Linear(), _indexed(functions.weights, first_index), np.eye(len(rho)), rho)
    if (kernel := functions.kernel) == "precomputed":
        vectors = sparse.csr_array(functions.support[:, None] + 1.0)
    elif type(kernel) in KERNEL_NAMES:
        vectors = _indexed(functions.vectors, first_index)
    else:
        raise ValueError(f"LIBSVM has no kernel like {kernel}. Export to ONNX instead.")
    counts = np.asarray(functions.counts if functions.in_pairs else (), np.int64)
    return LibsvmModel(loss, kernel, vectors, dense(functions.table), rho, counts=counts)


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
