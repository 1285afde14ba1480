"""How many threads and how much memory this process may use."""

import os
import sys
from functools import cache
from math import inf
from pathlib import Path

from widemargin.native.thread_limit import ThreadLimit

if sys.platform == "linux":
    import resource

MEGABYTE = 1 << 20
# "auto" leaves the rest of the free memory for the data, for other fits in a search, and for other programs.
_AUTO_MEMORY_SHARE = 0.25
# With "auto", the workers of a pool take this share between them.
_POOL_MEMORY_SHARE = 0.5
# "auto" takes no more than this, so that one fit does not claim much of a large machine.
_MOST_AUTO_BYTES = 4096 * MEGABYTE
# A larger cache_size is cut to this share of the free memory, since a smaller cache is only slower.
_MOST_MEMORY_SHARE = 0.8
# Each thread maps a stack of 8 MB and a heap of 64 MB, which count against `ulimit -v` even while unused.
_BYTES_MAPPED_PER_THREAD = 72 * MEGABYTE
# Under `ulimit`, threads get this share of the address space that is left, and arrays get the rest.
_THREADS_ADDRESS_SHARE = 0.25
# Version 1 of control groups writes a number above this where there is no limit.
_NO_LIMIT = 1 << 62
# The files that are read hold a few kilobytes at most.
_MOST_FILE_BYTES = 1 << 14
_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# By controller, for versions 2 and 1 of control groups: the files with limits, and the entries of memory.stat
# that the system cannot reclaim. Past memory.high it throttles the process.
_CONTROLLERS = {
    "": (("memory.max", "memory.high"), ("anon", "shmem")),
    "memory": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
}


@cache
def _cores(process: int) -> int:
    """Cached for each process, since a forked worker may be pinned to fewer."""
    import joblib  # this and psutil load late, so that LIBSVM's programs start quickly

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None = None) -> int:
    """The threads that ``n_jobs`` asks for, within threadpoolctl's limit and what `ulimit` leaves."""
    affordable = 1 + _THREADS_ADDRESS_SHARE * _mappable() / _BYTES_MAPPED_PER_THREAD
    return int(min(_threads_asked(n_jobs), ThreadLimit.most, affordable))


def _threads_asked(n_jobs: int | None) -> int:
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


def _text(path: str | Path) -> str:
    """One of the system's short files, or nothing. Python's file objects would slow a small fit."""
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        return os.fsdecode(os.read(file, _MOST_FILE_BYTES))
    except OSError:
        return ""
    finally:
        os.close(file)


@cache
def _limit_files(root: Path, membership: str) -> list[tuple[str, Path]]:
    """Of this process's groups and those above them: any may set a limit. A container's is the root."""
    files = []
    for _, controller, path in (line.split(":", 2) for line in membership.splitlines()):
        if controller in _CONTROLLERS:
            group, names = Path(path.lstrip("/")), _CONTROLLERS[controller][0]
            folders = (root / controller / folder for folder in (group, *group.parents))
            files += [(controller, folder / name) for folder in folders for name in names]
    return [(controller, file) for controller, file in files if os.path.exists(file)]


def _left_in_group(controller: str, limit_file: Path) -> float:
    limit = _text(limit_file).strip()
    if not limit.isdecimal() or int(limit) >= _NO_LIMIT:  # version 2 writes "max"
        return inf
    entries = (line.split() for line in _text(limit_file.with_name("memory.stat")).splitlines())
    return int(limit) - sum(int(value) for key, value in entries if key in _CONTROLLERS[controller][1])


def _mappable() -> float:
    """Bytes that ``ulimit -v`` and ``ulimit -d`` still let this process map. Quick where neither is set."""
    left = inf
    if sys.platform == "linux":
        for kind, column in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                pages = _text("/proc/self/statm").split()
                left = min(left, limit - (int(pages[column]) * resource.getpagesize() if pages else 0))
    return max(left, 0)


def _committable() -> float:
    """Windows promises no more than memory and the page file hold, or than the process's job allows."""
    left = inf
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX starts with its own size in bytes, and its fifth word is ullAvailPageFile.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        left = status[4]
    return left


def available_memory() -> int:
    """Bytes that can still be allocated: on this machine, in a container or a job, and under `ulimit`."""
    import psutil

    groups = (_left_in_group(*group) for group in _limit_files(_CGROUP, _text(_MEMBERSHIP)))
    mappable = (1 - _THREADS_ADDRESS_SHARE) * _mappable()
    return int(max(min(psutil.virtual_memory().available, _committable(), mappable, *groups), 0))


def cache_bytes(cache_size: float | str, most_useful: float = float("inf")) -> int:
    """The memory for kernel values. Asking the system what is free is slow, so a small fit does not."""
    wanted = _MOST_AUTO_BYTES if isinstance(cache_size, str) else cache_size * MEGABYTE
    if min(wanted, most_useful) <= 64 * MEGABYTE and _mappable() > 256 * MEGABYTE:
        return int(min(wanted, 64 * MEGABYTE))
    share = _auto_share() if isinstance(cache_size, str) else _MOST_MEMORY_SHARE
    return int(min(wanted, share * available_memory()))


def _auto_share() -> float:
    """A pool's workers all start at once, and see the same free memory. So each takes its cores' part of it.

    joblib tells a worker its cores by ``OMP_NUM_THREADS``. Other pools mostly have a worker for each core.
    """
    import multiprocessing

    if multiprocessing.parent_process() is None:
        return _AUTO_MEMORY_SHARE
    own = _threads_asked(None) if "OMP_NUM_THREADS" in os.environ else 1
    return min(_AUTO_MEMORY_SHARE, _POOL_MEMORY_SHARE * own / _cores(os.getpid()))


def require_memory(size: float, what: str, cure: str) -> None:
    """Refuse an allocation of ``size`` bytes that cannot succeed, before it is made."""
    if size > 64 * MEGABYTE and size > (available := available_memory()):
        raise MemoryError(
            f"{what} needs {size / MEGABYTE:,.0f} MB, and {available / MEGABYTE:,.0f} MB are free. {cure}"
        )
