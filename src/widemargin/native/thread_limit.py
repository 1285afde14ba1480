"""Lets `threadpoolctl.threadpool_limits` limit the libraries that it does not know, such as the core."""

import math
import os

import threadpoolctl

from widemargin import native


class _Unlimited(int):
    """The count that is reported where there is no limit.

    Leaving a limit sets the very object that was read on entering it. So its type tells that from a user's
    limit of the same number, which must cap a larger ``n_jobs``.
    """


class ThreadLimit(threadpoolctl.LibController):
    """threadpoolctl makes one when it finds the portable module among the loaded libraries."""

    user_api = internal_api = "widemargin"
    filename_prefixes = ("_portable",)
    check_symbols = ("widemargin_portable",)

    #: The limit, for the whole process.
    most = math.inf

    def get_num_threads(self) -> int:
        return _Unlimited(os.cpu_count() or 1) if ThreadLimit.most == math.inf else int(ThreadLimit.most)

    def set_num_threads(self, num_threads: int) -> None:
        ThreadLimit.most = math.inf if isinstance(num_threads, _Unlimited) else max(num_threads, 1)

    def get_version(self) -> None:
        return None


class NumPyOpenBLAS(threadpoolctl.OpenBLASController):
    """NumPy 2.6's OpenBLAS on Windows, whose file has a name that threadpoolctl 3.8 does not look for."""

    filename_prefixes = ("scipy_openblas",)


native.portable()
threadpoolctl.register(ThreadLimit)
if NumPyOpenBLAS.filename_prefixes[0] not in threadpoolctl.OpenBLASController.filename_prefixes:
    threadpoolctl.register(NumPyOpenBLAS)
