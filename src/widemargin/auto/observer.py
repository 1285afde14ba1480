"""Who is told how the work goes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

#: Takes the share of a stage that is done, from 0 to 1.
Advance = Callable[[float], object]


@dataclass(frozen=True)
class Observer:
    """``note`` takes a sentence for the user, and ``stage`` the name of the work within its block."""

    note: Callable[[str], object]
    stage: Callable[[str], AbstractContextManager[Advance]]
    #: Whether a kernel solver may draw its own progress bar, which knows the time that is left.
    on_terminal: bool = False
