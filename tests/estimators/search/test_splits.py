"""A search uses the folds that there can be, and takes routed metadata as `GridSearchCV` does."""

import numpy as np
import pytest
from sklearn import config_context, svm
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVCCV, SVRCV, LinearSVCCV
from widemargin.estimators.search.splits import fold_numbers

pytestmark = pytest.mark.filterwarnings("ignore:.*edge")
RNG = np.random.default_rng(0)
X, GROUPS, WEIGHTS = RNG.normal(size=(120, 3)), RNG.integers(12, size=120), RNG.uniform(0.1, 4, (2, 120))
Y = (X[:, 0] * X[:, 1] + 0.3 * RNG.normal(size=120) > 0).astype(int)


@pytest.mark.parametrize(
    ("sizes", "scoring", "folds"),
    [
        ((2, 2, 2, 2), None, 2),
        ((4, 3), None, 4),
        ((30, 3), "roc_auc", 3),
        ((30, 2), None, 5),
        ((9, 1), None, 4),
    ],
)
@pytest.mark.parametrize("search", [SVCCV, LinearSVCCV])
def test_small_classes_get_fewer_folds(search, sizes, scoring, folds):
    y = np.repeat(np.arange(len(sizes)), sizes)
    rows = 5 * np.eye(4)[y] + 0.1 * X[: len(y), :1]
    model = search(scoring=scoring).fit(rows, y)
    assert (model.n_splits_, model.best_score_) == (folds, 1)


@pytest.mark.parametrize("rows", [4, 7, 9])
def test_each_fold_of_a_regression_holds_out_two_rows(rows):
    model = SVRCV().fit(X[:rows], X[:rows, 0])
    assert model.n_splits_ == rows // 2
    assert np.isfinite(model.best_score_)


def test_one_row_a_class_is_too_few():
    with pytest.raises(ValueError, match="too few rows"):
        SVCCV().fit(X[:3], [0, 1, 2])


def test_a_count_of_folds_keeps_groups_together():
    rows, labels = X[GROUPS] + 0.01 * X, GROUPS % 2
    assert SVCCV(Cs=[10], gammas=[10]).fit(rows, labels).best_score_ == 1
    assert SVCCV(Cs=[10], gammas=[10]).fit(rows, labels, groups=GROUPS).best_score_ < 0.7


@pytest.mark.parametrize("search", [SVCCV, LinearSVCCV])
@pytest.mark.parametrize("split", ["count", "GroupKFold", "two folds", "list", "time"])
def test_calibration_keeps_to_the_search_s_split(search, split):
    """Runs of near copies have labels that are coin flips, so a new row's chance is one half."""
    rng, runs = np.random.default_rng(1), np.arange(900) // 5
    centres, labels = rng.normal(size=(180, 200)), rng.permutation(180)[runs] % 2
    rows, new = centres[runs] + 0.02 * rng.normal(size=(900, 200)), rng.normal(size=(500, 200))
    cv, groups = {
        "count": (4, runs),
        "GroupKFold": (GroupKFold(4), runs),
        "two folds": (GroupKFold(2), runs),
        "list": (list(GroupKFold(4).split(rows, labels, runs)), None),
        "time": (TimeSeriesSplit(2), None),
    }[split]
    model = search(Cs=[10], cv=cv, scoring="neg_log_loss", probability=True, random_state=0)
    model.fit(rows, labels, groups=groups)
    shuffled = type(model.best_estimator_)(C=10, probability=True, random_state=0).fit(rows, labels)
    assert shuffled.predict_proba(new).max(axis=1).mean() > 0.7
    assert model.predict_proba(new).max(axis=1).mean() < 0.65
    assert model.best_score_ > -0.85


def test_a_time_series_calibrates_on_its_latest_blocks():
    numbers = fold_numbers(list(TimeSeriesSplit(5).split(X)), 120)
    assert numbers.tolist() == [-1] * 80 + [0] * 40


def accuracy_where(y, predicted, counts):
    return accuracy_score(y[counts > 1], predicted[counts > 1])


def scorer(**requests):
    return make_scorer(accuracy_score).set_score_request(**requests)


@pytest.mark.parametrize(
    ("cv", "scoring", "fit_weights", "given"),
    [
        (lambda: GroupKFold(3), lambda: None, None, {"groups": GROUPS}),
        (lambda: GroupKFold(3).set_split_request(groups="site"), lambda: None, None, {"site": GROUPS}),
        (KFold, lambda: scorer(sample_weight=True), True, {"sample_weight": WEIGHTS[0]}),
        (KFold, lambda: scorer(sample_weight=False), True, {"sample_weight": WEIGHTS[0]}),
        (KFold, lambda: scorer(sample_weight=True), False, {"sample_weight": WEIGHTS[0]}),
        (KFold, lambda: scorer(sample_weight="b"), "a", {"a": WEIGHTS[0], "b": WEIGHTS[1]}),
        (
            KFold,
            lambda: make_scorer(accuracy_where).set_score_request(counts=True),
            None,
            {"counts": WEIGHTS[1]},
        ),
    ],
)
def test_routed_metadata_goes_where_it_does_in_grid_search(cv, scoring, fit_weights, given):
    with config_context(enable_metadata_routing=True):
        ours = SVCCV(Cs=[0.5, 5], gammas=[0.4], cv=cv(), scoring=scoring(), tol=1e-7)
        ours.set_fit_request(sample_weight=fit_weights)
        learner = svm.SVC(gamma=0.4, tol=1e-7).set_fit_request(sample_weight=fit_weights)
        theirs = GridSearchCV(learner, {"C": [0.5, 5]}, cv=cv(), scoring=scoring())
        for search in (ours, theirs):
            make_pipeline(StandardScaler().set_fit_request(sample_weight=False), search).fit(X, Y, **given)
    assert ours.cv_results_["mean_test_score"] == pytest.approx(theirs.cv_results_["mean_test_score"])
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-4)


@pytest.mark.parametrize("search", [SVRCV, LinearSVCCV])
def test_routed_groups_reach_a_search_within_cross_validation(search):
    with config_context(enable_metadata_routing=True):
        model = search(Cs=2, cv=GroupKFold(4))
        found = cross_validate(
            model, X, Y, params={"groups": GROUPS}, cv=GroupKFold(2), return_estimator=True
        )
    assert [each.n_splits_ for each in found["estimator"]] == [4, 4]


def test_other_metadata_needs_routing():
    with pytest.raises(TypeError, match="site, which needs"):
        SVCCV().fit(X, Y, site=GROUPS)
