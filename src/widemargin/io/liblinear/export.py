"""From an estimator to LIBLINEAR's model."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from widemargin._arrays import Floats, Matrix, dense
from widemargin.estimators.linear.smooth import LogisticClassifier
from widemargin.io.exported import exported_model, split_model
from widemargin.io.liblinear.model import SOLVERS, SOLVERS_BY_NAME, LiblinearModel, Solver, write_model
from widemargin.io.libsvm.export import whole_labels
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.streams import PathLike
from widemargin.kernels import Linear
from widemargin.models.expansion import linear_weights


def save_liblinear(model: Any, path: PathLike) -> None:
    """Write a fitted linear model in LIBLINEAR's format, for its ``predict`` and its libraries.

    Column ``j`` becomes the feature with index ``j + 1``. The file is replaced only once it is complete.

    Parameters
    ----------
    model : estimator
        A linear learner of this package, or a kernel one with the linear kernel. Classes must be whole
        numbers. A `Preprocessor`, ``StandardScaler`` or ``MaxAbsScaler`` goes into the weights.
    path : str or path

    Raises
    ------
    ValueError
        If the format cannot express the model. The message says which part.
    """
    steps, learner = split_model(model)
    coef, intercept = _linear_functions(learner)
    for step in reversed(steps):
        center, scale = _scaling(step)
        if scale is not None:
            coef = coef @ sparse.diags_array(1 / scale)
        if center is not None:
            intercept = intercept - coef @ center
    solver, labels = _solver(learner), np.empty(0, np.int64)
    if solver.is_classifier:
        labels, coef, intercept = _in_file_order(learner, solver, coef, intercept)
    _warn_of_losses(steps, learner, solver)
    if solver.loss == "one_class":
        write_model(LiblinearModel(solver, coef, -1.0, np.zeros(1), rho=-float(intercept[0])), path)
    else:
        write_model(LiblinearModel(solver, coef, 1.0 if intercept.any() else -1.0, intercept, labels), path)


def _linear_functions(learner: Any) -> tuple[Matrix, Floats]:
    exported, name = exported_model(learner), type(learner).__name__
    if not isinstance(exported.kernel, Linear):
        kernel = exported.kernel or "precomputed"
        raise ValueError(
            f"A LIBLINEAR model is linear, and this {name}'s kernel is {kernel}. Export to LIBSVM."
        )
    if exported.counts is not None:
        raise ValueError(
            f"LIBLINEAR has one function a class, and this {name} votes in pairs. Export to LIBSVM."
        )
    if not is_classifier(learner) and len(exported.intercepts) > 1:
        raise ValueError(f"A LIBLINEAR model has one target, and this {name} has several.")
    if not hasattr(learner, "dual_coef_"):
        return exported.vectors, exported.intercepts
    return linear_weights(exported.coefficients, exported.vectors), exported.intercepts


def _scaling(step: Any) -> tuple[Floats | None, Floats | None]:
    """What the step subtracts, and what it then divides by."""
    if type(step) is StandardScaler:
        return step.mean_ if step.with_mean else None, step.scale_
    if type(step) is MaxAbsScaler:
        return None, step.scale_
    if not isinstance(step, Preprocessor):
        raise ValueError(
            f"A LIBLINEAR model cannot hold the step {type(step).__name__}. "
            "Export the learner alone and prepare its input yourself, or export to ONNX."
        )
    if step.categories_ or step.vocabularies_:
        raise ValueError("The model has columns of categories or text, and LIBLINEAR takes only numbers.")
    return step.center_, step.scale_


def _solver(learner: Any) -> Solver:
    """The one with the learner's loss. A learner that LIBLINEAR lacks gets one that predicts alike."""
    if hasattr(learner, "solver_type_"):
        return SOLVERS_BY_NAME[learner.solver_type_]
    if is_regressor(learner):
        return SOLVERS[12 if getattr(learner, "loss", "").startswith("squared") else 13]
    if not is_classifier(learner):
        return SOLVERS[21]
    l1 = getattr(learner, "penalty", "l2") == "l1"
    if isinstance(learner, LogisticClassifier):
        return SOLVERS[6 if l1 else 0]
    if getattr(learner, "multi_class", "") == "crammer_singer":
        return SOLVERS[4]
    return SOLVERS[5 if l1 else 1 if getattr(learner, "loss", "") == "squared_hinge" else 3]


def _in_file_order(
    learner: Any, solver: Solver, coef: Matrix, intercept: Floats
) -> tuple[Any, Matrix, Floats]:
    """The labels and their functions. The order makes LIBLINEAR decide ties as the learner does."""
    classes = whole_labels(learner, "LIBLINEAR")
    if len(present := np.flatnonzero(np.isfinite(intercept))) < len(intercept):
        # A class without weight never wins, and is left out.
        classes, coef, intercept = classes[present], dense(coef[present]), intercept[present]
        if len(classes) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    labels = getattr(learner, "label_order_", classes[::-1] if len(classes) == 2 else classes)
    order = np.searchsorted(classes, labels)
    if len(classes) > 2:
        return labels, coef[order], intercept[order]
    signs = np.array([0.5, -0.5] if solver.loss == "crammer_singer" else [1.0]) * (1 if order[0] else -1)
    return labels, sparse.csr_array(signs[:, None]) @ coef, signs * intercept


def _warn_of_losses(steps: list[Any], learner: Any, solver: Solver) -> None:
    """Of what the file cannot say."""
    layouts = [getattr(step, "layout", None) or {} for step in steps]
    if any(layout.get("first_index") == 0 for layout in layouts) or getattr(learner, "first_index_", 1) == 0:
        message = "The model was trained on indices from 0, and LIBLINEAR's start at 1. Add 1 to each index."
        warnings.warn(message, stacklevel=3)
    softmax = solver.loss == "logistic" and len(learner.classes_) > 2 and not hasattr(learner, "solver_type_")
    if softmax or getattr(learner, "probability", False):
        message = "LIBLINEAR's format keeps this model's scores, but not its probabilities."
        warnings.warn(message, stacklevel=3)
