"""Made ``second_release.tar.xz`` with the code of commit 421a7e1, from synthetic data. It stands for models
that users have kept, so it must not be made again.

The archive holds each model as a pickle and as a model file. Its ``expected.json`` holds each one's results
and fitted attributes, and for an online learner the results after one more ``partial_fit``.
"""

import contextlib
import io
import json
import pickle
import runpy
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin import kernels

FOLDER = Path(__file__).resolve().parent
ARCHIVE = FOLDER / "second_release.tar.xz"
FIRST = SimpleNamespace(**runpy.run_path(str(FOLDER / "generate_pickles.py")))
N_ROWS = 8
IN_FLOAT32 = ("float32", "many_classes", "bits", "images")
ATTRIBUTES = "classes_ coef_ dual_coef_ intercept_ margin_ n_support_ support_ support_vectors_ best_score_"


def inputs(X, y):
    """Each kind of input, with its labels."""
    return FIRST.inputs(X, y) | {
        "float32": (X.astype(np.float32), y),
        "many_classes": (X.astype(np.float32), np.arange(len(X)) % 6),
        "noisy": (X, np.where(X[:, 3] > 0, "yes", "no")),
        "counts": (abs(X).round(), y),
        "bits": (X > 0.2, y),
        "multilabel": (X, (X[:, 1:] > 0.2).astype(int)),
        "several_targets": (X, X[:, :2] + y[:, None]),
    }


def attributes(model):
    """Its fitted arrays, as lists."""
    found = {name: getattr(model, name) for name in ATTRIBUTES.split() if hasattr(model, name)}
    return {name: np.asarray(v.toarray() if sparse.issparse(v) else v).tolist() for name, v in found.items()}


def estimators():
    """Unfitted estimators that the first release lacked or left out, each with the kind of its input."""
    seeded = {"random_state": 0}
    calibrated = {"probability": True, **seeded}
    classifiers = {
        "svc": wm.SVC(),
        "svc_base_rate": wm.SVC(calibration="base_rate", class_weight="balanced", **calibrated),
        "svc_ovr_probability": wm.SVC(multi_class="ovr", **calibrated),
        "svc_joint_probability": wm.SVC(multi_class="crammer_singer", **calibrated),
        "svc_linear": wm.SVC(kernel="linear", decision_function_shape="ovo"),
        "svc_break_ties": wm.SVC(kernel="sigmoid", break_ties=True),
        "nu_svc": wm.NuSVC(),
        "low_rank": wm.LowRankSVC(n_components=6, **seeded),
        "low_rank_probability": wm.LowRankSVC(n_components=6, **calibrated),
        "linear_probability": wm.LinearSVC(loss="hinge", **calibrated),
        "linear_joint": wm.LinearSVC(multi_class="crammer_singer"),
        "linear_cv": wm.LinearSVCCV(Cs=2, cv=2, **calibrated),
        "svc_cv_adaptive": wm.SVCCV(search="adaptive", cv=2, **calibrated),
        "logistic_l1": wm.LogisticClassifier(penalty="l1"),
        "logistic_kernel": wm.LogisticClassifier(kernel="rbf"),
        "least_squares": wm.LeastSquaresClassifier(),
        "perceptron": wm.Perceptron(max_iter=5, **seeded),
        "sgd": wm.SGDSVC(C=0.01, **seeded),
    }
    regressors = {
        "svr": wm.SVR(),
        "nu_svr": wm.NuSVR(),
        "linear_svr": wm.LinearSVR(),
        "low_rank_svr": wm.LowRankSVR(n_components=6, **seeded),
        "svr_cv": wm.SVRCV(Cs=2, gammas=1, epsilons=1, cv=2),
    }
    grids = [
        (classifiers, ("noisy", "named")),
        (regressors, ("targets",)),
        ({name: regressors[name] for name in ("svr", "svr_cv")}, ("several_targets",)),
        ({"svc": wm.SVC(), "svr": wm.SVR(), "one_class": wm.OneClassSVM()}, ("float32", "sparse")),
        ({"low_rank": classifiers["low_rank"], "linear": wm.LinearSVC()}, ("float32", "sparse")),
        ({"linear": wm.LinearSVC(), "linear_probability": wm.LinearSVC(**calibrated)}, ("multilabel",)),
        ({"svr": wm.SVR(kernel="precomputed"), "one_class": wm.OneClassSVM(kernel="precomputed")}, ("gram",)),
        (
            {name: wm.SVC(kernel=name) for name in ("minmax", "intersection", "chi2", "laplacian")},
            ("counts",),
        ),
        ({"tanimoto": wm.SVC(kernel="tanimoto"), "cosine": wm.SVC(kernel="cosine")}, ("bits",)),
        ({"sum": wm.SVC(kernel=kernels.Chi2(0.5) + kernels.Cosine() * kernels.Laplacian(0.1))}, ("counts",)),
        ({"threshold": FixedThresholdClassifier(wm.SVC(), threshold=0.3)}, ("noisy",)),
    ]
    return {
        f"{name}_on_{kind}": (clone(model), kind)
        for models, kinds in grids
        for name, model in models.items()
        for kind in kinds
    }


