"""LIBSVM's multi-label lines."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, make_multilabel_classification
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import widemargin
from widemargin.cli import main
from widemargin.io import Preprocessor, read_data

LABELS = [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]]
POINTS = [[0, 0.5], [1, 0], [2, 3], [0, 0]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **options):
    Path("data").write_bytes(text)
    return read_data("data", **options)


@pytest.mark.parametrize(
    "text",
    [
        b"1,30 2:0.5\n 1:1\n4 1:2 2:3\n30,4,1\n",
        b"\xef\xbb\xbf1,30 2:0.5\r\n1:1\r\n4 1:2 2:3\r\n1,4,30 ",
        b"# 3 labels\r1, 30\t2:0.5\r\r\t1:1\r4, qid:1 1:2 2:3 # note\r+1,4.0,30,30,\r",
    ],
)
def test_lists_of_labels_become_an_indicator_matrix(text):
    data = read(text)
    assert (data.y.tolist(), data.X.toarray().tolist()) == (LABELS, POINTS)
    assert data.layout["label_set"] == [1, 4, 30]
    assert read(text, labelled=False).y is None


def test_what_scikit_learn_writes_is_read():
    X, Y = make_multilabel_classification(200, 8, n_classes=12, random_state=0)
    assert not Y.any(axis=1).all()
    dump_svmlight_file(X, Y, "data", multilabel=True)
    data = read_data("data")
    assert_array_equal(data.y, Y)
    assert_array_equal(data.X.toarray(), X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"1,2 1:1\n1.5,2 1:1\n", 'line 2: the labels "1.5,2" are not whole numbers'),
        (b"1,2 1:1\n0.5 1:1\n", 'line 2: the labels "0.5" are not whole numbers'),
        (b"1,2 1:1\n1,,2 1:1\n", 'line 2: the labels "1,,2" are not'),
        (b"1,2 1:1\n1,a 1:1\n", 'line 2: the labels "1,a" are not'),
        (b"1,2 1:1\n1,3e10 1:1\n", 'line 2: the labels "1,3e10" are not'),
        (b"7,5 1:1\n3,05 1:1\n", 'line 2: the labels "3,05" are not'),
        (b"1,2 1:1\n1 2 1:1\n", 'line 2: "2" is not of the form index:value'),
        (b"1,2 1:1\n1 2:1 1:1\n", "line 2: .* Indices must ascend"),
    ],
)
def test_a_faulty_list_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text, format="libsvm")


def test_a_test_file_gets_the_columns_of_the_training_labels():
    data = read(b"1,30 2:0.5\n4 1:2\n")
    model = make_pipeline(Preprocessor(layout=data.layout)).fit(data.X)
    found = read(b"30 1:1\n7 1:1\n 2:1\n", model=model)
    assert found.y.tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert found.notes == ["Left out 1 label that training never saw."]
    assert read(b"1:1\n", model=model).y is None


def test_a_model_of_one_label_a_row_refuses_lists():
    model = Preprocessor().fit(np.eye(2))
    with pytest.raises(ValueError, match=r"line 2: .* lists of labels"):
        read(b"1 1:1\n1,2 1:1\n", model=model)


def test_a_table_with_times_is_still_a_table():
    assert read(b"1,2 10:30,a\n3,4 11:30,b\n", header=False).layout["format"] == "table"


@pytest.mark.parametrize("fitted_in_python", [False, True])
def test_the_commands_train_predict_and_evaluate(capsys, fitted_in_python):
    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        assert not stop.value.code
        return capsys.readouterr().out

    X, Y = make_multilabel_classification(400, 8, random_state=0)
    X /= 10
    # In the files that train reads, the labels are 0, 2, 4, 6 and 8.
    step = 1 if fitted_in_python else 2
    spread = np.kron(Y, np.eye(step, dtype=int)[0])
    for name, rows in ("train", slice(300)), ("test", slice(300, None)):
        dump_svmlight_file(X[rows], spread[rows], name, multilabel=True, zero_based=False)
    if fitted_in_python:
        widemargin.save(widemargin.LinearSVC().fit(X[:300], Y[:300]), "model")
    else:
        run("train train --model model")
    expected = OneVsRestClassifier(LinearSVC(tol=1e-8)).fit(X[:300], Y[:300]).predict(X[300:])
    lines = [",".join(map(str, step * row.nonzero()[0])) for row in expected]
    assert run("predict model test").splitlines() == lines
    report = json.loads(run("evaluate model test --json"))
    assert report["test_f1_micro"] == pytest.approx(f1_score(Y[300:], expected, average="micro"))
    assert json.loads(run("inspect model --json"))["classes"] == list(range(0, 5 * step, step))
