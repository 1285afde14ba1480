"""Chooses a method by the data, and the settings of that method's learner."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Matrix
from widemargin.auto.machines.large_tables import for_size_of, most_rows_in_pairs
from widemargin.auto.machines.learnt import learnt_machine
from widemargin.auto.machines.task import Task
from widemargin.estimators.kernel.low_rank import LowRankSVC, LowRankSVR
from widemargin.estimators.kernel.svc import SVC
from widemargin.estimators.kernel.svr import SVR
from widemargin.estimators.linear.svc import LinearSVC
from widemargin.estimators.search.learners import SVCCV, SVRCV, LinearSVCCV
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.table_features import MOST_SCORED_CLASSES, TableFeatures

# Up to this many columns, each can have its own scale. Beyond, columns in one unit are taken for a signal.
_MOST_COLUMNS_OF_TABLE = 100
# With more, there are too many scales to learn, whatever the columns' units.
_MOST_COLUMNS_TO_SCALE = 1000
# Columns share a unit if the widest range is within this many times the median one.
_MOST_RANGE_RATIO = 4
# Sparse rows with more features are taken for text, where a kernel seldom adds accuracy.
_MOST_SPARSE_FEATURES_FOR_KERNEL = 8192
# An exact fit's time grows with the square of the rows. With more than these, the fit has a low rank.
_MOST_EXACT_ROWS_OF_SIGNAL = 200_000
_COMPONENTS = 3000
# The best C and gamma change little beyond this many rows, so a search takes a sample.
_MOST_SEARCHED_ROWS = 15_000
# A table's classes overlap more, which makes fits slower, and it has two kernels to search.
_MOST_SEARCHED_ROWS_OF_TABLE = 5000
# With more classes, a batch has too few rows of each to learn the kernel's size, and a search does better.
_MOST_CLASSES_OF_SOFTMAX = 8
# A learnt kernel's size suits a C of about 1. It has seen the search's held-out rows, so they can favour a
# far smaller C, with which new rows fared worse.
_LEAST_C_OF_LEARNT_KERNEL = 0.3


class Choice(NamedTuple):
    """``learner`` is yet to be fitted on ``points``, which the fitted ``preparation`` gave."""

    description: str
    preparation: Preprocessor
    points: Matrix
    learner: Any


def read(X: Any, layout: Any, schema: Any) -> tuple[Any, Preprocessor]:
    """The rows, made dense if they are narrow enough for a table, and the step that reads them."""
    if sparse.issparse(X) and X.shape[1] <= _MOST_COLUMNS_OF_TABLE and not schema:
        X = X.toarray()
    return X, Preprocessor(None, layout, schema=schema).fit(X)


def choose(X: Any, plain: Preprocessor, task: Task) -> Choice:
    """``X`` and ``plain`` are from `read`."""
    if len(task.drawn) < len(task.y):
        _with_scale(plain, None, X, task)
    width, texts = plain.n_features_in_, len(plain.vocabularies_)
    if texts and (texts == width or task.n_classes > MOST_SCORED_CLASSES):
        return _searched(X, _with_scale(plain, "max", X, task), task)
    if width > _MOST_COLUMNS_OF_TABLE and not plain.categories_ and not texts:
        if sparse.issparse(X) or _share_a_unit(task.of_drawn(plain.transform(X))):
            return _searched(X, plain, task)
        if width > _MOST_COLUMNS_TO_SCALE:
            return _searched(X, _with_scale(plain, "standard", X, task), task)
    features = TableFeatures(plain.layout, schema=plain.schema, classify=task.classify)
    return _learnt(X, features._reading_as(plain), task)


def _with_scale(fitted: Preprocessor, scale: str | None, X: Any, task: Task) -> Preprocessor:
    """The schema must suit every row, but the medians and the scales go by the rows' weights."""
    fitted.scale = scale
    return fitted._fit_numbers(task.of_drawn(fitted._columns(X)[0]))


def _share_a_unit(points: Floats) -> bool:
    ranges = np.ptp(points, axis=0)
    return not ranges.any() or bool(ranges.max() <= _MOST_RANGE_RATIO * np.median(ranges[ranges > 0]))


