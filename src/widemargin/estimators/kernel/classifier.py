"""What the kernel classifiers share: classes, weights, the layout of coefficients, and prediction."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, _fit_context
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.engines.array.values import count
from widemargin.estimators.fitted_arrays import altered
from widemargin.estimators.inputs import (
    checked_targets,
    checked_weights,
    encoded_labels,
    keeps_model_on_failure,
)
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.native.resources import require_memory
from widemargin.problems import platt
from widemargin.problems.classification import N_FOLDS, Classification, Earlier
from widemargin.problems.folds import stratified_folds
from widemargin.problems.machines import Machines
from widemargin.problems.reductions import (
    NEVER,
    Batch,
    Reduction,
    class_pairs,
    pair_index,
    votes,
    votes_and_confidence,
)
from widemargin.solvers.dual.limits import Outcome

# Against a class without weight, the score is ±1 or far beyond. This slope makes that a certainty.
_CERTAIN = -40.0
# The least that a fit holds at once, for each pair of classes, and for each class and row.
_BYTES_A_PAIR = 200
_BYTES_A_COEFFICIENT = {"ovo": 8, "ovr": 8, "crammer_singer": 48}


def _has_probabilities(estimator: Any) -> bool:
    if not estimator._calibrates:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(ClassifierMixin, KernelMachine):
    """A pair's score is positive for its first class, but two classes' attributes have the other sign."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KernelMachine._parameter_constraints,
        # "deprecated" is scikit-learn's default, and means False.
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "calibration": [StrOptions({"weighted", "base_rate"})],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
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

    def _solve(self, task: Classification) -> tuple[Machines, list[tuple[Batch, Floats]]]:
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
        self.class_weight_ = self._class_weights(labels, weights)
        pairwise = self._scheme() == "ovo" or (self._scheme() == "ovr" and len(self.classes_) == 2)
        self._require_room(len(labels))
        return Reduction(labels, self._point_weights(labels, weights), len(self.classes_), pairwise)

    def _require_room(self, n_points: int) -> None:
        k, scheme = len(self.classes_), self._scheme()
        n_pairs = k * (k - 1) // 2 * (scheme == "ovo" or self._calibrates)
        size = _BYTES_A_PAIR * n_pairs + _BYTES_A_COEFFICIENT[scheme] * k * n_points
        cure = "Use fewer classes or rows. If y is a quantity, use SVR."
        require_memory(size, f"Fitting {k:,} classes on {n_points:,} rows", cure)

    def _class_weights(self, labels: Indices, weights: Floats) -> Floats:
        if self.class_weight is None:
            return np.ones(len(self.classes_))
        if isinstance(self.class_weight, str):
            totals = np.bincount(labels, weights, len(self.classes_))
            mean = totals.sum() / np.count_nonzero(totals)
            return np.asarray(np.divide(mean, totals, out=np.ones_like(totals), where=totals > 0))
        factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative, not {self.class_weight}.")
        return np.asarray(factors)

    def _point_weights(self, labels: Indices, weights: Floats) -> Floats:
        return weights if self.class_weight is None else weights * self.class_weight_[labels]

    def _check_feasible(self, reduction: Reduction) -> None:
        if len(reduction.present) < 2:
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")

    @keeps_model_on_failure
    @_fit_context(prefer_skip_nested_validation=True)  # type: ignore[untyped-decorator]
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
        limits, X = self._limits(), self._training_points(X)
        weights = checked_weights(sample_weight, count(X))
        last = (self.classes_, self._pairwise, self._earlier()) if self._earlier_model(X) else None
        reduction = self._reduction(y, weights)
        self._check_feasible(reduction)
        same = (
            last
            and np.array_equal(last[0], self.classes_)
            and (last[1] == reduction.pairwise or reduction.n_classes == 2)
        )
        folds = None
        if self._calibrates:
            folds = stratified_folds(
                reduction.labels, reduction.weights, N_FOLDS, check_random_state(self.random_state)
            )
        with self._training(X, weights, limits, **self._traits()) as training:
            earlier = last[2] if last and same else None
            task = Classification(reduction, self.classes_, training.engine, training.limits, earlier, folds)
            machines, held_out = self._solve(task)
            self._keep_sigmoids(reduction, weights, held_out)
            self._keep_model(training, *self._arrange(reduction, machines))
        return self

    def _arrange(self, reduction: Reduction, machines: Machines) -> tuple[Machines, Indices, Floats]:
        """The machines with a place for every class, the support vectors by class, and ``dual_coef_``."""
        k, labels = reduction.n_classes, reduction.labels
        used = np.zeros(len(labels), dtype=bool)
        used[machines.points] = True
        support = np.flatnonzero(used)
        support = support[np.argsort(labels[support], kind="stable")]
        column = np.empty(len(labels), dtype=np.int64)
        column[support] = np.arange(len(support))
        self.n_support_ = np.bincount(labels[support], minlength=k).astype(np.int32)

        sides = reduction.sides[machines.functions]
        rows = sides[:, 0]
        if reduction.pairwise:
            rows = np.where(labels[machines.points] == sides[:, 0], sides[:, 1] - 1, sides[:, 0])
        dual_coef = np.zeros((k - reduction.pairwise, len(support)))
        dual_coef[rows, column[machines.points]] = machines.coefficients
        if len(reduction.present) < k:
            machines = self._with_absent_classes(reduction, machines)
        if k == 2 and reduction.pairwise:
            dual_coef, machines = -dual_coef, replace(machines, intercepts=-machines.intercepts)
        elif k == 2:
            dual_coef, machines = (
                np.diff(dual_coef, axis=0),
                replace(machines, intercepts=np.diff(machines.intercepts)),
            )
        self.n_iter_ = np.minimum(machines.steps, np.iinfo(np.int32).max).astype(np.int32)
        return machines, support, dual_coef

    def _with_absent_classes(self, reduction: Reduction, machines: Machines) -> Machines:
        """A class without weight gets constant functions, under which it always loses."""
        present = np.isin(np.arange(reduction.n_classes), reduction.present)
        intercepts = np.full(reduction.n_classes, NEVER)
        if reduction.pairwise:
            intercepts = np.where(present[class_pairs(reduction.n_classes)[:, 0]], 1.0, -1.0)
        intercepts[reduction.slots] = machines.intercepts
        padded = {}
        if len(machines.norm) == len(machines.intercepts):
            for name in ("norm", "primal", "dual", "outcome", "steps"):
                values = getattr(machines, name)
                padded[name] = np.full(
                    len(intercepts), Outcome.CONVERGED * (name == "outcome"), dtype=values.dtype
                )
                padded[name][reduction.slots] = values
        return replace(machines, intercepts=intercepts, **padded)

    def _keep_sigmoids(
        self, reduction: Reduction, sample_weights: Floats, held_out: list[tuple[Batch, Floats]]
    ) -> None:
        """Where `predict` follows the probabilities, class weights must count in them too."""
        self.probA_, self.probB_ = np.empty(0), np.empty(0)
        if not self._calibrates:
            return
        self.class_count_ = np.bincount(
            reduction.labels[reduction.weights > 0], minlength=reduction.n_classes
        )
        pairs = replace(reduction, pairwise=True)
        if not reduction.pairwise:
            complete = sum(len(batch.problems) for batch, _ in held_out) == len(reduction.present)
            held_out = _differences(reduction, pairs, held_out) if complete else []
        slots, n_pairs = pairs.slots, len(class_pairs(reduction.n_classes))
        self.probA_, self.probB_ = np.full(n_pairs, _CERTAIN), np.zeros(n_pairs)
        self.probA_[slots] = -platt.USUAL_SLOPE  # for the pairs whose folds max_time left no time for
        weights = reduction.weights if self._predicts_by_probability else sample_weights
        # Weights count as repeats, but mere shares of a whole must not make the smoothing drown the data.
        weights = weights / min(1.0, weights[reduction.weights > 0].mean())
        for batch, scores in held_out:
            # A boundary that class weights have moved is not where the base rate's odds are even.
            unmoved = np.equal(*self.class_weight_[pairs.sides[batch.problems].T])
            anchored, segments = unmoved | self._predicts_by_probability, batch.segments
            sigmoids = platt.fit_sigmoids(segments, scores, batch.y, weights[segments.points], anchored)
            self.probA_[slots[batch.problems]], self.probB_[slots[batch.problems]] = sigmoids

    def _earlier(self) -> Earlier:
        matrix = self._coefficients()
        if len(self.classes_) == 2:
            # The joint problem has a function for each class, and the attributes hold their difference.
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
        return bool(np.shape(vars(self)["dual_coef_"])[0] < len(self.classes_))

    def _functions(self, dual_coef: Matrix) -> Matrix:
        k = len(self.classes_)
        if dual_coef.shape[0] not in (k - 1, k - (k == 2)) or np.shape(self.n_support_) != (k,):
            raise altered(self, f"dual_coef_ or n_support_ does not suit {k} classes")
        if k == 2 or not self._pairwise:
            return dual_coef
        table = dense(dual_coef)
        rows, columns = np.nonzero(table)
        own = np.arange(k).repeat(self.n_support_)[columns]
        other = rows + (rows >= own)
        pairs = pair_index(np.minimum(own, other), np.maximum(own, other), k)
        return sparse.csr_array(
            (table[rows, columns], (pairs, columns)), shape=(k * (k - 1) // 2, table.shape[1])
        )

    def decision_function(self, X: Any) -> Floats:
        """The scores ``f(x)``.

        With two classes, one a row, positive for ``classes_[1]``. With more, a column for each class, or with
        ``decision_function_shape="ovo"`` and one against one, a column for each pair.
        """
        return np.asarray(self._from_scores(X, self._decisions))

    def _decisions(self, scores: Floats) -> Floats:
        k = len(self.classes_)
        if k == 2:
            return np.asarray(scores[0])
        return (
            votes_and_confidence(scores, k)
            if self._pairwise and self.decision_function_shape == "ovr"
            else scores
        ).T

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
        return self._from_scores(X, lambda scores: self.classes_.take(self._winners(scores)), width)

    def _probabilities(self, scores: Floats) -> Floats:
        k = len(self.classes_)
        if k == 2:
            scores = -scores
        elif not self._pairwise:
            scores = np.subtract(*scores[class_pairs(k).T])
        fitted = self.probA_ != _CERTAIN
        sizes = getattr(self, "class_count_", None) if self._predicts_by_probability else None
        if fitted.all():
            return platt.couple(scores, self.probA_, self.probB_, k, sizes)
        # Coupling would leak some probability to a class without weight.
        present, probabilities = np.unique(class_pairs(k)[fitted]), np.zeros((scores.shape[1], k))
        probabilities[:, present] = platt.couple(
            scores[fitted],
            self.probA_[fitted],
            self.probB_[fitted],
            len(present),
            None if sizes is None else sizes[present],
        )
        return probabilities

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of ``classes_``."""
        check_is_fitted(self)
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return np.asarray(self._from_scores(X, self._probabilities, 4 * len(self.classes_) ** 2))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def distance(self, X: Any) -> Floats:
        """The signed distance in feature space to each boundary, ``f(x) / ‖w‖``.

        It has a column for each problem, or is a vector if there is one. For the joint problem it is the
        lead of the best score over the second, divided by the joint ``‖w‖``; with two classes it has the
        sign of `decision_function`.
        """

        def convert(scores: Floats) -> Floats:
            if len(self.margin_) < len(scores):
                scores = np.diff(np.sort(scores, axis=0)[-2:], axis=0)
            # The joint ‖w‖² of two classes is half that of their difference.
            halved = len(self.classes_) == 2 and self._scheme() == "crammer_singer"
            with np.errstate(invalid="ignore"):
                return _squeezed(scores * self.margin_[:, None] / (np.sqrt(2) if halved else 1))

        return np.asarray(self._from_scores(X, convert))

    def slack(self, X: Any, y: Any) -> Floats:
        """The hinge ``(1 − y f(x))₊``: in the shape of `distance`, and zero for rows outside a problem."""
        scores = self._from_scores(X, np.transpose).T
        y, k = checked_targets(self, y, scores.shape[1]), len(self.classes_)
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(f"y has the label {y[~known].tolist()[0]!r}, which is not among classes_.")
        member = np.arange(k)[:, None] == np.searchsorted(self.classes_, y)
        if len(self.margin_) < len(scores):
            rival = np.where(member, -np.inf, scores).max(axis=0)
            return np.asarray(np.maximum(1 + rival - scores.T[member.T], 0))
        if self._pairwise and k > 2:
            signs = np.subtract(*member[class_pairs(k).T], dtype=np.int8)
        else:
            signs = np.where(member[-len(scores) :], 1, -1)
        return _squeezed(np.maximum(1 - signs * scores, 0) * (signs != 0))


def _squeezed(table: Floats) -> Floats:
    return np.asarray(table[0] if len(table) == 1 else table.T)


def _differences(
    reduction: Reduction, pairs: Reduction, held_out: list[tuple[Batch, Floats]]
) -> list[tuple[Batch, Floats]]:
    """From held-out scores for each class to ``f_i − f_j`` on the points of each pair."""
    table = np.zeros((reduction.n_classes, len(reduction.labels)))
    for batch, scores in held_out:
        table[batch.segments.spread(reduction.sides[batch.problems, 0]), batch.segments.points] = scores
    return [
        (
            batch,
            np.subtract(
                *(
                    table[batch.segments.spread(side), batch.segments.points]
                    for side in pairs.sides[batch.problems].T
                )
            ),
        )
        for batch in pairs.batches()
    ]
