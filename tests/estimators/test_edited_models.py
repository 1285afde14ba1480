"""A change to a fitted attribute always counts, or is refused with its name."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import blobs, clusters, scores
from scipy import sparse
from sklearn.base import clone

import widemargin
from widemargin import SGDSVC, SVC, SVCCV, SVR, LinearSVC, LogisticClassifier, OneClassSVM, Perceptron
from widemargin._arrays import dense
from widemargin.estimators import stored

X, Y = blobs(60)
MODELS = [SVC(), SVC(kernel="linear"), SVR(kernel="poly"), OneClassSVM(), LogisticClassifier(kernel="rbf")]
LAYOUTS = [np.asarray, sparse.csr_array, np.float32, lambda X: sparse.csr_array(X, dtype=np.float32)]
models = pytest.mark.parametrize("model", MODELS, ids=str)


def by_definition(model):
    return dense(model.dual_coef_)[0] @ model.kernel_(model.support_vectors_, X) + model.intercept_


def values(matrix):
    return matrix.data if sparse.issparse(matrix) else matrix


def saved(model, folder):
    widemargin.save(model, folder / "model.wm")
    return widemargin.load(folder / "model.wm")


@models
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_", "intercept_"])
def test_edits_in_place_count_at_any_time(model, layout, name, tmp_path):
    fitted = clone(model).fit(layout(X), Y)
    for model in (pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted), saved(fitted, tmp_path), fitted):
        for _ in range(3):
            before = scores(model, X)
            values(getattr(model, name))[...] *= 1.5
            after = scores(model, X)
            assert_allclose(after, by_definition(model), atol=1e-9)
            assert not np.allclose(before, after)


@models
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_"])
@pytest.mark.parametrize("predict_first", [False, True])
@pytest.mark.parametrize("hold", [lambda model: model, copy.copy], ids=["view", "shallow copy"])
def test_edits_through_a_kept_view_count(model, layout, name, predict_first, hold):
    model = clone(model).fit(layout(X), Y)
    if predict_first:
        scores(model, X)
    view = values(getattr(hold(model), name))[:1]
    scores(model, X), scores(model, X)
    view *= 2
    del view
    assert_allclose(scores(model, X), by_definition(model), atol=1e-9)


def test_edits_of_the_counts_and_indices_count():
    points, y = clusters()
    model = SVC().fit(points, y)
    model.predict(points)
    model.n_support_[:2] += [1, -1]
    assert_allclose(scores(model, points), scores(copy.deepcopy(model), points))
    model.n_support_[0] += 1
    with pytest.raises(ValueError, match="n_support_"):
        model.predict(points)
    K = X @ X.T
    model = SVC(kernel="precomputed").fit(K, Y)
    model.predict(K)
    model.support_[0] = 1
    assert_allclose(scores(model, K), K[:, model.support_] @ model.dual_coef_[0] + model.intercept_)


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("model", [*MODELS, SVC(probability=True), SVCCV(Cs=2, gammas=1)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_that_nobody_can_edit_is_neither_copied_nor_compared(model, layout, monkeypatch, tmp_path):
    calls, equal = [], stored.equal
    monkeypatch.setattr(stored, "deepcopy", lambda value: calls.append(1) or copy.deepcopy(value))
    monkeypatch.setattr(stored, "equal", lambda *pair: calls.append(1) or equal(*pair))
    fitted = clone(model).fit(layout(X), np.arange(60) % 3)
    for model in (pickle.loads(pickle.dumps(fitted)), saved(fitted, tmp_path), fitted):
        calls.clear()
        model.predict(X), model.predict(X)
        assert not calls
        assert model.support_vectors_.shape[1] == 4
        model.predict(X), model.predict(X)
        calls.clear()
        model.predict(X)
        assert not calls


CONVERSIONS = {
    "float16": lambda V: V.astype(np.float16),
    "float32": lambda V: V.astype(np.float32),
    "int8": lambda V: V.astype(np.int8),
    "big-endian": lambda V: V.astype(">f8"),
    "Fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "csc": sparse.csc_array,
}


@models
@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_"])
@pytest.mark.parametrize("form", CONVERSIONS)
def test_arrays_of_other_types_are_used(model, name, form, tmp_path):
    model = clone(model).fit(X, Y)
    scores(model, X)
    setattr(model, name, CONVERSIONS[form](getattr(model, name)))
    for each in (model, saved(model, tmp_path)):
        assert_allclose(scores(each, X), by_definition(model), atol=1e-9)


@models
@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_"])
@pytest.mark.parametrize(
    "spoil", [lambda V: V[:, 1:], lambda V: V[..., None], np.ravel, lambda V: V * np.nan, lambda V: None]
)
def test_arrays_of_other_shapes_are_refused(model, name, spoil, tmp_path):
    model = clone(model).fit(X, Y)
    setattr(model, name, spoil(getattr(model, name)))
    for each in (model, saved(model, tmp_path)):
        with pytest.raises(ValueError, match=f"was altered.*{name}"):
            each.predict(X)


@pytest.mark.parametrize("rows", [1, 300])
def test_a_linear_learners_weights_count_or_are_refused(rows):
    model, queries = LinearSVC().fit(X, Y), blobs(rows)[0]
    model.predict(queries)
    model.coef_, model.intercept_ = [[1, 0, 0, 0]], 2
    assert_allclose(scores(model, sparse.csr_array(queries)), queries[:, 0] + 2)
    model.coef_ = np.ones((1, 3))
    with pytest.raises(ValueError, match="coef_ has shape"):
        model.predict(queries)


@pytest.mark.parametrize("model", [SVC(), LogisticClassifier(kernel="rbf")], ids=str)
def test_the_kernels_arguments_wait_for_the_next_fit(model):
    model = clone(model).fit(X, Y)
    expected = by_definition(model)
    assert_allclose(scores(model.set_params(kernel="precomputed", gamma=9.0), X), expected, atol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("model", [Perceptron(), Perceptron(average=True), SGDSVC()], ids=str)
def test_partial_fit_goes_on_from_an_edited_model(model, kernel):
    model = clone(model).set_params(kernel=kernel).partial_fit(X, Y, classes=[-1, 1])
    getattr(model, "coef_" if kernel == "linear" else "dual_coef_")[...] *= -1e3
    model.intercept_ *= -1e3
    before = scores(model, X)
    best = [before.argmax()]
    assert_allclose(scores(model.partial_fit(X[best], [1]), X), before, atol=0.05 * np.abs(before).max())
