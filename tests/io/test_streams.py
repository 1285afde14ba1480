import bz2
import gzip
import io
import lzma
import os
import stat
import sys

import pytest

from widemargin.io.streams import atomic_write, check_writable, read_bytes

TEXT = b"1 1:0.5\n" * 500
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
windows_only = pytest.mark.skipif(os.name != "nt", reason="other systems have no such rule")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_content_decides_the_compression(tmp_path, monkeypatch, pack):
    (tmp_path / "data.txt").write_bytes(pack(TEXT) + pack(TEXT))
    assert read_bytes(tmp_path / "data.txt") == TEXT + TEXT
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(TEXT))))
    assert read_bytes("-") == TEXT


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_many_streams_and_padding_are_read(tmp_path, pack):
    (tmp_path / "data").write_bytes(pack(TEXT) * 1400 + bytes(20_000))
    assert read_bytes(tmp_path / "data") == TEXT * 1400


def test_a_pipe_whose_first_bytes_come_one_by_one_loses_none(monkeypatch):
    class Pipe(io.RawIOBase):
        """As on Windows, it claims to seek, and stays where it is."""

        content = io.BytesIO(TEXT)
        readable = seekable = lambda self: True

        def readinto(self, buffer):
            return self.content.readinto(memoryview(buffer)[:1])

        def seek(self, *_):
            return 0

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe())))
    assert read_bytes("-") == TEXT


def test_gzipped_zeros_are_no_data(tmp_path):
    (tmp_path / "data").write_bytes(gzip.compress(bytes(1 << 22)) + b"never reached")
    with pytest.raises(ValueError, match="nothing but zero bytes"):
        read_bytes(tmp_path / "data")


def test_text_that_starts_like_bzip2_is_text(tmp_path):
    (tmp_path / "data").write_bytes(b"BZh9,label\n1,2\n")
    assert read_bytes(tmp_path / "data") == b"BZh9,label\n1,2\n"


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_damaged_compression_is_refused(tmp_path, pack):
    whole = pack(TEXT)
    flipped = whole[:20] + bytes([whole[20] ^ 0xFF]) + whole[21:]
    for damaged in (whole[:-5], flipped, whole + flipped, whole + whole[:-5]):
        (tmp_path / "data").write_bytes(damaged)
        with pytest.raises(ValueError, match="data is a truncated or corrupt"):
            read_bytes(tmp_path / "data")


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    def interrupted():
        with atomic_write(tmp_path / "file") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_an_error_names_the_target(tmp_path):
    target = tmp_path / "absent" / "file"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(target):
        pass
    assert caught.value.filename == str(target)


@pytest.mark.parametrize("name", ["modèle 模型.wm", ".hidden", "x" * 100])
def test_a_check_changes_nothing_and_a_write_leaves_one_file(tmp_path, name):
    for before, after in ({}, b"old"), ({name: b"old"}, b"new"):
        check_writable(tmp_path / name)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
        with atomic_write(tmp_path / name) as file:
            file.write(after)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: b"new"}


def test_the_null_device_is_written_directly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_writable(os.devnull)
    with atomic_write(os.devnull) as file:
        file.write(b"text")
    assert not os.listdir()
    assert not os.path.isfile(os.devnull)


@windows_only
@pytest.mark.parametrize("name", ["run-12:30.wm", "what?.wm"])
def test_a_name_that_windows_forbids_is_refused(tmp_path, name):
    with pytest.raises(OSError, match="Windows allows no"), atomic_write(tmp_path / name):
        pass
    assert not os.listdir(tmp_path)


@windows_only
def test_a_file_that_stays_open_is_named_and_spared(tmp_path):
    (target := tmp_path / "file").write_bytes(b"old")
    with open(target, "rb"):
        with pytest.raises(PermissionError, match="open in a program"):
            check_writable(target)
        with pytest.raises(PermissionError, match="open in a program") as caught, atomic_write(target):
            pass
    assert caught.value.filename == str(target)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_file_that_is_open_for_a_moment_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")
    with open(tmp_path / "file", "rb") as reader:
        monkeypatch.setattr("time.sleep", lambda _: reader.close())
        with atomic_write(tmp_path / "file") as file:
            file.write(b"new")
    assert (tmp_path / "file").read_bytes() == b"new"


@posix_only
def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "file").chmod(0o640)
    (tmp_path / "link").symlink_to("file")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o640


@posix_only
def test_a_pipe_is_written_directly(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(tmp_path / "pipe") as file:
        file.write(b"text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /dev/fd")
def test_a_redirected_stream_is_not_replaced(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"before ")
        with atomic_write(f"/dev/fd/{log.fileno()}") as file:
            file.write(b"result")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before result after"
