"""Which of many QPs that look noisy after their first round become one working set.

A first round's few points are nearly all support vectors also where the whole QP has few. One QP loses
little by that mistake, but the pairs of several classes would each compute a whole matrix, when they could
share a few rows. So one of them, the scout, is solved whole first, and the others go by its support.
"""

import numpy as np

from widemargin._arrays import Flags, Indices
from widemargin.engines.strategy import is_noisy

# Fewer QPs share too few rows to be worth waiting for a scout.
_FEWEST_QPS_FOR_A_SCOUT = 6


class Scout:
    def __init__(self, sizes: Indices) -> None:
        self._sizes, self._suspects = sizes, np.zeros(len(sizes), dtype=bool)
        self._scout = -1
        self._noisy = None if len(sizes) >= _FEWEST_QPS_FOR_A_SCOUT else True  # None until the scout is back

    def ready(self, running: Indices) -> Indices:
        """The QPs that need not wait for it."""
        return np.array([self._scout]) if self._noisy is None and self._scout in running else running

    def whole(self, which: Indices, suspect: Flags, support: Indices) -> Flags:
        """Note a round of these QPs, and say which of all are to be whole. ``support`` is of all too."""
        self._suspects[which] |= suspect
        if self._noisy is None and self._scout in which:
            self._noisy = bool(is_noisy(support[self._scout] / self._sizes[self._scout]))
        elif self._scout < 0 and suspect.any():
            self._scout = int(which[suspect.argmax()])
        return self._suspects if self._noisy else np.arange(len(self._sizes)) == self._scout
