"""Pairs of many small classes: the same optimum as LIBSVM's, from few kernel values."""

import math

import numpy as np
import pytest
from audit import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVCCV, NuSVC
from widemargin.engines.cpu.engine import NativeEngine, NativeState


def classes(sizes, d=48, apart=6.0):
    """Clouds that each vary along a few directions of their own, so that few points are support vectors."""
    rng = np.random.default_rng(len(sizes))
    clouds = [
        apart * rng.standard_normal(d) + 4 * rng.standard_normal((size, 3)) @ rng.standard_normal((3, d))
        for size in sizes
    ]
    X, y = np.vstack(clouds), np.arange(len(sizes)).repeat(sizes)
    order = rng.permutation(len(y))
    return ((X + rng.standard_normal(X.shape)) / (10 * np.sqrt(d)))[order], y[order]


UNEVEN = [1, 2, 5, 31, 32, 33, 64, 65, 90, 100, 128, 150, 530]


@pytest.fixture
def computed(monkeypatch):
    """The kernel values of each fit's class and row caches."""
    counts, forget = [], NativeEngine.forget
    monkeypatch.setattr(
        NativeEngine, "forget", lambda self: counts.append(self._cache[1].computed) or forget(self)
    )
    return counts


@pytest.mark.parametrize("apart", [6.0, 0.0], ids=["apart", "overlapping"])
@pytest.mark.parametrize("tol", [1e-3, 1e-7])
def test_the_scores_are_libsvms(level, apart, tol):
    X, y = classes(UNEVEN, apart=apart)
    options = {"C": 10, "gamma": 1, "decision_function_shape": "ovo"}
    ours, theirs = SVC(tol=tol, **options).fit(X, y), svm.SVC(tol=1e-7, **options).fit(X, y)
    assert_allclose(
        ours.decision_function(X[:100]), theirs.decision_function(X[:100]), atol=max(5 * tol, 1e-4)
    )


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=1000),
        SVC(C=math.inf),
        SVC(loss="squared_hinge"),
        SVC(fit_intercept=False),
        SVC(kernel="poly", coef0=1, class_weight="balanced"),
        SVC(cache_size=3),
        NuSVC(nu=0.1),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "form", [np.asarray, lambda X: sparse.csr_array(X * (X > 0.1))], ids=["dense", "sparse"]
)
def test_every_formulation_is_certified(model, form):
    X, y = classes([40, 70, 100] * 4)
    assert_certified(model.fit(form(X), y), form(X), y)


def test_the_number_of_threads_does_not_change_the_model():
    X, y = classes([80] * 30)
    assert_array_equal(*(SVC(C=10, n_jobs=n_jobs).fit(X, y).dual_coef_ for n_jobs in (1, 4)))


def test_where_all_are_support_vectors_each_value_is_computed_about_once(computed):
    X, y = classes([60] * 30, apart=0)
    assert len(SVC(C=0.01).fit(X, y).support_) == len(X)
    assert 0.5 * len(X) ** 2 <= computed[0] < 0.53 * len(X) ** 2


@pytest.mark.parametrize("C", [10, 1e4])
def test_where_a_tenth_are_support_vectors_many_values_are_never_computed(computed, C):
    X, y = classes([200] * 20)
    SVC(C=C, gamma=1).fit(X, y)
    assert 0 < computed[0] < 0.6 * len(X) ** 2 / 2


def test_a_large_c_meets_the_gap_in_one_solve(monkeypatch):
    calls, solve = [], NativeState.solve
    monkeypatch.setattr(NativeState, "solve", lambda *arguments: calls.append(1) or solve(*arguments))
    X, y = classes([100] * 12, d=8, apart=2)
    model = SVC(C=256, gamma=10).fit(X, y)
    assert_certified(model, X, y)
    assert len(calls) == 1


@pytest.mark.filterwarnings("ignore:The `probability`", "ignore:Attribute `probA_`")
def test_folds_share_rows_and_give_libsvms_sigmoids(computed):
    X, y = classes([120] * 12, apart=2)
    options = {"C": 10, "gamma": 1, "random_state": 0}
    SVC(**options).fit(X, y)
    ours, theirs = (kind(probability=True, **options).fit(X, y) for kind in (SVC, svm.SVC))
    assert computed[1] < 1.6 * computed[0]
    assert np.abs(ours.probA_ / theirs.probA_ - 1).mean() < 0.1


@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_over_gamma_does_not_reuse_the_last_gammas_values():
    X, y = classes([60] * 12, apart=1)
    ours = SVCCV(Cs=[1, 10], gammas=[0.1, 10], cv=3).fit(X, y)
    theirs = GridSearchCV(svm.SVC(), {"C": [1, 10], "gamma": [0.1, 10]}, cv=3, refit=False).fit(X, y)
    assert_allclose(*(np.sort(search.cv_results_["mean_test_score"]) for search in (ours, theirs)), atol=5e-3)
