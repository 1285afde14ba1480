"""Each function gives what scikit-learn's loop of refits gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import clusters, waves
from scipy import sparse
from sklearn import config_context, svm
from sklearn import model_selection as plain
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, UndefinedMetricWarning
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import f1_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin import patching
from widemargin.model_selection import cross_val_predict, cross_val_score, permutation_test_score

TIGHT = {"tol": 1e-7}
LEARNERS = [
    wm.SVC(**TIGHT),
    wm.SVC(kernel="linear", class_weight="balanced", **TIGHT),
    wm.SVC(kernel="poly", gamma="auto", multi_class="ovr", loss="squared_hinge", **TIGHT),
    wm.SVC(kernel="laplacian", fit_intercept=False, decision_function_shape="ovo", **TIGHT),
    wm.NuSVC(nu=0.3, **TIGHT),
    wm.SVR(C=3, **TIGHT),
    wm.LinearSVC(intercept_scaling=2, class_weight="balanced", tol=1e-10),
    wm.LinearSVC(loss="hinge", C=0.1, tol=1e-9),
    wm.LinearSVR(C=0.1, epsilon=0.1, tol=1e-9),
    wm.LeastSquaresRegressor(tol=1e-10),
    patching.SVC(class_weight="balanced", **TIGHT),
]


def data_for(learner, n, d=5, k=3):
    """The rows differ in size, so that each fold has a ``gamma="scale"`` of its own."""
    X, y = clusters(n, d, k) if is_classifier(learner) else waves(n, d)
    return X * np.linspace(0.5, 1.5, n)[:, None], y


@pytest.mark.parametrize("n", [60, 330])
@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_held_out_answers_are_those_of_refits(shared, learner, n):
    X, y = data_for(learner, n)
    weights = np.random.default_rng(1).integers(0, 4, n) / 2
    options = {"cv": plain.KFold(3), "params": {"sample_weight": weights}}
    for method in ["predict", "decision_function"][: 1 + is_classifier(learner)]:
        expected = plain.cross_val_predict(learner, X, y, method=method, **options)
        assert_allclose(cross_val_predict(learner, X, y, method=method, **options), expected, atol=2e-4)


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "chi2"])
def test_wide_rows_of_any_form(shared, form, kernel):
    X, y = clusters(40, 90, 2)
    X, y, learner = form(X.clip(0)), np.array(["no", "yes"])[y], wm.SVC(kernel=kernel)
    expected = plain.cross_val_predict(learner, X, y, method="decision_function")
    assert_allclose(cross_val_predict(learner, X, y, method="decision_function"), expected, atol=2e-3)


@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
def test_given_kernel_values(shared, kernel):
    X, y = clusters()
    X, learner = rbf_kernel(X) if kernel == "precomputed" else X, wm.SVC(kernel=kernel, **TIGHT)
    assert_allclose(cross_val_score(learner, X, y), plain.cross_val_score(learner, X, y))


@pytest.mark.parametrize(("k", "apart"), [(2, 0.2), (2, 3), (3, 0.2), (6, 0.2)])
def test_folds_whose_kernel_values_are_cached(shared, k, apart):
    """Noisy ones are fitted alone, and the others share dot products."""
    (X, y), learner = clusters(700, 70, k, apart), wm.SVC(decision_function_shape="ovo")
    expected = np.concatenate(
        [learner.fit(X[train], y[train]).decision_function(X[test]) for train, test in plain.KFold().split(X)]
    )
    found = cross_val_predict(learner, X, y, cv=plain.KFold(), method="decision_function")
    assert_allclose(found, expected, atol=3e-3)


@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_a_target_in_a_column(shared):
    X, y = waves()
    assert_allclose(
        cross_val_score(wm.SVR(), X, y[:, None]), plain.cross_val_score(wm.SVR(), X, y), atol=1e-3
    )


def test_several_small_targets(shared):
    X, y = waves()
    Y, learner = 1e-4 * np.c_[y, X[:, 0] + 5], wm.SVR(C=1e-4, epsilon=1e-5)
    expected = plain.cross_val_predict(clone(learner).set_params(tol=1e-10), X, Y)
    assert_allclose(cross_val_predict(learner, X, Y), expected, atol=1e-6)


@pytest.mark.parametrize(
    "scoring",
    [None, "roc_auc", "balanced_accuracy", "neg_mean_squared_error", make_scorer(f1_score)],
    ids=str,
)
@pytest.mark.parametrize(
    "cv", [plain.GroupKFold(3), plain.TimeSeriesSplit(3), plain.ShuffleSplit(3, random_state=0), 4], ids=str
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_any_splitter_and_scorer(shared, cv, scoring):
    (X, y), learner = clusters(90, k=2), wm.SVC(**TIGHT)
    options = {"cv": cv, "scoring": scoring, "groups": np.arange(90) % 7}
    assert_allclose(
        cross_val_score(learner, X, y, **options), plain.cross_val_score(learner, X, y, **options)
    )


@pytest.mark.parametrize("n", [60, 330])
@pytest.mark.parametrize("options", [{}, {"multi_class": "ovr"}, {"fit_intercept": False}], ids=str)
def test_a_class_that_a_fold_lacks_never_wins(shared, options, n):
    X, y = clusters(n, k=4)
    X, y, learner = X[y.argsort()], np.sort(y), wm.SVC(class_weight="balanced", **options, **TIGHT)
    expected = plain.cross_val_predict(learner, X, y, cv=plain.KFold(3))
    assert_array_equal(cross_val_predict(learner, X, y, cv=plain.KFold(3)), expected)


@pytest.mark.parametrize(
    ("learner", "n", "d", "k"),
    [
        (wm.SVC(kernel="linear", **TIGHT), 30, 200, 2),
        (wm.SVC(class_weight="balanced", **TIGHT), 45, 4, 3),
        (wm.SVC(**TIGHT), 310, 4, 2),
        (wm.SVC(**TIGHT), 310, 4, 3),
        (wm.SVR(**TIGHT), 40, 4, 0),
        (wm.LinearSVC(tol=1e-9), 40, 4, 2),
        (make_pipeline(StandardScaler(), wm.SVC(kernel="linear", **TIGHT)), 30, 200, 2),
        (make_pipeline(StandardScaler(), PCA(3, random_state=0), wm.SVC(**TIGHT)), 30, 8, 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("grouped", [False, True])
def test_permutations_are_scikit_learn_s(shared, learner, n, d, k, grouped):
    X, y = data_for(learner, n, d, k)
    options = {"cv": plain.LeaveOneGroupOut(), "groups": np.arange(n) % 3} if grouped else {"cv": 3}
    options |= {"n_permutations": 3, "random_state": 5}
    found = permutation_test_score(learner, X, y, **options)
    assert_allclose(
        np.hstack(found), np.hstack(plain.permutation_test_score(learner, X, y, **options)), atol=1e-5
    )


@pytest.mark.parametrize("cv", [plain.ShuffleSplit(3), plain.LeaveOneOut()], ids=str)
@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_the_global_generator_is_drawn_from_as_by_scikit_learn(shared, name, cv):
    X, y = clusters(20, k=2)

    def results(function, module):
        np.random.seed(0)  # noqa: NPY002
        found = function(getattr(module, name)(), X, y, cv=cv, n_permutations=2, random_state=None)
        return np.hstack([*found, np.random.random()])  # noqa: NPY002

    assert_allclose(results(permutation_test_score, patching), results(plain.permutation_test_score, svm))


class Contrary(wm.SVC):
    def predict(self, X):
        return 1 - super().predict(X)


@pytest.mark.parametrize(
    ("learner", "scoring"),
    [
        (svm.SVC(), None),
        (Contrary(), None),
        (wm.SVC(probability=True, random_state=0), "neg_log_loss"),
        (wm.SVC(kernel="sigmoid"), None),
        (wm.SVC(), lambda model, X, y: len(model.support_)),
        (make_pipeline(SelectKBest(k=2), wm.SVC()), None),
    ],
    ids=range(6),
)
def test_what_cannot_be_shared_goes_to_scikit_learn(learner, scoring):
    (X, y), options = clusters(40, 9, k=2), {"scoring": scoring, "cv": 3}
    for ours, more in (cross_val_score, {}), (permutation_test_score, {"n_permutations": 2}):
        expected = getattr(plain, ours.__name__)(learner, X, y, **options, **more)
        assert_array_equal(np.hstack(ours(learner, X, y, **options, **more)), np.hstack(expected))


def test_routed_weights_reach_the_scorer():
    (X, y), params = clusters(), {"sample_weight": np.arange(60.0)}
    with config_context(enable_metadata_routing=True):
        learner = wm.SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        expected = plain.cross_val_score(learner, X, y, params=params)
        assert_array_equal(cross_val_score(learner, X, y, params=params), expected)


def test_errors_and_warnings_are_scikit_learn_s():
    X, y = clusters(40, k=2)
    splits = [(np.flatnonzero(y), [0, 1]), (np.arange(30), np.arange(30, 40))]
    with pytest.warns(FitFailedWarning):
        assert cross_val_score(wm.SVC(), X, y, cv=iter(splits), error_score=-1)[0] == -1
    with pytest.warns(ConvergenceWarning):
        cross_val_score(wm.SVC(max_iter=1), X, y)
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(cross_val_score(wm.SVR(), X, y, cv=plain.LeaveOneOut())).all()
    with pytest.warns(RuntimeWarning, match="Number of classes"):
        cross_val_predict(wm.SVC(), X, np.arange(40) // 8, cv=plain.KFold(5), method="decision_function")
    with pytest.raises(ValueError, match="partitions"):
        cross_val_predict(wm.SVC(), X, y, cv=splits)
    with pytest.raises(ValueError, match="NaN"):
        cross_val_score(wm.SVC(), X * np.nan, y)
    with pytest.raises(ValueError, match="inconsistent"):
        cross_val_score(wm.SVC(), X, y[1:])
    with pytest.raises(ValueError, match="'C' parameter"):
        cross_val_score(wm.SVC(C=-1), X, y)
    with pytest.raises(ValueError, match="n_permutations"):
        permutation_test_score(wm.SVC(), X, y, n_permutations=0)
