"""The C++ core, built once for each instruction set and chosen when first used.

``WIDEMARGIN_SIMD=baseline|avx2|avx512`` forces a level. ``interface.pyi`` has the modules' types.

Each binding checks the types, shapes and index ranges of its arrays. Calls release the GIL and look for
Ctrl-C every 40 ms. The pool's tasks are claimed by an atomic counter, hot loops take no lock, and idle
workers leave after 0.1 s.

VNNI is chosen at run time inside the AVX-512 module, and Arm's dot products likewise. Each has a portable
form that gives the same integers, which the tests run at the other levels.
"""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from widemargin.native.interface import Core, Portable

_LEVELS = ("baseline", "avx2", "avx512")


@cache
def _load(name: str) -> ModuleType:
    return import_module(f"{__name__}._{name}")


def portable() -> "Portable":
    """The extension module that needs no particular instruction set."""
    return cast("Portable", _load("portable"))


@cache
def levels() -> tuple[str, ...]:
    """The instruction sets that were built and that this CPU runs, the fastest last."""
    supported = _LEVELS[: portable().cpu_level() + 1]
    return tuple(level for level in supported if find_spec(f"{__name__}._{level}"))


def level() -> str:
    """The instruction set in use."""
    if not levels():
        raise ImportError("widemargin was built for another CPU. Build it again on this one.")
    forced = os.environ.get("WIDEMARGIN_SIMD")
    if forced and forced not in levels():
        raise ValueError(f"WIDEMARGIN_SIMD={forced} cannot run here. Choose from: {', '.join(levels())}.")
    return forced or levels()[-1]


def core() -> "Core":
    """The extension module for the instruction set in use."""
    return cast("Core", _load(level()))
