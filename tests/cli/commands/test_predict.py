import csv
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris
from table_files import write_table

import widemargin
from widemargin.cli import new_data
from widemargin.io import streams
from widemargin.io.tables.output import write_delimited

X, y = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[y]
TYPED = [
    "007",
    "12345678901234567890123",
    "1.50",
    "1E5",
    " padded ",
    "NA",
    "",
    'a "b", c',
    "2\nlines",
    "-5",
    "+4420",
]
FORMULAS = ["=1+1", "@SUM(A1)", "-2+3", "+A1"]
IDS = [*TYPED, *FORMULAS] * 10


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    write_table("iris.csv", [*"abcd", "species"], *X.T, SPECIES)
    write_table("new.csv", ["Order ID", *"abcd"], IDS, *X.T)
    run("train iris.csv --model m --folds 0 --probability")
    # Several batches to a file.
    for name, value in {"PIECE": 512, "BLOCK": 512, "_FEWEST_LINES_PER_BLOCK": 40}.items():
        monkeypatch.setattr(streams, name, value)
    monkeypatch.setattr(new_data, "BATCH_ROWS", 25)
    return widemargin.load("m")


def columns_of(text, separator=","):
    return {
        name: cells for name, *cells in zip(*csv.reader(io.StringIO(text), delimiter=separator), strict=True)
    }


@pytest.mark.parametrize(("output", "separator"), [("out.csv", ","), ("out.TSV", "\t"), ("-", ",")])
def test_kept_cells_are_as_typed_and_none_is_a_formula(run, model, output, separator):
    result = run(f"predict m new.csv --keep order_id --keep 2 --output {output}")
    table = columns_of(result.out or Path(output).read_text(encoding="utf-8"), separator)
    assert list(table) == ["Order ID", "a", "species"]
    assert table["Order ID"] == [f"'{cell}" if cell in FORMULAS else cell for cell in IDS]
    assert table["a"] == [*map(str, X[:, 0])]
    assert table["species"] == model.predict(X).tolist()
    assert "leading apostrophe" in result.err


def test_parquet_has_text_exactly_and_numbers_as_numbers(run, model):
    run("predict m new.csv --keep 1 --probability --scores --output out.parquet")
    table = pq.read_table("out.parquet").to_pydict()
    assert (table.pop("Order ID"), table.pop("species")) == (IDS, model.predict(X).tolist())
    assert list(table) == [*model.classes_, *(f"score_{name}" for name in model.classes_)]
    expected = np.hstack([model.predict_proba(X), model.decision_function(X)])
    np.testing.assert_allclose(np.transpose([*table.values()]), expected, atol=1e-5)


def test_kept_columns_of_other_formats_keep_their_values(run):
    kept = {"id": 2**62 + np.arange(150), "tags": [["a", "b"]] * 150, "e": [[0.5, 1.0]] * 150}
    pq.write_table(pa.table(kept | dict(zip("abcd", X.T, strict=True))), "new.parquet")
    run("predict m new.parquet --keep id --keep tags --keep e --output out.parquet")
    assert pq.read_table("out.parquet", columns=[*kept]).to_pydict() == pa.table(kept).to_pydict()
    assert run("predict m new.parquet --keep id --keep e").lines[2] == f'{2**62 + 1},"[0.5, 1.0]",setosa'
    Path("new.jsonl").write_text(
        '{"id": 1.50, "n": 123456789012345678901234, "a": 5, "b": 3, "c": 1, "d": 0}'
    )
    assert run("predict m new.jsonl --keep id --keep n").lines[1] == "1.50,123456789012345678901234,setosa"
    with pd.ExcelWriter("new.xlsx") as book:
        pd.DataFrame({"about": ["this"]}).to_excel(book, sheet_name="About")
        pd.DataFrame([[1001, "007", 5, 3, 1, 0]], columns=["id", "zip", *"abcd"]).to_excel(
            book, sheet_name="New"
        )
    assert run("predict m new.xlsx --sheet new --keep id --keep zip").lines[1] == "1001,007,setosa"


