"""Warm starts, and `SVCCV` held to `GridSearchCV` over `SVC`."""

import math

import numpy as np
import pandas as pd
import pytest
from audit import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from oracles import needs_scikit_learn
from samples import blobs, clusters, sample_for, scores
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import make_scorer, matthews_corrcoef
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit

from widemargin import SVC, SVCCV, SVR, LinearSVCCV, NuSVC, NuSVR, OneClassSVM
from widemargin.kernels import Gaussian

FAMILY = [
    SVC(),
    SVC(kernel="linear", fit_intercept=False),
    SVC(multi_class="ovr", loss="squared_hinge"),
    SVC(multi_class="crammer_singer"),
    SVC(C=math.inf),
    SVC(C=math.inf, multi_class="crammer_singer"),
    NuSVC(),
    SVR(),
    NuSVR(),
    OneClassSVM(),
]


def warm(model):
    return clone(model).set_params(warm_start=True, gamma=0.3, tol=1e-7)


@pytest.mark.parametrize("model", FAMILY, ids=str)
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("change", ["more", "less", "weights", "rows", "other data", "fewer rows"])
def test_a_warm_start_reaches_the_cold_optimum(model, k, change, tiny_fits_start_warm):
    X, y = sample_for(model, 72, k=k)
    model, weights = warm(model).fit(X[:60], y[:60]), None
    if change in ("more", "less"):
        name, value = ("nu", model.nu) if hasattr(model, "nu") else ("C", min(model.C, 5))
        model.set_params(**{name: value * (1.5 if change == "more" else 0.7)})
    if change == "weights":
        weights = np.resize([1, 0, 2, 0.5, 1], 60)
    rows = {"rows": slice(72), "other data": slice(12, 72), "fewer rows": slice(40)}.get(change, slice(60))
    X, y = X[rows], y[rows]
    found = assert_certified(model.fit(X, y, weights), X, y, weights)
    assert_allclose(found.primal, clone(model).fit(X, y, weights).certificate_.primal, rtol=2e-6)


@pytest.mark.parametrize("model", FAMILY, ids=str)
@pytest.mark.parametrize("k", [2, 3])
def test_a_warm_start_begins_at_the_last_solution(model, k):
    X, y = sample_for(model, 150, k=k)
    model = warm(model)
    cold, again = (model.fit(X, y).history_[:, 2] for _ in range(2))
    assert cold[0] != pytest.approx(cold[-1], rel=0.1)
    assert again[0] == pytest.approx(again[-1], rel=0.03)


@pytest.mark.parametrize(
    "change", [{"multi_class": "ovr"}, {"multi_class": "crammer_singer"}, {"kernel": "poly"}, {}]
)
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_warm_start_survives_a_change_of_problem(change, classes):
    X, y = clusters(72, k=12)
    model = warm(SVC()).fit(X, y % 3).set_params(**change).fit(X, y % classes)
    assert_allclose(scores(model, X), scores(clone(model).fit(X, y % classes), X), atol=1e-4)


ignores_edges = pytest.mark.filterwarnings("ignore:The best")
CS, GAMMAS = [0.1, 3, 100, 1000], [0.05, 0.5]


def assert_same_search(X, y, cv=3, scoring=None, atol=1e-9, fit=None, Cs=CS, **options):
    if "sample_weight" in (fit or {}):
        needs_scikit_learn("1.7", "GridSearchCV does not weight its scores")
    options = {"tol": 1e-7, **options}
    grid = {"C": Cs} | ({"gamma": GAMMAS} if options.get("kernel", "rbf") in ("rbf", "poly") else {})
    ours = SVCCV(Cs=Cs, gammas=GAMMAS, cv=cv, scoring=scoring, **options).fit(X, y, **(fit or {}))
    theirs = GridSearchCV(SVC(**options), grid, cv=cv, scoring=scoring).fit(X, y, **(fit or {}))
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, values in theirs.cv_results_.items():
        if key.endswith("test_score") and not key.startswith("rank"):
            assert_allclose(ours.cv_results_[key], values, atol=atol, err_msg=key)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)
    assert ours.best_params_ == ours.cv_results_["params"][ours.best_index_]
    assert_allclose(
        ours.decision_function(X),
        SVC(**options, **ours.best_params_)
        .fit(X, y, sample_weight=(fit or {}).get("sample_weight"))
        .decision_function(X),
    )


@ignores_edges
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "linear"},
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"kernel": Gaussian(0.2)},
        {"loss": "squared_hinge"},
        {"fit_intercept": False},
        {"multi_class": "ovr"},
        {"multi_class": "crammer_singer", "Cs": [0.1, 3]},
        {"class_weight": "balanced"},
        {"break_ties": True},
        {"Cs": [1, math.inf]},
        {"scoring": "balanced_accuracy"},
        {"scoring": make_scorer(matthews_corrcoef)},
        {"scoring": "neg_log_loss", "probability": True, "random_state": 0, "Cs": [1]},
        {"cv": ShuffleSplit(3, train_size=0.5, test_size=0.3, random_state=0)},
        {"fit": {"sample_weight": np.resize([1, 0, 2.5, 0.5], 70)}},
        {"cv": GroupKFold(3), "fit": {"groups": np.arange(70) // 7}},
    ],
    ids=lambda options: "-".join(options),
)
def test_scores_are_those_of_a_grid_search(k, options):
    X, y = clusters(70, k=k + 1)
    assert_same_search(X, np.array(list("cab"))[y % k], **options)


