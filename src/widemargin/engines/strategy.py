"""The kernel solver's tuning: from what an engine's kernel values cost to how the solver spends them.

A value that costs more to compute than to fetch is *cached*. The solver then takes few new variables in a
round, because each needs a row. Any other value is *recomputed*, and the solver takes few, large rounds.

Pairs of classes run in waves, so that later ones reuse the cache's pages of those that have finished. Where
values are costly, a new row copies from the cached rows whatever symmetry gives. In a search over ``gamma``
the cache holds dot products. Kernels of the intersection keep most support vectors moving under a large
``C``, so their rows are then cached even if they are cheap.

With many small classes, each pair is one working set. It shares each class's own Gram matrix with that
class's other pairs (native/cache/class_cache.hpp), and starts from the rows that supported the earlier ones.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices

# A larger working set's Gram matrix would cost more than the rounds that it saves.
MOST_WORKING_SET_SIZE = 5120
# This share of an engine's memory is kept for the Gram matrices of working sets.
GRAM_MEMORY_SHARE = 1 / 6
# A QP of up to this many variables is always one working set, since choosing among them would cost more.
ALWAYS_WHOLE_SIZE = 400
# Up to this size, SMO and then a factor on the whole QP beat blocks. That does not hold for regression, which
# has twin variables on each point: if its tube is thin they tie, and the factor cannot take over.
MOST_WHOLE_SIZE_BEFORE_BLOCKS = 4096
# QPs are solved together until their kernel rows hold this many values. The others wait, and then reuse the
# same memory, which is quicker than getting more from the system.
MOST_VALUES_PER_WAVE = 40e6
# A well-conditioned QP takes a few SMO steps for each variable. One that takes this many is said to crawl.
CRAWLING_STEPS_PER_VARIABLE = 12
# A QP is noisy if this share of its variables are support vectors. Computing their rows then costs more than
# computing half of its whole matrix, so a small one becomes one working set.
_NOISY_SUPPORT_SHARE = 0.4
# A working set takes in the worst violators, so the share of it that stays overstates the QP's by this much.
_KEPT_SHARE_EXCESS = 0.2
# More is asked of a larger QP, since its whole matrix grows faster than the rows do.
_KEPT_SHARE_EXCESS_PER_VARIABLE = 1 / 16_000
# Working sets grow with the model, so that a large model is reached in few rounds.
_NEW_VIOLATORS_PER_SUPPORT_VECTOR = 1 / 2
# With fewer new variables, a round's fixed costs would outweigh its work.
_LEAST_NEW_VIOLATORS = 64
# Each new variable costs a kernel row, which is wasted if it does not stay a support vector.
_MOST_NEW_VIOLATORS = 1024
# Where a value costs this many multiplications, the Gram matrix of violators that never move is a large part
# of a round, so half as many are taken.
_LEAST_COST_FOR_FEWER_VIOLATORS = 256
# Blocks need no Gram matrix, so each side of their working set takes in at least this many violators for each
# free variable. With fewer, those that are left out undo much of each round.
BLOCK_VIOLATORS_PER_FREE_VARIABLE = 0.7
# A smaller random sample of variables says nothing about the rest.
FEWEST_VARIABLES_TO_SAMPLE = 16
# A working set is solved to this fraction of its QP's violation. The next round would undo any more.
_INNER_VIOLATION_FRACTION = 1 / 16
# A QP that has taken no more steps than this is easy, so solving its working sets further costs little.
_EASY_STEPS_PER_SUPPORT_VECTOR = 6
# A smaller working set is solved sooner with its Gram matrix than block by block.
FEWEST_VARIABLES_FOR_BLOCKS = 1200
# With fewer free variables the set's matrix has a low rank, and Newton's method does better than blocks.
FEWEST_FREE_FOR_BLOCKS = 512
# Solving by blocks takes this many times the steps of plain SMO, so it is allowed that many more.
BLOCK_STEP_FACTOR = 4
# A step of blocks costs about this many of a Cholesky factor's multiplications for each free variable.
_FACTOR_WORK_PER_BLOCK_STEP = 25
# A sweep visits all of a QP's variables in random order. It pays only in a large QP that has more violators
# than a few working sets could take in.
FEWEST_VARIABLES_TO_SWEEP = 5000
# There are that many violators if a sample predicts this many more support vectors.
FEWEST_COMING_SUPPORT_TO_SWEEP = 3000
# There are also that many if this many variables have lately reached or left a bound.
FEWEST_CROSSINGS_TO_SWEEP = 1500
# Under a squared loss, this many free variables are solved sooner in random batches than in neighbourhoods.
FEWEST_FREE_FOR_ONLY_SWEEPS = 8000
# If such a sweep gains more than this share of what the last did, the error is local, and blocks take over.
SLOW_SWEEP_GAIN_RATIO = 1 / 2
# Later batches disturb the earlier ones, so small violations are not worth their kernel rows. Such a sweep
# stops at a fraction of the violation: this many times the share of its gain that it leaves to the next.
SWEEP_FRACTION_PER_GAIN_RATIO = 1.8
# With a larger fraction, the errors that it leaves would hide the smooth part from each batch.
MOST_SWEEP_FRACTION = 0.3
# The largest errors are a few outliers, and the last sweeps move only those: they stop this near the goal.
LEAST_SWEEP_SHARE_OF_GOAL = 0.9
# The share that is assumed before any sweep has shown it.
LIKELY_SWEEP_GAIN_RATIO = 0.1


class Costs(NamedTuple):
    """The cost of computing a kernel value, or of fetching it from the cache, in float32 multiplications."""

    compute: float = math.inf
    fetch: float = 40.0  # a cached value is written once and read several times

    @property
    def caches(self) -> bool:
        return bool(self.compute >= self.fetch)


@dataclass(frozen=True)
class Strategy:
    #: Whether kernel rows are kept from one round to the next.
    caches: bool
    #: A QP of up to this many variables is one working set.
    whole: int
    #: Each side of a working set takes in at least a sixteenth of the QP, but no fewer violators than
    #: `_LEAST_NEW_VIOLATORS`, and no more than this until the model has grown.
    most_first_violators: int
    #: Whether half of those violators are traded for a random sample, which stops the model from swinging.
    samples: bool
    #: The fraction of its QP's violation to which an easy QP's working set is solved.
    easy_fraction: float
    #: How many times over a QP may be shrunk.
    levels: int
    #: A reserve is a third of the QP, but within these multiples of the expected support vectors.
    least_reserve_factor: float
    most_reserve_factor: float
    #: With more free variables than this, a reserve is likely to miss some support vectors.
    few_free: float
    #: A QP of up to this many variables becomes one working set if it turns out to have many support vectors.
    whole_if_noisy: int = 0
    #: The share of the usual new violators that a working set takes in once the model has grown.
    growth: float = 1.0

    def is_small_and_noisy(self, sizes: Indices | float, support_share: Floats | float) -> Flags:
        """Whether QPs are solved soonest from half of their own matrices, with no rows cached or shared."""
        return np.asarray((sizes <= self.whole_if_noisy) & is_noisy(support_share))

    def becomes_whole(self, sizes: Indices, kept: Floats) -> Flags:
        """``kept`` is the share of each QP's last working set that became support vectors."""
        excess = _KEPT_SHARE_EXCESS + _KEPT_SHARE_EXCESS_PER_VARIABLE * sizes
        return self.is_small_and_noisy(sizes, kept - excess)

    def violators(self, sizes: Indices, support: Indices, crawling: Flags, most_variables: int) -> Floats:
        """How many variables at a bound each side of a working set takes in."""
        first = np.minimum(np.maximum(sizes // 16, _LEAST_NEW_VIOLATORS), self.most_first_violators)
        least = np.where(crawling, _MOST_NEW_VIOLATORS, first)
        grown = np.minimum(support * _NEW_VIOLATORS_PER_SUPPORT_VECTOR, _MOST_NEW_VIOLATORS)
        wanted = np.maximum(self.growth * grown, least)
        return np.asarray(np.minimum(wanted, min(_MOST_NEW_VIOLATORS, most_variables // 5)))

    def sample(self, violators: Indices, sizes: Indices) -> Indices:
        """How many variables to draw at random, in place of half of each side's ``violators``."""
        if not self.samples:
            return 0 * violators
        return violators * ((violators >= FEWEST_VARIABLES_TO_SAMPLE) & (violators < sizes // 2))

    def inner_fraction(self, steps: Indices, support: Indices) -> Floats:
        """The fraction of its QP's violation to which a working set is solved."""
        easy = steps <= _EASY_STEPS_PER_SUPPORT_VECTOR * support
        return np.where(easy, self.easy_fraction, _INNER_VIOLATION_FRACTION)


_CACHED = Strategy(
    caches=True,
    whole=ALWAYS_WHOLE_SIZE,
    most_first_violators=64,  # few rows are wasted on points that do not stay
    samples=False,
    easy_fraction=1 / 100,  # steps cost less than another round's rows
    levels=1,  # a cached row covers the variables of one level
    least_reserve_factor=1.3,
    most_reserve_factor=2.2,
    few_free=math.inf,
)
# The native core can compute half of a noisy QP's symmetric matrix on all cores, which beats computing rows.
# Beyond this size, getting the matrix's memory from the system takes too long.
_CACHED_NATIVE = replace(_CACHED, whole_if_noisy=4096)
# Its rounds are smaller, so the next undoes more of each, and the last digits of a working set are wasted.
_COSTLY_NATIVE = replace(_CACHED_NATIVE, growth=0.5, easy_fraction=1 / 30)
_RECOMPUTED = Strategy(
    caches=False,
    whole=2500,  # the inner solver computes only the rows that it uses
    most_first_violators=256,
    samples=True,
    easy_fraction=_INNER_VIOLATION_FRACTION,
    levels=2,
    least_reserve_factor=3.0,
    most_reserve_factor=3.0,
    few_free=200,
)
# An update through w costs one pass over the points however many variables moved, so shrinking saves little.
_THROUGH_WEIGHTS = replace(_RECOMPUTED, whole=ALWAYS_WHOLE_SIZE, levels=0)


def strategy_for(costs: Costs, through_weights: bool = False) -> Strategy:
    if through_weights:
        return _THROUGH_WEIGHTS
    if not costs.caches:
        return _RECOMPUTED
    if costs.compute == math.inf:
        return _CACHED
    return _COSTLY_NATIVE if costs.compute >= _LEAST_COST_FOR_FEWER_VIOLATORS else _CACHED_NATIVE


def is_noisy(support_share: Floats | float) -> Flags:
    """``support_share`` is the share of each QP's variables that are support vectors."""
    return np.asarray(support_share >= _NOISY_SUPPORT_SHARE)


def factor_pays(free: Indices, block_steps: Floats) -> Flags:
    """Whether factoring the matrix of so many ``free`` variables is quicker than so many steps of blocks."""
    return np.asarray(free**3 / 6 < _FACTOR_WORK_PER_BLOCK_STEP * free * block_steps)


def most_variables(memory: float, itemsize: int) -> int:
    """The largest working set whose Gram matrix, with its padding, fits its share of the memory."""
    fitting = math.sqrt(memory * GRAM_MEMORY_SHARE / itemsize) - 96
    return int(min(max(fitting, ALWAYS_WHOLE_SIZE), MOST_WORKING_SET_SIZE))
