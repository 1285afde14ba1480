"""``max_time``: one limit for the search, the fit and the scores.

A learner stops by its own ``max_time``, and keeps its model. Other work, such as a prediction, runs under
`widemargin.native.deadline.until`, and is dropped when the time is up.
"""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from widemargin.estimators.notices import notice_of

# A solver overruns its own limit a little, so the whole may take this share more, or these seconds if longer.
_GRACE_SHARE, _MIN_GRACE_SECONDS = 0.25, 0.3
# A search, of settings or of a threshold, gets this share of the time that is left. The fit needs the rest.
SEARCH_SHARE = 0.5
# A fit whose model has yet to be scored gets this share of the time that is left. The scoring needs the rest.
SCORED_FIT_SHARE = 0.6


@dataclass(frozen=True)
class TimeLimit:
    """``seconds`` is the user's limit, or None. ``end`` is a reading of `time.perf_counter`."""

    seconds: float | None = None
    end: float = math.inf

    @staticmethod
    def since(started: float, seconds: float | None) -> "TimeLimit":
        """The limit of work that ``started`` then. However long reading took, half of it remains."""
        if seconds is None or seconds == math.inf:
            return TimeLimit()
        end = max(started + seconds, time.perf_counter() + seconds / 2)
        return TimeLimit(seconds, end + max(_GRACE_SHARE * seconds, _MIN_GRACE_SECONDS))

    def __str__(self) -> str:
        return f"--max-time {self.seconds:g}"

    def left(self) -> float:
        return max(self.end - time.perf_counter(), 0.0)

    def part(self, share: float) -> "TimeLimit":
        """The limit of a step that may take this share of the time that is left."""
        return TimeLimit(self.seconds, time.perf_counter() + share * self.left())

    @contextmanager
    def as_max_time(self, estimator: Any) -> Iterator[None]:
        """Within the block, the time that is left is the estimator's ``max_time``.

        Its warnings, and afterwards its arguments, show the user's limit.
        """
        if self.seconds is not None:
            estimator.max_time = min(self.left(), self.seconds)
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield
        finally:
            if self.seconds is not None:
                estimator.max_time = self.seconds
            for warning in caught:
                warnings.warn(self._worded(warning.message), warning.category, stacklevel=1)

    def _worded(self, warning: Warning | str) -> str:
        """A warning in the user's terms, who set neither this step's ``max_time`` nor a search's grid."""
        if (notice := notice_of(warning)) is None:
            return str(warning)
        late = notice.setting == "max_time"
        if notice.edge:
            name, direction = notice.edge
            notice = replace(notice, advice=f"Try a {direction} {'-C' if name == 'C' else f'--{name}'}.")
        elif notice.of_search and late:
            notice = replace(notice, advice="Raise --max-time, or use fewer --folds.")
        elif notice.of_search:
            notice = replace(notice, advice="Try --scale, a larger --tol, or --set max_iter=N.")
        return notice.worded(str(self) if late and self.seconds is not None else None)
