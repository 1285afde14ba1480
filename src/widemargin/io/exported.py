"""A model as the exporters see it: preprocessing, then ``f(x) = Σ β k(vector, x) + b`` for each score."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.estimators.threshold import folded
from widemargin.kernels import Kernel, Linear


@dataclass(frozen=True)
class ExportedModel:
    """A learner's scores.

    Attributes
    ----------
    kernel : Kernel or None
        ``None`` if it is precomputed. ``vectors`` is then a column of row numbers in the training data.
    coefficients
        One row a score. With ``counts``, one row fewer than there are classes, as in scikit-learn's ``SVC``.
    counts
        The number of vectors of each class, where more than two classes vote in pairs.
    """

    kernel: Kernel | None
    vectors: Matrix
    coefficients: Floats
    intercepts: Floats
    counts: Indices | None = None


def split_model(model: Any) -> tuple[list[Any], Any]:
    """The transformers that a fitted model applies, and the learner that then predicts."""
    if not hasattr(model, "fit"):
        raise ValueError(f"Only an estimator can be exported, and this is a {type(model).__name__}.")
    check_is_fitted(model)
    *steps, learner = fitted_steps_of(model)
    if (wrapper := threshold_of(model)) is None or not hasattr(learner, "intercept_"):
        return steps, wrapper or learner
    if hasattr(learner, "predict_proba"):
        message = "The threshold is moved into the intercept. The export has the model's labels, "
        warnings.warn(message + "but not its probabilities.", stacklevel=3)
    return steps, folded(wrapper)


def exported_model(learner: Any) -> ExportedModel:
    name = type(learner).__name__
    if type(learner).__module__.partition(".")[0] != "widemargin" or not hasattr(learner, "intercept_"):
        raise ValueError(f"{name} cannot be exported: it is not one of widemargin's learners.")
    if hasattr(learner, "locate"):
        raise ValueError(f"{name} cannot be exported: its examples are sets of candidates, not rows.")
    if not hasattr(learner, "dual_coef_"):
        weights: Matrix = learner.coef_ if sparse.issparse(learner.coef_) else np.atleast_2d(learner.coef_)
        n_scores = weights.shape[0]
        return ExportedModel(Linear(), weights, np.eye(n_scores), learner.intercept_ + np.zeros(n_scores))

    kernel, vectors = learner.kernel_, learner.support_vectors_
    if kernel == "precomputed":
        kernel, vectors = None, learner.support_[:, None]
    elif not isinstance(kernel, Kernel):
        function = getattr(kernel, "__qualname__", repr(kernel))
        raise ValueError(f"{name} cannot be exported: its kernel is the function {function}.")
    coefficients = np.atleast_2d(dense(learner.dual_coef_))
    in_pairs = 1 < len(coefficients) < len(getattr(learner, "classes_", ()))
    return ExportedModel(
        kernel,
        vectors,
        coefficients.astype(np.float64),
        learner.intercept_ + np.zeros(1 if in_pairs else len(coefficients)),
        np.asarray(learner.n_support_, np.int64) if in_pairs else None,
    )
