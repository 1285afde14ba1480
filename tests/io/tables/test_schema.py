"""The schema: inferred once, the same from every kind of table, and applied to each new row alone."""

import csv
import datetime as dt
import io
import json
import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.io import Preprocessor, read_data
from widemargin.io.tables.frames import infer_schema, read_columns

WORDS = ["late", "parcel", "never", "came", "thanks", "quick", "broken", "box", "again", "fine"]


def trained_on(data):
    return make_pipeline(Preprocessor(layout=data.layout), DummyClassifier()).fit(data.X, data.y)


def table(separator=",", **columns):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def labelled(cells, separator=","):
    return table(separator, x=cells, y=["ab"[i % 2] for i in range(len(cells))])


def random_frame(rng, n):
    frame = pd.DataFrame(
        {
            "order_id": rng.permutation(n) + 5000,
            "price": rng.integers(500, 9000, n),
            "mass": rng.normal(20, 9, n).round(rng.integers(1, 3)),
            "shop": rng.choice(["north", "São Paulo", 'the "big", old one', "3.1", "3.10"], n),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 200_000, n), "s"),
            "opens": [dt.time(*divmod(int(minute), 60)) for minute in rng.integers(0, 1440, n)],
            "note": [" ".join(rng.choice(WORDS, rng.integers(4, 9))) for _ in range(n)],
            "paid": rng.random(n) < 0.5,
        }
    )
    for name in ("mass", "shop", "day", "wait", "note"):
        frame[name] = frame[name].mask(rng.random(n) < 0.1)
    return frame[rng.permutation(frame.columns)]


def european(frame, path):
    frame = frame.assign(price=[f"{price:,}".replace(",", ".") for price in frame.price])
    frame.to_csv(path, index=False, sep=";", decimal=",", date_format="%d/%m/%y", lineterminator="\r\n")


def workbook(frame, path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [frame.columns, *frame.astype(object).itertuples(index=False)]:
        book.active.append([None if pd.isna(value) else value for value in row])
    book.save(path)


WRITERS = {
    "commas": lambda frame, path: frame.to_csv(path, index=False),
    "tabs": lambda frame, path: frame.to_csv(
        path, index=False, sep="\t", na_rep="NA", date_format="%m/%d/%Y"
    ),
    "quoted": lambda frame, path: frame.to_csv(path, index=False, sep="|", quoting=csv.QUOTE_ALL),
    "european": european,
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "workbook": workbook,
    "lines": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
}
FRAMES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_every_form_of_a_table_gives_one_model_and_each_row_one_answer(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "table"
    frame, new = random_frame(rng, 60), random_frame(rng, 12)
    y = np.where(frame.price + 3000 * frame.paid > 6000, "dear", "cheap")
    subsets = [np.arange(12), *(np.sort(rng.choice(12, size, replace=False)) for size in (1, 1, 2, 5))]
    reference = make_pipeline(Preprocessor(), wm.SVC()).fit(frame, y)
    points, scores = reference[0].transform(frame).toarray(), reference.decision_function(new)
    roles = {"order_id": "id", "price": "number", "mass": "number", "shop": "category", "day": "date"}
    roles |= {"wait": "duration", "opens": "time", "note": "text", "paid": "category"}

    def assert_is_the_reference(model, X):
        assert {field.name: field.role for field in model[0].schema_.fields}.items() >= roles.items()
        np.testing.assert_array_equal(model[0].transform(X).toarray(), points)
        np.testing.assert_array_equal(model.decision_function(X), reference.decision_function(frame))

    for convert in FRAMES.values():
        model = clone(reference).fit(convert(frame), y)
        assert_is_the_reference(model, convert(frame))
        for rows in subsets:
            np.testing.assert_allclose(
                model.decision_function(convert(new.iloc[rows])), scores[rows], atol=1e-6
            )
    for write in WRITERS.values():
        write(frame.assign(y=y), path)
        data = read_data(path)
        wm.save(make_pipeline(Preprocessor(layout=data.layout), wm.SVC()).fit(data.X, data.y), tmp_path / "m")
        assert_is_the_reference(model := wm.load(tmp_path / "m"), data.X)
        np.testing.assert_allclose(model.decision_function(new), scores, atol=1e-6)
        for rows in subsets:
            write(new.iloc[rows], path)
            found = model.decision_function(read_data(path, model=model).X)
            np.testing.assert_allclose(found, scores[rows], atol=1e-6)


@pytest.mark.parametrize(
    ("training", "new", "value"),
    [
        (["1.250,5", "980"], "2.400", 2400),
        (["3,5", "980"], "2,400", 2.4),
        (["1,250.5", "980"], "2,400", 2400),
        (["3.5", "980"], "2.400", 2.4),
        (["3.5", "980"], "2,4", 2.4),
        (["3 km", "98 km"], "7", 7),
        (["3", "98"], "$7", 7),
        (["25/12/1970", "01/01/1971"], "02/01/1970", 1),
        (["12/25/1970", "01/01/1971"], "02/01/1970", 31),
        (["1950-01-01", "1962-01-01"], "1-Jan-68", -731),
        (["0:10:00", "1:00:00"], "PT1M30S", 90),
    ],
)
def test_the_schema_decides_what_a_lone_cell_is(read, training, new, value):
    model = trained_on(read(labelled(training, ";")))
    assert read(labelled([new], ";"), model=model).X.tolist() == [[value]]


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (["3 km", "98 km"], ["700 m"], '"700 m" is not in "km"'),
        (["$3", "$98"], ["€7"], '"€7" is not in "$"'),
        (["3%", "98%"], ["7"], '"7" is not in "%"'),
        (["3", "98"], ["7%"], '"7%" has a unit, and training had none'),
        (["3", "98"], ["7.100"], '"7.100" could have a decimal point or a thousands separator'),
        (["3.5", "98"], ["7.100", "2,5"], 'so "7.100" is in doubt'),
        (["25/12/1970", "01/01/1971"], ["12/25/1970"], '"12/25/1970" is not a date like 31/01/2024'),
        (["1970-12-25", "1971-01-01"], ["02/01/1970"], "could have the day or the month first"),
        (["0:10:00", "1:00:00"], ["600"], '"600" is not a time or a duration'),
    ],
)
def test_a_cell_that_does_not_fit_the_schema_is_named(read, training, new, message):
    model = trained_on(read(labelled(training, ";")))
    with pytest.raises(ValueError, match=re.escape(message)):
        read(labelled(new, ";"), model=model)


