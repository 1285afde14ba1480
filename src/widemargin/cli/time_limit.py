"""``--max-time``: one limit for the search, the fit and the scores of a command.

A learner stops by its own ``max_time``, and keeps its model. Anything else, such as a prediction, is
interrupted as if by Ctrl-C.
"""

import _thread
import math
import re
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# A solver overruns its own limit a little, so a command may take a quarter more, or this many seconds.
_LEAST_GRACE = 0.3
# Windows has no alarm. The signal is only simulated, so any other one serves.
_SIGNAL = getattr(signal, "SIGALRM", signal.SIGTERM)


class OutOfTime(KeyboardInterrupt):
    """The solvers unwind from this as they do from Ctrl-C, and no search takes it for a failed fit."""


@dataclass(frozen=True)
class TimeLimit:
    """``seconds`` is the user's limit, or None. ``end`` is when work is interrupted, by `time.monotonic`."""

    seconds: float | None = None
    end: float = math.inf

    @staticmethod
    def since(started: float, seconds: float | None) -> "TimeLimit":
        """The limit of a command that ``started`` then. However long reading took, half of it remains."""
        if seconds is None or seconds == math.inf:
            return TimeLimit()
        if not seconds >= 0:
            raise ValueError(f"--max-time must be a number of seconds, not {seconds:g}.")
        end = max(started + seconds, time.monotonic() + seconds / 2)
        return TimeLimit(seconds, end + max(seconds / 4, _LEAST_GRACE))

    def __str__(self) -> str:
        return f"--max-time {self.seconds:g}"

    def left(self) -> float:
        return max(self.end - time.monotonic(), 0.0)

    def part(self, share: float) -> "TimeLimit":
        """The limit of a step that may take this share of the time that is left."""
        return TimeLimit(self.seconds, time.monotonic() + share * self.left())

    @contextmanager
    def as_max_time(self, estimator: Any) -> Iterator[None]:
        """Within the block, the time that is left is the estimator's ``max_time``.

        Its warnings, and afterwards its arguments, show the user's limit.
        """
        if self.seconds is None:
            yield
            return
        estimator.max_time = min(self.left(), self.seconds)
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield
        finally:
            estimator.max_time = self.seconds
            for warning in caught:
                warnings.warn(self.named_in(warning.message), warning.category, stacklevel=1)

    def named_in(self, message: object) -> str:
        """A solver's warning, with the user's limit in place of the part of it that the solver was given."""
        return (
            str(message) if self.seconds is None else re.sub(r"max_time=[-+.\de]*\d", str(self), str(message))
        )

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Raise `OutOfTime` in the block when the time is up. Only the main thread can be interrupted."""
        if not self.left():
            raise OutOfTime
        if self.left() > threading.TIMEOUT_MAX or threading.current_thread() is not threading.main_thread():
            yield
            return
        armed = True

        def interrupt(*_: Any) -> None:
            if armed:
                raise OutOfTime

        timer = threading.Timer(self.left(), _thread.interrupt_main, [_SIGNAL])
        previous = signal.signal(_SIGNAL, interrupt)
        try:
            timer.start()
            yield
        finally:
            armed = False
            timer.cancel()
            if timer.is_alive():
                timer.join()
            signal.signal(_SIGNAL, previous)
