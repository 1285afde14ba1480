"""`load` and `save_liblinear`, against LIBLINEAR's library."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import X, Y, text, write
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, Normalizer, StandardScaler

import widemargin as wm
from widemargin.cli import main
from widemargin.io import Preprocessor, read_data, save_liblinear, save_libsvm

library = pytest.importorskip("liblinear.liblinearutil")
# Without a bias, every score of the last row is zero.
QUERIES = np.vstack([X[80:], np.zeros(4)])
LABELS = {"many": Y, "first is least": np.where(Y == 7, 3, 5), "first is greatest": np.where(Y == 7, 5, 3)}
MODEL = "solver_type L2R_LR\nnr_class 3\nlabel 5 1 3\nnr_feature 2\nbias 2\nw\n1 2 3 \n4 5 6 \n7 8 9 \n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predicted(name, flags=""):
    """LIBLINEAR's predictions, and its scores or probabilities."""
    labels, _, values = library.predict([], QUERIES, library.load_model(name), f"-q {flags}")
    return np.array(labels), np.array(values)


def command(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert not stop.value.code


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "flags", [*(f"-s {s}" for s in (0, 1, 4, 5, 6, 12, 21)), *(f"-s {s} -B 2" for s in (3, 4, 7, 11, 13))]
)
def test_a_loaded_model_predicts_as_liblinear_does_in_every_form(flags, labels):
    library.save_model("theirs", library.train(LABELS[labels][:80], X[:80], f"-q -n 0.9 {flags}"))
    loaded, expected = wm.load("theirs"), predicted("theirs")[0]
    wm.save(loaded, "ours")
    save_libsvm(loaded, "libsvm", labels_only=True)
    save_liblinear(loaded, "again")
    assert_allclose(predicted("again")[0], expected, atol=1e-12)
    assert text("again").split()[1] == text("theirs").split()[1]
    for model in loaded, wm.load("ours"), wm.load("libsvm"), pickle.loads(pickle.dumps(loaded)):
        for rows in QUERIES, sparse.csr_array(QUERIES), np.column_stack([QUERIES, QUERIES]):
            assert_allclose(model.predict(rows), expected, atol=1e-12)
    if hasattr(loaded, "predict_proba"):
        order = np.argsort(loaded.label_order_)
        assert_allclose(wm.load("ours").predict_proba(QUERIES), predicted("theirs", "-b 1")[1][:, order])


def test_a_loaded_model_has_scikit_learn_s_attributes():
    Path("model.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + MODEL.replace("\n", "\r\n").encode()))
    model = wm.load("model.gz")
    assert isinstance(model, wm.LogisticClassifier)
    assert model.classes_.tolist() == [1, 3, 5]
    assert (model.coef_.tolist(), model.intercept_.tolist()) == ([[2, 5], [3, 6], [1, 4]], [16, 18, 14])
    assert model.decision_function(sparse.csr_array([[1.0]])).tolist() == [[18, 21, 15]]
    Path("data").write_text("3 1:1 7:1\n")
    assert read_data("data", model=model).X.toarray().tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="X has 1 features"):
        model.predict([[1.0]])
    fresh = wm.LogisticClassifier().fit(X, Y)
    for refitted in clone(model).fit(X, Y), model.fit(X, Y):
        assert_array_equal(refitted.predict_proba(X), fresh.predict_proba(X))


