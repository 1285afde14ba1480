from pathlib import Path

import numpy as np
import pytest
from programs import X, Y, write

from widemargin.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train", Y[:80], X[:80])
    write("test", Y[80:], np.column_stack([X[80:], X[80:, 0] > 1]))
    write("binary", np.where(Y[:80] > 5, -1, 1), X[:80])
    K = np.exp(-0.3 * ((X[:, None] - X[:80]) ** 2).sum(axis=2))
    write("train.kernel", Y[:80], K[:80], serials=True)
    write("test.kernel", Y[80:], K[80:], serials=True)


@pytest.fixture
def ours(capfd):
    def run(command, status=0):
        with pytest.raises(SystemExit) as caught:
            main(command.split())
        output = capfd.readouterr()
        assert caught.value.code == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture
def refusal(ours):
    """The one line that a mistake gets. It may change no file."""

    def run(command):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        (line,) = ours(command, status=1).splitlines()
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        return line

    return run
