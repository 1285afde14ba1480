"""From an estimator to LIBLINEAR's model."""

from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.io.liblinear.model import SOLVERS, SOLVERS_BY_NAME, LiblinearModel, Solver
from widemargin.io.libsvm.flattened import (
    Flattened,
    first_index_of,
    listed_labels,
    loses_probabilities,
    scaling_of,
)
from widemargin.io.sample_rows import sample_rows
from widemargin.io.streams import PathLike
from widemargin.models.calibration import Softmax
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.rules import Votes

# LIBLINEAR divides each class's logistic function by their sum. Far below zero that function is the
# exponential, so lowering every score by this much gives the softmax, for scores within ±280.
_SOFTMAX_SHIFT = 300.0


def save_liblinear(model: Any, path: PathLike, *, labels_only: bool = False) -> None:
    """Write a fitted linear model in LIBLINEAR's format, for its ``predict`` and its libraries.

    Column ``j`` becomes the feature with index ``j + 1``. The file is replaced only once it is complete.

    Parameters
    ----------
    model : estimator
        A linear learner of this package, or a kernel one with the linear kernel. Classes must be whole
        numbers. A `Preprocessor`, ``StandardScaler`` or ``MaxAbsScaler`` goes into the weights.
    path : str or path
    labels_only : bool, default=False
        Leave out the probabilities. Without this, a model is refused if the format cannot hold them.

    Raises
    ------
    ValueError
        If the file would not predict as the model does. The message says why.

    Notes
    -----
    An intercept becomes the weight of a bias feature of 1. Any scaling goes into the weights, so the file
    takes unscaled rows. The file is checked against the model, on rows like its own, before it is written.

    Probabilities of two classes, or a softmax, are written as a logistic model whose ``-b 1`` gives them. Its
    scores are then log odds. With more than two classes each is lowered by 300, which makes LIBLINEAR's
    formula a softmax. Other probabilities are refused, and so are those beside a threshold or of
    ``calibration="base_rate"``. Where the labels do not depend on them, ``labels_only=True`` writes a model
    without them.

    The format also cannot hold columns of categories or text, a scaler that clips, indices from 0, several
    labels or targets for a row, or an `SVC` whose classes vote in pairs.
    """
    flat = Flattened.of(model, "LIBLINEAR", labels_only)
    steps, learner, fitted = flat.steps, flat.learner, flat.model
    coef, intercept = _weights(fitted, type(learner).__name__), fitted.intercepts
    if first_index_of(steps, learner) == 0:
        raise ValueError(
            "The model was trained on indices from 0, and LIBLINEAR's start at 1. Add 1 to each index and "
            "train again, or export to LIBSVM."
        )
    # Only a model that came from a LIBLINEAR file has each class's own logistic function.
    has_probabilities = isinstance(fitted.calibration, Softmax) and not labels_only
    if flat.odds:
        slope, offsets = flat.odds
        if slope <= 0 or offsets.any():
            raise loses_probabilities("LIBLINEAR", "whose most probable class is not the predicted one")
        coef, intercept = slope * coef, slope * intercept - _SOFTMAX_SHIFT * (len(intercept) > 1)
        has_probabilities = True
    elif not has_probabilities:
        flat.refuse_calibration()
    for step in reversed(steps):
        center, scale = scaling_of(step, "LIBLINEAR")
        if scale is not None:
            coef = coef @ sparse.diags_array(1 / scale)
        if center is not None:
            intercept = intercept - coef @ center
    solver, labels = _solver(fitted, learner, has_probabilities), np.empty(0, np.int64)
    if solver.is_classifier:
        labels, coef, intercept = _in_file_order(fitted, solver, coef, intercept)
    if solver.loss == "one_class":
        exported = LiblinearModel(solver, coef, -1.0, np.zeros(1), rho=-float(intercept[0]))
    else:
        exported = LiblinearModel(solver, coef, 1.0 if intercept.any() else -1.0, intercept, labels)
    rows = sample_rows(model, keep_sparse=True)
    flat.check(exported, rows, rows, has_probabilities)
    exported.write(path)


def _weights(fitted: Model, name: str) -> Matrix:
    functions = fitted.functions
    if not isinstance(functions, LinearFunctions):
        raise ValueError(
            f"A LIBLINEAR model is linear, and this {name}'s kernel is {functions.kernel}. Export to LIBSVM."
        )
    if isinstance(fitted.rule, Votes):
        raise ValueError(
            f"LIBLINEAR has one function a class, and this {name} votes in pairs. Export to LIBSVM."
        )
    return functions.weights


def _solver(fitted: Model, learner: Any, has_probabilities: bool) -> Solver:
    """The one with the learner's loss, or one that predicts alike. Only the logistic has probabilities."""
    own = SOLVERS_BY_NAME.get(getattr(learner, "solver_type_", ""))
    if own and (own.loss == "logistic") == has_probabilities:
        return own
    if fitted.task != "classification":
        return SOLVERS[21 if fitted.task == "novelty" else 12 if fitted.loss.startswith("squared") else 13]
    # These two arguments shape only the fit, so the model does not record them.
    arguments = learner.get_params(deep=False)
    l1 = arguments.get("penalty") == "l1"
    if has_probabilities:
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
