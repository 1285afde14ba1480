"""The points of an online learner, as rows of data or in a kernel's feature space.

A learner sees weights with one row a problem: ``w`` for rows of data, and ``β`` with a kernel. The last entry
of a row is for the constant feature. A pass over the points is native, and reports each of its steps.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
from widemargin.engines.design import Design
from widemargin.engines.kernel_matrix import KernelMatrix
from widemargin.problems.budget import Budget
from widemargin.solvers.threads import parallel_map

# The most points in a native batch, since Ctrl-C waits for one.
_LARGEST_BATCH = 2048
# The most points in a block of a kernel pass, so that its Gram matrix stays in the cache.
_LARGEST_BLOCK = 256
# A call needs room for a record of each pass that it may make, and max_iter may be huge.
_MOST_PASSES_PER_CALL = 4096


class PassBlock(NamedTuple):
    """Consecutive points of a pass: rows of data, or of their Gram matrix. A native loop takes one."""

    rows: Any
    is_gram: bool
    order: Indices  # among `rows`
    points: Indices | slice  # the point that each of `rows` is
    positions: slice  # in the whole pass


# (problem, block, state, steps): a native loop, which changes the state and fills in the steps.
NativePass: TypeAlias = Callable[[int, PassBlock, Floats, Floats], None]


def calls_in_time(budget: Budget) -> Iterator[int]:
    """The most passes that each call may make, for as long as there is time. There is always one call."""
    if budget.seconds == math.inf:
        yield from repeat(_MOST_PASSES_PER_CALL)
    while True:
        began = time.perf_counter()
        yield 1
        # A pass is never cut short, so none is begun that would end after the cutoff.
        if budget.late() or 2 * time.perf_counter() - began > budget.cutoff():
            return


class FeatureSpace(ABC):
    """``count`` points, with the squared lengths ``norms``. Weights have ``width`` entries."""

    count: int
    width: int
    norms: Floats
    largest_batch: int
    positive: bool = True

    def orders(self, random: np.random.BitGenerator | None, passes: int = 1) -> Indices:
        """A row for each pass, with the points in a ``random`` order, or else in their own."""
        orders = np.empty((passes, self.count), np.int64)
        native.core().linear_orders(random and random.capsule, orders)
        return orders

    @abstractmethod
    def run(
        self, weights: Floats, problems: Indices, order: Indices, batch: int, native_pass: NativePass
    ) -> Floats:
        """Takes some problems through the points, changing their weights. Returns a row of steps each."""

    @abstractmethod
    def combine(self, factors: Floats, points: Indices) -> Floats:
        """The weights that each row of factors makes of the points. No point comes twice."""

    @abstractmethod
    def scores(self, weights: Floats, points: Indices | None = None) -> Floats:
        """One row for each row of weights."""

    @abstractmethod
    def squared_lengths(self, weights: Floats, scores: Floats | None = None) -> Floats:
        """``‖w‖²`` for each row, given no constant feature. Their scores on all points may save work."""


class InputSpace(FeatureSpace):
    """The rows of a design matrix."""

    def __init__(self, design: Design) -> None:
        self.design, self.count, self.width, self.norms = design, design.count, design.width, design.norms
        self.largest_batch = _LARGEST_BATCH

    def run(
        self, weights: Floats, problems: Indices, order: Indices, batch: int, native_pass: NativePass
    ) -> Floats:
        steps = np.empty((len(problems), len(order)))
        block = PassBlock(self.design.rows, False, order, slice(None), slice(0, len(order)))
        parallel_map(
            self.design,
            lambda k: native_pass(problems[k], block, weights[problems[k]], steps[k]),
            len(problems),
        )
        return steps

    def combine(self, factors: Floats, points: Indices) -> Floats:
        return self.design.combine(np.ascontiguousarray(factors.T), points)

    def scores(self, weights: Floats, points: Indices | None = None) -> Floats:
        return self.design.scores(weights, points).T

    def squared_lengths(self, weights: Floats, scores: Floats | None = None) -> Floats:
        return np.asarray(np.einsum("kj,kj->k", weights, weights))


class KernelSpace(FeatureSpace):
    """Over the last ``count`` points of ``K``. Any before them are the support vectors of earlier passes."""

    def __init__(self, K: KernelMatrix, count: int, constant: float) -> None:
        K.keep_if_small()
        self.K, self.count, self.constant, self.positive = K, count, constant, K.positive
        self.first, self.width = K.count - count, K.count + 1
        self.norms = K.diagonal[self.first :] + constant * constant
        self.largest_batch = int(np.clip(math.sqrt(K.memory / 64), 16, _LARGEST_BLOCK))
        self._own = np.arange(self.first, K.count)
        # The weights that the last pass left, and their scores: few change in a perceptron's later passes.
        self._cached: tuple[Floats, Floats] | None = None

    def run(
        self, weights: Floats, problems: Indices, order: Indices, batch: int, native_pass: NativePass
    ) -> Floats:
        steps = np.empty((len(problems), len(order)))
        cached = self._cached is not None and np.array_equal(self._cached[0], weights)
        scores = self._cached[1] if self._cached is not None and cached else self.scores(weights)
        length = self.largest_batch // batch * batch
        for start in range(0, len(order), length):
            positions = slice(start, min(start + length, len(order)))
            points, block_steps = order[positions], steps[:, positions]
            gram = Design(self.K.gram(points + self.first) + self.constant**2)
            block = PassBlock(gram.rows, True, np.arange(len(points)), points, positions)
            for k, problem in enumerate(problems):
                native_pass(problem, block, np.append(scores[problem, points], 0.0), block_steps[k])
            moved = self.K.times(block_steps, points + self.first, self._own)
            scores[problems] += moved + self.constant**2 * block_steps.sum(axis=1, keepdims=True)
        weights[problems] += self.combine(steps, order)
        self._cached = (weights.copy(), scores)
        return steps

    def combine(self, factors: Floats, points: Indices) -> Floats:
        weights = np.zeros((len(factors), self.width))
        weights[:, points + self.first] = factors
        weights[:, -1] = self.constant * factors.sum(axis=1)
        return weights

    def scores(self, weights: Floats, points: Indices | None = None) -> Floats:
        rows = self._own if points is None else points + self.first
        return self.K.times(weights[:, :-1], rows=rows) + self.constant * weights[:, -1:]

    def squared_lengths(self, weights: Floats, scores: Floats | None = None) -> Floats:
        if scores is not None and self.first == 0:
            return np.asarray((weights[:, :-1] * scores).sum(axis=1))
        used = np.flatnonzero(weights[:, :-1].any(axis=0))
        return np.asarray((weights[:, used] * self.K.times(weights[:, used], used, used)).sum(axis=1))
