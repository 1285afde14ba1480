"""``liblinear-train`` and ``liblinear-predict``, against LIBLINEAR's programs and its library.

The programs of Debian's release lack ``-R`` and ``-s 21``, so the library of release 2.50 trains.
"""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs import X, Y, assert_alike, same_folds, summary, text, theirs, write

CLASSIFIERS, REGRESSORS = range(8), (11, 12, 13)


@pytest.fixture(autouse=True)
def _classes_in_their_own_directions(files):
    """On one line, the middle classes would have the optimum ``w = 0``, where rounding decides all."""
    points = X + 3 * np.eye(4)[np.arange(120) % 4]
    write("train", Y[:80], points[:80])
    write("test", Y[80:], np.column_stack([points[80:], X[80:, 0] > 1]))


@pytest.fixture
def library():
    return pytest.importorskip("liblinear.liblinearutil")


@pytest.fixture
def trained_by_library(library, capfd):
    """Trains, saves the model as ``theirs``, and gives what was printed."""

    def train(flags, data):
        # Its dual solvers shuffle by C's rand() and stop at 300 sweeps, so earlier tests would change it.
        ctypes.CDLL(None).srand(1)
        library.save_model("theirs", library.train(*library.svm_read_problem(data), flags))
        return capfd.readouterr().out

    return train


@pytest.mark.parametrize(
    ("flags", "data"),
    [
        *((f"-s {s} -c 0.3", data) for s in CLASSIFIERS for data in ("binary", "train")),
        *((f"-s {s} -c 0.2 -B 2 -w7 3 -w-2 0.5 -w7 0.5", "train") for s in CLASSIFIERS),
        *((f"-s {s} -c 0.2 -B 1 -w-1 3", "binary") for s in CLASSIFIERS),
        *((f"-s {s} -c 0.5 -B 1 -R", "train") for s in (0, 2, 5, 6, 11)),
        *((f"-s {s} -c 0.1 -p 2 {bias}", "train") for s in REGRESSORS for bias in ("", "-B 3")),
        ("-s 2 -B 0", "binary"),
        ("-s 21 -n 0.91", "train"),
    ],
)
def test_each_solver_finds_liblinear_s_model(ours, trained_by_library, flags, data):
    ours(f"liblinear-train -e 1e-7 {flags} {data} ours")
    trained_by_library(f"-e 1e-9 {flags}", data)
    assert_alike(text("ours"), text("theirs"), 3e-3)


@pytest.mark.parametrize("solver", [1, 3, 4, 5, 6, 7, 12, 13, 21])
def test_the_summary_is_liblinear_s(ours, trained_by_library, solver):
    flags = f"-s {solver} -c 0.03 -n 0.91 -e 1e-8" + " -B 1" * (solver != 21)
    found, expected = ours(f"liblinear-train {flags} train"), trained_by_library(flags, "train")
    # For Crammer and Singer's problem, LIBLINEAR's nSV counts what rounding leaves of some zeros.
    assert_alike(summary(found), summary(expected), 0.1 if solver == 4 else 1e-4)
    assert found.count("optimization finished, #iter = ") == expected.count("optimization finished")


@pytest.mark.parametrize("solver", [0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13])
def test_the_default_tolerance_comes_close_to_the_optimum(ours, solver):
    rough, exact = (
        np.array(re.findall(r"value = (.*)", ours(f"liblinear-train -s {solver} {flag} train")), float)
        for flag in ("", "-e 1e-8")
    )
    assert_allclose(rough, exact, rtol=1.01e-4)


@pytest.mark.parametrize("data", ["binary", "train"])
@pytest.mark.parametrize("flags", ["-s 0 -B 1", "-s 1", "-s 4", "-s 4 -B 0.5", "-s 6", "-s 11 -B 1", "-s 13"])
def test_either_side_predicts_alike_with_either_s_model(ours, flags, data):
    with open("test", "a") as file:
        file.write("1\n7 9:1\n")  # without a bias, every score of these is zero
    ours(f"liblinear-train {flags} {data} ours")
    theirs(f"liblinear-train {flags} {data} theirs")
    for model in "ours", "theirs":
        for option in ["", "-q", "-b 1"][: 3 if flags[3] in "06" else 2]:
            arguments = f"liblinear-predict {option} test {model}"
            assert ours(f"{arguments} a") == theirs(f"{arguments} b")
            assert_alike(text("a"), text("b"), 1e-12)


def test_one_class_models_go_both_ways(ours, library, trained_by_library):
    ours("liblinear-train -s 21 -n 0.91 train ours")
    trained_by_library("-s 21 -n 0.91", "train")
    for model in "ours", "theirs":
        ours(f"liblinear-predict test {model} out")
        expected = library.predict(*library.svm_read_problem("test"), library.load_model(model), "-q")[0]
        assert np.loadtxt("out").tolist() == expected
        assert set(expected) == {-1, 1}


@same_folds
@pytest.mark.parametrize(
    "flags", ["-s 2 -v 5", "-s 0 -B 1 -v 30", "-s 4 -v 100", "-s 11 -v 4", "-s 6 -w7 2 -v 3"]
)
def test_cross_validation_has_liblinear_s_folds(ours, flags):
    command = f"liblinear-train -q -e 1e-7 {flags} train"
    assert_alike(ours(command), theirs(command), 1e-5)
    assert not Path("train.model").exists()


