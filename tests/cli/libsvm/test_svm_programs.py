"""``svm-train``, ``svm-predict`` and ``svm-scale``, against LIBSVM's programs and its library."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs import X, Y, assert_alike, same_folds, summary, text, theirs, write
from threadpoolctl import threadpool_limits


def header(name):
    return text(name).partition("SV\n")[0]


@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize("svm", range(5))
def test_each_type_and_kernel_trains_and_predicts_as_libsvm_does(ours, svm, kernel):
    train, test = ("train.kernel", "test.kernel") if kernel == 4 else ("train", "test")
    flags = f"-s {svm} -t {kernel} -e 1e-7 -n 0.87 -d 2 -c 2 -p 0.3" + " -g 0.01 -r -0.5" * (kernel == 3)
    ours(f"svm-train {flags} {train} ours")
    theirs(f"svm-train {flags} {train} theirs")
    for model in ("ours", "theirs"):
        assert ours(f"svm-predict {test} {model} {model}.a") == theirs(
            f"svm-predict {test} {model} {model}.b"
        )
        assert_alike(text(f"{model}.a"), text(f"{model}.b"), 1e-9)
    assert_alike(text("ours.a"), text("theirs.a"), 1e-3)


@pytest.mark.parametrize(
    "arguments",
    ["train", "binary", "-w7 3 -w-2 0.5 -w7 2 -h 0 -m 1 train", *(f"-s {svm} train" for svm in range(1, 5))],
)
def test_the_summary_and_the_model_are_libsvm_s(ours, arguments):
    found, expected = (
        ours(f"svm-train -e 1e-8 {arguments} ours"),
        theirs(f"svm-train -e 1e-8 {arguments} theirs"),
    )
    assert_alike(summary(found), summary(expected), 1e-4)
    assert_alike(text("ours"), text("theirs"), 1e-3)


@same_folds
@pytest.mark.parametrize("flags", ["-v 5", "-v 30", "-v 100", "-s 2 -v 3", "-s 3 -v 4"])
def test_cross_validation_has_libsvm_s_folds(ours, flags):
    command = f"svm-train -q -e 1e-7 {flags} train"
    assert_alike(ours(command), theirs(command), 1e-5)
    assert not Path("train.model").exists()


@same_folds
@pytest.mark.parametrize("seed", range(3))
def test_cross_validation_decides_tied_votes_as_libsvm_does(ours, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(25, size=200)
    write("many", y, rng.standard_normal((25, 3))[y] + 0.7 * rng.standard_normal((200, 3)))
    for flags in ("-v 5", "-v 12", "-v 7 -s 1 -n 0.1"):
        command = f"svm-train -q -e 1e-7 -c 10 {flags} many"
        assert ours(command) == theirs(command)


@same_folds
def test_the_noise_of_a_regressor_is_libsvm_s(ours):
    ours("svm-train -q -s 3 -b 1 -e 1e-7 train ours")
    theirs("svm-train -q -s 3 -b 1 -e 1e-7 train theirs")
    assert_alike(header("ours"), header("theirs"), 1e-5)
    assert ours("svm-predict -b 1 test ours a") == theirs("svm-predict -b 1 test ours b")


@pytest.mark.parametrize("data", ["train", "binary"])
def test_probabilities_have_libsvm_s_digits(ours, data):
    ours(f"svm-train -q -b 1 {data} ours")
    theirs(f"svm-train -q -b 1 {data} theirs")
    for arguments in ("-b 1 test ours", "-b 1 test theirs", "test ours"):
        assert ours(f"svm-predict {arguments} a") == theirs(f"svm-predict {arguments} b")
        assert text("a") == text("b")


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_probabilities_keep_the_labels_of_tiny_classes(ours, rows):
    y = np.repeat([0, 1, 2], rows)
    write("tiny", y, np.arange(1, len(y) + 1)[:, None] / rows + 2 * y[:, None])
    ours("svm-train -q -b 1 tiny model")
    assert "Accuracy = 100%" in ours("svm-predict -b 1 tiny model out")
    assert "Accuracy = 100%" in theirs("svm-predict -b 1 tiny model out")


def test_one_class_probabilities_are_those_of_the_newer_libsvm(ours):
    libsvm = pytest.importorskip("libsvm.svmutil")
    ours("svm-train -q -s 2 -b 1 -e 1e-8 train ours")
    ours("svm-predict -b 1 test ours out")
    model = libsvm.svm_load_model("ours")
    with threadpool_limits(1, "openmp"):
        labels, _, expected = libsvm.svm_predict(*libsvm.svm_read_problem("test"), model, "-b 1 -q")
        peer = libsvm.svm_train(*libsvm.svm_read_problem("train"), "-q -s 2 -b 1 -e 1e-8")
    assert text("out").startswith("label normal outlier\n")
    assert_allclose(np.loadtxt("out", skiprows=1), np.column_stack([labels, expected]))
    # Points on the boundary fall to either side by rounding, which moves a mark by a point or two.
    assert_allclose(model.prob_density_marks[:10], peer.prob_density_marks[:10], atol=0.25)


@pytest.mark.parametrize("svm", [0, 3])
def test_a_linear_model_far_from_the_origin(ours, svm):
    write("near", Y[:80], X[:80].round(1) + 0.05)
    write("far", Y[:80], X[:80].round(1) + 1000.05)
    for name in ("near", "far"):
        ours(f"svm-train -q -s {svm} -t 0 -e 1e-8 {name}")
        ours(f"svm-predict -q {name} {name}.model {name}.out")
    assert_alike(text("far.out"), text("near.out"), 1e-4)


def test_data_of_one_class(ours):
    write("single", [5] * 4, X[:4])
    ours("svm-train -q single ours")
    theirs("svm-train -q single theirs")
    assert text("ours") == text("theirs")
    assert ours("svm-predict test ours a") == theirs("svm-predict test ours b")
    assert text("a") == "5\n" * 40


def test_the_model_goes_by_default_to_the_current_folder(ours):
    Path("data").mkdir()
    Path("data/train.gz").write_bytes(gzip.compress(Path("train").read_bytes()))
    assert ours("svm-train -q data/train.gz") == ours("svm-train -q train") == ""
    assert text("train.gz.model") == text("train.model")


def test_very_large_indices_cost_no_memory(ours):
    Path("wide").write_text("1 5:1 2000000000:1\n-1 5:1 1000000000:1\n")
    ours("svm-train -q -g 1 wide")
    assert "100% (2/2)" in ours("svm-predict wide wide.model out")
    assert ours("svm-scale -l 0 wide") == "1 2000000000:1 \n-1 1000000000:1 \n"


def test_the_published_iris_output(ours, public_data):
    for name in ("iris.svmdata", "iris.svmmodel"):
        shutil.copy(public_data / "models" / name, name)
    ours("svm-predict -b 1 iris.svmdata iris.svmmodel out")
    assert text("out") == text(public_data / "models" / "iris.out")


@pytest.mark.parametrize("flags", ["", "-l 0", "-l -3 -u 0.25 -y 0 1"])
def test_scaling_is_libsvm_s_to_the_byte(ours, flags):
    write("train", Y[:80], np.column_stack([X[:80, :2], np.ones(80), abs(X[:80, 3])]))
    assert ours(f"svm-scale {flags} -s ours train") == theirs(f"svm-scale {flags} -s theirs train")
    assert text("ours") == text("theirs")
    for arguments in ("-r theirs test", "-y -1 2 -r theirs test"):
        assert ours(f"svm-scale {arguments}") == theirs(f"svm-scale {arguments}")


def test_index_zero_is_scaled_like_any_other(ours):
    Path("zero").write_text("1 0:4\n2 0:1\n3\n")
    scaled = "1 0:1 \n2 0:-0.5 \n3 0:-1 \n"
    assert ours("svm-scale -s ranges zero") == ours("svm-scale -r ranges zero") == scaled


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("svm-train -x 1 train", "Unknown option: -x"),
        ("svm-train -c", "-c lacks its value"),
        ("svm-train -c ten train", '-c takes a finite number, not "ten"'),
        ("svm-train -s 5 train", "-s takes a whole number from 0 to 4"),
        ("svm-train -v 1 train", "-v takes a whole number from 2 up"),
        ("svm-train -c 0 train", "C <= 0"),
        ("svm-train -wa 2 train", "-wa must end in a class's label"),
        ("svm-train train -v 5", "-v must come before the files"),
        ("svm-train -t 4 train", "train, line 1: with -t 4"),
        ("svm-train real", "real, line 2: the label 0.5 is not"),
        ("svm-train -s 1 -n 1 uneven", "infeasible"),
        ("svm-train absent", "absent: No such file"),
        ("svm-train train train", "would overwrite"),
        ("svm-train train absent/model", "no folder absent"),
        ("svm-predict test model absent/out", "no folder absent"),
        ("svm-predict test model", "test_file model_file output_file"),
        ("svm-predict test model model", "would overwrite"),
        ("svm-predict model test out", "test is not a LIBSVM model"),
        ("svm-predict -b 1 test model out", "does not support probability"),
        ("svm-scale -l 1 train", "inconsistent lower/upper"),
        ("svm-scale -r a -s b train", "simultaneously"),
        ("svm-scale -s train train", "would overwrite"),
        ("svm-scale -r test train", "test is not a range file"),
        ("svm-scale -r ranges train", "ranges, line 3: expected the numbers index, min, max"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(ours, refusal, command, message):
    ours("svm-train -q binary model")
    write("real", [1, 0.5], X[:2])
    write("uneven", [1, 1, 1, 2], X[:4])
    Path("ranges").write_text("x\n-1 1\n1 0\n")
    assert message in refusal(command)


@pytest.mark.parametrize("flags", ["", "-t 0", "-s 3", "-b 1"])
def test_a_large_file_takes_the_sparse_path_to_the_same_results(ours, monkeypatch, flags):
    outputs = []
    for limit in 1 << 20, 0:
        monkeypatch.setattr("widemargin.io.libsvm.rows._MOST_CELLS_TO_DENSIFY", limit)
        monkeypatch.setattr("widemargin.io.libsvm.model._MOST_DENSE_COEFFICIENTS", limit)
        ours(f"svm-train -q -e 1e-8 {flags} train")
        outputs.append(ours("svm-predict test train.model out") + text("out") + text("train.model"))
    assert_alike(*outputs, 1e-6)


def test_nu_regression_finds_the_constant_where_its_tube_closes(ours):
    write("flat", np.full(80, 3.0), X[:80])
    output = ours("svm-train -s 4 -t 0 -c 1e9 -e 1e-6 flat model")
    assert "epsilon = 0.000000\nobj = 0.000000, rho = -3.000000\nnSV = 0," in output
