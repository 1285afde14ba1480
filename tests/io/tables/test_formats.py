"""Parquet, workbooks, JSON Lines, ARFF and .npy, as other libraries write them."""

import gzip
import io
import pickle
import re
import struct
import subprocess
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from scipy.io import arff
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

from widemargin.io import Preprocessor, read_data

FRAME = pd.DataFrame(
    {
        "customer_id": [9001, 9005, 9002, 9010],
        "mass": [1.125, None, -3.0, 1e-7],
        "colour": ["red", "dark, blue", None, "rosé"],
        "day": pd.to_datetime(["1970-01-02", "1970-01-03 12:00", None, "1971-01-01"], format="ISO8601"),
        "grade": ["007", "12", "007", "12"],
    }
)
X = [[1.125, "red", 1.0], [np.nan, "dark, blue", 2.5], [-3.0, None, np.nan], [1e-7, "rosé", 365.0]]
ARFF = """% Fruit, it's weighed
@RELATION 'fruit survey'

@attribute customer_id integer
@Attribute 'mass'\tREAL % in grams
@attribute colour{red, 'dark, blue', "rosé"}
@attribute day date "dd/MM/yyyy HH:mm"
@attribute grade {007,12}
@data
9001, 1.125, red, "02/01/1970 00:00", 007
% it's unknown
9005,?,'dark, blue','03/01/1970 12:00',12 % late

{0 9002, 1 -3, 2 ?, 3 ?}
{0 9010,1 1e-7,2 'rosé',3 '01/01/1971 00:00',4 12}
"""


def written(write, *args, **options):
    buffer = io.BytesIO()
    write(buffer, *args, **options)
    return buffer.getvalue()


def parquet(**columns):
    return written(lambda file: pq.write_table(pa.table(columns), file))


def xls():
    book = xlwt.Workbook()
    sheet, as_date = book.add_sheet("Data"), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for i, row in enumerate([FRAME.columns, *FRAME.itertuples(index=False)]):
        for j, value in enumerate(row):
            if not pd.isna(value):
                sheet.write(i, j, value, *[as_date] * isinstance(value, date))
    return written(book.save)


def trained_on(data):
    return make_pipeline(Preprocessor(layout=data.layout), DummyClassifier()).fit(data.X, data.y)


SAVED_AS = {
    "CSV": lambda: FRAME.to_csv(index=False),
    "Parquet": lambda: written(FRAME.to_parquet),
    "Parquet with an index": lambda: written(FRAME.set_axis([5, 3, 5, 1]).to_parquet),
    "Parquet with categories": lambda: written(FRAME.astype({"colour": "category"}).to_parquet),
    "Parquet with a zone": lambda: written(FRAME.assign(day=FRAME.day.dt.tz_localize("UTC")).to_parquet),
    "gzipped Parquet": lambda: gzip.compress(written(FRAME.to_parquet)),
    "xlsx": lambda: written(FRAME.to_excel, index=False),
    "xlsx away from the corner": lambda: written(FRAME.to_excel, startrow=2, startcol=1),
    "ods": lambda: written(FRAME.to_excel, index=False, engine="odf"),
    "xls": xls,
    "JSON Lines": lambda: FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "JSON Lines from Windows": lambda: SAVED_AS["JSON Lines"]().replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "JSON Lines with a word for a gap": lambda: SAVED_AS["JSON Lines"]().replace("null", '"NA"'),
    "ARFF": lambda: ARFF,
    "ARFF from Windows": lambda: ARFF.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_format_gives_the_same_table(read, way):
    if way == "ods":
        pytest.importorskip("odf")
    content = SAVED_AS[way]()
    for data in (read(content), read(content, model=trained_on(read(SAVED_AS["CSV"]())))):
        assert repr(data.X.tolist()) == repr(X)
        assert data.y.tolist() == FRAME.grade.tolist()
        assert (data.feature_names, data.label_name) == (["mass", "colour", "day"], "grade")


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.list_(pa.float64(), 3), pa.large_list(pa.int8())]
)
def test_a_column_of_vectors_becomes_features(read, shrink_batches, kind):
    shrink_batches()
    vectors = np.random.default_rng(0).integers(-9, 9, (120, 3))
    columns = {"e": pa.array(vectors.tolist(), kind), "x": np.arange(120) / 2, "y": np.arange(120) % 2}
    lines = pa.table(columns).to_pandas().to_json(orient="records", lines=True)
    for content in (parquet(**columns), lines):
        data = read(content)
        np.testing.assert_array_equal(data.X, np.column_stack([vectors, columns["x"]]))
        assert data.feature_names == ["e[0]", "e[1]", "e[2]", "x"]
        assert read(content, ignore="E").feature_names == ["x"]
    model = trained_on(data)
    assert (
        repr(read(parquet(x=[1, 2], e=[[4, 5, 6], None]), model=model).X[1].tolist())
        == "[nan, nan, nan, 2.0]"
    )
    frame = pa.table(columns).to_pandas()
    np.testing.assert_array_equal(model[0].transform(frame), model[0].transform(data.X))
    with pytest.raises(ValueError, match="have 4 numbers, and the model's had 3"):
        read(parquet(x=[1], e=[[4, 5, 6, 7]]), model=model)