def test_a_file_in_another_dialect_must_show_its_decimal_mark(read):
    model = trained_on(read("a,b,y\n1.5,2,p\n2500,3,q\n"))
    assert read("a;b\n2.400;3,5\n", model=model).X.tolist() == [[2400, 3.5]]
    assert read("a;b\n2.400;3.5\n", model=model).X.tolist() == [[2.4, 3.5]]
    assert read("a;b\n2.400;3\n", model=model, decimal=",").X.tolist() == [[2400, 3]]
    with pytest.raises(ValueError, match="Pass --decimal"):
        read("a;b\n2.400;3\n", model=model)


@pytest.mark.parametrize(
    ("cells", "role", "values"),
    [
        (["4", "—", "..", "7", "--"], "number", [4, np.nan, np.nan, 7, np.nan]),
        (["1", "-", "1", "-"], "category", ["1", "-", "1", "-"]),
        (["Feb 1970", "03/1970", "1970M04", "1970-Q3"], "date", [31, 59, 90, 181]),
        (["01.01.70", "02.01.70"], "date", [0, 1]),
        (["1-Jan-38", "1-Jan-70", "1-Jan-02"], "date", [-11_688, 0, 11_688]),
        (["1-Jan-24", "1-Jan-54"], "date", [19_723, 30_681]),
        (["7:05 AM", "12:30 AM", "23:59:59", "."], "time", [25_500, 1800, 86_399, np.nan]),
        (
            ["26:00:00", "1 day, 0:00:01", "-1 days +23:59:00", "1:40.5"],
            "duration",
            [93_600, 86_401, -60, 100.5],
        ),
        (["1h 30m", "P1DT1S", "2 days", "45m"], "duration", [5400, 86_401, 172_800, 2700]),
        (["2D", "3D", "2D"], "category", ["2D", "3D", "2D"]),
        (["1.2.3", "1.2.10", "1.2.3"], "category", ["1.2.3", "1.2.10", "1.2.3"]),
    ],
)
def test_cells_as_people_write_them(read, cells, role, values):
    data = read(labelled(cells))
    assert trained_on(data)[0].schema_.features[0].role == role
    np.testing.assert_equal(data.X[:, 0].tolist(), values)


