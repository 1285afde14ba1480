import bz2
import gzip
import re
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

from widemargin.io import Preprocessor, read_data

HEADER = "mass,colour,width,fruit\n"
ROWS = "1500.5,red,7,apple\n118,yellow,3.5,banana\n,red,-2.25,apple\n120,,4,banana\n1490,red,8,apple\n"
CLEAN = HEADER + ROWS
X = [
    [1500.5, "red", 7.0],
    [118.0, "yellow", 3.5],
    [np.nan, "red", -2.25],
    [120.0, None, 4.0],
    [1490.0, "red", 8.0],
]
Y = ["apple", "banana", "apple", "banana", "apple"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def trained_on(data):
    return make_pipeline(Preprocessor(layout=data.layout), DummyClassifier()).fit(data.X, data.y)


def assert_rows(data, rows=X):
    assert repr(data.X.tolist()) == repr(rows)


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": EUROPEAN.replace("1500", "1.500").replace("1490", "1.490"),
    "thousands spaces": EUROPEAN.replace("1500", "1\u202f500").replace("1490", "1 490"),
    "thousands commas": CLEAN.replace("1500.5", '"1,500.5"').replace("1490", '"1,490"'),
    "currency": re.sub(r"(?m)^([\d.]+),", r"$\1,", CLEAN),
    "minus sign": CLEAN.replace("-", "−"),
    "negative in brackets": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "exponent": CLEAN.replace("118", "1.18E+02"),
    "words for gaps": CLEAN.replace("\n,", "\nNA,").replace(",,", ",?,"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + ROWS,
    "trailing separator in the rows": HEADER + ROWS.replace("\n", ",\n"),
    "title": "Fruit survey\n" + CLEAN,
    "padded title": "Fruit survey,,,\n,,,\n" + CLEAN,
    "title with commas": "Fruit, weighed, in 2024\n\n" + CLEAN,
    "title as wide as the table": "Fruit, weighed, and measured, in May\n" + CLEAN,
    "title wider than the table": "Apples, pears, plums, figs, and more\n" + CLEAN,
    "title that is a year": "2024\n" + CLEAN,
    "title with commas over semicolons": "Fruit, weighed, in 2024\n" + EUROPEAN,
    "export details": "Year,2024,,\nRows:,5\n# by the market, at dawn\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "group names": "Measured,,,Judged\n" + CLEAN,
    "units row": HEADER + "g,,cm,\n" + ROWS,
    "one unit": HEADER + "[g],,,\n" + ROWS,
    "failed formula": CLEAN.replace("\n,", "\n#DIV/0!,"),
    "commented header": "# " + CLEAN,
    "total row": CLEAN + "Total,,20.25,\n",
    "footnotes": CLEAN + ",,,\nWeighed at dawn,,,\n* rounded, mostly\n",
    "row count": CLEAN + "(5 rows)\n",
    "Orange's types and uses": HEADER + "continuous,red yellow,c,d\n,,,class\n" + ROWS,
    "Orange's types": HEADER + "c,d,c,d\n,,,\n" + ROWS,
    "line of counts": "5,3\n" + CLEAN,
    "code fence": "```csv\n" + CLEAN + "```\n",
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "row numbers without a name": HEADER
    + "".join(f"{i},{line}\n" for i, line in enumerate(ROWS.splitlines(), 1)),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, way):
    model = trained_on(read(CLEAN))
    for data in (read(SAVED_AS[way]), read(SAVED_AS[way], "fruit"), read(SAVED_AS[way], model=model)):
        assert_rows(data)
        assert data.y.tolist() == Y
        assert (data.feature_names, data.label_name) == (["mass", "colour", "width"], "fruit")


@pytest.mark.parametrize(
    "text", [ROWS, EUROPEAN.partition("\n")[2], "Fruit survey\n" + ROWS, "Survey,,,\n" + ROWS]
)
def test_no_header_loses_no_row(read, text):
    for data in (read(text), read(text, model=trained_on(read(CLEAN)))):
        assert_rows(data)
        assert data.y.tolist() == Y
        assert data.feature_names is None


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,5;2,5;1\n3,5;4,5;2\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("Survey, 2024\n" + "1;2,5;1\n" * 3, [[1.0, 2.5]] * 3),
        ("Survey, 2024\n\nx,y\n1,a\n2,b\n", [[1.0], [2.0]]),
        ("x,y\n\n1,a\n2,b\n", [[1.0], [2.0]]),
        ("x,same,y\n1,ok,a\n2,ok,b\n", [[1.0], [2.0]]),
        ("1.5  2.5 1\n 3.5 4.5 2\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("0,1,2,3\n1.5,2.5,0,1\n3.5,4.5,0,2\n", [[1.5, 2.5, 0.0], [3.5, 4.5, 0.0]]),
        ("size,2023,2024,y\n1,2,3,1\n4,5,6,2\n", [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]),
        ("NA,NA,a\n1,2,b\n3,4,b\n", [[np.nan, np.nan], [1.0, 2.0], [3.0, 4.0]]),
        (",,a\n1,2,a\n3,4,b\n", [[np.nan, np.nan], [1.0, 2.0], [3.0, 4.0]]),
        ("cap,odour,class\nx,p,e\nb,p,e\nx,a,p\n", [["x", "p"], ["b", "p"], ["x", "a"]]),
        ("x,p,e\nb,p,e\nx,a,p\n", [["x", "p"], ["b", "p"], ["x", "a"]]),
        ("at\ty\n1970-01-01 12:00\t1\n1970-01-02 18:00\t2\n", [[0.5], [1.75]]),
        ('1.0   4   103.5\t"make 1"\n2.0   6    99.0\t"make 2"\n', [[1.0, 4.0, 103.5], [2.0, 6.0, 99.0]]),
        ('1.0 4 103.5\t"make 1"\n2.0 6 99.0\t"make 2"\n', [[1.0, 4.0, 103.5], [2.0, 6.0, 99.0]]),
        (
            "1.5\t2\t1\n3.5\t\t4\t2\n5.5\t6\t\t1\n7.5\t8\t1\n",
            [[1.5, 2.0], [3.5, 4.0], [5.5, 6.0], [7.5, 8.0]],
        ),
        ("a b y\n1 2 p \n3 4 q\n", [[1.0, 2.0], [3.0, 4.0]]),
        ("a b y\n1,5 2 p\n3,5 4 q\n", [[1.5, 2.0], [3.5, 4.0]]),
        ("a\tb\ty\n1 200\tNew York\t1\n3 400\tSan Jose\t2\n", [[1200.0, "New York"], [3400.0, "San Jose"]]),
        ("AREA,HUE\nA,0.5,1.0\nB,0.7,2.0\n", [["A", 0.5], ["B", 0.7]]),
        ('a, b, y\n1, "p, q", 1\n2, "r", 2\n', [[1.0, "p, q"], [2.0, "r"]]),
        ('note,y\n"Hello,\nwell, bye",1\nHi,2\n', [["Hello,\nwell, bye"], ["Hi"]]),
        ('note,x,y\n"a,\nb",1,1\nc,2,2\n', [["a,\nb", 1.0], ["c", 2.0]]),
        ("share,y\n50%,1\n12.5%,2\n", [[0.5], [0.125]]),
        ("code,y\n1_0,1\n2_0,2\n", [["1_0"], ["2_0"]]),
        ("doors,y\n2,1\n4,1\n4,2\n5+,2\n5+,1\n", [["2"], ["4"], ["4"], ["5+"], ["5+"]]),
    ],
)
def test_small_tables_of_other_shapes(read, text, rows):
    assert_rows(read(text), rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("118", "11B"), 't.csv, line 3, column "mass": "11B" is not a number'),
        (CLEAN.replace("1500.5", "15OO"), 'line 2, column "mass": "15OO" is not a number'),
        (CLEAN.replace("118", "118 g"), 'line 3, column "mass": "118 g" is not a number'),
        (CLEAN.replace("118", "inf"), 'line 3, column "mass": "inf" is not a number'),
        (CLEAN.replace("118", "1e999"), 'line 3, column "mass": "1e999" is too large'),
        (ROWS.replace("1500.5", "15OO"), 'line 1, column 1: "15OO" is not a number'),
        ("4O,a\n1,a\n2,b\n", 'line 1, column 1: "4O" is not a number'),
        ("x,y\n4O,c\n1,a\n2,b\n", 'line 2, column "x": "4O" is not a number'),
        ("x,y\n1,0\n2,1\n3,l\n4,0\n", 'line 4, column "y": "l" is not a number'),
        ('Title\n\nx,z,y\n1,"a\nb",p\n\n2,c,q\n3x,c,q\n4,c,q\n', 'line 8, column "x"'),
        ("x;y\n1.5;a\n2,5;b\n3.5;a\n", 'line 3, column "x": "2,5" does not have the decimal mark "."'),
        (
            "x;y\n" + "".join(f"{i} kg;a\n" for i in range(15)) + "3 lb;a\n",
            'line 17, column "x": "3 lb" is not in "kg"',
        ),
        ("x;y\n1,250;a\n2,500;b\n", "could have a decimal comma or a thousands separator"),
        (CLEAN + "12,red\n", "line 7: the row has 2 cells, and the header on line 1 has 4"),
        (CLEAN.replace("118,", "1,18,"), "line 3: the row has 5 cells"),
        ("1,2\n" + "1,2,3\n" * 5, "line 1: the row has 2 cells, and the other rows have 3"),
        (CLEAN.replace("yellow", '"yellow'), "line 3: a quotation mark is not closed"),
        (CLEAN.replace("banana", '"banana', 1), "line 3: a quotation mark is not closed"),
        (CLEAN.replace("yellow", '"').replace(",red,-", ',",-'), "line 3: a quotation mark is not closed"),
        ("a,b,c\n1,5,7,p\n2,5,7,q\n1,5,7,p\n", "line 2: the row has 4 cells"),
        (CLEAN.replace("width", "mass"), '2 columns are called "mass"'),
        (CLEAN.replace("red", "rosé").encode("cp1252"), "line 2: this is not UTF-8 text"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8 text"),
        (
            "400,402,kind\n" + "0.5,0.25,a\n0.1,0.2,b\n" * 10,
            "line 1: this could be the header or a row of data",
        ),
        ("x,y\n" + "".join(f"{i},a\n<{i},b\n>{i},b\n" for i in range(15)), '"<0" is not a number (30 cells'),
        (HEADER, "has no rows of data"),
        ("\n\n", "is empty"),
        ("y\n1\n2\n", "no column to learn from"),
        ("x,y\n1,\n2,\n", 'the label, column "y", is empty'),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize("names", [range(4000, 3000, -83), [f"{1.5 * j + 400.2:.1f}" for j in range(12)]])
def test_a_header_of_wavelengths_is_no_row(read, names):
    values = np.random.default_rng(0).random((6, len(names))).round(3)
    rows = [[*names, "oil"], *([*row, "ab"[i % 2]] for i, row in enumerate(values))]
    data = read("".join(",".join(map(str, row)) + "\n" for row in rows))
    assert (data.X.tolist(), data.label_name) == (values.tolist(), "oil")


def test_a_line_of_counts_and_classes_is_no_header(read):
    data = read("4,3,ash,elm\n1.5,2,3,0\n2.5,3,4,1\n3.5,4,5,0\n4.5,5,6,1\n")
    assert (data.X.shape, data.feature_names) == ((4, 3), None)
    assert read("2 4 3\n0,2 0:1 3:1\n1 1:1\n").y.tolist() == [[1, 0, 1], [0, 1, 0]]


def test_a_long_preamble_does_not_hide_the_separator(read):
    data = read("".join(f"Setting {i}: on\n" for i in range(40)) + "x;z;y\n" + "1,5;2;a\n2,5;3;b\n" * 60)
    assert (data.feature_names, data.X.shape) == (["x", "z"], (120, 2))


def test_orange_names_the_label_and_what_to_leave_out(read):
    data = read("kind\tzone\tx\twho\nd\td\tc\ts\nclass\t\t\tmeta\na\t1\t2\tAnn\nb\t2\t3\tBo\n")
    assert (data.X.tolist(), data.y.tolist()) == ([["1", 2], ["2", 3]], ["a", "b"])


@pytest.mark.parametrize(
    "head",
    [
        "kind\tzone\twho\tat\na b\t1 2\tAnn Bo\t\nclass\tunit=cubic\\ feet\tmeta\t\n",
        "kind\tzone\twho\tat\nd\tdiscrete\ts\ttime\nc\t\ti\t\n",
        "cD#kind\tD#zone\tmS#who\tT#at\n",
    ],
)
def test_each_of_orange_s_headers_is_read_with_its_gaps(read, head):
    text = head + "a\t1\tAnn\t1:00\nb\t?\tBo\t2:00\n?\t2\tBo\t3:00\nb\t~\tAnn\t4:00\n"
    for data in (read(text), read(text, model=trained_on(read(text)))):
        assert (data.feature_names, data.label_name) == (["zone", "at"], "kind")
        assert data.X.tolist() == [["1", 3600], [None, 7200], [None, 14_400]]
        assert data.y.tolist() == ["a", "b", "b"]


def test_a_name_that_only_looks_like_orange_s_stays(read):
    assert read("C# skills,y\nhigh,1\nlow,2\n").feature_names == ["C# skills"]
    # Earlier releases stored the names with their prefixes.
    frame = pytest.importorskip("pandas").DataFrame({"C#a": [1, 2], "C#b": [3, 3]})
    model = make_pipeline(Preprocessor(), DummyClassifier()).fit(frame, [0, 1])
    assert read("C#b,C#a\n5,6\n", model=model).X.tolist() == [[6, 5]]


@pytest.mark.parametrize("mark", ".,")
def test_numbers_of_any_length_are_rounded_as_python_rounds_them(read, mark):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal(3000) * 10.0 ** rng.integers(-25, 25, 3000)).tolist()
    cells = [f"{value:{form}}" for form in ("", ".6f", ".15g", ".18e", ".30f") for value in values]
    # These lie halfway between two floats, or within 64 bits' reach of it.
    cells += [f"{2**52 + k}.{tail}" for k in range(20) for tail in ("5", "499", "501")]
    cells += [f"{Decimal(x) + Decimal(np.spacing(x)) / 2:.18f}" for x in (1 + rng.random(3000)).tolist()]
    cells += ["5.", ".5", "+7", " 1E3 ", "4.9e-324", "1e-999", "9007199254740993", "0" * 40 + "1"]
    data = read("x;y\n" + "".join(f"{cell.replace('.', mark)};a\n" for cell in cells))
    assert data.X[:, 0].tolist() == list(map(float, cells))


