"""Fitted models of `sklearn.svm` as this package's.

scikit-learn's kernel machines are LIBSVM's, so they become the estimators that LIBSVM's files do, which have
its habits of prediction.
"""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin._arrays import dense
from widemargin.engines.array.values import take
from widemargin.io.libsvm.estimators import CLASSES, to_estimator
from widemargin.io.libsvm.model import LibsvmModel
from widemargin.models.linear import margins_of, squared_lengths

_SVM_TYPES = {kind.__name__: svm_type for svm_type, kind in CLASSES.items()}


def from_sklearn(model: Any) -> Any:
    """A copy of a fitted model, with this package's estimators in the place of those of `sklearn.svm`.

    Nothing is fitted again. The copy predicts as the original does, with this package's speed, and it can be
    saved, exported and compressed. It has no ``certificate_``.

    Parameters
    ----------
    model : estimator
        One of `sklearn.svm`, or a pipeline, search or other wrapper with some inside. It is not changed.

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the model is not fitted, or has no estimator of `sklearn.svm` or of this package.

    Examples
    --------
    >>> from sklearn import svm
    >>> model = from_sklearn(svm.SVC().fit([[0.0], [1.0]], ["no", "yes"]))
    >>> isinstance(model, widemargin.SVC), model.predict([[0.9]]).tolist()
    (True, ['yes'])
    """
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"from_sklearn takes a fitted estimator, not a {type(model).__name__}.")
    check_is_fitted(model)
    values = list(_values_in(model, set()))
    found = [each for each in values if _descends_from(each, "sklearn.svm.")]
    # Ours are accepted, so that a script that converts its models also runs under the patch.
    if not found and not any(_descends_from(each, "widemargin") for each in values):
        raise ValueError(f"This {type(model).__name__} is not a model of sklearn.svm, and holds none.")
    # `deepcopy` takes what is in its memo for the copies that it has already made.
    memo = {id(each): _converted(each) for each in found}
    for each in values:
        if isinstance(each, np.ma.MaskedArray):  # in a search's results. Its own deep copy is shallow.
            memo[id(each)] = np.ma.MaskedArray(copy.deepcopy(each.data, memo), each.mask.copy())
    return copy.deepcopy(model, memo)


def _descends_from(estimator: Any, package: str) -> bool:
    return any(kind.__module__.startswith(package) for kind in type(estimator).__mro__)


def _values_in(value: Any, seen: set[int]) -> Iterator[Any]:
    """The estimators, and the containers that could hold some."""
    if id(value) in seen:
        return
    if isinstance(value, dict):
        members = list(value.values())
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        members = list(value.flat if isinstance(value, np.ndarray) else value)
    elif isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn."):
        members = list(getattr(value, "__dict__", {}).values())
    else:
        return
    seen.add(id(value))
    yield value
    for member in members:
        yield from _values_in(member, seen)


def _converted(original: Any) -> Any:
    kind = type(original)
    if not kind.__module__.startswith("sklearn.svm."):
        raise ValueError(
            f"{kind.__name__} cannot be converted: it is a subclass, whose own code would be lost."
        )
    original = copy.deepcopy(original)
    fitted = {name: value for name, value in vars(original).items() if name[-1] == "_" and name[0] != "_"}
    if fitted and kind.__name__ in _SVM_TYPES:
        return _kernel_machine(original, fitted)
    # A linear model, or the unfitted one that a search copies.
    estimator = getattr(widemargin, kind.__name__)(**original.get_params())
    vars(estimator).update(fitted)
    if fitted and is_classifier(original):
        norms, joint = squared_lengths(original.coef_), original.multi_class == "crammer_singer"
        estimator.margin_ = margins_of(norms.sum(keepdims=True) if joint else norms)
    return estimator


def _kernel_machine(original: Any, fitted: dict[str, Any]) -> Any:
    name, classes = type(original).__name__, getattr(original, "classes_", ())
    counts = original.n_support_ if len(classes) else np.empty(0, np.int64)
    if len(counts) != len(classes):
        raise ValueError(
            f"This {name} cannot be converted: a class had no weight, so scikit-learn's model lacks it and "
            "gives the wrong labels. Fit it without that class."
        )
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        sigmoids = {"prob_a": original.probA_, "prob_b": original.probB_} if len(classes) else {}
    # scikit-learn has no public attribute for the gamma that "scale" stood for, or for a function's points.
    private, is_function = vars(original), callable(original.kernel)
    sign = -1.0 if len(classes) == 2 else 1.0
    model = LibsvmModel(
        _SVM_TYPES[name],
        "precomputed" if is_function else original.kernel.replace("poly", "polynomial"),
        sparse.csr_array((len(original.support_), 0)),  # the vectors stay in the form that they have
        sign * dense(original.dual_coef_),
        -sign * original.intercept_,
        original.degree,
        float(private["_gamma"]),
        original.coef0,
        labels=np.arange(len(classes)),
        counts=counts,
        **sigmoids,
    )
    estimator = to_estimator(model, name).set_params(**original.get_params())
    # Unlike a file, scikit-learn knows the features' number and names, and classes of any type.
    del estimator.first_index_, estimator.n_features_in_
    vars(estimator).update(fitted)
    if len(classes):
        estimator.set_params(probability=model.has_probabilities, calibration="base_rate")
        estimator.label_order_, estimator.origin_ = classes, "scikit-learn"
    if is_function:
        estimator.kernel_ = original.kernel
        estimator.support_vectors_ = take(private["_BaseLibSVM__Xfit"], original.support_)
    return estimator
