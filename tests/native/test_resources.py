import pytest
from samples import blobs

from widemargin import SVC
from widemargin.native import resources
from widemargin.native.resources import MEGABYTE

CONTAINERS = {
    "version 2": ("0::/", ".", "memory.max", "anon"),
    "version 2, limit above the job": ("0::/batch/job", "batch", "memory.max", "anon"),
    "version 1": ("5:cpu:/a\n4:memory:/docker/abc", "memory", "memory.limit_in_bytes", "total_rss"),
}


@pytest.fixture(params=CONTAINERS)
def limit_file(request, tmp_path, monkeypatch):
    """A mock container that has used 100 MB of its 500."""
    membership, folder, name, key = CONTAINERS[request.param]
    (tmp_path / "membership").write_text(membership + "\n")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / "memory.stat").write_text(f"file 999\n{key} {100 * MEGABYTE}\n")
    (tmp_path / folder / name).write_text(f"{500 * MEGABYTE}\n")
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    return tmp_path / folder / name


def test_the_cache_stays_inside_a_containers_limit(limit_file):
    assert resources.available_memory() == 400 * MEGABYTE
    assert resources.cache_bytes("auto") == 100 * MEGABYTE
    assert resources.cache_bytes(150) == 150 * MEGABYTE
    assert resources.cache_bytes(2000) < 400 * MEGABYTE


def test_a_container_without_a_limit_has_the_machines_memory(limit_file):
    limit_file.write_text("max\n")
    assert resources.available_memory() > 400 * MEGABYTE


@pytest.mark.parametrize("multi_class", ["ovo", "ovr", "crammer_singer"])
def test_too_many_classes_are_refused_with_the_size_that_they_need(limit_file, multi_class):
    with pytest.raises(
        MemoryError, match=r"10,000 classes on 30,000 rows needs [\d,]+ MB, and 400 MB are free"
    ):
        SVC(multi_class=multi_class).fit(blobs(30_000)[0], list(range(10_000)) * 3)


@pytest.mark.parametrize(
    ("n_jobs", "variable", "expected"),
    [
        (None, "", 8),
        (None, "2", 2),
        (None, "3,1", 3),
        (None, "99", 8),
        (None, "x", 8),
        (5, "2", 5),
        (-2, "2", 7),
    ],
)
def test_thread_counts(monkeypatch, n_jobs, variable, expected):
    monkeypatch.setattr(resources, "_cores", lambda process: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert resources.thread_count(n_jobs) == expected
