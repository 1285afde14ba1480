"""`map` over Python's threads, for work that releases the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from widemargin.native.resources import thread_count

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# One thread reads a stream and keeps the results, and cannot feed more threads than this.
_MOST_THREADS_FOR_STREAM = 4


def in_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int | None = None
) -> Iterator[_Result]:
    """The results in order, so that their sum does not depend on ``threads``.

    A list is handed out at once. Of a stream, an item for each thread is held, and one more to start on.
    """
    threads = threads or min(thread_count(), _MOST_THREADS_FOR_STREAM)
    if (most := len(items) if isinstance(items, list) else threads + 1) <= 1 or threads == 1:
        yield from map(work, items)
        return
    # It loads late, since it brings in logging, which slows the start of LIBLINEAR's programs.
    from concurrent.futures import Future, ThreadPoolExecutor

    ahead: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    futures = (pool.submit(work, item) for item in items)
    try:
        while True:
            try:
                ahead.extend(islice(futures, most - len(ahead)))
            except ValueError:
                # The items before a fault are still handed on, and may show an earlier one.
                yield from map(Future.result, ahead)
                raise
            if not ahead:
                return
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
