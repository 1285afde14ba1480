"""What `SVCCV`, `SVRCV` and `LinearSVCCV` share, held to `GridSearchCV` over their learners."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import needs_scikit_learn
from samples import clusters
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

import widemargin as wm

pytestmark = pytest.mark.filterwarnings("ignore:The best")

SEARCHES = [
    wm.SVCCV(Cs=[0.1, 10], gammas=[0.05, 0.5], cv=3, tol=1e-8),
    wm.SVRCV(Cs=[0.1, 10], gammas=[0.05, 0.5], epsilons=[0, 0.3], cv=3, tol=1e-8),
    wm.LinearSVCCV(Cs=[0.001, 0.1, 10], cv=3, tol=1e-10),
]
SVCCV, SVRCV, LINEAR = SEARCHES
each_search = pytest.mark.parametrize("search", SEARCHES, ids=lambda search: type(search).__name__)
WEIGHTS, GROUPS = np.resize([1, 0, 2.5, 0.5], 60), np.arange(60) // 6


def sample(search, k=3):
    X, y = clusters(60, k=k + 1)
    return X, 50 + np.sin(X[:, 0]) + y / 4 if is_regressor(search) else np.array(list("cab"))[y % k]


def metrics(search):
    return ["r2", "neg_mean_absolute_error"] if is_regressor(search) else ["accuracy", "f1_macro"]


def assert_as_grid_search(search, X, y, fit=None, **changes):
    ours, fit = clone(search).set_params(**changes), fit or {}
    given = ours.get_params()
    grid = {name: given[f"{name}s"] for name in ("C", "epsilon", "gamma") if f"{name}s" in given}
    if given.get("kernel", "rbf") != "rbf":
        del grid["gamma"]
    options = {name: given[name] for name in ("cv", "scoring", "refit")}
    learner = getattr(wm, type(ours).__name__.removesuffix("CV"))()
    learner.set_params(**{name: given[name] for name in given.keys() & learner.get_params().keys()})
    if "sample_weight" in fit:
        needs_scikit_learn("1.7", "GridSearchCV does not weight its scores")
    theirs = GridSearchCV(learner, grid, **options).fit(X, y, **fit)
    ours.fit(X, y, **fit)
    assert ours.cv_results_.keys() == {key for key in theirs.cv_results_ if not key.endswith("_time")}
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ours.cv_results_:
        if key.startswith(("split", "mean", "std")):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-5, err_msg=key)
    for name in ("best_score_", "best_index_", "best_params_", "best_estimator_", "n_splits_"):
        assert hasattr(ours, name) == hasattr(theirs, name), name
    assert getattr(ours, "best_score_", 0) == pytest.approx(getattr(theirs, "best_score_", 0), abs=1e-5)
    return ours, theirs


@each_search
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": TimeSeriesSplit(2)},
        {"cv": GroupKFold(3), "fit": {"groups": GROUPS}},
        {"fit": {"sample_weight": WEIGHTS}},
        {"scoring": lambda model, X, y: model.score(X[::2], y[::2]) - model.C / 1000},
        {"refit": lambda results: 1},
    ],
    ids=lambda options: "-".join(options),
)
def test_results_are_those_of_a_grid_search(search, options):
    X, y = sample(search)
    ours, theirs = assert_as_grid_search(search, X, y, **options)
    assert ours.best_estimator_.get_params() == theirs.best_estimator_.get_params()
    assert type(ours.best_estimator_) is type(theirs.best_estimator_)
    assert_array_equal(ours.best_estimator_.predict(X), theirs.predict(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))


@each_search
@pytest.mark.parametrize("form", ["list", "dict", "function"])
def test_several_metrics_are_chosen_between_by_refit(search, form):
    (X, y), names = sample(search), metrics(search)
    scorers = {name: get_scorer(name) for name in names}
    forms = {"list": names, "dict": scorers}
    scoring = forms.get(form, lambda *given: {name: scorer(*given) for name, scorer in scorers.items()})
    ours, theirs = assert_as_grid_search(search, X, y, scoring=scoring, refit=names[1])
    assert ours.best_params_ == theirs.best_params_
    assert_as_grid_search(search, X, y, scoring=scoring, refit=False)
    with pytest.raises(ValueError, match=f"refit must name the one to choose by .{names[0]}, "):
        ours.set_params(refit=True).fit(X, y)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "linear"},
        {"kernel": wm.kernels.Polynomial(gamma=0.25, degree=2)},
        {"scoring": "neg_max_error"},
    ],
    ids=str,
)
@pytest.mark.parametrize("targets", [1, 2])
def test_regression_scores_are_those_of_a_grid_search(options, targets):
    X, y = sample(SVRCV)
    if targets == 2:
        y, options = np.column_stack([y, X[:, 1] ** 2]), options | {"scoring": "neg_mean_squared_error"}
    assert_as_grid_search(SVRCV, sparse.csr_array(X), y, **options)


@pytest.mark.parametrize("gammas", [[0.01], [0.003, 0.01]])
def test_several_classes_of_wide_rows_are_scored_as_in_a_grid_search(gammas):
    """Their pairs keep kernel rows from one ``C`` to the next, and must not from one gamma to the next."""
    X, y = clusters(900, 80, 6, 0.3)
    spread = make_scorer(
        lambda y, scores: (scores - scores.round()).std(), response_method="decision_function"
    )
    search = wm.SVCCV(Cs=[0.3, 3], gammas=gammas, cv=3, scoring=spread)
    theirs = GridSearchCV(wm.SVC(), {"C": search.Cs, "gamma": gammas}, cv=3, scoring=spread).fit(X, y)
    assert_allclose(
        search.fit(X, y).cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-4
    )


def test_r2_of_several_targets_and_of_constant_ones_is_scikit_learns():
    X, y = sample(SVRCV)
    assert_as_grid_search(SVRCV, X, np.column_stack([y, X[:, 1]]), fit={"sample_weight": WEIGHTS})
    assert_as_grid_search(SVRCV, X, np.where(np.arange(60) < 20, 0.0, y))


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "hinge", "max_iter": 100_000},
        {"penalty": "l1"},
        {"multi_class": "crammer_singer", "Cs": [0.01, 1]},
        {"class_weight": "balanced"},
        {"fit_intercept": False},
        {"cv": KFold(3)},
    ],
    ids=str,
)
@pytest.mark.parametrize("k", [2, 3])
def test_linear_scores_are_those_of_a_grid_search(options, k):
    X, y = sample(LINEAR, k)
    order = np.argsort(y == "a", kind="stable") if k == 3 else np.arange(60)  # a fold may lack a class
    assert_as_grid_search(LINEAR, sparse.csr_array(X[order]), y[order], **options)


@pytest.mark.parametrize("scoring", [None, "f1_micro"])
def test_many_labels_a_row_are_scored_as_in_a_grid_search(scoring):
    X, y = sample(LINEAR)
    Y = np.column_stack([y == "a", X[:, 0] > 0, X[:, 1] > X[:, 2]]).astype(int)
    ours, theirs = assert_as_grid_search(LINEAR, X, Y, scoring=scoring)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_linear_probabilities_are_scored_as_in_a_grid_search():
    X, y = sample(LINEAR)
    ours, theirs = assert_as_grid_search(LINEAR, X, y, probability=True, scoring="neg_log_loss")
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_a_linear_hard_margin_that_does_not_exist_has_no_score():
    search = clone(LINEAR).set_params(Cs=[1, math.inf]).fit(*sample(LINEAR, 2))
    assert_array_equal(np.isnan(search.cv_results_["mean_test_score"]), [False, True])


@each_search
def test_without_refit_there_are_results_and_no_model(search):
    X, y = sample(search)
    search = clone(search).fit(X, y)
    best = search.best_params_
    assert search.set_params(refit=False).fit(X, y).best_params_ == best
    with pytest.raises(NotFittedError, match="refit=False"):
        search.predict(X)


@each_search
@pytest.mark.parametrize("kind", ["grid", "adaptive"])
def test_files_and_pickles_hold_the_search_and_its_best_estimator(search, kind, tmp_path):
    (X, y), names = sample(search), metrics(search)
    search = clone(search).set_params(search=kind, scoring=names, refit=names[0]).fit(X, y)
    wm.save(search, tmp_path / "search.wm")
    for other in (wm.load(tmp_path / "search.wm"), pickle.loads(pickle.dumps(search))):
        assert type(other) is type(search)
        assert_array_equal(other.best_estimator_.predict(X), search.predict(X))
        np.testing.assert_equal(other.cv_results_, search.cv_results_)


def test_a_pickle_without_the_newer_parameters_still_searches():
    X, y = sample(SVCCV)
    search = clone(SVCCV).fit(X, y)
    del search.refit, search.search, search.n_splits_
    old = pickle.loads(pickle.dumps(search))
    assert_array_equal(old.best_estimator_.predict(X), clone(old).fit(X, y).predict(X))


@each_search
@pytest.mark.parametrize("kind", ["grid", "adaptive"])
def test_progress_rises_to_one(search, kind):
    shares = []
    clone(search).set_params(search=kind).fit(*sample(search), progress=shares.append)
    assert len(shares) >= 3
    assert shares == sorted(set(shares))
    assert 0 < shares[0] <= 1 / 3
    assert shares[-1] == 1


@each_search
@pytest.mark.parametrize("kind", ["grid", "adaptive"])
def test_a_search_without_time_takes_the_middle_of_the_grid(search, kind):
    search = clone(search).set_params(search=kind, max_time=0, Cs=[0.1, 1, 10])
    with pytest.warns(ConvergenceWarning) as caught:
        search.fit(*sample(search))
    assert "It scored 0 of" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert search.best_params_["C"] == 1
    assert math.isnan(search.best_score_)


@each_search
def test_fits_that_end_short_get_one_warning(search):
    with pytest.warns(ConvergenceWarning, match="fits of the search ended short") as caught:
        clone(search).set_params(max_iter=1, refit=False).fit(*sample(search))
    assert [warning.filename for warning in caught if warning.category is ConvergenceWarning] == [__file__]


@pytest.mark.parametrize("scale", [1e-2, 1e3])
def test_the_default_grids_follow_the_scale_of_the_data(scale):
    X = np.random.default_rng(0).uniform(-3, 3, (120, 1))
    y = scale * np.sin(X[:, 0])
    assert wm.SVRCV(cv=2, tol=1e-3 * scale).fit(X[:80] / scale, y[:80]).score(X[80:] / scale, y[80:]) > 0.99
    assert wm.LinearSVCCV(penalize_intercept=False).fit(X * scale, X[:, 0] > 2).best_score_ > 0.97


@pytest.mark.parametrize(
    ("search", "changes", "message"),
    [
        (SVRCV, {"epsilons": [-1]}, "epsilons must be a count, or a list of numbers from zero up"),
        (SVRCV, {"gammas": [math.inf]}, "gammas must be"),
        (SVRCV, {"cv": [(np.arange(60), np.arange(0))]}, "no held-out rows"),
        (LINEAR, {"Cs": [0]}, "Cs must be"),
        (LINEAR, {"search": "random"}, "'search' parameter"),
        (LINEAR, {"cv": GroupKFold(2)}, "groups"),
        (SVCCV, {"scoring": ["accuracy", "best"], "refit": "accuracy"}, "best"),
        (SVCCV, {"scoring": []}, "Empty list"),
        (SVCCV, {"refit": lambda results: 4}, "refit must return an index from 0 to 3"),
    ],
)
def test_bad_parameters_are_refused_by_name(search, changes, message):
    with pytest.raises(ValueError, match=message):
        clone(search).set_params(**changes).fit(*sample(search))
