"""Bytes in and out: compressed files and standard input, and writes that never leave half a file."""

import bz2
import codecs
import errno
import gzip
import io
import itertools
import lzma
import os
import re
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from widemargin.io.phrases import quote
from widemargin.native.resources import require_memory

PathLike: TypeAlias = str | os.PathLike[str]

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    # "BZh" alone could start a table's header, so the mark of the first block, or of the end, is matched too.
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
# A file's first bytes say how it is compressed, and no format's mark is longer than this.
_LONGEST_MARK = 10
# Files are read this many bytes at a time, so that a wrong one is refused before much of it is unpacked.
PIECE = 1 << 20
# Text is parsed in blocks of about this many bytes, so that a large file is never whole in memory.
BLOCK = 1 << 21
# Each block has a cost for each column, so a block of long lines grows until it has this many.
_FEWEST_LINES_PER_BLOCK = 500
# The names in a folder of Parquet files that hold no rows: markers, summaries and unfinished copies.
_HIDDEN = re.compile(r"\.|_[^=]*$|.*\._COPYING_$")
# These names may lead to a file that the shell holds open. Replacing it would lose the shell's later output.
_OPEN_STREAM = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
# Windows forbids these in a name. It would take what follows a colon for a hidden part of another file.
_FORBIDDEN_ON_WINDOWS = re.compile(r'[<>:"|?*]')
# Windows cannot replace an open file, and virus scanners open each new one for a moment. These are seconds.
_WAITS_FOR_OPEN_FILE = (0.01, 0.03, 0.1, 0.3, 0.6)


def source_name(path: PathLike) -> str:
    """What a message calls the input."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def _is_plain_file(path: PathLike) -> bool:
    return os.fspath(path) != "-" and os.path.isfile(path)


class _Rewound(io.RawIOBase):
    """A file from its start again, after ``head`` was read. A pipe cannot seek."""

    def __init__(self, head: bytes, file: BinaryIO) -> None:
        self._head, self._file, self._last = io.BytesIO(head), file, b""
        # A terminal ends its input only once, and would wait for more if it were read again.
        self._ended = len(head) < _LONGEST_MARK

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._last = self._head.read(len(buffer))
        if not self._last and not self._ended:
            self._last = self._file.read(len(buffer))
            self._ended = len(self._last) < len(buffer)
        buffer[: len(self._last)] = self._last
        return len(self._last)

    def was_read_whole(self) -> bool:
        """Whether its reader came to the end of the file, or to zeros that pad it."""
        return not (self._last[-4:] + self.read(PIECE)).strip(b"\0")


@contextmanager
def open_input(path: PathLike) -> Iterator[BinaryIO]:
    """A file, or standard input for ``"-"``, to read to its end. It may be gzip, bzip2 or xz."""
    if os.fspath(path) == "-" and sys.stdin is None:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF), source_name(path))
    with ExitStack() as stack:
        file = sys.stdin.buffer if os.fspath(path) == "-" else stack.enter_context(open(path, "rb"))
        head = file.read(_LONGEST_MARK)
        source = _Rewound(head, file)
        opener = next((opener for mark, opener in _OPENERS.items() if re.match(mark, head)), None)
        if opener is None:
            # Windows says that a pipe can seek, so the file itself is not asked.
            if _is_plain_file(path):
                file.seek(-len(head), io.SEEK_CUR)
                yield file
            else:
                yield io.BufferedReader(source)
            return
        try:
            yield stack.enter_context(opener(source))
            # bz2 and lzma take a later stream with a damaged start for the end of the file.
            if not source.was_read_whole():
                raise EOFError("one of its later streams cannot be unpacked")
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(
                f"{source_name(path)} is a truncated or corrupt compressed file: {error}"
            ) from None


def read_rest(file: BinaryIO, name: str, start: bytes = b"", most: int = sys.maxsize) -> bytes:
    """``start``, and then up to ``most`` more bytes of the file ``name``. Memory follows what is there."""
    content = io.BytesIO()
    content.write(start)
    while piece := file.read(min(most, PIECE)):
        content.write(piece)
        most -= len(piece)
        _require_room(content.tell(), name)
    return content.getvalue()


def _require_room(size: int, name: str) -> None:
    """Parsing the bytes that were read takes about as much memory again."""
    if size // PIECE % 64 == 0:
        require_memory(size, f"Reading more of {name}", "Use a part of it.")


def read_bytes(path: PathLike) -> bytes:
    """The whole content of what `open_input` opens."""
    with closing(Input(path)) as file:
        return file.read()


class Input:
    """What `open_input` opens, for a reader that looks at its ``head`` before it chooses how to read it.

    With ``repeated``, `pieces` may be called more than once: what comes from a pipe is then kept in memory.
    A folder of Parquet files has no content of its own, only ``parts``.
    """

    def __init__(self, path: PathLike, repeated: bool = False) -> None:
        self.path, self.name = path, source_name(path)
        self._is_file = _is_plain_file(path)
        self.parts = _parquet_files(Path(path)) if os.fspath(path) != "-" and os.path.isdir(path) else []
        self._rest = self._open()
        self.head = b"" if self.parts else next(self._rest, b"")
        if self.head == bytes(PIECE):
            raise ValueError(f"{self.name} holds no data: it starts with nothing but zero bytes.")
        self._started, self._repeated, self._kept = False, repeated, [self.head]

    def pieces(self) -> Iterator[bytes]:
        """The content from its start."""
        if self._started and self._is_file:
            yield from self._open()
            return
        self._started = True
        yield from self._kept
        for piece in self._rest:
            if self._repeated and not self._is_file:
                self._kept.append(piece)
            yield piece

    def read(self) -> bytes:
        """The whole content."""
        content, self._repeated = io.BytesIO(), False
        for piece in self.pieces():
            content.write(piece)
            _require_room(content.tell(), self.name)
        return content.getvalue()

    @contextmanager
    def seekable(self) -> Iterator[BinaryIO]:
        """The file itself or, for a pipe or a compressed file, a temporary copy of the content."""
        if self._is_file:
            with open(self.path, "rb") as file:
                if file.peek().startswith(self.head[:_LONGEST_MARK]):
                    yield file
                    return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(self.pieces())
            copy.seek(0)
            yield copy

    def close(self) -> None:
        self._rest.close()

    def _open(self) -> Generator[bytes, None, None]:
        with open_input(self.path) as file:
            yield from iter(lambda: file.read(PIECE), b"")


def _parquet_files(folder: Path) -> list[Path]:
    """Those in a folder or in its partitions, such as ``year=2024``, with ``part.9`` before ``part.10``."""
    if (folder / "_delta_log").is_dir():
        raise ValueError(
            f"{folder} is a Delta Lake table, whose files also hold deleted rows. Save it as plain Parquet."
        )
    found = []
    for path in sorted(
        folder.iterdir(), key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), each.name)
    ):
        if _HIDDEN.match(path.name):
            continue
        if path.is_dir():
            found += _parquet_files(path) if "=" in path.name else []
        elif path.is_file():
            # A damaged part must be refused, and not passed over. Hive's parts have no suffix.
            with open(path, "rb") as file:
                found += [path] * (path.suffix == ".parquet" or file.read(4) == b"PAR1")
    return found


def read_text(file: Input, encoding: str | None) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines in UTF-8 with LF line ends, each with the number of its first line."""
    encoding, faults = encoding or "utf-8", []
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding called {quote(encoding)}.") from None

    def decoded() -> Iterator[bytes]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        try:
            for i, piece in enumerate(itertools.chain(file.pieces(), [b""])):
                text = decoder.decode(piece, final=not piece)
                yield (text if i else text.removeprefix("\ufeff")).encode()
        except UnicodeError as error:
            faults.append(error.object[: error.start + 1] if isinstance(error, UnicodeDecodeError) else b" ")

    for line, text in whole_lines(decoded(), file.name):
        if faults:
            line += count_lines(text) + len(faults[0].splitlines()) - 1
            raise ValueError(
                f"{file.name}, line {line}: this is not {encoding.upper()} text. "
                "Save the table in UTF-8, or name its encoding, as in --encoding cp1252 or utf-16."
            )
        yield line, text


