"""The same arguments give scikit-learn's model and attributes, and the classes work wherever its own do."""

import copy
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from audit import assert_certified, audit, dense, gram
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, regression_optimum
from samples import clusters, sample_for, scores, waves
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin
from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.io import read_data
from widemargin.kernels import Gaussian, Linear, Polynomial

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
family = pytest.mark.parametrize("name", NAMES)


def both(name, **options):
    return getattr(widemargin, name)(**options), getattr(svm, name)(**options)


def assert_same_model(ours, theirs, X):
    for name in ("support_", "n_support_", "shape_fit_", "fit_status_", "n_features_in_", "classes_"):
        if hasattr(theirs, name):
            assert_array_equal(getattr(ours, name), getattr(theirs, name), name, strict=True)
    for name in ("support_vectors_", "dual_coef_", "intercept_", "coef_", "offset_", "class_weight_"):
        assert hasattr(ours, name) == hasattr(theirs, name), name
        if hasattr(theirs, name):
            found, expected = getattr(ours, name), getattr(theirs, name)
            assert type(found) is type(expected), name
            # LIBSVM keeps kernel values in float32, which limits the agreement.
            assert_allclose(dense(found), dense(expected), rtol=2e-3, atol=2e-3, err_msg=name, strict=True)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-3, strict=True)
    if is_classifier(ours):
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


@family
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "linear"},
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"kernel": "rbf", "gamma": "auto"},
        {"kernel": "rbf"},
        {"kernel": "sigmoid", "gamma": 0.02},
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("k", [2, 4])
def test_the_model_is_scikit_learns(name, options, form, k):
    ours, theirs = both(name, tol=1e-7, **options, **({"nu": 0.71} if "Nu" in name or "One" in name else {}))
    X, y = sample_for(ours, 61, 5, k, seed=k)
    X = form(X + 0.5)
    assert_same_model(ours.fit(X, y), theirs.fit(X, y), X)


@family
def test_weights_and_a_precomputed_kernel_give_scikit_learns_model(name):
    ours, theirs = both(name, kernel="precomputed", tol=1e-7)
    X, y = sample_for(ours, 61)
    K, weights = gram(Gaussian(0.3), X, X), np.random.default_rng(0).uniform(0.5, 2, 61)
    assert_same_model(ours.fit(K, y, weights), theirs.fit(K, y, weights), K[:20])


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 4.0}], ids=str)
def test_class_weights_and_scores_by_pair_are_scikit_learns(name, class_weight):
    X, y = clusters(100, k=5)
    ours, theirs = both(name, class_weight=class_weight, decision_function_shape="ovo", tol=1e-7)
    assert_same_model(ours.fit(X, y % 4), theirs.fit(X, y % 4), X)


def test_one_class_scores_and_labels_are_scikit_learns():
    (X, _), (queries, _) = clusters(), clusters(seed=1)
    ours, theirs = (model.fit(X) for model in both("OneClassSVM", tol=1e-7))
    assert_allclose(ours.score_samples(queries), theirs.score_samples(queries), atol=1e-4)
    assert_array_equal(ours.predict(queries), theirs.predict(queries), strict=True)


@family
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_larger_fits_are_certified_and_agree_at_the_default_tolerance(name, kernel):
    ours, theirs = both(name, kernel=kernel, coef0=1, degree=2, **({"nu": 0.6} if name == "NuSVC" else {}))
    X, y = sample_for(ours, 1200, 6, k=2)
    assert_certified(ours.fit(X, y), X, y)
    expected = scores(theirs.fit(X, y), X)
    assert_allclose(scores(ours, X), expected, atol=1e-2 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(3, 0.3, 1), Gaussian(0.5)], ids=str)
def test_regression_reaches_clarabels_optimum(kernel):
    X, t = waves(50)
    model = SVR(kernel=kernel, C=3, epsilon=0.2, tol=1e-8).fit(X, t)
    expected = regression_optimum(features(gram(kernel, X, X)), t, 3, 0.2)
    assert assert_certified(model, X, t).primal[0] == pytest.approx(expected, rel=1e-6)


def assert_predictions_agree(X, y, queries, **options):
    ours, theirs = (model.fit(X, y) for model in both("SVC", **options))
    assert (ours.predict(queries) == theirs.predict(queries)).mean() >= 0.999
    theirs.kernel_, theirs.loss, theirs.fit_intercept = ours.kernel_, "hinge", True
    assert (assert_certified(ours, X, y).dual >= audit(theirs, X, y).dual * (1 - 1e-4)).all()


