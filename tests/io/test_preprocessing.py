import numpy as np
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin
from widemargin.io import Preprocessor

MIXED = np.array(
    [[1.0, "red", 5.0], [np.nan, "blue", 5.0], [4.0, None, 5.0], [9.0, "red", 5.0]], dtype=object
)


def test_it_is_scikit_learn_s_imputer_scaler_and_encoder():
    def numbers():
        return make_pipeline(SimpleImputer(strategy="median"), StandardScaler())

    words = make_pipeline(
        SimpleImputer(missing_values=None, strategy="constant", fill_value=""),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    reference = make_column_transformer((numbers(), [0]), (words, [1]), (numbers(), [2])).fit(MIXED)
    later = np.array([[np.nan, "green", 7.0], [2.0, None, np.nan], [3.0, "blue", 5.0]], dtype=object)
    np.testing.assert_allclose(
        Preprocessor().fit(MIXED).transform(later), reference.transform(later), atol=1e-14
    )


def test_it_is_a_scikit_learn_transformer():
    check_estimator(Preprocessor(), on_skip=None)


def test_sparse_rows_stay_sparse_and_untouched():
    X = sparse.random_array((20, 30), density=0.1, format="csr", rng=0) * -7
    original = X.copy()
    scaled = Preprocessor("max").fit_transform(X)
    assert sparse.issparse(scaled)
    np.testing.assert_allclose(scaled.toarray(), MaxAbsScaler().fit_transform(X.toarray()))
    np.testing.assert_allclose(Preprocessor("common").fit_transform(X).toarray(), X.toarray() / abs(X).max())
    assert (original != X).nnz == 0


@pytest.mark.parametrize("magnitude", [1e-200, 1.0, 1e200])
def test_any_magnitude_is_standardised(magnitude):
    points = Preprocessor().fit_transform(
        np.array([[1.0, 0.1], [3.0, 0.1], [1.0, 0.1], [3.0, 0.1]]) * magnitude
    )
    np.testing.assert_allclose(points, [[-1, 0], [1, 0], [-1, 0], [1, 0]], atol=1e-14)


def test_a_data_frame_is_matched_by_name():
    pandas = pytest.importorskip("pandas")
    layout = {"names": ["y", "size", "colour", "legs"], "features": [1, 2, 3]}
    prepared = Preprocessor(layout=layout).fit(MIXED)
    frame = pandas.DataFrame({"legs": MIXED[:, 2], "other": 0, "Colour": MIXED[:, 1], "size": MIXED[:, 0]})
    np.testing.assert_array_equal(prepared.transform(frame.convert_dtypes()), prepared.transform(MIXED))
    assert prepared.get_feature_names_out().tolist() == [
        "size",
        "colour=",
        "colour=blue",
        "colour=red",
        "legs",
    ]
    with pytest.raises(ValueError, match='lacks 1 column that the model needs: "size"'):
        prepared.transform(frame.drop(columns="size"))


def test_it_survives_the_model_file(tmp_path):
    prepared = Preprocessor().fit(MIXED)
    widemargin.save(prepared, tmp_path / "m")
    np.testing.assert_array_equal(widemargin.load(tmp_path / "m").transform(MIXED), prepared.transform(MIXED))


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_gaps_get_each_column_s_median():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((6, 300)) < 0.6, np.nan, rng.standard_normal((6, 300)))
    np.testing.assert_allclose(Preprocessor().fit(X).fill_, np.nan_to_num(np.nanmedian(X, axis=0)))


def test_a_huge_index_is_not_scaled():
    X = sparse.csr_array(([1.0], [2_000_000_000], [0, 1]), shape=(1, 2_000_000_001))
    assert Preprocessor(None).fit_transform(X).nnz == 1
    with pytest.raises(ValueError, match="At most 100,000,000 features"):
        Preprocessor("max").fit(X)


def test_dates_are_days_however_they_are_given():
    pandas = pytest.importorskip("pandas")
    layout = {"names": ["day"], "features": [0], "dates": [0]}
    prepared = Preprocessor(None, layout).fit(np.array([[19_000.0], [19_002.0]]))
    text = ["1970-01-02", "2024-02-01T12:00:00", None]
    frame = pandas.DataFrame({"day": pandas.to_datetime(text, format="ISO8601")})
    expected = [[1], [19_754.5], [19_001]]
    for X in (frame, frame.to_numpy(), pandas.DataFrame({"day": text})):
        assert prepared.transform(X).tolist() == expected
    assert Preprocessor(None).fit_transform(frame[:2]).tolist() == expected[:2]
    with pytest.raises(ValueError, match='X, index 0, column 1: "soon" is not a date'):
        prepared.transform([["soon"]])


def test_text_is_scikit_learn_s_tf_idf_and_survives_the_model_file(tmp_path):
    X = np.array([["A card is lost", 1.0], ["a card, a new card", 3.0], [None, 5.0]], dtype=object)
    layout = {"names": ["y", "note", "size"], "features": [1, 2], "text": [1]}
    widemargin.save(Preprocessor(layout=layout).fit(X), tmp_path / "m")
    prepared = widemargin.load(tmp_path / "m")
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    expected = [words.fit_transform([*X[:2, 0], ""]).toarray(), StandardScaler().fit_transform(X[:, 1:])]
    np.testing.assert_allclose(prepared.transform(X).toarray(), np.hstack(expected))
    assert prepared.get_feature_names_out()[[0, 1, -1]].tolist() == ["note:a", "note:a card", "size"]
