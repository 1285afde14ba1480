"""The classes that a model file may name. Loading makes no others."""

from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator

from widemargin.io import liblinear, libsvm
from widemargin.kernels.registry import KERNELS
from widemargin.registry import ESTIMATORS

# Classes go by their public names, so that moving one between modules breaks no file. The package's own
# learners and kernels are not listed here, but come from their registries.
_ESTIMATORS = {
    "widemargin.images": "Deskew GradientHistograms VirtualSupportVectors",
    "widemargin.io": "CalibratorInput Preprocessor TableFeatures",
    "widemargin.kernels": "PolynomialMap",
    "widemargin.model_selection": "RFE RFECV",
    "widemargin.patching": "SVC NuSVC SVR NuSVR OneClassSVM LinearSVC LinearSVR",
    "sklearn.calibration": "CalibratedClassifierCV",
    "sklearn.compose": "ColumnTransformer TransformedTargetRegressor",
    "sklearn.decomposition": "PCA IncrementalPCA KernelPCA TruncatedSVD NMF FastICA FactorAnalysis",
    "sklearn.discriminant_analysis": "LinearDiscriminantAnalysis",
    "sklearn.ensemble": (
        "BaggingClassifier BaggingRegressor VotingClassifier VotingRegressor StackingClassifier "
        "StackingRegressor AdaBoostClassifier AdaBoostRegressor"
    ),
    "sklearn.feature_extraction": "DictVectorizer FeatureHasher",
    "sklearn.feature_extraction.text": "CountVectorizer TfidfVectorizer TfidfTransformer HashingVectorizer",
    "sklearn.feature_selection": (
        "SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe GenericUnivariateSelect "
        "VarianceThreshold SelectFromModel RFE RFECV SequentialFeatureSelector"
    ),
    "sklearn.frozen": "FrozenEstimator",
    "sklearn.impute": "SimpleImputer KNNImputer MissingIndicator",
    "sklearn.isotonic": "IsotonicRegression",
    "sklearn.kernel_approximation": (
        "Nystroem RBFSampler AdditiveChi2Sampler SkewedChi2Sampler PolynomialCountSketch"
    ),
    # These serve as the last estimator of a stack of SVMs, or to select features for one.
    "sklearn.linear_model": "LogisticRegression LinearRegression Ridge RidgeCV Lasso",
    "sklearn.model_selection": (
        "GridSearchCV RandomizedSearchCV FixedThresholdClassifier TunedThresholdClassifierCV"
    ),
    "sklearn.multiclass": "OneVsRestClassifier OneVsOneClassifier OutputCodeClassifier",
    "sklearn.multioutput": "MultiOutputClassifier MultiOutputRegressor ClassifierChain RegressorChain",
    "sklearn.pipeline": "Pipeline FeatureUnion",
    "sklearn.preprocessing": (
        "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer PowerTransformer "
        "QuantileTransformer OneHotEncoder OrdinalEncoder TargetEncoder KBinsDiscretizer Binarizer "
        "PolynomialFeatures SplineTransformer FunctionTransformer KernelCenterer LabelEncoder "
        "LabelBinarizer MultiLabelBinarizer"
    ),
    "sklearn.random_projection": "GaussianRandomProjection SparseRandomProjection",
    "sklearn.semi_supervised": "SelfTrainingClassifier",
}
# These classes have no fitted state, so their constructors' arguments are all that is saved.
_RECORDS = {
    "widemargin": "Certificate Compression",
    "widemargin.kernels": "Constant Sum Product PowerExponential Scaled",
    "sklearn.model_selection": (
        "KFold StratifiedKFold GroupKFold StratifiedGroupKFold ShuffleSplit StratifiedShuffleSplit "
        "GroupShuffleSplit RepeatedKFold RepeatedStratifiedKFold TimeSeriesSplit LeaveOneOut "
        "LeaveOneGroupOut PredefinedSplit"
    ),
    "sklearn.compose": "make_column_selector",
    "scipy.interpolate": "BSpline",
}
_MODULES = {
    f"{module}.{name}": module
    for table in (_ESTIMATORS, _RECORDS)
    for module, names in table.items()
    for name in names.split()
}
# What `load` makes of LIBSVM's and LIBLINEAR's models.
_MODULES |= {f"libsvm.{name}": libsvm.__name__ for name in libsvm.__all__}
_MODULES |= {f"liblinear.{name}": liblinear.__name__ for name in liblinear.__all__}


def _homes() -> dict[str, str]:
    """The module of each class that a file may name. A registry may have grown since the last call."""
    learners = {f"widemargin.{entry.name}": entry.module for entry in ESTIMATORS}
    kernels = {f"widemargin.kernels.{kind.__name__}": kind.__module__ for kind in KERNELS.values()}
    return learners | kernels | _MODULES


def class_named(name: str) -> Any:
    if (module := _homes().get(name)) is None:
        raise ValueError(f"it holds a {name!r}, which this version does not know.")
    return getattr(import_module(module), name.rpartition(".")[2])


def name_of(kind: type) -> str | None:
    """A subclass has no name, since its own code would be lost."""
    for name in _homes():
        # Only a class of the same name is worth importing.
        if name.endswith(f".{kind.__name__}") and class_named(name) is kind:
            return name
    return None


def own_estimators() -> dict[str, type]:
    """This package's estimators and transformers, by name, but for those that only fit scikit-learn's."""
    others = "sklearn.", "scipy.", "widemargin.model_selection."
    kinds = {name: class_named(name) for name in _homes() if not name.startswith(others)}
    return {name: kind for name, kind in kinds.items() if issubclass(kind, BaseEstimator)}