@ignores_edges
def test_scores_by_rank_and_for_other_input_are_those_of_a_grid_search():
    X, y = blobs(70)
    assert_same_search(sparse.csr_array(X), y, scoring="roc_auc")
    assert_same_search(X @ X.T, y, kernel="precomputed")
    assert_same_search(pd.DataFrame(X, columns=list("abcd")), pd.Series(y, index=range(70, 0, -1)))


@ignores_edges
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_a_fold_may_lack_a_class(multi_class):
    X, y = clusters(60, k=4)
    order = np.argsort(y, kind="stable")
    assert_same_search(X[order], y[order], cv=KFold(3), multi_class=multi_class)


@ignores_edges
@pytest.mark.parametrize("cache_size", [3, "auto"])
def test_a_search_in_float32_differs_by_no_more_than_a_point_on_the_boundary(cache_size):
    X, y = load_digits(return_X_y=True)
    assert_same_search(
        X[:900] / 16, y[:900] % 3, atol=1.01 / 300, tol=1e-3, cache_size=cache_size, Cs=[0.3, 10, 100]
    )


@ignores_edges
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_default_grid_follows_the_scale_of_the_data(scale):
    X, y = make_moons(400, noise=0.15, random_state=0)
    X = (X + 50) * scale
    assert SVCCV().fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.96


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"Cs": [1e-2, 1], "gammas": [2]}, "larger values in Cs"),
        ({"Cs": [1], "gammas": [2, 1e4]}, "smaller values in gammas"),
    ],
)
def test_a_best_point_on_the_edge_is_reported(grid, message):
    with pytest.warns(UserWarning, match=message):
        SVCCV(**grid).fit(*make_moons(100, noise=0.15, random_state=0))


@pytest.mark.filterwarnings("error")
def test_a_best_point_inside_the_grid_is_not():
    X, y = make_moons(100, noise=0.15, random_state=0)
    model = SVCCV(Cs=[10], gammas=[1e-4, 2, 1e4]).fit(X, y)
    assert model.best_params_ == {"C": 10, "gamma": 2}
    assert_array_equal(model.predict(X), SVC(C=10, gamma=2).fit(X, y).predict(X))


@pytest.mark.parametrize("grid", [{"Cs": []}, {"Cs": [1, -1]}, {"gammas": [math.nan]}, {"Cs": 0}], ids=str)
def test_a_bad_grid_is_refused_by_name(grid):
    with pytest.raises(ValueError, match=next(iter(grid))):
        SVCCV(**grid).fit(*blobs(30))


@ignores_edges
def test_pairs_that_finish_early_on_the_path_keep_their_models():
    X, y = clusters(90, k=5)
    X[y >= 3] += 4 * y[y >= 3, None]
    assert_same_search(X, y, Cs=[0.1, 1, 3, 10, 30, 1000])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("signal", ["duration", "other columns"])
def test_the_default_grid_reaches_what_timestamps_dwarf(signal, layout):
    rng = np.random.default_rng(0)
    start, duration, others = (
        rng.uniform(1.7e9, 1.73e9, 600),
        rng.uniform(0, 1e5, 600),
        rng.normal(size=(600, 2)),
    )
    if signal == "duration":
        rows, y = np.column_stack([start, start + duration]), duration > 5e4
    else:
        rows, y = np.column_stack([start, rng.permutation(start), others]), others.sum(axis=1) > 0
    assert LinearSVCCV().fit(layout(rows[:400]), y[:400]).score(layout(rows[400:]), y[400:]) > 0.97


def test_a_default_grid_widens_and_is_then_scored_in_full_but_a_list_stays():
    rows = np.random.default_rng(0).uniform(0, 1, (600, 1))
    y = np.sin(40 * rows[:, 0]) > 0
    search = SVCCV(Cs=[10]).fit(rows, y)
    gammas = search.cv_results_["param_gamma"]
    assert len(gammas) > 5
    assert search.best_score_ > 0.95
    expected = GridSearchCV(SVC(C=10), {"gamma": gammas}).fit(rows, y).cv_results_["mean_test_score"]
    assert_allclose(search.cv_results_["mean_test_score"], expected, atol=0.005)
    with pytest.warns(UserWarning, match="The best gamma, .*, is on the edge"):
        assert len(SVCCV(Cs=[10], gammas=gammas[:5]).fit(rows, y).cv_results_["params"]) == 5


@pytest.mark.parametrize(("search", "size"), [(SVCCV(), 30), (LinearSVCCV(), 7)], ids=str)
def test_a_tie_at_the_edge_does_not_widen_the_grid(search, size):
    y = np.arange(100) % 2
    rows = np.random.default_rng(0).normal(size=(100, 3)) + 10 * y[:, None] - 5
    assert search.fit(rows, y).best_index_ == 0
    assert len(search.cv_results_["params"]) == size


@ignores_edges
def test_a_coarse_default_grid_widens_in_small_steps():
    rows = np.random.default_rng(0).uniform(0, 1, (600, 1))
    gammas = SVCCV(Cs=[10], gammas=2).fit(rows, np.sin(40 * rows[:, 0]) > 0).cv_results_["param_gamma"]
    assert len(gammas) > 2
    assert_allclose(gammas[2:] / gammas[1:-1], 10)
