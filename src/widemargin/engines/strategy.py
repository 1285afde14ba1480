"""The kernel solver's tuning: from what an engine's kernel values cost to how the solver spends them.

A value that costs more to compute than to fetch is *cached*. The solver then takes few new variables in a
round, because each needs a row. Any other value is *recomputed*, and the solver takes few, large rounds.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices

# The most variables in a working set. Past this, its Gram matrix costs more than the rounds that it saves.
MOST_VARIABLES = 5120
# The share of the memory budget that is kept for working sets' Gram matrices.
GRAM_SHARE = 1 / 6
# A QP this small is one working set under every strategy.
WHOLE = 400
# QPs go on together while their rows take no more values than this. Later ones then reuse the memory.
WAVE = 40e6
# A well-conditioned QP takes a few SMO steps for each variable. One that takes this many is crawling.
CRAWL = 12
# The more of its first working set a QP keeps as support vectors, the more it will have. Their rows cost more
# than a triangle of its matrix if it keeps this share, plus this much for each of its variables.
_NOISY_SHARE, _NOISY_SLOPE = 0.6, 1 / 16_000
# The violators added to each side of a working set: this share of the support vectors, up to a limit.
_VIOLATORS_SHARE, _MOST_VIOLATORS = 1 / 2, 1024
# A smaller random sample of variables says nothing about the rest.
FEWEST_TO_SAMPLE = 16
# A working set is solved to this fraction of its QP's violation. The next round would undo any more.
_INNER_FRACTION = 1 / 16
# A QP is easy while it has taken at most this many steps for each support vector.
_EASY = 6
# Where the engine allows it, a working set goes by blocks if it has this many variables, and this many free.
# With fewer free its matrix has a low rank, and Newton's method does better.
FEWEST_FOR_BLOCKS, FEWEST_FREE_FOR_BLOCKS = 1200, 512
# Blocks take this many times the steps of plain SMO, and each costs far less.
BLOCK_STEPS = 4
# A QP of over so many variables is swept while it has more violators than a few working sets take: when so
# many support vectors are yet to come, or so many variables have just reached or left a bound.
FEWEST_TO_SWEEP, SWEEP_SUPPORT, SWEEP_CROSSINGS = 5000, 3000, 1500


class Costs(NamedTuple):
    """Of one kernel value, in float32 multiplications."""

    compute: float = math.inf
    fetch: float = 40.0  # a cached value is written once and read several times


@dataclass(frozen=True)
class Strategy:
    #: Whether kernel rows are kept from one round to the next.
    caches: bool
    #: A QP of up to this many variables is one working set.
    whole: int
    #: The least violators on each side of a working set are a sixteenth of the QP, within this range.
    first_violators: tuple[int, int]
    #: Whether half of them are traded for a random sample, which stops the model swinging between rounds.
    samples: bool
    #: What replaces `_INNER_FRACTION` in an easy QP.
    easy_fraction: float
    #: How many times over a QP may be shrunk.
    levels: int
    #: A reserve is a third of the QP, within this range of multiples of the expected support vectors.
    reserve: tuple[float, float]
    #: With more free variables than this, a reserve is likely to miss some support vectors.
    few_free: float
    #: A QP of up to this many variables becomes one working set if it turns out to have many support vectors.
    whole_if_noisy: int = 0

    def becomes_whole(self, sizes: Indices, kept: Floats) -> Flags:
        """``kept`` is the share of each QP's last working set that became support vectors."""
        return np.asarray((sizes <= self.whole_if_noisy) & (kept >= _NOISY_SHARE + _NOISY_SLOPE * sizes))

    def violators(self, sizes: Indices, support: Indices, crawling: Flags, most_variables: int) -> Floats:
        """How many variables at a bound each side of a working set takes in."""
        least = np.where(crawling, _MOST_VIOLATORS, np.clip(sizes // 16, *self.first_violators))
        wanted = np.maximum(support * _VIOLATORS_SHARE, least)
        return np.asarray(np.minimum(wanted, min(_MOST_VIOLATORS, most_variables // 5)))

    def sample(self, violators: Indices, sizes: Indices) -> Indices:
        """How many variables to draw at random, in place of half of each side's ``violators``."""
        if not self.samples:
            return 0 * violators
        return violators * ((violators >= FEWEST_TO_SAMPLE) & (violators < sizes // 2))

    def inner_fraction(self, steps: Indices, support: Indices) -> Floats:
        """The fraction of its QP's violation to which a working set is solved."""
        return np.where(steps <= _EASY * support, self.easy_fraction, _INNER_FRACTION)


_CACHED = Strategy(
    caches=True,
    whole=WHOLE,
    first_violators=(64, 64),  # few rows are wasted on points that do not stay
    samples=False,
    easy_fraction=1 / 100,  # steps cost less than another round's rows
    levels=1,  # a cached row covers the variables of one level
    reserve=(1.3, 2.2),
    few_free=math.inf,
)
# The native core fills a triangle of the matrix on all cores. A larger one is slow to get from the system.
_CACHED_NATIVE = replace(_CACHED, whole_if_noisy=4096)
_RECOMPUTED = Strategy(
    caches=False,
    whole=2500,  # the inner solver computes only the rows that it uses
    first_violators=(64, 256),
    samples=True,
    easy_fraction=_INNER_FRACTION,
    levels=2,
    reserve=(3.0, 3.0),
    few_free=200,
)
# An update through w costs one pass over the points however many variables moved, so shrinking saves little.
_THROUGH_WEIGHTS = replace(_RECOMPUTED, whole=WHOLE, levels=0)


def strategy_for(costs: Costs, through_weights: bool = False) -> Strategy:
    if through_weights:
        return _THROUGH_WEIGHTS
    if costs.compute < costs.fetch:
        return _RECOMPUTED
    return _CACHED if costs.compute == math.inf else _CACHED_NATIVE


def most_variables(budget: float, itemsize: int) -> int:
    """The largest working set whose Gram matrix, with its padding, fits its share of the budget."""
    return int(min(max(math.sqrt(budget * GRAM_SHARE / itemsize) - 96, WHOLE), MOST_VARIABLES))