@same_folds
@pytest.mark.parametrize(
    "flags", ["train", "-s 0 -B 1 -v 3 binary", "-s 2 -c 0.01 -w7 3 train", "-s 11 -p 0.11 -v 3 binary"]
)
def test_the_search_tries_liblinear_s_values_and_picks_its_best(ours, flags):
    command = f"liblinear-train -C -e 1e-7 {flags}"
    found, expected = ours(command).splitlines(), theirs(command).splitlines()
    assert found[:2] == expected[:2]
    assert_alike(found[-1], expected[-1], 1e-4)
    # Each side has its own rule for when C has stopped mattering.
    tried = [dict(line.rsplit("=", 1) for line in lines if "log2c" in line) for lines in (found, expected)]
    shared = tried[0].keys() & tried[1].keys()
    assert len(shared) > 0.7 * max(map(len, tried))
    assert_allclose(*([float(scores[trial]) for trial in shared] for scores in tried), rtol=1e-3)
    assert ours(command.replace("-C", "-q -C")).splitlines() == [found[0], found[-1]]
    assert not Path("train.model").exists()


@pytest.mark.parametrize("flags", ["-s 1 -B 1", "-s 4", "-s 6", "-s 13", "-s 21", "-C", "-v 4"])
def test_a_large_file_takes_the_sparse_path_to_the_same_results(ours, monkeypatch, flags):
    outputs = []
    for limit in 1 << 20, 0:
        monkeypatch.setattr("widemargin.io.libsvm.rows._MOST_CELLS_TO_DENSIFY", limit)
        output = ours(f"liblinear-train -q -n 0.91 -e 1e-8 {flags} train")
        outputs.append(output or ours("liblinear-predict test train.model out") + text("out"))
    assert_alike(*outputs, 1e-4)


@pytest.mark.parametrize("flags", ["-s 0 -B 1 -R", "-s 1", "-s 4"])
def test_data_of_one_class(ours, flags):
    write("single", [5] * 4, X[:4])
    ours(f"liblinear-train {flags} single")
    assert ours("liblinear-predict test single.model a") == theirs("liblinear-predict test single.model b")
    assert text("a") == text("b") == "5\n" * 40
    assert "accuracy = 100%" in ours("liblinear-train -C single")


@pytest.mark.parametrize("flags", ["", "-B 1", "-s 6 -B 1 -R", "-s 11", "-s 11 -B 1"])
def test_rows_without_features(ours, flags):
    Path("bare").write_text("2\n1\n1\n")
    ours(f"liblinear-train {flags} bare")
    assert "nr_feature 0\n" in text("bare.model")
    ours("liblinear-predict test bare.model a")
    theirs("liblinear-predict test bare.model b")
    assert text("a") == text("b")
    assert "Best C" in ours("liblinear-train -s 11 -p 0.1 -C bare")


def test_very_large_indices_cost_no_memory_until_a_model_is_written(ours, monkeypatch):
    Path("wide").write_text("1 5:1 2000000000:1\n-1 5:1 1000000000:1\n" * 4)
    assert "100%" in ours("liblinear-train -q -v 4 wide")
    assert "100%" in ours("liblinear-train -q -C wide")
    monkeypatch.setattr("widemargin.native.resources.available_memory", lambda: 1 << 30)
    assert "every index up to 2,000,000,000" in ours("liblinear-train -q wide", status=1)
    ours("liblinear-train -q binary")
    assert "Accuracy = 50%" in ours("liblinear-predict wide binary.model out")


def test_a_file_without_labels_is_predicted_in_silence(ours):
    write("unlabelled", [""] * 40, X[80:] + 1e-9)
    write("labelled", Y[80:], X[80:] + 1e-9)
    ours("liblinear-train -q train")
    assert ours("liblinear-predict unlabelled train.model a") == ""
    theirs("liblinear-predict labelled train.model b")
    assert text("a") == text("b")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("liblinear-train -t 0 train", "Unknown option: -t"),
        ("liblinear-train -s 8 train", '-s takes one of 0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 21, not "8"'),
        ("liblinear-train -c 0 train", "C <= 0"),
        ("liblinear-train -e 0 train", "eps <= 0"),
        ("liblinear-train -s 13 -p -1 train", "p < 0"),
        ("liblinear-train -s 21 -n 2 train", "nu > 1"),
        ("liblinear-train -w7 0 train", "weight <= 0"),
        ("liblinear-train -w7 1e308 -c 10 train", "-c times a weight (-w) overflows"),
        ("liblinear-train -B 1e200 train", "-B takes at most"),
        ("liblinear-train -s 21 -B 1 train", "takes no -B"),
        ("liblinear-train -s 0 -B 2 -R train", "-R needs -B 1"),
        ("liblinear-train -B 1 -R train", "-R goes with -s 0, 2, 5, 6 or 11"),
        ("liblinear-train -s 1 -C train", "-C goes with -s 0, 2 or 11"),
        ("liblinear-train train -C", "-C must come before the files"),
        ("liblinear-train real", "real, line 2: the label 0.5 is not a 32-bit integer"),
        ("liblinear-train train.kernel", "train.kernel, line 1: there is an index 0"),
        ("liblinear-train lists", "lists of labels"),
        ("liblinear-train train train", "would overwrite"),
        ("liblinear-predict -b 1 test model out", "only supported for logistic regression"),
        ("liblinear-predict test model model", "would overwrite"),
        ("liblinear-predict model test out", "test is not a LIBLINEAR model"),
        ("liblinear-predict test binary.model out", "Use widemargin svm-predict"),
        ("svm-predict test model out", "Use widemargin liblinear-predict"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(ours, refusal, command, message):
    ours("liblinear-train -q binary model")
    ours("svm-train -q binary")
    write("real", [1, 0.5], X[:2])
    write("lists", ["1,2", 3], X[:2])
    assert message in refusal(command)
