"""A fit's progress bar, on standard error."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The bar never claims less time left than this share of the time so far, since a forecast can fall short.
_LEAST_SHARE_LEFT = 0.1


class FitProgress:
    """How far a fit has come. With a forecast it goes by the clock, since one round can take minutes."""

    def __init__(self) -> None:
        self._started, self._end, self._done = time.perf_counter(), math.nan, 0.0
        self.violation = math.inf

    def report(self, done: float, violation: float) -> None:
        self._done, self.violation = max(done, self._done), violation

    def forecast(self, seconds: float) -> None:
        self._end = time.perf_counter() + seconds

    def seconds_left(self) -> float:
        """NaN without a forecast."""
        now = time.perf_counter()
        return max(self._end - now, _LEAST_SHARE_LEFT * (now - self._started))

    def done(self) -> float:
        elapsed, left = time.perf_counter() - self._started, self.seconds_left()
        return self._done if math.isnan(left) or self._done == 1 else elapsed / (elapsed + left)


@contextmanager
def progress_bar(title: str, measure: str | None = "violation") -> Iterator[FitProgress]:
    """``measure`` names the number that the solver reports, if there is one."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn, TimeElapsedColumn

    progress = FitProgress()

    class Bar(Progress):
        def get_renderables(self) -> Any:
            left = progress.seconds_left()
            note = f"about {left:,.0f} s left" if left >= 1 and progress.done() < 1 else ""
            for task in self.task_ids:
                self.update(task, completed=progress.done(), violation=progress.violation, left=note)
            return super().get_renderables()

    violation = TextColumn(measure + " {task.fields[violation]:.1e}" if measure else "")
    left = TextColumn("{task.fields[left]}")
    columns = *Progress.get_default_columns()[:3], violation, TimeElapsedColumn(), left
    with Bar(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        bar.add_task(title, total=1.0, violation=math.inf, left="")
        yield progress
        progress.report(1.0, progress.violation)
