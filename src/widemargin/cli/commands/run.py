"""``widemargin run``."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from widemargin import patching

# Whatever follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}


def run(
    script: Annotated[str, Argument(metavar="SCRIPT", help="A Python file, or with -m a module.")],
    arguments: Annotated[list[str] | None, Argument(metavar="ARGUMENTS", help="The script's own.")] = None,
    module: Annotated[bool, Option("-m", help="Run a module, as python -m does.")] = False,
) -> None:
    """Run a Python script with our classes in sklearn.svm.

    The script needs no edits. It runs as it does under python, and its worker processes get our classes too.

    \b
    Examples:
      widemargin run experiment.py --seed 1
      widemargin run -m pytest tests
    """
    startup = str(Path(patching.__file__).with_name("startup"))
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    command = [sys.executable, "-m" if module else "--", script, *(arguments or ())]
    # Windows cannot replace a process, and a program that has called `main` itself should not be replaced.
    if os.name == "nt" or sys.argv[1:2] != ["run"]:
        sys.exit(_status_of(subprocess.Popen(command, env=environment)))
    os.execve(sys.executable, command, environment)


def _status_of(script: "subprocess.Popen[bytes]") -> int:
    """Ctrl-C reaches the script too, which may go on, or take its time to save its work."""
    while script.returncode is None:
        with suppress(KeyboardInterrupt):
            script.wait()
    # Windows reports a status without a sign, and `sys.exit` takes one with a sign.
    return script.returncode - (1 << 32) if script.returncode >= 1 << 31 else script.returncode
