import json
from types import SimpleNamespace

import pytest

from widemargin.cli import main


@pytest.fixture(autouse=True)
def _plain_learners(plain_learners):
    """These tests are about the commands. test_automatic.py has the automatic learners."""


@pytest.fixture
def run(capsys):
    def run(command, fails=False):
        with pytest.raises(SystemExit) as stop:
            main(command.split() if isinstance(command, str) else [str(word) for word in command])
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, err
        return SimpleNamespace(out=out, err=err, lines=out.splitlines(), json=lambda: json.loads(out))

    return run
