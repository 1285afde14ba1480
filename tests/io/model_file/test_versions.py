"""Files that each version of scikit-learn wrote, with the answers that it gave, under the installed one."""

import inspect
import json
import pickle
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MaxAbsScaler

import widemargin as wm

from .changed_cases import X, Y, results

pytestmark = pytest.mark.filterwarnings("ignore:Skipping features", "ignore:Found unknown categories")


@cache
def archive_of(version):
    archive = zipfile.ZipFile(Path(__file__).with_name(f"changes_{version}.zip"))
    with archive:
        return {name: archive.read(name) for name in archive.namelist()}


VERSIONS = sorted(path.stem.partition("_")[2] for path in Path(__file__).parent.glob("changes_*.zip"))
EXPECTED = {version: json.loads(archive_of(version)["expected.json"]) for version in VERSIONS}
FILES = [(version, name) for version in VERSIONS for name in EXPECTED[version]]
# What the installed version cannot compute, so that no conversion exists.
LACKS = {
    "temperature": "temperature" not in CalibratedClassifierCV.__doc__,
    "clip": "clip" not in inspect.signature(MaxAbsScaler).parameters,
    "multinomial of two": "multi_class" not in inspect.signature(LogisticRegression).parameters,
}


def loaded(version, name, folder):
    (folder / "model").write_bytes(archive_of(version)[f"{name}.wm"])
    return wm.load(folder / "model")


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_file_gives_the_answers_of_the_version_that_wrote_it(version, name, tmp_path):
    if LACKS.get(name.partition("-")[0]):
        with pytest.raises(
            ValueError, match=f"saved with scikit-learn {version}, and the {sklearn.__version__}"
        ):
            loaded(version, name, tmp_path)
        return
    model, (points, expected) = loaded(version, name, tmp_path), EXPECTED[version][name]
    wm.save(model, tmp_path / "again")
    for each in (model, wm.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        found = results(each, np.array(points))
        assert found.keys() == expected.keys()
        for method in found:
            assert_allclose(found[method], expected[method], atol=1e-7)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        file
        for file in FILES
        if file[1].partition("-")[0] in ("sigmoid", "isotonic", "temperature")
        and "probabilities" not in file[1]
    ],
)
def test_onnx_feeds_calibrators_as_the_version_that_fitted_them_did(version, name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    if LACKS.get(name.partition("-")[0]):
        pytest.skip("this scikit-learn has none")
    graph = wm.io.to_onnx(loaded(version, name, tmp_path), dtype=np.float64, probabilities=True)
    points, expected = EXPECTED[version][name]
    labels, p = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": np.array(points)})
    assert labels.tolist() == expected["predict"]
    assert_allclose(p, expected["predict_proba"], atol=1e-7)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["logistic", "bagging", "l2"])
def test_a_converted_model_can_be_fitted_again(version, name, tmp_path):
    model, (points, expected) = loaded(version, name, tmp_path), EXPECTED[version][name]
    found = clone(model).fit(X, Y > 0 if name == "l2" else Y).predict(np.array(points))
    assert np.mean(np.isclose(found, expected["predict"], atol=0.01)) > 0.7
