import pytest

from widemargin.io import read_data, streams
from widemargin.io.tables import typed


@pytest.fixture
def read(tmp_path):
    def read(content, *args, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(path, *args, **options)

    return read


@pytest.fixture
def shrink_batches(monkeypatch):
    """After a call, a file of a few hundred rows comes in several batches."""

    def shrink():
        monkeypatch.setattr(streams, "PIECE", 512)
        monkeypatch.setattr(streams, "BLOCK", 512)
        monkeypatch.setattr(streams, "_FEWEST_LINES_PER_BLOCK", 50)
        monkeypatch.setattr(typed, "_CELLS", 1)
        monkeypatch.setattr(typed, "_FEWEST_ROWS", 50)

    return shrink
