"""The classifiers that learn point by point, and can go on from where they stopped."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.engines.array.values import count, joined
from widemargin.estimators.classifier import Labels
from widemargin.estimators.fitted_arrays import altered, checked_coef, checked_intercepts, checked_support
from widemargin.estimators.inputs import checked_targets, checked_weights, encoded_labels
from widemargin.estimators.kernel_arguments import checked_kernel_input, resolve_kernel
from widemargin.estimators.linear.any_kernel import AnyKernelClassifier
from widemargin.fitting.linear_data import LinearData
from widemargin.solvers.online.feature_spaces import FeatureSpace, InputSpace, KernelSpace


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The points of one call to ``fit`` or ``partial_fit``, and the weights to start from.

    ``signs`` has a row for each problem. ``weights`` are the rows that the last call left, or zeros, with
    nothing for the constant feature. A kernel's coefficients belong to ``points``, whose rows among all the
    data so far are ``positions``.
    """

    space: FeatureSpace
    labels: Labels
    signs: Floats
    weights: Floats
    data: LinearData | None
    points: Matrix
    positions: Indices


class OnlineClassifier(AnyKernelClassifier):
    """``partial_fit`` goes on from ``state_``: ``weights``, ``present``, ``rows`` and a learner's own."""

    state_: dict[str, Any]
    # The entries of `state_` that hold intercepts. The first begins with the model's.
    _intercept_keys: ClassVar[tuple[str, ...]] = ("intercepts",)

    def _training_set(self, X: Any, y: Any, sample_weight: Any, constant: float, copies: int) -> TrainingSet:
        """For ``fit``. The learner has ``copies`` rows of weights for each problem."""
        X, labels = self._start_fit(X, y, sample_weight)
        self.state_ = {"present": labels.present, "rows": 0}
        return self._in_feature_space(X, labels, constant, copies)

    def _partial_training_set(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, constant: float, copies: int
    ) -> TrainingSet:
        """For ``partial_fit``."""
        if self._is_precomputed:
            raise ValueError(
                "partial_fit needs the points themselves, so it cannot take a precomputed kernel."
            )
        first = not hasattr(self, "state_")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        X = checked_kernel_input(self, X, self.kernel if first else self.kernel_, reset=first)
        if classes is not None:
            classes = encoded_labels(checked_targets(self, classes, len(classes)))[0]
            if not first and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes={classes} is not the same as on the first call: {self.classes_}.")
            if len(classes) < 2:
                raise ValueError(f"classes must name at least 2 classes, but it has one class: {classes}.")
            self.classes_ = classes
        codes, weights = self._codes(y, count(X)), checked_weights(sample_weight, count(X))
        if first:
            self.kernel_ = resolve_kernel(self, X, weights)
            self.state_ = {"present": np.arange(len(self.classes_)), "rows": 0}
        else:
            self._adopt_edits()
        present, rows = self.state_["present"], np.flatnonzero(weights)
        if not np.isin(codes[rows], present).all():
            raise ValueError("y has a class that had no weight in fit, and so has no model to go on from.")
        codes = np.searchsorted(present, codes[rows])
        labels = Labels(
            self.classes_, present, np.ones(len(present)), rows, codes, weights[rows], len(weights)
        )
        return self._in_feature_space(labels.points(X), labels, constant, copies)

    def _adopt_edits(self) -> None:
        """Where the user has changed the model, the last iterate and the average both go on from it."""
        state, present = dict(self.state_), self.state_["present"]
        problems = 1 if len(present) == 2 else len(present)
        rows = np.arange(problems) if len(present) == len(self.classes_) else present[-problems:]
        if self._is_linear:
            model = checked_coef(self)
        else:
            self.support_vectors_, model = checked_support(self, self.support_vectors_, self.dual_coef_)
        if model.shape[0] != (1 if len(self.classes_) == 2 else len(self.classes_)):
            raise altered(self, f"it has {model.shape[0]} functions for {len(self.classes_)} classes")
        intercepts = np.broadcast_to(checked_intercepts(self, model.shape[0]), model.shape[0])[rows]
        stored = state["weights"]
        model = sparse.csr_array(model) if sparse.issparse(stored) else dense(model)
        if model.shape[1] != stored.shape[1] or (model[rows] != stored[:problems]).nonzero()[0].size:
            state["weights"] = model[np.resize(rows, stored.shape[0])]
        if (intercepts != state[self._intercept_keys[0]][:problems]).any():
            state |= {key: np.resize(intercepts, len(state[key])) for key in self._intercept_keys}
        self.state_ = state

    def _in_feature_space(self, X: Matrix, labels: Labels, constant: float, copies: int) -> TrainingSet:
        earlier, positions = self.state_.get("weights"), self.state_["rows"] + labels.rows
        data = None
        if self._is_linear:
            data = LinearData(X, constant, remove_offset=False, earlier_coef=earlier, n_jobs=self.n_jobs)
            data.require_room(labels.n_problems, copies=8)
            space: FeatureSpace = InputSpace(data.design)
            earlier = None if earlier is None else data.weights(earlier)
        else:
            new = count(X)
            if earlier is not None:
                X, positions = joined(self.support_vectors_, X), np.r_[self.support_, positions]
                earlier = np.pad(earlier, ((0, 0), (0, new + 1)))
            space = KernelSpace(self._kernel_matrix(X, labels.n_problems, copies=8), new, constant)
        weights = np.zeros((copies * labels.n_problems, space.width)) if earlier is None else earlier
        signs = np.array([labels.signs(problem) for problem in range(labels.n_problems)])
        return TrainingSet(space, labels, signs, weights, data, X, positions)

    def _store_model(self, training: TrainingSet, weights: Floats, intercept: Floats, **state: Any) -> None:
        """The model is the first rows of ``weights``, one for each entry of ``intercept``."""
        labels, problems = training.labels, len(intercept)
        if training.data is not None:
            stored = training.data.coefficients(weights)[0]
            self.coef_, self.intercept_ = labels.per_class(stored[:problems].copy(), intercept.copy())
        else:
            kept = np.flatnonzero(weights[:, :-1].any(axis=0))
            self._keep_support(training.points, kept, training.positions)
            stored = weights[:, kept]
            self.dual_coef_, self.intercept_ = labels.per_class(stored[:problems].copy(), intercept.copy())
        self.__dict__.pop("compression_", None)
        rows = self.state_["rows"] + labels.n_points
        self.state_ = {"weights": stored, "present": labels.present, "rows": rows, **state}