COMMANDS = {
    "train_tuned": ("train table --tune --probability --folds 2 --model model", "table"),
    "train_threshold": ("train two --threshold 0.2 --folds 0 --model model", "sparse"),
    "train_probability_threshold": (
        "train two --probability --threshold 0.7 --folds 0 --model model",
        "sparse",
    ),
    "libsvm_two_classes": ("svm-train -q -b 1 two model", "dense"),
    "libsvm_reversed": ("svm-train -q -t 0 reversed model", "dense"),
    "libsvm_density": ("svm-train -q -s 2 -b 1 text model", "dense"),
    "liblinear_logistic": ("liblinear-train -q -s 0 -B 1 reversed model", "dense"),
    "liblinear_logistic_two_classes": ("liblinear-train -q -s 0 two model", "dense"),
    "liblinear_svc": ("liblinear-train -q -s 2 -B 1 reversed model", "dense"),
    "liblinear_two_classes": ("liblinear-train -q -s 3 two model", "dense"),
    "liblinear_joint": ("liblinear-train -q -s 4 two model", "dense"),
    "liblinear_svr": ("liblinear-train -q -s 11 -B 1 text model", "dense"),
    "liblinear_one_class": ("liblinear-train -q -s 21 text model", "dense"),
}


def converted(data):
    originals = {
        "svc": (svm.SVC(probability=True, random_state=0), "named"),
        "nu_svc": (svm.NuSVC(kernel="poly"), "noisy"),
        "sparse": (svm.SVC(kernel="linear"), "sparse"),
        "precomputed": (svm.SVC(kernel="precomputed"), "gram"),
        "svr": (make_pipeline(StandardScaler(), svm.SVR()), "targets"),
        "one_class": (svm.OneClassSVM(), "dense"),
        "linear_svc": (svm.LinearSVC(), "named"),
        "linear_svr": (svm.LinearSVR(random_state=0), "targets"),
    }
    for name, (model, kind) in originals.items():
        yield f"from_sklearn_{name}", (wm.from_sklearn(model.fit(*data[kind])), kind)


def fitted_models(data):
    X, y = data["dense"]
    unfitted = FIRST.estimators() | estimators()
    models = {name: (model.fit(*data[kind]), kind) for name, (model, kind) in unfitted.items()}
    for name in ("perceptron", "perceptron_kernel", "sgd", "sgd_kernel"):
        started = clone(models[name][0]).partial_fit(X[:9], y[:9], classes=[0, 1, 2])
        models[f"{name}_partial"] = started, "dense"
    for name in ("svc", "svc_probability", "svc_on_noisy", "svc_ovr", "svr", "one_class", "logistic_kernel"):
        model, kind = models[name]
        models[f"compressed_{name}"] = wm.compress(model, X, n_components=5), kind
    # Only a large model keeps its coefficients in a sparse table.
    with mock.patch("widemargin.problems.fitting.training._SMALL_TABLE", 0):
        models["compact"] = wm.SVC(C=10).fit(*data["many_classes"]), "many_classes"
    dump_svmlight_file(X, np.where(X[:, 3] > 0, 1, -1), "two", zero_based=False)
    dump_svmlight_file(X, 7 - y, "reversed", zero_based=False)
    return models | dict(FIRST.from_commands(data, COMMANDS)) | dict(converted(data))


def generate():
    first = json.loads((FOLDER / "pickles.json").read_text())
    data, files, expected = inputs(np.array(first["X"]), np.array(first["y"])), {}, {}
    for name, (model, kind) in fitted_models(data).items():
        # Store it first, since reading an attribute can change how the model holds it.
        files[f"{name}.pickle"] = pickle.dumps(model)
        if name != "svc_function":
            wm.save(model, "saved")
            files[f"{name}.wm"] = Path("saved").read_bytes()
        points, labels = data[kind]
        results = FIRST.results(model, points, N_ROWS)
        expected[name] = {"input": kind, "results": results, "attributes": attributes(model)}
        if hasattr(model, "partial_fit"):
            model.partial_fit(points[9:], labels[9:])
            expected[name]["continued"] = FIRST.results(model, points, N_ROWS)
    files["expected.json"] = json.dumps(expected).encode()
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        generate()
