"""The command line.

A command reports a user's mistake by raising ``ValueError`` or ``OSError``, and a missing GPU or cluster is a
``RuntimeError``; `main` turns each into one message.
"""

import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from widemargin.cli.libsvm import PROGRAMS, load_program, run_program
from widemargin.cli.standard_streams import check_standard_output, guarded_streams


def _run(arguments: Sequence[str] | None) -> None:
    """Ends in `SystemExit`. Typer takes longer to load than LIBSVM's programs take on a small file."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words and words[0] in PROGRAMS:
        run_program(words[0], words[1:])
        sys.exit(0)

    from widemargin.cli.commands import app

    # Left to read them itself on Windows, Typer would expand "?", "*" and "%NAME%" in labels and the like.
    app(args=words, prog_name="widemargin")


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return str(error)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that ``arguments`` name (by default the program's own), and exit."""
    shown: set[str] = set()

    def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    with guarded_streams(), warnings.catch_warnings():
        warnings.showwarning = show_once
        try:
            try:
                _run(arguments)
            except SystemExit as stop:
                # Typer ends in silence on a broken pipe.
                if isinstance(stop.__context__, BrokenPipeError):
                    raise stop.__context__ from None
                if not stop.code:
                    check_standard_output()
                raise
        except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
            print(f"Error: {_explain(error)}", file=sys.stderr)
            sys.exit(1)


def _program(name: str) -> Callable[[], None]:
    def start() -> None:
        # What is imported lasts until the end, so the garbage collector would look through it for nothing.
        gc.disable()
        load_program(name)
        gc.freeze()
        gc.enable()
        main([name, *sys.argv[1:]])

    return start


# The programs of their own, such as widemargin-svm-train.
svm_train, svm_predict, svm_scale = _program("svm-train"), _program("svm-predict"), _program("svm-scale")
liblinear_train, liblinear_predict = _program("liblinear-train"), _program("liblinear-predict")
