"""A LIBSVM model as a `Model`, without an estimator, so that ``svm-predict`` needs no scikit-learn.

In every matrix of points here, a column is a feature's index. It may be wider or narrower than the model's.
"""

import warnings
from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.io.libsvm.model import N_DENSITY_MARKS, LibsvmModel
from widemargin.io.libsvm.rows import CompressedRows, n_jobs_for
from widemargin.models.calibration import LibsvmCoupling
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import pair_coefficients, pair_index
from widemargin.models.rules import Rule, Votes

# Up to this many entries, the coefficients of all pairs are a dense array, which spares the import of SciPy.
_MOST_DENSE_COEFFICIENTS = 1 << 16


def _model_for(file: LibsvmModel, X: Matrix) -> tuple[Model, Matrix]:
    """The model, with its classes in the file's order, and the points as it takes them."""
    coefficients = _of_pairs(file) if file.is_classifier else file.coefficients
    if file.kernel_type == "precomputed":
        functions = KernelFunctions("precomputed", None, file.serial_numbers, coefficients)
    else:
        vectors, X = _on_used_columns(file.vectors, X)
        options = {"n_jobs": n_jobs_for(vectors, X)}
        functions = KernelFunctions(
            file.kernel, vectors, np.arange(vectors.shape[0]), coefficients, options=options
        )
    model, k = Model(functions, -file.rho, Rule()), len(file.labels)
    if file.is_classifier:
        calibration = LibsvmCoupling(file.prob_a, file.prob_b, k, decides=False)
        return replace(model, rule=Votes(k), classes=file.labels, calibration=calibration), X
    return model if file.is_regressor else model.as_novelty_detector(), X


def _of_pairs(model: LibsvmModel) -> Matrix:
    """A row of coefficients for each pair of classes."""
    k, (height, n_vectors) = len(model.labels), model.coefficients.shape
    if len(model.rho) * n_vectors > _MOST_DENSE_COEFFICIENTS:
        return pair_coefficients(model.coefficients, model.counts)
    own, row = np.arange(k).repeat(model.counts), np.arange(height)[:, None]
    table = np.zeros((len(model.rho), n_vectors))
    table[pair_index(own, row + (row >= own), k), np.arange(n_vectors)] = model.coefficients
    return table


def _on_used_columns(*matrices: Matrix) -> list[Matrix]:
    """The matrices at one width, which is no more than the number of their entries."""
    parts = [CompressedRows.of(X) for X in matrices]
    width = max(X.shape[1] for X in parts)
    indices = [X.indices for X in parts]
    if width > sum(map(len, indices)):
        used = np.unique(np.concatenate(indices))
        width, indices = len(used), [np.searchsorted(used, columns) for columns in indices]
    return [
        CompressedRows(X.data, columns, X.indptr, (X.shape[0], max(width, 1))).dense_if_small()
        for X, columns in zip(parts, indices, strict=True)
    ]


def predict(file: LibsvmModel, X: Matrix) -> Floats:
    model, X = _model_for(file, X)
    return np.asarray(model.predict(X), np.float64)


def predict_probabilities(file: LibsvmModel, X: Matrix) -> tuple[Floats, Floats]:
    """The predictions, and a probability for each class; for one class, of being normal and an outlier."""
    model, X = _model_for(file, X)
    if file.is_classifier:
        probabilities = model.predict_proba(X)
        return model.classes[model.rule.most_probable(probabilities)].astype(np.float64), probabilities
    scores = model.scores(X).T
    tenths = np.searchsorted(file.density_marks, scores[0], side="right") / N_DENSITY_MARKS
    normal = np.clip(tenths, 0.001, 0.999)
    return model.decide(scores).astype(np.float64), np.column_stack([normal, 1 - normal])


def density_marks(file: LibsvmModel, X: Matrix) -> Floats:
    """The scores that divide one-class probabilities into tenths (Que and Lin).

    They lie midway between the quintiles of the negative training scores, zero, and those of the others.
    """
    model, X = _model_for(file, X)
    values, half = np.sort(model.decision_function(X)), N_DENSITY_MARKS // 2
    below, above = values[values < 0], values[values >= 0]
    if min(len(below), len(above)) < half:
        warnings.warn(
            f"Fewer than {half} rows lie on one side: the model has no probabilities.", stacklevel=2
        )
        return np.empty(0)
    steps = np.arange(half)
    edges = np.r_[below[steps * len(below) // half], 0.0, above[(steps + 1) * len(above) // half - 1]]
    return np.asarray((edges[:-1] + edges[1:]) / 2)
