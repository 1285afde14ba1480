"""Timing on a machine that may be shared: contenders take turns, and each keeps its median."""

import sys
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

# A turn lasts at least this long, so that the last contender's idling threads weigh little in it.
_TURN_SECONDS = 0.1
# A contender takes no further turn once it has used this much.
_ENOUGH_SECONDS = 10.0


def turn(call: Callable[[], object]) -> float:
    """The seconds that one call takes. A short one is repeated."""
    times: list[float] = []
    first = time.perf_counter()
    while not times or time.perf_counter() - first < _TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def interleave(what: str, turns: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """The median of what each function returns, over up to ``repeats`` rounds."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(repeats):
        for name, take_turn in turns.items():
            if sum(times[name]) < _ENOUGH_SECONDS:
                times[name].append(take_turn())
    seconds = {name: median(values) for name, values in times.items()}
    print(
        f"{what}: " + ", ".join(f"{name} {value:.3g} s" for name, value in seconds.items()), file=sys.stderr
    )
    return seconds


def race(what: str, calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The seconds that each call takes in this process."""
    return interleave(what, {name: partial(turn, call) for name, call in calls.items()}, repeats)


@cache
def multiply_rate() -> float:
    """The most float32 operations a second that NumPy's BLAS reaches here, on all cores."""
    size = 2048
    A = np.random.default_rng(0).random((size, size), dtype=np.float32)
    B, product = A.copy(), np.empty_like(A)
    return 2 * size**3 / min(turn(lambda: np.matmul(A, B, out=product)) for _ in range(5))


def peak_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "linux":  # where getrusage would include the parent's peak
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@cache
def read_rate() -> float:
    """The most bytes a second that NumPy's BLAS reads from memory here, on all cores."""
    A, vector = np.ones((1 << 15, 4096), np.float32), np.ones(4096, np.float32)
    return A.nbytes / min(turn(lambda: A @ vector) for _ in range(5))
