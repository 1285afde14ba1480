"""The adaptive search, held to the full grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification, make_friedman1, make_moons
from sklearn.model_selection import TimeSeriesSplit

import widemargin as wm
from widemargin.solvers.formulations import paths

pytestmark = pytest.mark.filterwarnings("ignore:The best")


def table(search):
    """A row of the folds' scores for each candidate."""
    results = search.cv_results_
    scores = np.transpose([results[f"split{fold}_test_score"] for fold in range(search.n_splits_)])
    return {tuple(point.values()): row for point, row in zip(results["params"], scores, strict=True)}


def fits(search):
    return np.isfinite(list(table(search).values())).sum()


def rare(n, share):
    return make_classification(n, 6, n_informative=4, weights=[1 - share], flip_y=0, random_state=1)


def checkerboard(n):
    X = np.random.default_rng(0).random((n, 2))
    return X, (4 * X).astype(int).sum(axis=1) % 2


CASES = {
    "digits": (wm.SVCCV(), lambda: load_digits(n_class=6, return_X_y=True)),
    "checkerboard": (wm.SVCCV(Cs=[0.1, 1, 10, 100]), lambda: checkerboard(600)),
    "rare": (wm.SVCCV(Cs=[0.1, 1, 10, 100], scoring="f1", cv=3), lambda: rare(1500, 0.1)),
    "regression": (wm.SVRCV(Cs=4, gammas=4), lambda: make_friedman1(400, 5, noise=0.5, random_state=0)),
    "linear": (wm.LinearSVCCV(Cs=np.logspace(-7, 0, 8)), lambda: rare(1500, 0.3)),
}


@pytest.mark.parametrize("case", CASES)
def test_it_finds_as_good_a_candidate_as_the_grid_with_fewer_fits(case):
    search, (X, y) = CASES[case][0], CASES[case][1]()
    full, adaptive = (clone(search).set_params(search=kind).fit(X, y) for kind in ("grid", "adaptive"))
    error = full.cv_results_["std_test_score"][full.best_index_] / np.sqrt(full.n_splits_)
    assert adaptive.best_score_ >= full.best_score_ - error / 2
    assert fits(adaptive) < 0.7 * fits(full)
    assert adaptive.best_index_ == np.nanargmax(adaptive.cv_results_["mean_test_score"])
    ours = table(adaptive)
    for candidate, scores in table(full).items():
        tried = np.isfinite(ours[candidate])
        assert_allclose(ours[candidate][tried], scores[tried], atol=0.015)


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_no_candidate_is_dropped_on_a_handful_of_positives(scoring):
    search = wm.SVCCV(Cs=[0.1, 1, 10], gammas=[0.01, 0.1, 1], scoring=scoring, search="adaptive")
    scores = table(search.fit(*rare(1000, 0.03)))
    assert all(np.isfinite(scores[C, gamma]).all() for C in search.Cs for gamma in search.gammas)


def test_a_rare_class_takes_as_many_folds_as_hold_fifty_of_it():
    search = wm.SVCCV(Cs=[0.1, 1, 10], gammas=3, scoring="f1", search="adaptive").fit(*rare(1000, 0.1))
    counts = np.isfinite(list(table(search).values())).sum(axis=1)
    assert counts[counts > 0].min() == 3


def test_it_crosses_a_plateau_of_models_that_always_answer_the_commonest_class():
    search = wm.SVCCV(Cs=np.logspace(-9, 1, 11), gammas=[0.1], scoring="f1", search="adaptive")
    assert search.fit(*rare(1000, 0.3)).best_score_ > 0.8


@pytest.mark.parametrize("rows", [60, 600])
def test_it_follows_the_best_past_the_edge_but_keeps_a_lone_value(rows):
    X, y = make_moons(rows, noise=0.1, random_state=0)
    search = wm.SVCCV(Cs=[1], gammas=[0.03, 0.3], search="adaptive").fit(X, y)
    assert search.best_params_["gamma"] >= 1
    assert set(search.cv_results_["param_C"]) == {1}


def test_it_warns_where_it_gives_up_following():
    search = wm.SVRCV(Cs=[0.01, 0.02], gammas=[1], epsilons=[0.1], search="adaptive")
    with pytest.warns(UserWarning, match="The best C, 0.16, is on the edge"):
        search.fit(*make_friedman1(300, 5, random_state=0))


def test_it_stops_raising_C_once_no_coefficient_is_at_its_bound(monkeypatch):
    bounds, minimise = [], paths.minimise
    monkeypatch.setattr(
        paths, "minimise", lambda qps, *rest: bounds.append(qps.upper.max()) or minimise(qps, *rest)
    )
    X, y = make_moons(600, noise=0.05, random_state=0)
    search = wm.SVCCV(Cs=np.logspace(-4, 6, 11), gammas=[2], search="adaptive").fit(X, y)
    assert search.best_score_ == 1
    assert max(bounds) <= 100


def test_a_time_series_is_first_tried_on_its_longest_history():
    search = wm.SVCCV(Cs=[0.1, 1, 10], cv=TimeSeriesSplit(3), search="adaptive").fit(*checkerboard(800))
    tried = np.isfinite(list(table(search).values())).sum(axis=0)
    assert tried[2] > tried[0]
