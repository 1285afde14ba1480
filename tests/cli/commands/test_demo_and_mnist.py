import gzip
import json
import socket
import struct
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from widemargin.cli import main
from widemargin.cli.commands import digits

DIGITS = load_digits()


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return stopped.value.code, *capsys.readouterr()


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


@pytest.fixture
def plain_learners():
    """The demo shows what a user's table gets."""


@pytest.fixture
def folder(tmp_path):
    for part, rows in (("train", slice(400)), ("t10k", slice(400, 600))):
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", DIGITS.images[rows] * 15)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", DIGITS.target[rows])
    return tmp_path


@pytest.mark.slow
def test_demo_prints_error_support_vectors_gap_and_time(capsys):
    code, out, _ = run(capsys, "demo")
    assert code == 0
    for heading in ("Method", "Test", "Test error", "Support vectors", "Duality gap", "Fit time"):
        assert f"\n{heading}  " in out


def test_demo_has_libsvms_error(capsys):
    result = json.loads(run(capsys, "demo", "--json")[1])
    X, X_test, y, y_test = train_test_split(
        DIGITS.data, DIGITS.target, stratify=DIGITS.target, random_state=0
    )
    assert result["test_error"] == pytest.approx(1 - svm.SVC(C=10).fit(X, y).score(X_test, y_test))
    assert result["converged"]
    assert 0 <= result["gap"] <= 5e-3 * result["objective"]


def test_the_raw_recipe_has_libsvms_error(capsys, folder):
    result = json.loads(run(capsys, "mnist", folder, "--recipe", "raw", "--json")[1])
    X, y = DIGITS.data / 16, DIGITS.target
    reference = svm.SVC(C=10, gamma=0.02).fit(X[:400], y[:400])
    assert result["test_error"] == pytest.approx(1 - reference.score(X[400:600], y[400:600]))


@pytest.mark.parametrize(("flags", "recipe"), [((), "deskew"), (("--recipe", "best"), "best")])
@pytest.mark.slow
def test_a_recipe_learns_and_prints_one_object(capsys, folder, flags, recipe):
    code, out, err = run(capsys, "mnist", folder, *flags, "--json", "--plot-errors", folder / "wrong.png")
    result = json.loads(out)
    assert (code, err, result["recipe"], result["rows"], result["test_rows"]) == (0, "", recipe, 400, 200)
    assert result["test_error"] < 0.2
    assert result["fit_seconds"] > 0
    assert (folder / "wrong.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("predicted", "captions"), [([0, 7, 2, 8], ["1 → 7", "3 → 8"]), ([0, 1, 2, 3], [])])
def test_the_picture_shows_just_the_wrong_digits(predicted, captions):
    ax = Figure().subplots()
    digits._draw_errors(ax, DIGITS.images[:4], np.arange(4), np.array(predicted))
    assert [text.get_text() for text in ax.texts] == captions
    for image, caption in zip(ax.images, captions, strict=True):
        np.testing.assert_array_equal(image.get_array(), DIGITS.images[int(caption[0])])


def test_without_a_folder_it_fetches_from_openml(capsys, monkeypatch):
    images = np.pad(np.kron(DIGITS.images[:300], np.full((3, 3), 15)), ((0, 0), (2, 2), (2, 2)))
    found = SimpleNamespace(
        data=images.reshape(300, 784), target=DIGITS.target[:300].astype(str).astype(object)
    )
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda name, **_: {"mnist_784": found}[name])
    monkeypatch.setattr(digits, "_TRAINING_ROWS", 250)
    result = json.loads(run(capsys, "mnist", "--json")[1])
    assert (result["rows"], result["test_rows"]) == (250, 50)
    assert result["test_error"] < 0.2


def test_a_failed_fetch_says_what_to_do(capsys, monkeypatch):
    def offline(*_, **__):
        raise URLError("no route to host")

    monkeypatch.setattr("sklearn.datasets.fetch_openml", offline)
    code, out, err = run(capsys, "mnist")
    assert (code, out) == (1, "")
    assert "no route to host" in err
    assert "widemargin mnist FOLDER" in err
    assert socket.getdefaulttimeout() is None


def test_mistakes_are_refused_before_the_fit(capsys, folder):
    assert "must end in one of" in run(capsys, "mnist", folder, "--plot-errors", "wrong.txt")[2]
    assert "No such file" in run(capsys, "mnist", folder / "absent")[2]
    write_idx(folder / "t10k-images-idx3-ubyte.gz", np.zeros((200, 4, 16)))
    code, out, err = run(capsys, "mnist", folder)
    assert (code, out) == (1, "")
    assert "(8, 8) and the test images (4, 16)" in err
