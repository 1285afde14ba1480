"""From an estimator to LIBLINEAR's model."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.io.exported import first_index_of, listed_labels, scaling_of, split_model
from widemargin.io.liblinear.model import SOLVERS, SOLVERS_BY_NAME, LiblinearModel, Solver
from widemargin.io.streams import PathLike
from widemargin.kernels import Linear
from widemargin.models.calibration import Softmax
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model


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
    steps, learner, fitted = split_model(model)
    coef, intercept = _weights(fitted, type(learner).__name__), fitted.intercepts
    for step in reversed(steps):
        center, scale = scaling_of(step, "LIBLINEAR")
        if scale is not None:
            coef = coef @ sparse.diags_array(1 / scale)
        if center is not None:
            intercept = intercept - coef @ center
    solver, labels = _solver(fitted, learner), np.empty(0, np.int64)
    if solver.is_classifier:
        labels, coef, intercept = _in_file_order(fitted, solver, coef, intercept)
    _warn_of_losses(fitted, first_index_of(steps, learner))
    if solver.loss == "one_class":
        LiblinearModel(solver, coef, -1.0, np.zeros(1), rho=-float(intercept[0])).write(path)
    else:
        LiblinearModel(solver, coef, 1.0 if intercept.any() else -1.0, intercept, labels).write(path)


def _weights(fitted: Model, name: str) -> Matrix:
    functions = fitted.functions
    if isinstance(functions, LinearFunctions):
        return functions.weights
    if not isinstance(functions.kernel, Linear):
        raise ValueError(
            f"A LIBLINEAR model is linear, and this {name}'s kernel is {functions.kernel}. Export to LIBSVM."
        )
    if functions.in_pairs:
        raise ValueError(
            f"LIBLINEAR has one function a class, and this {name} votes in pairs. Export to LIBSVM."
        )
    if fitted.task == "regression" and functions.count > 1:
        raise ValueError(f"A LIBLINEAR model has one target, and this {name} has several.")
    return functions.weights()


def _solver(fitted: Model, learner: Any) -> Solver:
    """The one with the learner's loss. A learner that LIBLINEAR lacks gets one that predicts alike."""
    if name := getattr(learner, "solver_type_", None):
        return SOLVERS_BY_NAME[name]
    if fitted.task != "classification":
        return SOLVERS[21 if fitted.task == "novelty" else 12 if fitted.loss.startswith("squared") else 13]
    # These two arguments shape only the fit, so the model does not record them.
    arguments = learner.get_params(deep=False)
    l1 = arguments.get("penalty") == "l1"
    if fitted.loss == "logistic":
        return SOLVERS[6 if l1 else 0]
    if arguments.get("multi_class") == "crammer_singer":
        return SOLVERS[4]
    return SOLVERS[5 if l1 else 1 if fitted.loss == "squared_hinge" else 3]


def _in_file_order(
    fitted: Model, solver: Solver, coef: Matrix, intercept: Floats
) -> tuple[Indices, Matrix, Floats]:
    """The labels and their functions. The order makes LIBLINEAR decide ties as the model does."""
    labels, order = listed_labels(fitted, "LIBLINEAR")
    if len(order) > 2:
        # A class without weight never wins, and is left out.
        order = order[np.isfinite(intercept[order])]
        if len(order) > 2:
            return labels[order], coef[order], intercept[order]
        coef, intercept = np.diff(dense(coef[order]), axis=0), np.diff(intercept[order])
        labels, order = labels[order], np.array([1, 0])
    signs = np.array([0.5, -0.5] if solver.loss == "crammer_singer" else [1.0]) * (1 if order[0] else -1)
    return labels[order], sparse.csr_array(signs[:, None]) @ coef, signs * intercept


def _warn_of_losses(fitted: Model, first_index: int) -> None:
    """Warn of what the file cannot say."""
    if first_index == 0:
        message = "The model was trained on indices from 0, and LIBLINEAR's start at 1. Add 1 to each index."
        warnings.warn(message, stacklevel=3)
    calibration = fitted.calibration
    is_kept = isinstance(calibration, Softmax) and (calibration.each_alone or len(fitted.classes) == 2)
    if calibration and not is_kept:
        message = "LIBLINEAR's format keeps this model's scores, but not its probabilities."
        warnings.warn(message, stacklevel=3)
