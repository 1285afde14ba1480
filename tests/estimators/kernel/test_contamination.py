"""`OneClassSVM(contamination=)`: the share of new rows that it flags, and what it leaves as it was."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, minimise
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin import OneClassSVM
from widemargin.patching import estimators as patched


def draw(n_rows, width, seed=0):
    return np.random.default_rng(seed).standard_t(5, (n_rows, width))


def flagged(model, X):
    return np.mean(model.predict(X) == -1)


@pytest.mark.parametrize(
    ("width", "settings"),
    [
        (2, {"contamination": 0.05}),
        (30, {"contamination": 0.05, "nu": 0.05}),
        (2, {"contamination": 0.2, "nu": 0.02}),
        (30, {"contamination": 0.1, "gamma": 1.0}),
        (5, {"contamination": 0.1, "kernel": "sigmoid", "gamma": 0.02, "coef0": -2}),
    ],
    ids=["usual", "all on the boundary", "inside the boundary", "narrow kernel", "negative offset"],
)
@pytest.mark.filterwarnings("ignore:.*not positive semi-definite")
def test_about_that_share_of_new_rows_is_flagged(width, settings):
    new = draw(2000, width, 99)
    shares = [flagged(OneClassSVM(**settings).fit(draw(400, width, seed)), new) for seed in range(5)]
    assert np.mean(shares) == pytest.approx(settings["contamination"], rel=0.25)


def test_the_function_and_the_held_out_scores_are_those_of_a_qp_solver():
    """With ten rows, each fold is one row."""
    X = draw(10, 2)
    points = features(rbf_kernel(X, gamma=0.3))

    def solved(rows):
        """Each row's w·φ(x), ρ, and the objective."""
        n, d = len(rows), points.shape[1]
        A = np.block([[-points[rows], np.ones((n, 1)), -np.eye(n)], [np.zeros((n, d + 1)), -np.eye(n)]])
        curvature = sparse.diags(np.r_[np.ones(d), np.zeros(n + 1)])
        optimum, x = minimise(curvature, np.r_[np.zeros(d), -0.45 * n, np.ones(n)], A, np.zeros(2 * n))
        return points @ x[:d], x[d], optimum

    model = OneClassSVM(nu=0.45, gamma=0.3, contamination=3 / 11, tol=1e-8).fit(X)
    scores, rho, optimum = solved(np.arange(10))
    assert_allclose(model.score_samples(X), scores, atol=1e-5)
    assert_allclose(model.certificate_.primal, optimum, rtol=1e-6)
    without = [solved(np.delete(np.arange(10), row)) for row in range(10)]
    held_out = [own[row] * rho / offset for row, (own, offset, _) in enumerate(without)]
    assert_allclose(model.held_out_scores_ + model.offset_, held_out, atol=1e-4)
    assert_allclose(model.offset_, sorted(held_out)[2], atol=1e-4)


def test_held_out_scores_rank_outliers_that_the_model_has_learnt_by_heart():
    X = np.r_[np.random.default_rng(0).normal(size=(300, 10)), 3 * np.eye(10)[:3] + 3]
    model = OneClassSVM(nu=0.01, gamma=0.1, contamination=0.05).fit(X)
    assert set(model.held_out_scores_.argsort()[:3]) == {300, 301, 302}
    assert np.count_nonzero(model.held_out_scores_ < 0) == 15
    assert not hasattr(model.set_params(contamination=None).fit(X), "held_out_scores_")


def test_a_row_without_weight_takes_no_part_and_weights_count_in_the_share():
    X, settings = draw(600, 3), {"gamma": 0.2, "contamination": 0.1, "tol": 1e-8}
    model = OneClassSVM(**settings).fit(X, sample_weight=np.arange(600) < 100)
    alone = OneClassSVM(**settings).fit(X[:100])
    expected = np.r_[alone.held_out_scores_, alone.decision_function(X[100:])]
    assert_allclose(model.held_out_scores_, expected, atol=1e-5)
    weights = np.where(np.abs(X[:, 0]) < 1, 5.0, 1.0)
    model.fit(X, sample_weight=weights)
    assert np.average(model.held_out_scores_ < 0, weights=weights) == pytest.approx(0.1, abs=0.005)


def test_any_form_of_the_rows_and_the_patched_class_give_the_same_threshold():
    X, settings = draw(100, 3), {"gamma": 0.2, "contamination": 0.1, "tol": 1e-8}
    others = (
        OneClassSVM(**settings).fit(sparse.csr_array(X)),
        OneClassSVM(kernel="precomputed", **settings).fit(rbf_kernel(X, gamma=0.2)),
        patched.OneClassSVM(**settings).fit(X),
    )
    assert_allclose([model.offset_[0] for model in others], OneClassSVM(**settings).fit(X).offset_[0], 1e-6)


def test_rows_that_all_tie_are_not_flagged():
    assert flagged(OneClassSVM(contamination=0.1).fit(np.ones((37, 2))), np.ones((1, 2))) == 0


def test_the_threshold_survives_files_and_exports(tmp_path):
    model, new = OneClassSVM(contamination=0.1).fit(draw(200, 4)), draw(300, 4, 1)
    wm.save(model, tmp_path / "model.wm")
    wm.io.save_libsvm(model, tmp_path / "model.txt")
    for twin in wm.load(tmp_path / "model.txt"), (loaded := wm.load(tmp_path / "model.wm")):
        assert_allclose(twin.decision_function(new), model.decision_function(new), atol=1e-9)
    assert_array_equal(loaded.held_out_scores_, model.held_out_scores_)
    graph = wm.io.to_onnx(model, dtype=np.float64).SerializeToString()
    labels, _ = pytest.importorskip("onnxruntime").InferenceSession(graph).run(None, {"X": new})
    assert_array_equal(labels, model.predict(new))


def test_without_time_for_the_folds_it_warns_and_goes_by_its_own_scores():
    X = draw(200, 2)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = OneClassSVM(contamination=0.1, max_time=0).fit(X)
    assert flagged(model, X) == pytest.approx(0.1, abs=0.01)


def test_bad_input_is_refused():
    for contamination in 0, 0.6, "auto":
        with pytest.raises(ValueError, match=r"'contamination' parameter .* \(0.0, 0.5\] or None"):
            OneClassSVM(contamination=contamination).fit(draw(10, 2))
    with pytest.raises(ValueError, match="at least 2 samples"):
        OneClassSVM(contamination=0.1).fit(draw(1, 2))
