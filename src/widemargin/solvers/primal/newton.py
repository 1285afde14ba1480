"""Newton's method on ``penalty(w) + loss(scores)``, for rows of data, kernel values or Nyström features.

A loss with kinks is minimised in *rounds*. Each smooths the loss around a guess at its dual coefficients, the
*multipliers* (see `Loss.coefficients`), and takes steps to the minimum of the result. The next round starts
from the coefficients found, with a higher ``sigma``, which smooths less. That is the augmented Lagrangian
method: it converges at any ``sigma``, and faster at a higher one. A smooth loss needs an infinite ``sigma``
and one round.

The coefficients of a smoothed loss are feasible for the dual, so each round ends with a duality gap. What the
features are, and how a step's linear system is solved, is the business of an `Iterate`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from widemargin.native.deadline import check_deadline
from widemargin.solvers.bounds import Bounds
from widemargin.solvers.primal.line_search import Line

# A round that is solved in this many steps was easy.
_FEW_STEPS = 4
# A step that gains less than this share of the objective is lost in rounding, unless it halves the residual.
_NEGLIGIBLE_GAIN = 1e-14
# A round has made progress if it brings the gap, or the errors, to this share of what they last were.
_PROGRESS = 0.9
# An interrupted round had little chance of progress, so it counts as only this share of an idle one.
_INTERRUPTED_WEIGHT = 0.2
# While new multipliers alone bring the violation to this share of the last, sigma is high enough.
_FAST_CONVERGENCE = 0.1
# A round that runs out of steps is tried again with a sigma this many times lower.
_RETREAT = 10.0
# A round of Huber's smoothing aims its violation at this share of tol, to leave room for the residual.
_HUBER_AIM = 0.75
# It raises sigma by at most this factor, so that the last round's weights remain a good start.
_HUBER_GROWTH = 4.0


@dataclass(frozen=True)
class Tuning:
    """What suits the cost and the accuracy of one kind of step."""

    #: A round is solved at a residual of this share of tol.
    aim: float
    #: A run has stalled after more rounds than this without progress.
    patience: int
    #: A round ends after this many steps, so that its progress is seen and its multipliers are updated.
    steps_per_round: int = 40
    #: A round that less smoothing will follow ends once a step gains this share of `Errors.smoothing`.
    inexactness: float = 0.0
    #: New multipliers come with this many times the sigma: after one step, after a few, and after more.
    growth: tuple[float, float, float] = (100, 10, 3)
    #: Whether the errors are shares of the duality gap. If not, they are held to tol as well as the gap.
    errors_are_gaps: bool = False


class Errors(NamedTuple):
    """How far an iterate is from the optimum. The first two have no units, and are compared with tol."""

    residual: float  # what more steps reduce
    violation: float  # what only less smoothing reduces
    smoothing: float  # about how much less smoothing would lower the objective
    objective: float  # the objective's size, by which to judge rounding


class Iterate(ABC):
    """The point that Newton's method moves, over some kind of features. ``errors`` follow each move."""

    tuning: Tuning
    bounds: Bounds
    errors: Errors
    sigma = math.inf
    #: The lowest sigma worth trying and the highest. They are infinite if the loss is never to be smoothed.
    sigmas = (math.inf, math.inf)

    @abstractmethod
    def aim(self) -> Line:
        """Solves Newton's equations for a direction, and returns the smoothed objective along it."""

    @abstractmethod
    def move(self, length: float) -> None:
        """Goes along that direction."""

    @abstractmethod
    def measure(self, solved: bool) -> None:
        """Ends a round by bringing the bounds up to date. ``solved`` says whether the round met its aim."""

    def smooth(self, sigma: float, recentre: bool) -> None:
        """Sets ``sigma``. To ``recentre`` is to make the present coefficients the multipliers."""
        self.sigma = sigma

    def prefers_huber(self) -> bool:
        """Whether the next round should keep the smoothing centred on the kinks, and only narrow it."""
        return False

    def interrupts(self) -> bool:
        """Whether the round must end now, solved or not."""
        return False

    def gives_up(self) -> bool:
        """Whether more rounds are of no use, for a reason that the gap does not show."""
        return False


