"""Prediction by LIBSVM's rules, straight from its model, so that ``svm-predict`` needs no scikit-learn.

In every matrix of points here, a column is a feature's index. It may be wider or narrower than the model's.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.io.libsvm.model import N_DENSITY_MARKS, LibsvmModel
from widemargin.io.libsvm.rows import CompressedRows, n_jobs_for
from widemargin.models.calibration import couple_as_libsvm
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import pair_coefficients, pair_index
from widemargin.models.rules import Rule, votes

# Up to this many entries, the coefficients of all pairs are an array, which needs no SciPy.
_SMALL_TABLE = 1 << 16


def _from_scores(model: LibsvmModel, X: Matrix, convert: Callable[[Floats], Any], width: int = 0) -> Any:
    """In float64."""
    coefficients = _of_pairs(model) if model.is_classifier else model.coefficients
    if model.kernel_type == "precomputed":
        expansion = KernelFunctions("precomputed", None, model.serial_numbers, coefficients)
    else:
        vectors, X = _on_used_columns(model.vectors, X)
        expansion = KernelFunctions(
            model.kernel,
            vectors,
            np.arange(vectors.shape[0]),
            coefficients,
            options={"n_jobs": n_jobs_for(vectors, X)},
        )
    return np.concatenate(
        [
            convert(scores)
            for scores in Model(expansion, -model.rho, Rule())._runs(X, (1 << 22) // max(width, 1) + 1)
        ]
    )


def _of_pairs(model: LibsvmModel) -> Matrix:
    """A row of coefficients for each pair of classes."""
    k, (height, n_vectors) = len(model.labels), model.coefficients.shape
    if len(model.rho) * n_vectors > _SMALL_TABLE:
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


def predict(model: LibsvmModel, X: Matrix) -> Floats:
    """Classes vote, and a tie goes to the one that the model lists first."""
    if model.is_classifier:
        winners = _from_scores(model, X, lambda scores: votes(scores, len(model.labels)).argmax(axis=0))
        return np.asarray(model.labels[winners], dtype=np.float64)
    values: Floats = _from_scores(model, X, np.ravel)
    return values if model.is_regressor else np.where(values > 0, 1.0, -1.0)


def predict_probabilities(model: LibsvmModel, X: Matrix) -> tuple[Floats, Floats]:
    """The predictions, and a probability for each class; for one class, of being normal and an outlier."""
    if model.is_classifier:
        k, A, B = len(model.labels), model.prob_a, model.prob_b
        probabilities = _from_scores(model, X, lambda scores: couple_as_libsvm(scores, A, B, k), 4 * k * k)
        return model.labels[probabilities.argmax(axis=1)].astype(np.float64), probabilities
    values = _from_scores(model, X, np.ravel)
    normal = np.clip(
        np.searchsorted(model.density_marks, values, side="right") / N_DENSITY_MARKS, 0.001, 0.999
    )
    return np.where(values > 0, 1.0, -1.0), np.column_stack([normal, 1 - normal])


def density_marks(model: LibsvmModel, X: Matrix) -> Floats:
    """The scores that divide one-class probabilities into tenths (Que and Lin).

    They lie midway between the quintiles of the negative training scores, zero, and those of the others.
    """
    values, half = np.sort(_from_scores(model, X, np.ravel)), N_DENSITY_MARKS // 2
    below, above = values[values < 0], values[values >= 0]
    if min(len(below), len(above)) < half:
        warnings.warn(
            f"Fewer than {half} rows lie on one side: the model has no probabilities.", stacklevel=2
        )
        return np.empty(0)
    steps = np.arange(half)
    edges = np.r_[below[steps * len(below) // half], 0.0, above[(steps + 1) * len(above) // half - 1]]
    return np.asarray((edges[:-1] + edges[1:]) / 2)