@pytest.mark.parametrize("separator", ",\t;")
def test_points_that_could_stand_between_thousands_need_a_flag(read, separator):
    text = labelled(["720", "1.340", "12.500"], separator)
    with pytest.raises(
        ValueError, match=r'line 3, column "x": "1\.340" could have a decimal point.*--decimal'
    ):
        read(text)
    assert read(text, decimal=",").X[:, 0].tolist() == [720, 1340, 12_500]
    assert read(labelled(["7.125", "1.340"])).X[:, 0].tolist() == [7.125, 1.34]


def test_codes_go_by_their_spelling(read):
    codes = ["1.5"] * 20 + ["1.50", "007", *["7"] * 20]
    model = trained_on(read(labelled(codes), categories="x"))
    assert model[0].categories_ == [["007", "1.5", "1.50", "7"]]
    data = read("x\n1.500\n07\n7.0\n", model=model)
    assert data.X[:, 0].tolist() == ["1.500", "07", "7"]
    assert data.notes[0] == 'Training never saw "1.500", "07" in column "x".'
    # pandas reads a postcode as a number.
    model = trained_on(read(labelled(["02134", "10001"]), categories="x"))
    assert model[0].transform(pd.DataFrame({"x": [2134]})).tolist() == [[1, 0]]


def test_every_property_can_be_overridden(read):
    text = "row_id,born,age,rent,y\n1,01/02/25,-99,1.200,a\n2,03/02/25,lost,950,b\n3,04/02/25,40,700,a\n"
    schema = {"row_id": "number", "born": {"order": "dmy", "first_year": 1900}, 3: {"gaps": [-99, "lost"]}}
    data = read(text, schema=schema | {"rent": {"decimal": "comma"}})
    born = (dt.date(1925, 2, 1) - dt.date(1970, 1, 1)).days
    np.testing.assert_equal(data.X[:2], [[1, born, np.nan, 1200], [2, born + 2, np.nan, 950]])
    model = trained_on(data)
    np.testing.assert_equal(read(text, model=model).X, data.X)
    assert read(text, model=model, schema={"born": {"order": "mdy"}}).X[0, 1] == born - 30
    for options, message in [
        ({"schema": {"age": "amount"}}, 'The role of column "age" must be one of "number"'),
        ({"schema": {"age": {"mark": "."}}}, 'no property "mark"'),
        ({"schema": {"born": {"first_year": "soon"}}}, "must be a year"),
        ({"schema": {"height": "number"}}, 'no column "height"'),
        ({"schema": {"age": "category"}, "model": model}, "Only training can change that"),
        ({"separator": "ab"}, "must be one sign"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text, **options)
    assert read("x:y\n1:a\n", separator=":").X.tolist() == [[1]]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("size,x\n,\nsum,1\n,\n", 3),
        ("size;x\nbig;1\n\nbig;2\nbig;3\nTotal;6\n", 4),
        ("size,x\nbig,1\nbig,2\nsee the note,\n", 3),
        ("x,size\n1,big\n2,big\n,\nSource: the shop,\n", 2),
        (",\nbig,1\n", 2),
        ("new,\nbig,1\n", 2),
        ('{"size": "big"}\n{}\n{"size": "sum"}\n', 3),
    ],
)
def test_every_row_gets_an_answer(read, text, count):
    model = trained_on(read("size,x,y\nbig,1,a\nsum,2,b\nbig,3,a\n"))
    assert len(read(text, model=model).X) == count


def test_an_empty_line_of_a_lone_column_is_a_row(read):
    model = trained_on(read(labelled([1, 2])))
    np.testing.assert_equal(read('x\n1\n\n""\n2\n\n', model=model).X[:, 0], [1, np.nan, np.nan, 2])


@pytest.mark.parametrize("separator", ",;\t")
def test_stray_quotation_marks_swallow_no_rows(read, separator):
    model = trained_on(read(labelled([1, 2])))
    with pytest.raises(ValueError, match="line 3: a quotation mark is not closed"):
        read('x,size\n1,big\n2,"big\n3,small\n4,12"\n'.replace(",", separator), model=model)
    assert (
        len(read(table(separator, x=[1, 2], size=[f"a{separator}b", f"c\n3{separator}d"]), model=model).X)
        == 2
    )


