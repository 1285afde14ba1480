"""What the kernel classifiers share: their classes, their probabilities, and their kinds of prediction."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin._parameters import Rule, check_parameters, one_of
from widemargin.engines.array.values import count
from widemargin.estimators.classifier import Classifier, weigh_classes
from widemargin.estimators.fitted_arrays import altered
from widemargin.estimators.inputs import (
    checked_targets,
    checked_weights,
    encoded_labels,
    keeps_model_on_failure,
)
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.fitting.classes import Calibration, fit_classes
from widemargin.fitting.classification import Earlier
from widemargin.fitting.crammer_singer import CrammerSinger
from widemargin.fitting.training import Fit, Training
from widemargin.models.pairs import class_pairs, pair_coefficients
from widemargin.models.probabilities import couple
from widemargin.models.votes import votes, votes_and_confidence
from widemargin.native.resources import require_memory
from widemargin.problems.reductions import Reduction
from widemargin.solvers.formulations.margins import Margin

# The least that a fit holds at once, for each pair of classes, and for each class and row.
_BYTES_A_PAIR = 200
_BYTES_A_COEFFICIENT = {"ovo": 8, "ovr": 8, "crammer_singer": 48}


def _has_probabilities(estimator: Any) -> bool:
    if not estimator._calibrates:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(KernelMachine, Classifier):
    """A pair's score is positive for its first class, but two classes' attributes have the other sign."""

    _allowed_values: ClassVar[dict[str, Any]] = {
        **KernelMachine._allowed_values,
        # "deprecated" is scikit-learn's default, and means False.
        "probability": ["boolean", Rule("", one_of({"deprecated"}).holds)],
        "calibration": [one_of({"weighted", "base_rate"})],
        "class_weight": [one_of({"balanced"}), dict, None],
        "decision_function_shape": [one_of({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }
    calibration = "weighted"  # for pickles that lack it

    @property
    def _calibrates(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    @property
    def _predicts_by_probability(self) -> bool:
        return self._calibrates and self.calibration == "weighted"

    def _formulation(self) -> Margin | CrammerSinger:
        raise NotImplementedError

    def _traits(self) -> dict[str, bool]:
        """The arguments of `_training`."""
        return {"balanced": True}

    def _scheme(self) -> str:
        return "ovo"

    def _reduction(self, y: Any, weights: Floats) -> Reduction:
        """Sets the classes and their weights."""
        self.classes_, labels = encoded_labels(checked_targets(self, y, len(weights)))
        if len(self.classes_) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class.")
        self.class_weight_ = weigh_classes(self.class_weight, self.classes_, labels, weights)
        pairwise = self._scheme() == "ovo" or (self._scheme() == "ovr" and len(self.classes_) == 2)
        self._require_room(len(labels))
        return Reduction(labels, self._point_weights(labels, weights), len(self.classes_), pairwise)

    def _require_room(self, n_points: int) -> None:
        k, scheme = len(self.classes_), self._scheme()
        n_pairs = k * (k - 1) // 2 * (scheme == "ovo" or self._calibrates)
        size = _BYTES_A_PAIR * n_pairs + _BYTES_A_COEFFICIENT[scheme] * k * n_points
        cure = "Use fewer classes or rows. If y is a quantity, use SVR."
        require_memory(size, f"Fitting {k:,} classes on {n_points:,} rows", cure)

    def _point_weights(self, labels: Indices, weights: Floats) -> Floats:
        return weights if self.class_weight is None else weights * self.class_weight_[labels]

    def _check_feasible(self, reduction: Reduction) -> None:
        if len(reduction.present) < 2:
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the Gram matrix.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice, and 0 leaves it out.
        """
        check_parameters(self)
        budget, X = self._budget(), self._training_points(X)
        weights = checked_weights(sample_weight, count(X))
        last = (self.classes_, self._pairwise, self._earlier()) if self._can_warm_start(X) else None
        reduction, earlier = self._reduction(y, weights), None
        self._check_feasible(reduction)
        if last and np.array_equal(last[0], self.classes_):
            earlier = last[2] if last[1] == reduction.pairwise or reduction.n_classes == 2 else None
        calibration = self._calibration(reduction, weights)
        with self._training(X, weights, budget, **self._traits()) as training:
            fit = self._solve(training, reduction, calibration, earlier)
            self._keep_model(training, _for_second_class(fit) if reduction.n_classes == 2 else fit)
        self.probA_, self.probB_ = (part.copy() for part in fit.sigmoids)
        if calibration:
            weighted = reduction.labels[reduction.weights > 0]
            self.class_count_ = np.bincount(weighted, minlength=reduction.n_classes)
        return self

    def _solve(
        self,
        training: Training,
        reduction: Reduction,
        calibration: Calibration | None,
        earlier: Earlier | None,
    ) -> Fit:
        return fit_classes(training, reduction, self.classes_, self._formulation(), calibration, earlier)

    def _calibration(self, reduction: Reduction, sample_weights: Floats) -> Calibration | None:
        """Where `predict` follows the probabilities, class weights must count in them too."""
        if not self._calibrates:
            return None
        rng = check_random_state(self.random_state)
        if self._predicts_by_probability:
            return Calibration(rng, reduction.weights)
        return Calibration(rng, sample_weights, self.class_weight_)

    def _iterations(self, steps: Indices) -> Any:
        return np.minimum(steps, 2**31 - 1).astype(np.int32)

    def _earlier(self) -> Earlier:
        matrix = self._coefficients()
        if len(self.classes_) == 2:
            # Crammer–Singer has a function for each class, and the attributes hold their difference.
            matrix = np.outer([-0.5, 0.5] if self._scheme() == "crammer_singer" else [-1.0], dense(matrix))
        matrix, support = sparse.coo_array(matrix), self.support_.astype(np.int64)
        keys = (matrix.row.astype(np.int64) << 32) + support[matrix.col]
        order = np.argsort(keys)
        keys, values = np.r_[keys[order], np.iinfo(np.int64).max], np.r_[matrix.data[order], 0.0]

        def coefficient(functions: Indices, points: Indices) -> Floats:
            wanted = (functions << 32) + points
            at = np.searchsorted(keys, wanted)
            return np.where(keys[at] == wanted, values[at], 0.0)

        return coefficient

    # Scoring

    @property
    def _pairwise(self) -> bool:
        # Not through the attribute, whose reading makes the next prediction look for edits.
        # The classes come first, so that before a fit `hasattr`, and hence `dir`, meets an AttributeError.
        return bool(len(self.classes_) > np.shape(vars(self)["dual_coef_"])[0])

    def _functions(self, dual_coef: Matrix) -> Matrix:
        k = len(self.classes_)
        if dual_coef.shape[0] not in (k - 1, k - (k == 2)) or np.shape(self.n_support_) != (k,):
            raise altered(self, f"dual_coef_ or n_support_ does not suit {k} classes")
        return dual_coef if k == 2 or not self._pairwise else pair_coefficients(dual_coef, self.n_support_)

    def _decisions(self, scores: Floats) -> Floats:
        k = len(self.classes_)
        by_votes = k > 2 and self._pairwise and self.decision_function_shape == "ovr"
        return super()._decisions(votes_and_confidence(scores, k) if by_votes else scores)

    def _winners(self, scores: Floats) -> Indices:
        k = len(self.classes_)
        if self._predicts_by_probability and len(self.probA_):
            return np.asarray(self._probabilities(scores).argmax(axis=1))
        if k == 2:
            return np.asarray(scores[0] >= 0).view(np.int8)
        if self._pairwise:
            tally = votes_and_confidence(scores, k) if self.break_ties else votes(scores, k)
            return np.asarray(tally.argmax(axis=0))
        return np.asarray(scores.argmax(axis=0))

    def predict(self, X: Any) -> Any:
        """The class of each row: the best scored, or the most probable under weighted calibration."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        width = 4 * len(getattr(self, "classes_", ())) ** 2 if self._predicts_by_probability else 0
        return self._from_scores(X, lambda model, scores: model.classes_.take(model._winners(scores)), width)

    def _probabilities(self, scores: Floats) -> Floats:
        k = len(self.classes_)
        if k == 2:
            scores = -scores
        elif not self._pairwise:
            scores = np.subtract(*scores[class_pairs(k).T])
        sizes = getattr(self, "class_count_", None) if self._predicts_by_probability else None
        return couple(scores, self.probA_, self.probB_, k, sizes)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of ``classes_``."""
        check_is_fitted(self)
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._from_scores(X, type(self)._probabilities, 4 * len(self.classes_) ** 2)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def distance(self, X: Any) -> Any:
        """The signed distance in feature space to each boundary, ``f(x) / ‖w‖``.

        It has a column for each problem, or is a vector if there is one. With Crammer–Singer it is the
        lead of the best score over the second, divided by the problem's ``‖w‖``; with two classes it has the
        sign of `decision_function`.
        """
        return self._from_scores(X, type(self)._distances)

    def _distances(self, scores: Floats) -> Floats:
        if len(self.margin_) < len(scores):
            scores = np.diff(np.sort(scores, axis=0)[-2:], axis=0)
        # With two classes, the Crammer–Singer ‖w‖² is half that of the difference of their functions.
        halved = len(self.classes_) == 2 and self._scheme() == "crammer_singer"
        with np.errstate(invalid="ignore"):
            return super()._decisions(scores * self.margin_[:, None] / (np.sqrt(2) if halved else 1))

    def slack(self, X: Any, y: Any) -> Floats:
        """The hinge ``(1 − y f(x))₊``: in the shape of `distance`, and zero for rows outside a problem."""
        scores, k = np.asarray(self._from_scores(X, lambda _, scores: scores.T)).T, len(self.classes_)
        member = np.arange(k)[:, None] == self._codes(y, scores.shape[1])
        if len(self.margin_) < len(scores):
            rival = np.where(member, -np.inf, scores).max(axis=0)
            return np.asarray(np.maximum(1 + rival - scores.T[member.T], 0))
        if self._pairwise and k > 2:
            signs = np.subtract(*member[class_pairs(k).T], dtype=np.int8)
        else:
            signs = np.where(member[-len(scores) :], 1, -1)
        return super()._decisions(np.maximum(1 - signs * scores, 0) * (signs != 0))


def _for_second_class(fit: Fit) -> Fit:
    """A model of two classes as scikit-learn has it: one function, which is positive for the second."""
    intercepts = fit.machines.intercepts
    if len(intercepts) == 1:
        dual_coef, intercepts = -fit.dual_coef, -intercepts
    else:
        dual_coef, intercepts = np.diff(fit.dual_coef, axis=0), np.diff(intercepts)
    return replace(fit, dual_coef=dual_coef, machines=replace(fit.machines, intercepts=intercepts))
