"""Intervals and sets, by the share of new rows that they hold, on every route of the automatic learners."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import widemargin as wm
from widemargin import AutoSVC, AutoSVR
from widemargin.auto.machines import conformal, deferred, first_order, large_tables, methods


def draw(n, seed, classes=0, width=2):
    """Two columns matter, and the noise grows with the first. Classes are ranges of the quantity."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, width))
    y = np.sin(3 * X[:, 1]) + X[:, 0] + deviation(X) * rng.normal(size=n)
    return X, np.digitize(y, stats.norm.ppf(np.arange(1, classes) / classes)) if classes else y


def deviation(X):
    return 0.35 + 0.25 * X[:, 0]


def signal(X):
    return X.repeat(60, axis=1)


def text(X):
    words = np.floor(4 * X).astype(int) + 4
    return pd.DataFrame({"note": [f"first{a} and second{b}" for a, b in words]})


def answers(model, X, coverage=0.9):
    return (model.predict_set if isinstance(model, AutoSVC) else model.predict_interval)(X, coverage)


def covered(model, X, y, coverage=0.9):
    found = answers(model, X, coverage)
    return found[np.arange(len(y)), y] if found.dtype == bool else (found[:, 0] <= y) & (y <= found[:, 1])


def assert_covers(model, X, y, n_rows):
    """Within three standard errors."""
    for coverage in 0.7, 0.9:
        error = np.sqrt(coverage * (1 - coverage) * (1 / n_rows + 1 / len(y)))
        assert covered(model, X, y, coverage).mean() == pytest.approx(coverage, abs=3 * error)


@pytest.fixture
def at_once(monkeypatch):
    """A few hundred rows are treated as a few thousand are."""
    monkeypatch.setattr(deferred, "_MOST_ROWS_TO_RELEARN", 0)


@pytest.mark.parametrize(
    ("form", "classes", "low_rank", "learner"),
    [
        (np.asarray, 0, False, wm.SVR),
        (np.asarray, 2, False, wm.LogisticClassifier),
        (np.asarray, 4, False, wm.LogisticClassifier),
        (np.asarray, 10, False, wm.SVC),
        (np.asarray, 0, True, wm.LowRankSVR),
        (np.asarray, 2, True, wm.LowRankLogistic),
        (np.asarray, 4, True, wm.LowRankLogistic),
        (signal, 0, False, wm.SVR),
        (lambda X: sparse.csr_array(signal(X)), 0, False, wm.SVR),
        (signal, 2, False, wm.SVC),
        (signal, 4, False, wm.SVC),
        (signal, 0, True, wm.LowRankSVR),
        (signal, 4, True, wm.LowRankSVC),
        (text, 0, False, wm.SVR),
        (text, 2, False, wm.LinearSVC),
        (text, 4, False, wm.LinearSVC),
    ],
)
def test_every_route_covers_and_is_stored(form, classes, low_rank, learner, at_once, monkeypatch, tmp_path):
    if low_rank:
        for name, value in ("_MOST_EXACT_ROWS", 100), ("_LARGE_BASIS", 100):
            monkeypatch.setattr(large_tables, name, value)
        for name, value in ("_MOST_EXACT_ROWS_OF_SIGNAL", 100), ("_COMPONENTS", 50):
            monkeypatch.setattr(methods, name, value)
    (X, y), (new, truth) = draw(600, 0, classes), draw(3000, 1, classes)
    model = (AutoSVC if classes else AutoSVR)(schema={"note": "text"} if form is text else None)
    assert type(model.fit(form(X), y).pipeline_[-1]) is learner
    wm.save(model, tmp_path / "before.wm")
    pickled = pickle.dumps(model)
    assert_covers(model, form(new), truth, len(y))
    wm.save(model, tmp_path / "after.wm")
    for twin in pickle.loads(pickled), wm.load(tmp_path / "before.wm"), wm.load(tmp_path / "after.wm"):
        assert_array_equal(answers(twin, form(new[:200])), answers(model, form(new[:200])))


def test_an_interval_is_near_the_true_one_wherever_the_row_is():
    (X, y), (new, truth) = draw(1500, 2), draw(5000, 3)
    model = AutoSVR().fit(X, y)
    low, high = model.predict_interval(new).T
    assert_allclose((low + high) / 2, model.predict(new), atol=1e-9)
    ratios = (high - low) / (2 * stats.norm.ppf(0.95) * deviation(new))
    assert 0.8 < np.quantile(ratios, 0.05) < np.quantile(ratios, 0.95) < 1.4
    for fifth in np.split(covered(model, new, truth)[np.argsort(high - low)], 5):
        assert fifth.mean() == pytest.approx(0.9, abs=0.05)


def test_where_rows_repeat_the_spread_cannot_read_their_errors(at_once):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4000, 2))
    y = X[:, 0] + rng.normal(size=len(X))
    assert_covers(AutoSVR().fit(X[:1000], y[:1000]), X[1000:], y[1000:], 1000)


def test_a_set_has_the_likeliest_classes_and_grows_with_the_coverage(at_once):
    X, y = draw(200, 4, classes=4)
    model = AutoSVC().fit(X, np.array([*"dcba"])[y])
    small, large, chances = model.predict_set(X, 0.6), model.predict_set(X, 0.95), model.predict_proba(X)
    assert (small <= large).all()
    assert chances[large].min() > chances[~large].max()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [0, 2])
