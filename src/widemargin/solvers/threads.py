"""Threads in the solvers' Python: runs independent problems in parallel, and holds BLAS to one thread."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from widemargin.engines.design import Design

_Result = TypeVar("_Result")

# Below this many nanoseconds a pass, Python takes most of the time, and threads only get in each other's way.
SMALL_PASS = 3e4


def parallel_map(
    design: Design, task: Callable[[int], _Result], count: int, passes: int = 1
) -> list[_Result]:
    """``task(0) … task(count − 1)``, which all work on ``design``, over its threads.

    ``passes`` is about how many passes over the design a task makes in one native call.
    """
    threads, workers = design.threads, min(design.threads, count)
    if workers == 1 or passes * design.count * design.row_cost < 10 * SMALL_PASS:
        return [task(index) for index in range(count)]
    design.threads = threads // workers
    waiting = iter(range(count))
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for index in waiting:
                design.rows.check()
                results[index] = task(index)
        except BaseException as error:
            errors.append(error)
            design.rows.cancel()

    # Plain threads are daemons if their caller is. An executor's would hold up the interpreter's exit.
    pool = [threading.Thread(target=work) for _ in range(workers)]
    try:
        for thread in pool:
            thread.start()
        for thread in pool:
            while thread.is_alive():
                thread.join(0.05)  # on Windows, an endless wait is deaf to Ctrl-C
    except BaseException:
        design.rows.cancel()
        for thread in filter(threading.Thread.is_alive, pool):
            thread.join()
        raise
    if errors:
        raise errors[0]
    design.threads = threads
    return [results[index] for index in range(count)]


@cache
def _blas() -> Any:
    """The libraries are looked for once, so SciPy's own BLAS is loaded first."""
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.RLock()  # a signal handler may fit while its own thread holds the lock
_blas_users: list[Any] = []
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


@contextmanager
def serial_blas() -> Iterator[None]:
    """Holds BLAS to one thread. More would change the rounding, and busy-wait against the core's threads.

    The setting belongs to the process, so the first to enter sets it and the last to leave restores it.
    """
    with _blas_lock:
        _blas_users.append(_blas_users[0] if _blas_users else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_users.pop()
            # threadpoolctl ignores other threads until the one that set a limit has left a `with`. So a user
            # that is not the last leaves one that changes nothing.
            with _blas().limit() if _blas_users else limit:
                pass
