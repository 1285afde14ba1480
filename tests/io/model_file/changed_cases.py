"""Models whose state means something else to some version of scikit-learn from 1.6 to 1.10.

Run this to write a golden archive with the installed version. A case that it cannot fit is left out.
"""

import json
import sys
import tempfile
import warnings
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import sklearn
from sklearn import preprocessing as prep
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import widemargin as wm

RNG = np.random.RandomState(3)
Y = np.arange(48) % 3
X = RNG.standard_normal((48, 5)) + Y[:, None] * [2, 1, 0.5, 0.2, 0]
NEW = 1 + 3 * RNG.standard_normal((8, 5))
CODES = np.c_[[0] * 20 + [1] * 24 + [2, 2, 3, 3], Y].astype(float)


def calibrated(method, inner, n_classes):
    inner = {
        "both": wm.LogisticClassifier(),
        "scores": wm.LinearSVC(),
        "probabilities": VotingClassifier([("a", wm.LogisticClassifier(C=1000))], voting="soft"),
    }[inner]
    return CalibratedClassifierCV(inner, method=method, cv=2, ensemble=False).fit(X, Y % n_classes), NEW


def before_svr(step, points=X, new=NEW, y=Y):
    return make_pipeline(step, wm.LinearSVR(loss="squared_epsilon_insensitive")).fit(points, y), new


def selected(frozen=False, y=Y > 0, **arguments):
    model = LogisticRegression(max_iter=2000, random_state=0, **arguments)
    return before_svr(SelectFromModel(FrozenEstimator(model.fit(X, y)) if frozen else model), y=y)


def stacked(y=Y, **arguments):
    return StackingClassifier([("a", wm.LinearSVC())], LogisticRegression(**arguments), cv=2).fit(X, y), NEW


def imputed(**arguments):
    gaps = np.where((np.arange(5) == 1) | (X > 3), np.nan, X)
    return before_svr(SimpleImputer(**arguments), gaps, np.where(NEW > 2, np.nan, NEW))


def splines(extrapolation, sparse_output, constant):
    step = prep.SplineTransformer(4, 2, extrapolation=extrapolation, sparse_output=sparse_output)
    return before_svr(step, X[:, :2] * [1, not constant], NEW[:, :2])


# Each gives a fitted model and new rows.
CASES = {
    **{
        f"{method}-{inner}-{k}": partial(calibrated, method, inner, k)
        for method in ("sigmoid", "isotonic", "temperature")
        for inner, k in [("both", 2), ("both", 3), ("scores", 3), ("probabilities", 2), ("probabilities", 3)]
    },
    **{
        f"splines-{kind}-{is_sparse}": partial(splines, kind, is_sparse, kind != "periodic")
        for kind in ("constant", "linear", "continue", "periodic")
        for is_sparse in (False, True)
    },
    "l1 by penalty": partial(selected, penalty="l1", solver="liblinear"),
    "l1 by ratio": partial(selected, l1_ratio=1, solver="saga"),
    "l1 by elastic net": partial(selected, penalty="elasticnet", l1_ratio=1, solver="saga"),
    "l2 despite a ratio": partial(selected, penalty="l2", l1_ratio=1),
    "l1 frozen": partial(selected, True, penalty="l1", solver="liblinear"),
    "l1 by ratio frozen": partial(selected, True, l1_ratio=1, solver="saga"),
    "l1 of three classes": partial(selected, y=Y, penalty="l1", solver="liblinear"),
    "l2": selected,
    "elimination": lambda: (RFE(LogisticRegression(solver="liblinear")).fit(X, Y), NEW),
    "logistic": partial(stacked, C=3),
    "logistic by alpha": partial(stacked, alpha=0.2),
    "logistic without penalty": partial(stacked, penalty=None),
    "logistic with jobs": partial(stacked, n_jobs=1),
    "one against the rest": partial(stacked, multi_class="ovr"),
    "liblinear": partial(stacked, solver="liblinear", fit_intercept=False),
    "multinomial": partial(stacked, multi_class="multinomial"),
    "multinomial of two": partial(stacked, Y > 0, multi_class="multinomial"),
    "empty column": partial(imputed, strategy="constant", fill_value=7),
    "empty column kept": partial(imputed, strategy="constant", fill_value=7, keep_empty_features=True),
    "empty column of means": imputed,
    "unknown category": lambda: before_svr(
        prep.OneHotEncoder(handle_unknown="warn", min_frequency=5), CODES, np.array([[9.0, 1], [2, 0]])
    ),
    "bins": lambda: before_svr(prep.KBinsDiscretizer(3, quantile_method="inverted_cdf")),
    "tolerance": lambda: (LinearRegression(tol=0.01).fit(X, Y), NEW),
    "bagging": lambda: (BaggingClassifier(wm.LinearSVC(), 2, random_state=0).fit(X, Y), NEW),
    "clip": lambda: before_svr(prep.MaxAbsScaler(clip=True)),
}


def results(model, points):
    methods = ("predict", "decision_function", "predict_proba")
    return {method: getattr(model, method)(points).tolist() for method in methods if hasattr(model, method)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    target = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name(f"changes_{sklearn.__version__}.zip")
    with (
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        expected = {}
        for name, case in CASES.items():
            try:
                model, points = case()
            except (TypeError, ValueError):
                continue
            wm.save(model, Path(folder, name))
            archive.write(Path(folder, name), f"{name}.wm")
            expected[name] = [points.tolist(), results(model, points)]
        archive.writestr("expected.json", json.dumps(expected))
