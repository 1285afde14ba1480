"""What ``svm-train`` does between its files: LIBSVM's settings, folds and summaries around the estimators."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

import widemargin
from widemargin._arrays import Floats, Matrix
from widemargin.io import libsvm_prediction
from widemargin.io.libsvm_estimators import squared_norms
from widemargin.io.libsvm_export import from_estimator
from widemargin.io.libsvm_folds import held_out_rows, label_order, random_numbers
from widemargin.io.libsvm_model import LibsvmModel, pair_number
from widemargin.io.libsvm_text import SparseRows

Say = Callable[[str], None] | None

# The estimator for each type, and the settings that it takes besides the common ones.
_ESTIMATORS = {
    "c_svc": ("SVC", ("C", "probability")),
    "nu_svc": ("NuSVC", ("nu", "probability")),
    "one_class": ("OneClassSVM", ("nu",)),
    "epsilon_svr": ("SVR", ("C", "epsilon")),
    "nu_svr": ("NuSVR", ("C", "nu")),
}
_NOISE_FOLDS = 5


@dataclass(frozen=True)
class Settings:
    """The flags. A ``gamma`` of 0 stands for one over the largest index."""

    svm_type: str
    kernel_type: str
    degree: int
    gamma: float
    coef0: float
    C: float
    nu: float
    epsilon: float
    cache_size: float
    tol: float
    shrinking: bool
    probability: bool
    verbose: bool
    weights: dict[int, float]

    @property
    def is_classifier(self) -> bool:
        return self.svm_type.endswith("svc")


def checked_labels(settings: Settings, rows: SparseRows, name: str) -> Floats:
    """The labels, once the rows are known to suit the settings."""
    if rows.y is None:
        raise ValueError(f"{name}, line {rows.lines[0]}: the row has no label.")
    if settings.is_classifier and (bad := (rows.y % 1 != 0) | (abs(rows.y) >= 2**31)).any():
        raise ValueError(
            f"{name}, line {rows.lines[bad][0]}: the label {rows.y[bad][0]} is not a 32-bit integer, "
            "so it names no class. For regression, use -s 3."
        )
    if settings.kernel_type == "precomputed":
        serials = _serial_numbers(rows.X)
        if (bad := (serials < 1) | (serials >= rows.X.shape[1]) | (serials % 1 != 0)).any():
            raise ValueError(
                f"{name}, line {rows.lines[bad][0]}: with -t 4 a row must start with 0:sample_serial_number, "
                "from 1 to the number of kernel values."
            )
    return rows.y


def train(settings: Settings, X: Matrix, y: Floats, say: Say = None) -> LibsvmModel:
    """A column of ``X`` is a feature's index. ``say`` gets LIBSVM's summary of each problem."""
    gamma = settings.gamma or (1 / (X.shape[1] - 1) if X.shape[1] > 1 else 0.0)
    blank = LibsvmModel(
        settings.svm_type,
        settings.kernel_type,
        X[:0],
        np.empty((0, 0)),
        np.empty(0),
        settings.degree,
        gamma,
        settings.coef0,
    )
    if settings.is_classifier and len(labels := label_order(y)) == 1:
        if say:
            say("WARNING: training data in only one class.\nTotal nSV = 0")
        return replace(blank, labels=labels, counts=np.zeros(1, np.int64))

    precomputed = settings.kernel_type == "precomputed"
    name, own = _ESTIMATORS[settings.svm_type]
    estimator = getattr(widemargin, name)(
        kernel="precomputed" if precomputed else blank.kernel,
        **{key: getattr(settings, key) for key in ("tol", "cache_size", "shrinking", "verbose", *own)},
    )
    if settings.is_classifier:
        estimator.set_params(random_state=0)
    if settings.svm_type == "c_svc" and settings.weights:
        estimator.set_params(class_weight={c: settings.weights.get(c, 1.0) for c in labels.tolist()})
    if precomputed:
        points = X[:, _serial_numbers(X).astype(np.int64)].toarray()
    else:
        points = X if X.shape[1] else sparse.csr_array((len(y), 1))
    estimator.fit(points, y.astype(np.int64) if settings.is_classifier else y)

    model = from_estimator(estimator, first_index=0)
    if precomputed:
        model = replace(model, vectors=X[model.serial_numbers - 1][:, :1])
    if say:
        say("\n".join(_summaries(settings, estimator, points, y)))
    if settings.is_classifier:
        return model.reordered(labels)
    if settings.probability and model.is_regressor:
        return replace(model, prob_a=np.array([_noise_scale(settings, X, y)]))
    if settings.probability:
        return replace(model, density_marks=libsvm_prediction.density_marks(model, X))
    return model


def cross_validate(settings: Settings, X: Matrix, y: Floats, n_folds: int, say: Say = None) -> Floats:
    """Each row's prediction by the model of the other folds."""
    if len(y) < 2:
        raise ValueError("Cross-validation needs at least 2 rows.")
    settings = replace(settings, probability=settings.probability and settings.is_classifier)
    predictions = np.empty(len(y))
    for held in held_out_rows(y, n_folds, settings.is_classifier, random_numbers()):
        kept = np.setdiff1d(np.arange(len(y)), held)
        if not len(kept):
            raise ValueError("Cross-validation needs a class with at least 2 rows.")
        if len(held):
            model = train(settings, X[kept], y[kept], say)
            if settings.probability:
                predictions[held] = libsvm_prediction.predict_probabilities(model, X[held])[0]
            else:
                predictions[held] = libsvm_prediction.predict(model, X[held])
    return predictions