def test_options_settle_what_is_ambiguous(read):
    assert read("x;y\n1,250;a\n", decimal=",").X.tolist() == [[1.25]]
    assert read("x;y\n1,250;a\n", decimal=".").X.tolist() == [[1250]]
    spectra = "400,402,kind\n" + "0.5,0.25,a\n0.1,0.2,b\n" * 10
    assert len(read(spectra, header=True).y) == len(read(spectra, "kind").y) == 20
    assert len(read(spectra, header=False).y) == 21
    for encoding in ("cp1252", "utf-16"):
        assert read("x,y\n1,rosé\n".encode(encoding), encoding=encoding).y.tolist() == ["rosé"]


def test_columns_are_chosen_by_name_or_number(read):
    for label in ("width", " WIDTH", 3, "3", -2):
        assert read(CLEAN, label).y.tolist() == [7, 3.5, -2.25, 4, 8]
    assert read(CLEAN, ignore=["fruit", 1]).label_name == "width"
    assert read(CLEAN, categories=["width"]).X[:, 2].tolist() == ["7", "3.5", "-2.25", "4", "8"]
    assert read(CLEAN, labelled=False).X.shape == (5, 4)
    with pytest.raises(ValueError, match=r'no column "kind"\. Its columns are "mass", "colour"'):
        read(CLEAN, "kind")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("+1 1 1.0 -1", [1, 1, 1, -1]),
        ("0.5 1 2 3", [0.5, 1.0, 2.0, 3.0]),
        ("007 12 007 12", ["007", "12", "007", "12"]),
        ("=1+1 b =1+1 b", ["=1+1", "b", "=1+1", "b"]),
        ("None Mild None Mild", ["None", "Mild", "None", "Mild"]),
        ("0 1 None 0 1 None", ["0", "1", "None", "0", "1", "None"]),
        ("a a a a a A", ["a"] * 5 + ["A"]),
        ("yes yes yes yes yes YES. no", ["yes"] * 6 + ["no"]),
        ("rose\u0301 rosé", ["rosé", "rosé"]),
        ("1% 2% 1% 2%", ["1%", "2%", "1%", "2%"]),
        ("9007199254740993 9007199254740992", ["9007199254740993", "9007199254740992"]),
    ],
)
def test_labels_keep_their_meaning(read, labels, expected):
    data = read("x,y\n" + "".join(f"{i},{label}\n" for i, label in enumerate(labels.split())))
    assert repr(data.y.tolist()) == repr(expected)


