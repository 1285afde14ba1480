"""From scores to probabilities. Scores have a column for each point, and probabilities a row.

A pair of classes has Platt's sigmoid, ``r_ij = P(i | i or j) = 1 / (1 + exp(A f + B))``. *Coupling* makes one
distribution of the pairs. A fit gives a `Softmin` or a `Softmax`. Models of earlier releases and of LIBSVM
keep the second method of Wu, Lin and Weng (2004): the ``p`` that sums to one and minimises
``pᵀQp = ½ Σ (r_ji p_i − r_ij p_j)²``.
"""

from dataclasses import dataclass

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.models.pairs import class_pairs, pair_table, reordered_pairs
from widemargin.models.rules import Rule, worst_scores

# The slope ``A`` of a pair that has a class without weight. Its score is ±1 or beyond, so it is certain.
CERTAIN = -40.0
# A class with fewer rows has too few held-out scores to place its boundaries.
SMALL_CLASS = 30.0
# LIBSVM's limit on a pair's confidence. It keeps the coupling's system regular.
LEAST_PROBABILITY = 1e-7
# The least ratio of a small, unbeaten class's probability to the next: a lead that survives printing.
LEAD = 1.01
# Log odds are cut here, so that a sum of odds cannot overflow even in float32.
LARGEST_LOG_ODDS = 70.0
# `Softmin` compares each class with this many. On 26 to 300 classes, the log loss was that of all the pairs.
LEADING_CLASSES = 16
# Up to this many classes, choosing the leaders would take longer than comparing with all.
MOST_CLASSES_ALL_LEADING = 48


class Calibration:
    """A subclass defines one of the two methods."""

    #: Whether the model predicts the most probable class, and not by its rule.
    decides = False

    @property
    def width(self) -> int:
        """About how many numbers it makes for each point, where that may be far more than the scores."""
        return 1

    def probabilities(self, rule: Rule, scores: Floats) -> Floats:
        return np.exp(self.log_probabilities(rule, scores))

    def log_probabilities(self, rule: Rule, scores: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities(rule, scores))


@dataclass(frozen=True, eq=False)
class Softmax(Calibration):
    """``scores / temperature + bias`` are log odds. ``each_alone``: against the rest, as in LIBLINEAR."""

    each_alone: bool = False
    temperature: float = 1.0
    bias: Floats | None = None
    decides: bool = False

    def log_probabilities(self, rule: Rule, scores: Floats) -> Floats:
        if len(scores) == 1:
            logs = np.column_stack([np.zeros_like(scores[0]), scores[0]])
        else:
            logs = -np.logaddexp(0, -scores.T) if self.each_alone else scores.T
        if self.bias is not None:
            logs = logs / self.temperature + self.bias
        logs = logs - logs.max(axis=1, keepdims=True)
        return np.asarray(logs - np.log(np.exp(logs).sum(axis=1, keepdims=True)))

    def sigmoids(self) -> tuple[Floats, Floats]:
        """The ``A`` and ``B`` that it gives each pair of classes."""
        assert self.bias is not None
        first, second = self.bias[class_pairs(len(self.bias)).T]
        return np.full(len(first), -1 / self.temperature), second - first


@dataclass(frozen=True, eq=False)
class Sigmoids(Calibration):
    """Platt's sigmoid for each label, where a row may have many."""

    A: Floats
    B: Floats
    decides: bool = True

    def log_probabilities(self, rule: Rule, scores: Floats) -> Floats:
        return np.asarray(-np.logaddexp(0, self.A * scores.T + self.B))


@dataclass(frozen=True, eq=False)
class Coupling(Calibration):
    """Platt's sigmoid for each pair of classes, coupled. If it decides, ``sizes`` count as in `couple`."""

    A: Floats
    B: Floats
    n_classes: int
    decides: bool = True
    sizes: Indices | None = None

    @property
    def width(self) -> int:
        return 4 * self.n_classes**2

    def probabilities(self, rule: Rule, scores: Floats) -> Floats:
        return couple(
            rule.of_pairs(scores), self.A, self.B, self.n_classes, self.sizes if self.decides else None
        )


