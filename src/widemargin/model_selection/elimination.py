"""Recursive feature elimination on a Gram matrix, from which each step subtracts the columns it drops."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import feature_selection, get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.validation import validate_data

from widemargin._arrays import Floats, Indices
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.search.scoring import HeldOutModel, Metric, Responses
from widemargin.estimators.search.sharing import can_share
from widemargin.fitting.dual import DualFitter
from widemargin.fitting.linear_dual import dual_budget, dual_problem, has_dual
from widemargin.native.resources import cache_bytes
from widemargin.problems.solution import FoldScores
from widemargin.solvers.threads import serial_blas

# Subtraction loses digits, so the matrix is made afresh when its trace, or the number of columns, has fallen
# to this share.
_SHARE_LEFT_TO_RENEW = 0.5


class _Step(NamedTuple):
    """A fit on the columns whose ``ranking`` is 1, and its answers for the held-out rows."""

    ranking: Indices
    responses: Responses


def _steps(
    selector: Any, X: Floats, y: Any, weights: Any, fewest: int, split: tuple[Any, Any]
) -> Iterator[_Step]:
    """Down to the ``fewest`` columns. It is a `ValueError` if the fits cannot be shared."""
    learner, (train, test) = clone(selector.estimator), split
    problem = learner._problem(y[train], checked_weights(weights, len(y))[train])
    n, budget = len(problem.weights), dual_budget(learner._budget(), len(y))
    if not has_dual(problem) or 16.0 * len(y) ** 2 > cache_bytes("auto", 16.0 * len(y) ** 2):
        raise ValueError("These fits cannot be shared.")
    step = int(max(1, selector.step * X.shape[1]) if selector.step < 1 else selector.step)
    columns, features = np.vstack([X[train], X[test]]).T.astype(np.float64, order="C"), np.arange(X.shape[1])
    columns -= problem.balanced * columns[:, :1]  # An offset would only cost digits.
    ranking, solution, constant = np.ones(len(features), dtype=np.int64), None, (problem.constant or 0) ** 2
    K, trace, kept = np.zeros((1, 1)), np.inf, np.ones(len(features), dtype=bool)
    while True:
        if min(K.trace() / trace, kept.mean()) <= _SHARE_LEFT_TO_RENEW:
            columns, features, kept = columns[kept], features[kept], kept[kept]
            trace = (K := columns.T @ columns).trace() or np.inf
        with DualFitter(K[:n, :n] + constant, "precomputed", 0.0, n_jobs=learner.n_jobs) as fitter:
            solution = fitter.solve(dual_problem(problem), budget, solution)
        if not solution.all_converged:
            raise ValueError("A plain fit has the words for why this one did not converge.")
        beta = np.zeros((len(solution.intercepts), len(K)))
        beta[solution.weights.functions, solution.weights.points] = solution.weights.values
        scores = FoldScores.of(beta @ (K[:, n:] + constant) + solution.intercepts[:, None])
        yield _Step(ranking, Responses(HeldOutModel(learner, problem, scores), np.arange(len(K) - n)))
        if (count := min(step, int(kept.sum()) - fewest)) <= 0:
            return
        importances = np.where(kept, np.square(columns @ beta.T).sum(axis=1), np.inf)
        least = np.flatnonzero(importances <= np.partition(importances, count - 1)[count - 1])
        dropped = least[importances[least].argsort(kind="stable")[:count]]
        kept[dropped] = False
        ranking = ranking + 1
        ranking[features[kept]] = 1
        K -= columns[dropped].T @ columns[dropped]


def _checked(selector: Any, X: Any, y: Any, others: dict[str, Any]) -> tuple[Floats, Any]:
    """The data, or a `ValueError` where scikit-learn's own loop is needed, or is as quick."""
    learner, step = selector.estimator, selector.step
    plain = (
        selector.importance_getter == "auto" and not others and not get_config()["enable_metadata_routing"]
    )
    linear = can_share(learner) and getattr(learner, "kernel", "linear") == "linear"
    if plain and linear and step > 0 and (step < 1 or isinstance(step, Integral)):
        X, y = validate_data(selector, X, y, accept_sparse=True, ensure_min_features=2, multi_output=True)
        if not sparse.issparse(X) and X.shape[0] <= X.shape[1]:
            return X, y
    raise ValueError("These fits cannot be shared.")


