"""What comes back from a solver: the functions that it found, and how near the optimum they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Flags, Floats, Indices, Matrix, sparse
from widemargin.models.linear import margins_of
from widemargin.problems.budget import GAP_FACTOR, Outcome
from widemargin.problems.certificate import Certificate

# The fields of a solution that have an entry for each problem.
_OF_EACH_PROBLEM = ("norm", "primal", "dual", "outcome", "steps")


class Entries(NamedTuple):
    """The nonzero coefficients of kernel functions, in the order of the functions."""

    functions: Indices
    points: Indices
    values: Floats

    def at(self, functions: Indices, points: Indices) -> Floats:
        """The coefficient of each of these points in its function. Repeated entries are added up."""
        pairs = (self.functions, functions), (self.points, points)
        shape = tuple(1 + max(own.max(initial=0), wanted.max(initial=0)) for own, wanted in pairs)
        matrix = sparse.csr_array((self.values, (self.functions, self.points)), shape)
        return np.asarray(matrix[functions, points])

    def only(self, chosen: Flags | Indices) -> "Entries":
        return Entries(self.functions[chosen], self.points[chosen], self.values[chosen])

    def times(self, factor: float) -> "Entries":
        return Entries(self.functions, self.points, factor * self.values)

    def matrix(self, n_functions: int) -> tuple[Indices, Matrix]:
        """The points that are used, and a sparse matrix with a column for each."""
        points, columns = np.unique(self.points, return_inverse=True)
        return points, sparse.csr_array((self.values, (self.functions, columns)), (n_functions, len(points)))


class HeldOut(NamedTuple):
    """The scores of some rows, each by a fit without that row. They are NaN where there was no time for one.

    Pairs of classes score only their own rows, and are laid out like their coefficients (`models.pairs`).
    """

    rows: Indices
    scores: Floats  # a column for each of the rows


class FoldScores(NamedTuple):
    """What a fold's fit in a search says of its held-out rows."""

    converged: bool
    scores: Callable[[Indices], Floats]  # from positions among those rows, to a row for each function
    winners: Indices | None = None  # each row's class if that is known without its scores, and otherwise −1

    @staticmethod
    def of(scores: Floats, converged: bool = True) -> "FoldScores":
        """From the scores of all the held-out rows."""
        return FoldScores(converged, partial(np.take, scores, axis=1))


