"""Kinds of input on which SVM packages are known to run for ever, or to return something wrong."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from audit import assert_certified, audit, dense, gram
from numpy.testing import assert_allclose, assert_array_equal
from oracles import binary_optimum, features, joint_optimum, regression_optimum
from samples import blobs, clusters, sample_for, scores, waves
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

CLASSIFIERS = {
    "SVC": SVC(),
    "ovr": SVC(multi_class="ovr", loss="squared_hinge"),
    "joint": SVC(multi_class="crammer_singer"),
    "NuSVC": NuSVC(),
}
FAMILY = CLASSIFIERS | {"SVR": SVR(), "NuSVR": NuSVR(), "OneClassSVM": OneClassSVM()}


@pytest.fixture(params=FAMILY)
def model(request):
    return clone(FAMILY[request.param])


@pytest.fixture(params=CLASSIFIERS)
def classifier(request):
    return clone(CLASSIFIERS[request.param])


def assert_optimal(model, X, y, points):
    """Within 0.5% of Clarabel's optimum on ``points``, the rows of ``X`` in feature space."""
    found = assert_certified(model.fit(X, y), X, y)
    signs, squared = np.where(y == y.max(), 1.0, -1.0), model.loss == "squared_hinge"
    optimum = binary_optimum(points, signs, model.C, squared, model.fit_intercept)
    assert found.primal[0] == pytest.approx(optimum, rel=5e-3)


