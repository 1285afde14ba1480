"""Bytes in and out: compressed files and standard input, and writes that never leave half a file."""

import bz2
import errno
import gzip
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_GZIP = b"\x1f\x8b"
# "BZh" alone could start a table's header, so the mark of the first block, or of the end, is matched too.
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
# Such a name may lead to a file that the shell holds open, and goes on writing to.
_OPEN_STREAM = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")


def source_name(path: PathLike) -> str:
    """What a message calls the input."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def read_bytes(path: PathLike) -> bytes:
    """The content of a file, or of standard input for ``"-"``, unpacked if it is gzip or bzip2."""
    content = sys.stdin.buffer.read() if os.fspath(path) == "-" else Path(path).read_bytes()
    try:
        if content.startswith(_GZIP):
            return gzip.decompress(content)
        if _BZIP2.match(content):
            return _unpack_bzip2(content)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{source_name(path)} is a truncated or corrupt compressed file: {error}") from None
    return content


def _unpack_bzip2(content: bytes) -> bytes:
    """Parallel compressors write many streams. ``bz2.decompress`` drops a damaged later one in silence."""
    parts = []
    while content:
        stream = bz2.BZ2Decompressor()
        parts.append(stream.decompress(content))
        if not stream.eof:
            raise EOFError("it ends before its end-of-stream marker")
        content = stream.unused_data.lstrip(b"\0")
    return b"".join(parts)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of ``path`` only once it is complete and on the disk.

    A link is followed, and an existing file keeps its permissions. A device or a pipe is written directly.
    """
    try:
        existing = os.stat(path)
    except FileNotFoundError:
        existing = None
    if existing and (not stat.S_ISREG(existing.st_mode) or _OPEN_STREAM.fullmatch(os.fspath(path))):
        with open(path, "ab") as file:
            yield file
        return
    if existing and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if existing:
                os.chmod(draft, stat.S_IMODE(existing.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno and error.filename in (None, os.fspath(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if os.path.lexists(draft):
            draft.unlink()