def test_parquet_s_other_types(read):
    data = read(
        parquet(
            price=[Decimal("1.250"), Decimal("2.500")],
            flag=[True, False],
            zone=pa.array(["1", "2"]).dictionary_encode(),
            place=[{"x": 1.0}, {"x": 2.0}],
            tags=[["a"], ["b", "c"]],
            picture=[b"\xff\xd8", b"\xff\xd9"],
            y=[2**60, 2**60 + 1],
        )
    )
    assert data.feature_names == ["price", "flag", "zone", "place.x"]
    assert data.X.tolist() == [[1.25, "true", "1", 1.0], [2.5, "false", "2", 2.0]]
    assert data.y.tolist() == [str(2**60), str(2**60 + 1)]
    assert [note.split('"')[1] for note in data.notes] == ["tags", "picture"]


def test_parquet_s_categories_times_and_far_dates(read):
    columns = {
        "ward": pa.array([30, 4]).dictionary_encode(),
        "until": pa.array([datetime(1500, 1, 1), datetime(3000, 1, 1)]),
        "wait": pa.array([1500, None], pa.duration("ms")),
        "opens": pa.array([time(0, 1), time(2)], pa.time32("s")),
        "y": [0, 1],
    }
    data = read(
        written(lambda file: pq.write_table(pa.table(columns), file, use_deprecated_int96_timestamps=True))
    )
    first, last = ((date(year, 1, 1) - date(1970, 1, 1)).days for year in (1500, 3000))
    np.testing.assert_equal(data.X.tolist(), [["30", first, 1.5, 60], ["4", last, np.nan, 7200]])
    model = trained_on(data)
    assert read("ward,until,wait,opens\n4,,0:00:02,1:00\n", model=model).X[0, 2:].tolist() == [2, 3600]
    with pytest.raises(ValueError, match="holds durations, and training had plain numbers"):
        read(parquet(**columns), model=trained_on(read("wait,y\n1,0\n2,1\n")))


def test_spark_s_vectors_may_be_sparse_or_dense(read):
    vectors = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": [5.0, 6.0]},
        {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]},
        None,
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    data = read(parquet(v=vectors, y=[0, 1, 0, 1]))
    np.testing.assert_equal(data.X, [[5, 0, 6], [1, 2, 3], [np.nan] * 3, [0, 0, 0]])
    assert np.isnan(read(parquet(v=pa.array(vectors)[2:3]), model=trained_on(data)).X).all()


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    frame = pd.DataFrame({"town": ["Le Mans", "Le Mans", "a/b"], "x": [1.0, 2.0, 3.0], "y": [0, 1, 1]})
    frame.to_parquet(tmp_path, partition_cols=["town"])
    (tmp_path / "_SUCCESS").touch()
    data = read_data(tmp_path)
    assert (data.X.tolist(), data.y.tolist()) == (frame[["town", "x"]].to_numpy().tolist(), [0, 1, 1])
    (tmp_path / "z.parquet").write_bytes(parquet(other=[1]))
    with pytest.raises(ValueError, match=r"z\.parquet has other columns"):
        read_data(tmp_path)


