"""``widemargin explain``, against Shapley values by definition and against ``predict``."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import explained_scores, shapley_values
from sklearn.datasets import dump_svmlight_file, load_iris

import widemargin

X, Y = load_iris(return_X_y=True)
X, Y = X[::5], Y[::5]
SPECIES = np.array(["setosa", "versicolor", "virginica"])[Y]
NAMES = ["a", "b", "score", "=d"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X, columns=NAMES).assign(species=SPECIES)
    table.to_csv("iris.csv", index=False)
    table[NAMES[::-1]][-1:].to_csv("one.csv", index=False)
    run("train iris.csv --learner svc --folds 0 --model iris.wm")


def by_definition():
    prepare, learner = widemargin.load("iris.wm")
    points = prepare.transform(X)
    return shapley_values(partial(explained_scores, learner), points, points)


def test_the_summary_and_the_file_are_of_each_rows_predicted_class(run):
    pytest.importorskip("matplotlib")
    report = run("explain iris.wm iris.csv --output values.csv --plot summary.png --json").json()
    predicted, written = run("predict iris.wm iris.csv").lines, pd.read_csv("values.csv")
    expected = by_definition()[np.arange(30), :, np.searchsorted(np.unique(SPECIES), predicted)]
    assert list(written) == ["row", "class", "explained_score", "base_value", *NAMES[:3], "'=d"]
    assert (list(written["row"]), list(written["class"])) == (list(range(1, 31)), predicted)
    assert_allclose(written.iloc[:, 4:], expected, atol=1e-9)
    assert_allclose(written.iloc[:, 3:].sum(axis=1), written["explained_score"])
    sizes = abs(expected).mean(axis=0)
    assert [entry["column"] for entry in report["columns"]] == [NAMES[j] for j in np.argsort(-sizes)]
    assert_allclose([entry["mean_size"] for entry in report["columns"]], np.sort(sizes)[::-1])
    assert Path("summary.png").read_bytes().startswith(b"\x89PNG")


def test_one_row_of_another_file_for_a_chosen_class(run):
    pytest.importorskip("matplotlib")
    command = "explain iris.wm one.csv --background iris.csv --row 1 --class setosa"
    report, expected = run(f"{command} --json --output row.parquet").json(), by_definition()[-1, :, 0]
    found = {entry["column"]: (entry["cell"], entry["value"]) for entry in report["columns"]}
    assert_allclose([found[name] for name in NAMES], np.c_[X[-1], expected], atol=1e-9)
    assert_allclose(pd.read_parquet("row.parquet")[NAMES], [expected], atol=1e-9)
    assert set(report["training_rows"]) <= set(widemargin.load("iris.wm")[-1].support_ + 1)
    lines, top = run(f"{command} --plot row.svg").lines, abs(expected).argmax()
    assert f'the score for "setosa" is {report["score"]:.6g}' in lines[1]
    assert lines[6].split() == [NAMES[top], f"{X[-1, top]:g}", f"{expected[top]:+.4g}"]
    assert 'score for "setosa"' in Path("row.svg").read_text("utf-8")


def test_dates_categories_and_gaps_are_shown_as_such(run):
    days = pd.date_range("2024-01-01", periods=30)
    table = pd.DataFrame({"day": days, "kind": SPECIES, "size": np.r_[np.nan, X[1:, 0]], "y": X[:, 2]})
    table.to_csv("mixed.csv", index=False)
    run("train mixed.csv --learner svr --folds 0 --model mixed.wm")
    report = run("explain mixed.wm mixed.csv --row 1 --json").json()
    assert report["score"] == pytest.approx(float(run("predict mixed.wm mixed.csv").lines[0]))
    cells = dict(line.split()[:2] for line in run("explain mixed.wm mixed.csv --row 1").lines[-3:])
    assert cells == {"day": "2024-01-01", "kind": "setosa", "size": "(empty)"}


def test_sparse_features_that_training_never_saw_count_as_they_do_in_predict(run):
    dump_svmlight_file(X[:, :3], Y > 0, "train", zero_based=False)
    dump_svmlight_file(X, Y > 0, "wider", zero_based=False)
    run("train train --folds 0 --model sparse.wm")
    report = run("explain sparse.wm wider --background train --row 30 --json").json()
    assert report["score"] == pytest.approx(
        float(run("predict sparse.wm wider --scores").lines[-1].split(",")[1])
    )
    assert {entry["column"] for entry in report["columns"]} == {"1", "2", "3", "unseen 1"}


def test_a_row_of_several_labels_needs_one_to_be_chosen(run):
    Path("tags").write_text("3,7 1:1\n3 2:1\n7,9 1:2 2:1\n9 1:-1\n" * 3)
    run("train tags --folds 0 --model tags.wm")
    assert 'with --class: "3", "7", "9"' in run("explain tags.wm tags", fails=True).err
    report = run("explain tags.wm tags --class 7 --row 1 --json").json()
    assert report["score"] == pytest.approx(widemargin.load("tags.wm").decision_function([[1, 0]])[0, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("iris.csv --row 31", "There is no row 31: iris.csv has 30 rows."),
        ("one.csv", "--background FILE"),
        ("iris.csv --class rose", 'no output "rose". Choose from "setosa"'),
        ("iris.csv --output values.xlsx", ".csv, .tsv or .parquet"),
        ("one.csv --background iris.csv --output iris.csv", "would overwrite"),
        ("iris.csv --plot picture.txt", "must end in one of"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    assert message in run(f"explain iris.wm {arguments}", fails=True).err
