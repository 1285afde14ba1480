"""How likely a batch's targets are, if they come from a Gaussian process with a given kernel matrix.

With targets ``t`` and a diagonal noise ``D``, let ``A = (K + D)⁻¹`` and ``α = A t``. The negative log
marginal likelihood then has the derivative ``½ (A − ααᵀ)`` by ``K``. Classes fit the same formula, with a
target and a noise for each row that expectation propagation (EP) finds (Rasmussen and Williams 2006, sections
3.6 and 5.5).
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import lapack

from widemargin._arrays import Floats, Indices
from widemargin.auto.machines.kernel_family import Singles

# The noise's variance starts at this share of the targets', and stays above the least, which float32 needs.
_FIRST_NOISE, _LEAST_NOISE = 0.15, 1e-3
# A target is wild beyond this many times the spread of the middle 98%. The kernel would bend to fit it, so it
# gets the second number as its noise, which silences it.
_TARGET_REACH, _NOISE_OF_WILD_TARGET = 10.0, 1e8
# EP's rounds on each batch. A row keeps its target and its noise from batch to batch, so two will do.
_ROUNDS = 2
# A row's first target and precision: EP's answer for a row of which nothing else is known.
_FIRST_TARGET, _FIRST_PRECISION = 1.8, 0.3
# A row far on the right side has next to no weight. These floors keep its noise finite in float32.
_LEAST_CURVATURE, _LEAST_VARIANCE = 1e-5, 1e-3


class Likelihood(ABC):
    #: The expected spread of the scores, and how strongly the prior holds the scales together.
    size: float
    prior = 4.0
    #: How many steps the kernel takes to learn. Labels tell less in each than quantities do.
    steps: int
    log_noise = float(np.log(_FIRST_NOISE))

    def chances(self, weights: Floats) -> Floats:
        """In proportion to each row's chance of being drawn."""
        return weights

    @abstractmethod
    def derivatives(self, rows: Indices, K: Singles) -> tuple[Singles, float, Any]:
        """By ``K`` and by `log_noise`, and what to `remember`. Threads may call it at once."""

    def remember(self, rows: Indices, found: Any) -> None:  # noqa: B027
        """Keep what a batch found out about its rows."""


class Normal(Likelihood):
    """For quantities. The kernel and `noise` are in units of ``spread``."""

    size, steps = 1.0, 120

    def __init__(self, y: Floats) -> None:
        centre, middle = np.median(y), y.clip(*np.quantile(y, [0.01, 0.99], method="nearest"))
        wild = abs(y - centre) > (_TARGET_REACH * middle.std() or np.inf)
        self.spread = float(y[~wild].std()) or 1.0
        self._targets = (np.where(wild, 0, y - y[~wild].mean()) / self.spread).astype(np.float32)
        self._silence = _NOISE_OF_WILD_TARGET * wild

    @property
    def noise(self) -> float:
        return float(np.exp(self.log_noise)) + _LEAST_NOISE

    def derivatives(self, rows: Indices, K: Singles) -> tuple[Singles, float, Any]:
        A = _inverse(K + self.size**2, self.noise + self._silence[rows])
        W = _by_matrix(A, A @ self._targets[rows])
        return W, float(W.trace()) * (self.noise - _LEAST_NOISE), None


class Probit(Likelihood):
    """For classes: a row's chance of its class is the normal distribution function of its score.

    Least squares on the labels would be quicker, but it spends the kernel on flattening the rows that are
    already right, and so ranks a rare class poorly. Of many classes, each batch takes one against the rest.
    """

    size, steps = 1.65, 170

    def __init__(self, labels: Indices) -> None:
        self._labels, self._counts = labels, np.bincount(labels)
        if len(self._counts) > 2:
            # All the classes' labels weigh against the one prior, but a batch has one class's.
            self.prior /= 2
        own = np.arange(len(self._counts) == 2, len(self._counts))
        self._signs = np.where(labels == own[:, None], np.float32(1), np.float32(-1))
        self._targets = _FIRST_TARGET * self._signs
        self._precisions = np.full_like(self._signs, _FIRST_PRECISION)

    def chances(self, weights: Floats) -> Floats:
        """A rare class is drawn more often. That shifts only the intercept, which is fitted anew."""
        return np.asarray(weights / np.sqrt(np.bincount(self._labels, weights))[self._labels])

    def derivatives(self, rows: Indices, K: Singles) -> tuple[Singles, float, Any]:
        own = self._labels[rows[0]] if len(self._signs) > 1 else 0
        signs, targets, precisions = (
            each[own, rows] for each in (self._signs, self._targets, self._precisions)
        )
        # The intercept has a wide prior, since one class can be rare.
        K = K + 4
        for _ in range(_ROUNDS):
            A = _inverse(K, 1 / precisions)
            alpha = A @ targets
            # What the other rows say of each row's score.
            means = targets - alpha / A.diagonal()
            variances = np.maximum(1 / A.diagonal() - 1 / precisions, _LEAST_VARIANCE)
            targets, precisions = _matched(signs, means.astype(np.float64), variances)
        return _by_matrix(A, alpha), 0.0, (own, targets, precisions)

    def remember(self, rows: Indices, found: Any) -> None:
        own, targets, precisions = found
        self._targets[own, rows], self._precisions[own, rows] = targets, precisions


def _matched(signs: Singles, means: Floats, variances: Singles) -> tuple[Singles, Singles]:
    """The normal observations that would move each score's mean and variance as its label does."""
    widths = np.sqrt(1 + variances)
    z = signs * means / widths
    hazards = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    curvatures = np.maximum(hazards * (z + hazards) / widths**2, _LEAST_CURVATURE / widths**2)
    targets = means + signs * hazards / widths / curvatures
    return targets.astype(np.float32), (curvatures / (1 - curvatures * variances)).astype(np.float32)


def _inverse(K: Singles, noise: Any) -> Singles:
    """``(K + diag(noise))⁻¹``. Where rounding makes that indefinite, more noise is added."""
    A = K.copy()
    A.flat[:: len(A) + 1] += noise
    factor, failed = lapack.spotrf(A.T, lower=True, overwrite_a=True)
    if failed:
        return _inverse(K, 2 * noise + 1e-5 * K.max())
    root = lapack.strtri(factor, lower=True, overwrite_c=True)[0]
    return np.asarray(root.T @ root)


def _by_matrix(A: Singles, alpha: Singles) -> Singles:
    A -= np.outer(alpha, alpha)
    A *= 0.5
    return A
