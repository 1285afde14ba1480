"""What earlier releases stored still loads, and does what it did. New pickles name only public paths."""

import io
import json
import pickle
import runpy
import tarfile
import zipfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from sklearn.base import clone

import widemargin as wm

VERSION_1 = Path(__file__).parent / "version_1"
GENERATOR = SimpleNamespace(**runpy.run_path(str(VERSION_1 / "generate_pickles.py")))
EXPECTED = json.loads((VERSION_1 / "pickles.json").read_text())
X = np.array(EXPECTED["X"])
DATA = GENERATOR.inputs(X, np.array(EXPECTED["y"]))

SECOND = SimpleNamespace(**runpy.run_path(str(VERSION_1 / "generate_second_release.py")))
with tarfile.open(SECOND.ARCHIVE) as tar:
    SECOND_FILES = {member.name: tar.extractfile(member).read() for member in tar}
SECOND_EXPECTED = json.loads(SECOND_FILES.pop("expected.json"))
SECOND_DATA = SECOND.inputs(X, np.array(EXPECTED["y"]))

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore:.*edge"
)


def unpickled(name, writer="pickle"):
    with zipfile.ZipFile(VERSION_1 / "pickles.zip") as archive:
        content = io.BytesIO(archive.read(f"{name}.{writer}"))
    return (pickle if writer == "pickle" else joblib).load(content)


def assert_results(model, points, expected, tolerance, n_rows=2):
    found = GENERATOR.results(model, points, n_rows)
    assert found.keys() >= expected.keys()
    for method, values in expected.items():
        assert found[method] == pytest.approx(values, abs=tolerance), method


def rounding_of(name):
    """A gradient's angle is a float32, whose last bit depends on the C library."""
    return 1e-7 if name == "histograms" else 1e-9


def assert_fits_as_before(model, record):
    """A new fit is as good within ``tol``. Probabilities depend on how the sigmoids are fitted, too."""
    points, labels = DATA[record["input"]]
    scores = {method: values for method, values in record["refitted"].items() if method != "predict_proba"}
    assert_results(model.fit(points, labels), points, scores, 0.03)


@pytest.mark.parametrize("writer", ["pickle", "joblib"])
@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_gives_the_same_results(name, writer):
    model, record = unpickled(name, writer), EXPECTED["models"][name]
    points, labels = DATA[record["input"]]
    for version in (model, pickle.loads(pickle.dumps(model))):
        assert_results(version, points, record["results"], rounding_of(name))
    if "continued" in record:
        assert_results(model.partial_fit(points[9:], labels[9:]), points, record["continued"], 1e-9)


@pytest.mark.parametrize("file", SECOND_FILES)
def test_a_model_of_the_second_release_gives_the_same_results_also_when_stored_again(file, tmp_path):
    path = tmp_path / file
    path.write_bytes(SECOND_FILES[file])
    record = SECOND_EXPECTED[path.stem]
    points, labels = SECOND_DATA[record["input"]]
    model = wm.load(path) if path.suffix == ".wm" else pickle.loads(path.read_bytes())
    versions = [model, pickle.loads(pickle.dumps(model))]
    if f"{path.stem}.wm" in SECOND_FILES:
        wm.save(model, tmp_path / "again")
        versions.append(wm.load(tmp_path / "again"))
    # Another processor adds float32 numbers in another order.
    tolerance = 1e-4 if record["input"] in SECOND.IN_FLOAT32 else 1e-9
    for version in versions:
        assert_results(version, points, record["results"], tolerance, SECOND.N_ROWS)
        attributes = SECOND.attributes(version)
        for name, values in record["attributes"].items():
            assert np.array(attributes[name]) == pytest.approx(np.array(values), nan_ok=True), name
        if "continued" in record:
            version.partial_fit(points[9:], labels[9:])
            assert_results(version, points, record["continued"], tolerance, SECOND.N_ROWS)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_can_be_shown_cloned_saved_and_fitted_again(name, tmp_path):
    model, record = unpickled(name), EXPECTED["models"][name]
    assert repr(clone(model)) == repr(model)
    if name != "svc_function":
        wm.save(model, tmp_path / "model")
        assert_results(
            wm.load(tmp_path / "model"), DATA[record["input"]][0], record["results"], rounding_of(name)
        )
    assert_fits_as_before(clone(model), record)
    assert_fits_as_before(model, record)


@pytest.mark.parametrize("writer", ["pickle", "joblib"])
@pytest.mark.parametrize(("name", "fitted"), EXPECTED["unfitted"].items())
def test_an_unfitted_estimator_can_be_fitted(name, fitted, writer):
    assert_fits_as_before(unpickled(name, writer), EXPECTED["models"][fitted])


@pytest.mark.parametrize("writer", ["pickle", "joblib"])
@pytest.mark.parametrize("name", EXPECTED["kernels"])
def test_a_kernel_gives_the_same_values(name, writer):
    kernel, record = unpickled(name, writer), EXPECTED["kernels"][name]
    assert kernel(X[:2]).ravel().tolist() == pytest.approx(record["values"])
    assert repr(kernel) == record["repr"]
    assert {kernel} == {eval(record["repr"], dict(vars(wm.kernels)))}
    assert (kernel + 1)(X[:2]) == pytest.approx(kernel(X[:2]) + 1)


@pytest.mark.parametrize("writer", ["pickle", "joblib"])
@pytest.mark.parametrize("name", EXPECTED["plain"])
def test_a_plain_value_keeps_its_members(name, writer):
    value = unpickled(name, writer)
    assert isinstance(value, wm.Certificate | wm.NotSeparableError | wm.kernels.MercerCheck | wm.io.Dataset)
    assert GENERATOR.members(value).items() >= EXPECTED["plain"][name].items()


PUBLIC = ["widemargin", "widemargin.images", "widemargin.io", "widemargin.io.libsvm", "widemargin.kernels"]


@pytest.mark.parametrize("path", PUBLIC)
def test_every_public_class_is_pickled_by_its_public_path(path):
    module = import_module(path)
    classes = [value for name in module.__all__ if isinstance(value := getattr(module, name), type)]
    assert {kind.__module__ for kind in classes} == {path}
    assert pickle.loads(pickle.dumps(classes)) == classes


@pytest.mark.parametrize("name", [*EXPECTED["models"], *EXPECTED["kernels"], *EXPECTED["plain"]])
def test_a_new_pickle_names_only_public_paths(name):
    value, named = unpickled(name), set()
    if record := EXPECTED["models"].get(name):
        points, labels = DATA[record["input"]]
        GENERATOR.results(value.fit(points, labels), points)

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    ours = {(module, name) for module, name in named if module.startswith("widemargin")}
    assert ours
    assert ours <= {(path, name) for path in PUBLIC for name in import_module(path).__all__}
