"""What `SVCCV`, `SVRCV` and `LinearSVCCV` share: the fit, its results, and fitting fold by fold."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import check_parameters, interval, one_of
from widemargin.engines.array.values import count, take
from widemargin.estimators.inputs import checked_weights, keeps_model_on_failure
from widemargin.estimators.kernel.progress_bar import progress_bar
from widemargin.estimators.notices import Notice
from widemargin.estimators.search.adaptive import adaptive_search
from widemargin.estimators.search.scoring import Responses, Scoring
from widemargin.estimators.search.trials import FitPath, Folds, Grid, OutOfTime, Trials, full_search
from widemargin.native.deadline import check_deadline, until
from widemargin.problems.budget import Budget
from widemargin.problems.certificate import NotSeparableError

# The share of max_time after which the search stops, to leave the rest for the final fit.
_SEARCH_SHARE = 0.75
_RESULTS = ("cv_results_", "n_splits_", "best_index_", "best_params_", "best_score_")
_CONSTRAINTS: dict[str, Any] = {
    "cv": ["cv_object"],
    "scoring": [one_of(set(get_scorer_names())), callable, list, tuple, set, dict, None],
    "refit": ["boolean", str, callable],
    "search": [one_of({"grid", "adaptive"})],
}


def search_constraints(learner: Any, *searched: str) -> dict[str, Any]:
    """The learner's, with a count or a list, such as ``Cs``, in place of each parameter that is searched."""
    kept = {name: rule for name, rule in learner._allowed_values.items() if name not in searched}
    values = [interval(Integral, 1, None, closed="left"), "array-like"]
    return kept | {f"{name}s": values for name in searched} | _CONSTRAINTS


def _fitted(estimator: Any) -> dict[str, Any]:
    """The attributes of the model, without the results of a search."""
    return {
        name: value for name, value in vars(estimator).items() if name.endswith("_") and name not in _RESULTS
    }