class _Ending(Enum):
    SOLVED = auto()  # as well as the round needs
    OUT_OF_STEPS = auto()
    INTERRUPTED = auto()


class Newton:
    """One run, which improves the iterate's bounds until they have taken ``steps`` steps in all."""

    def __init__(self, iterate: Iterate, steps: int) -> None:
        self.iterate, self.bounds, self.tuning, self.steps = iterate, iterate.bounds, iterate.tuning, steps
        self._gap, self._error, self._violation = iterate.bounds.gap, math.inf, math.inf

    def run(self) -> None:
        iterate, bounds, idle = self.iterate, self.bounds, 0.0
        while bounds.steps < self.steps and not iterate.gives_up():
            began, sigma = bounds.steps, iterate.sigma
            ending = self._round()
            iterate.measure(ending is _Ending.SOLVED)
            error = max(iterate.errors.residual, iterate.errors.violation)
            if bounds.converged and (self.tuning.errors_are_gaps or error <= bounds.tol):
                return
            if progress := bounds.gap < _PROGRESS * self._gap or error < _PROGRESS * self._error:
                idle, self._gap, self._error = 0.0, bounds.gap, min(error, self._error)
            if ending is not _Ending.INTERRUPTED:
                self._smooth_less(ending is _Ending.SOLVED, bounds.steps - began, progress)
            # Errors that are no part of the gap may need a far higher sigma before the gap narrows.
            rising = iterate.sigma > sigma and not self.tuning.errors_are_gaps and not bounds.converged
            if not progress and not rising:
                idle += _INTERRUPTED_WEIGHT if ending is _Ending.INTERRUPTED else 1
            # Once the gap is met, the last digits of the errors are worth only one idle round.
            if idle > (1 if bounds.converged else self.tuning.patience):
                return

    def _round(self) -> _Ending:
        """Takes steps towards the minimum of one smoothed objective."""
        iterate, bounds, tuning = self.iterate, self.bounds, self.tuning
        for _ in range(min(tuning.steps_per_round, self.steps - bounds.steps)):
            check_deadline()
            line = iterate.aim()
            before, length, gain = iterate.errors.residual, line.minimum(), -line.slope
            iterate.move(length)
            bounds.steps += 1
            errors = iterate.errors
            lost = gain <= _NEGLIGIBLE_GAIN * errors.objective and errors.residual > before / 2
            # A short step may only have met a kink. That matters if its coefficients become multipliers.
            gain *= length if iterate.prefers_huber() else 1
            good_enough = errors.violation > bounds.tol and gain <= tuning.inexactness * errors.smoothing
            if errors.residual <= tuning.aim * bounds.tol or length == 0 or lost or good_enough:
                return _Ending.SOLVED
            if iterate.interrupts():
                return _Ending.INTERRUPTED
        return _Ending.OUT_OF_STEPS

    def _smooth_less(self, solved: bool, steps: int, progress: bool) -> None:
        """Sets the smoothing of the next round, from how the last one went."""
        iterate, tol, (first, highest) = self.iterate, self.bounds.tol, self.iterate.sigmas
        previous, violation = self._violation, iterate.errors.violation
        if math.isinf(iterate.sigma):
            # Under a large C, a squared loss is as hard as one with kinks, and is smoothed like one.
            if not solved and not self.bounds.converged:
                iterate.smooth(first, recentre=True)
            return
        if self.tuning.errors_are_gaps and (violation <= tol or not solved):
            return
        if not solved:  # its coefficients would be poor multipliers, and a lower sigma is easier
            iterate.smooth(max(iterate.sigma / _RETREAT, first), recentre=False)
            return
        if huber := iterate.prefers_huber():  # whose gap goes with the square of its width, 1 / sigma
            growth = min(math.sqrt(violation / (_HUBER_AIM * tol)), _HUBER_GROWTH)
        elif progress and violation <= _FAST_CONVERGENCE * previous:
            growth = 1
        else:  # the easier the round was, the harder the next can be
            growth = self.tuning.growth[(steps > 1) + (steps > _FEW_STEPS)]
        self._violation = violation
        iterate.smooth(min(iterate.sigma * growth, highest), recentre=not huber)
