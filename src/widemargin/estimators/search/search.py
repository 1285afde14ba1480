"""The one search: scores a learner's candidates on folds, and keeps the results."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from numbers import Integral
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Indices
from widemargin._parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    COUNT,
    ITERABLE,
    Parameters,
    check_parameters,
    has_methods,
    interval,
    one_of,
)
from widemargin.engines.array.values import count
from widemargin.engines.dask.inputs import in_step
from widemargin.estimators.inputs import checked_weights, keeps_model_on_failure
from widemargin.estimators.learner import forget_fit, is_fitted_attribute, take_fit
from widemargin.estimators.notices import Notice
from widemargin.estimators.progress_bar import progress_bar
from widemargin.estimators.search.adaptive import AdaptiveSearch
from widemargin.estimators.search.fits import FoldFits
from widemargin.estimators.search.scoring import Scoring, named_scorers
from widemargin.estimators.search.splits import SPLITTERS_OF_ROWS, Splits, counted_splits
from widemargin.estimators.search.trials import Folds, Grid, OutOfTime, Trials
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget
from widemargin.problems.certificate import NotSeparableError

# The share of max_time after which the search stops, to leave the rest for the final fit.
_SEARCH_SHARE = 0.75
_RESULTS = ("cv_results_", "n_splits_", "best_index_", "best_params_", "best_score_")
_SPLITTER = has_methods("split", "get_n_splits")
#: The values of a parameter to try, or how many.
Values = Annotated[Any, COUNT, ARRAY_LIKE]
#: In place of a learner's parameter that is searched. Reading it is an error.
SEARCHED: Any = property()


def _fitted(estimator: Any) -> dict[str, Any]:
    """The attributes of the model, without the results of a search."""
    return {
        name: value
        for name, value in vars(estimator).items()
        if is_fitted_attribute(name) and name not in _RESULTS
    }


def _possible_splits(count: int, y: Any, labels: Indices | None, groups: Any, scoring: Scoring) -> Splits:
    """Up to ``count`` folds that can be fitted and scored."""
    if labels is None:
        # R² needs two held-out rows.
        return counted_splits(min(count, max(len(y) // 2, 2)), y, False, groups)
    if not scoring.is_accuracy:
        # Other scores need rows of every class in each fold.
        count = min(count, max(np.bincount(labels).min(), 2))
    splits = counted_splits(count, labels, True, groups)
    return [(train, test) for train, test in splits if np.ptp(labels[train])] or splits


class Search(Parameters, BaseEstimator):
    """A subclass has ``max_time`` too."""

    cv: Annotated[Any, interval(Integral, 2, None, closed="left"), _SPLITTER, ITERABLE, None] = 5
    scoring: Annotated[Any, one_of(set(get_scorer_names())), callable, list, tuple, set, dict, None] = None
    refit: Annotated[Any, BOOLEAN, str, callable] = True
    search: Annotated[str, one_of({"grid", "adaptive"})] = "grid"
    # The error of a fit that leaves its candidate without a score, and does not end the search.
    _failure: ClassVar[type[Exception]] = NotSeparableError
    _warns_of_unfinished_fits = True
    # Groups are routed to a search if its splitter asks for them.
    __metadata_request__fit: ClassVar = {"groups": False, "progress": UNUSED}

    def _plain(self, **parameters: Any) -> Any:
        """The learner, not fitted, with these parameters."""
        raise NotImplementedError

    def _grid(self, folds: Folds) -> Grid:
        raise NotImplementedError

    def get_metadata_routing(self) -> MetadataRouter:
        """As in `GridSearchCV`, `fit` passes on the metadata that ``cv`` and the scorers ask for."""
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        for name, scorer in named_scorers(self.scoring).items():
            asked = get_routing_for_object(
                super().get_metadata_routing() if scorer is None else get_scorer(scorer)
            )
            if any(request is not None for request in asked.score.requests.values()):
                router.add(
                    **{f"scorer_{name}": asked},
                    method_mapping=MethodMapping().add(caller="fit", callee="score"),
                )
        return router

    @keeps_model_on_failure
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        progress: Callable[[float], object] | None = None,
        **metadata: Any,
    ) -> Self:
        """Search, and fit the best candidate on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like
        sample_weight : array-like of shape (n_samples,), optional
            Weights count in the fits and in the scores.
        groups : array-like of shape (n_samples,), optional
            For a ``cv`` that takes groups, such as `~sklearn.model_selection.GroupKFold`. If ``cv`` is a
            count, each group stays in one fold.
        progress : function, optional
            Called after each candidate with the share of the search that is done, from 0 to 1.
        **metadata
            With scikit-learn's metadata routing: whatever else ``cv`` and the scorers ask for.
        """
        check_parameters(self)
        learner = self._plain()
        budget, scoring = learner._budget(), Scoring(learner, self.scoring, self.refit)
        X, y, sample_weight, groups = in_step(
            X, y, sample_weight, groups, lazy=getattr(self, "distributed", False)
        )
        sample_weight, for_splitter, for_scorers = self._routed(sample_weight, groups, metadata)
        folds = self._folds(learner, X, y, sample_weight, for_splitter, scoring)
        scoring.supply(folds.y, folds.weights, for_scorers)
        share = replace(budget, seconds=budget.seconds * (_SEARCH_SHARE if self.refit else 1))
        trials, edges = self._search(folds, scoring, share, progress)
        earlier = _fitted(self)
        forget_fit(self)
        self._keep_results(trials)
        if self.refit:
            best = self._plain(**self.best_params_)
            vars(best).update(earlier)  # for a warm start
            calibration = folds.for_calibration(best, np.arange(len(folds.y)))
            if notice := best._fit(X, y, sample_weight, budget, calibration):
                notice.warn()
            take_fit(self, best, _RESULTS)
        for name, step in edges if "best_score_" in vars(self) else ():
            # Scores change little with epsilon, and of its few values most are on an edge.
            if name != "epsilon":
                event = f"The best {name}, {self.best_params_[name]:g}, is on the edge of the grid"
                side = "smaller" if step < 0 else "larger"
                Notice(
                    event, advice=f"Try {side} values in {name}s.", of_search=True, edge=(name, side)
                ).warn()
        return self

    def _routed(
        self, weights: Any, groups: Any, metadata: dict[str, Any]
    ) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """The fits' weights, the splitter's arguments, and those of each scorer that has asked for some."""
        if not get_config()["enable_metadata_routing"]:
            if metadata:
                raise TypeError(
                    f"fit got {', '.join(metadata)}, which needs scikit-learn's metadata routing."
                )
            return weights, {"groups": groups}, {}
        given = {
            name: value
            for name, value in {"sample_weight": weights, "groups": groups}.items()
            if value is not None
        }
        if not (given := given | metadata):
            return None, {"groups": None}, {}
        routed = process_routing(self, "fit", **given)
        scorers = {
            name.removeprefix("scorer_"): routed[name]["score"] for name in routed if name != "splitter"
        }
        unwanted = super().get_metadata_routing().fit.requests.get("sample_weight") is False
        return None if unwanted else weights, {"groups": groups} | routed["splitter"]["split"], scorers

    def _folds(
        self, learner: Any, X: Any, y: Any, sample_weight: Any, for_splitter: dict[str, Any], scoring: Scoring
    ) -> Folds:
        X = learner._training_points(X)
        problem = learner._problem(y, checked_weights(sample_weight, count(X)))
        weights, labels, y = None if sample_weight is None else problem.weights, None, problem.y
        if problem.single_label:
            labels, y = y, problem.classes[y]
        elif problem.multilabel:
            y = y.astype(np.int8)
        groups, counted = for_splitter["groups"], self.cv is None or isinstance(self.cv, Integral)
        # A function of the model cannot be given the pooled answers of many models.
        if each_row := type(self.cv) is LeaveOneOut and len(y) > 1 and not scoring.needs_model:
            splits: Splits = [(np.arange(len(y)), np.arange(len(y)))]
        elif counted:
            splits = _possible_splits(self.cv or Search.cv, y, labels, groups, scoring)
        else:
            everyone, splitter = np.arange(len(y)), check_cv(self.cv)
            splits = [
                (everyone[train], everyone[test]) for train, test in splitter.split(X, y, **for_splitter)
            ]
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
        related = not counted and not isinstance(self.cv, SPLITTERS_OF_ROWS)
        return Folds(X, problem, y, labels, weights, splits, groups, related, each_row)

    def _search(
        self, folds: Folds, scoring: Scoring, budget: Budget, progress: Callable[[float], object] | None
    ) -> tuple[Trials, list[tuple[str, int]]]:
        """The scores, and the edges of the grid beyond which there may be better ones."""
        grid, edges = self._grid(folds), None
        fits = FoldFits(self._plain, folds, budget, self._failure)
        shown = progress_bar("Search") if getattr(self, "verbose", False) else nullcontext()
        with shown as bar, fits.paths(grid, scoring) as fit_path:

            def report(done: float) -> None:
                if bar:
                    bar.report(done, budget.tol)
                if progress:
                    progress(done)

            trials = Trials(grid, folds, scoring, fit_path, report)
            with suppress(OutOfTime), until(budget.deadline):
                edges = self._explore(trials)
        if progress:
            progress(1.0)
        if fits.unfinished and self._warns_of_unfinished_fits:
            goal = f"tol={budget.tol:g}" if budget.tol else "converging"
            event = f"{fits.unfinished} fits of the search ended short of {goal}, so their scores may be off"
            advice = "Allow more with max_iter, scale the features, or leave out the largest C."
            Notice(event, advice=advice, of_search=True).warn()
        if edges is None:
            choice = "the best of those" if trials.leader() else "the middle of the grid"
            detail = (
                f"It scored {len(trials.scores)} of {len(trials.candidates())} candidates, and took {choice}."
            )
            advice = "Allow more time, or use fewer candidates or folds."
            Notice("The search terminated early", "max_time", self.max_time, detail, advice, True).warn()
        elif not trials.leader():
            raise ValueError(
                "Every score of the search is NaN. Check that each fold suits the scorer, "
                f"and each C the data. {fits.last_error}".rstrip()
            )
        return trials, edges or []

    def _explore(self, trials: Trials) -> list[tuple[str, int]]:
        """Score candidates, and return the edges to warn of."""
        search = AdaptiveSearch(trials)
        counted = [name for name in ("C", "gamma") if isinstance(getattr(self, f"{name}s", None), Integral)]
        return search.run() if self.search == "adaptive" else search.run_in_full(counted)

    def _keep_results(self, trials: Trials) -> None:
        self.cv_results_, self.n_splits_ = trials.results(), trials.folds.count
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


class LearnerCV(Search):
    """Comes before the class of its ``_learner``, whose parameters and fitted attributes it shares."""

    _learner: ClassVar[Any]
    _keywords_only = True

    def _plain(self, **parameters: Any) -> Any:
        own, known = self.get_params(deep=False), self._learner().get_params(deep=False)
        return self._learner(**({name: own[name] for name in own.keys() & known.keys()} | parameters))

    def _require_model(self) -> None:
        if "cv_results_" in vars(self) and "intercept_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} has no model, since it was fitted with refit=False."
            )

    def _answer(self, *arguments: Any) -> Any:
        self._require_model()
        return super()._answer(*arguments)

    @property
    def best_estimator_(self) -> Any:
        """The model as a plain learner. Each reading makes a new one, which shares the search's arrays."""
        self._require_model()
        check_is_fitted(self)
        best = self._plain(**self.best_params_)
        vars(best).update(_fitted(self))
        return best
