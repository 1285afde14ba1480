"""Prints requirements from pyproject.toml, one a line, to install before the package is built.

Usage: python .ci/requirements.py [--lowest] GROUP...

A group is "build", "run" or an extra. With --lowest, each requirement is pinned to its floor.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
GROUPS = {
    "build": SETTINGS["build-system"]["requires"],
    "run": SETTINGS["project"]["dependencies"],
    **SETTINGS["project"]["optional-dependencies"],
}


def requirements(groups: list[str]) -> Iterator[str]:
    for group in groups:
        for requirement in GROUPS[group]:
            extras = re.fullmatch(r"widemargin\[(.*)\]", requirement)
            yield from requirements(extras[1].split(",")) if extras else [requirement]


if __name__ == "__main__":
    lowest = sys.argv[1] == "--lowest"
    for requirement in requirements(sys.argv[1 + lowest :]):
        print(requirement.replace(">=", "==", 1) if lowest else requirement)
