"""Every estimator and every kernel of the registries, through every way in which a model is used.

Nothing here lists a class, so a new entry is tested as soon as it is added.
"""

import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import explained_scores, shapley_values
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file

import widemargin as wm
from widemargin.cli import main
from widemargin.estimators.learner import model_of
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.kernels.registry import KERNELS
from widemargin.registry import ESTIMATORS, Entry

pytestmark = pytest.mark.filterwarnings("ignore:The best", "ignore::sklearn.exceptions.ConvergenceWarning")

METHODS = ("predict", "decision_function", "predict_proba")
# The kernels that the other libraries' formats have.
LIBSVM_KERNELS = ("linear", "poly", "rbf", "sigmoid")


def draw(n_rows, n_classes, seed):
    """Overlapping classes in two features, which are positive so that every kernel takes them."""
    y = np.arange(n_rows) % n_classes
    noise = np.random.default_rng(seed).uniform(0.1, 1.6, (n_rows, 2))
    return noise + np.array([[0, 1], [1, 0], [1.2, 1.2], [0, 0]])[y], y


@dataclass(frozen=True)
class Case:
    entry: Entry
    n_classes: int
    kernel: str | None = None  # by default, the estimator's own

    def __str__(self):
        return f"{self.entry.name}-{self.n_classes}-{self.kernel or 'default'}"


@dataclass(frozen=True)
class Fitted:
    case: Case
    model: Any
    X: Any
    y: Any
    new: Any

    @property
    def kernel(self):
        return self.model.get_params().get("kernel", "linear")


CASES = [Case(entry, k) for entry in ESTIMATORS for k in ((2, 4) if entry.task == "classification" else (2,))]
CASES += [Case(ESTIMATORS[0], 4, kernel) for kernel in KERNELS]


def fit(case):
    (X, y), (new, _) = draw(48, case.n_classes, 0), draw(40, case.n_classes, 1)
    model = case.entry.load()()
    wanted = {"random_state": 0, "probability": case.n_classes == 4 and not case.kernel, "cv": 2}
    wanted |= {"kernel": case.kernel} if case.kernel else {}
    model.set_params(**{name: value for name, value in wanted.items() if name in model.get_params()})
    if case.entry.takes_bags:
        X, new = (list(np.stack([rows, rows / 2], axis=1)) for rows in (X, new))
    y = X[:, 0] - X[:, 1] ** 2 if case.entry.task == "regression" else y
    return Fitted(case, model.fit(X, y), X, y, new)


@pytest.fixture(scope="module", params=CASES, ids=str)
def fitted(request):
    return fit(request.param)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert not stop.value.code


def write_rows(name, X, y=None):
    dump_svmlight_file(X, np.zeros(len(X)) if y is None else y, name, zero_based=False)


