"""Conversions that keep a model's answers where scikit-learn's versions give its state other meanings.

Each was found by comparing the code that predicts, in every class that a file may hold, from 1.6 to 1.10.
"""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn

from widemargin.io.model_file.calibrators import CalibratorInput, calibrator_input, minor_version

_OLDEST_COMPARED, _NEWEST_COMPARED = (1, 6), (1, 10)
# Some versions lack these arguments, or take other values for them. No prediction depends on them.
_ONLY_FOR_FITTING = {
    "AdaBoostClassifier": ["algorithm"],
    "BaggingClassifier": ["max_samples"],
    "BaggingRegressor": ["max_samples"],
    "ColumnTransformer": ["force_int_remainder_cols"],
    "KBinsDiscretizer": ["quantile_method"],
    "LinearRegression": ["tol"],
    "LogisticRegression": ["n_jobs"],
    "Pipeline": ["transform_input"],
    "RidgeCV": ["store_cv_results", "store_cv_values"],
}
# The weight below which SelectFromModel drops a feature of a model with the L1 penalty.
_LEAST_L1_WEIGHT = 1e-5


class VersionError(ValueError):
    """The installed scikit-learn lacks something. The message completes "The installed version ..."."""


@dataclass(frozen=True)
class Conversion:
    """From the version of scikit-learn that wrote a file to the installed one."""

    written_with: str

    def _crosses(self, *version: int) -> bool:
        """Whether only one of the two has the changes of this version."""
        return self._written_before(*version) != (minor_version(sklearn.__version__) < version)

    def _written_before(self, *version: int) -> bool:
        return minor_version(self.written_with) < version

    @property
    def _is_needed(self) -> bool:
        return minor_version(self.written_with) != minor_version(sklearn.__version__)

    def warn_if_unknown(self, name: str) -> None:
        versions = map(minor_version, (self.written_with, sklearn.__version__))
        if self._is_needed and not all(_OLDEST_COMPARED <= each <= _NEWEST_COMPARED for each in versions):
            warnings.warn(
                f"{name} was saved with scikit-learn {self.written_with}, and {sklearn.__version__} is "
                "installed. Only the changes from 1.6 to 1.10 are known here, so check its predictions.",
                stacklevel=4,
            )

    def arguments(self, kind: type, saved: dict[str, Any], changed: list[str] | None) -> dict[str, Any]:
        """Those for the installed class. One that it lacks is refused, unless it was at its default."""
        known, spare = inspect.signature(kind).parameters, _ONLY_FOR_FITTING.get(kind.__name__, [])
        # Files of release 0.1.0 do not list the changes. What earlier versions lack is off by default.
        changed = [name for name in saved if saved[name] is True] if changed is None else changed
        if self._is_needed:
            at_default = {name for name in spare if name not in changed or name not in known}
            saved = {
                name: item for name, item in saved.items() if name not in at_default and not _unset(item)
            }
            saved = _logistic_arguments(saved, known) if kind.__name__ == "LogisticRegression" else saved
        for given, wanted in (("estimator", "base_estimator"), ("base_estimator", "estimator")):
            if given in changed and given not in known and wanted in known:
                saved = {name: item for name, item in saved.items() if name != given} | {wanted: saved[given]}
        for name in saved.keys() - known.keys():
            if name in changed:
                raise VersionError(f"has no {kind.__name__}({name}={saved[name]!r:.40})")
        return {name: item for name, item in saved.items() if name in known}

    def state(self, value: Any, tree: dict[str, Any]) -> Any:
        """``value``, which has the saved attributes, or what takes its place. ``tree`` is its JSON."""
        name = tree["type"].rpartition(".")[2]
        if not self._is_needed:
            return value
        if name == "fold":
            estimator, response = calibrator_input(value, self.written_with)
            if response != calibrator_input(value, sklearn.__version__)[1]:
                value.estimator = CalibratorInput(estimator, response)
        elif name == "SelectFromModel" and value.threshold is None:
            self._fix_threshold(value, tree["arguments"]["estimator"])
        elif name == "LogisticRegression" and self._written_before(1, 8) and self._crosses(1, 8):
            return _without_multi_class(value, tree["arguments"].get("multi_class"))
        elif name == "OneHotEncoder" and value.handle_unknown == "warn" and self._crosses(1, 8):
            # From 1.8, "warn" counts an unknown category among the infrequent ones.
            if getattr(value, "_infrequent_enabled", False):
                value.handle_unknown = "ignore" if self._written_before(1, 8) else "infrequent_if_exist"
        elif name == "SimpleImputer" and hasattr(value, "statistics_") and self._crosses(1, 8):
            self._convert_imputer(value)
        elif name == "SplineTransformer" and hasattr(value, "bsplines_") and self._crosses(1, 10):
            # From 1.10 a constant feature is marked, and a periodic spline wraps its argument itself.
            value._unique_knot_mask = np.array([np.ptp(spline.t) == 0 for spline in value.bsplines_])
            for spline in value.bsplines_ if value.extrapolation == "periodic" else ():
                spline.extrapolate = "periodic"
        return value

    def _fix_threshold(self, selector: Any, inner: dict[str, Any]) -> None:
        """Its default depends on whether the model's arguments ask for L1, and each version reads others."""
        is_frozen = inner["type"].endswith("FrozenEstimator")
        inner = inner["arguments"]["estimator"] if is_frozen else inner
        if inner["type"].endswith(".LogisticRegression"):
            saved = inner["arguments"]
            by_ratio = not (is_frozen or self._written_before(1, 8)) and np.isclose(saved["l1_ratio"] or 0, 1)
            selector.threshold = _LEAST_L1_WEIGHT if by_ratio or saved.get("penalty") == "l1" else "mean"

    def _convert_imputer(self, imputer: Any) -> None:
        """From 1.8, a constant no longer fills a column that was empty in training: the column is dropped."""
        fills = imputer.statistics_
        if self._written_before(1, 8):
            imputer._fill_dtype = fills.dtype
            imputer.keep_empty_features |= imputer.strategy == "constant"
        elif imputer.strategy == "constant":
            dropped = (fills != fills).any() and not imputer.keep_empty_features
            # Under any other strategy, every version drops a column whose statistic is NaN.
            imputer.strategy = "most_frequent" if dropped else "constant"
            imputer.statistics_ = fills if dropped else fills.astype(imputer._fill_dtype)


