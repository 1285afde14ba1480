"""What every learner does: check the input, ask a `Fitter`, keep the model, and predict from it.

A learner keeps its model in public attributes, which users may edit and which model files hold. `_keep_model`
writes them, and `_model` reads them back.
"""

import math
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from numbers import Integral, Real
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Matrix
from widemargin._parameters import Parameters, check_parameters, interval
from widemargin.engines.array.values import count
from widemargin.engines.dask.inputs import in_step
from widemargin.engines.remote import on_host
from widemargin.estimators.fitted_arrays import checked_coef, checked_intercepts
from widemargin.estimators.inputs import (
    checked_folds,
    checked_points,
    checked_targets,
    checked_weights,
    keeps_model_on_failure,
)
from widemargin.estimators.notices import Notice
from widemargin.estimators.reports import linear_notice
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.fitter import Fitter
from widemargin.fitting.linear import LinearFitter
from widemargin.models.calibration import Calibration
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions, cancellation
from widemargin.models.model import Model
from widemargin.models.rules import Rule
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# Sums of the squares of larger targets overflow float64.
_LARGEST_TARGET = 1e150


def model_of(estimator: Any) -> Model | None:
    """The model of one of this package's learners, which must be fitted. None for any other estimator."""
    return estimator._model() if isinstance(estimator, Learner) else None


def scores_of(learner: "Learner", X: Any) -> Floats:
    """`Model.scores` of rows that are yet to be checked."""
    return np.asarray(learner._answer(X, Model.scores))


def is_fitted_attribute(name: str) -> bool:
    return name[-1] == "_" and name[0] != "_"


def forget_fit(estimator: Any, keep: Container[str] = ()) -> None:
    estimator.__dict__ = {
        name: value
        for name, value in vars(estimator).items()
        if not is_fitted_attribute(name) or name in keep
    }


def take_fit(search: Any, learner: Any, results: Container[str]) -> None:
    """Gives a search the learner's fitted attributes in place of its own, other than its ``results``."""
    fitted = {name: value for name, value in vars(learner).items() if is_fitted_attribute(name)}
    forget_fit(search, results)
    vars(search).update(fitted)


def seed_of(random_state: Any) -> int:
    """None gives a fixed seed rather than a random one, since a solver's orders hardly change the model."""
    if random_state is None:
        return 0
    return int(check_random_state(random_state).randint(1 << 31, dtype=np.int64))