def test_what_is_left_out_is_reported(read):
    rows = "".join(f"{i},person {i * 7}b,,{i % 3},{'' if i == 4 else i % 2}\n" for i in range(30))
    data = read("Survey\nId,name,spare,x,y\n" + rows)
    assert data.feature_names == ["x"]
    assert data.X.shape == (29, 1)
    notes = " ".join(data.notes)
    for part in (
        "line 1",
        '"Id": it numbers',
        '"name": it is text',
        '"spare": it is empty',
        "the first on line 7",
    ):
        assert part in notes


@pytest.mark.parametrize(
    ("name", "is_id"),
    [
        *((name, True) for name in ("customer_id", "PassengerId", "ID client", "userid", "Order No.", "pid")),
        *(
            (name, False)
            for name in ("paid", "bid", "amount_paid", "citric acid", "valid", "number_of_rooms")
        ),
    ],
)
def test_a_unique_whole_number_that_is_called_an_id_is_left_out(read, name, is_id):
    for start in (1000, 10**18):
        data = read(f"{name},x,y\n" + "".join(f"{start + 7 * i},{i % 3},{i % 2}\n" for i in range(30)))
        assert data.feature_names == [name, "x"][is_id:]
        assert data.notes == [f'Left out column "{name}": it is an id, different in every row.'] * is_id
    padded = read(
        f"{name},x,y\n" + "".join(f"\xa0 {7 * i}\t,{i % 3},{i % 2}\n" for i in range(30)), separator=","
    )
    assert padded.feature_names == [name, "x"][is_id:]
    repeated = read(f"{name},x,y\n" + "".join(f"{i // 2},{i % 3},{i % 2}\n" for i in range(30)))
    assert repeated.feature_names == [name, "x"]


