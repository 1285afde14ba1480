"""Chooses between the exact fit of a table and one of low rank, whose time is in proportion to the rows."""

import math
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.auto.machines.likelihoods import Normal
from widemargin.auto.machines.task import Task
from widemargin.engines import make_engine
from widemargin.estimators.kernel.low_rank import LowRankLogistic, LowRankSVR
from widemargin.solvers.threads import serial_blas

# An exact fit of this many rows takes about as long as a large basis does on a few hundred thousand.
_MOST_EXACT_ROWS = 20_000
# On two cores, an exact logistic fit of about this many rows takes a second. It goes with their square.
_EXACT_ROWS_IN_A_SECOND = 7000
# A small basis serves a smooth kernel. Beyond the large one, twice the time gains about a percent.
_SMALL_BASIS, _LARGE_BASIS = 500, 2500
# With fewer rows than this for each point of the small basis, the exact fit is about as quick.
_LEAST_ROWS_PER_BASIS_POINT = 16
# What a basis leaves out is measured on this many more rows.
_PROBED_ROWS = 100
# A basis suffices if what it leaves out could move a row's score by no more than this share of a typical one.
_NEGLIGIBLE_CHANGE = 0.01
# The duality gap overstates the distance from the optimum many times, and a narrower one changed no score.
_TOL = 1e-2


def for_size_of(points: Floats, exact: Any, task: Task) -> Any:
    """The ``exact`` learner, which is not yet fitted, or a low-rank one with its kernel and settings."""
    has_many_rows = len(task.drawn) > _LEAST_ROWS_PER_BASIS_POINT * _SMALL_BASIS
    if has_many_rows and _small_basis_suffices(points, exact, task):
        size = _SMALL_BASIS
    elif len(points) > _most_exact_rows(task):
        size = _LARGE_BASIS
    else:
        return exact
    settings = {"n_components": size, "kernel": exact.kernel, "C": exact.C, "tol": _TOL}
    return LowRankLogistic(**settings) if task.classify else LowRankSVR(epsilon=exact.epsilon, **settings)


def most_rows_in_pairs(task: Task) -> float:
    """Up to these, `SVC` is quicker than a low-rank fit, whose time also grows with the classes."""
    return _MOST_EXACT_ROWS * math.sqrt(task.n_classes / 2)


def _most_exact_rows(task: Task) -> float:
    """An exact logistic fit is poor until it is nearly done, while a low-rank one is sound at every stage."""
    in_time = _EXACT_ROWS_IN_A_SECOND * math.sqrt(max(task.seconds_left(), 0)) if task.classify else math.inf
    return min(_MOST_EXACT_ROWS, max(in_time, _LARGE_BASIS))


def _small_basis_suffices(points: Floats, exact: Any, task: Task) -> bool:
    """A row at a squared distance ``r`` from the span could move its own score by ``C r`` in the exact fit.

    A Cholesky factor's diagonal has each row's distance from the span of the rows before it.
    """
    sample = points[np.random.default_rng(task.seed).choice(task.drawn, _SMALL_BASIS + _PROBED_ROWS, False)]
    K = make_engine(sample, exact.kernel, n_jobs=task.n_jobs).gram(np.arange(len(sample)))
    K += 1e-9 * K.diagonal().mean() * np.eye(len(K))  # rows may repeat
    with serial_blas():
        distances = np.linalg.cholesky(K).diagonal()[_SMALL_BASIS:] ** 2
    unit = 1.0 if task.classify else Normal(task.y[task.drawn]).spread
    return bool(exact.C * distances.mean() <= _NEGLIGIBLE_CHANGE * unit)
