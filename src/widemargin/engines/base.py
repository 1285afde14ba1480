"""What solvers and estimators ask of whoever computes kernel values.

An `Engine` holds the training points. It gives Gram matrices and products ``K @ coefficients``. A
`DualState` is such a product kept up to date while a solver moves the coefficients. It lives with the engine,
so that the gradient stays beside the data, and a round moves only the working set.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.qps import QPBatch, Segments, offsets_of, runs
from widemargin.engines.strategy import MOST_WORKING_SET_SIZE, Costs, Strategy, strategy_for


@dataclass(frozen=True, eq=False)
class WorkingSets:
    """For each QP in ``which``, some of its variables, in ascending order and end to end."""

    which: Indices
    offsets: Indices
    variables: Indices

    @staticmethod
    def whole(segments: Segments, which: Indices) -> "WorkingSets":
        """All the variables of these QPs."""
        sizes = segments.sizes[which]
        return WorkingSets(which, offsets_of(sizes), runs(segments.offsets[which], sizes))

    @cached_property
    def sizes(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def part(self, k: int) -> slice:
        """Where the ``k``-th set is among `variables`."""
        return slice(self.offsets[k], self.offsets[k + 1])

    def of(self, chosen: NDArray[np.bool_]) -> "WorkingSets":
        """The sets of some of the QPs."""
        if chosen.all():
            return self
        starts, sizes = self.offsets[:-1][chosen], self.sizes[chosen]
        return WorkingSets(self.which[chosen], offsets_of(sizes), self.variables[runs(starts, sizes)])

    def at(self, positions: Indices) -> "WorkingSets":
        """The same QPs, with the variables at these ascending positions."""
        return WorkingSets(self.which, positions.searchsorted(self.offsets), self.variables[positions])

    def total(self, values: NDArray[Any]) -> Floats:
        """Each set's sum of a value for each of its variables. A set may be empty."""
        if len(self.which) == 1:
            return np.asarray(np.add.reduce(values, dtype=np.float64, keepdims=True))
        totals, filled = np.zeros(len(self.which)), self.sizes > 0
        totals[filled] = np.add.reduceat(values, self.offsets[:-1][filled], dtype=np.float64)
        return totals


class Selection(NamedTuple):
    """Working sets, and how far their QPs are from optimal.

    A variable's *descent* is ``−s_i gradient_i``. The last three fields have a column for each sum. At the
    optimum ``highest ≤ lowest`` (LIBSVM's ``m ≤ M``), and the sum's multiplier lies between them.
    """

    sets: WorkingSets
    free: Indices  # how many in each set are strictly between their bounds
    highest: Floats  # the largest descent among variables whose term in the sum can rise, or −inf
    lowest: Floats  # the smallest among those whose term can fall, or +inf
    level: Floats  # the mean descent of the set's free variables, or NaN


class Measures(NamedTuple):
    """Sums over the variables of some QPs."""

    objective: Floats  # ½ βᵀ(K + D)β − pᵀβ
    norm: Floats  # βᵀKβ
    gap: Floats  # Σ max over feasible t of: r (t − β) − ½ D (t − β)², where r = −gradient − s × multiplier
    span: Floats  # Σ (upper − lower) over free variables, with |β| for an infinite one: the gap's sensitivity
    span_squared: Floats


class RoughSums(NamedTuple):
    """Of rounded points. Each array has a column for each query."""

    scores: Floats
    spreads: Floats  # for each row of sizes, Σ (size × k × the point's step)²
    steps: Floats  # to which the queries were rounded
    norms: Floats  # ‖x − centre‖² of the rounded queries


class RoughExpansion(NamedTuple):
    """What `Engine.rough_expansion` gives."""

    sums: Callable[[Matrix], RoughSums]
    steps: Floats  # to which the engine's points were rounded
    norms: Floats  # their ‖x − centre‖²


class Method(IntEnum):
    """How a working set is solved."""

    GRAM = 0  # from its Gram matrix, by SMO and Newton steps (native/qp/smo.cpp)
    BLOCKS = 1  # by block coordinate descent over neighbourhoods (native/dual/blocks.cpp)
    SWEEP = 2  # by a single pass in random order (native/dual/sweep.cpp)
    FACTOR = 3  # by one Cholesky factor (native/qp/range_space.cpp), which takes no step if it fails