DAYS = [datetime(2023, 12, 25) + timedelta(i // 5) for i in range(150)]


def dated(form):
    return "day;y\n" + "".join(f"{day:{form}};{i % 2}\n" for i, day in enumerate(DAYS))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d 01:00+01:00",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d/%m/%Y",
        "%m/%d/%y 12:00 AM",
        "%d-%b-%y",
        "%B %d, %Y",
    ],
)
def test_dates_are_days_since_1970(read, form):
    expected = np.array(DAYS, "datetime64[D]").astype(float)[:, None]
    data = read(dated(form))
    np.testing.assert_array_equal(data.X, expected)
    model = trained_on(data)
    np.testing.assert_array_equal(read(dated("%Y-%m-%d"), model=model).X, expected)
    # Alone, the second of January could be the first of February.
    assert read(f"day;y\n{datetime(2024, 1, 2):{form}};1\n;0\n", model=model).X[0, 0] == 19_724


def test_doubtful_dates_are_named(read):
    data = read("day,y\n01/02/2024,a\n03/02/2024,b\n")
    assert data.X.tolist() == [["01/02/2024"], ["03/02/2024"]]
    assert 'line 2, column "day": "01/02/2024" could have the day or the month first' in data.notes[0]
    assert read("a,b,y\n01/02/1970,13/01/1970,p\n02/02/1970,14/01/1970,q\n").X.tolist() == [
        [31, 12],
        [32, 13],
    ]
    typo = dated("%Y-%m-%d").replace("2023-12-26", "2023-13-26", 1)
    assert 'line 7, column "day": "2023-13-26" is not a date' in read(typo).notes[0]
    with pytest.raises(ValueError, match='line 7, column "day": "2023-13-26" is not a date'):
        read(typo, model=trained_on(read(dated("%Y-%m-%d"))))