def test_a_folder_s_parts_come_in_order_whatever_else_it_holds(tmp_path):
    parts = {f"day=2024-01-02 00%3A00/part.{i}.parquet": parquet(x=[i], y=[0]) for i in range(12)}
    parts["day=__HIVE_DEFAULT_PARTITION__/000000_0"] = parquet(y=[1], x=[12])
    others = [".day=1/a.parquet", "_temporary/day=1/a.parquet", "day=1/a.parquet._COPYING_", "_metadata"]
    for name, content in (parts | dict.fromkeys(others, parquet(x=[99], y=[0]))).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    data = read_data(tmp_path)
    np.testing.assert_equal(data.X, [[19_724, i] for i in range(12)] + [[np.nan, 12]])
    assert data.y.tolist() == [0] * 12 + [1]
    (tmp_path / "day=1/lost.parquet").touch()
    with pytest.raises(ValueError, match=r"lost\.parquet is a truncated or corrupt Parquet file"):
        read_data(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="a Delta Lake table, whose files also hold deleted rows"):
        read_data(tmp_path)


@pytest.mark.parametrize("day", [1_721_426, 2_440_587, 2_460_342, 5_373_484])
def test_an_int96_is_nanoseconds_and_a_julian_day(read, day):
    options = {"use_deprecated_int96_timestamps": True, "compression": None, "store_schema": False}
    table = pa.table({"at": [datetime(1970, 1, 1)], "y": [0]})
    content = written(lambda file: pq.write_table(table, file, **options))
    content = content.replace(struct.pack("<qi", 0, 2_440_588), struct.pack("<qi", 18 * 3600 * 10**9, day))
    assert read(content).X.tolist() == [[day - 2_440_588 + 0.75]]


def test_a_workbook_s_times_are_seconds_and_a_far_cell_is_named(read):
    book = openpyxl.Workbook()
    for row in [
        ("start", "took", "y"),
        (time(9, 30), timedelta(hours=30), 0),
        (time(0, 0, 5), timedelta(0, 2), 1),
    ]:
        book.active.append(row)
    assert read(written(book.save)).X.tolist() == [[34_200, 108_000], [5, 2]]
    book.active["XAA1000000"] = "stray"
    with pytest.raises(ValueError, match="a cell too far from the others"):
        read(written(book.save))


def test_a_workbook_s_numbers_as_text_may_have_points_between_thousands(read):
    frame = pd.DataFrame(
        {"rent": ["1.279", "950"], "area": ["70,5", "40"], "rate": [1.125, 2.375], "y": [0, 1]}
    )
    assert read(written(frame.to_excel, index=False)).X.tolist() == [[1279, 70.5, 1.125], [950, 40, 2.375]]


def test_json_with_a_key_for_each_row_is_refused_until_it_is_ignored(read):
    text = "".join(f'{{"x": {i}, "visits": {{"u{i}": 1}}, "y": {i % 2}}}\n' for i in range(1500))
    with pytest.raises(ValueError, match=r'1,502 different keys, most of them rare, such as "visits\.u1499"'):
        read(text)
    data = read(text, ignore="visits")
    assert data.X[:, 0].tolist() == read(text, model=trained_on(data)).X[:, 0].tolist() == list(range(1500))


def test_arff_takes_white_space_between_values(read):
    text = "@relation r\n@attribute x real\n@attribute s {'a b' c}\n@attribute y {p q}\n@data\n"
    assert read(text + "1\t'a b'\tp\n2 c, q % note\n").X.tolist() == [[1, "a b"], [2, "c"]]


def test_meka_s_labels_may_come_last(read):
    text = (
        "@relation 'songs: -C -2 -split 1'\n@attribute x real\n@attribute sad {0,1}\n@attribute slow {0,1}\n"
    )
    text += "@data\n1.5,0,1\n{0 2.5,1 1}\n"
    data = read(text)
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5], [2.5]], [[0, 1], [1, 0]])
    assert data.layout["label_set"] == ["sad", "slow"]
    assert read(text, model=trained_on(data)).y.tolist() == data.y.tolist()
    assert read(text.replace("-C -2", "-weka.filters.Normalize-C 2")).label_name == "slow"
    for options in ("-c -2", "-R -C -2", "-C -2-weka.filters.unsupervised.attribute.Normalize-C 1"):
        assert read(text.replace("-C -2", options)).layout["label_set"] == ["sad", "slow"]


