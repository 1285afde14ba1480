"""The folds of a linear search share one design matrix, and score as their own fits would."""

import numpy as np
import pytest
from linear_problems import documents
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit, StratifiedKFold

from widemargin import LinearSVC, LinearSVCCV
from widemargin.fitting.linear import LinearFitter
from widemargin.solvers.primal import folds

CS = [0.01, 0.1, 1.0, 10.0]
WIDE, TALL = (240, 300), (400, 20)


def held_out_scores(learner, X, y, weights, splits):
    """For each C and fold, a row for each function."""
    problems = [learner._problem(y, weights * np.isin(np.arange(len(y)), train)) for train, _ in splits]
    tests = [test for _, test in splits]
    follow = LinearFitter(X, learner.n_jobs).paths(learner._problem(y, weights), problems, tests)
    steps = list(follow([{"C": C} for C in CS], list(range(len(splits))), learner._budget()))
    assert all(fit.converged for fits in steps for fit in fits)
    return [
        [fit.scores(np.arange(len(test))) for fit, test in zip(fits, tests, strict=True)] for fits in steps
    ]


def assert_scores_of_refits(learner, X, y, weights, splits):
    for C, scores in zip(CS, held_out_scores(learner, X, y, weights, splits), strict=True):
        for (train, test), own in zip(splits, scores, strict=True):
            refit = clone(learner).set_params(C=C, tol=1e-9).fit(X[train], y[train], weights[train])
            assert_allclose(own, np.atleast_2d(refit.decision_function(X[test]).T), atol=2e-3)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"loss": "hinge"}, {"penalize_intercept": False}, {"class_weight": "balanced"}, {"dual": False}],
    ids=str,
)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("shape", "form"), [(WIDE, sparse.csr_matrix), (TALL, sparse.csr_matrix.toarray)])
def test_shared_folds_score_as_refits(shape, form, classes, arguments, monkeypatch):
    X, y = documents(*shape, classes)
    y[::9], weights = 0, 1.0 + np.arange(len(y)) % 3
    calls, solve = [], folds._FoldRun.solve
    monkeypatch.setattr(folds._FoldRun, "solve", lambda run: calls.append(solve(run)))
    learner = LinearSVC(tol=1e-6, **arguments)
    assert_scores_of_refits(learner, form(X), y, weights, list(StratifiedKFold(3).split(X, y)))
    assert calls


@pytest.mark.parametrize(
    "cv", [StratifiedKFold(17), ShuffleSplit(2, train_size=0.2, random_state=0)], ids=str
)
def test_many_folds_and_small_ones_score_as_refits(cv, level):
    X, y = documents(*WIDE, 2)
    assert_scores_of_refits(LinearSVC(tol=1e-6), X, y, np.ones(len(y)), list(cv.split(X, y)))


def test_held_out_rows_take_no_part_where_the_native_path_gives_up(monkeypatch):
    monkeypatch.setattr(folds, "NATIVE_SMOOTH_STEPS", 1)
    monkeypatch.setattr("widemargin.solvers.primal.solver._suits_native_newton", lambda _: False)
    X, y = documents(*TALL, 2)
    splits = list(StratifiedKFold(3).split(X, y))
    assert_scores_of_refits(LinearSVC(tol=1e-6, dual=False), X.toarray(), y, np.ones(len(y)), splits)


@pytest.mark.parametrize("shape", [(2000, 3000), (3000, 100)])
def test_threads_change_no_score(shape):
    X, y = documents(*shape, 2)
    splits, weights = list(StratifiedKFold(5).split(X, y)), np.ones(len(y))
    assert_array_equal(*(held_out_scores(LinearSVC(n_jobs=jobs), X, y, weights, splits) for jobs in (1, 3)))


def test_float32_suffices_for_a_small_C(monkeypatch):
    """The intercept is then large beside the steps, which rounding must not lose."""
    X, y = documents(3000, 3000, 2)
    y[::3] = 0
    monkeypatch.setattr(folds, "minimise", lambda *_: pytest.fail("A bundle did not suffice."))
    held_out_scores(LinearSVC(), X, y, np.ones(len(y)), list(StratifiedKFold(5).split(X, y)))


@pytest.mark.parametrize("shape", [WIDE, TALL])
def test_unfinished_folds_are_warned_of(shape):
    with pytest.warns(ConvergenceWarning, match="fits of the search ended short"):
        LinearSVCCV(Cs=[100], max_iter=1, tol=1e-10, refit=False).fit(*documents(*shape, 2))
