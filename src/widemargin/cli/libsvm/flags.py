"""LIBSVM's way with arguments: one-letter flags, each followed by its values, and then the files."""

import math
from collections.abc import Callable, Mapping
from typing import Any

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
