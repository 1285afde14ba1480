"""From an estimator to LIBSVM's model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Matrix, dense
from widemargin.io.libsvm.flattened import Flattened, first_index_of, listed_labels, scaling_of
from widemargin.io.libsvm.model import KERNEL_NAMES, LOSSES, LibsvmModel
from widemargin.io.libsvm.ranges import Ranges, format_ranges
from widemargin.io.sample_rows import sample_rows
from widemargin.io.streams import PathLike, atomic_write
from widemargin.kernels import Linear
from widemargin.models.calibration import SMALL_CLASS, Coupling, LibsvmCoupling
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import Highest, Sign, Votes


def save_libsvm(
    model: Any, path: PathLike, *, ranges: PathLike | None = None, labels_only: bool = False
) -> None:
    """Write a fitted model in LIBSVM's format, for its ``svm-predict`` and its libraries.

    Column ``j`` becomes the feature with index ``j + 1``. The file is replaced only once it is complete.

    Parameters
    ----------
    model : estimator
        A learner of this package, with one of LIBSVM's kernels. Classes must be whole numbers.
    path : str or path
    ranges : str or path, optional
        Where to write the scaling that comes before the learner, as a range file for ``svm-scale -r``.
    labels_only : bool, default=False
        Leave out the probabilities. Without this, a model is refused if the format cannot hold them.

    Raises
    ------
    ValueError
        If the file would not predict as the model does. The message says why.

    Notes
    -----
    Every learner but `LatentSVC` can be written. A model with one score for each class is written as pairs
    that vote for its highest score. The file is checked against the model, on rows like its own, before it is
    written.

    - The format has no place for preprocessing. With ``ranges``, the scaling of ``widemargin train``, a
      ``StandardScaler`` or a ``MaxAbsScaler`` goes into the range file. Any other step is refused.
    - With a linear kernel the file holds weights, and no training rows. Only a model that was loaded from a
      LIBSVM file keeps its vectors.
    - Probabilities of two classes, or a softmax, are kept for ``svm-predict -b 1``, and without ``-b 1`` the
      file gives the model's labels. Other probabilities of many classes are refused, since LIBSVM would
      couple them differently. After ``set_params(probability=False)`` such a model votes, and can be written.
    - A threshold goes into ``rho``. If the model also has probabilities, it needs ``labels_only=True``.
    - ``break_ties=True`` is refused, since LIBSVM gives a tie to the first class.
    """
    flat = Flattened.of(model, "LIBSVM", labels_only)
    steps, learner = flat.steps, flat.learner
    scalers = [step for step in steps if any(part is not None for part in scaling_of(step, "LIBSVM"))]
    first_index = first_index_of(steps, learner)
    exported = _to_libsvm(flat, first_index)
    if len(scalers) > (ranges is not None):
        raise ValueError(
            f"The step {type(scalers[-1]).__name__} scales its input, which a LIBSVM model cannot do. Pass "
            "--ranges FILE, which holds one such step for svm-scale -r, or train with --no-scale."
        )
    if ranges is not None and not scalers:
        raise ValueError("The model has no scaling to write to --ranges.")
    rows = points = sample_rows(model, keep_sparse=True)
    with warnings.catch_warnings(action="ignore"):  # about the names of the columns
        for step in scalers:
            points = step.transform(points)
    points = _indexed(points, 1 if exported.kernel == "precomputed" else first_index)
    flat.check(exported, rows, points, exported.is_classifier and len(exported.prob_a) > 0)
    if ranges is None:
        return exported.write(path)
    # Mapping center ± scale to ±1 is the same as subtracting the one and dividing by the other.
    center, scale = scaling_of(scalers[0], "LIBSVM")
    indices = first_index + np.arange(scalers[0].n_features_in_)
    center, scale = np.zeros(len(indices)) if center is None else center, 1 if scale is None else scale
    # The two files belong together, so neither replaces an earlier one until both are written.
    with atomic_write(ranges) as output:
        output.write(format_ranges(Ranges((-1.0, 1.0), indices, center - scale, center + scale)))
        output.flush()
        exported.write(path)


def _to_libsvm(flat: Flattened, first_index: int) -> LibsvmModel:
    """``first_index`` is the index of the model's first column."""
    fitted, learner = flat.model, flat.learner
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
    elif isinstance(fitted.functions, LinearFunctions):
        model = _of_pair_weights(model)
    if sigmoids := _sigmoids(flat):
        # A class that had no weight may have been left out, with its pairs.
        kept = np.isin(labels, model.labels)[class_pairs(len(labels))].all(axis=1)
        A, B = (np.asarray(part, np.float64)[kept] for part in sigmoids)
        model = replace(model, prob_a=A, prob_b=B)
    return model.reordered(listed)