def whole_lines(pieces: Iterable[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """The pieces in blocks that end with a line, each with the number of its first line."""
    held: list[bytes] = []
    first, size, ends = 1, 0, 0
    for piece in pieces:
        size, ends = size + len(piece), ends + count_lines(piece)
        _require_room(size, name)
        if size >= BLOCK and ends >= _FEWEST_LINES_PER_BLOCK and (cut := piece.rfind(b"\n") + 1):
            yield first, b"".join([*held, memoryview(piece)[:cut]])
            held.clear()
            first, size, ends, piece = first + ends, len(piece) - cut, 0, piece[cut:]
        held.append(piece)
    yield first, b"".join(held)


def count_lines(text: bytes) -> int:
    """The number of line feeds. NumPy counts them in a third of the time of ``bytes.count``."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of ``path`` only once it is complete and on the disk.

    A link is followed, and an existing file keeps its permissions. A device or a pipe is written directly.
    """
    if _is_written_directly(path):
        with _errors_naming(path), open(path, "ab") as file:
            yield file
        return
    with _draft_for(path) as (file, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        _replace(file.name, target)


def check_writable(path: PathLike) -> None:
    """Raise now what `atomic_write` would raise later. Only trying tells whether a folder takes new files."""
    if not _is_written_directly(path):
        with _draft_for(path) as (_, target):
            if target.exists():
                # This changes nothing, and on Windows it fails if a spreadsheet, say, has the file open.
                _replace(target, target)
    elif os.name != "nt" and not os.access(path, os.W_OK):  # Windows has no permissions for NUL or a pipe
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))


def _is_written_directly(path: PathLike) -> bool:
    if os.name == "nt" and (found := _FORBIDDEN_ON_WINDOWS.search(Path(path).name)):
        raise OSError(errno.EINVAL, f"Windows allows no {found[0]} in the name of a file", os.fspath(path))
    try:
        return not stat.S_ISREG(os.stat(path).st_mode) or bool(_OPEN_STREAM.fullmatch(os.fspath(path)))
    except FileNotFoundError:
        return False


@contextmanager
def _draft_for(path: PathLike) -> Iterator[tuple[BinaryIO, Path]]:
    """A new file, and the one beside it that ``path`` leads to. It is removed unless it was renamed."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    exists = os.path.exists(target)
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    try:
        with _errors_naming(path, os.fspath(draft)), open(draft, "xb") as file:
            if exists:
                os.chmod(draft, stat.S_IMODE(target.stat().st_mode))
            yield file, target
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _replace(source: PathLike, target: PathLike) -> None:
    """`os.replace`, which Windows refuses while a program has either file open."""
    for seconds in _WAITS_FOR_OPEN_FILE:
        try:
            return os.replace(source, target)
        except PermissionError:
            if os.name != "nt":
                raise
        time.sleep(seconds)
    raise PermissionError(
        errno.EACCES, "it is protected, or open in a program. Close it, or choose another name"
    )


@contextmanager
def _errors_naming(path: PathLike, draft: str | None = None) -> Iterator[None]:
    """A failed write names no file, or only the draft."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
