"""A time after which this thread's kernel computations are abandoned, as they are on Ctrl-C."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from widemargin import native

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


def overdue() -> bool:
    return time.perf_counter() > _deadline.get()


def check_deadline() -> None:
    """For loops in Python. The core's loops make the same check themselves."""
    if overdue():
        raise TimeoutError("max_time ran out")


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Leave the block early if it is still computing at ``deadline``, a reading of `time.perf_counter`.

    An enclosing block's deadline still holds, and leaves that block.
    """
    if deadline == math.inf:
        yield
        return
    token = _deadline.set(min(deadline, _deadline.get()))
    try:
        native.core().set_deadline(_deadline.get() - time.perf_counter())
        yield
    except TimeoutError:
        if time.perf_counter() < deadline:
            raise  # it belongs to an enclosing block, or came from a user's kernel function
    finally:
        _deadline.reset(token)
        native.core().set_deadline(_deadline.get() - time.perf_counter())