def _sigmoids(flat: Flattened) -> tuple[Floats, Floats] | None:
    """Each pair's ``A`` and ``B``. Coupling the pairs of a softmax gives that softmax back."""
    calibration, rule = flat.model.calibration, flat.model.rule
    if isinstance(rule, Votes) and rule.break_ties and not flat.by_probability:
        raise ValueError(
            "This model breaks tied votes by its scores, and LIBSVM by the order of the classes. "
            "Export to ONNX, or use set_params(break_ties=False)."
        )
    if flat.odds:
        slope, offsets = flat.odds
        first, second = class_pairs(len(flat.model.classes)).T
        B = offsets if isinstance(rule, Sign) else offsets[second] - offsets[first]
        return np.full(len(B), -slope), B
    if isinstance(calibration, Coupling) and type(calibration) in (Coupling, LibsvmCoupling):
        # LIBSVM does not raise a small class that wins all its pairs.
        sizes = calibration.sizes if flat.by_probability and calibration.sizes is not None else np.empty(0)
        if not flat.labels_only and not ((sizes > 0) & (sizes < SMALL_CLASS)).any():
            return calibration.A, calibration.B
    flat.refuse_calibration()
    return None


def _of_functions(fitted: Model, first_index: int) -> LibsvmModel:
    """The kernel, vectors and coefficients. A learner that LIBSVM lacks gets a type that predicts alike."""
    nearest = "epsilon_insensitive" if fitted.task == "regression" else "hinge"
    loss, functions, rho = fitted.loss, fitted.functions, -fitted.intercepts
    loss = loss if loss in LOSSES.values() else nearest
    if isinstance(functions, LinearFunctions):
        # Each function's one support vector is its w. The table of pairs is left to `_of_pair_weights`.
        table = np.eye(0 if isinstance(fitted.rule, Votes) else len(rho))
        return LibsvmModel(loss, Linear(), _indexed(functions.weights, first_index), table, rho)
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


def _of_pair_weights(model: LibsvmModel) -> LibsvmModel:
    """From each pair's ``w``, which goes to the first of its classes.

    A vector has a coefficient against every other class. So a class that has more pairs than there are
    features takes the unit vectors instead, with the weights as their coefficients.
    """
    k, used = len(model.labels), np.unique(model.vectors.indices)
    units = sparse.csr_array(
        (np.ones(len(used)), used, np.arange(len(used) + 1)), (len(used), model.vectors.shape[1])
    )
    first, vectors, blocks = class_pairs(k)[:, 0], [], []
    for i in range(k):
        w = model.vectors[np.flatnonzero(first == i)]
        by_unit = w.shape[0] > len(used)
        vectors.append(units if by_unit else w)
        blocks.append(np.pad(dense(w[:, used]) if by_unit else np.eye(w.shape[0]), ((i, 0), (0, 0))))
    counts = np.array([part.shape[0] for part in vectors])
    return replace(
        model, vectors=sparse.vstack(vectors, "csr"), coefficients=np.hstack(blocks), counts=counts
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