class DualState(ABC):
    """The coefficients ``beta`` of a batch of QPs, and their gradient ``(K + D)β − p`` in float64."""

    beta: Floats
    #: Whether `solve_by_blocks` works, so that a working set may have any size.
    has_blocks = False
    #: How many times over this state is able to shrink a QP.
    levels = 1

    @abstractmethod
    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        """Choose working sets.

        Each side of each sum gets the steepest ``bound`` variables at a bound, and ``free`` of the others.
        Of 16 or more at a bound, half may be traded for a random sample.
        """

    @abstractmethod
    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        """Minimise over each set, in at most ``steps`` steps. Return the new values and the steps taken.

        In a large set, variables that satisfy optimality at a bound may be left there.
        """

    def solve_by_blocks(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float, method: Method
    ) -> tuple[Floats, Indices]:
        """`solve` by any other method than `Method.GRAM`, if `has_blocks`."""
        raise NotImplementedError

    @abstractmethod
    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        """Give the variables these values, and return the change of each objective."""

    @abstractmethod
    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        """``caps`` stands in for infinite bounds in the gap. A shrunk QP must have been screened."""

    @abstractmethod
    def gradient(self) -> Floats:
        """The whole gradient, on the host. No QP may be shrunk."""

    def gram(self, qp: int, positions: Indices) -> NDArray[Any] | None:
        """The Gram matrix of some of a QP's variables, if the dual state has a quicker way than its engine.

        Its rows may be padded, and the next call may overwrite it.
        """
        return None

    def room(self) -> float:
        """How many kernel values can be kept from one round to the next."""
        return np.inf

    def most_whole(self, again: bool) -> int:
        """Prepare to solve QPs whole, and return the size up to which that is sure to be quickest.

        With ``again``, QPs on the same points will follow, so kernel rows are worth keeping.
        """
        return 0

    def aim_at_gap(self, share: float) -> None:  # noqa: B027
        """A hint: a set that is its whole QP may go on until its gap is under this share of the primal."""

    def retire(self, which: Indices) -> None:  # noqa: B027
        """A hint: these QPs are done, and kernel rows that only they used will not be wanted again."""

    def shrink(self, which: Indices, bound: Indices, sample: Indices) -> None:  # noqa: B027
        """A hint: until `unshrink`, only some variables need count.

        They are the free ones, about ``bound`` of the steepest on each side, and ``sample`` drawn at random.
        """

    def unshrink(self, which: Indices) -> None:  # noqa: B027
        """Undo the last `shrink`, and bring the variables that it set aside up to date."""

    def screen(self, which: Indices, error: Floats) -> Indices:
        """Safe screening: prove that variables set aside at zero are still optimal, and restore the others.

        ``error`` bounds the gradient's error. Return how many variables each QP then has, or zero where
        it has to be unshrunk instead.
        """
        return np.zeros(len(which), dtype=np.int64)


class Engine(ABC):
    """The kernel values of one set of training points."""

    n_points: int
    threads: int = 1
    #: Whether kernel values are float32 for now.
    float32: bool = False
    #: The error of a kernel value, relative to ``lengths[i] * lengths[j]``.
    rounding: float = float(np.finfo(np.float64).eps)
    costs: Costs = Costs()
    #: Whether the gradient is updated through ``w``, so that a round's cost does not grow with the moves.
    through_weights: bool = False
    #: What was subtracted from every point, if that changes the kernel's values.
    origin: Floats | None = None
    most_variables: int = MOST_WORKING_SET_SIZE
    _lengths: Floats | None

    @property
    def strategy(self) -> Strategy:
        return strategy_for(self.costs, self.through_weights)

    @property
    def lengths(self) -> Floats | None:
        """``√|k(x, x)|`` for each point, or None if all are 1."""
        return self._lengths

    @property
    def given_type(self) -> Any:
        """The type that the values of a user's function or matrix came in."""
        return np.float64

    def diagonal(self) -> Floats:
        """``|k(x, x)|`` for each point, also where `lengths` has only estimates."""
        lengths = self.lengths
        return np.ones(self.n_points) if lengths is None else lengths * lengths

    @abstractmethod
    def gram(self, points: Indices) -> Floats:
        """``K[points, points]``."""

    @abstractmethod
    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        """``coefficients @ K[columns, rows]``, over all rows by default. ``exact`` asks for float64 values.

        The coefficients are a dense or sparse matrix with a row for each function.
        """

    def scores(self, support: Indices, weights: Floats, rows: Indices, exact: bool = False) -> Floats:
        """`product` for one function and ascending points. An engine may save work where they overlap."""
        return np.asarray(self.product(support, weights[None], rows, exact)[0])

    def gram_product(self, room: int = 0, coarse: bool = False) -> Callable[[Floats], Floats]:
        """The function ``coefficients ↦ coefficients @ K``, for dense coefficients and one caller at a time.

        It may save work by the symmetry of ``K``, and keep ``room`` bytes of values between calls. If
        ``coarse``, it may keep them in 16 bits, in steps of up to 2⁻¹⁵ of the largest in a row.
        """
        return lambda coefficients: self.product(np.arange(self.n_points), coefficients)

    @abstractmethod
    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        """The function ``X ↦ coefficients @ k(points, X)``, which threads may call at once."""

    def rounding_bits(self) -> list[int]:
        """The numbers of bits in which `rough_expansion` is much quicker than `expansion`, fewest first."""
        return []

    def rough_expansion(self, coefficients: Matrix, sizes: Matrix, bits: int) -> RoughExpansion:
        """`expansion` on points that are rounded at random."""
        raise NotImplementedError

    @abstractmethod
    def open(self, qps: QPBatch, beta: Floats, gradient: Floats) -> DualState:
        """A dual state that starts from ``beta`` and its gradient, and takes over both arrays."""

    def duplicates(
        self, points: Indices, kinds: Indices, weights: Floats
    ) -> tuple[Indices, Floats, Floats] | None:
        """Find the ``points`` that have equal rows and equal ``kinds``. None if that would not be cheap.

        Return, for each point, the position of its first copy, the total weight of its earlier copies, and
        that of all its copies if it is the first, or else zero.
        """
        return None

    def solves_pairs_whole(self, segments: Segments) -> bool:
        """Whether these QPs, which have been solved, were pairs of small classes, each one working set."""
        return False

    def refine(self) -> None:  # noqa: B027
        """Use float64 from now on. Open dual states must be dropped."""

    def set_kernel(self, kernel: Any) -> None:
        """Change a formula's gamma, and keep any cached dot products. Open dual states must be dropped."""
        raise NotImplementedError

    def forget(self) -> None:  # noqa: B027
        """A hint: no more will be solved, so cached rows can make room for the model."""

    def check_function(self) -> None:  # noqa: B027
        """Before a fit: refuse a user's kernel function that cannot be called on blocks of points."""

    def close(self) -> None:  # noqa: B027
        """Let go of whatever is held in other processes or on a device."""
