"""scikit-learn's functions of cross-validation, and the scores of many subsets of the columns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_array, check_random_state, indexable

from widemargin._arrays import Floats, Indices, pieces
from widemargin._unpatched import unpatched
from widemargin.engines.array.values import count
from widemargin.estimators.search.sharing import MOST_ROWS_OF_A_SMALL_TABLE
from widemargin.estimators.search.splits import held_out_rows
from widemargin.model_selection.validator import Validator

# Permutations are drawn a batch at a time, whose folds have about this many rows in all.
_ROWS_IN_A_BATCH = 1 << 22
# A stack of small tables has about this many values.
_VALUES_IN_A_STACK = 1 << 20


def _theirs(name: str) -> Any:
    return unpatched("sklearn.model_selection", name)


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: Any = np.nan,
) -> Floats:
    """Each fold's score, as from `sklearn.model_selection.cross_val_score`, whose arguments it takes.

    The folds of this package's SVMs share their work, and ``LeaveOneOut`` takes far fewer than ``n`` fits.
    Whatever cannot be shared goes to scikit-learn, and only then do ``n_jobs``, ``verbose`` and
    ``pre_dispatch`` matter.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import LeaveOneOut
    >>> from widemargin import SVC
    >>> float(cross_val_score(SVC(), *load_iris(return_X_y=True), cv=LeaveOneOut()).mean().round(2))
    0.97
    """
    validator = Validator(estimator, X, y, params, n_jobs, scoring)
    if validator.shares and (error_score == "raise" or isinstance(error_score, Real)):
        run = validator.split(validator.splitter(cv), None, groups)
        return np.asarray(validator.scores([run], error_score)[0][0])
    options = {"n_jobs": n_jobs, "verbose": verbose, "params": params, "pre_dispatch": pre_dispatch}
    scores: Floats = _theirs("cross_val_score")(
        estimator, X, y, groups=groups, scoring=scoring, cv=cv, error_score=error_score, **options
    )
    return scores


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """Each row's held-out answer, as from `sklearn.model_selection.cross_val_predict`.

    It shares work as `cross_val_score` does, for ``"predict"`` and ``"decision_function"``.
    """
    validator = Validator(estimator, X, y, params, n_jobs)
    decides = method == "decision_function" and is_classifier(estimator)
    if validator.shares and (method == "predict" or decides):
        run = validator.split(validator.splitter(cv), None, groups)
        places = (rows := held_out_rows(run.splits)).argsort()
        if np.array_equal(rows[places], run.order):
            known, sound = validator.answers(X, [run], labels_only=not decides)
            if sound.all():
                return known[method][0, places]
        return validator.plainly("cross_val_predict", X, run, method=method)
    options = {"n_jobs": n_jobs, "verbose": verbose, "params": params, "pre_dispatch": pre_dispatch}
    return _theirs("cross_val_predict")(estimator, X, y, groups=groups, cv=cv, method=method, **options)


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, Floats, float]:
    """The score, the scores with shuffled targets, and the p-value.

    The arguments, the shuffles and the results are those of `sklearn.model_selection.permutation_test_score`.
    All the fits share their kernel values. In a pipeline of scalers, imputers or PCA, the steps are fitted
    once for each set of training rows, so a splitter that ignores the targets is quickest.
    """
    validator = Validator(estimator, X, y, params, n_jobs, scoring, "targets")
    if not (validator.shares and isinstance(n_permutations, Integral) and n_permutations > 0):
        options = {"n_jobs": n_jobs, "verbose": verbose, "params": params, "random_state": random_state}
        result: tuple[float, Floats, float] = _theirs("permutation_test_score")(
            estimator, X, y, groups=groups, cv=cv, n_permutations=n_permutations, scoring=scoring, **options
        )
        return result
    splitter, (X, groups) = validator.splitter(cv), indexable(X, groups)
    orders = _orders(count(X), groups, n_permutations, check_random_state(random_state))
    runs, means = (validator.split(splitter, order, groups) for order in orders), []
    for first in runs:
        others = islice(runs, _ROWS_IN_A_BATCH // (count(X) * max(len(first.splits), 1)))
        means += [scores[0].mean() for scores in validator.scores([first, *others], "raise")]
    score, shuffled = means[0], np.array(means[1:])
    return score, shuffled, (np.sum(shuffled >= score) + 1.0) / (n_permutations + 1)


def _orders(n_rows: int, groups: Any, n_shuffles: int, random: np.random.RandomState) -> Iterator[Indices]:
    """The rows as they are, and then shuffled within their groups."""
    codes = np.zeros(n_rows) if groups is None else np.asarray(groups)
    members = [np.flatnonzero(codes == group) for group in np.unique(codes)]
    for shuffle in range(n_shuffles + 1):
        order = np.arange(n_rows)
        for rows in members if shuffle else ():
            order[rows] = random.permutation(rows)
        yield order


def score_subsets(
    estimator: Any,
    X: Any,
    y: Any,
    subsets: Iterable[Any],
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
    error_score: Any = np.nan,
) -> Floats:
    """`cross_val_score` on each of many subsets of the columns, as in a searchlight. All get the same folds.

    Parameters
    ----------
    estimator : estimator
        This package's SVMs, alone or after a scaler, solve many small subsets as one batch.
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    subsets : iterable
        Each is a list of the columns' positions, a Boolean mask, or a list of a data frame's names.
    cv, groups, scoring, params, error_score
        As in `cross_val_score`.

    Returns
    -------
    ndarray of shape (n_subsets, n_folds)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import LinearSVC
    >>> score_subsets(LinearSVC(), *load_iris(return_X_y=True), [[0, 1], [2, 3]]).mean(axis=1).round(1)
    array([0.8, 0.9])
    """
    names = {name: position for position, name in enumerate(getattr(X, "columns", ()))}
    X = check_array(X, accept_sparse="csc", dtype=None, ensure_all_finite=False)
    validator, by_size = Validator(estimator, X, y, params, None, scoring, "columns"), defaultdict(list)
    for place, subset in enumerate(subsets):
        columns = _positions(subset, place, X.shape[1], names)
        by_size[len(columns)].append((place, columns))
    run = validator.split(validator.splitter(cv), None, groups)
    scores = np.empty((sum(map(len, by_size.values())), len(run.splits)))
    # A kernel function would be asked for values between the tables too.
    stacks = not callable(getattr(validator.learner, "kernel", None))
    for size, members in by_size.items():
        places, tables = map(np.array, zip(*members, strict=True))
        small = stacks and size <= X.shape[0] <= MOST_ROWS_OF_A_SMALL_TABLE
        for part in pieces(len(places), max(small * _VALUES_IN_A_STACK // (size * X.shape[0]), 1)):
            scores[places[part]] = validator.scores([run], error_score, tables[part])[0]
    return scores


def _positions(subset: Any, place: int, width: int, names: dict[Any, int]) -> Indices:
    columns = np.asarray(subset)
    if columns.dtype == bool and columns.shape == (width,):
        columns = np.flatnonzero(columns)
    elif columns.dtype.kind in "UO" and columns.ndim == 1 and set(columns) <= names.keys():
        columns = np.array([names[name] for name in columns])
    if columns.ndim != 1 or columns.dtype.kind not in "iu" or not len(columns):
        raise ValueError(
            f"Subset {place} must have at least one column, and be a list of positions, a list of a data "
            f"frame's names, or a Boolean mask of length {width}. It is {subset!r}."
        )
    if not -width <= columns.min() <= columns.max() < width:
        raise ValueError(f"Subset {place} has a position outside the {width} columns of X: {subset!r}.")
    return columns.astype(np.int64)
