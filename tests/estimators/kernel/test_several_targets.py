"""`SVR` with a column of ``y`` for each target, held to scikit-learn's `SVR` on each column alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.multioutput import MultiOutputRegressor

import widemargin as wm
from widemargin.solvers.formulations import tubes


def sample(n=80):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    Y = np.column_stack([np.sin(X[:, 0]), 1e4 + X[:, 1] * X[:, 2], np.full(n, -3.0)])
    return X, Y + rng.normal(size=Y.shape) * [0.1, 0.1, 0]


@pytest.mark.parametrize(
    "options", [{}, {"epsilon": 0.0}, {"kernel": "linear"}, {"kernel": "poly", "C": 0.3}], ids=str
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch", [1, 10**6])
def test_each_target_gets_the_model_that_it_would_alone(options, form, batch, monkeypatch):
    monkeypatch.setattr(tubes, "BATCH_VARIABLES", batch)
    (X, Y), weights = sample(), np.resize([1, 0, 2.5], 80)
    options = {"gamma": 0.3, "tol": 1e-8, **options}
    ours = wm.SVR(**options).fit(form(X), Y, weights)
    theirs = MultiOutputRegressor(svm.SVR(**options)).fit(X, Y, weights)
    assert_allclose(ours.predict(form(X)), theirs.predict(X), rtol=0, atol=1e-4)
    assert ours.dual_coef_.shape == (3, len(ours.support_))
    assert_array_equal(ours.certificate_.converged, [True] * 3)
    assert ours.n_iter_.shape == ours.intercept_.shape == (3,)


def test_targets_share_kernel_values():
    def values_for(Y):
        sizes = []

        def kernel(A, B):
            sizes.append(len(A) * len(B))
            return np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / 4)

        wm.SVR(kernel=kernel, epsilon=0.01).fit(X, Y)
        return sum(sizes)

    X, Y = sample(500)
    assert values_for(np.tile(Y[:, :2], 3)) < 1.3 * values_for(Y[:, 1])


def test_a_refit_may_change_the_number_of_targets_and_starts_warm_if_not():
    X, Y = sample()
    model = wm.SVR(warm_start=True, tol=1e-7)
    for targets in (Y, Y[:, 0], pd.DataFrame(Y[:, :2]), Y.tolist()):
        assert_allclose(
            model.fit(X, targets).predict(X), wm.SVR(tol=1e-7).fit(X, targets).predict(X), atol=1e-5
        )
    assert model.n_iter_.sum() > 10 * model.fit(X, Y).n_iter_.sum()


def test_copies_and_files_predict_the_same(tmp_path):
    X, Y = sample()
    model = wm.SVR().fit(X, Y)
    wm.save(model, tmp_path / "model.wm")
    for other in (wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict(X), model.predict(X))
    assert_allclose(wm.compress(model, X, n_components=50).predict(X), model.predict(X), rtol=0, atol=0.05)
    with pytest.raises(ValueError, match="one target, and this one has 3"):
        wm.io.save_libsvm(model, tmp_path / "model.txt")


def test_onnx_gives_a_column_for_each_target():
    runtime = pytest.importorskip("onnxruntime")
    X, Y = sample()
    model = wm.SVR().fit(X, Y)
    session = runtime.InferenceSession(wm.io.to_onnx(model, dtype=np.float64).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0], model.predict(X), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "Y", "message"),
    [
        (wm.SVR(), np.ones((79, 2)), "X has 80 and y has 79"),
        (wm.SVR(), np.full((80, 2), np.nan), "y contains NaN"),
        (wm.SVR(), np.ones((80, 0)), "0 feature"),
        (wm.SVR(), np.ones((80, 2, 2)), "dim 3"),
        (wm.NuSVR(), np.ones((80, 2)), "1d array"),
    ],
)
def test_bad_targets_are_refused(model, Y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(sample()[0], Y)
