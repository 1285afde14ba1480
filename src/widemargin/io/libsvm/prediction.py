"""Prediction by LIBSVM's rules, straight from its model, so that ``svm-predict`` needs no scikit-learn.

In every matrix of points here, a column is a feature's index. It may be wider or narrower than the model's.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines import make_engine
from widemargin.io.libsvm.model import N_MARKS, LibsvmModel, pair_number

# Rows are scored in blocks of about this many scores, since hundreds of classes make very many pairs.
_BLOCK = 1 << 22
_LEAST_PROBABILITY = 1e-7


def scores(model: LibsvmModel, X: Matrix) -> Iterator[Floats]:
    """Blocks of rows, with a column for each pair of classes."""
    coefficients, step = _pair_coefficients(model), max(1, _BLOCK // max(len(model.rho), 1))
    evaluate = None
    if model.kernel_type == "precomputed":
        X = X[:, model.serial_numbers]
    elif coefficients.nnz:
        vectors, X = _on_used_columns(model.vectors, X)
        evaluate = make_engine(vectors, model.kernel).expansion(coefficients)
    else:
        X = sparse.csr_array((X.shape[0], coefficients.shape[1]))
    for start in range(0, X.shape[0], step):
        rows = X[start : start + step]
        block = (evaluate(rows).T if evaluate else (rows @ coefficients.T).toarray()) - model.rho
        if not np.isfinite(block).all():
            raise ValueError("The kernel overflows on these rows. Scale them as the training data was.")
        yield block


def _on_used_columns(*matrices: Matrix) -> list[Matrix]:
    """The matrices at one width, which is no more than the number of their entries."""
    width = max(X.shape[1] for X in matrices)
    indices = [X.indices for X in matrices]
    if width > sum(X.nnz for X in matrices):
        used = np.unique(np.concatenate(indices))
        width, indices = len(used), [np.searchsorted(used, columns) for columns in indices]
    return [
        sparse.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], max(width, 1)))
        for X, columns in zip(matrices, indices, strict=True)
    ]


def _pair_coefficients(model: LibsvmModel) -> Matrix:
    if not model.is_classifier:
        return sparse.csr_array(model.coefficients)
    k = len(model.labels)
    rows, vectors = np.nonzero(model.coefficients)
    own = np.repeat(np.arange(k), model.counts)[vectors]
    pairs = pair_number(own, rows + (rows >= own), k)
    shape = len(model.rho), model.vectors.shape[0]
    return sparse.csr_array((model.coefficients[rows, vectors], (pairs, vectors)), shape=shape)


def predict(model: LibsvmModel, X: Matrix) -> Floats:
    """Classes vote, and a tie goes to the one that the model lists first."""
    if model.is_classifier:
        winners = [most_voted(block, len(model.labels)) for block in scores(model, X)]
        return model.labels[np.concatenate(winners)].astype(np.float64)
    values = np.concatenate(list(scores(model, X)))[:, 0]
    return values if model.is_regressor else np.where(values > 0, 1.0, -1.0)


def most_voted(pair_scores: Floats, k: int) -> Indices:
    n = len(pair_scores)
    winners = np.where(pair_scores > 0, *np.triu_indices(k, 1)) + k * np.arange(n)[:, None]
    return np.asarray(np.bincount(winners.ravel(), minlength=n * k).reshape(n, k).argmax(axis=1))


def predict_probabilities(model: LibsvmModel, X: Matrix) -> tuple[Floats, Floats]:
    """The predictions, and a probability for each class; for one class, of being normal and an outlier."""
    if model.is_classifier:
        fit = model.prob_a, model.prob_b, len(model.labels)
        probabilities = np.concatenate([class_probabilities(block, *fit) for block in scores(model, X)])
        return model.labels[probabilities.argmax(axis=1)].astype(np.float64), probabilities
    values = np.concatenate(list(scores(model, X)))[:, 0]
    normal = np.clip(np.searchsorted(model.density_marks, values, side="right") / N_MARKS, 0.001, 0.999)
    return np.where(values > 0, 1.0, -1.0), np.column_stack([normal, 1 - normal])


def class_probabilities(pair_scores: Floats, A: Floats, B: Floats, k: int) -> Floats:
    """Platt's sigmoid for each pair, then the coupling of Wu, Lin and Weng (2004).

    That is the ``p`` that sums to one and minimises ``pᵀQp = ½ Σ (r_ji p_i − r_ij p_j)²``. LIBSVM stops its
    coordinate descent early, so only the same steps and rule give the same digits.
    """
    n = len(pair_scores)
    with np.errstate(over="ignore"):
        first_wins = 1 / (1 + np.exp(A * pair_scores + B))
    first_wins = np.clip(first_wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    if k == 2:
        return np.hstack([first_wins, 1 - first_wins])
    (i, j), diagonal = np.triu_indices(k, 1), np.arange(k)
    r = np.zeros((n, k, k))
    r[:, i, j], r[:, j, i] = first_wins, 1 - first_wins
    Q = -r * r.transpose(0, 2, 1)
    Q[:, diagonal, diagonal] = (r * r).sum(axis=1)

    result, rows = np.full((n, k), 1 / k), np.arange(n)
    for _ in range(max(100, k)):
        p = result[rows]
        Qp = np.einsum("nij,nj->ni", Q, p)
        going = abs(Qp - (p * Qp).sum(axis=1, keepdims=True)).max(axis=1) >= 0.005 / k
        if not going.any():
            break
        rows, Q, p, Qp = rows[going], Q[going], p[going], Qp[going]
        for t in range(k):
            step = ((p * Qp).sum(axis=1) - Qp[:, t]) / Q[:, t, t]
            p[:, t] += step
            p /= 1 + step[:, None]
            Qp = (Qp + step[:, None] * Q[:, t]) / (1 + step[:, None])
        result[rows] = p
    return result


def density_marks(model: LibsvmModel, X: Matrix) -> Floats:
    """The scores that divide one-class probabilities into tenths (Que and Lin).

    They lie midway between the quintiles of the negative training scores, zero, and those of the others.
    """
    values, half = np.sort(np.concatenate(list(scores(model, X)))[:, 0]), N_MARKS // 2
    below, above = values[values < 0], values[values >= 0]
    if min(len(below), len(above)) < half:
        warnings.warn(
            f"Fewer than {half} rows lie on one side: the model has no probabilities.", stacklevel=2
        )
        return np.empty(0)
    steps = np.arange(half)
    edges = np.r_[below[steps * len(below) // half], 0.0, above[(steps + 1) * len(above) // half - 1]]
    return np.asarray((edges[:-1] + edges[1:]) / 2)