def _select(selector: Any, X: Floats, y: Any, fit_params: dict[str, Any], count: int) -> None:
    for step in _steps(selector, X, y, fit_params.get("sample_weight"), count, (slice(None), slice(0))):
        ranking = step.ranking
    selector.estimator_ = clone(selector.estimator).fit(X[:, ranking == 1], y, **fit_params)
    selector.ranking_, selector.support_, selector.n_features_ = ranking, ranking == 1, (ranking == 1).sum()


class RFE(feature_selection.RFE):
    """`sklearn.feature_selection.RFE`, with its parameters, attributes and results.

    It is quicker for this package's linear SVMs on dense data with more columns than rows. Each step then
    updates one Gram matrix, and starts from the last solution. Other fits are left to scikit-learn.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> RFE(LinearSVC(), n_features_to_select=1).fit([[0, 0, 1], [1, 3, 1]], ["a", "b"]).support_.tolist()
    [False, True, False]
    """

    __module__ = "widemargin.model_selection"

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Eliminate columns, and fit the estimator on those that are left."""
        with suppress(ValueError, TypeError), serial_blas():
            others = {name: value for name, value in fit_params.items() if name != "sample_weight"}
            (rows, targets), count = _checked(self, X, y, others), self.n_features_to_select
            if count is None or (not isinstance(count, Integral) and 0 < count <= 1):
                count = int(rows.shape[1] * (count or 0.5))
            if isinstance(count, Integral) and 0 < int(count) <= rows.shape[1]:
                _select(self, rows, targets, fit_params, int(count))
                return self
        super().fit(X, y, **fit_params)
        return self


class RFECV(feature_selection.RFECV):
    """`sklearn.feature_selection.RFECV`, with its parameters, attributes and results, as quick as `RFE`."""

    __module__ = "widemargin.model_selection"

    def fit(self, X: Any, y: Any, *, groups: Any = None, **params: Any) -> Self:
        """Choose the number of columns by cross-validation, and then eliminate the others."""
        with suppress(ValueError, TypeError), serial_blas():
            (rows, targets), fewest = _checked(self, X, y, params), self.min_features_to_select
            metric, splitter = Metric(self.estimator, self.scoring), self.cv
            # Splits that can be read only once are left for scikit-learn, in case it needs them after all.
            if not (metric.needs_model or isinstance(splitter, Iterator)) and 0 < fewest <= rows.shape[1]:
                splits = check_cv(splitter, targets, classifier=is_classifier(self.estimator))
                self._fit_shared(rows, targets, metric, splits.split(rows, targets, groups))
                return self
        super().fit(X, y, **params, **({} if groups is None else {"groups": groups}))
        return self

    def _fit_shared(self, X: Floats, y: Any, metric: Metric, splits: Any) -> None:
        tables, results = [], {}
        for fold, split in enumerate(splits):
            truth, scores, rankings = y[split[1]], [], []
            for ranking, responses in _steps(self, X, y, None, self.min_features_to_select, split):
                scores.append(metric(responses, np.arange(len(truth)), truth, {}))
                rankings.append(ranking)
            # The results go from the fewest columns to the most, and a tie goes to the fewest.
            tables.append(np.array(scores[::-1]))
            results[f"split{fold}_test_score"], results[f"split{fold}_ranking"] = (
                tables[-1],
                np.array(rankings[::-1]),
            )
            results[f"split{fold}_support"] = results[f"split{fold}_ranking"] == 1
        counts = results["split0_support"].sum(axis=1)
        _select(self, X, y, {}, counts[np.sum(tables, axis=0).argmax()])
        moments = {"mean_test_score": np.mean(tables, axis=0), "std_test_score": np.std(tables, axis=0)}
        self.cv_results_ = moments | results | {"n_features": counts}
