"""Shapley values against their definition, for every method and every way in which rows reach a model."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import explained_scores, shapley_values
from scipy import sparse
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, PolynomialFeatures, StandardScaler

import widemargin as wm
from widemargin.explanations import products, sampling
from widemargin.explanations.terms import gaussian_mixture
from widemargin.io import Preprocessor
from widemargin.kernels import Chi2, Gaussian, Laplacian, Linear, Polynomial, PowerExponential, Scaled

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, (150, 7)) * (RNG.random((150, 7)) < 0.7)
TARGETS = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] * X[:, 3] * X[:, 4] + RNG.normal(0, 0.05, len(X))
CLASSES = np.digitize(TARGETS, np.quantile(TARGETS, [0.25, 0.5, 0.75]))
ROWS, BACKGROUND = X[:3], X[2:7]
SCALES = [1, 0.5, 0, 2, 1, 0.1, 1]


def by_definition(model, rows=ROWS, background=BACKGROUND):
    return shapley_values(partial(explained_scores, model), rows, background)


def assert_sums(found, scores):
    assert_allclose(found.scores, scores, atol=1e-9)
    assert_allclose(found.base_values + found.values.sum(axis=1), scores, atol=1e-9)


@pytest.mark.parametrize(
    "kernel",
    [
        *(Linear(), Gaussian(0.001), Gaussian(0.3), Gaussian(30), Laplacian(0.5), Chi2(0.5)),
        2 * (Scaled(Gaussian(), SCALES) + 0.5 * Laplacian(2) + 1) + Scaled(Linear(), SCALES[::-1]) * 3,
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
def test_sums_of_linear_and_product_kernels_are_exact(kernel, layout, level):
    model = wm.SVR(kernel=kernel, C=10).fit(layout(X), TARGETS)
    found = wm.explain(model, layout(ROWS), BACKGROUND)
    assert (found.method, found.errors.any(), found.output_names) == ("exact", False, None)
    assert_allclose(found.values, by_definition(model), atol=1e-9)
    assert_sums(found, model.predict(ROWS))
    assert_array_equal(found.data, ROWS)


@pytest.mark.parametrize("gamma", [1e-4, 0.003, 0.1, 10])
def test_few_nodes_serve_many_columns(gamma, level):
    """With 0 and 1, the columns in which a row differs from the background form two groups of equals."""
    from scipy.stats import hypergeom

    rng = np.random.default_rng(1)
    bits = rng.integers(2, size=(12, 300)).astype(float)
    model, (row, other) = wm.SVR(gamma=gamma, epsilon=0).fit(bits, rng.normal(size=12)), bits[:2]
    expected, players = np.zeros(300), row != other
    for beta, vector in zip(model.dual_coef_[0], model.support_vectors_, strict=True):
        changes, size = np.where(row == vector, -1, 1) * players, players.sum()
        before, nearer = np.ogrid[:size, :size]
        for change in set(changes) - {0}:
            chances = hypergeom.pmf(nearer, size - 1, (changes < 0).sum() - (change < 0), before) / size
            start = np.maximum((other != vector).sum() + before - 2 * nearer, max(0, -change))
            gains = np.exp(-gamma * (start + change)) - np.exp(-gamma * start)
            expected[changes == change] += beta * (chances * gains).sum()
    assert_allclose(wm.explain(model, [row], [other]).values[0], expected, atol=1e-11)


def test_pieces_and_threads_change_nothing(monkeypatch):
    exact, cubic = (wm.SVC(kernel=kernel, n_jobs=2).fit(X, CLASSES) for kernel in ("rbf", "poly"))
    whole = [wm.explain(model, ROWS, BACKGROUND, n_orders=1).values for model in (exact, cubic)]
    assert_array_equal(wm.explain(exact.set_params(n_jobs=1), ROWS, BACKGROUND).values, whole[0])
    monkeypatch.setattr(products, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(products, "_VALUES_AT_ONCE", 200)
    monkeypatch.setattr(sampling, "_CELLS_AT_ONCE", 50)
    for model, values in zip((exact, cubic), whole, strict=True):
        assert_allclose(wm.explain(model, ROWS, BACKGROUND, n_orders=1).values, values, atol=1e-11)


@pytest.mark.parametrize(
    "make",
    [
        lambda: wm.LowRankSVC(n_components=20).fit(X, CLASSES),
        lambda: wm.compress(wm.SVC().fit(X, CLASSES), X, 30),
        lambda: wm.SVC(decision_function_shape="ovo").fit(X, CLASSES),
        lambda: wm.SVC().fit(X, CLASSES, sample_weight=CLASSES != 1),
        lambda: wm.SVR().fit(X, np.c_[TARGETS, X[:, 0]]),
        lambda: wm.SVR(epsilon=100).fit(X, TARGETS),
        lambda: wm.LinearSVC().fit(sparse.csr_array(X), np.c_[CLASSES > 1, X[:, 0] > 1]),
        lambda: wm.from_sklearn(svm.SVC().fit(X, CLASSES)),
    ],
    ids=["low rank", "compressed", "pairs", "absent class", "targets", "no vectors", "labels", "converted"],
)
def test_other_shapes_of_model_are_exact(make):
    found = wm.explain(model := make(), ROWS, BACKGROUND)
    assert_allclose(found.values, by_definition(model), atol=1e-9)
    assert_sums(found, explained_scores(model, ROWS))
    assert found.values.ndim == 2 or len(found.output_names) == found.values.shape[2]


def test_classes_and_pairs_are_named():
    model = wm.SVC().fit(X, np.array(["a", "b", "c", "c"])[CLASSES])
    assert wm.explain(model, ROWS, BACKGROUND).output_names == ["a", "b", "c"]
    model.set_params(decision_function_shape="ovo")
    assert wm.explain(model, ROWS, BACKGROUND).output_names == ["a against b", "a against c", "b against c"]


def test_bytes_are_not_subtracted_as_bytes():
    counts = (X * 100).astype(np.uint8)
    model = wm.SVR(kernel="laplacian").fit(counts, TARGETS)
    found = wm.explain(model, counts[:3], counts[3:6])
    assert_allclose(found.values, by_definition(model, counts[:3], counts[3:6]), atol=1e-9)


def test_a_model_from_a_libsvm_file_takes_rows_of_other_widths(tmp_path):
    wm.io.save_libsvm(wm.SVR().fit(X, TARGETS), tmp_path / "model")
    model = wm.load(tmp_path / "model")
    for table in X[:6, :5], np.c_[X[:6], X[6:12, 0]]:
        found = wm.explain(model, sparse.csr_array(table[:2]), table[2:])
        expected = shapley_values(lambda rows: model.predict(sparse.csr_array(rows)), table[:2], table[2:])
        assert_allclose(found.values, expected, atol=1e-9)


@pytest.mark.parametrize(("power", "offset"), [(0.5, 1e-3), (1, 1e-3), (1.98, 1e-3), (2, 5), (1.3, 1e-12)])
def test_a_few_gaussians_match_a_rough_kernel(power, offset):
    weights, rates, error = gaussian_mixture(power, offset)
    squares = np.r_[0, np.geomspace(1e-16, 1e9, 5000)]
    found = np.exp(-np.outer(squares, rates)) @ weights
    assert np.abs(found - np.exp(-((squares + offset) ** (power / 2)))).max() < 1.1 * error + 1e-9 < 1.2e-6
    assert (len(rates) < 30, weights.min() >= 0) == (True, True)


def test_a_mixture_is_within_its_stated_error_and_sums_to_the_score():
    kernel = 3 * Scaled(PowerExponential(0.3, power=1.3), SCALES)
    model = wm.SVR(kernel=kernel, C=10).fit(X, TARGETS)
    found = wm.explain(model, ROWS, BACKGROUND)
    assert (found.method, found.errors.max() < 1e-4, found.values[:, 2].any()) == ("mixture", True, False)
    assert (np.abs(found.values - by_definition(model)) <= found.errors).all()
    assert_sums(found, model.predict(ROWS))


@pytest.mark.parametrize(
    "model",
    [
        wm.SVR(kernel="poly", degree=4),
        wm.SVR(kernel=Gaussian() * Linear()),
        wm.SVR(kernel=rbf_kernel),
        make_pipeline(PCA(4), wm.SVR()),
        make_pipeline(Normalizer(), wm.LinearSVR()),
    ],
    ids=["polynomial", "product", "function", "components", "rows of one length"],
)
def test_sampling_sums_to_the_score_and_states_its_error(model):
    found = wm.explain(model.fit(X, TARGETS), X[7:17], BACKGROUND)
    assert found.method == "sampled"
    assert_sums(found, model.predict(X[7:17]))
    errors, noisy = found.values - by_definition(model, X[7:17]), found.errors > 1e-12
    assert 0.7 < np.sqrt(np.mean((errors[noisy] / found.errors[noisy]) ** 2)) < 1.4
    assert np.abs(errors).max() < 0.06 * np.abs(found.values).max()


@pytest.mark.parametrize(
    "model",
    [wm.SVC(kernel=Polynomial(2, coef0=1)), make_pipeline(PolynomialFeatures(), wm.LinearSVC())],
    ids=["kernel", "step"],
)
def test_sampling_is_exact_for_pairs_of_columns_in_sparse_rows(model):
    found = wm.explain(model.fit(sparse.csr_array(X), CLASSES), sparse.csr_array(ROWS), BACKGROUND)
    assert_allclose(found.values, by_definition(model), atol=1e-9)
    assert found.errors.max() < 1e-9


def frame():
    rng = np.random.default_rng(2)
    words = ["late and cold", "warm and early", "cold food", "early food"]
    columns = {"size": np.where(X[:, 0] > 0, X[:, 0], np.nan), "count": (3 * X[:, 1]).astype(int)}
    columns |= {"note": rng.choice(words, len(X)), "city": rng.choice(["Oslo", "Rome", "Lima"], len(X))}
    table = pd.DataFrame(columns)
    return table, TARGETS + (table["city"] == "Oslo") * X[:, 1] + table["note"].str.contains("cold")


def encoders():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = (OneHotEncoder(drop="first"), ["city"]), (TfidfVectorizer(), "note"), (numbers, ["size"])
    return make_column_transformer(*parts, remainder="passthrough")


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (make_pipeline(Preprocessor(schema={"note": "text"}), wm.SVR()), "exact"),
        (make_pipeline(encoders(), SelectKBest(lambda X, y: X.std(axis=0), k=8), wm.SVR()), "exact"),
        (make_pipeline(encoders(), wm.LinearSVR()), "exact"),
        (make_pipeline(encoders(), wm.SVR(kernel="poly", degree=2)), "sampled"),
        (make_pipeline(encoders(), PCA(5), wm.LinearSVR()), "sampled"),
        (wm.AutoSVR(), "mixture"),
    ],
    ids=["schema", "encoders", "linear", "quadratic", "components", "automatic"],
)
def test_values_belong_to_the_columns_of_the_frame(model, method):
    table, y = frame()
    rows, background = table[:2], table[2:5]

    def predict(cells):
        return model.predict(pd.DataFrame(cells, columns=table.columns).astype(table.dtypes))

    model.fit(table, y)
    expected = shapley_values(predict, rows, background)
    for form in pd.DataFrame, pl.DataFrame:
        found = wm.explain(model, form(rows), form(background[table.columns[::-1]]), n_orders=1)
        assert (found.method, found.feature_names) == (method, list(table.columns))
        assert_allclose(found.values, expected, atol=1e-4 if method == "mixture" else 1e-9)


def test_a_schema_takes_any_form_of_table_and_gives_an_unused_column_nothing():
    table, y = frame()
    model = make_pipeline(Preprocessor(), wm.SVR()).fit(table, y)
    expected = wm.explain(model, table[:2], table[2:5])
    listed = wm.explain(model, table[:2].to_numpy().tolist(), table[2:5].to_numpy())
    assert listed.feature_names == list(table.columns)
    assert_allclose(listed.values, expected.values)
    wider = pa.table(table.assign(y=y)[["y", *table.columns]])
    assert_allclose(wm.explain(model, wider[:2], wider[2:5]).values, np.c_[[0, 0], expected.values])


def test_the_columns_of_documents_are_their_words():
    table, y = frame()
    texts = list(table["note"])
    model = make_pipeline(TfidfVectorizer(), wm.SVR()).fit(texts, y)
    found = wm.explain(model, texts[:2], texts[2:6])
    assert found.feature_names == ["and", "cold", "early", "food", "late", "warm"]
    words = model[0].transform(texts[:6]).toarray()
    assert_allclose(found.values, by_definition(model[1], words[:2], words[2:]), atol=1e-9)


def test_the_influences_of_all_training_rows_sum_to_the_score_too():
    model = wm.SVC(gamma=0.5).fit(X, CLASSES > 1)
    found = wm.explain(model, ROWS, BACKGROUND, n_influential=1000)
    assert_allclose(found.influences.sum(axis=1), found.scores - found.base_values)
    terms = np.zeros((len(ROWS), len(X)))
    excess = rbf_kernel(ROWS, X, 0.5) - rbf_kernel(BACKGROUND, X, 0.5).mean(axis=0)
    terms[:, model.support_] = model.dual_coef_ * excess[:, model.support_]
    assert_array_equal(wm.explain(model, ROWS, BACKGROUND).training_rows, np.argsort(-abs(terms))[:, :5])
    assert wm.explain(wm.SVC().fit(X, CLASSES), ROWS, BACKGROUND).training_rows.shape == (3, 5, 4)
    assert wm.explain(wm.LinearSVC().fit(X, CLASSES), ROWS, BACKGROUND).training_rows is None


@pytest.mark.parametrize(
    ("rows", "background", "message"),
    [
        (X[0], BACKGROUND, r"X must be a table .* shape is \(7,\)"),
        (ROWS, X[:0], "background must be a table with at least one row"),
        (ROWS, None, "background must be a table"),
        (ROWS, BACKGROUND[:, :5], "X has 7 columns, and background has 5"),
        (ROWS[:, :5], BACKGROUND[:, :5], "X has 5 features, but SVR is expecting 7"),
        (ROWS, np.nan * BACKGROUND, "NaN"),
        (pd.DataFrame(ROWS), BACKGROUND, "same form"),
        (pd.DataFrame(ROWS, columns=[*"aabcdef"]), BACKGROUND, "X has two columns of the same name"),
        (pd.DataFrame(ROWS), pd.DataFrame(BACKGROUND[:, :6]), "background lacks the column 6"),
    ],
)
def test_bad_rows_are_refused(rows, background, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(wm.SVR().fit(X, TARGETS), rows, background)


def test_a_model_that_cannot_be_explained_is_refused():
    with pytest.raises(NotFittedError):
        wm.explain(wm.SVR(), ROWS, BACKGROUND)
    for model, message in [
        ("model.wm", "this is a str"),
        (svm.SVR().fit(X, TARGETS), "from_sklearn"),
        (wm.SVR(kernel="precomputed").fit(X @ X.T, TARGETS), "precomputed"),
    ]:
        with pytest.raises(ValueError, match=message):
            wm.explain(model, ROWS, BACKGROUND)


def test_training_rows_keep_their_numbers_where_some_have_no_weight():
    model = wm.AutoSVR().fit(X[:60], TARGETS[:60], sample_weight=np.arange(60) >= 30)
    assert wm.explain(model, ROWS, BACKGROUND).training_rows.min() >= 30


def test_select_keeps_an_output_for_each_row():
    model = wm.LinearSVC().fit(X, CLASSES * 1.0)
    found, predicted = wm.explain(model, X[:9], BACKGROUND), model.predict(X[:9])
    expected = found.values[np.arange(9), :, predicted.astype(int)]
    assert_array_equal(found.select(predicted).values, expected)
    assert_array_equal(found.select().values, expected)
    assert_array_equal(found.select(2).scores, found.scores[:, 2])


def test_the_plots_of_shap_take_it():
    shap = pytest.importorskip("shap")
    two, many = (wm.explain(wm.SVC().fit(X, y), X[:20], BACKGROUND) for y in (CLASSES > 1, CLASSES))
    for found, scores in (two.to_shap(), two.scores), (many.to_shap()[:, :, "2"], many.scores[:, 2]):
        assert_allclose(found.base_values + found.values.sum(axis=1), scores)
        for ax in shap.plots.waterfall(found[0], show=False), shap.plots.beeswarm(found, show=False):
            assert any("x0" in label.get_text() for label in ax.get_yticklabels())


def test_a_step_that_works_in_place_changes_neither_the_rows_nor_the_values():
    model, rows = make_pipeline(StandardScaler(), wm.SVR()).fit(X + 9, TARGETS), ROWS + 9
    expected = wm.explain(model, rows, BACKGROUND + 9).values
    model.set_params(standardscaler__copy=False)
    assert_array_equal(wm.explain(model, rows, BACKGROUND + 9).values, expected)
    assert_array_equal(rows, ROWS + 9)
