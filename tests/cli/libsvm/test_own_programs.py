"""``widemargin-svm-train`` and its kin, which scripts start many times."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from samples import clusters
from sklearn.datasets import dump_svmlight_file

from widemargin.cli import main
from widemargin.cli.libsvm import PROGRAMS

SCRIPTS = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]["scripts"]
SLOW_TO_LOAD = {"typer", "click", "rich", "scipy", "sklearn", "joblib", "psutil", "pyarrow"}


def start(command, text):
    """Runs a program as its installed script does. Returns what it printed, and the packages it loaded."""
    name, *arguments = command.split()
    module, function = SCRIPTS[f"widemargin-{name}"].split(":")
    script = f"""
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from {module} import {function}
sys.exit({function}())
"""
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], input=text, capture_output=True, text=True, check=True
    )
    return result.stdout, set(result.stderr.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("commands", "last_line"),
    [
        (["svm-train -b 1 - model", "svm-predict -b 1 - model out"], "Accuracy = "),
        (["svm-train -t 0 -v 5 -"], "Cross Validation Accuracy = "),
        (["svm-scale -s ranges -", "svm-scale -r ranges -"], "2 1:"),
        ([f"liblinear-train -s {solver} -v 2 -" for solver in (0, 3, 5, 6)], "Cross Validation Accuracy = "),
        (["liblinear-train -B 1 - model", "liblinear-predict - model out"], "Accuracy = "),
    ],
)
@pytest.mark.slow
def test_a_small_file_loads_little_but_numpy(commands, last_line):
    X, y = clusters(270, 13)
    dump_svmlight_file(X[y.argsort()], sorted(y), "data", zero_based=False)
    for command in commands:
        output, loaded = start(command, Path("data").read_text())
        assert "numpy" in loaded
        assert not loaded & SLOW_TO_LOAD, command
    assert output.splitlines()[-1].startswith(last_line)


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_has_a_script_and_help(name, capsys):
    assert f"widemargin-{name}" in SCRIPTS
    for arguments, status, shown in (
        ([name, "--help"], 0, "Example"),
        ([name], 1, "Example"),
        (["--help"], 0, ""),
    ):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        output = capsys.readouterr().out
        assert (stop.value.code, name in output, shown in output) == (status, True, True)


@pytest.mark.parametrize("solver", [0, 1, 3])
@pytest.mark.slow
def test_a_large_sparse_file_is_trained_on_without_scipy(solver):
    rows = (f"{k % 2} {1 + k % 2}:1 {3 + k % 700}:0.5\n" for k in range(3000))
    _, loaded = start(f"liblinear-train -s {solver} - model", "".join(rows))
    assert not loaded & SLOW_TO_LOAD
    first, second = map(float, Path("model").read_text().partition("\nw\n")[2].split()[:2])
    assert first > 0.5 > -0.5 > second
