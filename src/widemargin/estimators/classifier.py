"""What the classifiers share: their classes, their decision rule, and their margins and probabilities."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from widemargin._arrays import Floats, Indices
from widemargin._parameters import ClassWeight, Flag
from widemargin.estimators.inputs import (
    checked_targets,
    encoded_labels,
    keeps_model_on_failure,
    weigh_classes,
)
from widemargin.estimators.learner import Learner, scores_of, seed_of
from widemargin.estimators.multilabel import checked_indicators
from widemargin.estimators.notices import Notice
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.fitter import Fitter
from widemargin.fitting.temperature import TemperedCalibrator
from widemargin.models.calibration import Calibration, Coupling, Sigmoids, Softmax, Softmin
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions, margins_of, squared_lengths
from widemargin.models.model import Model
from widemargin.models.rules import EachLabel, Rule, class_rule
from widemargin.problems.losses import margin_hinge
from widemargin.problems.problem import Problem, Scheme
from widemargin.problems.solution import HeldOut, Solution


class Classifier(ClassifierMixin, Learner):
    """By default each class goes against the rest, and a tie goes to the first class."""

    @property
    def _scheme(self) -> Scheme:
        return "ovr"

    def _problem(self, y: Any, weights: Floats) -> Problem:
        classes, codes = encoded_labels(checked_targets(self, y, len(weights)))
        factors = self._class_weights(classes, codes, weights)
        labels: Any = {"classes": classes, "scheme": self._scheme, "class_weights": factors}
        problem = Problem(self._loss, codes, weights, **labels, **self._settings())
        self._check_classes(problem)
        return problem

    def _class_weights(self, classes: Any, codes: Indices, weights: Floats) -> Floats | None:
        class_weight = getattr(self, "class_weight", None)
        return None if class_weight is None else weigh_classes(class_weight, classes, codes, weights)

    def _check_classes(self, problem: Problem) -> None:
        if len(present := problem.classes[problem.present]) < 2:
            found = f"only one class: {present.tolist()[0]!r}" if len(present) else "no class"
            weighed = " (the others have no weight)" if len(problem.classes) > 1 else ""
            raise ValueError(
                f"{type(self).__name__} needs samples of at least 2 classes in the data, but the data "
                f"contains {found}{weighed}."
            )

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        self.classes_: Any = model.classes
        if model.multilabel:
            self.multilabel_ = True

    def _decision(self, functions: LinearFunctions | KernelFunctions) -> tuple[Rule, Any, Calibration | None]:
        if "multilabel_" in vars(self):
            return EachLabel(), self.classes_, self._calibration()
        # How the functions were fitted shows in them, unless they are one for each class.
        in_pairs = isinstance(functions, KernelFunctions) and functions.in_pairs
        scheme: Scheme = "ovo" if in_pairs else "joint" if self._scheme == "joint" else "ovr"
        return self._rule(len(self.classes_), scheme), self.classes_, self._calibration()

    def _rule(self, n_classes: int, scheme: Scheme, order: Indices | None = None) -> Rule:
        return class_rule(n_classes, scheme, False, order)

    def _calibration(self) -> Calibration | None:
        return None

    def decision_function(self, X: Any) -> Any:
        """The scores ``f(x)``: a vector for two classes, positive for ``classes_[1]``.

        With more there is a column for each class, or with ``decision_function_shape="ovo"`` for each pair.
        """
        return self._answer(X, Model.decision_function)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that are predicted right."""
        from sklearn.metrics import accuracy_score  # It loads late, since most programs never need it.

        y, predicted, weights = self._to_score(X, y, sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=weights))

    def _codes(self, y: Any, n_points: int) -> Indices:
        """The positions in ``classes_`` of more labels."""
        y = checked_targets(self, y, n_points)
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(
                f"y has the label {y[~known].tolist()[0]!r}, which is not among the classes "
                f"{self.classes_.tolist()}."
            )
        return np.asarray(np.searchsorted(self.classes_, y), dtype=np.int64)


