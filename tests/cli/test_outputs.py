"""Output is written whole or the command fails, and a model is saved whatever becomes of the report."""

import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file, make_moons

import widemargin
from widemargin.cli import main

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
X, Y = make_moons(400, noise=0.25, random_state=0)
PRINTING = [
    "--help",
    "--version",
    "train --help",
    "demo",
    "train data --folds 0",
    "train data --folds 0 --json",
    "predict m data",
    "evaluate m data",
    "compare data --learner svc",
    "inspect m",
    "svm-train data out",
    "svm-train -q -v 2 data",
    "svm-predict data data.model out",
    "svm-scale data",
]


def status_of(command):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    return stop.value.code


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, Y, "data", zero_based=False)
    assert status_of("train data --scale --folds 0 --model m") == status_of("svm-train data") == 0
    capsys.readouterr()


class Disk(io.RawIOBase):
    """Takes three bytes at a time, until it is full."""

    def __init__(self, room):
        self.room, self.content = room, bytearray()

    def writable(self):
        return True

    def write(self, content):
        if len(self.content) >= self.room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.content += content[:3]
        return len(content[:3])


@pytest.mark.parametrize("buffering", [lambda disk: disk, io.BufferedWriter], ids=["unbuffered", "buffered"])
@pytest.mark.parametrize("command", PRINTING)
def test_a_full_disk_fails_every_command(command, buffering, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(buffering(Disk(6)), write_through=True))
        assert status_of(command) == 1
    assert capsys.readouterr().err.endswith(f"Error: standard output: {os.strerror(errno.ENOSPC)}\n")


@pytest.mark.parametrize("command", ["predict m data", "svm-scale data", "inspect m --json"])
def test_short_writes_lose_nothing(command, monkeypatch, capsys):
    status_of(command)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(disk := Disk(10**9), write_through=True))
        assert status_of(command) == 0
    assert disk.content.decode() == capsys.readouterr().out


@pytest.mark.parametrize("full", [False, True], ids=["closed", "full"])
@pytest.mark.parametrize("streams", [["stdout"], ["stderr"], ["stdout", "stderr"]], ids="+".join)
@pytest.mark.parametrize("command", ["train data --kernel linear --gamma 1 --model", "svm-train -w5 2 data"])
def test_a_model_is_saved_though_nobody_reads(command, streams, full, monkeypatch):
    with monkeypatch.context() as patch:
        for stream in streams:
            patch.setattr(sys, stream, io.TextIOWrapper(Disk(0)) if full else None)
        assert status_of(f"{command} new") == ("stdout" in streams)
    assert widemargin.load("new").score(X, Y) > 0.8


@posix_only
@pytest.mark.parametrize(
    "command",
    [
        "train data --folds 0 --model old",
        "predict m data --output old",
        "plot m --kind convergence --output old.png",
        "plot m --kind convergence --output old.jpg",
        "export m old --format onnx",
        "export m old --format libsvm --ranges old.range",
        "svm-train data old",
        "svm-predict data data.model old",
        "svm-scale -s old data",
    ],
)
def test_a_file_that_cannot_be_finished_spares_the_earlier_one(command, capsys):
    import resource

    status_of(command)
    written = list(Path().glob("old*"))
    largest = max(written, key=lambda path: path.stat().st_size)
    limits, room = resource.getrlimit(resource.RLIMIT_FSIZE), largest.stat().st_size * 9 // 10
    for path in written:
        path.write_bytes(b"earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = status_of(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert capsys.readouterr().err.endswith(f"Error: {largest}: {os.strerror(errno.EFBIG)}\n")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("command", "unbuffered"), [("svm-train data", ""), ("train data --model", "1")])
@pytest.mark.slow
def test_a_process_whose_reader_has_gone_saves_its_model_and_says_one_thing(command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "widemargin", *command.split(), "new"]
    environment = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment, text=True)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "Error: standard output: Broken pipe\n")
    assert widemargin.load("new").score(X, Y) > 0.8


@pytest.mark.slow
def test_a_process_takes_its_arguments_as_they_are_and_prints_any_letter():
    """Windows would expand "?" to the file "m", and write its code page to a pipe."""
    rows = (f"{x},{['猫', '犬'][label]}\n" for x, label in zip(X[:, 1], Y, strict=True))
    Path("表.csv").write_text("".join(["x,?\n", *rows]), "utf-8")
    command = [sys.executable, "-m", "widemargin", "train", "表.csv", "--label", "?", "--learner", "svc"]
    report = subprocess.check_output(command, encoding="utf-8")
    assert "猫" in report


def test_closed_standard_input_gets_a_message(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", None)
    assert status_of("predict m -") == 1
    assert capsys.readouterr().err.startswith("Error: standard input: ")
