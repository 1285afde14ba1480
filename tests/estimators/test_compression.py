import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin import SVC, SVR, LinearSVC, LogisticClassifier, LowRankSVC, OneClassSVM, compress
from widemargin._arrays import dense

X, LABELS = make_blobs(600, 3, centers=4, cluster_std=4, random_state=0)
X = X / 5
CASES = {
    "two classes": (SVC(), LABELS % 2),
    "pairs": (SVC(decision_function_shape="ovo", probability=True, random_state=0), LABELS),
    "one against all": (SVC(multi_class="ovr"), LABELS),
    "Crammer-Singer": (SVC(multi_class="crammer_singer"), LABELS),
    "polynomial": (SVC(kernel="poly", coef0=1, degree=5, C=0.1), LABELS % 2),
    "regression": (SVR(epsilon=0.01), np.sin(X[:, 0])),
    "novelty": (OneClassSVM(), None),
    "logistic": (LogisticClassifier(kernel="rbf"), LABELS),
    "low rank": (LowRankSVC(n_components=100), LABELS % 2),
}


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X).reshape(X.shape[0], -1)


def coefficients(model):
    return dense(model._model().functions.coefficients)


@pytest.mark.parametrize("case", CASES)
def test_the_report_is_true_and_the_original_is_untouched(case, tmp_path):
    model, y = CASES[case]
    before = scores(model.fit(X, y), X)
    small = compress(model, X, n_components=40)
    report, change = small.compression_, scores(small, X) - before
    assert type(small) is type(model)
    assert (report.vectors_before, report.vectors_after) == (len(model.support_), 40)
    assert_array_equal(small.support_vectors_, X[small.support_])
    assert_array_equal(scores(model, X), before)
    assert_allclose(
        [report.rms_change, report.largest_change],
        [np.sqrt(np.mean(change**2)), abs(change).max()],
        atol=2e-4,
    )
    assert report.rms_change < 0.25 * before.std()
    if case != "regression":
        assert report.agreement == np.mean(small.predict(X) == model.predict(X)) > 0.9
    points = np.vstack([model.support_vectors_, small.support_vectors_])
    difference = np.hstack([coefficients(model), -coefficients(small)])
    lengths = np.sqrt(((difference @ model.kernel_(points, points)) * difference).sum(axis=1))
    assert_allclose(report.weight_change, lengths, rtol=1e-3)
    assert report.largest_change <= report.score_bound
    assert not hasattr(small, "certificate_")
    widemargin.save(small, tmp_path / "m.wm")
    loaded = widemargin.load(tmp_path / "m.wm")
    assert loaded.compression_.score_bound == report.score_bound
    assert_array_equal(loaded.predict(X), small.predict(X))
    assert not hasattr(small.fit(X, y), "compression_")


def test_a_linear_kernel_loses_nothing():
    model = SVC(kernel="linear").fit(X, LABELS % 2)
    small = compress(model, X, n_components=50)
    assert len(small.support_) == X.shape[1] + 1
    assert_allclose(small.coef_, model.coef_, atol=1e-9)
    assert_allclose(small.margin_, model.margin_, rtol=1e-6)


def test_a_model_that_is_small_enough_is_kept():
    model = SVC().fit(X, LABELS)
    same = compress(model, X, n_components=10_000)
    assert_array_equal(same.dual_coef_, model.dual_coef_)
    assert (same.compression_.score_bound, same.compression_.agreement) == (0, 1)


def test_pipelines_sparse_rows_and_kernel_functions():
    for model, rows in [
        (make_pipeline(StandardScaler(), SVC()), X),
        (SVC(), sparse.csr_array(X)),
        (SVC(kernel=rbf_kernel), X),
    ]:
        small = compress(model.fit(rows, LABELS), rows, n_components=80)
        assert type(small) is type(model)
        assert np.mean(small.predict(rows) == model.predict(rows)) > 0.95


def test_an_indefinite_kernel_has_no_bound():
    small = compress(SVC(kernel="sigmoid").fit(X, LABELS % 2), X, n_components=10)
    assert small.compression_.score_bound == np.inf


@pytest.mark.parametrize(
    ("model", "rows", "size", "message"),
    [
        (LinearSVC(), X, 5, "LinearSVC is not one"),
        (SVC(kernel="precomputed"), X @ X.T, 5, "precomputed"),
        (SVC(), X, 3, "each of 4 classes"),
        (SVC(), X, 0, "n_components"),
    ],
)
def test_refusals_name_the_cause(model, rows, size, message):
    with pytest.raises(ValueError, match=message):
        compress(model.fit(rows, LABELS), rows, n_components=size)


def test_a_rare_kind_of_vector_is_kept_while_there_is_room():
    category = np.r_[np.zeros(3000, int), np.arange(1, 21)]
    rows, y = np.eye(21)[category], np.arange(len(category)) % 2
    model = SVC(kernel="linear", C=5).fit(rows, y)
    assert_allclose(scores(compress(model, rows, 30), rows), scores(model, rows), atol=1e-6)


def beside_a_timestamp(seconds):
    rng = np.random.default_rng(0)
    X = np.column_stack([1.7e9 + rng.uniform(0, seconds, 600), rng.normal(size=(600, 5))])
    return X, X[:, 1] + X[:, 2] + rng.normal(0, 0.5, 600)


@pytest.mark.parametrize("seconds", [30, 1e5])
@pytest.mark.parametrize(("kind", "cuts"), [(SVC, [0]), (SVC, [-0.7, 0.7]), (SVR, [-1, 0, 1])], ids=str)
def test_a_linear_model_beside_a_timestamp_keeps_its_scores(kind, cuts, seconds):
    X, signal = beside_a_timestamp(seconds)
    model = kind(kernel="linear").fit(X, np.digitize(signal, cuts))
    small = compress(model, X, 21)
    assert len(small.support_) <= 21
    assert_allclose(scores(small, X), scores(model, X), atol=1e-4)
    assert small.compression_.largest_change <= small.compression_.score_bound


def test_too_few_vectors_to_span_the_columns_are_refused_beside_a_timestamp():
    X, signal = beside_a_timestamp(30)
    with pytest.raises(ValueError, match="cannot tell its support vectors apart"):
        compress(SVC(kernel="linear").fit(X, signal > 0), X, 5)
