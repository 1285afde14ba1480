"""Data for LIBSVM's and LIBLINEAR's programs, and the comparison of their text with ours."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
Y = np.array([7, -2, 30, 4])[np.arange(120) % 4]
X = (RNG.standard_normal((120, 4)) + np.arange(120)[:, None] % 4 * 0.7) * (RNG.random((120, 4)) < 0.8)
NUMBER = r"-?\d+\.?\d*(?:e[+-]\d+)?"
same_folds = pytest.mark.skipif(sys.platform != "linux", reason="their folds depend on the C library")


def write(name, y, points, serials=False):
    with open(name, "w") as file:
        for i, (label, row) in enumerate(zip(y, points, strict=True), 1):
            entries = [f"{j}:{value:.6g}" for j, value in enumerate(row, 1) if value or serials]
            print(label, *([f"0:{i}"] if serials else []), *entries, file=file)


def theirs(command):
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"{program} is not installed")
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


def assert_alike(found, expected, tolerance):
    """The same words, and nearly the same numbers."""
    assert re.sub(NUMBER, "#", found) == re.sub(NUMBER, "#", expected)
    numbers = [np.array(re.findall(NUMBER, text), float) for text in (found, expected)]
    assert_allclose(*numbers, rtol=tolerance, atol=tolerance)


def text(name):
    return Path(name).read_text()


def summary(output):
    """Without the marks of progress, and the count of steps, which is the solver's own."""
    return "".join(line for line in output.splitlines(True) if " = " in line and "#iter" not in line)