def test_predictions_and_objectives_agree_on_digits():
    X, y = load_digits(return_X_y=True)
    assert_predictions_agree(X[::2].astype(np.float32), y[::2], X[1::2], C=10)


@pytest.mark.parametrize(("file", "options"), [("heart_scale", {"gamma": 0.077}), ("a9a", {"gamma": 0.05})])
def test_predictions_and_objectives_agree_on_public_data(public_data, file, options):
    data = read_data(min((public_data / "libsvm").glob(f"{file}*"), key=lambda path: len(path.name)))
    X = dense(data.X[:3000])
    assert_predictions_agree(X[:1200], data.y[:1200], X, **options)


@family
def test_every_argument_of_scikit_learns_is_there_with_its_default(name):
    ours, theirs = (inspect.signature(type(model)).parameters for model in both(name))
    assert {key for key in theirs if ours[key].default != theirs[key].default} <= {
        "cache_size",
        "probability",
    }
    assert {"n_jobs", "max_time", "warm_start", "device", "distributed"} <= set(ours)


CHECKED = [
    SVC(),
    SVC(kernel="linear", loss="squared_hinge", multi_class="ovr"),
    SVC(multi_class="crammer_singer"),
    SVC(kernel="precomputed"),
    SVC(probability=True),
    NuSVC(nu=0.3),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    SVCCV(Cs=[1.0], gammas=[0.1], cv=2),
    widemargin.SVRCV(Cs=[10.0], gammas=[0.02], epsilons=[0.1], cv=2),
    widemargin.LinearSVCCV(Cs=[1.0], cv=2, search="adaptive"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", CHECKED, ids=str)
def test_scikit_learns_estimator_checks_pass(model):
    expected = {}
    if isinstance(model, NuSVC):
        expected["check_class_weight_classifiers"] = "class_weight has no effect, as in scikit-learn"
    if isinstance(model, OneClassSVM):
        for kind in ("fit_predict", "train"):
            expected[f"check_outliers_{kind}"] = "contamination is a share of new rows, not of training rows"
    if getattr(model, "probability", False):
        for kind in ("dense", "sparse"):
            expected[f"check_sample_weight_equivalence_on_{kind}_data"] = (
                "repeats of a row fall in several folds"
            )
    results = check_estimator(
        clone(model).set_params(tol=1e-10), expected_failed_checks=expected, on_fail=None
    )
    assert not {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    }
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(expected)
    for result in results:
        if isinstance(model, OneClassSVM) and result["status"] == "xfail":  # only their last step may fail
            assert "number of predicted outliers" in str(result["exception"])


@family
@pytest.mark.parametrize("kernel", ["rbf", Gaussian(0.2) + Linear()], ids=str)
def test_copies_predict_the_same(name, kernel):
    model = getattr(widemargin, name)(kernel=kernel)
    X, y = sample_for(model)
    expected = scores(model.fit(X, y), X)
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), clone(model).fit(X, y)):
        assert_array_equal(scores(other, X), expected)


def test_a_refit_replaces_the_model_that_predicts():
    X, y = clusters(k=2)
    model = SVC(tol=1e-9)
    assert_allclose(
        model.fit(X, y).decision_function(X), -model.fit(X, 1 - y).decision_function(X), atol=1e-6
    )


@family
def test_the_model_does_not_share_memory_with_its_input(name):
    model = getattr(widemargin, name)()
    X, y = sample_for(model)
    given = X.copy()
    model.fit(given, y)
    assert_array_equal(given, X)
    given[:] = 0
    assert_array_equal(scores(model, X), scores(clone(model).fit(X, y), X))


def test_a_search_over_a_pipeline_gives_scikit_learns_scores():
    X, y = clusters(90)
    grid = {"svc__C": [0.1, 10], "svc__kernel": ["linear", "rbf"]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3)
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for model in both("SVC", tol=1e-6)
    )
    assert_allclose(ours, theirs)


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = clusters()
    assert_allclose(
        cross_val_score(SVC(kernel="precomputed"), X @ X.T, y), cross_val_score(SVC(kernel="linear"), X, y)
    )


def test_column_names_are_recorded_and_checked():
    X, y = clusters()
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = SVC().fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("badc")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")
