"""Models as people build them with scikit-learn. Run this to write a golden archive with its version."""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from scipy import stats
from sklearn import compose, decomposition, ensemble, impute, metrics, multiclass, multioutput
from sklearn import feature_selection as selection
from sklearn import kernel_approximation as approximation
from sklearn import model_selection as search
from sklearn import preprocessing as prep
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction import DictVectorizer, text
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline, make_union
from sklearn.random_projection import SparseRandomProjection
from sklearn.semi_supervised import SelfTrainingClassifier

import widemargin as wm

RNG = np.random.RandomState(0)
Y = np.arange(36) % 3
X = abs(RNG.standard_normal((36, 4)) + Y[:, None])
GAPS = np.where(RNG.rand(36, 4) < 0.1, np.nan, X)
TEXTS = [f"the {('café', 'bank', 'river')[c]} is {RNG.choice(['near', 'far', 'shut'])}" for c in Y]
TAGS = np.c_[Y > 0, Y > 1, Y > -1].astype(int)
FRAME = pd.DataFrame(
    {
        "age": GAPS[:, 0],
        "größe": X[:, 1],
        "colour": pd.Series(
            RNG.choice(["red", "=1+1", "blue", "rare"], 36, p=[0.4, 0.3, 0.25, 0.05]), dtype=object
        ).mask(Y == 2),
        "size": pd.Categorical(np.array(["S", "M", "L"])[Y]),
        "band": pd.cut(X[:, 2], [0, 1, 2, 9]),
        "day": [pd.Timestamp(2024, 1, 1 + c).date() for c in Y],
        "paid": Y > 0,
        "note": TEXTS,
    }
)


def svc(**arguments):
    return wm.SVC(random_state=0, **arguments)


def before_svc(*steps, points=X):
    return make_pipeline(*steps, svc()), points, Y


def columns(*transformers, **arguments):
    return before_svc(compose.make_column_transformer(*transformers, **arguments), points=FRAME)


def frames():
    numbers = make_pipeline(impute.SimpleImputer(add_indicator=True), prep.StandardScaler())
    words = make_pipeline(
        impute.SimpleImputer(strategy="most_frequent"), prep.OneHotEncoder(sparse_output=False)
    )
    model, _, _ = columns((numbers, FRAME.select_dtypes(float).columns.astype(object)), (words, ["colour"]))
    return model.set_output(transform="pandas"), FRAME, Y