def _learnt(X: Any, features: TableFeatures, task: Task) -> Choice:
    points = features._fit_features(X, task.y, task.weights, np.isin(np.arange(len(task.y)), task.drawn))
    alike = replace(task, y=task.y[task.drawn], weights=np.ones(len(task.drawn)))
    exact, reserve = learnt_machine(task.of_drawn(points), features, alike)
    has_folds = len(points) > 2 * task.n_classes
    if task.n_classes > _MOST_CLASSES_OF_SOFTMAX and has_folds and len(points) <= most_rows_in_pairs(task):
        return _in_pairs(points, features, exact.kernel, task)
    learner = for_size_of(points, exact, task)
    if learner is exact:  # a low rank would leave out the detail that the reserve is for
        exact.kernel += reserve
    return Choice("learnt kernel" + ", low rank" * (learner is not exact), features, points, learner)


def _in_pairs(points: Floats, features: TableFeatures, learnt: Any, task: Task) -> Choice:
    """`SVC` with the ``learnt`` kernel or a Gaussian one, whichever scores better after a search."""
    kernels = {"learnt kernel": learnt, "Gaussian kernel": "rbf"}
    searches = {
        name: _fitted_search(SVCCV(kernel=kernel), points, _MOST_SEARCHED_ROWS_OF_TABLE, task)
        for name, kernel in kernels.items()
    }
    best = max(searches, key=lambda name: np.nan_to_num(searches[name].best_score_))
    learner = SVC(kernel=kernels[best], probability=True, **searches[best].best_params_)
    if learner.kernel is learnt:
        learner.C = max(learner.C, _LEAST_C_OF_LEARNT_KERNEL)
    return Choice(best, features, points, learner)


def _searched(X: Any, preparation: Preprocessor, task: Task) -> Choice:
    """A plain kernel, whose settings an adaptive search finds."""
    points = preparation.transform(X)
    exact = points.shape[0] <= _MOST_EXACT_ROWS_OF_SIGNAL
    is_text = preparation.vocabularies_ or (
        sparse.issparse(points) and points.shape[1] > _MOST_SPARSE_FEATURES_FOR_KERNEL
    )
    description = "Gaussian kernel" + ", low rank" * (not exact)
    if not task.classify:
        search, learner = SVRCV(), SVR() if exact else LowRankSVR(n_components=_COMPONENTS)
    elif is_text:
        description, search, learner = "linear", LinearSVCCV(), LinearSVC(probability=True)
    else:
        learner = SVC(probability=True) if exact else LowRankSVC(n_components=_COMPONENTS, probability=True)
        search = SVCCV()
    best = _fitted_search(search, points, _MOST_SEARCHED_ROWS, task).best_params_
    return Choice(description, preparation, points, learner.set_params(**best))


def _fitted_search(search: Any, points: Matrix, most_rows: int, task: Task) -> Any:
    """On a sample of the rows, in half of the time that is left."""
    seconds, random = task.seconds_left() / 2, np.random.default_rng(task.seed)
    pool, weights = np.arange(len(task.y)), task.weights
    if len(pool) > most_rows:  # a light row then gets a place only by chance, and counts as a typical one
        pool, weights = task.drawn, np.maximum(weights, 1)
    chosen = np.zeros(len(task.y), dtype=bool)
    chosen[pool] = random.permutation(len(pool)) < most_rows
    # The rows are shuffled, since the search's folds are runs of them.
    rows = random.permutation(task.with_every_class(chosen))
    search.set_params(search="adaptive", refit=False, n_jobs=task.n_jobs, max_time=as_max_time(seconds))
    if task.classify:
        search.set_params(class_weight=task.class_weight)
    return search.fit(
        points[rows], task.y[rows], weights[rows] if np.ptp(weights) else None, progress=task.report
    )


def as_max_time(seconds: float) -> float | None:
    """Rounded, since warnings show it."""
    return None if seconds == np.inf else round(max(seconds, 0.0), 2)
