"""What ``svm-train`` does around a fit: checks on the rows, cross-validation, and the other probabilities."""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.io.libsvm import prediction
from widemargin.io.libsvm.fit import Settings, fit
from widemargin.io.libsvm.folds import splits
from widemargin.io.libsvm.model import LibsvmModel
from widemargin.io.libsvm.text import SparseRows

# A regression's noise is estimated from the errors of this many folds, as in LIBSVM.
_NOISE_FOLDS = 5


def check_serial_numbers(rows: SparseRows, X: Matrix, name: str) -> None:
    """For a precomputed kernel. ``X`` holds the entries of ``rows``."""
    serials = X[:, :1].sum(axis=1)
    if (bad := (serials < 1) | (serials >= X.shape[1]) | (serials % 1 != 0)).any():
        raise ValueError(
            f"{name}, line {rows.lines[bad][0]}: with -t 4 a row must start with 0:sample_serial_number, "
            "from 1 to the number of kernel values."
        )


def train(settings: Settings, X: Matrix, y: Floats) -> LibsvmModel:
    """A column of ``X`` is a feature's index."""
    model = fit(settings, X, y)
    if model.is_classifier or not settings.probability:
        return model
    if model.is_regressor:
        return replace(model, prob_a=np.array([_noise_scale(settings, X, y)]))
    return replace(model, density_marks=prediction.density_marks(model, X))


def cross_validate(settings: Settings, X: Matrix, y: Floats, n_folds: int) -> Floats:
    """Each row's prediction by the model of the other folds."""
    settings = replace(settings, probability=settings.probability and settings.is_classifier)
    predictions = np.empty(len(y))
    for kept, held in splits(y, n_folds, settings.is_classifier):
        model = fit(settings, X[kept], y[kept])
        if settings.probability:
            predictions[held] = prediction.predict_probabilities(model, X[held])[0]
        else:
            predictions[held] = prediction.predict(model, X[held])
    return predictions


def _noise_scale(settings: Settings, X: Matrix, y: Floats) -> float:
    """The scale of a Laplace distribution fitted to held-out errors, less those beyond five deviations."""
    errors = abs(y - cross_validate(replace(settings, say=None), X, y, min(_NOISE_FOLDS, len(y))))
    return float(errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean())