def test_control_characters_start_no_row_and_reach_no_terminal(run, monkeypatch):
    cells = ["a\r@SUM(A1)", "\x1b[31mred\x9b"]
    pq.write_table(pa.table({"who\x07": cells} | dict(zip("abcd", X[:2].T, strict=True))), "new.parquet")
    run("predict m new.parquet --keep 1 --output out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)] == ["who\x07", *cells]
    terminal = io.BytesIO()
    terminal.isatty = lambda: True
    write_delimited(terminal, ["who\x07"], [[cells]], ",")
    assert terminal.getvalue().decode().split() == [r"who\x07", r"a\r@SUM(A1)", r"\x1b[31mred\x9b"]


def test_the_schema_is_overridden_by_flags_and_shown(run):
    write_table("t.csv", ["zip", "day", "mass", "y"], [1, 2], ["01/02/2024"] * 2, ["5 kg", "lost"], "ab")
    flags = "--schema zip=category --schema day=date --schema day:order=dmy --schema mass:gaps=lost"
    run(f"train t.csv --model s --folds 0 --test t.csv {flags}")
    zip_, day, mass, y = run("inspect s --json").json()["schema"]
    assert (zip_["role"], day["order"], mass["unit"], mass["gaps"]) == ("category", "dmy", "kg", ["lost"])
    assert y["label"]
    assert 'mass    number    unit "kg"; gaps "lost"' in run("inspect s").lines
    assert "--schema takes COLUMN=ROLE" in run("predict s t.csv --schema zip", fails=True).err


def test_several_labels_of_a_table_are_predicted_by_name(run):
    head = "@relation 'r: -C 2'\n@attribute big {0,1}\n@attribute small {0,1}\n@attribute x real\n@data\n"
    Path("t.arff").write_text(head + "1,0,9\n0,1,1\n" * 10)
    run("train t.arff --model s")
    assert run("predict s t.arff").lines[:2] == ["big", "small"]
    assert run("evaluate s t.arff --json").json()["test_accuracy"] == 1


def test_the_true_label_can_be_kept_beside_the_prediction(run):
    assert run("predict m iris.csv --keep species").lines[0] == "species,predicted_species"


@pytest.mark.parametrize(
    ("flags", "header"),
    [
        ("--learner one-class --label species", "label,score"),
        ("--learner linear-svc", "species,score_setosa,score_versicolor,score_virginica"),
        (
            "--set decision_function_shape=ovo",
            "species,score_setosa_vs_versicolor,score_setosa_vs_virginica,",
        ),
    ],
)
def test_scores_are_the_decision_function(run, flags, header):
    run(f"train iris.csv --model s --folds 0 {flags}")
    first, *rows = run("predict s iris.csv --scores").lines
    assert first.startswith(header)
    scores = np.array([row.split(",")[1:] for row in rows], float).squeeze()
    np.testing.assert_allclose(scores, widemargin.load("s").decision_function(X), atol=1e-5)


def test_predictions_are_written_before_the_input_has_ended(run, monkeypatch):
    dump_svmlight_file(X, y, "rows", zero_based=False)
    run("train rows --model s --folds 0")
    for model, file in (("m", "iris.csv"), ("s", "rows")):
        expected = run(f"predict {model} {file}").lines
        content = Path(file).read_bytes() + b"damaged\n" * 2
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        result = run(f"predict {model} -", fails=True)
        assert f"line {151 + (model == 'm')}:" in result.err
        assert 80 < len(result.lines) < 150
        assert result.lines == expected[: len(result.lines)]


def test_a_late_fault_leaves_an_earlier_output_whole(run):
    Path("bad.csv").write_text(Path("iris.csv").read_text() + "1,2,x,4,setosa\n")
    for output in ("out.csv", "out.parquet"):
        Path(output).write_text("earlier")
        assert 'line 152, column "c"' in run(f"predict m bad.csv --keep a --output {output}", fails=True).err
        assert Path(output).read_text() == "earlier"


def test_lists_of_labels_are_joined_by_commas():
    from widemargin.cli.answers import Answers
    from widemargin.io import Preprocessor

    step = Preprocessor(layout={"format": "libsvm", "label_set": [1, 3, 8]}).fit(X)
    assert Answers(step, False, False, None, True)._labels(np.array([[1, 0, 1], [0, 0, 0]])) == ["1,8", ""]


def test_free_text_is_learnt_from(run):
    rng = np.random.default_rng(0)
    topics = rng.choice(["card", "loan"], 60)
    write_table(
        "t.csv", ["topic", "note"], topics, [f"about my {topic}, case {i}" for i, topic in enumerate(topics)]
    )
    report = run("train t.csv --label topic --learner linear-svc --model s --json").json()
    assert (report["cv_error"], list(report["terms"])) == (0, ["note"])
    assert "note:card" in run("inspect s --json").json()["weights"]
    Path("n.csv").write_text('note\n"Hello, where is my LOAN?"\nI lost the card\n')
    assert run("predict s n.csv").lines == ["loan", "card"]
    run("export s s.model --format libsvm", fails=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m new.csv --keep name", 'no column "name"'),
        ("predict m new.csv --keep a --output out.xlsx", "can be .csv, .tsv or .parquet"),
        ("train iris.csv --label species --label=a", "--label is given 2 times"),
        ("evaluate m iris.csv --label species --label a", "--label is given 2 times"),
        ("train iris.csv --sheet 2", "not a workbook"),
    ],
)
def test_a_mistake_is_named(run, command, message):
    assert message in run(command, fails=True).err
