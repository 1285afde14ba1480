"""What a solver may spend, and the ways in which it can end."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

# A fit has converged when no variable violates optimality by more than tol, and gap ≤ GAP_FACTOR × tol ×
# |primal|. The first rule alone can leave the primal far above its optimum when C is large.
GAP_FACTOR = 5.0
# Where tol bounds only the relative gap, scores may be off by this many times tol, relative to their size.
SCORE_ERROR_PER_GAP = 10.0
# A fit may overrun its time by half as much again, or half a second. Of that, the certificate may take the
# first share, and estimating intercepts without one the second. The rest is for laying out the model.
CERTIFICATE_SHARE, INTERCEPT_SHARE = 0.5, 0.2
# From this many classes on, a time limit may leave some of their functions unsolved, or even unmeasured.
MANY_CLASSES = 20


class Outcome:
    """How a solver ended. Plain integers, which NumPy compares much faster than an enum's members."""

    RUNNING = 0
    CONVERGED = 1
    STALLED = 2  # float64 can do no better
    OUT_OF_STEPS = 3
    OUT_OF_TIME = 4
    COLLAPSED = 5  # a homogeneous objective fell to rounding: there is no margin
    ABANDONED = 6  # another QP of the batch collapsed
    UNMEASURED = 7  # out of time, with none left for the certificate
    NEAR_ZERO = 8  # the optimum is at or near w = 0, so no gap is small beside the objective


@dataclass(frozen=True)
class Budget:
    """When a solver stops, how it may go about its work, and whom it tells of its progress."""

    #: Bounds violations and the gap in the dual loop (see `GAP_FACTOR`), and elsewhere the relative gap.
    tol: float = 1e-3
    steps: int = 1 << 62  # for each problem
    seconds: float = math.inf  # from `started`
    shrinking: bool = True
    #: Whether a linear fit begins with coordinate descent on the dual. None chooses by the data.
    dual: bool | None = None
    #: Of the solver's random orders and samples.
    seed: int = 0
    #: Whether the gap is wanted. Held-out scores need the first rule alone.
    certify: bool = True
    #: Whether the same points will be solved again, so that their kernel rows are worth keeping.
    again: bool = False
    #: Whether a later fit will start from this one, so that its gradient is worth keeping.
    resumable: bool = False
    #: The last working sets are solved to this share of the goal, since the variables outside them undo some.
    inner_share: float = 0.5
    #: Called after each round with the share done, from 0 to 1, and the largest violation.
    report: Callable[[float, float], None] | None = None
    #: Called early in a long fit with an estimate of the seconds that it has left.
    forecast: Callable[[float], None] | None = None
    started: float = field(default_factory=time.perf_counter)

    @property
    def deadline(self) -> float:
        """When the time is up, as a reading of `time.perf_counter`."""
        return self.started + self.seconds

    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def seconds_left(self) -> float:
        return self.seconds - self.elapsed()

    def late(self) -> bool:
        return self.seconds_left() <= 0

    def overtime(self) -> float:
        """The seconds by which a fit may overrun."""
        return max(self.seconds, 1.0) / 2

    def cutoff(self) -> float:
        """When a solver that starts now must drop its work. A late one still has time for a round."""
        return time.perf_counter() + max(self.seconds_left(), 0) + CERTIFICATE_SHARE * self.overtime()