def _has_probabilities(estimator: Any) -> bool:
    if not estimator._calibrates:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class MarginClassifier(Classifier):
    """A support vector classifier. It has ``margin_``, and with ``probability=True`` Platt's sigmoids."""

    class_weight: ClassWeight = None
    probability: Flag = False
    # Only the kernel classifiers have a choice of calibration.
    calibration = "weighted"
    # An automatic learner sets this during a fit, to be given the held-out scores behind the probabilities.
    _on_held_out: Callable[[HeldOut | None], object] | None = None

    @property
    def _calibrates(self) -> bool:
        return self.probability not in (False, "deprecated", None)

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, folds: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the Gram matrix.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice, and 0 leaves it out.
        folds : array-like of int, of shape (n_samples,), optional
            With ``probability=True``: rows with the same number are held out together, in place of five
            random folds. Give the number of each row's group, if a group's rows are alike. −1 is never held
            out.
        """
        return self._fit_and_warn(X, y, sample_weight, folds)

    def _calibrator(self) -> Calibrator | None:
        return (
            TemperedCalibrator(self._fold_random(), self.calibration == "base_rate")
            if self._calibrates
            else None
        )

    def _fold_random(self) -> np.random.RandomState:
        return np.random.RandomState(seed_of(self.random_state))

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        if isinstance(calibration := model.calibration, Softmax):
            (self.probA_, self.probB_), self.class_bias_ = calibration.sigmoids(), calibration.bias
        elif isinstance(calibration, Coupling | Sigmoids):
            self.probA_, self.probB_ = calibration.A, calibration.B
        if isinstance(calibration, Softmax | Softmin):
            self.temperature_ = calibration.temperature

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        if self._calibrates and problem.single_label:
            self.class_count_ = problem.reduction.counts
        if self._on_held_out:
            self._on_held_out(solution.held_out)
        return super()._keep_solution(fitter, problem, solution)

    def _calibration(self) -> Calibration | None:
        fitted, decides = vars(self), self.calibration == "weighted"
        if not (self._calibrates and len(fitted.get("probA_", ()))):
            return None
        if "multilabel_" in fitted:
            return Sigmoids(self.probA_, self.probB_)
        if "class_bias_" in fitted:
            return Softmax(False, self.temperature_, self.class_bias_, decides)
        pairs = self.probA_, self.probB_, len(self.classes_), decides, fitted.get("class_count_")
        return Softmin(*pairs, self.temperature_) if "temperature_" in fitted else Coupling(*pairs)

    def _require_probabilities(self) -> None:
        if self.__sklearn_is_fitted__() and not self._calibration():
            raise NotFittedError("predict_proba is not available when fitted with probability=False")

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of ``classes_``, or of each of many labels."""
        self._require_probabilities()
        return self._answer(X, Model.predict_proba)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        self._require_probabilities()
        return self._answer(X, Model.predict_log_proba)

    def distance(self, X: Any) -> Any:
        """The signed distance in feature space to each boundary, ``f(x) / ‖w‖``.

        It has a column for each problem, or is a vector if there is one. With Crammer–Singer it is the
        lead of the best score over the second, divided by the problem's ``‖w‖``; with two classes it has the
        sign of `decision_function`.
        """
        functions, margins = self._model().functions, self.margin_
        if self._scheme == "joint":
            # With two classes, the Crammer–Singer ‖w‖² is half that of the difference of their functions.
            margins = margins / np.sqrt(2) if functions.count == 1 else margins
        elif isinstance(functions, LinearFunctions):
            margins = margins_of(squared_lengths(functions.weights))
        return self._answer(X, partial(Model.distance, margins=margins))

    def slack(self, X: Any, y: Any) -> Floats:
        """The hinge ``(1 − y f(x))₊``: in the shape of `distance`, and zero for rows outside a problem."""
        model, scores = self._model(), scores_of(self, X)
        if model.multilabel:
            member = checked_indicators(y, len(scores)).T
        else:
            member = np.arange(len(self.classes_))[:, None] == self._codes(y, len(scores))
        return Rule().decisions(margin_hinge().slacks(model.rule.margins(scores.T, member)))
