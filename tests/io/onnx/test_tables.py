"""Graphs with an input for each column."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

import widemargin as wm

from .runtime import Y, assert_agrees, run

RNG = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {
        "größe": np.where(RNG.random(80) < 0.1, np.nan, RNG.standard_normal(80).astype(np.float32) + Y * 1.0),
        "colour": pd.Series(
            RNG.choice(["Red", "=1+1", "é", "rare", None], 80, p=[0.4, 0.3, 0.15, 0.05, 0.1]), dtype=object
        ),
        "rooms": RNG.choice([0.1, 2, 3, np.nan], 80),
        "size": pd.Series(np.array(["S", "M", "L", "XL"])[Y], dtype=object),
        "paid": RNG.random(80) < 0.5,
    }
)
ODD = FRAME.assign(colour=["RED", "red", "green", None] * 20, rooms=[0.1, 7, np.nan, 2] * 20)
DAYS = pd.Timestamp("2023-12-25") + pd.to_timedelta(20 * Y + 30 * RNG.random(80), "D").round("s")


def with_svc(step, frame=FRAME):
    return make_pipeline(step, wm.SVC(probability=True, random_state=0)).fit(frame, Y)


@pytest.mark.parametrize("real", [np.float64, np.float32])
@pytest.mark.parametrize("scale", ["standard", "max", None])
def test_the_categories_of_a_trained_model(scale, real):
    graph = assert_agrees(with_svc(wm.io.Preprocessor(scale)), ODD, tol=1e-4, compute_dtype=real)
    assert [each.name for each in graph.graph.input] == list(FRAME.columns)
    assert graph.opset_import[0].version == 13


def test_columns_without_names_or_with_an_output_s():
    for frame, names in (
        (FRAME.to_numpy()[:, :2], ["x0", "x1"]),
        (FRAME.iloc[:, :3].set_axis(["label", "label_", "a b"], axis=1), ["label_", "label__", "a b"]),
    ):
        model = with_svc(wm.io.Preprocessor(), frame)
        found = run(wm.io.to_onnx(model), pd.DataFrame(frame).set_axis(names, axis=1))
        assert found["label"].tolist() == model.predict(frame).tolist()


@pytest.mark.parametrize(("real", "tol"), [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_dates_in_iso_8601(real, tol):
    model = make_pipeline(wm.io.Preprocessor(), wm.LinearSVR()).fit(pd.DataFrame({"when": DAYS}), Y)
    times = ["T23:59", " 07:08:09", "T07:08:09.25Z", "T01:00:00+05:30", " 22:00-08", ""]
    days = [*np.arange("2023-12-01", "2025-03-05", dtype="M8[D]"), "1900-03-01", "2000-02-29", "1969-12-31"]
    texts = ["", *(f"{day}{times[i % 6]}" for i, day in enumerate(days))]
    assert_agrees(model, pd.DataFrame({"when": texts}), real, tol, compute_dtype=real)
    graph = wm.io.to_onnx(model)
    for text in ("01/02/2024", "2024-13-01", "2024-01-01T10:00+0200", "19000"):
        with pytest.raises(Exception, match="Cast"):
            run(graph, pd.DataFrame({"when": [text]}))


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(
            handle_unknown="infrequent_if_exist", min_frequency=9, drop="first", sparse_output=False
        ),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2),
        TargetEncoder(cv=2),
        make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
def test_scikit_learn_s_encoders(encoder):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((encoder, ["colour", "rooms"]), (numbers, ["größe"]))
    known, odd = (frame.fillna({"colour": np.nan}) for frame in (FRAME, ODD))
    graph = assert_agrees(with_svc(columns, known), pd.concat([known, odd]))
    assert [each.name for each in graph.graph.input] == ["größe", "colour", "rooms"]


def test_each_way_to_choose_columns():
    columns = ColumnTransformer(
        [
            ("slice", SimpleImputer(), slice("rooms", "rooms")),
            ("mask", OneHotEncoder(drop="if_binary"), [False, False, False, True, True]),
            ("function", SimpleImputer(), make_column_selector("gr")),
            ("none", StandardScaler(), []),
            ("gone", "drop", [1]),
        ],
        transformer_weights={"mask": 0.5},
    )
    assert_agrees(with_svc(columns), FRAME)
    rest = make_column_transformer((OneHotEncoder(), [-2]), remainder="passthrough")
    assert_agrees(with_svc(rest, FRAME[["size", "paid"]]), FRAME[["size", "paid"]])


def test_an_unknown_category_fails_where_the_encoder_would():
    graph = wm.io.to_onnx(with_svc(OneHotEncoder(), FRAME[["colour"]]))
    with pytest.raises(Exception, match="out of data bounds"):
        run(graph, ODD)


def test_free_text_is_refused():
    layout = {"features": [0], "text": [0]}
    with pytest.raises(ValueError, match="free text"):
        wm.io.to_onnx(with_svc(wm.io.Preprocessor(layout=layout), FRAME[["size"]].to_numpy()))
