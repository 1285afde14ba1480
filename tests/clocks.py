"""A fake clock for the tests of ``max_time``, so that they do not depend on the machine's speed."""

import time

from widemargin import native
from widemargin.problems.budget import Budget


def fake_clock(monkeypatch, read):
    """Makes ``read`` the clock by which every fit starts and stops."""
    monkeypatch.setattr(time, "perf_counter", read)
    # The core has a clock of its own, which would run out on a slow machine.
    monkeypatch.setattr(native.core(), "set_deadline", lambda seconds: None)
    # The default of `Budget.started` was bound to the real clock on import.
    defaults = Budget.__init__
    monkeypatch.setattr(
        Budget, "__init__", lambda *args, **options: defaults(*args, **({"started": read()} | options))
    )