def _unset(argument: Any) -> bool:
    return isinstance(argument, str) and argument == "deprecated"


def _logistic_arguments(saved: dict[str, Any], known: Any) -> dict[str, Any]:
    """1.8 replaced ``penalty`` by ``l1_ratio``, and 1.10 replaced ``C`` by its inverse, ``alpha``."""
    saved = dict(saved)
    penalty, alpha = saved.pop("penalty", "elasticnet"), saved.pop("alpha", 1.0)
    ratio = saved.pop("l1_ratio") or 0.0
    ratio = ratio if penalty == "elasticnet" else float(penalty == "l1")
    C = saved.pop("C", 1 / alpha if alpha else np.inf)
    C = np.inf if penalty is None else C
    if "multi_class" not in known:
        saved.pop("multi_class", None)  # see `_without_multi_class`
    if "alpha" in known:
        return saved | {"alpha": 1 / C, "l1_ratio": ratio}
    if saved["solver"] in ("auto", "newton-cd", "newton-cd-gram"):
        saved["solver"] = "saga" if ratio else "lbfgs"
    if "multi_class" in known and ratio in (0, 1):
        return saved | {"C": C, "penalty": "l1" if ratio else "l2"}
    return saved | {"C": C, "l1_ratio": ratio} | ({"penalty": "elasticnet"} if "multi_class" in known else {})


def _without_multi_class(model: Any, multi_class: str | None) -> Any:
    """From 1.8, two classes always have the logistic function, and more always have a softmax."""
    from sklearn.base import clone
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import LabelBinarizer

    n_classes = len(getattr(model, "classes_", ()))
    if n_classes == 2 and multi_class == "multinomial":
        raise VersionError("has no LogisticRegression(multi_class='multinomial') of two classes")
    if n_classes <= 2 or not (multi_class == "ovr" or model.solver == "liblinear"):
        return model
    # The wrapper keeps the weights too, for a selector of features.
    wrapper = OneVsRestClassifier(clone(model))
    vars(wrapper).update({name: item for name, item in vars(model).items() if name.endswith("_")})
    wrapper.label_binarizer_, wrapper.estimators_ = LabelBinarizer().fit(model.classes_), []
    for j, intercept in enumerate(np.broadcast_to(model.intercept_, n_classes)):
        one = clone(model)
        one.coef_, one.intercept_, one.classes_ = model.coef_[[j]], np.array([intercept]), np.arange(2)
        wrapper.estimators_.append(one)
    return wrapper
