"""What LIBSVM's and LIBLINEAR's model files share: lines of a key and its values, then rows of numbers."""

import codecs
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.io.libsvm.text import format_rows
from widemargin.io.streams import PIECE, PathLike, atomic_write, open_input, read_rest, source_name

# By a model's first word, the command that takes it.
_COMMANDS = {"svm_type": "svm-predict", "solver_type": "liblinear-predict", "widemargin": "predict"}


class TaskByLoss:
    """A model's task, which follows from the name that `Problem` has for its loss."""

    @property
    def is_regressor(self: Any) -> bool:
        return bool(self.loss.endswith("insensitive"))

    @property
    def is_classifier(self: Any) -> bool:
        return not self.is_regressor and self.loss != "one_class"


class Header:
    """The lines above the numbers, each a key and its values."""

    def __init__(self, text: bytes, name: str, format: "ModelFormat") -> None:
        self._name, self._library = name, format.library
        self._lines: dict[str, tuple[int, list[str]]] = {}
        for number, line in enumerate(text.decode("utf-8-sig", "replace").splitlines(), 1):
            if words := line.split():
                if words[0] not in format.keys.split() or words[0] in self._lines:
                    raise ValueError(f"{name}, line {number}: {words[0][:40]!r} is unknown or repeated.")
                self._lines[words[0]] = number, words[1:]

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def fault(self, key: str, problem: str) -> ValueError:
        return ValueError(f"{self._name}, line {self._lines[key][0]}: {key} {problem}.")

    def _words(self, key: str, count: int) -> list[str]:
        if key not in self._lines:
            raise ValueError(f"{self._name} is not a whole {self._library} model: it has no {key} line.")
        words = self._lines[key][1]
        if len(words) != count:
            raise self.fault(key, f"has {len(words)} values, not {count}")
        return words

    def choice(self, key: str, choices: Collection[str]) -> str:
        (word,) = self._words(key, 1)
        if word not in choices:
            raise self.fault(key, f"is {word[:40]!r}, not one of {', '.join(choices)}")
        return word

    def floats(self, key: str, count: int, least: float = -math.inf) -> Floats:
        words = self._words(key, count)
        try:
            values = np.array(words, np.float64)
        except ValueError:
            raise self.fault(key, "has a value that is not a number") from None
        if not np.isfinite(values).all():
            raise self.fault(key, "has a value that is not finite")
        if (values < least).any():
            raise self.fault(key, f"must be at least {least:.0f}")
        return values

    def integers(self, key: str, count: int, least: int = 0) -> Indices:
        values = self.floats(key, count, least)
        if (values % 1).any() or (values >= 2**31).any():
            raise self.fault(key, "must hold whole numbers below 2147483648")
        return values.astype(np.int64)

    def number(self, key: str, least: float = -math.inf) -> float:
        return float(self.floats(key, 1, least)[0])

    def integer(self, key: str, least: int = 0) -> int:
        return int(self.integers(key, 1, least)[0])

    def labels(self, count: int) -> Indices:
        labels = self.integers("label", count, least=-(2**31))
        if len(set(labels.tolist())) != count:
            raise self.fault("label", "names a class twice")
        return labels


@dataclass(frozen=True)
class ModelFormat:
    """``keys`` are those of the header, the usual first one first. The line ``marker`` ends it."""

    library: str
    keys: str
    marker: str

    def starts(self, content: bytes) -> bool:
        """Whether the content starts as such a model does."""
        return _first_word(content) in self.keys.split()

    def read(self, file: BinaryIO, name: str, start: bytes = b"") -> bytes:
        """``start`` and the rest of a file. One whose header is faulty is refused before the rest is read."""
        start += file.read(PIECE)
        if not start:
            raise ValueError(f"{name} is empty, so it is not a model file.")
        if not self.starts(start):
            command = _COMMANDS.get(_first_word(start))
            raise ValueError(
                f"{name} is not a {self.library} model: it does not start with {self.keys.split()[0]}."
                + (f" Use widemargin {command}." if command else "")
            )
        if b"\0" in start:
            raise ValueError(f"{name} is truncated or corrupt: it has zero bytes in place of text.")
        end = self._end_of_header(start)
        header = Header(start[: end.start()] if end else start[: start.rfind(b"\n") + 1], name, self)
        if not end and len(start) >= PIECE and "nr_class" not in header:
            # Only the lines that follow that one can be long.
            raise ValueError(f"{name} is not a whole {self.library} model: it has no nr_class line.")
        return read_rest(file, name, start)

    def read_path(self, path: PathLike) -> bytes:
        with open_input(path) as file:
            return self.read(file, source_name(path))

    def write(self, path: PathLike, kinds: str, header: dict[str, Any], leading: Floats, X: Matrix) -> None:
        """The lines ``kinds``, the numbers of ``header``, and the rows. All keep every digit."""
        numbers = {key: np.ravel(values) + 0.0 for key, values in header.items()}
        lines = [key + "".join(f" {value:.17g}" for value in values) for key, values in numbers.items()]
        with atomic_write(path) as file:
            file.write("\n".join([kinds, *lines, self.marker, ""]).encode())
            file.writelines(format_rows(leading + 0.0, X))

    def split(self, content: bytes, name: str) -> tuple[Header, bytes, int]:
        """The header, the rows, and the line on which they start."""
        end = self._end_of_header(content)
        if end is None:
            raise ValueError(f"{name} is truncated or corrupt: it has no {self.marker} line.")
        # Both libraries end every number with a blank and every row with a line break.
        if not content[-1:].isspace():
            raise ValueError(
                f"{name} seems truncated within its last line. If it is whole, add a line break."
            )
        first_line = len(content[: end.end()].splitlines()) + 1
        return Header(content[: end.start()], name, self), content[end.end() :], first_line

    def _end_of_header(self, content: bytes) -> re.Match[bytes] | None:
        return re.search(rb"[\r\n][ \t]*%s[ \t]*(\r\n?|\n)" % self.marker.encode(), content)


def _first_word(content: bytes) -> str:
    words = content[:200].removeprefix(codecs.BOM_UTF8).split()
    return words[0].decode("latin-1") if words else ""


LIBSVM = ModelFormat(
    "LIBSVM",
    "svm_type kernel_type degree gamma coef0 nr_class total_sv rho label probA probB "
    "prob_density_marks nr_sv",
    "SV",
)
LIBLINEAR = ModelFormat("LIBLINEAR", "solver_type nr_class label nr_feature bias rho", "w")
