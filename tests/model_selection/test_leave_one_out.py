"""Leave-one-out gives the answers of ``n`` refits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import clusters, scores, waves
from scipy import sparse
from sklearn import model_selection as plain
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import widemargin as wm
from widemargin.model_selection import cross_val_predict, cross_val_score
from widemargin.solvers.formulations.side_by_side import SideBySide

LOO = plain.LeaveOneOut()


def refits(learner, X, y, rows, weights=None):
    weights, exact = np.ones(len(y)) if weights is None else weights, clone(learner).set_params(tol=1e-9)
    folds = (np.arange(len(y)) != row for row in rows)
    return np.concatenate([scores(exact.fit(X[kept], y[kept], weights[kept]), X[~kept]) for kept in folds])


def held_out(learner, X, y, weights=None):
    method = "decision_function" if is_classifier(learner) else "predict"
    return cross_val_predict(learner, X, y, cv=LOO, method=method, params={"sample_weight": weights})


LEARNERS = [
    wm.SVC(),
    wm.SVC(C=100, gamma=0.5, decision_function_shape="ovo"),
    wm.SVC(C=1e-3, gamma=0.1),
    wm.SVC(kernel="linear", class_weight="balanced"),
    wm.SVC(gamma=0.2, loss="squared_hinge", multi_class="ovr"),
    wm.SVC(kernel="poly", gamma=0.2, coef0=1, fit_intercept=False),
    wm.NuSVC(),
    wm.SVR(C=10, gamma=0.3),
    wm.SVR(gamma=0.3, epsilon=0),
    wm.LinearSVC(),
    wm.LinearSVC(loss="hinge"),
    wm.LinearSVR(epsilon=0.2),
    wm.LeastSquaresClassifier(class_weight="balanced"),
    wm.LeastSquaresRegressor(kernel="rbf", gamma=0.3),
    wm.LeastSquaresRegressor(fit_intercept=False),
]


@pytest.mark.parametrize("varied", [False, True])
@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_scores_are_those_of_refits(shared, learner, varied):
    """The varied data has weights, three classes and repeated rows."""
    X, y = clusters(130, k=2 + varied, apart=0.6) if is_classifier(learner) else waves(130)
    weights = np.random.default_rng(0).integers(0, 4, 130) / 2 if varied else None
    if varied:
        X[:20], y[:10] = X[20:40], y[20:30]
    # Votes jump where a pair's score changes sign, so the pairs themselves are compared.
    learner = clone(learner).set_params(tol=1e-5)
    if getattr(learner, "_scheme", "") == "ovo":
        learner.set_params(decision_function_shape="ovo")
    found, rows = held_out(learner, X, y, weights), np.arange(0, 130, 17)
    assert_allclose(found[rows], refits(learner, X, y, rows, weights), atol=5e-4)


@pytest.mark.parametrize(
    "learner", [wm.SVC(C=3, gamma=0.3), wm.SVR(gamma=0.3), wm.SVC(kernel="linear")], ids=str
)
def test_pivoting_alone_finds_every_score(shared, monkeypatch, level, learner):
    X, y = clusters(150, 8, k=2, apart=0.4) if is_classifier(learner) else waves(150)
    expected = refits(learner, X, y, range(0, 150, 3))
    monkeypatch.delattr(SideBySide, "scores")
    assert_allclose(held_out(learner, X, y)[::3], expected, atol=3e-3)


@pytest.mark.parametrize("n", [40, 125])
@pytest.mark.parametrize(
    "learner",
    [wm.SVC(), wm.SVC(multi_class="ovr", gamma=0.2), wm.LeastSquaresClassifier(kernel="rbf", gamma=0.2)],
    ids=str,
)
def test_labels_with_a_class_of_one_row(shared, learner, n):
    X, y = clusters(n, apart=0.7)
    X[0], y[0], learner = 4, 3, clone(learner).set_params(tol=1e-6)
    X, some = sparse.csr_array(X), list(LOO.split(y))[::6]
    assert_array_equal(
        cross_val_score(learner, X, y, cv=LOO)[::6], plain.cross_val_score(learner, X, y, cv=some)
    )


def test_balanced_weights_that_hold_every_coefficient_at_its_bound(shared):
    """The intercept is then the middle of a range, and the least imbalance would take it to one end."""
    (X, y), learner = clusters(130, k=2), wm.SVC(C=1e-3, gamma=0.1, class_weight="balanced")
    weights = 1 + 1e-2 * (np.arange(130) % 3)
    assert_allclose(held_out(learner, X, y, weights)[:9], refits(learner, X, y, range(9), weights), atol=1e-3)


def test_a_row_that_sets_the_scale_of_gamma(shared):
    X, y = clusters(130, k=2)
    X[7] *= 1e9
    assert_allclose(held_out(wm.SVC(), X, y)[6:9], refits(wm.SVC(), X, y, [6, 7, 8]), atol=3e-3)


@pytest.mark.parametrize(
    "learner",
    [
        wm.LinearSVC(),
        wm.LinearSVC(C=30, penalize_intercept=False),
        wm.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.5),
    ],
    ids=str,
)
@pytest.mark.parametrize("d", [3, 40])
def test_a_squared_loss_on_a_tall_table(shared, learner, d):
    """With few columns the closed form holds for most rows. With more, many are refitted or pivoted."""
    X, y = clusters(320, d, apart=1.5) if is_classifier(learner) else waves(320, d)
    assert_allclose(held_out(learner, X, y)[::16], refits(learner, X, y, range(0, 320, 16)), atol=2e-3)


@pytest.mark.parametrize("megabytes", [0.5, 3])
def test_a_small_cache_changes_no_score(shared, megabytes):
    """The whole tableau would take 5 MB."""
    (X, y), learner = clusters(800, k=2, apart=1.3), wm.SVC(gamma=0.1)
    expected = held_out(learner, X, y)
    tracemalloc.start()
    found = held_out(learner.set_params(cache_size=megabytes), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, expected, atol=5e-3)
    assert peak < (megabytes + 1) * 2**20


@pytest.mark.parametrize(
    "learner",
    [wm.OneClassSVM(gamma=0.2), wm.LogisticClassifier(), wm.QuantileSVR(quantile=0.8, gamma=0.2)],
    ids=str,
)
def test_any_fitter_gives_held_out_scores(learner):
    (X, y), rows, learner = clusters(30, k=2), np.arange(0, 30, 4), clone(learner).set_params(tol=1e-9)
    X, problem = learner._afresh(X, y)
    with learner._fitter(X, problem) as fitter:
        found = fitter.left_out(problem, learner._budget(), rows).scores(np.arange(len(rows)))
    assert_allclose(found[0], refits(learner, X, y, rows), atol=1e-4)


@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_has_the_results_of_grid_search():
    X, y = clusters(24)
    search = wm.SVCCV(Cs=[1, 10], gammas=[0.1], cv=LOO, tol=1e-6).fit(X, y)
    expected = plain.GridSearchCV(wm.SVC(tol=1e-6), {"C": [1, 10], "gamma": [0.1]}, cv=LOO).fit(X, y)
    assert search.n_splits_ == 24
    for name, values in expected.cv_results_.items():
        if name.endswith("test_score"):
            assert_allclose(search.cv_results_[name], values)


@pytest.mark.parametrize("search", ["grid", "adaptive"])
@pytest.mark.parametrize(
    ("kind", "options", "scoring", "method", "metric"),
    [
        (wm.SVRCV, {"epsilons": [0.1]}, None, "predict", r2_score),
        (wm.SVCCV, {}, "roc_auc", "decision_function", roc_auc_score),
        (wm.SVCCV, {"probability": True, "random_state": 0}, "neg_log_loss", "predict_proba", log_loss),
    ],
)
@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_pools_the_scores_that_one_row_cannot_give(kind, options, scoring, method, metric, search):
    n = 16 if "probability" in options else 130
    X, y = waves(n) if kind is wm.SVRCV else clusters(n, k=2)
    model = kind(Cs=[0.1, 1], gammas=[0.3], cv=LOO, scoring=scoring, search=search, **options).fit(X, y)
    answers = plain.cross_val_predict(model.best_estimator_, X, y, cv=LOO, method=method)
    assert abs(model.best_score_) == pytest.approx(metric(y, answers), abs=1e-3)