@dataclass(frozen=True, eq=False)
class Solution:
    """Functions ``f(x) = w·φ(x) + b``, and bounds on the optimum of each problem.

    Each function has a problem of its own, except that a joint problem has a function for each class.

    Attributes
    ----------
    weights
        A matrix with a row for each function, or its `Entries`. A column is a feature or, with a kernel, a
        training point.
    norm, primal, dual, outcome, steps
        For each problem: ``‖w‖²``, the two objectives, an `Outcome`, and the iterations that it took.
    history
        For each round: the seconds so far, the distance from the stopping rule, and the dual objective.
    objectives
        The primal objective after each round, summed over the problems, of the solvers that report it.
    coefficients
        Each problem's dual variables, where the weights are not those themselves.
    epsilon
        Half the width of the tube that ν-regression found.
    resume
        Whatever else the solver needs to start from here.
    """

    weights: Any
    intercepts: Floats
    norm: Floats
    primal: Floats
    dual: Floats
    outcome: NDArray[np.int8]
    steps: Indices
    history: Floats = field(default_factory=lambda: np.empty((0, 3)))
    objectives: Floats = field(default_factory=lambda: np.empty(0))
    coefficients: Sequence[Floats] = ()
    epsilon: float = 0.0
    held_out: HeldOut | None = None
    resume: Any = None

    @staticmethod
    def unsolved(intercepts: Floats, weights: Any = None) -> "Solution":
        """Functions of which nothing is proved. By default they are constant kernel functions."""
        count, none = len(intercepts), np.empty(0, dtype=np.int64)
        norm, primal, dual = np.zeros(count), np.full(count, np.inf), np.full(count, -np.inf)
        outcome, steps = np.full(count, Outcome.UNMEASURED, dtype=np.int8), np.zeros(count, dtype=np.int64)
        weights = Entries(none, none, np.empty(0)) if weights is None else weights
        return Solution(weights, intercepts, norm, primal, dual, outcome, steps)

    @staticmethod
    def join(parts: Sequence["Solution"]) -> "Solution":
        """Of kernel problems that were solved one batch after another."""
        if len(parts) == 1:
            return parts[0]
        entries, histories, first, earlier = [], [], 0, np.zeros(3)
        for part in parts:
            entries.append(part.weights._replace(functions=part.weights.functions + first))
            histories.append(part.history + earlier)
            first += len(part.intercepts)
            earlier[2] += part.history[-1:, 2].sum()
        names = "intercepts", *_OF_EACH_PROBLEM
        arrays: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        weights = Entries(*map(np.concatenate, zip(*entries, strict=True)))
        return Solution(weights, **arrays, history=np.concatenate(histories))

    def updated(self, problems: Indices, part: "Solution") -> "Solution":
        """Of kernel problems, with a ``part`` in place of some ``problems``, for which it has no entries."""
        arrays: Any = {name: getattr(self, name).copy() for name in ("intercepts", *_OF_EACH_PROBLEM)}
        for name, values in arrays.items():
            values[problems] = getattr(part, name)
        added = part.weights._replace(functions=problems[part.weights.functions])
        weights = Entries(*map(np.concatenate, zip(self.weights, added, strict=True)))
        history = part.history + np.array([0, 0, np.delete(self.dual, problems).sum()])
        return Solution(weights.only(weights.functions.argsort(kind="stable")), **arrays, history=history)

    @property
    def converged(self) -> Flags:
        return np.asarray(self.outcome == Outcome.CONVERGED)

    @property
    def all_converged(self) -> bool:
        """For the end of a small fit, of which NumPy's reductions are a noticeable part."""
        return self.outcome.tobytes().count(Outcome.CONVERGED) == len(self.outcome)

    @property
    def stopped(self) -> Flags:
        """Whether time ran out on each problem."""
        return np.asarray((self.outcome == Outcome.OUT_OF_TIME) | (self.outcome == Outcome.UNMEASURED))

    def certificate(self) -> Certificate:
        dual = np.minimum(self.dual, self.primal)
        return Certificate(self.primal, dual, self.primal - dual, self.converged)

    def margins(self, positive: bool = False) -> Floats:
        """Each problem's ``1 / ‖w‖``, or NaN where that was not measured.

        If the kernel is ``positive``, a norm below zero is rounding.
        """
        margins = margins_of(np.maximum(self.norm, 0.0) if positive else self.norm)
        return (
            margins if self.all_converged else np.where(self.outcome == Outcome.UNMEASURED, np.nan, margins)
        )

    def with_bounds(self, primal: Floats, dual: Floats) -> "Solution":
        """These bounds on the optimum, but infinite ones for the problems that were not measured."""
        unknown = self.outcome == Outcome.UNMEASURED
        return replace(self, primal=np.where(unknown, np.inf, primal), dual=np.where(unknown, -np.inf, dual))

    def unmeasured(self, problems: Flags | bool = True) -> "Solution":
        """The same functions, where those of some ``problems`` are stand-ins whose objectives are unknown."""
        outcome = np.where(problems, np.int8(Outcome.UNMEASURED), self.outcome)
        norm = np.where(problems, 0.0, self.norm)
        return replace(self, outcome=outcome, norm=norm).with_bounds(self.primal, self.dual)

    def held_to(self, tol: float) -> "Solution":
        """A hard margin is scaled up to clear rounding. If that opened its gap too far, it has stalled."""
        wide = self.converged & (self.dual < (1 - GAP_FACTOR * tol) * self.primal)
        return replace(self, outcome=np.where(wide, np.int8(Outcome.STALLED), self.outcome))

    def out_of_time(self) -> "Solution":
        """The same, where time ran out on work that belongs with it, such as its folds."""
        return replace(self, outcome=np.where(self.converged, np.int8(Outcome.OUT_OF_TIME), self.outcome))

    def among(self, slots: Indices, count: int) -> "Solution":
        """With its problems' results in some ``slots`` of ``count``. ``w = 0`` solves the other problems."""
        padded: Any = {name: np.zeros(count, dtype=getattr(self, name).dtype) for name in _OF_EACH_PROBLEM}
        padded["outcome"][:] = Outcome.CONVERGED
        for name, values in padded.items():
            values[slots] = getattr(self, name)
        return replace(self, **padded)
