"""LIBLINEAR's models as estimators.

Each class is its namesake with LIBLINEAR's habits of prediction, until it is fitted anew. ``X`` may be wider
than ``n_features_in_``, or narrower if it is sparse. Ties follow the file's order of the classes,
``label_order_``, and probabilities come from one logistic function for each class.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from widemargin._arrays import Matrix
from widemargin.estimators.linear import smooth, svc, svr
from widemargin.io.liblinear.model import LiblinearModel, parse_model
from widemargin.io.libsvm import estimators as libsvm
from widemargin.io.libsvm.model import LibsvmModel
from widemargin.kernels import Linear
from widemargin.models.calibration import Calibration, Softmax
from widemargin.models.linear import margins_of, squared_lengths


class _Loaded:
    n_features_in_: int

    def _query_points(self, X: Matrix) -> Matrix:
        if "solver_type_" in vars(self):
            X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_min_features=0)
            X = libsvm.at_width(X, self.n_features_in_)
        return super()._query_points(X)  # type: ignore[misc]


class LinearSVC(_Loaded, libsvm.InFileOrder, svc.LinearSVC):
    """A `widemargin.LinearSVC` from a LIBLINEAR model."""


class LogisticClassifier(_Loaded, libsvm.InFileOrder, smooth.LogisticClassifier):
    """A `widemargin.LogisticClassifier` from a LIBLINEAR model."""

    def _calibration(self) -> Calibration:
        return Softmax(each_alone="solver_type_" in vars(self))


class LinearSVR(_Loaded, svr.LinearSVR):
    """A `widemargin.LinearSVR` from a LIBLINEAR model."""


for _kind in (LinearSVC, LogisticClassifier, LinearSVR):
    _kind.__module__ = __package__  # the public path, which pickles name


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
        machine = LibsvmModel("one_class", Linear(), vectors, np.ones((1, 1)), -intercept)
        return libsvm.to_estimator(machine, name)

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
        joint = solver.loss == "crammer_singer"
        estimator.margin_ = margins_of(squared_lengths(model.coef.reshape(1, -1) if joint else coef))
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
