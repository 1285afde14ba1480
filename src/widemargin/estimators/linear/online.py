"""The classifiers that learn point by point, and can go on from where they stopped."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin._parameters import Count, Flag, Seed, check_parameters
from widemargin.engines.array.values import count, joined, take
from widemargin.engines.dask.inputs import in_step
from widemargin.estimators.classifier import Classifier
from widemargin.estimators.fitted_arrays import altered
from widemargin.estimators.inputs import checked_targets, checked_weights, encoded_labels
from widemargin.estimators.kernel_arguments import KernelArgument, resolve_kernel
from widemargin.estimators.kernel_learner import KernelLearner
from widemargin.estimators.learner import seed_of
from widemargin.fitting.fitter import for_every_class, model_for
from widemargin.fitting.linear_data import LinearData
from widemargin.fitting.samples import affordable
from widemargin.fitting.smooth import SmoothFitter
from widemargin.kernels import Linear
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import own_classes
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.online.feature_spaces import FeatureSpace, InputSpace, KernelSpace

# About how long a pass and its objective take for each row and function, and for each of the row's values.
_SECONDS_PER_VISIT, _SECONDS_PER_VALUE = 2e-7, 1e-9


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The points of one call to ``fit`` or ``partial_fit``, and the weights to start from.

    ``reduced`` is ``problem`` on the rows that have weight and the classes that have a function. ``weights``
    are the rows that the last call left, or zeros, with nothing for the constant feature. A kernel's
    coefficients belong to ``points``, whose rows among all the data so far are ``positions``.
    """

    space: FeatureSpace
    problem: Problem
    reduced: Problem
    weights: Floats
    data: LinearData | None
    points: Matrix
    positions: Indices
    #: Whether rows were left out for lack of time.
    sampled: bool


class OnlineClassifier(Classifier, KernelLearner):
    """``partial_fit`` goes on from ``state_``: ``weights``, ``present``, ``rows`` and a learner's own."""

    kernel: KernelArgument = "linear"
    fit_intercept: Flag = True
    max_iter: Count = 1000
    shuffle: Flag = True
    random_state: Seed = None
    # The entries of `state_` that hold intercepts. The first begins with the model's.
    _intercept_keys: ClassVar[tuple[str, ...]] = ("intercepts",)

    def _weight_layout(self) -> tuple[float, int]:
        """The value of the constant feature, and the rows of weights that each problem has."""
        raise NotImplementedError

    def _budget(self, **method: Any) -> Budget:
        return super()._budget(seed=seed_of(self.random_state), **method)

    def _training_set(self, X: Any, y: Any, sample_weight: Any, budget: Budget) -> TrainingSet:
        """For ``fit``. A pass is never cut short, so it is over a sample if there is no time for all."""
        X, problem = self._afresh(X, y, sample_weight)
        self.kernel_ = resolve_kernel(self, X, problem.weights)
        self.state_: dict[str, Any] = {"present": problem.present, "rows": 0}
        sample = problem
        if isinstance(self.kernel_, Linear):
            seconds = _SECONDS_PER_VISIT + _SECONDS_PER_VALUE * X.size / count(X)
            sample = affordable(problem, budget, seconds * len(own_classes(problem)))
        return self._in_feature_space(X, sample, sampled=sample is not problem)

    def _partial_training_set(self, X: Any, y: Any, classes: Any, sample_weight: Any = None) -> TrainingSet:
        """For ``partial_fit``."""
        check_parameters(self)
        if self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError(
                "partial_fit needs the points themselves, so it cannot take a precomputed kernel."
            )
        X, y, sample_weight = in_step(X, y, sample_weight)
        first = not hasattr(self, "state_")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        X = self._training_points(X) if first else self._query_points(X)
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
        if not np.isin(codes[weights > 0], self.state_["present"]).all():
            raise ValueError("y has a class that had no weight in fit, and so has no model to go on from.")
        problem = Problem(self._loss, codes, weights, classes=self.classes_, **self._settings())
        return self._in_feature_space(X, problem)

    def _adopt_edits(self) -> None:
        """Where the user has changed the model, the last iterate and the average both go on from it."""
        state, present = dict(self.state_), self.state_["present"]
        problems = 1 if len(present) == 2 else len(present)
        rows = np.arange(problems) if len(present) == len(self.classes_) else present[-problems:]
        edited = self._model()
        functions = edited.functions
        model = functions.weights if isinstance(functions, LinearFunctions) else functions.table
        if functions.count != (1 if len(self.classes_) == 2 else len(self.classes_)):
            raise altered(self, f"it has {functions.count} functions for {len(self.classes_)} classes")
        intercepts = edited.intercepts[rows]
        stored = state["weights"]
        model = sparse.csr_array(model) if sparse.issparse(stored) else dense(model)
        if model.shape[1] != stored.shape[1] or (model[rows] != stored[:problems]).nonzero()[0].size:
            state["weights"] = model[np.resize(rows, stored.shape[0])]
        if (intercepts != state[self._intercept_keys[0]][:problems]).any():
            state |= {key: np.resize(intercepts, len(state[key])) for key in self._intercept_keys}
        self.state_ = state

    def _in_feature_space(self, X: Matrix, problem: Problem, sampled: bool = False) -> TrainingSet:
        fitter, present = SmoothFitter(X, self.kernel_, self.cache_size, self.n_jobs), self.state_["present"]
        X, (constant, copies) = fitter.points(problem), self._weight_layout()
        earlier = self.state_.get("weights")
        positions = self.state_["rows"] + problem.rows
        reduced = problem.reduced(present)
        functions, data = len(own_classes(reduced)), None
        if isinstance(self.kernel_, Linear):
            data = LinearData(X, constant, remove_offset=False, earlier_coef=earlier, n_jobs=self.n_jobs)
            data.require_room(functions, copies=8)
            space: FeatureSpace = InputSpace(data.design)
            earlier = None if earlier is None else data.weights(earlier)
        else:
            new = count(X)
            if earlier is not None:
                X, positions = joined(self._model().functions.vectors, X), np.r_[self.support_, positions]  # type: ignore[union-attr]
                earlier = np.pad(earlier, ((0, 0), (0, new + 1)))
            space = KernelSpace(fitter.matrix(X, functions, copies=8), new, constant)
        weights = np.zeros((copies * functions, space.width)) if earlier is None else earlier
        return TrainingSet(space, problem, reduced, weights, data, X, positions, sampled)

    def _store_model(self, training: TrainingSet, weights: Floats, intercept: Floats, **state: Any) -> None:
        """The model is the first rows of ``weights``, one for each entry of ``intercept``."""
        problem = training.problem
        present = self.state_["present"]
        if training.data:
            stored = training.data.coefficients(weights)[0]
        else:
            stored = weights[:, kept := np.flatnonzero(weights[:, :-1].any(axis=0))]
        found = Solution.unsolved(intercept.copy(), stored[: len(intercept)].copy())
        solution = for_every_class(problem, found, present)
        functions: LinearFunctions | KernelFunctions = LinearFunctions(solution.weights)
        if not training.data:
            vectors = np.empty((0, 0)) if isinstance(self.kernel_, str) else take(training.points, kept)
            functions = KernelFunctions(self.kernel_, vectors, training.positions[kept], solution.weights)
        self._keep(model_for(problem, functions, solution.intercepts), training.points)
        self.__dict__.pop("compression_", None)
        self.state_ = {
            "weights": stored,
            "present": present,
            "rows": self.state_["rows"] + len(problem.y),
            **state,
        }