def assert_same_answers(model, twin, points):
    assert type(twin) is type(model)
    assert vars(twin).keys() == vars(model).keys()
    for method in METHODS:
        assert hasattr(twin, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_array_equal(getattr(twin, method)(points), getattr(model, method)(points), strict=True)


@pytest.mark.parametrize("layout", [None, np.float32, sparse.csr_array], ids=["dense", "float32", "sparse"])
def test_a_file_and_a_pickle_give_the_same_answers_bit_for_bit(fitted, layout):
    model, new = fitted.model, fitted.new
    if layout:
        X, new = (
            [*map(layout, rows)] if fitted.case.entry.takes_bags else layout(rows) for rows in (fitted.X, new)
        )
        model = clone(model).fit(X, fitted.y)
    wm.save(model, "model.wm")
    assert_same_answers(model, wm.load("model.wm"), new)
    assert_same_answers(model, pickle.loads(pickle.dumps(model)), new)


def test_onnx_gives_the_same_answers(fitted):
    onnxruntime, model = pytest.importorskip("onnxruntime"), fitted.model
    if fitted.case.entry.takes_bags:
        with pytest.raises(ValueError, match="sets of candidates"):
            wm.io.to_onnx(model)
        return
    graph = wm.io.to_onnx(model, dtype=np.float64, probabilities=hasattr(model, "predict_proba"))
    outputs = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": fitted.new})
    methods = [getattr(model, name) for name in METHODS if hasattr(model, name)]
    for output, method in zip(outputs, methods, strict=True):
        assert_allclose(output, method(fitted.new), atol=1e-9)


def refusal(fitted, library):
    """Why the format cannot hold the model, or None if it can."""
    if fitted.case.entry.takes_bags:
        return "sets of candidates"
    if fitted.case.entry.automatic:
        return "cannot hold the step TableFeatures" if library == "libsvm" else "is linear"
    if library == "libsvm":
        if fitted.case.n_classes > 2 and getattr(model_of(fitted.model).calibration, "each_alone", False):
            return "probabilities of this kind"
        return None if fitted.kernel in LIBSVM_KERNELS else "no kernel like"
    if fitted.kernel != "linear":
        return "is linear"
    in_pairs = fitted.case.n_classes > 2 and "decision_function_shape" in fitted.model.get_params()
    return "votes in pairs" if in_pairs else None


@pytest.mark.parametrize(("library", "program"), [("libsvm", "svm"), ("liblinear", "liblinear")])
def test_the_other_libraries_formats_give_the_same_answers(fitted, library, program):
    model, export = fitted.model, getattr(wm.io, f"save_{library}")
    if reason := refusal(fitted, library):
        with pytest.raises(ValueError, match=reason):
            export(model, "exported")
        assert not Path("exported").exists()
        return
    if model.get_params().get("probability"):
        # Without -b 1 the programs go by the scores, as this model does without its probabilities.
        model = pickle.loads(pickle.dumps(model)).set_params(probability=False)
    export(model, "exported")
    write_rows("new", fitted.new)
    command(f"{program}-predict -q new exported answers")
    assert_allclose(np.loadtxt("answers"), model.predict(fitted.new), atol=1e-9)
    assert_allclose(wm.load("exported").predict(fitted.new), model.predict(fitted.new), atol=1e-9)


def test_a_picture_has_every_row_and_a_hinge_has_its_margin(fitted):
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    entry = fitted.case.entry
    if entry.takes_bags:
        with pytest.raises(ValueError, match="sets of candidates"):
            wm.plots.boundary(fitted.model, fitted.X, fitted.y, ax=ax)
        return
    wm.plots.boundary(fitted.model, fitted.X, None if entry.task == "novelty" else fitted.y, ax=ax)
    assert len(ax.collections[-2].get_offsets()) == len(fitted.X)
    legend = [text.get_text() for text in ax.get_legend().texts]
    has_hinge = "SVC" in type(fitted_steps_of(fitted.model)[-1]).__name__
    assert ("margin" in legend) == has_hinge
    assert "support vector" in legend or not has_hinge


def test_an_explanation_has_the_shapley_values_of_its_scores(fitted):
    model, X, background = fitted.model, fitted.new[:3], fitted.X[:1]
    if fitted.case.entry.takes_bags:
        with pytest.raises(ValueError, match="sets of candidates"):
            wm.explain(model, X, background)
        return
    # Two columns have two orders, so that even sampling is exact.
    expected = shapley_values(partial(explained_scores, model), X, background)
    assert_allclose(wm.explain(model, X, background).values, expected, atol=1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case.entry.command], ids=str)
def test_the_command_line_trains_it_and_predicts_as_its_file_does(case):
    fitted = fit(case)
    write_rows("train", fitted.X, fitted.y)
    write_rows("new", fitted.new)
    kernel = f"--kernel {case.kernel}" if case.kernel else ""
    command(f"train train --learner {case.entry.command} {kernel} --folds 0 --model model.wm")
    command("predict model.wm new --output answers.csv")
    model = wm.load("model.wm")
    assert type(model[-1]) is case.entry.load()
    assert model[-1].get_params().get("kernel", "linear") == fitted.kernel
    assert_allclose(np.loadtxt("answers.csv"), model.predict(fitted.new), atol=1e-6)


class AddedSVC(wm.LinearSVC):
    """An estimator that is not the package's own."""


def test_an_entry_that_is_added_at_run_time_saves_and_loads():
    fitted = fit(Case(entry := Entry("AddedSVC", __name__, "classification"), 2))
    with pytest.raises(ValueError, match="cannot hold a"):
        wm.save(fitted.model, "model.wm")
    ESTIMATORS.append(entry)
    try:
        wm.save(fitted.model, "model.wm")
        assert_same_answers(fitted.model, wm.load("model.wm"), fitted.new)
    finally:
        ESTIMATORS.remove(entry)
