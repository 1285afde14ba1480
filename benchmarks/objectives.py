"""What a solution is worth, recomputed in float64 from its coefficients by code that no contender uses.

The dual of the soft margin is ``Σ|β| − ½ βᵀKβ``, and that of ε-regression ``tᵀβ − ε Σ|β| − ½ βᵀKβ``.
Higher is better.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from benchmarks.isolation import Outcome

_BLOCK = 1024

Kernel = Callable[[Any, Any], Any]


def kernel_of(parameters: dict[str, Any]) -> Kernel:
    """The kernel that an estimator's parameters name, as a function of two sets of rows."""
    return partial(pairwise_kernels, metric=parameters.get("kernel", "rbf"), filter_params=True, **parameters)


def squared_norm(points: Any, beta: Any, kernel: Kernel) -> float:
    """``βᵀKβ``, from the blocks on and below the diagonal."""
    points, total = points.astype(np.float64), 0.0
    for start in range(0, len(beta), _BLOCK):
        stop = start + _BLOCK
        mirrored = np.concatenate([2 * beta[:start], beta[start:stop]])
        total += beta[start:stop] @ kernel(points[start:stop], points[:stop]) @ mirrored
    return float(total)


def _pairs(outcome: Outcome, y: Any) -> Iterator[tuple[Any, Any, int]]:
    """For each pair of classes: its support vectors' rows, their coefficients, and how many rows it has."""
    members = [np.flatnonzero(y[outcome.support] == label) for label in outcome.classes]
    sizes = [int((y == label).sum()) for label in outcome.classes]
    alpha = np.abs(np.asarray(outcome.dual_coef, dtype=np.float64))
    for i, j in combinations(range(len(members)), 2):
        rows = outcome.support[np.concatenate([members[i], members[j]])]
        beta = np.concatenate([alpha[j - 1, members[i]], -alpha[i, members[j]]])
        yield rows[beta != 0], beta[beta != 0], sizes[i] + sizes[j]


def classification_dual(outcome: Outcome, X: Any, y: Any, kernel: Kernel) -> float:
    """The sum of the duals of all pairs of classes."""
    return sum(
        float(np.abs(beta).sum()) - squared_norm(X[rows], beta, kernel) / 2
        for rows, beta, _ in _pairs(outcome, y)
    )


def regression_dual(support: Any, dual_coef: Any, X: Any, t: Any, kernel: Kernel, epsilon: float) -> float:
    beta = np.asarray(dual_coef, dtype=np.float64).ravel()
    linear = t[support] @ beta - epsilon * np.abs(beta).sum()
    return float(linear) - squared_norm(X[support], beta, kernel) / 2


def needed_values(outcome: Outcome, y: Any) -> int:
    """The kernel values that checking the solution takes: support vectors × rows, summed over the pairs."""
    if outcome.classes is None:
        return len(outcome.support) * len(y)
    return sum(len(rows) * size for rows, _, size in _pairs(outcome, y))