@pytest.mark.parametrize("labels", ["many", "first is least"])
@pytest.mark.parametrize(
    "model",
    [
        wm.LinearSVC(),
        wm.LinearSVC(fit_intercept=False, loss="hinge"),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.LinearSVC(penalty="l1"),
        wm.LinearSVR(),
        wm.SGDSVC(),
        wm.LinearSVCCV(Cs=[0.1], cv=2),
        wm.LeastSquaresClassifier(),
        wm.SVC(kernel="linear", multi_class="ovr"),
        wm.NuSVR(kernel="linear"),
        make_pipeline(MaxAbsScaler(), wm.OneClassSVM(kernel="linear", nu=0.9)),
        make_pipeline(Preprocessor(), MaxAbsScaler(), wm.LinearSVC()),
        make_pipeline(StandardScaler(), wm.LinearSVR()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_liblinear_predicts_as_the_exported_model_does(model, labels):
    model = clone(model).fit(X[:80], LABELS[labels][:80])
    save_liblinear(model, "model")
    for found in predicted("model")[0], wm.load("model").predict(QUERIES):
        assert_allclose(found, model.predict(QUERIES), atol=1e-9 * is_regressor(model))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.LogisticClassifier(), Y % 2),
        (wm.LogisticClassifier(C=100), Y),
        (make_pipeline(StandardScaler(), wm.LogisticClassifier(class_weight={7: 0})), Y),
        (wm.LinearSVC(probability=True, class_weight="balanced"), Y == 7),
        (wm.SVC(kernel="linear", probability=True, random_state=0), Y == 4),
    ],
    ids=["logistic", "softmax", "class without weight", "sigmoid", "sigmoid of a kernel model"],
)
def test_probabilities_survive(model, y):
    save_liblinear(model.fit(X, y), "model")
    (labels, chances), listed = predicted("model", "-b 1"), library.load_model("model").get_labels()
    assert_array_equal(labels, model.predict(QUERIES))
    assert_allclose(chances, model.predict_proba(QUERIES)[:, model.classes_.searchsorted(listed)], atol=1e-10)


@pytest.mark.parametrize("weights", [{7: 0}, {7: 0, 4: 0}])
def test_a_class_without_weight_is_left_out(weights):
    model = wm.LinearSVC(class_weight=weights).fit(X, Y).sparsify()
    save_liblinear(model, "model")
    assert_array_equal(predicted("model")[0], model.predict(QUERIES))


def test_the_commands_export_and_use_a_model(capsys):
    write("train", Y[:80], X[:80])
    write("test", Y[80:], X[80:])
    command("train train --learner linear-svc --scale --folds 0 --model ours")
    command("export ours exported --format liblinear")
    assert_array_equal(predicted("exported")[0], wm.load("ours").predict(QUERIES))
    capsys.readouterr()
    command("predict exported test")
    assert capsys.readouterr().out.split()[-40:] == [f"{label:g}" for label in predicted("exported")[0][:40]]
    for line in "evaluate exported test", "inspect exported":
        command(line)


def test_indices_from_zero_are_refused():
    model = make_pipeline(Preprocessor(layout={"format": "libsvm", "first_index": 0}), wm.LinearSVC())
    with pytest.raises(ValueError, match="Add 1 to each index"):
        save_liblinear(model.fit(X, Y), "model")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (wm.SVC(), Y % 2, "kernel is Gaussian"),
        (wm.SVC(kernel="linear"), Y, "votes in pairs"),
        (wm.LinearSVC(), X > 0, "LIBLINEAR gives a row one label"),
        (wm.SVR(kernel="linear"), X, "has one target"),
        (wm.LinearSVC(), Y.astype(str), "LIBLINEAR's labels are whole numbers"),
        (make_pipeline(Normalizer(), wm.LinearSVC()), Y, "cannot hold the step Normalizer"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        save_liblinear(model.fit(X, y), "model")
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("L2R_LR", "L3R", "line 1: solver_type is 'L3R', not one of"),
        ("L2R_LR", "L2R_L2LOSS_SVR", "line 2: nr_class must be 2"),
        ("5 1 3", "5 1", "line 3: label has 2 values, not 3"),
        ("5 1 3", "5 1 5", "line 3: label names a class twice"),
        ("nr_feature 2", "nr_feature 2000000000", "call for 2000000001 lines of weights, but 3 follow"),
        ("bias 2", "bias -1", "call for 2 lines of weights, but 3 follow"),
        ("bias 2", "bias 1e308", "line 5: bias times its weight overflows"),
        ("bias 2\n", "", "not a whole LIBLINEAR model: it has no bias line"),
        ("w\n", "", "line 6: '1' is unknown"),
        ("4 5 6", "4 -nan 6", 'line 8: "-nan" is not a finite weight'),
        ("4 5 6", "4 5", "line 8: the line has too few weights"),
        ("4 5 6", "4 5 6 0", 'line 8: "0" is a weight too many'),
        ("4 5 6", "4 5 6 1:1", "line 8: a LIBLINEAR model has only weights"),
        ("9 \n", "9", "seems truncated"),
    ],
)
def test_a_faulty_model_is_refused_with_its_line(old, new, message):
    Path("model").write_text(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=message):
        wm.load("model")
