"""From scores to classes. Scores have a row for each function and a column for each point."""

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.models.pairs import class_pairs

# The score of a class that had no weight, where each class has its own.
NEVER = -1e30
# Votes for this many points are counted sooner than a loop over the classes starts.
_FEW_POINTS = 16


def votes(scores: Floats, n_classes: int) -> Indices:
    """Each class's wins, from a row of scores for each pair. As in LIBSVM, zero goes to the second class."""
    if (count := scores.shape[1]) <= _FEW_POINTS:
        pairs = class_pairs(n_classes)
        # Arithmetic is quicker than np.where, whose branches are hard to predict.
        cells = (scores > 0) * (pairs[:, :1] - pairs[:, 1:]) + pairs[:, 1:]
        if count > 1:
            cells = cells * count + np.arange(count)
        return np.bincount(cells.ravel(), minlength=n_classes * count).reshape(n_classes, count)
    wins = np.zeros((n_classes, scores.shape[1]), dtype=np.int16 if n_classes < 1 << 15 else np.int64)
    first = 0
    for i in range(n_classes - 1):
        won = scores[first : first + n_classes - 1 - i] > 0
        wins[i] += won.sum(axis=0, dtype=wins.dtype)
        wins[i + 1 :] += ~won
        first += len(won)
    return wins


def votes_and_confidence(scores: Floats, n_classes: int) -> Floats:
    """scikit-learn's score for a class: its votes, plus its summed scores squeezed into (−⅓, ⅓) for ties."""
    confidence, first = np.zeros((n_classes, scores.shape[1])), 0
    for i in range(n_classes - 1):
        own = scores[first : first + n_classes - 1 - i]
        confidence[i] += own.sum(axis=0)
        confidence[i + 1 :] -= own
        first += len(own)
    return np.asarray(n_classes - 1 - votes(-scores, n_classes) + confidence / (3 * (np.abs(confidence) + 1)))
