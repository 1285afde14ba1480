"""Decision rules: from scores to answers. Scores have a row for each function and a column for each point."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.models.pairs import class_pairs, reordered_pairs

#: The score of a class that had no weight, where each class has its own.
NEVER = -1e30


class Rule:
    """The scores are the answer, as in regression. The subclasses choose among classes."""

    def decisions(self, scores: Floats) -> Floats:
        """The scores as ``decision_function`` gives them: a row for each point, or a vector."""
        return np.asarray(scores[0] if len(scores) == 1 else scores.T)

    def decide(self, scores: Floats) -> Any:
        """Each point's answer. A class is given by its position."""
        return self.decisions(scores)

    def clearance(self, scores: Floats) -> Floats:
        """How far all of each point's scores could move without changing its answer."""
        return np.asarray(np.abs(scores).min(axis=0))

    def most_probable(self, probabilities: Floats) -> Any:
        return probabilities.argmax(axis=1)

    def labels(self, answers: Any, classes: Any) -> Any:
        """With the classes, if there are any, in place of their positions."""
        return answers if classes is None else classes.take(answers)

    def of_pairs(self, scores: Floats) -> Floats:
        """A score for each of `class_pairs`, which is positive for its first class."""
        raise NotImplementedError

    def leads(self, scores: Floats) -> Floats:
        """A row for each problem: what divided by ``‖w‖`` is the distance to its boundary."""
        return scores

    def margins(self, scores: Floats, member: Flags) -> Floats:
        """``y f(x)`` in each problem, and infinity outside it. ``member`` flags each class's points."""
        return np.where(member[-len(scores) :], scores, -scores)


@dataclass(frozen=True, eq=False)
class Sign(Rule):
    """Two classes and one function, which is positive for the second."""

    zero_is_positive: bool

    def decide(self, scores: Floats) -> Any:
        return (scores[0] >= 0.0 if self.zero_is_positive else scores[0] > 0.0).view(np.int8)

    def of_pairs(self, scores: Floats) -> Floats:
        return -scores


@dataclass(frozen=True, eq=False)
class Highest(Rule):
    """A function for each class. A tie goes to the first class, or to the first in ``order``.

    If they are ``joint``, the functions came from one problem, which is about the lead of one over the rest.
    """

    joint: bool = False
    order: Indices | None = None

    def decide(self, scores: Floats) -> Any:
        return scores.argmax(axis=0) if self.order is None else self.order[scores[self.order].argmax(axis=0)]

    def clearance(self, scores: Floats) -> Floats:
        second, best = np.partition(scores, -2, axis=0)[-2:]
        return np.asarray((best - second) / 2)

    def of_pairs(self, scores: Floats) -> Floats:
        first, second = class_pairs(len(scores)).T
        return np.asarray(scores[first] - scores[second])

    def leads(self, scores: Floats) -> Floats:
        return np.diff(np.sort(scores, axis=0)[-2:], axis=0) if self.joint else scores

    def margins(self, scores: Floats, member: Flags) -> Floats:
        if not self.joint:
            return super().margins(scores, member)
        return np.asarray(scores.T[member.T] - np.where(member, -np.inf, scores).max(axis=0, keepdims=True))


@dataclass(frozen=True, eq=False)
class Votes(Rule):
    """A function for each of `class_pairs`, which votes for one of its two.

    As in LIBSVM, a score of zero votes for the later class, and a tie of votes goes to the earlier. ``order``
    may list the classes otherwise. ``break_ties`` goes by the summed scores instead. With ``by_class``, the
    decisions have a column for each class, and not for each pair.
    """

    n_classes: int
    by_class: bool = True
    break_ties: bool = False
    order: Indices | None = None

    def decisions(self, scores: Floats) -> Floats:
        return (votes_and_confidence(scores, self.n_classes) if self.by_class else scores).T

    def decide(self, scores: Floats) -> Any:
        if self.break_ties:
            return votes_and_confidence(scores, self.n_classes).argmax(axis=0)
        if self.order is None:
            return votes(scores, self.n_classes).argmax(axis=0)
        pairs, signs = reordered_pairs(self.order)
        return self.order[votes(scores[pairs] * signs[:, None], self.n_classes).argmax(axis=0)]

    def clearance(self, scores: Floats) -> Floats:
        """A class that wins all its pairs is the answer. Where none does, the clearance is not positive."""
        return np.asarray(worst_scores(scores, self.n_classes).max(axis=0))

    def of_pairs(self, scores: Floats) -> Floats:
        return scores

    def margins(self, scores: Floats, member: Flags) -> Floats:
        first, second = member[class_pairs(self.n_classes).T]
        return np.where(first, scores, np.where(second, -scores, np.inf))


class EachLabel(Rule):
    """A function for each label. The answer is a matrix of 0 and 1, with a row for each point."""

    def decide(self, scores: Floats) -> Any:
        return (scores.T > 0).astype(np.int64)

    def most_probable(self, probabilities: Floats) -> Any:
        return (probabilities > 0.5).astype(np.int64)

    def labels(self, answers: Any, classes: Any) -> Any:
        return answers


def class_rule(
    n_classes: int, scheme: str, zero_is_positive: bool = True, order: Indices | None = None, **voting: bool
) -> Rule:
    """The rule for one class a row. ``order`` is that of the classes in a file of LIBSVM or LIBLINEAR."""
    if n_classes == 2:
        return Sign(zero_is_positive if order is None else bool(order[1]))
    return Votes(n_classes, order=order, **voting) if scheme == "ovo" else Highest(scheme == "joint", order)


def votes(scores: Floats, n_classes: int) -> Indices:
    """Each class's wins, from a row of scores for each pair. As in LIBSVM, zero goes to the second class."""
    return _by_class(native.core().count_votes, scores, n_classes, np.int32)


def votes_and_confidence(scores: Floats, n_classes: int) -> Floats:
    """scikit-learn's score for a class: its votes, plus its summed scores squeezed into (−⅓, ⅓) for ties."""
    confidence = _by_class(native.core().sum_scores, scores, n_classes)
    return np.asarray(n_classes - 1 - votes(-scores, n_classes) + confidence / (3 * (np.abs(confidence) + 1)))


def worst_scores(scores: Floats, n_classes: int) -> Floats:
    """Each class's lowest score against any other. It is positive for a class that wins all its pairs."""
    return _by_class(native.core().find_worst_scores, scores, n_classes)


def _by_class(
    tally: Callable[[Any, Floats], None], scores: Floats, n_classes: int, dtype: Any = np.float64
) -> NDArray[Any]:
    """A row for each class. The scores are read in the order in which they are stored."""
    count, by_point = scores.shape[1], scores.flags.f_contiguous
    totals = np.empty((count, n_classes, 1) if by_point else (1, n_classes, count), dtype)
    tally(totals, scores.T if by_point else scores)
    return totals[:, :, 0].T if by_point else totals[0]