def test_a_kernel_that_has_seen_a_few_wide_rows_does_not_flatter_them(classes):
    models = ((AutoSVC if classes else AutoSVR)().fit(*draw(40, seed, classes, 20)) for seed in range(12))
    assert 0.87 < np.mean([covered(model, *draw(500, 99, classes, 20)) for model in models]) < 0.95


@pytest.mark.parametrize("classes", [0, 2])
def test_rows_count_by_their_weights(classes):
    """The light rows have random targets, and new rows are like the heavy ones."""
    (X, y), (new, truth) = draw(500, 5, classes), draw(3000, 6, classes)
    y[250:] = np.random.default_rng(0).permutation(y[250:])
    model = (AutoSVC if classes else AutoSVR)().fit(X, y, np.repeat([70.0, 0.07, 0], [250, 200, 50]))
    assert_covers(model, new, truth, 250)


@pytest.mark.parametrize("form", [np.asarray, signal])
def test_class_weights_help_a_rare_class_and_keep_the_coverage(form):
    (X, y), (new, truth) = ((X, (y > 1.1).astype(int)) for X, y in (draw(400, 7), draw(3000, 8)))
    plain, balanced = (AutoSVC(class_weight=each).fit(form(X), y) for each in (None, "balanced"))
    assert_covers(balanced, form(new), truth, len(y))
    before, after = (covered(model, form(new), truth)[truth == 1].mean() for model in (plain, balanced))
    assert after > before + 0.1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:A coverage of")
@pytest.mark.parametrize(
    ("form", "n_rows"), [(np.asarray, 500), (np.asarray, 3000), (signal, 500), (text, 500)]
)
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_fit_without_time_covers_no_less(form, n_rows, classes):
    (X, y), (new, truth) = draw(n_rows, 9, classes), draw(2000, 10, classes)
    model = (AutoSVC if classes else AutoSVR)(schema={"note": "text"} if form is text else None, max_time=0)
    assert covered(model.fit(form(X), y), form(new), truth).mean() > 0.83


@pytest.mark.parametrize("form", [np.asarray, signal])
def test_too_few_rows_give_everything_and_say_so(form):
    X, y = draw(9, 11)
    regressor, classifier = AutoSVR().fit(X := form(X), y), AutoSVC().fit(X, y > np.median(y))
    assert np.isfinite(regressor.predict_interval(X, 0.9)).all()
    with pytest.warns(UserWarning, match="0.95 takes 19 held-out rows, and this model has 9") as caught:
        assert_array_equal(regressor.predict_interval(X[:1], 0.95), [[-np.inf, np.inf]])
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="every set has all the classes"):
        assert classifier.predict_set(X, 0.95).all()


def test_the_smallest_and_the_dullest_tables_have_answers():
    assert AutoSVR().fit([[1.0]], [3.0]).predict_interval([[2.0]], 0.5).shape == (1, 2)
    assert AutoSVC().fit([[0], [1]], [0, 1]).predict_set([[0.4]], 0.5).any()
    X = np.arange(80).reshape(40, 2)
    assert_allclose(AutoSVR().fit(X, np.full(40, 7.0)).predict_interval(X), 7)
    low, high = AutoSVR().fit(0 * X, np.arange(40)).predict_interval(X[:1])[0]
    assert -3 < low < 2 < 37 < high < 42


def test_a_wild_target_and_a_far_row_leave_the_intervals_narrow(at_once):
    X, y = draw(300, 12)
    y[0] = 1e9
    assert np.ptp(AutoSVR().fit(X, y).predict_interval([*X[1:], [1e30, -1e30]]), axis=1).max() < 5


def test_only_a_sample_of_many_rows_is_kept_and_vectors_go_in_neighbourhoods(at_once, monkeypatch):
    monkeypatch.setattr(conformal, "_MOST_ROWS", 400)
    monkeypatch.setattr(first_order, "_MOST_VECTORS_IN_BLOCK", 200)
    model = AutoSVR().fit(*draw(800, 13))
    assert_covers(model, *draw(3000, 14), 400)
    assert len(model.conformal_["errors"]) == 400


def test_threads_change_nothing():
    X, y = draw(100, 15)
    assert_array_equal(*(AutoSVR(n_jobs=jobs).fit(X, y).predict_interval(X) for jobs in (1, 2)))


@pytest.mark.parametrize(
    ("learner", "classes"),
    [
        (wm.SVR(C=1, kernel="laplacian", gamma=2), 0),
        (wm.LogisticClassifier(30, kernel="rbf", gamma=5), 2),
        (wm.LogisticClassifier(30, kernel="rbf", gamma=5), 3),
    ],
)
def test_first_order_changes_are_near_those_of_fits_without_the_row(learner, classes):
    X, y = draw(80, 16, classes)
    method, support = "decision_function" if classes else "predict", learner.fit(X, y).support_
    exact = cross_val_predict(learner, X, y, cv=LeaveOneOut(), method=method) - getattr(learner, method)(X)
    found = first_order.exact_changes(learner._model(), np.full(len(support), learner.C), None)
    exact = exact[support].reshape(found.shape)
    assert np.linalg.norm(found - exact) < 0.5 * np.linalg.norm(exact)
    assert abs(found).mean() == pytest.approx(abs(exact).mean(), rel=0.25)


def test_what_has_no_answer_is_refused():
    X, y = draw(30, 17)
    with pytest.raises(NotFittedError):
        AutoSVR().predict_interval(X)
    model = AutoSVR().fit(X, y)
    for coverage in 0, 1, 90, np.nan, "0.9", None, [0.9]:
        with pytest.raises(ValueError, match="a share between 0 and 1"):
            model.predict_interval(X, coverage)
