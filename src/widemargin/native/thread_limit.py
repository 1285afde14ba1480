"""Lets `threadpoolctl.threadpool_limits` limit the core's threads, as it does BLAS's and OpenMP's."""

import math
import os

import threadpoolctl

from widemargin import native


class ThreadLimit(threadpoolctl.LibController):
    """threadpoolctl makes one when it finds the portable module among the loaded libraries."""

    user_api = internal_api = "widemargin"
    filename_prefixes = ("_portable",)
    check_symbols = ("widemargin_portable",)

    #: The limit, for the whole process.
    most = math.inf

    def get_num_threads(self) -> int:
        return int(min(ThreadLimit.most, os.cpu_count() or 1))

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving a limit sets the count that was read on entry, and that must not cap a larger `n_jobs`.
        unlimited = num_threads >= (os.cpu_count() or 1)
        ThreadLimit.most = math.inf if unlimited else max(num_threads, 1)

    def get_version(self) -> None:
        return None


native.portable()
threadpoolctl.register(ThreadLimit)