class Learner(Parameters, BaseEstimator):
    """A subclass names its `_loss`, and the rest of its `Problem` in `_settings`. By default it is linear."""

    n_jobs: Annotated[int | None, Integral, None] = None
    max_time: Annotated[float | None, interval(Real, 0, None, closed="both"), None] = None

    def __sklearn_is_fitted__(self) -> bool:
        return "intercept_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # The problem

    @property
    def _loss(self) -> str:
        """As `Problem` names it."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """The arguments of `Problem` that depend on no data. An intercept is free, if there is one."""
        numbers = {name: float(getattr(self, name)) for name in ("C", "epsilon", "nu") if hasattr(self, name)}
        return numbers if getattr(self, "fit_intercept", True) else numbers | {"constant": 0.0}

    def _problem(self, y: Any, weights: Floats) -> Problem:
        """Checks ``y``."""
        return Problem(self._loss, None, weights, **self._settings())

    def _budget(self, **method: Any) -> Budget:
        """Made first in a fit, since ``max_time`` counts from then."""
        steps = Budget.steps if self.max_iter < 0 else min(int(self.max_iter), Budget.steps)
        seconds = math.inf if self.max_time is None else float(self.max_time)
        return Budget(float(getattr(self, "tol", 0)), steps, seconds, **method)

    # Fitting

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A ``sample_weight`` of 2 counts a row twice, and 0 leaves it out."""
        return self._fit_and_warn(X, y, sample_weight)

    def _fit_and_warn(self, X: Any, y: Any, sample_weight: Any, folds: Any = None) -> Self:
        check_parameters(self)
        budget, lazy = self._budget(), getattr(self, "distributed", False)
        X, y, sample_weight, folds = in_step(X, y, sample_weight, folds, lazy=lazy)
        if notice := self._fit(X, y, sample_weight, budget, folds):
            notice.warn()
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, budget: Budget, folds: Any = None) -> Notice | None:
        """Returns what there is to warn of."""
        earlier = self._earlier()
        X, problem = self._afresh(X, y, sample_weight)
        if (calibrator := self._calibrator()) and folds is not None:
            calibrator = replace(calibrator, given=checked_folds(folds, count(X)))
        with self._fitter(X, problem) as fitter, self._progress(budget) as budget:
            return self._solve(fitter, problem, budget, earlier, calibrator)

    def _solve(
        self, fitter: Fitter, problem: Problem, budget: Budget, earlier: Any, calibrator: Calibrator | None
    ) -> Notice | None:
        model, solution = fitter.fit(problem, budget, earlier, calibrator)
        self._keep(model, fitter.X)
        return self._keep_solution(fitter, problem, solution)

    def _afresh(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Matrix, Problem]:
        """Forgets any fit, and returns the checked rows and their problem."""
        forget_fit(self)
        X = self._points_of_one_fit(X)
        return X, self._problem(y, checked_weights(sample_weight, count(X)))

    def _training_points(self, X: Any) -> Matrix:
        return checked_points(self, X, reset=True)

    def _points_of_one_fit(self, X: Any) -> Matrix:
        """`_training_points` for the learner's own fitter alone, which may ask less of them."""
        return self._training_points(X)

    def _fitter(self, X: Matrix, problem: Problem, **options: Any) -> Fitter:
        return LinearFitter(X, self.n_jobs)

    def _progress(self, budget: Budget) -> AbstractContextManager[Budget]:
        """The budget, reporting to a progress bar if there is to be one."""
        return nullcontext(budget)

    def _earlier(self) -> Any:
        """What ``warm_start`` needs of the last fit. A linear model's weights are a start by themselves."""
        if not (getattr(self, "warm_start", False) and "coef_" in vars(self)):
            return None
        weights = checked_coef(self)
        return Solution.unsolved(checked_intercepts(self, weights.shape[0]), weights)

    def _calibrator(self) -> Calibrator | None:
        return None

    def _follows_paths(self, X: Matrix, n_folds: int) -> bool:
        """Whether a search may fit its folds by `Fitter.paths`."""
        return False

    def _draw_as_fits(self, count: int) -> None:
        """Draws from NumPy's global generator whatever so many fits would, in place of those fits."""

    def _weights_in_gamma(self, weights: Floats) -> Floats:
        """How much each row counts in ``gamma="scale"``."""
        return weights

    def _keep(self, model: Model, X: Matrix) -> None:
        """A model that was just fitted to ``X``. Weights alone do not show an export how large rows are."""
        self._keep_model(model)
        self.__dict__.pop("cancellation_", None)
        if isinstance(functions := model.functions, LinearFunctions) and (
            ratio := cancellation(X, functions.weights, model.intercepts)
        ):
            self.cancellation_ = ratio

    def _keep_model(self, model: Model) -> None:
        assert isinstance(model.functions, LinearFunctions)
        self.coef_, self.intercept_ = model.functions.weights, model.intercepts

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        """Sets the attributes that describe the fit, and returns what there is to warn of."""
        self.certificate_ = solution.certificate()
        self.n_iter_: Any = max(solution.steps.tolist())
        return linear_notice(self, solution, fitter.design if isinstance(fitter, LinearFitter) else None)

    # Predicting

    def _model(self, device: str = "cpu") -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        functions = self._functions(device)
        return Model(
            functions, checked_intercepts(self, functions.count), *self._decision(functions), loss=self._loss
        )

    def _functions(self, device: str) -> LinearFunctions | KernelFunctions:
        return LinearFunctions(checked_coef(self), self.n_jobs)

    def _decision(self, functions: LinearFunctions | KernelFunctions) -> tuple[Rule, Any, Calibration | None]:
        """The model's rule, classes and calibration."""
        return Rule(), None, None

    def _query_points(self, X: Any) -> Matrix:
        return checked_points(self, X, reset=False)

    def _answer(self, X: Any, method: Callable[[Model, Matrix], Any]) -> Any:
        """One of the model's methods, on rows that are yet to be checked."""
        return method(self._model(), self._query_points(X))

    def predict(self, X: Any) -> Any:
        """Each row's class or value."""
        return self._answer(X, Model.predict)

    def _to_score(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
        """``y``, the predictions and the weights, computed if they are Dask's."""
        X, y, sample_weight = in_step(X, y, sample_weight, lazy=True)
        return y, in_step(self.predict(X))[0], sample_weight


class Regressor(RegressorMixin, Learner):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the variance of ``y`` that the predictions explain."""
        from sklearn.metrics import r2_score  # It loads late, since most programs never need it.

        y, predicted, weights = self._to_score(X, y, sample_weight)
        return float(r2_score(y, predicted, sample_weight=weights))

    def _problem(self, y: Any, weights: Floats) -> Problem:
        """``y`` is a vector, or has a column for each target if the estimator takes several."""
        y = on_host(y)
        if type(y) is not np.ndarray and y is not None and not sparse.issparse(y):
            y = np.asarray(y)
        if np.ndim(y) == 2 and y.shape[1] != 1 and self.__sklearn_tags__().target_tags.multi_output:
            targets = check_array(y, dtype=np.float64, input_name="y")
            checked_targets(self, targets[:, 0], len(weights))
        else:
            targets = checked_targets(self, y, len(weights)).astype(np.float64)
        if not np.abs(targets).max() < _LARGEST_TARGET:
            raise ValueError(
                "y has values that are missing, or too large: their squares overflow. Scale the targets."
            )
        return Problem(self._loss, targets, weights, **self._settings())