F2 = metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label=False)
# Each gives an unfitted model, its input and its targets.
CASES = {
    "frames": frames,
    "columns": lambda: columns(
        (impute.SimpleImputer(strategy="median"), compose.make_column_selector(dtype_include=np.floating)),
        (
            prep.OneHotEncoder(min_frequency=4, handle_unknown="infrequent_if_exist"),
            ["colour", "band", "day"],
        ),
        (prep.OrdinalEncoder(categories=[["S", "M", "L"]], dtype=np.float32), ["size"]),
        (text.TfidfVectorizer(stop_words="english", ngram_range=(1, 2), max_features=9), "note"),
        remainder="passthrough",
    ),
    "slices": lambda: columns(("passthrough", slice(1, 2)), (prep.TargetEncoder(cv=2), [2, 3])),
    "counts": lambda: before_svc(
        text.CountVectorizer(stop_words=["is"]),
        text.TfidfTransformer(),
        decomposition.TruncatedSVD(2),
        points=TEXTS,
    ),
    "hashes": lambda: before_svc(text.HashingVectorizer(n_features=32, analyzer="char"), points=TEXTS),
    "records": lambda: before_svc(DictVectorizer(), points=FRAME[["größe", "size"]].to_dict("records")),
    "neighbours": lambda: before_svc(impute.KNNImputer(), prep.MaxAbsScaler(), points=GAPS),
    "shapes": lambda: before_svc(
        prep.FunctionTransformer(np.log1p),
        make_union(
            prep.PowerTransformer(),
            prep.QuantileTransformer(n_quantiles=9),
            prep.KBinsDiscretizer(3, strategy="uniform", encode="onehot-dense"),
            prep.SplineTransformer(),
            prep.PolynomialFeatures(),
            prep.Binarizer(),
        ),
    ),
    "maps": lambda: before_svc(
        make_union(
            approximation.Nystroem(n_components=5),
            approximation.RBFSampler(n_components=5),
            approximation.AdditiveChi2Sampler(),
            approximation.PolynomialCountSketch(n_components=4),
            decomposition.KernelPCA(2, kernel="rbf"),
            decomposition.NMF(2, tol=0.1, random_state=0),
            SparseRandomProjection(2),
            LinearDiscriminantAnalysis(),
        )
    ),
    "selection": lambda: before_svc(
        selection.VarianceThreshold(),
        selection.SelectKBest(selection.chi2, k=3),
        selection.RFE(wm.LinearSVC(), n_features_to_select=2),
        selection.SelectFromModel(Lasso(0.01)),
    ),
    "sigmoid": lambda: (CalibratedClassifierCV(wm.LinearSVC(), cv=2), X, np.array(list("abc"))[Y]),
    "isotonic": lambda: (CalibratedClassifierCV(svc(), method="isotonic", cv=2, ensemble=False), X, Y > 0),
    "frozen": lambda: (CalibratedClassifierCV(FrozenEstimator(svc().fit(X, Y))), X, Y),
    "threshold": lambda: (search.FixedThresholdClassifier(svc(), threshold=0.5), X, Y > 0),
    "tuned": lambda: (search.TunedThresholdClassifierCV(svc(), scoring=F2, cv=2), X, Y > 0),
    "grid": lambda: (search.GridSearchCV(before_svc(prep.MinMaxScaler())[0], {"svc__C": [1, 9]}, cv=2), X, Y),
    "random": lambda: (
        search.RandomizedSearchCV(svc(), {"C": stats.loguniform(1, 9)}, n_iter=2, scoring="f1_macro", cv=2),
        X,
        Y,
    ),
    "tags": lambda: (multiclass.OneVsRestClassifier(wm.LinearSVC()), X, TAGS),
    "pairs": lambda: (multiclass.OneVsOneClassifier(wm.LinearSVC()), X, Y),
    "chain": lambda: (multioutput.ClassifierChain(svc()), X, TAGS[:, :2]),
    "targets": lambda: (multioutput.MultiOutputRegressor(wm.SVR()), X, X[:, :2]),
    "log": lambda: (compose.TransformedTargetRegressor(wm.SVR(), func=np.log1p, inverse_func=np.expm1), X, Y),
    "bagging": lambda: (ensemble.BaggingClassifier(svc(), 2), X, Y),
    "voting": lambda: (ensemble.VotingClassifier([("a", svc()), ("b", wm.LinearSVC())]), X, Y),
    "stacking": lambda: (ensemble.StackingClassifier([("a", svc())], cv=2), X, Y),
    "unlabelled": lambda: (SelfTrainingClassifier(svc(probability=True)), X, np.where(X[:, 0] > 2.5, -1, Y)),
}


def results(model, points):
    methods = ("predict", "decision_function", "predict_proba")
    return {method: getattr(model, method)(points) for method in methods if hasattr(model, method)}


if __name__ == "__main__":
    target = Path(__file__).with_name(f"scikit_learn_{sklearn.__version__}.zip")
    target = sys.argv[1] if sys.argv[1:] else target
    with (
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name, case in CASES.items():
            model, points, y = case()
            wm.save(model.fit(points, y), Path(folder, name))
            archive.write(Path(folder, name), f"{name}.wm")
            expected = {method: found[:6].tolist() for method, found in results(model, points).items()}
            archive.writestr(f"{name}.json", json.dumps(expected))