def test_an_id_does_not_stand_in_for_a_feature(read):
    model = wm.SVC().fit([[0, 0], [1, 1]], [0, 1])
    with pytest.raises(ValueError, match='column "PatientId" could be an id'):
        read("PatientId,a,b\n7,0,1\n", model=model)
    assert read("id,a,b,y\n7,0,1,1\n", model=model).X.tolist() == [[0, 1]]
    assert read("store_id,b,y\n7,0,1\n", "y", model=model).X.tolist() == [[7, 0]]


def test_a_frame_s_declared_types_are_believed():
    frame = pd.DataFrame({"zip": pd.Categorical([10115, 80331] * 2), "band": pd.cut([1, 5, 5, 9], 2)})
    frame = frame.assign(month=pd.period_range("1970-01", periods=4, freq="M"), mixed=[1, "2.5", None, 4.0])
    schema = infer_schema(frame)
    assert [field.role for field in schema.fields] == ["category", "category", "date", "number"]
    np.testing.assert_equal(
        read_columns(frame[::-1], schema), [[1, 0, 1, 0], [1, 0, 0, 0], [90, 59, 31, 0], [4, np.nan, 2.5, 1]]
    )
    codes = pl.DataFrame({"zip": ["10115", "NA"]}, schema={"zip": pl.Categorical})
    assert Preprocessor().fit(codes).categories_ == [["10115", "NA"]]
    assert Preprocessor(schema={"n": "category"}).fit(pd.DataFrame({"n": [3, 4]})).categories_ == [["3", "4"]]


def test_a_frame_s_id_is_left_out_and_need_not_come_again():
    frame = pd.DataFrame({"user_id": range(30), "x": np.arange(30) % 3})
    prepared = Preprocessor(None).fit(frame)
    assert prepared.get_feature_names_out().tolist() == ["x"]
    for X in (frame, frame[["x"]], frame.to_numpy(), frame[["x"]].to_numpy()):
        assert prepared.transform(X)[:, 0].tolist() == frame.x.tolist()


def test_a_matrix_keeps_every_column_and_takes_overrides():
    X = np.array([["a", 1.0, None], ["b", 3.0, None]], object)
    assert Preprocessor(None).fit_transform(X).tolist() == [[1, 0, 1, 0], [0, 1, 3, 0]]
    prepared = Preprocessor(None, schema={1: {"gaps": -99}}).fit(np.array([[1.0], [-99], [3]]))
    assert prepared.transform(np.array([[-99.0]])).tolist() == [[2]]


def test_times_of_day_are_not_taken_for_libsvm_s_pairs(read):
    assert read("y\tfrom\tto\n" + "1\t9:30\t10:15\n" * 5, "y").X[0].tolist() == [34_200, 36_900]


def test_many_categories_all_count_and_stay_sparse():
    shops = np.arange(9000) % 3000
    frame = pd.DataFrame({"shop": [f"s{shop:04}" for shop in shops]})
    points = Preprocessor().fit_transform(frame)
    assert sparse.issparse(points)
    assert (points.shape, points.indices.tolist()) == ((9000, 3000), shops.tolist())
    assert Preprocessor(sparse_output=False).fit_transform(frame[::1000]).shape == (9, 3)


def test_a_word_from_one_row_is_not_stored(tmp_path):
    frame = pd.DataFrame({"note": [f"please call me on 555x{i:04} today" for i in range(30)]})
    wm.save(Preprocessor().fit(frame), tmp_path / "m")
    assert b"please call" in (content := (tmp_path / "m").read_bytes())
    assert b"555x" not in content


def test_one_long_label_takes_only_its_own_room(read):
    read(labelled([1, 2]))
    text = table(x=range(5001), y=["a", "b"] * 2500 + ["c" * 20_000])
    tracemalloc.start()
    y, peak = read(text).y, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(y[-1]), peak < 20e6) == (20_000, True)


EARLIER = Path(__file__).parents[1] / "version_1"


@pytest.mark.parametrize("name", ["file", "frame"])
def test_a_model_without_a_recorded_schema_reads_rows_as_it_did(read, name):
    record = json.loads((EARLIER / "tables.json").read_text())
    for model in (
        wm.load(EARLIER / f"{name}_table.wm"),
        pickle.loads((EARLIER / f"{name}_table.pickle").read_bytes()),
    ):
        for text, scores in zip(record["files"], record[name], strict=True):
            assert model.decision_function(read(text, model=model).X) == pytest.approx(scores, abs=1e-9)