def test_a_model_that_took_dates_for_categories_still_gets_them(read):
    model = trained_on(read(dated("%Y-%m-%d"), categories="day"))
    assert read("day\n2023-12-25\n", model=model).X.tolist() == [["2023-12-25"]]


def test_free_text_is_found_and_kept_whole(read):
    text = "y,x,the note\n" + "".join(f'{i % 2},{i % 3},"My card, number {i}, is lost"\n' for i in range(30))
    data = read(text, "y")
    assert data.layout == read(text, "y", text="the note").layout
    assert (data.X[4].tolist(), data.notes) == ([1.0, "My card, number 4, is lost"], [])
    assert read("the note,x\n42,1\n", model=trained_on(data)).X.tolist() == [[1.0, "42"]]
    alone = trained_on(read(text, "y", text=3, ignore=2))
    assert read("The note\n" + "Hello, my card\n" * 20, model=alone).X.tolist() == [["Hello, my card"]] * 20
    assert read("a b\nc d\n", model=alone, header=False).X.tolist() == [["a b"], ["c d"]]
    assert read(text, text=["the note"]).label_name == "x"
    with pytest.raises(ValueError, match="both free text and the label"):
        read(text, 3, text=[3])


def test_prediction_matches_columns_by_name(read):
    model = trained_on(read(CLEAN))
    data = read("Width ,notes,COLOUR,mass\n2,n/a 5,Red,\n", model=model)
    assert_rows(data, [[np.nan, "red", 2.0]])
    assert data.y is None
    assert read("mass,colour,width\n1,mauve,2\n", model=model).notes == [
        'Training never saw "mauve" in column "colour".'
    ]
    with pytest.raises(ValueError, match='lacks 1 column that the model needs: "width"'):
        read("mass,colour\n1,red\n", model=model)
    with pytest.raises(ValueError, match='line 2, column "mass": "heavy" is not a number'):
        read("mass,colour,width\nheavy,red,1\n", model=model)


