"""Made ``pickles.zip`` and ``pickles.json`` with release 0.1.0, from synthetic data. They stand for pickles
that users have kept, so they must not be made again.

The archive holds each value twice: as ``pickle`` writes it, and as ``joblib.dump`` does. The JSON holds the
inputs, and each value's results: as it is, after a new fit, and after one more ``partial_fit``.
"""

import contextlib
import io
import json
import math
import pickle
import struct
import tempfile
import zipfile
from pathlib import Path

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin import images, kernels

FOLDER = Path(__file__).resolve().parent
METHODS = ("predict", "decision_function", "predict_proba", "score_samples", "transform")


def inputs(X, y):
    """Each kind of input, with its labels."""
    names, colours = np.array(["ash", "elm", "oak"])[y], np.array(["red", "blue"], object)[y % 2]
    return {
        "dense": (X, y),
        "binary": (X, y // 2),
        "named": (X, names),
        "targets": (X, X[:, 0] + y),
        "sparse": (sparse.csr_array(X), y),
        "gram": (X @ X.T, y),
        "bags": (list(np.stack([X, X / 2], axis=1)), y),
        "images": (abs(np.einsum("ni,nj->nij", X, X)).reshape(len(X), -1), y),
        "table": (np.column_stack([X.astype(object), colours]), names),
    }


def results(model, X, n_rows=2):
    methods = [name for name in METHODS if hasattr(model, name)]
    return {name: getattr(model, name)(X[:n_rows]).ravel().tolist() for name in methods}


def estimators():
    """Unfitted estimators, each with the kind of its input."""
    combined = 2 * kernels.Gaussian(0.5) + kernels.Linear() * kernels.Polynomial(2, 0.1, 1.0)
    shaping = make_pipeline(images.Deskew(), wm.SVC())
    return {
        "svc": (wm.SVC(), "named"),
        "svc_probability": (wm.SVC(probability=True, random_state=0, class_weight={0: 2.0}), "dense"),
        "svc_binary_probability": (wm.SVC(kernel="linear", probability=True, random_state=0), "binary"),
        "svc_sparse": (wm.SVC(kernel="poly"), "sparse"),
        "svc_combined_kernel": (wm.SVC(C=math.inf, kernel=combined), "dense"),
        "svc_precomputed": (wm.SVC(kernel="precomputed"), "gram"),
        "svc_function": (wm.SVC(kernel=laplacian_kernel), "dense"),
        "svc_ovr": (wm.SVC(multi_class="ovr", loss="squared_hinge"), "dense"),
        "svc_joint": (wm.SVC(multi_class="crammer_singer"), "dense"),
        "nu_svc": (wm.NuSVC(probability=True, random_state=0), "dense"),
        "svc_cv": (wm.SVCCV(Cs=(1, 10), gammas=[0.1], cv=StratifiedKFold(2)), "dense"),
        "svr": (wm.SVR(), "targets"),
        "nu_svr": (wm.NuSVR(kernel="linear"), "targets"),
        "one_class": (wm.OneClassSVM(), "dense"),
        "linear_svc": (wm.LinearSVC(), "named"),
        "linear_svc_sparse": (wm.LinearSVC(penalty="l1"), "sparse"),
        "linear_svr": (wm.LinearSVR(), "targets"),
        "perceptron": (wm.Perceptron(average=True, random_state=0), "dense"),
        "perceptron_kernel": (wm.Perceptron(kernel="rbf", random_state=0), "dense"),
        "sgd": (wm.SGDSVC(C=0.01, random_state=0), "dense"),
        "sgd_kernel": (wm.SGDSVC(C=0.01, kernel="rbf", random_state=0), "dense"),
        "logistic": (wm.LogisticClassifier(), "dense"),
        "logistic_kernel": (wm.LogisticClassifier(kernel="rbf"), "dense"),
        "least_squares": (wm.LeastSquaresClassifier(), "binary"),
        "least_squares_kernel": (wm.LeastSquaresClassifier(kernel="rbf"), "dense"),
        "latent": (wm.LatentSVC(), "bags"),
        "polynomial_map": (kernels.PolynomialMap(2), "dense"),
        "preprocessor": (wm.io.Preprocessor(), "table"),
        "deskew": (images.Deskew(), "images"),
        "histograms": (images.GradientHistograms(directions=4, grid=2), "images"),
        "virtual": (images.VirtualSupportVectors(shaping, angle=0), "images"),
        "pipeline": (make_pipeline(StandardScaler(), wm.SVC()), "dense"),
    }


def from_commands(data, more=()):
    """The models that these and ``more`` commands write, loaded. Their files go to the current folder."""
    from widemargin.cli import main

    X, names = data["table"]
    rows = [["a", "b", "c", "d", "colour", "tree"], *np.column_stack([X, names]).tolist()]
    Path("table").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    dump_svmlight_file(*data["dense"], "text", zero_based=False)
    commands = {
        "train_table": ("train table --folds 0 --model model", "table"),
        "train_text": ("train text --folds 0 --learner linear-svc --scale --model model", "sparse"),
        "libsvm_svc": ("svm-train -q -b 1 text model", "dense"),
        "libsvm_nu_svc": ("svm-train -q -s 1 text model", "dense"),
        "libsvm_one_class": ("svm-train -q -s 2 text model", "dense"),
        "libsvm_svr": ("svm-train -q -s 3 -b 1 text model", "dense"),
        "libsvm_nu_svr": ("svm-train -q -s 4 -t 1 text model", "dense"),
    }
    for name, (command, kind) in (commands | dict(more)).items():
        with contextlib.suppress(SystemExit):
            main(command.split())
        yield name, (wm.load("model"), kind)
        Path("model").unlink()


def plain_values(X, y):
    try:
        wm.SVC(kernel="linear", C=math.inf).fit([[0.0], [1.0], [2.0]], [0, 1, 0])
    except wm.NotSeparableError as caught:
        error = caught
    Path("idx").write_bytes(b"\0\0\x08\x02" + struct.pack(">II", 2, 3) + bytes(range(6)))
    return {
        "certificate": wm.SVC().fit(X, y).certificate_,
        "not_separable": error,
        "mercer": kernels.check_mercer(kernels.Sigmoid(), [[1.0], [2.0]]),
        "dataset_table": wm.io.read_data("table"),
        "dataset_text": wm.io.read_data("text"),
        "dataset_idx": wm.io.read_data("idx", labelled=False),
    }


def members(value):
    """A plain value's public attributes, as JSON holds them."""
    found = {name: part for name, part in vars(value).items() if not name.startswith("_")}
    found = {name: part.toarray() if sparse.issparse(part) else part for name, part in found.items()}
    return json.loads(json.dumps(found, default=lambda part: part.tolist()))


def generate():
    y = np.arange(18) % 3
    X = np.random.default_rng(1).standard_normal((18, 4)).round(2) + 3 * np.eye(4)[y]
    data, values = inputs(X, y), {}
    expected = {"X": X.tolist(), "y": y.tolist(), "models": {}, "unfitted": {}, "kernels": {}, "plain": {}}
    models = {name: (model.fit(*data[kind]), kind) for name, (model, kind) in estimators().items()}
    for name in ("perceptron", "perceptron_kernel", "sgd", "sgd_kernel"):
        started = clone(models[name][0]).partial_fit(X[:9], y[:9], classes=[0, 1, 2])
        models[f"{name}_partial"] = started, "dense"
    for name, (model, kind) in (models | dict(from_commands(data))).items():
        points, labels = data[kind]
        values[name], refitted = model, clone(model).fit(points, labels)
        record = {"input": kind, "results": results(model, points), "refitted": results(refitted, points)}
        if hasattr(model, "partial_fit"):
            going_on = pickle.loads(pickle.dumps(model)).partial_fit(points[9:], labels[9:])
            record["continued"] = results(going_on, points)
        expected["models"][name] = record
    classes = {type(model): name for name, (model, _) in reversed(estimators().items())}
    for name in classes.values():
        values[f"unfitted_{name}"] = estimators()[name][0]
        expected["unfitted"][f"unfitted_{name}"] = name
    for name in ("Constant", "Linear", "Polynomial", "Gaussian", "Sigmoid"):
        values[name.lower()] = getattr(kernels, name)()
    values |= {"sum": kernels.Linear() + kernels.Gaussian(sigma=2) + 1, "product": 2 * kernels.Sigmoid(0.1)}
    for name, value in values.items():
        if isinstance(value, kernels.Kernel):
            expected["kernels"][name] = {"repr": repr(value), "values": value(X[:2]).ravel().tolist()}
    for name, value in plain_values(X, y).items():
        values[name], expected["plain"][name] = value, members(value)

    with zipfile.ZipFile(FOLDER / "pickles.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in values.items():
            joblib.dump(value, dumped := io.BytesIO())
            archive.writestr(f"{name}.joblib", dumped.getvalue())
            archive.writestr(f"{name}.pickle", pickle.dumps(value))
    (FOLDER / "pickles.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        generate()
