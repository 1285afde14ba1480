"""The parts of a fit's warning, so that the command line can word it with its flags.

The warning itself is of scikit-learn's own class, which programs compare with. It carries the `Notice`.
"""

import inspect
import warnings
from dataclasses import dataclass
from itertools import takewhile
from traceback import walk_stack
from typing import Any

from sklearn.exceptions import ConvergenceWarning


@dataclass(frozen=True)
class Notice:
    """Reads ``event (setting=value). detail advice``.

    Attributes
    ----------
    event
        What happened, without a full stop.
    setting, value
        The limit that was reached, such as ``max_time``, if one was.
    detail
        What that means for the model.
    advice
        What to do about it, in terms of Python's arguments.
    of_search
        Whether it is about a search, and not about one fit.
    edge
        If the best value is on the edge of a search's grid: the parameter, and "smaller" or "larger".
    """

    event: str
    setting: str = ""
    value: Any = None
    detail: str = ""
    advice: str = ""
    of_search: bool = False
    edge: tuple[str, str] | None = None

    def worded(self, limit: str | None = None) -> str:
        """The text, perhaps with other words for ``setting=value``."""
        named = f" ({limit or f'{self.setting}={self.value}'})" if self.setting else ""
        return " ".join(filter(None, [f"{self.event}{named}.", self.detail, self.advice]))

    def warn(self) -> None:
        """As from the line that called into this package."""
        warning = (UserWarning if self.edge else ConvergenceWarning)(self.worded())
        vars(warning)["notice"] = self
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
        inside = takewhile(lambda module: module.startswith("widemargin."), modules)
        warnings.warn(warning, stacklevel=1 + len(list(inside)))


def notice_of(warning: Any) -> Notice | None:
    """None for a warning from elsewhere."""
    return getattr(warning, "notice", None)
