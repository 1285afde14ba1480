"""LIBLINEAR's models as estimators.

Each class is its namesake with LIBLINEAR's habits of prediction, until it is fitted anew. ``X`` may be wider
than ``n_features_in_``, or narrower if it is sparse. Ties follow the file's order of the classes,
``label_order_``, and probabilities come from one logistic function for each class.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.estimators.linear import logistic, svc, svr
from widemargin.estimators.linear.coefficients import row_lengths
from widemargin.io.liblinear.model import LiblinearModel, log_probabilities, parse_model, winners
from widemargin.io.libsvm import estimators as libsvm
from widemargin.io.libsvm.model import LibsvmModel
from widemargin.kernels import Linear


class _Loaded(libsvm.ForgetsFile):
    n_features_in_: int

    def _lined_up(self, X: Matrix) -> Matrix:
        if not hasattr(self, "solver_type_"):
            return X
        X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_min_features=0)
        if X.shape[1] > self.n_features_in_:
            return X[:, : self.n_features_in_]
        return libsvm.widened(X, self.n_features_in_) if sparse.issparse(X) else X


class _LoadedClassifier(_Loaded):
    classes_: Any
    label_order_: Indices

    def _scores(self, X: Matrix) -> Floats:
        return super()._scores(self._lined_up(X))  # type: ignore[misc, no-any-return]

    def predict(self, X: Matrix) -> Any:
        """The class with the highest score for each row."""
        if not hasattr(self, "solver_type_"):
            return super().predict(X)  # type: ignore[misc]
        scores, order = self._scores(X), np.searchsorted(self.classes_, self.label_order_)
        scores = scores[:, order] if len(order) > 2 else scores if order[0] else -scores
        return self.label_order_[winners(scores, len(order))]


class LinearSVC(_LoadedClassifier, svc.LinearSVC):
    """A `widemargin.LinearSVC` from a LIBLINEAR model."""

    __module__ = "widemargin.io.liblinear"


class LogisticClassifier(_LoadedClassifier, logistic.LogisticClassifier):
    """A `widemargin.LogisticClassifier` from a LIBLINEAR model."""

    __module__ = "widemargin.io.liblinear"

    def predict_log_proba(self, X: Matrix) -> Floats:
        """The logarithm of each class's probability, of shape (n_samples, n_classes)."""
        if not hasattr(self, "solver_type_") or len(self.classes_) == 2:
            return super().predict_log_proba(X)
        return log_probabilities(self._scores(X), len(self.classes_))


class LinearSVR(_Loaded, svr.LinearSVR):
    """A `widemargin.LinearSVR` from a LIBLINEAR model."""

    __module__ = "widemargin.io.liblinear"

    def predict(self, X: Matrix) -> Floats:
        """``w·x + b`` for each row."""
        return super().predict(self._lined_up(X))


def parse_estimator(content: bytes, name: str) -> Any:
    """The file records neither ``C``, ``nu`` nor ``epsilon``, so those arguments keep their defaults."""
    model = parse_model(content, name)
    solver, intercept = model.solver, model.intercept
    if len(model.labels) == 1:
        raise ValueError(f"{name} has only the class {model.labels[0]}, so only liblinear-predict takes it.")
    coef = np.ascontiguousarray(model.coef if model.coef.size else np.zeros((len(intercept), 1)))
    if solver.loss == "one_class":
        # Its one support vector is w.
        vectors = sparse.csr_array(np.pad(coef, ((0, 0), (1, 0))))
        return libsvm.to_estimator(
            LibsvmModel("one_class", "linear", vectors, np.ones((1, 1)), -intercept), name
        )

    estimator, fitted = _unfitted(model), {"coef_": coef[0], "intercept_": intercept}
    if solver.is_classifier:
        order = np.argsort(model.labels)
        if len(order) == 2:
            # LIBLINEAR looks only at the first function. Crammer and Singer's second is minus that one.
            factor = len(coef) * (1.0 if order[0] else -1.0)
            coef, intercept = factor * coef[:1], factor * intercept[:1]
        else:
            coef, intercept = coef[order], intercept[order]
        fitted = {"coef_": coef, "intercept_": intercept, "classes_": model.labels[order]}
        fitted["label_order_"] = model.labels
    vars(estimator).update(fitted, n_features_in_=coef.shape[1], first_index_=1, solver_type_=solver.name)
    if solver.l1:
        estimator.penalty = "l1"
    if solver.loss == "logistic":
        estimator.kernel_ = Linear()
    elif solver.is_classifier:
        with np.errstate(all="ignore"):
            joint = solver.loss == "crammer_singer"
            estimator.margin_ = 1 / row_lengths(model.coef.reshape(1, -1) if joint else coef)
    return estimator


def _unfitted(model: LiblinearModel) -> Any:
    solver, has_bias = model.solver, model.bias > 0
    if solver.loss == "logistic":
        return LogisticClassifier(fit_intercept=has_bias)
    bias: dict[str, Any] = {"fit_intercept": has_bias, "intercept_scaling": model.bias if has_bias else 1}
    if solver.is_regressor:
        return LinearSVR(loss=solver.loss, **bias)
    if solver.loss == "crammer_singer":
        return LinearSVC(multi_class="crammer_singer", **bias)
    return LinearSVC(loss=solver.loss, **bias)
