"""LIBSVM's models as estimators.

Each class is its namesake with LIBSVM's habits of prediction, until it is fitted anew. The file does not
state the number of features, so ``X`` may be wider than ``n_features_in_``, or narrower if it is sparse.
Ties, and the digits of probabilities, follow the file's order of the classes, ``label_order_``.
"""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from widemargin._arrays import Floats, Indices, Matrix, dense, pieces
from widemargin.engines.array.values import take
from widemargin.engines.remote import is_dask
from widemargin.estimators.classifier import Classifier
from widemargin.estimators.kernel import one_class, svc, svr
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.estimators.kernel.machine import KernelMachine, like_input
from widemargin.io.libsvm.model import KERNEL_NAMES, LOSSES, LibsvmModel, parse_model
from widemargin.models.calibration import Calibration, Coupling, LibsvmCoupling
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import margins_of
from widemargin.models.model import SCORES_AT_ONCE
from widemargin.models.rules import Rule
from widemargin.problems.problem import Scheme


class _Loaded(KernelMachine):
    @cached_property
    def margin_(self) -> Floats:  # type: ignore[override]
        """``1 / ‖w‖`` for each function. It costs a prediction, so it waits until it is wanted."""
        functions = self._model().functions
        assert isinstance(functions, KernelFunctions)
        if isinstance(functions.kernel, str):
            return np.full(functions.count, np.nan)
        # ‖w‖² = Σ β_i w·φ(x_i)
        beta, norms = sparse.csc_array(functions.coefficients), np.zeros(functions.count)
        for run in pieces(beta.shape[1], SCORES_AT_ONCE // functions.count + 1):
            norms += (beta[:, run] * functions(take(functions.vectors, run))).sum(axis=1)
        return margins_of(norms)

    def _answer(self, X: Any, method: Any) -> Any:
        if "first_index_" not in vars(self) or is_dask(X):
            return super()._answer(X, method)
        X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_min_features=0)
        machine, known = self, self.n_features_in_
        if X.shape[1] > known and self.kernel == "rbf" and abs(X[:, known:]).max() > 0:
            # The support vectors are zero there, which changes distances but no dot product.
            machine = copy.copy(self)
            machine.n_features_in_ = X.shape[1]
            machine.support_vectors_ = at_width(self.support_vectors_, X.shape[1])
        X = at_width(X, machine.n_features_in_)
        X = dense(X) if isinstance(self.kernel_, str) else X
        return KernelMachine._answer(machine, X, method)


def at_width(X: Matrix, width: int) -> Matrix:
    """Without its columns beyond ``width``. If it is sparse and has fewer, with empty ones."""
    if X.shape[1] < width and sparse.issparse(X):
        return sparse.csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], width))
    return X[:, :width] if X.shape[1] > width else X


class InFileOrder(Classifier):
    def _class_order(self) -> Any:
        """The positions in ``classes_`` of the classes as the file lists them. None after a new fit."""
        return np.searchsorted(self.classes_, self.label_order_) if "label_order_" in vars(self) else None

    def _rule(self, n_classes: int, scheme: Scheme, order: Indices | None = None) -> Rule:
        return super()._rule(n_classes, scheme, self._class_order())


class _LoadedClassifier(InFileOrder, KernelClassifier, _Loaded):
    def _calibration(self) -> Calibration | None:
        own = super()._calibration()
        if not isinstance(own, Coupling) or (order := self._class_order()) is None:
            return own
        # Only a model that came from the LIBSVM inside scikit-learn has an ``origin_``.
        return LibsvmCoupling(own.A, own.B, own.n_classes, own.decides, None, order, "origin_" in vars(self))


class SVC(_LoadedClassifier, svc.SVC):
    """A `widemargin.SVC` from a LIBSVM model."""


class NuSVC(_LoadedClassifier, svc.NuSVC):
    """A `widemargin.NuSVC` from a LIBSVM model."""


class OneClassSVM(_Loaded, one_class.OneClassSVM):
    """A `widemargin.OneClassSVM` from a LIBSVM model."""


class SVR(_Loaded, svr.SVR):
    """A `widemargin.SVR` from a LIBSVM model."""


class NuSVR(_Loaded, svr.NuSVR):
    """A `widemargin.NuSVR` from a LIBSVM model."""


_BY_LOSS = dict(zip(LOSSES.values(), (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True))
for _kind in _BY_LOSS.values():
    _kind.__module__ = __package__  # the public path, which pickles name


def parse_estimator(content: bytes, name: str) -> Any:
    return to_estimator(parse_model(content, name), name)


def to_estimator(model: LibsvmModel, name: str) -> Any:
    """The file records neither ``C``, ``nu`` nor ``epsilon``, so those arguments keep their defaults."""
    if len(model.labels) == 1:
        raise ValueError(f"{name} has only the class {model.labels[0]}, so only svm-predict takes it.")
    estimator = _BY_LOSS[model.loss](kernel="precomputed")
    fitted: dict[str, Any] = {"n_support_": np.array([model.vectors.shape[0]], np.int32)}
    sign = 1.0
    if model.is_classifier:
        fitted["label_order_"] = model.labels
        model = model.reordered(np.sort(model.labels))
        sign = -1.0 if len(model.labels) == 2 else 1.0
        estimator.probability = model.has_probabilities
        if len(set(model.prob_a)) == 1 and model.prob_a[0] < 0 and not model.prob_b.any():
            # An exported softmax. Votes find its most probable class exactly, and coupling only nearly.
            estimator.calibration = "base_rate"
        fitted |= {"classes_": model.labels, "n_support_": model.counts.astype(np.int32)}
        fitted |= {"probA_": model.prob_a, "probB_": model.prob_b}
    elif model.is_regressor:
        fitted["probA_"] = model.prob_a
    else:
        fitted |= {"offset_": model.rho, "density_marks_": model.density_marks}
    fitted |= {"dual_coef_": sign * model.coefficients, "intercept_": 0.0 - sign * model.rho}

    V = model.vectors
    if model.kernel == "precomputed":
        support, first_index = model.serial_numbers - 1, 1
        width = int(support.max(initial=0)) + 1
        fitted["support_vectors_"] = np.empty((0, 0))
    else:
        support, first_index = np.arange(V.shape[0]), int(V.indices.min(initial=1))
        width = max(V.shape[1] - first_index, 1)
        V = sparse.csr_array((V.data, V.indices - first_index, V.indptr), shape=(V.shape[0], width))
        fitted["support_vectors_"] = like_input(V)
        kernel = KERNEL_NAMES[type(model.kernel)].replace("polynomial", "poly")
        estimator.set_params(kernel=kernel, **vars(model.kernel))
    fitted |= {"support_": support.astype(np.int32), "n_features_in_": width, "first_index_": first_index}
    estimator.__setstate__(fitted | {"kernel_": model.kernel, "fit_status_": 0})
    return estimator