@dataclass(frozen=True, eq=False)
class Softmin(Coupling):
    """``p_i ∝ 1 / Σ_j (r_ji / r_ij)^(1 / temperature)``: a class's worst pairs decide its chance.

    At a temperature of 1 this is the coupling of Price, Knerr, Personnaz and Dreyfus (1995). Many pairs that
    are each a little unsure add up to far too much doubt, and a lower temperature takes that back.

    The sum is over a point's `LEADING_CLASSES`, those with the highest `worst_scores`, so its cost grows with
    the classes and not with their pairs. Pairs whose odds agree with one another lose nothing by that.
    """

    temperature: float = 1.0

    @property
    def width(self) -> int:
        return 4 * self.n_classes * min(self.n_classes, LEADING_CLASSES)

    @property
    def present(self) -> Flags:
        return np.ones(self.n_classes, bool) if self.sizes is None else self.sizes > 0

    def probabilities(self, rule: Rule, scores: Floats) -> Floats:
        scores, k = rule.of_pairs(scores), self.n_classes
        if k <= MOST_CLASSES_ALL_LEADING:
            leaders, pairs = np.arange(k)[:, None], pair_table(k)[:, :, None]
            logs = scores[pair_table(k)]
        else:
            worst = np.where(self.present, worst_scores(scores, k).T, -np.inf)
            leaders = np.argsort(-worst, kind="stable")[:, :LEADING_CLASSES].T
            pairs = pair_table(k)[leaders].transpose(0, 2, 1)
            logs = np.take_along_axis(scores[None], pairs, axis=1)
        # The axes are the leaders, the classes and the points. A class against itself gets a sign of zero.
        factors = np.sign(leaders[:, None] - np.arange(k)[:, None]) / self.temperature
        logs *= self.A[pairs] * factors
        logs += self.B[pairs] * factors
        against = np.exp(logs.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS, out=logs), out=logs).sum(axis=0)
        # A leader's odds against itself are 1, and no other class may fare better than that.
        p = self.present / np.maximum(against.T, 1, order="C")
        return np.asarray(p / p.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class LibsvmCoupling(Coupling):
    """With LIBSVM's digits, which depend on the ``order`` of the classes in its file (`couple_as_libsvm`)."""

    order: Indices | None = None
    always: bool = False

    def probabilities(self, rule: Rule, scores: Floats) -> Floats:
        order = np.arange(self.n_classes) if self.order is None else self.order
        pairs, signs = reordered_pairs(order)
        scores, A, B = rule.of_pairs(scores)[pairs] * signs[:, None], self.A[pairs], signs * self.B[pairs]
        return couple_as_libsvm(scores, A, B, self.n_classes, self.always)[:, np.argsort(order)]


def _pairwise_chances(scores: Floats, A: Floats, B: Floats, n_classes: int) -> Floats:
    """``r``, of shape (points, classes, classes), with zeros on the diagonal."""
    with np.errstate(over="ignore"):
        wins = (1 / (1 + np.exp(A * scores.T + B))).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    first, second = class_pairs(n_classes).T
    r = np.zeros((len(wins), n_classes, n_classes))
    r[:, first, second], r[:, second, first] = wins, 1 - wins
    return r


def _coupling_matrix(r: Floats) -> Floats:
    Q, diagonal = -r * r.transpose(0, 2, 1), np.arange(r.shape[1])
    Q[:, diagonal, diagonal] = np.square(r).sum(axis=1)
    return Q


def couple(scores: Floats, A: Floats, B: Floats, n_classes: int, sizes: Indices | None = None) -> Floats:
    """The exact minimum.

    A small class wins its pairs only narrowly, and would be overtaken by a rival that it beat but that beats
    the rest by more. Given the classes' ``sizes``, a small one that wins all its pairs is raised to the top.
    """
    if not (fitted := A != CERTAIN).all():
        # Coupling would leak some probability to a class without weight.
        present, p = np.unique(class_pairs(n_classes)[fitted]), np.zeros((scores.shape[1], n_classes))
        sizes = None if sizes is None else sizes[present]
        p[:, present] = couple(scores[fitted], A[fitted], B[fitted], len(present), sizes)
        return p
    r = _pairwise_chances(scores, A, B, n_classes)
    if n_classes == 2:
        return np.asarray(r.sum(axis=2))
    # Adding (Σ p)² changes nothing under the constraint, and makes the matrix positive definite.
    Q = _coupling_matrix(r) + 1
    p = np.maximum(np.linalg.solve(Q, np.ones((len(r), n_classes, 1)))[:, :, 0], 1e-300)
    if sizes is not None and (small := sizes < SMALL_CLASS).any():
        unbeaten = small & ((r > 0.5).sum(axis=2) == n_classes - 1)
        rival = np.where(unbeaten, 0.0, p).max(axis=1, keepdims=True)
        p = np.where(unbeaten, np.maximum(p, LEAD * rival), p)
    return np.asarray(p / p.sum(axis=1, keepdims=True))


def couple_as_libsvm(scores: Floats, A: Floats, B: Floats, k: int, always: bool = False) -> Floats:
    """LIBSVM stops its coordinate descent early, so only the same steps and rule give the same digits.

    With ``always`` it descends for two classes too, as the older LIBSVM inside scikit-learn does.
    """
    r = _pairwise_chances(scores, A, B, k)
    if k == 2 and not always:
        return np.asarray(r.sum(axis=2))
    Q, result, rows = _coupling_matrix(r), np.full((len(r), k), 1 / k), np.arange(len(r))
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