def assert_honest(model, X, y, cause="Scale the features"):
    """A certified model, or else a warning or an error that names the cause."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(X, y)
        except ValueError as error:
            messages = [str(error)]
        else:
            messages = [str(warning.message) for warning in caught]
            assert all(warning.category is ConvergenceWarning for warning in caught), messages
            assert model.certificate_.converged.all() != bool(caught)
            assert np.isfinite(scores(model, X)).all()
    if messages:
        assert cause.lower() in messages[0].lower()
    else:
        assert_certified(model, X, y)


# Bad conditioning


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unscaled_features_are_solved(loss, fit_intercept):
    X, y = load_breast_cancer(return_X_y=True)
    assert_optimal(SVC(kernel="linear", C=100, loss=loss, fit_intercept=fit_intercept), X, y, X)


def test_unscaled_features_are_solved_for_the_joint_problem():
    X, y = load_wine(return_X_y=True)
    model = SVC(kernel="linear", C=100, multi_class="crammer_singer").fit(X, y)
    assert assert_certified(model, X, y).primal[0] == pytest.approx(joint_optimum(X, y, 100), rel=5e-3)


def test_unscaled_features_are_solved_for_regression():
    X, t = load_diabetes(return_X_y=True, scaled=False)
    model = SVR(kernel="linear", C=100).fit(X, t)
    optimum = regression_optimum(X, t, 100, 0.1)
    assert assert_certified(model, X, t).primal[0] == pytest.approx(optimum, rel=5e-3)
    assert_certified(NuSVR(kernel="linear", C=100).fit(X, t), X, t)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_very_large_c_is_solved(loss):
    X, y = blobs(300, 2)
    model = SVC(gamma=0.5, C=1e6, loss=loss)
    assert_optimal(model, X, y, features(gram(clone(model).set_params(C=1).fit(X, y).kernel_, X, X)))


@pytest.mark.parametrize("C", [1e8, 1e12, 1e20, 1e100])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_any_large_c_on_separable_data_gives_the_hard_margin(C, kernel, loss):
    X, y = clusters(90, apart=5)
    model = SVC(kernel=kernel, C=C, loss=loss).fit(X, y)
    hard = SVC(kernel=kernel, C=math.inf).fit(X, y)
    assert_allclose(assert_certified(model, X, y).primal, hard.certificate_.primal, rtol=1e-2)


@pytest.mark.parametrize("regressor", [SVR, NuSVR])
@pytest.mark.parametrize("C", [1e4, 1e8])
def test_a_very_large_c_is_solved_for_regression(regressor, C):
    X, t = waves(100, 8)
    assert_certified(regressor(C=C).fit(X, t), X, t)


def test_a_large_offset_gives_the_model_of_the_plain_data(model):
    X, y = sample_for(model, 200, k=2)
    plain = clone(model.set_params(gamma=0.5)).fit(X, y)
    assert_certified(model.fit(X + 1.7e9, y), X + 1.7e9, y)
    assert_allclose(model.certificate_.primal, plain.certificate_.primal, rtol=5e-3)
    assert_allclose(scores(model, X + 1.7e9), scores(plain, X), atol=5e-3)


@pytest.mark.parametrize("n", [200, 900])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_column_of_timestamps_changes_nothing(n, kernel, form):
    X, y = blobs(n)
    shifted = form(X + np.array([1.7e9, 0, 0, 0]))
    plain, model = (SVC(kernel=kernel, gamma=0.5).fit(points, y) for points in (X, shifted))
    assert_allclose(model.certificate_.primal, plain.certificate_.primal, rtol=5e-3)
    assert_allclose(model.decision_function(shifted), plain.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("n", [200, 900])
def test_timestamps_among_wide_sparse_columns_change_nothing(n):
    X, y = blobs(n)
    shifted = sparse.hstack([X + np.array([1.7e9, 0, 0, 0]), sparse.csr_array((n, 5000))], format="csr")
    plain, model = (SVC(gamma=0.5).fit(points, y) for points in (X, shifted))
    assert_allclose(model.decision_function(shifted), plain.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("regressor", [SVR, NuSVR])
def test_an_offset_in_the_targets_moves_only_the_intercept(regressor):
    X, t = waves()
    assert_allclose(
        regressor().fit(X, t + 1.7e9).predict(X) - 1.7e9, regressor().fit(X, t).predict(X), atol=5e-3
    )


def test_a_large_constant_column_is_honest(model):
    X, y = blobs(40, 2)
    X[:, 1] = 99_999
    assert_honest(model.set_params(kernel="poly", degree=2, gamma=1), X, y)


def test_a_steep_kernel_is_honest(model):
    X, y = load_iris(return_X_y=True)
    model.set_params(kernel="poly", degree=7, gamma=4000, **({"C": 0.5} if hasattr(model, "C") else {}))
    assert_honest(model, X, y)


@pytest.mark.parametrize("size", [1e20, 1e100, 1e200])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_extreme_magnitudes_are_honest(model, size, kernel):
    X, y = blobs(60)
    assert_honest(model.set_params(kernel=kernel), X * size, y, "Scale the features" if size > 1e20 else "")


@pytest.mark.parametrize("size", [1e-40, 1e-160, 1e-310])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_values_near_the_smallest_float_are_honest(model, size, kernel):
    X, y = blobs(60)
    assert_honest(model.set_params(kernel=kernel), X * size, y)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_float32_input_at_the_ends_of_its_range_gives_the_usual_model(size):
    X, y = blobs(700)
    scaled = (X * size).astype(np.float32)
    assert_allclose(
        SVC().fit(scaled, y).decision_function(scaled), SVC().fit(X, y).decision_function(X), atol=1e-2
    )


@pytest.mark.parametrize("n", [100, 800])
@pytest.mark.parametrize("far", [1e4, 1e12])
def test_an_outlier_does_not_blur_the_other_points(model, n, far):
    X, y = sample_for(model, n)
    X[0] *= far
    assert_certified(model.set_params(gamma=0.5).fit(X, y), X, y)


@pytest.mark.parametrize("n", [200, 800])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_heavy_tails_are_solved(n, kernel):
    y = np.resize([-1, 1], n)
    X = np.random.default_rng(0).standard_cauchy((n, 4)) + y[:, None]
    assert_certified(SVC(kernel=kernel, degree=2, coef0=1).fit(X, y), X, y)


@pytest.mark.parametrize("C", [1, 1e6])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_duplicates_with_opposite_labels_are_solved(C, kernel, loss):
    X, y = blobs(100)
    X, y = np.r_[X, X[:30]], np.r_[y, -y[:30]]
    assert_certified(SVC(kernel=kernel, C=C, loss=loss).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_identical_rows_give_the_majority(kernel, value):
    X, y = np.full((30, 3), value), np.arange(30) % 3 > 0
    model = SVC(kernel=kernel).fit(X, y)
    assert_certified(model, X, y)
    assert model.predict(X).all()


def test_a_stall_is_reported_with_the_true_gap():
    X, y = blobs(100)
    with pytest.warns(ConvergenceWarning, match="float64 cannot reach tol=1e-18.*[Rr]aise tol"):
        model = SVC(tol=1e-18).fit(X, y)
    assert not model.certificate_.converged.any()
    assert model.fit_status_ == 1
    assert abs(audit(model, X, y).gap[0]) < 1e-10 > model.certificate_.gap[0]


def test_a_nu_too_small_for_any_margin_is_reported():
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        NuSVC(kernel="linear", nu=0.02).fit(*blobs(100, 1))
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        NuSVC(nu=0.1).fit([[0], [0], [1], [2]], [0, 1, 0, 1])


def test_one_class_around_the_origin_is_reported():
    with pytest.warns(ConvergenceWarning, match="origin"):
        OneClassSVM(kernel="linear").fit(blobs()[0])


# Weights


@pytest.mark.parametrize("ignored", [0, -1])
def test_rows_without_weight_are_left_out(model, ignored):
    X, y = sample_for(model, 200)
    rest = clone(model.set_params(tol=1e-9)).fit(X[50:], y[50:])
    X[0] = 1e30
    model.fit(X, y, np.r_[np.full(50, ignored), np.ones(150)])
    assert_array_equal(X[model.support_], model.support_vectors_)
    assert_array_equal(model.support_, rest.support_ + 50)
    assert_allclose(scores(model, X[1:]), scores(rest, X[1:]), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_weights_count_as_repeats(model, form):
    X, y = sample_for(model, 120, k=2)
    counts = np.where(X[:, 0] > 1, 6, 1)
    model.set_params(tol=1e-9, **({"nu": 0.3} if hasattr(model, "nu") else {}))
    repeated = clone(model).fit(form(X.repeat(counts, axis=0)), y.repeat(counts))
    assert_allclose(scores(model.fit(form(X), y, counts), X), scores(repeated, X), atol=1e-6)


@pytest.mark.parametrize("absent", [0, 1, 3])
@pytest.mark.parametrize("probability", [False, True])
def test_a_class_without_weight_is_never_predicted(classifier, absent, probability):
    X, y = clusters(120, k=4)
    kept = y != absent
    rest = clone(classifier.set_params(tol=1e-7)).fit(X[kept], y[kept])
    classifier.set_params(probability=probability, random_state=0).fit(X, y, kept)
    queries = np.r_[X, 10 * X]
    assert_array_equal(classifier.classes_, range(4))
    assert absent not in classifier.predict(queries)
    assert absent not in classifier.decision_function(queries).argmax(axis=1)
    if probability:
        assert classifier.predict_proba(queries)[:, absent].max() == 0
    else:
        assert_array_equal(classifier.predict(queries), rest.predict(queries))


def test_a_class_weight_of_zero_removes_the_class():
    X, y = clusters()
    assert set(SVC(class_weight={1: 0}).fit(X, y).predict(X)) == {0, 2}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.zeros(80), "zero or negative"),
        (np.r_[np.nan, np.ones(79)], "NaN"),
        (np.r_[np.inf, np.ones(79)], "infinity"),
        (np.ones(79), "shape"),
    ],
)
def test_bad_weights_are_refused(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*sample_for(model), weights)


def test_weights_of_very_different_sizes_are_solved(model):
    X, y = sample_for(model, k=2)
    weights = 10 ** np.random.default_rng(0).uniform(-12, 2, len(y))
    model.set_params(**({"nu": 0.2} if hasattr(model, "nu") else {}))
    assert_certified(model.fit(X, y, weights), X, y, weights)


# Classes


def test_predict_is_the_most_probable_class_of_red_wine(public_data):
    table = pd.read_csv(public_data / "tables" / "winequality-red.csv", sep=None, engine="python").to_numpy()
    X, y = scale(table[:, :-1]), table[:, -1]
    model = SVC(probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), model.classes_[model.predict_proba(X).argmax(axis=1)])


def test_one_class_is_refused(classifier):
    X, y = blobs(20)
    with pytest.raises(ValueError, match="1 class"):
        classifier.fit(X, np.ones(20))
    with pytest.raises(ValueError, match="same class"):
        classifier.fit(X, y, y > 0)


@pytest.mark.parametrize("k", [2, 7])
@pytest.mark.parametrize("probability", [False, True])
def test_one_row_a_class(classifier, k, probability):
    X, y = 3 * np.eye(k), np.arange(k)
    assert_array_equal(classifier.set_params(probability=probability).fit(X, y).predict(X), y)


@pytest.mark.parametrize("estimator", [SVR(), NuSVR(), OneClassSVM()], ids=str)
def test_one_row_in_all(estimator):
    value = scores(estimator.fit([[1.0, 2.0]], [5.0]), [[1.0, 2.0]])
    assert_allclose(value, 0 if isinstance(estimator, OneClassSVM) else 5, atol=1e-9)


def test_hundreds_of_classes():
    X, y = clusters(800, 8, 200, apart=2)
    model, peer = SVC().fit(X, y), svm.SVC().fit(X, y)
    assert model.certificate_.converged.shape == (19_900,)
    assert_allclose(model.intercept_, peer.intercept_, atol=5e-3)
    assert (model.predict(X[:200]) == peer.predict(X[:200])).mean() >= 0.99


def test_tied_votes_go_to_the_first_class_or_to_the_highest_scores():
    X, y = clusters(60, 2, 4, seed=3)
    queries = np.random.default_rng(0).uniform(-4, 4, (2000, 2))
    results = []
    for break_ties in (False, True):
        options = {"kernel": "linear", "tol": 1e-9, "break_ties": break_ties}
        results.append(SVC(**options).fit(X, y).predict(queries))
        assert_array_equal(results[-1], svm.SVC(**options).fit(X, y).predict(queries))
    assert (results[0] != results[1]).any()


def test_a_point_on_the_boundary_gets_the_class_that_scikit_learn_gives():
    X, y = [[-1.0], [1.0]], ["a", "b"]
    assert SVC(kernel="linear").fit(X, y).predict([[0]]) == svm.SVC(kernel="linear").fit(X, y).predict([[0]])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "a", "é"]),
        np.array(["b", "a", ""], dtype=object),
        np.array([2**62, -5, 2**62 + 1]),
        np.array([3.0, -1.0, 2.0]),
        np.array([200, 0, 255], dtype=np.uint8),
        np.array([True, False, True]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type_come_back(labels):
    X, y = clusters(apart=6)
    for given in (labels[y], labels[y].tolist(), pd.Series(labels[y]), pd.Categorical(labels[y])):
        assert_array_equal(SVC().fit(X, given).predict(X), labels[y])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0.5, 1.5], "continuous"),
        ([np.nan, 1], "NaN"),
        (["a", None], "missing"),
        (["a", 1], "different types"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    y = np.array(labels, dtype=object if "a" in labels else float)
    with pytest.raises(ValueError, match=message):
        SVC().fit(blobs(20)[0], np.resize(y, 20))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed", lambda U, V: U @ V.T])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_model_without_support_vectors_predicts_its_intercept(kernel, form):
    X, t = waves()
    X = X @ X.T if kernel == "precomputed" else form(X)
    model = SVR(kernel=kernel, epsilon=100).fit(X, t)
    assert model.dual_coef_.shape == (1, 0)
    assert model.certificate_.converged.all()
    assert_allclose(model.predict(X), (t.min() + t.max()) / 2)
    if kernel == "linear":
        assert not dense(model.coef_).any()


# Layouts


def _with_64_bit_indices(X):
    matrix = sparse.csr_matrix(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def _unsorted(X):
    matrix = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((matrix.data, X.shape[1] - 1 - matrix.indices, matrix.indptr), X.shape)


def _in_halves(X):
    matrix = sparse.csr_array(X)
    return sparse.csr_array((matrix.data.repeat(2) / 2, matrix.indices.repeat(2), matrix.indptr * 2), X.shape)


def _with_stored_zeros(X):
    matrix = sparse.csr_array(X + 100)
    matrix.data -= 100
    return matrix


def _read_only(X):
    for array in (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,):
        array.flags.writeable = False
    return X


def _unaligned(X):
    return np.frombuffer(b" " + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "64-bit indices": _with_64_bit_indices,
    "unsorted": lambda X: _read_only(_unsorted(X)),
    "repeated entries": lambda X: _read_only(_in_halves(X)),
    "stored zeros": _with_stored_zeros,
    "read-only sparse": lambda X: _read_only(sparse.csr_array(X)),
    "sparse integers": lambda X: sparse.csr_array(X.astype(np.int8)),
    "sparse float32": lambda X: sparse.csr_array(X.astype(np.float32)),
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "lil": sparse.lil_array,
    "read-only": lambda X: _read_only(X.copy()),
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": _unaligned,
    "big-endian": lambda X: X.astype(">f8"),
    "float16": lambda X: X.astype(np.float16),
    "integers": lambda X: X.astype(np.int16),
    "objects": lambda X: X.astype(object),
    "list": np.ndarray.tolist,
    "data frame": lambda X: pd.DataFrame(X, columns=list("abcd")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("estimator", [SVC(), SVC(kernel="linear"), SVR(), OneClassSVM()], ids=str)
def test_every_layout_gives_the_dense_result(layout, estimator):
    X, y = sample_for(estimator.set_params(tol=1e-9))
    X = np.rint(X)
    given = LAYOUTS[layout](X)
    expected = scores(clone(estimator).fit(X, y), X)
    assert_allclose(
        scores(clone(estimator).fit(given, _read_only(y.repeat(2))[::2]), given), expected, atol=1e-6
    )


def test_either_layout_predicts_with_a_model_of_the_other(model):
    X, y = sample_for(model)
    for fitted, asked in ((X, sparse.csr_array(X)), (sparse.csr_array(X), X)):
        model.fit(fitted, y)
        assert_allclose(scores(model, asked), scores(model, fitted), atol=1e-9)


def test_sparse_indices_out_of_range_are_refused():
    X, y = blobs(20)
    X = sparse.csr_array(X)
    X.indices[-1] = 1000
    with pytest.raises(ValueError, match="ind"):
        SVC().fit(X, y)


@pytest.mark.parametrize("width", [10**6, 2**31 - 1, 2**40])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_very_wide_sparse_input_gives_the_narrow_result(width, kernel):
    X, y = blobs(100)
    narrow = sparse.csr_array(X)
    columns = narrow.indices.astype(np.int64) * ((width - 1) // 3)
    wide = sparse.csr_array((narrow.data, columns, narrow.indptr.astype(np.int64)), (100, width))
    expected = SVC(kernel=kernel, gamma=0.5, tol=1e-8).fit(X, y).decision_function(X)
    model = SVC(kernel=kernel, gamma=0.5, tol=1e-8).fit(wide, y)
    assert_allclose(model.decision_function(wide), expected, atol=1e-6)
    assert sparse.issparse(model.support_vectors_)
    assert SVC(kernel=kernel).fit(wide, y).score(wide, y) > 0.8
    if kernel == "linear":
        assert model.coef_.nnz == 4


@pytest.mark.parametrize("width", [3, 10**6])
def test_a_sparse_matrix_without_entries_gives_the_majority(width):
    X, y = sparse.csr_array((30, width)), np.arange(30) % 3 > 0
    for kernel in ("linear", "rbf"):
        assert SVC(kernel=kernel).fit(X, y).predict(X).all()


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_nan_and_infinity_are_refused(model, value, name, form):
    X, y = sample_for(model)
    model.fit(X, y)
    bad = X.copy()
    bad[7, 2] = value
    for call in (lambda: model.predict(form(bad)), lambda: model.fit(form(bad), y)):
        with pytest.raises(ValueError, match=name):
            call()
    if not isinstance(model, OneClassSVM):
        with pytest.raises(ValueError, match=name):
            model.fit(X, np.r_[value, y[1:]])


@pytest.mark.parametrize("n", [100, 1500])
@pytest.mark.parametrize("far", [1e6, 1e30, 1e200])
def test_a_far_query_scores_the_intercept_and_disturbs_no_other(n, far):
    X, y = blobs(n)
    model = SVC(gamma=3).fit(X, y)
    found = model.decision_function(np.r_[X[:5], X[:1] * far])
    assert_allclose(found, np.r_[model.decision_function(X[:5]), model.intercept_], atol=1e-4)


def test_a_query_that_overflows_is_refused():
    X, y = blobs()
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly").fit(X, y).predict(X * 1e200)


def test_a_failed_fit_leaves_the_earlier_model(model):
    X, y = sample_for(model)
    expected = scores(model.fit(X, y), X)
    with pytest.raises(ValueError, match="shape"):
        model.fit(X[:, :2], y + is_classifier(model), np.ones(3))
    assert_array_equal(scores(model, X), expected)
