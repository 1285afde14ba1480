"""`SVC` with ``C`` and ``gamma`` chosen by cross-validation."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from inspect import signature
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.model_selection import check_cv

from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import check_parameters, interval, one_of
from widemargin.engines.array.values import count, take
from widemargin.estimators.classifier import weigh_classes
from widemargin.estimators.inputs import checked_weights, keeps_model_on_failure
from widemargin.estimators.kernel.kernel_checks import DIVERGENCE
from widemargin.estimators.kernel.progress_bar import progress_bar
from widemargin.estimators.kernel.svc import SVC
from widemargin.estimators.kernel_arguments import named_kernel, resolve_kernel, takes_gamma
from widemargin.estimators.search.grid import default_Cs, default_gammas, given_grid, warn_on_edge
from widemargin.estimators.search.held_out import HeldOut
from widemargin.native.deadline import check_deadline, until
from widemargin.native.resources import require_memory
from widemargin.problems.certificate import NotSeparableError
from widemargin.problems.margins import SoftMargin
from widemargin.problems.reductions import Reduction
from widemargin.problems.search import Search
from widemargin.solvers.limits import Limits

_Splits = list[tuple[Indices, Indices]]
# For each point of each problem of each fold: its place, label, weight and held-out scores.
_BYTES_A_VARIABLE = 64.0
_SEARCH_ARGUMENTS = ("Cs", "gammas", "cv", "scoring")
# The share of max_time after which the search stops, to leave the rest for the final fit.
_SEARCH_SHARE = 0.75
# A place in the grid, by C and gamma, and its score on each split.
_Scored = tuple[int, int, Floats]


class SVCCV(SVC):
    """`SVC` with ``C`` and ``gamma`` chosen by cross-validation, and then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `SVC`. It is quicker because folds
    and values of ``C`` share kernel values, values of ``gamma`` share dot products, and each fit starts from
    the last. Crammer–Singer, a hard margin, and scorers that are functions or need probabilities are
    fitted fold by fold instead.

    It takes `SVC`'s parameters, but for ``C`` and ``gamma``, and has its attributes and methods. ``max_time``
    covers both the search, which may take three quarters of it, and the final fit. A search that is cut short
    has NaN for the scores that it did not reach, and takes the middle of the grid if it reached none.

    Parameters
    ----------
    Cs : int or sequence of float, default=6
        The values of ``C``, or how many to spread over a range that suits the kernel's scale.
    gammas : int or sequence of float, default=5
        The same for ``gamma``, around the inverse of the mean squared distance between points. It is ignored
        for a kernel that has no ``gamma`` argument.
    cv : int, splitter or iterable of (train, test), default=5
    scoring : str or function, optional
        As in scikit-learn. The default is accuracy.

    Attributes
    ----------
    best_params_ : dict
        Ties go to the smallest ``C``, and then to the smallest ``gamma``.
    best_score_ : float
    best_index_ : int
    cv_results_ : dict
        As in ``GridSearchCV``, without the times, in order of rising ``C`` and then rising ``gamma``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> SVCCV().fit(*load_iris(return_X_y=True)).best_score_ > 0.95
    True
    """

    __module__ = "widemargin"
    _allowed_values: ClassVar[dict[str, Any]] = {
        **{name: rule for name, rule in SVC._allowed_values.items() if name not in ("C", "gamma")},
        "Cs": [interval(Integral, 1, None, closed="left"), "array-like"],
        "gammas": [interval(Integral, 1, None, closed="left"), "array-like"],
        "cv": ["cv_object"],
        "scoring": [one_of(set(get_scorer_names())), callable, None],
    }

    def __init__(
        self,
        *,
        Cs: Any = 6,
        gammas: Any = 5,
        cv: Any = 5,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: str | float = "auto",
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        loss: str = "hinge",
        fit_intercept: bool = True,
        multi_class: str = "ovo",
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        distributed: bool = False,
        calibration: str = "weighted",
    ) -> None:
        self._keep(locals())

    def _svc(self, **parameters: Any) -> SVC:
        given = self.get_params(deep=False)
        shared = {name: value for name, value in given.items() if name not in _SEARCH_ARGUMENTS}
        return SVC(**(shared | parameters))

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and fit the best. Weights count in fits and scores; ``groups`` go to the splitter."""
        check_parameters(self)
        limits, points = self._limits(), self._training_points(X)
        weights = checked_weights(sample_weight, count(points))
        last = self._svc()
        last.__dict__.update({name: value for name, value in vars(self).items() if name.endswith("_")})
        reduction = self._reduction(y, weights)
        self._check_feasible(reduction)
        labels = self.classes_[reduction.labels]
        splits = self._splits(points, labels, groups)
        Cs, gammas, kernels = self._grid(points, weights)
        scores = np.full((len(Cs), len(gammas), len(splits)), np.nan)
        given = None if sample_weight is None else weights
        share = replace(limits, seconds=_SEARCH_SHARE * limits.seconds)
        if self._can_share(Cs):
            scored = self._shared_scores(points, reduction, given, splits, Cs, kernels, share)
        else:
            scored = self._separate_scores(points, labels, given, splits, Cs, kernels, share)
        finished = self._collect(scored, scores, share)

        self._keep_results(Cs, gammas, scores, finished)
        if self.max_time is not None:
            last.__dict__["_limits"] = lambda: limits  # the final fit goes on with the same clock
        best = last.set_params(**self.best_params_).fit(X, y, sample_weight)
        fresh = {"cv_results_", "best_params_", "best_score_", "best_index_"}
        self.__dict__.update(
            {name: value for name, value in vars(best).items() if name.endswith("_") and name not in fresh}
        )
        if finished:
            warn_on_edge(Cs, gammas, scores.mean(axis=2), self.best_index_)
        return self

    def _splits(self, X: Matrix, labels: Any, groups: Any) -> _Splits:
        splits = list(check_cv(self.cv, labels, classifier=True).split(X, labels, groups))
        if not splits:
            raise ValueError("cv gave no splits. If it is a generator, an earlier fit has used it up.")
        everyone = np.arange(len(labels))
        return [(everyone[train], everyone[test]) for train, test in splits]

    def _grid(self, X: Matrix, weights: Floats) -> tuple[list[float], list[Any], list[Any]]:
        """The values of ``C``, those of ``gamma`` (one None if the kernel has none), and their kernels."""
        gammas: list[Any] = [None]
        if takes_gamma(self.kernel):
            gammas = given_grid("gammas", self.gammas) or default_gammas(self.gammas, X, weights, self.kernel)
        kernels = [
            resolve_kernel(self._svc(), X)
            if gamma is None
            else named_kernel(self.kernel, gamma, self.degree, self.coef0)
            for gamma in gammas
        ]
        Cs = given_grid("Cs", self.Cs) or default_Cs(self.Cs, X, weights, kernels[len(kernels) // 2])
        return Cs, gammas, kernels

    def _collect(self, scored: Iterator[_Scored], scores: Floats, limits: Limits) -> bool:
        """Run the search into ``scores``, and say whether there was time for all of it."""
        done, total = 0, int(len(scores) * scores.shape[1])
        with progress_bar("Search", bool(self.verbose)) as progress, until(limits.started + limits.seconds):
            report = progress.report if progress else None
            for c, g, row in scored:
                scores[c, g], done = row, done + 1
                if report:
                    report(done / total, self.tol)
        if done < total:
            choice = "the best of those" if done else "the middle of the grid"
            message = (
                f"The search terminated early (max_time={self.max_time}). It scored {done} of {total} "
                f"candidates, and took {choice}. Allow more time, or use fewer candidates or folds."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return done == total

    def _can_share(self, Cs: list[float]) -> bool:
        by_scores = not callable(self.scoring) and not self._calibrates
        return by_scores and self.multi_class != "crammer_singer" and Cs[-1] < math.inf

    def _shared_scores(
        self,
        X: Matrix,
        reduction: Reduction,
        weights: Floats | None,
        splits: _Splits,
        Cs: list[float],
        kernels: list[Any],
        limits: Limits,
    ) -> Iterator[_Scored]:
        labels, scorer = reduction.labels, check_scoring(self._svc(), self.scoring or "accuracy")
        fold_weights = np.array(
            [np.bincount(train, minlength=len(labels)) for train, _ in splits], dtype=np.float64
        )
        for row in fold_weights:
            row *= 1.0 if weights is None else weights
            if len(np.unique(labels[row > 0])) < 2:
                raise ValueError(
                    "A fold's training rows are all of one class. Use fewer folds, or stratify them."
                )
            row *= weigh_classes(self.class_weight, self.classes_, labels, row)[labels]
        seen = [np.bincount(labels, row, reduction.n_classes) > 0 for row in fold_weights]
        variables = fold_weights.size * (reduction.n_classes - reduction.pairwise)
        require_memory(
            _BYTES_A_VARIABLE * variables, f"A search of {len(splits)} folds", "Use fewer folds, or a sample."
        )
        margins = [SoftMargin(C, self.loss == "squared_hinge", bool(self.fit_intercept)) for C in Cs]
        if self.loss != "hinge" and not getattr(kernels[0], "_positive", True):
            raise ValueError(DIVERGENCE)

        unfinished, order = 0, _from_the_middle(len(kernels))
        engine = self._engine(
            X, kernels[order[0]], balanced=bool(self.fit_intercept), keep_dots=len(kernels) > 1
        )
        with closing(engine):
            search = Search(reduction, fold_weights, [test for _, test in splits], engine)
            row = np.empty(len(splits))
            for g in order:
                check_deadline()
                if g != order[0]:
                    engine.set_kernel(kernels[g])
                for c, models in enumerate(search.models(margins, engine, limits)):
                    # Without new models, the scores are those of the last C.
                    for s, model in enumerate(models or ()):
                        check_deadline()
                        unfinished, test = unfinished + (not model.converged), splits[s][1]
                        extra = {} if weights is None else {"sample_weight": weights[test]}
                        held_out = HeldOut(self, search.reduction, engine, model, seen[s])
                        row[s] = scorer(held_out, search.tests[s], self.classes_[labels[test]], **extra)
                    yield c, g, row
        if unfinished:
            message = (
                f"{unfinished} fits of the search ended short of tol={self.tol:g}, so their scores may be "
                "off. Allow more with max_iter, scale the features, or leave out the largest C."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def _separate_scores(
        self,
        X: Matrix,
        y: Any,
        weights: Floats | None,
        splits: _Splits,
        Cs: list[float],
        kernels: list[Any],
        limits: Limits,
    ) -> Iterator[_Scored]:
        for g, c in product(_from_the_middle(len(kernels)), _from_the_middle(len(Cs))):
            model = self._svc(C=Cs[c], kernel=kernels[g], verbose=False, warm_start=False)
            row = [_fit_and_score(model, self.scoring, X, y, weights, *split, limits) for split in splits]
            yield c, g, np.array(row)

    def _keep_results(self, Cs: list[float], gammas: list[Any], scores: Floats, finished: bool) -> None:
        table = scores.reshape(-1, scores.shape[2])
        means = table.mean(axis=1)
        if (unscored := np.isnan(means).all()) and finished:
            raise ValueError(
                "Every score of the search is NaN. Check that each fold suits the scorer, "
                "and each C the data."
            )
        grid = [{"C": C} | ({} if gamma is None else {"gamma": gamma}) for C in Cs for gamma in gammas]
        self.cv_results_ = {
            "params": grid,
            **{f"param_{name}": np.array([point[name] for point in grid]) for name in grid[0]},
            **{f"split{s}_test_score": column.copy() for s, column in enumerate(table.T)},
            "mean_test_score": means,
            "std_test_score": table.std(axis=1),
            "rank_test_score": rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32),
        }
        middle = (len(Cs) - 1) // 2 * len(gammas) + (len(gammas) - 1) // 2
        self.best_index_ = middle if unscored else int(np.nanargmax(means))
        self.best_params_, self.best_score_ = dict(grid[self.best_index_]), float(means[self.best_index_])


def _from_the_middle(count: int) -> list[int]:
    """Places along the grid, the likeliest best first, in case time runs out."""
    return sorted(range(count), key=lambda place: abs(2 * place - count + 1))


def _fit_and_score(
    model: SVC,
    scoring: Any,
    X: Matrix,
    y: Any,
    weights: Floats | None,
    train: Indices,
    test: Indices,
    limits: Limits,
) -> float:
    """NaN where a hard margin does not exist."""
    check_deadline()
    if model.max_time is not None:
        model.set_params(max_time=max(limits.seconds_left(), 0))
    fitted, tested = (
        take(X, rows)[:, train] if isinstance(model.kernel, str) else take(X, rows) for rows in (train, test)
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*max_time=")  # the search has one warning for that
            model.fit(fitted, y[train], None if weights is None else weights[train])
    except NotSeparableError:
        return math.nan
    check_deadline()
    weighted = weights is not None and (
        not callable(scoring) or "sample_weight" in signature(scoring).parameters
    )
    extra = {"sample_weight": weights[test]} if weights is not None and weighted else {}
    return float(check_scoring(model, scoring)(model, tested, y[test], **extra))