def test_json_keys_may_be_absent_or_come_late(read, shrink_batches):
    shrink_batches()
    data = read('{"y": "p", "a": 1}\n' * 200 + '{"b": {"c": true}, "y": "q"}\n', "y")
    assert data.feature_names == ["a", "b.c"]
    assert repr(data.X[-2:].tolist()) == repr([[1.0, None], [np.nan, "true"]])


def test_a_late_list_among_numbers_is_no_gap(read, shrink_batches):
    shrink_batches()
    rows = '{"a": 1, "b": 1, "y": 0}\n{"a": 2, "b": 2, "y": 1}\n' * 100 + '{"a": ["p"], "b": 3, "y": 1}\n'
    assert read(rows).notes == ['Left out column "a": it holds neither numbers, text nor vectors.']


def test_a_key_that_the_first_row_omits_is_not_the_label(read):
    data = read('{"a": 1, "y": "p"}\n{"a": 2, "b": 5, "y": "q"}\n{"a": 3, "b": 6, "y": "p"}\n')
    assert (data.feature_names, data.y.tolist()) == (["a", "b"], ["p", "q", "p"])
    assert read('{"a": 1}\n{"a": 2, "y": "q"}\n{"a": 3}\n').y.tolist() == ["q"]


def test_a_sheet_is_chosen_by_name_or_number(read):
    book = openpyxl.Workbook()
    book.create_sheet("Read me").append(["Weighed in May"])
    for name, rows in {
        "2024": [("x", "y"), (1, "a")],
        "Notes": [("Title",), (), ("x", "y"), (2, "b"), ("4O", "b"), (3, "c")],
    }.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    content = written(book.save)
    assert read(content).notes[0].startswith('Read the sheet "2024". Pass --sheet for another')
    assert read(content, sheet="2024").X.tolist() == read(content, sheet=3).X.tolist() == [[1.0]]
    for sheet, message in {
        "notes": 'sheet "Notes", row 5, column "x": "4O" is not a number',
        "Sales": 'no sheet "Sales". Its sheets are "Sheet", "Read me", "2024", "Notes"',
        1: 'sheet "Sheet" is empty',
    }.items():
        with pytest.raises(ValueError, match=message):
            read(content, sheet=sheet)
    with pytest.raises(ValueError, match="not a workbook"):
        read("x,y\n1,a\n", sheet="2024")


def test_arff_keeps_its_declared_types(read):
    text = "@relation r\n@attribute n {1,2,NA}\n@attribute x numeric\n@attribute y {0,1}\n"
    text += "@data\n1,2,0\nNA,3,1\n?,4,1\n"
    data, (expected, _) = read(text), arff.loadarff(io.StringIO(text))
    assert data.X.tolist() == [[None if n == b"?" else n.decode(), x] for n, x, _ in expected.tolist()]
    assert data.y.tolist() == ["0", "1", "1"]
    assert read(text, model=trained_on(data)).X.tolist() == data.X.tolist()
    assert read(text.replace("{1,2,NA}", "string").replace("NA", "'it\\'s\\n1'")).X[1, 0] == "it's\n1"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "i2"])
def test_a_matrix_is_a_table_without_a_header(read, shrink_batches, dtype, order):
    shrink_batches()
    matrix = np.arange(360).reshape(120, 3).astype(dtype, order=order)
    data = read(written(np.save, matrix))
    np.testing.assert_array_equal(np.column_stack([data.X, data.y]), matrix)
    assert "Took the last column for the label" in data.notes[0]
    np.testing.assert_array_equal(read(written(np.save, matrix), 1).X, matrix[:, 1:])
    np.testing.assert_array_equal(read(written(np.save, matrix[:, :2]), model=trained_on(data)).X, data.X)


def test_an_array_s_labels_may_have_a_file_or_a_field(read, tmp_path):
    images = np.arange(12.0).reshape(3, 2, 2)
    for name, array in {"X_train": images, "y_train": ["a", "b", "a"], "other": [1, 2, 3]}.items():
        np.save(tmp_path / name, array)
    data = read_data(tmp_path / "X_train.npy")
    assert (data.X.tolist(), data.y.tolist()) == (images.reshape(3, 4).tolist(), ["a", "b", "a"])
    assert read(written(np.save, images[:, 0]), str(tmp_path / "other.npy")).y.tolist() == [1, 2, 3]
    records = np.array([(1.5, (1, 2), "a"), (2.5, (3, 4), "b")], [("x", "f4"), ("v", "i1", 2), ("y", "U1")])
    data = read(written(np.save, records))
    assert (data.feature_names, data.X[1].tolist(), data.y[1]) == (["x", "v[0]", "v[1]"], [2.5, 3, 4], "b")


