"""`LinearSVC` with ``C`` chosen by cross-validation."""

import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.array.values import take
from widemargin.estimators.inputs import checked_points, checked_targets, encoded_labels
from widemargin.estimators.linear.multilabel import checked_indicators, is_multilabel
from widemargin.estimators.linear.svc import LinearSVC
from widemargin.estimators.search.base import SearchMixin, counting_unfinished, search_constraints
from widemargin.estimators.search.grid import default_Cs, given_grid
from widemargin.estimators.search.scoring import Responses, Scoring
from widemargin.estimators.search.trials import FitPath, Folds, Grid
from widemargin.fitting.linear import fit_linear
from widemargin.kernels.functions import Linear
from widemargin.native.resources import available_memory
from widemargin.problems.budget import Budget

# Powers of ten, for points that are about a unit apart. Past them, a linear model hardly changes.
_C_RANGE = -1.0, 3.0
# The folds' copies of the data may take this share of the free memory, at up to so many bytes a value.
_MEMORY_SHARE, _BYTES_A_VALUE = 0.5, 12


class LinearSVCCV(SearchMixin, LinearSVC):
    """`LinearSVC` with ``C`` chosen by cross-validation, and then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `LinearSVC`. It is quicker because
    each fold follows a path of rising ``C``, on which each fit starts from the last. It takes `LinearSVC`'s
    other parameters, and has its attributes and methods. ``cv``, ``scoring``, ``refit``, ``search``,
    ``max_time`` and the results are as in `SVCCV`.

    Parameters
    ----------
    Cs : int or sequence of float, default=7
        The values of ``C``, or how many to spread from 0.1 to 1,000 over the mean squared distance between
        points.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> LinearSVCCV().fit(*load_iris(return_X_y=True)).best_score_ > 0.95
    True
    """

    __module__ = "widemargin"
    _learner = LinearSVC
    _allowed_values: ClassVar[dict[str, Any]] = search_constraints(LinearSVC, "C")

    def __init__(
        self,
        *,
        Cs: Any = 7,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        search: str = "grid",
        penalty: str = "l2",
        loss: str = "squared_hinge",
        dual: bool | str = "auto",
        tol: float = 1e-4,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        penalize_intercept: bool = True,
        probability: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def _budget(self) -> Budget:
        return Budget(seconds=math.inf if self.max_time is None else float(self.max_time))

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Any, Indices | None]:
        X = checked_points(self, X, reset=True)
        self._labels(y, X.shape[0], sample_weight)  # for its errors
        if is_multilabel(y):
            return X, checked_indicators(y, X.shape[0]).astype(np.int8), None
        y = checked_targets(self, y, X.shape[0])
        return X, y, encoded_labels(y)[1]

    def _grid(self, folds: Folds, weights: Floats) -> Grid:
        given = given_grid("Cs", self.Cs, infinity=True)
        return {"C": given or default_Cs(self.Cs, folds.X, weights, Linear(), _C_RANGE)}

    def _shared_paths(
        self, folds: Folds, grid: Grid, scoring: Scoring, budget: Budget
    ) -> AbstractContextManager[FitPath] | None:
        fits = _BYTES_A_VALUE * folds.X.size * len(folds.splits) < _MEMORY_SHARE * available_memory()
        warm = fits and grid["C"][-1] < math.inf and not self.probability
        return self._warm_paths(folds, budget) if warm else None

    @contextmanager
    def _warm_paths(self, folds: Folds, budget: Budget) -> Iterator[FitPath]:
        def one_fold(Cs: list[float], fold: int) -> Iterator[Responses]:
            (train, test), fit = folds.splits[fold], None
            weights = None if folds.weights is None else folds.weights[train]
            labels = self._labels(folds.y[train], len(train), weights)
            X, X_test = take(folds.X, train[labels.rows]), take(folds.X, test)
            for C in Cs:
                model = self._plain(C=C, verbose=0)
                settings = replace(model._settings(), deadline=budget.started + budget.seconds)
                if budget.late():
                    return
                fit = fit_linear(X, labels.codes, settings, labels.weights, labels.class_weights, fit)
                if budget.late():
                    return
                model.n_features_in_ = X.shape[1]
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    model._keep_model(labels, fit)
                converged.append(bool(model.certificate_.converged.all()))
                yield Responses(model, X_test)

        def fit_path(
            others: dict[str, float], Cs: list[float], chosen: list[int]
        ) -> Iterator[list[Responses | None]]:
            return map(list, zip(*(one_fold(Cs, fold) for fold in chosen), strict=False))

        with counting_unfinished(self.tol) as converged:
            yield fit_path
