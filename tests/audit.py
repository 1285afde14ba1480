"""A kernel SVM's objectives, recomputed from its fitted attributes without the package's arithmetic."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from widemargin import SVR, NuSVC, NuSVR, OneClassSVM, kernels


def dense(matrix):
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)


def gram(kernel, U, V):
    match kernel:
        case kernels.Linear():
            return U @ V.T
        case kernels.Polynomial():
            return (kernel.gamma * (U @ V.T) + kernel.coef0) ** kernel.degree
        case kernels.Gaussian():
            return np.exp(-kernel.gamma * cdist(U, V, "sqeuclidean"))
        case kernels.Sigmoid():
            return np.tanh(kernel.gamma * (U @ V.T) + kernel.coef0)
        case kernels.Constant():
            return np.full((len(U), len(V)), kernel.value)
        case kernels.Sum():
            return gram(kernel.left, U, V) + gram(kernel.right, U, V)
        case kernels.Product():
            return gram(kernel.left, U, V) * gram(kernel.right, U, V)
    return kernel(U, V)


@dataclass
class Audit:
    """One entry a problem. ``infeasibility`` is the worst breach of a constraint, relative to ``Σ|β|``."""

    primal: np.ndarray
    dual: np.ndarray
    infeasibility: np.ndarray

    @property
    def gap(self):
        return self.primal - self.dual


def audit(model, X, y=None, sample_weight=None, jitter=None):
    """``jitter`` seeds errors of rounding's size in the kernel values, to show how much they matter."""
    # A large sparse fit is not centred, and its intercept goes with its own rounding of w.
    X, centred = dense(X), not sparse.issparse(X) or getattr(model, "C", 0) == math.inf
    weights = np.ones(len(X)) if sample_weight is None else np.maximum(sample_weight, 0.0)
    support, coefficients = model.support_, dense(model.dual_coef_)
    intercepts = model.intercept_
    if (
        centred
        and model.kernel_ == kernels.Linear()
        and getattr(model, "fit_intercept", not isinstance(model, OneClassSVM))
    ):
        # The same functions about another origin, where an offset in the data costs the audit no digits.
        centre = np.median(X, axis=0)
        X, intercepts = X - centre, intercepts + model.coef_ @ centre
    K = X[:, support] if model.kernel_ == "precomputed" else gram(model.kernel_, X, X[support])
    if jitter is not None:
        lengths = np.sqrt([gram(model.kernel_, x[None], x[None]).item() for x in X])
        errors = 2 * np.finfo(float).eps * np.outer(lengths, lengths[support])
        K = K + errors * np.random.default_rng(jitter).standard_normal(K.shape)

    def function(values):
        """A coefficient for each point, and ``Σ β k`` at each."""
        beta = np.zeros(len(X))
        beta[support] = values
        return beta, K @ values

    if isinstance(model, OneClassSVM):
        rows = [_one_class(model, *function(coefficients[0]), weights)]
    elif isinstance(model, SVR | NuSVR):
        rows = [_regression(model, *function(coefficients[0]), np.asarray(y, float) - intercepts[0], weights)]
    else:
        rows = _classification(
            model, function, coefficients, intercepts, np.searchsorted(model.classes_, y), weights
        )
    return Audit(*np.array(rows).T)


def assert_certified(model, X, y=None, sample_weight=None):
    """The model converged, its gap meets the stopping rule, and its certificate says what the audit does."""
    found, told = audit(model, X, y, sample_weight), model.certificate_
    size = np.abs(found.primal)
    assert told.converged.all()
    assert (found.infeasibility <= 1e-9).all(), found.infeasibility
    assert (found.gap <= (5 * model.tol + 1e-12) * size).all(), found.gap / size
    assert (np.abs(told.primal - found.primal) <= 1e-4 * size).all(), (told.primal, found.primal)
    assert (np.abs(told.gap - found.gap) <= 1e-4 * size).all(), (told.gap, found.gap)
    return found


def violation(model, X, y):
    """LIBSVM's ``m − M`` of an unweighted ``SVC`` with two classes, or of an ``SVR``."""
    X, beta = dense(X), np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    values = gram(model.kernel_, X, X[model.support_]) @ model.dual_coef_[0]
    if isinstance(model, SVR):
        rising = (y - values - np.where(beta < 0, -1, 1) * model.epsilon)[beta < model.C]
        falling = (y - values - np.where(beta > 0, 1, -1) * model.epsilon)[beta > -model.C]
    else:
        signs = np.where(y == model.classes_[1], 1, -1)
        rising = (signs - values)[beta < np.maximum(signs * model.C, 0)]
        falling = (signs - values)[beta > np.minimum(signs * model.C, 0)]
    return rising.max() - falling.min()