def test_prediction_keeps_every_row_and_each_column_s_kind(read):
    model = trained_on(read("doors,x,y\n2,1,a\n4,1,b\n5+,2,a\n5+,1,b\n"))
    assert_rows(
        read("doors,x,y\n2.0,1,\n4,,unknown\n", model=model, labelled=False), [["2", 1.0], ["4", np.nan]]
    )
    model = trained_on(read("cap,odour,class\nx,p,e\nb,p,e\nx,a,p\n"))
    assert_rows(read("b,a\n", model=model), [["b", "a"]])
    model = trained_on(read("x,y\n1.5,a\n2.5,b\n"))
    with pytest.raises(ValueError, match="line 2: the row has 2 cells"):
        read("x\n1,5\n2,5\n", model=model)


def test_prediction_without_a_header_goes_by_position(read):
    model = trained_on(read("y,a,b\nup,1,2\ndown,3,4\n", "y"))
    assert read("5,6\n", model=model).X.tolist() == [[5, 6]]
    assert read("up,5,6\n", model=model).y.tolist() == ["up"]
    assert read("up,,\nup,5,6\n", model=model).X.shape == (2, 2)
    with pytest.raises(ValueError, match="It needs 2, or 3 with the label"):
        read("5,6,7,8\n", model=model)


def test_the_public_tables_match_pandas(public_data):
    pandas = pytest.importorskip("pandas")
    for name, separator, label in [("winequality-red.csv", ";", "quality"), ("penguins.csv", ",", "species")]:
        frame = pandas.read_csv(public_data / "tables" / name, sep=separator)
        data = read_data(public_data / "tables" / name, label)
        assert data.y.tolist() == frame.pop(label).tolist()
        ours = pandas.DataFrame(data.X, columns=data.feature_names).astype(frame.dtypes)
        pandas.testing.assert_frame_equal(ours, frame)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.sampled_from([*',;\t"\n\n\r .-#1209ae\0é', "NA", "1:1", "x,y\n", "1,2\n", "3;a\n"]), max_size=40
    )
)
@pytest.mark.slow
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_text("x,y\n1,a\n2,b\n")
    model = trained_on(read_data(path))
    path.write_bytes("".join(pieces).encode())
    for options in ({}, {"model": model}, {"header": True}):
        try:
            data = read_data(path, **options)
        except ValueError as error:
            refusal = str(error)
        else:
            refusal = "fuzzed.csv"
            assert data.y is None or len(data.y) == data.X.shape[0] > 0
        assert "fuzzed.csv" in refusal


@pytest.mark.slow
def test_a_line_of_too_many_cells_is_refused(tmp_path):
    (tmp_path / "wide.csv").write_text("1," * 1_000_000 + "1\n")
    with pytest.raises(ValueError, match=r"line 1: the row has 1,000,001 cells.* at most 1,000,000"):
        read_data(tmp_path / "wide.csv")
