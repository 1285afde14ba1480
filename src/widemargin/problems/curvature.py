"""The second derivative ``H`` of a loss in the scores.

It is ``diag(a)``, less ``a aᵀ / Σa`` over each group of scores whose coefficients have a fixed sum: the
classes of one point, or the candidates of one bag. Scores are numbered row by row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, sparse


@dataclass(frozen=True, eq=False)
class Curvature:
    """``H``, on the points where it is not zero.

    Attributes
    ----------
    rows, weights
        Those points, and their ``a``.
    typical
        The size of an ``a``, for where there are none.
    offsets, shares
        Where each group begins and the last ends, and ``a / Σa``. Shares are zero where the sum is not fixed.
    """

    rows: Indices
    weights: Floats
    typical: float
    offsets: Indices | None = None
    shares: Floats | None = None

    @staticmethod
    def across_classes(rows: Indices, weights: Floats, typical: float) -> "Curvature":
        offsets = np.arange(len(rows) + 1) * weights.shape[1]
        return Curvature(rows, weights, typical, offsets, weights / weights.sum(axis=1, keepdims=True))

    @property
    def outputs(self) -> int:
        return 1 if self.weights.ndim == 1 else int(self.weights.shape[1])

    @property
    def diagonal(self) -> Floats:
        return self.weights if self.shares is None else self.weights * (1 - self.shares)

    def times(self, change: Floats) -> Floats:
        if self.offsets is None or self.shares is None or not len(self.rows):
            return self.weights * change
        means = np.add.reduceat((self.shares * change).ravel(), self.offsets[:-1])
        return np.asarray(self.weights * (change - means.repeat(np.diff(self.offsets)).reshape(change.shape)))

    @cached_property
    def entries(self) -> Indices:
        """The scores that have curvature."""
        return np.flatnonzero(self.weights)

    def root(self, entries: Indices) -> Any:
        """The given rows of a sparse ``B`` with ``H = BᵀB``."""
        count = len(entries)
        root = sparse.csr_array((np.ones(count), entries, np.arange(count + 1)), (count, self.weights.size))
        if self.offsets is not None and self.shares is not None:
            root = root - self._by_group(self.shares)[np.searchsorted(self.offsets, entries, "right") - 1]
        return sparse.diags_array(np.sqrt(self.weights.ravel()[entries])) @ root

    def coupling(self) -> Any:
        """A sparse ``U`` with ``H = diag(a) − UᵀU``, or None."""
        return None if self.shares is None else self._by_group(np.sqrt(self.weights * self.shares))

    def _by_group(self, values: Floats) -> Any:
        assert self.offsets is not None
        shape = (len(self.offsets) - 1, values.size)
        return sparse.csr_array((values.ravel(), np.arange(values.size), self.offsets), shape)
