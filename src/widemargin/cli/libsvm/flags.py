"""LIBSVM's way with arguments: one-letter flags, each followed by its values, and then the files."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from widemargin.cli.outputs import check_output

Reader = Callable[[str], Any]


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def finite(word: str) -> float:
    if not math.isfinite(value := _number(word)):
        raise ValueError("a finite number")
    return value


def whole(least: int, most: int = 2**31 - 1) -> Reader:
    def read(word: str) -> int:
        if not (least <= (value := _number(word)) <= most and value.is_integer()):
            raise ValueError(f"a whole number from {least} " + ("up" if most == 2**31 - 1 else f"to {most}"))
        return int(value)

    return read


def one_of(*choices: int) -> Reader:
    def read(word: str) -> int:
        if (value := _number(word)) not in choices:
            raise ValueError(f"one of {', '.join(map(str, choices))}")
        return int(value)

    return read


def parse(
    program: str, words: list[str], readers: Mapping[str, tuple[Reader, ...]], files: tuple[str, ...]
) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, with their values, and the files. A name in brackets is optional.

    A reader's name that ends in ``*`` takes any flag that starts like it.
    """
    words = list(words)
    flags: dict[str, Any] = {}
    advice = f"See widemargin {program} --help."
    while words and words[0].startswith("-") and words[0] != "-":
        flag = words.pop(0)
        wanted = readers.get(flag, readers.get(f"{flag[:2]}*"))
        if wanted is None:
            raise ValueError(f"Unknown option: {flag}. {advice}")
        if len(words) < len(wanted):
            raise ValueError(f"{flag} lacks its value. {advice}")
        values = []
        for read in wanted:
            word = words.pop(0)
            try:
                values.append(read(word))
            except ValueError as error:
                raise ValueError(f'{flag} takes {error}, not "{word}".') from None
        flags.setdefault(flag, []).append(values[0] if len(values) == 1 else values)

    if late := [word for word in words if word in readers or word[:2] + "*" in readers]:
        raise ValueError(f"{late[0]} must come before the files. {advice}")
    if not sum(not name.startswith("[") for name in files) <= len(words) <= len(files):
        raise ValueError(f"After the options come {' '.join(files)}, but {len(words)} were given. {advice}")
    # A later value replaces an earlier one, but a family such as -wi keeps them all.
    return {flag: values[-1] if flag in readers else values for flag, values in flags.items()}, words


def class_weights(flags: dict[str, Any]) -> dict[int, float]:
    """By label, the product of its ``-wi`` flags."""
    weights: dict[int, float] = {}
    for flag in (flag for flag in flags if flag.startswith("-w")):
        try:
            label = whole(-(2**31))(flag[2:])
        except ValueError:
            raise ValueError(f"{flag} must end in a class's label, as in -w1 or -w-1.") from None
        weights[label] = weights.get(label, 1.0) * math.prod(flags[flag])
    return weights


def refuse(faults: Mapping[str, bool]) -> None:
    """Raise the first of these messages that holds."""
    for message, found in faults.items():
        if found:
            raise ValueError(f"{message}.")


def model_path(data_path: str, *named: str) -> str:
    """Where a training program may write its model: by default, in the current folder."""
    if data_path == "-" and not named:
        raise ValueError("Name the model file, since the data comes from standard input.")
    path = named[0] if named else f"{os.path.basename(data_path)}.model"
    check_output(path, data_path)
    return path
