"""`AutoSVC` and `AutoSVR`, on data whose truth is known."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin import AutoSVC, AutoSVR
from widemargin.auto.machines import large_tables, methods
from widemargin.cli import main

NOISE = 0.2
WORDS = ["the", "parcel", "came", "late", "early", "box", "was", "very", "quite", "and", "driver", "door"]


def table(n, seed):
    """A step, an interaction, a gap that tells, a day's own effect, a large category and useless columns."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=100)
    day, shop, colour = rng.integers(30, size=n), rng.integers(100, size=n), rng.choice(["red", "blue"], n)
    frame = pd.DataFrame({"price": rng.lognormal(size=n), "size": rng.normal(size=n), "colour": colour})
    frame["age"] = np.where(rng.random(n) < 0.2, np.nan, rng.uniform(18, 80, n))
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    frame["shop"] = pd.Categorical([f"shop {k}" for k in shop])
    frame[["useless", "constant"]] = np.c_[rng.normal(size=n), np.ones(n)]
    truth = 2.0 * (frame.price > 1) + frame["size"] * np.where(colour == "red", 1, -1) + frame.age.isna()
    return frame, truth.to_numpy() + 0.5 * effects[day] + 0.4 * effects[shop] - 1.2, rng


@pytest.fixture(scope="module")
def regressor():
    frame, truth, rng = table(1500, 1)
    frame.loc[0, "price"] = 1e12
    return AutoSVR().fit(frame, 1000 * (truth + NOISE * rng.normal(size=len(truth))))


def test_a_table_is_learnt_far_better_than_by_a_tuned_gaussian(regressor):
    frame, truth, _ = table(1000, 2)
    assert regressor.method_ == "learnt kernel"
    assert regressor.certificate_.converged.all()
    plain = make_pipeline(wm.io.Preprocessor(), wm.SVRCV(search="adaptive")).fit(*table(1500, 1)[:2])
    assert np.std(regressor.predict(frame) / 1000 - truth) < 0.7 * np.std(plain.predict(frame) - truth)