class SearchMixin(BaseEstimator):
    """Comes before the class of a ``_learner``, and chooses some of its parameters before fitting it."""

    _learner: ClassVar[Any]
    refit: Any = True  # for pickles that lack them
    search = "grid"

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Any, Indices | None]:
        """``X`` and ``y``, checked, and for classes each point's position among them."""
        raise NotImplementedError

    def _grid(self, folds: Folds, weights: Floats) -> Grid:
        raise NotImplementedError

    def _shared_paths(
        self, folds: Folds, grid: Grid, scoring: Scoring, budget: Budget
    ) -> AbstractContextManager[FitPath] | None:
        """A way to fit that shares work between candidates, or None if the parameters allow none."""
        raise NotImplementedError

    def _plain(self, **parameters: Any) -> Any:
        """The learner, with the parameters that it has in common with the search, and these."""
        own, known = self.get_params(deep=False), self._learner().get_params(deep=False)
        return self._learner(**({name: own[name] for name in own.keys() & known.keys()} | parameters))

    @keeps_model_on_failure
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        progress: Callable[[float], object] | None = None,
    ) -> Self:
        """Search, and fit the best candidate on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like
        sample_weight : array-like of shape (n_samples,), optional
            Weights count in the fits and in the scores.
        groups : array-like of shape (n_samples,), optional
            For a ``cv`` that takes groups, such as `~sklearn.model_selection.GroupKFold`.
        progress : function, optional
            Called after each candidate with the share of the search that is done, from 0 to 1.
        """
        check_parameters(self)
        budget, earlier = self._budget(), _fitted(self)
        scoring = Scoring(self._plain(), self.scoring, self.refit)
        folds = self._folds(X, y, sample_weight, groups)
        share = replace(budget, seconds=budget.seconds * (_SEARCH_SHARE if self.refit else 1))
        grid = self._grid(folds, checked_weights(folds.weights, len(folds.y)))
        trials, edges = self._search(folds, grid, scoring, share, progress)

        for name in [*_fitted(self), *_RESULTS]:
            self.__dict__.pop(name, None)
        self._keep_results(trials)
        if self.refit:
            best = self._plain(**self.best_params_)
            vars(best).update(earlier)  # for a warm start
            # The final fit goes on with the same clock, which kernel and linear learners read in these ways.
            vars(best).update(_budget=lambda: budget, _deadline=lambda: budget.started + budget.seconds)
            self.__dict__.update(_fitted(best.fit(X, y, sample_weight)))
        if hasattr(self, "best_score_"):
            self._warn_on_edges(edges)
        return self

    def _folds(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Folds:
        X, y, labels = self._training_data(X, y, sample_weight)
        weights = None if sample_weight is None else checked_weights(sample_weight, count(X))
        everyone, splitter = np.arange(len(y)), check_cv(self.cv, y, classifier=is_classifier(self))
        splits = [(everyone[train], everyone[test]) for train, test in splitter.split(X, y, groups)]
        if not splits:
            raise ValueError("cv gave no splits. If it is a generator, an earlier fit has used it up.")
        for train, test in splits:
            train = train if weights is None else train[weights[train] > 0]
            if not len(train) or not len(test):
                raise ValueError("A fold has no held-out rows, or no training rows with weight. Check cv.")
            if labels is not None and not np.ptp(labels[train]):
                raise ValueError(
                    "A fold's training rows are all of one class. Use fewer folds, or stratify them."
                )
        return Folds(X, y, labels, weights, splits)

    def _search(
        self,
        folds: Folds,
        grid: Grid,
        scoring: Scoring,
        budget: Budget,
        progress: Callable[[float], object] | None,
    ) -> tuple[Trials, list[tuple[str, int]]]:
        """The scores, and the edges of the grid beyond which there may be better ones."""
        separate = nullcontext(partial(self._separate_path, folds, budget))
        paths, edges = self._shared_paths(folds, grid, scoring, budget) or separate, None
        with progress_bar("Search", bool(self.verbose)) as bar, paths as fit_path:

            def report(done: float) -> None:
                if bar:
                    bar.report(done, self.tol)
                if progress:
                    progress(done)

            trials = Trials(grid, folds, scoring, fit_path, report)
            with suppress(OutOfTime), until(budget.started + budget.seconds):
                edges = (adaptive_search if self.search == "adaptive" else full_search)(trials)
        if progress:
            progress(1.0)
        if edges is None:
            choice = "the best of those" if trials.leader() else "the middle of the grid"
            detail = (
                f"It scored {len(trials.scores)} of {len(trials.candidates())} candidates, and took {choice}."
            )
            advice = "Allow more time, or use fewer candidates or folds."
            Notice("The search terminated early", "max_time", self.max_time, detail, advice, True).warn(4)
        elif not trials.leader():
            raise ValueError(
                "Every score of the search is NaN. Check that each fold suits the scorer, "
                "and each C the data."
            )
        return trials, edges or []

    def _separate_path(
        self, folds: Folds, budget: Budget, others: dict[str, float], Cs: list[float], chosen: list[int]
    ) -> Iterator[list[Responses | None]]:
        """A `FitPath` with a fit of its own for each fold and ``C``."""
        for C in Cs:
            yield [_fit_fold(self._plain(C=C, **others, verbose=0), folds, fold, budget) for fold in chosen]

    def _keep_results(self, trials: Trials) -> None:
        self.cv_results_, self.n_splits_ = trials.results(), len(trials.folds.splits)
        candidates = trials.candidates()
        if callable(self.refit):
            index = self.refit(self.cv_results_)
            if not isinstance(index, Integral) or not 0 <= int(index) < len(candidates):
                raise ValueError(
                    f"refit must return an index from 0 to {len(candidates) - 1}, not {index!r}."
                )
        elif self.refit or not trials.scoring.several:
            leader = trials.leader()
            index = candidates.index(leader or trials.middle())
            self.best_score_ = float(trials.of(leader).mean()) if leader else math.nan
        else:
            return
        self.best_index_, self.best_params_ = int(index), dict(self.cv_results_["params"][index])

    def _warn_on_edges(self, edges: list[tuple[str, int]]) -> None:
        # Scores change little with epsilon, and of its few values most are on an edge.
        for name, step in (edge for edge in edges if edge[0] != "epsilon"):
            value, direction = self.best_params_[name], "smaller" if step < 0 else "larger"
            event = f"The best {name}, {value:g}, is on the edge of the grid"
            Notice(
                event, advice=f"Try {direction} values in {name}s.", of_search=True, edge=(name, direction)
            ).warn(4)

    def _require_model(self) -> None:
        if "cv_results_" in vars(self) and "intercept_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} has no model, since it was fitted with refit=False."
            )

    def _from_scores(self, *arguments: Any) -> Any:
        self._require_model()
        return super()._from_scores(*arguments)

    @property
    def best_estimator_(self) -> Any:
        """The model as a plain learner. Each reading makes a new one, which shares the search's arrays."""
        self._require_model()
        check_is_fitted(self)
        best = self._plain(**self.best_params_)
        vars(best).update(_fitted(copy(self)))
        return best


def _fit_fold(model: Any, folds: Folds, fold: int, budget: Budget) -> Responses | None:
    """None where a hard margin does not exist."""
    check_deadline()
    (train, test), weights = folds.splits[fold], folds.weights
    if model.max_time is not None:
        model.set_params(max_time=max(budget.seconds_left(), 0))
    X, X_test = take(folds.X, train), take(folds.X, test)
    if model.__sklearn_tags__().input_tags.pairwise:
        X, X_test = X[:, train], X_test[:, train]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*max_time=")  # the search has one warning for that
            model.fit(X, folds.y[train], None if weights is None else weights[train])
    except NotSeparableError:
        return None
    check_deadline()
    return Responses(model, X_test)


@contextmanager
def counting_unfinished(tol: float) -> Iterator[list[bool]]:
    """Takes a flag for each fit that says whether it converged, and in the end warns once of the others."""
    converged: list[bool] = []
    yield converged
    if unfinished := converged.count(False):
        event = f"{unfinished} fits of the search ended short of tol={tol:g}, so their scores may be off"
        advice = "Allow more with max_iter, scale the features, or leave out the largest C."
        Notice(event, advice=advice, of_search=True).warn(8)
