"""scikit-learn's estimators in a model file, from this version of it and from others."""

import hashlib
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn import preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.cli import main
from widemargin.io.model_file import classes

from .pipeline_cases import CASES, FRAME, TEXTS, X, Y, results

pytestmark = pytest.mark.filterwarnings("ignore:Label 2 is present")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


def save_case(name, path):
    model, points, y = CASES[name]()
    wm.save(model.fit(points, y), path)
    return model, points, y


def rewrite(path, old, new):
    body = path.read_bytes()[:-32]
    assert old.encode() in body
    body = body.replace(old.encode(), new.encode())
    path.write_bytes(body + hashlib.sha256(body).digest())


@pytest.mark.parametrize("name", CASES)
def test_a_model_comes_back_bit_for_bit(path, name):
    model, points, y = save_case(name, path)
    loaded = wm.load(path)
    np.testing.assert_equal(results(loaded, points), results(model, points))
    if hasattr(model, "score"):
        assert loaded.score(points, y) == model.score(points, y)


def test_a_pipeline_keeps_its_names_and_can_be_fitted_again(path):
    model, points, y = save_case("frames", path)
    loaded = wm.load(path)
    assert loaded[:-1].transform(points).equals(model[:-1].transform(points))
    np.testing.assert_equal(results(clone(loaded).fit(points, y), points), results(model, points))


@pytest.mark.parametrize(
    "golden", sorted(Path(__file__).parent.glob("scikit_learn_*.zip")), ids=lambda path: path.stem
)
def test_files_from_other_versions_predict_the_same(tmp_path, golden):
    with zipfile.ZipFile(golden) as archive:
        archive.extractall(tmp_path)
    for name, case in CASES.items():
        found = results(wm.load(tmp_path / f"{name}.wm"), case()[1])
        for method, expected in json.loads((tmp_path / f"{name}.json").read_text()).items():
            assert found[method][:6].ravel().tolist() == pytest.approx(np.ravel(expected), abs=1e-5), name


def test_an_argument_that_this_version_lacks_matters_only_if_it_was_set(path):
    model, points, _ = save_case("shapes", path)
    rewrite(
        path, '"arguments": {"copy": true, "threshold"', '"arguments": {"new": 7, "copy": true, "threshold"'
    )
    np.testing.assert_equal(results(wm.load(path), points), results(model, points))
    rewrite(path, '"changed": []', '"changed": ["new"]')
    with pytest.raises(ValueError, match=r"saved with scikit-learn .* has no \w+\(new"):
        wm.load(path)


def test_an_untested_version_is_named(path):
    save_case("counts", path)
    rewrite(path, f'"scikit_learn": "{sklearn.__version__}"', '"scikit_learn": "7.0.1"')
    with pytest.warns(UserWarning, match="saved with scikit-learn 7.0.1"):
        wm.load(path)


def test_calibration_by_temperature(path):
    if "temperature" not in CalibratedClassifierCV.__doc__:
        pytest.skip("this scikit-learn has none")
    model = CalibratedClassifierCV(wm.SVC(), method="temperature", cv=2).fit(X, Y)
    wm.save(model, path)
    np.testing.assert_equal(results(wm.load(path), X), results(model, X))


def test_a_vocabulary_is_not_written_as_an_array_for_each_word(path):
    wm.save(TfidfVectorizer(max_features=900).fit([f"w{i}" for i in range(1000)]), path)
    assert len(json.loads(path.read_bytes().split(b"\n")[1])["arrays"]) == 1


@pytest.mark.parametrize(
    ("step", "points", "message"),
    [
        (
            TfidfVectorizer(tokenizer=str.split, token_pattern=None),
            TEXTS,
            r"\.tokenizer: .*function str.split",
        ),
        (
            make_column_transformer((preprocessing.FunctionTransformer(lambda x: x), ["größe"])),
            FRAME,
            r"transformers\[0\]\[1\]\.func: it is the function <lambda>",
        ),
        (SelectFromModel(RandomForestClassifier(2)), X, r"\.estimator: .*RandomForestClassifier"),
        (SelectFromModel(svm.LinearSVC()), X, "scikit-learn's LinearSVC.*from_sklearn"),
        (TfidfVectorizer(input="filename"), [__file__] * 36, "opens files"),
    ],
)
def test_what_cannot_be_held_is_named_and_the_old_file_stays(path, step, points, message):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        wm.save(make_pipeline(step, wm.SVC()).fit(points, Y), path)
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("log", "numpy.log1p", "numpy.load", "function 'numpy.load'"),
        ("random", '"loguniform"', '"describe"', "distribution 'describe'"),
        ("log", '"_training_dim"', '"predict"', "no model file may set"),
        ("log", '"_training_dim"', '"__class__"', "no model file may set"),
        ("stacking", '["decision_function"]', '["fit"]', "not a method of prediction"),
        ("counts", '"content"', '"filename"', "opens files"),
    ],
)
def test_a_file_names_no_other_function_or_method(path, name, old, new, message):
    save_case(name, path)
    rewrite(path, old, new)
    with pytest.raises(ValueError, match=message):
        wm.load(path)


def test_every_listed_class_exists():

    for name in classes._MODULES:
        assert classes.name_of(classes.class_named(name)) == name


@pytest.mark.parametrize("name", ["frames", "counts"])
def test_a_command_says_that_a_pipeline_needs_python(path, capsys, name):
    save_case(name, path)
    FRAME.to_csv(path.with_name("rows.csv"), index=False)
    with pytest.raises(SystemExit):
        main(["predict", str(path), str(path.with_name("rows.csv"))])
    assert "takes text or a data frame. Use it from Python" in capsys.readouterr().err