def _breach(beta, lower, upper, *sums):
    """``sums`` are amounts that should be zero."""
    excess = max((lower - beta).max(), (beta - upper).max(), *(np.abs(total).max() for total in sums), 0)
    return excess / (np.abs(beta).sum() or 1.0)


def _one_class(model, beta, values, weights):
    norm, total, rho = beta @ values, model.nu * weights.sum(), -model.intercept_[0]
    primal = norm / 2 - total * rho + weights @ np.maximum(rho - values, 0)
    return primal, -norm / 2, _breach(beta, 0, weights, beta.sum() - total)


def _regression(model, beta, values, targets, weights):
    """The targets are less the intercept."""
    norm, costs = beta @ values, model.C * weights
    errors = np.abs(targets - values)
    gain, spare = targets @ beta - norm / 2, 0.0
    if isinstance(model, SVR):
        loss = costs @ np.maximum(errors - model.epsilon, 0)
        gain -= model.epsilon * np.abs(beta).sum()
    else:
        # The best tube leaves a share nu of the weight outside.
        total, order = model.nu * costs.sum(), np.argsort(-errors)
        epsilon = np.r_[errors[order], 0][np.searchsorted(costs[order].cumsum(), total)]
        loss = costs @ np.maximum(errors - epsilon, 0) + total * epsilon
        spare = max(np.abs(beta).sum() - total, 0)
    return norm / 2 + loss, gain, _breach(beta, -costs, costs, beta.sum(), spare)


def _classification(model, function, coefficients, intercepts, labels, weights):
    k, scheme = len(model.classes_), getattr(model, "multi_class", "ovo")
    if not isinstance(model, NuSVC):
        weights = weights * model.class_weight_[labels]
    if scheme == "crammer_singer":
        if k == 2:
            coefficients, intercepts = np.outer([-0.5, 0.5], coefficients), intercepts * [-0.5, 0.5]
        B, values = np.array([function(row) for row in coefficients]).transpose(1, 2, 0)
        return [_joint(model, B, values, intercepts, labels, weights)]
    if k == 2:
        problems = [(coefficients[0], 2.0 * labels - 1)]
    elif scheme == "ovr":
        problems = [(coefficients[c], 2.0 * (labels == c) - 1) for c in range(k)]
    else:
        own = labels[model.support_]
        problems = [
            (
                coefficients[j - 1] * (own == i) + coefficients[i] * (own == j),
                1.0 * (labels == i) - (labels == j),
            )
            for i, j in combinations(range(k), 2)
        ]
    return [
        _two_classes(model, *function(row), intercept, signs, weights * (signs != 0))
        for (row, signs), intercept in zip(problems, intercepts, strict=True)
    ]


def _two_classes(model, beta, values, intercept, signs, weights):
    norm, slacks, alpha = beta @ values, np.maximum(1 - signs * (values + intercept), 0), signs * beta
    balance = beta.sum() * getattr(model, "fit_intercept", True)
    if not isinstance(model, NuSVC):
        return _objectives(model, norm, slacks, alpha, weights, balance)
    total = model.nu * weights.sum()
    rho = total / alpha.sum()
    primal = rho * (rho * norm / 2 - total + weights @ slacks)
    if abs(rho - 1) < 1e-9:
        # A model without a margin is not divided by it. The best margin has a share nu of the weight inside.
        scores = signs * (values + intercept)
        order = np.argsort(scores)
        best = scores[order][min(np.searchsorted(weights[order].cumsum(), total), len(order) - 1)]
        primal = norm / 2 - total * best + weights @ np.maximum(best - scores, 0)
    return primal, -rho * rho * norm / 2, _breach(alpha, 0, weights / rho, balance)


def _joint(model, B, values, intercepts, labels, weights):
    own, scores = np.arange(B.shape[1]) == labels[:, None], values + intercepts
    slacks = np.maximum(1 + np.where(own, -np.inf, scores).max(axis=1) - scores[own], 0)
    sums = B.sum(axis=1), B.sum(axis=0) * model.fit_intercept, np.maximum(B[~own], 0)
    return _objectives(model, (B * values).sum(), slacks, B[own], weights, *sums)


def _objectives(model, norm, slacks, alpha, weights, *sums):
    used = weights > 0
    limit = np.where(used, np.inf, 0)
    if math.inf == model.C:
        # Any multiple of the coefficients is feasible too, and this is the best one's objective.
        primal, dual = (norm / 2 if slacks[used].max() <= 1e-9 else np.inf), alpha.sum() ** 2 / (2 * norm)
    elif model.loss == "squared_hinge":
        primal = norm / 2 + model.C * weights @ slacks**2
        dual = alpha.sum() - norm / 2 - (alpha[used] ** 2 / weights[used]).sum() / (4 * model.C)
    else:
        limit = model.C * weights
        primal, dual = norm / 2 + limit @ slacks, alpha.sum() - norm / 2
    return primal, dual, _breach(alpha, 0, limit, *sums)
