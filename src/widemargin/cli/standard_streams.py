"""Standard output and standard error, for a command that must outlive their readers.

A failed write raises nothing, so that the command goes on to save its files. `check_standard_output` raises
the failure afterwards.
"""

import errno
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# How long to wait for the reader of a full pipe. Windows's `select` takes only sockets.
_SECONDS_BETWEEN_TRIES = 0.001


class _Sink(io.BufferedIOBase):
    """Writes all that it is given, or keeps the error and drops the rest. ``file`` is None if closed."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._file is not None and self._file.isatty()

    def fileno(self) -> int:
        return super().fileno() if self._file is None else int(self._file.fileno())

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest and self.error is None:
                if self._file is None:
                    raise OSError(errno.EBADF, os.strerror(errno.EBADF))
                # An unbuffered file may take only a part, and a full pipe that does not block takes nothing.
                if (written := self._file.write(rest)) is None:
                    time.sleep(_SECONDS_BETWEEN_TRIES)
                rest = rest[written or 0 :]
        except OSError as error:
            self.error = error
            if os.name == "nt" and error.errno == errno.EINVAL:  # its word for a pipe whose reader has gone
                self.error = OSError(errno.EPIPE, os.strerror(errno.EPIPE))
        return len(content)


def _guarded(stream: Any) -> Any:
    file = None
    if stream is not None:
        if not isinstance(stream, io.TextIOWrapper):
            return stream
        stream.flush()
        # Below Python's own buffer, which would try a failed write again as the interpreter exits.
        file = getattr(stream.buffer, "raw", stream.buffer)
    sink: Any = _Sink(file)
    # A user's labels need not fit the terminal's encoding. Lines end alike on every system, as in tables.
    return io.TextIOWrapper(sink, _encoding(stream), "backslashreplace", "\n", line_buffering=True)


def _encoding(stream: Any) -> str:
    """On Windows, Python gives files and pipes a code page of few letters. They get UTF-8, as tables do."""
    if os.name == "nt" and stream in (sys.__stdout__, sys.__stderr__) and not os.getenv("PYTHONIOENCODING"):
        return "utf-8"
    return getattr(stream, "encoding", "utf-8")


@contextmanager
def guarded_streams() -> Iterator[None]:
    originals = sys.stdout, sys.stderr
    guarded = sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = originals
        for stream in guarded:
            stream.flush()


def check_standard_output() -> None:
    """Raise `OSError` if something was lost. Work that only prints calls this as it goes, to end early."""
    sys.stdout.flush()
    if error := getattr(getattr(sys.stdout, "buffer", None), "error", None):
        raise OSError(error.errno, error.strerror, "standard output")
