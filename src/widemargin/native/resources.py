"""How many threads and how much memory this process may use."""

import os
from functools import cache
from pathlib import Path

import joblib
import psutil

MEGABYTE = 1 << 20
# "auto" leaves the rest for the data, for other fits in a parallel search, and for other programs.
_AUTO_SHARE = 0.25
_AUTO_MOST = 4096 * MEGABYTE
_CGROUP = Path("/sys/fs/cgroup")
# The files with the limit and the use, in versions 2 and 1 of Linux's control groups.
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


@cache
def _cores(process: int) -> int:
    """Cached for each process, since a forked worker may be pinned to fewer."""
    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None = None) -> int:
    """``None`` is every usable core, or ``OMP_NUM_THREADS`` if that is fewer. ``-2`` is all but one."""
    if n_jobs == 0:
        raise ValueError("n_jobs=0 means no threads. Use None or -1 for all cores, or a positive number.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = _cores(os.getpid())
    if n_jobs is not None:
        return max(1, cores + 1 + int(n_jobs))
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def available_memory() -> int:
    """Bytes that can still be allocated, on this machine and inside a container's limit."""
    available = int(psutil.virtual_memory().available)
    for limit_file, stat_file, key in _CGROUP_FILES:
        try:
            limit = int((_CGROUP / limit_file).read_text())
            used = dict(line.split() for line in (_CGROUP / stat_file).read_text().splitlines())[key]
        except (OSError, ValueError, KeyError):  # no such group, or its limit is "max"
            continue
        available = min(available, max(limit - int(used), 0))
    return available


def cache_bytes(cache_size: float | str, most_useful: float = float("inf")) -> int:
    """The budget for kernel values. Where little can be used, "auto" does not ask the system."""
    if not isinstance(cache_size, str):
        return int(min(cache_size * MEGABYTE, 1 << 60))
    if most_useful <= 64 * MEGABYTE:
        return 64 * MEGABYTE
    return int(min(_AUTO_SHARE * available_memory(), _AUTO_MOST))


def require_memory(size: float, what: str, cure: str) -> None:
    """Refuse an allocation of ``size`` bytes that cannot succeed, before it is made."""
    if size > 64 * MEGABYTE and size > (available := available_memory()):
        raise MemoryError(
            f"{what} needs {size / MEGABYTE:,.0f} MB, and {available / MEGABYTE:,.0f} MB are free. {cure}"
        )