def _serial_numbers(X: Matrix) -> Floats:
    return np.asarray(X[:, :1].sum(axis=1))


def _noise_scale(settings: Settings, X: Matrix, y: Floats) -> float:
    """The scale of a Laplace distribution fitted to held-out errors, less those beyond five deviations."""
    errors = abs(y - cross_validate(settings, X, y, min(_NOISE_FOLDS, len(y))))
    return float(errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean())


def _summaries(settings: Settings, estimator: Any, points: Matrix, y: Floats) -> Iterator[str]:
    """LIBSVM's lines for each problem, in its order and signs. ``obj`` is the dual, negated."""
    beta = sparse.csr_array(estimator._coefficients())
    vectors, targets = points[estimator.support_], y[estimator.support_]
    norms = estimator.margin_**-2.0
    if not np.isfinite(norms).all():
        norms = squared_norms(estimator, vectors)
    problems, signs, sizes = np.zeros(1, np.int64), np.ones(1), np.array([len(y)])
    costs, even = np.full(len(targets), settings.C), np.ones(1, bool)
    if settings.is_classifier:
        classes, counts = np.unique(y, return_counts=True)
        order, k = np.searchsorted(classes, label_order(y)), len(classes)
        first, second = (order[side] for side in np.triu_indices(k, 1))
        problems, sizes = pair_number(first, second, k), counts[first] + counts[second]
        signs = np.where((first < second) == (k > 2), 1.0, -1.0)
        weights = estimator.class_weight_
        costs, even = costs * weights[np.searchsorted(classes, targets)], weights[first] == weights[second]

    for problem, sign, size, is_even in zip(problems, signs, sizes, even, strict=True):
        own = slice(*beta.indptr[problem : problem + 2])
        values, columns = beta.data[own], beta.indices[own]
        total, bounds, objective = abs(values).sum(), costs[columns], norms[problem] / 2
        yield f"*\noptimization finished, #iter = {np.atleast_1d(estimator.n_iter_)[problem]}"
        if settings.svm_type in ("c_svc", "epsilon_svr") and is_even:
            yield f"nu = {total / (size * bounds.max(initial=1e-300)):f}"
        if settings.svm_type == "c_svc":
            objective -= total
        elif settings.svm_type == "nu_svc":
            bounds = total / (settings.nu * size)
            yield f"C = {bounds:f}"
        elif settings.svm_type == "one_class":
            bounds = np.ones(len(values))
        else:
            objective -= values @ targets[columns]
        if settings.svm_type == "epsilon_svr":
            objective += settings.epsilon * total
        elif settings.svm_type == "nu_svr":
            # The support vectors nearest to the function lie on the tube.
            width = abs(targets - estimator.predict(vectors)).min() if len(targets) else 0.0
            yield f"epsilon = {width:f}"
        yield f"obj = {objective:f}, rho = {0.0 - sign * estimator.intercept_[problem]:f}"
        yield f"nSV = {len(values)}, nBSV = {np.count_nonzero(abs(values) >= bounds * (1 - 1e-9))}"
    if settings.is_classifier:
        yield f"Total nSV = {len(targets)}"
