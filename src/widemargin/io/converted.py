"""Fitted models of `sklearn.svm` as this package's.

scikit-learn's kernel machines are LIBSVM's, so they become the estimators that LIBSVM's files do, which have
its habits of prediction.
"""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.engines.array.values import take
from widemargin.io import libsvm
from widemargin.io.libsvm.model import kernel_of
from widemargin.models.linear import margins_of, squared_lengths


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

    Notes
    -----
    The copy has scikit-learn's ties and probabilities, and with ``probability=True`` its classes vote, as
    under ``calibration="base_rate"``. A large model predicts in float32 where that is accurate to ``tol``, so
    a row that close to a boundary may change its label. A subclass is refused, and so is a model in which a
    class had no weight.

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
    if fitted and kind.__name__ in libsvm.__all__:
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
    estimator = getattr(libsvm, name)(**original.get_params())
    # scikit-learn has no public attribute for the gamma that "scale" stood for, or for a function's points.
    private = vars(original)
    if callable(kernel := original.kernel):
        fitted["support_vectors_"] = take(private["_BaseLibSVM__Xfit"], original.support_)
    else:
        kernel = kernel_of(kernel, (private | {"gamma": float(private["_gamma"])}).get)
    fitted |= {"kernel_": kernel, "n_support_": np.array([len(original.support_)], np.int32)}
    if len(classes):
        if len(original.n_support_) != len(classes):
            raise ValueError(
                f"This {name} cannot be converted: a class had no weight, so scikit-learn's model lacks it "
                "and gives the wrong labels. Fit it without that class."
            )
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            fitted |= {"probA_": original.probA_, "probB_": original.probB_}
        fitted |= {"n_support_": original.n_support_, "label_order_": classes, "origin_": "scikit-learn"}
        estimator.set_params(probability=len(fitted["probA_"]) > 0, calibration="base_rate")
    estimator.__setstate__(fitted)
    return estimator