FAULTS = {
    'row 2, column "x": "inf" is not a number': parquet(x=[1.0, np.inf], y=[0, 1]),
    'row 3, column "e": the vector has 1 number, and the others have 2': parquet(
        e=[[1, 2], [3, 4], [5]], y=[0, 1, 0]
    ),
    'the last column, "e", holds vectors': parquet(y=[0, 1], e=[[1, 2], [3, 4]]),
    "truncated or corrupt Parquet": parquet(x=[1.0], y=[0])[:-9],
    "has no rows of data": parquet(x=pa.array([], pa.int8())),
    "line 2: this is not one JSON object": '{"x": 1, "y": 0}\n{"x": 2, "y": 1\n',
    "line 1: this is not one JSON object": '// Saved in May\n{"x": 1, "y": 0}\n{"x": 2, "y": 1}',
    "it starts an array": '[{"x": 1, "y": 0},\n{"x": 2, "y": 1}]',
    'line 3, column "x": "4O" is not a number': '{"x": 1, "y": 0}\n\n{"x": "4O", "y": 1}\n{"x": 3, "y": 0}',
    'line 10, column "colour": "pink" is not one of the declared': ARFF.replace(" red,", " pink,"),
    'line 10, column "mass": "heavy" is not a number': ARFF.replace("1.125", "heavy"),
    'line 10, column "day": "1970" is not a date as declared': ARFF.replace("02/01/1970 00:00", "1970"),
    "line 10: the row has 4 cells, and the header declares 5": ARFF.replace(" red,", ""),
    'line 14: "7 -3" is not an index below 5': ARFF.replace("1 -3", "7 -3"),
    'line 5: "mass" has the type "relational"': ARFF.replace("REAL", "relational"),
    "has no line @data": ARFF.partition("@data")[0],
    "holds Python objects": written(np.save, np.array([[1, "a"]], object)),
    "is cut short": written(np.save, np.ones((3, 2)))[:-1],
    "is a damaged one": SAVED_AS["xlsx"]()[:-40],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_place(read, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{re.escape(message)}"):
        read(FAULTS[message])


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("table.csv", "x,y\n1,2\n")


UNKNOWN = {
    "noise": np.random.default_rng(0).bytes(3000),
    "PNG": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01",
    "PDF": b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n",
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08",
    "SQLite": b"SQLite format 3\0\x10\0\x01\x01\0@  \0\0\0\x02\0\0\0\x02\0\0\0\0\0\0\0\x01",
    "pickle": pickle.dumps([1, 2]),
    "Feather": written(FRAME.to_feather),
    "HTML": b"<!DOCTYPE html>\n<p>Not found, sorry</p>",
    "text, then bytes": b"Version 1\n" * 200 + np.linspace(0, 1, 500).tobytes(),
    "zip": written(zipped),
}


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_file_of_an_unknown_kind_is_called_that(read, kind):
    with pytest.raises(ValueError, match="unknown kind") as refusal:
        read(UNKNOWN[kind])
    assert not re.search("encoding|UTF", str(refusal.value))


@pytest.mark.parametrize("way", ["Parquet", "xlsx", "xls", "JSON Lines", "ARFF", "npy"])
def test_a_damaged_file_is_read_or_refused(read, way):
    content = written(np.save, np.ones((3, 2))) if way == "npy" else SAVED_AS[way]()
    content, rng = content.encode() if isinstance(content, str) else content, np.random.default_rng(0)
    for position in rng.integers(len(content), size=40):
        damaged = bytearray(content)
        damaged[position] ^= rng.integers(1, 128)
        try:
            outcome = "t.csv" * (len(read(bytes(damaged)).X) > 0)
        except ValueError as error:
            outcome = str(error)
        assert "t.csv" in outcome


def test_other_formats_do_not_load_the_table_libraries(tmp_path):
    (tmp_path / "rows").write_text("1 1:1\n")
    script = "import sys; from widemargin.io import read_data; read_data(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "rows"], text=True).split()
    assert not {"pyarrow", "python_calamine"} & set(loaded)
