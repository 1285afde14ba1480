"""LIBSVM's way with arguments: one-letter flags, each followed by its values, and then the files.

A program declares its flags in a dataclass, as ``C: Annotated[float, "-c", finite] = 1.0``. After the flag
comes a reader for each of its values. A flag without values is a switch.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, get_args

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


def parse(kind: Any, program: str, words: list[str], files: str) -> tuple[dict[str, Any], list[str]]:
    """The fields of ``kind`` that the flags set, and the files. A file in brackets is optional."""
    declared = {get_args(each.type)[1]: (each.name, get_args(each.type)[2:]) for each in fields(kind)}
    if "-w" in declared:
        declared |= {word: declared["-w"] for word in words if word.startswith("-w")}
    words, advice = list(words), f"See widemargin {program} --help."
    given: dict[str, Any] = {}
    while words and words[0].startswith("-") and words[0] != "-":
        if (flag := words.pop(0)) not in declared:
            raise ValueError(f"Unknown option: {flag}. {advice}")
        name, readers = declared[flag]
        if len(words) < len(readers):
            raise ValueError(f"{flag} lacks its value. {advice}")
        values = tuple(_read(read, flag, words.pop(0)) for read in readers) or (True,)
        if flag.startswith("-w"):
            # A later value of any other flag replaces an earlier one, but a class's weights multiply.
            weights, label = given.setdefault(name, {}), _label_in(flag)
            weights[label] = weights.get(label, 1.0) * values[0]
        else:
            given[name] = values if len(values) > 1 else values[0]

    if late := [word for word in words if word in declared]:
        raise ValueError(f"{late[0]} must come before the files. {advice}")
    if not 0 <= len(files.split()) - len(words) <= files.count("["):
        raise ValueError(f"After the options come {files}, but {len(words)} were given. {advice}")
    return given, words


def _read(read: Reader, flag: str, word: str) -> Any:
    try:
        return read(word)
    except ValueError as error:
        raise ValueError(f'{flag} takes {error}, not "{word}".') from None


def _label_in(flag: str) -> Any:
    try:
        return whole(-(2**31))(flag[2:])
    except ValueError:
        raise ValueError(f"{flag} must end in a class's label, as in -w1 or -w-1.") from None


def refuse(faults: Mapping[str, bool]) -> None:
    """Raise the first of these messages that holds."""
    for message, found in faults.items():
        if found:
            raise ValueError(f"{message}.")