def test_importances_belong_to_the_user_s_columns(regressor):
    shares = dict(zip(regressor.feature_names_in_, regressor.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert shares.pop("constant") == 0
    assert shares.pop("useless") < 0.3 * min(shares.values())


def test_any_frame_a_file_and_an_export_give_the_same_answers(regressor, tmp_path, capsys):
    frame, _, _ = table(50, 3)
    expected = regressor.predict(frame)
    assert_allclose(regressor.predict(pl.from_pandas(frame[frame.columns[::-1]])), expected)
    wm.save(regressor, tmp_path / "model.wm")
    assert_array_equal(wm.load(tmp_path / "model.wm").predict(frame), expected)
    frame.to_csv(tmp_path / "new.csv", index=False)
    for command in ["predict", str(tmp_path / "new.csv"), "--output", str(tmp_path / "out.csv")], ["inspect"]:
        with pytest.raises(SystemExit) as stop:
            main([command[0], str(tmp_path / "model.wm"), *command[1:]])
        assert not stop.value.code
    assert_allclose(np.loadtxt(tmp_path / "out.csv"), expected, rtol=1e-5)
    graph = wm.io.to_onnx(regressor, dtype=np.float64).SerializeToString()
    cells = frame.astype(dict.fromkeys(["day", "colour", "shop"], str))
    session = pytest.importorskip("onnxruntime").InferenceSession(graph)
    found = session.run(None, {each.name: cells[[each.name]].to_numpy() for each in session.get_inputs()})
    assert_allclose(found[0], expected, atol=2)


def test_the_learnt_kernel_serves_other_learners_and_the_model_compresses(regressor):
    (frame, truth, _), (preparation, learner) = table(600, 4), regressor.pipeline_
    points = preparation.transform(frame)
    other = wm.LeastSquaresRegressor(10, kernel=learner.kernel).fit(points[:500], truth[:500])
    assert other.score(points[500:], truth[500:]) > 0.85
    assert wm.compress(regressor, frame, 300).score(frame, 1000 * truth) > 0.9


@pytest.mark.parametrize("offset", [0, -8], ids=["balanced", "rare"])
@pytest.mark.slow
def test_probabilities_come_near_the_true_ones(offset):
    (frame, truth, rng), (new, new_truth, _) = table(2000, 5), table(20_000, 6)
    y, y_new = (rng.random(len(each)) < special.expit(2 * each + offset) for each in (truth, new_truth))
    chances = AutoSVC().fit(frame, y).predict_proba(new)[:, 1]
    best, base = (
        log_loss(y_new, each) for each in (special.expit(2 * new_truth + offset), 0 * chances + y.mean())
    )
    assert log_loss(y_new, chances) < best + 0.4 * (base - best)
    assert roc_auc_score(y_new, chances) > roc_auc_score(y_new, new_truth) - 0.05
    assert chances.mean() == pytest.approx(y_new.mean(), rel=0.2)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.slow
def test_threads_and_rows_without_weight_never_change_the_model(form):
    frame, truth, _ = table(330, 7)
    one = AutoSVC(n_jobs=1).fit(frame[:300], truth[:300] > 0)
    two = AutoSVC(n_jobs=2).fit(form(frame), truth > 0, np.arange(330) < 300)
    assert_array_equal(one.predict_proba(frame), two.predict_proba(frame))


@pytest.mark.parametrize("width", [3, 120], ids=["table", "signal"])
def test_the_unit_of_the_weights_does_not_matter(width):
    rng = np.random.default_rng(0)
    X, weights = rng.random((100, width)), rng.uniform(0.5, 2, 100)
    y = X[:, : width // 2].mean(axis=1) + 0.02 * rng.normal(size=100)
    small, large = (AutoSVR().fit(X, y, unit * weights).predict(X[::-1] / 2) for unit in (2**-10, 2**14))
    assert_allclose(small, large, atol=0.05 * y.std())


@pytest.mark.parametrize("kind", [AutoSVC, AutoSVR])
def test_light_rows_and_one_heavy_row_spoil_nothing(kind):
    X = np.random.default_rng(0).normal(size=(1100, 3))
    truth = X[:, 0] + np.sin(2 * X[:, 1])
    y, opposite = (each > 0 if kind is AutoSVC else each for each in (truth, -truth))
    weights = np.r_[1e4, np.ones(99), np.full(100, 0.01)]
    model = kind().fit(np.r_[X[:100], X[:100]], np.r_[y[:100], opposite[:100]], weights)
    assert model.score(X[100:], y[100:]) > 0.85


@pytest.mark.parametrize("kind", [AutoSVC, AutoSVR])
def test_light_rows_do_not_set_a_large_category_s_score(kind):
    rng = np.random.default_rng(0)
    shop, effects = rng.integers(200, size=2000), rng.normal(size=200)
    frame, truth = pd.DataFrame({"shop": [f"shop {k}" for k in shop]}), effects[shop]
    y, opposite = (each > 0 if kind is AutoSVC else each for each in (truth, -truth))
    model = kind().fit(pd.concat([frame, frame]), np.r_[y, opposite], np.repeat([1, 1e-4], 2000))
    assert model.score(frame, y) > 0.9


@pytest.mark.parametrize("width", [120, 1001], ids=["one unit", "many units"])
def test_light_rows_change_neither_the_method_nor_the_scales_nor_the_search(width, monkeypatch):
    monkeypatch.setattr(methods, "_MOST_SEARCHED_ROWS", 80)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2)) @ rng.normal(size=(2, width))
    X = X / X.std(axis=0) * np.geomspace(1, 1 if width < 1000 else 1e6, width)
    y, junk = X[:, 0] * X[:, 1] > 0, X[:600] + 1e3 * (np.arange(width) < 9) * X[:600].std(axis=0)
    X[::2, 2] = np.nan
    alone = AutoSVC().fit(X[:80], y[:80])
    weights = np.repeat([1, 1e-9], [80, 600])
    model = AutoSVC().fit(np.r_[X[:80], junk], np.r_[y[:80], rng.random(600) < 0.5], weights)
    assert model.method_ == alone.method_ == "Gaussian kernel"
    assert_array_equal(model.pipeline_[0].transform(X), alone.pipeline_[0].transform(X))
    assert model.score(X[80:], y[80:]) > alone.score(X[80:], y[80:]) - 0.05


def test_a_wild_target_does_not_make_a_small_basis_seem_enough(monkeypatch):
    monkeypatch.setattr(large_tables, "_SMALL_BASIS", 20)
    X = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    assert AutoSVR().fit(X, np.r_[1e9, np.sin(9 * X[1:]).prod(axis=1)]).method_ == "learnt kernel"


@pytest.mark.parametrize(("kind", "learner"), [(AutoSVC, "LogisticClassifier"), (AutoSVR, "SVR")])
def test_verbose_shows_both_steps_on_standard_error(kind, learner, capsys):
    X = np.arange(20)[:, None]
    kind(verbose=True).fit(X, X[:, 0] // 10)
    out, err = capsys.readouterr()
    assert (out, [line.split()[0] for line in err.splitlines()]) == ("", ["Settings", learner])


def test_class_weights_move_the_boundary():
    frame, truth, rng = table(200, 8)
    y = np.where(truth + 2 * rng.normal(size=200) > 3, "rare", "usual")
    plain, balanced = (AutoSVC(class_weight=each).fit(frame, y).predict(frame) for each in (None, "balanced"))
    assert (balanced == "rare").sum() > 1.3 * (plain == "rare").sum()


@pytest.mark.parametrize(("n", "width", "classes"), [(20, 1, 2), (4, 3, 2), (500, 2, 100)])
@pytest.mark.slow
def test_few_rows_one_column_and_many_classes(n, width, classes):
    rng, y = np.random.default_rng(0), np.arange(n) % classes
    centres = np.resize(np.c_[np.arange(classes) % 10, np.arange(classes) // 10].T, (width, classes)).T
    X, new = centres[y] + 0.05 * rng.normal(size=(2, n, width))
    assert AutoSVC().fit(X, y).score(new, y) > 0.9


@pytest.mark.parametrize("useless", [0, 40])
@pytest.mark.slow
def test_many_classes_do_as_well_as_a_search_and_ignore_useless_columns(useless):
    X, y = load_digits(return_X_y=True)
    X = PCA(12, random_state=0).fit_transform(X)
    wide = np.c_[X, 20 * np.random.default_rng(0).normal(size=(len(X), useless))]
    model, search = AutoSVC().fit(wide[::4], y[::4]), wm.SVCCV().fit(X[::4], y[::4])
    assert model.method_ == "learnt kernel" or not useless
    assert model.score(wide[1::2], y[1::2]) > search.score(X[1::2], y[1::2]) - (0.04 if useless else 0.02)


def test_constant_columns_give_the_base_rate_and_a_constant_target_itself():
    X, y = np.ones((40, 2)), np.arange(40) % 4 == 0
    assert_allclose(AutoSVC().fit(X, y).predict_proba(X[:1]), [[0.75, 0.25]], atol=1e-3)
    assert_allclose(AutoSVR().fit(np.arange(80).reshape(40, 2), np.full(40, 7.0)).predict(X[:1]), 7)


def test_a_target_that_one_large_category_decides_is_certified():
    rng = np.random.default_rng(0)
    shop, effects = rng.integers(200, size=2000), rng.normal(size=200)
    frame = pd.DataFrame({"shop": [f"shop {k}" for k in shop]})
    model = AutoSVR().fit(frame, effects[shop])
    assert model.certificate_.converged.all()
    assert model.score(frame, effects[shop]) > 0.95


def test_a_wild_target_spoils_nothing():
    X = np.random.default_rng(0).uniform(0, 6, (400, 2))
    y = np.r_[1e9, np.sin(X[1:200, 0])]
    assert AutoSVR().fit(X[:200], y).score(X[200:], np.sin(X[200:, 0])) > 0.95


@pytest.mark.parametrize(("columns", "method"), [(["note"], "linear"), (["note", "size"], "learnt kernel")])
@pytest.mark.slow
def test_free_text_is_used(columns, method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"note": [" ".join(rng.choice(WORDS, 7)) for _ in range(700)], "size": rng.random(700)}
    )
    y = frame.note.str.contains("late") & (frame["size"] > 0.3 * (len(columns) > 1))
    model = AutoSVC().fit(frame[columns][:500], y[:500])
    assert model.method_ == method
    assert model.score(frame[columns][500:], y[500:]) > 0.93


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_pixels_get_a_tuned_gaussian(form):
    X, y = load_digits(return_X_y=True)
    X = form(X.repeat(2, axis=1))
    model, search = AutoSVC().fit(X[:700], y[:700]), wm.SVCCV().fit(X[:700], y[:700])
    assert model.method_ == "Gaussian kernel"
    assert model.score(X[700:], y[700:]) > search.score(X[700:], y[700:]) - 0.01
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))
    assert model.feature_importances_[0] == 0 < model.feature_importances_[40]


@pytest.mark.parametrize("kind", [AutoSVC, AutoSVR])
@pytest.mark.slow
def test_a_large_table_gets_a_low_rank(kind, monkeypatch):
    monkeypatch.setattr(large_tables, "_MOST_EXACT_ROWS", 500)
    monkeypatch.setattr(large_tables, "_LARGE_BASIS", 150)
    frame, truth, _ = table(2000, 9)
    y = truth > 0 if kind is AutoSVC else truth
    model = kind().fit(frame[:1200], y[:1200])
    assert model.method_ == "learnt kernel, low rank"
    assert model.score(frame[1200:], y[1200:]) > 0.85


@pytest.mark.parametrize(("waves", "method"), [(0.3, "learnt kernel, low rank"), (20, "learnt kernel")])
@pytest.mark.slow
def test_a_small_basis_is_used_only_where_it_loses_nothing(waves, method, monkeypatch):
    monkeypatch.setattr(large_tables, "_SMALL_BASIS", 60)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 2))
    chances = special.expit(3 * np.sin(waves * X[:, 0] + 1) * np.sin(3 * X[:, 1] / (1 + (waves < 1))))
    y = rng.random(1500) < chances
    model = AutoSVC().fit(X, y)
    assert model.method_ == method
    features, learner = model.pipeline_
    points = features.transform(X)
    exact = wm.LogisticClassifier(learner.C, kernel=learner.kernel).fit(points, y)
    assert_allclose(model.predict_proba(X), exact.predict_proba(points), atol=0.03)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_classes_without_time_for_an_exact_fit_still_get_a_useful_model():
    frame, truth, _ = table(4000, 11)
    model = AutoSVC(max_time=0).fit(frame[:3000], truth[:3000] > 0)
    assert model.method_ == "learnt kernel, low rank"
    assert roc_auc_score(truth[3000:] > 0, model.decision_function(frame[3000:])) > 0.8


def test_a_fit_without_time_says_so_and_still_predicts():
    frame, truth, _ = table(300, 10)
    with pytest.warns(ConvergenceWarning) as caught:
        model = AutoSVR(max_time=0).fit(frame, truth)
    assert "0% of its usual steps" in str(caught[0].message)
    assert np.isfinite(model.predict(frame)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AutoSVC, AutoSVR])
def test_scikit_learn_s_checks(kind):
    reason = "Batches are drawn at random, and a row that is repeated is drawn twice."
    failing = {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}
    results = check_estimator(kind(), expected_failed_checks=failing, on_fail=None, on_skip=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
